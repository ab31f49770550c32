//! The claims and PVs that concern this node. All others are dropped as they arrive.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{Resource, ResourceExt, runtime::watcher::Event};

use super::{
    claim,
    pv::{self, Placement},
};
use crate::{
    locks::lock,
    names::{DRIVER, Node},
    pools::Pools,
    volume::{Claim, VolumeId},
};

/// Objects by UID.
struct Store<K> {
    objects: BTreeMap<String, K>,
    /// A list in progress. It replaces `objects` only once it is whole.
    incoming: BTreeMap<String, K>,
    listed: bool,
}

impl<K: Resource + Clone> Store<K> {
    fn new() -> Self {
        Self { objects: BTreeMap::new(), incoming: BTreeMap::new(), listed: false }
    }

    /// Returns the old and new versions of whatever changed.
    fn observe(&mut self, event: Event<K>, wanted: impl Fn(&K) -> bool) -> Vec<K> {
        let keep = |objects: &mut BTreeMap<String, K>, mut object: K| {
            object.meta_mut().managed_fields = None;
            objects.insert(object.uid().unwrap_or_default(), object);
        };
        match event {
            Event::Init => self.incoming.clear(),
            Event::InitApply(object) if wanted(&object) => keep(&mut self.incoming, object),
            Event::InitApply(_) => {}
            Event::InitDone => {
                self.listed = true;
                let old = std::mem::replace(&mut self.objects, std::mem::take(&mut self.incoming));
                return old.into_values().chain(self.objects.values().cloned()).collect();
            }
            Event::Apply(object) if wanted(&object) => {
                keep(&mut self.objects, object.clone());
                return vec![object];
            }
            Event::Apply(object) | Event::Delete(object) => {
                return self.objects.remove(&object.uid().unwrap_or_default()).into_iter().collect();
            }
        }
        Vec::new()
    }
}

pub struct Cache {
    node: Node,
    claims: Store<PersistentVolumeClaim>,
    volumes: Store<PersistentVolume>,
    classes: Store<StorageClass>,
}

impl Cache {
    pub fn new(node: Node) -> Self {
        Self { node, claims: Store::new(), volumes: Store::new(), classes: Store::new() }
    }

    pub fn is_listed(&self) -> bool {
        self.claims.listed && self.volumes.listed
    }

    /// Returns the volumes that need a look.
    pub fn observe_claim(&mut self, event: Event<PersistentVolumeClaim>) -> Vec<VolumeId> {
        // A growing claim does not say where its volume is, and its PV may not have arrived yet.
        let anywhere = [claim::is_unplaced, claim::wants_growth, claim::is_waiting_clone, claim::is_protected];
        let wanted = |claim: &_| claim::waits_on(claim, &self.node) || anywhere.iter().any(|test| test(claim));
        let changed = self.claims.observe(event, wanted);
        let is_source = |source: &&_| changed.iter().any(|clone| is_clone_of(clone, &claim::reference(source)));
        let sources = self.claims.objects.values().filter(|claim| claim::is_protected(claim)).filter(is_source);
        changed.iter().chain(sources).filter_map(|claim| self.handle_of(claim)).collect()
    }

    /// Returns the volumes that need a look: a new class may change the answer to a waiting claim.
    pub fn observe_class(&mut self, event: Event<StorageClass>) -> Vec<VolumeId> {
        let changed = self.classes.observe(event, |class| class.provisioner == DRIVER);
        let named = |claim: &&_| changed.iter().any(|class| class.metadata.name.as_deref() == claim::class_name(claim));
        self.claims.objects.values().filter(named).filter_map(|claim| self.handle_of(claim)).collect()
    }

