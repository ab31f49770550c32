//! One round of a soak, on one node: which operations come when, and the faults that fall among them. Pure.

use super::model::{Model, Operation};
use super::share;

/// Past this many volumes, a calm moment deletes where it would have claimed.
const CROWD: usize = 6;

/// By weight. A pod takes as long as fifty of these, so one is started only where a fault can interrupt it.
const CALM: [(Operation, u32); 9] = [
    (Operation::Claim, 22),
    (Operation::Clone, 16),
    (Operation::Write, 40),
    (Operation::Verify, 40),
    (Operation::Overfill, 6),
    (Operation::Resize, 30),
    (Operation::Delete, 20),
    (Operation::Rebind, 15),
    (Operation::Discard, 30),
];
/// These return at once, and leave the agent with work to do.
const UNAWAITED: [(Operation, u32); 5] = [
    (Operation::Clone, 2),
    (Operation::Resize, 4),
    (Operation::Delete, 4),
    (Operation::Discard, 1),
    (Operation::StopPod, 3),
];
/// These need neither the API server nor the cluster's network.
const ON_THE_NODE: [(Operation, u32); 2] = [(Operation::Write, 1), (Operation::Verify, 1)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Partition,
    /// One that outlasts the agent's requests.
    LongPartition,
    KubeletRestart,
    ApiOutage,
    PowerCut,
}

/// Faults are dealt, not rolled, so that any twenty in a row from the start hold every kind. The slow ones are rare.
#[derive(Default)]
pub struct Deck(Vec<Fault>);

impl Deck {
    pub fn draw(&mut self, random: &mut fastrand::Rng) -> Fault {
        use Fault::{ApiOutage, Kill, KubeletRestart, LongPartition, Partition, PowerCut};
        if self.0.is_empty() {
            let cards = [
                (Kill, 8),
                (Partition, 8),
                (LongPartition, 1),
                (KubeletRestart, 1),
                (ApiOutage, 1),
                (PowerCut, 1),
            ];
            self.0.extend(
                cards
                    .into_iter()
                    .flat_map(|(fault, count)| std::iter::repeat_n(fault, count)),
            );
        }
        self.0.swap_remove(random.usize(..self.0.len()))
    }
}

pub struct Round {
    /// The scenario file.
    pub text: String,
    pub operations: usize,
    pub faults: usize,
}

impl Round {
    pub fn new(random: fastrand::Rng, operations: usize, faults: &[Fault]) -> Self {
        let (mut model, mut due) = (Model::new(random), 0);
        for index in 0..=faults.len() {
            due += share(operations, faults.len() + 1, index);
            while model.operations < due {
                model.calm_moment();
            }
            faults
                .get(index)
                .into_iter()
                .for_each(|fault| model.suffer(*fault));
        }
        model.inspect();

        let Model {
            operations, steps, ..
        } = model;
        let about = format!(
            "Through {operations} operations and {} faults, nothing is lost or leaked.",
            faults.len()
        );
        let steps: String = steps.iter().map(|step| format!("  - {step}\n")).collect();
        let text = format!("about: {about}\nsteps:\n{steps}");
        Self {
            text,
            operations,
            faults: faults.len(),
        }
    }
}

impl Model {
    fn pick(&mut self, weights: &[(Operation, u32)]) -> Operation {
        let mut roll = self
            .random
            .u32(..weights.iter().map(|(_, weight)| weight).sum::<u32>());
        let mut passed = |weight: u32| roll.checked_sub(weight).map(|rest| roll = rest).is_some();
        weights
            .iter()
            .find(|(_, weight)| !passed(*weight))
            .map_or(Operation::Claim, |(operation, _)| *operation)
    }

    fn attempt_some(&mut self, count: usize, weights: &[(Operation, u32)]) {
        for _ in 0..count {
            let operation = self.pick(weights);
            self.attempt(operation);
        }
    }

    fn calm_moment(&mut self) {
        let operation = self.pick(&CALM);
        let crowded =
            matches!(operation, Operation::Claim | Operation::Clone) && self.count() >= CROWD;
        self.attempt(if crowded {
            Operation::Delete
        } else {
            operation
        });
        if self.random.u8(..8) == 0 {
            self.settle();
        }
    }

    /// Gives the agent a burst of work, strikes without waiting for any of it, and adds more while the fault lasts.
    fn suffer(&mut self, fault: Fault) {
        let restarts_mounts = matches!(fault, Fault::KubeletRestart | Fault::PowerCut);
        if restarts_mounts || fault == Fault::Kill && self.random.u8(..8) == 0 {
            self.attempt(Operation::StartPod);
        }
        self.attempt_some(5, &UNAWAITED);
        (0..self.random.u8(1..=2)).for_each(|_| self.attempt(Operation::Claim));

        let on = |verb: &str| format!("{verb}: {{ node: a }}");
        let (start, end) = match fault {
            Fault::Kill => ("kill-agent: { node: a, wait: false }".into(), None),
            Fault::Partition | Fault::LongPartition => {
                (on("cut-network"), Some(on("restore-network")))
            }
            Fault::KubeletRestart => (on("restart-kubelet"), None),
            Fault::ApiOutage => ("stop-api: {}".into(), Some("start-api: {}".into())),
            Fault::PowerCut => (on("power-cut"), Some(on("power-on"))),
        };
        self.steps.push(start);
        self.calm = false;
        if fault != Fault::PowerCut {
            self.attempt_some(3, &ON_THE_NODE);
        }
        if fault != Fault::ApiOutage {
            self.attempt_some(2, &UNAWAITED);
            // Once this one is bound, the agent is back.
            self.attempt(Operation::Claim);
        }
        if fault == Fault::LongPartition {
            self.outlast_timeouts();
        }
        self.steps.extend(end);
        self.calm = true;
        self.inspect();
        if restarts_mounts {
            self.inspect_mounts();
        }
    }
}
