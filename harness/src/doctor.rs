//! Checks which backends this machine can run, and says how to install what is missing.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cluster::Backend;
use crate::cluster::qemu::accelerator::{Accelerator, QEMU};
use crate::disk;
use crate::lab::Lab;

/// The programs that every lab needs, each with the Debian package that provides it.
const COMMON_PROGRAMS: &[(&str, &str)] = &[
    ("mmdebstrap", "mmdebstrap"),
    ("mkfs.xfs", "xfsprogs"),
    ("unshare", "util-linux"),
    ("tar", "tar"),
];

const QEMU_PREREQUISITES: Prerequisites = Prerequisites {
    programs: &[
        (QEMU, "qemu-system-x86"),
        ("qemu-img", "qemu-utils"),
        ("mke2fs", "e2fsprogs"),
        ("ip", "iproute2"),
        ("nsenter", "util-linux"),
        ("setsid", "util-linux"),
        ("ssh", "openssh-client"),
    ],
    device: "/dev/net/tun",
    kernel_module: "tun",
};

const KIND_PREREQUISITES: Prerequisites = Prerequisites {
    programs: &[("docker", "docker.io"), ("jq", "jq")],
    device: "/dev/loop-control",
    kernel_module: "loop",
};

/// Separates a backend's problems in the report, so that they line up in a column.
const PROBLEM_SEPARATOR: &str = "\n              ";

/// What one backend needs on the host, besides [`COMMON_PROGRAMS`].
struct Prerequisites {
    /// Programs, each with the Debian package that provides it.
    programs: &'static [(&'static str, &'static str)],
    device: &'static str,
    /// The kernel module that provides `device`.
    kernel_module: &'static str,
}

/// Returns whether a directory of `$PATH` holds the program.
pub fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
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

/// Prints whether each backend can run, and whether a lab is running. Returns whether the default
/// backend can run.
pub async fn report(lab: &Lab) -> Result<bool> {
    require_root()?;
    let qemu_problems = find_problems(Backend::Qemu);
    let kind_problems = find_problems(Backend::Kind);

    if qemu_problems.is_empty() {
        report_qemu_support(lab).await?;
    } else {
        outln!("qemu      no: {}", qemu_problems.join(PROBLEM_SEPARATOR));
    }

    if kind_problems.is_empty() {
        report_kind_support().await;
    } else {
        outln!("kind      no: {}", kind_problems.join(PROBLEM_SEPARATOR));
    }

    outln!("existing  yes: give --kubeconfig");

    match lab.find()? {
        Some(running) => {
            let nodes = running.cluster.nodes().join(", ");
            outln!("lab       running, with nodes {nodes}");
        }
        None => outln!("lab       not running"),
    }
    Ok(qemu_problems.is_empty())
}

/// Prints the report's line for QEMU, on a machine that has its prerequisites.
async fn report_qemu_support(lab: &Lab) -> Result<()> {
    match Accelerator::cached(&lab.builder.cache).await? {
        Some(accelerator) => outln!("qemu      yes: every scenario, {accelerator}"),
        None => {
            outln!("qemu      yes: every scenario; a trial boot at the first `up` decides on KVM");
        }
    }
    Ok(())
}

/// Prints the report's lines for kind, on a machine that has its prerequisites.
async fn report_kind_support() {
    match disk::host_has_quotas().await {
        Ok(true) => {
            outln!("kind      yes: all but the scenarios that need power, disks or network faults");
        }
        Ok(false) => outln!(
            "kind      yes, but this kernel has no XFS quotas: \
             scenarios that need them are skipped"
        ),
        Err(error) => outln!("kind      no: {error:#}"),
    }

    if let Some(capability) = missing_docker_capability() {
        outln!(
            "          Docker lacks capability {capability}, \
             so it may be unable to start kind's privileged nodes"
        );
    }
    if !is_on_path("kind") {
        outln!("          kind is missing: sudo apt-get install kind, or use --kind-image local");
    }
}

/// Returns one message, with its remedy, for each thing that a backend needs and the host lacks.
fn find_problems(backend: Backend) -> Vec<String> {
    let Prerequisites {
        programs,
        device,
        kernel_module,
    } = match backend {
        Backend::Qemu => QEMU_PREREQUISITES,
        Backend::Kind => KIND_PREREQUISITES,
        Backend::Existing => return Vec::new(),
    };

    let mut problems = Vec::new();
    for (program, package) in COMMON_PROGRAMS.iter().chain(programs) {
        if !is_on_path(program) {
            problems.push(format!(
                "{program} is missing: sudo apt-get install {package}"
            ));
        }
    }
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

/// Returns the number of the first capability that is missing from the Docker engine's bounding
/// set, if the set can be read and one is.
///
/// kind's nodes are privileged containers, for which Docker asks for every capability. An engine
/// that was started without one of them cannot run any.
fn missing_docker_capability() -> Option<u32> {
    let pid = fs::read_to_string("/run/docker.pid").ok()?;
    let status = fs::read_to_string(format!("/proc/{}/status", pid.trim())).ok()?;
    let bounding_set = status
        .lines()
        .find_map(|line| line.strip_prefix("CapBnd:"))?;
    let bounding_set = u64::from_str_radix(bounding_set.trim(), 16).ok()?;

    let last_capability = fs::read_to_string("/proc/sys/kernel/cap_last_cap").ok()?;
    let last_capability: u32 = last_capability.trim().parse().ok()?;
    (0..=last_capability).find(|capability| bounding_set & (1 << capability) == 0)
}
