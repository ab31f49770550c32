//! Loop devices.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, FileType, Mode, makedev, mknodat},
    io::Errno,
};

use super::format::SECTOR;
use crate::kernel;

const SYSFS: &str = "/sys/block";

/// It stays attached at least while this is open. That is for reading only: some kernels refuse to
/// mount a device that is open for writing, and to open a mounted one so.
pub struct Loop {
    name: String,
    file: File,
    pub path: PathBuf,
    pub number: u64,
}

impl Loop {
    /// The device that `image` is attached to. It goes by inode: paths differ between containers.
    pub fn find(image: &File) -> io::Result<Option<Self>> {
        let image = image.metadata()?;
        for entry in fs::read_dir(SYSFS)? {
            let entry = entry?;
            if !entry.path().join("loop").exists() {
                continue;
            }
            let device = Self::open(&entry.file_name().to_string_lossy());
            match device.and_then(|device| Ok((kernel::loop_backing(device.file.as_fd())?, device))) {
                Ok((backing, device)) if backing == (image.dev(), image.ino()) => return Ok(Some(device)),
                // Any device that cannot be asked, other than one just detached, could be the image's.
                Err(error) if !matches!(Errno::from_io_error(&error), Some(Errno::NXIO | Errno::NOENT)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn attach(image: &File) -> io::Result<Self> {
        let control = open_node(Path::new("/dev/loop-control"), FileType::CharacterDevice, makedev(10, 237))?;
        let attempt = || {
            let device = Self::open(&format!("loop{}", kernel::free_loop(control.as_fd())?))?;
            let writable = File::options().read(true).write(true).open(&device.path)?;
            kernel::attach_loop(writable.as_fd(), image.as_fd(), SECTOR).map(|()| device)
        };
        // Someone else may take the free device first.
        (0..20).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)
    }

    /// A discard punches a hole in the file, and hands space that was promised back to the host.
    pub fn refuse_discards(&self) -> io::Result<()> {
        fs::write(format!("{SYSFS}/{}/queue/discard_max_bytes", self.name), "0")
    }

    pub fn refresh(&self) -> io::Result<()> {
        kernel::refresh_loop(self.file.as_fd())
    }

    fn open(name: &str) -> io::Result<Self> {
        let text = fs::read_to_string(format!("{SYSFS}/{name}/dev"))?;
        let parse = |(major, minor): (&str, &str)| Some(makedev(major.parse().ok()?, minor.parse().ok()?));
        let number = text.trim().split_once(':').and_then(parse).ok_or(io::ErrorKind::InvalidData)?;
        let path = Path::new("/dev").join(name);
        Ok(Self { name: name.into(), file: open_node(&path, FileType::BlockDevice, number)?, path, number })
    }
}

/// A container's `/dev` holds only the devices that existed when it started.
fn open_node(path: &Path, kind: FileType, number: u64) -> io::Result<File> {
    match mknodat(CWD, path, kind, Mode::RUSR | Mode::WUSR, number) {
        Ok(()) | Err(Errno::EXIST) => File::open(path),
        Err(error) => Err(error.into()),
    }
}
