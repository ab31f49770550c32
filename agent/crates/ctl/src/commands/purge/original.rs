//! Purges the original PV that an import left behind.
//!
//! The agent only ever reads such a PV's directory, so removing it is left to the provisioner that
//! made it, or to the user if there is none.

use anyhow::{Result, ensure};
use croft_kube::{objects::try_patch, pv};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

use super::{delete_pv, require_no_unfinished_job};
use crate::{
    console::{Confirmation, say},
    import_source::{IMPORTED_AS, host_directory},
    inventory::{Inventory, State},
    session::Session,
};

/// Purges `original`, which must have the annotation [`IMPORTED_AS`].
pub async fn purge(
    session: &Session,
    inventory: &Inventory,
    original: &PersistentVolume,
    confirmation: &Confirmation,
) -> Result<()> {
    let name = original.name_any();
    require_no_unfinished_job(session, &name).await?;
    require_superseded(inventory, original)?;

    let directory = host_directory(original).unwrap_or_default();
    let path = directory.display();
    let provisioner = original.annotations().get(pv::PROVISIONED_BY);
    let step = match provisioner {
        Some(provisioner) => {
            format!("set the policy of PV {name} to Delete, so that {provisioner} ERASES {path}")
        }
        None => format!(
            "delete PV {name}; it has no provisioner, so remove {path} on its node yourself"
        ),
    };
    if !confirmation.confirm(&[step])? {
        return Ok(());
    }

    // The prompt may have waited long for its answer, and the copy may be gone by now.
    require_no_unfinished_job(session, &name).await?;
    require_superseded(&Inventory::collect(session).await?, original)?;

    if provisioner.is_none() {
        return delete_pv(session, original).await;
    }
    let change = json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } });
    let patched = try_patch(&session.cluster_api(), original, change).await?;
    ensure!(patched.is_some(), "PV {name} has changed; look again");
    say(format!("handed PV {name} back to its provisioner"));
    Ok(())
}

/// Fails unless the original has no PVC, and an agent has just reported its copy, which is Bound.
fn require_superseded(inventory: &Inventory, original: &PersistentVolume) -> Result<()> {
    let name = original.name_any();
    let phase = pv::phase(original);
    ensure!(
        matches!(phase, "Released" | "Failed"),
        "PV {name} is {phase}"
    );

    let copy = inventory.find_item(&original.annotations()[IMPORTED_AS], None);
    let is_copy_bound = copy.is_ok_and(|copy| copy.state == State::Bound && copy.volume.is_some());
    ensure!(
        is_copy_bound,
        "the copy of {name} is not Bound on a node that answers, so this may be the only one; \
         it is left alone"
    );
    Ok(())
}
