//! `croft-lab` starts a cluster, installs croft as users do, and tests its guarantees with YAML
//! scenarios.
//!
//! ```text
//! scenario (load, lint) --> runner --> api ----------> API server
//!                             |  \---> cluster ------> qemu | kind | existing
//!                             \------> audit, node_state
//! matrix, soak --> scenario files
//! suite, everything, kind_in_vm --> lab, runner
//! lab (up, down) --> image, cache, ledger, agent
//! ```
//!
//! `driver` holds the names of the driver under test.
//!
//! The harness shares no code with the agent and reads quotas with `xfs_quota`, so that a bug in
//! the agent cannot be hidden by the same bug in the check.

/// Prints a line to standard output. Unlike `println!`, this does not panic on a closed pipe, which
/// would cut short the removal of a lab.
macro_rules! outln {
    ($($text:tt)*) => {{
        let line = format!($($text)*) + "\n";
        _ = std::io::Write::write_all(&mut std::io::stdout(), line.as_bytes());
    }};
}

/// Prints a line to standard error. Like `outln!`, this does not panic on a closed pipe.
macro_rules! errln {
    ($($text:tt)*) => {{
        let line = format!($($text)*) + "\n";
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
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
mod driver;
mod everything;
mod host;
mod image;
mod interrupt;
mod kind_in_vm;
mod lab;
mod ledger;
mod matcher;
mod matrix;
mod node_state;
mod objects;
mod plugin;
mod process;
mod progress;
mod prometheus;
mod report;
mod runner;
mod scenario;
mod snapshot_api;
mod soak;
mod suggest;
mod suite;
mod wait;
mod yaml;
