//! Reads what a PVC asks for, and what it waits for. No I/O.

pub mod deleted_source;
pub mod modify;
mod plan;
pub mod resize;

use croft_model::{
    names::{DRIVER, KEEP_DELETED_FOR, Node},
    quantity::Bytes,
    volume::{ClaimRef, VolumeId},
};
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use serde_json::Value;

pub use self::plan::{Refusal, plan, require_access_mode};
use crate::finalizer;

/// A provisioned volume's handle is this prefix and its PVC's UID.
pub const HANDLE_PREFIX: &str = "pvc-";
/// The access mode that a restore can have in any StorageClass.
pub const READ_ONLY_MANY: &str = "ReadOnlyMany";
/// The access modes of `sharedAccess`. The pods of such a volume all run on its one node.
pub const SHARED_MODES: [&str; 2] = ["ReadWriteMany", READ_ONLY_MANY];

/// The annotation in which the scheduler names the node for a PVC.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The finalizer that keeps a PVC while it is being cloned. Every CSI provisioner uses this name.
pub const CLONE_FINALIZER: &str = "provisioner.storage.kubernetes.io/cloning-protection";

/// The field managers behind which an agent can be. An agent sends no name, which the API server
/// records as `unknown`, and the server makes up the last two for fields whose manager it has lost.
/// The admission policy has the same list.
const UNTRUSTED_MANAGERS: [&str; 4] = ["", "unknown", "before-first-apply", "ancient-changes"];

/// The annotation in which Kubernetes names a PVC's provisioner, and its older spelling.
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const BETA_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";
/// An old annotation, which Kubernetes still lets override `storageClassName`.
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// The type of object that a PVC's data comes from.
#[derive(PartialEq)]
struct SourceType<'a> {
    api_group: &'a str,
    kind: &'a str,
}

const PVC_SOURCE: SourceType = SourceType {
    api_group: "",
    kind: "PersistentVolumeClaim",
};
const SNAPSHOT_SOURCE: SourceType = SourceType {
    api_group: "snapshot.storage.k8s.io",
    kind: "VolumeSnapshot",
};

/// Returns the PVC's namespace, name and UID.
pub fn reference(pvc: &PersistentVolumeClaim) -> ClaimRef {
    ClaimRef {
        namespace: pvc.namespace().unwrap_or_default(),
        name: pvc.name_any(),
        uid: pvc.uid().unwrap_or_default(),
    }
}

/// Returns the handle of the volume that croft would provision for the PVC.
pub fn handle(pvc: &PersistentVolumeClaim) -> Option<VolumeId> {
    VolumeId::new(&format!("{HANDLE_PREFIX}{}", pvc.uid()?)).ok()
}

/// Returns the name of the PV that the PVC is bound to, or asks for.
pub fn volume_name(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let name = pvc.spec.as_ref()?.volume_name.as_deref();
    name.filter(|name| !name.is_empty())
}

/// Returns the name of the PVC's StorageClass.
pub fn class_name(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let in_spec = pvc.spec.as_ref()?.storage_class_name.as_ref();
    let name = pvc.annotations().get(BETA_CLASS).or(in_spec)?;
    Some(name.as_str()).filter(|name| !name.is_empty())
}

/// Returns the name of the VolumeAttributesClass that the PVC asks for.
pub fn attributes_class(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let name = pvc.spec.as_ref()?.volume_attributes_class_name.as_deref();
    name.filter(|name| !name.is_empty())
}

/// Returns the PVC's annotation that sets `keepDeletedFor`.
pub fn keep_deleted_for(pvc: &PersistentVolumeClaim) -> Option<&str> {
    pvc.annotations().get(KEEP_DELETED_FOR).map(String::as_str)
}

/// Returns the requested size as the PVC spells it, or an empty string if it has none.
pub fn requested_size(pvc: &PersistentVolumeClaim) -> &str {
    let resources = pvc.spec.as_ref().and_then(|spec| spec.resources.as_ref());
    let size = resources.and_then(|resources| resources.requests.as_ref()?.get("storage"));
    size.map_or("", |size| &size.0)
}

/// Returns the name of the PVC that this one is a clone of, if that is in the same namespace.
pub fn source_name(pvc: &PersistentVolumeClaim) -> Option<&str> {
    name_of_source(pvc, &PVC_SOURCE)
}

/// Returns the name of the VolumeSnapshot that the PVC restores, if that is in the same namespace.
pub fn snapshot_name(pvc: &PersistentVolumeClaim) -> Option<&str> {
    name_of_source(pvc, &SNAPSHOT_SOURCE)
}

/// Returns true for a clone or a restore, whose data comes from another volume or a snapshot.
pub fn is_copy(pvc: &PersistentVolumeClaim) -> bool {
    source_name(pvc).is_some() || snapshot_name(pvc).is_some()
}

