//! Remembers what the watch showed when the PVC of a volume on this node was deleted.

use std::collections::BTreeSet;

use croft_kube::pvc::{
    self,
    deleted_source::{Deletion, was_bound_for, was_in_time},
};
use croft_model::volume::{ClaimRef, PvcMetadata};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::{Cache, pvs::Key};
use crate::provisioner::cached_pv::CachedPv;

/// The PV of a deleted PVC that a clone may have been made from.
pub struct DeletedSource {
    pub pv: PersistentVolume,
    /// True if the watch showed the clone waiting as that PVC was deleted.
    pub is_certain: bool,
}

impl Cache {
    /// Remembers which clones wait for a PVC, if this is the first news of its deletion.
    pub(super) fn note_deletion(&mut self, pvc: &PersistentVolumeClaim) {
        // A PVC that only lost its label has seemed deleted, with no request for that.
        let is_known = |pv| {
            self.deletion_of(pv)
                .is_some_and(|known| known.requested_at.is_some())
        };
        if let Some(pv) = self.pv_bound_to(pvc).filter(|pv| !is_known(pv)) {
            let deletion = Deletion::new(pvc, self.waiting_clones());
            self.deletions.insert(pv.uid.clone(), deletion);
        }
    }

    pub(super) fn pv_bound_to<'a>(
        &'a self,
        pvc: &'a PersistentVolumeClaim,
    ) -> Option<&'a CachedPv> {
        let key = Key::Claim {
            namespace: pvc.metadata.namespace.as_deref()?,
            name: pvc.metadata.name.as_deref()?,
        };
        let is_of_pvc = |claim: &ClaimRef| pvc.metadata.uid.as_ref() == Some(&claim.uid);
        self.pvs
            .with(key)
            .find(|pv| pv.claim.as_ref().is_some_and(is_of_pvc))
    }

    /// Returns the PVs of the deleted PVCs that a clone may have been made from, oldest first.
    ///
    /// `live_source_uid` is that of the PVC which has the source's name now.
    pub fn deleted_sources(
        &self,
        clone: &PersistentVolumeClaim,
        live_source_uid: Option<&String>,
    ) -> Vec<DeletedSource> {
        let is_deleted = |pv: &&CachedPv| {
            let claim_uid = pv.claim.as_ref().map(|claim| &claim.uid);
            self.clones_at_deletion(pv).is_some() || claim_uid != live_source_uid
        };
        let mut sources: Vec<_> = self
            .pvs_named_by(clone)
            .filter(is_deleted)
            .filter(|pv| self.may_be_deleted_source(pv, clone))
            .map(|pv| DeletedSource {
                pv: pv.to_pv(),
                is_certain: self.clones_at_deletion(pv).is_some(),
            })
            .collect();
        sources.sort_by_key(|source| source.pv.creation_timestamp());
        sources
    }

    /// Returns the names of the clones that still wait for this PV's deleted PVC, or `None` if the
    /// watch has not shown which came before that deletion.
    pub fn clones_of_deleted_pvc(&self, pv: &PersistentVolume) -> Option<Vec<String>> {
        let clones = self.clones_at_deletion(self.pvs.store.get(&pv.uid()?)?)?;
        let clones = clones.iter().filter_map(|uid| self.pvcs.get(uid));
        let waiting = clones.filter(|clone| pvc::is_waiting_clone(clone));
        Some(waiting.map(ResourceExt::name_any).collect())
    }

    /// Returns the labels and annotations of this PV's PVC, if the watch has reported its deletion.
    pub fn metadata_of_deleted_pvc(&self, pv: &PersistentVolume) -> Option<PvcMetadata> {
        let deletion = self.deletion_of(self.pvs.store.get(&pv.uid()?)?)?;
        Some(deletion.metadata.clone())
    }

    /// Returns the deletion of the PVC that this PV names, if the watch has reported it.
    fn deletion_of(&self, pv: &CachedPv) -> Option<&Deletion> {
        let claim = pv.claim.as_ref()?;
        let deletion = self.deletions.get(&pv.uid)?;
        (deletion.pvc_uid == claim.uid).then_some(deletion)
    }

    /// Returns the UIDs of the clones that waited as this PV's PVC was deleted, if that is known.
    fn clones_at_deletion(&self, pv: &CachedPv) -> Option<&BTreeSet<String>> {
        let deletion = self.deletion_of(pv).filter(|_| !self.is_filtered)?;
        Some(&deletion.clones)
    }

    pub(super) fn may_be_deleted_source(
        &self,
        pv: &CachedPv,
        clone: &PersistentVolumeClaim,
    ) -> bool {
        match self.clones_at_deletion(pv) {
            Some(clones) => clones.contains(&clone.uid().unwrap_or_default()),
            None => self.is_source_by_timestamps(&pv.to_pv(), clone),
        }
    }

    /// Returns true if the clone was created while this PV's PVC was Bound, and not terminating.
    pub fn is_source_by_timestamps(
        &self,
        pv: &PersistentVolume,
        clone: &PersistentVolumeClaim,
    ) -> bool {
        let cached = pv.uid().and_then(|uid| self.pvs.store.get(&uid));
        let requested_at = cached.and_then(|pv| self.deletion_of(pv)?.requested_at.as_ref());
        was_bound_for(pv, clone) && was_in_time(clone, requested_at)
    }
}
