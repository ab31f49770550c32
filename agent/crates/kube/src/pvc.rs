//! What a claim asks for, and whether croft can give it. No I/O.

pub mod resize;

use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use croft_model::{
    mount_options::{Options, Unsupported},
    names::{DRIVER, Node},
    parameters::{self, Parameters},
    quantity::{self, Bytes},
    volume::{ClaimRef, Origin, Request, VolumeId},
};

pub const HANDLE_PREFIX: &str = "pvc-";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Keeps a claim while it is being cloned. Every CSI provisioner uses this name.
pub const CLONE_FINALIZER: &str = "provisioner.storage.kubernetes.io/cloning-protection";
const PROVISIONER: [&str; 2] = [
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
];
/// Kubernetes still lets this override `storageClassName`.
const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// Why a claim can never be provisioned as it stands.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "access mode {0} is not supported, as a volume is on one node; use ReadWriteOnce or ReadWriteOncePod"
    )]
    AccessMode(String),
    #[error(
        "a claim with a selector is never provisioned; remove the selector, or create a PV that matches it"
    )]
    Selector,
    #[error(
        "dataSource {0} is not supported, and an empty volume will not stand in for it; name a claim of the same \
         namespace to clone, or remove the dataSource"
    )]
    DataSource(String),
    #[error(
        "its source, claim {0}, is newer than this claim and may not be the one meant; create the clone again"
    )]
    NewerSource(String),
    #[error("a clone of {wanted} would be smaller than its source; ask for at least {least}")]
    Smaller { wanted: Bytes, least: Bytes },
    #[error(
        "a clone is of the same kind as its source, which is {source_kind}, and this claim asks for {wanted}; \
         use the source's volumeMode and class"
    )]
    OtherKind {
        source_kind: &'static str,
        wanted: &'static str,
    },
    #[error("volumeAttributesClassName {0} is not supported; remove it")]
    AttributesClass(String),
    #[error("the requested size {0}")]
    Size(#[from] quantity::Error),
    #[error(transparent)]
    Parameter(#[from] parameters::Invalid),
    #[error("StorageClass {0}")]
    MountOption(#[from] Unsupported),
}

pub fn reference(claim: &PersistentVolumeClaim) -> ClaimRef {
    ClaimRef {
        namespace: claim.namespace().unwrap_or_default(),
        name: claim.name_any(),
        uid: claim.uid().unwrap_or_default(),
    }
}

/// The handle of the volume that is made for the claim.
pub fn handle(claim: &PersistentVolumeClaim) -> Option<VolumeId> {
    VolumeId::new(&format!("{HANDLE_PREFIX}{}", claim.uid()?)).ok()
}

pub fn volume_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim
        .spec
        .as_ref()?
        .volume_name
        .as_deref()
        .filter(|name| !name.is_empty())
}

pub fn class_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    let name = claim.annotations().get(LEGACY_CLASS).or(claim
        .spec
        .as_ref()?
        .storage_class_name
        .as_ref());
    name.map(String::as_str).filter(|name| !name.is_empty())
}

/// The size as the claim spells it.
pub fn requested_size(claim: &PersistentVolumeClaim) -> &str {
    let requests = claim
        .spec
        .as_ref()
        .and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
    requests
        .and_then(|requests| requests.get("storage"))
        .map_or("", |size| &size.0)
}

/// The API group and kind of each data source. The two fields mirror each other only some of the time.
fn sources(spec: &PersistentVolumeClaimSpec) -> impl Iterator<Item = (&str, &str)> {
    let plain = spec
        .data_source
        .iter()
        .map(|source| (&source.api_group, &source.kind));
    let all = plain.chain(
        spec.data_source_ref
            .iter()
            .map(|source| (&source.api_group, &source.kind)),
    );
    all.map(|(group, kind)| (group.as_deref().unwrap_or_default(), kind.as_str()))
}

/// The claim of its own namespace that it is to be a clone of.
pub fn source_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    let spec = claim
        .spec
        .as_ref()
        .filter(|spec| sources(spec).all(|source| source == ("", "PersistentVolumeClaim")))?;
    match &spec.data_source_ref {
        Some(source) => {
            let is_here = |namespace: &String| {
                namespace.is_empty() || Some(namespace) == claim.metadata.namespace.as_ref()
            };
            source
                .namespace
                .as_ref()
                .is_none_or(is_here)
                .then_some(&source.name)
        }
        None => Some(&spec.data_source.as_ref()?.name),
    }
}

