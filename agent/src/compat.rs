//! The paths and names that this crate was released with.
//!
//! The code behind them lives in the crates under `crates/`, which new code imports directly.
//! `tests/public_api.rs` pins everything here.

pub use croft_model::{config, names, parameters, quantity};
pub use croft_sys::{crash, kernel::share_heap};

/// Reaching the API server.
pub mod cluster {
    pub use croft_kube::cluster::*;
}

/// Loop devices.
pub mod device {
    pub use croft_sys::loop_device::*;
}

/// Static discovery.
pub mod discovery {
    pub use croft_discovery::{cleaner, disk, settings};
    pub use croft_model::protocol::Withheld;
}

/// Mounting volumes in kubelet's directory.
pub mod mount {
    pub use croft_model::mount_options::{Options, Unsupported};
    pub use croft_sys::mount::{detach_loop_devices as release_devices, *};
}

/// One pool.
pub mod pool {
    pub use croft_model::{
        capacity::largest_volume, clock::now, location::LocatedVolume as Stored,
    };
    pub use croft_pool::{DeleteReason as Warrant, PoolStatus as Survey, VolumeStats as Vitals, *};
}

/// All the pools of a node.
pub mod pools {
    pub use croft_model::location::PoolRef as Hint;
    pub use croft_monitor::{Pools, most_available as roomiest};
}

/// Deleting the PVCs and PVs of volumes whose disk is lost.
pub mod release {
    pub use croft_kube::lost_volume::*;
}

/// Volumes and their records.
pub mod volume {
    pub use croft_model::volume::{ClaimRef as Claim, VolumeKind as Mode, *};
}
