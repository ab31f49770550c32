//! What the volumes must be after each operation, and the steps that do it and check it. Pure.

use std::collections::BTreeSet;

/// Sizes are in MiB. The smallest volume has room for all of its files.
const SIZES: std::ops::RangeInclusive<u32> = 2..=4;
const LARGEST_GROWTH: u32 = 8;
/// The smallest XFS, and the unit in which one grows here.
const ISOLATED_SIZE: u32 = 300;
const ISOLATED_STEP: u32 = 16;
const FILES: u8 = 3;
const LARGEST_FILE: u32 = 300 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Claim,
    /// Claims a copy of a volume, perhaps a larger one.
    Clone,
    Write,
    Verify,
    /// Writes past the limit.
    Overfill,
    Resize,
    /// Deletes the claim, perhaps before its volume is made or grown.
    Delete,
    /// Binds a new claim to a retained volume.
    Rebind,
    /// Switches a retained volume to Delete.
    Discard,
    StartPod,
    StopPod,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Claimed,
    /// A pod, named as the claim is, has it mounted.
    Mounted,
    Retained,
    Deleted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Directory,
    Block,
    Isolated,
}

#[derive(Debug, Clone)]
struct Volume {
    claim: String,
    kind: Kind,
    size: u32,
    retain: bool,
    /// It stays mounted and is never deleted, so that its data meets every fault.
    lasting: bool,
    files: BTreeSet<u8>,
    state: State,
    /// The checks that show an operation on it to be complete. It is in flight until they are made.
    awaited: Vec<String>,
    /// A clone of it is in flight, whose content would depend on the timing of any change.
    lent: bool,
}

impl Volume {
    fn admits(&self, operation: Operation) -> bool {
        let idle = self.awaited.is_empty() && !self.lent;
        let bound = matches!(self.state, State::Claimed | State::Mounted);
        match operation {
            Operation::Claim => false,
            // A directory would wait until it is unmounted.
            Operation::Clone => {
                idle && bound
                    && !self.files.is_empty()
                    && (self.state == State::Claimed || self.kind == Kind::Block)
            }
            Operation::Write => idle && bound,
            Operation::Overfill => idle && bound && self.kind == Kind::Directory,
            Operation::Verify => idle && self.state != State::Deleted && !self.files.is_empty(),
            Operation::Resize => {
                idle && bound && self.size < self.smallest() + LARGEST_GROWTH * self.step()
            }
            // Under Retain, what is left would depend on how far the earlier operation got.
            Operation::Delete => {
                self.state == State::Claimed
                    && !self.lasting
                    && !self.lent
                    && (idle || !self.retain)
            }
            Operation::Rebind | Operation::Discard => idle && self.state == State::Retained,
            // An isolated volume is mounted to be read from the node, and kubelet must not mount it meanwhile.
            Operation::StartPod => {
                idle && self.state == State::Claimed
                    && !self.files.is_empty()
                    && self.kind != Kind::Isolated
            }
            Operation::StopPod => idle && self.state == State::Mounted && !self.lasting,
        }
    }

    fn smallest(&self) -> u32 {
        if self.kind == Kind::Isolated {
            ISOLATED_SIZE
        } else {
            *SIZES.start()
        }
    }

    fn step(&self) -> u32 {
        if self.kind == Kind::Isolated {
            ISOLATED_STEP
        } else {
            1
        }
    }

    /// The step that claims it. `origin` is the field that says where it comes from.
    fn request(&self, origin: &str) -> String {
        let Self { claim, size, .. } = self;
        let class = match (self.kind, self.retain) {
            (Kind::Isolated, _) => ", class: isolated",
            (_, true) => ", class: keep",
            (_, false) => "",
        };
        let block = if self.kind == Kind::Block {
            ", block: true"
        } else {
            ""
        };
        format!("claim: {{ name: {claim}, size: {size}Mi, {origin}{class}{block} }}")
    }

    /// The fields that name one of its files: from the node, or through its pod if it has one.
    fn file(&self, name: impl std::fmt::Display, through_pod: bool) -> String {
        match (self.kind, through_pod && self.state == State::Mounted) {
            (Kind::Block, true) => format!("pod: {}, path: /dev/data", self.claim),
            (Kind::Block, false) => format!("claim: {}", self.claim),
            (_, true) => format!("pod: {}, path: /data/soak-{name}", self.claim),
            (_, false) => format!("claim: {}, path: soak-{name}", self.claim),
        }
    }

