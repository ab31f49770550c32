//! Reads the entries of an archive, and refuses one that is damaged or cut short.

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use croft_stream::{Attributes, Special, Time};
use tar::Header;

use crate::{BLOCK_BYTES, padding, pax::Records, quote, sparse::Map};

/// The most bytes of long names and extended headers that one entry may have.
const MAX_METADATA_BYTES: u64 = 4 << 20;
/// The keywords of a global header that apply to the entries after it.
const INHERITED: [&str; 4] = ["uid", "gid", "mtime", "atime"];
const CHECKSUM_FIELD: std::ops::Range<usize> = 148..156;

pub struct Entry {
    pub path: Vec<u8>,
    pub content: Content,
    pub attributes: Attributes,
    /// The names of the attributes that Linux cannot hold.
    pub left_out: Vec<Vec<u8>>,
}

pub enum Content {
    Directory,
    /// The data of these ranges follows the entry.
    File(Map),
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Special(Special),
}

pub struct Reader<'a> {
    archive: Box<dyn Read + Send + 'a>,
    global: Records,
    /// The last comment in a global header.
    pub comment: Option<Vec<u8>>,
    is_at_start: bool,
    /// The padding after the last entry's data, which the caller reads.
    padding: usize,
}

impl<'a> Reader<'a> {
    pub fn new(archive: Box<dyn Read + Send + 'a>) -> Self {
        Self {
            archive,
            global: Records::default(),
            comment: None,
            is_at_start: true,
            padding: 0,
        }
    }

    /// Reads the next part of a file's data.
    pub fn read_data(&mut self, data: &mut [u8]) -> io::Result<()> {
        self.archive.read_exact(data)
    }

