//! The soak's model of one volume: its expected state, the operations that this state allows, and
//! the scenario steps that carry them out and check them. No I/O.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

/// The initial sizes of directory and block volumes. The smallest fits all of a volume's files.
const INITIAL_SIZES_MIB: RangeInclusive<u32> = 2..=4;
/// The initial size of an isolated volume, which is that of the smallest XFS filesystem.
const ISOLATED_SIZE_MIB: u32 = 300;
/// The unit in which an isolated volume grows. The other kinds grow in units of 1 MiB.
const ISOLATED_GROWTH_UNIT_MIB: u32 = 16;
/// A volume is not resized once it is this many growth units above the smallest size of its kind.
const MAX_GROWTH_UNITS: u32 = 8;
/// The most files that a directory volume has.
const MAX_FILES: u8 = 3;
const MAX_FILE_BYTES: u32 = 300 << 10;

/// Something that a soak does to a volume.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Creates a PVC for a new, empty volume.
    Create,
    /// Creates a PVC that clones a volume, perhaps at a larger size.
    Clone,
    /// Takes a snapshot of a volume, whether or not a pod uses it.
    Snapshot,
    /// Creates a PVC from a snapshot, perhaps at a larger size.
    Restore,
    DeleteSnapshot,
    Write,
    Verify,
    /// Writes past the volume's limit, which must fail.
    Overfill,
    Resize,
    /// Deletes a PVC, perhaps before its volume has been provisioned or expanded.
    Delete,
    /// Binds a new PVC to a retained PV.
    Rebind,
    /// Changes the reclaim policy of a retained PV to Delete.
    ReclaimPolicy,
    StartPod,
    StopPod,
}

/// The state that a volume is in once its pending checks have passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// The PVC is Bound, and no pod uses it.
    Bound,
    /// The PVC is Bound, and a pod of the same name uses it.
    Mounted,
    /// The PVC is deleted, and the PV is Released with the reclaim policy Retain.
    Retained,
    Deleted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Directory,
    Block,
    Isolated,
}

/// How long a volume lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// The volume stays mounted and is never deleted, so that its data goes through every fault.
    WholeRound,
    /// The volume may be unmounted and deleted.
    Temporary,
}

/// How a step reaches a volume's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Directly on the node.
    Node,
    /// Through the volume's pod if it has one, and otherwise on the node.
    PreferPod,
}

/// What the soak expects of one volume. The methods for operations update that expectation, and
/// return the scenario steps that start the operation.
#[derive(Debug, Clone)]
pub struct Volume {
    /// The name of the volume's current or last PVC.
    pvc: String,
    kind: Kind,
    pub size_mib: u32,
    /// True if the volume's StorageClass has the reclaim policy Retain.
    retain: bool,
    lifetime: Lifetime,
    /// The numbers of the files that have been written.
    files: BTreeSet<u8>,
    state: State,
    /// The steps that wait for the last operation to complete. That operation counts as in flight
    /// until they have been added to the scenario.
    pending_checks: Vec<String>,
    /// True while a clone or a snapshot of this volume is in flight. The volume must not change
    /// meanwhile, or the copy's content would depend on timing.
    is_being_copied: bool,
}

impl Volume {
    /// Returns a new volume of a random kind, size and reclaim policy, and the step that creates
    /// its PVC.
    pub fn create(rng: &mut fastrand::Rng, pvc: String, lifetime: Lifetime) -> (Self, String) {
        let kind = match rng.u8(..40) {
            _ if lifetime == Lifetime::WholeRound => Kind::Directory,
            0 => Kind::Isolated,
            1..=12 => Kind::Block,
            _ => Kind::Directory,
        };
        let size_mib = match kind {
            Kind::Isolated => ISOLATED_SIZE_MIB,
            Kind::Directory | Kind::Block => rng.u32(INITIAL_SIZES_MIB),
        };
        let retain = match kind {
            Kind::Isolated => false,
            Kind::Directory | Kind::Block => rng.u8(..4) == 0,
        };

        let mut volume = Self {
            pvc,
            kind,
            size_mib,
            retain,
            lifetime,
            files: BTreeSet::new(),
            state: State::Bound,
            pending_checks: Vec::new(),
            is_being_copied: false,
        };
        volume.pending_checks = vec![volume.expect_bound_step()];
        let step = volume.claim_step("node: a");
        (volume, step)
    }

    /// Returns true if the volume's deletion has been started.
    pub fn is_deleted(&self) -> bool {
        self.state == State::Deleted
    }

