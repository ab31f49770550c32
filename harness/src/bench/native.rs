//! How the agent's costs grow with the number of volumes and with the cluster, measured on a [`Rig`].

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::claims::{AT_ONCE, PROVISIONER};
use super::floor;
use super::latency::{self, Times};
use super::results::Figure;
use super::rig::Rig;
use super::site::Site;
use super::watch::{self, Change};
use crate::agent::DRIVER;
use crate::api::{self, text};
use crate::runner::objects::SELECTED_NODE;

/// For the work that follows a start or a burst to end.
const SETTLE: Duration = Duration::from_secs(2);
/// One period of the provisioner's resync, and several of the pool's monitor.
const REST: Duration = Duration::from_secs(30);
const OTHER_NODE: &str = "another-node";

pub async fn bursts(rig: &Rig, site: &Site<'_>) -> Result<()> {
    let (few, many) = (site.options.burst, site.options.many);
    let small = latency::bind_and_delete(site, few, site.options.rounds, &[]).await?;
    let large = latency::bind_and_delete(site, many, 1, &rig.clocks()?).await?;
    for (verb, large, small) in [
        ("bind", large.bind, small.bind),
        ("delete", large.delete, small.delete),
    ] {
        site.record(
            Figure::new(&format!("{verb} {many}"), "ms", large)
                .against(&format!("{verb} {few}"), small),
        );
    }
    Ok(())
}

/// What the agent spends on claims that are not its own: the floor's.
pub async fn foreign(rig: &Rig, site: &Site<'_>) -> Result<()> {
    let (count, seen) = (site.options.burst, Cell::new((0.0, 0.0)));
    let changes = stream::select(
        site.watcher.claims(&site.namespace).await?,
        site.watcher.volumes().await?,
    );
    let tally = changes.try_for_each(async |Change { object, .. }| {
        let ((changes, bytes), size) = (seen.get(), u32::try_from(object.to_string().len())?);
        seen.set((changes + 1.0, bytes + f64::from(size)));
        Ok(())
    });
    let work = async {
        let mut samples = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..site.options.rounds {
            let before = rig.processor()?;
            Times::default().add(site, &site.floor_class, count).await?;
            let (changes, bytes) = seen.take();
            for (samples, total) in
                samples
                    .iter_mut()
                    .zip([rig.processor()? - before, changes, bytes / 1000.0])
            {
                samples.push(total / f64::from(count));
            }
        }
        Ok(samples)
    };
    let samples = tokio::select! {
        samples = floor::beside(site, work) => samples?,
        ended = tally => return ended,
    };
    for (samples, unit) in samples.into_iter().zip(["ms of CPU", "changes", "kB"]) {
        site.record(Figure::new(
            "another's claim, made and deleted",
            unit,
            samples,
        ));
    }
    Ok(())
}

pub async fn scale(rig: &Rig, site: &Site<'_>) -> Result<()> {
    let (few, many, foreign) = (site.options.burst, site.options.many, site.options.foreign);
    let (mut costs, mut busiest) = (Vec::new(), 0.0);
    for more in [few, many.saturating_sub(few)] {
        let claims: Vec<_> = (0..more)
            .map(|_| site.claim(&site.class, site.options.size))
            .collect();
        site.bind(&claims).await?;
        busiest = rig.counter("status", "VmHWM")?;
        costs.push(Costs::measure(rig, site).await?);
    }
    site.record(Figure::new(
        &format!("resident, binding up to {many} at once, peak"),
        "MiB",
        vec![busiest / 1024.0],
    ));
    let [small, large] = [costs[0].figures(), costs[1].figures()];
    for ((name, unit, large), (.., small)) in large.into_iter().zip(small) {
        let figure = Figure::new(&format!("{name}, {many} volumes"), unit, large.to_vec());
        site.record(figure.against(&format!("{few} volumes"), small.to_vec()));
    }

    // Binding so many would take many minutes, and tell nothing about the agent.
    rig.control_plane.stop_controllers().await?;
    let pairs = stream::iter(0..foreign / 2).map(Ok);
    pairs
        .try_for_each_concurrent(AT_ONCE, |_| add_foreign(site))
        .await
        .context("making other nodes' objects")?;
    let watched = rig.counter("status", "VmHWM")?;
    site.record(Figure::new(
        &format!("restart, {foreign} foreign objects"),
        "ms",
        vec![restart(rig, site).await?],
    ));
    rig.scrape().await?;
    sleep(SETTLE).await;
    let [peak, now] = [
        rig.counter("status", "VmHWM")?.max(watched),
        rig.counter("status", "VmRSS")?,
    ];
    for (name, kibibytes) in [("peak", peak), ("at rest", now)] {
        let name = format!("resident, {many} + {foreign} foreign, {name}");
        site.record(Figure::new(&name, "MiB", vec![kibibytes / 1024.0]));
    }
    Ok(())
}

