//! What `volumes` shows of one volume or static disk. No I/O.

use croft_kube::pv;
use croft_model::{
    clock::now,
    quantity::Bytes,
    volume::{IoLimits, Record},
};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::{
    inventory::{Inventory, Item, State},
    listing::{Row, cell},
    table::{format_duration, format_size, usage_bar},
};

/// One volume or static disk.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeRow {
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub volume: String,
    pub node: String,
    pub pool: Option<String>,
    pub kind: Option<&'static str>,
    pub state: State,
    pub problem: Option<String>,
    pub used: Option<Bytes>,
    pub limit: Option<Bytes>,
    pub inodes: Option<u64>,
    pub inode_limit: Option<u64>,
    pub class: Option<String>,
    pub mounted: Option<bool>,
    pub path: Option<String>,
    /// When a deleted volume that is being kept is due to be erased.
    pub expires: Option<Timestamp>,
    pub keep_deleted_seconds: Option<u64>,
    pub attributes_class: Option<String>,
    pub io_limits: Option<IoLimits>,
}

impl VolumeRow {
    pub fn new(item: &Item, inventory: &Inventory) -> Self {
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
            keep_deleted_seconds: record.and_then(|record| record.keep_deleted_seconds),
            attributes_class: record.and_then(Record::attributes_class).map(String::from),
            io_limits: record.map(Record::io_limits),
        }
    }

    /// Returns the state, and for a deleted volume the time that is left to undelete it.
    pub fn state_cell(&self) -> String {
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
