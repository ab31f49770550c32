//! Says what is using a device, from the mount table, sysfs and `/proc`. Nothing waits for a disk.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use croft_model::config::Config;
use croft_sys::{
    block_device::BlockDevice,
    mount::table::{self, Mount},
};

/// kubelet keeps the nodes of the pods' block volumes below a directory of this name.
const POD_DEVICES: &str = "volumeDevices";

/// What the node's devices are used for.
pub struct Usage {
    pub mounts: Vec<Mount>,
    host_root: PathBuf,
    /// The devices that kubelet has given to pods, whichever driver they are from.
    of_pods: Vec<BlockDevice>,
    /// The drives that have partitions.
    partitioned: Vec<BlockDevice>,
    /// The files that loop devices are attached to.
    looped: Vec<PathBuf>,
}

impl Usage {
    pub fn read(config: &Config, devices: &[BlockDevice]) -> io::Result<Self> {
        let mounts = table::read()?;
        let of_pods = mounts
            .iter()
            .filter(|mount| mount.point.iter().any(|part| part == POD_DEVICES));
        Ok(Self {
            of_pods: of_pods
                .filter_map(|mount| BlockDevice::at(&mount.point))
                .collect(),
            partitioned: devices.iter().filter_map(|device| device.whole()).collect(),
            looped: devices
                .iter()
                .filter_map(|device| backing_file(*device))
                .collect(),
            host_root: config.host_root.clone(),
            mounts,
        })
    }

    /// Says what keeps a device from being formatted or mounted. `paths` lead to it.
    pub fn of(&self, device: BlockDevice, paths: &[PathBuf]) -> Option<String> {
        let points = self.mounts.iter().filter(|mount| mount.device == device.0);
        let point = points
            .map(|mount| &mount.point)
            .min_by_key(|point| point.as_os_str().len());
        let is_given_away = |given: &BlockDevice| drives_under(device).contains(given);

        if let Some(point) = point {
            // Any other path is one in the agent's container, which would only mislead.
            return Some(match point.strip_prefix(&self.host_root) {
                Ok(on_host) => format!(
                    "it is mounted at {}",
                    Path::new("/").join(on_host).display()
                ),
                Err(_) => "it is mounted".into(),
            });
        }
        if let Some(holder) = device.holder() {
            return Some(format!("{holder} is built on it"));
        }
        let reason = if self.partitioned.contains(&device) {
            "it has partitions"
        } else if self.of_pods.iter().any(is_given_away) {
            "a pod has it as a block volume"
        } else if paths.iter().any(|path| self.looped.contains(path)) {
            "a loop device is attached to it"
        } else if device.attribute("ro").as_deref() == Some("1") {
            "it is read-only"
        } else {
            return None;
        };
        Some(reason.into())
    }
}

/// Returns true for a device that is no disk: a loop device of a volume, of an image pool or of
/// kubelet, anything that is built on one, a device in memory, or one path of an NVMe drive that has several.
pub fn is_no_disk(device: BlockDevice, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_served = |file: PathBuf| {
        file.iter()
            .any(|part| part == "volumes" || part == POD_DEVICES)
            || file.with_file_name("").ends_with("images")
    };
    name.starts_with("zram")
        || name.starts_with("ram")
        || device.attribute("hidden").as_deref() == Some("1")
        || drives_under(device)
            .into_iter()
            .filter_map(backing_file)
            .any(is_served)
}

/// Returns the name of another process that has the device open. Without `hostPID`, only those of
/// the agent's container are seen.
pub fn opener(device: BlockDevice) -> Option<String> {
    let own = std::process::id().to_string();
    for process in fs::read_dir("/proc").ok()?.flatten() {
        let name = process.file_name();
        if name == *own || name.to_string_lossy().parse::<u32>().is_err() {
            continue;
        }
        for file in fs::read_dir(process.path().join("fd"))
            .into_iter()
            .flatten()
            .flatten()
        {
            // Following a link to any other file could wait for a filesystem that hangs.
            let is_in_dev = fs::read_link(file.path()).is_ok_and(|path| path.starts_with("/dev"));
            if is_in_dev && BlockDevice::at(&file.path()) == Some(device) {
                let command = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
                return Some(command.trim().into());
            }
        }
    }
    None
}

/// Returns a device, and every device that writing to it could change.
fn drives_under(device: BlockDevice) -> Vec<BlockDevice> {
    let layers = device.bases().into_iter().chain([device]);
    layers
        .flat_map(|layer| layer.whole().into_iter().chain([layer]))
        .collect()
}

fn backing_file(device: BlockDevice) -> Option<PathBuf> {
    device.attribute("loop/backing_file").map(PathBuf::from)
}
