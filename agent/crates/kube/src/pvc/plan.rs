//! Turns a PVC and its StorageClass into a request for a volume, or into a refusal. No I/O.

use croft_model::{
    mount_options::{Options, Unsupported},
    names::Node,
    parameters::{self, Parameters},
    quantity::{self, Bytes},
    volume::{Origin, Request, VolumeId},
};
use k8s_openapi::{
    api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::ResourceExt;

use super::{
    READ_ONLY_MANY, SHARED_MODES, is_copy, reference, requested_size, snapshot_name, source_types,
};

const ACCESS_MODES: [&str; 2] = ["ReadWriteOnce", "ReadWriteOncePod"];

/// Why a PVC can never be provisioned as it stands. The message becomes an event on the PVC.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "access mode {0} is not supported, as a volume is on one node; use ReadWriteOnce, which \
         the pods of one node can share, or a StorageClass with the parameter sharedAccess: \"true\""
    )]
    AccessMode(String),
    #[error(
        "a claim with a selector is never provisioned; \
         remove the selector, or create a PV that matches it"
    )]
    Selector,
    #[error(
        "dataSource {0} is not supported, and an empty volume will not stand in for it; \
         name a claim or a VolumeSnapshot of the same namespace, or remove the dataSource"
    )]
    DataSource(String),
    #[error(
        "its source, claim {0}, is newer than this claim and may not be the one meant; \
         create the clone again"
    )]
    NewerSource(String),
    #[error("a clone of {wanted} would be smaller than its source; ask for at least {least}")]
    Smaller { wanted: Bytes, least: Bytes },
    #[error(
        "a clone is of the same kind as its source, which is {source_kind}, and this claim asks \
         for {wanted}; use the source's volumeMode and class"
    )]
    OtherKind {
        source_kind: &'static str,
        wanted: &'static str,
    },
    #[error("VolumeAttributesClass {0}")]
    AttributesClass(String),
    #[error("the requested size {0}")]
    Size(quantity::Error),
    #[error(transparent)]
    Parameter(#[from] parameters::Invalid),
    #[error("StorageClass {0}")]
    MountOption(Unsupported),
}

// `#[from]` would make these two the error's source, which a message would then print a second time.
impl From<quantity::Error> for Refusal {
    fn from(error: quantity::Error) -> Self {
        Self::Size(error)
    }
}

impl From<Unsupported> for Refusal {
    fn from(error: Unsupported) -> Self {
        Self::MountOption(error)
    }
}

/// Returns the pools that the StorageClass allows, as indexes into `pools`, and the volume to make.
pub fn plan(
    handle: &VolumeId,
    pvc: &PersistentVolumeClaim,
    class: &StorageClass,
    node: &Node,
    pools: &[&str],
) -> Result<(Vec<usize>, Request), Refusal> {
    let spec = pvc.spec.clone().unwrap_or_default();
    let access_modes = spec.access_modes.unwrap_or_default();
    // Velero's data mover can ask for this, to read a snapshot.
    let is_read_only_restore = snapshot_name(pvc).is_some() && access_modes == [READ_ONLY_MANY];
    for mode in &access_modes {
        if !is_read_only_restore {
            require_access_mode(mode, class)?;
        }
    }
    // Some charts write `selector: {}`, which asks for nothing.
    if spec
        .selector
        .is_some_and(|selector| !selects_everything(&selector))
    {
        return Err(Refusal::Selector);
    }
    if let Some(source) = source_types(pvc).next()
        && !is_copy(pvc)
    {
        return Err(Refusal::DataSource(source.kind.into()));
    }

    let parameters = Parameters::of(class, pools)?;
    let mount_options = class.mount_options.clone().unwrap_or_default();
    Options::parse(&mount_options, false)?;
    let size = requested_size(pvc).parse()?;

    let origin = Origin {
        claim: reference(pvc),
        class: class.name_any(),
        node: node.name.clone(),
        access_modes,
        reclaim_policy: class.reclaim_policy.as_deref().unwrap_or("Delete").into(),
        mount_options,
    };
    let is_block = spec.volume_mode.as_deref() == Some("Block");
    let request = parameters.request(handle.clone(), size, is_block, origin);
    Ok((parameters.pools, request))
}

/// Fails unless volumes of this StorageClass can have the access mode.
pub fn require_access_mode(mode: &str, class: &StorageClass) -> Result<(), Refusal> {
    let is_shared = SHARED_MODES.contains(&mode) && parameters::has_shared_access(class);
    if !ACCESS_MODES.contains(&mode) && !is_shared {
        return Err(Refusal::AccessMode(mode.into()));
    }
    Ok(())
}

