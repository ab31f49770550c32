//! Built and downloaded things, kept outside the checkout under the hash of what made them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::digest::Key;
use crate::progress;

/// Entries of a kind beyond this many go, oldest first, once they have lain unused for [`IDLE`].
const KEPT: usize = 3;
const IDLE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub struct Cache(pub PathBuf);

impl Cache {
    pub fn path(&self, kind: &str, key: Key) -> PathBuf {
        self.0.join(kind).join(key.short())
    }

    /// The folder for `key`, which `build` fills if it is not there yet. It appears whole or not at all.
    pub async fn entry(
        &self,
        kind: &str,
        key: Key,
        doing: &str,
        build: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let shelf = self.0.join(kind);
        fs::create_dir_all(&shelf)
            .with_context(|| format!("creating the cache {}", shelf.display()))?;
        let entry = self.path(kind, key);
        let lock = File::open(&shelf)?;
        let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        if !entry.exists() {
            prune(&shelf)?;
            let partial = shelf.join("partial");
            if partial.exists() {
                fs::remove_dir_all(&partial)?;
            }
            fs::create_dir(&partial)?;
            progress::step(doing, build(&partial)).await?;
            fs::rename(&partial, &entry)?;
        }
        File::open(&entry)?.set_modified(SystemTime::now())?;
        Ok(entry)
    }
}

fn prune(shelf: &Path) -> Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(shelf)? {
        let entry = entry?;
        entries.push((
            entry.metadata()?.modified()?.elapsed().unwrap_or_default(),
            entry.path(),
        ));
    }
    entries.sort();
    for (_, path) in entries.iter().skip(KEPT).filter(|(idle, _)| *idle > IDLE) {
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_finished_build_is_reused() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().to_owned());
        let build = async |name: &str, works: bool| {
            let fill = async |out: &Path| {
                fs::write(out.join(name), "")?;
                anyhow::ensure!(works);
                Ok(())
            };
            cache
                .entry("thing", Key::of("same"), "building", fill)
                .await
        };
        build("broken", false).await.unwrap_err();
        build("first", true).await.unwrap();
        let entry = build("second", true).await.unwrap();
        let names: Vec<_> = fs::read_dir(entry)
            .unwrap()
            .map(|file| file.unwrap().file_name())
            .collect();
        assert_eq!(names, ["first"]);
    }
}
