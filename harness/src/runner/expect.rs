//! Steps that check. Each `look_` method makes one observation and compares it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use kube::api::ListParams;
use serde_json::Value;

use super::act::LONGEST_SCRIPT;
use super::stage::ScenarioContext;
use crate::agent::{self, NAMESPACE};
use crate::api::{self, CLAIM, Id, VOLUME, items, text};
use crate::matcher::Mismatches;
use crate::progress::span;
use crate::scenario::step::{
    ExpectAgent, ExpectClaim, ExpectEvent, ExpectMetric, ExpectObject, ExpectObjects, ExpectOutput,
    ExpectPod, ExpectPool, ExpectQuota, ExpectVolume, Exporter, Patience,
};
use crate::scenario::value::Size;
use crate::survey::{Backing, NodeState};
use crate::{prometheus, wait};

const DEFAULT_WITHIN: Duration = Duration::from_secs(60);
const OTHERS_SHOWN: usize = 6;

/// Waits until `look` holds, then demands that it last.
pub async fn holds<F: Future<Output = Result<()>>>(
    patience: Patience,
    look: impl Fn() -> F,
) -> Result<()> {
    let default = if patience.lasting.is_some() {
        Duration::ZERO
    } else {
        DEFAULT_WITHIN
    };
    let last_change = Mutex::new((String::new(), Instant::now()));
    let noting = || async {
        look().await.inspect_err(|error| {
            let (mut last, now) = (last_change.lock().unwrap(), format!("{error:#}"));
            if last.0 != now {
                *last = (now, Instant::now());
            }
        })
    };
    wait::until(patience.within.map_or(default, |within| within.0), noting)
        .await
        .map_err(|error| match last_change.lock().unwrap().1.elapsed() {
            stable if stable.as_secs() > 0 => anyhow!("{error:#}, unchanged for {}", span(stable)),
            _ => error,
        })?;
    let held = Instant::now();
    let lasted = wait::throughout(
        patience.lasting.map_or(Duration::ZERO, |lasting| lasting.0),
        look,
    )
    .await;
    lasted.map_err(|error| anyhow!("{error:#}, after it had held for {}", span(held.elapsed())))
}

fn quantity(object: &Value, pointer: &str) -> Option<u128> {
    text(object, pointer)
        .parse::<Size>()
        .ok()
        .map(|size| size.value)
}

/// How often an event was reported. Either of Kubernetes' two event APIs may have written it.
pub fn occurrences(event: &Value) -> u64 {
    event["series"]["count"]
        .as_u64()
        .or(event["count"].as_u64())
        .unwrap_or(1)
        .max(1)
}

