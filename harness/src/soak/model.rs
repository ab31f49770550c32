//! The soak's model of one node: the volumes that it must have after each operation, and the
//! scenario steps so far. No I/O.

use super::snapshot::Snapshot;
use super::volume::{Access, Lifetime, Operation, Volume};

/// With this many snapshots, one is deleted in place of taking another.
const SNAPSHOT_LIMIT: usize = 3;

/// The expected state of a round's node, and the scenario that leads to it.
pub struct Model {
    pub rng: fastrand::Rng,
    /// The scenario's steps so far, each a line of YAML.
    pub steps: Vec<String>,
    /// The number of operations so far.
    pub operations: usize,
    /// True between the steps that inject a fault and end it.
    pub fault_active: bool,
    volumes: Vec<Volume>,
    snapshots: Vec<Snapshot>,
    snapshots_taken: usize,
    /// The number of PVCs created so far, which is also the number in the newest one's name.
    pvcs_created: usize,
}

impl Model {
    /// Starts a scenario with its StorageClasses, and with one volume that holds data and stays
    /// mounted for the whole round.
    pub fn new(rng: fastrand::Rng) -> Self {
        let steps = vec![
            "class: { name: keep, reclaim: Retain }".into(),
            "class: { name: isolated, parameters: { isolation: image } }".into(),
        ];
        let mut model = Self {
            rng,
            steps,
            operations: 0,
            fault_active: false,
            volumes: Vec::new(),
            snapshots: Vec::new(),
            snapshots_taken: 0,
            pvcs_created: 0,
        };

        model.create_volume();
        model.wait_for_pending();
        model.try_operation(Operation::Write);
        model.try_operation(Operation::StartPod);
        model.wait_for_pending();
        model
    }

    /// Returns the number of volumes, without those that are being deleted.
    pub fn volume_count(&self) -> usize {
        self.volumes
            .iter()
            .filter(|volume| !volume.is_deleted())
            .count()
    }

    /// Draws a random number, and returns true once in `times` calls on average.
    pub fn one_in(&mut self, times: u8) -> bool {
        self.rng.u8(..times) == 0
    }

    /// Starts `operation` on a random volume that allows it. Does nothing if there is none.
    pub fn try_operation(&mut self, operation: Operation) {
        match operation {
            Operation::Create => return self.create_volume(),
            Operation::Snapshot if self.snapshots.len() >= SNAPSHOT_LIMIT => {
                return self.try_on_snapshot(Operation::DeleteSnapshot);
            }
            Operation::Restore | Operation::DeleteSnapshot => {
                return self.try_on_snapshot(operation);
            }
            _ => {}
        }

        let candidates: Vec<_> = (0..self.volumes.len())
            .filter(|&index| self.volumes[index].allows(operation))
            .collect();
        let Some(index) = self.rng.choice(candidates) else {
            return;
        };
        self.operations += 1;
        let steps = self.start_operation(operation, index);
        self.steps.extend(steps);
    }

    /// Restores or deletes a random snapshot that is idle. Does nothing if there is none.
    fn try_on_snapshot(&mut self, operation: Operation) {
        let idle: Vec<_> = (0..self.snapshots.len())
            .filter(|&index| self.snapshots[index].is_idle())
            .collect();
        let Some(index) = self.rng.choice(idle) else {
            return;
        };

        self.operations += 1;
        if operation == Operation::Restore {
            let pvc = self.next_pvc_name();
            let (volume, step) = self.snapshots[index].restore(&mut self.rng, pvc);
            self.volumes.push(volume);
            self.steps.push(step);
        } else {
            self.steps.push(self.snapshots[index].delete());
        }
    }

    fn create_volume(&mut self) {
        let pvc = self.next_pvc_name();
        let lifetime = if self.volume_count() == 0 {
            Lifetime::WholeRound
        } else {
            Lifetime::Temporary
        };
        let (volume, step) = Volume::create(&mut self.rng, pvc, lifetime);

        self.operations += 1;
        self.steps.push(step);
        self.volumes.push(volume);
    }

