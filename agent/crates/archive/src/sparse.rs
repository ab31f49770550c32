//! Reads and writes the map of a sparse file: the ranges that the archive has the data of.
//!
//! GNU tar's manual describes the four formats, under "Storing Sparse Files".

use std::{io::Read, ops::Range};

use anyhow::{Context, Result, ensure};
use tar::{GnuExtSparseHeader, GnuHeader, GnuSparseHeader};

use crate::{
    BLOCK_BYTES, padding,
    pax::{Records, parse_number},
};

/// The most ranges in a map, which then takes 256 MiB.
const MAX_RANGES: u64 = 1 << 24;
const MALFORMED: &str = "its map of holes is malformed";

/// Where a file has data. The ranges are in order, and none is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Map {
    pub length: u64,
    pub ranges: Vec<Range<u64>>,
}

impl Map {
    /// Returns the map of a file that has no data yet.
    pub fn new(length: u64) -> Self {
        Self {
            length,
            ranges: Vec::new(),
        }
    }

    pub fn add(&mut self, offset: u64, length: u64) -> Result<()> {
        if length == 0 {
            return Ok(());
        }
        let start = self.ranges.last().map_or(0, |last| last.end);
        let end = offset
            .checked_add(length)
            .filter(|end| offset >= start && *end <= self.length);
        ensure!(
            (self.ranges.len() as u64) < MAX_RANGES,
            "it has over {MAX_RANGES} holes"
        );
        self.ranges.push(offset..end.context(MALFORMED)?);
        Ok(())
    }

    pub fn data_bytes(&self) -> u64 {
        self.ranges
            .iter()
            .map(|range| range.end - range.start)
            .sum()
    }

    /// Returns the blocks that precede the data in the format 1.0.
    pub fn encode(&self) -> Vec<u8> {
        // An empty last range is how GNU tar learns of a hole at the end.
        let end = self.length..self.length;
        let mut text = format!("{}\n", self.ranges.len() + 1);
        for range in self.ranges.iter().chain([&end]) {
            text += &format!("{}\n{}\n", range.start, range.end - range.start);
        }
        let mut encoded = text.into_bytes();
        encoded.resize(encoded.len() + padding(encoded.len() as u64), 0);
        encoded
    }

    /// Reads the map of the old GNU format, which goes on in blocks after the header.
    pub fn read_old(header: &GnuHeader, archive: &mut dyn Read) -> Result<Self> {
        let mut map = Self::new(header.real_size().context(MALFORMED)?);
        map.add_old(&header.sparse)?;
        let mut has_more = header.is_extended();
        while has_more {
            let mut block = GnuExtSparseHeader::new();
            archive.read_exact(block.as_mut_bytes())?;
            map.add_old(&block.sparse)?;
            has_more = block.is_extended();
        }
        Ok(map)
    }

    fn add_old(&mut self, entries: &[GnuSparseHeader]) -> Result<()> {
        for entry in entries.iter().take_while(|entry| !entry.is_empty()) {
            self.add(
                entry.offset().context(MALFORMED)?,
                entry.length().context(MALFORMED)?,
            )?;
        }
        Ok(())
    }

    /// Reads the map of an entry in the pax format, if it has one. `data` is the entry's data.
    pub fn read_pax(records: &Records, data: &mut dyn Read) -> Result<Option<Self>> {
        if let Some(major) = records
            .number("GNU.sparse.major")?
            .filter(|major| *major > 0)
        {
            ensure!(
                major == 1,
                "it is a sparse file of the unknown format {major}"
            );
            let length = records.number("GNU.sparse.realsize")?.context(MALFORMED)?;
            return Self::read_from_data(length, data).map(Some);
        }
        let Some(length) = records.number("GNU.sparse.size")? else {
            return Ok(None);
        };

        let is_of_map = |keyword: &[u8]| {
            matches!(
                keyword,
                b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes"
            )
        };
        let values = records.0.iter().filter(|(keyword, _)| is_of_map(keyword));
        let numbers = values.flat_map(|(_, value)| value.split(|byte| *byte == b','));
        let numbers = numbers.map(parse_number).collect::<Result<Vec<_>>>()?;

        let (pairs, rest) = numbers.as_chunks();
        ensure!(rest.is_empty(), MALFORMED);
        let mut map = Self::new(length);
        for [offset, length] in pairs {
            map.add(*offset, *length)?;
        }
        Ok(Some(map))
    }

    /// Reads a count and then that many pairs, with a number on each line, in whole blocks.
    fn read_from_data(length: u64, data: &mut dyn Read) -> Result<Self> {
        let mut unread = Vec::new();
        let mut next_number = || loop {
            if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                let number = parse_number(&unread[..end]);
                unread.drain(..=end);
                return number;
            }
            ensure!(unread.len() < BLOCK_BYTES, MALFORMED);
            let mut block = [0; BLOCK_BYTES];
            data.read_exact(&mut block)?;
            unread.extend(block);
        };

        let mut map = Self::new(length);
        let count = next_number()?;
        ensure!(count <= MAX_RANGES, "it has over {MAX_RANGES} holes");
        for _ in 0..count {
            let offset = next_number()?;
            map.add(offset, next_number()?)?;
        }
        Ok(map)
    }
}
