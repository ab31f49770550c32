//! Reading and changing API objects safely.

pub mod claim;
pub mod cluster;
#[cfg(any(test, feature = "testing"))]
pub mod examples;
pub mod lost_volume;
pub mod pv;
pub mod queue;
pub mod store;
pub mod task;
