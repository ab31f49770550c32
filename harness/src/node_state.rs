//! Reads the storage state of a node: its pools, mounts, loop devices and kernel log.
//!
//! `node_state.sh` collects the state with the node's own tools. Nothing comes from the agent, so a
//! mistake in the agent cannot confirm itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::agent::Settings;
use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::matcher::Mismatches;
use crate::process::Script;
use crate::scenario::value::format_size;

/// The quota of a file-backed volume is twice the file's length plus this much, which leaves space
/// for overwriting blocks that are shared with a clone.
const QUOTA_HEADROOM_BYTES: u128 = 16 << 20;

/// The storage state of one node.
#[derive(Debug, Default)]
pub struct NodeState {
    /// The pools, by path.
    pub pools: BTreeMap<String, Pool>,
    pub mounts: Vec<Mount>,
    /// The path of each loop device's backing file, by device name, such as `loop0`.
    pub loops: BTreeMap<String, String>,
    /// The lines of the kernel log that are about filesystems, disks or kernel bugs.
    pub kernel_log: Vec<String>,
}

/// The contents of a pool's directory, and the project quotas of its filesystem.
#[derive(Debug, Default)]
pub struct Pool {
    /// True if the directory has a `pool.json`. It has none while its disk is away or blank.
    pub has_identity: bool,
    /// The file names in `records/`, without `.json`.
    pub records: BTreeSet<String>,
    /// The directory names in `volumes/`, each with its project ID if that could be read.
    pub volumes: BTreeMap<String, Option<u32>>,
    /// Like `records` and `volumes`, for the snapshots.
    pub snapshot_records: BTreeSet<String>,
    pub snapshots: BTreeMap<String, Option<u32>>,
    /// The quotas, by project ID.
    pub quotas: BTreeMap<u32, Quota>,
    /// The backing files of the block and isolated volumes, by volume name.
    pub backing_files: BTreeMap<String, BackingFile>,
}

/// The sizes, in bytes, of the file that holds a block or isolated volume.
#[derive(Debug, Clone, Copy)]
pub struct BackingFile {
    pub length: u128,
    pub allocated: u128,
}

/// What a loop device is attached to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backing<'a> {
    /// The backing file of the named volume.
    Volume(&'a str),
    /// The loop device of the named volume. The agent stacks a second one on it for read-only use.
    Device(&'a str),
    Other,
}

impl<'a> Backing<'a> {
    /// Classifies the path of a loop device's backing file. The kernel reports the path as the
    /// agent's container saw it, so only its end can be relied on.
    pub fn of(path: &'a str) -> Self {
        let path = path.trim_end_matches(" (deleted)");
        let Some((_, below_volumes)) = path.rsplit_once("/volumes/") else {
            return Self::Other;
        };
        match below_volumes.split_once('/') {
            Some((volume, "image")) => Self::Volume(volume),
            Some((volume, name)) if name.starts_with("loop") => Self::Device(volume),
            _ => Self::Other,
        }
    }
}

/// The usage and hard limits of one XFS project. `used` and `limit` are in bytes.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub used: u128,
    pub limit: u128,
    pub inodes: u128,
    pub inode_limit: u128,
}

impl Quota {
    /// Parses a line of an `xfs_quota` report into a project ID and its quota. The line has `#ID`,
    /// and then `used soft hard warnings [grace]` twice: for KiB, and for inodes.
    fn parse(line: &str) -> Option<(u32, Self)> {
        const USED: usize = 0;
        const HARD_LIMIT: usize = 2;

        let (project, columns) = line.strip_prefix('#')?.split_once(' ')?;
        let (block_columns, inode_columns) = columns.split_once(']')?;
        let number = |columns: &str, index: usize| -> Option<u128> {
            columns.split_whitespace().nth(index)?.parse().ok()
        };
        let quota = Self {
            used: number(block_columns, USED)? * 1024,
            limit: number(block_columns, HARD_LIMIT)? * 1024,
            inodes: number(inode_columns, USED)?,
            inode_limit: number(inode_columns, HARD_LIMIT)?,
        };
        Some((project.parse().ok()?, quota))
    }
}

/// An entry in the node's mount table.
#[derive(Debug)]
pub struct Mount {
    /// The path within the filesystem that is mounted. For a bind mount, this is its source.
    pub root: String,
    pub mount_point: String,
    /// The filesystem's source, such as `/dev/loop0`.
    pub source: String,
    /// The filesystem's device number, as `major:minor`.
    pub device: String,
}

