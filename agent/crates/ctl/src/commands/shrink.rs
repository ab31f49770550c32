//! `shrink`: lowers a volume's limit. Kubernetes lets no PVC get smaller, so the PVC is deleted and
//! created again.

use anyhow::{Result, bail, ensure};
use croft_kube::{node::may_be_on, pv};
use croft_model::{protocol::Volume, quantity::Bytes};
use kube::ResourceExt;

use crate::{
    console::{Confirmation, say},
    inventory::{Inventory, Item, State},
    rebind::{self, Job, Plan, Task, preflight},
    session::{Session, parse_name},
    table::format_size,
};

const EXAMPLES: &str = "Examples:
  # See what would be done
  kubectl croft shrink data 5Gi -n db --dry-run";

/// The arguments of `shrink`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Shrink {
    /// The PVC, which is deleted and created again with the same data.
    #[arg(value_parser = parse_name)]
    claim: String,
    /// The new size, such as 5Gi.
    size: Bytes,
    /// Your word that the PVC's controller will not re-create it.
    #[arg(long)]
    controller_paused: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Shrink {
    /// Shrinks the PVC, or finishes an earlier shrink to the same size.
    pub async fn run(self, session: &Session) -> Result<()> {
        let plan = match Job::find(session, &session.namespace, &self.claim).await? {
            Some(job) => Some(self.resume(job)?),
            None => {
                let planned = self.plan(session).await;
                rebind::explain_race(session, &self.claim, planned).await?
            }
        };
        match plan {
            Some(plan) => plan.confirm_and_run(session, &self.confirmation).await,
            None => Ok(()),
        }
    }

    /// Plans to finish the PVC's saved job, and fails if that is anything but this shrink.
    fn resume(&self, mut job: Job) -> Result<Plan> {
        if !matches!(job.task, Task::Shrink { size, .. } if size == self.size) {
            return Err(job.unfinished_error());
        }
        job.controller_paused |= self.controller_paused;
        Ok(Plan::resume(job))
    }

    /// Plans a new shrink. Returns `None` if the volume has the size already.
    async fn plan(&self, session: &Session) -> Result<Option<Plan>> {
        ensure!(self.size > Bytes(0), "the size must be above zero");
        let (pvc, pv) = rebind::read_bound_pvc(session, &self.claim).await?;
        let pv_name = pv.name_any();
        let pvc_name = format!("{}/{}", session.namespace, self.claim);
        ensure!(
            pv::csi_source(&pv).is_some(),
            "claim {pvc_name} is not on one of croft's directory volumes"
        );

        let inventory = Inventory::collect_from(session, |node| may_be_on(&pv, node)).await?;
        let pool = pv::pool_ref(&pv).unwrap_or_default().pool;
        let item = inventory
            .find_item(&pv_name, None)
            .or_else(|_| inventory.find_item_in(&pv_name, None, pool.as_deref()))?;
        let node = &item.node;
        let volume = bound_volume(&item, &pv_name)?;
        ensure!(
            !volume.record.mode.is_file_backed(),
            "claim {pvc_name} is {}, and only a directory volume can shrink",
            volume.record.mode.kind()
        );

        let old_limit = volume.record.limit.bytes;
        let new_limit = self.size.round_up(preflight::BLOCK_SIZE);
        if new_limit == old_limit {
            say(format!("claim {pvc_name} has {old_limit} already."));
            return Ok(None);
        }
        ensure!(
            new_limit < old_limit,
            "claim {pvc_name} has {old_limit}; to grow it, raise its request"
        );

        rebind::require_idle(session, &pvc, self.controller_paused).await?;
        ensure!(
            !volume.mounted,
            "{pv_name} is still mounted on {node}; wait for kubelet to unmount it"
        );
        require_data_fits(volume, new_limit, &pvc_name)?;

        let reclaim_policy = pv::reclaim_policy_or_default(&pv).to_owned();
        let steps = vec![
            format!("set Retain on PV {pv_name}, save claim {pvc_name}, and delete it"),
            format!("lower the limit on {node} from {old_limit} to {new_limit}"),
            format!(
                "create the claim again, bind it to the same data, \
                 and put the policy {reclaim_policy} back"
            ),
        ];
        let job = Job {
            task: Task::Shrink {
                volume: volume.address(),
                size: self.size,
            },
            node: node.clone(),
            namespace: session.namespace.clone(),
            pvc_name: self.claim.clone(),
            pv_name,
            reclaim_policy,
            old_pvc: Some(pvc),
            old_pv: Some(pv),
            controller_paused: self.controller_paused,
            is_live: false,
            bandwidth: None,
            pvc_metadata: None,
        };
        preflight::check(session, &job, None).await?;
        Ok(Some(Plan { job, steps }))
    }
}

/// Returns the item's volume, and fails unless its agent has reported it and it is Bound.
fn bound_volume<'a>(item: &Item<'a>, pv_name: &str) -> Result<&'a Volume> {
    if item.state == State::Bound
        && let Some(volume) = item.volume
    {
        return Ok(volume);
    }
    // The PV was bound a moment ago.
    let problem = item.problem.as_deref();
    let problem = problem.unwrap_or("another run is at work on its claim, or that was deleted");
    bail!("{pv_name} is {}: {problem}", item.state)
}

/// Fails if the volume is known to hold more bytes or files than `new_limit` allows.
fn require_data_fits(volume: &Volume, new_limit: Bytes, pvc_name: &str) -> Result<()> {
    let Some(used) = volume.used else {
        return Ok(());
    };
    let smallest = used.smallest_size(volume.record.bytes_per_inode);
    ensure!(
        new_limit >= smallest,
        "claim {pvc_name} holds {} in {} files; the smallest size for that is {smallest}",
        format_size(used.bytes),
        used.inodes
    );
    Ok(())
}
