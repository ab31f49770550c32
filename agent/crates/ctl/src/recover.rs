//! `recover` and `undelete`: giving data that is on a disk its PV and its claim back.

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{lost_volume::plan::ready_status, pv::reclaim_policy_or_default, pvc};
use croft_model::{quantity::Bytes, volume::VolumeKind};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::{
    inventory::{Inventory, Item, State},
    rebind::{self, Job, Task, preflight},
    session::{Consent, Session, name, say, warn},
};

#[derive(clap::Args)]
pub struct Recover {
    /// Only these volumes. Without any: each one that lacks a PV on its node, in every namespace unless -n is given.
    #[arg(value_name = "VOLUME")]
    volumes: Vec<String>,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Undelete {
    /// As `volumes` lists it.
    volume: String,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Default, clap::Args)]
struct Choices {
    /// Only the volumes on this node.
    #[arg(long, value_parser = name)]
    node: Option<String>,
    /// For a claim of this name, in the namespace of the volume's last claim.
    #[arg(long, value_parser = name)]
    claim: Option<String>,
    /// Replace a claim of the same name that has another volume. That volume is retained.
    #[arg(long)]
    replace: bool,
    /// Your word that the controller of the claim to replace will not re-create it.
    #[arg(long)]
    controller_paused: bool,
}

impl Undelete {
    pub async fn run(self, session: &Session) -> Result<()> {
        restore(session, &[self.volume], true, &self.choices, &self.consent).await
    }
}

impl Recover {
    pub async fn run(self, session: &Session) -> Result<()> {
        ensure!(
            !self.volumes.is_empty() || !self.choices.replace,
            "--replace needs the volumes to be named"
        );
        restore(session, &self.volumes, false, &self.choices, &self.consent).await
    }
}

