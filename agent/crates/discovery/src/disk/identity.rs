//! Gives each disk an identity that stays the same after a reboot, and under any path.
//!
//! Records and PVs store identities, so these forms must not change:
//!
//! | Disk | Identity |
//! |---|---|
//! | A filesystem | `filesystem <ID> <root of the mount>` |
//! | A drive with a WWID, serial number or UUID | `device <that name>` |
//! | A partition of that | `device <that name> from <first sector>` |
//! | Any other drive | `device at <bus address>, <size> sectors` |
//! | A partition of that | `device at <bus address> from <first sector>, <size> sectors` |

use std::{io, os::fd::AsFd, path::Path};

use anyhow::{Result, ensure};
use croft_sys::{dir::Dir, kernel};
use nix::libc;
use rustix::fs::{fstatfs, fstatvfs};

use super::sysfs::SysfsDir;

/// The attributes in sysfs that name a drive permanently, in order of preference.
const NAME_ATTRIBUTES: [&str; 7] = [
    "dm/uuid",
    "md/uuid",
    "wwid",
    "device/wwid",
    "serial",
    "device/serial",
    "loop/backing_file",
];
/// The start of the identity of a drive that has none of those attributes.
pub(super) const UNNAMED_PREFIX: &str = "device at ";
/// The components of a path in sysfs that the kernel numbers in the order in which it finds them.
const RENUMBERED_COMPONENTS: [&str; 3] = ["virtio", "host", "target"];

/// Returns the identity of the mount that is open as `dir`, and shows `root` of its filesystem.
pub(super) fn of_filesystem(dir: &Dir, root: &Path) -> Result<String> {
    // Most filesystems derive their ID from their UUID. XFS gives its device number instead, which
    // a reboot can change.
    let id = if fstatfs(dir)?.f_type == libc::XFS_SUPER_MAGIC {
        kernel::xfs_uuid(dir.as_fd())?.to_string()
    } else {
        let id = fstatvfs(dir)?.f_fsid;
        ensure!(
            id != 0,
            "its kind of filesystem has no id to tell it from another"
        );
        format!("{id:016x}")
    };
    Ok(format!("filesystem {id} {}", root.display()))
}

/// Returns the identity of a drive or a partition.
pub(super) fn of_device(device: &SysfsDir) -> io::Result<String> {
    let mut identity = of_drive(device)?;
    let is_unnamed = identity.starts_with(UNNAMED_PREFIX);

    if let Some(start) = device.attribute("start") {
        identity.push_str(&format!(" from {start}"));
    }
    // Another drive can take the same address, and only its size tells it apart.
    if is_unnamed && let Some(sectors) = device.attribute("size") {
        identity.push_str(&format!(", {sectors} sectors"));
    }
    Ok(identity)
}

/// Returns the prefix that the identities of a device's drive and of all its partitions share.
pub(super) fn of_drive(device: &SysfsDir) -> io::Result<String> {
    let drive = device.drive()?;
    for attribute in NAME_ATTRIBUTES {
        if let Some(name) = drive.attribute(attribute) {
            return Ok(format!("device {name}"));
        }
    }

    let address = bus_address(&drive.path().to_string_lossy());
    Ok(format!("{UNNAMED_PREFIX}{address}"))
}

/// Returns true if `identity` names a drive or a partition with this result of [`of_drive`].
pub(super) fn is_on_drive(identity: &str, drive: &str) -> bool {
    let Some(suffix) = identity.strip_prefix(drive) else {
        return false;
    };
    suffix.is_empty() || suffix.starts_with(" from ") || suffix.starts_with(", ")
}

/// Returns where a drive is plugged in: its path in sysfs, less the numbers that a reboot changes.
fn bus_address(sysfs_path: &str) -> String {
    let path = sysfs_path.trim_start_matches("/sys/devices/");
    let bus_path = match path.split_once("/block/") {
        // A virtual device is on no bus, so it keeps its name.
        Some((bus_path, _name)) if !path.starts_with("virtual/") => bus_path,
        _ => path,
    };

    let mut components = Vec::new();
    for component in bus_path.split('/') {
        let is_renumbered = RENUMBERED_COMPONENTS
            .iter()
            .any(|prefix| component.starts_with(prefix));
        if is_renumbered {
            continue;
        }

        // A SCSI address is `host:channel:target:lun`, and a reboot can change the host's number.
        let is_scsi_address = component.matches(':').count() == 3;
        if is_scsi_address {
            components.push(component.trim_start_matches(char::is_numeric));
        } else {
            components.push(component);
        }
    }
    components.join("/")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("pci0000:00/0000:00:05.0/virtio2/block/vdb", "pci0000:00/0000:00:05.0")]
    #[case(
        "pci0000:00/0000:00:10.0/host2/target2:0:1/2:0:1:0/block/sdc",
        "pci0000:00/0000:00:10.0/:0:1:0"
    )]
    #[case("vbd-51728/block/xvdb", "vbd-51728")]
    #[case("virtual/block/ram1", "virtual/block/ram1")]
    fn an_address_has_nothing_that_a_reboot_renumbers(#[case] path: &str, #[case] expected: &str) {
        assert_eq!(bus_address(&format!("/sys/devices/{path}")), expected);
    }
}
