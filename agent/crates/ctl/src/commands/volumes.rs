//! `volumes`: lists volumes and static disks, with their usage and state.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use croft_kube::{objects::list, pv};
use croft_model::{clock::now, quantity::Bytes, volume::Record};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    inventory::{Inventory, Item, State},
    listing::{Listing, NodeSelector, Row, cell, warn_of_hidden},
    session::Session,
    table::{format_duration, format_size, usage_bar},
};

const EXAMPLES: &str = "Examples:
  # List the volumes of every namespace
  kubectl croft volumes -A

  # Show the volume of the PVC data
  kubectl croft volumes data -n db -o yaml

  # Print the names of the volumes of one application
  kubectl croft volumes -l app=db -o name";

/// The arguments of `volumes`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Volumes {
    /// Only these volumes, each by its own name or by that of its PVC.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only the volumes whose PVC or PV has matching labels, such as app=db.
    #[arg(short = 'l', long)]
    selector: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

impl Volumes {
    /// Prints one row for each volume in the chosen namespaces, and says how many others there are.
    pub async fn run(self, session: &Session) -> Result<()> {
        let all_nodes = NodeSelector::default();
        let (inventory, scope) = self.listing.collect_inventory(session, &all_nodes).await?;
        let mut items = inventory.items();
        items.retain(|item| scope.includes(&item.node));
        if let Some(selector) = &self.selector {
            let uids = list_matching_uids(session, selector).await?;
            items.retain(|item| item.pv.is_some_and(|pv| is_selected(pv, &uids)));
        }

        let total = items.len();
        if self.names.is_empty() {
            items.retain(|item| is_in_namespace(item, session));
        } else {
            items.retain(|item| self.names.iter().any(|name| is_named(item, name, session)));
        }
        let rows: Vec<_> = items
            .iter()
            .map(|item| VolumeRow::new(item, &inventory))
            .collect();
        self.listing.print(&rows, &inventory)?;

        if self.names.is_empty() {
            warn_of_hidden(session, total - items.len());
        }
        self.listing.require_complete(&inventory)?;
        inventory.require_disks_read()?;
        for name in &self.names {
            let is_found = items.iter().any(|item| is_named(item, name, session));
            ensure!(is_found, "there is no volume or claim {name}");
        }
        Ok(())
    }
}

/// Returns the UIDs of the PVs and PVCs that match a label selector.
async fn list_matching_uids(session: &Session, selector: &str) -> Result<BTreeSet<String>> {
    let pvs: Vec<PersistentVolume> = list(&session.cluster_api(), selector).await?;
    let pvcs: Vec<PersistentVolumeClaim> = list(&session.cluster_api(), selector).await?;
    let pv_uids = pvs.iter().filter_map(ResourceExt::uid);
    Ok(pv_uids
        .chain(pvcs.iter().filter_map(ResourceExt::uid))
        .collect())
}

fn is_selected(pv: &PersistentVolume, uids: &BTreeSet<String>) -> bool {
    let mut own_uids = [pv.metadata.uid.as_deref(), pv::claim_uid(pv)]
        .into_iter()
        .flatten();
    own_uids.any(|uid| uids.contains(uid))
}

fn is_in_namespace(item: &Item, session: &Session) -> bool {
    session.options.all_namespaces
        || item
            .pvc_name()
            .is_some_and(|pvc| pvc.namespace == session.namespace)
}

/// A volume's own name holds in every namespace, as that of a PV does.
fn is_named(item: &Item, name: &str, session: &Session) -> bool {
    let is_pvc_name = item.pvc_name().is_some_and(|pvc| pvc.name == name);
    item.has_name(name) || (is_pvc_name && is_in_namespace(item, session))
}

/// One volume or static disk.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VolumeRow {
    namespace: Option<String>,
    claim: Option<String>,
    volume: String,
    node: String,
    pool: Option<String>,
    kind: Option<&'static str>,
    state: State,
    problem: Option<String>,
    used: Option<Bytes>,
    limit: Option<Bytes>,
    inodes: Option<u64>,
    inode_limit: Option<u64>,
    class: Option<String>,
    mounted: Option<bool>,
    path: Option<String>,
    /// When a deleted volume that is being kept is due to be erased.
    expires: Option<Timestamp>,
}

