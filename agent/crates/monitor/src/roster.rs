//! Which pools this node has. That follows from the configuration, the Node's labels and its disks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use croft_model::{
    config::{Config, PoolEntry, PoolType, Settings},
    names::entry_of,
    pool_error::FaultClass,
    sync::lock,
};
use croft_pool::{Devices, Error, Fault, Pool, Standing, absent};
use tokio::sync::watch;
use uuid::Uuid;

use crate::Pools;

/// The UUIDs that this node's PVs give for each pool, by the pool's name.
pub type NamedByPvs = BTreeMap<String, BTreeSet<Uuid>>;

/// Every pool that the node has or could have.
pub struct Roster {
    config: Config,
    entries: Vec<PoolEntry>,
    /// This only grows, so that callers can keep references. A pool's standing says if it exists.
    known: boxcar::Vec<Arc<Pool>>,
    pub devices: Devices,
    /// Held while a pool is added or its standing is changed.
    facts: Mutex<Facts>,
    /// Says why the roster is incomplete. It wakes its receivers at every change of the roster.
    changes: watch::Sender<Option<&'static str>>,
}

/// What the roster depends on. `None` is what has yet to be learnt.
#[derive(Default)]
struct Facts {
    /// The names of the entries whose `nodeSelector` matches.
    selected: Option<BTreeSet<String>>,
    named_by_pvs: Option<NamedByPvs>,
    are_disks_listed: bool,
}

impl Facts {
    fn is_selected(&self, entry: &PoolEntry) -> bool {
        let selected = self.selected.as_ref();
        entry.node_selector.is_empty()
            || selected.is_some_and(|names| names.contains(entry_of(&entry.name)))
    }

    fn is_named_by_pv(&self, pool: &str) -> bool {
        self.named_by_pvs
            .as_ref()
            .is_some_and(|named| named.contains_key(pool))
    }

    /// Returns a pool's next standing. Only its monitor makes one absent, once that is found empty.
    fn standing_of(&self, entry: &PoolEntry, current: Standing) -> Standing {
        match current {
            Standing::Removed => Standing::Removed,
            _ if self.is_selected(entry) => Standing::Selected,
            Standing::Absent if !self.is_named_by_pv(&entry.name) => Standing::Absent,
            _ => Standing::Deselected,
        }
    }
}

impl Roster {
    pub fn new(settings: &Settings) -> Self {
        let entries = &settings.pools;
        let has_selectors = entries.iter().any(|entry| !entry.node_selector.is_empty());
        let facts = Facts {
            selected: (!has_selectors).then(BTreeSet::new),
            named_by_pvs: None,
            are_disks_listed: entries
                .iter()
                .all(|entry| entry.pool_type != PoolType::Device),
        };
        let roster = Self {
            config: settings.config.clone(),
            entries: entries.clone(),
            known: boxcar::Vec::new(),
            devices: Devices::default(),
            facts: Mutex::new(facts),
            changes: watch::Sender::default(),
        };

        for entry in entries
            .iter()
            .filter(|entry| entry.pool_type != PoolType::Device)
        {
            let pool = Pool::of_entry(&roster.config, entry, roster.devices.clone());
            // A pool that the node has used is served while the API server is unreachable.
            let may_hold_volumes = entry.node_selector.is_empty() || pool.has_been_used();
            pool.update_standing(|_| {
                if may_hold_volumes {
                    Standing::Deselected
                } else {
                    Standing::Absent
                }
            });
            roster.known.push(Arc::new(pool));
        }
        roster.learn(|_| {});
        roster
    }

    /// Applies a change to the facts, and brings every pool into line with them.
    fn learn(&self, change: impl FnOnce(&mut Facts)) {
        let mut facts = lock(&self.facts);
        change(&mut facts);
        for (_, pool) in &self.known {
            pool.update_standing(|current| facts.standing_of(pool.settings(), current));
            if let Some(named) = &facts.named_by_pvs {
                pool.set_expected_uuids(named.get(pool.name()).cloned().unwrap_or_default());
            }
        }

        self.changes.send_replace(if facts.selected.is_none() {
            Some("the Node's labels have not been read")
        } else if !facts.are_disks_listed {
            Some("the node's disks have not been listed")
        } else {
            None
        });
    }
}

impl Pools {
    /// Returns every pool that the node has, has had or could have. New ones come last.
    pub fn known(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.roster.known.iter().map(|(_, pool)| pool)
    }

    /// Returns the entries of `pools`.
    pub fn entries(&self) -> &[PoolEntry] {
        &self.roster.entries
    }

    /// Returns the entry that a pool of this name would come from.
    pub fn entry(&self, pool: &str) -> Option<&PoolEntry> {
        self.entries()
            .iter()
            .find(|entry| entry.name == entry_of(pool))
    }

    /// Returns true if this node is known to match the entry's `nodeSelector`.
    pub fn is_selected(&self, entry: &PoolEntry) -> bool {
        lock(&self.roster.facts).is_selected(entry)
    }

