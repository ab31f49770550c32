//! Reads the cluster's pods, and stands in for those that its workloads could create.

use std::collections::BTreeMap;

use anyhow::Result;
use croft_kube::{objects::list, pod};
use futures::try_join;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::CronJob,
    core::v1::{
        PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume,
    },
};
use kube::{ResourceExt, api::ObjectMeta};

use super::constraints::{Cluster, claims_of, node_name, uses};
use crate::{inventory::Inventory, session::Session};

impl Cluster {
    /// Reads the classes, the pods and the workloads.
    pub async fn read(session: &Session, inventory: &Inventory) -> Result<Self> {
        let pvcs = &inventory.pvcs;
        let (classes, mut pods, sets, deployments, cron_jobs) = try_join!(
            list_all(session),
            list_all::<Pod>(session),
            list_all::<StatefulSet>(session),
            list_all::<Deployment>(session),
            list_all::<CronJob>(session),
        )?;
        pods.retain(|pod| !matches!(pod::phase(pod), Some("Succeeded" | "Failed")));

        let mut cluster = Self {
            classes,
            pods,
            pinned: Vec::new(),
        };
        let mut stand_ins: Vec<_> = sets
            .iter()
            .flat_map(|set| replicas_with_claims(set, pvcs))
            .collect();
        for deployment in deployments {
            stand_ins.extend(
                deployment
                    .spec
                    .map(|spec| stand_in(&deployment.metadata, spec.template)),
            );
        }
        for cron_job in cron_jobs {
            let job = cron_job.spec.and_then(|spec| spec.job_template.spec);
            stand_ins.extend(job.map(|job| stand_in(&cron_job.metadata, job.template)));
        }
        for pod in stand_ins {
            let claims = claims_of(&pod);
            if let Some(node) = node_name(&pod) {
                cluster
                    .pinned
                    .extend(claims.iter().map(|claim| (claim.clone(), node.clone())));
            }
            let is_running = |other: &Pod| claims.iter().all(|claim| uses(other, claim));
            if !claims.is_empty() && !cluster.pods.iter().any(is_running) {
                cluster.pods.push(pod);
            }
        }
        cluster.place_by_volumes(inventory);
        Ok(cluster)
    }
}

async fn list_all<K: croft_kube::objects::Object>(session: &Session) -> Result<Vec<K>> {
    list(&session.cluster_api(), "").await
}

/// Returns the pod that a workload would create.
fn stand_in(workload: &ObjectMeta, template: PodTemplateSpec) -> Pod {
    let metadata = ObjectMeta {
        name: workload.name.clone(),
        namespace: workload.namespace.clone(),
        labels: template.metadata.and_then(|metadata| metadata.labels),
        ..ObjectMeta::default()
    };
    Pod {
        metadata,
        spec: template.spec,
        status: None,
    }
}

/// Returns a stand-in for each replica of a StatefulSet that has a PVC, scaled down or not.
fn replicas_with_claims(set: &StatefulSet, pvcs: &[PersistentVolumeClaim]) -> Vec<Pod> {
    let Some(spec) = &set.spec else {
        return Vec::new();
    };
    let mut replicas = BTreeMap::new();
    for template in spec.volume_claim_templates.iter().flatten() {
        let prefix = format!("{}-{}-", template.name_any(), set.name_any());
        for pvc in pvcs
            .iter()
            .filter(|pvc| pvc.metadata.namespace == set.metadata.namespace)
        {
            let claim_name = pvc.name_any();
            let Some(ordinal) = claim_name
                .strip_prefix(&prefix)
                .and_then(|rest| rest.parse::<u32>().ok())
            else {
                continue;
            };
            let pod = replicas
                .entry(ordinal)
                .or_insert_with(|| stand_in(&set.metadata, spec.template.clone()));
            pod.metadata.name = Some(format!("{}-{ordinal}", set.name_any()));
            let source = PersistentVolumeClaimVolumeSource {
                claim_name,
                read_only: None,
            };
            let volume = Volume {
                persistent_volume_claim: Some(source),
                ..Volume::default()
            };
            pod.spec
                .get_or_insert_default()
                .volumes
                .get_or_insert_default()
                .push(volume);
        }
    }
    replicas.into_values().collect()
}
