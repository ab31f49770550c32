//! The objects of `snapshot.storage.k8s.io/v1`, with the fields that croft uses. No I/O.

mod content;

use std::collections::BTreeMap;

use k8s_openapi::{ClusterResourceScope, Metadata, NamespaceResourceScope, Resource};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use self::content::{
    CONTENT_FINALIZER, ContentSource, ContentSpec, ContentStatus, OWNER_ANNOTATION, StatusError,
};

/// The `apiVersion` of the objects.
pub const API_VERSION: &str = "snapshot.storage.k8s.io/v1";

/// The finalizer with which the snapshot controller keeps a PVC until its snapshots are ready.
pub const SOURCE_FINALIZER: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";

/// Declares a kind of the snapshot API. Its own fields follow those that every object has.
macro_rules! kind {
    ($(#[$doc:meta])* $kind:ident, $plural:literal, $scope:ty, { $($field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        #[non_exhaustive]
        pub struct $kind {
            api_version: String,
            kind: String,
            pub metadata: ObjectMeta,
            $(pub $field: $type,)*
        }

        impl Resource for $kind {
            const API_VERSION: &str = API_VERSION;
            const GROUP: &str = "snapshot.storage.k8s.io";
            const KIND: &str = stringify!($kind);
            const VERSION: &str = "v1";
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind! {
    /// A user's request for a snapshot, as a PVC is for a volume.
    VolumeSnapshot, "volumesnapshots", NamespaceResourceScope, {
        spec: serde_json::Value,
        status: SnapshotStatus,
    }
}

kind! {
    /// Stands for a snapshot on a disk, as a PV does for a volume.
    VolumeSnapshotContent, "volumesnapshotcontents", ClusterResourceScope, {
        spec: ContentSpec,
        status: ContentStatus,
    }
}

kind! {
    /// The parameters with which snapshots are taken.
    VolumeSnapshotClass, "volumesnapshotclasses", ClusterResourceScope, {
        parameters: BTreeMap<String, String>,
    }
}

/// The status of a [`VolumeSnapshot`], which the snapshot controller writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SnapshotStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound_volume_snapshot_content_name: Option<String>,
}
