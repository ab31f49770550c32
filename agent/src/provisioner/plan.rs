//! The provisioner's decisions, as pure functions from what was observed to a step. No I/O.
//!
//! [`steps`] chooses the work for one volume handle from the cache. A step that creates or deletes
//! data then reads the live objects, and a function in one of the submodules decides from those.

pub mod clone;
pub mod failure;
pub mod provision;
pub mod reclaim;

use croft_kube::{pv, pvc};
use croft_model::{names::Node, parameters::follows_consumer};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};

/// What the cache holds about one volume handle.
#[derive(Debug, Default)]
pub struct Observed {
    /// The PVs that name the handle: usually one, but an administrator can make several.
    pub pvs: Vec<PersistentVolume>,
    /// The UIDs of those PVs that the agent has deleted, though the watch has not said so yet.
    pub deleted_pvs: Vec<String>,
    /// The cached PVCs that those PVs name.
    pub bound_pvcs: Vec<PersistentVolumeClaim>,
    /// The PVC whose UID is in the handle.
    pub pvc: Option<PersistentVolumeClaim>,
    /// The StorageClass of `pvc`, if it is one of croft's.
    pub class: Option<StorageClass>,
    /// True if `pvc` is a clone whose source has or had a PV on this node, or restores a snapshot
    /// that is on this node.
    pub source_is_here: bool,
    /// The volume's PVC, if it has the finalizer of a clone's source.
    pub protected_source: Option<PersistentVolumeClaim>,
    /// The name of a clone that still waits for `protected_source`.
    pub waiting_clone: Option<String>,
}

/// The kind of permit that a worker holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permit {
    Worker,
    Deletion,
}

/// A piece of work on one volume handle.
#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    /// Create a volume and its PV for this PVC, empty or as a copy.
    Provision(&'a PersistentVolumeClaim),
    /// Assign this clone or restore to the node, because its source is here.
    SelectSourceNode(&'a PersistentVolumeClaim),
    /// Send this clone's source or this restore's snapshot to the node that was chosen for it.
    SendCopy(&'a PersistentVolumeClaim),
    /// Grow the PV's volume to the size that the PVC requests.
    Expand(&'a PersistentVolume, &'a PersistentVolumeClaim),
    /// Give the PV's volume the VolumeAttributesClass that the PVC asks for.
    Modify(&'a PersistentVolume, &'a PersistentVolumeClaim),
    /// Bring the record and the finalizer into line with this PV, or reclaim its volume.
    ReconcilePv(&'a PersistentVolume),
    /// Keep, delete or roll back whatever the pools hold for a handle that has no PV.
    ReconcileOrphan,
    /// Remove the finalizer from a source that no clone waits for.
    UnprotectSource(&'a PersistentVolumeClaim),
    /// Explain that a deleted source is kept for the clone of this name.
    ReportProtectedSource(&'a PersistentVolumeClaim, &'a str),
    /// Explain that the PVC's StorageClass does not wait for a pod.
    RefuseImmediateBinding(&'a PersistentVolumeClaim, &'a StorageClass),
    /// Name the PVCs on this node that may keep this PVC's pod from being scheduled elsewhere.
    ReportStrandedPvcs(&'a PersistentVolumeClaim, &'a StorageClass),
}

/// Returns the steps for one volume handle, in order.
pub fn steps<'a>(observed: &'a Observed, node: &Node, permit: Permit) -> Vec<Step<'a>> {
    let mut steps = Vec::from_iter(source_step(observed));
    if !observed.pvs.is_empty() {
        steps.extend(steps_for_pvs(observed));
    } else if permit == Permit::Worker {
        // With a deletion permit, the PV was deleted while this worker waited, and that event
        // requeued the volume. Orphan cleanup takes a second such permit, which could deadlock.
        steps.extend(unplaced_step(observed));
        steps.push(step_without_pv(observed, node));
    }
    steps
}

fn source_step(observed: &Observed) -> Option<Step<'_>> {
    let source = observed.protected_source.as_ref()?;
    let is_terminating = source.metadata.deletion_timestamp.is_some();
    match &observed.waiting_clone {
        None => Some(Step::UnprotectSource(source)),
        Some(clone) if is_terminating => Some(Step::ReportProtectedSource(source, clone)),
        Some(_) => None,
    }
}

fn steps_for_pvs(observed: &Observed) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for pv in &observed.pvs {
        let uid = pv.metadata.uid.as_ref();
        if uid.is_some_and(|uid| observed.deleted_pvs.contains(uid)) {
            continue;
        }
        steps.push(Step::ReconcilePv(pv));
        let Some(pvc) = observed.bound_pvcs.iter().find(|pvc| are_bound(pvc, pv)) else {
            continue;
        };
        if pvc::needs_expansion(pvc) {
            steps.push(Step::Expand(pv, pvc));
        }
        if pvc::modify::wanted(pvc).is_some() {
            steps.push(Step::Modify(pv, pvc));
        }
    }
    steps
}

fn are_bound(pvc: &PersistentVolumeClaim, pv: &PersistentVolume) -> bool {
    pv::claim_uid(pv) == pvc.metadata.uid.as_deref()
        && pvc::volume_name(pvc) == pv.metadata.name.as_deref()
}

/// Explains the wait of a PVC that the scheduler has given to no node.
fn unplaced_step(observed: &Observed) -> Option<Step<'_>> {
    let pvc = observed.pvc.as_ref()?;
    let class = observed.class.as_ref()?;
    if !pvc::waits_without_node(pvc) {
        None
    } else if waits_for_first_consumer(class) {
        Some(Step::ReportStrandedPvcs(pvc, class))
    } else {
        Some(Step::RefuseImmediateBinding(pvc, class))
    }
}

fn step_without_pv<'a>(observed: &'a Observed, node: &Node) -> Step<'a> {
    let Some(pvc) = &observed.pvc else {
        return Step::ReconcileOrphan;
    };
    let belongs_here = observed.source_is_here
        && clone::is_assigned_elsewhere(pvc, node)
        && observed
            .class
            .as_ref()
            .is_some_and(waits_for_first_consumer);
    if pvc::waits_for_node(pvc, node) {
        Step::Provision(pvc)
    } else if belongs_here && !observed.class.as_ref().is_some_and(follows_consumer) {
        Step::SelectSourceNode(pvc)
    } else if belongs_here && pvc::selected_node(pvc).is_some() {
        Step::SendCopy(pvc)
    } else {
        Step::ReconcileOrphan
    }
}

fn waits_for_first_consumer(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

#[cfg(test)]
mod tests;
