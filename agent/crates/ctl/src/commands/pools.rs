//! `pools`: lists each node's pools, with their space.

use anyhow::{Result, ensure};
use croft_model::{names::names_pool, protocol::PoolReport, quantity::Bytes};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    capacity::largest_default_pvc,
    inventory::{Item, State},
    listing::{Listing, NodeSelector, Row, cell},
    session::Session,
    table::{format_size, usage_bar},
};

const EXAMPLES: &str = "Examples:
  # List every pool
  kubectl croft pools

  # Show where the pool nvme is on some nodes
  kubectl croft pools nvme -l disk=nvme -o wide";

/// The arguments of `pools`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Pools {
    /// Only these pools, each as POOL or NODE/POOL.
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    #[command(flatten)]
    selector: NodeSelector,
    #[command(flatten)]
    listing: Listing,
}

impl Pools {
    /// Prints one row for each pool.
    pub async fn run(self, session: &Session) -> Result<()> {
        let (inventory, _) = self
            .listing
            .collect_inventory(session, &self.selector)
            .await?;
        let items = inventory.items();
        let mut rows: Vec<_> = inventory
            .pools()
            .map(|(node, pool)| {
                PoolRow::new(
                    node,
                    pool,
                    inventory.pools_of(node).retirement(pool),
                    &items,
                )
            })
            .collect();
        if !self.pools.is_empty() {
            rows.retain(|row| self.pools.iter().any(|name| row.has_name(name)));
        }

        self.listing.print(&rows, &inventory)?;
        self.listing.require_complete(&inventory)?;
        for name in &self.pools {
            let is_found = rows.iter().any(|row| row.has_name(name));
            ensure!(is_found, "there is no pool {name}");
        }
        Ok(())
    }
}

/// One pool. The optional sizes are `None` if its disk cannot be read.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolRow<'a> {
    node: &'a str,
    pool: &'a str,
    state: &'static str,
    problem: Option<&'a str>,
    path: String,
    uuid: Option<Uuid>,
    size: Option<Bytes>,
    used: Option<Bytes>,
    /// The space that is allocated to volumes.
    #[serde(rename = "promised")]
    allocated: Option<Bytes>,
    /// The space that can still be allocated.
    #[serde(rename = "room")]
    available: Option<Bytes>,
    /// The largest PVC that fits, with its inodes.
    largest: Option<Bytes>,
    volumes: usize,
    /// The sum of the limits of the volumes that no PVC has.
    retained: Bytes,
    /// The sum of the limits of the volumes that are deleted or being deleted.
    deleted: Bytes,
}

impl<'a> PoolRow<'a> {
    fn new(
        node: &'a str,
        pool: &'a PoolReport,
        retirement: Option<&'a str>,
        items: &[Item],
    ) -> Self {
        let sum_limits = |states: &[State]| {
            let limits = items
                .iter()
                .filter(|item| item.node == node && states.contains(&item.state))
                .filter_map(|item| item.volume)
                .filter(|volume| volume.pool == pool.name)
                .map(|volume| volume.record.limit.bytes.0);
            Bytes(limits.fold(0, u64::saturating_add))
        };
        let state = if pool.problem.is_some() {
            "Unusable"
        } else if retirement.is_some() {
            "Retired"
        } else if pool.enforce {
            "Ready"
        } else {
            "Unenforced"
        };

        Self {
            node,
            pool: &pool.name,
            state,
            problem: pool.problem.as_deref().or(retirement),
            path: pool.path.display().to_string(),
            uuid: pool.found,
            size: pool.space.map(|space| space.size),
            used: pool.space.map(|space| space.used),
            allocated: pool.space.map(|space| space.promised),
            available: pool.space.map(|space| space.room),
            largest: largest_default_pvc(pool).map(|largest| {
                if retirement.is_some() {
                    Bytes(0)
                } else {
                    largest
                }
            }),
            volumes: pool.volumes.len() + pool.damaged.len(),
            retained: sum_limits(&[State::Retained, State::Orphaned, State::Available]),
            deleted: sum_limits(&[State::Deleted, State::Deleting]),
        }
    }

    fn has_name(&self, name: &str) -> bool {
        let pool = name
            .strip_prefix(&format!("{}/", self.node))
            .unwrap_or(name);
        names_pool(pool, self.pool)
    }
}

impl Row for PoolRow<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "NODE", "POOL", "STATE", "VOLUMES", "SIZE", "USED", "USAGE", "PROMISED", "ROOM",
        "RETAINED", "DELETED", "LARGEST", "PATH", "UUID", "PROBLEM",
    ];
    const NARROW_COLUMNS: usize = 12;

    fn cells(&self) -> Vec<String> {
        // An unreadable pool reports no volumes, and a zero would suggest that it has none.
        let is_readable = self.size.is_some();
        let if_readable = |text: String| if is_readable { text } else { String::new() };
        let usage = self.used.zip(self.size);

        vec![
            self.node.into(),
            self.pool.into(),
            self.state.into(),
            if_readable(self.volumes.to_string()),
            cell(self.size, format_size),
            cell(self.used, format_size),
            cell(usage, |(used, size)| usage_bar(used.0, size.0)),
            cell(self.allocated, format_size),
            cell(self.available, format_size),
            if_readable(format_size(self.retained)),
            if_readable(format_size(self.deleted)),
            cell(self.largest, |largest| largest.to_string()),
            self.path.clone(),
            cell(self.uuid, |uuid| uuid.to_string()),
            cell(self.problem, String::from),
        ]
    }

    fn name(&self) -> Option<String> {
        Some(format!("{}/{}", self.node, self.pool))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, listing::assert_documented};

    #[test]
    fn the_largest_pvc_leaves_space_for_its_inodes() {
        let inventory = fixtures::inventory(&[], None, None);
        let row = PoolRow::new("a", inventory.pool("a", "default").unwrap(), None, &[]);

        assert_eq!(row.available, Some(Bytes(1024 << 20)));
        assert_eq!(row.largest, Some(Bytes(819 << 20)));
        assert_documented(&row);
    }
}
