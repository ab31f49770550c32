//! Decides what a PV's state calls for, above all whether its data is deleted. No I/O.

use croft_model::{
    names::Node,
    volume::{ClaimRef, Record, State},
};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::{
    Placement, awaits_deletion, claim_ref, claim_uid, has_finalizer, in_phase, placement,
    reclaim_policy,
};

/// What the node's pools hold for a PV.
#[derive(Clone, Copy, Debug)]
pub enum Holding<'a> {
    /// The volume is there, with this record.
    Present(&'a Record),
    /// The right disk is there, and the volume is not.
    Gone,
    /// The disk or the record cannot be read.
    Unknown,
}

/// What to do for a PV.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Nothing,
    /// Record this PV as the one whose release deletes the data.
    Adopt,
    /// Add croft's finalizer, so that the PV outlives its data.
    AddFinalizer,
    /// Remove croft's finalizer, and keep the data.
    DropFinalizer,
    /// Delete the data, then the PV.
    Destroy,
    /// Delete the PV, whose data is gone already.
    Retire,
    /// Keep both the Released PV and its data.
    Hold(Obstacle),
}

/// Why the data of a Released PV is not deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The disk or the record cannot be read.
    Unreadable,
    /// The data was bound through another PV. This one may have been restored from a backup.
    Stranger,
    /// Another PV names the same volume.
    Shared,
}

/// Decides what to do for a PV. `all` holds every PV that names the volume, and may include `pv`.
pub fn plan(
    pv: &PersistentVolume,
    all: &[PersistentVolume],
    holding: Holding,
    node: &Node,
) -> Step {
    let is_this_nodes = match placement(pv, node) {
        Placement::Here => true,
        Placement::Unstated => matches!(holding, Holding::Present(_)),
        Placement::Elsewhere => false,
    };
    if !is_this_nodes {
        return Step::Nothing;
    }

    let others: Vec<_> = all
        .iter()
        .filter(|other| other.metadata.uid != pv.metadata.uid)
        .collect();
    if let Holding::Present(record) = holding
        && should_adopt(pv, &others, record)
    {
        Step::Adopt
    } else if awaits_deletion(pv) {
        released_step(pv, &others, holding)
    } else {
        finalizer_step(pv)
    }
}

fn should_adopt(pv: &PersistentVolume, others: &[&PersistentVolume], record: &Record) -> bool {
    if is_recorded(pv, record) {
        return false;
    }
    // The agent stopped after it created this PV, and before it wrote the UID into the record.
    let was_just_created = !record.exposed
        && pv.name_any() == record.handle.as_str()
        && claim_uid(pv) == Some(&record.origin.claim.uid);
    let recorded_pv_is_bound = others
        .iter()
        .any(|other| is_recorded(other, record) && in_phase(other, "Bound"));
    was_just_created || (in_phase(pv, "Bound") && !recorded_pv_is_bound)
}

/// Decides for a PV that is Released, with the policy Delete.
fn released_step(pv: &PersistentVolume, others: &[&PersistentVolume], holding: Holding) -> Step {
    // Whoever removed the finalizer from a deleted PV asked for it to go without the agent.
    if is_terminating(pv) && !has_finalizer(pv) {
        return Step::Nothing;
    }
    let record = match holding {
        Holding::Unknown => return Step::Hold(Obstacle::Unreadable),
        Holding::Gone => return Step::Retire,
        Holding::Present(record) => record,
    };
    match (is_recorded(pv, record), is_terminating(pv)) {
        (false, true) => Step::DropFinalizer,
        (false, false) => Step::Hold(Obstacle::Stranger),
        (true, _) if !others.is_empty() => Step::Hold(Obstacle::Shared),
        (true, _) => Step::Destroy,
    }
}

/// Decides whether to add or remove the finalizer of a PV that does not await deletion.
pub fn finalizer_step(pv: &PersistentVolume) -> Step {
    let is_bound = in_phase(pv, "Bound");
    // A PV that is deleted while it is not Bound will never be Released.
    let can_be_released = is_bound || !is_terminating(pv);
    let needs_finalizer = reclaim_policy(pv) == Some("Delete") && can_be_released;
    match (needs_finalizer, has_finalizer(pv)) {
        (true, false) if is_bound && !is_terminating(pv) => Step::AddFinalizer,
        (false, true) => Step::DropFinalizer,
        _ => Step::Nothing,
    }
}

/// Returns the PVC and the reclaim policy to write into the record, if this is the volume's own
/// Bound PV and the record is out of date.
pub fn record_update(pv: &PersistentVolume, record: &Record) -> Option<(ClaimRef, String)> {
    if !in_phase(pv, "Bound") || !is_recorded(pv, record) || record.state != State::Complete {
        return None;
    }
    let claim = claim_ref(pv)?;
    let policy = reclaim_policy(pv)?;
    let is_current = claim == record.origin.claim
        && policy == record.origin.reclaim_policy
        && record.deleted_at.is_none();
    (!is_current).then(|| (claim, policy.to_owned()))
}

/// Returns true if this is the PV whose UID the record holds.
fn is_recorded(pv: &PersistentVolume, record: &Record) -> bool {
    record.pv_uid == pv.metadata.uid
}

fn is_terminating(pv: &PersistentVolume) -> bool {
    pv.metadata.deletion_timestamp.is_some()
}

#[cfg(test)]
mod tests;
