//! The paths and patterns by which a pool of the type device names its disks.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::pattern;

/// The characters that make a name a pattern.
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The directory of the links that name partitions by a label that someone has chosen.
const PARTITION_LABELS: &str = "/dev/disk/by-partlabel";

/// A path in `/dev`, whose last part may be a glob.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DevicePattern {
    directory: PathBuf,
    glob: String,
}

impl DevicePattern {
    /// Returns the directory whose entries are matched.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Returns true if the pattern names the device to which `path` leads.
    ///
    /// A wildcard takes no partition, except by its label: `nvme-*` also matches the links to the
    /// system disk's partitions, and some systems keep a blank one for their next update.
    pub fn names(&self, path: &Path, is_partition: bool) -> bool {
        let takes_partitions =
            !self.glob.contains(WILDCARDS) || self.directory == Path::new(PARTITION_LABELS);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path.parent() == Some(&self.directory)
            && (takes_partitions || !is_partition)
            && (self.glob == name || pattern::matches_glob(&self.glob, &name))
    }
}

impl FromStr for DevicePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = Path::new(text);
        let climbs = path.components().any(|part| part == Component::ParentDir);
        let directory = path.parent().filter(|parent| parent.starts_with("/dev"));
        let (Some(directory), Some(glob), false) = (directory, path.file_name(), climbs) else {
            return Err(format!(
                "device {text:?} must be a path in /dev, such as /dev/disk/by-id/nvme-*"
            ));
        };
        if directory.to_string_lossy().contains(WILDCARDS) {
            return Err(format!(
                "device {text:?} may have wildcards only in its last part"
            ));
        }

        let glob = glob.to_string_lossy().into_owned();
        if !pattern::is_valid_glob(&glob) {
            return Err(format!("device {text:?} is a malformed pattern"));
        }
        Ok(Self {
            directory: directory.components().collect(),
            glob,
        })
    }
}

impl TryFrom<String> for DevicePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DevicePattern> for String {
    fn from(pattern: DevicePattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for DevicePattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.directory.display(), self.glob)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;
    use crate::testing::seeded;

    #[rstest]
    #[case::a_drive("/dev/disk/by-id/nvme-*", "/dev/disk/by-id/nvme-a", false, true)]
    #[case::its_partition("/dev/disk/by-id/nvme-*", "/dev/disk/by-id/nvme-a-part3", true, false)]
    #[case::a_named_partition("/dev/sda3", "/dev/sda3", true, true)]
    #[case::by_label("/dev/disk/by-partlabel/db*", "/dev/disk/by-partlabel/db1", true, true)]
    #[case::another_directory("/dev/*", "/dev/mapper/a", false, false)]
    #[case::a_comma("/dev/disk/by-id/a,b", "/dev/disk/by-id/a", false, false)]
    #[case::escaped_by_udev(r"/dev/disk/by-id/a\x20b", r"/dev/disk/by-id/a\x20b", false, true)]
    fn names_a_device(
        #[case] pattern: DevicePattern,
        #[case] path: PathBuf,
        #[case] is_partition: bool,
        #[case] expected: bool,
    ) {
        assert_eq!(pattern.names(&path, is_partition), expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_pattern_stays_in_dev_and_reads_back(text in r"/dev[/.a*\[\]]{0,10}") {
            if let Ok(pattern) = text.parse::<DevicePattern>() {
                prop_assert!(pattern.directory().starts_with("/dev"));
                prop_assert!(pattern.directory().iter().all(|part| part != ".."));
                prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
    }
}
