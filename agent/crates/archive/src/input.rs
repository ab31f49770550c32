//! Gives the bytes of an archive, whether or not that is gzipped.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Result, bail};
use flate2::bufread::GzDecoder;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// The formats that are refused by name, each with its first bytes and the program that reads it.
const OTHER_FORMATS: [(&[u8], &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ\0", "xz"),
    (b"BZh91AY&SY", "bzip2"),
    (b"\x04\x22\x4d\x18", "lz4"),
];
const BUFFER_BYTES: usize = 256 << 10;

pub fn open<'a>(mut file: impl Read + Send + 'a) -> Result<Box<dyn Read + Send + 'a>> {
    let mut start = Vec::new();
    (&mut file).take(16).read_to_end(&mut start)?;
    if start.is_empty() {
        bail!("it is empty");
    }
    if start.starts_with(b"PK\x03\x04") {
        bail!("it is a zip file, and only tar is read");
    }
    if let Some((_, program)) = OTHER_FORMATS
        .iter()
        .find(|(magic, _)| start.starts_with(magic))
    {
        bail!("it is compressed with {program}; pipe it through {program} -dc, and pass -f -");
    }

    let is_gzipped = start.starts_with(GZIP_MAGIC);
    let whole = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start).chain(file));
    if is_gzipped {
        return Ok(Box::new(Members(Some(GzDecoder::new(whole)))));
    }
    Ok(Box::new(whole))
}

/// Decompresses each member of a gzip file. flate2's own reader for that fails at the zeros with
/// which bsdtar pads what it writes to a pipe.
struct Members<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.0.take() {
            let count = member.read(bytes)?;
            if count > 0 || bytes.is_empty() {
                self.0 = Some(member);
                return Ok(count);
            }
            let mut rest = member.into_inner();
            while rest.fill_buf()?.first() == Some(&0) {
                rest.consume(1);
            }
            if !rest.fill_buf()?.is_empty() {
                self.0 = Some(GzDecoder::new(rest));
            }
        }
        Ok(0)
    }
}
