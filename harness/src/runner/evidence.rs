//! Saves the events, objects and logs of a failed scenario, so that no one has to rerun it to see
//! them.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::context::ScenarioContext;
use super::steps::event_count;
use crate::api::{self, Id, PV, PVC, text};
use crate::process::Script;
use crate::report::Failure;
use crate::{agent, caller, node_state, yaml};

/// How many events a failure's report quotes. The evidence directory has all of them.
const MAX_EVENTS_SHOWN: usize = 6;

/// Writes the evidence, and adds its directory, the relevant events and the nodes to `failure`.
pub async fn collect(context: &ScenarioContext<'_>, label: &str, failure: &mut Failure) {
    let events = scenario_events(context).await.unwrap_or_default();
    failure.events = describe_relevant_events(&events);
    failure.nodes = context
        .nodes
        .iter()
        .map(|(name, node)| format!("{name} is {node}"))
        .collect();

    let dir = context.run.evidence_dir.join(relative_dir(label));
    match write_evidence(context, &dir, &events).await {
        Ok(()) => failure.evidence_dir = Some(dir),
        Err(error) => {
            let message = format!("writing the evidence to {}: {error:#}", dir.display());
            failure.later_errors.push(message);
        }
    }
}

/// Turns a scenario's label into a relative path that cannot leave the evidence directory.
fn relative_dir(label: &str) -> String {
    let is_unsafe = |character: char| !character.is_alphanumeric() && !"-_/".contains(character);
    let path = label.replace(is_unsafe, "-");
    path.trim_start_matches('/').to_owned()
}

/// Returns the events of the scenario's objects and PVs, oldest first.
async fn scenario_events(context: &ScenarioContext<'_>) -> Result<Vec<Value>> {
    let mut events = context.api.list("Event", &context.namespace).await?;
    for pv in context.api.list(PV, "").await? {
        if text(&pv, "/spec/claimRef/namespace") == context.namespace {
            events.extend(context.events_of(&Id::of(&pv)).await?);
        }
    }

    events.sort_by_key(|event| text(event, "/metadata/resourceVersion").parse::<u64>().ok());
    Ok(events)
}

/// Describes the latest warnings, or the latest events of any type if there is no warning.
fn describe_relevant_events(events: &[Value]) -> Vec<String> {
    let mut relevant: Vec<_> = events
        .iter()
        .filter(|event| event["type"] == "Warning")
        .collect();
    if relevant.is_empty() {
        relevant = events.iter().collect();
    }

    let older = relevant.len().saturating_sub(MAX_EVENTS_SHOWN);
    let latest = relevant.into_iter().skip(older);
    latest.map(describe_event).collect()
}

fn describe_event(event: &Value) -> String {
    let event_type = text(event, "/type");
    let reason = text(event, "/reason");
    let object = text(event, "/involvedObject/name");
    let message = text(event, "/message");
    let times = match event_count(event) {
        1 => String::new(),
        count => format!(" ({count} times)"),
    };
    format!("{event_type} {reason} on {object}{times}: {message}")
}

async fn write_evidence(context: &ScenarioContext<'_>, dir: &Path, events: &[Value]) -> Result<()> {
    // The user chooses the directory, so it is emptied only if it holds an earlier run's evidence.
    if dir.join("objects.yaml").exists() && dir.join("events.txt").exists() {
        fs::remove_dir_all(dir)?;
    }

    let event_lines = events.iter().map(|event| describe_event(event) + "\n");
    save(dir, "events.txt", Ok(event_lines.collect()))?;
    save(dir, "objects.yaml", dump_objects(context).await)?;
    for node in context.cluster.nodes() {
        write_node_evidence(context, dir, &node).await?;
    }
    Ok(())
}

/// Saves one node's logs, quotas and mounts.
async fn write_node_evidence(context: &ScenarioContext<'_>, dir: &Path, node: &str) -> Result<()> {
    let api = context.api;
    let cluster = context.cluster;

    let pod = agent::pod(api, node).await.unwrap_or_default();
    let agent_log = agent::log(api, &pod, "tailLines=2000").await;
    save(dir, &format!("{node}-agent.log"), agent_log)?;
    if agent::restarts(&pod) > 0 {
        let previous_log = agent::log(api, &pod, "tailLines=2000&previous=true").await;
        save(dir, &format!("{node}-agent-previous.log"), previous_log)?;
    }

    let node_state = cluster
        .run(node, node_state::script(&context.settings))
        .await;
    save(dir, &format!("{node}-quotas-and-mounts.txt"), node_state)?;

    let kernel_log = cluster.run(node, Script::new("dmesg | tail -n 500")).await;
    save(dir, &format!("{node}-kernel.log"), kernel_log)?;

    for (name, log) in cluster.logs(node).await {
        save(dir, &format!("{node}-{name}.log"), log)?;
    }
    Ok(())
}

/// Writes one file. If its content could not be fetched, the error is saved, as it is evidence too.
fn save(dir: &Path, name: &str, content: Result<String>) -> Result<()> {
    let content = content.unwrap_or_else(|error| format!("unavailable: {error:#}\n"));
    caller::write(&dir.join(name), content, 0o644)
}

/// Returns the scenario's pods and PVCs, the agents' pods, and the cluster's storage objects and
/// nodes, as YAML documents.
async fn dump_objects(context: &ScenarioContext<'_>) -> Result<String> {
    let scenario_namespace = context.namespace.as_str();
    let kinds = [
        ("Pod", scenario_namespace),
        (PVC, scenario_namespace),
        (PV, ""),
        ("StorageClass", ""),
        ("Pod", agent::namespace()),
        ("Node", ""),
        ("CSINode", ""),
    ];

    let mut documents = String::new();
    for (kind, namespace) in kinds {
        for mut object in context.api.list(kind, namespace).await? {
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.remove("managedFields");
            }
            let name = api::name(&object);
            documents += &format!("--- # {kind} {name}\n{}", yaml::to_text(&object));
        }
    }
    Ok(documents)
}
