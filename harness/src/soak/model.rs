//! What the volumes must be after each operation, and the steps that do it and check it. Pure.

use std::collections::BTreeSet;

/// Sizes are in MiB. The smallest volume has room for all of its files.
const SIZES: std::ops::RangeInclusive<u32> = 2..=4;
const LARGEST: u32 = 10;
const FILES: u8 = 3;
const LARGEST_FILE: u32 = 300 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Claim,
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

#[derive(Debug)]
struct Volume {
    claim: String,
    size: u32,
    retain: bool,
    /// It stays mounted and is never deleted, so that its data meets every fault.
    lasting: bool,
    files: BTreeSet<u8>,
    state: State,
    /// The checks that show an operation on it to be complete. It is in flight until they are made.
    awaited: Vec<String>,
}

impl Volume {
    fn admits(&self, operation: Operation) -> bool {
        let (idle, bound) = (self.awaited.is_empty(), matches!(self.state, State::Claimed | State::Mounted));
        match operation {
            Operation::Claim => false,
            Operation::Write | Operation::Overfill => idle && bound,
            Operation::Verify => idle && self.state != State::Deleted && !self.files.is_empty(),
            Operation::Resize => idle && bound && self.size < LARGEST,
            // Under Retain, what is left would depend on how far the earlier operation got.
            Operation::Delete => self.state == State::Claimed && !self.lasting && (idle || !self.retain),
            Operation::Rebind | Operation::Discard => idle && self.state == State::Retained,
            Operation::StartPod => idle && self.state == State::Claimed && !self.files.is_empty(),
            Operation::StopPod => idle && self.state == State::Mounted && !self.lasting,
        }
    }

    /// The fields that name one of its files: from the node, or through its pod if it has one.
    fn file(&self, name: impl std::fmt::Display, through_pod: bool) -> String {
        match self.state {
            State::Mounted if through_pod => format!("pod: {}, path: /data/soak-{name}", self.claim),
            _ => format!("claim: {}, path: soak-{name}", self.claim),
        }
    }

    fn bound(&self) -> String {
        let Self { claim, size, .. } = self;
        format!("expect-claim: {{ name: {claim}, phase: Bound, node: a, capacity: {size}Mi, within: 2m }}")
    }

    fn gone(&self) -> String {
        format!("expect-volume: {{ claim: {}, exists: false, within: 2m }}", self.claim)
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
        let steps = vec!["class: { name: keep, reclaim: Retain }".into()];
        let mut model = Self { random, steps, operations: 0, calm: true, volumes: Vec::new(), claims: 0 };
        model.claim();
        model.settle();
        model.attempt(Operation::Write);
        model.attempt(Operation::StartPod);
        model.settle();
        model
    }

    pub fn count(&self) -> usize {
        self.volumes.iter().filter(|volume| volume.state != State::Deleted).count()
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
        let (claim, size, retain) = (format!("c{}", self.claims), self.random.u32(SIZES), self.random.u8(..4) == 0);
        let class = if retain { ", class: keep" } else { "" };
        self.steps.push(format!("claim: {{ name: {claim}, size: {size}Mi, node: a{class} }}"));
        let (lasting, (files, awaited)) = (self.count() == 0, Default::default());
        let mut volume = Volume { claim, size, retain, lasting, files, state: State::Claimed, awaited };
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
            Operation::Write => {
                let file = random.u8(..FILES);
                volume.files.insert(file);
                format!("write: {{ {}, size: {} }}", volume.file(file, through_pod), random.u32(1..=LARGEST_FILE))
            }
            Operation::Verify => {
                let file = random.choice(&volume.files).copied().unwrap_or_default();
                format!("verify: {{ {} }}", volume.file(file, through_pod))
            }
            Operation::Overfill => {
                let file = volume.file("over", through_pod);
                let over = format!("write: {{ {file}, size: {}, fails: ENOSPC }}", (size << 20) + 1);
                return vec![over, format!("write: {{ {file}, size: 0 }}")];
            }
            Operation::Resize => {
                volume.size += random.u32(1..=2);
                volume.awaited = vec![volume.bound()];
                format!("resize: {{ claim: {claim}, size: {}Mi }}", volume.size)
            }
            Operation::Delete => {
                let released = format!("expect-volume: {{ claim: {claim}, phase: Released, within: 2m }}");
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
                format!("claim: {{ name: {}, size: {size}Mi, volume-of: {claim} }}", volume.claim)
            }
            Operation::Discard => {
                (volume.state, volume.awaited) = (State::Deleted, vec![volume.gone()]);
                format!("patch: {{ volume: {claim}, merge: {{ spec: {{ persistentVolumeReclaimPolicy: Delete }} }} }}")
            }
            Operation::StartPod => {
                volume.state = State::Mounted;
                volume.awaited = vec![format!("expect-pod: {{ name: {claim}, ready: true, within: 3m }}")];
                let file = volume.files.first().copied().unwrap_or_default();
                volume.awaited.push(format!("verify: {{ {} }}", volume.file(file, true)));
                format!("pod: {{ name: {claim}, mounts: {{ /data: {claim} }}, wait: false }}")
            }
            Operation::StopPod => {
                volume.state = State::Claimed;
                volume.awaited = vec![format!("expect-object: {{ pod: {claim}, absent: true, within: 3m }}")];
                format!("delete: {{ pod: {claim}, wait: false }}")
            }
        };
        vec![step]
    }

    /// Demands that the newest claim stay unserved for longer than the agent waits for an answer.
    pub fn outlast_timeouts(&mut self) {
        self.steps.push(format!("expect-claim: {{ name: c{}, phase: Pending, for: 35s }}", self.claims));
    }

    /// Reads a file through each pod, which shows that its mount is still the volume.
    pub fn inspect_mounts(&mut self) {
        for volume in self.volumes.iter().filter(|volume| volume.state == State::Mounted) {
            self.steps.extend(volume.files.first().map(|file| format!("verify: {{ {} }}", volume.file(file, true))));
        }
    }

    /// Waits for every operation in flight.
    pub fn settle(&mut self) {
        self.steps.extend(self.volumes.iter_mut().flat_map(|volume| volume.awaited.drain(..)));
        self.volumes.retain(|volume| volume.state != State::Deleted);
    }

    /// Settles, and demands that the node's pool hold the model's volumes, limits and files, and no other volume.
    pub fn inspect(&mut self) {
        self.settle();
        let promised: u32 = self.volumes.iter().map(|volume| volume.size).sum();
        let volumes = self.count();
        self.steps.push(format!("expect-pool: {{ node: a, volumes: {volumes}, promised: {promised}Mi }}"));
        for volume in &self.volumes {
            self.steps.extend(volume.files.iter().map(|file| format!("verify: {{ {} }}", volume.file(file, false))));
        }
    }
}