impl VolumeRow {
    fn new(item: &Item, inventory: &Inventory) -> Self {
        let pvc_name = item.pvc_name();
        let record = item.volume.map(|volume| &volume.record);
        let used = item.volume.and_then(|volume| volume.used);
        // Only a directory volume has its inodes counted and limited by the pool.
        let directory_record = record.filter(|record| !record.mode.is_file_backed());

        Self {
            namespace: pvc_name.as_ref().map(|pvc| pvc.namespace.clone()),
            claim: pvc_name.map(|pvc| pvc.name),
            volume: item.name.clone(),
            node: item.node.clone(),
            pool: item.pool(),
            kind: record.map(|record| record.mode.kind()),
            state: item.state,
            problem: item.problem.clone(),
            used: used.map(|used| used.bytes),
            limit: size_limit(item),
            inodes: directory_record.and(used).map(|used| used.inodes),
            inode_limit: directory_record.map(|record| record.limit.inodes),
            class: class_name(item),
            mounted: item.volume.map(|volume| volume.mounted),
            path: path_in_pool(item, inventory).or_else(|| item.disk_path()),
            expires: record.and_then(expiry_time),
        }
    }

    /// Returns the state, and for a deleted volume the time that is left to undelete it.
    fn state_cell(&self) -> String {
        match self.expires {
            Some(expires) if self.state == State::Deleted => {
                let seconds_left = expires.as_second().cast_unsigned().saturating_sub(now());
                format!("{} ({} left)", self.state, format_duration(seconds_left))
            }
            _ => self.state.to_string(),
        }
    }
}

impl Row for VolumeRow {
    const HEADINGS: &'static [&'static str] = &[
        "NAMESPACE",
        "CLAIM",
        "VOLUME",
        "NODE",
        "POOL",
        "KIND",
        "USED",
        "LIMIT",
        "USAGE",
        "INODES",
        "STATE",
        "CLASS",
        "MOUNTED",
        "PATH",
        "PROBLEM",
    ];
    const NARROW_COLUMNS: usize = 11;

    fn cells(&self) -> Vec<String> {
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        let byte_usage = self.used.zip(self.limit);
        let inode_usage = self.inodes.zip(self.inode_limit);

        vec![
            text(&self.namespace),
            text(&self.claim),
            self.volume.clone(),
            self.node.clone(),
            text(&self.pool),
            self.kind.unwrap_or_default().into(),
            cell(self.used, format_size),
            cell(self.limit, format_size),
            cell(byte_usage, |(used, limit)| usage_bar(used.0, limit.0)),
            cell(inode_usage, |(used, limit)| format!("{used}/{limit}")),
            self.state_cell(),
            text(&self.class),
            cell(self.mounted, |mounted| mounted.to_string()),
            text(&self.path),
            text(&self.problem),
        ]
    }

    fn name(&self) -> Option<String> {
        Some(self.volume.clone())
    }
}

/// Returns the limit in the record, or else the PV's capacity, or else the size of the disk.
fn size_limit(item: &Item) -> Option<Bytes> {
    let recorded = item.volume.map(|volume| volume.record.limit.bytes);
    let capacity = item.pv.and_then(pv::capacity);
    let disk_size = item.withheld.map(|disk| disk.size);
    recorded.or(capacity).or(disk_size)
}

/// Returns the StorageClass of the PV, or else the one in the record.
fn class_name(item: &Item) -> Option<String> {
    let spec = item.pv.and_then(|pv| pv.spec.as_ref());
    let of_pv = spec.and_then(|spec| spec.storage_class_name.as_ref());
    let recorded = item.volume.map(|volume| &volume.record.origin.class);
    of_pv.or(recorded).cloned()
}

/// Returns the path of a volume's data on its node.
fn path_in_pool(item: &Item, inventory: &Inventory) -> Option<String> {
    let volume = item.address()?;
    let pool = inventory.pool(&item.node, &volume.pool)?;
    let handle = volume.handle.as_str();
    Some(pool.path.join("volumes").join(handle).display().to_string())
}

fn expiry_time(record: &Record) -> Option<Timestamp> {
    let second = record.expires_at()?.try_into().ok()?;
    Timestamp::from_second(second).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_field() {
        let row = VolumeRow::new(&Item::default(), &Inventory::default());
        crate::listing::assert_documented(&row);
    }
}
