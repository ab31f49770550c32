//! Chooses between KVM and emulation.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::digest::Key;
use crate::process::{command, output, run};

pub const QEMU: &str = "qemu-system-x86_64";
/// Emulation boots the kernel sooner than this, so a KVM that needs longer is not worth having.
const TRIAL: Duration = Duration::from_secs(8);
/// Hardening, and zeroing of huge pages, that cost much under emulation and that no scenario is about.
const LIGHT_KERNEL: &str = "mitigations=off init_on_alloc=0 randomize_kstack_offset=off norandmaps \
    transparent_hugepage=never audit=0 lsm=capability tsc=reliable cryptomgr.notests";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Accelerator {
    Kvm,
    Tcg,
}

impl Accelerator {
    /// `/dev/kvm` can exist and still hang on a stock kernel, so only a trial boot decides. The answer is kept.
    pub async fn choose(cache: &Cache, node_image: &Path) -> Result<Self> {
        if let Some(accelerator) = Self::remembered(cache).await? {
            return Ok(accelerator);
        }
        let trial = async |out: &Path| {
            let mut qemu = command(QEMU, Self::Kvm.args(node_image, "trial=1 panic=-1"));
            let console = output(qemu.args(["-m", "256", "-no-reboot"]), &[], TRIAL)
                .await
                .unwrap_or_default();
            Ok(fs::write(out.join("console"), console.text())?)
        };
        Ok(Self::judge(
            &cache
                .entry("kvm", Self::host().await?, "trying KVM", trial)
                .await?,
        )
        .unwrap_or(Self::Tcg))
    }

    /// The answer, if it is known without a trial.
    pub async fn remembered(cache: &Cache) -> Result<Option<Self>> {
        if !Path::new("/dev/kvm").exists() {
            return Ok(Some(Self::Tcg));
        }
        Ok(Self::judge(&cache.path("kvm", Self::host().await?)))
    }

    async fn host() -> Result<Key> {
        Ok(Key::of(run(&mut command(QEMU, ["--version"])).await?).and(fs::read("/proc/version")?))
    }

    fn judge(trial: &Path) -> Option<Self> {
        let console = fs::read_to_string(trial.join("console")).ok()?;
        Some(if console.contains("trial boot succeeded") {
            Self::Kvm
        } else {
            Self::Tcg
        })
    }

    /// QEMU's arguments for booting the node's kernel, with its console on standard output.
    pub fn args(self, node_image: &Path, kernel_args: &str) -> Vec<String> {
        let processor = match self {
            Self::Kvm => ["-accel", "kvm", "-cpu", "host", "-smp", "2"],
            // Newer models have vector instructions that are slower to emulate than to do without.
            Self::Tcg => ["-accel", "tcg", "-cpu", "Nehalem", "-smp", "1"],
        };
        let file = |name| node_image.join(name).display().to_string();
        let append = format!("console=ttyS0 quiet net.ifnames=0 {LIGHT_KERNEL} {kernel_args}");
        let boot = [
            "-kernel",
            &file("kernel"),
            "-initrd",
            &file("initrd"),
            "-append",
            &append,
        ];
        let console = ["-nodefaults", "-display", "none", "-serial", "stdio"];
        processor
            .iter()
            .chain(&boot)
            .chain(&console)
            .map(ToString::to_string)
            .collect()
    }
}

impl std::fmt::Display for Accelerator {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Kvm => "KVM",
            Self::Tcg => "emulated",
        })
    }
}
