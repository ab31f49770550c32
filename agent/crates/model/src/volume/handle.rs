//! The volume handle, which names a volume in its PV and in its pool.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Starts the handle of a volume that was created through the CSI Controller service.
pub const STANDALONE_PREFIX: &str = "csi-";

/// A volume handle. It is always safe as a single file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct VolumeId(String);

/// The error for a text that is not a valid volume handle.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a volume handle: expected 1 to 128 letters, digits, - and _")]
pub struct InvalidId(String);

impl VolumeId {
    /// Checks that `text` is 1 to 128 ASCII letters, digits, `-` and `_`.
    pub fn new(text: &str) -> Result<Self, InvalidId> {
        text.to_owned().try_into()
    }

    /// Returns the handle as it appears in a PV's `volumeHandle`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for VolumeId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        if text.bytes().all(is_allowed) && (1..=128).contains(&text.len()) {
            Ok(Self(text))
        } else {
            Err(InvalidId(text))
        }
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