    fn bound(&self) -> String {
        let Self { claim, size, .. } = self;
        format!(
            "expect-claim: {{ name: {claim}, phase: Bound, node: a, capacity: {size}Mi, within: 2m }}"
        )
    }

    fn gone(&self) -> String {
        format!(
            "expect-volume: {{ claim: {}, exists: false, within: 2m }}",
            self.claim
        )
    }
}

pub struct Model {
    pub random: fastrand::Rng,
    pub steps: Vec<String>,
    pub operations: usize,
    /// No fault is in force.
    pub calm: bool,
    volumes: Vec<Volume>,
    claims: usize,
}

impl Model {
    pub fn new(random: fastrand::Rng) -> Self {
        let steps = vec![
            "class: { name: keep, reclaim: Retain }".into(),
            "class: { name: isolated, parameters: { isolation: image } }".into(),
        ];
        let mut model = Self {
            random,
            steps,
            operations: 0,
            calm: true,
            volumes: Vec::new(),
            claims: 0,
        };
        model.claim();
        model.settle();
        model.attempt(Operation::Write);
        model.attempt(Operation::StartPod);
        model.settle();
        model
    }

    pub fn count(&self) -> usize {
        self.volumes
            .iter()
            .filter(|volume| volume.state != State::Deleted)
            .count()
    }

    /// Starts the operation on some volume, unless none admits it.
    pub fn attempt(&mut self, operation: Operation) {
        if operation == Operation::Claim {
            return self.claim();
        }
        let open = |index: &usize| self.volumes[*index].admits(operation);
        let open: Vec<_> = (0..self.volumes.len()).filter(open).collect();
        if let Some(index) = self.random.choice(open) {
            self.operations += 1;
            let steps = self.operate(operation, index);
            self.steps.extend(steps);
        }
    }

    fn claim(&mut self) {
        self.operations += 1;
        self.claims += 1;
        let lasting = self.count() == 0;
        let kind = match self.random.u8(..40) {
            0 if !lasting => Kind::Isolated,
            1..=12 if !lasting => Kind::Block,
            _ => Kind::Directory,
        };
        let mut volume = Volume {
            claim: format!("c{}", self.claims),
            kind,
            size: if kind == Kind::Isolated {
                ISOLATED_SIZE
            } else {
                self.random.u32(SIZES)
            },
            retain: kind != Kind::Isolated && self.random.u8(..4) == 0,
            lasting,
            files: BTreeSet::new(),
            state: State::Claimed,
            awaited: Vec::new(),
            lent: false,
        };
        self.steps.push(volume.request("node: a"));
        volume.awaited.push(volume.bound());
        self.volumes.push(volume);
    }