    /// Returns a receiver of why the list of pools may be incomplete, which any change wakes.
    pub fn watch_roster(&self) -> watch::Receiver<Option<&'static str>> {
        self.roster.changes.subscribe()
    }

    /// Tells the pools the labels of the Node.
    pub fn set_node_labels(&self, labels: &BTreeMap<String, String>) {
        let matching = self.entries().iter().filter(|entry| entry.selects(labels));
        let selected = Some(matching.map(|entry| entry.name.clone()).collect());
        if lock(&self.roster.facts).selected != selected {
            self.roster.learn(|facts| facts.selected = selected);
            self.refresh();
        }
    }

    /// Tells the pools which of them this node's PVs name, and with which UUIDs.
    pub fn set_named_by_pvs(&self, named: NamedByPvs) {
        if lock(&self.roster.facts).named_by_pvs.as_ref() != Some(&named) {
            self.roster.learn(|facts| facts.named_by_pvs = Some(named));
        }
    }

    /// Returns the names of the pools that this node's PVs name.
    pub fn named_by_pvs(&self) -> Vec<String> {
        let facts = lock(&self.roster.facts);
        facts
            .named_by_pvs
            .iter()
            .flat_map(BTreeMap::keys)
            .cloned()
            .collect()
    }

    /// Makes sure that the node has the device pool of this name, unless no entry stands for it.
    pub fn add_device_pool(&self, name: &str) -> Option<&Arc<Pool>> {
        let entry = self.entry(name)?;
        if entry.pool_type != PoolType::Device || entry.name == name {
            return None;
        }
        let find = || self.known().find(|pool| pool.name() == name);
        if find().is_some_and(|pool| pool.standing() != Standing::Removed) {
            return find();
        }

        let roster = &self.roster;
        roster.learn(|_| match find() {
            Some(pool) => pool.update_standing(|_| Standing::Deselected),
            None => {
                let pool = Pool::of_entry(
                    &roster.config,
                    &entry.for_disk(name),
                    roster.devices.clone(),
                );
                roster.known.push(Arc::new(pool));
            }
        });
        find()
    }

    /// Notes that the disks of the device pools have been looked for.
    pub fn set_disks_listed(&self) {
        if !lock(&self.roster.facts).are_disks_listed {
            self.roster.learn(|facts| facts.are_disks_listed = true);
        }
    }

    /// Makes a pool absent if the node does not match its `nodeSelector`, and has nothing in it.
    /// Returns false if it is too early to tell. This may block on the pool's disk.
    pub(crate) fn drop_if_unwanted(&self, pool: &Arc<Pool>) -> bool {
        // A device pool stays until it is removed, since its disk stays mounted.
        let is_device = pool.settings().pool_type == PoolType::Device;
        if is_device || pool.standing() != Standing::Deselected || self.require_complete().is_err()
        {
            return true;
        }
        let is_wanted =
            |facts: &Facts| facts.is_selected(pool.settings()) || facts.is_named_by_pv(pool.name());
        {
            let facts = lock(&self.roster.facts);
            if facts.named_by_pvs.is_none() || is_wanted(&facts) {
                return facts.named_by_pvs.is_some();
            }
        }

        // A disk that cannot be read may hold snapshots, or deleted volumes that are kept.
        if !pool.has_been_used() || !pool.probe(Pool::holds_data).unwrap_or(true) {
            self.roster.learn(|facts| {
                if !is_wanted(facts) && pool.exists() {
                    pool.update_standing(|_| Standing::Absent);
                }
            });
        }
        true
    }

    /// Fails while the node may have a pool that is not yet known.
    pub(crate) fn require_complete(&self) -> Result<(), Error> {
        let Some(reason) = *self.roster.changes.borrow() else {
            return Ok(());
        };
        Err(Error {
            fault: Fault::other(FaultClass::Busy, "search every pool".into(), reason.into()),
            ..self.absent(&self.entries()[0].name)
        })
    }

    /// Returns the error for a pool that this node does not have.
    pub(crate) fn absent(&self, pool: &str) -> Error {
        Error {
            pool: pool.into(),
            path: self
                .entry(pool)
                .map_or("no path".into(), |entry| entry.path.clone()),
            fault: absent(),
        }
    }
}

#[cfg(test)]
mod tests {
    use croft_model::{location::PoolRef, volume::VolumeId};

    use super::*;

    fn pools() -> Pools {
        let text = "{stateDir: /nowhere/state, pools: [
            {name: fast, type: filesystem, path: /nowhere/fast, nodeSelector: {disk: nvme}},
            {name: raw, type: device, path: /nowhere/raw, devices: [/dev/nowhere]}]}";
        Pools::with_settings(&Settings::parse(text).unwrap())
    }

    fn labelled(disk: &str) -> Pools {
        let pools = pools();
        pools.set_node_labels(&[("disk".into(), disk.into())].into());
        pools.set_disks_listed();
        pools
    }

    #[test]
    fn a_volume_is_not_taken_for_gone_from_a_pool_that_is_unknown_or_absent() {
        let id = VolumeId::new("pvc-1").unwrap();
        let is_gone = |pools: &Pools, pool: Option<&str>, uuid| {
            let pool_ref = PoolRef {
                pool: pool.map(String::from),
                uuid,
            };
            matches!(pools.locate(&id, &pool_ref), Ok(None))
        };

        assert!(!is_gone(&pools(), None, None));
        let without_pools = labelled("hdd");
        assert!(is_gone(&without_pools, None, None));
        assert!(!is_gone(&without_pools, Some("fast"), None));
        assert!(!is_gone(&without_pools, Some("raw.0000000a"), None));
        assert!(!is_gone(&without_pools, Some("renamed"), Some(Uuid::nil())));
    }

    #[test]
    fn a_pool_that_loses_its_label_stays_for_as_long_as_a_pv_names_it() {
        let pools = labelled("nvme");
        let fast = pools.named("fast").unwrap();
        assert_eq!(fast.retirement(), None);

        pools.set_node_labels(&BTreeMap::new());
        assert!(!pools.drop_if_unwanted(fast));
        pools.set_named_by_pvs([("fast".into(), BTreeSet::new())].into());
        assert!(pools.drop_if_unwanted(fast));
        assert!(fast.exists() && fast.retirement().is_some());

        pools.set_named_by_pvs(NamedByPvs::new());
        pools.drop_if_unwanted(fast);
        assert!(pools.named("fast").is_none());
    }
}
