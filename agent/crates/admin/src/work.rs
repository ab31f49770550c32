//! Carries out the administrator's requests that work on a pool. Every function here blocks.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use croft_model::{
    location::PoolRef,
    mount_options::Options,
    parameters::{Parameters, PoolChoice, class_with, pool_fs_type},
    protocol::{Import, Measured, Volume, Work},
    volume::Request,
};
use croft_monitor::{Pools, most_available};
use croft_pool::{DeleteReason, Pool, Progress, Source};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, to_value};

use crate::Admin;

/// Does the work and returns its response. On success, has the monitors check the pools again.
pub fn execute(admin: &Admin, work: Work, progress: &Progress) -> Result<Value> {
    let pools = &admin.pools;
    let response = match work {
        Work::Measure { path, parameters } => {
            let used = Source::open(&admin.config, &path)?.usage()?;
            let parameters = import_parameters(pools, &class_with(parameters))?;
            let smallest = used.smallest_size(parameters.bytes_per_inode);
            to_value(Measured { used, smallest })?
        }
        Work::Import(import) => {
            let seal = import.seal;
            let (pool, request, source) = prepare_import(admin, *import)?;
            to_value(Volume::from(
                pool.import(&request, &source, seal, progress)?,
            ))?
        }
        Work::Keep { volume } => {
            let kept = pools.at(&volume)?.cancel_deletion(&volume.handle)?;
            to_value(Volume::from(kept))?
        }
        Work::Shrink { volume, size } => {
            let shrunk = pools.at(&volume)?.shrink(&volume.handle, size)?;
            to_value(Volume::from(shrunk))?
        }
        Work::Purge { volume, pv_uid } => {
            let reason = DeleteReason::Purged(pv_uid);
            to_value(pools.at(&volume)?.delete(&volume.handle, &reason)?)?
        }
        Work::Accept { pool, found } => to_value(pools.require(&pool)?.accept(found)?)?,
    };
    pools.refresh();
    Ok(response)
}

/// Opens a directory of the host, and chooses the pool and the volume that it is copied into.
pub fn prepare_import(admin: &Admin, import: Import) -> Result<(Arc<Pool>, Request, Source)> {
    let class = class_with(import.parameters);
    let parameters = import_parameters(&admin.pools, &class)?;
    // Invalid mount options are refused before anything is copied.
    Options::parse(&import.origin.mount_options, false)?;
    let source = Source::open(&admin.config, &import.path)?;
    ensure!(
        import.allow_empty || !source.is_empty()?,
        "{} is empty; mount its disk, or pass --allow-empty",
        import.path.display()
    );

    let request = parameters.request(import.handle, import.size, false, import.origin);
    // A repeated import continues in the pool where it began. The plugin names a single pool, so
    // an import does not begin again elsewhere while that one is away.
    let pool = match admin.pools.locate(&request.handle, &PoolRef::default()) {
        Ok(Some((pool, _))) => pool,
        Ok(None) | Err(_) => choose_pool(&admin.pools, &class, &request)?,
    };
    Ok((pool, request, source))
}

/// Returns the pool with the most space, of those that a StorageClass allows for a volume.
pub fn choose_pool(pools: &Pools, class: &StorageClass, request: &Request) -> Result<Arc<Pool>> {
    let allowed = pools.allowed(&PoolChoice::of(class, &pools.names()))?;
    let wanted = pool_fs_type(class, request.mode);
    let suitable = croft_monitor::matching_pools(allowed, wanted.as_deref())?;
    most_available(&suitable)
        .cloned()
        .context("the class names no pool")
}

/// Parses the parameters of the StorageClass that a directory is to be imported into.
fn import_parameters(pools: &Pools, class: &StorageClass) -> Result<Parameters> {
    let parameters = Parameters::of(class, &pools.names())?;
    ensure!(
        !parameters.isolated,
        "a folder is imported only as a directory volume; name a class without isolation"
    );
    Ok(parameters)
}
