//! Decides whether a volume can move, chooses its pool, and words the plan. No I/O.

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{pod::has_controller, pv};
use croft_model::{
    capacity::cost,
    names::{entry_of, names_pool},
    protocol::{Address, PoolReport, Volume},
    quantity::Bytes,
};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use uuid::Uuid;

use super::{Cluster, Move, Options, Stage};
use crate::{
    capacity::{NodePools, Planned},
    inventory::{Inventory, Item, PvcName, State, has_volume},
    rebind::{Job, Task, is_terminating},
    table::{format_duration, format_size},
};

/// A volume that can move.
#[derive(Clone, Copy)]
pub struct Movable<'a> {
    pub node: &'a str,
    pub volume: &'a Volume,
    pub pv: &'a PersistentVolume,
    pub pvc: &'a PersistentVolumeClaim,
}

/// Returns the name of the pod whose ephemeral volume a PVC is, if it is one.
pub fn owning_pod(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let mut owners = pvc.owner_references().iter();
    let pod = owners.find(|owner| owner.kind == "Pod")?;
    Some(&pod.name)
}

impl<'a> Movable<'a> {
    /// Fails with the reason why the item cannot move, and what to do about it.
    pub fn of(inventory: &'a Inventory, item: &'a Item<'a>) -> Result<Self> {
        let name = &item.name;
        ensure!(
            item.disk_path().is_none(),
            "it is a static disk, which stays with its node; copy its data in a pod, or take the disk along"
        );
        let (State::Bound, Some(volume), Some(pv)) = (item.state, item.volume, item.pv) else {
            bail!(match item.state {
                State::Retained | State::Orphaned | State::Available => format!(
                    "it is {}, and has no claim; give it one with kubectl croft undelete {name}, or purge it",
                    item.state
                ),
                state => format!("it is {state}; see kubectl croft doctor"),
            });
        };
        let pvc = inventory.bound_pvc(pv).context("its claim is gone")?;
        ensure!(
            !is_terminating(pvc) && !is_terminating(pv),
            "its claim or its PV is being deleted"
        );
        ensure!(
            volume.record.fenced_by().is_none(),
            "an earlier move holds it; run kubectl croft move {} --abort",
            pvc.name_any()
        );
        if let Some(pod) = owning_pod(pvc) {
            bail!("it is an ephemeral volume, and is deleted with its pod {pod}");
        }

        let is_foreign = |name: &&String| !pv::retain::is_ordinary_finalizer(name);
        if let Some(finalizer) = pv.finalizers().iter().find(is_foreign) {
            bail!(
                "its PV has the finalizer {finalizer}, and so cannot be replaced; have that removed"
            );
        }
        let names_volume = |other: &&PersistentVolume| {
            other.uid() != pv.uid() && pv::handle(other) == pv::handle(pv)
        };
        if let Some(other) = inventory.pvs.iter().find(names_volume) {
            bail!(
                "PV {} names it too; delete that one under Retain",
                other.name_any()
            );
        }
        Ok(Self {
            node: &item.node,
            volume,
            pv,
            pvc,
        })
    }

    pub fn claim(&self) -> PvcName {
        PvcName::of(self.pvc)
    }

    /// Returns what the volume takes of a pool.
    pub fn cost(&self) -> u64 {
        cost(self.volume.record.limit)
    }

