//! One entry of the inventory: a volume or a static disk, with its PV and its state. No I/O.

use std::fmt;

use croft_kube::pv;
use croft_model::protocol::{Address, Volume, Withheld};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use serde::Serialize;

/// The state of a volume or static disk. The variants' names are printed as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum State {
    /// The PV is Bound.
    Bound,
    /// The PV waits for a PVC.
    Available,
    /// The PVC is gone, and the PV and the data stay.
    Retained,
    /// The volume has no PV.
    Orphaned,
    /// The volume was deleted, and its data is kept for a while.
    Deleted,
    /// The data is being erased, or is about to be.
    Deleting,
    /// The volume is being provisioned.
    Creating,
    /// An import has begun to copy into the volume, and has not finished.
    Importing,
    /// A move or a restore is filling the volume, and has not finished.
    Incoming,
    /// A move has stopped the volume from being mounted, and has taken its PV away.
    Outgoing,
    /// The PV names another node than the one that has the data.
    Moved,
    /// The PV's node does not have the data.
    Lost,
    /// The agent has taken the volume out of service, or cannot find its directory.
    Damaged,
    /// The PV's node gave no report.
    #[default]
    Unreachable,
    /// A static disk that has no PV, and gets none as it is.
    Withheld,
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// The namespace and name of a PVC, which need not exist. Displays as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PvcName {
    pub namespace: String,
    pub name: String,
}

impl PvcName {
    /// Returns the namespace and name of a PVC that exists.
    pub fn of(pvc: &PersistentVolumeClaim) -> Self {
        Self {
            namespace: pvc.namespace().unwrap_or_default(),
            name: pvc.name_any(),
        }
    }
}

impl fmt::Display for PvcName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

/// A volume or a static disk.
#[derive(Clone, Debug, Default)]
pub struct Item<'a> {
    /// The name of the PV, or the name that a PV would have.
    pub name: String,
    /// The node that reported the item, or else the PV's node. Empty if the PV has no single node.
    pub node: String,
    pub state: State,
    pub pv: Option<&'a PersistentVolume>,
    /// The volume in a pool, as its agent reported it.
    pub volume: Option<&'a Volume>,
    /// Where a damaged volume is. Its agent reports nothing else of it.
    pub damaged: Option<Address>,
    /// The static disk, if its agent withholds it.
    pub withheld: Option<&'a Withheld>,
    /// What is wrong with the item.
    pub problem: Option<String>,
}

impl Item<'_> {
    /// Returns the PVC that has the item or had it last, according to the PV or else the record.
    pub fn pvc_name(&self) -> Option<PvcName> {
        if let Some(name) = self.pv.and_then(pvc_named_by) {
            return Some(name);
        }
        let recorded = &self.volume?.record.origin.claim;
        Some(PvcName {
            namespace: recorded.namespace.clone(),
            name: recorded.name.clone(),
        })
    }

    /// Returns where the item's volume is, damaged or not, if an agent has reported it.
    pub fn address(&self) -> Option<Address> {
        self.volume.map(Volume::address).or(self.damaged.clone())
    }

    /// Returns the pool that has the volume, or else the pool that its PV names.
    pub fn pool(&self) -> Option<String> {
        match self.address() {
            Some(address) => Some(address.pool),
            None => pv::pool_ref(self.pv?).ok()?.pool,
        }
    }

    /// Returns the path of a static disk on its node, and `None` for a volume in a pool.
    pub fn disk_path(&self) -> Option<String> {
        let local = self.pv.and_then(|pv| pv.spec.as_ref()?.local.as_ref());
        match local {
            Some(local) => Some(local.path.clone()),
            None => self.withheld.map(|disk| disk.path.display().to_string()),
        }
    }

    /// Returns true if `name` is the item's name, its volume handle or its disk's path.
    pub fn has_name(&self, name: &str) -> bool {
        let is_handle = self
            .address()
            .is_some_and(|address| address.handle.as_str() == name);
        self.name == name || is_handle || self.disk_path().as_deref() == Some(name)
    }
}

/// Returns the PVC in the PV's `claimRef`, with or without a UID.
fn pvc_named_by(pv: &PersistentVolume) -> Option<PvcName> {
    let claim_ref = pv.spec.as_ref()?.claim_ref.as_ref()?;
    Some(PvcName {
        namespace: claim_ref.namespace.clone()?,
        name: claim_ref.name.clone()?,
    })
}
