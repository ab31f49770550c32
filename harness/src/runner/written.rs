//! Remembers what a scenario's `write` steps have written, for `verify` to compare with.

pub mod pattern;

use std::collections::BTreeMap;

use self::pattern::Pattern;

/// Identifies a file whichever way it is reached, so that one pod can verify what another wrote.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileKey {
    /// The volume's handle or its PVC's name. For a file that is in no PVC, `pod NAME`.
    pub volume: String,
    /// The path within the volume, or a placeholder for a block volume's whole device.
    pub path: String,
}

impl FileKey {
    /// Returns the key of the file at `path` within `volume`.
    pub fn new(volume: &str, path: &str) -> Self {
        Self {
            volume: volume.into(),
            path: path.into(),
        }
    }
}

/// What was last written to each file or device of a scenario.
#[derive(Default)]
pub struct WrittenData {
    by_volume_handle: BTreeMap<FileKey, Pattern>,
    /// The same by the PVC's name, for a PVC that has since been given another volume.
    by_claim_name: BTreeMap<FileKey, Pattern>,
}

impl WrittenData {
    /// Records a write. `claim` is the name of the PVC that holds the file, if any does.
    pub fn insert(&mut self, file: &FileKey, claim: Option<&str>, pattern: Pattern) {
        if let Some(claim) = claim {
            let key = FileKey::new(claim, &file.path);
            self.by_claim_name.insert(key, pattern.clone());
        }
        self.by_volume_handle.insert(file.clone(), pattern);
    }

    /// Returns the last write to a file, or else the last to its path through a PVC of that name.
    pub fn get(&self, file: &FileKey, claim: Option<&str>) -> Option<&Pattern> {
        if let Some(pattern) = self.by_volume_handle.get(file) {
            return Some(pattern);
        }
        self.by_claim_name.get(&FileKey::new(claim?, &file.path))
    }

    /// Records that a clone holds what its source holds now.
    pub fn copy_volume(&mut self, source_handle: &str, clone_handle: &str) {
        let mut copies = Vec::new();
        for (key, pattern) in &self.by_volume_handle {
            if key.volume == source_handle {
                copies.push((FileKey::new(clone_handle, &key.path), pattern.clone()));
            }
        }
        self.by_volume_handle.extend(copies);
    }
}