impl Mount {
    /// Parses a line of `/proc/PID/mountinfo`, which has the form
    /// `id parent device root mount-point ... - type source options`.
    fn parse(line: &str) -> Option<Self> {
        let (_, after_separator) = line.split_once(" - ")?;
        let source = after_separator.split(' ').nth(1)?;

        let unescape_spaces = |field: &str| field.replace("\\040", " ");
        let mut fields = line.split(' ').skip(2).map(unescape_spaces);
        Some(Self {
            device: fields.next()?,
            root: fields.next()?,
            mount_point: fields.next()?,
            source: source.into(),
        })
    }
}

impl Pool {
    /// Returns the quota of a volume's project. Project 0 means that the volume has none.
    pub fn quota(&self, volume: &str) -> Option<Quota> {
        match self.volumes.get(volume)? {
            None | Some(0) => None,
            Some(project) => self.quotas.get(project).copied(),
        }
    }

    /// Returns the byte limit of a snapshot's project.
    pub fn snapshot_limit(&self, snapshot: &str) -> Option<u128> {
        let project = self.snapshots.get(snapshot)?.as_ref()?;
        Some(self.quotas.get(project)?.limit)
    }

    /// Returns the bytes that a volume may hold: a directory's quota, or a backing file's length.
    /// Fails if a backing file is not fully allocated, or has the wrong quota for its length.
    pub fn limit(&self, volume: &str) -> Result<Option<u128>> {
        let quota_limit = self.quota(volume).map(|quota| quota.limit);
        let Some(file) = self.backing_files.get(volume) else {
            return Ok(quota_limit);
        };
        let length = format_size(file.length);

        let mut mismatches = Mismatches::default();
        if file.allocated < file.length {
            let expected = format!("all {length} of {volume}");
            mismatches.add("allocated", expected, format_size(file.allocated));
        }
        let expected_limit = 2 * file.length + QUOTA_HEADROOM_BYTES;
        if quota_limit != Some(expected_limit) {
            let expected = format!(
                "{} for the {length} of {volume}",
                format_size(expected_limit)
            );
            let found = quota_limit.map(format_size).unwrap_or_default();
            mismatches.add("quota", expected, found);
        }
        mismatches.finish()?;
        Ok(Some(file.length))
    }

    /// Adds a line from one of a pool's sections of the report. Returns `None` if the section is
    /// unknown or the line is malformed.
    fn parse_line(&mut self, section: &str, line: &str) -> Option<()> {
        match section {
            "identity" => self.has_identity = true,
            "records" => {
                let name = line.strip_suffix(".json").unwrap_or(line);
                self.records.insert(name.into());
            }
            "volumes" => {
                if Driver::current().layout.is_volume(line) {
                    self.volumes.insert(line.into(), None);
                }
            }
            "snapshot-records" => {
                let name = line.strip_suffix(".json").unwrap_or(line);
                self.snapshot_records.insert(name.into());
            }
            "snapshots" => {
                self.snapshots.insert(line.into(), None);
            }
            "projects" | "snapshot-projects" => {
                // The line is `project flags directory/name`. Names that are not in the `volumes`
                // section are skipped: `.`, `..` and directories that were created since.
                let (_, name) = line.rsplit_once('/')?;
                let listed = if section == "projects" {
                    &mut self.volumes
                } else {
                    &mut self.snapshots
                };
                if let Some(project) = listed.get_mut(name) {
                    let id = line.split_whitespace().next()?.parse().ok()?;
                    *project = Some(id);
                }
            }
            "files" => {
                let mut fields = line.split(' ');
                let name = fields.next()?;
                let length: u128 = fields.next()?.parse().ok()?;
                let blocks: u128 = fields.next()?.parse().ok()?;
                let block_size: u128 = fields.next()?.parse().ok()?;

                let allocated = blocks * block_size;
                let file = BackingFile { length, allocated };
                self.backing_files.insert(name.into(), file);
            }
            "quotas" => {
                let (project, quota) = Quota::parse(line)?;
                self.quotas.insert(project, quota);
            }
            _ => return None,
        }
        Some(())
    }
}

