//! What is on a node, read with the node's own tools and never from the agent.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use crate::agent::Settings;
use crate::cluster::Cluster;
use crate::matcher::Mismatches;
use crate::process::Script;
use crate::scenario::value::spell;

/// The project of a volume that is a file may hold the file twice and this much more, for overwriting shared blocks.
const SPARE: u128 = 16 << 20;

#[derive(Debug, Default)]
pub struct NodeState {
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
    /// The files of the block and isolated volumes.
    pub files: BTreeMap<String, File>,
}

#[derive(Debug, Clone, Copy)]
pub struct File {
    pub length: u128,
    pub allocated: u128,
}

/// What a loop device is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backing<'a> {
    /// The file of this volume.
    Volume(&'a str),
    /// The device of this volume, for those who may only read it.
    Device(&'a str),
    Other,
}

impl<'a> Backing<'a> {
    /// The path is as the agent's container saw it, so only its end is known.
    pub fn of(file: &'a str) -> Self {
        let file = file.trim_end_matches(" (deleted)");
        match file
            .rsplit_once("/volumes/")
            .and_then(|(_, rest)| rest.split_once('/'))
        {
            Some((volume, "image")) => Self::Volume(volume),
            Some((volume, name)) if name.starts_with("loop") => Self::Device(volume),
            _ => Self::Other,
        }
    }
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
    /// The filesystem's device, as `major:minor`.
    pub device: String,
}

impl Pool {
    pub fn quota(&self, volume: &str) -> Option<Quota> {
        self.quotas
            .get(&self.volumes.get(volume)?.filter(|project| *project != 0)?)
            .copied()
    }

    /// The bytes that a volume may hold. A file's length counts only if all of it is allocated, under the right quota.
    pub fn limit(&self, volume: &str) -> Result<Option<u128>> {
        let quota = self.quota(volume).map(|quota| quota.limit);
        let Some(File { length, allocated }) = self.files.get(volume).copied() else {
            return Ok(quota);
        };
        let mut mismatches = Mismatches::default();
        if allocated < length {
            mismatches.add(
                "allocated",
                format!("all {} of {volume}", spell(length)),
                spell(allocated),
            );
        }
        if quota != Some(2 * length + SPARE) {
            let expected = format!(
                "{} for the {} of {volume}",
                spell(2 * length + SPARE),
                spell(length)
            );
            mismatches.add("quota", expected, quota.map(spell).unwrap_or_default());
        }
        mismatches.verdict().map(|()| Some(length))
    }
}

pub fn script(settings: &Settings) -> Script {
    Script::new(include_str!("survey.sh")).args(settings.pools.iter().map(|pool| &pool.path))
}

impl NodeState {
    pub async fn take(cluster: &dyn Cluster, node: &str, settings: &Settings) -> Result<Self> {
        Self::parse(&cluster.run(node, script(settings)).await?)
            .with_context(|| format!("surveying {node}"))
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
            "records" => {
                _ = pool?
                    .records
                    .insert(line.strip_suffix(".json").unwrap_or(line).into())
            }
            "volumes" => _ = pool?.volumes.insert(line.into(), None),
            "projects" => {
                // A directory made since the listing is not in it, nor are `.` and `..`.
                if let Some(project) = pool?.volumes.get_mut(line.split_once(" volumes/")?.1) {
                    *project = Some(line.split_whitespace().next()?.parse().ok()?);
                }
            }
            "files" => {
                // The name, the length, the number of blocks and their size.
                let mut fields = line.split(' ');
                let (name, mut number) = (fields.next()?, || fields.next()?.parse::<u128>().ok());
                pool?.files.insert(
                    name.into(),
                    File {
                        length: number()?,
                        allocated: number()? * number()?,
                    },
                );
            }
            "quotas" => {
                // #id, then for KiB and for inodes: used, soft, hard, warnings, [grace].
                let (id, rest) = line.strip_prefix('#')?.split_once(' ')?;
                let (blocks, inodes) = rest.split_once(']')?;
                let column =
                    |text: &str, index| text.split_whitespace().nth(index)?.parse::<u128>().ok();
                let (used, limit) = (column(blocks, 0)? * 1024, column(blocks, 2)? * 1024);
                let quota = Quota {
                    used,
                    limit,
                    inodes: column(inodes, 0)?,
                    inode_limit: column(inodes, 2)?,
                };
                pool?.quotas.insert(id.parse().ok()?, quota);
            }
            "mounts" => {
                let mut fields = line
                    .split(' ')
                    .skip(2)
                    .map(|path| path.replace("\\040", " "));
                let source = line.split_once(" - ")?.1.split(' ').nth(1)?.into();
                self.mounts.push(Mount {
                    device: fields.next()?,
                    root: fields.next()?,
                    point: fields.next()?,
                    source,
                });
            }
            "loops" => {
                _ = self.loops.insert(
                    line.split('/').nth(3)?.into(),
                    line.split_once(':')?.1.into(),
                )
            }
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
        let survey = NodeState::parse(REPORT).unwrap();
        let quota = Quota {
            used: 64 << 20,
            limit: 64 << 20,
            inodes: 2,
            inode_limit: 32768,
        };
        assert_eq!(survey.pools["/pool"].quota("pvc-1"), Some(quota));
        assert_eq!(survey.loops["loop3"], "/a:b");
    }

    #[rstest::rstest]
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
    fn a_file_sets_the_limit_if_it_is_sound(#[case] file: &str, #[case] expected: &str) {
        let survey =
            NodeState::parse(&REPORT.replace("@quotas", &format!("@files\n{file}\n@quotas")))
                .unwrap();
        let limit = format!("{:?}", survey.pools["/pool"].limit("pvc-1"));
        assert!(limit.contains(expected), "{limit}");
    }

    #[test]
    fn a_partial_or_strange_report_is_no_evidence() {
        assert!(NodeState::parse(&REPORT.replace("@end", "")).is_err());
        assert!(NodeState::parse(&REPORT.replace("#0 ", "root ")).is_err());
    }
}
