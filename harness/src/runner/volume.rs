//! What a scenario remembers of one PVC's volume.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::{Id, PV};
use crate::driver::{DEFAULT_POOL, Driver};

/// A PVC's volume, as it was last seen.
#[derive(Debug, Clone, Default)]
pub struct Volume {
    /// The name of the PV, or the name that the PV would get.
    pub name: String,
    /// The node that the PV is on, or else the node selected for the PVC.
    pub node: Option<String>,
    /// The PV, or null if there has been none.
    pub pv: Value,
}

impl Volume {
    /// Identifies the PV.
    pub fn id(&self) -> Id {
        Id::new(PV, "", &self.name)
    }

    /// Returns the CSI volume handle, or the PV's name if there is no handle.
    pub fn handle(&self) -> &str {
        self.pv["spec"]["csi"]["volumeHandle"]
            .as_str()
            .unwrap_or(&self.name)
    }

    /// Returns the pool that the PV names, or `None` if there has been no PV of a pool.
    pub fn pool_name(&self) -> Option<&str> {
        let csi = self.pv["spec"].get("csi")?;
        match &Driver::current().layout.pool_attribute {
            Some(key) => csi["volumeAttributes"][key].as_str(),
            None => Some(DEFAULT_POOL),
        }
    }

    /// Returns the volume's node, or an error if none has been chosen.
    pub fn node(&self) -> Result<&str> {
        self.node.as_deref().context("the claim is on no node")
    }
}