    /// Applies `operation` to the volume at `index`, and returns the steps that start it.
    fn start_operation(&mut self, operation: Operation, index: usize) -> Vec<String> {
        let access = self.pick_access();
        let step = match operation {
            Operation::Create | Operation::Restore | Operation::DeleteSnapshot => {
                unreachable!("no volume admits it")
            }
            Operation::Snapshot => {
                self.snapshots_taken += 1;
                let name = format!("s{}", self.snapshots_taken);
                let (snapshot, step) = Snapshot::take(&mut self.volumes[index], name);
                self.snapshots.push(snapshot);
                step
            }
            Operation::Clone => {
                let clone_pvc = self.next_pvc_name();
                let (clone, step) = self.volumes[index].start_clone(&mut self.rng, clone_pvc);
                self.volumes.push(clone);
                step
            }
            Operation::Write => self.volumes[index].write(&mut self.rng, access),
            Operation::Verify => self.volumes[index].verify(&mut self.rng, access),
            Operation::Overfill => return self.volumes[index].overfill(access),
            Operation::Resize => self.volumes[index].resize(&mut self.rng),
            Operation::Delete => self.volumes[index].delete_pvc(),
            Operation::Rebind => {
                let new_pvc = self.next_pvc_name();
                self.volumes[index].rebind(new_pvc)
            }
            Operation::ReclaimPolicy => self.volumes[index].reclaim(),
            Operation::StartPod => self.volumes[index].start_pod(),
            Operation::StopPod => self.volumes[index].stop_pod(),
        };
        vec![step]
    }

    /// Picks how an operation reaches files. Going through a pod takes ten times as long, so it is
    /// rare. It also needs the network, so it is never picked during a fault.
    fn pick_access(&mut self) -> Access {
        if self.fault_active {
            return Access::Node;
        }
        if self.one_in(10) {
            Access::PreferPod
        } else {
            Access::Node
        }
    }

    fn next_pvc_name(&mut self) -> String {
        self.pvcs_created += 1;
        self.newest_pvc_name()
    }

    fn newest_pvc_name(&self) -> String {
        format!("c{}", self.pvcs_created)
    }

    /// Expects the newest PVC to stay Pending for longer than the agent waits for an API response.
    pub fn expect_pending_past_api_timeout(&mut self) {
        let pvc = self.newest_pvc_name();
        let step = format!("expect-claim: {{ name: {pvc}, phase: Pending, for: 35s }}");
        self.steps.push(step);
    }

    /// Creates a small PVC, expects it to be refused for lack of space, and deletes it.
    pub fn expect_pvc_refused(&mut self) {
        let pvc = self.next_pvc_name();
        self.operations += 1;
        self.steps.extend([
            format!("claim: {{ name: {pvc}, size: 64Mi, node: a }}"),
            format!("expect-event: {{ claim: {pvc}, contains: not enough space, within: 2m }}"),
            format!("expect-claim: {{ name: {pvc}, phase: Pending }}"),
            format!("delete: {{ claim: {pvc} }}"),
        ]);
    }

    /// Reads a file through each pod, which shows that the pod's mount is still its volume.
    pub fn check_mounts(&mut self) {
        for volume in &self.volumes {
            self.steps.extend(volume.mount_checks());
        }
    }

    /// Waits for every operation in flight.
    pub fn wait_for_pending(&mut self) {
        for volume in &mut self.volumes {
            let checks = volume.finish_pending();
            self.steps.extend(checks);
        }
        self.volumes.retain(|volume| !volume.is_deleted());

        for snapshot in &mut self.snapshots {
            self.steps.extend(snapshot.finish_pending());
        }
        self.snapshots.retain(|snapshot| !snapshot.is_deleted());
    }

    /// Waits for every operation in flight. Then expects the node's pool to hold the model's
    /// volumes, with their limits and files, and no other volume.
    pub fn check_pool(&mut self) {
        self.wait_for_pending();

        let count = self.volume_count();
        let allocated_mib: u32 = self.volumes.iter().map(|volume| volume.size_mib).sum();
        self.steps.push(format!(
            "expect-pool: {{ node: a, volumes: {count}, promised: {allocated_mib}Mi }}"
        ));
        for volume in &self.volumes {
            self.steps.extend(volume.file_checks());
        }
    }
}
