//! Chooses between KVM and emulation, and gives the QEMU arguments that boot a node with either.

use std::fmt;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::digest::Key;
use crate::process::{command, output, run};

/// The QEMU program.
pub const QEMU: &str = "qemu-system-x86_64";
/// Emulation boots the kernel sooner than this, so a KVM that needs longer is not worth using.
const TRIAL_BOOT_TIMEOUT: Duration = Duration::from_secs(8);
/// Kernel arguments that turn off hardening and the zeroing of huge pages. Both are slow under
/// emulation, and no scenario tests them.
const FAST_KERNEL_ARGS: &str = "mitigations=off init_on_alloc=0 randomize_kstack_offset=off \
    norandmaps transparent_hugepage=never audit=0 lsm=capability tsc=reliable cryptomgr.notests";

/// How QEMU runs a guest's instructions.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Accelerator {
    /// Hardware virtualisation.
    Kvm,
    /// Software emulation.
    Tcg,
}

impl Accelerator {
    /// Chooses KVM if it works on this host. `/dev/kvm` can exist and still hang on a stock kernel,
    /// so only a trial boot decides. The trial's result is cached.
    pub async fn choose(cache: &Cache, node_image: &Path) -> Result<Self> {
        if let Some(accelerator) = Self::cached(cache).await? {
            return Ok(accelerator);
        }

        let trial_boot = async |out_dir: &Path| {
            let mut qemu = command(QEMU, Self::Kvm.boot_args(node_image, "trial=1 panic=-1"));
            qemu.args(["-m", "256", "-no-reboot"]);
            // A timeout leaves the console empty, which counts as a failed trial.
            let console = output(&mut qemu, &[], TRIAL_BOOT_TIMEOUT)
                .await
                .unwrap_or_default();
            fs::write(out_dir.join("console"), console.text())?;
            Ok(())
        };
        let key = host_key().await?;
        let trial_dir = cache
            .get_or_build("kvm", key, "trying KVM", trial_boot)
            .await?;
        Ok(Self::from_trial(&trial_dir).unwrap_or(Self::Tcg))
    }

    /// Returns the accelerator for this host, or `None` if that needs a trial boot.
    pub async fn cached(cache: &Cache) -> Result<Option<Self>> {
        if !Path::new("/dev/kvm").exists() {
            return Ok(Some(Self::Tcg));
        }
        let trial_dir = cache.entry_path("kvm", host_key().await?);
        Ok(Self::from_trial(&trial_dir))
    }

    /// Reads the result of a trial boot from its console. Returns `None` if there was no trial.
    fn from_trial(trial_dir: &Path) -> Option<Self> {
        let console = fs::read_to_string(trial_dir.join("console")).ok()?;
        if console.contains("trial boot succeeded") {
            Some(Self::Kvm)
        } else {
            Some(Self::Tcg)
        }
    }

    /// Returns QEMU's arguments for booting the node's kernel, with its console on standard output.
    pub fn boot_args(self, node_image: &Path, extra_kernel_args: &str) -> Vec<String> {
        let cpu_args = match self {
            Self::Kvm => ["-accel", "kvm", "-cpu", "host", "-smp", "2"],
            // Newer CPU models have vector instructions, and emulating those is slower than doing
            // without them.
            Self::Tcg => ["-accel", "tcg", "-cpu", "Nehalem", "-smp", "1"],
        };
        let kernel = node_image.join("kernel").display().to_string();
        let initrd = node_image.join("initrd").display().to_string();
        let kernel_args =
            format!("console=ttyS0 quiet net.ifnames=0 {FAST_KERNEL_ARGS} {extra_kernel_args}");

        let mut args = cpu_args.to_vec();
        args.extend(["-kernel", &kernel]);
        args.extend(["-initrd", &initrd]);
        args.extend(["-append", &kernel_args]);
        args.extend(["-nodefaults", "-display", "none", "-serial", "stdio"]);
        args.into_iter().map(String::from).collect()
    }
}

impl fmt::Display for Accelerator {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Kvm => "KVM",
            Self::Tcg => "emulated",
        })
    }
}

/// Hashes the versions of QEMU and of the host's kernel, so that a change to either repeats the
/// trial boot.
async fn host_key() -> Result<Key> {
    let qemu_version = run(&mut command(QEMU, ["--version"])).await?;
    let kernel_version = fs::read("/proc/version")?;
    Ok(Key::of(qemu_version).with(kernel_version))
}
