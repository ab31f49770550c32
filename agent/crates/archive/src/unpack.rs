//! Turns an archive's entries, which can come in any order, into frames.

use std::{
    collections::BTreeSet,
    ffi::CString,
    io::{self, Read},
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use croft_model::{
    protocol::Exported,
    volume::{Amount, FILE},
};
use croft_stream::{Attributes, Base, Channel, Frame, MAX_DATA_BYTES, Name};

use crate::{
    COMMENT_PREFIX, Observer, input, quote,
    reader::{Content, Entry, Reader},
    sparse::Map,
};

/// A filesystem stores data in blocks of about this size.
const FILESYSTEM_BLOCK_BYTES: u64 = 4096;
/// About what a name adds to its directory, beyond its own length.
const NAME_OVERHEAD_BYTES: u64 = 32;
/// The most kinds of attribute that are reported as left out.
const MAX_WARNINGS: usize = 10;

/// What an archive is unpacked into.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Layout {
    Filesystem,
    /// The archive's one file becomes the content of a block volume.
    Block,
}

/// An archive whose first entry has been read.
pub struct Archive<'a> {
    reader: Reader<'a>,
    first: Option<Entry>,
}

struct Unpacker<'a, 'b, 'c> {
    reader: Reader<'a>,
    channel: &'b mut Channel<'c>,
    observer: &'b mut dyn Observer,
    /// The receiver's current directory.
    directory: Vec<Name>,
    used: Amount,
    left_out: BTreeSet<Vec<u8>>,
    buffer: Vec<u8>,
}

impl<'a> Archive<'a> {
    /// Starts reading an archive. Fails if it is of no format that can be read.
    pub fn open(file: impl Read + Send + 'a) -> Result<Self> {
        let mut reader = Reader::new(input::open(file)?);
        let first = reader.next_entry().map_err(explain_end)?;
        Ok(Self { reader, first })
    }

    /// Returns what the archive says of its volume, if it is an export.
    pub fn exported(&self) -> Option<Exported> {
        let comment = self.reader.comment.as_ref()?;
        serde_json::from_slice(comment.strip_prefix(COMMENT_PREFIX.as_bytes())?).ok()
    }

    /// Sends all entries, and returns about how much they take up. The tree is ended only if the
    /// archive has proved whole.
    pub fn unpack(
        self,
        layout: Layout,
        channel: &mut Channel,
        observer: &mut dyn Observer,
    ) -> Result<Amount> {
        let mut unpacker = Unpacker {
            reader: self.reader,
            channel,
            observer,
            directory: Vec::new(),
            used: Amount {
                inodes: 1,
                ..Amount::default()
            },
            left_out: BTreeSet::new(),
            buffer: vec![0; MAX_DATA_BYTES],
        };
        let mut next = self.first;
        while let Some(entry) = next {
            let path = quote(&entry.path);
            let sent = match layout {
                Layout::Filesystem => unpacker.send_entry(entry),
                Layout::Block => unpacker.send_image(entry),
            };
            sent.context(path).map_err(explain_end)?;
            next = unpacker.reader.next_entry().map_err(explain_end)?;
        }

        ensure!(
            layout != Layout::Block || unpacker.used.inodes > 1,
            "it holds no file"
        );
        unpacker.go_to(&[])?;
        unpacker.channel.pose(&Frame::End {
            wants_summary: false,
        })?;
        Ok(unpacker.used)
    }
}

