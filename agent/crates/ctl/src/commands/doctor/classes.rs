//! Checks that croft's StorageClasses can provision. No I/O.

use croft_model::{mount_options::Options, names::DRIVER, parameters::Parameters};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use super::{Evidence, Finding};

/// Warns of each StorageClass whose PVCs would all be refused. Those PVCs are the faults.
pub fn check_all(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = Vec::new();
    for class in evidence
        .classes
        .iter()
        .filter(|class| class.provisioner == DRIVER)
    {
        if let Some(problem) = why_unusable(evidence, class) {
            let name = class.name_any();
            let message = format!("StorageClass {name}: {problem}");
            let finding = Finding::fault_from_message("classes", &message, "correct it");
            findings.push(finding.fault_if(false).about(&name));
        }
    }
    findings
}

/// Returns why the StorageClass can provision nothing, in the form "cause; remedy".
pub fn why_unusable(evidence: &Evidence, class: &StorageClass) -> Option<String> {
    if class.volume_binding_mode.as_deref() != Some("WaitForFirstConsumer") {
        return Some(
            "it binds immediately, and croft makes a volume only on the node of its pod; \
             create it again with volumeBindingMode: WaitForFirstConsumer"
                .into(),
        );
    }
    if let Err(error) = Options::parse(class.mount_options.as_deref().unwrap_or_default(), false) {
        return Some(error.to_string());
    }

    // During a rollout, the nodes can have different pools.
    let mut problem = None;
    for node in evidence.inventory.reports.keys() {
        problem = Some(
            Parameters::of(class, &evidence.inventory.pools_of(node).entries())
                .err()?
                .to_string(),
        );
    }
    problem
}
