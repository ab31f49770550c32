//! Reads and writes a cgroup's `io.max`, and reads its `io.stat`. Each has a line for each drive, of
//! the form `major:minor key=value ...` (`Documentation/admin-guide/cgroup-v2.rst`).

use std::{collections::BTreeMap, fs, io};

use croft_model::{protocol::IoCounters, volume::IoLimits};

use super::Cgroup;
use crate::block_device::BlockDevice;

impl Cgroup {
    /// Returns the limits on each drive that has any. Fails if the cgroup cannot limit I/O.
    pub fn io_limits(&self) -> io::Result<BTreeMap<BlockDevice, IoLimits>> {
        let text = fs::read_to_string(self.0.join("io.max"))?;
        Ok(text.lines().filter_map(parse_limits).collect())
    }

    /// Replaces the limits on the I/O that all processes below this cgroup do on a drive.
    pub fn set_io_limits(&self, device: BlockDevice, limits: IoLimits) -> io::Result<()> {
        self.write("io.max", &format_limits(device, limits))
    }

    /// Returns the I/O that has been done below this cgroup on a drive.
    pub fn io_counters(&self, device: BlockDevice) -> io::Result<IoCounters> {
        let text = fs::read_to_string(self.0.join("io.stat"))?;
        let line = text.lines().find(|line| device_of(line) == Some(device));
        let count = |key| line.and_then(|line| value_of(line, key)).unwrap_or(0);

        let mut counters = IoCounters::default();
        counters.bytes = ["rbytes", "wbytes"].map(count);
        counters.operations = ["rios", "wios"].map(count);
        Ok(counters)
    }
}

fn parse_limits(line: &str) -> Option<(BlockDevice, IoLimits)> {
    let mut limits = IoLimits::default();
    limits.read_iops = value_of(line, "riops");
    limits.write_iops = value_of(line, "wiops");
    limits.read_bandwidth = value_of(line, "rbps");
    limits.write_bandwidth = value_of(line, "wbps");
    Some((device_of(line)?, limits))
}

/// A key that is left out would keep its earlier value, so all four are written.
fn format_limits(device: BlockDevice, limits: IoLimits) -> String {
    let text = |limit: Option<u64>| limit.map_or("max".into(), |count| count.to_string());
    format!(
        "{device} rbps={} wbps={} riops={} wiops={}",
        text(limits.read_bandwidth),
        text(limits.write_bandwidth),
        text(limits.read_iops),
        text(limits.write_iops)
    )
}

fn device_of(line: &str) -> Option<BlockDevice> {
    BlockDevice::parse(line.split(' ').next()?)
}

/// Returns `None` if the key is missing or its value is `max`.
fn value_of(line: &str, key: &str) -> Option<u64> {
    let mut pairs = line.split(' ').filter_map(|field| field.split_once('='));
    let (_, value) = pairs.find(|(name, _)| *name == key)?;
    value.parse().ok()
}

#[cfg(test)]
mod tests {
    use croft_model::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn limits_read_back_as_they_were_written(number: u32, counts: [Option<u64>; 4]) {
            let device = BlockDevice(number.into());
            let mut limits = IoLimits::default();
            [limits.read_iops, limits.write_iops, limits.read_bandwidth, limits.write_bandwidth] = counts;

            prop_assert_eq!(parse_limits(&format_limits(device, limits)), Some((device, limits)));
        }
    }
}
