//! `snapshots`: lists snapshots, with their space and state.

use anyhow::{Result, ensure};
use croft_model::{clock::now, quantity::Bytes};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    listing::{Listing, NodeSelector, Row, cell, warn_of_hidden},
    session::Session,
    snapshots::{Item, State, items, list_contents},
    table::{format_duration, format_size},
};

const EXAMPLES: &str = "Examples:
  # List the snapshots of every namespace, with those that only a backup tool knows
  kubectl croft snapshots -A

  # Show the snapshots of the PVC data
  kubectl croft snapshots data -n db -o wide";

/// The arguments of `snapshots`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Snapshots {
    /// Only these snapshots, each by its ID, or by the name of its VolumeSnapshot or of its PVC.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    listing: Listing,
}

impl Snapshots {
    /// Prints one row for each snapshot in the chosen namespaces, oldest first.
    pub async fn run(self, session: &Session) -> Result<()> {
        let all_nodes = NodeSelector::default();
        let (inventory, scope) = self.listing.collect_inventory(session, &all_nodes).await?;
        let contents = list_contents(session).await?.unwrap_or_default();
        let mut rows: Vec<_> = items(&inventory, &contents)
            .iter()
            .map(SnapshotRow::new)
            .collect();
        rows.retain(|row| scope.includes(&row.node));
        rows.sort_by_key(|row| row.taken);

        let total = rows.len();
        if self.names.is_empty() {
            rows.retain(|row| row.is_in_namespace(session));
        } else {
            rows.retain(|row| self.names.iter().any(|name| row.has_name(name, session)));
        }
        self.listing.print(&rows, &inventory)?;

        if self.names.is_empty() {
            warn_of_hidden(session, total - rows.len());
        }
        self.listing.require_complete(&inventory)?;
        inventory.require_disks_read()?;
        for node in inventory.reports.keys() {
            let knows_snapshots = inventory.snapshots.contains_key(node);
            ensure!(
                knows_snapshots,
                "the answer is incomplete: the agent on {node} is too old"
            );
        }
        for name in &self.names {
            let is_found = rows.iter().any(|row| row.has_name(name, session));
            ensure!(is_found, "there is no snapshot {name}");
        }
        Ok(())
    }
}

/// One snapshot.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SnapshotRow {
    namespace: Option<String>,
    /// The VolumeSnapshot that names it, or the last that did.
    volume_snapshot: Option<String>,
    /// The PVC that it was taken of.
    claim: Option<String>,
    snapshot: String,
    handle: String,
    node: String,
    pool: Option<String>,
    kind: Option<&'static str>,
    /// The size of the volume that it was taken of.
    size: Option<Bytes>,
    /// The space that the pool has allocated to it.
    promised: Option<Bytes>,
    taken: Option<Timestamp>,
    state: State,
    contents: Vec<String>,
    problem: Option<String>,
}

impl SnapshotRow {
    fn new(item: &Item) -> Self {
        let snapshot = item
            .reported
            .and_then(|reported| reported.snapshot.as_ref());
        let claim = snapshot.map(|snapshot| &snapshot.record.origin.claim);
        let volume_snapshot = item.volume_snapshot();
        let namespace = volume_snapshot.as_ref().map(|it| &it.namespace);
        let whole = snapshot.filter(|snapshot| snapshot.is_ready());

        let mut errors = item
            .contents
            .iter()
            .filter_map(|content| content.status.error.as_ref());
        let damage = item.reported.and_then(|reported| reported.problem.clone());
        Self {
            namespace: namespace.or(claim.map(|claim| &claim.namespace)).cloned(),
            volume_snapshot: volume_snapshot.map(|it| it.name),
            claim: claim.map(|claim| claim.name.clone()),
            snapshot: item.id.to_string(),
            handle: item.handle(),
            node: item.node.clone(),
            pool: item.reported.map(|reported| reported.address.pool.clone()),
            kind: item.details().map(|details| details.kind.kind()),
            size: item.details().map(|details| details.size),
            promised: snapshot.map(|snapshot| snapshot.record.limit.bytes),
            taken: whole.and_then(|it| Timestamp::from_nanosecond(it.details.taken_at.into()).ok()),
            state: item.state,
            contents: item
                .contents
                .iter()
                .map(|content| content.name_any())
                .collect(),
            problem: damage
                .or(errors.next().map(|error| error.message.clone()))
                .or(item.pending_deletion().map(String::from)),
        }
    }

    fn is_in_namespace(&self, session: &Session) -> bool {
        session.options.all_namespaces || self.namespace.as_ref() == Some(&session.namespace)
    }

    /// A snapshot's ID and handle hold in every namespace.
    fn has_name(&self, name: &str, session: &Session) -> bool {
        let is_objects_name = [&self.volume_snapshot, &self.claim]
            .iter()
            .any(|own| own.as_deref() == Some(name));
        self.snapshot == name
            || self.handle == name
            || (is_objects_name && self.is_in_namespace(session))
    }
}

impl Row for SnapshotRow {
    const HEADINGS: &'static [&'static str] = &[
        "NAMESPACE",
        "VOLUMESNAPSHOT",
        "CLAIM",
        "SNAPSHOT",
        "NODE",
        "KIND",
        "SIZE",
        "PROMISED",
        "AGE",
        "STATE",
        "POOL",
        "CONTENTS",
        "PROBLEM",
    ];
    const NARROW_COLUMNS: usize = 10;

    fn cells(&self) -> Vec<String> {
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        let age = |taken: Timestamp| now().saturating_sub(taken.as_second().cast_unsigned());
        vec![
            text(&self.namespace),
            text(&self.volume_snapshot),
            text(&self.claim),
            self.snapshot.clone(),
            self.node.clone(),
            self.kind.unwrap_or_default().into(),
            cell(self.size, format_size),
            cell(self.promised, format_size),
            cell(self.taken.map(age), format_duration),
            self.state.to_string(),
            text(&self.pool),
            self.contents.join(","),
            text(&self.problem),
        ]
    }

    fn name(&self) -> Option<String> {
        Some(self.snapshot.clone())
    }
}

#[cfg(test)]
mod tests {
    use croft_model::volume::VolumeId;

    use super::*;
    use crate::listing::assert_documented;

    #[test]
    fn the_manual_names_every_field() {
        assert_documented(&SnapshotRow::new(&Item {
            id: VolumeId::new("snap-1").unwrap(),
            node: "node1".into(),
            state: State::Lost,
            reported: None,
            contents: Vec::new(),
        }));
    }
}
