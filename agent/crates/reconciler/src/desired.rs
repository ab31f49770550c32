//! Builds the declared built-in objects, as JSON. No I/O.

use std::collections::BTreeMap;

use croft_model::{
    capacity::largest_volume,
    config::{ClassConfig, IsDefault},
    names::{BUILTIN_LABEL, DRIVER, TOPOLOGY_LABEL, hash},
    parameters::{Parameters, PoolChoice, pool_fs_type},
    quantity::Bytes,
};
use croft_monitor::Health;
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};

use crate::{
    CHART_NAME, Context, Kind,
    plan::{find_named, is_builtin, name_of},
};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
/// The name of the read-only ClusterRole, and of its ClusterRoleBinding.
const VIEW_ROLE: &str = "croft-view";
/// The annotation that marks the cluster's default StorageClass.
pub const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
/// The annotation that lists the keys of a StorageClass's configured annotations. It tells those
/// that are no longer configured from those that others added.
pub const DECLARED_ANNOTATIONS: &str = "croft.local/declared-annotations";
const IS_DEFAULT_BETA: &str = "storageclass.beta.kubernetes.io/is-default-class";

/// The annotation that marks a driver's default VolumeSnapshotClass.
const IS_DEFAULT_SNAPSHOT_CLASS: &str = "snapshot.storage.kubernetes.io/is-default-class";

/// The name of the built-in VolumeSnapshotClass.
const SNAPSHOT_CLASS: &str = "local";

/// What the declared objects depend on, besides the configuration.
#[derive(Default)]
pub struct Facts {
    /// The cluster's live StorageClasses, or its VolumeSnapshotClasses for that kind.
    pub classes: Vec<Value>,
    /// The UID of the chart's ClusterRole. Uninstalling deletes that role, and Kubernetes then
    /// deletes the objects that it owns.
    pub owner_uid: Option<String>,
    /// The usable pools, by name.
    pub pools: BTreeMap<String, UsablePool>,
}

/// What the scheduler needs to know about a pool.
#[derive(Clone, Copy)]
pub struct UsablePool {
    /// The space that the pool can still allocate.
    pub available: Bytes,
    pub fs_type: Option<&'static str>,
}

impl UsablePool {
    /// Returns `None` if the pool is unusable or retired.
    pub fn of(health: &Health) -> Option<Self> {
        Some(Self {
            available: health.available.filter(|_| !health.is_retired)?,
            fs_type: health.fs_type,
        })
    }
}

/// Returns the objects of one kind that should exist.
pub fn desired_objects(kind: Kind, context: &Context, facts: &Facts) -> Vec<Value> {
    if !kind.is_enabled(&context.config) {
        return Vec::new();
    }
    let mut objects = match kind {
        Kind::Driver => vec![csi_driver(context)],
        Kind::Class => storage_classes(context, &facts.classes),
        Kind::SnapshotClass => vec![snapshot_class(&facts.classes)],
        Kind::Role => vec![view_role(context)],
        Kind::Binding => vec![view_binding(context)],
        Kind::Namespace => vec![namespace(context)],
        Kind::Capacity => facts
            .classes
            .iter()
            .filter_map(|class| storage_capacity(context, class, facts))
            .collect(),
    };

    let resource = kind.resource();
    for object in &mut objects {
        object["apiVersion"] = json!(resource.api_version);
        object["kind"] = json!(resource.kind);
        if kind != Kind::Namespace {
            object["metadata"]["labels"][BUILTIN_LABEL] = json!("true");
        }
        if kind.is_chart_owned()
            && let Some(uid) = &facts.owner_uid
        {
            object["metadata"]["ownerReferences"] = json!([{
                "apiVersion": format!("{RBAC_GROUP}/v1"),
                "kind": "ClusterRole",
                "name": CHART_NAME,
                "uid": uid,
            }]);
        }
    }
    objects
}

fn csi_driver(context: &Context) -> Value {
    json!({
        "metadata": { "name": DRIVER },
        "spec": {
            "attachRequired": false,
            "podInfoOnMount": false,
            "volumeLifecycleModes": ["Persistent"],
            "fsGroupPolicy": "File",
            "storageCapacity": context.config.storage_capacity,
        },
    })
}

fn view_role(context: &Context) -> Value {
    let rules: Value = serde_json::from_str(context.view_rules).expect("the chart reads them too");
    json!({ "metadata": { "name": VIEW_ROLE }, "rules": rules })
}

fn view_binding(context: &Context) -> Value {
    let subject = |group| json!({ "apiGroup": RBAC_GROUP, "kind": "Group", "name": group });
    json!({
        "metadata": { "name": VIEW_ROLE },
        "roleRef": { "apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": VIEW_ROLE },
        "subjects": context.config.view_groups.iter().map(subject).collect::<Value>(),
    })
}

fn namespace(context: &Context) -> Value {
    let labels = json!({
        "pod-security.kubernetes.io/audit": "privileged",
        "pod-security.kubernetes.io/enforce": "privileged",
        "pod-security.kubernetes.io/warn": "privileged",
    });
    json!({ "metadata": { "name": context.install.namespace, "labels": labels } })
}

