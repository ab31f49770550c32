//! Clears what a move has left on the nodes, when it has no job any more.

use anyhow::{Result, bail, ensure};
use croft_model::{
    protocol::{Moving, TransferWork},
    volume::{INCOMING_PREFIX, State, VolumeId},
};

use crate::{
    agent::Agent,
    console::{Confirmation, say},
    inventory::{Inventory, Item, PvcName},
    rebind::Job,
    session::Session,
};

/// Clears what a move of this PVC has left on a node that was away when it was aborted, or after the
/// job was lost with etcd.
pub async fn clear(session: &Session, claim: &PvcName, confirmation: &Confirmation) -> Result<()> {
    let inventory = Inventory::collect(session).await?;
    inventory.warn_of_unreachable_nodes();
    let items = inventory.items();

    let mut work = Vec::new();
    for item in items
        .iter()
        .filter(|item| item.pvc_name().as_ref() == Some(claim))
    {
        let Some(volume) = item.volume else { continue };
        let transfer = volume
            .record
            .handle
            .as_str()
            .strip_prefix(INCOMING_PREFIX)
            .and_then(|text| text.parse().ok());
        if let (Some(transfer), Some(incoming)) = (transfer, volume.record.incoming()) {
            ensure!(
                incoming.sealed_at.is_none()
                    || complete_copies(&items, &incoming.becomes).next().is_some(),
                "{} on {} is a whole copy, and its original is not found. Copy its files from the path that \
                 kubectl croft volumes -o wide shows, or purge it",
                item.name,
                item.node
            );
            let mut address = volume.address();
            address.handle = incoming.becomes;
            // Copies are erased first, so that none can become writable beside its original.
            let step = format!("erase the unfinished copy {} on {}", item.name, item.node);
            work.insert(
                0,
                (
                    step,
                    &item.node,
                    TransferWork::Discard(Moving::new(address, transfer)),
                ),
            );
        } else if let Some(transfer) = volume.record.fenced_by() {
            require_only_copy(&inventory, &items, item)?;
            let step = format!("let pods mount {} on {} again", item.name, item.node);
            work.push((
                step,
                &item.node,
                TransferWork::Release(Moving::new(volume.address(), transfer)),
            ));
        }
    }
    if work.is_empty() {
        inventory.require_all_answered()?;
        say(format!("No move of claim {claim} is unfinished."));
        return Ok(());
    }

    let steps: Vec<_> = work.iter().map(|(step, ..)| step.clone()).collect();
    if !confirmation.confirm(&steps)? {
        return Ok(());
    }
    if let Some(job) = Job::find(session, &claim.namespace, &claim.name).await? {
        return Err(job.unfinished_error());
    }
    for (_, node, request) in work {
        Agent::on_node(session, node)
            .await?
            .send::<()>(session, &request)
            .await?;
    }
    say(format!(
        "{claim}: cleared what its move had left; kubectl croft doctor says what else to do"
    ));
    Ok(())
}

/// Returns the volumes of this handle that their agents have reported as complete.
fn complete_copies<'a>(
    items: &'a [Item<'a>],
    handle: &VolumeId,
) -> impl Iterator<Item = &'a Item<'a>> {
    items.iter().filter(move |item| {
        item.volume.is_some_and(|volume| {
            volume.record.handle == *handle && volume.record.state == State::Complete
        })
    })
}

/// Fails unless it is certain that no copy has taken over from a fenced original.
fn require_only_copy(inventory: &Inventory, items: &[Item], original: &Item) -> Result<()> {
    // The PV does not settle this, since etcd may have been restored from before the switch.
    let address = original.address();
    let is_successor = |other: &&Item| {
        let is_complete = other
            .volume
            .is_none_or(|volume| volume.record.state == State::Complete);
        let own = other.address();
        let has_same_handle =
            own.as_ref().map(|own| &own.handle) == address.as_ref().map(|address| &address.handle);
        is_complete && own != address && has_same_handle
    };
    if let Some(successor) = items.iter().find(is_successor) {
        bail!(
            "the copy on {} has taken over, so the move has ended. If its PV does not name that node, run \
             kubectl croft recover. Then erase the original with kubectl croft purge {} --node {} --pool {}",
            successor.node,
            original.name,
            original.node,
            original.pool().unwrap_or_default()
        );
    }

    // With a PV, an abort has put that back, perhaps because the target is gone.
    if original.pv.is_none() {
        inventory.require_all_answered()?;
        inventory.require_disks_read()?;
    }
    Ok(())
}
