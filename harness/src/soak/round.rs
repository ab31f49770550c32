//! Generates one round of a soak: the order of operations on one node, and the faults among them.
//! No I/O.

use super::even_share;
use super::fault::Fault;
use super::model::Model;
use super::volume::Operation;

/// With this many volumes, an operation between faults deletes a PVC instead of creating one.
const VOLUME_LIMIT: usize = 6;

/// An operation, and its relative chance of being picked.
type Weighted = (Operation, u32);

/// The operations between faults. Starting a pod is not among them: it takes as long as fifty of
/// these, so it is done only where a fault can interrupt it.
const NORMAL_OPERATIONS: [Weighted; 12] = [
    (Operation::Create, 22),
    (Operation::Clone, 12),
    (Operation::Snapshot, 12),
    (Operation::Restore, 12),
    (Operation::DeleteSnapshot, 4),
    (Operation::Write, 40),
    (Operation::Verify, 40),
    (Operation::Overfill, 6),
    (Operation::Resize, 30),
    (Operation::Delete, 20),
    (Operation::Rebind, 15),
    (Operation::ReclaimPolicy, 30),
];
/// Operations whose steps return at once, and leave the agent with work for a fault to interrupt.
const ASYNC_OPERATIONS: [Weighted; 8] = [
    (Operation::Clone, 2),
    (Operation::Snapshot, 3),
    (Operation::Restore, 2),
    (Operation::DeleteSnapshot, 1),
    (Operation::Resize, 4),
    (Operation::Delete, 4),
    (Operation::ReclaimPolicy, 1),
    (Operation::StopPod, 3),
];
/// Operations that need neither the API server nor the cluster's network.
const NODE_LOCAL_OPERATIONS: [Weighted; 2] = [(Operation::Write, 1), (Operation::Verify, 1)];

/// Operations that need no free space. A directory volume's unused space is not set aside on the
/// disk, so even a write below its limit could fail.
const FULL_POOL_OPERATIONS: [Weighted; 5] = [
    (Operation::Verify, 2),
    (Operation::Delete, 3),
    (Operation::DeleteSnapshot, 2),
    (Operation::ReclaimPolicy, 2),
    (Operation::StopPod, 1),
];

/// A generated scenario.
pub struct Round {
    /// The contents of the scenario file.
    pub yaml: String,
    /// The number of operations in the scenario.
    pub operations: usize,
    /// The number of faults in the scenario.
    pub faults: usize,
}

impl Round {
    /// Generates a round of at least `min_operations`, with `faults` spread evenly among them.
    pub fn generate(rng: fastrand::Rng, min_operations: usize, faults: &[Fault]) -> Self {
        let mut model = Model::new(rng);

        // The faults divide the round into segments. Each segment but the last ends with a fault.
        let segments = faults.len() + 1;
        let mut target_operations = 0;
        for index in 0..segments {
            target_operations += even_share(min_operations, segments, index);
            while model.operations < target_operations {
                try_normal_operation(&mut model);
            }
            match faults.get(index) {
                Some(Fault::FullPool) => fill_pool(&mut model),
                Some(&fault) => inject_fault(&mut model, fault),
                None => {}
            }
        }
        model.check_pool();

        let operations = model.operations;
        let faults = faults.len();
        let mut yaml = format!(
            "about: Through {operations} operations and {faults} faults, \
             nothing is lost or leaked.\n\
             steps:\n"
        );
        for step in &model.steps {
            yaml += &format!("  - {step}\n");
        }
        Self {
            yaml,
            operations,
            faults,
        }
    }
}

/// Picks one of `choices` at random, according to their weights.
fn pick_operation(rng: &mut fastrand::Rng, choices: &[Weighted]) -> Operation {
    let total_weight: u32 = choices.iter().map(|(_, weight)| weight).sum();
    let mut remaining = rng.u32(..total_weight);
    for &(operation, weight) in choices {
        if remaining < weight {
            return operation;
        }
        remaining -= weight;
    }
    unreachable!("the random number is less than the total weight")
}

/// Tries `count` operations, each picked from `choices`.
fn try_random_operations(model: &mut Model, count: usize, choices: &[Weighted]) {
    for _ in 0..count {
        let operation = pick_operation(&mut model.rng, choices);
        model.try_operation(operation);
    }
}

/// Tries one operation while no fault is active. Sometimes also waits for all pending operations.
fn try_normal_operation(model: &mut Model) {
    let mut operation = pick_operation(&mut model.rng, &NORMAL_OPERATIONS);
    let adds_volume = matches!(
        operation,
        Operation::Create | Operation::Clone | Operation::Restore
    );
    if adds_volume && model.volume_count() >= VOLUME_LIMIT {
        operation = Operation::Delete;
    }
    model.try_operation(operation);

    if model.one_in(8) {
        model.wait_for_pending();
    }
}

/// Gives the agent a burst of work, injects `fault` without waiting for any of it, and adds more
/// work while the fault lasts. Then ends the fault, and checks that nothing was lost.
fn inject_fault(model: &mut Model, fault: Fault) {
    start_work_before_fault(model, fault);

    model.steps.push(fault.start_step().into());
    model.fault_active = true;
    start_work_during_fault(model, fault);
    if let Some(step) = fault.end_step() {
        model.steps.push(step.into());
    }
    model.fault_active = false;

    model.check_pool();
    if fault.restarts_kubelet() {
        model.check_mounts();
    }
}

/// Fills the pool, and checks that it then refuses a PVC, keeps its data and still deletes volumes.
/// Then frees the space, and checks that it provisions again.
fn fill_pool(model: &mut Model) {
    // A refused PVC goes back to the scheduler, which would not place one that has no pod.
    model.wait_for_pending();

    model.steps.push(Fault::FullPool.start_step().into());
    model.expect_pvc_refused();
    try_random_operations(model, 4, &FULL_POOL_OPERATIONS);
    model.check_pool();

    model
        .steps
        .extend(Fault::FullPool.end_step().map(String::from));
    model.try_operation(Operation::Create);
    model.check_pool();
}

fn start_work_before_fault(model: &mut Model, fault: Fault) {
    let start_pod = match fault {
        Fault::KubeletRestart | Fault::PowerCut => true,
        Fault::KillAgent => model.one_in(8),
        _ => false,
    };
    if start_pod {
        model.try_operation(Operation::StartPod);
    }

    try_random_operations(model, 5, &ASYNC_OPERATIONS);

    let new_pvcs = model.rng.u8(1..=2);
    for _ in 0..new_pvcs {
        model.try_operation(Operation::Create);
    }
}

fn start_work_during_fault(model: &mut Model, fault: Fault) {
    if fault != Fault::PowerCut {
        try_random_operations(model, 3, &NODE_LOCAL_OPERATIONS);
    }
    if fault != Fault::ApiOutage {
        try_random_operations(model, 2, &ASYNC_OPERATIONS);
        // The later check that this PVC is Bound shows that the agent has recovered.
        model.try_operation(Operation::Create);
    }
    if fault == Fault::LongPartition {
        model.expect_pending_past_api_timeout();
    }
}