    /// Returns true if `operation` can start on this volume, with a predictable result.
    pub fn allows(&self, operation: Operation) -> bool {
        let idle = self.pending_checks.is_empty() && !self.is_being_copied;
        let has_pvc = matches!(self.state, State::Bound | State::Mounted);
        let has_unused_pvc = self.state == State::Bound;
        let has_files = !self.files.is_empty();
        let temporary = self.lifetime == Lifetime::Temporary;

        match operation {
            Operation::Create | Operation::Restore | Operation::DeleteSnapshot => false,
            Operation::Snapshot => idle && has_pvc && has_files,
            Operation::Clone => {
                // The clone of a directory would wait until its source is unmounted.
                let starts_at_once = has_unused_pvc || self.kind == Kind::Block;
                idle && has_pvc && has_files && starts_at_once
            }
            Operation::Write => idle && has_pvc,
            Operation::Overfill => idle && has_pvc && self.kind == Kind::Directory,
            Operation::Verify => idle && has_files && !self.is_deleted(),
            Operation::Resize => idle && has_pvc && self.can_grow(),
            Operation::Delete => {
                // Deletion may interrupt another operation, except under Retain: what is left
                // there would depend on how far that operation got.
                let predictable = idle || !self.retain;
                has_unused_pvc && temporary && !self.is_being_copied && predictable
            }
            Operation::Rebind | Operation::ReclaimPolicy => idle && self.state == State::Retained,
            // Steps on the node mount an isolated volume to reach its files, and kubelet must not
            // have it mounted at the same time.
            Operation::StartPod => {
                idle && has_unused_pvc && has_files && self.kind != Kind::Isolated
            }
            Operation::StopPod => idle && self.state == State::Mounted && temporary,
        }
    }

    fn can_grow(&self) -> bool {
        let smallest_mib = match self.kind {
            Kind::Isolated => ISOLATED_SIZE_MIB,
            Kind::Directory | Kind::Block => *INITIAL_SIZES_MIB.start(),
        };
        self.size_mib < smallest_mib + MAX_GROWTH_UNITS * self.growth_unit_mib()
    }

    fn growth_unit_mib(&self) -> u32 {
        match self.kind {
            Kind::Isolated => ISOLATED_GROWTH_UNIT_MIB,
            Kind::Directory | Kind::Block => 1,
        }
    }

    /// Returns a clone of this volume, and the step that creates the clone's PVC.
    pub fn start_clone(&mut self, rng: &mut fastrand::Rng, clone_pvc: String) -> (Self, String) {
        let source_field = format!("from: {}", self.hold_still());
        self.copy(rng, clone_pvc, &source_field)
    }

    /// Keeps the volume as it is until its pending operations are finished. Returns its PVC.
    pub fn hold_still(&mut self) -> &str {
        self.is_being_copied = true;
        &self.pvc
    }

    /// Returns a volume with this one's files, and the step that creates its PVC.
    pub fn copy(&self, rng: &mut fastrand::Rng, pvc: String, source_field: &str) -> (Self, String) {
        let extra_mib = rng.u32(0..=1) * self.growth_unit_mib();
        let mut copy = Self {
            pvc,
            size_mib: self.size_mib + extra_mib,
            lifetime: Lifetime::Temporary,
            state: State::Bound,
            is_being_copied: false,
            ..self.clone()
        };
        copy.pending_checks = vec![copy.expect_bound_step()];

        let step = copy.claim_step(source_field);
        (copy, step)
    }

    /// Writes a random amount of data to a random file.
    pub fn write(&mut self, rng: &mut fastrand::Rng, access: Access) -> String {
        let file = match self.kind {
            Kind::Directory => rng.u8(..MAX_FILES),
            // A block device is a single file, and each file of an isolated volume costs a mount.
            Kind::Block | Kind::Isolated => 0,
        };
        self.files.insert(file);

        let target = self.file_fields(file, access);
        let bytes = rng.u32(1..=MAX_FILE_BYTES);
        format!("write: {{ {target}, size: {bytes} }}")
    }

    /// Verifies a random one of the files that have been written.
    pub fn verify(&self, rng: &mut fastrand::Rng, access: Access) -> String {
        let file = rng.choice(&self.files).copied().unwrap_or_default();
        self.verify_step(file, access)
    }

    /// Writes one byte more than the volume's size, and then empties that file again.
    pub fn overfill(&self, access: Access) -> Vec<String> {
        let target = self.file_fields("over", access);
        let bytes = (self.size_mib << 20) + 1;
        vec![
            format!("write: {{ {target}, size: {bytes}, fails: ENOSPC }}"),
            format!("write: {{ {target}, size: 0 }}"),
        ]
    }

    /// Expands the PVC by one or two growth units.
    pub fn resize(&mut self, rng: &mut fastrand::Rng) -> String {
        self.size_mib += rng.u32(1..=2) * self.growth_unit_mib();
        self.pending_checks = vec![self.expect_bound_step()];

        let Self { pvc, size_mib, .. } = self;
        format!("resize: {{ claim: {pvc}, size: {size_mib}Mi }}")
    }

    /// Deletes the PVC. The reclaim policy decides whether the PV stays.
    pub fn delete_pvc(&mut self) -> String {
        if self.retain {
            self.state = State::Retained;
            self.pending_checks = vec![self.expect_released_step()];
        } else {
            self.state = State::Deleted;
            self.pending_checks = vec![self.expect_deleted_step()];
        }
        format!("delete: {{ claim: {}, wait: false }}", self.pvc)
    }

