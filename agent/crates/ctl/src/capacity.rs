//! Works out the largest PVC that fits, which is less than a pool's available space. No I/O.

use std::collections::BTreeMap;

use croft_model::{
    capacity::largest_volume,
    parameters::{DEFAULT_BYTES_PER_INODE, Parameters, PoolChoice},
    protocol::{Layout, PoolReport},
    quantity::Bytes,
};
use k8s_openapi::api::storage::v1::StorageClass;

/// Returns the largest PVC that the pool would accept, for a StorageClass with no parameters.
pub fn largest_default_pvc(pool: &PoolReport) -> Option<Bytes> {
    let available = pool.space.map(|_| available_in(pool))?;
    Some(largest_volume(available, DEFAULT_BYTES_PER_INODE))
}

/// The pools of one node.
#[derive(Clone, Copy)]
pub struct NodePools<'a> {
    pub all: &'a [PoolReport],
    pub layout: Option<&'a Layout>,
}

impl<'a> NodePools<'a> {
    /// Returns the names of the entries of `pools`, against which StorageClasses are checked.
    pub fn entries(self) -> Vec<&'a str> {
        match self.layout.filter(|layout| !layout.pool_entries.is_empty()) {
            Some(layout) => layout.pool_entries.iter().map(String::as_str).collect(),
            None => self.all.iter().map(|pool| pool.name.as_str()).collect(),
        }
    }

    /// Returns why a pool takes no new volumes, if it is retired.
    pub fn retirement(self, pool: &PoolReport) -> Option<&'a str> {
        self.layout?
            .retired_pools
            .get(&pool.name)
            .map(String::as_str)
    }

    /// Returns the pools that a StorageClass names, retired or not.
    pub fn of_class(self, class: &StorageClass) -> Vec<&'a PoolReport> {
        PoolChoice::of(class, &self.entries()).among(self.all, |pool| &pool.name)
    }

    /// Returns the pool that would accept the largest PVC of a StorageClass, and that size. Returns
    /// `None` if the StorageClass is invalid, or has no pool in service here.
    pub fn best(self, class: &StorageClass, is_block: bool) -> Option<(&'a PoolReport, Bytes)> {
        let parameters = Parameters::of(class, &self.entries()).ok()?;
        let pools = self
            .of_class(class)
            .into_iter()
            .filter(|pool| self.retirement(pool).is_none());
        let sized = pools.map(|pool| (pool, parameters.largest(available_in(pool), is_block)));
        // `max_by_key` takes the last of equals, and the agent would take the first.
        sized.rev().max_by_key(|(_, largest)| *largest)
    }
}

/// The space that planned moves or imports take, by node and pool.
#[derive(Clone, Default)]
pub struct Planned(BTreeMap<(String, String), u64>);

impl Planned {
    pub fn add(&mut self, node: &str, pool: &PoolReport, bytes: u64) {
        let taken = self.0.entry((node.into(), pool.name.clone())).or_default();
        *taken = taken.saturating_add(bytes);
    }

    /// Returns what a pool of `node` has available after all that is planned.
    pub fn room(&self, node: &str, pool: &PoolReport) -> u64 {
        let taken = self.0.get(&(node.into(), pool.name.clone()));
        let room = pool.space.map_or(0, |space| space.room.0);
        room.saturating_sub(taken.copied().unwrap_or(0))
    }
}

fn available_in(pool: &PoolReport) -> Bytes {
    let usable_space = pool.space.filter(|_| pool.problem.is_none());
    usable_space.map_or(Bytes(0), |space| space.room)
}
