//! Cleaning in a Job. The disk counts as clean only once the Job and its pod are gone.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::batch::v1::Job;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use serde_json::json;

use super::{
    cleaner::{self, Cleaner},
    disk::Disk,
    record::Record,
    settings::{Class, Settings},
};
use crate::Options;
use croft_kube::request::call;

const POLL: Duration = Duration::from_secs(1);

pub fn name(record: &Record) -> String {
    format!("cleanup-{}", record.volume)
}

pub fn build(
    agent: &Options,
    settings: &Settings,
    class: &Class,
    disk: &Disk,
    record: &Record,
) -> Result<Job> {
    let own = agent.image.clone();
    let chosen = std::env::var("JOB_CONTAINER_IMAGE")
        .ok()
        .filter(|image| !image.is_empty());
    let (image, command) = match &class.cleaner {
        Cleaner::Command(command) => (chosen.or(own), command.clone()),
        _ => {
            let start = [
                "/usr/bin/croft",
                "clean",
                "--identity",
                &disk.identity,
                "--",
            ]
            .map(String::from);
            (own.or(chosen), [&start[..], &class.command].concat())
        }
    };
    Ok(serde_json::from_value(json!({
        "metadata": {
            "name": name(record),
            "labels": {"pv": record.volume, "pvuuid": record.uid},
            "annotations": {"device": disk.path, "claim": record.claim.as_deref().unwrap_or_default()},
        },
        // The agent retries, since it first checks that the disk is still the same and still released.
        "spec": {"backoffLimit": 0, "template": {"spec": {
            "nodeName": agent.node.name,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "tolerations": settings.job_tolerations,
            "containers": [{
                "name": "cleaner",
                "image": image.context("JOB_CONTAINER_IMAGE is not set")?,
                "imagePullPolicy": "IfNotPresent",
                "command": command,
                "env": [{"name": cleaner::variable(disk), "value": disk.path}],
                "securityContext": {"privileged": true, "runAsUser": 0},
                "volumeMounts": [{"name": "disks", "mountPath": class.mount_dir}, {"name": "dev", "mountPath": "/dev"}],
            }],
            "volumes": [
                {"name": "disks", "hostPath": {"path": class.host_dir}},
                {"name": "dev", "hostPath": {"path": "/dev"}},
            ],
        }}},
    }))?)
}

/// Picks up a Job that an earlier agent started for the same release, and replaces any other.
pub async fn run(api: &Api<Job>, job: &Job, timeout: Duration, stop: &AtomicBool) -> Result<()> {
    let (name, started) = (job.name_any(), Instant::now());
    let same = |found: &Job| {
        found.labels().get("pvuuid") == job.labels().get("pvuuid")
            && found.annotations().get("claim") == job.annotations().get("claim")
            && found.metadata.deletion_timestamp.is_none()
            && !has(found, "Failed")
    };
    if !call("read the cleaning Job", api.get_opt(&name))
        .await?
        .as_ref()
        .is_some_and(same)
    {
        remove(api, &name).await?;
        call(
            "create the cleaning Job",
            api.create(&PostParams::default(), job),
        )
        .await?;
    }
    while !stop.load(Ordering::Relaxed) && started.elapsed() < timeout {
        let found = call("read the cleaning Job", api.get(&name)).await?;
        if has(&found, "Complete") {
            return remove(api, &name).await;
        } else if has(&found, "Failed") {
            bail!("the Job {name} failed; its pod's log is kept until the next attempt");
        }
        tokio::time::sleep(POLL).await;
    }
    remove(api, &name).await?;
    bail!("the Job {name} was deleted unfinished (cleanerTimeout is {timeout:?})")
}

fn has(job: &Job, condition: &str) -> bool {
    let mut conditions = job
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|found| found.type_ == condition && found.status == "True")
}

/// Returns once no Job of this name can be running.
pub async fn remove(api: &Api<Job>, name: &str) -> Result<()> {
    while !dismiss(api, name).await? {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Whether the Job is gone; if not, it is told to go. An agent with no right to Jobs has started none.
pub async fn dismiss(api: &Api<Job>, name: &str) -> Result<bool> {
    let find = async {
        match api.get_opt(name).await {
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
            other => other,
        }
    };
    let Some(job) = call("read the cleaning Job", find).await? else {
        return Ok(true);
    };
    if job.metadata.deletion_timestamp.is_none() {
        call(
            "delete the cleaning Job",
            api.delete(name, &DeleteParams::foreground()),
        )
        .await?;
    }
    Ok(false)
}
