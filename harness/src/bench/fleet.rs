//! The `fleet` benchmark: what a PVC costs a cluster of many native agents, with and without
//! `watchByLabel`.
//!
//! One agent is measured too, so that the share of each further node can be worked out.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use super::context::BenchContext;
use super::cpu_clock::CpuClock;
use super::native_agent::NativeAgent;
use super::results::Figure;
use crate::objects::SELECTED_NODE;
use crate::{process, progress, prometheus};

/// Long enough for the events and the capacity updates that follow a burst.
const SETTLE_TIME: Duration = Duration::from_secs(3);
/// How long the traffic of an idle cluster is measured: four renewals of the labeller's Lease.
const IDLE_TIME: Duration = Duration::from_secs(20);

/// Runs the `fleet` benchmark.
pub async fn run(first: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    first.kill().await?;
    let mut agents = Vec::new();
    for number in 0..bench.options.agents {
        agents.push(first.add_light_peer(format!("node-{number}")).await?);
    }

    for fleet in [&agents[..1], &agents] {
        let unfiltered = Costs::measure(fleet, bench, false).await?;
        let filtered = Costs::measure(fleet, bench, true).await?;

        let record = |name: &str, unit, samples: fn(&Costs) -> &Vec<f64>| {
            let name = format!("{} by label, {name}", fleet.len());
            let figure = Figure::new(&name, unit, samples(&filtered).clone());
            bench.record(figure.with_baseline("unfiltered", samples(&unfiltered).clone()));
        };
        record("sent to agents for a claim", "kB", |it| &it.kilobytes);
        record("sent for a claim", "changes", |it| &it.changes);
        record("the API server, for a claim", "ms of CPU", |it| {
            &it.server_millis
        });
        record("all agents, for a claim", "ms of CPU", |it| {
            &it.agent_millis
        });
        record("sent to agents at rest", "kB/s", |it| &it.idle_rate);
    }
    Ok(())
}

/// The costs of creating and deleting one PVC, with a sample for each burst. What the same time
/// costs at rest is left out.
#[derive(Default)]
struct Costs {
    kilobytes: Vec<f64>,
    changes: Vec<f64>,
    server_millis: Vec<f64>,
    agent_millis: Vec<f64>,
    /// The kilobytes that are sent each second while nothing happens.
    idle_rate: Vec<f64>,
}

impl Costs {
    /// Starts the agents, measures bursts of PVCs that are spread over them, and stops them again.
    async fn measure(
        agents: &[NativeAgent],
        bench: &BenchContext<'_>,
        watch_by_label: bool,
    ) -> Result<Self> {
        let starting = format!("starting {} agents", agents.len());
        progress::step(&starting, start_all(agents, watch_by_label)).await?;
        // The first PVCs wait for a labeller to be chosen.
        bind_and_delete(agents, bench, 1).await?;

        let before = Counters::read(agents, bench).await?;
        sleep(IDLE_TIME).await;
        let idle = (before, Counters::read(agents, bench).await?);
        let idle_rate = |counter: Counter| {
            let seconds = (idle.1.at - idle.0.at).as_secs_f64();
            (counter(&idle.1) - counter(&idle.0)) / seconds
        };
        let mut costs = Self::default();
        costs.idle_rate.push(idle_rate(|it| it.kilobytes));

        let count = bench.options.burst;
        for _ in 0..bench.options.rounds {
            let before = Counters::read(agents, bench).await?;
            bind_and_delete(agents, bench, count).await?;
            let after = Counters::read(agents, bench).await?;

            let per_pvc = |counter: Counter| {
                let at_rest = idle_rate(counter) * (after.at - before.at).as_secs_f64();
                (counter(&after) - counter(&before) - at_rest) / f64::from(count)
            };
            costs.kilobytes.push(per_pvc(|it| it.kilobytes));
            costs.changes.push(per_pvc(|it| it.changes));
            costs.server_millis.push(per_pvc(|it| it.server_millis));
            costs.agent_millis.push(per_pvc(|it| it.agent_millis));
        }

        for agent in agents {
            agent.kill().await?;
        }
        Ok(costs)
    }
}

