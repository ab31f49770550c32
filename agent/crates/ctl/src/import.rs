//! `import`: taking over a volume that is a folder on a node, and going back to it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{
    affinity::matches_node,
    lost_volume::plan::name_each_other,
    objects::{list, read},
    pv::{self, reclaim_policy_or_default},
    pvc,
};
use croft_model::{
    names::DRIVER,
    protocol::{self, Measured, Work},
    quantity::Bytes,
    volume::{Origin, VolumeId},
};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use crate::{
    agent::Agent,
    rebind::{self, IMPORTED_AS, Job, Task, preflight},
    session::{Consent, Session, name, say, warn},
    table::size,
};

#[derive(clap::Args)]
pub struct Import {
    #[arg(value_parser = name)]
    claim: String,
    /// The StorageClass of croft's that the claim gets.
    #[arg(long, default_value = "local", value_parser = name)]
    class: String,
    /// The volume's size. Without it: the claim's request, or a quarter more than is used if that is too small.
    #[arg(long)]
    size: Option<Bytes>,
    /// The node that has the data, for a PV that does not say.
    #[arg(long, value_parser = name)]
    node: Option<String>,
    /// Accept an empty folder, which may otherwise be a disk that is not mounted.
    #[arg(long)]
    allow_empty: bool,
    /// Bind the claim to its original again, after an import that was finished or not.
    #[arg(long, conflicts_with_all = ["size", "class"])]
    undo: bool,
    /// Your word that the claim's controller will not re-create it.
    #[arg(long)]
    controller_paused: bool,
    #[command(flatten)]
    consent: Consent,
}

/// The folder on the node that a PV stands for.
pub fn folder(volume: &PersistentVolume) -> Option<PathBuf> {
    let spec = volume.spec.as_ref()?;
    let path = spec
        .host_path
        .as_ref()
        .map(|it| &it.path)
        .or(spec.local.as_ref().map(|it| &it.path))?;
    Some(Path::new(path).components().collect())
}

/// A volume that started full would stop its database at once.
fn choose_size(requested: Bytes, chosen: Option<Bytes>, smallest: Bytes) -> Result<Bytes> {
    match chosen {
        Some(size) if size < smallest => bail!("the data needs a volume of at least {smallest}"),
        Some(size) => Ok(size),
        None if requested > smallest => Ok(requested),
        None => Ok(Bytes(smallest.0.saturating_add(smallest.0 / 4)).round_up(1 << 20)),
    }
}

impl Import {
    pub async fn run(self, session: &Session) -> Result<()> {
        let planned = match (
            Job::find(session, &session.namespace, &self.claim).await?,
            self.undo,
        ) {
            (Some(mut job), _)
                if matches!(
                    (&job.task, self.undo),
                    (Task::Import(_), false) | (Task::Undo, true)
                ) =>
            {
                if let Task::Import(import) = &mut job.task {
                    import.size = self.size.unwrap_or(import.size);
                    import.allow_empty |= self.allow_empty;
                }
                job.controller_paused |= self.controller_paused;
                Some((vec![job.resumption()], job))
            }
            (Some(job), true) if matches!(job.task, Task::Import(_)) => {
                self.plan_undo(session, Some(job)).await?
            }
            (Some(job), _) => return job.in_the_way(),
            (None, true) => self.plan_undo(session, None).await?,
            (None, false) => self.plan(session).await?,
        };
        match planned {
            Some((plan, job)) if self.consent.given(&plan)? => rebind::run(session, job).await,
            _ => Ok(()),
        }
    }

