//! The built-in objects, as values. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::Namespace,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
    storage::v1::{CSIDriver, CSIStorageCapacity, StorageClass},
};
use kube::api::{ApiResource, ListParams};
use serde_json::{Value, json};

use super::{Agent, CHART, plan};
use croft_model::{
    capacity::largest_volume,
    config::IsDefault,
    names::{BUILTIN_LABEL, DRIVER, TOPOLOGY_LABEL, hash},
    parameters::Parameters,
    quantity::Bytes,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const VIEW: &str = "croft-view";
/// The chart's admission policy pins the role to the same file.
const VIEW_RULES: &str = include_str!("../../deploy/chart/files/view-rules.json");
pub const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
const IS_DEFAULT_BETA: &str = "storageclass.beta.kubernetes.io/is-default-class";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Driver,
    Class,
    Role,
    Binding,
    /// Only its Pod Security labels. It is never created or deleted.
    Namespace,
    /// One for each class that this node can serve. The scheduler sends claims only where they fit.
    Capacity,
}

/// What the declared objects depend on, besides the configuration.
#[derive(Default)]
pub struct Facts {
    pub classes: Vec<Value>,
    /// The UID of the chart's ClusterRole. Uninstalling deletes that, and Kubernetes then deletes what it owns.
    pub owner: Option<String>,
    /// What each pool can still promise, if it is usable.
    pub rooms: BTreeMap<String, Option<Bytes>>,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Driver,
        Self::Class,
        Self::Role,
        Self::Binding,
        Self::Namespace,
        Self::Capacity,
    ];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Driver => ApiResource::erase::<CSIDriver>(&()),
            Self::Class => ApiResource::erase::<StorageClass>(&()),
            Self::Role => ApiResource::erase::<ClusterRole>(&()),
            Self::Binding => ApiResource::erase::<ClusterRoleBinding>(&()),
            Self::Namespace => ApiResource::erase::<Namespace>(&()),
            Self::Capacity => ApiResource::erase::<CSIStorageCapacity>(&()),
        }
    }

    pub fn is_chart_owned(self) -> bool {
        !matches!(self, Self::Namespace | Self::Capacity)
    }

    pub fn scope(self, agent: &Agent) -> ListParams {
        let all = ListParams::default();
        match self {
            // Any class may be the cluster's default.
            Self::Class => all,
            Self::Namespace => all.fields(&format!("metadata.name={}", agent.install.namespace)),
            Self::Capacity => all.labels(&format!(
                "{BUILTIN_LABEL}=true,{TOPOLOGY_LABEL}={}",
                agent.node.topology
            )),
            _ => all.labels(&format!("{BUILTIN_LABEL}=true")),
        }
    }

    /// The fields that are kept as declared: those that can be changed in place, and those that cannot.
    pub fn fields(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Driver => (
                &[
                    "/spec/podInfoOnMount",
                    "/spec/fsGroupPolicy",
                    "/spec/storageCapacity",
                    "/spec/requiresRepublish",
                    "/spec/seLinuxMount",
                    "/spec/tokenRequests",
                ],
                &["/spec/attachRequired", "/spec/volumeLifecycleModes"],
            ),
            Self::Class => (
                &[
                    "/allowVolumeExpansion",
                    "/mountOptions",
                    "/allowedTopologies",
                ],
                &[
                    "/provisioner",
                    "/parameters",
                    "/reclaimPolicy",
                    "/volumeBindingMode",
                ],
            ),
            // Only a cluster's administrator may change a role that aggregates others.
            Self::Role => (&["/rules"], &["/aggregationRule"]),
            Self::Binding => (&["/subjects"], &["/roleRef"]),
            Self::Namespace => (&[], &[]),
            Self::Capacity => (
                &["/capacity", "/maximumVolumeSize"],
                &["/storageClassName", "/nodeTopology"],
            ),
        }
    }

    pub fn desired(self, agent: &Agent, facts: &Facts) -> Vec<Value> {
        let config = &agent.config;
        let mut objects = match self {
            Self::Driver => vec![json!({
                "metadata": { "name": DRIVER },
                "spec": {
                    "attachRequired": false,
                    "podInfoOnMount": false,
                    "volumeLifecycleModes": ["Persistent"],
                    "fsGroupPolicy": "File",
                    "storageCapacity": config.storage_capacity,
                },
            })],
            Self::Class => classes(agent, &facts.classes),
            Self::Role => {
                let rules: Value =
                    serde_json::from_str(VIEW_RULES).expect("a test reads the same text");
                vec![json!({ "metadata": { "name": VIEW }, "rules": rules })]
            }
            Self::Binding if !config.view_groups.is_empty() => {
                let group = |name| json!({ "apiGroup": RBAC, "kind": "Group", "name": name });
                vec![json!({
                    "metadata": { "name": VIEW },
                    "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": VIEW },
                    "subjects": config.view_groups.iter().map(group).collect::<Value>(),
                })]
            }
            Self::Namespace if config.pod_security_labels => {
                let label = |mode| (format!("pod-security.kubernetes.io/{mode}"), "privileged");
                let labels = BTreeMap::from(["enforce", "audit", "warn"].map(label));
                vec![json!({ "metadata": { "name": agent.install.namespace, "labels": labels } })]
            }
            Self::Capacity if config.storage_capacity => facts
                .classes
                .iter()
                .filter_map(|class| capacity(agent, class, facts))
                .collect(),
            Self::Binding | Self::Namespace | Self::Capacity => Vec::new(),
        };
        let ApiResource {
            api_version, kind, ..
        } = self.resource();
        for object in &mut objects {
            (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
            if self != Self::Namespace {
                object["metadata"]["labels"][BUILTIN_LABEL] = "true".into();
            }
            if let Some(uid) = facts.owner.as_ref().filter(|_| self.is_chart_owned()) {
                object["metadata"]["ownerReferences"] = json!([{ "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "name": CHART, "uid": uid }]);
            }
        }
        objects
    }
}

fn classes(agent: &Agent, live: &[Value]) -> Vec<Value> {
    let says_default = |class: &Value, key| class["metadata"]["annotations"][key] == "true";
    let is_default =
        |class| says_default(class, IS_DEFAULT) || says_default(class, IS_DEFAULT_BETA);
    let cluster_has_one = live
        .iter()
        .any(|class| !plan::is_builtin(class) && is_default(class));
    let all = &agent.config.storage_classes;
    let objects = all.iter().map(|class| {
        let default = match class.is_default(all) {
            IsDefault::Auto => !cluster_has_one,
            forced => forced == IsDefault::Yes,
        };
        json!({
            "metadata": { "name": class.name, "annotations": { IS_DEFAULT: default.to_string() } },
            "provisioner": DRIVER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": true,
            "reclaimPolicy": class.reclaim_policy,
            "parameters": class.parameters,
            "mountOptions": class.mount_options,
        })
    });
    objects.collect()
}

/// The scheduler goes by the largest volume that one of the class's usable pools would admit.
fn capacity(agent: &Agent, class: &Value, facts: &Facts) -> Option<Value> {
    let Agent {
        config,
        node,
        install,
        ..
    } = agent;
    let typed = serde_json::from_value(class.clone())
        .ok()
        .filter(|class: &StorageClass| class.provisioner == DRIVER)?;
    let names: Vec<_> = config.pools.iter().map(|pool| pool.name.as_str()).collect();
    // A claim of a faulty class has to reach some node, to be told what the fault is.
    let parsed = Parameters::of(&typed, &names).ok();
    let named = parsed
        .as_ref()
        .map_or_else(|| (0..names.len()).collect(), |parsed| parsed.pools.clone());
    let usable = named.iter().filter_map(|at| *facts.rooms.get(names[*at])?);
    let fits = |room| {
        parsed
            .as_ref()
            .map_or(largest_volume(room, Bytes::MAX), |parsed| {
                parsed.largest(room, false)
            })
    };
    let sizes: Vec<_> = usable.map(|room| fits(room).0).collect();
    let largest = *sizes.iter().max()?;

    let class = plan::name(class);
    // With the pod in the name, collecting a predecessor's objects cannot take these along.
    let name = hash(&format!("{} {:?} {class}", node.name, install.pod_uid));
    let mut object = json!({
        "metadata": {
            "name": format!("croft-{name}"),
            "namespace": install.namespace,
            "labels": { TOPOLOGY_LABEL: node.topology },
        },
        "storageClassName": class,
        "nodeTopology": { "matchLabels": { TOPOLOGY_LABEL: node.topology } },
        "capacity": Bytes(sizes.iter().sum()).to_string(),
        "maximumVolumeSize": Bytes(largest).to_string(),
    });
    if let (Some(name), Some(uid)) = (&install.pod_name, &install.pod_uid) {
        object["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid }]);
    }
    Some(object)
}
