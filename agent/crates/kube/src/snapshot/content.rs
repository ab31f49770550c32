//! Reads which snapshot a VolumeSnapshotContent stands for, and what is to become of it.

use croft_model::{
    names::DRIVER,
    snapshot::{Handle, PREFIX, SnapshotRef},
    volume::VolumeId,
};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{VolumeSnapshot, VolumeSnapshotContent};

/// The finalizer that keeps a content until its driver has dealt with the data.
pub const CONTENT_FINALIZER: &str =
    "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

/// The annotation by which a node claims a content that has no snapshot handle yet.
pub const OWNER_ANNOTATION: &str = "croft.local/node";

/// The annotation by which the snapshot controller says that the VolumeSnapshot is being deleted.
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";

/// The annotation of a content whose snapshot must be taken together with others.
const GROUP_MEMBER: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";

/// The spec of a [`VolumeSnapshotContent`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct ContentSpec {
    pub driver: String,
    pub deletion_policy: String,
    pub source: ContentSource,
    pub volume_snapshot_ref: ObjectReference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_volume_mode: Option<String>,
}

/// Names either a volume to take a snapshot of, or a snapshot that exists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ContentSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_handle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_handle: Option<String>,
}

/// The status of a [`VolumeSnapshotContent`], which the agent writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ContentStatus {
    pub snapshot_handle: Option<String>,
    /// In nanoseconds since 1970.
    pub creation_time: Option<i64>,
    pub restore_size: Option<u64>,
    pub ready_to_use: Option<bool>,
    pub error: Option<StatusError>,
}

/// The last failure in a [`ContentStatus`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StatusError {
    pub message: String,
}

impl VolumeSnapshotContent {
    /// Returns true if the content is for croft to serve.
    pub fn is_crofts(&self) -> bool {
        self.spec.driver == DRIVER && !self.annotations().contains_key(GROUP_MEMBER)
    }

    /// Returns the snapshot handle as it is written, once the content has one.
    pub fn handle_text(&self) -> Option<&str> {
        let given = self.spec.source.snapshot_handle.as_deref();
        given.or(self.status.snapshot_handle.as_deref())
    }

    /// Returns the snapshot handle, if the content has a valid one.
    pub fn handle(&self) -> Option<Handle> {
        Handle::parse(self.handle_text()?)
    }

    /// Returns the ID that the content's snapshot has, or will get.
    pub fn snapshot_id(&self) -> Option<VolumeId> {
        match self.handle_text() {
            Some(text) => Some(Handle::parse(text)?.id),
            None => VolumeId::new(&format!("{PREFIX}{}", self.uid()?)).ok(),
        }
    }

    /// Returns the volume that a snapshot is to be taken of.
    pub fn source_volume(&self) -> Option<VolumeId> {
        VolumeId::new(self.spec.source.volume_handle.as_ref()?).ok()
    }

    /// Returns the name of the node that has claimed the content.
    pub fn owner(&self) -> Option<&str> {
        self.annotations().get(OWNER_ANNOTATION).map(String::as_str)
    }

    /// Returns true if the status says that the snapshot can be restored.
    pub fn is_ready(&self) -> bool {
        self.status.ready_to_use == Some(true)
    }

    /// Returns true if deleting the content is to delete the data.
    pub fn deletes_data(&self) -> bool {
        self.spec.deletion_policy == "Delete"
    }

    /// Returns true once the snapshot controller has tied the content to a VolumeSnapshot.
    pub fn is_bound(&self) -> bool {
        let uid = self.spec.volume_snapshot_ref.uid.as_deref();
        uid.is_some_and(|uid| !uid.is_empty())
    }

    /// Returns true if the content is tied to this very VolumeSnapshot.
    pub fn is_bound_to(&self, snapshot: &VolumeSnapshot) -> bool {
        let reference = &self.spec.volume_snapshot_ref;
        self.is_bound()
            && reference.uid == snapshot.metadata.uid
            && reference.name == snapshot.metadata.name
            && reference.namespace == snapshot.metadata.namespace
    }

    /// Returns true if the content's VolumeSnapshot is being deleted, or is gone.
    pub fn is_unwanted(&self) -> bool {
        self.annotations().contains_key(BEING_DELETED)
    }

    /// Returns true if the content is deleted, and no VolumeSnapshot needs it any more.
    pub fn is_released(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() && (self.is_unwanted() || !self.is_bound())
    }

    /// Returns what a snapshot's record keeps of the content and its VolumeSnapshot.
    pub fn snapshot_ref(&self) -> SnapshotRef {
        let reference = &self.spec.volume_snapshot_ref;
        let mut noted = SnapshotRef::default();
        noted.namespace = reference.namespace.clone().unwrap_or_default();
        noted.name = reference.name.clone().unwrap_or_default();
        noted.class = self.spec.volume_snapshot_class_name.clone();
        noted.deletes_data = self.deletes_data();
        noted
    }
}