    async fn plan(&self, session: &Session) -> Result<Option<(Vec<String>, Job)>> {
        let (claim, original) = rebind::bound_claim(session, &self.claim).await?;
        let (old, shown) = (
            original.name_any(),
            format!("claim {}/{}", session.namespace, self.claim),
        );
        if pv::csi_source(&original).is_some() {
            say(format!("{shown} is on a volume of croft's already."));
            return Ok(None);
        }
        let path = folder(&original)
            .with_context(|| format!("PV {old} is neither a hostPath nor a local volume"))?;
        let spec = claim.spec.clone().unwrap_or_default();
        ensure!(
            spec.volume_mode.as_deref() != Some("Block"),
            "{shown} is a block volume, and only folders are imported"
        );
        let access_modes = spec.access_modes.unwrap_or_default();
        if let Some(mode) = access_modes
            .iter()
            .find(|mode| !mode.starts_with("ReadWriteOnce"))
        {
            bail!("{shown} is {mode}, and a volume of croft's is on one node");
        }
        let class: Option<StorageClass> = read(&session.all(), &self.class).await?;
        let class = class.filter(|class| class.provisioner == DRIVER);
        let class = class.with_context(|| {
            format!(
                "croft has no StorageClass {}; name one with --class",
                self.class
            )
        })?;
        let node = self.node_of(session, &original).await?;
        for other in list::<PersistentVolume>(&session.all(), "")
            .await?
            .iter()
            .filter(|it| it.uid() != original.uid())
        {
            let overlaps = folder(other)
                .is_some_and(|theirs| theirs.starts_with(&path) || path.starts_with(theirs));
            ensure!(
                !overlaps || !matches_node(other, &node),
                "PV {} shares the folder {}",
                other.name_any(),
                path.display()
            );
        }
        rebind::require_idle(session, &claim, self.controller_paused).await?;

        let (node, parameters) = (node.name_any(), class.parameters.unwrap_or_default());
        let Measured { used, smallest } = self
            .measure(session, &node, &path, parameters.clone())
            .await?;
        let requested = pvc::requested_size(&claim).parse()?;
        let limit = choose_size(requested, self.size, smallest)?;
        let holds = format!("{} in {} files", size(used.bytes), used.inodes);
        if smallest >= requested {
            warn(format!(
                "warning: usage exceeds the request: {shown} asks for {requested} and holds {holds}"
            ));
        }
        say(
            "Note: with fsGroup, kubelet changes the group and mode of every file on a volume of croft's, unless the",
        );
        say(
            "pod has fsGroupChangePolicy: OnRootMismatch. A StatefulSet's template still names the old class.",
        );

        let handle = VolumeId::new(&format!("{}{}", pvc::HANDLE_PREFIX, uuid::Uuid::new_v4()))?;
        let kept = reclaim_policy_or_default(&original) == "Retain";
        let reclaim_policy = class
            .reclaim_policy
            .filter(|_| !kept)
            .unwrap_or("Retain".into());
        let plan = vec![
            format!("set Retain on PV {old}, so that its provisioner cannot delete it"),
            format!(
                "copy {} on {node} ({holds}) into a new volume of {limit}, and verify it",
                path.display()
            ),
            format!(
                "save {shown}, delete it, and create it again with the class {} and the policy {reclaim_policy}",
                self.class
            ),
            format!("leave the original until you run kubectl croft purge {old}"),
        ];
        let origin = Origin {
            claim: pvc::reference(&claim),
            class: self.class.clone(),
            node: node.clone(),
            access_modes,
            reclaim_policy: reclaim_policy.clone(),
            mount_options: class.mount_options.unwrap_or_default(),
        };
        let import = protocol::Import {
            handle: handle.clone(),
            path,
            size: limit,
            parameters,
            origin,
            seal: false,
            allow_empty: self.allow_empty,
        };
        let job = Job {
            volume: handle.to_string(),
            policy: reclaim_policy,
            ..self.job(session, Task::Import(Box::new(import)), node, claim)
        };
        preflight::check(session, &job, None).await?;
        Ok(Some((plan, job)))
    }

