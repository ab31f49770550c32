//! What is done to claims, and how long it takes in milliseconds.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::results::Skip;
use super::site::Site;
use super::watch::{self, Change};
use crate::api::{self, CLAIM, text};
use crate::runner::objects::SELECTED_NODE;
use crate::scenario::value::{Size, spell};
use crate::wait;

/// How many requests a client has under way at once.
pub const AT_ONCE: usize = 16;
/// Before each clock starts, for the work that follows the previous operation to end.
const QUIET: Duration = Duration::from_millis(800);
pub const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";

fn capacity(claim: &Value) -> Result<u128> {
    Ok(text(claim, "/status/capacity/storage")
        .parse::<Size>()
        .map_err(|problem| anyhow!(problem))?
        .value)
}

fn is_bound(claim: &Value) -> bool {
    claim["status"]["phase"] == "Bound"
}

impl Site<'_> {
    /// A claim that names its node, and so needs no pod.
    pub fn claim(&self, class: &str, bytes: u64) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": CLAIM,
            "metadata": { "name": self.fresh_name("claim"), "annotations": { SELECTED_NODE: self.node } },
            "spec": {
                "storageClassName": class,
                "accessModes": ["ReadWriteOnce"],
                "resources": { "requests": { "storage": spell(bytes.into()) } },
            },
        })
    }

    /// Binds a claim that the driver may not support, untimed. A refusal skips the benchmark.
    pub async fn ask_for(&self, claim: &Value) -> Result<Value> {
        self.api.create(&self.namespace, claim).await?;
        let id = self.id(CLAIM, api::name(claim));
        let about = format!("involvedObject.name={}", id.name);
        let answer = || async {
            let claim = self.api.get(&id).await?;
            if is_bound(&claim) {
                return Ok(Ok(claim));
            }
            let events = self
                .warnings(&[&about, "reason=ProvisioningFailed"])
                .await?;
            match events
                .iter()
                .find(|event| event["source"]["component"] != "persistentvolume-controller")
            {
                Some(event) => Ok(Err(Skip(format!(
                    "the driver refuses: {}",
                    text(event, "/message")
                )))),
                None => bail!("{id} is not Bound"),
            }
        };
        Ok(wait::until(self.patience(), answer).await??)
    }

    /// From the first creation until the last claim is Bound. Also returns the bound claims.
    pub async fn bind(&self, claims: &[Value]) -> Result<(f64, Vec<Value>)> {
        let changes = self.watcher.claims(&self.namespace).await?;
        let create = stream::iter(claims)
            .map(Ok)
            .try_for_each_concurrent(AT_ONCE, |claim| async move {
                self.api.create(&self.namespace, claim).await.map(drop)
            });
        let bound = |Change { object, .. }: &Change| {
            let placed = object["metadata"]["annotations"][SELECTED_NODE].is_string();
            ensure!(
                placed || is_bound(object),
                "{} turned down {}",
                self.node,
                api::name(object)
            );
            Ok(is_bound(object))
        };
        tokio::time::sleep(QUIET).await;
        watch::time(
            changes,
            claims.iter().map(api::name).collect(),
            self.patience(),
            create,
            bound,
        )
        .await
    }

    /// From the first deletion of these bound claims until the last of their PVs is gone.
    pub async fn delete(&self, claims: &[Value]) -> Result<f64> {
        let changes = self.watcher.volumes().await?;
        let delete =
            stream::iter(claims)
                .map(Ok)
                .try_for_each_concurrent(AT_ONCE, |claim| async move {
                    self.api
                        .delete(&self.id(CLAIM, api::name(claim)))
                        .await
                        .map(drop)
                });
        let volumes = claims
            .iter()
            .map(|claim| text(claim, "/spec/volumeName"))
            .collect();
        tokio::time::sleep(QUIET).await;
        Ok(
            watch::time(changes, volumes, self.patience(), delete, |change| {
                Ok(change.gone)
            })
            .await?
            .0,
        )
    }

    /// From asking for `more` bytes until the claim's status shows them.
    pub async fn grow(&self, claim: &str, more: u64) -> Result<f64> {
        let id = self.id(CLAIM, claim);
        let wanted = capacity(&self.api.get(&id).await?)? + u128::from(more);
        let request =
            json!({ "spec": { "resources": { "requests": { "storage": spell(wanted) } } } });
        let changes = self.watcher.claims(&self.namespace).await?;
        let grown = |change: &Change| Ok(capacity(&change.object)? >= wanted);
        tokio::time::sleep(QUIET).await;
        Ok(watch::time(
            changes,
            [claim].into(),
            self.patience(),
            self.api.patch(&id, &request),
            grown,
        )
        .await?
        .0)
    }
}
