//! `purge`: the one command that erases data. The PV goes first, so that no claim can bind what is being erased.

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{
    lost_volume::plan::{name_each_other, node_of, topology_value},
    objects::{list, read, try_patch},
    pv::{self, phase, retain::delete_keeping_data},
    pvc,
    retry::Waiter,
};
use croft_model::{
    names::DISK_IDENTITY,
    protocol::{Report, Request, Work},
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    agent::Agent,
    import::folder,
    inventory::{Inventory, Item, State},
    rebind::{IMPORTED_AS, Job},
    session::{Consent, Session, name, say},
    table::size,
};

#[derive(clap::Args)]
pub struct Purge {
    /// As `volumes` lists it; or the path of a static disk; or the PV that an import left behind.
    volume: String,
    /// The node, where several have one of that name.
    #[arg(long, value_parser = name)]
    node: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Purge {
    pub async fn run(self, session: &Session) -> Result<()> {
        let inventory = Inventory::take(session).await?;
        inventory.name_the_unreachable();
        let named = inventory
            .volumes
            .iter()
            .find(|volume| volume.name_any() == self.volume);
        if let Some(original) =
            named.filter(|volume| volume.annotations().contains_key(IMPORTED_AS))
        {
            return self.purge_original(session, &inventory, original).await;
        }
        let item = inventory.find(&self.volume, self.node.as_deref())?;
        let name = &item.name;
        match (item.state, item.stored) {
            (State::Retained | State::Withheld, None) if item.disk_path().is_some() => {}
            (State::Available | State::Deleting, None) if item.disk_path().is_some() => {
                say(format!(
                    "{name} is {}, so there is nothing to do.",
                    item.state
                ));
                return Ok(());
            }
            (State::Retained | State::Orphaned | State::Deleted | State::Importing, Some(_)) => {}
            (State::Available | State::Deleting, Some(_)) => {}
            (State::Bound, _) => bail!("{name} is Bound; delete its claim first"),
            (state, _) => bail!(
                "{name} is {state}, and is left alone: {}",
                item.problem.as_deref().unwrap_or("wait")
            ),
        }
        ensure!(
            item.stored.is_none_or(|stored| !stored.mounted),
            "{name} is still mounted on {}",
            item.node
        );
        let rivals = unwanted(session, &item).await?;

        let held = item
            .stored
            .and_then(|stored| stored.used)
            .map(|used| format!(", holding {}", size(used.bytes)));
        let relation = if item.state == State::Available {
            "RESERVED for"
        } else {
            "last used by"
        };
        let last = item
            .claim()
            .map(|(namespace, claim)| format!(", {relation} claim {namespace}/{claim}"));
        let what = format!(
            "{} on {}",
            item.disk_path().unwrap_or(name.clone()),
            item.node
        );
        let mut plan: Vec<_> = item
            .pv
            .iter()
            .map(|_| format!("delete PV {name}"))
            .collect();
        plan.push(format!(
            "ERASE {what}{}{}; this cannot be undone",
            held.unwrap_or_default(),
            last.unwrap_or_default()
        ));
        if !self.consent.given(&plan)? {
            return Ok(());
        }
        // The question may have waited long for its answer.
        ensure!(
            unwanted(session, &item).await? == rivals,
            "the PVs for {name} have changed; look again"
        );
        if let Some(volume) = item.pv {
            delete_keeping_data(&session.client, volume, false).await?;
            say(format!("deleted PV {name}"));
        }
        let agent = Agent::on(session, &item.node).await?;
        let Some(stored) = item.stored else {
            let published = item
                .pv
                .and_then(|volume| volume.annotations().get(DISK_IDENTITY));
            return clean(
                session,
                &agent,
                name,
                item.withheld.map(|disk| &disk.identity).or(published),
            )
            .await;
        };
        say(format!("erasing {what}"));
        agent
            .work::<()>(
                session,
                Work::Purge {
                    volume: stored.address(),
                    pv_uid: stored.record.pv_uid.clone(),
                },
            )
            .await?;
        say(format!("erased {name}"));
        Ok(())
    }

    /// The agent only ever reads those folders, so removing one is left to the provisioner that made it.
    async fn purge_original(
        &self,
        session: &Session,
        inventory: &Inventory,
        original: &PersistentVolume,
    ) -> Result<()> {
        let (name, path) = (original.name_any(), folder(original).unwrap_or_default());
        if let Some(job) = Job::all(session)
            .await?
            .iter()
            .find(|job| job.concerns(&name))
        {
            return job.in_the_way();
        }
        ensure!(
            matches!(phase(original), "Released" | "Failed"),
            "PV {name} is {}",
            phase(original)
        );
        let copy = inventory.find(&original.annotations()[IMPORTED_AS], None);
        if !copy.is_ok_and(|copy| copy.state == State::Bound && copy.stored.is_some()) {
            bail!(
                "the copy of {name} is not Bound on a node that answers, so this may be the only one; it is left alone"
            );
        }
        let maker = original.annotations().get(pv::PROVISIONED_BY);
        let step = match maker {
            Some(maker) => format!(
                "set the policy of PV {name} to Delete, so that {maker} ERASES {}",
                path.display()
            ),
            None => {
                format!(
                    "delete PV {name}; it has no provisioner, so remove {} on its node yourself",
                    path.display()
                )
            }
        };
        if !self.consent.given(&[step])? {
            return Ok(());
        }
        if maker.is_none() {
            return delete_keeping_data(&session.client, original, false)
                .await
                .map(|()| say(format!("deleted PV {name}")));
        }
        let change = json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } });
        try_patch(&session.all(), original, change)
            .await?
            .with_context(|| format!("PV {name} has changed; look again"))?;
        say(format!("handed PV {name} back to its provisioner"));
        Ok(())
    }
}

