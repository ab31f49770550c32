//! Reads and builds `local` PVs, in the shape that the static provisioner gives them. No I/O.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use croft_kube::affinity::lists_value;
use croft_model::{
    names::{DISK_IDENTITY, DYNAMIC_LABEL, PROVISIONED_BY, STATIC_PROVISIONER_PREFIX},
    quantity::Bytes,
};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeSpec, PersistentVolumeStatus},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use serde_json::{Value, json};
use uuid::{Uuid, fmt::Hyphenated};

use crate::{
    plan::Phase,
    scan::FoundDisk,
    settings::{Class, Settings},
};

/// The Node's label that a PV's node affinity selects.
pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The annotation that held node affinity before the PV had a field for it.
const ALPHA_AFFINITY_ANNOTATION: &str = "volume.alpha.kubernetes.io/node-affinity";

/// The `volumeMode` of a class's PVs.
#[derive(Clone, Copy)]
pub(crate) enum VolumeMode {
    Filesystem,
    Block,
}

impl VolumeMode {
    /// Returns the mode that a class is configured with.
    pub fn of(class: &Class) -> Self {
        if class.block {
            Self::Block
        } else {
            Self::Filesystem
        }
    }

    /// Returns the mode as Kubernetes spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Filesystem => "Filesystem",
            Self::Block => "Block",
        }
    }
}

/// A `local` PV on this node, with the facts that discovery needs about it.
#[derive(Clone, Debug)]
pub(crate) struct LocalPv {
    pub name: String,
    pub uid: String,
    /// The disk's path on the host.
    pub path: PathBuf,
    /// The StorageClass's name.
    pub class: String,
    pub phase: Phase,
    /// The UID of the PVC that the PV names.
    pub pvc_uid: Option<String>,
    /// Whether croft or the static provisioner made the PV on this node. A PV that somebody else
    /// made keeps its disk from being published or cleaned.
    pub provisioned_here: bool,
    /// The disk's identity, from the annotation that croft puts on the PVs that it makes.
    pub identity: Option<String>,
    pub object: PersistentVolume,
}

impl LocalPv {
    /// Reads a PV. Returns `None` unless it is `local`, and either was provisioned on this node or
    /// has the node's name or hostname in its node affinity.
    pub fn new(pv: PersistentVolume, node_name: &str, hostname: &str) -> Option<Self> {
        let spec = pv.spec.as_ref()?;
        let local = spec.local.as_ref()?;

        let provisioned_here = was_provisioned_on(&pv, node_name);
        let is_on_node =
            provisioned_here || lists_value(&pv, hostname) || lists_value(&pv, node_name);
        if !is_on_node {
            return None;
        }

        Some(Self {
            name: pv.name_any(),
            uid: pv.uid()?,
            path: PathBuf::from(&local.path),
            class: spec.storage_class_name.clone().unwrap_or_default(),
            phase: phase(spec, pv.status.as_ref()),
            pvc_uid: spec.claim_ref.as_ref().and_then(|pvc| pvc.uid.clone()),
            provisioned_here,
            identity: pv.annotations().get(DISK_IDENTITY).cloned(),
            object: pv,
        })
    }

    /// Returns true if croft made this PV, and would now give a disk of `size` another capacity.
    ///
    /// A difference of up to 1% does not count, since some filesystems' sizes vary a little.
    pub fn misstates_size(&self, size: u64) -> bool {
        let stated = croft_kube::pv::capacity(&self.object);
        self.identity.is_some() && stated.is_some_and(|stated| is_far_from(stated, size))
    }
}

/// Returns true if the PV's `provisioned-by` annotation names this node. Any UID may follow the
/// name, since a Node that is created again gets a new one.
fn was_provisioned_on(pv: &PersistentVolume, node_name: &str) -> bool {
    let Some(provisioner) = pv.annotations().get(PROVISIONED_BY) else {
        return false;
    };
    let Some(node) = provisioner.strip_prefix(STATIC_PROVISIONER_PREFIX) else {
        return false;
    };
    let Some(suffix) = node.strip_prefix(node_name) else {
        return false;
    };

    let is_uid = |text: &str| text.len() == Hyphenated::LENGTH && Uuid::try_parse(text).is_ok();
    suffix.is_empty() || suffix.strip_prefix('-').is_some_and(is_uid)
}

fn phase(spec: &PersistentVolumeSpec, status: Option<&PersistentVolumeStatus>) -> Phase {
    // The status lags behind the spec, so the claim reference is read first.
    let Some(claim_ref) = &spec.claim_ref else {
        return Phase::Unclaimed;
    };
    if claim_ref.uid.is_none() {
        return Phase::Reserved;
    }

    let policy = spec.persistent_volume_reclaim_policy.as_deref();
    match status.and_then(|status| status.phase.as_deref()) {
        Some("Bound") => Phase::Bound,
        Some("Released") if policy == Some("Delete") => Phase::ReleasedForDelete,
        Some("Released" | "Failed") => Phase::Retained,
        _ => Phase::Reserved,
    }
}