#[derive(Default)]
struct Costs {
    restart: Vec<f64>,
    restart_processor: Vec<f64>,
    rest_processor: Vec<f64>,
    rest_reads: Vec<f64>,
}

impl Costs {
    async fn measure(rig: &Rig, site: &Site<'_>) -> Result<Self> {
        let mut costs = Self::default();
        for _ in 0..site.options.rounds {
            costs.restart.push(restart(rig, site).await?);
            rig.scrape().await?;
            sleep(SETTLE).await;
            costs.restart_processor.push(rig.processor()?);
        }
        let (processor, reads) = (rig.processor()?, rig.counter("io", "syscr")?);
        sleep(REST).await;
        costs.rest_processor.push(rig.processor()? - processor);
        costs.rest_reads.push(rig.counter("io", "syscr")? - reads);
        Ok(costs)
    }

    fn figures(&self) -> [(&'static str, &'static str, &[f64]); 4] {
        [
            ("restart", "ms", &self.restart),
            ("restart", "ms of CPU", &self.restart_processor),
            ("30s at rest", "ms of CPU", &self.rest_processor),
            ("30s at rest", "reads", &self.rest_reads),
        ]
    }
}

/// From the start of the agent until a claim that came while it was down has its PV.
async fn restart(rig: &Rig, site: &Site<'_>) -> Result<f64> {
    rig.kill_agent().await?;
    let mut claim = site.claim(&site.class, site.options.size);
    claim["metadata"]["annotations"][PROVISIONER] = DRIVER.into();
    let volume = format!(
        "pvc-{}",
        text(
            &site.api.create(&site.namespace, &claim).await?,
            "/metadata/uid"
        )
    );
    let changes = site.watcher.volumes().await?;
    Ok(watch::time(
        changes,
        [volume.as_str()].into(),
        site.patience(),
        rig.start_agent(),
        |_| Ok(true),
    )
    .await?
    .0)
}

/// A claim and its PV, as the agent of another node would have left them.
async fn add_foreign(site: &Site<'_>) -> Result<()> {
    let mut claim = site.claim(&site.class, site.options.size);
    let name = format!("foreign-{}", api::name(&claim));
    let annotations = json!({ SELECTED_NODE: OTHER_NODE, PROVISIONER: DRIVER, "pv.kubernetes.io/bind-completed": "yes" });
    api::merge(
        &mut claim,
        &json!({ "metadata": { "annotations": annotations }, "spec": { "volumeName": name } }),
    );
    let mut volume: Value = floor::volume_for(&site.api.create(&site.namespace, &claim).await?);
    let rule =
        json!({ "key": "topology.croft.local/node", "operator": "In", "values": [OTHER_NODE] });
    let affinity = json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [rule] }] } });
    let spec = json!({ "csi": { "driver": DRIVER }, "nodeAffinity": affinity });
    api::merge(
        &mut volume,
        &json!({ "metadata": { "name": name }, "spec": spec }),
    );
    site.api.create("", &volume).await.map(drop)
}
