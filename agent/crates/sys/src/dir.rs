//! An open directory, and small JSON files in it that survive a power cut whole.

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use croft_model::volume::Ownership;
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags},
    io::Errno,
    path::Arg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::crash::Point;

/// The suffix of a file that is still being written.
pub const UNFINISHED: &str = ".tmp";
/// The most that [`Dir::read`] reads of a file.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Makes opening a name fail if it would follow a symbolic link or cross a mount.
const NO_LINKS_OR_MOUNTS: ResolveFlags = ResolveFlags::NO_SYMLINKS.union(ResolveFlags::NO_XDEV);

/// An open directory. All work goes through its descriptor, and so stays on one filesystem even if
/// that is unmounted meanwhile.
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
    /// Opens the directory at `path`, following symbolic links.
    pub fn open(path: &Path) -> io::Result<Self> {
        let directory = fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self(directory))
    }

    /// Opens a file in this directory, without following a link or crossing a mount. A file that
    /// this creates is private to root.
    pub fn file(&self, name: impl Arg, flags: OFlags) -> io::Result<File> {
        let mode = if flags.contains(OFlags::CREATE) {
            Mode::RUSR | Mode::WUSR
        } else {
            Mode::empty()
        };
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let file = fs::openat2(self, name, flags, mode, NO_LINKS_OR_MOUNTS)?;
        Ok(file.into())
    }

    /// Returns an `O_PATH` descriptor, which refers to an entry of any type, even a symbolic link,
    /// without opening it.
    pub fn open_path(&self, name: impl Arg) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let entry = fs::openat2(self, name, flags, Mode::empty(), NO_LINKS_OR_MOUNTS)?;
        Ok(entry)
    }

    /// Returns the inode number of an entry, if that exists. A symbolic link is not followed.
    pub fn inode_of(&self, name: impl Arg) -> io::Result<Option<u64>> {
        let stat = fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW);
        optional(stat.map(|stat| stat.st_ino).map_err(io::Error::from))
    }

    /// Opens a subdirectory, without following a link or crossing a mount.
    pub fn child(&self, name: impl Arg) -> io::Result<Self> {
        let directory = self.file(name, OFlags::DIRECTORY)?;
        Ok(Self(directory.into()))
    }

    /// Opens a subdirectory. If there is none, first creates one that is private to root.
    pub fn make_child(&self, name: &str) -> io::Result<Self> {
        match fs::mkdirat(self, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => self.child(name),
            Err(error) => Err(error.into()),
        }
    }

    /// Lists the names in this directory, except `.` and `..`.
    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<CString>> + use<>> {
        let entries = fs::Dir::read_from(self)?;
        Ok(entries.filter_map(|entry| match entry {
            Ok(entry) if matches!(entry.file_name().to_bytes(), b"." | b"..") => None,
            Ok(entry) => Some(Ok(entry.file_name().to_owned())),
            Err(error) => Some(Err(error.into())),
        }))
    }

    /// Lists the names from an offset on, each with the offset that follows it. The first offset is
    /// zero. Unlike [`names`](Self::names), this leaves the directory's access time alone.
    pub fn entries_from(
        &self,
        offset: i64,
    ) -> io::Result<impl Iterator<Item = io::Result<(CString, i64)>> + use<>> {
        let mut entries = fs::Dir::new(self.file(".", OFlags::DIRECTORY | OFlags::NOATIME)?)?;
        entries.seek(offset)?;
        Ok(entries.filter_map(|entry| match entry {
            Ok(entry) if matches!(entry.file_name().to_bytes(), b"." | b"..") => None,
            Ok(entry) => Some(Ok((entry.file_name().to_owned(), entry.offset()))),
            Err(error) => Some(Err(error.into())),
        }))
    }

    /// Opens the parent directory, and fails unless that has this inode. If a pod has moved the
    /// directory, `..` could lead out of its volume.
    pub fn parent(&self, expected_inode: u64) -> io::Result<Self> {
        let parent = self.child("..")?;
        if fs::fstat(&parent)?.st_ino != expected_inode {
            return Err(io::Error::other("a directory was moved meanwhile"));
        }
        Ok(parent)
    }

    /// Returns true if this directory has no entries.
    pub fn is_empty(&self) -> io::Result<bool> {
        let first = self.names()?.next().transpose()?;
        Ok(first.is_none())
    }

    /// Reads a small file, up to its first mebibyte. Returns `None` if it does not exist.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = optional(self.file(name, OFlags::RDONLY))? else {
            return Ok(None);
        };

        // Most files fit in this much, and so take two reads instead of seven.
        let mut content = Vec::with_capacity(2048);
        file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    /// Writes `value` to a file as JSON, which is durable on return. A crash leaves the old content
    /// or the new, and perhaps an [`UNFINISHED`] file.
    pub fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_string_pretty(value)? + "\n";
        self.replace(name, json.as_bytes(), None)?;
        self.sync()
    }

    /// Gives a file new content, which is durable only after [`sync`](Self::sync). A crash leaves
    /// the old content or the new, and perhaps an [`UNFINISHED`] file.
    ///
    /// Reaches the crash point `staged` when the new content is on disk but has not yet replaced
    /// the old.
    pub fn replace(&self, name: &str, content: &[u8], staged: Option<Point>) -> io::Result<()> {
        let temporary = format!("{name}{UNFINISHED}");
        let result = self.write_and_rename(&temporary, name, content, staged);
        if result.is_err() {
            self.remove(&temporary).ok();
        }
        result
    }

    fn write_and_rename(
        &self,
        temporary: &str,
        name: &str,
        content: &[u8],
        staged: Option<Point>,
    ) -> io::Result<()> {
        let mut file = self.file(temporary, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        file.write_all(content)?;
        file.sync_all()?;
        if let Some(point) = staged {
            point.reach();
        }
        Ok(fs::renameat(self, temporary, self, name)?)
    }

    /// Removes a file, if it exists. The removal is durable only after [`sync`](Self::sync).
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::unlinkat(self, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Sets the owner and then the permissions of this directory.
    pub fn set_ownership(&self, ownership: Ownership) -> io::Result<()> {
        std::os::unix::fs::fchown(self, Some(ownership.uid), Some(ownership.gid))?;
        fs::fchmod(self, Mode::from_raw_mode(ownership.permissions))?;
        Ok(())
    }

    /// Makes this directory's entries and attributes durable.
    pub fn sync(&self) -> io::Result<()> {
        Ok(fs::fsync(self)?)
    }
}

/// Opens a directory. First creates it and its parents, if need be, so that they survive a power
/// cut.
pub fn make_durably(path: &Path) -> io::Result<Dir> {
    let exists = optional(Dir::open(path))?.is_some();
    if !exists && let Some(parent) = path.parent() {
        let parent = make_durably(parent)?;
        std::fs::create_dir_all(path)?;
        parent.sync()?;
    }
    Dir::open(path)
}

/// Returns a path in `/proc` that leads to an open file, for a call that takes no descriptor.
pub fn proc_fd_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Returns true if something is mounted at `path`. That includes a bind mount from the same
/// filesystem, which comparing device numbers would miss.
pub fn is_mount_point(path: &Path) -> io::Result<bool> {
    match fs::statx(fs::CWD, path, AtFlags::empty(), StatxFlags::empty()) {
        Ok(stat) => Ok(stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)),
        Err(Errno::NOENT) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Turns a "not found" error into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Parses a stored JSON file whose `format` must be `known`. An error is the rest of a sentence
/// that starts with the file's name.
///
/// The format is checked first, because the other fields may mean anything in a later format.
pub fn decode<T: DeserializeOwned>(content: &[u8], known: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }

    let corrupt = |error| format!("is corrupt ({error})");
    let Header { format } = serde_json::from_slice(content).map_err(corrupt)?;
    if format != known {
        return Err(format!(
            "has format {format}, and this version of croft reads only format {known}"
        ));
    }
    serde_json::from_slice(content).map_err(corrupt)
}