impl ScenarioContext<'_> {
    pub async fn check_claim(&self, expected: &ExpectClaim) -> Result<()> {
        let claim = self.api.get(&self.id(CLAIM, &expected.name)).await?;
        let node = match text(&claim, "/spec/volumeName") {
            volume if volume.is_empty() || expected.node.is_none() => None,
            volume => {
                self.node_of(&self.api.get(&self.id(VOLUME, volume)).await?)
                    .await?
            }
        };
        Mismatches::default()
            .word("phase", expected.phase, text(&claim, "/status/phase"))
            .equal(
                "node",
                expected.node.as_ref().map(|node| self.node(node)),
                node.unwrap_or_default(),
            )
            .amount(
                "capacity",
                &expected.capacity,
                quantity(&claim, "/status/capacity/storage"),
            )
            .verdict()
    }

    pub async fn check_pod(&self, expected: &ExpectPod) -> Result<()> {
        let pod = self.api.get(&self.id("Pod", &expected.name)).await?;
        let restarts = items(&pod, "/status/containerStatuses")
            .iter()
            .filter_map(|status| status["restartCount"].as_u64());
        Mismatches::default()
            .word("phase", expected.phase, text(&pod, "/status/phase"))
            .equal("ready", expected.ready, api::is_ready(&pod))
            .equal(
                "node",
                expected.node.as_ref().map(|node| self.node(node)),
                text(&pod, "/spec/nodeName"),
            )
            .amount(
                "restarts",
                &expected.restarts,
                Some(restarts.sum::<u64>().into()),
            )
            .verdict()
    }

    pub async fn check_volume(&self, expected: &ExpectVolume) -> Result<()> {
        let volume = self.volume(&expected.claim).await?;
        let object = if self.api_stopped {
            volume.object.clone()
        } else {
            self.api.find(&volume.id()).await?.unwrap_or_default()
        };
        let mut mismatches = Mismatches::default();
        mismatches
            .equal("exists", expected.exists, !object.is_null())
            .word("phase", expected.phase, text(&object, "/status/phase"))
            .word(
                "reclaim",
                expected.reclaim,
                text(&object, "/spec/persistentVolumeReclaimPolicy"),
            )
            .amount(
                "capacity",
                &expected.capacity,
                quantity(&object, "/spec/capacity/storage"),
            )
            .verdict()?;
        if expected.on_disk.is_some() {
            let (mut directory, mut record) = (false, false);
            for node in volume
                .node
                .clone()
                .map_or_else(|| self.cluster.nodes(), |node| vec![node])
            {
                for pool in self.survey(&node).await?.pools.values() {
                    directory |= pool.volumes.contains_key(volume.handle());
                    record |= pool.records.contains(volume.handle());
                }
            }
            mismatches
                .equal("directory", expected.on_disk, directory)
                .equal("record", expected.on_disk, record);
        }
        if expected.loops.is_some() {
            let loops = self.survey(volume.node()?).await?.loops;
            let on_its_file = loops
                .values()
                .filter(|file| Backing::of(file) == Backing::Volume(volume.handle()));
            mismatches.amount("loops", &expected.loops, Some(on_its_file.count() as u128));
        }
        mismatches.verdict()
    }

    /// An object's events since the scenario began.
    pub async fn events(&self, id: &Id) -> Result<Vec<Value>> {
        let namespace = if self.api.is_namespaced(&id.kind).await? {
            &id.namespace
        } else {
            ""
        };
        let about = ListParams::default().fields(&format!(
            "involvedObject.kind={},involvedObject.name={}",
            id.kind, id.name
        ));
        let mut events = self.api.select("Event", namespace, about).await?;
        // These times are the API server's own, and sort as text.
        events.retain(|event| {
            items(event, "/metadata/managedFields")
                .iter()
                .any(|write| *text(write, "/time") >= *self.began)
        });
        Ok(events)
    }

    pub async fn check_events(&self, expected: &ExpectEvent) -> Result<()> {
        let events = self.events(&self.target(expected.target()).await?).await?;
        let words = self.expand(expected.contains.as_deref().unwrap_or_default());
        let reason = expected.reason.as_deref();
        let like = |event: &&Value| {
            reason.is_none_or(|reason| event["reason"] == reason)
                && text(event, "/message").contains(&words)
        };
        let count: u64 = events.iter().filter(like).map(occurrences).sum();
        if expected
            .count
            .as_ref()
            .map_or(count > 0, |expected| expected.admits(count.into()))
        {
            return Ok(());
        }
        let times = expected
            .count
            .as_ref()
            .map_or("at least 1".into(), ToString::to_string);
        let holding = if words.is_empty() {
            String::new()
        } else {
            format!(" holding {words:?}")
        };
        Mismatches::default()
            .add(
                "events",
                format!("{times} {}{holding}", reason.unwrap_or("of any reason")),
                count,
            )
            .verdict()
    }

    pub async fn check_quota(&self, expected: &ExpectQuota) -> Result<()> {
        let volume = self.volume(&expected.claim).await?;
        let survey = self.survey(volume.node()?).await?;
        let pool = survey
            .pools
            .get(self.pool_of(&volume)?)
            .context("the pool was not surveyed")?;
        let quota = pool.quota(volume.handle());
        let limit = if expected.limit.is_some() {
            pool.limit(volume.handle())?
        } else {
            None
        };
        Mismatches::default()
            .amount("limit", &expected.limit, limit)
            .amount("used", &expected.used, quota.map(|quota| quota.used))
            .amount(
                "inode-limit",
                &expected.inode_limit,
                quota.map(|quota| quota.inode_limit),
            )
            .amount("inodes", &expected.inodes, quota.map(|quota| quota.inodes))
            .verdict()
    }

    pub async fn check_pool(&self, expected: &ExpectPool) -> Result<()> {
        let survey = self.survey(&self.node(&expected.node)).await?;
        let path = &self
            .settings
            .pool(expected.pool.as_deref().map_or("default", String::as_str))?
            .path;
        let pool = survey
            .pools
            .get(path)
            .context("the pool was not surveyed")?;
        let volumes = || {
            pool.volumes
                .keys()
                .filter(|volume| !self.earlier.contains(*volume))
        };
        let limits = volumes().map(|volume| Ok(pool.limit(volume)?.unwrap_or(0)));
        let promised = if expected.promised.is_some() {
            limits.sum::<Result<u128>>()?
        } else {
            0
        };
        Mismatches::default()
            .amount(
                "volumes",
                &expected.volumes,
                Some(volumes().count() as u128),
            )
            .amount("promised", &expected.promised, Some(promised))
            .verdict()
    }

    pub async fn check_metric(&self, expected: &ExpectMetric) -> Result<()> {
        let node = self.node(&expected.node);
        let path = match expected.from {
            Exporter::Kubelet => format!("/api/v1/nodes/{node}/proxy/metrics"),
            Exporter::Agent => {
                let pod = agent::pod(self.api, &node).await?;
                let port = &pod["spec"]["containers"][0]["ports"][0]["containerPort"];
                format!(
                    "/api/v1/namespaces/{NAMESPACE}/pods/{}:{port}/proxy/metrics",
                    api::name(&pod)
                )
            }
        };
        let mut labels: Vec<_> = expected
            .labels
            .iter()
            .map(|(key, value)| (key.as_str(), self.expand(value)))
            .collect();
        if let Some(claim) = &expected.claim {
            labels.extend([
                ("namespace", self.namespace.clone()),
                ("persistentvolumeclaim", claim.value.clone()),
            ]);
        }
        let mut series = prometheus::series(&self.api.text(&path).await?, &expected.name);
        series.retain(|series| {
            labels
                .iter()
                .all(|(key, value)| series.labels.get(*key) == Some(value))
        });
        let sum = series
            .iter()
            .map(|series| series.value)
            .reduce(|a, b| a + b);
        Mismatches::default()
            .amount(
                &expected.name,
                &expected.value,
                sum.and_then(|sum| format!("{:.0}", sum.ceil()).parse().ok()),
            )
            .equal("series", expected.absent.then_some(0), series.len())
            .verdict()
    }

    /// `version` is the object's when the step began.
    pub async fn check_object(&self, expected: &ExpectObject, version: Option<&str>) -> Result<()> {
        let id = self.target(expected.target()).await?;
        let object = self.api.find(&id).await?;
        let mut mismatches = Mismatches::default();
        mismatches
            .equal("exists", Some(!expected.absent), object.is_some())
            .verdict()?;
        let object = object.unwrap_or_default();
        if let Some(fields) = &expected.matches {
            mismatches.partial("", &self.expand_object(fields)?, &object);
        }
        mismatches
            .equal(
                "version",
                version,
                text(&object, "/metadata/resourceVersion"),
            )
            .verdict()
    }

    pub async fn check_objects(&self, expected: &ExpectObjects) -> Result<()> {
        let objects = self
            .api
            .list(
                &expected.kind,
                expected.namespace.as_ref().unwrap_or(&self.namespace),
            )
            .await?;
        let fields = self.expand_object(&expected.matches)?;
        let differs = |object| {
            Mismatches::default()
                .partial("", &fields, object)
                .verdict()
                .err()
        };
        let others: Vec<_> = objects
            .iter()
            .filter_map(|object| Some((api::name(object), differs(object)?)))
            .collect();
        let count = (objects.len() - others.len()) as u128;
        if expected
            .count
            .as_ref()
            .map_or(count > 0, |expected| expected.admits(count))
        {
            return Ok(());
        }
        let wanted = expected
            .count
            .as_ref()
            .map_or("at least 1".into(), ToString::to_string);
        let others: String = others
            .iter()
            .take(OTHERS_SHOWN)
            .map(|(name, why)| format!("\nnot {name}: {why}"))
            .collect();
        bail!("objects   expected {wanted}, found {count}{others}")
    }

    pub async fn check_output(&self, expected: &ExpectOutput) -> Result<()> {
        let script = self.script(expected.command());
        let ended = match (&expected.pod, &expected.node) {
            (Some(pod), _) => {
                self.api
                    .exec(&self.namespace, pod, &script, LONGEST_SCRIPT)
                    .await??
            }
            (_, node) => {
                self.cluster
                    .execute(
                        &self.node(node.as_ref().context("no node")?),
                        &script,
                        LONGEST_SCRIPT,
                    )
                    .await?
            }
        };
        Mismatches::default()
            .ending(expected.command(), &ended)
            .verdict()
    }

    pub async fn check_agent(&self, expected: &ExpectAgent) -> Result<()> {
        let pod = agent::pod(self.api, &self.node(&expected.node)).await?;
        let mut mismatches = Mismatches::default();
        if let Some(words) = &expected.log {
            let log = agent::log(
                self.api,
                &pod,
                &format!("sinceSeconds={}", self.started.elapsed().as_secs() + 1),
            )
            .await?;
            mismatches.contains("log", Some(&self.expand(words)), log.trim_end());
        }
        mismatches
            .equal("ready", expected.ready, api::is_ready(&pod))
            .verdict()
    }

    pub async fn survey(&self, node: &str) -> Result<NodeState> {
        NodeState::take(self.cluster, node, &self.settings).await
    }
}
