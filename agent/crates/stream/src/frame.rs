//! The messages of a stream.

use std::{collections::BTreeMap, ffi::CString, io};

use serde::{Deserialize, Serialize};

use crate::{Checksum, Name};

/// The most bytes that follow one [`Frame::Data`].
pub const MAX_DATA_BYTES: usize = 256 << 10;
/// The unit in which two versions of a file are compared.
pub const BLOCK_BYTES: usize = 4096;
/// The most bytes that one [`Frame::Checksums`] asks about.
pub const MAX_COMPARED_BYTES: usize = 2 << 20;

/// One instruction to the receiver. An entry replaces any earlier one of its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Frame {
    /// Sets the attributes of the tree's root, which must be the current directory.
    Root(Attributes),
    /// Makes a subdirectory the current one, and creates it if need be. Without attributes, it
    /// keeps those that it has.
    Enter {
        name: Name,
        attributes: Option<Attributes>,
    },
    /// Returns to the parent directory.
    Leave,
    /// Asks for the next names in the current directory, as [`Reply::Names`].
    List,
    /// Removes an entry, with all that it holds.
    Remove { name: Name },
    /// Opens a regular file of this length, until [`Frame::Close`]. Its ranges come in order.
    File {
        name: Name,
        length: u64,
        attributes: Attributes,
        base: Base,
    },
    /// Announces a range of data ahead of all data, for a receiver that writes an archive.
    Extent { offset: u64, length: u64 },
    /// Asks for the checksum of each block in a range, as [`Reply::Checksums`].
    Checksums { offset: u64, length: u64 },
    /// Is followed by `length` bytes to write.
    Data {
        offset: u64,
        length: u64,
        checksum: Checksum,
    },
    /// Makes a range a hole.
    Hole { offset: u64, length: u64 },
    /// Ends the open file.
    Close,
    /// Creates a symbolic link.
    Symlink {
        name: Name,
        target: CString,
        attributes: Attributes,
    },
    /// Creates a special file.
    Special {
        name: Name,
        kind: Special,
        attributes: Attributes,
    },
    /// Sets an entry's access time.
    Touch { name: Name, accessed: Time },
    /// Notes an entry that has further names to come.
    Remember { name: Name, key: u64 },
    /// Makes a hard link to the entry that was noted under `key`.
    Link { name: Name, key: u64 },
    /// Makes a hard link to the entry that has this path below the root.
    LinkToPath { name: Name, path: Vec<Name> },
    /// Asks for [`Reply::Ok`], by which the sender learns of a failure in good time.
    Ping,
    /// Ends the tree. The answer comes once the tree is verified and durable, and is
    /// [`Reply::Summary`] if that is asked for.
    End { wants_summary: bool },
    /// Ends a tree that the sender could not finish, for this reason.
    Failed(String),
}

/// What a file holds before its ranges are applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Base {
    /// One hole.
    Empty,
    /// Whatever the receiver has. The sender finds out by checksums.
    Unknown,
    /// What the last pass left. The receiver fails if it cannot keep that.
    LastPass,
}

/// A file that has no content.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Special {
    Fifo,
    Socket,
    CharacterDevice { major: u32, minor: u32 },
    BlockDevice { major: u32, minor: u32 },
}

/// What every type of entry has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attributes {
    pub uid: u32,
    pub gid: u32,
    /// The mode bits, as `chmod` takes them.
    pub permissions: u32,
    pub accessed: Time,
    pub modified: Time,
    /// The extended attributes by name, access control lists included.
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// A file's timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Time {
    /// Since 1970, rounded down.
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl Time {
    /// Returns the time that is this long after the start of 1970.
    pub fn new(seconds: i64, nanoseconds: u32) -> Self {
        Self {
            seconds,
            nanoseconds,
        }
    }
}

/// The receiver's answer to a question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reply {
    Ok,
    /// The receiver accepts a tree. `has_last_pass` says whether it still holds exactly what the
    /// sender's last pass left.
    Ready {
        has_last_pass: bool,
    },
    Names {
        names: Vec<Name>,
        is_last: bool,
    },
    Checksums(Vec<Checksum>),
    Summary(Summary),
    /// The receiver has stopped, for this reason. This can come in place of any reply.
    Failed(String),
}

impl Reply {
    /// Returns the error for a reply that does not fit its question.
    pub fn unexpected() -> io::Error {
        io::Error::new(
            io::ErrorKind::InvalidData,
            "the receiver's answer does not fit the question",
        )
    }
}

/// Stands for a tree's names, types, attributes, lengths and links, but not for its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    pub checksum: Checksum,
    pub inodes: u64,
}
