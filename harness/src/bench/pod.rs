//! The `pod` benchmark: the time until a pod with a new PVC runs, against a pod with no volume.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::context::BenchContext;
use super::pvcs::QUIET_TIME;
use super::results::Figure;
use super::watch::{self, Change};
use crate::{api, objects};

/// Runs the `pod` benchmark.
pub async fn run(bench: &BenchContext<'_>) -> Result<()> {
    // The first pod of a driver pays for its first use, and is not counted.
    with_new_pvc(bench).await?;

    let mut measured = Vec::new();
    let mut baseline = Vec::new();
    for _ in 0..bench.options.samples {
        let pod = objects::idle_pod(&bench.unique_name("pod"), &bench.options.tools_image);
        baseline.push(time_until_running(bench, None, pod).await?);
        measured.push(with_new_pvc(bench).await?);
    }

    let figure = Figure::new("until it runs", "ms", measured);
    bench.record(figure.with_baseline("a pod with no volume", baseline));
    Ok(())
}

async fn with_new_pvc(bench: &BenchContext<'_>) -> Result<f64> {
    let mut pvc = bench.pvc_manifest(&bench.class, bench.options.size);
    // The scheduler selects the node, as it does for users.
    pvc["metadata"]["annotations"] = json!({});
    let pod = bench.pod_manifest(&bench.unique_name("pod"), &pvc, None);
    time_until_running(bench, Some(&pvc), pod).await
}

/// Creates the PVC, if there is one, and the pod. Times them until the pod runs, and deletes them.
async fn time_until_running(
    bench: &BenchContext<'_>,
    pvc: Option<&Value>,
    mut pod: Value,
) -> Result<f64> {
    let on_node = json!({ "key": "metadata.name", "operator": "In", "values": [bench.node] });
    pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!({ "nodeSelectorTerms": [{ "matchFields": [on_node] }] });

    let changes = bench.watcher.watch_pods(&bench.namespace).await?;
    let create = async {
        for object in pvc.into_iter().chain([&pod]) {
            bench.api.create(&bench.namespace, object).await?;
        }
        Ok(())
    };
    let is_running = |change: &Change| Ok(change.object["status"]["phase"] == "Running");

    sleep(QUIET_TIME).await;
    let names = [api::name(&pod)].into();
    let timed = watch::time_operation(changes, names, bench.timeout(), create, is_running).await?;
    bench.delete_pods_and_volumes().await?;
    Ok(timed.millis)
}
