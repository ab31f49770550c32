//! The kernels that a QEMU node can boot.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Builder;
use crate::digest::Key;

/// The value of `--kernel`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kernel {
    /// Linux 6.12, which the Debian root has.
    #[default]
    Debian13,
    /// Linux 6.1.
    Debian12,
    /// The absolute path of a kernel of the user's.
    File(PathBuf),
}

impl FromStr for Kernel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "6.12" => Ok(Self::Debian13),
            "6.1" => Ok(Self::Debian12),
            // A link such as /vmlinuz is followed, since the file's name locates its modules.
            path => match fs::canonicalize(path) {
                Ok(file) if file.is_file() => Ok(Self::File(file)),
                _ => Err("it is neither 6.12, 6.1 nor the path of a file"),
            },
        }
    }
}

/// The text that parses as this kernel.
impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Debian13 => formatter.write_str("6.12"),
            Self::Debian12 => formatter.write_str("6.1"),
            Self::File(path) => path.display().fmt(formatter),
        }
    }
}

/// A kernel on the host.
pub struct KernelFiles {
    pub vmlinuz: PathBuf,
    /// The directory of its modules. A kernel with none must have everything built in.
    pub modules: Option<PathBuf>,
}

impl KernelFiles {
    /// Looks for the modules of `ROOT/boot/vmlinuz-RELEASE` in `ROOT/lib/modules/RELEASE`.
    fn of(vmlinuz: PathBuf) -> Self {
        let modules = release_of(&vmlinuz).and_then(|release| {
            let root = vmlinuz.parent()?.parent()?;
            ["lib/modules", "usr/lib/modules"]
                .map(|dir| root.join(dir).join(release))
                .into_iter()
                .find(|dir| dir.is_dir())
        });
        Self { vmlinuz, modules }
    }

    /// Finds the kernel that a Debian package has put into a root filesystem.
    fn in_root(root: &Path) -> Result<Self> {
        let mut files = fs::read_dir(root.join("boot"))?
            .flatten()
            .map(|entry| entry.path());
        let vmlinuz = files
            .find(|path| release_of(path).is_some())
            .with_context(|| format!("{} has no kernel", root.display()))?;
        Ok(Self::of(vmlinuz))
    }

    /// Adds the kernel and its modules to a hash.
    pub fn add_to(&self, key: Key) -> Result<Key> {
        let key = key.with_contents(&self.vmlinuz)?;
        match &self.modules {
            // The rest of that directory is indexes, and links to the kernel's source.
            Some(modules) if modules.join("kernel").is_dir() => {
                key.with_contents(&modules.join("kernel"))
            }
            _ => Ok(key),
        }
    }
}

/// Returns `RELEASE` for a file named `vmlinuz-RELEASE`.
fn release_of(vmlinuz: &Path) -> Option<&str> {
    vmlinuz.file_name()?.to_str()?.strip_prefix("vmlinuz-")
}

impl Builder {
    /// Returns a kernel's files, downloading them if need be.
    pub(super) async fn kernel(&self, kernel: &Kernel) -> Result<KernelFiles> {
        match kernel {
            Kernel::Debian13 => KernelFiles::in_root(&self.debian_root().await?),
            Kernel::Debian12 => {
                let entry = self.plain_build("old-kernel", "fetching Linux 6.1").await?;
                KernelFiles::in_root(&entry)
            }
            Kernel::File(path) => Ok(KernelFiles::of(path.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::installed("boot/vmlinuz-5.14.0", Some("lib/modules/5.14.0"))]
    #[case::under_usr("boot/vmlinuz-6.8.0", Some("usr/lib/modules/6.8.0"))]
    #[case::another_release("boot/vmlinuz-6.9.0", None)]
    #[case::built_in("boot/bzImage", None)]
    fn modules_are_found_by_the_kernels_name(#[case] file: &str, #[case] modules: Option<&str>) {
        let root = tempfile::tempdir().unwrap();
        for dir in ["lib/modules/5.14.0", "usr/lib/modules/6.8.0"] {
            fs::create_dir_all(root.path().join(dir)).unwrap();
        }

        let found = KernelFiles::of(root.path().join(file)).modules;

        assert_eq!(found, modules.map(|dir| root.path().join(dir)));
    }

    #[test]
    fn an_unknown_version_is_refused() {
        assert!("5.15".parse::<Kernel>().is_err());
    }
}