    /// Returns the volumes that need a look, after telling each pool which disk the PVs expect.
    pub fn observe_volume(&mut self, event: Event<PersistentVolume>, pools: &Pools) -> Vec<VolumeId> {
        let list_ended = matches!(event, Event::InitDone);
        let changed = self.volumes.observe(event, |volume| pv::placement(volume, &self.node) != Placement::Elsewhere);
        if self.volumes.listed && (list_ended || !changed.is_empty()) {
            let here =
                self.volumes.objects.values().filter(|volume| pv::placement(volume, &self.node) == Placement::Here);
            let claims = self.volumes.objects.values().filter_map(|volume| pv::handle(volume).zip(pv::claim(volume)));
            *lock(&pools.claims) = claims.collect();
            let bound = here.clone().filter(|volume| pv::in_phase(volume, "Bound"));
            *lock(&pools.bound) = bound.filter_map(|it| Some((pv::handle(it)?, pv::hint(it).ok()?.pool))).collect();
            let hints: Vec<_> = here.filter_map(|volume| pv::hint(volume).ok()).collect();
            for pool in pools.iter() {
                let naming = hints.iter().filter(|hint| hint.pool.as_deref() == Some(pool.name()));
                pool.witness(naming.filter_map(|hint| hint.uuid).collect());
            }
        }
        let waiting = self.claims.objects.values().filter(|claim| claim::is_waiting_clone(claim));
        let clones = waiting.filter(|clone| changed.iter().any(|volume| is_source_of(volume, clone)));
        changed.iter().filter_map(pv::handle).chain(clones.filter_map(claim::handle)).collect()
    }

    pub fn handles(&self) -> Vec<VolumeId> {
        let of_claims = self.claims.objects.values().filter_map(|claim| self.handle_of(claim));
        of_claims.chain(self.volumes.objects.values().filter_map(pv::handle)).collect()
    }

    /// Usually one PV, but an administrator can make several for the same volume.
    pub fn volumes(&self, id: &VolumeId) -> Vec<PersistentVolume> {
        self.volumes_where(|volume| pv::source(volume).is_some_and(|csi| csi.volume_handle == id.as_str()))
    }

    pub fn volumes_where(&self, wanted: impl Fn(&PersistentVolume) -> bool) -> Vec<PersistentVolume> {
        self.volumes.objects.values().filter(|volume| wanted(volume)).cloned().collect()
    }

    pub fn unplaced_claim(&self, id: &VolumeId) -> Option<(PersistentVolumeClaim, StorageClass)> {
        let (claim, class) = self.claim_and_class(id)?;
        claim::is_unplaced(claim).then(|| (claim.clone(), class.clone()))
    }

    /// A clone whose source seems to be here, and that is placed elsewhere or nowhere.
    pub fn clone_astray(&self, id: &VolumeId) -> Option<Claim> {
        let (clone, class) = self.claim_and_class(id)?;
        let astray = claim::is_waiting_clone(clone)
            && !claim::is_on(clone, &self.node)
            && class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
            && self.volumes.objects.values().any(|volume| is_source_of(volume, clone));
        astray.then(|| claim::reference(clone))
    }

    /// The volume's claim if it is protected as a source, and the name of a clone that still waits for it.
    pub fn protected_source(&self, id: &VolumeId) -> Option<(PersistentVolumeClaim, Option<String>)> {
        let claims = || self.claims.objects.values();
        let source = claims().find(|claim| claim::is_protected(claim) && self.handle_of(claim).as_ref() == Some(id))?;
        let waits = |clone: &&_| claim::is_waiting_clone(clone) && is_clone_of(clone, &claim::reference(source));
        Some((source.clone(), claims().find(waits).map(ResourceExt::name_any)))
    }

    fn claim_and_class(&self, id: &VolumeId) -> Option<(&PersistentVolumeClaim, &StorageClass)> {
        let claim = self.claims.objects.get(id.as_str().strip_prefix(claim::HANDLE_PREFIX)?)?;
        let is_named = |class: &&StorageClass| class.metadata.name.as_deref() == claim::class_name(claim);
        Some((claim, self.classes.objects.values().find(is_named)?))
    }

    pub fn waiting_claim(&self, id: &VolumeId) -> Option<Claim> {
        let claim = self.claims.objects.get(id.as_str().strip_prefix(claim::HANDLE_PREFIX)?)?;
        claim::waits_on(claim, &self.node).then(|| claim::reference(claim))
    }

    pub fn growing_claim(&self, volume: &PersistentVolume) -> Option<Claim> {
        let claim = self.claims.objects.get(pv::claim_uid(volume)?)?;
        (claim::wants_growth(claim) && claim::volume_name(claim) == volume.metadata.name.as_deref())
            .then(|| claim::reference(claim))
    }

