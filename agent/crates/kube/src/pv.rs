//! PersistentVolumes: making one for a volume, and deciding what its state calls for. No I/O.

pub mod retain;

use crate::affinity;
use k8s_openapi::{
    api::core::v1::{
        CSIPersistentVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
        ObjectReference, PersistentVolume, PersistentVolumeSpec, VolumeNodeAffinity,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{ResourceExt, api::ObjectMeta};

pub use croft_model::names::PROVISIONED_BY;
use croft_model::{
    location::{LocatedVolume, PoolRef},
    names::{DRIVER, DYNAMIC_LABEL, Node, POOL_ATTRIBUTE, POOL_UUID_ATTRIBUTE, TOPOLOGY_LABEL},
    quantity::Bytes,
    volume::{ClaimRef, Record, State, VolumeId, VolumeKind},
};

/// The name that every CSI provisioner uses, and so the one that runbooks and tools know.
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Here,
    /// One of croft's, made by hand without the topology label. It is this node's if the volume is.
    Unstated,
    Elsewhere,
}

/// What the pools say about a PV's volume.
#[derive(Clone, Copy, Debug)]
pub enum Holding<'a> {
    Present(&'a Record),
    /// The right disk is there, and the volume is not.
    Gone,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Nothing,
    /// Record this PV as the one whose release deletes the data.
    Adopt,
    AddFinalizer,
    /// Let the PV go, and keep the data.
    DropFinalizer,
    /// Delete the data, then the PV.
    Destroy,
    /// The data is gone already; delete the PV.
    Retire,
    Hold(Obstacle),
}

/// Why a released volume is not deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    Unreadable,
    /// This is not the PV that the data was bound through; it may have been restored from a backup.
    Stranger,
    /// Another PV names the same volume.
    Shared,
}

pub fn csi_source(pv: &PersistentVolume) -> Option<&CSIPersistentVolumeSource> {
    pv.spec
        .as_ref()?
        .csi
        .as_ref()
        .filter(|csi| csi.driver == DRIVER)
}

pub fn handle(pv: &PersistentVolume) -> Option<VolumeId> {
    VolumeId::new(&csi_source(pv)?.volume_handle).ok()
}

pub fn pool_ref(pv: &PersistentVolume) -> Result<PoolRef, String> {
    PoolRef::parse(|key| csi_source(pv)?.volume_attributes.as_ref()?.get(key))
}

pub fn claim_uid(pv: &PersistentVolume) -> Option<&str> {
    pv.spec
        .as_ref()?
        .claim_ref
        .as_ref()?
        .uid
        .as_deref()
        .filter(|uid| !uid.is_empty())
}

pub fn claim_ref(pv: &PersistentVolume) -> Option<ClaimRef> {
    let reference = pv.spec.as_ref()?.claim_ref.clone()?;
    Some(ClaimRef {
        namespace: reference.namespace?,
        name: reference.name?,
        uid: reference.uid?,
    })
}

pub fn placement(pv: &PersistentVolume, node: &Node) -> Placement {
    let nodes = affinity::topology_values(pv);
    match nodes.as_slice() {
        _ if csi_source(pv).is_none() => Placement::Elsewhere,
        [only] if *only == node.topology => Placement::Here,
        nodes if nodes.is_empty() || nodes.contains(&node.topology.as_str()) => Placement::Unstated,
        _ => Placement::Elsewhere,
    }
}

pub fn capacity(pv: &PersistentVolume) -> Option<Bytes> {
    pv.spec
        .as_ref()?
        .capacity
        .as_ref()?
        .get("storage")?
        .0
        .parse()
        .ok()
}

pub fn in_phase(pv: &PersistentVolume, phase: &str) -> bool {
    pv.status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        == Some(phase)
}

pub fn reclaim_policy(pv: &PersistentVolume) -> Option<&str> {
    pv.spec
        .as_ref()?
        .persistent_volume_reclaim_policy
        .as_deref()
}

fn deletes(pv: &PersistentVolume) -> bool {
    reclaim_policy(pv) == Some("Delete")
}

pub fn has_finalizer(pv: &PersistentVolume) -> bool {
    pv.finalizers().iter().any(|name| name == FINALIZER)
}

/// The phase lags the spec: a PV whose claim's UID was just cleared for reuse still reads Released.
pub fn awaits_deletion(pv: &PersistentVolume) -> bool {
    in_phase(pv, "Released") && deletes(pv) && claim_uid(pv).is_some()
}