/// Fails if anything in the cluster may still want the data. Returns the UIDs of the PVs that name it.
async fn unwanted(session: &Session, item: &Item<'_>) -> Result<Vec<Option<String>>> {
    let name = &item.name;
    if let Some(job) = Job::all(session)
        .await?
        .iter()
        .find(|job| job.concerns(name))
    {
        return job.in_the_way();
    }
    let handle = item.stored.map(|stored| stored.record.handle.clone());
    let mut volumes: Vec<PersistentVolume> = list(&session.all(), "").await?;
    volumes.retain(|volume| {
        if handle.is_some() {
            pv::handle(volume) == handle
        } else {
            volume.name_any() == *name
        }
    });
    let is_own = |volume: &PersistentVolume| item.pv.is_some_and(|own| own.uid() == volume.uid());
    let here = |volume: &PersistentVolume| {
        let home = node_of(volume);
        home.is_none_or(|home| home == topology_value(&item.node))
    };
    if let Some(other) = volumes
        .iter()
        .find(|volume| !is_own(volume) && here(volume))
    {
        bail!("PV {} names the same data", other.name_any());
    }
    // A PV on another node serves a copy of its own, and its claim has no need of this one.
    if volumes.iter().all(here) {
        let claims: Vec<PersistentVolumeClaim> = list(&session.all(), "").await?;
        let holds = |claim: &_| volumes.iter().any(|it| name_each_other(it, claim));
        if let Some(claim) = claims
            .iter()
            .find(|claim| pvc::volume_name(claim) == Some(name) || holds(claim))
        {
            let (namespace, claim) = (claim.namespace().unwrap_or_default(), claim.name_any());
            bail!(
                "claim {namespace}/{claim} names {name}; delete it first, or bind it with kubectl croft recover"
            );
        }
    }
    Ok(volumes.iter().map(ResourceExt::uid).collect())
}

/// Once the agent has taken the order, it finishes whether or not anyone waits.
async fn clean(
    session: &Session,
    agent: &Agent,
    name: &str,
    identity: Option<&String>,
) -> Result<()> {
    let (volumes, waiter) = (session.all::<PersistentVolume>(), Waiter::default());
    while read(&volumes, name).await?.is_none() {
        let report: Report = agent.ask(session, &Request::Report).await?;
        let Some(disk) = report.withheld.into_iter().find(|disk| disk.volume == name) else {
            waiter
                .wait(&format!(
                    "{name} is neither withheld nor published; see the events of its Node"
                ))
                .await?;
            continue;
        };
        ensure!(
            identity == Some(&disk.identity),
            "{name} is the {} now; run purge again to erase that",
            disk.identity
        );
        agent
            .ask::<()>(
                session,
                &Request::CleanDisk {
                    identity: disk.identity,
                },
            )
            .await?;
        say(format!(
            "cleaning {} on {}; the agent carries on if you stop waiting",
            disk.path.display(),
            agent.node
        ));
        for second in 1.. {
            if read(&volumes, name).await?.is_some() {
                break;
            } else if second % 30 == 0 {
                say(format!(
                    "  still cleaning, for {second}s; a failure shows in the events of the Node"
                ));
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    }
    say(format!("{name} is clean, and published again"));
    Ok(())
}
