//! `release-node` and `replace-pool`: giving up volumes that cannot be reached. Neither touches data.

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{
    lost_volume::{
        Releaser,
        plan::{self, ready_status},
    },
    objects::{list, read},
    pv,
};
use croft_model::protocol::Work;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use kube::ResourceExt;
use uuid::Uuid;

use crate::{
    agent::Agent,
    inventory::{Inventory, State},
    rebind::Job,
    session::{Consent, Session, name, say, warn},
};

#[derive(clap::Args)]
pub struct ReleaseNode {
    /// Its Node must be deleted, or have stopped reporting. Make sure that the machine is off.
    #[arg(value_parser = name)]
    node: String,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct ReplacePool {
    #[arg(value_parser = name)]
    node: String,
    pool: String,
    #[command(flatten)]
    consent: Consent,
}

impl ReleaseNode {
    pub async fn run(self, session: &Session) -> Result<()> {
        let node = &self.node;
        self.require_gone(session).await?;
        let inventory = Inventory::take_from(session, |other| other != node).await?;
        inventory.name_the_unreachable();
        let here =
            |volume: &&PersistentVolume| plan::node_of(volume) == Some(plan::topology_value(node));
        let mut volumes = Vec::new();
        for volume in inventory.volumes.iter().filter(here) {
            if plan::has_lost_its_node(
                volume,
                inventory
                    .nodes
                    .iter()
                    .filter(|other| other.name_any() != *node),
            ) {
                volumes.push(volume);
            } else {
                warn(format!(
                    "leaving PV {}: its affinity admits a node that exists",
                    volume.name_any()
                ));
            }
        }
        let waiting: Vec<_> = inventory
            .claims
            .iter()
            .filter(|claim| plan::selected_node(claim) == Some(node))
            .collect();
        let mut steps = describe(session, &inventory, &volumes).await?;
        steps.extend(waiting.iter().map(|claim| {
            format!(
                "let claim {}/{} choose another node",
                claim.namespace().unwrap_or_default(),
                claim.name_any()
            )
        }));
        if steps.is_empty() {
            say(format!("Nothing is left on {node}."));
            return Ok(());
        }
        steps.push(format!(
            "leave the data; if {node} returns, it is listed as orphaned"
        ));
        if !self.consent.given(&steps)? {
            return Ok(());
        }
        let releaser = Releaser {
            client: &session.client,
            namespace: session.home(),
            force_pods: true,
            say: &say,
        };
        for volume in volumes {
            self.require_gone(session).await?;
            releaser.release(volume).await?;
        }
        for claim in waiting {
            releaser.unselect(claim).await?;
        }
        say(format!("released {node}"));
        Ok(())
    }

    async fn require_gone(&self, session: &Session) -> Result<()> {
        let node: Option<Node> = read(&session.all(), &self.node).await?;
        let gone = node.is_none_or(|node| ready_status(&node) == "Unknown");
        ensure!(
            gone,
            "node {} is alive: its kubelet still reports",
            self.node
        );
        Ok(())
    }
}

impl ReplacePool {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (node, name) = (&self.node, &self.pool);
        let inventory = Inventory::take(session).await?;
        inventory.name_the_unreachable();
        let report = inventory
            .reports
            .get(node)
            .with_context(|| format!("no agent on a node {node} answered"))?;
        let pool = report.pools.iter().find(|pool| pool.name == *name);
        let pool = pool.with_context(|| format!("node {node} has no pool {name:?}"))?;
        let accepted = pool.space.is_some();
        if !accepted && pool.expected.is_some() && pool.expected == pool.found {
            bail!(
                "the disk is the pool's own, and needs repair: {}",
                pool.problem.as_deref().unwrap_or_default()
            );
        }
        // Lost are the PVs that name another disk, and those of which the pool's own has no trace.
        let is_lost = |volume: &PersistentVolume| {
            pv::pool_ref(volume).is_ok_and(|hint| {
                hint.pool.as_ref() == Some(name) && (accepted || hint.uuid != pool.found)
            })
        };
        let items = inventory.items();
        let items = items
            .iter()
            .filter(|item| matches!(item.state, State::Lost | State::Moved));
        let mut lost: Vec<_> = items
            .filter_map(|item| item.pv)
            .filter(|it| is_lost(it) && inventory.home(it).as_ref() == Some(node))
            .collect();

