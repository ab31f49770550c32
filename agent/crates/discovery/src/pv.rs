//! Pure: `local` PVs, in the shape that the static provisioner gives them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use serde_json::json;

use super::{
    disk::Disk,
    plan::Phase,
    settings::{Class, Settings},
};
use croft_model::names::{DISK_IDENTITY, DYNAMIC_LABEL, PROVISIONED_BY};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
const PROVISIONER: &str = "local-volume-provisioner-";

/// What discovery needs of a `local` PV on this node.
#[derive(Clone, Debug)]
pub struct Volume {
    pub name: String,
    pub uid: String,
    pub path: PathBuf,
    pub class: String,
    pub phase: Phase,
    pub claim: Option<String>,
    /// False for one that somebody else made. It keeps its disk from being published or cleaned.
    pub ours: bool,
    pub identity: Option<String>,
    pub object: PersistentVolume,
}

impl Volume {
    pub fn new(object: PersistentVolume, node: &str, hostname: &str) -> Option<Self> {
        let spec = object.spec.as_ref()?;
        let path = spec.local.as_ref()?.path.clone().into();
        let maker = object
            .annotations()
            .get(PROVISIONED_BY)
            .and_then(|name| name.strip_prefix(PROVISIONER));
        let is_uid = |rest: &str| {
            rest.len() == 37
                && rest
                    .strip_prefix('-')
                    .is_some_and(|it| uuid::Uuid::try_parse(it).is_ok())
        };
        let ours = maker
            .and_then(|name| name.strip_prefix(node))
            .is_some_and(|rest| rest.is_empty() || is_uid(rest));
        let terms = spec
            .node_affinity
            .iter()
            .flat_map(|it| &it.required)
            .flat_map(|it| &it.node_selector_terms);
        let rules = terms.flat_map(|term| {
            term.match_expressions
                .iter()
                .chain(&term.match_fields)
                .flatten()
        });
        let mut values = rules
            .filter(|rule| rule.operator == "In")
            .flat_map(|rule| rule.values.iter().flatten());
        if !ours && !values.any(|value| value == hostname || value == node) {
            return None;
        }
        let phase = match object
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref())
        {
            _ if spec.claim_ref.is_none() => Phase::Free,
            _ if spec
                .claim_ref
                .as_ref()
                .is_some_and(|claim| claim.uid.is_none()) =>
            {
                Phase::Reserved
            }
            Some("Bound") => Phase::Bound,
            Some("Released")
                if spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete") =>
            {
                Phase::Discarded
            }
            Some("Released" | "Failed") => Phase::Retained,
            _ => Phase::Reserved,
        };
        Some(Self {
            name: object.name_any(),
            uid: object.uid()?,
            class: spec.storage_class_name.clone().unwrap_or_default(),
            claim: spec.claim_ref.as_ref().and_then(|claim| claim.uid.clone()),
            identity: object.annotations().get(DISK_IDENTITY).cloned(),
            path,
            phase,
            ours,
            object,
        })
    }
}

/// FNV-1a of the entry, the node and the class.
pub fn name(path: &Path, node: &str, class: &str) -> String {
    let bytes = path
        .file_name()
        .unwrap_or_default()
        .as_encoded_bytes()
        .iter()
        .copied();
    let bytes = bytes.chain(node.bytes()).chain(class.bytes());
    format!(
        "local-pv-{:x}",
        bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte))
            .wrapping_mul(0x0100_0193))
    )
}

/// Rounded down to the largest unit of which there are at least ten.
fn capacity(bytes: u64) -> String {
    let unit = [(30, "Gi"), (20, "Mi")]
        .into_iter()
        .find(|(shift, _)| bytes >> shift >= 10);
    unit.map_or(bytes.to_string(), |(shift, suffix)| {
        format!("{}{suffix}", bytes >> shift)
    })
}

