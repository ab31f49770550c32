//! Which pool a volume is in.

use uuid::Uuid;

use crate::{
    names::{POOL_ATTRIBUTE, POOL_UUID_ATTRIBUTE},
    volume::Record,
};

/// A volume's record, and the pool in which it was found.
#[derive(Clone, Debug)]
pub struct LocatedVolume {
    /// The pool's name.
    pub pool: String,
    /// The pool's UUID.
    pub pool_uuid: Uuid,
    /// The type of the filesystem that a pod sees: `xfs` or `ext4`. `None` for a block volume, or
    /// for any other type.
    pub fs_type: Option<&'static str>,
    /// The volume's record.
    pub record: Record,
}

/// The pool that a PV names. A PV that was written by hand may leave out either part.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolRef {
    /// The pool's name.
    pub pool: Option<String>,
    /// The pool's UUID.
    pub uuid: Option<Uuid>,
}

impl PoolRef {
    /// Reads a PV's `volumeAttributes`, which `attribute` looks up by key.
    pub fn parse<'a>(attribute: impl Fn(&str) -> Option<&'a String>) -> Result<Self, String> {
        let parse_uuid = |text: &String| {
            text.parse()
                .map_err(|_| format!("{POOL_UUID_ATTRIBUTE} {text:?} is not a UUID"))
        };
        let uuid = attribute(POOL_UUID_ATTRIBUTE).map(parse_uuid).transpose()?;
        Ok(Self {
            pool: attribute(POOL_ATTRIBUTE).cloned(),
            uuid,
        })
    }
}
