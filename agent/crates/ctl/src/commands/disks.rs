//! `disks`: lists each node's block devices, and what its agent does with each.

use std::path::PathBuf;

use anyhow::Result;
use croft_model::{
    config::DevicePattern,
    protocol::{DiskReport, DiskState, NodeWork},
    quantity::Bytes,
};
use serde::Serialize;

use crate::{
    listing::{Listing, NodeSelector, Row},
    session::Session,
    table::format_size,
};

const EXAMPLES: &str = "Examples:
  # List every node's disks
  kubectl croft disks

  # See what a pool with this pattern would format. Nothing is changed
  kubectl croft disks --devices '/dev/disk/by-id/nvme-*' -l disk=nvme";

/// The arguments of `disks`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Disks {
    /// Show what would happen if a pool had this path or pattern. It can be repeated.
    #[arg(long, value_name = "PATTERN")]
    devices: Vec<DevicePattern>,
    #[command(flatten)]
    selector: NodeSelector,
    #[command(flatten)]
    listing: Listing,
}

impl Disks {
    /// Prints one row for each device.
    pub async fn run(self, session: &Session) -> Result<()> {
        let (mut inventory, _) = self
            .listing
            .collect_inventory(session, &self.selector)
            .await?;
        let work = NodeWork::ListDisks {
            devices: self.devices,
        };
        let answers = inventory
            .ask_agents::<Vec<DiskReport>>(session, &work)
            .await?;
        let disks = answers
            .iter()
            .flat_map(|(node, disks)| disks.iter().map(move |disk| (node, disk)));
        let rows: Vec<_> = disks.map(|(node, disk)| DiskRow::new(node, disk)).collect();
        self.listing.print(&rows, &inventory)?;
        self.listing.require_complete(&inventory)
    }
}

#[derive(Serialize)]
struct DiskRow<'a> {
    node: &'a str,
    device: &'a PathBuf,
    paths: &'a [PathBuf],
    size: Bytes,
    state: DiskState,
    pool: Option<&'a str>,
    reason: &'a str,
}

impl<'a> DiskRow<'a> {
    fn new(node: &'a str, disk: &'a DiskReport) -> Self {
        Self {
            node,
            device: &disk.device,
            paths: &disk.paths,
            size: disk.size,
            state: disk.state,
            pool: disk.pool.as_deref(),
            reason: &disk.reason,
        }
    }
}

impl Row for DiskRow<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "NODE",
        "DEVICE",
        "SIZE",
        "STATE",
        "POOL",
        "PATH",
        "REASON",
        "OTHER-PATHS",
    ];
    const NARROW_COLUMNS: usize = 7;

    fn cells(&self) -> Vec<String> {
        let mut paths = self.paths.iter().map(|path| path.display().to_string());
        vec![
            self.node.into(),
            self.device.display().to_string(),
            format_size(self.size),
            format!("{:?}", self.state),
            self.pool.unwrap_or_default().into(),
            paths.next().unwrap_or_default(),
            self.reason.into(),
            Vec::from_iter(paths).join(","),
        ]
    }

    fn name(&self) -> Option<String> {
        Some(format!(
            "{}:{}",
            self.node,
            self.paths.first().unwrap_or(self.device).display()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_field() {
        crate::listing::assert_documented(&DiskRow::new("a", &DiskReport::default()));
    }
}
