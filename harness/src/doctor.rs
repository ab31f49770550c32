//! `croft-lab doctor`: reports which backends this machine can run.

use std::fs;

use anyhow::Result;

use crate::cluster::Backend;
use crate::cluster::qemu::accelerator::Accelerator;
use crate::disk;
use crate::host::{find_problems, require_root};
use crate::image::BUILD_PROGRAMS;
use crate::lab::Lab;
use crate::process::{is_on_path, missing_programs};

/// Separates a backend's problems in the report, so that they line up in a column.
const PROBLEM_SEPARATOR: &str = "\n              ";

/// Prints whether each backend can run, and whether a lab is running. Returns whether the default
/// backend can run.
pub async fn report(lab: &Lab) -> Result<bool> {
    require_root()?;
    let build_problems = missing_programs(&BUILD_PROGRAMS);
    let qemu_problems = [build_problems.clone(), find_problems(Backend::Qemu)].concat();
    let kind_problems = [build_problems, find_problems(Backend::Kind)].concat();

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
             so it may be unable to start kind's privileged nodes: \
             `just test-kind` runs them in a VM"
        );
    }
    if !is_on_path("kind") {
        outln!("          kind is missing: sudo apt-get install kind, or use --kind-image local");
    }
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
