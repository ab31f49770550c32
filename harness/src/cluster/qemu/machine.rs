//! One node's virtual machine: its power, and the shell into it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::process::Command;

use super::Qemu;
use super::accelerator::QEMU;
use super::network::shell_address;
use crate::disk::Disk;
use crate::image::archive::write_tar;
use crate::process::{Output, PATIENCE, Script, command, output, run};
use crate::wait;

const BOOT: Duration = Duration::from_secs(180);

pub struct Machine<'a> {
    pub lab: &'a Qemu,
    pub number: u8,
}

impl Machine<'_> {
    pub fn name(&self) -> String {
        format!("node{}", self.number)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.lab.dir.join(self.name()).join(name)
    }

    /// The ledger's name for the connection that every command shares, to spare each a key exchange.
    fn connection(&self) -> String {
        format!("{}-shell", self.name())
    }

    /// Makes the machine anew, with a fresh system and a blank pool, and boots it.
    pub async fn build(&self) -> Result<()> {
        self.power_cut().await?;
        if self.file("").exists() {
            fs::remove_dir_all(self.file(""))?;
        }
        fs::create_dir_all(self.file("disks"))?;
        let mut overlay = command(
            "qemu-img",
            ["create", "-q", "-f", "qcow2", "-F", "raw", "-b"],
        );
        run(overlay
            .arg(self.lab.node_image.join("root.img"))
            .arg(self.file("root.qcow2")))
        .await?;

        let pki = |name: &str| fs::read(self.lab.pki().join(name.replace("NODE", &self.name())));
        let identity = [
            ("number", self.number.to_string().into_bytes()),
            ("authorized_keys", pki("ssh.pub")?),
            ("ca.crt", pki("ca.crt")?),
            ("kubeconfig", pki("NODE.kubeconfig")?),
            ("kubelet.crt", pki("NODE.crt")?),
            ("kubelet.key", pki("NODE.key")?),
        ];
        write_tar(
            File::create(self.file("identity.tar"))?,
            &identity.each_ref().map(|(name, text)| (*name, &text[..])),
        )?;
        self.power_on().await?;
        self.add_disk(&Disk::pool()).await
    }

    /// Boots the machine unless it is running, and waits for its shell.
    pub async fn power_on(&self) -> Result<()> {
        let ledger = self.lab.ledger();
        if !ledger.is_running(&self.name()) {
            self.power_cut().await?;
            ledger
                .start(&self.name(), self.lab.network.enter(QEMU, self.args()?))
                .await?;
        }
        ledger
            .await_daemon(&self.name(), BOOT, || self.connect())
            .await
    }

    /// Kills QEMU. Whatever the guest had not yet handed to its disks is lost.
    pub async fn power_cut(&self) -> Result<()> {
        self.lab.ledger().undo(&self.name()).await?;
        self.lab.ledger().undo(&self.connection()).await
    }

    /// Shuts the system down in good order, then boots it.
    pub async fn reboot(&self) -> Result<()> {
        // The connection may end before the command's status comes back.
        self.execute(&Script::new("busybox poweroff"), &[], PATIENCE)
            .await
            .ok();
        let off = || async {
            ensure!(
                !self.lab.ledger().is_running(&self.name()),
                "{} does not shut down",
                self.name()
            );
            Ok(())
        };
        wait::until(BOOT, off).await?;
        self.power_on().await
    }

    pub async fn restart_kubelet(&self) -> Result<()> {
        let restart = "old=$(pidof kubelet) && kill $old
            while new=$(pidof kubelet); [ -z \"$new\" ] || [ \"$new\" = \"$old\" ]; do sleep 0.3; done";
        self.run(Script::new(restart)).await.map(drop)
    }

    fn args(&self) -> Result<Vec<String>> {
        let mut args = self.lab.accelerator.args(&self.lab.node_image, "");
        let mut add = |flag: &str, value: String| args.extend([flag.to_owned(), value]);
        add("-m", "3072".into());
        // QEMU reads a doubled comma as a comma.
        let socket = self.file("qmp").display().to_string().replace(',', ",,");
        add("-qmp", format!("unix:{socket},server=on,wait=off"));
        for (bridge, network) in [("cluster", 77), ("shell", 79)] {
            let number = self.number;
            add(
                "-netdev",
                format!("tap,id={bridge},ifname={bridge}{number},script=no,downscript=no"),
            );
            add(
                "-device",
                format!(
                    "virtio-net-pci,netdev={bridge},mac=52:54:00:{network}:00:{number:02x},romfile="
                ),
            );
        }
        // The guest finds these two by their order.
        for (name, driver, file) in [
            ("root", "qcow2", "root.qcow2"),
            ("identity", "raw", "identity.tar"),
        ] {
            let file = json!({ "driver": "file", "filename": self.file(file), "cache": { "no-flush": true } });
            add(
                "-blockdev",
                json!({ "driver": driver, "node-name": name, "file": file }).to_string(),
            );
            add("-device", format!("virtio-blk-pci,drive={name}"));
        }
        for [backing, device] in self.plugged_disks()? {
            add("-blockdev", backing.to_string());
            add("-device", device.to_string());
        }
        Ok(args)
    }

    fn ssh_args(&self) -> Vec<String> {
        let socket = self.file("shell").display().to_string();
        // Nothing but the lab is on this network, and each boot of a fresh system makes a new host key.
        let trust = [
            "-o",
            "StrictHostKeyChecking=no",
            "-o",
            "UserKnownHostsFile=/dev/null",
            "-o",
            "BatchMode=yes",
        ];
        let rest = [
            "-F",
            "/dev/null",
            "-o",
            "LogLevel=error",
            "-l",
            "root",
            "-S",
            &socket,
        ];
        trust.iter().chain(&rest).map(ToString::to_string).collect()
    }

    async fn connect(&self) -> Result<()> {
        let ledger = self.lab.ledger();
        if !ledger.is_running(&self.connection()) {
            fs::remove_file(self.file("shell")).ok();
            let key = self.lab.pki().join("ssh").display().to_string();
            let alive = [
                "-o",
                "ConnectTimeout=5",
                "-o",
                "ServerAliveInterval=10",
                "-o",
                "ServerAliveCountMax=6",
            ];
            let master = ["-M", "-N", "-i", &key, &shell_address(self.number)];
            let args = self
                .ssh_args()
                .into_iter()
                .chain(alive.iter().chain(&master).map(ToString::to_string));
            ledger
                .start(&self.connection(), self.lab.network.enter("ssh", args))
                .await?;
        }
        ensure!(
            self.file("shell").exists(),
            "{} does not answer",
            self.name()
        );
        Ok(())
    }

    pub fn shell(&self, script: &Script) -> Result<Command> {
        ensure!(
            self.lab.ledger().is_running(&self.name()),
            "{} is powered off",
            self.name()
        );
        // Without the shared connection, ssh would dial the address itself, from outside the lab's namespace.
        let mut ssh = command("ssh", self.ssh_args());
        ssh.args([
            "-o",
            "ProxyCommand=false",
            "--",
            &self.name(),
            &script.quoted()?,
        ]);
        Ok(ssh)
    }

    pub async fn execute(&self, script: &Script, input: &[u8], within: Duration) -> Result<Output> {
        let mut ssh = self.shell(script)?;
        wait::until(Duration::from_secs(15), || self.connect()).await?;
        output(&mut ssh, input, within)
            .await
            .with_context(|| format!("running a command on {}", self.name()))
    }

    pub async fn run(&self, script: Script) -> Result<String> {
        self.execute(&script, &[], PATIENCE).await?.success()
    }
}
