//! PVCs and PVs that are only skimmed, until their receiver says that it wants them.
//!
//! By default an agent is sent all of the cluster's, and nearly all are other nodes'.
//! Building an object costs several times as much as finding the few fields that show this.

use std::{borrow::Cow, marker::PhantomData};

use anyhow::{Context, Result};
use croft_model::names::{DRIVER, Node};
use futures::Stream;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, VolumeNodeAffinity};
use kube::{Api, Client, Resource, ResourceExt, api::ObjectMeta, runtime::watcher};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    affinity, pvc,
    trimmed::{Trimmable, TrimmedObject},
    watch::{Update, follow},
};

/// An object's text, its identity, and the fields that say which nodes it can concern.
#[derive(Clone, Debug)]
pub struct Skimmed<K> {
    /// Only the name, the namespace, the UID and the version.
    identity: Box<ObjectMeta>,
    outline: Box<Outline>,
    text: Box<RawValue>,
    kind: PhantomData<K>,
}

/// As [`follow`], for the cluster's PVCs or PVs. [`build`] makes objects of them.
pub fn follow_skimmed<K: Trimmable>(
    client: Client,
    config: watcher::Config,
) -> impl Stream<Item = Update<Skimmed<K>>> + Send {
    follow(Api::all(client), config)
}

/// Builds the object of an update, without its owners and managed fields. One that is not wanted
/// gets only its identity, which is enough to remove it from a cache.
pub fn build<K: Trimmable>(
    update: Update<Skimmed<K>>,
    is_wanted: impl FnOnce(&Skimmed<K>) -> bool,
) -> Result<Update<K>> {
    update.try_map(|object| {
        if !is_wanted(&object) {
            return Ok(K::from_parts(*object.identity, None, None));
        }
        let built = serde_json::from_str::<TrimmedObject<K>>(object.text.get());
        let failure = || format!("cannot read the {} {}", K::kind(&()), object.name_any());
        built.map(|built| *built.0).with_context(failure)
    })
}

impl Skimmed<PersistentVolume> {
    /// Returns false only for a PV of another driver or of another node.
    pub fn may_concern(&self, node: &Node) -> bool {
        let spec = &self.outline.spec;
        let nodes = affinity::topology_values_in(spec.node_affinity.as_ref());
        spec.csi.as_ref().is_some_and(|csi| csi.driver == DRIVER)
            && (nodes.is_empty() || nodes.contains(&node.topology.as_str()))
    }
}

impl Skimmed<PersistentVolumeClaim> {
    /// Returns false only for a PVC that asks nothing of this node, even if its volume is here.
    pub fn may_concern(&self, node: &Node) -> bool {
        let Outline {
            metadata,
            spec,
            status,
        } = self.outline.as_ref();

        let annotations = &metadata.annotations;
        let selected = annotations.selected_node.as_ref();
        let provisioner = annotations.provisioner.as_ref();
        let provisioner = provisioner.or(annotations.beta_provisioner.as_ref());
        let waits = spec.volume_name.is_empty() && provisioner.is_some_and(|name| name == DRIVER);
        let may_wait_here = selected.is_none_or(|name| *name == node.name)
            && (waits || annotations.keep_deleted_for.is_some());
        let is_part_of_copy = spec.data_source.is_some()
            || spec.data_source_ref.is_some()
            || metadata
                .finalizers
                .iter()
                .any(|it| it == pvc::CLONE_FINALIZER);
        let capacity = status.capacity.storage.as_ref();
        let may_be_resized = status.allocated_resource_statuses.is_some()
            || capacity.is_some_and(|size| Some(size) != spec.resources.requests.storage.as_ref());
        let may_be_modified = spec.volume_attributes_class_name.is_some()
            || status.modify_volume_status.is_some()
            || status.conditions.is_some();
        may_wait_here || is_part_of_copy || may_be_resized || may_be_modified
    }
}

/// The fields that are read of every PVC and PV. Each kind lacks those of the other.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Outline {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    annotations: Annotations,
    finalizers: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    selected_node: Option<String>,
    #[serde(rename = "volume.kubernetes.io/storage-provisioner")]
    provisioner: Option<String>,
    #[serde(rename = "volume.beta.kubernetes.io/storage-provisioner")]
    beta_provisioner: Option<String>,
    #[serde(rename = "croft.local/keep-deleted-for")]
    keep_deleted_for: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    csi: Option<Csi>,
    node_affinity: Option<VolumeNodeAffinity>,
    volume_name: String,
    resources: Resources,
    data_source: Option<IgnoredAny>,
    data_source_ref: Option<IgnoredAny>,
    volume_attributes_class_name: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize)]
struct Csi {
    driver: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Sizes,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Sizes {
    storage: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    capacity: Sizes,
    allocated_resource_statuses: Option<IgnoredAny>,
    modify_volume_status: Option<IgnoredAny>,
    conditions: Option<IgnoredAny>,
}

impl<'de, K> Deserialize<'de> for Skimmed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let mut outline: Box<Outline> =
            serde_json::from_str(text.get()).map_err(serde::de::Error::custom)?;
        let identity = Box::new(ObjectMeta {
            name: outline.metadata.name.take(),
            namespace: outline.metadata.namespace.take(),
            uid: outline.metadata.uid.take(),
            resource_version: outline.metadata.resource_version.take(),
            ..ObjectMeta::default()
        });
        Ok(Self {
            identity,
            outline,
            text,
            kind: PhantomData,
        })
    }
}

impl<K: Trimmable> Resource for Skimmed<K> {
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
        &self.identity
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.identity
    }
}
