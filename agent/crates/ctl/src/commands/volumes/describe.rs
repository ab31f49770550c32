//! Shows all that is known of a volume, one fact a line.

use anyhow::Result;
use croft_kube::{objects::list, pod::pod_uses};
use croft_model::duration::format_seconds;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::row::VolumeRow;
use crate::{
    console::say,
    inventory::{Inventory, Item},
    listing::cell,
    session::Session,
    table::{self, format_size, usage_bar},
};

/// Prints each item, given its row.
pub async fn print(
    session: &Session,
    items: &[Item<'_>],
    rows: &[VolumeRow],
    inventory: &Inventory,
) -> Result<()> {
    for (index, (item, row)) in items.iter().zip(rows).enumerate() {
        let pods = pods_of(session, item, inventory).await?;
        let facts = facts(item, row, inventory)
            .into_iter()
            .chain([("Pods", pods.join(", "))]);
        let lines: Vec<_> = facts
            .map(|(name, value)| vec![format!("{name}:"), value])
            .collect();
        if index > 0 {
            say("");
        }
        say(table::render(&lines, 2));
    }
    Ok(())
}

fn facts(item: &Item, row: &VolumeRow, inventory: &Inventory) -> Vec<(&'static str, String)> {
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    let spec = item.pv.and_then(|pv| pv.spec.clone()).unwrap_or_default();
    let handle = item.address().map(|address| address.handle);
    let snapshots = inventory
        .snapshots
        .values()
        .flatten()
        .filter_map(|reported| reported.snapshot.as_ref());
    let own = snapshots.filter(|snapshot| Some(&snapshot.details.source) == handle.as_ref());
    let snapshots: Vec<_> = own.map(|snapshot| snapshot.id().to_string()).collect();
    let usage = |(used, limit)| format!("{} {}", format_size(used), usage_bar(used.0, limit));

    vec![
        ("Volume", row.volume.clone()),
        ("Claim", cell(item.pvc_name(), |claim| claim.to_string())),
        ("State", row.state_cell()),
        ("Problem", text(&row.problem)),
        ("Node", row.node.clone()),
        ("Pool", text(&row.pool)),
        ("Path", text(&row.path)),
        ("Kind", row.kind.unwrap_or_default().into()),
        ("StorageClass", text(&row.class)),
        (
            "Access modes",
            spec.access_modes.unwrap_or_default().join(", "),
        ),
        (
            "Reclaim policy",
            text(&spec.persistent_volume_reclaim_policy),
        ),
        (
            "Kept after deletion",
            cell(row.keep_deleted_seconds, format_seconds),
        ),
        ("Limit", cell(row.limit, format_size)),
        (
            "Used",
            cell(row.used.zip(row.limit.map(|limit| limit.0)), usage),
        ),
        (
            "Inodes",
            cell(row.inodes.zip(row.inode_limit), |(used, limit)| {
                format!("{used}/{limit}")
            }),
        ),
        ("VolumeAttributesClass", text(&row.attributes_class)),
        (
            "I/O limits",
            cell(row.io_limits, |limits| limits.to_string()),
        ),
        ("Snapshots", snapshots.join(", ")),
        ("Mounted", cell(row.mounted, |mounted| mounted.to_string())),
    ]
}

async fn pods_of(session: &Session, item: &Item<'_>, inventory: &Inventory) -> Result<Vec<String>> {
    let Some(pvc) = item.pv.and_then(|pv| inventory.bound_pvc(pv)) else {
        return Ok(Vec::new());
    };
    let pods: Vec<Pod> = list(
        &session.namespaced_api(&pvc.namespace().unwrap_or_default()),
        "",
    )
    .await?;
    let users = pods.iter().filter(|pod| pod_uses(pod, &pvc.name_any()));
    Ok(users.map(ResourceExt::name_any).collect())
}