impl Unpacker<'_, '_, '_> {
    fn send_entry(&mut self, entry: Entry) -> Result<()> {
        for name in entry.left_out {
            if self.left_out.len() < MAX_WARNINGS && self.left_out.insert(name.clone()) {
                self.observer.warn(format!(
                    "the attribute {} is left out, as Linux has none such",
                    quote(&name)
                ));
            }
        }

        let attributes = entry.attributes;
        let mut parents = split(&entry.path).map_err(|problem| anyhow!("its path {problem}"))?;
        let Some(name) = parents.pop() else {
            ensure!(
                matches!(entry.content, Content::Directory),
                "it has no name"
            );
            self.go_to(&[])?;
            return Ok(self.channel.send(&Frame::Root(attributes))?);
        };
        self.go_to(&parents)?;
        self.count(NAME_OVERHEAD_BYTES + name.as_bytes().len() as u64, 1);
        if !attributes.xattrs.is_empty() {
            self.count(FILESYSTEM_BLOCK_BYTES, 0);
        }

        let frame = match entry.content {
            Content::File(map) => return self.send_file(name, &map, attributes),
            Content::Directory => {
                self.directory.push(name.clone());
                self.count(FILESYSTEM_BLOCK_BYTES, 0);
                Frame::Enter {
                    name,
                    attributes: Some(attributes),
                }
            }
            Content::Symlink(target) => {
                let target = CString::new(target)
                    .ok()
                    .context("its target has a NUL byte")?;
                Frame::Symlink {
                    name,
                    target,
                    attributes,
                }
            }
            Content::HardLink(target) => {
                let path = split(&target).map_err(|problem| anyhow!("its target {problem}"))?;
                Frame::LinkToPath { name, path }
            }
            Content::Special(kind) => Frame::Special {
                name,
                kind,
                attributes,
            },
        };
        Ok(self.channel.send(&frame)?)
    }

    fn send_image(&mut self, entry: Entry) -> Result<()> {
        let map = match entry.content {
            Content::Directory => return Ok(()),
            Content::File(map) if self.used.inodes == 1 => map,
            _ => {
                bail!("a block volume is restored from an archive of one regular file, and no more")
            }
        };
        let mut attributes = Attributes::default();
        attributes.permissions = 0o600;
        attributes.modified = entry.attributes.modified;
        self.send_file(
            Name::new(FILE.as_bytes()).map_err(Error::msg)?,
            &map,
            attributes,
        )?;

        // A block volume takes its holes too.
        self.used.bytes.0 = map.length;
        self.used.inodes += 1;
        Ok(())
    }

    fn send_file(&mut self, name: Name, map: &Map, attributes: Attributes) -> Result<()> {
        self.channel.send(&Frame::File {
            name,
            length: map.length,
            attributes,
            base: Base::Empty,
        })?;
        for range in &map.ranges {
            for offset in range.clone().step_by(MAX_DATA_BYTES) {
                let count = usize::try_from(range.end - offset)
                    .unwrap_or(usize::MAX)
                    .min(MAX_DATA_BYTES);
                let data = &mut self.buffer[..count];
                self.reader.read_data(data)?;
                self.channel.send_data(offset, data)?;
                self.observer.advance(count as u64);
                self.count((count as u64).next_multiple_of(FILESYSTEM_BLOCK_BYTES), 0);
            }
        }
        Ok(self.channel.send(&Frame::Close)?)
    }

    /// Makes `path` the receiver's current directory.
    fn go_to(&mut self, path: &[Name]) -> Result<()> {
        let shared = self
            .directory
            .iter()
            .zip(path)
            .take_while(|(one, other)| one == other)
            .count();
        for _ in self.directory.drain(shared..) {
            self.channel.send(&Frame::Leave)?;
        }
        for name in &path[shared..] {
            self.channel.send(&Frame::Enter {
                name: name.clone(),
                attributes: None,
            })?;
            self.directory.push(name.clone());
            // The directory may have no entry of its own.
            self.count(0, 1);
        }
        Ok(())
    }

    fn count(&mut self, bytes: u64, inodes: u64) {
        self.used.bytes.0 += bytes;
        self.used.inodes += inodes;
    }
}

/// Returns the names in a path. As tar does, this takes an absolute path to start at the volume.
fn split(path: &[u8]) -> Result<Vec<Name>, &'static str> {
    let parts = path.split(|byte| *byte == b'/');
    parts
        .filter(|part| !matches!(*part, b"" | b"."))
        .map(Name::new)
        .collect()
}

fn explain_end(error: Error) -> Error {
    match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => anyhow!("it is cut short"),
        _ => error,
    }
}
