//! Measures the files that processes can write to through memory mappings.

use std::{collections::BTreeMap, fs};

use rustix::fs::makedev;

/// Returns how many bytes of files on `device` these processes have mapped, shared and writable.
pub fn writable_bytes(processes: &[u32], device: u64) -> u64 {
    // A process that has exited has no mappings.
    let read = |pid| fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mut ends = BTreeMap::new();
    for pid in processes {
        note_ends(&String::from_utf8_lossy(&read(pid)), device, &mut ends);
    }
    ends.into_values().fold(0, u64::saturating_add)
}

/// Notes for each inode the furthest offset that is mapped, so that no part of a file counts twice.
fn note_ends(maps: &str, device: u64, ends: &mut BTreeMap<u64, u64>) {
    for (inode, end) in maps.lines().filter_map(|line| writable_end(line, device)) {
        let known = ends.entry(inode).or_default();
        *known = end.max(*known);
    }
}

/// Parses a line of `/proc/PID/maps`: `start-end permissions offset major:minor inode path`.
fn writable_end(line: &str, device: u64) -> Option<(u64, u64)> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let length = hex(end)?.checked_sub(hex(start)?)?;
    let permissions = fields.next()?;
    let offset = hex(fields.next()?)?;
    let (major, minor) = fields.next()?.split_once(':')?;
    let its_device = makedev(hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?);
    let inode = fields.next()?.parse().ok()?;

    let is_writable = permissions.contains('w') && permissions.ends_with('s');
    (is_writable && its_device == device).then_some((inode, offset.saturating_add(length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shared_writable_mappings_on_the_device_count_and_each_file_once() {
        let maps = "\
            1000-3000 rw-s 00001000 fd:10 7     /data/mapped twice\n\
            5000-6000 rw-s 00000000 fd:10 7     /data/mapped twice\n\
            6000-7000 -w-s 00000000 fd:10 8     /data/write-only\n\
            7000-8000 r--s 00000000 fd:10 9     /data/read-only\n\
            8000-9000 rw-p 00000000 fd:10 10    /data/private\n\
            9000-a000 rw-s 00000000 00:01 11    /dev/zero (deleted)\n";
        let mut ends = BTreeMap::new();
        note_ends(maps, makedev(0xfd, 0x10), &mut ends);
        assert_eq!(ends, [(7, 0x3000), (8, 0x1000)].into());
    }
}