fn name_of_source<'a>(pvc: &'a PersistentVolumeClaim, wanted: &SourceType) -> Option<&'a str> {
    if source_types(pvc).any(|source| source != *wanted) {
        return None;
    }
    let spec = pvc.spec.as_ref()?;
    let Some(source) = &spec.data_source_ref else {
        return Some(&spec.data_source.as_ref()?.name);
    };
    let namespace = source.namespace.as_deref().unwrap_or_default();
    let is_local = namespace.is_empty() || Some(namespace) == pvc.metadata.namespace.as_deref();
    is_local.then_some(&source.name)
}

/// Returns the types in `dataSource` and `dataSourceRef`, which do not always mirror each other.
fn source_types(pvc: &PersistentVolumeClaim) -> impl Iterator<Item = SourceType<'_>> {
    let spec = pvc.spec.as_ref();
    let data_source = spec.and_then(|spec| spec.data_source.as_ref());
    let data_source_ref = spec.and_then(|spec| spec.data_source_ref.as_ref());
    let sources = [
        data_source.map(|source| (&source.api_group, &source.kind)),
        data_source_ref.map(|source| (&source.api_group, &source.kind)),
    ];
    sources
        .into_iter()
        .flatten()
        .map(|(group, kind)| SourceType {
            api_group: group.as_deref().unwrap_or_default(),
            kind,
        })
}

/// Returns true for a clone or a restore that has no volume yet, and that may be croft's. Until a
/// PVC has a node, it names no provisioner.
pub fn is_waiting_copy(pvc: &PersistentVolumeClaim) -> bool {
    is_copy(pvc) && provisioner(pvc).is_none_or(|name| name == DRIVER) && is_pending(pvc)
}

/// Like [`is_waiting_copy`], for a clone alone.
pub fn is_waiting_clone(pvc: &PersistentVolumeClaim) -> bool {
    source_name(pvc).is_some() && is_waiting_copy(pvc)
}

/// Returns true if the clone's data source has the namespace and the name of `source`.
pub fn names_as_source(clone: &PersistentVolumeClaim, source: &ClaimRef) -> bool {
    source_name(clone) == Some(&source.name)
        && clone.metadata.namespace.as_ref() == Some(&source.namespace)
}

/// Returns the PVC's phase, such as `Bound`.
pub fn phase(pvc: &PersistentVolumeClaim) -> Option<&str> {
    pvc.status.as_ref()?.phase.as_deref()
}

/// Returns true if whoever wrote the PVC's spec also selected its node, as a volume populator does.
/// A scheduler's choice can be overruled, since it then chooses again. This needs `managedFields`.
pub fn has_node_from_author(pvc: &PersistentVolumeClaim) -> bool {
    let entries = pvc.managed_fields().iter();
    let mut owned_fields = entries.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0));
    owned_fields.any(|fields| owns_selected_node(fields) && !fields["f:spec"].is_null())
}

/// Returns true if someone other than an agent has selected the PVC's node: a scheduler, or its
/// author. The admission policy keeps an agent from making it look so. This needs `managedFields`.
pub fn has_trusted_node(pvc: &PersistentVolumeClaim) -> bool {
    pvc.managed_fields().iter().any(|entry| {
        let manager = entry.manager.as_deref().unwrap_or_default();
        let fields = entry.fields_v1.as_ref();
        !UNTRUSTED_MANAGERS.contains(&manager)
            && fields.is_some_and(|fields| owns_selected_node(&fields.0))
    })
}

fn owns_selected_node(fields: &Value) -> bool {
    !fields["f:metadata"]["f:annotations"][format!("f:{SELECTED_NODE}")].is_null()
}

/// Returns the name of the node that was selected for the PVC.
pub fn selected_node(pvc: &PersistentVolumeClaim) -> Option<&str> {
    pvc.annotations().get(SELECTED_NODE).map(String::as_str)
}

/// Returns true if the PVC is protected as the source of a clone.
pub fn has_clone_finalizer(pvc: &PersistentVolumeClaim) -> bool {
    finalizer::has(pvc, CLONE_FINALIZER)
}

/// Returns true if the PVC is croft's, and was assigned to this node.
pub fn was_provisioned_on(pvc: &PersistentVolumeClaim, node: &Node) -> bool {
    is_assigned_to(pvc, node) && provisioner(pvc) == Some(DRIVER)
}

/// Returns true if this is the PVC's selected node.
pub fn is_assigned_to(pvc: &PersistentVolumeClaim, node: &Node) -> bool {
    selected_node(pvc) == Some(&node.name)
}

/// Returns true if the PVC waits for this node to provision it.
pub fn waits_for_node(pvc: &PersistentVolumeClaim, node: &Node) -> bool {
    is_assigned_to(pvc, node) && waits_for_croft(pvc)
}

/// Returns true if the PVC waits for croft and has no selected node: its StorageClass binds
/// immediately, or a node handed it back.
pub fn waits_without_node(pvc: &PersistentVolumeClaim) -> bool {
    !pvc.annotations().contains_key(SELECTED_NODE) && waits_for_croft(pvc)
}