        if !accepted && pool.found.is_some() {
            // Two disks may have changed places, and one of them has to be accepted first.
            lost.retain(|volume| inventory.disk_of(volume).is_none());
        }
        let mut steps = Vec::new();
        let earlier = pool
            .expected
            .map(|uuid| format!(" in place of {uuid}"))
            .unwrap_or_default();
        steps.extend((!accepted).then(|| match pool.found {
            Some(uuid) => format!(
                "accept the pool {uuid} that is at {} on {node}{earlier}",
                pool.path.display()
            ),
            None => format!(
                "make a new pool on the blank disk at {} on {node}{earlier}",
                pool.path.display()
            ),
        }));
        steps.extend(describe(session, &inventory, &lost).await?);
        if steps.is_empty() {
            say(format!(
                "Pool {name} on {node} has its own disk, and no volume of it is lost."
            ));
            return Ok(());
        }
        if !self.consent.given(&steps)? {
            return Ok(());
        }
        // First, so that the claims can be made again on this node. The PVs still say what is lost.
        if !accepted {
            let accept = Work::Accept {
                pool: name.clone(),
                found: pool.found,
            };
            let uuid: Uuid = Agent::on(session, node)
                .await?
                .work(session, accept)
                .await?;
            say(format!("accepted the disk as pool {uuid}"));
        }
        let releaser = Releaser {
            client: &session.client,
            namespace: session.home(),
            force_pods: false,
            say: &say,
        };
        for volume in lost {
            releaser.release(volume).await?;
        }
        say(if pool.found.is_some() && !accepted {
            "Now kubectl croft recover binds the volumes on it."
        } else {
            "replaced"
        });
        Ok(())
    }
}

/// Fails if a volume's data turns out to be within reach.
async fn describe(
    session: &Session,
    inventory: &Inventory,
    volumes: &[&PersistentVolume],
) -> Result<Vec<String>> {
    let (pods, jobs): (Vec<Pod>, _) = (list(&session.all(), "").await?, Job::all(session).await?);
    let mut steps = Vec::new();
    for volume in volumes {
        let name = volume.name_any();
        if let Some((node, pool)) = inventory.disk_of(volume) {
            let there = pool
                .volumes
                .iter()
                .any(|it| pv::handle(volume).as_ref() == Some(&it.record.handle));
            let first = if there {
                String::new()
            } else {
                format!("kubectl croft replace-pool {node} {}, then ", pool.name)
            };
            ensure!(
                !there && pool.space.is_some(),
                "the disk of {name} is on {node}; run {first}kubectl croft recover"
            );
        }
        if let Some(job) = jobs.iter().find(|job| job.concerns(&name)) {
            let saved = format!("{}/{}", session.home(), job.name());
            bail!(
                "{} is unfinished; give it up by deleting ConfigMap {saved}, which holds the claim",
                job.command()
            );
        }
        steps.push(match inventory.holder(volume) {
            None => format!("delete PV {name}"),
            Some(claim) => {
                let users = pods.iter().filter(|pod| {
                    pod.namespace() == claim.namespace() && plan::pod_uses(pod, &claim.name_any())
                });
                let users: String = users
                    .map(|pod| format!(", its pod {}", pod.name_any()))
                    .collect();
                format!(
                    "delete claim {}/{}{users} and PV {name}",
                    claim.namespace().unwrap_or_default(),
                    claim.name_any()
                )
            }
        });
    }
    Ok(steps)
}
