//! Checks each volume and static disk. No I/O.

use croft_kube::pv;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::{Evidence, Finding};
use crate::{
    inventory::{Item, State},
    rebind::is_terminating,
};

const CHECK: &str = "volumes";

/// Returns what is wrong with a volume or static disk, or what it waits for.
pub fn check(evidence: &Evidence, item: &Item) -> Option<Finding> {
    let name = &item.name;
    let problem = item.problem.as_deref().unwrap_or_default();
    let purge = format!("if nobody needs its data, kubectl croft purge {name}");

    let finding = match item.state {
        State::Lost => {
            let fix = "put its disk back, or if that is gone for good, kubectl croft replace-pool";
            Finding::fault(CHECK, format!("{name} is lost: {problem}"), fix)
        }
        State::Damaged => damaged(evidence, item, &purge),
        State::Moved => {
            let detail = format!("{name} is here, but {problem}");
            Finding::fault(CHECK, detail, "kubectl croft recover")
        }
        State::Orphaned => {
            let fix = format!("kubectl croft recover, or {purge}");
            Finding::warning(CHECK, format!("{name} has no PV"), fix)
        }
        State::Importing => {
            let fix = format!("finish it, or {purge}");
            Finding::warning(CHECK, format!("{name} is a partial import"), fix)
        }
        State::Incoming | State::Outgoing | State::Bound
            if is_of_unfinished_job(evidence, item) =>
        {
            return None;
        }
        State::Incoming => Finding::warning(
            CHECK,
            format!("{name} is a copy that is not finished"),
            format!("if no restore is running, {purge}"),
        ),
        State::Outgoing | State::Bound
            if item
                .volume
                .is_some_and(|volume| volume.record.fenced_by().is_some()) =>
        {
            let claim = item.pvc_name()?;
            let fix = format!(
                "kubectl croft move -n {} {} --abort",
                claim.namespace, claim.name
            );
            Finding::fault(
                CHECK,
                format!("{name} is held by a move that has lost its job"),
                fix,
            )
        }
        State::Withheld => {
            let detail = format!("{} is withheld: {problem}", item.disk_path()?);
            let detail = detail.split("; ").next()?;
            // The agent gives this remedy only where erasing the disk would get it published.
            let needs_erasing = problem.contains("kubectl croft purge");
            let fix = if needs_erasing {
                &purge
            } else {
                "mend that, and it is published"
            };
            Finding::warning("disks", detail, fix)
        }
        State::Unreachable if !evidence.inventory.is_alive(&item.node) => {
            let detail = format!("{name} is on a node that is gone or does not report");
            Finding::warning(CHECK, detail, "see the fault of that node")
        }
        State::Bound if is_full(item) => {
            let detail = format!("{name} has used up its bytes or its inodes");
            Finding::warning(CHECK, detail, "raise its claim's request")
        }
        _ => return check_pv(evidence, item, item.pv?, &purge),
    };
    Some(finding)
}

/// Returns true for a part of a move, which has a finding of its own.
fn is_of_unfinished_job(evidence: &Evidence, item: &Item) -> bool {
    let mut jobs = evidence.unfinished_jobs.iter();
    jobs.any(|job| job.as_move().is_some() && job.involves_volume(&item.name))
}

fn damaged(evidence: &Evidence, item: &Item, purge: &str) -> Finding {
    let problem = item.problem.as_deref().unwrap_or_default();
    let (cause, remedy) = problem
        .split_once("; ")
        .unwrap_or((problem, "check the disk"));
    let address = item.damaged.as_ref();
    let lacks_record =
        address.is_some_and(|volume| evidence.inventory.lacks_record(&item.node, volume));

    let fix = match item.pv {
        Some(pv) if pv::in_phase(pv, "Bound") => remedy.to_owned(),
        None if lacks_record => format!("restore its record or copy its files out; or {purge}"),
        _ => format!("{remedy}; or {purge}"),
    };
    Finding::fault(CHECK, cause, fix)
}

