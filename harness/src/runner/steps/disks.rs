//! Steps that detach, move and replace a node's disks, or make them misbehave.

use anyhow::Result;

use crate::cluster::{DiskTrouble, Fault};
use crate::disk::POOL;
use crate::runner::context::{NodeDisk, ScenarioContext};
use crate::scenario::step::{AttachDisk, DiskFault};

impl ScenarioContext<'_> {
    /// Injects the fault that `make_fault` builds from the disk's name, and has clean-up put the
    /// original disk back.
    pub async fn change_disk(
        &mut self,
        step: &DiskFault,
        make_fault: impl FnOnce(String) -> Fault,
    ) -> Result<()> {
        let node = self.node(&step.node);
        let disk = disk_name(step);

        self.expects_io_errors = true;
        self.disks_to_reattach.insert(NodeDisk {
            node: node.clone(),
            disk: disk.into(),
        });
        self.cluster.inject(&node, make_fault(disk.into())).await
    }

    /// Plugs a node's original disk back in, or moves another node's disk to it.
    pub async fn attach_disk(&mut self, step: &AttachDisk) -> Result<()> {
        let target = DiskFault {
            node: step.node.clone(),
            disk: step.disk.clone(),
        };
        let disk_of = |node| NodeDisk {
            node,
            disk: disk_name(&target).into(),
        };
        let Some(from) = &step.from else {
            self.moved_disks.remove(&disk_of(self.node(&step.node)));
            return self.change_disk(&target, Fault::AttachDisk).await;
        };

        let old_node = self.node(from);
        let new_node = self.node(&step.node);
        let move_disk = |name| Fault::MoveDisk {
            name,
            from: old_node.clone(),
        };
        self.change_disk(&target, move_disk).await?;
        self.moved_disks.insert(disk_of(old_node.clone()));

        // The disk stays on the new node until after the audit, since the PVs of its volumes may by
        // then name that node.
        for node in [old_node, new_node] {
            self.disks_to_reattach.remove(&disk_of(node));
        }
        Ok(())
    }

    /// Makes a disk slow, hung or failing.
    pub async fn trouble_disk(&mut self, step: &DiskFault, trouble: DiskTrouble) -> Result<()> {
        let node = self.node(&step.node);
        if matches!(trouble, DiskTrouble::Failing) {
            self.expects_io_errors = true;
        }

        let fault = Fault::TroubleDisk(disk_name(step).into(), trouble);
        self.cluster.inject(&node, fault).await?;
        self.count_overlap(Some(&node)).await
    }

    /// Has a disk work normally. A filesystem that has shut down stays so until it is remounted.
    pub async fn heal_disk(&self, step: &DiskFault) -> Result<()> {
        let fault = Fault::HealDisk(disk_name(step).into());
        self.cluster.inject(&self.node(&step.node), fault).await
    }
}

/// Returns the disk that a step names, or else the disk of the default pool.
fn disk_name(step: &DiskFault) -> &str {
    step.disk.as_deref().map_or(POOL, String::as_str)
}
