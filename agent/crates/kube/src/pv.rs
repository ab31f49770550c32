//! Reads the fields of a PV. Only [`retain`] does I/O.

mod build;
mod plan;
pub mod retain;

pub use croft_model::names::PROVISIONED_BY;
use croft_model::{
    location::PoolRef,
    names::{DRIVER, Node},
    quantity::Bytes,
    volume::{ClaimRef, VolumeId},
};
use k8s_openapi::api::core::v1::{CSIPersistentVolumeSource, PersistentVolume};

pub use self::{
    build::build,
    plan::{Holding, Obstacle, Step, finalizer_step, plan, record_update},
};
use crate::{affinity, finalizer};

/// The finalizer that keeps a PV until its data is deleted. Every CSI provisioner uses this name,
/// so runbooks and tools know it.
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

/// Whether a PV belongs to a given node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// The PV is croft's, and names only this node.
    Here,
    /// The PV is croft's, and was made by hand: it names no node, or this one among several. It
    /// belongs to the node that has its volume.
    Unstated,
    /// The PV is another node's or another driver's.
    Elsewhere,
}

/// Says whether the PV belongs to this node.
pub fn placement(pv: &PersistentVolume, node: &Node) -> Placement {
    if csi_source(pv).is_none() {
        return Placement::Elsewhere;
    }
    let this_node = node.topology.as_str();
    let nodes = affinity::topology_values(pv);
    if nodes == [this_node] {
        Placement::Here
    } else if nodes.is_empty() || nodes.contains(&this_node) {
        Placement::Unstated
    } else {
        Placement::Elsewhere
    }
}

/// Returns `spec.csi`, if croft is the PV's driver.
pub fn csi_source(pv: &PersistentVolume) -> Option<&CSIPersistentVolumeSource> {
    let source = pv.spec.as_ref()?.csi.as_ref();
    source.filter(|source| source.driver == DRIVER)
}

/// Returns the volume handle, if croft is the PV's driver and the handle is valid.
pub fn handle(pv: &PersistentVolume) -> Option<VolumeId> {
    VolumeId::new(&csi_source(pv)?.volume_handle).ok()
}

/// Returns the pool that the PV's `volumeAttributes` name, or why they are malformed.
pub fn pool_ref(pv: &PersistentVolume) -> Result<PoolRef, String> {
    PoolRef::parse(|key| csi_source(pv)?.volume_attributes.as_ref()?.get(key))
}

/// Returns the UID in `spec.claimRef`. A PV that is only reserved for a PVC's name has none.
pub fn claim_uid(pv: &PersistentVolume) -> Option<&str> {
    let uid = pv.spec.as_ref()?.claim_ref.as_ref()?.uid.as_deref();
    uid.filter(|uid| !uid.is_empty())
}

/// Returns `spec.claimRef`, if it has a namespace, a name and a UID.
pub fn claim_ref(pv: &PersistentVolume) -> Option<ClaimRef> {
    let reference = pv.spec.as_ref()?.claim_ref.clone()?;
    Some(ClaimRef {
        namespace: reference.namespace?,
        name: reference.name?,
        uid: reference.uid?,
    })
}

/// Returns the name of the PV's VolumeAttributesClass.
pub fn attributes_class(pv: &PersistentVolume) -> Option<&str> {
    pv.spec.as_ref()?.volume_attributes_class_name.as_deref()
}

/// Returns the size that the PV states.
pub fn capacity(pv: &PersistentVolume) -> Option<Bytes> {
    let capacity = pv.spec.as_ref()?.capacity.as_ref()?;
    capacity.get("storage")?.0.parse().ok()
}

/// Returns the PV's phase, or Pending if it has no status yet.
pub fn phase(pv: &PersistentVolume) -> &str {
    stated_phase(pv).unwrap_or("Pending")
}

/// Returns true if the PV's status states this phase.
pub fn in_phase(pv: &PersistentVolume, phase: &str) -> bool {
    stated_phase(pv) == Some(phase)
}

fn stated_phase(pv: &PersistentVolume) -> Option<&str> {
    pv.status.as_ref()?.phase.as_deref()
}

/// Returns the PV's reclaim policy.
pub fn reclaim_policy(pv: &PersistentVolume) -> Option<&str> {
    let spec = pv.spec.as_ref()?;
    spec.persistent_volume_reclaim_policy.as_deref()
}

/// Returns the PV's reclaim policy, or Retain if it states none.
pub fn reclaim_policy_or_default(pv: &PersistentVolume) -> &str {
    reclaim_policy(pv).unwrap_or("Retain")
}

/// Returns true if the PV has croft's [`FINALIZER`].
pub fn has_finalizer(pv: &PersistentVolume) -> bool {
    finalizer::has(pv, FINALIZER)
}

/// Returns true if the PV is Released, with the policy Delete.
///
/// The phase lags behind the spec: a PV still reads Released just after its PVC's UID was cleared
/// for reuse. So the UID has to be there too.
pub fn awaits_deletion(pv: &PersistentVolume) -> bool {
    in_phase(pv, "Released") && reclaim_policy(pv) == Some("Delete") && claim_uid(pv).is_some()
}
