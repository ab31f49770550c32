//! Which pool a volume is in.

use uuid::Uuid;

use crate::{
    names::{POOL_ATTRIBUTE, POOL_UUID_ATTRIBUTE},
    volume::Record,
};

/// A volume, and where it was found.
#[derive(Clone, Debug)]
pub struct LocatedVolume {
    pub pool: String,
    pub pool_uuid: Uuid,
    pub fs_type: Option<&'static str>,
    pub record: Record,
}

/// Where a PV says that its volume is. One made by hand may not say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolRef {
    pub pool: Option<String>,
    pub uuid: Option<Uuid>,
}

impl PoolRef {
    /// Reads a PV's `volumeAttributes`.
    pub fn parse<'a>(attribute: impl Fn(&str) -> Option<&'a String>) -> Result<Self, String> {
        let parse = |text: &String| {
            text.parse()
                .map_err(|_| format!("{POOL_UUID_ATTRIBUTE} {text:?} is not a UUID"))
        };
        let uuid = attribute(POOL_UUID_ATTRIBUTE).map(parse).transpose()?;
        Ok(Self {
            pool: attribute(POOL_ATTRIBUTE).cloned(),
            uuid,
        })
    }
}