    /// Binds a new PVC to the retained PV.
    pub fn rebind(&mut self, new_pvc: String) -> String {
        let old_pvc = std::mem::replace(&mut self.pvc, new_pvc);
        self.state = State::Bound;
        self.pending_checks = vec![self.expect_bound_step()];
        self.claim_step(&format!("volume-of: {old_pvc}"))
    }

    /// Changes the retained PV's reclaim policy to Delete, so that the agent deletes the volume.
    pub fn reclaim(&mut self) -> String {
        self.state = State::Deleted;
        self.pending_checks = vec![self.expect_deleted_step()];

        let patch = "{ spec: { persistentVolumeReclaimPolicy: Delete } }";
        format!("patch: {{ volume: {}, merge: {patch} }}", self.pvc)
    }

    /// Starts a pod that uses the volume and has the same name as its PVC.
    pub fn start_pod(&mut self) -> String {
        self.state = State::Mounted;
        let pvc = &self.pvc;
        let first_file = self.files.first().copied().unwrap_or_default();
        self.pending_checks = vec![
            format!("expect-pod: {{ name: {pvc}, ready: true, within: 3m }}"),
            self.verify_step(first_file, Access::PreferPod),
        ];

        let volume_field = match self.kind {
            Kind::Block => format!("devices: {{ /dev/data: {pvc} }}"),
            Kind::Directory | Kind::Isolated => format!("mounts: {{ /data: {pvc} }}"),
        };
        format!("pod: {{ name: {pvc}, {volume_field}, wait: false }}")
    }

    /// Deletes the volume's pod.
    pub fn stop_pod(&mut self) -> String {
        self.state = State::Bound;
        let pod = &self.pvc;
        let expect_gone = format!("expect-object: {{ pod: {pod}, absent: true, within: 3m }}");
        self.pending_checks = vec![expect_gone];
        format!("delete: {{ pod: {pod}, wait: false }}")
    }

    /// Returns the steps that wait for the operation in flight, and marks the volume as idle. The
    /// caller must do this for all volumes together, since it also ends the wait for a clone.
    pub fn finish_pending(&mut self) -> Vec<String> {
        self.is_being_copied = false;
        std::mem::take(&mut self.pending_checks)
    }

    /// Returns the steps that verify every file from the node.
    pub fn file_checks(&self) -> Vec<String> {
        self.files
            .iter()
            .map(|&file| self.verify_step(file, Access::Node))
            .collect()
    }

    /// Returns the steps that check that the volume's pod, if any, still has this volume mounted.
    pub fn mount_checks(&self) -> Vec<String> {
        let mut steps = Vec::new();
        if self.state != State::Mounted {
            return steps;
        }
        if let Some(&file) = self.files.first() {
            steps.push(self.verify_step(file, Access::PreferPod));
        }
        if self.kind == Kind::Block {
            let pvc = &self.pvc;
            steps.push(format!("expect-volume: {{ claim: {pvc}, loops: 1 }}"));
        }
        steps
    }

    /// Returns the step that creates the PVC. `source_field` says where its volume comes from: a
    /// node, a PVC to clone, a snapshot, or a retained PV.
    fn claim_step(&self, source_field: &str) -> String {
        let Self { pvc, size_mib, .. } = self;
        let mut fields = format!("name: {pvc}, size: {size_mib}Mi, {source_field}");
        if self.kind == Kind::Isolated {
            fields += ", class: isolated";
        } else if self.retain {
            fields += ", class: keep";
        }
        if self.kind == Kind::Block {
            fields += ", block: true";
        }
        format!("claim: {{ {fields} }}")
    }

    /// Returns the fields with which a `write` or `verify` step names one of the volume's files.
    fn file_fields(&self, file: impl Display, access: Access) -> String {
        let pvc = &self.pvc;
        let through_pod = access == Access::PreferPod && self.state == State::Mounted;
        match self.kind {
            Kind::Block if through_pod => format!("pod: {pvc}, path: /dev/data"),
            Kind::Block => format!("claim: {pvc}"),
            _ if through_pod => format!("pod: {pvc}, path: /data/soak-{file}"),
            _ => format!("claim: {pvc}, path: soak-{file}"),
        }
    }

    fn verify_step(&self, file: u8, access: Access) -> String {
        format!("verify: {{ {} }}", self.file_fields(file, access))
    }

    fn expect_bound_step(&self) -> String {
        let Self { pvc, size_mib, .. } = self;
        format!(
            "expect-claim: {{ name: {pvc}, phase: Bound, node: a, capacity: {size_mib}Mi, \
             within: 2m }}"
        )
    }

    fn expect_released_step(&self) -> String {
        let pvc = &self.pvc;
        format!("expect-volume: {{ claim: {pvc}, phase: Released, within: 2m }}")
    }

    fn expect_deleted_step(&self) -> String {
        let pvc = &self.pvc;
        format!("expect-volume: {{ claim: {pvc}, exists: false, within: 2m }}")
    }
}