/// Returns the name of the PV for the disk at `path`. As in the static provisioner, it holds the
/// 32-bit FNV-1a hash of the names of the directory entry, the node and the class.
pub(crate) fn name(path: &Path, node_name: &str, class_name: &str) -> String {
    const FNV_OFFSET_BASIS: u32 = 0x811c_9dc5;
    const FNV_PRIME: u32 = 0x0100_0193;

    let entry_name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let mut hash = FNV_OFFSET_BASIS;
    for byte in [entry_name, node_name.as_bytes(), class_name.as_bytes()].concat() {
        hash = (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
    }
    format!("local-pv-{hash:x}")
}

/// Builds the PV for a disk.
pub(crate) fn build(
    found: FoundDisk<'_>,
    storage_class: &StorageClass,
    node: &Node,
    settings: &Settings,
) -> Result<PersistentVolume> {
    let FoundDisk { path, class, disk } = found;
    let node_name = node.name_any();
    let node_uid = node.uid().unwrap_or_default();
    let node_selector = node_selector(node, class)?;

    let provisioner = if settings.node_name_only {
        format!("{STATIC_PROVISIONER_PREFIX}{node_name}")
    } else {
        format!("{STATIC_PROVISIONER_PREFIX}{node_name}-{node_uid}")
    };
    let mut metadata = json!({
        "name": name(path, &node_name, &class.name),
        "labels": labels(node, settings),
        "annotations": {PROVISIONED_BY: provisioner, DISK_IDENTITY: disk.identity},
    });
    if settings.alpha_annotation {
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": node_selector});
        metadata["annotations"][ALPHA_AFFINITY_ANNOTATION] = affinity.to_string().into();
    }
    if settings.owner_reference {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_uid});
        metadata["ownerReferences"] = json!([owner]);
    }

    let path = path.to_str().context("its name is not UTF-8")?;
    let reclaim_policy = storage_class.reclaim_policy.as_deref().unwrap_or("Delete");
    let spec = json!({
        "accessModes": [class.access_mode],
        "capacity": {"storage": capacity(disk.size)},
        "local": {"path": path, "fsType": class.fs_type},
        "mountOptions": storage_class.mount_options,
        "nodeAffinity": {"required": node_selector},
        "persistentVolumeReclaimPolicy": reclaim_policy,
        "storageClassName": class.name,
        "volumeMode": VolumeMode::of(class).as_str(),
    });

    let pv = json!({"metadata": metadata, "spec": spec});
    Ok(serde_json::from_value(pv)?)
}

/// Returns a selector for this node's hostname, or for any further term of the class.
fn node_selector(node: &Node, class: &Class) -> Result<Value> {
    let hostname = node
        .labels()
        .get(HOSTNAME_LABEL)
        .with_context(|| format!("the Node has no label {HOSTNAME_LABEL}"))?;
    let on_this_node = json!({"key": HOSTNAME_LABEL, "operator": "In", "values": [hostname]});

    let mut terms = vec![json!({"matchExpressions": [on_this_node]})];
    terms.extend(class.selector.iter().map(|term| json!(term)));
    Ok(json!({"nodeSelectorTerms": terms}))
}

/// Returns a new PV's labels: those copied from the Node, overridden by the fixed ones.
fn labels(node: &Node, settings: &Settings) -> BTreeMap<String, String> {
    let mut labels = node.labels().clone();
    labels.retain(|key, _| settings.node_labels.contains(key));
    labels.extend(settings.labels.clone());
    // This label would hide the PV from discovery's own watch.
    labels.remove(DYNAMIC_LABEL);
    labels
}

/// Returns true if a disk of `size` would get a capacity that is over 1% off the `stated` one.
fn is_far_from(stated: Bytes, size: u64) -> bool {
    let rounded = capacity(size).parse::<Bytes>();
    rounded.is_ok_and(|rounded| rounded.0.abs_diff(stated.0) > stated.0 / 100)
}

