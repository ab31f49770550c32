//! Server-side dry runs of the PV and PVC that a rebind writes, so that nothing is deleted which
//! the API server would refuse to create again.
//!
//! The API server handles a create in this order: mutating admission, validation, validating
//! admission with ResourceQuota last, and then storage, which finds a name that is taken. So 409
//! AlreadyExists means that every check passed, and "exceeded quota" that every other check did.

use anyhow::{Context, Result};
use croft_kube::{
    objects::{list, read},
    request::{self, call},
};
use croft_model::{
    protocol::Volume,
    quantity::Bytes,
    volume::{Amount, Origin, Record, State, VolumeId, VolumeKind},
};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use uuid::Uuid;

use super::{Job, Task, manifests, owners, quota};
use crate::session::Session;

/// A node rounds a volume's size up to a whole block, which is at least this large.
pub const BLOCK_SIZE: u64 = 4096;

const DRY_RUN: PostParams = PostParams {
    dry_run: true,
    field_manager: None,
};

/// Fails if the API server would refuse the job's PV or PVC. Changes nothing.
///
/// `volume` is the data that the PVC is to get. `recover`, `undelete` and `restore` must give it;
/// for the other tasks it can be predicted from the job.
pub async fn check(session: &Session, job: &Job, volume: Option<&Volume>) -> Result<()> {
    let pv = expected_pv(job, volume)?;
    check_pvc(session, job, &pv).await?;
    check_pv(session, job, &pv).await
}

/// Fails if the API server would refuse to create `pv` once its name is free.
pub async fn check_pv_creation(session: &Session, pv: &PersistentVolume) -> Result<()> {
    let pvs = session.cluster_api();
    request::ignore_conflict(call("create the PV", pvs.create(&DRY_RUN, pv)).await)
}

/// Dry-runs the reservation of the PV: a patch if the PV can stay, and otherwise a create.
async fn check_pv(session: &Session, job: &Job, wanted: &PersistentVolume) -> Result<()> {
    let pvs = session.cluster_api::<PersistentVolume>();
    let live = read(&pvs, &job.pv_name).await?;
    if !live.is_some_and(|live| manifests::is_reusable(&live, job)) {
        let reserved = manifests::reserved_pv(wanted, job, None);
        return check_pv_creation(session, &reserved).await;
    }

    let params = PatchParams::default().dry_run();
    let reservation = Patch::Merge(manifests::reservation_patch(wanted, job, None));
    let request = pvs.patch(&job.pv_name, &params, &reservation);
    call("reserve the PV", request).await?;
    Ok(())
}

/// Dry-runs the creation of the PVC for `pv`, if the job will create one.
async fn check_pvc(session: &Session, job: &Job, pv: &PersistentVolume) -> Result<()> {
    if !job.creates_pvc() {
        return Ok(());
    }

    let pvcs = session.namespaced_api::<PersistentVolumeClaim>(&job.namespace);
    let old_pvc = read(&pvcs, &job.pvc_name).await?;
    let mut job = job.clone();
    if let Some(live) = &old_pvc {
        let uid_to_delete = job.old_pvc.as_ref().and_then(ResourceExt::uid);
        if live.uid() != uid_to_delete {
            // The job binds the PVC that is there, and creates none.
            return Ok(());
        }
        // The new PVC copies the labels and annotations that the old one has when it is deleted.
        job.old_pvc = Some(live.clone());
    }

    let mut new_pvc = manifests::new_pvc(&job, pv);
    owners::remove_missing(session, &mut new_pvc).await;
    let refusal = match call("create the claim", pvcs.create(&DRY_RUN, &new_pvc)).await {
        Err(error) if !request::is_conflict(&error) => error,
        _ => return Ok(()),
    };

    // A quota still counts the old PVC, so its refusal may end with that PVC's deletion.
    let Some(old_pvc) = old_pvc else {
        return Err(refusal);
    };
    let Some(quota_name) = quota::exceeded_name(&refusal) else {
        return Err(refusal);
    };
    let quotas = list(&session.namespaced_api(&job.namespace), "")
        .await
        .with_context(|| format!("{refusal}; cannot tell whether deleting the old claim helps"))?;
    if !quota::explains_refusal(&quotas, &quota_name, &new_pvc)? {
        return Err(refusal);
    }
    quota::check_replacement(&quotas, &old_pvc, &new_pvc)
}

/// Returns the PV as it will be once the node has done its part of the job.
fn expected_pv(job: &Job, volume: Option<&Volume>) -> Result<PersistentVolume> {
    match (&job.task, volume) {
        (Task::Import(import), None) => {
            let copy = expected_volume(
                &import.handle,
                VolumeKind::Directory,
                import.size,
                &import.origin,
            )?;
            manifests::new_pv(job, Some(&copy))
        }
        (Task::Shrink { size, .. }, _) => {
            let capacity = Quantity(size.round_up(BLOCK_SIZE).to_string());
            let mut pv = manifests::new_pv(job, volume)?;
            pv.spec.get_or_insert_default().capacity = Some([("storage".into(), capacity)].into());
            Ok(pv)
        }
        _ => manifests::new_pv(job, volume),
    }
}

/// Returns a stand-in for a volume that has yet to be made. The pool, the project ID and
/// the inode limit are placeholders, since the node chooses them.
pub fn expected_volume(
    handle: &VolumeId,
    kind: VolumeKind,
    size: Bytes,
    origin: &Origin,
) -> Result<Volume> {
    let limit = Amount {
        bytes: size.round_up(BLOCK_SIZE),
        inodes: 1,
    };
    let record = json!({
        "format": Record::FORMAT,
        "state": State::Complete,
        "handle": handle,
        "mode": kind,
        "projectId": 1,
        "limit": limit,
        "bytesPerInode": Bytes(BLOCK_SIZE),
        "origin": origin,
        "exposed": false,
    });

    Ok(Volume {
        pool: "default".into(),
        pool_uuid: Uuid::nil(),
        fs_type: None,
        record: serde_json::from_value(record)?,
        used: None,
        mounted: false,
    })
}
