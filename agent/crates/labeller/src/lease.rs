//! Chooses the agent that labels, through a Lease.
//!
//! Two labellers would only repeat each other's work, since each write names the version that it
//! was decided from. So the Lease saves load, and no promise rests on there being one holder.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Result, bail};
use croft_kube::{
    events, objects,
    readiness::TaskStatus,
    request::is_conflict,
    store::Store,
    watch::{Update, follow},
};
use croft_model::names::Node;
use futures::StreamExt;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

const NAME: &str = "croft-labeller";
/// The annotation that says whether every PV had its label when the Lease was renewed.
const PVS_LABELLED: &str = "croft.local/pvs-labelled";
const RENEW_PERIOD: Duration = Duration::from_secs(5);
/// A Lease that has not changed for this long is taken over. Each agent measures that itself, so
/// clocks need not agree.
const DURATION: Duration = Duration::from_secs(15);

/// One node's candidacy.
pub struct Election {
    api: Api<Lease>,
    node: String,
    seen: watch::Sender<Seen>,
}

/// What the watch of the Lease has reported.
#[derive(Clone)]
enum Seen {
    Unknown,
    Absent,
    Present(Box<Lease>),
}

impl Election {
    pub fn new(client: Client, namespace: &str, node: &Node) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            node: node.name.clone(),
            seen: watch::Sender::new(Seen::Unknown),
        }
    }

    /// Watches the Lease, and signals each renewal that says that every PV has its label.
    pub async fn follow(
        &self,
        confirmations: &watch::Sender<()>,
        status: TaskStatus,
    ) -> Result<()> {
        let config = watcher::Config::default().fields(&format!("metadata.name={NAME}"));
        let mut updates = pin!(follow(self.api.clone(), config));
        let mut store = Store::default();

        while let Some(update) = updates.next().await {
            let is_confirmation = matches!(&update, Update::Event(Event::Apply(lease))
                if lease.annotations().get(PVS_LABELLED).is_some_and(|value| value == "true"));
            store.observe(update, Some);

            if let Some(problem) = store.problem() {
                status.set_unready(problem.into());
                self.seen.send_replace(Seen::Unknown);
                continue;
            }
            status.set_ready();
            let lease = store.iter().next().cloned().map(Box::new);
            self.seen
                .send_replace(lease.map_or(Seen::Absent, Seen::Present));
            if is_confirmation {
                confirmations.send_replace(());
            }
        }
        bail!("the watch ended")
    }

    /// Waits until the Lease is free, takes it, and returns it.
    pub async fn win(&self) -> Result<Lease> {
        let mut changes = self.seen.subscribe();
        loop {
            let seen = changes.borrow_and_update().clone();
            // Each agent waits a different time, so that thousands do not all ask at once.
            let spread = RENEW_PERIOD.mul_f64(fastrand::f64());
            let (lease, delay) = match seen {
                Seen::Unknown => {
                    changes.changed().await?;
                    continue;
                }
                Seen::Absent => (None, spread),
                // The agent has restarted, or its pod was replaced.
                Seen::Present(lease) if self.holds(&lease) => (Some(lease), Duration::ZERO),
                Seen::Present(lease) => (Some(lease), DURATION + spread),
            };
            if timeout(delay, changes.changed()).await.is_ok() {
                continue;
            }

            match self.write(lease.as_deref(), false).await {
                Err(error) if is_conflict(&error) => sleep(RENEW_PERIOD).await,
                outcome => return outcome,
            }
        }
    }

    /// Renews the Lease, and returns once another agent has changed it.
    pub async fn hold(&self, mut lease: Lease, are_pvs_labelled: &AtomicBool) -> Result<()> {
        // The first renewal comes early, since new agents wait for it.
        let mut delay = RENEW_PERIOD / 5;
        loop {
            sleep(delay).await;
            delay = RENEW_PERIOD;

            let are_pvs_labelled = are_pvs_labelled.load(Ordering::Relaxed);
            lease = match self.write(Some(&lease), are_pvs_labelled).await {
                Err(error) if is_conflict(&error) => return Ok(()),
                outcome => outcome?,
            };
        }
    }

    fn holds(&self, lease: &Lease) -> bool {
        let spec = lease.spec.as_ref();
        spec.is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.node))
    }

    /// Writes the Lease as this node's, on condition that it is as `old`, or still absent.
    async fn write(&self, old: Option<&Lease>, are_pvs_labelled: bool) -> Result<Lease> {
        let new: Value = json!({
            "metadata": {
                "name": NAME,
                "annotations": { PVS_LABELLED: are_pvs_labelled.to_string() },
            },
            "spec": {
                "holderIdentity": self.node,
                "leaseDurationSeconds": DURATION.as_secs(),
                "renewTime": MicroTime(events::now().0),
            },
        });
        match old {
            Some(old) => objects::patch(&self.api, old, new).await,
            None => objects::create(&self.api, &serde_json::from_value(new)?).await,
        }
    }
}