pub fn build(
    path: &Path,
    disk: &Disk,
    (class, stored): (&Class, &StorageClass),
    node: &Node,
    settings: &Settings,
) -> Result<PersistentVolume> {
    let (node_name, uid) = (node.name_any(), node.uid().unwrap_or_default());
    let hostname = node
        .labels()
        .get(HOSTNAME)
        .with_context(|| format!("the Node has no label {HOSTNAME}"))?;
    let mut terms = vec![
        json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [hostname]}]}),
    ];
    terms.extend(class.selector.iter().map(|term| json!(term)));
    let mut labels = node.labels().clone();
    labels.retain(|key, _| settings.node_labels.contains(key));
    labels.extend(settings.labels.clone());
    labels.remove(DYNAMIC_LABEL);
    let suffix = if settings.node_name_only {
        String::new()
    } else {
        format!("-{uid}")
    };
    let mut annotations = json!({PROVISIONED_BY: format!("{PROVISIONER}{node_name}{suffix}"), DISK_IDENTITY: disk.identity});
    if settings.alpha_annotation {
        let affinity =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        annotations["volume.alpha.kubernetes.io/node-affinity"] = affinity.to_string().into();
    }
    let owners = settings
        .owner_reference
        .then(|| json!([{"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": uid}]));
    Ok(serde_json::from_value(json!({
        "metadata": {
            "name": name(path, &node_name, &class.name),
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": owners,
        },
        "spec": {
            "accessModes": [class.access_mode],
            "capacity": {"storage": capacity(disk.size)},
            "local": {"path": path.to_str().context("its name is not UTF-8")?, "fsType": class.fs_type},
            "mountOptions": stored.mount_options,
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
            "persistentVolumeReclaimPolicy": stored.reclaim_policy.as_deref().unwrap_or("Delete"),
            "storageClassName": class.name,
            "volumeMode": if class.block { "Block" } else { "Filesystem" },
        },
    }))?)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("/mnt/mount1", "local-pv-aaaafef5")]
    #[case("/mnt/mount2", "local-pv-79412c38")]
    fn names_are_the_static_provisioners(#[case] path: &str, #[case] expected: &str) {
        assert_eq!(name(path.as_ref(), "test-node", "sc1"), expected);
    }

    #[rstest]
    #[case((11 << 30) - 1, "10Gi")]
    #[case((10 << 30) - 1, "10239Mi")]
    #[case((10 << 20) - 1, "10485759")]
    fn capacity_is_rounded_down(#[case] bytes: u64, #[case] expected: &str) {
        assert_eq!(capacity(bytes), expected);
    }

    fn built(keys: &[(&str, &str)], stored: serde_json::Value) -> serde_json::Value {
        let settings = Settings::parse(
            &keys
                .iter()
                .map(|(key, text)| ((*key).into(), (*text).into()))
                .collect(),
        );
        let (settings, stored) = (settings.unwrap(), serde_json::from_value(stored).unwrap());
        let labels = json!({HOSTNAME: "host", "zone": "a", "rack": "7", "other": "x"});
        let node = serde_json::from_value(
            json!({"metadata": {"name": "test-node", "uid": "u", "labels": labels}}),
        );
        let disk = Disk {
            identity: "device d".into(),
            size: 20 << 30,
            ..Disk::default()
        };
        json!(
            build(
                "/h/mount1".as_ref(),
                &disk,
                (&settings.classes[0], &stored),
                &node.unwrap(),
                &settings
            )
            .unwrap()
        )
    }

    fn term(key: &str, value: &str) -> serde_json::Value {
        json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]})
    }

    #[test]
    fn a_plain_volume_has_the_static_provisioners_shape() {
        let volume = built(
            &[("storageClassMap", "sc1: {hostDir: /h, mountDir: /m}")],
            json!({}),
        );
        let annotations = json!({PROVISIONED_BY: "local-volume-provisioner-test-node-u", DISK_IDENTITY: "device d"});
        assert_eq!(
            volume["metadata"],
            json!({"name": "local-pv-aaaafef5", "labels": {}, "annotations": annotations})
        );
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "20Gi"},
            "local": {"path": "/h/mount1"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term(HOSTNAME, "host")]}},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": "sc1",
            "volumeMode": "Filesystem",
        });
        assert_eq!(volume["spec"], spec);
    }

    #[test]
    fn each_setting_reaches_the_volume() {
        let class = json!({"sc1": {"hostDir": "/h", "mountDir": "/m", "fsType": "xfs",
            "accessMode": "ReadWriteOncePod", "selector": [term("twin", "b")]}});
        let class = class.to_string();
        let keys = [
            ("storageClassMap", class.as_str()),
            ("nodeLabelsForPV", "[zone, rack, absent]"),
            ("labelsForPV", "rack: fixed"),
            ("useNodeNameOnly", "true"),
            ("useAlphaAPI", "true"),
            ("setPVOwnerRef", "true"),
        ];
        let volume = built(
            &keys,
            json!({"reclaimPolicy": "Retain", "mountOptions": ["noatime"]}),
        );
        let (metadata, spec) = (&volume["metadata"], &volume["spec"]);
        let terms = json!({"nodeSelectorTerms": [term(HOSTNAME, "host"), term("twin", "b")]});
        assert_eq!(metadata["labels"], json!({"zone": "a", "rack": "fixed"}));
        assert_eq!(
            metadata["annotations"][PROVISIONED_BY],
            "local-volume-provisioner-test-node"
        );
        assert_eq!(
            metadata["annotations"]["volume.alpha.kubernetes.io/node-affinity"],
            json!({"requiredDuringSchedulingIgnoredDuringExecution": terms}).to_string()
        );
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "test-node", "uid": "u"});
        assert_eq!(
            (
                &metadata["ownerReferences"],
                &spec["nodeAffinity"]["required"]
            ),
            (&json!([owner]), &terms)
        );
        let rest = [
            "/accessModes/0",
            "/local/fsType",
            "/mountOptions/0",
            "/persistentVolumeReclaimPolicy",
        ];
        let rest = rest.map(|field| {
            spec.pointer(field)
                .and_then(|value| value.as_str())
                .unwrap_or_default()
        });
        assert_eq!(rest, ["ReadWriteOncePod", "xfs", "noatime", "Retain"]);
    }

    #[rstest]
    #[case("n", "elsewhere", Some(true))]
    #[case("n-0b1e5c52-7f0c-4d0e-9d57-3a1f6a2a9c11", "host", Some(true))]
    #[case("n-2-0b1e5c52-7f0c-4d0e-9d57-3a1f6a2a9c11", "elsewhere", None)]
    #[case("n2", "host", Some(false))]
    fn ownership_ignores_the_nodes_uid(
        #[case] maker: &str,
        #[case] host: &str,
        #[case] ours: Option<bool>,
    ) {
        let terms =
            json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [host]}]}]);
        let object = json!({
            "metadata": {"uid": "u", "annotations": {PROVISIONED_BY: format!("{PROVISIONER}{maker}")}},
            "spec": {"local": {"path": "/a"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}},
        });
        assert_eq!(
            Volume::new(serde_json::from_value(object).unwrap(), "n", "host")
                .map(|volume| volume.ours),
            ours
        );
    }
}
