//! Lends available space to work that needs it for a while, and can do without.
//!
//! A loan is in memory alone. What it pays for either goes with the agent, or is a copy that was
//! allocated anyway.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use croft_model::capacity::MIN_UNIT;

use crate::{Fault, Pool, admission::Admission, disk::Disk};

/// Space that no volume is given until this is dropped.
pub struct Loan {
    pub bytes: u64,
    lent: Arc<AtomicU64>,
}

impl Pool {
    /// Lends up to `wanted` bytes. Half of what is available stays so, for new volumes.
    pub(crate) fn borrow_space(&self, disk: &Disk, wanted: u64) -> Result<Loan, Fault> {
        let admission = Admission::lock(self, disk)?;
        let ledger = admission.ledger()?;
        let spare = ledger.available().min(ledger.free.0) / 2;
        let unit = ledger.size_unit.max(MIN_UNIT);
        let bytes = wanted.min(spare) / unit * unit;
        self.lent.fetch_add(bytes, Ordering::Relaxed);
        Ok(Loan {
            bytes,
            lent: self.lent.clone(),
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.lent.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
