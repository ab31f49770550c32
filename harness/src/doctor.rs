//! What this machine can run, and how to get what it lacks.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cluster::Backend;
use crate::cluster::qemu::accelerator::{Accelerator, QEMU};
use crate::disk;
use crate::lab::Lab;

/// Programs, each with the Debian package that has it.
const EVERY_LAB: &[(&str, &str)] = &[
    ("mmdebstrap", "mmdebstrap"),
    ("mkfs.xfs", "xfsprogs"),
    ("unshare", "util-linux"),
    ("tar", "tar"),
];
const QEMU_LAB: &[(&str, &str)] = &[
    (QEMU, "qemu-system-x86"),
    ("qemu-img", "qemu-utils"),
    ("mke2fs", "e2fsprogs"),
    ("ip", "iproute2"),
    ("nsenter", "util-linux"),
    ("setsid", "util-linux"),
    ("ssh", "openssh-client"),
];
const KIND_LAB: &[(&str, &str)] = &[("docker", "docker.io"), ("jq", "jq")];

pub fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join(program).is_file())
}

pub fn docker_answers() -> bool {
    Command::new("docker")
        .arg("info")
        .output()
        .is_ok_and(|said| said.status.success())
}

/// kind runs privileged containers, for which Docker asks for every capability. An engine that
/// was started without one of them cannot run any.
fn capability_that_docker_lacks() -> Option<u32> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let status = read(&format!("/proc/{}/status", read("/run/docker.pid")?.trim()))?;
    let bounds = u64::from_str_radix(
        status
            .lines()
            .find_map(|line| line.strip_prefix("CapBnd:"))?
            .trim(),
        16,
    )
    .ok()?;
    (0..=read("/proc/sys/kernel/cap_last_cap")?.trim().parse().ok()?)
        .find(|bit| bounds & 1 << bit == 0)
}

/// Each thing that a backend needs and this machine lacks, with its remedy.
fn obstacles(backend: Backend) -> Vec<String> {
    let (programs, device, module) = match backend {
        Backend::Qemu => (QEMU_LAB, "/dev/net/tun", "tun"),
        Backend::Kind => (KIND_LAB, "/dev/loop-control", "loop"),
        Backend::Existing => return Vec::new(),
    };
    let missing = EVERY_LAB
        .iter()
        .chain(programs)
        .filter(|(program, _)| !is_on_path(program));
    let mut found: Vec<_> = missing
        .map(|(program, package)| format!("{program} is missing: sudo apt-get install {package}"))
        .collect();
    if !Path::new(device).exists() {
        found.push(format!("{device} is missing: sudo modprobe {module}"));
    }
    if std::env::consts::ARCH != "x86_64" {
        found.push("the lab's images are for x86-64 only".into());
    }
    if backend == Backend::Kind && is_on_path("docker") && !docker_answers() {
        found.push("the Docker engine does not answer: sudo systemctl start docker".into());
    }
    found
}

pub fn require(backend: Backend) -> Result<()> {
    let obstacles = obstacles(backend);
    ensure!(
        obstacles.is_empty(),
        "this machine cannot start the lab:\n  {}",
        obstacles.join("\n  ")
    );
    Ok(())
}

pub fn require_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the lab needs root: use the just recipes, which call sudo"
    );
    Ok(())
}

/// Prints a line for each backend, and says whether the default one can run.
pub async fn report(lab: &Lab) -> Result<bool> {
    require_root()?;
    let (qemu, kind) = (obstacles(Backend::Qemu), obstacles(Backend::Kind));
    let indent = "\n              ";
    if qemu.is_empty() {
        match Accelerator::remembered(&lab.builder.cache).await? {
            Some(accelerator) => say!("qemu      yes: every scenario, {accelerator}"),
            None => {
                say!("qemu      yes: every scenario; a trial boot at the first `up` decides on KVM")
            }
        }
    } else {
        say!("qemu      no: {}", qemu.join(indent));
    }
    if kind.is_empty() {
        match disk::host_has_quotas().await {
            Ok(true) => say!(
                "kind      yes: all but the scenarios that need power, disks or network faults"
            ),
            Ok(false) => {
                say!(
                    "kind      yes, but this kernel has no XFS quotas: scenarios that need them are skipped"
                )
            }
            Err(error) => say!("kind      no: {error:#}"),
        }
        if let Some(bit) = capability_that_docker_lacks() {
            say!(
                "          Docker lacks capability {bit}, so it may be unable to start kind's privileged nodes"
            );
        }
        if !is_on_path("kind") {
            say!("          kind is missing: sudo apt-get install kind, or use --kind-image local");
        }
    } else {
        say!("kind      no: {}", kind.join(indent));
    }
    say!("existing  yes: give --kubeconfig");
    match lab.find()? {
        Some(running) => say!(
            "lab       running, with nodes {}",
            running.cluster.nodes().join(", ")
        ),
        None => say!("lab       not running"),
    }
    Ok(qemu.is_empty())
}
