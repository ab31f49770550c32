//! `pools`: lists each node's pools, with their space.

use anyhow::Result;
use croft_model::{protocol::PoolReport, quantity::Bytes};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    inventory::{Item, State},
    listing::{Listing, Row, cell},
    session::Session,
    table::{format_size, usage_bar},
};

/// The arguments of `pools`.
#[derive(clap::Args)]
pub struct Pools {
    #[command(flatten)]
    listing: Listing,
}

impl Pools {
    /// Prints one row for each pool.
    pub async fn run(self, session: &Session) -> Result<()> {
        let inventory = self.listing.collect_inventory(session).await?;
        let items = inventory.items();
        let rows: Vec<_> = inventory
            .pools()
            .map(|(node, pool)| PoolRow::new(node, pool, &items))
            .collect();
        self.listing.print(&rows, &inventory)
    }
}

/// One pool. The optional sizes are `None` if its disk cannot be read.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolRow<'a> {
    node: &'a str,
    pool: &'a str,
    state: &'static str,
    problem: Option<&'a String>,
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
    volumes: usize,
    /// The sum of the limits of the volumes that no PVC has.
    retained: Bytes,
    /// The sum of the limits of the volumes that are deleted or being deleted.
    deleted: Bytes,
}

impl<'a> PoolRow<'a> {
    fn new(node: &'a str, pool: &'a PoolReport, items: &[Item]) -> Self {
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
        } else if pool.enforce {
            "Ready"
        } else {
            "Unenforced"
        };

        Self {
            node,
            pool: &pool.name,
            state,
            problem: pool.problem.as_ref(),
            path: pool.path.display().to_string(),
            uuid: pool.found,
            size: pool.space.map(|space| space.size),
            used: pool.space.map(|space| space.used),
            allocated: pool.space.map(|space| space.promised),
            available: pool.space.map(|space| space.room),
            volumes: pool.volumes.len() + pool.damaged.len(),
            retained: sum_limits(&[State::Retained, State::Orphaned, State::Available]),
            deleted: sum_limits(&[State::Deleted, State::Deleting]),
        }
    }
}

impl Row for PoolRow<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "NODE", "POOL", "STATE", "VOLUMES", "SIZE", "USED", "USAGE", "PROMISED", "ROOM",
        "RETAINED", "DELETED", "PATH", "UUID", "PROBLEM",
    ];
    const NARROW_COLUMNS: usize = 11;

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
            self.path.clone(),
            cell(self.uuid, |uuid| uuid.to_string()),
            cell(self.problem, String::clone),
        ]
    }
}
