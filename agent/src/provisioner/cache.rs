//! Keeps the PVCs, PVs and StorageClasses that concern this node, and drops all others.

mod deletions;
mod pvs;
mod receive;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use croft_kube::{
    classes::Classes,
    pv,
    pvc::{self, deleted_source::Deletion},
    store::Store,
    watch::Update,
};
use croft_model::{
    location::PoolRef,
    names::Node,
    volume::{ClaimRef, Record, VolumeId},
};
use croft_monitor::Pools;
use croft_snapshot::LocalSnapshots;
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{ResourceExt, runtime::watcher::Event};

use self::pvs::{Key, Pvs};
use super::{
    cached_pv::CachedPv,
    plan::{
        Observed,
        reclaim::{OrphanStep, orphan_step},
    },
};

/// The provisioner's view of the cluster. Each `observe_*` method returns the handles to requeue.
pub struct Cache {
    node: Node,
    /// A PVC is marked once provisioning has been tried for it.
    pvcs: Store<PersistentVolumeClaim>,
    /// The UIDs of the cached PVCs that are waiting clones, or are protected as a clone's source.
    of_clones: BTreeSet<String>,
    /// A PV is marked once the agent has deleted it.
    pvs: Pvs,
    /// True if the watches give only what is labelled for this node. An object then arrives when it
    /// gets its label, which may be long after its creation.
    is_filtered: bool,
    /// True while a PV of this node may yet lack its label.
    awaits_labels: bool,
    classes: Classes,
    snapshots: LocalSnapshots,
    /// The deletions of the PVCs of the cached PVs, by the UID of the PV.
    deletions: BTreeMap<String, Deletion>,
}