/// Explains a PV that is not simply Bound, or Available to any PVC.
fn check_pv(
    evidence: &Evidence,
    item: &Item,
    pv: &PersistentVolume,
    purge: &str,
) -> Option<Finding> {
    let name = &item.name;
    let keep = match item.volume {
        Some(_) => format!("kubectl croft undelete {name}"),
        None => "put the name of a claim in its spec.claimRef, without a uid".into(),
    };

    let (detail, fix) = match item.state {
        State::Bound if is_terminating(pv) => (
            format!("PV {name} is deleted, and stays for as long as its claim does"),
            "to keep the data beyond that, set its policy to Retain".to_owned(),
        ),
        State::Deleting | State::Unreachable
            if pv::awaits_deletion(pv) && !is_held_by_others(pv) =>
        {
            return why_not_reclaimed(evidence, item, pv);
        }
        _ if is_terminating(pv) && is_held_by_others(pv) => (
            format!(
                "PV {name} is deleted, and held by {}",
                pv.finalizers().join(", ")
            ),
            "start whatever set that finalizer, or remove it with kubectl edit".to_owned(),
        ),
        State::Retained if pv::awaits_deletion(pv) => (
            format!("{name} is kept despite its policy, since its PV was never seen Bound"),
            format!("{keep}, or {purge}"),
        ),
        State::Retained => (
            format!("{name} is retained, and has no claim"),
            format!("{keep}, or {purge}"),
        ),
        State::Available => {
            let claim = item
                .pv?
                .spec
                .as_ref()?
                .claim_ref
                .as_ref()
                .and(item.pvc_name())?;
            if evidence
                .inventory
                .pvc(&claim.namespace, &claim.name)
                .is_some()
            {
                return None;
            }
            (
                format!("{name} is reserved for claim {claim}, which does not exist"),
                format!("create that claim, or {keep}"),
            )
        }
        _ => return None,
    };
    Some(Finding::warning(CHECK, detail, fix))
}

/// Explains a PV that is Released with the policy Delete. Returns `None` if its deletion has only
/// just begun.
fn why_not_reclaimed(evidence: &Evidence, item: &Item, pv: &PersistentVolume) -> Option<Finding> {
    let name = &item.name;
    let inventory = &evidence.inventory;
    if item.state == State::Unreachable {
        let detail = format!("{name} waits to be erased, and no agent answers there");
        return Some(Finding::warning(CHECK, detail, "start that agent"));
    }
    // The agent's own notice says why a static disk is not cleaned.
    let mut notices = inventory
        .diagnoses
        .get(&item.node)
        .into_iter()
        .flat_map(|diagnosis| &diagnosis.notices);
    if notices.any(|notice| notice.subject == *name && notice.is_fault) {
        return None;
    }
    if let Some(message) = evidence.latest_warning(pv, &["VolumeFailedDelete"]) {
        let message = format!("{name} is not erased: {message}");
        let describe = format!("kubectl describe pv {name}");
        return Some(Finding::fault_from_message(CHECK, &message, &describe));
    }

    if let Some(clone) = inventory.clone_waiting_for(item) {
        let detail = format!("{name} is kept for the clone {}", clone.name_any());
        return Some(Finding::warning(
            CHECK,
            detail,
            super::pending::clone_remedy(clone),
        ));
    }

    let released_at = pv.status.as_ref()?.last_phase_transition_time.as_ref();
    let detail = format!("{name} is still being erased");
    let fix = "wait if it is large, and otherwise check that its disk answers";
    evidence
        .is_overdue(released_at)
        .then(|| Finding::warning(CHECK, detail, fix))
}

/// Returns true if the PV is deleted, and has only finalizers that neither croft nor Kubernetes
/// removes.
fn is_held_by_others(pv: &PersistentVolume) -> bool {
    let is_ordinary = |name: &String| pv::retain::is_ordinary_finalizer(name);
    is_terminating(pv) && !pv.finalizers().iter().any(is_ordinary)
}

fn is_full(item: &Item) -> bool {
    let Some(volume) = item.volume else {
        return false;
    };
    let limit = volume.record.limit;
    volume
        .used
        .is_some_and(|used| used.bytes >= limit.bytes || used.inodes >= limit.inodes)
}
