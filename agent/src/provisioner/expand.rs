//! Growing a volume, in the role of Kubernetes' external resizer. It needs no work from kubelet.

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Provisioner, measured};
use croft_kube::{
    claim,
    pv::{self, Placement},
};
use croft_kube::{
    cluster::{self, call, events},
    task::blocking,
};
use croft_model::{
    quantity::{self, Bytes},
    volume::{ClaimRef, VolumeId},
};
use croft_pool as pool;
use croft_sys::crash::Point;

const IN_PROGRESS: &str = "ControllerResizeInProgress";
const INFEASIBLE: &str = "ControllerResizeInfeasible";
const RESIZING: &str = "Resizing";
const ERROR: &str = "ControllerResizeError";
const CONDITIONS: [&str; 4] = [
    RESIZING,
    ERROR,
    "FileSystemResizePending",
    "NodeResizeError",
];
const NO_NODE_WORK: &str = "volume.kubernetes.io/node-expansion-not-required";

#[derive(Debug)]
enum Progress {
    Started,
    /// It may work when tried again.
    Failed(String),
    /// It cannot work until the request is lowered or space is freed.
    Infeasible(String),
    Finished(Bytes),
}

/// The patch that shows `progress` on a claim, or `None` if the claim already says as much.
fn status_patch(claim: &PersistentVolumeClaim, progress: &Progress, now: Time) -> Option<Value> {
    let status = claim.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.unwrap_or_default();
    let requested = claim::requested(claim);
    let allocated = status
        .allocated_resources
        .and_then(|mut resources| resources.remove("storage"));
    let state = claim::resize_state(claim)
        .filter(|_| allocated.is_some_and(|allocated| allocated.0 == requested));
    let shows_error = conditions.iter().any(|condition| condition.type_ == ERROR);

    let (state, condition) = match progress {
        // A retry must not flip the claim back and forth.
        Progress::Started if matches!(state, Some(IN_PROGRESS | INFEASIBLE)) => return None,
        Progress::Failed(_) if state == Some(IN_PROGRESS) && shows_error => return None,
        Progress::Infeasible(_) if state == Some(INFEASIBLE) => return None,
        Progress::Started => (Some(IN_PROGRESS), Some((RESIZING, None))),
        Progress::Failed(message) => (Some(IN_PROGRESS), Some((ERROR, Some(message)))),
        Progress::Infeasible(message) => (Some(INFEASIBLE), Some((ERROR, Some(message)))),
        Progress::Finished(_) => (None, None),
    };
    let still_resizing = |kind: &str| kind == RESIZING && matches!(progress, Progress::Failed(_));
    conditions
        .retain(|old| !CONDITIONS.contains(&old.type_.as_str()) || still_resizing(&old.type_));
    conditions.extend(
        condition.map(|(kind, message)| PersistentVolumeClaimCondition {
            type_: kind.into(),
            status: "True".into(),
            message: message.cloned(),
            last_transition_time: Some(now),
            ..PersistentVolumeClaimCondition::default()
        }),
    );
    let mut patch = json!({
        "metadata": { "resourceVersion": claim.resource_version() },
        "status": {
            "allocatedResources": { "storage": requested },
            "allocatedResourceStatuses": { "storage": state },
            "conditions": conditions,
        },
    });
    if let Progress::Finished(size) = progress {
        patch["status"]["capacity"] = json!({ "storage": size.to_string() });
        patch["metadata"]["annotations"] = json!({ NO_NODE_WORK: "true" });
    }
    Some(patch)
}

impl Provisioner {
    /// The limit is raised first, then the PV, then the claim, so that neither ever overstates the size.
    pub(super) async fn expand(
        &self,
        id: &VolumeId,
        volume: &PersistentVolume,
        cached: PersistentVolumeClaim,
    ) -> Result<()> {
        let here = pv::placement(volume, &self.node) == Placement::Here;
        if !here && !matches!(self.locate_for(id, volume).await, Ok(Some(_))) {
            return Ok(());
        }
        // The patch that announces new work fails unless the cached claim is current, so it stands in for a read.
        let is_new = status_patch(&cached, &Progress::Started, events::now()).is_some();
        let claim = if is_new {
            Some(cached)
        } else {
            self.live_claim(&claim::reference(&cached)).await?
        };
        let Some(claim) = claim.filter(claim::wants_growth) else {
            return Ok(());
        };
        let requested = claim::requested(&claim).to_owned();
        let claim = self.report(claim, Progress::Started).await?;
        Point::ExpandAnnounced.reach_async().await;
        let message = format!("Growing volume {id} to {requested}");
        let work = measured(
            "grow",
            self.watched(
                &claim,
                "VolumeResizeFailed",
                self.grow(id, volume, &requested),
            ),
        );

        match tokio::join!(work, self.events.normal(&claim, RESIZING, &message)).0 {
            Ok(size) => {
                let claim = self.report(claim, Progress::Finished(size)).await?;
                Point::ExpandClaimFinished.reach_async().await;
                self.events
                    .normal(
                        &claim,
                        "VolumeResizeSuccessful",
                        &format!("Volume {id} now has {size}"),
                    )
                    .await;
                Ok(())
            }
            Err(error) if cluster::is_conflict(&error) => Err(error),
            Err(error) => {
                self.events
                    .warning(&claim, "VolumeResizeFailed", &error)
                    .await;
                let no_room = error
                    .downcast_ref::<pool::Error>()
                    .is_some_and(|it| it.fault.reason() == "no_room");
                if no_room || error.is::<quantity::Error>() {
                    // Each resync tries again, in case space has been freed.
                    return self
                        .report(claim, Progress::Infeasible(format!("{error:#}")))
                        .await
                        .map(drop);
                }
                self.report(claim, Progress::Failed(format!("{error:#}")))
                    .await?;
                Err(error)
            }
        }
    }

