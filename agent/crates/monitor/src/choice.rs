//! Chooses the pool for a new volume, among those that its StorageClass allows.

use std::sync::Arc;

use anyhow::{Context, Result};
use croft_model::quantity::Bytes;
use croft_pool::{Error, Fault, Pool};

/// Chooses one of `pools` for a copy. It prefers the source's, because reflinks work only within
/// one filesystem.
pub fn pool_for_copy<'a>(pools: &'a [Arc<Pool>], of_source: &Arc<Pool>) -> Option<&'a Arc<Pool>> {
    let same_pool = pools.iter().find(|pool| Arc::ptr_eq(pool, of_source));
    same_pool.or_else(|| most_available(pools))
}

/// Returns the pool with the most available space, of those that can take a volume.
///
/// If none can, returns the first, so that using it gives an error with the reason.
pub fn most_available(pools: &[Arc<Pool>]) -> Option<&Arc<Pool>> {
    largest_by(pools, Pool::available)
}

/// Runs `create` on the pool with the most available space, and returns that pool with the result.
///
/// Exact figures take a read of every volume's quota. So they are used only if the volume does not
/// fit in the pool that is first by its estimate.
pub fn create_in_most_available<T>(
    pools: &[Arc<Pool>],
    create: impl Fn(&Pool) -> Result<T, Error>,
) -> Result<(Arc<Pool>, T)> {
    let mut pool =
        largest_by(pools, Pool::estimate_available).context("the class names no pool")?;
    let mut created = create(pool);

    let has_no_room = |error: &Error| matches!(error.fault, Fault::NoRoom { .. });
    if created.as_ref().is_err_and(has_no_room)
        && let Some(other) = most_available(pools).filter(|other| !Arc::ptr_eq(other, pool))
    {
        pool = other;
        created = create(pool);
    }
    Ok((pool.clone(), created?))
}

fn largest_by(pools: &[Arc<Pool>], space: fn(&Pool) -> Result<Bytes, Error>) -> Option<&Arc<Pool>> {
    if let [only] = pools {
        return Some(only);
    }
    // `max_by_key` takes the last of equals, and the first is wanted.
    pools.iter().rev().max_by_key(|pool| pool.probe(space).ok())
}
