//! The kinds of built-in object, and which objects and fields of each kind concern croft. No I/O.

use croft_kube::snapshot::VolumeSnapshotClass;
use croft_model::{
    config::Config,
    names::{BUILTIN_LABEL, TOPOLOGY_LABEL},
};
use k8s_openapi::api::{
    core::v1::Namespace,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
    storage::v1::{CSIDriver, CSIStorageCapacity, StorageClass},
};
use kube::api::{ApiResource, ListParams};

use crate::Context;

/// A kind of built-in object. The name of a variant is part of its task's name in `/readyz`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Driver,
    Class,
    Role,
    Binding,
    /// Only the Pod Security labels of croft's Namespace, which is never created or deleted.
    Namespace,
    /// A CSIStorageCapacity for each StorageClass that this node can serve, so that the scheduler
    /// sends a PVC only to a node where it fits.
    Capacity,
    /// Kept only while the cluster has the snapshot CRDs.
    SnapshotClass,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Driver,
        Self::Class,
        Self::Role,
        Self::Binding,
        Self::Namespace,
        Self::Capacity,
        Self::SnapshotClass,
    ];

    /// Returns the group, version and kind under which the API serves these objects.
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Driver => ApiResource::erase::<CSIDriver>(&()),
            Self::Class => ApiResource::erase::<StorageClass>(&()),
            Self::Role => ApiResource::erase::<ClusterRole>(&()),
            Self::Binding => ApiResource::erase::<ClusterRoleBinding>(&()),
            Self::Namespace => ApiResource::erase::<Namespace>(&()),
            Self::Capacity => ApiResource::erase::<CSIStorageCapacity>(&()),
            Self::SnapshotClass => ApiResource::erase::<VolumeSnapshotClass>(&()),
        }
    }

    /// Returns false if the configuration turns off the feature that these objects belong to.
    pub fn is_enabled(self, config: &Config) -> bool {
        match self {
            Self::Driver | Self::Class | Self::Role | Self::SnapshotClass => true,
            Self::Binding => !config.view_groups.is_empty(),
            Self::Namespace => config.pod_security_labels,
            Self::Capacity => config.storage_capacity,
        }
    }

    /// Returns true if the chart's ClusterRole owns the objects of this kind.
    pub fn is_chart_owned(self) -> bool {
        !matches!(self, Self::Namespace | Self::Capacity)
    }

    /// Returns the selectors for the objects of this kind that the agent lists and watches.
    pub fn selectors(self, context: &Context) -> ListParams {
        let all = ListParams::default();
        let builtin = format!("{BUILTIN_LABEL}=true");
        let on_this_node = format!("{TOPOLOGY_LABEL}={}", context.node.topology);
        match self {
            // Any class may be the default.
            Self::Class | Self::SnapshotClass => all,
            Self::Namespace => all.fields(&format!("metadata.name={}", context.install.namespace)),
            Self::Capacity => all.labels(&format!("{builtin},{on_this_node}")),
            Self::Driver | Self::Role | Self::Binding => all.labels(&builtin),
        }
    }

    /// Returns JSON pointers to the fields that are kept as declared by patching the object.
    pub fn mutable_fields(self) -> &'static [&'static str] {
        match self {
            Self::Driver => &[
                "/spec/podInfoOnMount",
                "/spec/fsGroupPolicy",
                "/spec/storageCapacity",
                "/spec/requiresRepublish",
                "/spec/seLinuxMount",
                "/spec/tokenRequests",
            ],
            Self::Class => &[
                "/allowVolumeExpansion",
                "/mountOptions",
                "/allowedTopologies",
            ],
            Self::Role => &["/rules"],
            Self::Binding => &["/subjects"],
            Self::Namespace => &[],
            Self::Capacity => &["/capacity", "/maximumVolumeSize"],
            Self::SnapshotClass => &["/deletionPolicy", "/parameters"],
        }
    }

    /// Returns JSON pointers to the fields that are kept as declared by replacing the object.
    pub fn immutable_fields(self) -> &'static [&'static str] {
        match self {
            Self::Driver => &["/spec/attachRequired", "/spec/volumeLifecycleModes"],
            Self::Class => &[
                "/provisioner",
                "/parameters",
                "/reclaimPolicy",
                "/volumeBindingMode",
            ],
            // Only a cluster's administrator may change a ClusterRole that aggregates others.
            Self::Role => &["/aggregationRule"],
            Self::Binding => &["/roleRef"],
            Self::Namespace => &[],
            Self::Capacity => &["/storageClassName", "/nodeTopology"],
            Self::SnapshotClass => &["/driver"],
        }
    }
}
