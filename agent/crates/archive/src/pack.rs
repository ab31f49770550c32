//! Writes an export's frames as an archive in the pax format, with GNU tar's sparse files.

use std::{collections::HashMap, io::Write};

use anyhow::{Context, Result, bail, ensure};
use croft_model::protocol::Exported;
use croft_stream::{Attributes, Channel, Checksum, Frame, Name, Special};
use tar::{EntryType, Header};

use crate::{BLOCK_BYTES, COMMENT_PREFIX, Observer, padding, pax::Records, quote, sparse::Map};

const OUT_OF_ORDER: &str = "the agent's stream is out of order";
/// The largest values that a plain header has room for. A record holds any larger one.
const MAX_ID: u32 = 0o777_7777;
const MAX_NUMBER: u64 = 0o777_7777_7777;

/// An entry that is about to be written.
#[derive(Clone)]
struct Entry {
    path: Vec<u8>,
    attributes: Attributes,
}

struct Packer<'a, 'b> {
    channel: &'a mut Channel<'b>,
    archive: &'a mut dyn Write,
    observer: &'a mut dyn Observer,
    /// The path of the current directory, which ends with a slash.
    directory: Vec<u8>,
    /// The last entry, unless that was left out.
    last: Option<Entry>,
    /// The first entry of each inode that has several names.
    originals: HashMap<u64, Entry>,
    is_inside_entry: bool,
}

/// Writes a whole archive. After a failure, what has been written ends inside an entry, so that no
/// tar takes it for whole.
pub fn pack(
    exported: &Exported,
    channel: &mut Channel,
    archive: &mut dyn Write,
    observer: &mut dyn Observer,
) -> Result<()> {
    let mut packer = Packer {
        channel,
        archive,
        observer,
        directory: b"./".into(),
        last: None,
        originals: HashMap::new(),
        is_inside_entry: false,
    };
    let outcome = packer.write_all(exported);
    if outcome.is_err() && !packer.is_inside_entry {
        let header = new_header(b"./the export failed", EntryType::Regular, 1);
        packer.write_header(header).ok();
    }
    let flushed = packer.archive.flush();
    outcome?;
    Ok(flushed?)
}

impl Packer<'_, '_> {
    fn write_all(&mut self, exported: &Exported) -> Result<()> {
        let mut records = Records::default();
        records.add(
            "comment",
            format!("{COMMENT_PREFIX}{}", serde_json::to_string(exported)?),
        );
        self.write_records(EntryType::XGlobalHeader, &records)?;

        loop {
            match self.next_frame()? {
                Frame::End { .. } => return Ok(self.archive.write_all(&[0; 2 * BLOCK_BYTES])?),
                // No pod sees the directory of a backing file, and tar would give its mode to `.`.
                Frame::Root(_) if exported.kind.is_block() => {}
                frame => self.write_frame(frame)?,
            }
        }
    }

    fn next_frame(&mut self) -> Result<Frame> {
        match self
            .channel
            .receive()
            .context("cannot read from the agent")?
        {
            Frame::Failed(reason) => bail!(reason),
            frame => Ok(frame),
        }
    }

    fn write_frame(&mut self, frame: Frame) -> Result<()> {
        match frame {
            Frame::Root(attributes) => self.write_directory(attributes),
            Frame::Enter {
                name,
                attributes: Some(attributes),
            } => {
                self.directory.extend(name.as_bytes());
                self.directory.push(b'/');
                self.write_directory(attributes)
            }
            Frame::Leave => {
                self.directory.pop();
                let slash = self.directory.iter().rposition(|byte| *byte == b'/');
                self.directory.truncate(slash.context(OUT_OF_ORDER)? + 1);
                Ok(())
            }
            Frame::File {
                name,
                length,
                attributes,
                ..
            } => self.write_file(self.entry(&name, attributes), length),
            Frame::Symlink {
                name,
                target,
                attributes,
            } => self.write_link(
                self.entry(&name, attributes),
                EntryType::Symlink,
                target.as_bytes(),
            ),
            Frame::Special {
                name,
                kind,
                attributes,
            } => self.write_special(self.entry(&name, attributes), kind),
            Frame::Remember { key, .. } => {
                if let Some(mut original) = self.last.take() {
                    original.attributes.xattrs.clear();
                    self.originals.insert(key, original);
                }
                Ok(())
            }
            Frame::Link { name, key } => match self.originals.get(&key).cloned() {
                Some(original) => self.write_link(
                    self.entry(&name, original.attributes),
                    EntryType::Link,
                    &original.path,
                ),
                None => {
                    self.write_special(self.entry(&name, Attributes::default()), Special::Socket)
                }
            },
            _ => bail!(OUT_OF_ORDER),
        }
    }

    fn entry(&self, name: &Name, attributes: Attributes) -> Entry {
        Entry {
            path: [&self.directory, name.as_bytes()].concat(),
            attributes,
        }
    }

    fn write_directory(&mut self, attributes: Attributes) -> Result<()> {
        let entry = Entry {
            path: self.directory.clone(),
            attributes,
        };
        let header = new_header(&entry.path, EntryType::Directory, 0);
        self.write_entry(entry, header, Records::default())
    }

