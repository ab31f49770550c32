//! Keeps built images and downloaded programs outside the checkout, under the hash of their inputs.
//!
//! An entry is the directory `ROOT/KIND/KEY`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::digest::Key;
use crate::progress;

/// How many of the most recently used entries of each kind are always kept.
const MIN_ENTRIES_KEPT: usize = 3;
/// Any further entry is removed once it has been unused for this long.
const MAX_IDLE_TIME: Duration = Duration::from_secs(24 * 60 * 60);

/// A cache directory, which several processes may use at once.
#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// Uses `root` as the cache. The directory is created with its first entry.
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// Returns the directory of an entry, which may not exist.
    pub fn entry_path(&self, kind: &str, key: Key) -> PathBuf {
        self.root.join(kind).join(key.short_hex())
    }

    /// Returns a path relative to the cache, or `None` if it is outside the cache.
    pub fn relative_path<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.strip_prefix(&self.root).ok()
    }

    /// Returns the directory of an entry, first calling `build` to fill it if it does not exist.
    /// The entry is built under a temporary name, so it appears whole or not at all. `description`
    /// is the progress message for the build.
    pub async fn get_or_build(
        &self,
        kind: &str,
        key: Key,
        description: &str,
        build: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let kind_dir = self.root.join(kind);
        fs::create_dir_all(&kind_dir)
            .with_context(|| format!("creating the cache {}", kind_dir.display()))?;
        let entry = self.entry_path(kind, key);

        let _lock = lock_dir(&kind_dir).await?;
        if !entry.exists() {
            remove_idle_entries(&kind_dir)?;

            let partial = kind_dir.join("partial");
            if partial.exists() {
                fs::remove_dir_all(&partial)?;
            }
            fs::create_dir(&partial)?;
            progress::step(description, build(&partial)).await?;
            fs::rename(&partial, &entry)?;
        }

        // The modification time records the last use, which decides when the entry is removed.
        File::open(&entry)?.set_modified(SystemTime::now())?;
        Ok(entry)
    }
}

/// Waits for an exclusive lock on a directory. The lock is held until the result is dropped.
async fn lock_dir(dir: &Path) -> Result<File> {
    let file = File::open(dir)?;
    let lock = move || {
        file.lock()?;
        Ok(file)
    };
    tokio::task::spawn_blocking(lock).await?
}

/// Removes the entries beyond [`MIN_ENTRIES_KEPT`] that have been unused for [`MAX_IDLE_TIME`].
fn remove_idle_entries(kind_dir: &Path) -> Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(kind_dir)? {
        let entry = entry?;
        let last_used = entry.metadata()?.modified()?;
        let idle_time = last_used.elapsed().unwrap_or_default();
        entries.push((idle_time, entry.path()));
    }

    // The most recently used entries sort first.
    entries.sort();
    for (idle_time, path) in entries.into_iter().skip(MIN_ENTRIES_KEPT) {
        if idle_time > MAX_IDLE_TIME {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_finished_build_is_reused() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(dir.path().to_owned());
        let get_or_build = async |file_name: &str, outcome: Result<()>| {
            let build = async |out_dir: &Path| {
                fs::write(out_dir.join(file_name), "")?;
                outcome
            };
            cache
                .get_or_build("thing", Key::of("same"), "building", build)
                .await
        };

        let failure = Err(anyhow::anyhow!("the build failed"));
        get_or_build("broken", failure).await.unwrap_err();
        get_or_build("first", Ok(())).await.unwrap();
        let entry = get_or_build("second", Ok(())).await.unwrap();

        let file_names: Vec<_> = fs::read_dir(entry)
            .unwrap()
            .map(|file| file.unwrap().file_name())
            .collect();
        assert_eq!(file_names, ["first"]);
    }
}
