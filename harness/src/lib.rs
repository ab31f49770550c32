//! `croft-lab` starts a cluster, installs croft as users do, and proves its promises with YAML scenarios.
//!
//! ```text
//! scenario (load, lint) --> runner --> api ----------> API server
//!                             |  \---> cluster ------> qemu | kind | existing
//!                             \------> audit, survey
//! lab (up, down) --> image, cache, ledger, agent
//! ```
//!
//! It shares no code with the agent, and reads quotas with `xfs_quota`, so that a mistake cannot confirm itself.

mod agent;
mod api;
mod audit;
mod cache;
pub mod cli;
mod cluster;
mod digest;
mod disk;
mod doctor;
mod image;
mod interrupt;
mod lab;
mod ledger;
mod matcher;
mod process;
mod progress;
mod prometheus;
mod report;
mod runner;
mod scenario;
mod suite;
mod survey;
mod wait;
mod yaml;
