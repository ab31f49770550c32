//! Finds the paths in the host's `/dev` that lead to each block device.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use croft_model::config::Config;
use croft_sys::{
    block_device::BlockDevice,
    dir::{Dir, optional},
};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat2};

/// The directories in which udev names devices, with the most lasting names first.
const LASTING: [&str; 4] = [
    "/dev/disk/by-id",
    "/dev/mapper",
    "/dev/disk/by-partlabel",
    "/dev/disk/by-path",
];

/// Returns the paths of each device in those directories, and then in the `further` ones.
pub fn read(
    config: &Config,
    further: &BTreeSet<PathBuf>,
) -> io::Result<BTreeMap<BlockDevice, Vec<PathBuf>>> {
    let root = Dir::open(&config.host_root)?;
    let lasting = LASTING.map(Path::new);
    let further = further
        .iter()
        .map(PathBuf::as_path)
        .filter(|path| !lasting.contains(path));

    let mut links = BTreeMap::<_, Vec<_>>::new();
    for directory in lasting.into_iter().chain(further) {
        for path in list(config, directory)? {
            if let Some(device) = resolve(&root, &path) {
                links.entry(device).or_default().push(path);
            }
        }
    }
    Ok(links)
}

/// Returns the sorted paths in a directory of the host, which need not exist.
fn list(config: &Config, directory: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let directory_in_view = config.on_host(directory);
    let mut paths = BTreeSet::new();
    if directory_in_view.is_dir() {
        for entry in optional(fs::read_dir(directory_in_view))?
            .into_iter()
            .flatten()
        {
            paths.insert(directory.join(entry?.file_name()));
        }
    }
    Ok(paths)
}

/// Follows a path as the host would. An absolute link must not lead to the container's own `/dev`,
/// which shows the devices as they were when the container started.
fn resolve(root: &Dir, path: &Path) -> Option<BlockDevice> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let node = openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
    let stat = fstat(node).ok()?;
    let is_device = FileType::from_raw_mode(stat.st_mode).is_block_device();
    is_device.then_some(BlockDevice(stat.st_rdev))
}
