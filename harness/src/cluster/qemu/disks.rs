//! Attaches, detaches, replaces and moves a machine's data disks.
//!
//! The files in the machine's directory say what is attached, so that any later process can power
//! the machine on with the same disks:
//!
//! ```text
//! disks/NAME.json      the disk's size, format and mount point
//! disks/NAME.img       the attached image, or a symlink to another machine's detached original
//! disks/NAME.shelved   the original image, while it is detached or replaced
//! disks/pool.own       the lab's pool, while a scenario has a temporary one
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::disk_server::DiskServer;
use super::machine::Machine;
use super::qmp;
use crate::cluster::DiskTrouble;
use crate::disk::{Disk, POOL};
use crate::process::{COMMAND_TIMEOUT, Script};
use crate::wait;

/// The files that a disk can have, as the module's documentation lists them.
#[derive(Clone, Copy)]
enum DiskFile {
    Spec,
    Attached,
    Detached,
    SavedPool,
}

impl DiskFile {
    fn suffix(self) -> &'static str {
        match self {
            Self::Spec => ".json",
            Self::Attached => ".img",
            Self::Detached => ".shelved",
            Self::SavedPool => ".own",
        }
    }
}

/// QEMU's options for one disk, which its command line and QMP both accept.
pub struct QemuDisk {
    /// Describes the image file on the host.
    pub blockdev: Value,
    /// Describes the device that the guest sees.
    pub device: Value,
}

