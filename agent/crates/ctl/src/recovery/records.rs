//! Has an agent rebuild a volume's missing or corrupt record, from the volume's PV.

use anyhow::{Context, Result};
use croft_kube::{objects::read, pv};
use croft_model::{
    names::SECTOR_SIZE_ATTRIBUTE,
    protocol::{Rebuild, Repair},
    volume::{ClaimRef, Origin},
};
use k8s_openapi::api::storage::v1::StorageClass;

use crate::{
    agent::Agent,
    console::{say, warn},
    inventory::{Inventory, Item},
    session::Session,
};

/// The rebuilding of one record.
pub struct Plan(Rebuild);

impl Plan {
    /// Returns the step for the user to confirm.
    pub fn describe(&self) -> String {
        let Rebuild {
            volume,
            size,
            origin,
            parameters,
            ..
        } = &self.0;
        let kept_for = parameters
            .get("keepDeletedFor")
            .map_or("0s", String::as_str);
        format!(
            "rebuild the record of {} on {} from its PV and its StorageClass as that is now: \
             a size of at least {size}, and a keepDeletedFor of {kept_for}",
            volume.handle, origin.node
        )
    }
}

/// Returns the plan for an item that has a PV and no usable record, and `None` for any other.
pub async fn plan(
    session: &Session,
    inventory: &Inventory,
    item: &Item<'_>,
) -> Result<Option<Plan>> {
    let (Some(pv), Some(volume)) = (item.pv, &item.damaged) else {
        return Ok(None);
    };
    if !inventory.lacks_record(&item.node, volume) {
        return Ok(None);
    }

    let spec = pv.spec.clone().unwrap_or_default();
    let class_name = spec.storage_class_name.unwrap_or_default();
    // The agent refuses if the disk holds another kind of volume than these parameters make.
    let class: Option<StorageClass> = match class_name.as_str() {
        "" => None,
        name => read(&session.cluster_api(), name).await?,
    };

    let claim = spec.claim_ref.unwrap_or_default();
    let origin = Origin {
        claim: ClaimRef {
            namespace: claim.namespace.unwrap_or_default(),
            name: claim.name.unwrap_or_default(),
            uid: claim.uid.unwrap_or_default(),
        },
        class: class_name,
        node: item.node.clone(),
        access_modes: spec.access_modes.unwrap_or_default(),
        reclaim_policy: pv::reclaim_policy_or_default(pv).into(),
        mount_options: spec.mount_options.unwrap_or_default(),
    };
    let size = pv::capacity(pv).with_context(|| format!("PV {} states no size", item.name))?;

    let mut rebuild = Rebuild::new(volume.clone(), size, origin);
    rebuild.is_block = spec.volume_mode.as_deref() == Some("Block");
    rebuild.parameters = class.and_then(|class| class.parameters).unwrap_or_default();
    rebuild.parameters.remove(SECTOR_SIZE_ATTRIBUTE);
    let mut attributes = spec
        .csi
        .and_then(|csi| csi.volume_attributes)
        .unwrap_or_default();
    rebuild
        .parameters
        .extend(attributes.remove_entry(SECTOR_SIZE_ATTRIBUTE));
    Ok(Some(Plan(rebuild)))
}

/// Carries out the plans, and returns how many failed.
pub async fn rebuild_all(session: &Session, plans: &[Plan]) -> usize {
    let mut failed = 0;
    for Plan(rebuild) in plans {
        let handle = &rebuild.volume.handle;
        match send(session, rebuild).await {
            Ok(()) => say(format!("rebuilt the record of {handle}")),
            Err(error) => {
                warn(format!("{handle}: {error:#}"));
                failed += 1;
            }
        }
    }
    failed
}

async fn send(session: &Session, rebuild: &Rebuild) -> Result<()> {
    let agent = Agent::on_node(session, &rebuild.origin.node).await?;
    let repair = Repair::RebuildRecord(Box::new(rebuild.clone()));
    agent.send(session, &repair).await
}