/// Whether it is a clone that has no volume yet. Until it has a node, it names no provisioner.
pub fn is_waiting_clone(claim: &PersistentVolumeClaim) -> bool {
    source_name(claim).is_some()
        && provisioner(claim).is_none_or(|name| name == DRIVER)
        && is_pending(claim)
}

pub fn has_clone_finalizer(claim: &PersistentVolumeClaim) -> bool {
    claim
        .finalizers()
        .iter()
        .any(|name| name == CLONE_FINALIZER)
}

/// Whether it is croft's, and was placed on this node.
pub fn was_provisioned_on(claim: &PersistentVolumeClaim, node: &Node) -> bool {
    is_assigned_to(claim, node) && provisioner(claim) == Some(DRIVER)
}

pub fn is_assigned_to(claim: &PersistentVolumeClaim, node: &Node) -> bool {
    claim.annotations().get(SELECTED_NODE) == Some(&node.name)
}

/// Whether the claim is waiting for this node to provision it.
pub fn waits_for_node(claim: &PersistentVolumeClaim, node: &Node) -> bool {
    is_assigned_to(claim, node) && waits(claim)
}

/// Whether the claim is waiting for croft with no node: its class binds immediately, or it was handed back.
pub fn waits_without_node(claim: &PersistentVolumeClaim) -> bool {
    !claim.annotations().contains_key(SELECTED_NODE) && waits(claim)
}

fn waits(claim: &PersistentVolumeClaim) -> bool {
    let for_populator = |source| {
        !matches!(
            source,
            ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
        )
    };
    provisioner(claim) == Some(DRIVER)
        && is_pending(claim)
        && !claim.spec.iter().flat_map(sources).any(for_populator)
}

fn provisioner(claim: &PersistentVolumeClaim) -> Option<&str> {
    PROVISIONER
        .iter()
        .find_map(|key| claim.annotations().get(*key))
        .map(String::as_str)
}

fn is_pending(claim: &PersistentVolumeClaim) -> bool {
    volume_name(claim).is_none() && claim.metadata.deletion_timestamp.is_none()
}

/// Whether a bound claim asks for more than it has, or has a resize of ours left unfinished.
pub fn needs_expansion(claim: &PersistentVolumeClaim) -> bool {
    let Some(status) = claim
        .status
        .as_ref()
        .filter(|status| status.phase.as_deref() == Some("Bound"))
    else {
        return false;
    };
    let capacity = status
        .capacity
        .as_ref()
        .and_then(|capacity| capacity.get("storage")?.0.parse::<Bytes>().ok());
    let exceeds = |capacity| {
        requested_size(claim)
            .parse()
            .map_or(true, |requested: Bytes| requested > capacity)
    };
    capacity.is_some_and(exceeds)
        || resize_state(claim).is_some_and(|state| state.starts_with("Controller"))
}

pub fn resize_state(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim
        .status
        .as_ref()?
        .allocated_resource_statuses
        .as_ref()?
        .get("storage")
        .map(String::as_str)
}

