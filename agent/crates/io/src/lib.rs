//! Limits and counts the I/O of volumes.
//!
//! | Module | Job |
//! |---|---|
//! | [`limits`] | Keeps the kernel's limits on loop devices as the volumes' records say |
//! | [`figures`] | Reads the kernel's counters of pools, volumes and pods |
//! | [`metrics`] | Reports those counters and the limits to Prometheus |

pub mod figures;
pub mod limits;
pub mod metrics;
