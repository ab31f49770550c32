//! Finds the PVCs that are stuck: pending, lost, failing to expand or to go, keeping a pod waiting,
//! or halfway through a rebind. No I/O.

use croft_kube::{
    node::node_of,
    pod::{self, is_scheduled},
    pvc::{self, CLONE_FINALIZER, SELECTED_NODE},
};
use croft_model::names::DRIVER;
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use super::{Evidence, Finding, pending};
use crate::rebind::{Job, PVC_PROTECTION, abandon::is_erased, is_terminating, waiting_clone_of};

const CHECK: &str = "claims";

/// Returns a finding if the PVC is one of croft's, and waits for something.
pub fn check(evidence: &Evidence, pvc: &PersistentVolumeClaim) -> Option<Finding> {
    let pv = pv_of(evidence, pvc);
    let class_name = pvc::class_name(pvc);
    let class = class_name.and_then(|name| evidence.class(name));
    let own_class = class.filter(|class| is_crofts(evidence, class));
    let phase = pvc::phase(pvc)?;

    let mut finding = match (phase, own_class) {
        // A StorageClass that does not exist may be meant to be croft's.
        ("Pending", None) if class.is_none() && pvc::volume_name(pvc).is_none() => {
            let detail = format!("its StorageClass {} does not exist", class_name?);
            fault(detail, "create that, or the claim again with another").fault_if(false)
        }
        (_, None) if pv.and_then(node_of).is_none() => return None,
        _ if is_terminating(pvc) => why_not_gone(evidence, pvc)?,
        ("Bound", _) if pvc::needs_expansion(pvc) => why_not_expanded(evidence, pvc, pv?)?,
        ("Bound", _) => why_pod_waits(evidence, pvc)?,
        ("Lost", _) => fault(
            "its PV is gone, or names another claim",
            "kubectl croft recover",
        ),
        (_, class) => pending::explain(evidence, pvc, class?)?,
    };

    let name = format!("{}/{}", pvc.namespace()?, pvc.name_any());
    finding.detail = format!("claim {name}: {}", finding.detail);
    let node = pv.and_then(|pv| evidence.inventory.pv_node(pv));
    let node = node.as_ref().or(pvc.annotations().get(SELECTED_NODE));
    Some(
        finding
            .about(&name)
            .on_node(node.map_or("", String::as_str)),
    )
}

/// Returns the finding for a rebind that was started and not finished.
pub fn unfinished_job(evidence: &Evidence, job: &Job) -> Finding {
    let name = job.pvc().to_string();
    let abandon = job.abandon_command();
    let report = evidence.inventory.reports.get(&job.node);
    let has_lost_its_volume = report
        .zip(job.volume())
        .is_some_and(|(report, volume)| is_erased(report, volume));

    let finding = if has_lost_its_volume {
        let detail = format!("a change to claim {name} cannot end, as its volume is gone");
        Finding::warning(CHECK, detail, abandon)
    } else {
        let fix = format!("run {} again, or give it up with {abandon}", job.command());
        fault(format!("a change to claim {name} is unfinished"), fix)
    };
    finding.about(&name).on_node(&job.node)
}

fn pv_of<'a>(evidence: &'a Evidence, pvc: &PersistentVolumeClaim) -> Option<&'a PersistentVolume> {
    let name = pvc::volume_name(pvc)?;
    let mut pvs = evidence.inventory.pvs.iter();
    pvs.find(|pv| pv.metadata.name.as_deref() == Some(name))
}

/// Returns true if croft provisions the StorageClass's volumes, or publishes its disks.
fn is_crofts(evidence: &Evidence, class: &StorageClass) -> bool {
    let is_from_chart = class
        .labels()
        .get("app.kubernetes.io/name")
        .is_some_and(|name| name == "croft");
    let is_published_for_it = |pv: &PersistentVolume| {
        let class_name = pv.spec.as_ref().map(|spec| &spec.storage_class_name);
        class_name == Some(&class.metadata.name) && node_of(pv).is_some()
    };
    class.provisioner == DRIVER
        || is_from_chart
        || evidence.inventory.pvs.iter().any(is_published_for_it)
}

