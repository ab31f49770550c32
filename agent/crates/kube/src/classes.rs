//! Watches the cluster's StorageClasses once, for the provisioner and the reconciler.

use std::pin::pin;

use anyhow::{Result, bail};
use croft_model::names::DRIVER;
use futures::StreamExt;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, runtime::watcher};
use tokio::sync::watch::Sender;

use crate::{client::SharedClient, readiness::TaskStatus, store::Store, watch::follow};

/// What the watch has reported. Its receivers are woken by a change to any class, croft's or not.
#[derive(Clone, Debug)]
pub struct Classes {
    /// The StorageClasses whose provisioner is croft.
    pub own: Vec<StorageClass>,
    /// Why `own` is not current.
    pub problem: Option<String>,
}

impl Default for Classes {
    fn default() -> Self {
        Self {
            own: Vec::new(),
            problem: Some("the StorageClasses have not been listed".into()),
        }
    }
}

/// Keeps `classes` current.
pub async fn watch(
    client: SharedClient,
    classes: Sender<Classes>,
    status: TaskStatus,
) -> Result<()> {
    classes.send_replace(Classes::default());
    let api = Api::<StorageClass>::all(client.get().await?);
    let mut updates = pin!(follow(api, watcher::Config::default()));
    let mut store = Store::default();

    while let Some(update) = updates.next().await {
        store.observe(update, |class| {
            (class.provisioner == DRIVER).then_some(class)
        });
        let problem = store.problem().map(String::from);
        match &problem {
            Some(problem) => status.set_unready(problem.clone()),
            None => status.set_ready(),
        }
        let own = store.iter().cloned().collect();
        classes.send_replace(Classes { own, problem });
    }
    bail!("the watch ended")
}
