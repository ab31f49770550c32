//! Tests the agent against real XFS on loop devices. These tests need root and `mkfs.xfs`.
//!
//! They mount without `prjquota`, so that they run on any kernel. The scenarios test the limits.
//! The modules `agent`, `failure`, `host` and `pod` hold the helpers, and the others the tests.

mod agent;
mod clone;
mod controller;
mod csi;
mod discovery;
mod failure;
mod file_backed;
mod format;
mod health;
mod host;
mod image_pool;
mod index;
mod maintenance;
mod mount;
mod pod;
mod pool;