async fn restore(
    session: &Session,
    names: &[String],
    undelete: bool,
    choices: &Choices,
    consent: &Consent,
) -> Result<()> {
    let (inventory, unfinished) = (Inventory::take(session).await?, Job::all(session).await?);
    inventory.name_the_unreachable();
    let wanted = |namespace: &str, node: &str| {
        let only = session
            .options
            .namespace
            .as_ref()
            .filter(|_| !session.options.all_namespaces);
        only.is_none_or(|only| only == namespace)
            && choices.node.as_ref().is_none_or(|only| only == node)
    };
    let resumes = |job: &&Job| match job.task {
        Task::Recover { .. } if names.is_empty() => wanted(&job.namespace, &job.node),
        Task::Recover { .. } | Task::Undelete { .. } => names
            .iter()
            .any(|it| job.volume == *it || job.handle() == Some(it)),
        _ => false,
    };
    let mut jobs: Vec<_> = unfinished.iter().filter(resumes).cloned().collect();
    jobs.iter_mut()
        .for_each(|job| job.controller_paused |= choices.controller_paused);
    let mut plan: Vec<_> = jobs.iter().map(Job::resumption).collect();

    let mut items = match names {
        [] => candidates(&inventory),
        _ => names
            .iter()
            .map(|name| inventory.find(name, choices.node.as_deref()))
            .collect::<Result<_>>()?,
    };
    items.retain(|item| {
        !names.is_empty()
            || item
                .claim()
                .is_some_and(|(namespace, _)| wanted(&namespace, &item.node))
    });
    items.retain(|item| !jobs.iter().any(|job| job.volume == item.name));
    ensure!(
        items.len() < 2 || choices.claim.is_none(),
        "--claim is for one volume; name it"
    );
    let (mut skipped, mut everything) = (0, inventory.items());
    everything.retain(|item| item.state != State::Deleting && choices.claim.is_none());
    for item in &items {
        if item.state == State::Bound {
            say(format!("{} is bound already", item.name));
            continue;
        }
        let planned = async {
            let job = decide(&inventory, item, undelete, choices)?;
            if let Some(other) = unfinished
                .iter()
                .find(|other| other.name() == job.name() || other.concerns(&item.name))
            {
                return other.in_the_way();
            }
            // With no names given, `--node` must not settle which of two is the right one unnoticed.
            if job.old_claim.is_some()
                || inventory
                    .claim(&job.namespace, &job.claim)
                    .and_then(pvc::volume_name)
                    .is_none()
            {
                unrivalled(
                    item,
                    if names.is_empty() {
                        &everything
                    } else {
                        &items
                    },
                )?;
            }
            check_job(session, item, &job).await.map(|()| job)
        };
        match planned.await {
            Ok(job) => {
                plan.extend(describe(item, &job));
                jobs.push(job);
            }
            Err(error) if names.is_empty() => {
                warn(format!(
                    "skipping {} on {}: {error:#}",
                    item.name, item.node
                ));
                skipped += 1;
            }
            Err(error) => return Err(error.context(item.name.clone())),
        }
    }
    let covered =
        |node: &String| names.is_empty() && choices.node.as_ref().is_none_or(|only| only == node);
    for node in inventory.agentless.iter().filter(|node| covered(node)) {
        warn(format!(
            "warning: node {node} has no agent, so whatever it holds is not seen"
        ));
    }
    let mut unread = inventory
        .unreachable
        .keys()
        .filter(|node| covered(node) && inventory.node(node).is_some())
        .count();
    for (node, pool) in inventory
        .pools()
        .filter(|(node, pool)| pool.space.is_none() && covered(node))
    {
        let is_read = |uuid| {
            inventory
                .pools()
                .any(|(_, other)| other.space.is_some() && other.found == Some(uuid))
        };
        unread += usize::from(
            pool.found
                .or(pool.expected)
                .is_some_and(|uuid| !is_read(uuid)),
        );
        let foreign = pool.found.is_some() && pool.found != pool.expected;
        let advice = if foreign {
            format!(
                "; to accept it, kubectl croft replace-pool {node} {}",
                pool.name
            )
        } else {
            String::new()
        };
        warn(format!(
            "warning: node {node}: {}{advice}",
            pool.problem.as_deref().unwrap_or_default()
        ));
    }

    if names.is_empty() && items.iter().any(|item| item.pv.is_none()) {
        plan.extend(
            inventory
                .unreachable
                .keys()
                .chain(&inventory.agentless)
                .map(|node| {
                    format!("pass over {node}, which may have NEWER volumes for these claims")
                }),
        );
    }
    let mut failed = 0;
    if jobs.is_empty() {
        say("Nothing to recover.");
    } else if consent.given(&plan)? {
        for job in jobs {
            let volume = job.volume.clone();
            if let Err(error) = rebind::run(session, job).await {
                warn(format!("{volume}: {error:#}"));
                failed += 1;
            }
        }
    }
    ensure!(
        skipped + failed + unread == 0,
        "{skipped} skipped, {failed} failed, {unread} nodes or pools not read"
    );
    Ok(())
}

/// The volumes with no PV on their node, and those whose PV and claim were both restored from a backup.
fn candidates(inventory: &Inventory) -> Vec<Item<'_>> {
    let mut items = inventory.items();
    items.retain(|item| match item.state {
        State::Orphaned | State::Moved => item
            .stored
            .is_some_and(|stored| !stored.record.is_standalone()),
        State::Retained if item.stored.is_some() => {
            let claim = item
                .claim()
                .and_then(|(namespace, name)| inventory.claim(&namespace, &name));
            claim.and_then(pvc::volume_name) == Some(&item.name)
        }
        _ => false,
    });
    items
}

/// Of two volumes for one claim, only a PV or the caller can say which is current.
fn unrivalled(item: &Item, all: &[Item]) -> Result<()> {
    let is_other = |other: &&Item| (&other.name, &other.node) != (&item.name, &item.node);
    let outranked =
        |other: &&Item| other.claim() == item.claim() && (other.pv.is_some() || item.pv.is_none());
    match all.iter().filter(is_other).find(outranked) {
        Some(other) => bail!(
            "{} on {} is for the same claim; name the one to recover",
            other.name,
            other.node
        ),
        None => Ok(()),
    }
}

