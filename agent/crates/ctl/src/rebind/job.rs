//! A rebind, as it is saved until it is finished: one ConfigMap in croft's namespace for each claim.

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{
    objects::{Precondition, delete_params, list, read, try_delete, try_patch},
    saved::SAVED_LABEL,
};
use croft_model::{
    names::hash,
    protocol::{Address, Import},
    quantity::Bytes,
};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::session::Session;

const KEY: &str = "job.json";
const PURPOSE: &str = "rebind";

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
    /// Back to the PV that an import left.
    Undo,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub task: Task,
    pub node: String,
    pub namespace: String,
    pub claim: String,
    /// The PV that the claim is to have, and its reclaim policy at the end.
    pub volume: String,
    pub policy: String,
    /// The claim to delete, which the new one takes after.
    pub old_claim: Option<PersistentVolumeClaim>,
    /// The PV of that name, as it was.
    pub old_volume: Option<PersistentVolume>,
    pub controller_paused: bool,
}

fn name(namespace: &str, claim: &str) -> String {
    format!("croft-rebind-{}", hash(&format!("{namespace}/{claim}")))
}

fn api(session: &Session) -> Api<ConfigMap> {
    session.within(session.home())
}

impl Job {
    pub async fn all(session: &Session) -> Result<Vec<Self>> {
        list(&api(session), &format!("{SAVED_LABEL}={PURPOSE}"))
            .await?
            .iter()
            .map(Self::parse)
            .collect()
    }

    pub async fn find(session: &Session, namespace: &str, claim: &str) -> Result<Option<Self>> {
        read(&api(session), &name(namespace, claim))
            .await?
            .as_ref()
            .map(Self::parse)
            .transpose()
    }

    fn parse(saved: &ConfigMap) -> Result<Self> {
        let text = saved
            .data
            .as_ref()
            .and_then(|data| data.get(KEY))
            .map_or("", String::as_str);
        let job: Self = serde_json::from_str(text)
            .with_context(|| format!("ConfigMap {} holds no job", saved.name_any()))?;
        ensure!(
            job.name() == saved.name_any(),
            "ConfigMap {} holds another claim's job",
            saved.name_any()
        );
        Ok(job)
    }

    pub fn name(&self) -> String {
        name(&self.namespace, &self.claim)
    }

    /// Overwrites only an earlier state of the same job, or the import that it undoes.
    pub async fn save(&self, session: &Session) -> Result<()> {
        if croft_kube::saved::save(
            &session.client,
            session.home(),
            &self.name(),
            PURPOSE,
            [(KEY, json!(self))],
        )
        .await?
        {
            return Ok(());
        }
        let raced = "another run is working on the same claim";
        let saved = read(&api(session), &self.name()).await?.context(raced)?;
        let earlier = Self::parse(&saved)?;
        let same = earlier.command() == self.command() && earlier.volume == self.volume;
        if !same && !matches!((&earlier.task, &self.task), (Task::Import(_), Task::Undo)) {
            return earlier.in_the_way();
        }
        let change = json!({ "data": { KEY: format!("{:#}", json!(self)) } });
        try_patch(&api(session), &saved, change)
            .await?
            .context(raced)
            .map(drop)
    }

    pub async fn forget(&self, session: &Session) -> Result<()> {
        let Some(saved) = read(&api(session), &self.name()).await? else {
            return Ok(());
        };
        try_delete(
            &api(session),
            &saved,
            delete_params(&saved, Precondition::SameUid),
        )
        .await
    }

    pub fn in_the_way<T>(&self) -> Result<T> {
        bail!(
            "a change to claim {}/{} is unfinished; first run {}",
            self.namespace,
            self.claim,
            self.command()
        )
    }

    /// What finishes the job.
    pub fn command(&self) -> String {
        let (namespace, claim) = (&self.namespace, &self.claim);
        match &self.task {
            Task::Recover { .. } => format!("kubectl croft recover {}", self.volume),
            Task::Undelete { .. } => format!("kubectl croft undelete {}", self.volume),
            Task::Shrink { size, .. } => {
                format!("kubectl croft shrink -n {namespace} {claim} {size}")
            }
            Task::Import(_) => format!("kubectl croft import -n {namespace} {claim}"),
            Task::Undo => format!("kubectl croft import -n {namespace} {claim} --undo"),
        }
    }

    pub fn handle(&self) -> Option<&str> {
        match &self.task {
            Task::Recover { volume } | Task::Undelete { volume } | Task::Shrink { volume, .. } => {
                Some(volume.handle.as_str())
            }
            Task::Import(import) => Some(import.handle.as_str()),
            Task::Undo => None,
        }
    }

    /// Whether it concerns the volume with this name or handle.
    pub fn concerns(&self, name: &str) -> bool {
        let displaced = self
            .old_claim
            .as_ref()
            .and_then(|claim| claim.spec.as_ref()?.volume_name.as_deref());
        self.volume == name || self.handle() == Some(name) || displaced == Some(name)
    }

    /// `recover` leaves a missing claim to its owner.
    pub fn makes_claim(&self) -> bool {
        self.old_claim.is_some() || !matches!(self.task, Task::Recover { .. })
    }

    pub fn resumption(&self) -> String {
        format!(
            "finish what an earlier run began: bind claim {}/{} to {}",
            self.namespace, self.claim, self.volume
        )
    }
}
