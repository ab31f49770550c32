//! Creates the sparse image files that serve as data disks, and loop-mounts them on the host.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use loopdev::{LoopControl, LoopDevice};
use nix::mount::{MsFlags, mount};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::process::{command, run};

/// The name of the disk that holds a node's default pool.
pub const POOL: &str = "pool";

// How a disk is formatted and mounted. Doc comments here are copied into scenarios/schema.json.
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
    /// Returns the options for a node's `lab-disk mount`, which takes `raw` to mean no filesystem.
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
    /// Identifies the disk among those of its node.
    pub name: String,
    /// The size of the disk.
    pub bytes: u64,
    /// The filesystem on the disk, and its quota mode.
    pub format: Format,
    /// Where the node mounts the disk.
    pub path: String,
}

impl Disk {
    /// Describes the disk that holds each node's default pool.
    pub fn pool() -> Self {
        Self {
            name: POOL.into(),
            bytes: 20 << 30,
            format: Format::Xfs,
            path: "/var/lib/croft".into(),
        }
    }

    /// Creates and formats an image file for this disk. Images are never cached: formatting is as
    /// quick as copying, and gives each filesystem its own UUID.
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
        run(mkfs.arg(image)).await?;
        Ok(())
    }
}

/// Mounts an XFS image through a loop device that the kernel detaches at the last unmount.
pub fn mount_image(image: &Path, target: &Path, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    let device = attach_loop_device(image)?;
    let device_path = device.path().context("the loop device has no path")?;
    mount(
        Some(&device_path),
        target,
        Some("xfs"),
        MsFlags::empty(),
        Some(options),
    )
    .with_context(|| format!("mounting {} with {options}", image.display()))
}

/// Attaches an image to a free loop device. The kernel detaches the device once it is neither open
/// nor mounted, so keep the result until the mount is made.
fn attach_loop_device(image: &Path) -> Result<LoopDevice> {
    let control = LoopControl::open().context("opening /dev/loop-control")?;
    loop {
        let device = control.next_free()?;
        match device.with().autoclear(true).attach(image) {
            Ok(()) => return Ok(device),
            // Another process took the device between the two calls, so try the next.
            Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Returns whether the host's kernel can enforce XFS project quotas. Only a mount can tell, so this
/// mounts a temporary image.
pub async fn host_has_quotas() -> Result<bool> {
    let scratch = tempfile::tempdir()?;
    let image = scratch.path().join("image");
    let target = scratch.path().join("mount");
    let disk = Disk {
        bytes: 300 << 20,
        ..Disk::pool()
    };
    disk.create(&image).await?;

    let has_quotas = mount_image(&image, &target, "prjquota").is_ok();
    if !has_quotas {
        // A host that cannot mount the image at all is an error, not a host without quotas.
        mount_image(&image, &target, "noquota")?;
    }
    nix::mount::umount(&target)?;
    Ok(has_quotas)
}
