//! Whether this node has a pool, and whether the pool takes new volumes.

use croft_model::sync::lock;

use crate::{
    Error, Fault, Pool,
    error::{FaultClass, failed},
};

/// What a pool is to this node.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Standing {
    /// The node has the pool.
    Selected,
    /// The pool's `nodeSelector` is not known to match, and it may hold volumes. Those are served.
    Deselected,
    /// The pool is only on other nodes. Nothing touches its path.
    Absent,
    /// The node has given up this device pool.
    Removed,
}

impl Pool {
    /// Returns what the pool is to this node.
    pub fn standing(&self) -> Standing {
        *lock(&self.standing)
    }

    /// Changes the pool's standing to what `next` makes of the current one.
    pub fn update_standing(&self, next: impl FnOnce(Standing) -> Standing) {
        let mut standing = lock(&self.standing);
        *standing = next(*standing);
        if matches!(*standing, Standing::Absent | Standing::Removed) {
            lock(&self.devices).remove(self.name());
        }
    }

    /// Returns true if this node has the pool.
    pub fn exists(&self) -> bool {
        matches!(self.standing(), Standing::Selected | Standing::Deselected)
    }

    /// Returns true unless the node's state directory shows that it has never used the pool.
    pub fn has_been_used(&self) -> bool {
        !matches!(self.state_file.read(), Ok(None))
    }

    /// Returns true if the pool has any trace of a volume or a snapshot.
    pub fn holds_data(&self) -> Result<bool, Error> {
        // This waits for an allocation that is under way.
        self.status()?;
        Ok(!self.handles()?.is_empty() || !self.snapshots()?.is_empty())
    }

    /// Returns why the pool takes no new volumes, if it is retired.
    pub fn retirement(&self) -> Option<&'static str> {
        if self.config.retired {
            Some("its entry in pools has retired: true")
        } else if self.standing() == Standing::Deselected {
            Some("its nodeSelector no longer matches this node")
        } else if self.state_file.is_retired() {
            Some("an administrator has retired it; kubectl croft retire --undo takes that back")
        } else {
            None
        }
    }

    /// Durably retires the pool on this node, or takes that back.
    pub fn set_retired(&self, is_retired: bool) -> Result<(), Error> {
        let outcome = self.state_file.set_retired(is_retired);
        outcome.map_err(|error| self.error(failed("mark the pool")(error)))?;
        tracing::info!(
            audit = true,
            pool = self.name(),
            is_retired,
            "changed a pool"
        );
        Ok(())
    }

    /// Makes the node forget which disk the pool had, and that it was retired.
    pub fn forget(&self) -> Result<(), Error> {
        self.update_standing(|_| Standing::Removed);
        let _identity_lock = lock(&self.identity_lock);
        let outcome = self.state_file.remove();
        outcome.map_err(|error| self.error(failed("forget the pool")(error)))
    }

    /// Fails if the pool is retired.
    pub(crate) fn require_in_service(&self) -> Result<(), Fault> {
        match self.retirement() {
            Some(reason) => Err(Fault::other(
                FaultClass::NoSpace,
                "add a volume to a retired pool".into(),
                reason.into(),
            )),
            None => Ok(()),
        }
    }

    /// Fails if the node does not have the pool.
    pub(crate) fn require_existence(&self) -> Result<(), Fault> {
        if self.exists() { Ok(()) } else { Err(absent()) }
    }
}

/// Returns the fault of a pool that is configured, and that this node does not have.
pub fn absent() -> Fault {
    Fault::other(
        FaultClass::PoolUnavailable,
        "use it".into(),
        "this node does not have it; check its nodeSelector, and kubectl croft disks".into(),
    )
}
