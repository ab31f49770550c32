//! An open directory, and small JSON files in it that survive a power cut whole.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags},
    io::Errno,
    path::Arg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::crash::Point;
use croft_model::volume::Ownership;

/// Ends the name of a file that is still being written.
pub const UNFINISHED: &str = ".tmp";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Work goes through the descriptor, so it stays on one filesystem even if that is unmounted meanwhile.
pub struct Dir(OwnedFd);

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Dir {
    fn from(directory: OwnedFd) -> Self {
        Self(directory)
    }
}

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(
            path,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?))
    }

    /// Never follows a link or crosses a mount.
    pub fn file(&self, name: impl Arg, flags: OFlags) -> io::Result<File> {
        let mode = if flags.contains(OFlags::CREATE) {
            Mode::RUSR | Mode::WUSR
        } else {
            Mode::empty()
        };
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        Ok(fs::openat2(
            self,
            name,
            flags | OFlags::CLOEXEC | OFlags::NONBLOCK,
            mode,
            resolve,
        )?
        .into())
    }

    /// A hold on an entry of any kind, a link included, that does not open it.
    pub fn pin(&self, name: impl Arg) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat2(
            self,
            name,
            flags,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV,
        )?)
    }

    pub fn child(&self, name: impl Arg) -> io::Result<Self> {
        Ok(Self(self.file(name, OFlags::DIRECTORY)?.into()))
    }

    /// Opens a directory, first making it, private to root, if need be.
    pub fn make_child(&self, name: &str) -> io::Result<Self> {
        match fs::mkdirat(self, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => self.child(name),
            Err(error) => Err(error.into()),
        }
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<std::ffi::CString>> + use<>> {
        let names = fs::Dir::read_from(self)?.map(|entry| Ok(entry?.file_name().to_owned()));
        Ok(names
            .filter(|name| !matches!(name, Ok(name) if matches!(name.to_bytes(), b"." | b".."))))
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.names()?.next().transpose()?.is_none())
    }

    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = optional(self.file(name, OFlags::RDONLY))? else {
            return Ok(None);
        };
        let mut content = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    /// Durable on return. A crash leaves the old content or the new, and perhaps an [`UNFINISHED`] file.
    pub fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.write_via(name, value, None)
    }

    /// `staged` is reached once the new content is on disk, and has yet to take the place of the old.
    pub fn write_via(
        &self,
        name: &str,
        value: &impl Serialize,
        staged: Option<Point>,
    ) -> io::Result<()> {
        let unfinished = format!("{name}{UNFINISHED}");
        let write = || {
            let mut file =
                self.file(&unfinished, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
            file.write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())?;
            file.sync_all()?;
            staged.into_iter().for_each(Point::reach);
            fs::renameat(self, &unfinished, self, name)?;
            self.sync()
        };
        write().inspect_err(|_| drop(self.remove(&unfinished)))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        optional(fs::unlinkat(self, name, AtFlags::empty()).map_err(io::Error::from)).map(drop)
    }

    pub fn give_to(
        &self,
        Ownership {
            uid,
            gid,
            permissions,
        }: Ownership,
    ) -> io::Result<()> {
        std::os::unix::fs::fchown(self, Some(uid), Some(gid))?;
        Ok(fs::fchmod(self, Mode::from_raw_mode(permissions))?)
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(fs::fsync(self)?)
    }
}

/// Opens a directory, making it and its parents so that they survive a power cut.
pub fn make_durably(path: &Path) -> io::Result<Dir> {
    if let (None, Some(parent)) = (optional(Dir::open(path))?, path.parent()) {
        let parent = make_durably(parent)?;
        std::fs::create_dir_all(path)?;
        parent.sync()?;
    }
    Dir::open(path)
}

/// A path to what is open, for a call that takes no descriptor.
pub fn by_descriptor(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Also true of a bind mount from the same filesystem, which device numbers would not show.
pub fn is_mount_point(path: &Path) -> io::Result<bool> {
    let found = optional(
        fs::statx(fs::CWD, path, AtFlags::empty(), fs::StatxFlags::empty())
            .map_err(io::Error::from),
    )?;
    Ok(found.is_some_and(|found| {
        found
            .stx_attributes
            .contains(fs::StatxAttributes::MOUNT_ROOT)
    }))
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Looks at the format number first, since a later format may mean anything by the other fields.
pub fn decode<T: DeserializeOwned>(content: &[u8], known: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let corrupt = |error| format!("is corrupt ({error})");
    match serde_json::from_slice(content).map_err(corrupt)? {
        Header { format } if format == known => serde_json::from_slice(content).map_err(corrupt),
        Header { format } => Err(format!(
            "has format {format}, and this version of croft reads only format {known}"
        )),
    }
}
