//! Content hashes, which name cache entries and image tags.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use ring::digest::{Context as Hasher, SHA256};

/// Encodes bytes as lowercase hexadecimal.
pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A SHA-256 hash over a sequence of byte strings, files and directories.
#[derive(Clone)]
pub struct Key(Hasher);

impl Key {
    /// Starts a hash with its first input.
    pub fn of(input: impl AsRef<[u8]>) -> Self {
        Self(Hasher::new(&SHA256)).with(input)
    }

    /// Adds an input. Its length is hashed too, so that `ab`, `c` differs from `a`, `bc`.
    pub fn with(mut self, input: impl AsRef<[u8]>) -> Self {
        let input = input.as_ref();
        self.0.update(&input.len().to_le_bytes());
        self.0.update(input);
        self
    }

    /// Adds a file's content and executable bit, or the names and contents of a whole directory.
    /// Timestamps and owners are left out, so that every checkout gives the same hash.
    pub fn with_contents(mut self, path: &Path) -> Result<Self> {
        let context = || format!("reading {}", path.display());
        let metadata = fs::metadata(path).with_context(context)?;
        if !metadata.is_dir() {
            let is_executable = metadata.permissions().mode() & 0o100 != 0;
            let content = fs::read(path).with_context(context)?;
            return Ok(self.with([u8::from(is_executable)]).with(content));
        }

        let mut names = Vec::new();
        for entry in fs::read_dir(path)? {
            names.push(entry?.file_name());
        }
        names.sort();

        for name in names {
            self = self.with(name.as_encoded_bytes());
            self = self.with_contents(&path.join(name))?;
        }
        // No file is named "/", so this marks the end of the directory.
        Ok(self.with("/"))
    }

    /// Finishes the hash, and returns its first 12 hexadecimal digits.
    pub fn short_hex(self) -> String {
        hex(&self.0.finish().as_ref()[..6])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hashes a new directory that holds `files`, each a name and a content.
    fn hash_dir(files: &[(&str, &str)]) -> String {
        let dir = tempfile::tempdir().unwrap();
        for (name, content) in files {
            fs::write(dir.path().join(name), content).unwrap();
        }
        Key::of("").with_contents(dir.path()).unwrap().short_hex()
    }

    #[test]
    fn a_directorys_hash_depends_only_on_names_and_contents() {
        assert_eq!(
            hash_dir(&[("a", "1"), ("b", "2")]),
            hash_dir(&[("b", "2"), ("a", "1")])
        );
        assert_ne!(hash_dir(&[("a", "1")]), hash_dir(&[("a", "2")]));
        assert_ne!(hash_dir(&[("a", "1")]), hash_dir(&[("b", "1")]));
    }
}
