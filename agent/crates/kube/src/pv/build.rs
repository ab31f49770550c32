//! Builds the PV for a volume. No I/O.

use std::collections::BTreeMap;

use croft_model::{
    location::LocatedVolume,
    names::{
        DRIVER, DYNAMIC_LABEL, Node, POOL_ATTRIBUTE, POOL_UUID_ATTRIBUTE, PROVISIONED_BY,
        SECTOR_SIZE_ATTRIBUTE, TOPOLOGY_LABEL,
    },
    volume::SectorSize,
};
use k8s_openapi::{
    api::core::v1::{
        CSIPersistentVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
        PersistentVolume, PersistentVolumeSpec, VolumeNodeAffinity,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::api::ObjectMeta;

use super::FINALIZER;
use crate::events::Events;

/// Returns the PV for a volume, reserved for its PVC.
///
/// Everything comes from the volume's record, so that a lost PV can be rebuilt from the disk.
pub fn build(volume: &LocatedVolume, node: &Node) -> PersistentVolume {
    let record = &volume.record;
    let origin = record.origin.clone();
    let labels = [
        (TOPOLOGY_LABEL.into(), node.topology.clone()),
        (DYNAMIC_LABEL.into(), "true".into()),
    ];
    let metadata = ObjectMeta {
        name: Some(record.handle.to_string()),
        labels: Some(labels.into()),
        annotations: Some([(PROVISIONED_BY.into(), DRIVER.into())].into()),
        finalizers: (origin.reclaim_policy == "Delete").then(|| vec![FINALIZER.into()]),
        ..ObjectMeta::default()
    };

    let size = Quantity(record.limit.bytes.to_string());
    let spec = PersistentVolumeSpec {
        capacity: Some([("storage".into(), size)].into()),
        access_modes: Some(origin.access_modes),
        volume_mode: Some(record.mode.volume_mode().into()),
        storage_class_name: Some(origin.class),
        persistent_volume_reclaim_policy: Some(origin.reclaim_policy),
        mount_options: Some(origin.mount_options).filter(|options| !options.is_empty()),
        volume_attributes_class_name: record.attributes_class().map(String::from),
        claim_ref: Some(Events::pvc_reference(&origin.claim)),
        csi: Some(csi_source(volume)),
        node_affinity: Some(node_affinity(node)),
        ..PersistentVolumeSpec::default()
    };
    PersistentVolume {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

fn csi_source(volume: &LocatedVolume) -> CSIPersistentVolumeSource {
    let mut attributes = BTreeMap::from([
        (POOL_ATTRIBUTE.into(), volume.pool.clone()),
        (POOL_UUID_ATTRIBUTE.into(), volume.pool_uuid.to_string()),
    ]);
    // Only the PV can tell this once the record is lost, since a clone has its source's.
    let sector_size = volume.record.sector_size();
    if sector_size != SectorSize::default() {
        attributes.insert(
            SECTOR_SIZE_ATTRIBUTE.into(),
            sector_size.bytes().to_string(),
        );
    }

    CSIPersistentVolumeSource {
        driver: DRIVER.into(),
        volume_handle: volume.record.handle.to_string(),
        fs_type: volume.fs_type.map(String::from),
        volume_attributes: Some(attributes),
        ..CSIPersistentVolumeSource::default()
    }
}

fn node_affinity(node: &Node) -> VolumeNodeAffinity {
    let on_this_node = NodeSelectorRequirement {
        key: TOPOLOGY_LABEL.into(),
        operator: "In".into(),
        values: Some(vec![node.topology.clone()]),
    };
    let term = NodeSelectorTerm {
        match_expressions: Some(vec![on_this_node]),
        match_fields: None,
    };
    VolumeNodeAffinity {
        required: Some(NodeSelector {
            node_selector_terms: vec![term],
        }),
    }
}

#[cfg(test)]
mod tests {
    use croft_model::location::PoolRef;
    use serde_json::json;

    use crate::{
        pv::{self, Placement},
        testing::{node, record, volume},
    };

    #[test]
    fn a_new_pv_is_reserved_and_names_its_disk() {
        let pv = volume("Pending", &json!({}));
        assert_eq!(pv::placement(&pv, &node()), Placement::Here);
        assert_eq!(pv::claim_ref(&pv), Some(record().origin.claim));
        let pool = PoolRef {
            pool: Some("default".into()),
            uuid: Some(uuid::Uuid::nil()),
        };
        assert_eq!(pv::pool_ref(&pv), Ok(pool));
        assert_eq!(json!(pv)["spec"]["capacity"]["storage"], "2Gi");
    }
}
