//! Saves a rebind or a move until it is finished, in one ConfigMap for each PVC in croft's namespace.

use anyhow::{Context, Error, Result, anyhow, ensure};
use croft_kube::{
    objects::{Precondition, delete_params, list, read, try_delete, try_patch},
    saved::{self, SAVED_LABEL},
};
use croft_model::{
    names::hash,
    protocol::{Address, Import},
    quantity::Bytes,
    volume::{PvcMetadata, incoming_handle},
};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    inventory::PvcName,
    relocate::{Move, Stage},
    session::Session,
};

/// The key in the ConfigMap's data that holds the job.
const DATA_KEY: &str = "job.json";
/// The value of [`SAVED_LABEL`] on a job's ConfigMap.
const LABEL_VALUE: &str = "rebind";

/// The command that a job belongs to, with what the node needs for its part.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Recover {
        volume: Address,
    },
    Undelete {
        volume: Address,
    },
    Shrink {
        volume: Address,
        size: Bytes,
    },
    Import(Box<Import>),
    /// `import --undo`: binds the PVC to the original PV again.
    Undo,
    /// `restore`, once the archive is unpacked.
    Restore {
        volume: Address,
    },
    /// Carried out by `relocate`. It is saved here so that a PVC has one unfinished job at most.
    Move(Box<Move>),
}

/// All that is needed to finish a rebind. Another version of the plugin may be the one to finish
/// it, so the serialised names must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub task: Task,
    /// The node that has the data.
    pub node: String,
    /// The namespace of the PVC.
    pub namespace: String,
    #[serde(rename = "claim")]
    pub pvc_name: String,
    /// The name of the PV that the PVC is to be bound to.
    #[serde(rename = "volume")]
    pub pv_name: String,
    /// The reclaim policy that the PV gets at the end.
    #[serde(rename = "policy")]
    pub reclaim_policy: String,
    /// The PVC to delete, which the new one is modelled on.
    #[serde(rename = "oldClaim")]
    pub old_pvc: Option<PersistentVolumeClaim>,
    /// The PV named `pv_name`, as it was when the job was planned.
    #[serde(rename = "oldVolume")]
    pub old_pv: Option<PersistentVolume>,
    /// True if the user has stated that the PVC's controller will not create it again.
    pub controller_paused: bool,
    /// True if an import copies while pods run, and then waits for them to stop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_live: bool,
    /// The most bytes that a live import copies in a second while pods run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<Bytes>,
    /// The labels and annotations for the new PVC, if there is no old one to take them from.
    #[serde(
        rename = "claimMetadata",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub pvc_metadata: Option<PvcMetadata>,
}

impl Job {
    /// Lists the unfinished jobs of all namespaces.
    pub async fn list(session: &Session) -> Result<Vec<Self>> {
        let selector = format!("{SAVED_LABEL}={LABEL_VALUE}");
        let config_maps = list(&config_map_api(session), &selector).await?;
        config_maps.iter().map(Self::parse).collect()
    }

    /// Returns the unfinished job for a PVC, if there is one.
    pub async fn find(session: &Session, namespace: &str, pvc_name: &str) -> Result<Option<Self>> {
        let name = config_map_name(namespace, pvc_name);
        let config_map = read(&config_map_api(session), &name).await?;
        config_map.as_ref().map(Self::parse).transpose()
    }

    fn parse(config_map: &ConfigMap) -> Result<Self> {
        let name = config_map.name_any();
        let text = config_map.data.as_ref().and_then(|data| data.get(DATA_KEY));
        let text = text.map_or("", String::as_str);

        let job: Self = serde_json::from_str(text)
            .with_context(|| format!("ConfigMap {name} holds no job; delete it"))?;
        ensure!(
            job.config_map_name() == name,
            "ConfigMap {name} holds another claim's job"
        );
        Ok(job)
    }

    /// Saves the job. Overwrites only an earlier state of the same job, or the import that it
    /// undoes, and fails if the PVC has any other unfinished job.
    pub async fn save(&self, session: &Session) -> Result<()> {
        const CONCURRENT_RUN: &str = "another run is working on the same claim";

        let name = self.config_map_name();
        let namespace = session.croft_namespace();
        let content = [(DATA_KEY, json!(self))];
        let is_new = saved::save(&session.client, namespace, &name, LABEL_VALUE, content).await?;
        if is_new {
            return Ok(());
        }

        let api = config_map_api(session);
        let config_map = read(&api, &name).await?.context(CONCURRENT_RUN)?;
        let earlier = Self::parse(&config_map)?;
        let is_same_job = earlier.command() == self.command()
            && earlier.pv_name == self.pv_name
            && self.as_move().is_none();
        let is_undo = matches!((&earlier.task, &self.task), (Task::Import(_), Task::Undo));
        if !is_same_job && !is_undo {
            return Err(earlier.unfinished_error());
        }

        let change = json!({ "data": { DATA_KEY: format!("{:#}", json!(self)) } });
        let patched = try_patch(&api, &config_map, change).await?;
        ensure!(patched.is_some(), CONCURRENT_RUN);
        Ok(())
    }

    /// Replaces this job with `next`, or with `None` deletes it. Returns false, and changes nothing,
    /// unless exactly this job is what is saved.
    pub async fn replace(&self, session: &Session, next: Option<&Self>) -> Result<bool> {
        let api = config_map_api(session);
        let Some(config_map) = read(&api, &self.config_map_name()).await? else {
            return Ok(false);
        };
        if json!(Self::parse(&config_map)?) != json!(self) {
            return Ok(false);
        }
        let Some(next) = next else {
            try_delete(
                &api,
                &config_map,
                delete_params(&config_map, Precondition::Unchanged),
            )
            .await?;
            return Ok(true);
        };
        let change = json!({ "data": { DATA_KEY: format!("{:#}", json!(next)) } });
        Ok(try_patch(&api, &config_map, change).await?.is_some())
    }

