//! The claims and PVs that concern this node. All others are dropped as they arrive.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{ResourceExt, runtime::watcher::Event};

use super::known::Known;
use croft_kube::{claim, pv, store::Store};
use croft_model::{
    location::PoolRef,
    names::{DRIVER, Node},
    sync::lock,
    volume::{ClaimRef, Record, State, VolumeId},
};
use croft_monitor::Pools;

pub struct Cache {
    node: Node,
    /// Marked once provisioning has been tried.
    claims: Store<PersistentVolumeClaim>,
    /// Marked once the agent has deleted it.
    volumes: Store<Known>,
    classes: Store<StorageClass>,
}

impl Cache {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            claims: Store::new(),
            volumes: Store::new(),
            classes: Store::new(),
        }
    }

    pub fn is_listed(&self) -> bool {
        self.claims.listed && self.volumes.listed
    }

    /// Returns the volumes that need a look.
    pub fn observe_claim(&mut self, event: Event<PersistentVolumeClaim>) -> Vec<VolumeId> {
        // A growing claim does not say where its volume is, and its PV may not have arrived yet.
        let anywhere = [
            claim::is_unplaced,
            claim::wants_growth,
            claim::is_waiting_clone,
            claim::is_protected,
        ];
        let wanted = |claim: &_| {
            claim::waits_on(claim, &self.node) || anywhere.iter().any(|test| test(claim))
        };
        let changed = self
            .claims
            .observe(event, |claim| Some(claim).filter(wanted));
        let changed = changed.iter().map(Arc::as_ref);
        let clones = changed
            .clone()
            .filter(|claim| claim::source_name(claim).is_some());
        let sources = clones.flat_map(|clone| {
            let protected = self
                .claims
                .iter()
                .filter(|claim| claim::is_protected(claim));
            protected.filter(|source| is_clone_of(clone, &claim::reference(source)))
        });
        changed
            .chain(sources)
            .filter_map(|claim| self.handle_of(claim))
            .collect()
    }

    /// Returns the volumes that need a look: a new class may change the answer to a waiting claim.
    pub fn observe_class(&mut self, event: Event<StorageClass>) -> Vec<VolumeId> {
        let changed = self.classes.observe(event, |class| {
            (class.provisioner == DRIVER).then_some(class)
        });
        let named = |claim: &&_| {
            changed
                .iter()
                .any(|class| class.metadata.name.as_deref() == claim::class_name(claim))
        };
        self.claims
            .iter()
            .filter(named)
            .filter_map(|claim| self.handle_of(claim))
            .collect()
    }

    /// Returns the volumes that need a look, after telling the pools what the PVs expect of them.
    pub fn observe_volume(
        &mut self,
        event: Event<PersistentVolume>,
        pools: &Pools,
    ) -> Vec<VolumeId> {
        let list_ended = matches!(event, Event::InitDone);
        let changed = self
            .volumes
            .observe(event, |volume| Known::new(&volume, &self.node));
        if changed.is_empty() && !list_ended {
            return Vec::new();
        }
        let handles: BTreeSet<_> = changed
            .iter()
            .filter_map(|known| known.handle.as_ref())
            .collect();
        if self.volumes.listed {
            self.tell(pools, |id| list_ended || handles.contains(id));
        }
        let waiting = self
            .claims
            .iter()
            .filter(|claim| claim::is_waiting_clone(claim));
        let clones =
            waiting.filter(|clone| changed.iter().any(|volume| is_source_of(volume, clone)));
        handles
            .into_iter()
            .cloned()
            .chain(clones.filter_map(claim::handle))
            .collect()
    }

    fn tell(&self, pools: &Pools, has_changed: impl Fn(&VolumeId) -> bool) {
        let (mut claims, mut bound) = (Vec::new(), Vec::new());
        for known in self.volumes.iter() {
            let Some(id) = known.handle.as_ref().filter(|id| has_changed(id)) else {
                continue;
            };
            claims.extend(known.claim.clone().map(|claim| (id.clone(), claim)));
            bound.extend(
                known
                    .hint
                    .clone()
                    .filter(|_| known.here && known.bound)
                    .map(|hint| (id.clone(), hint.pool)),
            );
        }
        update(&mut lock(&pools.claims), &has_changed, claims);
        update(&mut lock(&pools.bound), &has_changed, bound);
        for pool in pools.iter() {
            let hints = self
                .volumes
                .iter()
                .filter(|known| known.here)
                .filter_map(|known| known.hint.as_ref());
            let naming = hints.filter(|hint| hint.pool.as_deref() == Some(pool.name()));
            pool.set_expected_uuids(naming.filter_map(|hint| hint.uuid).collect());
        }
    }

    /// The volumes of the claims that wait for something.
    pub fn of_claims(&self) -> Vec<VolumeId> {
        self.claims
            .iter()
            .filter_map(|claim| self.handle_of(claim))
            .collect()
    }

    /// The volumes that may need work although no watch has said so, given one pool's records. `elsewhere` says
    /// whether a name is that of another of the node's pools.
    pub fn unsettled(
        &self,
        records: &[Record],
        elsewhere: impl Fn(&str) -> bool,
        now: u64,
    ) -> Vec<VolumeId> {
        let mut orphans: BTreeMap<_, _> = records
            .iter()
            .map(|record| (&record.handle, record))
            .collect();
        let mut due = Vec::new();
        for (id, known) in self
            .volumes
            .iter()
            .filter_map(|known| Some((known.handle.as_ref()?, known)))
        {
            let settled = match orphans.remove(id) {
                Some(record) => known.is_settled_with(record),
                None => known
                    .hint
                    .as_ref()
                    .and_then(|hint| hint.pool.as_deref())
                    .is_some_and(&elsewhere),
            };
            due.extend((!settled).then(|| id.clone()));
        }
        let is_kept = |record: &Record| {
            let has_owner = record.exposed || record.is_standalone();
            has_owner
                && record.state != State::Deleting
                && record.expires_at().is_none_or(|end| end > now)
        };
        due.extend(
            orphans
                .into_iter()
                .filter(|(_, record)| !is_kept(record))
                .map(|(id, _)| id.clone()),
        );
        due
    }

    /// Usually one PV, but an administrator can make several for the same volume.
    pub fn volumes(&self, id: &VolumeId) -> Vec<PersistentVolume> {
        self.volumes_where(|known| known.names(id))
    }

    pub fn volumes_where(&self, wanted: impl Fn(&Known) -> bool) -> Vec<PersistentVolume> {
        self.volumes
            .iter()
            .filter(|known| wanted(known))
            .map(Known::volume)
            .collect()
    }

    /// Where the volume is, if a PV of it waits to be deleted.
    pub fn released(&self, id: &VolumeId) -> Option<PoolRef> {
        let known = self
            .volumes
            .iter()
            .find(|known| known.awaits_deletion && known.names(id))?;
        Some(known.hint.clone().unwrap_or_default())
    }

    /// Notes that the agent is done with a PV, whatever older news of it the watch has yet to bring.
    pub fn retire(&mut self, volume: &PersistentVolume) {
        self.volumes.mark(&volume.uid().unwrap_or_default());
    }

    pub fn is_retired(&self, volume: &PersistentVolume) -> bool {
        self.volumes.is_marked(&volume.uid().unwrap_or_default())
    }

    pub fn unplaced_claim(&self, id: &VolumeId) -> Option<(PersistentVolumeClaim, StorageClass)> {
        let (claim, class) = self.claim_and_class(id)?;
        claim::is_unplaced(claim).then(|| (claim.clone(), class.clone()))
    }

    /// A clone whose source seems to be here, and that is placed elsewhere or nowhere.
    pub fn clone_astray(&self, id: &VolumeId) -> Option<ClaimRef> {
        let (clone, class) = self.claim_and_class(id)?;
        let astray = claim::is_waiting_clone(clone)
            && !claim::is_on(clone, &self.node)
            && class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
            && self
                .volumes
                .iter()
                .any(|volume| is_source_of(volume, clone));
        astray.then(|| claim::reference(clone))
    }

    /// The volume's claim if it is protected as a source, and the name of a clone that still waits for it.
    pub fn protected_source(
        &self,
        id: &VolumeId,
    ) -> Option<(PersistentVolumeClaim, Option<String>)> {
        let is_source =
            |claim: &&_| claim::is_protected(claim) && self.handle_of(claim).as_ref() == Some(id);
        let source = self.claims.iter().find(is_source)?;
        let waits = |clone: &&_| {
            claim::is_waiting_clone(clone) && is_clone_of(clone, &claim::reference(source))
        };
        Some((
            source.clone(),
            self.claims.iter().find(waits).map(ResourceExt::name_any),
        ))
    }

    fn claim(&self, id: &VolumeId) -> Option<&PersistentVolumeClaim> {
        self.claims
            .get(id.as_str().strip_prefix(claim::HANDLE_PREFIX)?)
    }

    fn claim_and_class(&self, id: &VolumeId) -> Option<(&PersistentVolumeClaim, &StorageClass)> {
        let claim = self.claim(id)?;
        Some((
            claim,
            self.classes
                .iter()
                .find(|class| class.metadata.name.as_deref() == claim::class_name(claim))?,
        ))
    }

    pub fn waiting_claim(&self, id: &VolumeId) -> Option<PersistentVolumeClaim> {
        self.claim(id)
            .filter(|claim| claim::waits_on(claim, &self.node))
            .cloned()
    }

    /// Notes that provisioning is tried for the claim, and returns whether that is for the first time.
    pub fn attempt(&mut self, claim: &PersistentVolumeClaim) -> bool {
        self.claims.mark(&claim.uid().unwrap_or_default())
    }

    pub fn growing_claim(&self, volume: &PersistentVolume) -> Option<PersistentVolumeClaim> {
        let claim = self.claims.get(pv::claim_uid(volume)?)?;
        (claim::wants_growth(claim) && claim::volume_name(claim) == volume.metadata.name.as_deref())
            .then(|| claim.clone())
    }

    fn handle_of(&self, claim: &PersistentVolumeClaim) -> Option<VolumeId> {
        let Some(name) = claim::volume_name(claim) else {
            return claim::handle(claim);
        };
        match self.volumes.iter().find(|known| known.name == name) {
            Some(known) => known.handle.clone(),
            // A source that has lost its PV must still lose its finalizer.
            None => VolumeId::new(name)
                .ok()
                .filter(|_| claim::is_protected(claim) && claim::is_from(claim, &self.node)),
        }
    }
}

fn update<T>(
    all: &mut BTreeMap<VolumeId, T>,
    has_changed: impl Fn(&VolumeId) -> bool,
    now: Vec<(VolumeId, T)>,
) {
    all.retain(|id, _| !has_changed(id));
    all.extend(now);
}

fn is_clone_of(clone: &PersistentVolumeClaim, source: &ClaimRef) -> bool {
    claim::source_name(clone) == Some(&source.name)
        && clone.metadata.namespace.as_ref() == Some(&source.namespace)
}

fn is_source_of(volume: &Known, clone: &PersistentVolumeClaim) -> bool {
    volume.bound
        && volume
            .claim
            .as_ref()
            .is_some_and(|source| is_clone_of(clone, source))
}

#[cfg(test)]
mod tests;
