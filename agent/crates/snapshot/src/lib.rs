//! Serves the VolumeSnapshot API for one node, as the sidecar `csi-snapshotter` would.
//!
//! The cluster's snapshot controller makes a VolumeSnapshotContent for each VolumeSnapshot. The node
//! that has the volume claims that content, takes the snapshot and writes the content's status.
//!
//! | Module | Job |
//! |---|---|
//! | `api` | Notices when the cluster gains or loses the snapshot CRDs |
//! | `controller` | Watches the contents, and queues those of this node |
//! | `plan` | Decides what to do for a content, with no I/O |
//! | `worker`, `take`, `release` | Carry out those steps |
//! | `restore` | Finds the snapshot that a PVC names |

mod api;
mod controller;
mod plan;
mod release;
mod restore;
mod take;
#[cfg(test)]
mod testing;
mod worker;

pub use self::{
    api::{LocalSnapshots, SnapshotApi},
    controller::run,
    restore::resolve,
};
