//! Content hashes, which name cache entries and image tags.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use ring::digest::{Context as Hasher, SHA256};

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A hash over texts, files and folders.
#[derive(Clone)]
pub struct Key(Hasher);

impl Key {
    pub fn of(text: impl AsRef<[u8]>) -> Self {
        Self(Hasher::new(&SHA256)).and(text)
    }

    pub fn and(mut self, text: impl AsRef<[u8]>) -> Self {
        self.0.update(&text.as_ref().len().to_le_bytes());
        self.0.update(text.as_ref());
        self
    }

    /// Adds a file's content, or a whole folder's names and contents. Times and owners do not count.
    pub fn and_path(mut self, path: &Path) -> Result<Self> {
        let reading = || format!("reading {}", path.display());
        let metadata = fs::metadata(path).with_context(reading)?;
        if !metadata.is_dir() {
            let executable = metadata.permissions().mode() & 0o100 != 0;
            return Ok(self
                .and([u8::from(executable)])
                .and(fs::read(path).with_context(reading)?));
        }
        let mut names = fs::read_dir(path)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            self = self
                .and(name.as_encoded_bytes())
                .and_path(&path.join(name))?;
        }
        Ok(self.and("/"))
    }

    pub fn short(self) -> String {
        hex(&self.0.finish().as_ref()[..6])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_known_by_its_content_alone() {
        let key = |files: &[(&str, &str)]| {
            let folder = tempfile::tempdir().unwrap();
            files
                .iter()
                .for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
            Key::of("").and_path(folder.path()).unwrap().short()
        };
        assert_eq!(
            key(&[("a", "1"), ("b", "2")]),
            key(&[("b", "2"), ("a", "1")])
        );
        assert_ne!(key(&[("a", "1")]), key(&[("a", "2")]));
        assert_ne!(key(&[("a", "1")]), key(&[("b", "1")]));
    }
}