fn decide(inventory: &Inventory, item: &Item, undelete: bool, choices: &Choices) -> Result<Job> {
    use State::{Available, Deleted, Moved, Orphaned, Retained};
    let stored = match (item.state, item.stored) {
        (Orphaned | Moved | Retained | Available | Deleted, Some(stored)) => stored,
        (state, _) => bail!(
            "it is {state}: {}",
            item.problem
                .as_deref()
                .unwrap_or("there is no data to bind")
        ),
    };
    if let Some(other) = inventory
        .volumes
        .iter()
        .find(|it| item.pv.is_none() && it.name_any() == item.name)
    {
        bail!(
            "a PV of that name serves a copy of it on {}",
            inventory.home(other).unwrap_or("another node".into())
        );
    }
    if let Some(home) = item
        .pv
        .and_then(|volume| inventory.home(volume))
        .filter(|home| *home != item.node)
    {
        let alive = inventory
            .node(&home)
            .is_some_and(|node| ready_status(node) != "Unknown");
        ensure!(
            !alive || inventory.reports.contains_key(&home),
            "its PV's node {home} is alive, and may have it too"
        );
    }
    let (namespace, last) = item.claim().context("its record names no claim")?;
    let (namespace, claim) = (
        name(&namespace),
        name(choices.claim.as_ref().unwrap_or(&last)),
    );
    let (namespace, claim) = namespace
        .ok()
        .zip(claim.ok())
        .context("its record names no claim")?;
    if let Some(holder) = item
        .pv
        .and_then(|volume| inventory.holder(volume))
        .filter(|it| it.name_any() != claim)
    {
        bail!("it belongs to claim {namespace}/{}", holder.name_any());
    }

    let existing = inventory.claim(&namespace, &claim);
    let objection = existing.and_then(|existing| {
        let modes = existing
            .spec
            .iter()
            .flat_map(|spec| spec.access_modes.iter().flatten());
        let fits = pvc::requested_size(existing)
            .parse()
            .is_ok_and(|size: Bytes| size <= stored.record.limit.bytes)
            && modes
                .into_iter()
                .all(|mode| stored.record.origin.access_modes.contains(mode));
        let is_block = existing
            .spec
            .as_ref()
            .and_then(|spec| spec.volume_mode.as_deref())
            == Some("Block");
        let was_bound = existing
            .annotations()
            .contains_key("pv.kubernetes.io/bind-completed");
        match pvc::volume_name(existing) {
            _ if existing.metadata.deletion_timestamp.is_some() => Some("is being deleted".into()),
            Some(other) if other != item.name => Some(format!("has the volume {other}")),
            _ if is_block != (stored.record.mode == VolumeKind::Block) => {
                Some("asks for another volumeMode".into())
            }
            _ if !fits && !was_bound => Some("asks for more than this volume offers".into()),
            _ => None,
        }
    });
    if let Some(objection) = objection.as_ref().filter(|_| !choices.replace) {
        bail!(
            "claim {namespace}/{claim} {objection}; name this volume with --replace or with --claim NAME, or purge it"
        );
    }
    let reserved = |it: &&PersistentVolume| {
        let reference = it
            .spec
            .as_ref()
            .and_then(|spec| spec.claim_ref.as_ref())
            .filter(|it| it.uid.is_none());
        reference.is_some_and(|it| {
            (it.namespace.as_ref(), it.name.as_ref()) == (Some(&namespace), Some(&claim))
        })
    };
    let undecided = existing.and_then(pvc::volume_name) != Some(&item.name);
    if let Some(other) = inventory
        .volumes
        .iter()
        .filter(reserved)
        .find(|it| undecided && it.name_any() != item.name)
    {
        bail!(
            "PV {} is reserved for claim {namespace}/{claim} already; use --claim NAME, or purge one",
            other.name_any()
        );
    }
    let volume = stored.address();
    Ok(Job {
        task: if undelete {
            Task::Undelete { volume }
        } else {
            Task::Recover { volume }
        },
        node: item.node.clone(),
        volume: item.name.clone(),
        policy: item
            .pv
            .map_or(
                stored.record.origin.reclaim_policy.as_str(),
                reclaim_policy_or_default,
            )
            .into(),
        old_claim: existing.filter(|_| objection.is_some()).cloned(),
        old_volume: item.pv.cloned(),
        controller_paused: choices.controller_paused,
        namespace,
        claim,
    })
}