/// Returns the indexes in `pools` of the pools to choose from, and the volume to make.
pub fn plan(
    handle: &VolumeId,
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
    node: &Node,
    pools: &[&str],
) -> Result<(Vec<usize>, Request), Refusal> {
    let spec = claim.spec.clone().unwrap_or_default();
    let access_modes = spec.access_modes.clone().unwrap_or_default();
    if let Some(mode) = access_modes
        .iter()
        .find(|mode| !matches!(mode.as_str(), "ReadWriteOnce" | "ReadWriteOncePod"))
    {
        return Err(Refusal::AccessMode(mode.clone()));
    }
    if spec.selector.is_some() {
        return Err(Refusal::Selector);
    }
    if let Some((_, kind)) = sources(&spec)
        .next()
        .filter(|_| source_name(claim).is_none())
    {
        return Err(Refusal::DataSource(kind.into()));
    }
    if let Some(name) = spec
        .volume_attributes_class_name
        .filter(|name| !name.is_empty())
    {
        return Err(Refusal::AttributesClass(name));
    }

    let parameters = Parameters::of(class, pools)?;
    let mount_options = class.mount_options.clone().unwrap_or_default();
    Options::parse(&mount_options, false)?;

    let origin = Origin {
        claim: reference(claim),
        class: class.name_any(),
        node: node.name.clone(),
        access_modes,
        reclaim_policy: class
            .reclaim_policy
            .clone()
            .unwrap_or_else(|| "Delete".into()),
        mount_options,
    };
    let block = spec.volume_mode.as_deref() == Some("Block");
    let request = parameters.request(
        handle.clone(),
        requested_size(claim).parse()?,
        block,
        origin,
    );
    Ok((parameters.pools, request))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{TIME, claim, class, id, node};

    #[rstest]
    #[case::ordinary(json!({}), true)]
    #[case::other_node(json!({"metadata": {"annotations": {SELECTED_NODE: "node2"}}}), false)]
    #[case::no_node(json!({"metadata": {"annotations": {SELECTED_NODE: null}}}), false)]
    #[case::beta_only(json!({"metadata": {"annotations": {PROVISIONER[0]: null, PROVISIONER[1]: DRIVER}}}), true)]
    #[case::beta_outranked(json!({"metadata": {"annotations": {PROVISIONER[0]: "x", PROVISIONER[1]: DRIVER}}}), false)]
    #[case::terminating(json!({"metadata": {"deletionTimestamp": TIME}}), false)]
    #[case::pre_bound(json!({"spec": {"volumeName": "x"}}), false)]
    #[case::populator(json!({"spec": {"dataSourceRef": {"apiGroup": "x.io", "kind": "Seed", "name": "x"}}}), false)]
    #[case::clone(json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "x"}}}), true)]
    fn takes_only_claims_placed_here(#[case] patch: Value, #[case] expected: bool) {
        assert_eq!(waits_for_node(&claim(&patch), &node()), expected);
    }

    #[rstest]
    #[case(json!({"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}), json!({}), "ReadWriteMany")]
    #[case(json!({"accessModes": ["ReadOnlyMany"]}), json!({}), "ReadOnlyMany")]
    #[case(json!({"selector": {"matchLabels": {"a": "b"}}}), json!({}), "selector")]
    #[case(json!({"dataSourceRef": {"kind": "PersistentVolumeClaim", "name": "x", "namespace": "y"}}), json!({}), "same namespace")]
    #[case(json!({"dataSource": {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "x"}}), json!({}), "VolumeSnapshot is not")]
    #[case(json!({"volumeAttributesClassName": "gold"}), json!({}), "gold")]
    #[case(json!({"resources": {"requests": {"storage": "100E"}}}), json!({}), "size 100E is too large")]
    #[case(json!({}), json!({"parameters": {"pol": "x"}}), "\"pol\"; the valid parameters are bytesPerInode, gid, isolation, keepDeletedFor, mode, pool, uid")]
    #[case(json!({}), json!({"parameters": {"pool": "x"}}), "no pool \"x\"")]
    #[case(json!({}), json!({"parameters": {"bytesPerInode": "0"}}), "at least 512")]
    #[case(json!({}), json!({"mountOptions": ["noatime", "discard"]}), "\"discard\"")]
    fn a_refusal_names_its_cause(
        #[case] spec: Value,
        #[case] of_class: Value,
        #[case] words: &str,
    ) {
        let refusal = plan(
            &id(),
            &claim(&json!({ "spec": spec })),
            &class(&of_class),
            &node(),
            &["default"],
        )
        .unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }

    #[rstest]
    #[case::the_only_one(&["ssd"], json!({}), Some((0, 2048)))]
    #[case::the_default(&["ssd", "default"], json!({}), Some((1, 2048)))]
    #[case::named(&["ssd", "default"], json!({"pool": "ssd", "bytesPerInode": "1Mi"}), Some((0, 1 << 20)))]
    #[case::never_a_guess(&["ssd", "hdd"], json!({}), None)]
    fn chooses_a_pool(
        #[case] pools: &[&str],
        #[case] parameters: Value,
        #[case] expected: Option<(usize, u64)>,
    ) {
        let planned = plan(
            &id(),
            &claim(&json!({})),
            &class(&json!({ "parameters": parameters })),
            &node(),
            pools,
        );
        assert_eq!(
            planned
                .ok()
                .map(|(named, request)| (named[0], request.bytes_per_inode.0)),
            expected
        );
    }

    #[rstest]
    #[case("Bound", "2047Mi", true)]
    #[case("Bound", "2048Mi", false)]
    #[case("Bound", "3G", false)]
    #[case("Lost", "1Gi", false)]
    fn compares_sizes_by_value(
        #[case] phase: &str,
        #[case] capacity: &str,
        #[case] expected: bool,
    ) {
        assert_eq!(
            needs_expansion(&claim(
                &json!({"status": {"phase": phase, "capacity": {"storage": capacity}}})
            )),
            expected
        );
    }
}
