//! The names, sizes, records and settings that croft's other crates share.
//!
//! Nothing here does I/O, except loading the configuration and reading the clock.

pub mod capacity;
pub mod clock;
pub mod config;
pub mod duration;
pub mod location;
pub mod mount_options;
pub mod names;
pub mod parameters;
pub mod pattern;
pub mod pool_error;
pub mod protocol;
pub mod quantity;
pub mod snapshot;
pub mod sync;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
pub mod volume;