fn selects_everything(selector: &LabelSelector) -> bool {
    let mut labels = selector.match_labels.iter().flatten();
    let mut expressions = selector.match_expressions.iter().flatten();
    labels.next().is_none() && expressions.next().is_none()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{claim, class, id, node};

    fn refusal(pvc_spec: &Value, class_patch: &Value) -> String {
        let pvc = claim(&json!({ "spec": pvc_spec }));
        let planned = plan(&id(), &pvc, &class(class_patch), &node(), &["default"]);
        planned.unwrap_err().to_string()
    }

    #[rstest]
    #[case(json!({"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}), "ReadWriteMany")]
    #[case(json!({"accessModes": ["ReadOnlyMany"]}), "ReadOnlyMany")]
    #[case(json!({"selector": {"matchLabels": {"a": "b"}}}), "selector")]
    #[case(
        json!({"dataSourceRef": {"kind": "PersistentVolumeClaim", "name": "x", "namespace": "y"}}),
        "same namespace"
    )]
    #[case(
        json!({"dataSourceRef": {
            "apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "x",
            "namespace": "y",
        }}),
        "same namespace"
    )]
    #[case(json!({"accessModes": ["ReadWriteMany"]}), "sharedAccess")]
    #[case(json!({"resources": {"requests": {"storage": "100E"}}}), "size 100E is too large")]
    fn a_refused_pvc_is_told_the_cause(#[case] spec: Value, #[case] words: &str) {
        let message = refusal(&spec, &json!({}));
        assert!(message.contains(words), "{message}");
    }

    #[rstest]
    #[case(
        json!({"parameters": {"pol": "x"}}),
        "\"pol\"; the valid parameters are bytesPerInode, csi.storage.k8s.io/fstype, gid, \
         isolation, keepDeletedFor, maxPause, mode, placement, pool, sectorSize, sharedAccess, uid"
    )]
    #[case(json!({"parameters": {"pool": "x"}}), "no pool \"x\"")]
    #[case(json!({"parameters": {"bytesPerInode": "0"}}), "at least 512")]
    #[case(json!({"parameters": {"sharedAccess": "yes"}}), "use \"true\" or")]
    #[case(json!({"mountOptions": ["noatime", "discard"]}), "\"discard\"")]
    fn a_refused_class_is_told_the_cause(#[case] class_patch: Value, #[case] words: &str) {
        let message = refusal(&json!({}), &class_patch);
        assert!(message.contains(words), "{message}");
    }

    #[rstest]
    #[case(json!({}))]
    #[case(json!({"matchLabels": {}, "matchExpressions": []}))]
    fn an_empty_selector_asks_for_nothing(#[case] selector: Value) {
        let mut pvc = claim(&json!({}));
        pvc.spec.as_mut().unwrap().selector = Some(serde_json::from_value(selector).unwrap());
        plan(&id(), &pvc, &class(&json!({})), &node(), &["default"]).unwrap();
    }

    /// `expected` holds the index of the pool, and the bytes for each inode.
    #[rstest]
    #[case::the_only_one(&["ssd"], json!({}), Some((0, 2048)))]
    #[case::the_default(&["ssd", "default"], json!({}), Some((1, 2048)))]
    #[case::named(
        &["ssd", "default"], json!({"pool": "ssd", "bytesPerInode": "1Mi"}), Some((0, 1 << 20))
    )]
    #[case::never_a_guess(&["ssd", "hdd"], json!({}), None)]
    fn chooses_a_pool(
        #[case] pools: &[&str],
        #[case] parameters: Value,
        #[case] expected: Option<(usize, u64)>,
    ) {
        let class = class(&json!({ "parameters": parameters }));
        let planned = plan(&id(), &claim(&json!({})), &class, &node(), pools).ok();
        let chosen = planned.map(|(allowed, request)| (allowed[0], request.bytes_per_inode.0));
        assert_eq!(chosen, expected);
    }

    #[rstest]
    #[case(Options::parse(&["discard".into()], false).unwrap_err().into())]
    #[case("9Ei".parse::<Bytes>().unwrap_err().into())]
    #[case(parameters::Invalid::Key("x".into()).into())]
    fn an_event_gives_the_cause_once(#[case] refusal: Refusal) {
        let message = refusal.to_string();
        assert_eq!(format!("{:#}", anyhow::Error::from(refusal)), message);
    }
}