    /// Returns the move that this job is, if it is one.
    pub fn as_move(&self) -> Option<&Move> {
        match &self.task {
            Task::Move(details) => Some(details),
            _ => None,
        }
    }

    /// Deletes the job's ConfigMap, if it exists.
    pub async fn delete(&self, session: &Session) -> Result<()> {
        let api = config_map_api(session);
        let Some(config_map) = read(&api, &self.config_map_name()).await? else {
            return Ok(());
        };
        let params = delete_params(&config_map, Precondition::SameUid);
        try_delete(&api, &config_map, params).await
    }

    /// Returns the name of the job's ConfigMap, which is the same for all jobs of one PVC.
    pub fn config_map_name(&self) -> String {
        config_map_name(&self.namespace, &self.pvc_name)
    }

    /// Returns the namespace and name of the job's PVC.
    pub fn pvc(&self) -> PvcName {
        PvcName {
            namespace: self.namespace.clone(),
            name: self.pvc_name.clone(),
        }
    }

    /// Returns the error for a command that must wait until this job is finished.
    pub fn unfinished_error(&self) -> Error {
        anyhow!(
            "a change to claim {} is unfinished, or another run is at work on it; \
             first run {}, or give it up with {}",
            self.pvc(),
            self.command(),
            self.abandon_command()
        )
    }

    /// Returns the command line that gives the job up.
    pub fn abandon_command(&self) -> String {
        let namespace = &self.namespace;
        let pvc_name = &self.pvc_name;
        match self.task {
            Task::Move(_) => format!("kubectl croft move -n {namespace} {pvc_name} --abort"),
            _ => format!("kubectl croft abandon -n {namespace} {pvc_name}"),
        }
    }

    /// Returns the command line that finishes the job.
    pub fn command(&self) -> String {
        let namespace = &self.namespace;
        let pvc_name = &self.pvc_name;
        match &self.task {
            Task::Recover { .. } => format!("kubectl croft recover {}", self.pv_name),
            Task::Undelete { .. } => format!("kubectl croft undelete {}", self.pv_name),
            Task::Shrink { size, .. } => {
                format!("kubectl croft shrink -n {namespace} {pvc_name} {size}")
            }
            Task::Import(_) => format!("kubectl croft import -n {namespace} {pvc_name}"),
            Task::Restore { .. } => format!("kubectl croft restore -n {namespace} {pvc_name}"),
            Task::Move(details) if matches!(details.stage, Stage::Aborting { .. }) => {
                self.abandon_command()
            }
            Task::Move(details) => {
                format!(
                    "kubectl croft move -n {namespace} {pvc_name} --to {} --pool {}",
                    self.node, details.target.pool
                )
            }
            Task::Undo => format!("kubectl croft import -n {namespace} {pvc_name} --undo"),
        }
    }

    /// Returns the handle of the volume to bind. An undo has none, as its PV is not croft's.
    pub fn handle(&self) -> Option<&str> {
        match &self.task {
            Task::Import(import) => Some(import.handle.as_str()),
            Task::Move(details) => Some(details.source.handle.as_str()),
            _ => Some(self.volume()?.handle.as_str()),
        }
    }

    /// Returns the volume to bind, if it existed before the job.
    pub fn volume(&self) -> Option<&Address> {
        match &self.task {
            Task::Recover { volume }
            | Task::Undelete { volume }
            | Task::Restore { volume }
            | Task::Shrink { volume, .. } => Some(volume),
            Task::Import(_) | Task::Undo | Task::Move(_) => None,
        }
    }

    /// Returns true if `name` is the job's PV or its volume handle.
    pub fn binds_volume(&self, name: &str) -> bool {
        self.pv_name == name || self.handle() == Some(name)
    }

    /// Returns true if `name` is the job's PV, its volume handle, the PV of the old PVC, or a move's copy.
    pub fn involves_volume(&self, name: &str) -> bool {
        let old_spec = self.old_pvc.as_ref().and_then(|pvc| pvc.spec.as_ref());
        let displaced_pv = old_spec.and_then(|spec| spec.volume_name.as_deref());
        let is_copy = self
            .as_move()
            .is_some_and(|details| incoming_handle(details.transfer).as_str() == name);
        self.binds_volume(name) || displaced_pv == Some(name) || is_copy
    }

    /// Returns true if the job creates its PVC when that is missing. `recover` leaves that to the
    /// PVC's owner, unless it has deleted the PVC itself.
    pub fn creates_pvc(&self) -> bool {
        self.old_pvc.is_some() || !matches!(self.task, Task::Recover { .. })
    }
}

fn config_map_name(namespace: &str, pvc_name: &str) -> String {
    format!("croft-rebind-{}", hash(&format!("{namespace}/{pvc_name}")))
}

fn config_map_api(session: &Session) -> Api<ConfigMap> {
    session.namespaced_api(session.croft_namespace())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    #[test]
    fn a_saved_job_keeps_its_field_names() {
        let saved = json!({
            "task": "undo",
            "node": "a",
            "namespace": "db",
            "claim": "data",
            "volume": "pvc-1",
            "policy": "Retain",
            "oldClaim": fixtures::pvc(&json!({})),
            "oldVolume": fixtures::pv("pvc-1", "a", "Bound", "v1"),
            "controllerPaused": true,
        });
        let job: Job = serde_json::from_value(saved.clone()).unwrap();
        assert_eq!(json!(job), saved);
    }
}