async fn start_all(agents: &[NativeAgent], watch_by_label: bool) -> Result<()> {
    for agent in agents {
        agent.write_config(&json!({ "watchByLabel": watch_by_label }))?;
        agent.start().await?;
    }
    for agent in agents {
        agent.wait_for_healthy_pool().await?;
    }
    Ok(())
}

/// Binds `count` PVCs, each on the next of the agents' nodes, and deletes them.
async fn bind_and_delete(
    agents: &[NativeAgent],
    bench: &BenchContext<'_>,
    count: u16,
) -> Result<()> {
    let mut manifests = bench.pvc_manifests(&bench.class, count);
    for (manifest, agent) in manifests.iter_mut().zip(agents.iter().cycle()) {
        manifest["metadata"]["annotations"][SELECTED_NODE] = agent.node.as_str().into();
    }
    let bound = bench.bind_pvcs(&manifests).await?;
    sleep(SETTLE_TIME).await;
    bench.delete_pvcs(&bound.objects).await?;
    sleep(SETTLE_TIME).await;
    Ok(())
}

/// Picks one of the totals.
type Counter = fn(&Counters) -> f64;

/// Totals since the processes started.
struct Counters {
    at: Instant,
    /// All that the agents have received over TCP.
    kilobytes: f64,
    /// The watch events that the API server has sent, to any client.
    changes: f64,
    server_millis: f64,
    agent_millis: f64,
}

impl Counters {
    async fn read(agents: &[NativeAgent], bench: &BenchContext<'_>) -> Result<Self> {
        let metrics = bench.api.text("/metrics").await?;
        let [(name, pid), ..] = agents[0].control_plane.processes();
        let options = ["--tcp", "--info", "--processes", "--numeric", "--oneline"];
        let sockets = process::run(&mut process::command("ss", options)).await?;
        let received = agents.iter().map(|agent| {
            let pid = agent.ledger().pid(&agent.node);
            bytes_received(&sockets, pid.context("an agent has exited")?)
        });
        let agent_millis = agents.iter().map(NativeAgent::cpu_millis);
        Ok(Self {
            at: Instant::now(),
            kilobytes: received.sum::<Result<f64>>()? / 1000.0,
            changes: sum(&metrics, "apiserver_watch_events_total")?,
            server_millis: CpuClock::new(name, pid)?.millis()?,
            agent_millis: agent_millis.sum::<Result<_>>()?,
        })
    }
}

/// Returns what a process has received on its open connections, from the output of `ss`. The API
/// server's own metric of sizes counts an event once, however many watches it is sent to.
fn bytes_received(sockets: &str, pid: i32) -> Result<f64> {
    let owner = format!("pid={pid},");
    let own = sockets.lines().filter(|line| line.contains(&owner));
    let counts = own
        .flat_map(str::split_whitespace)
        .filter_map(|word| word.strip_prefix("bytes_received:"));
    let total = counts.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    ensure!(total > 0.0, "the agent with PID {pid} has no connection");
    Ok(total)
}

fn sum(metrics: &str, name: &str) -> Result<f64> {
    let series = prometheus::series(metrics, name);
    ensure!(!series.is_empty(), "the API server has no metric {name}");
    Ok(series.iter().map(|series| series.value).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_connections_of_the_process_count() {
        let sockets = "ESTAB users:((\"croft\",pid=7,fd=9)) bytes_sent:5 bytes_received:1\n\
            ESTAB users:((\"croft\",pid=7,fd=10)) bytes_received:20 segs_in:3\n\
            ESTAB users:((\"croft\",pid=77,fd=9)) bytes_received:300\n";
        assert_eq!(bytes_received(sockets, 7).unwrap().to_string(), "21");
        assert!(bytes_received(sockets, 8).is_err());
    }
}
