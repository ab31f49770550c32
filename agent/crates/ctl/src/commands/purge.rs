//! `purge`: erases a volume, a snapshot, a static disk or the original of an import.
//!
//! The PV is deleted first, so that no PVC can bind to what is being erased.

mod original;
mod static_disk;

use anyhow::{Result, bail, ensure};
use croft_kube::{
    lost_volume::plan::name_each_other,
    node::{node_of, topology_value},
    objects::list,
    pv::{self, retain::delete_keeping_data},
    pvc,
};
use croft_model::protocol::{Repair, Work};
use croft_model::snapshot::is_snapshot_name;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use crate::{
    agent::Agent,
    console::{Confirmation, say},
    import_source::IMPORTED_AS,
    inventory::{Inventory, Item, State},
    rebind::Job,
    session::{Session, parse_name},
    snapshots,
    table::format_size,
};

const EXAMPLES: &str = "Examples:
  # See what would be erased
  kubectl croft purge pvc-0b7f3c1e --dry-run

  # Clean a static disk that holds old data, and publish it
  kubectl croft purge /mnt/disks/ssd1 --node worker-3";

/// The arguments of `purge`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Purge {
    /// As `volumes` or `snapshots` lists it; or the path of a static disk; or the PV that an import
    /// left behind.
    volume: String,
    /// The node, where several have one of that name.
    #[arg(long, value_parser = parse_name)]
    node: Option<String>,
    /// The pool, where several of a node have one of that name.
    #[arg(long)]
    pool: Option<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Purge {
    /// Erases a volume, a snapshot, a static disk or the original of an import.
    pub async fn run(self, session: &Session) -> Result<()> {
        let inventory = Inventory::collect(session).await?;
        inventory.warn_of_unreachable_nodes();

        // A volume that was made by hand can have any name.
        let is_volume = inventory
            .items()
            .iter()
            .any(|item| item.has_name(&self.volume));
        if is_snapshot_name(&self.volume) && !is_volume {
            let node = self.node.as_deref();
            return snapshots::purge::run(
                session,
                &inventory,
                &self.volume,
                node,
                &self.confirmation,
            )
            .await;
        }

        if let Some(pv) = inventory.pvs.iter().find(|pv| pv.name_any() == self.volume)
            && pv.annotations().contains_key(IMPORTED_AS)
        {
            return original::purge(session, &inventory, pv, &self.confirmation).await;
        }

        let item =
            inventory.find_item_in(&self.volume, self.node.as_deref(), self.pool.as_deref())?;
        let name = &item.name;
        let state = item.state;
        if is_static_disk(&item) && matches!(state, State::Available | State::Deleting) {
            say(format!("{name} is {state}, so there is nothing to do."));
            return Ok(());
        }
        require_purgeable(&item)?;
        require_no_waiting_clone(&inventory, &item)?;
        let planned_pv_uids = require_unreferenced(session, &inventory, &item).await?;

        if !self.confirmation.confirm(&describe(&item))? {
            return Ok(());
        }

        // The prompt may have waited long for its answer, so check again.
        let current_pv_uids = require_unreferenced(session, &inventory, &item).await?;
        ensure!(
            current_pv_uids == planned_pv_uids,
            "the PVs for {name} have changed; look again"
        );
        erase(session, &item).await
    }
}

fn is_static_disk(item: &Item) -> bool {
    item.volume.is_none() && item.disk_path().is_some()
}

/// Fails unless the item's state allows it to be erased, and it is not mounted.
fn require_purgeable(item: &Item) -> Result<()> {
    let name = &item.name;
    let state = item.state;
    let is_damaged_and_bound =
        state == State::Damaged && item.pv.is_some_and(|pv| pv::in_phase(pv, "Bound"));
    ensure!(
        state != State::Bound && !is_damaged_and_bound,
        "{name} is Bound; delete its claim first"
    );

    let is_purgeable = match item.volume {
        Some(_) => matches!(
            state,
            State::Retained
                | State::Orphaned
                | State::Deleted
                | State::Importing
                | State::Incoming
                | State::Outgoing
                | State::Available
                | State::Deleting
        ),
        None if state == State::Damaged => true,
        None => is_static_disk(item) && matches!(state, State::Retained | State::Withheld),
    };
    let problem = item.problem.as_deref().unwrap_or("wait");
    ensure!(
        is_purgeable,
        "{name} is {state}, and is left alone: {problem}"
    );

    let is_mounted = item.volume.is_some_and(|volume| volume.mounted);
    ensure!(!is_mounted, "{name} is still mounted on {}", item.node);
    Ok(())
}

/// Fails if the agent keeps the volume for a clone of its deleted PVC.
fn require_no_waiting_clone(inventory: &Inventory, item: &Item) -> Result<()> {
    if let Some(clone) = inventory.clone_waiting_for(item) {
        let name = &item.name;
        bail!(
            "{name} is kept for the clone {}; delete that first",
            clone.name_any()
        );
    }
    Ok(())
}