    async fn plan_undo(
        &self,
        session: &Session,
        begun: Option<Job>,
    ) -> Result<Option<(Vec<String>, Job)>> {
        let shown = format!("claim {}/{}", session.namespace, self.claim);
        let saved = begun.as_ref().and_then(|job| job.old_claim.clone());
        let live: Option<PersistentVolumeClaim> =
            read(&session.within(&session.namespace), &self.claim).await?;
        let stands = live
            .as_ref()
            .filter(|live| live.metadata.deletion_timestamp.is_none());
        if let Some(job) = begun.as_ref().filter(|_| {
            stands
                .zip(saved.as_ref())
                .is_some_and(|(a, b)| a.uid() == b.uid())
        }) {
            if self.consent.given(&[format!(
                "give up the import; {shown} stays as it is, with Retain on its PV"
            )])? {
                job.forget(session).await?;
                say(format!(
                    "gave up the import; kubectl croft purge {} removes what was copied",
                    job.volume
                ));
            }
            return Ok(None);
        }
        let (copy, node) = match &begun {
            Some(job) => (job.volume.clone(), Some(job.node.clone())),
            None => (
                rebind::bound_claim(session, &self.claim)
                    .await?
                    .1
                    .name_any(),
                None,
            ),
        };
        let is_original = |volume: &PersistentVolume| match &saved {
            Some(saved) => name_each_other(volume, saved),
            None => volume.annotations().get(IMPORTED_AS) == Some(&copy),
        };
        let original = list(&session.all(), "")
            .await?
            .into_iter()
            .find(is_original);
        let original =
            original.with_context(|| format!("{shown} has no original to go back to"))?;
        let (old, path) = (
            original.name_any(),
            folder(&original).context("its original is no folder")?,
        );
        ensure!(
            reclaim_policy_or_default(&original) == "Retain"
                && original.metadata.deletion_timestamp.is_none(),
            "PV {old} is being deleted"
        );
        let node = match (node, read(&session.all(), &copy).await?) {
            (Some(node), _) => node,
            (None, copy) => self
                .node_of(session, &copy.context("its PV is gone")?)
                .await?
                .name_any(),
        };
        // A hostPath volume whose folder is gone would be given an empty one.
        let Measured { used, .. } = self.measure(session, &node, &path, BTreeMap::new()).await?;
        let claim = live.or(saved).context("the claim is gone")?;
        rebind::require_idle(session, &claim, self.controller_paused).await?;
        let plan = vec![
            format!(
                "bind {shown} to PV {old} again, with the policy Retain: {} on {node}, {}",
                path.display(),
                size(used.bytes)
            ),
            format!("retain the copy {copy}, with whatever was written since the import"),
        ];
        let job = Job {
            volume: old,
            old_volume: Some(original),
            ..self.job(session, Task::Undo, node, claim)
        };
        preflight::check(session, &job, None).await?;
        Ok(Some((plan, job)))
    }

    async fn measure(
        &self,
        session: &Session,
        node: &str,
        path: &Path,
        parameters: BTreeMap<String, String>,
    ) -> Result<Measured> {
        let measured: Measured = Agent::on(session, node)
            .await?
            .work(
                session,
                Work::Measure {
                    path: path.into(),
                    parameters,
                },
            )
            .await?;
        let holds_something = measured.used.inodes > 1;
        ensure!(
            holds_something || self.allow_empty,
            "{} on {node} is empty; mount its disk, or pass --allow-empty",
            path.display()
        );
        Ok(measured)
    }

    fn job(
        &self,
        session: &Session,
        task: Task,
        node: String,
        claim: PersistentVolumeClaim,
    ) -> Job {
        Job {
            task,
            node,
            namespace: session.namespace.clone(),
            claim: self.claim.clone(),
            volume: String::new(),
            policy: "Retain".into(),
            old_claim: Some(claim),
            old_volume: None,
            controller_paused: self.controller_paused,
        }
    }

    async fn node_of(&self, session: &Session, volume: &PersistentVolume) -> Result<Node> {
        let mut nodes: Vec<Node> = list(&session.all(), "").await?;
        nodes.retain(|node| {
            matches_node(volume, node)
                && self
                    .node
                    .as_ref()
                    .is_none_or(|name| *name == node.name_any())
        });
        ensure!(
            nodes.len() < 2,
            "PV {} does not say which node has its data; name it with --node",
            volume.name_any()
        );
        nodes.pop().with_context(|| {
            format!(
                "no such node matches the affinity of PV {}",
                volume.name_any()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::fits(100, None, 99, Some(100))]
    #[case::exactly_full(100, None, 100, Some(125))]
    #[case::over(10, None, 400, Some(500))]
    #[case::chosen(100, Some(50), 40, Some(50))]
    #[case::chosen_too_small(100, Some(30), 40, None)]
    fn no_volume_starts_over_its_limit(
        #[case] asked: u64,
        #[case] chosen: Option<u64>,
        #[case] least: u64,
        #[case] size: Option<u64>,
    ) {
        let mebibytes = |count: u64| Bytes(count << 20);
        assert_eq!(
            choose_size(mebibytes(asked), chosen.map(mebibytes), mebibytes(least)).ok(),
            size.map(mebibytes)
        );
    }
}