/// Formats a size, rounded down to the largest unit of which there are at least ten.
fn capacity(bytes: u64) -> String {
    let gibibytes = bytes >> 30;
    let mebibytes = bytes >> 20;
    if gibibytes >= 10 {
        format!("{gibibytes}Gi")
    } else if mebibytes >= 10 {
        format!("{mebibytes}Mi")
    } else {
        bytes.to_string()
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::from_value;

    use super::*;
    use crate::disk::Disk;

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

    /// Builds the PV for a device of 20 GiB, from a ConfigMap's data and a StorageClass.
    fn build_pv(config_map: Value, storage_class: Value) -> Value {
        let settings = Settings::parse(&from_value(config_map).unwrap()).unwrap();
        let storage_class = from_value(storage_class).unwrap();

        let labels = json!({HOSTNAME_LABEL: "host", "zone": "a", "rack": "7", "other": "x"});
        let node = json!({"metadata": {"name": "test-node", "uid": "u", "labels": labels}});
        let node = from_value(node).unwrap();

        let disk = Disk {
            identity: "device d".into(),
            size: 20 << 30,
            ..Disk::default()
        };
        let found = FoundDisk {
            path: Path::new("/h/mount1"),
            class: &settings.classes[0],
            disk: &disk,
        };
        json!(build(found, &storage_class, &node, &settings).unwrap())
    }

    fn term(key: &str, value: &str) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]})
    }

    #[test]
    fn a_plain_pv_has_the_static_provisioners_shape() {
        let config_map = json!({"storageClassMap": "sc1: {hostDir: /h, mountDir: /m}"});
        let pv = build_pv(config_map, json!({}));

        let metadata = json!({
            "name": "local-pv-aaaafef5",
            "labels": {},
            "annotations": {
                PROVISIONED_BY: "local-volume-provisioner-test-node-u",
                DISK_IDENTITY: "device d",
            },
        });
        assert_eq!(pv["metadata"], metadata);

        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "20Gi"},
            "local": {"path": "/h/mount1"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term(HOSTNAME_LABEL, "host")]}},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": "sc1",
            "volumeMode": "Filesystem",
        });
        assert_eq!(pv["spec"], spec);
    }

    #[test]
    fn each_setting_reaches_the_pv() {
        let class = json!({
            "hostDir": "/h",
            "mountDir": "/m",
            "fsType": "xfs",
            "accessMode": "ReadWriteOncePod",
            "selector": [term("peer", "b")],
        });
        let config_map = json!({
            "storageClassMap": json!({"sc1": class}).to_string(),
            "nodeLabelsForPV": "[zone, rack, absent]",
            "labelsForPV": "rack: fixed",
            "useNodeNameOnly": "true",
            "useAlphaAPI": "true",
            "setPVOwnerRef": "true",
        });
        let storage_class = json!({"reclaimPolicy": "Retain", "mountOptions": ["noatime"]});
        let pv = build_pv(config_map, storage_class);

        let terms = [term(HOSTNAME_LABEL, "host"), term("peer", "b")];
        let selector = json!({"nodeSelectorTerms": terms});
        let metadata = &pv["metadata"];
        assert_eq!(metadata["labels"], json!({"zone": "a", "rack": "fixed"}));
        assert_eq!(
            metadata["annotations"][PROVISIONED_BY],
            "local-volume-provisioner-test-node"
        );
        assert_eq!(
            metadata["annotations"]["volume.alpha.kubernetes.io/node-affinity"],
            json!({"requiredDuringSchedulingIgnoredDuringExecution": selector}).to_string()
        );
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "test-node", "uid": "u"});
        assert_eq!(metadata["ownerReferences"], json!([owner]));

        let spec = &pv["spec"];
        assert_eq!(spec["nodeAffinity"]["required"], selector);
        assert_eq!(spec["accessModes"][0], "ReadWriteOncePod");
        assert_eq!(spec["local"]["fsType"], "xfs");
        assert_eq!(spec["mountOptions"][0], "noatime");
        assert_eq!(spec["persistentVolumeReclaimPolicy"], "Retain");
    }

    #[rstest]
    #[case("n", "elsewhere", Some(true))]
    #[case("n-0b1e5c52-7f0c-4d0e-9d57-3a1f6a2a9c11", "host", Some(true))]
    #[case("n-2-0b1e5c52-7f0c-4d0e-9d57-3a1f6a2a9c11", "elsewhere", None)]
    #[case("n2", "host", Some(false))]
    fn ownership_ignores_the_nodes_uid(
        #[case] provisioned_on: &str,
        #[case] hostname: &str,
        #[case] expected: Option<bool>,
    ) {
        let provisioner = format!("{STATIC_PROVISIONER_PREFIX}{provisioned_on}");
        let selector = json!({"nodeSelectorTerms": [term(HOSTNAME_LABEL, hostname)]});
        let pv = json!({
            "metadata": {"uid": "u", "annotations": {PROVISIONED_BY: provisioner}},
            "spec": {"local": {"path": "/a"}, "nodeAffinity": {"required": selector}},
        });

        let pv = LocalPv::new(from_value(pv).unwrap(), "n", "host");
        assert_eq!(pv.map(|pv| pv.provisioned_here), expected);
    }

    #[rstest]
    #[case::rounded_down("10Gi", (11 << 30) - 1, false)]
    #[case::a_little_smaller("10Gi", (10 << 30) - 1, false)]
    #[case::grown("64Mi", 128 << 20, true)]
    #[case::shrunk("64Mi", 32 << 20, true)]
    fn only_a_real_change_of_size_counts(
        #[case] stated: &str,
        #[case] size: u64,
        #[case] expected: bool,
    ) {
        assert_eq!(is_far_from(stated.parse().unwrap(), size), expected);
    }
}