/// Returns the configured StorageClasses.
///
/// With `default: auto`, a class yields the default to any class other than croft's. It takes the
/// default only when it is created, or from another of croft's. A cluster has no default while its
/// own is being replaced, and a PVC that is created then must wait for the next.
fn storage_classes(context: &Context, live_classes: &[Value]) -> Vec<Value> {
    let defaults = live_classes.iter().filter(|class| {
        let annotations = &class["metadata"]["annotations"];
        annotations[IS_DEFAULT] == "true" || annotations[IS_DEFAULT_BETA] == "true"
    });
    let has_own_default = defaults.clone().any(is_builtin);
    let has_other_default = defaults.clone().any(|class| !is_builtin(class));

    let configured = &context.config.storage_classes;
    let classes = configured.iter().map(|class| {
        let is_default = match class.is_default(configured) {
            IsDefault::Auto => {
                let is_new = find_named(live_classes, &class.name).is_none();
                !has_other_default && (is_new || has_own_default)
            }
            forced => forced == IsDefault::Yes,
        };
        let annotations = class_annotations(class, is_default);
        json!({
            "metadata": { "name": class.name, "annotations": annotations },
            "provisioner": DRIVER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": true,
            "reclaimPolicy": class.reclaim_policy,
            "parameters": class.parameters,
            "mountOptions": class.mount_options,
            "allowedTopologies": class.allowed_topologies(),
        })
    });
    classes.collect()
}

/// Returns the VolumeSnapshotClass. It yields the default to any other class of croft's driver,
/// since the snapshot controller refuses to choose between two.
fn snapshot_class(live_classes: &[Value]) -> Value {
    let has_other_default = live_classes.iter().any(|class| {
        let is_default = class["metadata"]["annotations"][IS_DEFAULT_SNAPSHOT_CLASS] == "true";
        is_default && class["driver"] == DRIVER && name_of(class) != SNAPSHOT_CLASS
    });

    let annotations = json!({ IS_DEFAULT_SNAPSHOT_CLASS: (!has_other_default).to_string() });
    json!({
        "metadata": { "name": SNAPSHOT_CLASS, "annotations": annotations },
        "driver": DRIVER,
        "deletionPolicy": "Delete",
    })
}

fn class_annotations(class: &ClassConfig, is_default: bool) -> BTreeMap<String, String> {
    let mut annotations = class.annotations().clone();
    if !annotations.is_empty() {
        let keys: Vec<_> = annotations.keys().cloned().collect();
        annotations.insert(DECLARED_ANNOTATIONS.into(), keys.join(","));
    }
    annotations.insert(IS_DEFAULT.into(), is_default.to_string());
    annotations
}

/// Returns this node's CSIStorageCapacity for a StorageClass, if the node can serve the class.
fn storage_capacity(context: &Context, class: &Value, facts: &Facts) -> Option<Value> {
    let Context { node, install, .. } = context;
    let class_name = name_of(class);
    let class: StorageClass = serde_json::from_value(class.clone()).ok()?;
    if class.provisioner != DRIVER {
        return None;
    }
    let sizes = largest_volume_per_pool(context, &class, facts);
    // The scheduler goes by the largest volume that one of the pools would admit.
    let largest = *sizes.iter().max()?;
    let total = Bytes(sizes.iter().map(|size| size.0).sum());

    // The name depends on the pod, so that the garbage collection of an earlier pod's objects
    // cannot delete this one.
    let suffix = hash(&format!("{} {:?} {class_name}", node.name, install.pod_uid));
    let mut object = json!({
        "metadata": {
            "name": format!("croft-{suffix}"),
            "namespace": install.namespace,
            "labels": { TOPOLOGY_LABEL: node.topology },
        },
        "storageClassName": class_name,
        "nodeTopology": { "matchLabels": { TOPOLOGY_LABEL: node.topology } },
        "capacity": total.to_string(),
        "maximumVolumeSize": largest.to_string(),
    });
    if let Some(pod) = install.pod_as_owner() {
        object["metadata"]["ownerReferences"] = json!([pod]);
    }
    Some(object)
}

/// Returns the size of the largest volume that each of the class's usable pools would admit.
fn largest_volume_per_pool(context: &Context, class: &StorageClass, facts: &Facts) -> Vec<Bytes> {
    let entries = context.pools.names();
    let Ok(parameters) = Parameters::of(class, &entries) else {
        // A PVC of an invalid class has to reach some node, to get the event that says what is
        // wrong. So such a class is offered every pool.
        let usable = facts.pools.values();
        return usable
            .map(|pool| largest_volume(pool.available, Bytes::MAX))
            .collect();
    };
    let is_block = false;
    let choice = PoolChoice::of(class, &entries);
    let named = choice.among(facts.pools.keys(), String::as_str);
    let mut usable: Vec<_> = named.into_iter().map(|name| facts.pools[name]).collect();
    // For the same reason, a class keeps its pools if none has the filesystem that it asks for.
    if let Some(wanted) = pool_fs_type(class, parameters.mode(is_block)) {
        let has_type = |pool: &UsablePool| pool.fs_type == Some(wanted.as_str());
        if usable.iter().any(has_type) {
            usable.retain(has_type);
        }
    }
    usable
        .iter()
        .map(|pool| parameters.largest(pool.available, is_block))
        .collect()
}
