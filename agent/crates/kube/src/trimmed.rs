//! PVCs and PVs with only the metadata that decisions need.
//!
//! An agent may receive all of the cluster's, and most of their text is `managedFields`. That is
//! skipped here instead of being parsed.

use std::{borrow::Cow, collections::BTreeMap, fmt::Debug};

use k8s_openapi::{
    api::core::v1::{
        PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
        PersistentVolumeClaimStatus, PersistentVolumeSpec, PersistentVolumeStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

/// A kind of object that can be put together from its metadata, spec and status.
pub trait Trimmable: Resource<DynamicType = ()> + Clone + Debug + Send + 'static {
    type Spec: DeserializeOwned;
    type Status: DeserializeOwned;

    fn from_parts(
        metadata: ObjectMeta,
        spec: Option<Self::Spec>,
        status: Option<Self::Status>,
    ) -> Self;
}

impl Trimmable for PersistentVolume {
    type Spec = PersistentVolumeSpec;
    type Status = PersistentVolumeStatus;

    fn from_parts(
        metadata: ObjectMeta,
        spec: Option<Self::Spec>,
        status: Option<Self::Status>,
    ) -> Self {
        Self {
            metadata,
            spec,
            status,
        }
    }
}

impl Trimmable for PersistentVolumeClaim {
    type Spec = PersistentVolumeClaimSpec;
    type Status = PersistentVolumeClaimStatus;

    fn from_parts(
        metadata: ObjectMeta,
        spec: Option<Self::Spec>,
        status: Option<Self::Status>,
    ) -> Self {
        Self {
            metadata,
            spec,
            status,
        }
    }
}

/// An object that was read without its owners and managed fields. It is boxed, since a PV
/// takes kilobytes and is moved several times on its way to the cache.
#[derive(Clone, Debug)]
pub struct TrimmedObject<K>(pub Box<K>);

#[derive(Deserialize)]
struct Object<Spec, Status> {
    metadata: KeptMetadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KeptMetadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
}

impl<'de, K: Trimmable> Deserialize<'de> for TrimmedObject<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Object {
            metadata: kept,
            spec,
            status,
        } = Object::deserialize(deserializer)?;
        let metadata = ObjectMeta {
            name: kept.name,
            namespace: kept.namespace,
            uid: kept.uid,
            resource_version: kept.resource_version,
            creation_timestamp: kept.creation_timestamp,
            deletion_timestamp: kept.deletion_timestamp,
            labels: kept.labels,
            annotations: kept.annotations,
            finalizers: kept.finalizers,
            ..ObjectMeta::default()
        };
        Ok(Self(Box::new(K::from_parts(metadata, spec, status))))
    }
}

impl<K: Trimmable> Resource for TrimmedObject<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(dynamic_type: &()) -> Cow<'_, str> {
        K::kind(dynamic_type)
    }

    fn group(dynamic_type: &()) -> Cow<'_, str> {
        K::group(dynamic_type)
    }

    fn version(dynamic_type: &()) -> Cow<'_, str> {
        K::version(dynamic_type)
    }

    fn plural(dynamic_type: &()) -> Cow<'_, str> {
        K::plural(dynamic_type)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{TIME, patched, volume};

    #[test]
    fn only_what_no_decision_reads_is_dropped() {
        let metadata = json!({
            "resourceVersion": "7", "creationTimestamp": TIME, "deletionTimestamp": TIME,
        });
        let kept = volume("Bound", &json!({ "metadata": metadata }));
        let dropped = json!({"metadata": {
            "managedFields": [{"manager": "x", "fieldsV1": {}}],
        }});
        let trimmed: TrimmedObject<PersistentVolume> = patched(&kept, &dropped);
        assert_eq!(*trimmed.0, kept);
    }
}