impl Cache {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            pvcs: Store::default(),
            of_clones: BTreeSet::new(),
            pvs: Pvs::default(),
            is_filtered: false,
            awaits_labels: false,
            classes: Classes::default(),
            snapshots: LocalSnapshots::new(),
            deletions: BTreeMap::new(),
        }
    }

    /// Returns a cache for watches that give only what is labelled for this node.
    pub fn filtered(node: Node) -> Self {
        Self {
            is_filtered: true,
            awaits_labels: true,
            ..Self::new(node)
        }
    }

    /// Takes note that every PV has its label, so that the cache shows all that expect a disk.
    pub fn observe_all_labelled(&mut self, pools: &Pools) {
        self.awaits_labels = false;
        self.update_pools(pools, None);
    }

    /// Says why the cache is not current, if one of its watches has failed or is still starting.
    pub fn problem(&self) -> Option<String> {
        let problem = self.pvcs.problem().or(self.pvs.store.problem());
        problem.map(String::from).or(self.classes.problem.clone())
    }

    /// Applies a change to a PVC. A change to a clone also concerns the clone's source.
    pub fn observe_pvc(&mut self, update: Update<PersistentVolumeClaim>) -> Vec<VolumeId> {
        match &update {
            Update::Event(Event::Delete(pvc)) => self.note_deletion(pvc),
            Update::Event(Event::Apply(pvc)) if pvc.metadata.deletion_timestamp.is_some() => {
                self.note_deletion(pvc);
            }
            // A PVC that loses its label seems deleted until it has one again.
            Update::Event(Event::Apply(pvc) | Event::InitApply(pvc))
                if pvc.metadata.deletion_timestamp.is_none() =>
            {
                if let Some(uid) = self.pv_bound_to(pvc).map(|pv| pv.uid.clone()) {
                    self.deletions.remove(&uid);
                }
            }
            _ => {}
        }

        let changed = self
            .pvcs
            .observe(update, |pvc| may_need_work(&pvc, &self.node).then_some(pvc));
        for uid in changed.iter().filter_map(|pvc| pvc.uid()) {
            let concerns_clone = |pvc| pvc::is_waiting_clone(pvc) || pvc::has_clone_finalizer(pvc);
            if self.pvcs.get(&uid).is_some_and(concerns_clone) {
                self.of_clones.insert(uid);
            } else {
                self.of_clones.remove(&uid);
            }
        }

        let mut concerned: Vec<_> = changed.iter().map(Arc::as_ref).collect();
        let mut handles = Vec::new();
        for clone in changed.iter().filter(|pvc| pvc::source_name(pvc).is_some()) {
            let sources = self.protected_pvcs();
            concerned.extend(
                sources.filter(|source| pvc::names_as_source(clone, &pvc::reference(source))),
            );
            let released = self.pvs_named_by(clone).filter(|pv| pv.awaits_deletion);
            handles.extend(released.filter_map(|pv| pv.handle.clone()));
        }
        handles.extend(self.handles_of(concerned.into_iter()));
        handles
    }

    /// Replaces the StorageClasses. A changed one may change the answer to a waiting PVC.
    pub fn observe_classes(&mut self, classes: Classes) -> Vec<VolumeId> {
        let old = mem::replace(&mut self.classes, classes).own;
        let has_changed = |pvc: &&_| class_of(pvc, &old) != class_of(pvc, &self.classes.own);
        self.handles_of(self.pvcs.iter().filter(has_changed))
    }

    /// Replaces the VolumeSnapshots of this node. A new one concerns the PVCs that restore it.
    pub fn observe_snapshots(&mut self, snapshots: LocalSnapshots) -> Vec<VolumeId> {
        let old = mem::replace(&mut self.snapshots, snapshots);
        let is_new =
            |pvc: &&_| restores_one_of(pvc, &self.snapshots) && !restores_one_of(pvc, &old);
        self.handles_of(self.pvcs.iter().filter(is_new))
    }

    /// Applies a change to a PV, and tells the pools. It also concerns the clones of that PV.
    pub fn observe_pv(&mut self, update: Update<PersistentVolume>, pools: &Pools) -> Vec<VolumeId> {
        // The pools are told nothing while the cache is out of date, and everything afterwards.
        let has_caught_up = matches!(update, Update::Event(Event::InitDone) | Update::Resumed);
        let changed = self.pvs.observe(update, &self.node);
        if changed.is_empty() && !has_caught_up {
            return Vec::new();
        }
        for pv in changed
            .iter()
            .filter(|pv| self.pvs.store.get(&pv.uid).is_none())
        {
            self.deletions.remove(&pv.uid);
        }
        let handles: BTreeSet<_> = changed.iter().filter_map(|pv| pv.handle.as_ref()).collect();
        self.update_pools(pools, (!has_caught_up).then_some(&handles));

        let clones = self
            .waiting_clones()
            .filter(|clone| changed.iter().any(|pv| is_named_by(pv, clone)))
            .filter_map(pvc::handle);
        handles.into_iter().cloned().chain(clones).collect()
    }

    /// Tells the pools which PVCs their volumes serve, and which disks the PVs expect. `changed`
    /// names the volumes to tell them about, or is `None` for all.
    fn update_pools(&self, pools: &Pools, changed: Option<&BTreeSet<&VolumeId>>) {
        if self.pvs.store.problem().is_some() {
            return;
        }
        match changed {
            None => pools.replace_bindings(self.pvs.store.iter().filter_map(CachedPv::binding)),
            Some(handles) => {
                for id in handles {
                    let pvs = self.pvs.with(Key::Handle(id));
                    pools.update_bindings(id, pvs.filter_map(CachedPv::binding));
                }
            }
        }
        if !self.awaits_labels {
            pools.set_named_by_pvs(self.pvs.named_pools());
        }
    }

    /// Returns a PVC's StorageClass, if that is one of croft's.
    pub fn class_of(&self, pvc: &PersistentVolumeClaim) -> Option<&StorageClass> {
        class_of(pvc, &self.classes.own)
    }

    /// Returns the PVC that a PV names, if that is cached.
    pub fn pvc_of(&self, pv: &PersistentVolume) -> Option<&PersistentVolumeClaim> {
        self.pvcs.get(pv::claim_uid(pv)?)
    }

    /// Returns the handles of all cached PVCs, each of which waits for something.
    pub fn handles_of_pvcs(&self) -> Vec<VolumeId> {
        self.handles_of(self.pvcs.iter())
    }

    /// Compares one pool's records with the PVs, and returns the handles that may need work.
    ///
    /// `is_other_pool` says whether a name is that of another of this node's pools.
    pub fn unsettled(
        &self,
        records: &[Record],
        is_other_pool: impl Fn(&str) -> bool,
        now: u64,
    ) -> Vec<VolumeId> {
        let mut orphans: BTreeMap<_, _> = records
            .iter()
            .map(|record| (&record.handle, record))
            .collect();
        let mut handles = Vec::new();
        for pv in self.pvs.store.iter() {
            let Some(id) = &pv.handle else { continue };
            let is_settled = match orphans.remove(id) {
                Some(record) => pv.is_settled_with(record),
                None => pv.pool_name().is_some_and(&is_other_pool),
            };
            if !is_settled {
                handles.push(id.clone());
            }
        }
        orphans.retain(|_, record| orphan_step(record, now) != OrphanStep::Keep);
        handles.extend(orphans.into_keys().cloned());
        handles
    }

    /// Returns everything that the planner needs to know about one handle.
    pub fn observed(&self, id: &VolumeId) -> Observed {
        let pvs = self.pvs_of(id);
        let deleted_pvs = pvs
            .iter()
            .filter_map(ResourceExt::uid)
            .filter(|uid| self.pvs.store.is_marked(uid))
            .collect();
        let bound_pvcs = pvs
            .iter()
            .filter_map(|pv| self.pvc_of(pv).cloned())
            .collect();

        let uid = id.as_str().strip_prefix(pvc::HANDLE_PREFIX);
        let pvc = uid.and_then(|uid| self.pvcs.get(uid));
        let class = pvc.and_then(|pvc| class_of(pvc, &self.classes.own));
        let source_is_here = pvc.is_some_and(|pvc| {
            let is_source = |pv: &CachedPv| pv.is_bound || self.may_be_deleted_source(pv, pvc);
            let has_source_pv = pvc::is_waiting_clone(pvc) && self.pvs_named_by(pvc).any(is_source);
            has_source_pv || restores_one_of(pvc, &self.snapshots)
        });

        let source = self
            .protected_pvcs()
            .find(|pvc| self.handle_of(pvc).as_ref() == Some(id));
        let waiting_clone = source.map(pvc::reference).and_then(|source| {
            self.waiting_clones()
                .find(|clone| pvc::names_as_source(clone, &source))
        });
        Observed {
            pvs,
            deleted_pvs,
            bound_pvcs,
            pvc: pvc.cloned(),
            class: class.cloned(),
            source_is_here,
            protected_source: source.cloned(),
            waiting_clone: waiting_clone.map(ResourceExt::name_any),
        }
    }

    /// Returns the PVs that name a volume.
    pub fn pvs_of(&self, id: &VolumeId) -> Vec<PersistentVolume> {
        let pvs = self.pvs.with(Key::Handle(id));
        pvs.map(CachedPv::to_pv).collect()
    }

    /// Returns the PVs whose PVCs are in this namespace.
    pub fn pvs_claimed_from(&self, namespace: &str) -> impl Iterator<Item = PersistentVolume> {
        let is_in_namespace = move |claim: &ClaimRef| claim.namespace == namespace;
        self.pvs
            .store
            .iter()
            .filter(move |pv| pv.claim.as_ref().is_some_and(is_in_namespace))
            .map(CachedPv::to_pv)
    }

    /// Returns the pool of a volume, if one of its PVs is Released with the policy Delete.
    pub fn pool_of_released_pv(&self, id: &VolumeId) -> Option<PoolRef> {
        let mut pvs = self.pvs.with(Key::Handle(id));
        let released = pvs.find(|pv| pv.awaits_deletion)?;
        Some(released.pool.clone().unwrap_or_default())
    }

    /// Notes that the agent has deleted a PV, so that older events about it cause no work.
    pub fn note_deleted(&mut self, pv: &PersistentVolume) {
        self.pvs.store.mark(&pv.uid().unwrap_or_default());
    }

    /// Notes an attempt to provision a PVC, and returns true if it is the first.
    pub fn note_attempt(&mut self, pvc: &PersistentVolumeClaim) -> bool {
        self.pvcs.mark(&pvc.uid().unwrap_or_default())
    }

    /// Returns the PVs whose PVCs have, or had, the name of this clone's source.
    fn pvs_named_by<'a>(
        &'a self,
        clone: &'a PersistentVolumeClaim,
    ) -> impl Iterator<Item = &'a CachedPv> {
        let namespace = clone.metadata.namespace.as_deref();
        let source = namespace.zip(pvc::source_name(clone));
        source
            .into_iter()
            .flat_map(|(namespace, name)| self.pvs.with(Key::Claim { namespace, name }))
    }

    fn protected_pvcs(&self) -> impl Iterator<Item = &PersistentVolumeClaim> {
        let pvcs = self.of_clones.iter().filter_map(|uid| self.pvcs.get(uid));
        pvcs.filter(|pvc| pvc::has_clone_finalizer(pvc))
    }

    fn waiting_clones(&self) -> impl Iterator<Item = &PersistentVolumeClaim> {
        let pvcs = self.of_clones.iter().filter_map(|uid| self.pvcs.get(uid));
        pvcs.filter(|pvc| pvc::is_waiting_clone(pvc))
    }

    fn handles_of<'a>(
        &self,
        pvcs: impl Iterator<Item = &'a PersistentVolumeClaim>,
    ) -> Vec<VolumeId> {
        pvcs.filter_map(|pvc| self.handle_of(pvc)).collect()
    }

    /// Returns the handle of the volume that a PVC has on this node, or would get.
    fn handle_of(&self, pvc: &PersistentVolumeClaim) -> Option<VolumeId> {
        let Some(pv_name) = pvc::volume_name(pvc) else {
            return pvc::handle(pvc);
        };
        if let Some(pv) = self.pvs.with(Key::Name(pv_name)).next() {
            return pv.handle.clone();
        }
        // A clone's source that has lost its PV must still lose its finalizer.
        if pvc::has_clone_finalizer(pvc) && pvc::was_provisioned_on(pvc, &self.node) {
            return VolumeId::new(pv_name).ok();
        }
        None
    }
}