/// Returns the script that reports a node's state, for the pools in `settings`.
pub fn script(settings: &Settings) -> Script {
    let pool_paths = settings.pools.iter().map(|pool| &pool.path);
    let layout = &Driver::current().layout;
    let names = [
        ("VOLUMES", layout.volumes.as_str()),
        ("RECORDS", layout.records.as_deref().unwrap_or_default()),
        ("IDENTITY", layout.identity.as_deref().unwrap_or_default()),
    ];
    Script::new(include_str!("node_state.sh"))
        .args(pool_paths)
        .env(names)
}

impl NodeState {
    /// Reads the current state of `node`.
    pub async fn read(cluster: &dyn Cluster, node: &str, settings: &Settings) -> Result<Self> {
        let report = cluster.run(node, script(settings)).await?;
        Self::parse(&report).with_context(|| format!("reading the state of {node}"))
    }

    /// Returns true if a filesystem is mounted at `path`.
    pub fn is_mount_point(&self, path: &str) -> bool {
        let path = Path::new(path);
        self.mounts
            .iter()
            .any(|mount| path == Path::new(&mount.mount_point))
    }

    /// Parses the output of `node_state.sh`. Fails if it is incomplete or has a malformed line.
    pub fn parse(report: &str) -> Result<Self> {
        let mut state = Self::default();
        let mut section = "";
        let mut pool_path = "";

        for line in report.lines().filter(|line| !line.is_empty()) {
            if let Some(path) = line.strip_prefix("@pool ") {
                pool_path = path;
                state.pools.insert(path.into(), Pool::default());
            } else if let Some(name) = line.strip_prefix('@') {
                section = name;
            } else {
                state
                    .parse_line(section, pool_path, line)
                    .with_context(|| format!("cannot read this line of {section}: {line}"))?;
            }
        }

        ensure!(section == "end", "the report was cut short");
        Ok(state)
    }

    /// Adds a line of the report. Returns `None` if the section is unknown or the line is
    /// malformed.
    fn parse_line(&mut self, section: &str, pool_path: &str, line: &str) -> Option<()> {
        match section {
            "mounts" => self.mounts.push(Mount::parse(line)?),
            "loops" => {
                // The line is `/sys/block/DEVICE/loop/backing_file:PATH`.
                let device = line.split('/').nth(3)?;
                let (_, backing_path) = line.split_once(':')?;
                self.loops.insert(device.into(), backing_path.into());
            }
            "kernel" => self.kernel_log.push(line.into()),
            _ => self.pools.get_mut(pool_path)?.parse_line(section, line)?,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const REPORT: &str = "\
@pool /pool
@records
pvc-1.json
@volumes
pvc-1
@projects
    0 ---------------------- volumes/.
16777216 -----------------P---- volumes/pvc-1
@quotas
#0                   4          0          0     00 [--------]          \
7          0          0     00 [--------]
#16777216        65536      65536      65536     00 [0 days 1:00]       \
2      32768      32768     00 [--------]
@mounts
@loops
/sys/block/loop3/loop/backing_file:/a:b
@kernel
@end
";

    #[test]
    fn a_volume_is_joined_to_its_quota() {
        let state = NodeState::parse(REPORT).unwrap();
        let quota = Quota {
            used: 64 << 20,
            limit: 64 << 20,
            inodes: 2,
            inode_limit: 32768,
        };
        assert_eq!(state.pools["/pool"].quota("pvc-1"), Some(quota));
        assert_eq!(state.loops["loop3"], "/a:b");
    }

    #[rstest]
    #[case::directory("", "Ok(Some(67108864))")]
    #[case::file("pvc-1 25165824 49152 512", "Ok(Some(25165824))")]
    #[case::with_a_hole(
        "pvc-1 25165824 47104 512",
        "allocated expected all 24Mi of pvc-1, found 23Mi"
    )]
    #[case::wrong_quota(
        "pvc-1 8388608 16384 512",
        "quota     expected 32Mi for the 8Mi of pvc-1, found 64Mi"
    )]
    fn a_valid_backing_file_sets_the_limit(#[case] file_line: &str, #[case] expected: &str) {
        let report = REPORT.replace("@quotas", &format!("@files\n{file_line}\n@quotas"));
        let state = NodeState::parse(&report).unwrap();

        let limit = format!("{:?}", state.pools["/pool"].limit("pvc-1"));
        assert!(limit.contains(expected), "{limit}");
    }

    #[test]
    fn an_incomplete_or_malformed_report_is_an_error() {
        assert!(NodeState::parse(&REPORT.replace("@end", "")).is_err());
        assert!(NodeState::parse(&REPORT.replace("#0 ", "root ")).is_err());
    }
}