/// Fails if an unfinished job, another PV or a PVC may still need the item's data. Returns the UIDs
/// of the PVs that name the data, on any node.
async fn require_unreferenced(
    session: &Session,
    inventory: &Inventory,
    item: &Item<'_>,
) -> Result<Vec<Option<String>>> {
    require_no_unfinished_job(session, &item.name).await?;

    let mut pvs: Vec<PersistentVolume> = list(&session.cluster_api(), "").await?;
    let address = item.address();
    pvs.retain(|pv| match &address {
        Some(volume) => pv::handle(pv).as_ref() == Some(&volume.handle),
        None => pv.name_any() == item.name,
    });

    let topology = topology_value(&item.node);
    let may_name_this_copy = |pv: &PersistentVolume| {
        let serves_other = |volume| inventory.serves_copy_in_other_pool(pv, &item.node, volume);
        node_of(pv).is_none_or(|node| node == topology)
            && !address.as_ref().is_some_and(serves_other)
    };
    for pv in &pvs {
        let is_own_pv = item.pv.is_some_and(|own| own.uid() == pv.uid());
        if !is_own_pv && may_name_this_copy(pv) {
            bail!("PV {} names the same data", pv.name_any());
        }
    }

    // A PV of another node or pool serves a copy of its own, so its PVC does not need this data.
    if pvs.iter().all(may_name_this_copy) {
        require_no_pvc(session, &item.name, &pvs).await?;
    }
    Ok(pvs.iter().map(ResourceExt::uid).collect())
}

/// Fails if an unfinished job involves the volume with this name.
async fn require_no_unfinished_job(session: &Session, name: &str) -> Result<()> {
    let jobs = Job::list(session).await?;
    match jobs.iter().find(|job| job.involves_volume(name)) {
        Some(job) => Err(job.unfinished_error()),
        None => Ok(()),
    }
}

/// Fails if any PVC has `name` as its `volumeName`, or is bound to one of `pvs`.
async fn require_no_pvc(session: &Session, name: &str, pvs: &[PersistentVolume]) -> Result<()> {
    let pvcs: Vec<PersistentVolumeClaim> = list(&session.cluster_api(), "").await?;
    for pvc in &pvcs {
        let names_volume = pvc::volume_name(pvc) == Some(name);
        if names_volume || pvs.iter().any(|pv| name_each_other(pv, pvc)) {
            bail!(
                "claim {}/{} names {name}; delete it first, or bind it with kubectl croft recover",
                pvc.namespace().unwrap_or_default(),
                pvc.name_any()
            );
        }
    }
    Ok(())
}

/// Returns the steps of the purge, for the user to confirm.
fn describe(item: &Item) -> Vec<String> {
    let mut steps = Vec::new();
    if item.pv.is_some() {
        steps.push(format!("delete PV {}", item.name));
    }

    let mut data = location(item);
    if item.state == State::Damaged {
        data += ", which is damaged and may hold data";
    }
    if let Some(used) = item.volume.and_then(|volume| volume.used) {
        data += &format!(", holding {}", format_size(used.bytes));
    }
    if let Some(pvc_name) = item.pvc_name() {
        let relation = match item.state {
            State::Available => "RESERVED for",
            _ => "last used by",
        };
        data += &format!(", {relation} claim {pvc_name}");
    }
    steps.push(format!("ERASE {data}; this cannot be undone"));
    steps
}

/// Names the item, or the path of a static disk, and its node.
fn location(item: &Item) -> String {
    let name = item.disk_path().unwrap_or_else(|| item.name.clone());
    format!("{name} on {}", item.node)
}

/// Deletes the item's PV, and then has its agent erase the data.
async fn erase(session: &Session, item: &Item<'_>) -> Result<()> {
    let agent = Agent::on_node(session, &item.node).await?;
    // If the agent refused later, the PV that can rebuild a record would be gone.
    if let Some(volume) = &item.damaged {
        agent
            .send::<()>(session, &Repair::CheckPurgeDamaged(volume.clone()))
            .await?;
    }
    if let Some(pv) = item.pv {
        delete_pv(session, pv).await?;
    }

    let Some(address) = item.address() else {
        return static_disk::clean(session, &agent, item).await;
    };

    say(format!("erasing {}", location(item)));
    if let Some(volume) = item.volume {
        let work = Work::Purge {
            volume: address,
            pv_uid: volume.record.pv_uid.clone(),
        };
        agent.run::<()>(session, work).await?;
    } else {
        agent
            .send::<()>(session, &Repair::PurgeDamaged(address))
            .await?;
    }
    say(format!("erased {}", item.name));
    Ok(())
}

/// Deletes a PV and keeps its data. Fails if another PVC has taken the PV since it was read.
async fn delete_pv(session: &Session, pv: &PersistentVolume) -> Result<()> {
    let even_if_bound = false;
    delete_keeping_data(&session.client, pv, even_if_bound).await?;
    say(format!("deleted PV {}", pv.name_any()));
    Ok(())
}