/// Returns true for the PVCs that the cache keeps, each of which `Skimmed::may_concern` must let
/// through. Most are kept on every node, because a PVC does not say where its volume or its
/// source is, and their PVs may not have arrived yet.
fn may_need_work(pvc: &PersistentVolumeClaim, node: &Node) -> bool {
    pvc::waits_for_node(pvc, node)
        || pvc::waits_without_node(pvc)
        || pvc::needs_expansion(pvc)
        || pvc::modify::wanted(pvc).is_some()
        || (pvc::keep_deleted_for(pvc).is_some()
            && pvc::selected_node(pvc).is_none_or(|name| name == node.name))
        || pvc::is_waiting_copy(pvc)
        || pvc::has_clone_finalizer(pvc)
}

fn restores_one_of(pvc: &PersistentVolumeClaim, snapshots: &LocalSnapshots) -> bool {
    let namespace = pvc.namespace().unwrap_or_default();
    pvc::snapshot_name(pvc).is_some_and(|name| snapshots.contains(&(namespace, name.into())))
}

fn class_of<'a>(
    pvc: &PersistentVolumeClaim,
    classes: &'a [StorageClass],
) -> Option<&'a StorageClass> {
    let name = pvc::class_name(pvc);
    classes
        .iter()
        .find(|class| class.metadata.name.as_deref() == name)
}

fn is_named_by(pv: &CachedPv, clone: &PersistentVolumeClaim) -> bool {
    let is_source = |claim| pvc::names_as_source(clone, claim);
    pv.claim.as_ref().is_some_and(is_source)
}

#[cfg(test)]
mod tests;
