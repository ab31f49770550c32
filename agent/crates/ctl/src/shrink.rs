//! `shrink`: Kubernetes lets no claim get smaller, so the claim is made anew.

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{
    lost_volume::plan::{node_of, topology_value},
    pv::{self, reclaim_policy_or_default},
};
use croft_model::{quantity::Bytes, volume::VolumeKind};
use kube::ResourceExt;

use crate::{
    inventory::{Inventory, State},
    rebind::{self, Job, Task, preflight},
    session::{Consent, Session, name, say},
    table::size,
};

#[derive(clap::Args)]
pub struct Shrink {
    #[arg(value_parser = name)]
    claim: String,
    /// The new size, such as 5Gi.
    size: Bytes,
    /// Your word that the claim's controller will not re-create it.
    #[arg(long)]
    controller_paused: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Shrink {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (job, plan) = match Job::find(session, &session.namespace, &self.claim).await? {
            Some(job) if matches!(job.task, Task::Shrink { size, .. } if size == self.size) => {
                let plan = vec![job.resumption()];
                (
                    Job {
                        controller_paused: job.controller_paused || self.controller_paused,
                        ..job
                    },
                    plan,
                )
            }
            Some(job) => return job.in_the_way(),
            None => match self.plan(session).await? {
                Some(planned) => planned,
                None => return Ok(()),
            },
        };
        if self.consent.given(&plan)? {
            rebind::run(session, job).await
        } else {
            Ok(())
        }
    }

    async fn plan(&self, session: &Session) -> Result<Option<(Job, Vec<String>)>> {
        ensure!(self.size > Bytes(0), "the size must be above zero");
        let (claim, volume) = rebind::bound_claim(session, &self.claim).await?;
        let (name, shown) = (
            volume.name_any(),
            format!("claim {}/{}", session.namespace, self.claim),
        );
        ensure!(
            pv::csi_source(&volume).is_some(),
            "{shown} is not on one of croft's directory volumes"
        );
        let home = node_of(&volume);
        let asked = |node: &str| {
            home.as_ref()
                .is_none_or(|home| *home == topology_value(node))
        };
        let inventory = Inventory::take_from(session, asked).await?;
        let item = inventory.find(&name, None)?;
        let stored = item.stored.filter(|_| item.state == State::Bound);
        let stored = stored.with_context(|| {
            format!(
                "{name} is {}: {}",
                item.state,
                item.problem.clone().unwrap_or_default()
            )
        })?;

        let kind = stored.record.mode.kind();
        ensure!(
            stored.record.mode == VolumeKind::Directory,
            "{shown} is {kind}, and only a directory volume can shrink"
        );
        let limit = stored.record.limit.bytes;
        let wanted = self.size.round_up(preflight::BLOCK_SIZE);
        if wanted == limit {
            say(format!("{shown} has {limit} already."));
            return Ok(None);
        }
        ensure!(
            wanted < limit,
            "{shown} has {limit}; to grow it, raise its request"
        );
        rebind::require_idle(session, &claim, self.controller_paused).await?;
        ensure!(
            !stored.mounted,
            "{name} is still mounted on {}; wait for kubelet to unmount it",
            item.node
        );
        if let Some(used) = stored.used
            && let smallest = used.smallest_size(stored.record.bytes_per_inode)
            && wanted < smallest
        {
            bail!(
                "{shown} holds {} in {} files; the smallest size for that is {smallest}",
                size(used.bytes),
                used.inodes
            );
        }
        let plan = vec![
            format!("set Retain on PV {name}, save {shown}, and delete it"),
            format!("lower the limit on {} from {limit} to {wanted}", item.node),
            format!(
                "create the claim again, bind it to the same data, and put the policy {} back",
                reclaim_policy_or_default(&volume)
            ),
        ];
        let job = Job {
            task: Task::Shrink {
                volume: stored.address(),
                size: self.size,
            },
            node: item.node.clone(),
            namespace: session.namespace.clone(),
            claim: self.claim.clone(),
            volume: name,
            policy: reclaim_policy_or_default(&volume).into(),
            old_claim: Some(claim),
            old_volume: Some(volume),
            controller_paused: self.controller_paused,
        };
        preflight::check(session, &job, None).await?;
        Ok(Some((job, plan)))
    }
}