    fn write_link(&mut self, entry: Entry, kind: EntryType, target: &[u8]) -> Result<()> {
        let mut header = new_header(&entry.path, kind, 0);
        let mut records = Records::default();
        if !fill(&mut header.as_old_mut().linkname, target) {
            records.add("linkpath", target);
        }
        self.write_entry(entry, header, records)
    }

    fn write_special(&mut self, entry: Entry, kind: Special) -> Result<()> {
        let (kind, major, minor) = match kind {
            Special::Fifo => (EntryType::Fifo, 0, 0),
            Special::CharacterDevice { major, minor } => (EntryType::Char, major, minor),
            Special::BlockDevice { major, minor } => (EntryType::Block, major, minor),
            _ => {
                self.observer.warn(format!(
                    "{} is left out, as tar cannot hold a socket",
                    quote(&entry.path)
                ));
                self.last = None;
                return Ok(());
            }
        };
        let mut header = new_header(&entry.path, kind, 0);
        header.set_device_major(major)?;
        header.set_device_minor(minor)?;
        self.write_entry(entry, header, Records::default())
    }

    fn write_file(&mut self, entry: Entry, length: u64) -> Result<()> {
        let mut map = Map::new(length);
        let mut frame = self.next_frame()?;
        while let Frame::Extent { offset, length } = frame {
            map.add(offset, length)?;
            frame = self.next_frame()?;
        }
        self.write_file_header(entry, &map)?;

        for range in &map.ranges {
            let mut position = range.start;
            while position < range.end {
                let Frame::Data {
                    offset,
                    length,
                    checksum,
                } = frame
                else {
                    bail!(OUT_OF_ORDER);
                };
                ensure!(
                    offset == position && length <= range.end - position,
                    OUT_OF_ORDER
                );
                let data = self
                    .channel
                    .receive_data(length)
                    .context("cannot read from the agent")?;
                ensure!(
                    Checksum::of(data) == checksum,
                    "data was damaged on its way from the agent"
                );
                self.archive.write_all(data)?;
                self.observer.advance(length);
                position += length;
                self.is_inside_entry = range.end != position || Some(range) != map.ranges.last();
                if !self.is_inside_entry {
                    self.pad(map.data_bytes())?;
                }
                frame = self.next_frame()?;
            }
        }
        ensure!(frame == Frame::Close, OUT_OF_ORDER);
        Ok(())
    }

    fn write_file_header(&mut self, entry: Entry, map: &Map) -> Result<()> {
        let mut records = Records::default();
        let mut size = map.data_bytes();
        let mut name = &entry.path[..];
        let mut encoded_map = Vec::new();
        if size < map.length {
            encoded_map = map.encode();
            size += encoded_map.len() as u64;
            // A tar that knows no sparse files unpacks the map and the data under this name.
            name = b"./GNUSparseFile.0/data";
            records.add("GNU.sparse.major", "1");
            records.add("GNU.sparse.minor", "0");
            records.add("GNU.sparse.name", &entry.path[..]);
            records.add("GNU.sparse.realsize", map.length.to_string());
        }
        if size > MAX_NUMBER {
            records.add("size", size.to_string());
        }

        let header = new_header(name, EntryType::Regular, size);
        self.write_entry(entry, header, records)?;
        self.is_inside_entry = !map.ranges.is_empty();
        Ok(self.archive.write_all(&encoded_map)?)
    }

    fn write_entry(
        &mut self,
        entry: Entry,
        mut header: Header,
        mut records: Records,
    ) -> Result<()> {
        if entry.path.len() > header.as_old().name.len() && records.get("GNU.sparse.name").is_none()
        {
            records.add("path", &entry.path[..]);
        }
        let attributes = &entry.attributes;
        records.add_attributes(attributes);
        self.write_records(EntryType::XHeader, &records)?;

        header.set_mode(attributes.permissions & 0o7777);
        header.set_uid(attributes.uid.min(MAX_ID).into());
        header.set_gid(attributes.gid.min(MAX_ID).into());
        header.set_mtime(
            attributes
                .modified
                .seconds
                .try_into()
                .unwrap_or(0)
                .min(MAX_NUMBER),
        );
        self.last = Some(entry);
        self.write_header(header)
    }

    fn write_records(&mut self, kind: EntryType, records: &Records) -> Result<()> {
        let encoded = records.encode();
        self.write_header(new_header(
            b"./PaxHeaders/entry",
            kind,
            encoded.len() as u64,
        ))?;
        self.archive.write_all(&encoded)?;
        self.pad(encoded.len() as u64)
    }

    fn write_header(&mut self, mut header: Header) -> Result<()> {
        header.set_cksum();
        Ok(self.archive.write_all(header.as_bytes())?)
    }

    fn pad(&mut self, length: u64) -> Result<()> {
        Ok(self
            .archive
            .write_all(&[0; BLOCK_BYTES][..padding(length)])?)
    }
}

/// The name is set as bytes, since it need be neither UTF-8 nor short.
fn new_header(name: &[u8], kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_ustar();
    fill(&mut header.as_old_mut().name, name);
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Copies as much of `text` as fits, and returns true if that is all.
fn fill(field: &mut [u8], text: &[u8]) -> bool {
    let count = field.len().min(text.len());
    field[..count].copy_from_slice(&text[..count]);
    count == text.len()
}