fn why_not_gone(evidence: &Evidence, pvc: &PersistentVolumeClaim) -> Option<Finding> {
    let is_overdue = evidence.is_overdue(pvc.metadata.deletion_timestamp.as_ref());
    let has_finalizer = |name| pvc.finalizers().iter().any(|finalizer| finalizer == name);

    // Kubernetes keeps a PVC even for a pod that has completed.
    let pods = evidence.pods_using(pvc);
    let pod = pods.into_iter().find(|pod| is_scheduled(pod));
    let finding = if let Some(pod) = pod.filter(|_| has_finalizer(PVC_PROTECTION)) {
        let detail = format!(
            "it is deleted, and stays until its pod {} is gone",
            pod.name_any()
        );
        let fix = "delete that pod; to keep the data, first set Retain on the PV";
        fault(detail, fix)
    } else if let Some(clone) =
        waiting_clone_of(pvc, &evidence.inventory.pvcs).filter(|_| has_finalizer(CLONE_FINALIZER))
    {
        let detail = format!(
            "it is deleted, and stays until its clone {} is bound",
            clone.name_any()
        );
        fault(detail, pending::clone_remedy(clone))
    } else {
        let detail = format!("it is deleted, and held by {}", pvc.finalizers().join(", "));
        fault(
            detail,
            "start whatever set that finalizer, or remove it with kubectl edit",
        )
    };
    Some(finding.fault_if(is_overdue))
}

fn why_not_expanded(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    pv: &PersistentVolume,
) -> Option<Finding> {
    let inventory = &evidence.inventory;
    let node = inventory.pv_node(pv)?;
    if pv.spec.as_ref()?.local.is_some() {
        let fix = "ignore the request, or copy the data to a larger disk";
        return Some(
            fault("it asks for more, and a static disk is not expanded", fix).fault_if(false),
        );
    }
    if inventory.unreachable.contains_key(&node) {
        let detail = format!("it waits to expand on {node}, where no agent answers");
        return Some(fault(detail, "start that agent"));
    }

    // The condition stays for as long as the failure does, and an event expires.
    let mut conditions = pvc
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let failure = conditions.find(|condition| condition.type_ == "ControllerResizeError");
    let message = failure.and_then(|condition| condition.message.as_deref());
    let message = message.or(evidence.latest_warning(pvc, &["VolumeResizeFailed"]))?;
    Some(from_message(pvc, message))
}

/// Explains the wait of a pod of a bound PVC, if the scheduler or kubelet blames a volume.
fn why_pod_waits(evidence: &Evidence, pvc: &PersistentVolumeClaim) -> Option<Finding> {
    let is_pending = |pod: &&Pod| pod::phase(pod) == Some("Pending");
    let pod = evidence.pods_using(pvc).into_iter().find(is_pending)?;
    let name = pod.name_any();

    let finding = if is_scheduled(pod) {
        let message = evidence.latest_warning(pod, &["FailedMount", "FailedMapVolume"])?;
        let fix = "mend what kubelet names, and it tries again by itself";
        fault(
            format!("its pod {name} cannot mount a volume: {message}"),
            fix,
        )
    } else {
        let mut finding = why_unscheduled(evidence, pod)?;
        finding.fix = Some("let the pod run on this node, which has the volume".into());
        finding
    };
    Some(finding.fault_if(false))
}

/// Explains a pod that has no node. Returns `None` if the scheduler may yet come to it.
pub fn why_unscheduled(evidence: &Evidence, pod: &Pod) -> Option<Finding> {
    let name = pod.name_any();
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    if let Some(condition) = conditions.find(|condition| condition.type_ == "PodScheduled") {
        let message = condition.message.as_deref().unwrap_or_default();
        let detail = format!("its pod {name} is not scheduled: {message}");
        return Some(fault(
            detail,
            "change the pod or the nodes, so that one node suits it",
        ));
    }

    let scheduler = pod.spec.as_ref()?.scheduler_name.as_deref()?;
    let detail = format!("its pod {name} waits for the scheduler {scheduler}");
    let fix = "start that scheduler, or create the pod again with another schedulerName";
    let is_overdue = evidence.is_overdue(pod.metadata.creation_timestamp.as_ref());
    is_overdue.then(|| fault(detail, fix))
}

/// Returns a fault of a PVC, which [`check`] then names.
pub fn fault(detail: impl AsRef<str>, fix: impl AsRef<str>) -> Finding {
    Finding::fault(CHECK, detail, fix)
}

/// Returns a fault of a PVC, from a message in the form "cause; remedy".
pub fn from_message(pvc: &PersistentVolumeClaim, message: &str) -> Finding {
    Finding::fault_from_message(CHECK, message, &kubectl_for(pvc, "describe", ""))
}

/// Returns a kubectl command for the PVC.
pub fn kubectl_for(pvc: &PersistentVolumeClaim, verb: &str, arguments: &str) -> String {
    let namespace = pvc.namespace().unwrap_or_default();
    format!(
        "kubectl -n {namespace} {verb} pvc {}{arguments}",
        pvc.name_any()
    )
}
