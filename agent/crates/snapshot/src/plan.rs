//! Decides what to do for one VolumeSnapshotContent. No I/O.

use croft_kube::{
    finalizer,
    snapshot::{CONTENT_FINALIZER, ContentStatus, VolumeSnapshotContent},
};
use croft_model::{
    names::Node,
    snapshot::{Details, Handle, Snapshot},
};
use kube::ResourceExt;

/// What this node's pools hold for a content.
#[derive(Clone, Copy, Debug)]
pub enum OnDisk<'a> {
    Ready(&'a Snapshot),
    /// Every pool is present, and none has the whole snapshot.
    Absent,
    /// The snapshot is damaged, as this message says.
    Damaged(&'a str),
    /// A pool cannot be read, as this message says, and no other has the snapshot.
    Unknown(&'a str),
}

/// What to do for a content that is this node's.
#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    /// Add the finalizer, and the node's name if the content has no handle to say whose it is.
    Claim,
    Take,
    /// Write this status, which says that the snapshot is ready.
    Report(ContentStatus),
    /// Note the content's VolumeSnapshot in the snapshot's record.
    Note,
    /// Show this error in the status, and look again later.
    Fail(String),
    /// Look again later, and leave the status alone.
    Retry(String),
    /// Deal with the data as the deletion policy says, and remove the finalizer.
    Release,
}

/// Returns true if the content names this node, or if it names none yet.
pub fn may_be_own(content: &VolumeSnapshotContent, node: &Node) -> bool {
    let is_own = match content.handle_text() {
        Some(_) => content.handle().is_some_and(|handle| handle.is_on(node)),
        None => content.owner().is_none_or(|owner| owner == node.name),
    };
    content.is_crofts() && is_own
}

/// Returns true if no node has begun work on the content, so that it has no data anywhere.
pub fn is_unclaimed(content: &VolumeSnapshotContent) -> bool {
    content.handle_text().is_none() && content.owner().is_none()
}

/// Returns false if only the error has changed. The agent writes that itself, and must not answer
/// its own write with another attempt.
pub fn is_news(old: &VolumeSnapshotContent, new: &VolumeSnapshotContent) -> bool {
    let mut status = new.status.clone();
    status.error.clone_from(&old.status.error);

    old.status != status
        || old.spec != new.spec
        || old.annotations() != new.annotations()
        || old.finalizers() != new.finalizers()
        || old.metadata.deletion_timestamp != new.metadata.deletion_timestamp
}

/// Returns the next step for a content that is this node's, or whose volume is on this node.
pub fn step(content: &VolumeSnapshotContent, on_disk: OnDisk, node: &Node) -> Step {
    let has_finalizer = finalizer::has(content, CONTENT_FINALIZER);
    if content.metadata.deletion_timestamp.is_some() {
        // A content that is deleted directly stays until its VolumeSnapshot is deleted too.
        let must_release = has_finalizer && content.is_released();
        return if must_release {
            Step::Release
        } else {
            Step::Nothing
        };
    }
    // The controller adds no finalizer to a content that is not bound, as Velero's are at expiry.
    if !has_finalizer || is_unclaimed(content) {
        return Step::Claim;
    }

    match (on_disk, content.handle_text()) {
        (OnDisk::Ready(snapshot), _) => step_for_ready(content, snapshot, node),
        (OnDisk::Damaged(problem), _) => Step::Fail(problem.into()),
        (OnDisk::Unknown(problem), Some(_)) => Step::Retry(problem.into()),
        // A new snapshot would hold another instant than the one that was reported.
        (OnDisk::Absent, Some(handle)) => Step::Fail(format!(
            "snapshot {handle} is in none of the pools of node {}; \
             kubectl croft snapshots -A lists those that exist",
            node.name
        )),
        (OnDisk::Absent | OnDisk::Unknown(_), None) if content.is_unwanted() => Step::Nothing,
        // A snapshot is in its source's pool, so the state of the other pools does not matter.
        (OnDisk::Absent | OnDisk::Unknown(_), None) => Step::Take,
    }
}

fn step_for_ready(content: &VolumeSnapshotContent, snapshot: &Snapshot, node: &Node) -> Step {
    let mut status = ContentStatus::default();
    status.snapshot_handle = Some(Handle::new(snapshot.id().clone(), node).to_string());
    status.creation_time = Some(snapshot.details.taken_at);
    // Backup tools request exactly this, so it is the volume's size and not its usage.
    status.restore_size = Some(snapshot.details.size.0);
    status.ready_to_use = Some(true);

    let mut details = snapshot.details.clone();
    note(content, &mut details);
    if content.status != status {
        Step::Report(status)
    } else if details != snapshot.details {
        Step::Note
    } else {
        Step::Nothing
    }
}

/// Keeps a snapshot's record in line with one VolumeSnapshot, so that it can be rebuilt. Another
/// takes its place only once it is gone.
pub fn note(content: &VolumeSnapshotContent, details: &mut Details) {
    let is_vacant = details.retained || details.volume_snapshot.is_none();
    if content.is_bound() && !content.is_unwanted() && (is_vacant || is_noted(content, details)) {
        details.volume_snapshot = Some(content.snapshot_ref());
        details.retained = false;
    }
}

/// Notes in a snapshot's record that a content has been released, and has left the data.
pub fn note_release(content: &VolumeSnapshotContent, details: &mut Details) {
    details.deletion_requested |= content.deletes_data();
    details.retained |= is_noted(content, details);
}

/// Returns true if releasing the content deletes the data. While other contents need the snapshot,
/// its deletion is put off until the last of them goes.
pub fn deletes_data(content: &VolumeSnapshotContent, on_disk: OnDisk, has_others: bool) -> bool {
    let was_requested = matches!(on_disk, OnDisk::Ready(it) if it.details.deletion_requested);
    (content.deletes_data() || was_requested) && !has_others
}

fn is_noted(content: &VolumeSnapshotContent, details: &Details) -> bool {
    let own = content.snapshot_ref();
    let noted = details.volume_snapshot.as_ref();
    noted.is_some_and(|noted| noted.namespace == own.namespace && noted.name == own.name)
}

#[cfg(test)]
mod tests;