    /// Chooses the pool on `node`, which is `wanted` if that is given, and adds it to `planned`.
    pub fn choose_pool<'b>(
        &self,
        inventory: &'b Inventory,
        classes: &[StorageClass],
        node: &str,
        wanted: Option<&str>,
        planned: &mut Planned,
    ) -> Result<&'b PoolReport> {
        if !inventory.reports.contains_key(node) {
            let reason = inventory
                .unreachable
                .get(node)
                .map_or("it has no agent", String::as_str);
            bail!("{reason}");
        }
        let pools = inventory.pools_of(node);
        let mut candidates = self.allowed_pools(pools, classes, wanted);
        candidates.retain(|pool| node != self.node || pool.name != self.volume.pool);
        let pool = candidates.into_iter().rev().max_by_key(|pool| {
            (
                self.check_pool(pools, pool).is_ok(),
                planned.room(node, pool),
            )
        });
        let pool = pool.with_context(|| {
            let names: Vec<_> = pools.all.iter().map(|pool| pool.name.as_str()).collect();
            format!(
                "it has no such pool; name one of {} with --pool",
                names.join(", ")
            )
        })?;
        self.check_pool(pools, pool)?;

        let room = planned.room(node, pool);
        ensure!(
            self.cost() <= room,
            "pool {} has {} available, and the volume needs {} with its inodes",
            pool.name,
            format_size(Bytes(room)),
            format_size(Bytes(self.cost()))
        );
        planned.add(node, pool, self.cost());
        Ok(pool)
    }

    /// Returns the volume's StorageClass, if that still exists.
    pub fn class<'b>(&self, classes: &'b [StorageClass]) -> Option<&'b StorageClass> {
        let name = self.pv.spec.as_ref()?.storage_class_name.as_ref();
        classes
            .iter()
            .find(|class| class.metadata.name.as_ref() == name)
    }

    fn allowed_pools<'b>(
        &self,
        pools: NodePools<'b>,
        classes: &[StorageClass],
        wanted: Option<&str>,
    ) -> Vec<&'b PoolReport> {
        let named = |name: &str| {
            Vec::from_iter(pools.all.iter().filter(|pool| names_pool(name, &pool.name)))
        };
        if let Some(wanted) = wanted {
            return named(wanted);
        }
        let of_class = pools.of_class(self.class(classes).unwrap_or(&StorageClass::default()));
        // A volume that was put in another pool than its class names stays in one of that entry.
        let own_entry = entry_of(&self.volume.pool);
        let mut like_own = named(own_entry);
        like_own.retain(|pool| pools.retirement(pool).is_none());
        if like_own.is_empty()
            || of_class
                .iter()
                .any(|pool| entry_of(&pool.name) == own_entry)
        {
            of_class
        } else {
            like_own
        }
    }

    fn check_pool(&self, pools: NodePools, pool: &PoolReport) -> Result<()> {
        if let Some(reason) = pools.retirement(pool) {
            bail!("pool {} is retired, as {reason}", pool.name);
        }
        if let Some(problem) = &pool.problem {
            bail!("{problem}");
        }
        let handle = &self.volume.record.handle;
        ensure!(
            !has_volume(pool, handle) && !pool.damaged.contains_key(handle),
            "pool {} has an earlier copy of {handle}; purge that first",
            pool.name
        );
        Ok(())
    }

    /// Returns the job that moves the volume to a pool of `node`.
    pub fn job(&self, node: &str, pool: &PoolReport, options: Options) -> Job {
        let source = self.volume.address();
        let claim = self.claim();
        let details = Move {
            transfer: Uuid::new_v4(),
            claim_uid: self.pvc.uid().unwrap_or_default(),
            source_node: self.node.into(),
            target: Address {
                pool: pool.name.clone(),
                pool_uuid: pool.found.unwrap_or_default(),
                handle: source.handle.clone(),
            },
            source,
            keep_seconds: options.keep_seconds(None),
            stage: Stage::Copying,
            copy: None,
            is_new: true,
        };
        Job {
            task: Task::Move(Box::new(details)),
            node: node.into(),
            namespace: claim.namespace,
            pvc_name: claim.name,
            pv_name: self.pv.name_any(),
            reclaim_policy: pv::reclaim_policy_or_default(self.pv).into(),
            old_pvc: None,
            old_pv: Some(self.pv.clone()),
            controller_paused: false,
            is_live: false,
            bandwidth: None,
            pvc_metadata: None,
        }
    }

    /// Returns the step of the plan that moves the volume to a pool of `node`.
    pub fn describe(&self, node: &str, pool: &PoolReport) -> String {
        let size = self.volume.record.limit.bytes;
        let amount = match self.volume.used {
            Some(used) => format!("{} of {size}", format_size(used.bytes)),
            None => size.to_string(),
        };
        let caveat = if pool.enforce {
            ""
        } else {
            ", which need not enforce its size"
        };
        format!(
            "move claim {} ({amount}) from pool {} on {} to pool {} on {node}{caveat}",
            self.claim(),
            self.volume.pool,
            self.node,
            pool.name
        )
    }
}

/// Returns the step of the plan that finishes a saved move.
pub fn describe_resumed(job: &Job) -> String {
    format!("finish moving claim {} to {}", job.pvc(), job.node)
}

/// Returns the steps that all these moves share.
pub fn common_steps(jobs: &[Job], cluster: &Cluster, options: Options) -> Vec<String> {
    let claims: Vec<_> = jobs.iter().map(Job::pvc).collect();
    let mut pods = cluster.users(&claims);
    pods.retain(|pod| pod.uid().is_some());
    let keep_seconds = jobs
        .iter()
        .map(|job| options.keep_seconds(job.as_move()))
        .min();

    let mut steps =
        vec!["copy while the pods run, and then let no new pod mount the original".to_owned()];
    for pod in pods {
        let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        steps.push(match (options.evict, has_controller(pod)) {
            (true, true) => format!("evict pod {name}, once its disruption budget allows"),
            (true, false) => {
                format!("evict pod {name}, which has no controller and will NOT come back")
            }
            (false, _) => format!("wait until pod {name} has stopped"),
        });
    }
    steps.push(
        "copy the last changes, verify the copy, and replace the PV with one of the same name"
            .into(),
    );
    steps.push("delete any replacement pod that was scheduled to the original meanwhile".into());
    steps.push(match keep_seconds.unwrap_or_default() {
        0 => "ERASE the original".into(),
        seconds => format!(
            "keep the original for {}, and then erase it",
            format_duration(seconds)
        ),
    });
    steps
}
