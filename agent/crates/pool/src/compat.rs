//! The names under which [`Pool`]'s methods were released. New code calls what they forward to.

use std::collections::BTreeSet;

use croft_model::{
    location::LocatedVolume,
    quantity::Bytes,
    volume::{ClaimRef, VolumeId},
};
use croft_sys::mount;
use uuid::Uuid;

use crate::{Error, Pool, PoolStatus, VolumeStats};

impl Pool {
    /// The released name of [`Pool::with_mount_source`].
    pub fn lend<T>(
        &self,
        id: &VolumeId,
        publish: impl FnOnce(mount::Source) -> T,
    ) -> Result<T, Error> {
        self.with_mount_source(id, publish)
    }

    /// The released name of [`Pool::set_expected_uuids`].
    pub fn witness(&self, uuids: BTreeSet<Uuid>) {
        self.set_expected_uuids(uuids)
    }

    /// The released name of [`Pool::status`].
    pub fn survey(&self) -> Result<PoolStatus, Error> {
        self.status()
    }

    /// The released name of [`Pool::volume_stats`].
    pub fn vitals(&self, id: &VolumeId) -> Result<VolumeStats, Error> {
        self.volume_stats(id)
    }

    /// The released name of [`Pool::update_claim`].
    pub fn follow(
        &self,
        id: &VolumeId,
        claim: ClaimRef,
        reclaim_policy: String,
    ) -> Result<(), Error> {
        self.update_claim(id, claim, reclaim_policy)
    }

    /// The released name of [`Pool::repair`].
    pub fn restore(&self, id: &VolumeId) -> Result<(), Error> {
        self.repair(id)
    }

    /// The released name of [`Pool::fill_holes`].
    pub fn refill(&self, id: &VolumeId) -> Result<(), Error> {
        self.fill_holes(id)
    }

    /// The released name of [`Pool::grow_filesystem`].
    pub fn fit_image(&self) -> Result<(), Error> {
        self.grow_filesystem()
    }

    /// The released name of [`Pool::cancel_deletion`].
    pub fn keep(&self, id: &VolumeId) -> Result<LocatedVolume, Error> {
        self.cancel_deletion(id)
    }

    /// The released name of [`Pool::available`].
    pub fn room(&self) -> Result<Bytes, Error> {
        self.available()
    }
}
