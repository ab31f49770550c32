//! What is on a node, read with the node's own tools and never from the agent.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use crate::agent::Settings;
use crate::cluster::Cluster;
use crate::process::Script;

#[derive(Debug, Default)]
pub struct Survey {
    /// By path.
    pub pools: BTreeMap<String, Pool>,
    pub mounts: Vec<Mount>,
    /// The backing file of each loop device.
    pub loops: BTreeMap<String, String>,
    /// Lines of the kernel's log about filesystems, disks and its own bugs.
    pub kernel: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Pool {
    /// The names in `records`, less `.json`.
    pub records: BTreeSet<String>,
    /// The names in `volumes`, each with its project id.
    pub volumes: BTreeMap<String, Option<u32>>,
    pub quotas: BTreeMap<u32, Quota>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub used: u128,
    pub limit: u128,
    pub inodes: u128,
    pub inode_limit: u128,
}

#[derive(Debug)]
pub struct Mount {
    /// The folder of the filesystem that is mounted.
    pub root: String,
    pub point: String,
    pub source: String,
}

impl Pool {
    pub fn quota(&self, volume: &str) -> Option<Quota> {
        self.quotas.get(&self.volumes.get(volume)?.filter(|project| *project != 0)?).copied()
    }
}

pub fn script(settings: &Settings) -> Script {
    Script::new(include_str!("survey.sh")).args(settings.pools.iter().map(|pool| &pool.path))
}

impl Survey {
    pub async fn take(cluster: &dyn Cluster, node: &str, settings: &Settings) -> Result<Self> {
        Self::parse(&cluster.run(node, script(settings)).await?).with_context(|| format!("surveying {node}"))
    }

    pub fn parse(report: &str) -> Result<Self> {
        let mut survey = Self::default();
        let (mut section, mut path) = ("", "");
        for line in report.lines().filter(|line| !line.is_empty()) {
            if let Some(pool) = line.strip_prefix("@pool ") {
                path = pool;
                survey.pools.insert(path.into(), Pool::default());
            } else if let Some(next) = line.strip_prefix('@') {
                section = next;
            } else {
                survey
                    .read(section, path, line)
                    .with_context(|| format!("cannot read this line of {section}: {line}"))?;
            }
        }
        ensure!(section == "end", "the report was cut short");
        Ok(survey)
    }

    fn read(&mut self, section: &str, pool: &str, line: &str) -> Option<()> {
        let pool = self.pools.get_mut(pool);
        match section {
            "records" => _ = pool?.records.insert(line.strip_suffix(".json").unwrap_or(line).into()),
            "volumes" => _ = pool?.volumes.insert(line.into(), None),
            "projects" => {
                // A directory made since the listing is not in it, nor are `.` and `..`.
                if let Some(project) = pool?.volumes.get_mut(line.split_once(" volumes/")?.1) {
                    *project = Some(line.split_whitespace().next()?.parse().ok()?);
                }
            }
            "quotas" => {
                // #id, then for KiB and for inodes: used, soft, hard, warnings, [grace].
                let (id, rest) = line.strip_prefix('#')?.split_once(' ')?;
                let (blocks, inodes) = rest.split_once(']')?;
                let column = |text: &str, index| text.split_whitespace().nth(index)?.parse::<u128>().ok();
                let (used, limit) = (column(blocks, 0)? * 1024, column(blocks, 2)? * 1024);
                let quota = Quota { used, limit, inodes: column(inodes, 0)?, inode_limit: column(inodes, 2)? };
                pool?.quotas.insert(id.parse().ok()?, quota);
            }
            "mounts" => {
                let mut fields = line.split(' ').skip(3).map(|path| path.replace("\\040", " "));
                let source = line.split_once(" - ")?.1.split(' ').nth(1)?.into();
                self.mounts.push(Mount { root: fields.next()?, point: fields.next()?, source });
            }
            "loops" => _ = self.loops.insert(line.split('/').nth(3)?.into(), line.split_once(':')?.1.into()),
            "kernel" => self.kernel.push(line.into()),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "@pool /pool\n@records\npvc-1.json\n@volumes\npvc-1\n@projects
    0 ---------------------- volumes/.
16777216 -----------------P---- volumes/pvc-1
@quotas
#0                   4          0          0     00 [--------]          7          0          0     00 [--------]
#16777216        65536      65536      65536     00 [0 days 1:00]       2      32768      32768     00 [--------]
@mounts\n@loops\n/sys/block/loop3/loop/backing_file:/a:b\n@kernel\n@end\n";

    #[test]
    fn a_volume_is_joined_to_its_quota() {
        let survey = Survey::parse(REPORT).unwrap();
        let quota = Quota { used: 64 << 20, limit: 64 << 20, inodes: 2, inode_limit: 32768 };
        assert_eq!(survey.pools["/pool"].quota("pvc-1"), Some(quota));
        assert_eq!(survey.loops["loop3"], "/a:b");
    }

    #[test]
    fn a_partial_or_strange_report_is_no_evidence() {
        assert!(Survey::parse(&REPORT.replace("@end", "")).is_err());
        assert!(Survey::parse(&REPORT.replace("#0 ", "root ")).is_err());
    }
}
