//! Bounds what one pass writes, whatever its sender sends.

use std::io;

use croft_model::volume::Amount;
use croft_stream::{Attributes, Frame};

/// The size of an XFS inode.
const INODE_BYTES: u64 = 512;

/// How much one pass may write. This holds on a pool without quotas too.
pub struct Budget<'a> {
    left: Amount,
    /// For xattrs, the targets of symbolic links and the names of hard links. These are counted
    /// apart, since small ones fit in their inode, and so even in a volume that is full of data.
    metadata_left: u64,
    pub(super) make_room: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl<'a> Budget<'a> {
    /// Allows this much data, and this many new entries.
    pub fn new(amount: Amount) -> Self {
        Self {
            left: amount,
            metadata_left: amount
                .inodes
                .saturating_mul(INODE_BYTES)
                .saturating_add(amount.bytes.0),
            make_room: None,
        }
    }

    /// Has `make_room` called once when the quota runs out. It returns true if it has raised that.
    #[must_use]
    pub fn with_room(self, make_room: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self {
            make_room: Some(make_room),
            ..self
        }
    }

    pub(super) fn spend_on_metadata(&mut self, frame: &Frame) -> io::Result<()> {
        let of_xattrs = |attributes: &Attributes| -> usize {
            let xattrs = attributes.xattrs.iter();
            xattrs.map(|(name, value)| name.len() + value.len()).sum()
        };
        let bytes = match frame {
            Frame::Root(attributes)
            | Frame::Enter {
                attributes: Some(attributes),
                ..
            }
            | Frame::File { attributes, .. }
            | Frame::Special { attributes, .. } => of_xattrs(attributes),
            Frame::Symlink {
                target, attributes, ..
            } => target.as_bytes().len() + of_xattrs(attributes),
            Frame::Link { name, .. } | Frame::LinkToPath { name, .. } => {
                name.as_c_str().count_bytes()
            }
            _ => 0,
        };
        let left = self.metadata_left.checked_sub(bytes as u64);
        self.metadata_left = left.ok_or_else(|| exceeded("bytes"))?;
        Ok(())
    }

    pub(super) fn spend(&mut self, bytes: u64, inodes: u64) -> io::Result<()> {
        let left = &mut self.left;
        left.bytes.0 = left
            .bytes
            .0
            .checked_sub(bytes)
            .ok_or_else(|| exceeded("bytes"))?;
        left.inodes = left
            .inodes
            .checked_sub(inodes)
            .ok_or_else(|| exceeded("files"))?;
        Ok(())
    }
}

fn exceeded(what: &str) -> io::Error {
    let message = format!("it exceeds the volume's limit on {what}");
    io::Error::new(io::ErrorKind::QuotaExceeded, message)
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use croft_model::quantity::Bytes;

    use super::*;

    #[test]
    fn hard_links_are_bounded_although_they_take_no_data_and_no_inode() {
        let mut budget = Budget::new(Amount {
            bytes: Bytes(488),
            inodes: 1,
        });
        let name = CString::new("n".repeat(100)).unwrap().try_into().unwrap();
        let link = Frame::Link { name, key: 1 };

        let allowed = (0..100).take_while(|_| budget.spend_on_metadata(&link).is_ok());
        assert_eq!(allowed.count(), 10);
    }
}
