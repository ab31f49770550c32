//! Rebuilds a VolumeSnapshot and its content from a snapshot's record.

use anyhow::{Context, Result, anyhow, ensure};
use croft_kube::{
    objects,
    request::ignore_conflict,
    snapshot::{API_VERSION, VolumeSnapshot, VolumeSnapshotContent},
};
use croft_model::{
    names::{DRIVER, hash, stem},
    snapshot::SnapshotRef,
};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde_json::json;

use super::{Item, State, find, items, list_contents};
use crate::{
    console::{Confirmation, say, warn},
    inventory::Inventory,
    session::{Session, parse_name},
};

/// The objects to create for one snapshot.
struct Plan {
    step: String,
    content: VolumeSnapshotContent,
    snapshot: VolumeSnapshot,
}

/// Recovers the named snapshots or, without names, each orphaned one. A snapshot that was retained
/// on purpose, as backup tools do, is recovered only by name.
pub async fn run(
    session: &Session,
    names: &[String],
    node: Option<&str>,
    confirmation: &Confirmation,
) -> Result<()> {
    let is_included = |name: &str| node.is_none_or(|only| only == name);
    let inventory = Inventory::collect_from(session, is_included).await?;
    if names.is_empty() && !inventory.has_snapshots() {
        return Ok(());
    }

    let listed = list_contents(session).await?;
    let has_api = listed.is_some();
    let mut contents = listed.unwrap_or_default();
    // An interrupted run can leave a content without its VolumeSnapshot.
    contents.retain(|content| {
        let is_recovered = content.handle_text().map(content_name) == Some(content.name_any());
        content.is_bound() || !is_recovered
    });

    let chosen = choose(session, &inventory, &contents, names, node)?;
    if chosen.is_empty() {
        say("No snapshot to recover.");
        return Ok(());
    }
    ensure!(
        has_api,
        "{} snapshots cannot be recovered; install the snapshot CRDs and controller first",
        chosen.len()
    );

    let mut plans = Vec::new();
    for item in &chosen {
        match plan(session, item).await {
            Ok(plan) => plans.push(plan),
            Err(error) => warn(format!("skipping {}: {error:#}", item.id)),
        }
    }
    let steps: Vec<_> = plans.iter().map(|plan| plan.step.clone()).collect();
    if !plans.is_empty() && confirmation.confirm(&steps)? {
        for plan in &plans {
            create(session, plan).await?;
        }
    }

    let skipped = chosen.len() - plans.len();
    ensure!(skipped == 0, "{skipped} snapshots skipped");
    Ok(())
}

fn choose<'a>(
    session: &Session,
    inventory: &'a Inventory,
    contents: &'a [VolumeSnapshotContent],
    names: &[String],
    node: Option<&str>,
) -> Result<Vec<Item<'a>>> {
    let on_disk = || {
        let mut all = items(inventory, contents);
        all.retain(|item| item.reported.is_some());
        all
    };
    if !names.is_empty() {
        return names
            .iter()
            .map(|name| find(on_disk(), name, node))
            .collect();
    }

    let is_in_namespace = |item: &Item| {
        let namespace = item.volume_snapshot().map(|snapshot| snapshot.namespace);
        session.options.namespace.is_none() || session.options.namespace == namespace
    };
    let mut orphans = on_disk();
    orphans.retain(|item| item.state == State::Orphaned && is_in_namespace(item));
    Ok(orphans)
}

async fn plan(session: &Session, item: &Item<'_>) -> Result<Plan> {
    let state = item.state;
    let details = item.details();
    let details = details.filter(|_| matches!(state, State::Orphaned | State::Retained));
    let details = details.with_context(|| format!("it is {state}"))?;

    let handle = item.handle();
    let content_name = content_name(&handle);
    let target = choose_target(session, item, &content_name).await?;
    // A backup tool may know a retained snapshot by its handle, so that stays retained.
    // One whose deletion was put off is erased with this content, whatever its policy says.
    let deletes_data =
        details.deletion_requested || (target.deletes_data && state == State::Orphaned);
    let policy = if deletes_data { "Delete" } else { "Retain" };

    let SnapshotRef {
        namespace, name, ..
    } = &target;
    let content = json!({
        "apiVersion": API_VERSION,
        "kind": "VolumeSnapshotContent",
        "metadata": { "name": content_name },
        "spec": {
            "driver": DRIVER,
            "deletionPolicy": policy,
            "source": { "snapshotHandle": handle },
            "sourceVolumeMode": details.kind.volume_mode(),
            "volumeSnapshotRef": { "namespace": namespace, "name": name },
        },
    });
    let snapshot = json!({
        "apiVersion": API_VERSION,
        "kind": "VolumeSnapshot",
        "metadata": { "namespace": namespace, "name": name },
        "spec": { "source": { "volumeSnapshotContentName": content_name } },
    });
    Ok(Plan {
        step: format!(
            "create VolumeSnapshot {namespace}/{name} for {handle}, with the policy {policy}"
        ),
        content: serde_json::from_value(content)?,
        snapshot: serde_json::from_value(snapshot)?,
    })
}

/// Returns the VolumeSnapshot to create. It has its earlier name, unless that is taken.
async fn choose_target(
    session: &Session,
    item: &Item<'_>,
    content_name: &str,
) -> Result<SnapshotRef> {
    let mut target = item.volume_snapshot().unwrap_or_else(|| {
        let mut unnamed = SnapshotRef::default();
        unnamed.namespace.clone_from(&session.namespace);
        unnamed.name = item.id.to_string();
        unnamed
    });
    if let Some(namespace) = &session.options.namespace {
        target.namespace.clone_from(namespace);
    }
    // The names come from a node, and become part of a URL.
    for name in [&target.namespace, &target.name] {
        parse_name(name).map_err(|problem| anyhow!("its record names {name:?}: {problem}"))?;
    }

    let namespace = objects::read::<Namespace>(&session.cluster_api(), &target.namespace).await?;
    namespace.with_context(|| {
        format!(
            "the namespace {} does not exist; create it",
            target.namespace
        )
    })?;

    let api = session.namespaced_api::<VolumeSnapshot>(&target.namespace);
    let namesake = objects::read(&api, &target.name).await?;
    if namesake
        .is_some_and(|other| other.spec["source"]["volumeSnapshotContentName"] != content_name)
    {
        target.name = format!("{}-{}", stem(&target.name, 200), &hash(content_name)[..8]);
    }
    Ok(target)
}

/// The name follows from the handle, so that a repeat finds what an interrupted run has made.
fn content_name(handle: &str) -> String {
    format!("croft-recovered-{}", hash(handle))
}

async fn create(session: &Session, plan: &Plan) -> Result<()> {
    ignore_conflict(objects::create(&session.cluster_api(), &plan.content).await)?;

    let namespace = plan.snapshot.namespace().unwrap_or_default();
    ignore_conflict(objects::create(&session.namespaced_api(&namespace), &plan.snapshot).await)?;
    say(format!(
        "created VolumeSnapshot {namespace}/{}",
        plan.snapshot.name_any()
    ));
    Ok(())
}