    fn handle_of(&self, claim: &PersistentVolumeClaim) -> Option<VolumeId> {
        let Some(name) = claim::volume_name(claim) else { return claim::handle(claim) };
        match self.volumes.objects.values().find(|volume| volume.metadata.name.as_deref() == Some(name)) {
            Some(volume) => pv::handle(volume),
            // A source that has lost its PV must still lose its finalizer.
            None => {
                VolumeId::new(name).ok().filter(|_| claim::is_protected(claim) && claim::is_from(claim, &self.node))
            }
        }
    }
}

fn is_clone_of(clone: &PersistentVolumeClaim, source: &Claim) -> bool {
    claim::source_name(clone) == Some(&source.name) && clone.metadata.namespace.as_ref() == Some(&source.namespace)
}

fn is_source_of(volume: &PersistentVolume, clone: &PersistentVolumeClaim) -> bool {
    pv::in_phase(volume, "Bound") && pv::claim(volume).is_some_and(|source| is_clone_of(clone, &source))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        config::Config,
        provisioner::examples::{self, id, node, on_node, volume},
    };

    #[test]
    fn a_list_takes_effect_whole_and_without_foreign_volumes() {
        let (mut cache, pools) = (Cache::new(node()), Pools::new(&Config::default()));
        for event in [Event::Init, Event::InitApply(volume("Bound", &json!({})))] {
            assert_eq!(cache.observe_volume(event, &pools), []);
        }
        assert_eq!(cache.observe_volume(Event::InitDone, &pools), [id()]);
        for event in [Event::Init, Event::InitApply(volume("Bound", &on_node("node2")))] {
            cache.observe_volume(event, &pools);
            assert_eq!(cache.volumes(&id()).len(), 1);
        }
        assert_eq!(cache.observe_volume(Event::InitDone, &pools), [id()]);
        assert_eq!(cache.volumes(&id()), []);
        assert!(!cache.is_listed(), "claims were never listed");
    }

    #[test]
    fn a_clone_is_drawn_to_its_source_which_is_kept_until_it_is_bound() {
        let (mut cache, pools) = (Cache::new(node()), Pools::new(&Config::default()));
        let handle = VolumeId::new("pvc-c2").unwrap();
        let clone = examples::claim(&json!({
            "metadata": {"name": "copy", "uid": "c2", "annotations": {claim::SELECTED_NODE: "node2"}},
            "spec": {"storageClassName": "local", "dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}},
        }));
        cache.observe_class(Event::Apply(examples::class(&json!({"volumeBindingMode": "WaitForFirstConsumer"}))));
        cache.observe_claim(Event::Apply(clone.clone()));
        assert_eq!(cache.clone_astray(&handle), None);
        assert_eq!(cache.observe_volume(Event::Apply(volume("Bound", &json!({}))), &pools), [id(), handle.clone()]);
        assert_eq!(cache.clone_astray(&handle).unwrap().name, "copy");

        let source = json!({"metadata": {"finalizers": [claim::CLONING]}, "spec": {"volumeName": "pvc-c1"}});
        assert_eq!(cache.observe_claim(Event::Apply(examples::claim(&source))), [id()]);
        assert_eq!(cache.protected_source(&id()).unwrap().1.as_deref(), Some("copy"));
        let bound = examples::patched(clone, &json!({"spec": {"volumeName": "pvc-c2"}}));
        assert_eq!(cache.observe_claim(Event::Apply(bound)), [handle, id()]);
        assert_eq!(cache.protected_source(&id()).unwrap().1, None);
    }

    #[test]
    fn a_claim_that_leaves_is_dropped_and_its_volume_looked_at() {
        let mut cache = Cache::new(node());
        assert_eq!(cache.observe_claim(Event::Apply(examples::claim(&json!({})))), [id()]);
        assert!(cache.waiting_claim(&id()).is_some());
        let moved = examples::claim(&json!({"metadata": {"annotations": {claim::SELECTED_NODE: "node2"}}}));
        assert_eq!(cache.observe_claim(Event::Apply(moved.clone())), [id()]);
        assert_eq!((cache.observe_claim(Event::Apply(moved)), cache.handles()), (vec![], vec![]));
    }
}