/// `all` holds every PV that names the volume, and may include `pv`.
pub fn plan(
    pv: &PersistentVolume,
    all: &[PersistentVolume],
    holding: Holding,
    node: &Node,
) -> Step {
    let mut others = all
        .iter()
        .filter(|other| other.metadata.uid != pv.metadata.uid);
    let terminating = pv.metadata.deletion_timestamp.is_some();
    let bound = in_phase(pv, "Bound");

    match (placement(pv, node), holding) {
        (Placement::Here, _) | (Placement::Unstated, Holding::Present(_)) => {}
        _ => return Step::Nothing,
    }
    if let Holding::Present(record) = holding
        && record.pv_uid != pv.metadata.uid
    {
        // The agent stopped between creating the PV and recording it.
        let unrecorded = !record.exposed
            && pv.name_any() == record.handle.as_str()
            && claim_uid(pv) == Some(&record.origin.claim.uid);
        let taken = others
            .clone()
            .any(|other| other.metadata.uid == record.pv_uid && in_phase(other, "Bound"));
        if unrecorded || (bound && !taken) {
            return Step::Adopt;
        }
    }
    if awaits_deletion(pv) {
        return match holding {
            // Whoever took the finalizer off asked for the object to go without the agent.
            _ if terminating && !has_finalizer(pv) => Step::Nothing,
            Holding::Unknown => Step::Hold(Obstacle::Unreadable),
            Holding::Gone => Step::Retire,
            Holding::Present(record) if record.pv_uid != pv.metadata.uid && terminating => {
                Step::DropFinalizer
            }
            Holding::Present(record) if record.pv_uid != pv.metadata.uid => {
                Step::Hold(Obstacle::Stranger)
            }
            Holding::Present(_) if others.next().is_some() => Step::Hold(Obstacle::Shared),
            Holding::Present(_) => Step::Destroy,
        };
    }
    finalizer_step(pv)
}

/// What the finalizer of a PV that awaits no deletion calls for.
pub fn finalizer_step(pv: &PersistentVolume) -> Step {
    let (bound, terminating) = (
        in_phase(pv, "Bound"),
        pv.metadata.deletion_timestamp.is_some(),
    );
    // A PV that is deleted while it is not bound will never be released.
    let needs_guard = deletes(pv) && (bound || !terminating);
    match (needs_guard, has_finalizer(pv)) {
        (true, false) if bound && !terminating => Step::AddFinalizer,
        (false, true) => Step::DropFinalizer,
        _ => Step::Nothing,
    }
}

/// The claim and reclaim policy of the volume's own Bound PV, if its record says otherwise.
pub fn record_update(pv: &PersistentVolume, record: &Record) -> Option<(ClaimRef, String)> {
    let (claim, policy) = (claim_ref(pv)?, reclaim_policy(pv)?.to_owned());
    let own = in_phase(pv, "Bound")
        && record.pv_uid == pv.metadata.uid
        && record.state == State::Complete;
    let changed = (&claim, &policy) != (&record.origin.claim, &record.origin.reclaim_policy);
    (own && (changed || record.deleted_at.is_some())).then_some((claim, policy))
}

/// The PV for a volume, reserved for its claim. It is made from the disk's record alone.
pub fn build(
    LocatedVolume {
        pool,
        pool_uuid,
        fs_type,
        record,
    }: &LocatedVolume,
    node: &Node,
) -> PersistentVolume {
    let origin = record.origin.clone();
    let on_this_node = NodeSelectorRequirement {
        key: TOPOLOGY_LABEL.into(),
        operator: "In".into(),
        values: Some(vec![node.topology.clone()]),
    };
    let term = NodeSelectorTerm {
        match_expressions: Some(vec![on_this_node]),
        match_fields: None,
    };
    let attributes = [
        (POOL_ATTRIBUTE.into(), pool.clone()),
        (POOL_UUID_ATTRIBUTE.into(), pool_uuid.to_string()),
    ];
    let metadata = ObjectMeta {
        name: Some(record.handle.to_string()),
        labels: Some(
            [
                (TOPOLOGY_LABEL.into(), node.topology.clone()),
                (DYNAMIC_LABEL.into(), "true".into()),
            ]
            .into(),
        ),
        annotations: Some([(PROVISIONED_BY.into(), DRIVER.into())].into()),
        finalizers: (origin.reclaim_policy == "Delete").then(|| vec![FINALIZER.into()]),
        ..ObjectMeta::default()
    };
    let spec = PersistentVolumeSpec {
        capacity: Some([("storage".into(), Quantity(record.limit.bytes.to_string()))].into()),
        access_modes: Some(origin.access_modes),
        volume_mode: Some(
            if record.mode == VolumeKind::Block {
                "Block"
            } else {
                "Filesystem"
            }
            .into(),
        ),
        storage_class_name: Some(origin.class),
        persistent_volume_reclaim_policy: Some(origin.reclaim_policy),
        mount_options: Some(origin.mount_options).filter(|options| !options.is_empty()),
        claim_ref: Some(ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("PersistentVolumeClaim".into()),
            namespace: Some(origin.claim.namespace),
            name: Some(origin.claim.name),
            uid: Some(origin.claim.uid),
            ..ObjectReference::default()
        }),
        csi: Some(CSIPersistentVolumeSource {
            driver: DRIVER.into(),
            volume_handle: record.handle.to_string(),
            fs_type: fs_type.map(String::from),
            volume_attributes: Some(attributes.into()),
            ..CSIPersistentVolumeSource::default()
        }),
        node_affinity: Some(VolumeNodeAffinity {
            required: Some(NodeSelector {
                node_selector_terms: vec![term],
            }),
        }),
        ..PersistentVolumeSpec::default()
    };
    PersistentVolume {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

/// Returns the PV's reclaim policy, or Retain if it states none.
pub fn reclaim_policy_or_default(volume: &PersistentVolume) -> &str {
    volume
        .spec
        .as_ref()
        .and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref())
        .unwrap_or("Retain")
}

/// Returns the PV's phase, or Pending if it has no status yet.
pub fn phase(volume: &PersistentVolume) -> &str {
    volume
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or("Pending")
}

#[cfg(test)]
mod tests;
