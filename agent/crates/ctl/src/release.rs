//! Plans to give up volumes that cannot be reached, for `release-node` and `replace-pool`.
//!
//! Releasing a volume deletes its PVC and its PV, so that the PVC's owner can rebuild elsewhere. It
//! never touches data. [`Releaser`](croft_kube::lost_volume::Releaser) carries the plan out.

use anyhow::{Result, bail};
use croft_kube::{objects::list, pod::pod_uses, pv};
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use kube::ResourceExt;

use crate::{
    inventory::{Inventory, has_volume},
    rebind::Job,
    session::Session,
};

/// Returns one step for the release of each PV. Fails if a PV's data turns out to be within reach,
/// or if the PV is part of an unfinished job.
pub async fn plan_steps(
    session: &Session,
    inventory: &Inventory,
    pvs: &[&PersistentVolume],
) -> Result<Vec<String>> {
    let pods = list(&session.cluster_api(), "").await?;
    let jobs = Job::list(session).await?;

    let mut steps = Vec::new();
    for pv in pvs {
        require_out_of_reach(inventory, pv)?;
        if let Some(job) = jobs.iter().find(|job| job.involves_volume(&pv.name_any())) {
            bail!(
                "{} is unfinished; give it up with {}",
                job.command(),
                job.abandon_command()
            );
        }
        steps.push(describe_release(inventory, pv, &pods));
    }
    Ok(steps)
}

/// Fails if the PV's disk is attached to a node, unless it can be read and lacks the volume.
fn require_out_of_reach(inventory: &Inventory, pv: &PersistentVolume) -> Result<()> {
    let Some((node, pool)) = inventory.locate_disk(pv) else {
        return Ok(());
    };
    let name = pv.name_any();

    if pv::handle(pv).is_some_and(|handle| has_volume(pool, &handle)) {
        bail!("the disk of {name} is on {node}; run kubectl croft recover");
    }
    if pool.space.is_none() {
        bail!(
            "the disk of {name} is on {node}; \
             run kubectl croft replace-pool {node} {}, then kubectl croft recover",
            pool.name
        );
    }
    Ok(())
}

/// Names the objects that releasing the PV deletes.
fn describe_release(inventory: &Inventory, pv: &PersistentVolume, pods: &[Pod]) -> String {
    let pv_name = pv.name_any();
    let Some(pvc) = inventory.bound_pvc(pv) else {
        return format!("delete PV {pv_name}");
    };

    let namespace = pvc.namespace().unwrap_or_default();
    let pvc_name = pvc.name_any();
    let its_pods: String = pods
        .iter()
        .filter(|pod| pod.namespace() == pvc.namespace() && pod_uses(pod, &pvc_name))
        .map(|pod| format!(", its pod {}", pod.name_any()))
        .collect();
    format!("delete claim {namespace}/{pvc_name}{its_pods} and PV {pv_name}")
}
