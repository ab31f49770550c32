//! Decides whether a PVC gets a volume. No I/O.

use std::time::Duration;

use anyhow::{Result, anyhow};
use croft_kube::pvc;
use croft_model::{
    names::{DRIVER, Node},
    parameters::{self, PoolChoice},
    volume::{Request, SectorSize, VolumeId},
};
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};

/// What the cache or the API server says about a PVC that seemed to be waiting.
pub struct Objects<'a> {
    pub pvc: &'a PersistentVolumeClaim,
    /// The name by which `class` was read, which came from the cached PVC.
    pub class_name: &'a str,
    pub class: Result<Option<StorageClass>>,
    pub pv_exists: Result<bool>,
}

/// A volume to make.
#[derive(Debug)]
pub struct NewVolume {
    pub request: Request,
    /// The pools that the StorageClass allows.
    pub pools: PoolChoice,
    /// The type of filesystem that the pool must have.
    pub fs_type: Option<String>,
    pub sector_size: SectorSize,
    /// For how long a clone may pause the pods of its source.
    pub max_pause: Duration,
    /// True if a copy is made here even though its source is on another node.
    pub follows_consumer: bool,
}

/// What to do for a waiting PVC.
#[derive(Debug)]
pub enum Step {
    /// The cache was stale, or the PVC is not croft's.
    Nothing,
    /// Report this error on the PVC.
    Fail(anyhow::Error),
    Create(NewVolume),
    /// Make a clone, or restore a snapshot.
    Copy(NewVolume),
}

/// Decides what to do for a PVC, given the names of the entries of `pools`.
pub fn step(id: &VolumeId, objects: Objects, node: &Node, pool_names: &[&str]) -> Step {
    let pvc = objects.pvc;
    let still_waits =
        pvc::waits_for_node(pvc, node) && pvc::class_name(pvc) == Some(objects.class_name);
    // Users can forge a PVC's storage-provisioner annotation, so check the StorageClass too.
    let is_foreign = matches!(&objects.class, Ok(Some(class)) if class.provisioner != DRIVER);
    if !still_waits || is_foreign {
        return Step::Nothing;
    }

    let class = match (objects.pv_exists, objects.class) {
        (Ok(true), _) => return Step::Nothing,
        (Err(error), _) | (_, Err(error)) => return Step::Fail(error),
        (Ok(false), Ok(None)) => {
            let name = objects.class_name;
            return Step::Fail(anyhow!("StorageClass {name} does not exist; create it"));
        }
        (Ok(false), Ok(Some(class))) => class,
    };

    let new = match pvc::plan(id, pvc, &class, node, pool_names) {
        Ok((_, request)) => NewVolume {
            fs_type: parameters::pool_fs_type(&class, request.mode),
            request,
            pools: PoolChoice::of(&class, pool_names),
            sector_size: parameters::sector_size(&class),
            max_pause: parameters::max_pause(&class),
            follows_consumer: parameters::follows_consumer(&class) && pvc::has_trusted_node(pvc),
        },
        Err(refusal) => return Step::Fail(refusal.into()),
    };
    if pvc::is_copy(pvc) {
        Step::Copy(new)
    } else {
        Step::Create(new)
    }
}

#[cfg(test)]
mod tests {
    use croft_kube::{
        pvc::SELECTED_NODE,
        testing::{claim, class, id, node, patched},
    };
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn ours() -> Result<Option<StorageClass>> {
        Ok(Some(class(&json!({}))))
    }

    fn foreign() -> Result<Option<StorageClass>> {
        Ok(Some(class(&json!({"provisioner": "other"}))))
    }

    fn spec(spec: Value) -> Value {
        json!({ "spec": spec })
    }

    #[rstest]
    #[case::ordinary(json!({}), ours(), Ok(false), "create")]
    #[case::clone(
        spec(json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "x"}})),
        ours(), Ok(false), "clone"
    )]
    #[case::moved_away(
        json!({"metadata": {"annotations": {SELECTED_NODE: "node2"}}}),
        ours(), Ok(false), "nothing"
    )]
    #[case::bound_meanwhile(spec(json!({"volumeName": "x"})), ours(), Ok(false), "nothing")]
    #[case::class_changed(spec(json!({"storageClassName": "x"})), ours(), Ok(false), "nothing")]
    #[case::forged_annotation(json!({}), foreign(), Ok(false), "nothing")]
    #[case::pv_exists(json!({}), Err(anyhow!("no class")), Ok(true), "nothing")]
    #[case::pv_unreadable(json!({}), ours(), Err(anyhow!("no PV")), "no PV")]
    #[case::class_unreadable(json!({}), Err(anyhow!("no class")), Ok(false), "no class")]
    #[case::class_missing(json!({}), Ok(None), Ok(false), "StorageClass local does not exist")]
    #[case::refused(spec(json!({"accessModes": ["ReadWriteMany"]})), ours(), Ok(false), "access")]
    fn only_a_live_waiting_pvc_gets_a_volume(
        #[case] pvc_patch: Value,
        #[case] class: Result<Option<StorageClass>>,
        #[case] pv_exists: Result<bool>,
        #[case] expected: &str,
    ) {
        let waiting = claim(&spec(json!({"storageClassName": "local"})));
        let objects = Objects {
            pvc: &patched(waiting, &pvc_patch),
            class_name: "local",
            class,
            pv_exists,
        };
        let planned = match step(&id(), objects, &node(), &["default"]) {
            Step::Nothing => "nothing".into(),
            Step::Fail(error) => error.to_string(),
            Step::Create(_) => "create".into(),
            Step::Copy(_) => "clone".into(),
        };
        assert!(planned.starts_with(expected), "{planned}");
    }
}
