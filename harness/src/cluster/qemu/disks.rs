//! A machine's data disks. Their files say what is plugged in, so any later process can power the machine on:
//!
//! ```text
//! disks/NAME.json      its size, format and path
//! disks/NAME.img       the disk in the slot, or a link to another machine's shelved one
//! disks/NAME.shelved   the original, while it is detached or replaced
//! disks/pool.own       the lab's pool, while a scenario has one of its own
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::machine::Machine;
use super::qmp;
use crate::disk::{Disk, POOL};
use crate::process::{PATIENCE, Script};
use crate::wait;

impl Machine<'_> {
    fn disk_file(&self, name: &str, ending: &str) -> PathBuf {
        self.file("disks").join(format!("{name}.{ending}"))
    }

    fn disk_names(&self, ending: &str) -> Result<Vec<String>> {
        let files = fs::read_dir(self.file("disks"))?
            .flatten()
            .map(|file| file.file_name().display().to_string());
        Ok(files
            .filter_map(|file| Some(file.strip_suffix(ending)?.strip_suffix('.')?.to_owned()))
            .collect())
    }

    fn disk(&self, name: &str) -> Result<Disk> {
        let text = fs::read(self.disk_file(name, "json"))
            .with_context(|| format!("there is no disk {name}"))?;
        Ok(serde_json::from_slice(&text)?)
    }

    /// QEMU's description of a disk's file and of its device. Flushes reach the host's own disk.
    fn describe(&self, name: &str) -> [Value; 2] {
        let (id, file) = (
            format!("disk-{name}"),
            json!({ "driver": "file", "filename": self.disk_file(name, "img") }),
        );
        [
            json!({ "driver": "raw", "node-name": id, "discard": "unmap", "file": file }),
            json!({ "driver": "virtio-blk-pci", "id": id, "drive": id, "serial": name }),
        ]
    }

    pub fn plugged_disks(&self) -> Result<Vec<[Value; 2]>> {
        Ok(self
            .disk_names("img")?
            .iter()
            .map(|name| self.describe(name))
            .collect())
    }

    pub async fn add_disk(&self, disk: &Disk) -> Result<()> {
        fs::write(
            self.disk_file(&disk.name, "json"),
            serde_json::to_vec(disk)?,
        )?;
        disk.create(&self.disk_file(&disk.name, "img")).await?;
        self.plug(disk).await
    }

    /// Takes out whichever disk is in the slot. An original is shelved, and a replacement or a link is thrown away.
    pub async fn detach_disk(&self, name: &str) -> Result<()> {
        let (image, shelved) = (self.disk_file(name, "img"), self.disk_file(name, "shelved"));
        if !image.exists() {
            return Ok(());
        }
        if self.lab.ledger().is_running(&self.name()) {
            self.run(Script::new(r#"lab-disk unmount "$1""#).args([name]))
                .await?;
            let (socket, id) = (self.file("qmp"), format!("disk-{name}"));
            qmp::call(&socket, "device_del", json!({ "id": id })).await?;
            // The file stays in use until the guest has let the device go.
            wait::until(PATIENCE, || {
                qmp::call(&socket, "blockdev-del", json!({ "node-name": id }))
            })
            .await?;
        }
        Ok(if shelved.exists() || image.is_symlink() {
            fs::remove_file(image)
        } else {
            fs::rename(image, shelved)
        }?)
    }

    /// Plugs in another machine's original disk. It is mounted where this machine has its own of that name, if any.
    pub async fn borrow_disk(&self, name: &str, owner: &Machine<'_>) -> Result<()> {
        let mut disk = owner.disk(name)?;
        match self.disk(name) {
            Ok(own) => disk.path = own.path,
            Err(_) => fs::write(self.disk_file(name, "json"), serde_json::to_vec(&disk)?)?,
        }
        owner.recall_disk(name).await?;
        owner.detach_disk(name).await?;
        self.detach_disk(name).await?;
        std::os::unix::fs::symlink(
            owner.disk_file(name, "shelved"),
            self.disk_file(name, "img"),
        )?;
        self.plug(&disk).await
    }

    /// Takes out the borrowed disks whose files are `wanted`.
    pub async fn return_disks(&self, wanted: impl Fn(&Path) -> bool) -> Result<()> {
        for name in self.disk_names("img")? {
            if fs::read_link(self.disk_file(&name, "img")).is_ok_and(|file| wanted(&file)) {
                self.detach_disk(&name).await?;
            }
        }
        Ok(())
    }

    async fn recall_disk(&self, name: &str) -> Result<()> {
        let shelved = self.disk_file(name, "shelved");
        for machine in self.lab.machines() {
            machine.return_disks(|file| file == shelved).await?;
        }
        Ok(())
    }

    pub async fn attach_disk(&self, name: &str) -> Result<()> {
        let disk = self.disk(name)?;
        if !self.disk_file(name, "shelved").exists() {
            return self.mount(&disk).await;
        }
        self.recall_disk(name).await?;
        self.detach_disk(name).await?;
        fs::rename(self.disk_file(name, "shelved"), self.disk_file(name, "img"))?;
        self.plug(&disk).await
    }

    pub async fn replace_disk(&self, name: &str) -> Result<()> {
        let disk = self.disk(name)?;
        self.detach_disk(name).await?;
        disk.create(&self.disk_file(name, "img")).await?;
        self.plug(&disk).await
    }

    pub async fn lend_pool(&self, bytes: u64) -> Result<()> {
        self.detach_disk(POOL).await?;
        fs::rename(self.disk_file(POOL, "shelved"), self.disk_file(POOL, "own"))?;
        self.add_disk(&Disk {
            bytes,
            ..Disk::pool()
        })
        .await
    }

    pub async fn restore_disks(&self) -> Result<()> {
        if self.disk_file(POOL, "own").exists() {
            self.detach_disk(POOL).await?;
            fs::write(
                self.disk_file(POOL, "json"),
                serde_json::to_vec(&Disk::pool())?,
            )?;
            fs::rename(self.disk_file(POOL, "own"), self.disk_file(POOL, "shelved"))?;
        }
        for name in self.disk_names("json")?.iter().filter(|name| *name != POOL) {
            self.detach_disk(name).await?;
            fs::remove_file(self.disk_file(name, "shelved")).ok();
            fs::remove_file(self.disk_file(name, "json"))?;
        }
        self.attach_disk(POOL).await
    }

    async fn plug(&self, disk: &Disk) -> Result<()> {
        let [backing, device] = self.describe(&disk.name);
        qmp::call(&self.file("qmp"), "blockdev-add", backing).await?;
        qmp::call(&self.file("qmp"), "device_add", device).await?;
        self.mount(disk).await
    }

    async fn mount(&self, disk: &Disk) -> Result<()> {
        let mount = Script::new(r#"lab-disk mount "$@""#).args([
            &disk.name,
            &disk.path,
            disk.format.mount_options(),
        ]);
        self.run(mount)
            .await
            .with_context(|| format!("mounting the disk {}", disk.name))
            .map(drop)
    }
}
