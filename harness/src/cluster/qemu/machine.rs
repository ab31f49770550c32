//! Creates, boots and stops one node's virtual machine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Qemu;
use super::accelerator::QEMU;
use crate::disk::Disk;
use crate::image::archive::write_tar;
use crate::process::{COMMAND_TIMEOUT, Script, command, run};
use crate::wait;

/// How long a machine may take to boot or to shut down.
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);

/// Kills kubelet, and waits until the node has started another.
const RESTART_KUBELET: &str = r#"old=$(pidof kubelet) && kill $old
    while new=$(pidof kubelet); [ -z "$new" ] || [ "$new" = "$old" ]; do sleep 0.3; done"#;

/// One node's virtual machine. Its state is all in files, so any later process can manage it.
pub struct Machine<'a> {
    pub cluster: &'a Qemu,
    /// The number in the node's name, counted from 1.
    pub number: u8,
}

impl Machine<'_> {
    /// Returns the node's name, which is also the ledger's name for its QEMU process.
    pub fn name(&self) -> String {
        format!("node{}", self.number)
    }

    /// Returns the directory of the machine's disks and sockets.
    pub fn dir(&self) -> PathBuf {
        self.cluster.dir.join(self.name())
    }

    /// Returns the socket on which the machine's QEMU takes QMP commands.
    pub fn qmp_socket(&self) -> PathBuf {
        self.dir().join("qmp")
    }

    /// Returns whether the machine's QEMU process is running.
    pub fn is_powered_on(&self) -> bool {
        self.cluster.ledger().is_running(&self.name())
    }

    /// Creates and boots the machine, with a fresh system and a blank pool. Any earlier machine of
    /// this node is removed first, with its disks.
    pub async fn recreate(&self) -> Result<()> {
        self.cut_power().await?;
        if self.dir().exists() {
            fs::remove_dir_all(self.dir())?;
        }
        fs::create_dir_all(self.disks_dir())?;

        self.create_root_disk().await?;
        self.create_identity_disk()?;
        self.power_on().await?;
        self.add_disk(&Disk::pool()).await
    }

    /// Boots the machine unless it is running, and waits until ssh connects.
    pub async fn power_on(&self) -> Result<()> {
        let ledger = self.cluster.ledger();
        if !self.is_powered_on() {
            // A machine that shut itself down leaves a stale ssh connection, which this closes.
            self.cut_power().await?;
            self.start_disk_servers().await?;
            let argv = self.cluster.network.nsenter_argv(QEMU, self.qemu_args()?);
            ledger.start(&self.name(), argv).await?;
        }
        ledger
            .await_daemon(&self.name(), BOOT_TIMEOUT, || self.connect_ssh())
            .await
    }

    /// Kills QEMU and the disks' servers. Whatever the guest had not yet flushed to its data disks
    /// is lost.
    pub async fn cut_power(&self) -> Result<()> {
        self.cluster.ledger().undo(&self.name()).await?;
        self.kill_disk_servers().await?;
        self.disconnect_ssh().await
    }

    /// Shuts the system down cleanly, and boots it again.
    pub async fn reboot(&self) -> Result<()> {
        // The result is ignored, because the connection may close before the exit status arrives.
        let power_off = Script::new("busybox poweroff");
        self.execute(&power_off, &[], COMMAND_TIMEOUT).await.ok();

        let check_powered_off = || async {
            ensure!(!self.is_powered_on(), "{} does not shut down", self.name());
            Ok(())
        };
        wait::until(BOOT_TIMEOUT, check_powered_off).await?;
        self.power_on().await
    }

    /// Restarts kubelet, and waits until its new process exists.
    pub async fn restart_kubelet(&self) -> Result<()> {
        self.run(Script::new(RESTART_KUBELET)).await?;
        Ok(())
    }

    /// Restarts kubelet with another root directory, which it keeps across reboots.
    pub async fn move_kubelet(&self, root_dir: &str) -> Result<()> {
        let save_setting = Script::new(r#"printf '%s\n' "$1" >/etc/lab/kubelet-dir && sync"#);
        self.run(save_setting.args([root_dir])).await?;
        self.restart_kubelet().await
    }

    /// Creates a copy-on-write overlay of the node image, which all machines share.
    async fn create_root_disk(&self) -> Result<()> {
        let mut qemu_img = command("qemu-img", ["create", "-q", "-f", "qcow2", "-F", "raw"]);
        qemu_img
            .arg("-b")
            .arg(self.cluster.node_image.join("root.img"));
        qemu_img.arg(self.dir().join("root.qcow2"));
        run(&mut qemu_img).await?;
        Ok(())
    }

    /// Writes the tar archive from which the guest reads its number and credentials at boot.
    fn create_identity_disk(&self) -> Result<()> {
        let node = self.name();
        let read_pki = |file: &str| fs::read(self.cluster.pki_dir().join(file));
        let files = [
            ("number", self.number.to_string().into_bytes()),
            ("authorized_keys", read_pki("ssh.pub")?),
            ("ca.crt", read_pki("ca.crt")?),
            ("kubeconfig", read_pki(&format!("{node}.kubeconfig"))?),
            ("kubelet.crt", read_pki(&format!("{node}.crt"))?),
            ("kubelet.key", read_pki(&format!("{node}.key"))?),
        ];
        write_tar(File::create(self.dir().join("identity.tar"))?, &files)
    }

    fn qemu_args(&self) -> Result<Vec<String>> {
        let cluster = self.cluster;
        let mut args = cluster.accelerator.boot_args(&cluster.node_image, "");
        if cluster.payload.is_some() {
            // A standalone machine holds a whole cluster.
            args.extend(option("-m", 8192));
            args.extend(option("-smp", 2));
        } else {
            args.extend(option("-m", 3072));
        }

        // A comma separates QEMU's options, so one in a path must be doubled.
        let socket = self.qmp_socket().display().to_string().replace(',', ",,");
        args.extend(option("-qmp", format!("unix:{socket},server=on,wait=off")));

        args.extend(self.network_interface_args("cluster", 77));
        args.extend(self.network_interface_args("shell", 79));

        // The guest finds these disks by their order.
        args.extend(self.system_disk_args("root", "qcow2", "root.qcow2"));
        args.extend(self.system_disk_args("identity", "raw", "identity.tar"));
        if let Some(payload) = &cluster.payload {
            args.extend(self.system_disk_args("payload", "raw", payload));
        }

        for disk in self.attached_disks()? {
            args.extend(option("-blockdev", disk.blockdev));
            args.extend(option("-device", disk.device));
        }
        Ok(args)
    }

    /// Returns QEMU's arguments for the machine's interface on a bridge. `subnet` is the second
    /// number of the bridge's IP addresses, which the MAC address repeats.
    fn network_interface_args(&self, bridge: &str, subnet: u8) -> Vec<String> {
        let number = self.number;
        let mac = format!("52:54:00:{subnet}:00:{number:02x}");
        let netdev = format!("tap,id={bridge},ifname={bridge}{number},script=no,downscript=no");
        let device = format!("virtio-net-pci,netdev={bridge},mac={mac},romfile=");
        [option("-netdev", netdev), option("-device", device)].concat()
    }

    /// Returns QEMU's arguments for a system disk. Unlike a data disk's, its flushes do not reach
    /// the host's disk.
    fn system_disk_args(&self, name: &str, format: &str, file: impl AsRef<Path>) -> Vec<String> {
        let blockdev = json!({
            "driver": format,
            "node-name": name,
            "file": {
                "driver": "file",
                "filename": self.dir().join(file),
                "cache": { "no-flush": true },
            },
        });
        let device = format!("virtio-blk-pci,drive={name}");
        [option("-blockdev", blockdev), option("-device", device)].concat()
    }
}

/// Returns a flag and its value as two command-line arguments.
fn option(flag: &str, value: impl ToString) -> [String; 2] {
    [flag.to_owned(), value.to_string()]
}
