//! Finds out which loop devices are attached, and which volume each one serves.

use std::{
    collections::BTreeMap,
    fs, io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use croft_model::volume::{FILE, VolumeId};
use rustix::fs::{major, makedev, minor};

use super::Loop;
use crate::{
    block_device::{self, BlockDevice},
    kernel,
};

const LOOP_MAJOR: u32 = 7;
pub(super) const SYSFS: &str = "/sys/block";

/// Returns the volume and device name of each volume's device that has autoclear off, and so stays
/// attached until [`Loop::detach_when_unused`].
pub fn kept_attached() -> io::Result<Vec<(VolumeId, String)>> {
    let mut devices = Vec::new();
    for name in attached_names()? {
        if is_autoclear_off(&name)
            && let Some(id) = volume_of(&name)
        {
            devices.push((id, name));
        }
    }
    Ok(devices)
}

/// Returns the volume whose backing file each loop device is attached to. The read-only devices on
/// top of those are left out. Does no I/O on a pool's disk.
pub fn on_backing_files() -> io::Result<BTreeMap<BlockDevice, VolumeId>> {
    let mut devices = BTreeMap::new();
    for name in attached_names()? {
        // A pod can give a read-only device a file of any name.
        let path = backing_path(&name).filter(|path| path.ends_with(FILE) && !is_read_only(&name));
        let number = block_device::read_attribute(&Path::new(SYSFS).join(&name).join("dev"));
        let device = number.and_then(|number| BlockDevice::parse(&number));
        devices.extend(device.zip(path.and_then(|path| volume_in_path(&path))));
    }
    Ok(devices)
}

/// Returns true for the number of a loop device, attached or not.
pub fn is_loop(device: BlockDevice) -> bool {
    major(device.0) == LOOP_MAJOR
}

/// Returns the backing file of the device with this number, if that is a loop device and the file
/// has the name of a volume's backing file.
pub fn backing_file_of(number: u64) -> Option<PathBuf> {
    backing_path(&sysfs_name(number)?).filter(|path| path.ends_with(FILE))
}

/// Returns the path, relative to [`SYSFS`], of the loop device with this number.
fn sysfs_name(number: u64) -> Option<String> {
    is_loop(BlockDevice(number)).then(|| format!("../dev/block/{LOOP_MAJOR}:{}", minor(number)))
}

/// Parses a device number in the kernel's form `major:minor`.
pub(crate) fn parse_device_number(text: &str) -> Option<u64> {
    let (major, minor) = text.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// Returns the names of all loop devices that are attached to a file.
pub(super) fn attached_names() -> io::Result<Vec<String>> {
    let entries = fs::read_dir(SYSFS)?.collect::<io::Result<Vec<_>>>()?;
    let names = entries
        .iter()
        .filter(|entry| entry.path().join("loop").exists())
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    Ok(names.collect())
}

/// Reads one of an attached loop device's attributes from sysfs.
fn read_attribute(device: &str, name: &str) -> Option<String> {
    let text = fs::read(format!("{SYSFS}/{device}/loop/{name}")).ok()?;
    Some(String::from_utf8_lossy(&text).trim_end().into())
}

pub(super) fn is_autoclear_off(device: &str) -> bool {
    read_attribute(device, "autoclear").as_deref() == Some("0")
}

/// Returns the path of a device's backing file. Only the last components mean anything, because the
/// path may start at a mount of a container that is gone.
pub(super) fn backing_path(device: &str) -> Option<PathBuf> {
    let path = read_attribute(device, "backing_file")?;
    Some(path.trim_end_matches(" (deleted)").into())
}

/// Returns the volume that a device serves, if any.
pub(super) fn volume_of(device: &str) -> Option<VolumeId> {
    let id = volume_in_path(&backing_path(device)?)?;
    // A device that cannot be queried counts as the volume's, which keeps that from being deleted.
    let has_false_name = has_false_name(device, &id).unwrap_or(false);
    (!has_false_name).then_some(id)
}

/// Returns true if a pod could have chosen the name of the device's file, and the device is not
/// stacked on the writable device of the volume `id`.
fn has_false_name(device: &str, id: &VolumeId) -> io::Result<bool> {
    let Some(backing) = changeable_backing(device)? else {
        return Ok(false);
    };
    let Some(base) = sysfs_name(backing.device) else {
        return Ok(true);
    };
    let base_volume = backing_path(&base).and_then(|path| volume_in_path(&path));
    if base_volume.as_ref() != Some(id) {
        return Ok(true);
    }

    let base_path = fs::canonicalize(Path::new(SYSFS).join(base))?;
    let base_name = base_path.file_name().unwrap_or_default().to_string_lossy();
    Ok(changeable_backing(&base_name)?.is_some())
}

/// Returns what a device is attached to, if a pod could have changed that.
fn changeable_backing(device: &str) -> io::Result<Option<kernel::LoopBacking>> {
    // sysfs is asked first, because the query waits for the disk that holds the file.
    if !is_read_only(device) {
        return Ok(None);
    }
    let backing = kernel::loop_backing(Loop::open(device)?.file.as_fd())?;
    Ok(backing.can_change_file.then_some(backing))
}

fn is_read_only(device: &str) -> bool {
    fs::read(format!("{SYSFS}/{device}/ro")).is_ok_and(|text| text.starts_with(b"1"))
}

/// Returns the volume whose backing file or device node has this path: one that ends in
/// `volumes/<handle>/image` or `volumes/<handle>/loopN`.
fn volume_in_path(path: &Path) -> Option<VolumeId> {
    let mut components = path.to_str()?.rsplit('/');
    let file_name = components.next()?;
    let handle = components.next()?;
    let directory = components.next()?;

    let is_node = file_name
        .strip_prefix("loop")
        .is_some_and(|number| number.parse::<u32>().is_ok());
    if directory == "volumes" && (file_name == FILE || is_node) {
        VolumeId::new(handle).ok()
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::in_a_container("/host/var/lib/croft/volumes/a/image", Some("a"))]
    #[case::after_the_container_has_gone("/volumes/a/image", Some("a"))]
    #[case::a_read_only_device("/croft/volumes/a/loop12", Some("a"))]
    #[case::a_pool("/var/lib/croft-state/images/default.img", None)]
    #[case::another_file("/volumes/a/disk", None)]
    #[case::kubelets(
        "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/a/dev/1234",
        None
    )]
    fn finds_the_volume_in_a_backing_path(#[case] path: &str, #[case] expected: Option<&str>) {
        let volume = volume_in_path(Path::new(path));
        assert_eq!(volume.as_ref().map(VolumeId::as_str), expected);
    }
}
