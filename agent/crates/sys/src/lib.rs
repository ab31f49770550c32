//! Calls into Linux: quotas, mounts, block devices, cgroups and trees of files.
//!
//! This is the only crate with `unsafe` code.

pub mod attributes;
pub mod block_device;
pub mod cgroup;
mod compat;
pub mod copy;
pub mod crash;
pub mod dir;
pub mod kernel;
pub mod locks;
pub mod loop_device;
pub mod mirror;
pub mod mount;
pub mod net;
pub mod pause;
pub mod tree;
