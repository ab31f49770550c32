//! Holds a node's pools, and tracks their health and their usage.
//!
//! [`Pools`] knows the pools that may take a new volume, and finds an existing volume. It also keeps what the
//! last check of each pool found, so that metrics, events and capacity never wait for a disk.
//!
//! | Function | Job |
//! |---|---|
//! | [`monitor_pool`] | A task for each pool: checks it often, and repairs its volumes |
//! | [`scan_quotas`] | A task for each pool: searches for files that have left their quota |
//! | [`follow_node_labels`] | A task that matches each pool's `nodeSelector` against the Node |
//! | [`emit_health_events`] | A task that reports problems and recoveries as Kubernetes events |
//! | [`register_gauges`] | Reports the last checks as Prometheus gauges |
//! | [`operations`] | Counts and times the agent's operations |

mod bindings;
mod choice;
mod events;
mod findings;
mod fs_type;
mod health;
mod metrics;
mod monitor;
pub mod operations;
mod pools;
mod results;
mod roster;
mod scan;
mod selection;
mod upkeep;

pub use self::{
    bindings::Binding,
    choice::{create_in_most_available, most_available, pool_for_copy},
    events::emit_health_events,
    fs_type::matching_pools,
    health::Health,
    metrics::{Labels, register_gauges, volume_labels},
    monitor::monitor_pool,
    pools::{FoundSnapshot, Pools},
    roster::NamedByPvs,
    scan::scan_quotas,
    selection::follow_node_labels,
};
