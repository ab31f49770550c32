//! Finds the pools that have the type of filesystem that a StorageClass asks for.

use std::sync::Arc;

use anyhow::Result;
use croft_kube::pvc::Refusal;
use croft_model::parameters::other_fs_type;
use croft_pool::Pool;

/// Returns those of `pools` that have the type `wanted`, or all if no type is wanted. It may block
/// on a disk.
///
/// If no pool has that type, the error is an unusable pool's, or else a [`Refusal`].
pub fn matching_pools(pools: Vec<Arc<Pool>>, wanted: Option<&str>) -> Result<Vec<Arc<Pool>>> {
    let Some(wanted) = wanted else {
        return Ok(pools);
    };

    let mut matching = Vec::new();
    let mut other_type = None;
    let mut unusable = None;
    for pool in pools {
        match pool.probe(Pool::fs_type) {
            Ok(found) if found == Some(wanted) => matching.push(pool),
            Ok(found) => other_type = found,
            Err(error) => unusable = Some(error),
        }
    }

    if !matching.is_empty() {
        return Ok(matching);
    }
    match unusable {
        Some(error) => Err(error.into()),
        None => Err(Refusal::from(other_fs_type(wanted, other_type)).into()),
    }
}
