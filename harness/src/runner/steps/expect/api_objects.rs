//! Checks of Kubernetes objects: PVCs, PVs, pods, events and objects of any other kind.

use anyhow::{Result, bail, ensure};
use kube::api::ListParams;
use serde_json::Value;

use crate::api::{self, Id, PV, PVC, items, text};
use crate::matcher::Mismatches;
use crate::runner::context::ScenarioContext;
use crate::scenario::step::{
    ExpectClaim, ExpectEvent, ExpectObject, ExpectObjects, ExpectPod, ExpectVolume,
};
use crate::scenario::value::{Amount, quantity_at};

/// How many of the objects that do not match are explained when `expect-objects` fails.
const MAX_NON_MATCHING_SHOWN: usize = 6;

impl ScenarioContext<'_> {
    /// Checks a PVC's phase and capacity, and the node of its PV.
    pub async fn check_claim(&self, expected: &ExpectClaim) -> Result<()> {
        let pvc = self.api.get(&self.id(PVC, &expected.name)).await?;
        let expected_node = expected.node.as_ref().map(|node| self.node(node));

        let pv_name = text(&pvc, "/spec/volumeName");
        let node = if expected_node.is_some() && !pv_name.is_empty() {
            let pv = self.api.get(&self.id(PV, pv_name)).await?;
            self.node_of_pv(&pv).await?
        } else {
            None
        };
        let capacity = quantity_at(&pvc, "/status/capacity/storage");

        Mismatches::default()
            .variant("phase", expected.phase, text(&pvc, "/status/phase"))
            .equal("node", expected_node, node.unwrap_or_default())
            .amount("capacity", &expected.capacity, capacity)
            .finish()
    }

    /// Checks a pod's phase, readiness, node and restart count.
    pub async fn check_pod(&self, expected: &ExpectPod) -> Result<()> {
        let pod = self.api.get(&self.id("Pod", &expected.name)).await?;
        let expected_node = expected.node.as_ref().map(|node| self.node(node));
        // A pod that no kubelet has reported on has no count, which is not a count of zero.
        let restarts = items(&pod, "/status/containerStatuses")
            .iter()
            .filter_map(|status| status["restartCount"].as_u64())
            .reduce(|sum, count| sum + count);

        Mismatches::default()
            .variant("phase", expected.phase, text(&pod, "/status/phase"))
            .equal("ready", expected.ready, api::is_ready(&pod))
            .equal("node", expected_node, text(&pod, "/spec/nodeName"))
            .amount("restarts", &expected.restarts, restarts.map(u128::from))
            .finish()
    }

    /// Checks a PVC's PV and, if that matches, the volume on its node. While the API server is
    /// stopped, only the volume can be checked.
    pub async fn check_volume(&self, expected: &ExpectVolume) -> Result<()> {
        let volume = self.volume_of(&expected.claim).await?;
        if self.api_stopped {
            ensure!(
                !expected.has_pv_fields(),
                "the PV cannot be read while the API server is stopped: \
                 check only `on-disk` and `loops`"
            );
            return self.check_volume_on_node(expected, &volume).await;
        }

        let pv = self.api.find(&volume.id()).await?.unwrap_or_default();
        let reclaim_policy = text(&pv, "/spec/persistentVolumeReclaimPolicy");
        let capacity = quantity_at(&pv, "/spec/capacity/storage");

        Mismatches::default()
            .equal("exists", expected.exists, !pv.is_null())
            .variant("phase", expected.phase, text(&pv, "/status/phase"))
            .variant("reclaim", expected.reclaim, reclaim_policy)
            .amount("capacity", &expected.capacity, capacity)
            .finish()?;

        self.check_volume_on_node(expected, &volume).await
    }

    /// Returns an object's events that were written since the scenario began.
    pub async fn events_of(&self, id: &Id) -> Result<Vec<Value>> {
        let namespace = if self.api.is_namespaced(&id.kind).await? {
            &id.namespace
        } else {
            ""
        };
        let selector = ListParams::default().fields(&format!(
            "involvedObject.kind={},involvedObject.name={}",
            id.kind, id.name
        ));
        let mut events = self.api.select("Event", namespace, selector).await?;

        // The times in `managedFields` come from the API server's own clock, and sort as text.
        events.retain(|event| {
            items(event, "/metadata/managedFields")
                .iter()
                .any(|write| text(write, "/time") >= self.start_timestamp.as_str())
        });
        Ok(events)
    }

    /// Checks how often an object has had an event with the expected reason and message.
    pub async fn check_events(&self, expected: &ExpectEvent) -> Result<()> {
        let id = self.resolve_target(expected.target()).await?;
        let events = self.events_of(&id).await?;
        if events.is_empty() && expected.kind.is_some() {
            // No step declares this name, so only the object itself shows that it is spelt right.
            self.api.get(&id).await?;
        }

        let reason = expected.reason.as_deref().map(String::as_str);
        let substring = self.expand(expected.contains.as_deref().unwrap_or_default());
        let is_match = |event: &&Value| {
            reason.is_none_or(|reason| event["reason"] == reason)
                && text(event, "/message").contains(&substring)
        };
        let count: u64 = events.iter().filter(is_match).map(event_count).sum();
        if count_matches(&expected.count, count.into()) {
            return Ok(());
        }

        let times = describe_count(&expected.count);
        let mut description = format!("{times} {}", reason.unwrap_or("of any reason"));
        if !substring.is_empty() {
            description += &format!(" holding {substring:?}");
        }
        Mismatches::default()
            .add("events", description, count)
            .finish()
    }

    /// Returns the object's current resourceVersion, if the step expects it to stay unchanged.
    pub async fn version_to_keep(&self, expected: &ExpectObject) -> Result<Option<String>> {
        if !expected.unchanged {
            return Ok(None);
        }
        let id = self.resolve_target(expected.target()).await?;
        let object = self.api.get(&id).await?;
        Ok(Some(text(&object, "/metadata/resourceVersion").into()))
    }

    /// Checks an object's existence and fields. `version` is the resourceVersion that it must still
    /// have, from [`Self::version_to_keep`] when the step began.
    pub async fn check_object(&self, expected: &ExpectObject, version: Option<&str>) -> Result<()> {
        let id = self.resolve_target(expected.target()).await?;
        let object = self.api.find(&id).await?;
        if expected.absent {
            self.check_namespace_exists(&expected.namespace).await?;
        }
        Mismatches::default()
            .equal("exists", Some(!expected.absent), object.is_some())
            .finish()?;

        let object = object.unwrap_or_default();
        let mut mismatches = Mismatches::default();
        if let Some(fields) = &expected.matches {
            mismatches.subset("", &self.expand_object(fields)?, &object);
        }
        let current_version = text(&object, "/metadata/resourceVersion");
        mismatches.equal("version", version, current_version);
        mismatches.finish()
    }

    /// Checks how many objects of a kind have the expected fields.
    pub async fn check_objects(&self, expected: &ExpectObjects) -> Result<()> {
        let namespace = expected.namespace.as_ref().unwrap_or(&self.namespace);
        let objects = self.api.list(&expected.kind, namespace).await?;
        if objects.is_empty() {
            self.check_namespace_exists(&expected.namespace).await?;
        }
        let fields = self.expand_object(&expected.matches)?;

        let mut count = 0;
        let mut non_matching = Vec::new();
        for object in &objects {
            match Mismatches::default().subset("", &fields, object).finish() {
                Ok(()) => count += 1,
                Err(error) => non_matching.push(format!("\nnot {}: {error}", api::name(object))),
            }
        }
        if count_matches(&expected.count, count) {
            return Ok(());
        }

        let wanted = describe_count(&expected.count);
        non_matching.truncate(MAX_NON_MATCHING_SHOWN);
        let explanations = non_matching.concat();
        bail!("objects   expected {wanted}, found {count}{explanations}")
    }

    /// Fails if a step names a namespace that does not exist, where every object would be absent.
    async fn check_namespace_exists(&self, namespace: &Option<String>) -> Result<()> {
        // An empty name means all namespaces.
        if let Some(name) = namespace.as_ref().filter(|name| !name.is_empty()) {
            self.api.get(&Id::new("Namespace", "", name)).await?;
        }
        Ok(())
    }
}

/// Returns how often an event was reported, which is at least once. Each of Kubernetes' two event
/// APIs has its own field for the count.
pub fn event_count(event: &Value) -> u64 {
    let series_count = event["series"]["count"].as_u64();
    let core_count = event["count"].as_u64();
    series_count.or(core_count).unwrap_or(1).max(1)
}

/// Compares a count with a step's `count`, whose default is at least one.
fn count_matches(expected: &Option<Amount>, count: u128) -> bool {
    match expected {
        Some(expected) => expected.matches(count),
        None => count > 0,
    }
}

fn describe_count(expected: &Option<Amount>) -> String {
    match expected {
        Some(expected) => expected.to_string(),
        None => "at least 1".into(),
    }
}
