//! The name of one entry of a directory.

use std::{
    ffi::{CStr, CString},
    fmt,
};

use serde::{Deserialize, Serialize};

/// The longest name that Linux allows.
const MAX_BYTES: usize = 255;

/// A name that cannot lead out of its directory. It need not be UTF-8.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "CString")]
pub struct Name(CString);

impl Name {
    /// Checks a name. An error is the rest of a sentence about a path.
    pub fn new(bytes: &[u8]) -> Result<Self, &'static str> {
        let name = CString::new(bytes).map_err(|_| "has a NUL byte in a name")?;
        name.try_into()
    }

    /// Returns the name for a system call.
    pub fn as_c_str(&self) -> &CStr {
        &self.0
    }

    /// Returns the name without a final NUL.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl TryFrom<CString> for Name {
    type Error = &'static str;

    fn try_from(name: CString) -> Result<Self, Self::Error> {
        match name.as_bytes() {
            b".." => Err("has .. in it, which could lead out of the volume"),
            b"" | b"." => Err("has an empty name"),
            bytes if bytes.contains(&b'/') => Err("has a slash in a name"),
            bytes if bytes.len() > MAX_BYTES => Err("has a name of over 255 bytes"),
            _ => Ok(Self(name)),
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string_lossy().fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(b"", false)]
    #[case(b".", false)]
    #[case(b"..", false)]
    #[case(b"a/b", false)]
    #[case(b"/", false)]
    #[case(b"a\0b", false)]
    #[case(&[b'x'; 256], false)]
    #[case(&[b'x'; 255], true)]
    #[case(b"...", true)]
    #[case(b"\xff\n", true)]
    fn only_a_single_component_is_a_name(#[case] bytes: &[u8], #[case] is_valid: bool) {
        assert_eq!(Name::new(bytes).is_ok(), is_valid);

        let encoded = postcard::to_stdvec(bytes).unwrap();
        assert_eq!(postcard::from_bytes::<Name>(&encoded).is_ok(), is_valid);
    }
}
