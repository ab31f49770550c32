//! Watches the labels of this node, which decide whether it has a pool with a `nodeSelector`.

use std::sync::Arc;

use anyhow::{Result, bail};
use croft_kube::{
    client::SharedClient,
    readiness::TaskStatus,
    watch::{Freshness, Update, follow_untyped},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::ApiResource,
    runtime::watcher::{Config, Event},
};

use crate::Pools;

/// Keeps `pools` informed of the labels of the Node of this name. A deleted Node changes nothing.
pub async fn follow_node_labels(
    client: SharedClient,
    node: String,
    pools: Arc<Pools>,
    status: TaskStatus,
) -> Result<()> {
    let api = Api::all_with(client.get().await?, &ApiResource::erase::<Node>(&()));
    let mut updates = follow_untyped(
        api,
        Config::default().fields(&format!("metadata.name={node}")),
    );
    let mut freshness = Freshness::default();

    while let Some(update) = updates.next().await {
        freshness.observe(&update);
        if let Update::Event(Event::Apply(node) | Event::InitApply(node)) = update {
            pools.set_node_labels(node.labels());
        }
        match freshness.problem() {
            Some(problem) => status.set_unready(problem.into()),
            None => status.set_ready(),
        }
    }
    bail!("the watch ended")
}
