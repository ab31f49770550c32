//! `croft-lab` starts a cluster, installs croft as users do, and proves its promises with YAML scenarios.
//!
//! ```text
//! scenario (load, lint) --> runner --> api ----------> API server
//!                             |  \---> cluster ------> qemu | kind | existing
//!                             \------> audit, survey
//! matrix, soak --> scenario files
//! lab (up, down) --> image, cache, ledger, agent
//! ```
//!
//! It shares no code with the agent, and reads quotas with `xfs_quota`, so that a mistake cannot confirm itself.

/// Like `println!` and `eprintln!`, but a closed pipe must not cut short the removal of a lab.
macro_rules! say {
    ($($text:tt)*) => { _ = std::io::Write::write_all(&mut std::io::stdout(), (format!($($text)*) + "\n").as_bytes()) };
}
macro_rules! mention {
    ($($text:tt)*) => { _ = std::io::Write::write_all(&mut std::io::stderr(), (format!($($text)*) + "\n").as_bytes()) };
}

mod agent;
mod api;
mod audit;
mod bench;
mod cache;
mod caller;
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
mod matrix;
mod plugin;
mod process;
mod progress;
mod prometheus;
mod report;
mod runner;
mod scenario;
mod soak;
mod suite;
mod survey;
mod wait;
mod yaml;
