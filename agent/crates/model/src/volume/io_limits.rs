//! The I/O limits that a VolumeAttributesClass gives a volume.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{Record, VolumeKind};
use crate::quantity::Bytes;

/// The keys in [`Record::later`].
pub(super) const CLASS_KEY: &str = "attributesClass";
pub(super) const LIMITS_KEY: &str = "ioLimits";

/// The kernel refuses a limit of one.
const MIN_IOPS: u64 = 2;
/// The kernel takes the largest number of 32 bits for no limit.
const MAX_IOPS: u64 = 1_000_000_000;
const MIN_BANDWIDTH: u64 = 4096;

/// The most operations or bytes in a second. `None` is no limit. Records store the fields' names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct IoLimits {
    pub read_iops: Option<u64>,
    pub write_iops: Option<u64>,
    pub read_bandwidth: Option<u64>,
    pub write_bandwidth: Option<u64>,
}

impl IoLimits {
    /// Parses the parameters of a VolumeAttributesClass, for a volume of this kind. An error is the
    /// rest of a sentence that starts with the class's name.
    pub fn parse(parameters: &BTreeMap<String, String>, kind: VolumeKind) -> Result<Self, String> {
        const IOPS: &str = "a quantity from 2 to 1G, such as 500 or 10k";
        const BANDWIDTH: &str = "bytes a second from 4Ki, such as 100Mi";

        let mut limits = Self::default();
        for (key, value) in parameters {
            let (limit, range, advice) = match key.as_str() {
                "readIOPS" => (&mut limits.read_iops, MIN_IOPS..=MAX_IOPS, IOPS),
                "writeIOPS" => (&mut limits.write_iops, MIN_IOPS..=MAX_IOPS, IOPS),
                "readBandwidth" => (
                    &mut limits.read_bandwidth,
                    MIN_BANDWIDTH..=Bytes::MAX.0,
                    BANDWIDTH,
                ),
                "writeBandwidth" => (
                    &mut limits.write_bandwidth,
                    MIN_BANDWIDTH..=Bytes::MAX.0,
                    BANDWIDTH,
                ),
                _ => {
                    return Err(format!(
                        "has the unknown parameter {key:?}; use a class with readIOPS, writeIOPS, \
                         readBandwidth or writeBandwidth"
                    ));
                }
            };
            *limit = match value.parse() {
                Ok(Bytes(count)) if range.contains(&count) => Some(count),
                _ if value == "unlimited" => None,
                _ => return Err(format!("has {key}: {value:?}; use {advice}, or unlimited")),
            };
        }

        if !kind.is_file_backed() && !limits.is_unlimited() {
            return Err("limits I/O, which cannot be done for a directory volume, as that shares its \
                        pool's device; use volumeMode: Block, or a StorageClass with isolation: image"
                .into());
        }
        Ok(limits)
    }

    /// Returns true if nothing is limited.
    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for IoLimits {
    /// Writes the limits as the parameters would have them.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.read_iops.map(|count| format!("readIOPS={count}")),
            self.write_iops.map(|count| format!("writeIOPS={count}")),
            self.read_bandwidth
                .map(|bytes| format!("readBandwidth={}", Bytes(bytes))),
            self.write_bandwidth
                .map(|bytes| format!("writeBandwidth={}", Bytes(bytes))),
        ];
        match &Vec::from_iter(parts.into_iter().flatten())[..] {
            [] => formatter.write_str("unlimited"),
            parts => formatter.write_str(&parts.join(",")),
        }
    }
}

impl Record {
    /// Returns the name of the VolumeAttributesClass that the volume's limits came from.
    pub fn attributes_class(&self) -> Option<&str> {
        self.later.get(CLASS_KEY)?.as_str()
    }

    /// Returns the volume's I/O limits.
    pub fn io_limits(&self) -> IoLimits {
        let stored = self.later.get(LIMITS_KEY);
        let parsed = stored.and_then(|value| IoLimits::deserialize(value).ok());
        parsed.unwrap_or_default()
    }

    /// Notes the volume's VolumeAttributesClass, and the limits that it gives.
    pub fn set_io_limits(&mut self, class: &str, limits: IoLimits) {
        self.set_later(CLASS_KEY, Some(class));
        self.set_later(LIMITS_KEY, Some(limits));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*};
    use rstest::rstest;

    use super::*;
    use crate::testing::seeded;

    /// Parses parameters in the form in which limits are displayed.
    fn parse(text: &str, kind: VolumeKind) -> Result<IoLimits, String> {
        let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
        let parameters = pairs.map(|(key, value)| (key.into(), value.into()));
        IoLimits::parse(&parameters.collect(), kind)
    }

    #[rstest]
    #[case("readIops=100", "unknown parameter \"readIops\"")]
    #[case("readIOPS=0", "from 2 to 1G")]
    #[case("readIOPS=1", "from 2 to 1G")]
    #[case("writeIOPS=5G", "from 2 to 1G")]
    #[case("writeBandwidth=100m", "from 4Ki")]
    #[case("readBandwidth=10MB/s", "\"10MB/s\"")]
    #[case("readBandwidth=-1Mi", "or unlimited")]
    fn says_what_is_wrong(#[case] text: &str, #[case] words: &str) {
        let message = parse(text, VolumeKind::Block).unwrap_err();
        assert!(message.contains(words), "{message}");
    }

    #[test]
    fn a_directory_takes_only_a_class_that_limits_nothing() {
        let message = parse("readIOPS=1k", VolumeKind::Directory).unwrap_err();
        assert!(message.contains("isolation: image"), "{message}");
        assert!(
            parse("readIOPS=unlimited", VolumeKind::Directory)
                .unwrap()
                .is_unlimited()
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn limits_read_back_as_they_are_displayed(
            read_iops in option::of(MIN_IOPS..=MAX_IOPS),
            write_iops in option::of(MIN_IOPS..=MAX_IOPS),
            read_bandwidth in option::of(MIN_BANDWIDTH..1 << 40),
            write_bandwidth in option::of(MIN_BANDWIDTH..1 << 40),
        ) {
            let limits = IoLimits { read_iops, write_iops, read_bandwidth, write_bandwidth };
            prop_assert_eq!(parse(&limits.to_string(), VolumeKind::Image), Ok(limits));
        }
    }
}