    fn operate(&mut self, operation: Operation, index: usize) -> Vec<String> {
        let (volume, random) = (&mut self.volumes[index], &mut self.random);
        let (claim, size) = (volume.claim.clone(), volume.size);
        // That way takes ten times as long, and needs the network.
        let through_pod = self.calm && random.u8(..10) == 0;
        let step = match operation {
            Operation::Claim => unreachable!("no volume admits it"),
            Operation::Clone => {
                self.claims += 1;
                let mut clone = Volume {
                    claim: format!("c{}", self.claims),
                    size: size + random.u32(0..=1) * volume.step(),
                    lasting: false,
                    state: State::Claimed,
                    ..volume.clone()
                };
                (volume.lent, clone.awaited) = (true, vec![clone.bound()]);
                let step = clone.request(&format!("from: {claim}"));
                self.volumes.push(clone);
                step
            }
            Operation::Write => {
                // A device is one file, and each file of an isolated volume costs a mount.
                let file = if volume.kind == Kind::Directory {
                    random.u8(..FILES)
                } else {
                    0
                };
                volume.files.insert(file);
                format!(
                    "write: {{ {}, size: {} }}",
                    volume.file(file, through_pod),
                    random.u32(1..=LARGEST_FILE)
                )
            }
            Operation::Verify => {
                let file = random.choice(&volume.files).copied().unwrap_or_default();
                format!("verify: {{ {} }}", volume.file(file, through_pod))
            }
            Operation::Overfill => {
                let file = volume.file("over", through_pod);
                let over = format!(
                    "write: {{ {file}, size: {}, fails: ENOSPC }}",
                    (size << 20) + 1
                );
                return vec![over, format!("write: {{ {file}, size: 0 }}")];
            }
            Operation::Resize => {
                volume.size += random.u32(1..=2) * volume.step();
                volume.awaited = vec![volume.bound()];
                format!("resize: {{ claim: {claim}, size: {}Mi }}", volume.size)
            }
            Operation::Delete => {
                let released =
                    format!("expect-volume: {{ claim: {claim}, phase: Released, within: 2m }}");
                (volume.state, volume.awaited) = if volume.retain {
                    (State::Retained, vec![released])
                } else {
                    (State::Deleted, vec![volume.gone()])
                };
                format!("delete: {{ claim: {claim}, wait: false }}")
            }
            Operation::Rebind => {
                self.claims += 1;
                (volume.claim, volume.state) = (format!("c{}", self.claims), State::Claimed);
                volume.awaited = vec![volume.bound()];
                volume.request(&format!("volume-of: {claim}"))
            }
            Operation::Discard => {
                (volume.state, volume.awaited) = (State::Deleted, vec![volume.gone()]);
                format!(
                    "patch: {{ volume: {claim}, merge: {{ spec: {{ persistentVolumeReclaimPolicy: Delete }} }} }}"
                )
            }
            Operation::StartPod => {
                volume.state = State::Mounted;
                volume.awaited = vec![format!(
                    "expect-pod: {{ name: {claim}, ready: true, within: 3m }}"
                )];
                let file = volume.files.first().copied().unwrap_or_default();
                volume
                    .awaited
                    .push(format!("verify: {{ {} }}", volume.file(file, true)));
                let place = if volume.kind == Kind::Block {
                    "devices: { /dev/data"
                } else {
                    "mounts: { /data"
                };
                format!("pod: {{ name: {claim}, {place}: {claim} }}, wait: false }}")
            }
            Operation::StopPod => {
                volume.state = State::Claimed;
                volume.awaited = vec![format!(
                    "expect-object: {{ pod: {claim}, absent: true, within: 3m }}"
                )];
                format!("delete: {{ pod: {claim}, wait: false }}")
            }
        };
        vec![step]
    }

    /// Demands that the newest claim stay unserved for longer than the agent waits for an answer.
    pub fn outlast_timeouts(&mut self) {
        self.steps.push(format!(
            "expect-claim: {{ name: c{}, phase: Pending, for: 35s }}",
            self.claims
        ));
    }

    /// Reads a file through each pod, which shows that its mount is still the volume.
    pub fn inspect_mounts(&mut self) {
        for volume in self
            .volumes
            .iter()
            .filter(|volume| volume.state == State::Mounted)
        {
            self.steps.extend(
                volume
                    .files
                    .first()
                    .map(|file| format!("verify: {{ {} }}", volume.file(file, true))),
            );
            if volume.kind == Kind::Block {
                self.steps.push(format!(
                    "expect-volume: {{ claim: {}, loops: 1 }}",
                    volume.claim
                ));
            }
        }
    }

    /// Waits for every operation in flight.
    pub fn settle(&mut self) {
        self.steps.extend(
            self.volumes
                .iter_mut()
                .flat_map(|volume| volume.awaited.drain(..)),
        );
        self.volumes.retain(|volume| volume.state != State::Deleted);
        self.volumes
            .iter_mut()
            .for_each(|volume| volume.lent = false);
    }

    /// Settles, and demands that the node's pool hold the model's volumes, limits and files, and no other volume.
    pub fn inspect(&mut self) {
        self.settle();
        let promised: u32 = self.volumes.iter().map(|volume| volume.size).sum();
        let volumes = self.count();
        self.steps.push(format!(
            "expect-pool: {{ node: a, volumes: {volumes}, promised: {promised}Mi }}"
        ));
        for volume in &self.volumes {
            self.steps.extend(
                volume
                    .files
                    .iter()
                    .map(|file| format!("verify: {{ {} }}", volume.file(file, false))),
            );
        }
    }
}
