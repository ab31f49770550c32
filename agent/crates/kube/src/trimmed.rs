//! Claims and PVs as a watch needs them. Each agent receives all of the cluster's, and most of their text is
//! `managedFields`, which is skipped here instead of being parsed.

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

pub trait Trimmable: Resource<DynamicType = ()> + Clone + Debug + Send + 'static {
    type Spec: DeserializeOwned;
    type Status: DeserializeOwned;

    fn join(metadata: ObjectMeta, spec: Option<Self::Spec>, status: Option<Self::Status>) -> Self;
}

impl Trimmable for PersistentVolume {
    type Spec = PersistentVolumeSpec;
    type Status = PersistentVolumeStatus;

    fn join(metadata: ObjectMeta, spec: Option<Self::Spec>, status: Option<Self::Status>) -> Self {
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

    fn join(metadata: ObjectMeta, spec: Option<Self::Spec>, status: Option<Self::Status>) -> Self {
        Self {
            metadata,
            spec,
            status,
        }
    }
}

/// Boxed, since a PV takes kilobytes and is moved several times on its way.
#[derive(Clone, Debug)]
pub struct TrimmedObject<K>(pub Box<K>);

#[derive(Deserialize)]
struct Object<Spec, Status> {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
}

impl<'de, K: Trimmable> Deserialize<'de> for TrimmedObject<K> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Object {
            metadata: read,
            spec,
            status,
        } = Object::deserialize(from)?;
        let metadata = ObjectMeta {
            name: read.name,
            namespace: read.namespace,
            uid: read.uid,
            resource_version: read.resource_version,
            creation_timestamp: read.creation_timestamp,
            deletion_timestamp: read.deletion_timestamp,
            annotations: read.annotations,
            finalizers: read.finalizers,
            ..ObjectMeta::default()
        };
        Ok(Self(Box::new(K::join(metadata, spec, status))))
    }
}

impl<K: Trimmable> Resource for TrimmedObject<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(none: &()) -> Cow<'_, str> {
        K::kind(none)
    }

    fn group(none: &()) -> Cow<'_, str> {
        K::group(none)
    }

    fn version(none: &()) -> Cow<'_, str> {
        K::version(none)
    }

    fn plural(none: &()) -> Cow<'_, str> {
        K::plural(none)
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
        let metadata =
            json!({"resourceVersion": "7", "creationTimestamp": TIME, "deletionTimestamp": TIME});
        let kept: PersistentVolume = patched(
            volume("Bound", &json!({ "metadata": metadata })),
            &json!({"metadata": {"labels": null}}),
        );
        let extra = json!({"metadata": {"labels": {"a": "b"}, "managedFields": [{"manager": "x", "fieldsV1": {}}]}});
        assert_eq!(
            *patched::<TrimmedObject<PersistentVolume>>(&kept, &extra).0,
            kept
        );
    }
}