    /// Returns the next entry, or `None` at the archive's proper end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let mut records = self.global.clone();
        let mut metadata_bytes = 0_u64;
        loop {
            let Some(header) = self.read_header()? else {
                ensure!(
                    metadata_bytes == 0,
                    "it is damaged: its last header belongs to no entry"
                );
                return Ok(None);
            };
            let kind = header.entry_type().as_byte();
            if kind == b'V' {
                // The label of a tape.
                continue;
            }
            if !b"xgLK".contains(&kind) {
                let path = path_of(&header, &records);
                let entry = self.read_entry(&header, &records, path.clone());
                return entry.map(Some).with_context(|| quote(&path));
            }

            let size = header.entry_size()?;
            ensure!(
                size <= MAX_METADATA_BYTES - metadata_bytes,
                "an entry has over 4 MiB of names and attributes"
            );
            let mut data = vec![0; size.try_into()?];
            self.archive.read_exact(&mut data)?;
            self.padding = padding(size);

            let name = || data.split(|byte| *byte == 0).next().unwrap_or_default();
            match kind {
                b'g' => {
                    self.read_global(&data)?;
                    records = self.global.clone();
                    continue;
                }
                b'L' => records.add("path", name()),
                b'K' => records.add("linkpath", name()),
                _ => records.decode(&data)?,
            }
            metadata_bytes += size;
        }
    }

    fn read_global(&mut self, data: &[u8]) -> Result<()> {
        let mut records = std::mem::take(&mut self.global);
        records.decode(data)?;
        self.comment = records
            .get("comment")
            .map(Vec::from)
            .or(self.comment.take());
        for keyword in INHERITED {
            if let Some(value) = records.get(keyword) {
                self.global.add(keyword, value);
            }
        }
        Ok(())
    }

    fn read_header(&mut self) -> Result<Option<Header>> {
        const NOT_TAR: &str = "it is not a tar archive";

        let mut block = [0; BLOCK_BYTES];
        self.archive
            .read_exact(&mut block[..std::mem::take(&mut self.padding)])?;
        let is_first = std::mem::take(&mut self.is_at_start);
        match self.archive.read_exact(&mut block) {
            Err(error) if is_first && error.kind() == io::ErrorKind::UnexpectedEof => {
                bail!("{NOT_TAR}, or is cut short");
            }
            read => read?,
        }
        if block == [0; BLOCK_BYTES] {
            self.read_end()?;
            return Ok(None);
        }

        let header = Header::from_byte_slice(&block).clone();
        block[CHECKSUM_FIELD].fill(b' ');
        let checksum = block.iter().copied().map(u32::from).sum();
        if header.cksum().ok() != Some(checksum) {
            bail!(if is_first {
                NOT_TAR
            } else {
                "it is damaged: a header has the wrong checksum"
            });
        }
        Ok(Some(header))
    }

    /// Reads what follows the first block of zeros. Reading all of it also has gzip's checksum
    /// checked.
    fn read_end(&mut self) -> Result<()> {
        let mut block = [0; BLOCK_BYTES];
        self.archive.read_exact(&mut block)?;
        loop {
            ensure!(
                block == [0; BLOCK_BYTES],
                "it has data after its end, so it is damaged, or is several archives in a row"
            );
            if self.archive.read(&mut block)? == 0 {
                return Ok(());
            }
        }
    }

    fn read_entry(&mut self, header: &Header, records: &Records, path: Vec<u8>) -> Result<Entry> {
        let size = records
            .number("size")?
            .map_or_else(|| header.entry_size(), Ok)?;
        let link = || {
            let target = records.get("linkpath").map(Vec::from);
            target
                .or_else(|| header.link_name_bytes().map(Vec::from))
                .context("it is a link to nothing")
        };
        let device = || -> Result<_> {
            let numbers = header.device_major()?.zip(header.device_minor()?);
            numbers.context("it is a device with no number")
        };

        let kind = header.entry_type().as_byte();
        let content = match kind {
            // GNU tar marks such a directory by its type, or in the pax format by a record.
            _ if kind == b'D' || records.get("GNU.dumpdir").is_some() => {
                bail!("it is part of an incremental archive, which need not hold every file")
            }
            b'0' if path.ends_with(b"/") => Content::Directory,
            b'0' | b'7' | b'S' => Content::File(self.read_map(header, records, size)?),
            b'1' => Content::HardLink(link()?),
            b'2' => Content::Symlink(link()?),
            b'3' => device().map(|(major, minor)| {
                Content::Special(Special::CharacterDevice { major, minor })
            })?,
            b'4' => device()
                .map(|(major, minor)| Content::Special(Special::BlockDevice { major, minor }))?,
            b'5' => Content::Directory,
            b'6' => Content::Special(Special::Fifo),
            b'M' => bail!("it continues an earlier part of a multi-volume archive"),
            _ => bail!("it is of the unknown type {:?}", char::from(kind)),
        };
        match content {
            Content::File(_) => self.padding = padding(size),
            // Some writers give these the size that `stat` does, and no data.
            _ if matches!(kind, b'1' | b'5') => {}
            _ => ensure!(size == 0, "it is no regular file, and has data"),
        }

        let mut attributes = Attributes::default();
        attributes.uid = header
            .uid()?
            .try_into()
            .ok()
            .context("its owner is out of range")?;
        attributes.gid = header
            .gid()?
            .try_into()
            .ok()
            .context("its group is out of range")?;
        attributes.permissions = header.mode()? & 0o7777;
        attributes.modified = Time::new(header.mtime()?.cast_signed(), 0);
        let left_out = records.apply_to(&mut attributes)?;
        Ok(Entry {
            path,
            content,
            attributes,
            left_out,
        })
    }

    /// Returns where a file has data. `size` is that of the entry's data in the archive.
    fn read_map(&mut self, header: &Header, records: &Records, size: u64) -> Result<Map> {
        if header.entry_type().is_gnu_sparse() {
            let gnu = header
                .as_gnu()
                .context("it is sparse, and has no header of GNU tar's")?;
            return require_size(Map::read_old(gnu, &mut self.archive)?, size);
        }

        let mut data = (&mut self.archive).take(size);
        if let Some(map) = Map::read_pax(records, &mut data)? {
            return require_size(map, data.limit());
        }
        let mut whole = Map::new(size);
        whole.add(0, size)?;
        Ok(whole)
    }
}

fn path_of(header: &Header, records: &Records) -> Vec<u8> {
    let path = records.get("GNU.sparse.name").or(records.get("path"));
    path.map_or_else(|| header.path_bytes().into(), Vec::from)
}

fn require_size(map: Map, size: u64) -> Result<Map> {
    ensure!(
        map.data_bytes() == size,
        "its map of holes does not match its size"
    );
    Ok(map)
}