    async fn grow(
        &self,
        id: &VolumeId,
        volume: &PersistentVolume,
        requested: &str,
    ) -> Result<Bytes> {
        let (handle, requested) = (id.clone(), requested.parse()?);
        let (pool, _) = self
            .locate_for(id, volume)
            .await?
            .with_context(|| format!("there is no volume {id}"))?;
        let size = blocking(move || pool.grow(&handle, requested)).await?;
        self.pools.refresh();
        let capacity = json!({ "capacity": { "storage": size.to_string() } });
        let patch = Patch::Merge(json!({ "metadata": { "uid": volume.uid() }, "spec": capacity }));
        call(
            "update the PV's size",
            self.volume_api()
                .patch(&volume.name_any(), &PatchParams::default(), &patch),
        )
        .await?;
        Point::ExpandPvPatched.reach_async().await;
        Ok(size)
    }

    async fn report(
        &self,
        claim: PersistentVolumeClaim,
        progress: Progress,
    ) -> Result<PersistentVolumeClaim> {
        let Some(patch) = status_patch(&claim, &progress, events::now()) else {
            return Ok(claim);
        };
        let ClaimRef {
            namespace, name, ..
        } = claim::reference(&claim);
        let (api, patch) = (self.claim_api(&namespace), Patch::Merge(patch));
        call(
            "update the claim's status",
            api.patch_status(&name, &PatchParams::default(), &patch),
        )
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use croft_kube::examples::{self, patched};

    fn growing() -> PersistentVolumeClaim {
        let conditions = json!([{ "type": "Unrelated", "status": "True" }]);
        examples::claim(
            &json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}, "conditions": conditions}}),
        )
    }

    /// Applies the progress, and returns the state and the conditions that the claim then shows.
    fn show(
        claim: &mut PersistentVolumeClaim,
        progress: &Progress,
    ) -> (Option<String>, Vec<String>) {
        *claim = patched(
            &*claim,
            &status_patch(claim, progress, events::now()).unwrap(),
        );
        let conditions = claim
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        (
            claim::resize_state(claim).map(String::from),
            conditions
                .map(|condition| condition.type_.clone())
                .collect(),
        )
    }

    #[test]
    fn finishing_clears_only_what_resizing_set() {
        let mut claim = growing();
        assert_eq!(
            show(&mut claim, &Progress::Started).1,
            ["Unrelated", RESIZING]
        );
        assert_eq!(
            show(&mut claim, &Progress::Failed("x".into())).1,
            ["Unrelated", RESIZING, ERROR]
        );
        assert_eq!(
            show(&mut claim, &Progress::Finished(Bytes(2 << 30))),
            (None, vec!["Unrelated".into()])
        );
        assert!(!claim::wants_growth(&claim));
        assert_eq!(
            json!(claim)["status"]["allocatedResources"]["storage"],
            "2Gi"
        );
    }

    #[test]
    fn a_retry_writes_nothing_until_the_request_changes() {
        for failure in [Progress::Failed, Progress::Infeasible] {
            let mut claim = growing();
            show(&mut claim, &failure("5Mi free".into()));
            assert_eq!(
                status_patch(&claim, &Progress::Started, events::now()),
                None
            );
            assert_eq!(
                status_patch(&claim, &failure("4Mi free".into()), events::now()),
                None
            );
            claim = patched(
                claim,
                &json!({"spec": {"resources": {"requests": {"storage": "1500Mi"}}}}),
            );
            assert_eq!(
                show(&mut claim, &Progress::Started).0.as_deref(),
                Some(IN_PROGRESS)
            );
        }
    }
}
