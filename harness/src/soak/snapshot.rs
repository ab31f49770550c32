//! The soak's model of one snapshot. No I/O.

use super::volume::Volume;

/// What the soak expects of one snapshot.
pub struct Snapshot {
    name: String,
    /// The source, as it was when the snapshot was asked for.
    volume: Volume,
    is_deleted: bool,
    /// The steps that wait for the snapshot's creation or deletion to complete.
    pending_checks: Vec<String>,
    /// True while a restore is in flight, which would hold up the deletion.
    is_being_restored: bool,
}

impl Snapshot {
    /// Returns a snapshot of `source`, and the step that creates its VolumeSnapshot.
    pub fn take(source: &mut Volume, name: String) -> (Self, String) {
        let volume = source.clone();
        let claim = source.hold_still();
        let step = format!("snapshot: {{ name: {name}, claim: {claim}, wait: false }}");
        let size_mib = volume.size_mib;
        let check = format!(
            "expect-snapshot: {{ name: {name}, ready: true, size: {size_mib}Mi, within: 3m }}"
        );

        let snapshot = Self {
            name,
            volume,
            is_deleted: false,
            pending_checks: vec![check],
            is_being_restored: false,
        };
        (snapshot, step)
    }

    /// Returns true if the snapshot is ready, and nothing is being done with it.
    pub fn is_idle(&self) -> bool {
        self.pending_checks.is_empty() && !self.is_being_restored && !self.is_deleted
    }

    /// Returns true if the snapshot's deletion has been started.
    pub fn is_deleted(&self) -> bool {
        self.is_deleted
    }

    /// Returns a volume that is restored from the snapshot, and the step that creates its PVC.
    pub fn restore(&mut self, rng: &mut fastrand::Rng, pvc: String) -> (Volume, String) {
        self.is_being_restored = true;
        self.volume
            .copy(rng, pvc, &format!("restore: {}", self.name))
    }

    /// Deletes the VolumeSnapshot.
    pub fn delete(&mut self) -> String {
        let name = &self.name;
        self.is_deleted = true;
        self.pending_checks = vec![format!(
            "expect-snapshot: {{ name: {name}, on-disk: false, within: 2m }}"
        )];
        format!("delete: {{ kind: VolumeSnapshot, name: {name}, wait: false }}")
    }

    /// Returns the steps that wait for the operation in flight, and marks the snapshot as idle.
    pub fn finish_pending(&mut self) -> Vec<String> {
        self.is_being_restored = false;
        std::mem::take(&mut self.pending_checks)
    }
}