/// Returns true if the PVC waits for croft to provision it, on whichever node.
pub fn waits_for_croft(pvc: &PersistentVolumeClaim) -> bool {
    // A PVC with any other type of source is a volume populator's to bind.
    provisioner(pvc) == Some(DRIVER)
        && is_pending(pvc)
        && source_types(pvc).all(|source| source == PVC_SOURCE || source == SNAPSHOT_SOURCE)
}

/// Returns the provisioner that Kubernetes has asked to serve the PVC.
pub fn provisioner(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let annotations = pvc.annotations();
    let name = annotations
        .get(PROVISIONER)
        .or(annotations.get(BETA_PROVISIONER));
    name.map(String::as_str)
}

fn is_pending(pvc: &PersistentVolumeClaim) -> bool {
    volume_name(pvc).is_none() && pvc.metadata.deletion_timestamp.is_none()
}

fn is_bound(pvc: &PersistentVolumeClaim) -> bool {
    phase(pvc) == Some("Bound")
}

fn conditions(
    pvc: &PersistentVolumeClaim,
) -> impl Iterator<Item = &PersistentVolumeClaimCondition> {
    let status = pvc.status.iter();
    status.flat_map(|status| status.conditions.iter().flatten())
}

fn new_condition(kind: &str, message: Option<String>, now: Time) -> PersistentVolumeClaimCondition {
    PersistentVolumeClaimCondition {
        type_: kind.into(),
        status: "True".into(),
        message,
        last_transition_time: Some(now),
        ..PersistentVolumeClaimCondition::default()
    }
}

/// Returns true if a bound PVC requests more than it has, or shows an unfinished resize.
pub fn needs_expansion(pvc: &PersistentVolumeClaim) -> bool {
    if !is_bound(pvc) {
        return false;
    }
    let requests_more = match (capacity(pvc), requested_size(pvc).parse::<Bytes>()) {
        (None, _) => false,
        (Some(capacity), Ok(requested)) => requested > capacity,
        // The resize is attempted, so that the PVC is told why its request is invalid.
        (Some(_), Err(_)) => true,
    };
    requests_more || resize_state(pvc).is_some_and(|state| state.starts_with("Controller"))
}

/// Returns the state of the PVC's resize, such as `ControllerResizeInProgress`.
pub fn resize_state(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let states = pvc.status.as_ref()?.allocated_resource_statuses.as_ref()?;
    states.get("storage").map(String::as_str)
}

fn capacity(pvc: &PersistentVolumeClaim) -> Option<Bytes> {
    let capacity = pvc.status.as_ref()?.capacity.as_ref()?;
    capacity.get("storage")?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{TIME, claim, node};

    fn annotations(annotations: Value) -> Value {
        json!({"metadata": {"annotations": annotations}})
    }

    #[rstest]
    #[case("kube-scheduler", SELECTED_NODE, true)]
    #[case("kubectl-create", "example.com/other", false)]
    #[case("unknown", SELECTED_NODE, false)]
    #[case("before-first-apply", SELECTED_NODE, false)]
    fn only_a_named_manager_of_the_annotation_is_trusted(
        #[case] manager: &str,
        #[case] annotation: &str,
        #[case] expected: bool,
    ) {
        let fields =
            json!({ "f:metadata": { "f:annotations": { format!("f:{annotation}"): {} } } });
        let entries = json!([{ "manager": manager, "fieldsV1": fields }]);
        let pvc = claim(&json!({ "metadata": { "managedFields": entries } }));
        assert_eq!(has_trusted_node(&pvc), expected);
    }

    #[rstest]
    #[case::ordinary(json!({}), true)]
    #[case::other_node(annotations(json!({SELECTED_NODE: "node2"})), false)]
    #[case::no_node(annotations(json!({SELECTED_NODE: null})), false)]
    #[case::beta_only(annotations(json!({PROVISIONER: null, BETA_PROVISIONER: DRIVER})), true)]
    #[case::beta_outranked(annotations(json!({PROVISIONER: "x", BETA_PROVISIONER: DRIVER})), false)]
    #[case::terminating(json!({"metadata": {"deletionTimestamp": TIME}}), false)]
    #[case::pre_bound(json!({"spec": {"volumeName": "x"}}), false)]
    #[case::populator(
        json!({"spec": {"dataSourceRef": {"apiGroup": "x.io", "kind": "Seed", "name": "x"}}}),
        false
    )]
    #[case::clone(
        json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "x"}}}),
        true
    )]
    fn takes_only_pvcs_assigned_to_this_node(#[case] patch: Value, #[case] expected: bool) {
        assert_eq!(waits_for_node(&claim(&patch), &node()), expected);
    }

    /// The PVC requests 2Gi.
    #[rstest]
    #[case("Bound", "2047Mi", true)]
    #[case("Bound", "2048Mi", false)]
    #[case("Bound", "3G", false)]
    #[case("Lost", "1Gi", false)]
    fn compares_sizes_by_value(#[case] phase: &str, #[case] size: &str, #[case] expected: bool) {
        let pvc = claim(&json!({"status": {"phase": phase, "capacity": {"storage": size}}}));
        assert_eq!(needs_expansion(&pvc), expected);
    }
}
