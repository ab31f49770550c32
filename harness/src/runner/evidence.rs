//! Collects what someone would otherwise rerun a failed scenario to see.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::expect::occurrences;
use super::stage::ScenarioContext;
use crate::agent;
use crate::api::{self, CLAIM, Id, VOLUME, text};
use crate::process::Script;
use crate::report::Failure;
use crate::{caller, survey, yaml};

const EVENTS_SHOWN: usize = 6;

/// Writes the evidence, and adds its folder and the relevant events to the failure.
pub async fn gather(stage: &ScenarioContext<'_>, label: &str, mut failure: Failure) -> Failure {
    let events = events(stage).await.unwrap_or_default();
    let warnings: Vec<_> = events
        .iter()
        .filter(|event| event["type"] == "Warning")
        .collect();
    let shown = if warnings.is_empty() {
        events.iter().collect()
    } else {
        warnings
    };
    failure.events = shown[shown.len().saturating_sub(EVENTS_SHOWN)..]
        .iter()
        .map(|event| describe(event))
        .collect();
    failure.nodes = stage
        .nodes
        .iter()
        .map(|(name, node)| format!("{name} is {node}"))
        .collect();

    let plain = |c: char| {
        if c.is_alphanumeric() || "-_/".contains(c) {
            c
        } else {
            '-'
        }
    };
    let folder = stage.bench.evidence.join(
        label
            .chars()
            .map(plain)
            .collect::<String>()
            .trim_start_matches('/'),
    );
    match write(stage, &folder, &events).await {
        Ok(()) => failure.evidence = Some(folder),
        Err(error) => failure.afterwards.push(format!(
            "writing the evidence to {}: {error:#}",
            folder.display()
        )),
    }
    failure
}

/// The events of the scenario's objects and volumes, oldest first.
async fn events(stage: &ScenarioContext<'_>) -> Result<Vec<Value>> {
    let mut events = stage.api.list("Event", &stage.namespace).await?;
    for volume in stage.api.list(VOLUME, "").await? {
        if text(&volume, "/spec/claimRef/namespace") == stage.namespace {
            events.extend(stage.events(&Id::of(&volume)).await?);
        }
    }
    events.sort_by_key(|event| text(event, "/metadata/resourceVersion").parse::<u64>().ok());
    Ok(events)
}

fn describe(event: &Value) -> String {
    let [kind, reason, object, message] =
        ["/type", "/reason", "/involvedObject/name", "/message"].map(|at| text(event, at));
    let times = if occurrences(event) > 1 {
        format!(" ({} times)", occurrences(event))
    } else {
        String::new()
    };
    format!("{kind} {reason} on {object}{times}: {message}")
}

async fn write(stage: &ScenarioContext<'_>, folder: &Path, events: &[Value]) -> Result<()> {
    // Only an earlier run's evidence is cleared away, whatever else the folder may be.
    if folder.join("objects.yaml").exists() && folder.join("events.txt").exists() {
        fs::remove_dir_all(folder)?;
    }
    // That something could not be had is evidence too.
    let save = |name: &str, content: Result<String>| {
        caller::write(
            &folder.join(name),
            content.unwrap_or_else(|error| format!("unavailable: {error:#}\n")),
            0o644,
        )
    };
    save(
        "events.txt",
        Ok(events.iter().map(|event| describe(event) + "\n").collect()),
    )?;
    save("objects.yaml", objects(stage).await)?;
    for node in stage.cluster.nodes() {
        let pod = agent::pod(stage.api, &node).await.unwrap_or_default();
        save(
            &format!("{node}-agent.log"),
            agent::log(stage.api, &pod, "tailLines=2000").await,
        )?;
        if agent::restarts(&pod) > 0 {
            save(
                &format!("{node}-agent-previous.log"),
                agent::log(stage.api, &pod, "tailLines=2000&previous=true").await,
            )?;
        }
        save(
            &format!("{node}-quotas-and-mounts.txt"),
            stage
                .cluster
                .run(&node, survey::script(&stage.settings))
                .await,
        )?;
        save(
            &format!("{node}-kernel.log"),
            stage
                .cluster
                .run(&node, Script::new("dmesg | tail -n 500"))
                .await,
        )?;
        for (name, log) in stage.cluster.logs(&node).await {
            save(&format!("{node}-{name}.log"), log)?;
        }
    }
    Ok(())
}

async fn objects(stage: &ScenarioContext<'_>) -> Result<String> {
    let ours = stage.namespace.as_str();
    let kinds = [
        ("Pod", ours),
        (CLAIM, ours),
        (VOLUME, ""),
        ("StorageClass", ""),
        ("Pod", agent::NAMESPACE),
        ("Node", ""),
        ("CSINode", ""),
    ];
    let mut documents = String::new();
    for (kind, namespace) in kinds {
        for mut object in stage.api.list(kind, namespace).await? {
            object["metadata"]
                .as_object_mut()
                .map(|metadata| metadata.remove("managedFields"));
            documents += &format!(
                "--- # {kind} {}\n{}",
                api::name(&object),
                yaml::to_text(&object)
            );
        }
    }
    Ok(documents)
}
