//! Keeps what the provisioner has seen of the volumes' PVs, for the other tasks.

use std::collections::BTreeMap;

use croft_model::{
    location::PoolRef,
    sync::lock,
    volume::{ClaimRef, VolumeId},
};

use crate::Pools;

/// What one PV says about its volume.
pub struct Binding {
    /// The PV's volume handle.
    pub handle: VolumeId,
    /// The PVC that the PV names.
    pub claim: Option<ClaimRef>,
    /// The pool that the PV names, if the PV is Bound and names this node.
    pub bound_in: Option<PoolRef>,
}

/// What all PVs say about their volumes.
#[derive(Default)]
pub struct Bindings {
    /// The PVC that each volume's PV names. After a rebind, it is not the PVC in the record.
    claims: BTreeMap<VolumeId, ClaimRef>,
    /// The volumes whose PVs are Bound, each with the pool that its PV names.
    bound: BTreeMap<VolumeId, Option<String>>,
}

impl Bindings {
    fn extend(&mut self, bindings: impl Iterator<Item = Binding>) {
        for binding in bindings {
            if let Some(claim) = binding.claim {
                self.claims.insert(binding.handle.clone(), claim);
            }
            if let Some(pool_ref) = binding.bound_in {
                self.bound.insert(binding.handle, pool_ref.pool);
            }
        }
    }

    fn bound_in<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a VolumeId> {
        let bound = self.bound.iter();
        bound.filter_map(move |(id, named)| (named.as_deref() == Some(pool)).then_some(id))
    }
}

impl Pools {
    /// Replaces what is known of the PVs of every volume.
    pub fn replace_bindings(&self, all: impl Iterator<Item = Binding>) {
        let mut bindings = lock(&self.bindings);
        *bindings = Bindings::default();
        bindings.extend(all);
    }

    /// Replaces what is known of the PVs of one volume.
    pub fn update_bindings(&self, id: &VolumeId, of_volume: impl Iterator<Item = Binding>) {
        let mut bindings = lock(&self.bindings);
        bindings.claims.remove(id);
        bindings.bound.remove(id);
        bindings.extend(of_volume);
    }

    /// Returns true if the volume has a Bound PV.
    pub fn is_bound(&self, id: &VolumeId) -> bool {
        lock(&self.bindings).bound.contains_key(id)
    }

    /// Returns the name of the pool that the volume's Bound PV names.
    pub fn bound_pool_of(&self, id: &VolumeId) -> Option<String> {
        lock(&self.bindings).bound.get(id).cloned().flatten()
    }

    /// Returns the volumes whose Bound PVs name this pool, sorted by handle.
    pub(crate) fn bound_volumes(&self, pool: &str) -> Vec<VolumeId> {
        lock(&self.bindings).bound_in(pool).cloned().collect()
    }

    /// Returns the PVC that the volume's PV names.
    pub fn claim_of(&self, id: &VolumeId) -> Option<ClaimRef> {
        lock(&self.bindings).claims.get(id).cloned()
    }

    /// Returns the PVCs of the Bound PVs that name this pool.
    pub(crate) fn bound_claims(&self, pool: &str) -> Vec<ClaimRef> {
        let bindings = lock(&self.bindings);
        let volumes = bindings.bound_in(pool);
        let claims = volumes.filter_map(|id| bindings.claims.get(id));
        claims.cloned().collect()
    }
}
