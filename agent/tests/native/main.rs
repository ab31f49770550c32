//! Tests the agent against real XFS on loop devices. These tests need root and `mkfs.xfs`.
//!
//! By default they mount without `prjquota`, so that they run on any kernel. With
//! `CROFT_TEST_QUOTAS=1` they mount with it, and the pools require enforced quotas.
//! `ci/test-on-node` runs them that way on a lab node, along with the ignored tests of `quota`.
//!
//! The modules `agent`, `failure`, `host`, `pod` and `tree` hold the helpers, and the others the tests.

mod agent;
mod archive;
mod clone;
mod clone_limits;
mod controller;
mod csi;
mod damage;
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
mod moves;
mod neighbours;
mod pod;
mod pool;
mod quota;
mod rebuild;
mod sectors;
mod snapshot;
mod syncs;
mod tree;
