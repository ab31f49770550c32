//! Turns a stream of `croft-stream` into a tar archive, and a tar archive into such a stream.
//!
//! This runs in the plugin, so an agent reads only one format and never decompresses anything. The
//! crate `tar` encodes single headers. Its reader is not used, because that knows no sparse files of
//! the pax format, and takes an archive that ends between two entries for a whole one.
//!
//! | Module | Job |
//! |---|---|
//! | `pack` | Writes an archive in the pax format |
//! | `input` | Decompresses an archive |
//! | `reader`, `sparse` | Read its entries, in the formats of GNU tar and bsdtar |
//! | `unpack` | Turns those into frames |
//! | `pax`, `acl` | The records of an extended header |

mod acl;
mod input;
mod pack;
mod pax;
mod reader;
mod sparse;
#[cfg(test)]
mod tests;
mod unpack;

pub use self::{
    pack::pack,
    unpack::{Archive, Layout},
};

/// An archive is made of blocks of this size.
const BLOCK_BYTES: usize = 512;

/// Starts the comment in which an export says what it is of. Every tar ignores a comment.
const COMMENT_PREFIX: &str = "croft volume ";

/// Hears how a conversion goes.
pub trait Observer {
    /// Called with the number of bytes of files that have just been converted.
    fn advance(&mut self, bytes: u64);
    /// Called for something that the result leaves out.
    fn warn(&mut self, message: String);
}

/// Returns how many bytes follow `length` bytes, up to the end of their block.
fn padding(length: u64) -> usize {
    let used = usize::try_from(length % BLOCK_BYTES as u64).expect("it is less than a block");
    (BLOCK_BYTES - used) % BLOCK_BYTES
}

/// Quotes a path for a message.
fn quote(path: &[u8]) -> String {
    format!(
        "{:?}",
        croft_model::text::shorten(&String::from_utf8_lossy(path), 200)
    )
}
