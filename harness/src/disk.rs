//! Sparse disk images, and loop mounts of them.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use loopdev::LoopControl;
use nix::mount::{MsFlags, mount};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::process::{command, run};

/// The name of the disk that holds a node's default pool.
pub const POOL: &str = "pool";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// XFS, mounted with project quotas enforced.
    #[default]
    Xfs,
    /// XFS, mounted without quotas.
    XfsNoquota,
    /// XFS, mounted with project quotas counted but not enforced.
    XfsNoenforce,
    /// ext4, mounted with project quotas enforced.
    Ext4,
    /// Zeros. The disk's path is a link to its device.
    Raw,
}

impl Format {
    pub fn mount_options(self) -> &'static str {
        match self {
            Self::Xfs | Self::Ext4 => "prjquota",
            Self::XfsNoquota => "noquota",
            Self::XfsNoenforce => "pqnoenforce",
            Self::Raw => "raw",
        }
    }
}

/// A data disk of a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub name: String,
    pub bytes: u64,
    pub format: Format,
    /// Where the node mounts it.
    pub path: String,
}

impl Disk {
    pub fn pool() -> Self {
        Self {
            name: POOL.into(),
            bytes: 20 << 30,
            format: Format::Xfs,
            path: "/var/lib/croft".into(),
        }
    }

    /// Makes a blank image. It is never cached: formatting is as quick as copying, and gives a UUID of its own.
    pub async fn create(&self, image: &Path) -> Result<()> {
        File::create_new(image)
            .with_context(|| format!("creating {}", image.display()))?
            .set_len(self.bytes)?;
        let mut mkfs = match self.format {
            Format::Xfs | Format::XfsNoquota | Format::XfsNoenforce => command("mkfs.xfs", ["-q"]),
            Format::Ext4 => command(
                "mkfs.ext4",
                ["-q", "-b", "4096", "-I", "256", "-O", "quota,project"],
            ),
            Format::Raw => return Ok(()),
        };
        run(mkfs.arg(image)).await.map(drop)
    }
}

/// Mounts an XFS image through a loop device that frees itself with the last unmount.
pub fn mount_image(image: &Path, target: &Path, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    let control = LoopControl::open().context("opening /dev/loop-control")?;
    let device = loop {
        let device = control.next_free()?;
        match device.with().autoclear(true).attach(image) {
            // Someone else took the device between the two calls.
            Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => {}
            attached => break attached.map(|()| device)?,
        }
    };
    let path = device.path().context("the loop device has no path")?;
    mount(
        Some(&path),
        target,
        Some("xfs"),
        MsFlags::empty(),
        Some(options),
    )
    .with_context(|| format!("mounting {} with {options}", image.display()))
}

/// Whether this machine's own kernel can enforce XFS project quotas. Only a mount can tell.
pub async fn host_has_quotas() -> Result<bool> {
    let scratch = tempfile::tempdir()?;
    let (image, target) = (scratch.path().join("image"), scratch.path().join("mount"));
    Disk {
        bytes: 300 << 20,
        ..Disk::pool()
    }
    .create(&image)
    .await?;
    let quotas = mount_image(&image, &target, "prjquota").is_ok();
    if !quotas {
        mount_image(&image, &target, "noquota")?;
    }
    nix::mount::umount(&target)?;
    Ok(quotas)
}