/// Fails if the old PVC must not be deleted, or the API server would refuse the new PV or PVC.
async fn check_job(session: &Session, item: &Item<'_>, job: &Job) -> Result<()> {
    if let Some(old) = &job.old_claim {
        rebind::require_idle(session, old, job.controller_paused).await?;
    }
    preflight::check(session, job, item.stored).await
}

fn describe(item: &Item, job: &Job) -> Vec<String> {
    let (claim, mut steps) = (format!("claim {}/{}", job.namespace, job.claim), Vec::new());
    if let Some(old) = &job.old_claim {
        let kept = pvc::volume_name(old).map(|name| format!(", and retain its volume {name}"));
        steps.push(format!("delete {claim}{}", kept.unwrap_or_default()));
    }
    let (verb, ending) = match (item.state, job.makes_claim()) {
        (State::Moved, _) => (
            "move",
            "; delete any of its pods that are left on the old node yourself",
        ),
        (_, true) => ("bring back", ", and bind that"),
        (_, false) => ("rebuild", ""),
    };
    steps.push(format!(
        "{verb} PV {} on {} with the policy {}, reserved for {claim}{ending}",
        job.volume, job.node, job.policy
    ));
    steps
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::examples::{claim, cluster, stored, volume};

    #[rstest]
    #[case::no_claim(None, false, Ok(false))]
    #[case::waiting(Some(json!({})), false, Ok(false))]
    #[case::lost(Some(json!({"spec": {"volumeName": "pvc-1"}})), true, Ok(false))]
    #[case::rebuilt_empty(Some(json!({"spec": {"volumeName": "pvc-2"}})), false, Err("has the volume pvc-2"))]
    #[case::replaced(Some(json!({"spec": {"volumeName": "pvc-2"}})), true, Ok(true))]
    #[case::too_large(Some(json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})), false, Err("asks for more"))]
    fn a_claim_is_deleted_only_on_request(
        #[case] of: Option<Value>,
        #[case] replace: bool,
        #[case] deletes: Result<bool, &str>,
    ) {
        let inventory = cluster(
            &[("a", stored("pvc-1", &json!({})))],
            None,
            of.as_ref().map(claim),
        );
        let choices = Choices {
            replace,
            ..Choices::default()
        };
        match (
            decide(&inventory, &inventory.items()[0], false, &choices),
            deletes,
        ) {
            (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
            (job, deletes) => assert_eq!(job.ok().map(|job| job.old_claim.is_some()), deletes.ok()),
        }
    }

    #[test]
    fn it_never_guesses_between_two_volumes_of_one_claim() {
        let disks = [
            ("a", stored("pvc-1", &json!({}))),
            ("b", stored("pvc-2", &json!({}))),
        ];
        let chosen = |pv| {
            let inventory = cluster(&disks, pv, None);
            let all = candidates(&inventory);
            all.iter()
                .filter(|item| unrivalled(item, &all).is_ok())
                .map(|item| item.name.clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(chosen(None), [""; 0]);
        assert_eq!(
            chosen(Some(volume("pvc-2", "dead", "Bound", "v1"))),
            ["pvc-2"]
        );
    }

    #[test]
    fn a_copy_does_not_take_the_pv_of_a_node_that_may_have_the_original() {
        let mut inventory = cluster(
            &[("b", stored("pvc-1", &json!({})))],
            Some(volume("pvc-1", "a", "Bound", "v1")),
            None,
        );
        let attempt = |inventory: &Inventory| {
            decide(inventory, &inventory.items()[0], false, &Choices::default())
        };
        assert_eq!(attempt(&inventory).unwrap().node, "b");
        inventory.reports.remove("a");
        assert!(
            attempt(&inventory)
                .unwrap_err()
                .to_string()
                .contains("is alive")
        );
    }
}
