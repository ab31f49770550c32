//! Keeps this node's PVs, and finds one without a search of all. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use croft_kube::{store::Store, watch::Update};
use croft_model::{names::Node, volume::VolumeId};
use croft_monitor::NamedByPvs;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::runtime::watcher::Event;
use uuid::Uuid;

use crate::provisioner::cached_pv::CachedPv;

/// What a PV can be looked up by.
#[derive(Hash, PartialEq)]
pub enum Key<'a> {
    Name(&'a str),
    Handle(&'a VolumeId),
    Claim { namespace: &'a str, name: &'a str },
}

/// This node's PVs, and their indexes.
#[derive(Default)]
pub struct Pvs {
    pub store: Store<CachedPv>,
    /// The PVs that have each key, in order of UID. Only a key's hash is kept, to save memory.
    by_key: BTreeMap<u64, Vec<Arc<CachedPv>>>,
    hasher: RandomState,
    /// How many PVs name each pool and UUID.
    pool_counts: BTreeMap<(String, Option<Uuid>), usize>,
}

impl Pvs {
    /// Applies an update of the watch, and returns the PVs that were added, changed or removed.
    pub fn observe(&mut self, update: Update<PersistentVolume>, node: &Node) -> Vec<Arc<CachedPv>> {
        match &update {
            Update::Event(Event::Apply(pv) | Event::Delete(pv)) => {
                self.remove_from_indexes(pv.metadata.uid.as_deref().unwrap_or_default());
            }
            Update::Event(Event::InitDone) => {
                self.by_key.clear();
                self.pool_counts.clear();
            }
            _ => {}
        }

        let changed = self.store.observe(update, |pv| CachedPv::new(&pv, node));
        for pv in &changed {
            let stored = self.store.get(&pv.uid);
            if stored.is_some_and(|stored| std::ptr::eq(stored, pv.as_ref())) {
                self.add_to_indexes(pv);
            }
        }
        changed
    }

    fn add_to_indexes(&mut self, pv: &Arc<CachedPv>) {
        for key in keys_of(pv) {
            let pvs = self.by_key.entry(self.hasher.hash_one(key)).or_default();
            pvs.reserve_exact(1);
            pvs.push(pv.clone());
            pvs.sort_by(|a, b| a.uid.cmp(&b.uid));
        }
        if let Some(pool) = pool_of(pv) {
            *self.pool_counts.entry(pool).or_default() += 1;
        }
    }

    fn remove_from_indexes(&mut self, uid: &str) {
        let Some(pv) = self.store.get(uid) else {
            return;
        };
        for key in keys_of(pv) {
            if let Entry::Occupied(mut pvs) = self.by_key.entry(self.hasher.hash_one(key)) {
                pvs.get_mut().retain(|other| other.uid != uid);
                if pvs.get().is_empty() {
                    pvs.remove();
                }
            }
        }
        if let Some(pool) = pool_of(pv)
            && let Entry::Occupied(mut count) = self.pool_counts.entry(pool)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// Returns the PVs that have this key.
    pub fn with<'a>(&'a self, key: Key<'a>) -> impl Iterator<Item = &'a CachedPv> {
        let candidates = self.by_key.get(&self.hasher.hash_one(&key));
        let candidates = candidates.into_iter().flatten().map(Arc::as_ref);
        candidates.filter(move |pv| keys_of(pv).any(|own| own == key))
    }

    /// Returns the pools that the PVs name, each with the UUIDs that they give for it.
    pub fn named_pools(&self) -> NamedByPvs {
        let mut named = BTreeMap::<_, BTreeSet<_>>::new();
        for (pool, uuid) in self.pool_counts.keys() {
            named.entry(pool.clone()).or_default().extend(*uuid);
        }
        named
    }
}

fn keys_of(pv: &CachedPv) -> impl Iterator<Item = Key<'_>> {
    let claim = pv.claim.as_ref().map(|claim| Key::Claim {
        namespace: &claim.namespace,
        name: &claim.name,
    });
    let handle = pv.handle.as_ref().map(Key::Handle);
    [Some(Key::Name(&pv.name)), handle, claim]
        .into_iter()
        .flatten()
}

/// Returns the pool and the UUID that a PV names, if it names this node too.
fn pool_of(pv: &CachedPv) -> Option<(String, Option<Uuid>)> {
    let pool = pv.pool.as_ref().filter(|_| pv.names_this_node)?;
    Some((pool.pool.clone()?, pool.uuid))
}
