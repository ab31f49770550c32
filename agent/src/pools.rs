//! A node's pools: choosing one, finding a volume among them, and noticing when a disk comes or goes.

use std::{sync::Arc, time::Duration};

use uuid::Uuid;

use crate::{
    config::Config,
    names::{POOL_ATTRIBUTE, POOL_UUID_ATTRIBUTE},
    pool::{Devices, Error, Pool, Stored},
    supervisor::{Status, blocking},
    volume::VolumeId,
};

const CHECK_EVERY: Duration = Duration::from_secs(5);

pub struct Pools(Vec<Arc<Pool>>);

/// Where a PV says that its volume is. One made by hand may not say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hint {
    pub pool: Option<String>,
    pub uuid: Option<Uuid>,
}

impl Hint {
    /// Reads a PV's `volumeAttributes`.
    pub fn parse<'a>(attribute: impl Fn(&str) -> Option<&'a String>) -> Result<Self, String> {
        let parse = |text: &String| text.parse().map_err(|_| format!("{POOL_UUID_ATTRIBUTE} {text:?} is not a UUID"));
        let uuid = attribute(POOL_UUID_ATTRIBUTE).map(parse).transpose()?;
        Ok(Self { pool: attribute(POOL_ATTRIBUTE).cloned(), uuid })
    }
}

impl Pools {
    pub fn new(config: &Config) -> Self {
        let devices = Devices::default();
        Self(config.pools.iter().map(|pool| Arc::new(Pool::new(config, pool, devices.clone()))).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Pool>> {
        self.iter().find(|pool| pool.name() == name)
    }

    /// `None` only if every pool that could hold the volume is present and does not.
    pub fn locate(&self, id: &VolumeId, hint: &Hint) -> Result<Option<(Arc<Pool>, Stored)>, Error> {
        // A pool that was renamed in the configuration is still recognised by its UUID.
        let named = hint.pool.as_deref().and_then(|name| self.named(name));
        let mut outcome = Ok(None);
        for pool in named.map_or(self.0.as_slice(), std::slice::from_ref) {
            match pool.find(id, hint.uuid) {
                Ok(Some(stored)) => return Ok(Some((pool.clone(), stored))),
                Ok(None) if hint.uuid.is_some() => return Ok(None),
                Ok(None) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}

/// Logs changes in a pool's health, and reapplies its limits at the start and after each change.
///
/// A sick pool does not make the agent unready: that would stall a rollout, and mend nothing.
pub(crate) async fn monitor(pool: Arc<Pool>, status: Status) -> anyhow::Result<()> {
    status.up();
    let mut last = None;
    loop {
        let pool = pool.clone();
        last = Some(blocking(move || inspect(&pool, last.as_ref())).await);
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

fn inspect(pool: &Pool, last: Option<&Result<(), String>>) -> Result<(), String> {
    let health = pool.check().map_err(|error| error.to_string());
    if last != Some(&health) {
        match &health {
            Ok(()) => tracing::info!(pool = pool.name(), "pool is ready"),
            Err(reason) => tracing::warn!("{reason}"),
        }
        for error in pool.handles().iter().flatten().filter_map(|id| pool.restore(id).err()) {
            tracing::warn!("{error}");
        }
    }
    health
}