impl Machine<'_> {
    /// Returns the directory of the data disks' files.
    pub fn disks_dir(&self) -> PathBuf {
        self.dir().join("disks")
    }

    /// Returns QEMU's options for each attached disk.
    pub fn attached_disks(&self) -> Result<Vec<QemuDisk>> {
        let names = self.disks_with(DiskFile::Attached)?;
        Ok(names.iter().map(|name| self.qemu_disk(name)).collect())
    }

    /// Starts the server of each attached disk, which QEMU needs before it starts.
    pub async fn start_disk_servers(&self) -> Result<()> {
        for name in self.disks_with(DiskFile::Attached)? {
            self.start_disk_server(&name).await?;
        }
        Ok(())
    }

    /// Kills the server of each disk, which loses every write that was not flushed.
    pub async fn kill_disk_servers(&self) -> Result<()> {
        // A machine that has never been created has no disks.
        if !self.disks_dir().exists() {
            return Ok(());
        }
        for name in self.disks_with(DiskFile::Spec)? {
            self.disk_server(&name).kill().await?;
        }
        Ok(())
    }

    /// Makes an attached disk misbehave, until [`Self::heal_disk`] or a power cut.
    pub async fn trouble_disk(&self, name: &str, trouble: DiskTrouble) -> Result<()> {
        // QEMU drains a disk's requests to change its limit, which a hung disk would not allow.
        self.disk_server(name).end_faults()?;
        match trouble {
            DiskTrouble::Slow { iops } => self.limit_iops(name, iops).await,
            DiskTrouble::Hung => self.disk_server(name).hang(),
            DiskTrouble::Failing => self.disk_server(name).fail_io(),
        }
    }

    /// Has a disk work normally. Does nothing if the disk is detached or the machine is off.
    pub async fn heal_disk(&self, name: &str) -> Result<()> {
        self.disk_server(name).end_faults()?;
        if self.is_powered_on() && self.disk_file(name, DiskFile::Attached).exists() {
            self.limit_iops(name, 0).await?;
        }
        Ok(())
    }

    /// Has every disk work normally.
    pub async fn heal_disks(&self) -> Result<()> {
        let names = self.disks_with(DiskFile::Attached)?;
        // QEMU may wait for a hung disk before it answers about another, so resume them all first.
        for name in &names {
            self.disk_server(name).end_faults()?;
        }
        for name in &names {
            self.heal_disk(name).await?;
        }
        Ok(())
    }

    /// Limits a disk to a number of requests each second. Zero means no limit.
    async fn limit_iops(&self, name: &str, iops: u32) -> Result<()> {
        let limits = json!({
            "id": format!("{}/virtio-backend", qemu_id(name)),
            "iops": iops,
            "iops_rd": 0,
            "iops_wr": 0,
            "bps": 0,
            "bps_rd": 0,
            "bps_wr": 0,
        });
        qmp::execute(&self.qmp_socket(), "block_set_io_throttle", limits).await
    }

    /// Creates a blank disk, attaches it and mounts it.
    pub async fn add_disk(&self, disk: &Disk) -> Result<()> {
        self.write_spec(disk)?;
        disk.create(&self.disk_file(&disk.name, DiskFile::Attached))
            .await?;
        self.hotplug_and_mount(disk).await
    }

    /// Detaches whichever disk is attached under this name. An original is kept. A replacement is
    /// deleted, and so is the symlink to a disk that was moved here.
    pub async fn detach_disk(&self, name: &str) -> Result<()> {
        let attached = self.disk_file(name, DiskFile::Attached);
        let detached = self.disk_file(name, DiskFile::Detached);
        if !attached.exists() {
            return Ok(());
        }

        if self.is_powered_on() {
            self.unmount_and_unplug(name).await?;
        }

        let is_original = !detached.exists() && !attached.is_symlink();
        if is_original {
            fs::rename(attached, detached)?;
        } else {
            fs::remove_file(attached)?;
        }
        Ok(())
    }

    /// Attaches the original disk again, in place of any replacement, and mounts it. If the disk
    /// was moved, it is first detached from the other machine.
    pub async fn attach_original_disk(&self, name: &str) -> Result<()> {
        let disk = self.read_spec(name)?;
        let detached = self.disk_file(name, DiskFile::Detached);
        if !detached.exists() {
            // The original is already attached, but may have been unmounted.
            return self.mount(&disk).await;
        }

        self.detach_from_other_machines(name).await?;
        self.detach_disk(name).await?;
        fs::rename(detached, self.disk_file(name, DiskFile::Attached))?;
        self.hotplug_and_mount(&disk).await
    }

    /// Swaps a disk for a blank one of the same size and format.
    pub async fn replace_disk(&self, name: &str) -> Result<()> {
        let disk = self.read_spec(name)?;
        self.detach_disk(name).await?;
        disk.create(&self.disk_file(name, DiskFile::Attached))
            .await?;
        self.hotplug_and_mount(&disk).await
    }

    /// Moves the original disk of the machine `owner` to this machine. If this machine has a disk
    /// of that name, the moved disk takes its place and its mount point.
    pub async fn move_disk_from(&self, name: &str, owner: &Machine<'_>) -> Result<()> {
        let mut disk = owner.read_spec(name)?;
        match self.read_spec(name) {
            Ok(own_disk) => disk.path = own_disk.path,
            Err(_) => self.write_spec(&disk)?,
        }

        owner.detach_from_other_machines(name).await?;
        owner.detach_disk(name).await?;
        self.detach_disk(name).await?;

        std::os::unix::fs::symlink(
            owner.disk_file(name, DiskFile::Detached),
            self.disk_file(name, DiskFile::Attached),
        )?;
        self.hotplug_and_mount(&disk).await
    }

    /// Detaches the disks that were moved to this machine, if `should_detach` accepts the path of
    /// the original image.
    pub async fn detach_moved_disks(&self, should_detach: impl Fn(&Path) -> bool) -> Result<()> {
        for name in self.disks_with(DiskFile::Attached)? {
            let Ok(original) = fs::read_link(self.disk_file(&name, DiskFile::Attached)) else {
                continue;
            };
            if should_detach(&original) {
                self.detach_disk(&name).await?;
            }
        }
        Ok(())
    }

    /// Swaps the lab's pool for a blank one of another size, until [`Self::restore_disks`].
    /// Meanwhile the other methods treat the temporary pool as the original.
    pub async fn attach_temporary_pool(&self, bytes: u64) -> Result<()> {
        self.detach_disk(POOL).await?;
        fs::rename(
            self.disk_file(POOL, DiskFile::Detached),
            self.disk_file(POOL, DiskFile::SavedPool),
        )?;

        let temporary_pool = Disk {
            bytes,
            ..Disk::pool()
        };
        self.add_disk(&temporary_pool).await
    }

    /// Attaches the lab's own pool again, and deletes every other data disk.
    pub async fn restore_disks(&self) -> Result<()> {
        let saved_pool = self.disk_file(POOL, DiskFile::SavedPool);
        if saved_pool.exists() {
            self.detach_disk(POOL).await?;
            self.write_spec(&Disk::pool())?;
            // This overwrites the temporary pool's image.
            fs::rename(saved_pool, self.disk_file(POOL, DiskFile::Detached))?;
        }

        for name in self.disks_with(DiskFile::Spec)? {
            if name == POOL {
                continue;
            }
            self.detach_disk(&name).await?;
            // A disk that was moved here has no image of its own.
            fs::remove_file(self.disk_file(&name, DiskFile::Detached)).ok();
            fs::remove_file(self.disk_file(&name, DiskFile::Spec))?;
        }

        self.attach_original_disk(POOL).await
    }

    /// Detaches this machine's original disk from whichever machine it was moved to.
    async fn detach_from_other_machines(&self, name: &str) -> Result<()> {
        let original = self.disk_file(name, DiskFile::Detached);
        for machine in self.cluster.machines() {
            machine
                .detach_moved_disks(|image| image == original)
                .await?;
        }
        Ok(())
    }

    async fn hotplug_and_mount(&self, disk: &Disk) -> Result<()> {
        self.start_disk_server(&disk.name).await?;

        let socket = self.qmp_socket();
        let QemuDisk { blockdev, device } = self.qemu_disk(&disk.name);
        qmp::execute(&socket, "blockdev-add", blockdev).await?;
        qmp::execute(&socket, "device_add", device).await?;
        self.mount(disk).await
    }

    async fn unmount_and_unplug(&self, name: &str) -> Result<()> {
        // Unmounting writes to the disk, and would wait for ever on a hung one.
        self.heal_disk(name).await?;

        let unmount = Script::new(r#"lab-disk unmount "$1""#).args([name]);
        self.run(unmount).await?;

        let socket = self.qmp_socket();
        let id = qemu_id(name);
        qmp::execute(&socket, "device_del", json!({ "id": id })).await?;

        // QEMU refuses to close the image until the guest has released the device, so retry.
        let close_image = || qmp::execute(&socket, "blockdev-del", json!({ "node-name": id }));
        wait::until(COMMAND_TIMEOUT, close_image).await?;

        // QEMU flushed the disk when it closed it, so this loses nothing.
        self.disk_server(name).kill().await
    }

    async fn mount(&self, disk: &Disk) -> Result<()> {
        let args = [&disk.name, &disk.path, disk.format.mount_options()];
        self.run(Script::new(r#"lab-disk mount "$@""#).args(args))
            .await
            .with_context(|| format!("mounting the disk {}", disk.name))?;
        Ok(())
    }

    async fn start_disk_server(&self, name: &str) -> Result<()> {
        if !self.cluster.volatile_disks {
            return Ok(());
        }
        let image = self.disk_file(name, DiskFile::Attached);
        self.disk_server(name).start(&image).await
    }

    fn disk_server(&self, name: &str) -> DiskServer {
        DiskServer::new(self.cluster.ledger(), &self.name(), &self.dir(), name)
    }

    /// Returns QEMU's options for a disk. The guest's flushes reach the host's own disk.
    fn qemu_disk(&self, name: &str) -> QemuDisk {
        let id = qemu_id(name);
        let file = if self.cluster.volatile_disks {
            self.disk_server(name).qemu_options()
        } else {
            json!({ "driver": "file", "filename": self.disk_file(name, DiskFile::Attached) })
        };
        QemuDisk {
            blockdev: json!({ "driver": "raw", "node-name": id, "discard": "unmap", "file": file }),
            device: json!({ "driver": "virtio-blk-pci", "id": id, "drive": id, "serial": name }),
        }
    }

    fn read_spec(&self, name: &str) -> Result<Disk> {
        let json = fs::read(self.disk_file(name, DiskFile::Spec))
            .with_context(|| format!("there is no disk {name}"))?;
        Ok(serde_json::from_slice(&json)?)
    }

    fn write_spec(&self, disk: &Disk) -> Result<()> {
        let path = self.disk_file(&disk.name, DiskFile::Spec);
        fs::write(path, serde_json::to_vec(disk)?)?;
        Ok(())
    }

    fn disk_file(&self, name: &str, file: DiskFile) -> PathBuf {
        self.disks_dir().join(format!("{name}{}", file.suffix()))
    }

    /// Returns the names of the disks that have this kind of file.
    fn disks_with(&self, file: DiskFile) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.disks_dir())?.flatten() {
            let file_name = entry.file_name().display().to_string();
            if let Some(name) = file_name.strip_suffix(file.suffix()) {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }
}

/// Returns the ID by which QEMU knows both a disk's image and its device.
fn qemu_id(disk_name: &str) -> String {
    format!("disk-{disk_name}")
}
