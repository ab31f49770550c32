//! Checks that this machine has what a backend needs, and says how to install what is missing.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cluster::Backend;
use crate::cluster::qemu::accelerator::QEMU;
use crate::cluster::qemu::disk_server::NBDKIT;
use crate::process::{is_on_path, missing_programs};

const QEMU_PREREQUISITES: Prerequisites = Prerequisites {
    programs: &[
        (QEMU, "qemu-system-x86"),
        ("qemu-img", "qemu-utils"),
        (NBDKIT, "nbdkit"),
        ("mke2fs", "e2fsprogs"),
        ("mkfs.xfs", "xfsprogs"),
        ("ip", "iproute2"),
        ("nsenter", "util-linux"),
        ("setsid", "util-linux"),
        ("ssh", "openssh-client"),
    ],
    device: "/dev/net/tun",
    kernel_module: "tun",
};

const KIND_PREREQUISITES: Prerequisites = Prerequisites {
    programs: &[("docker", "docker.io"), ("mkfs.xfs", "xfsprogs")],
    device: "/dev/loop-control",
    kernel_module: "loop",
};

/// What one backend needs on the host once its images are built.
struct Prerequisites {
    /// Programs, each with the Debian package that provides it.
    programs: &'static [(&'static str, &'static str)],
    device: &'static str,
    /// The kernel module that provides `device`.
    kernel_module: &'static str,
}

/// Returns whether the Docker engine answers `docker info`.
pub fn docker_is_running() -> bool {
    let output = Command::new("docker").arg("info").output();
    output.is_ok_and(|output| output.status.success())
}

/// Fails, listing every problem, unless this machine can run the backend.
pub fn require_backend(backend: Backend) -> Result<()> {
    let problems = find_problems(backend);
    ensure!(
        problems.is_empty(),
        "this machine cannot start the lab:\n  {}",
        problems.join("\n  ")
    );
    Ok(())
}

/// Fails unless this process runs as root.
pub fn require_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the lab needs root: use the just recipes, which call sudo"
    );
    Ok(())
}

/// Returns one message, with its remedy, for each thing that a backend needs and the host lacks.
pub fn find_problems(backend: Backend) -> Vec<String> {
    let Prerequisites {
        programs,
        device,
        kernel_module,
    } = match backend {
        Backend::Qemu => QEMU_PREREQUISITES,
        Backend::Kind => KIND_PREREQUISITES,
        Backend::Existing => return Vec::new(),
    };

    let mut problems = missing_programs(programs);
    if !Path::new(device).exists() {
        problems.push(format!(
            "{device} is missing: sudo modprobe {kernel_module}"
        ));
    }
    if std::env::consts::ARCH != "x86_64" {
        problems.push("the lab's images are for x86-64 only".into());
    }
    if backend == Backend::Kind && is_on_path("docker") && !docker_is_running() {
        problems.push("the Docker engine does not answer: sudo systemctl start docker".into());
    }
    problems
}
