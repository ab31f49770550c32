//! Erases a snapshot that no content names, or gives up the objects of one that is lost.

use anyhow::{Result, bail};
use croft_kube::{
    finalizer,
    objects::{self, Precondition},
    request::ignore_conflict,
    retry::Waiter,
    snapshot::{CONTENT_FINALIZER, VolumeSnapshot, VolumeSnapshotContent},
};
use croft_model::protocol::{ReportedSnapshot, SnapshotWork};
use kube::ResourceExt;
use serde_json::json;

use super::{Item, State, find, items, list_contents};
use crate::{
    agent::Agent,
    console::{Confirmation, say},
    inventory::Inventory,
    session::Session,
    table::format_size,
};

/// Purges the snapshot that has this ID or handle, on `node` if that is given.
pub async fn run(
    session: &Session,
    inventory: &Inventory,
    name: &str,
    node: Option<&str>,
    confirmation: &Confirmation,
) -> Result<()> {
    let contents = list_contents(session).await?.unwrap_or_default();
    let item = find(items(inventory, &contents), name, node)?;
    let reported = match (item.reported, item.state) {
        (None, State::Lost) => return give_up(session, &item, confirmation).await,
        (Some(reported), state) if state != State::Creating => reported,
        (_, state) => bail!("{name} is {state}, and is left alone"),
    };

    require_unreferenced(&item)?;
    if !confirmation.confirm(&[describe(&item, reported)])? {
        return Ok(());
    }

    // The prompt may have waited long for its answer, so check again.
    let contents = list_contents(session).await?.unwrap_or_default();
    require_unreferenced(&find(items(inventory, &contents), name, Some(&item.node))?)?;

    let agent = Agent::on_node(session, &item.node).await?;
    let work = SnapshotWork::PurgeSnapshot(reported.address.clone());
    agent.send::<()>(session, &work).await?;
    say(format!("erased {}", item.id));
    Ok(())
}

/// A released content may be waiting for this very purge, if the snapshot is damaged.
fn require_unreferenced(item: &Item) -> Result<()> {
    if let Some(content) = item.contents.iter().find(|content| !content.is_released()) {
        let snapshot = content.snapshot_ref();
        bail!(
            "content {} names {}; delete that and its VolumeSnapshot {}/{} first",
            content.name_any(),
            item.id,
            snapshot.namespace,
            snapshot.name
        );
    }
    Ok(())
}

fn describe(item: &Item, reported: &ReportedSnapshot) -> String {
    let data = match &reported.snapshot {
        Some(snapshot) => {
            let claim = &snapshot.record.origin.claim;
            let size = format_size(snapshot.record.limit.bytes);
            format!("holding {size} of claim {}/{}", claim.namespace, claim.name)
        }
        None => "which is damaged and may hold data".into(),
    };
    format!(
        "ERASE snapshot {} on {}, {data}; a backup tool may still list it, and this cannot be undone",
        item.id, item.node
    )
}

/// Deletes a lost snapshot's objects, whose finalizer no agent may ever remove.
async fn give_up(session: &Session, item: &Item<'_>, confirmation: &Confirmation) -> Result<()> {
    let mut steps = Vec::new();
    for content in &item.contents {
        let snapshot = content.snapshot_ref();
        steps.push(format!(
            "delete VolumeSnapshot {}/{} and content {}",
            snapshot.namespace,
            snapshot.name,
            content.name_any()
        ));
    }
    steps.push("leave the data; if its disk returns, it is listed again".into());
    if !confirmation.confirm(&steps)? {
        return Ok(());
    }

    for content in &item.contents {
        delete_keeping_data(session, content).await?;
        say(format!("deleted content {}", content.name_any()));
    }
    Ok(())
}

async fn delete_keeping_data(session: &Session, content: &VolumeSnapshotContent) -> Result<()> {
    let api = session.cluster_api();
    let retain = json!({ "spec": { "deletionPolicy": "Retain" } });
    let content = objects::patch(&api, content, retain).await?;

    let reference = content.snapshot_ref();
    let snapshots = session.namespaced_api::<VolumeSnapshot>(&reference.namespace);
    let snapshot = objects::read(&snapshots, &reference.name).await?;
    if let Some(snapshot) = snapshot.filter(|snapshot| content.is_bound_to(snapshot)) {
        let params = objects::delete_params(&snapshot, Precondition::SameUid);
        objects::delete(&snapshots, &snapshot, &params).await?;
    }

    let params = objects::delete_params(&content, Precondition::SameUid);
    objects::delete(&api, &content, &params).await?;

    // The snapshot controller changes the content too, which makes a removal fail.
    let waiter = Waiter::default();
    while let Some(live) = objects::refresh(&api, &content).await? {
        let removed = finalizer::remove_from_custom(&api, &live, CONTENT_FINALIZER).await;
        ignore_conflict(removed)?;
        waiter.wait("the content is still there").await?;
    }
    Ok(())
}
