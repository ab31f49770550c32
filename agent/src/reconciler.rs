//! Keeps the built-in cluster objects as declared. Every node does so, with no leader, and each kind
//! of object has a task of its own.
//!
//! Agents that disagree must not undo each other's work, so only those that run the image and the
//! configuration that the chart's ConfigMap holds now may write. An agent reads the objects, then the
//! ConfigMap, and then writes on condition that the objects are unchanged. If it saw a successor's
//! work, it also sees that it has a successor. This needs no ordering of revisions, so it holds
//! equally for an upgrade, a rollback and a reinstall.

mod desired;
mod plan;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, future::ready, stream::select_all};
use k8s_openapi::api::{
    core::v1::{ConfigMap, ObjectReference},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};

pub use self::desired::Kind;
use self::{
    desired::Facts,
    plan::{Step, text},
};
use crate::{agent::Agent, metrics};
use croft_kube::{
    events::Events,
    readiness::TaskStatus,
    request::{self, call},
};
use croft_model::names::BUILTIN_LABEL;

/// The name of the chart's ConfigMap, and of the ClusterRole that owns the built-in objects.
const CHART: &str = "croft";
/// No watch reports the end of a clash, of a failure or of a rollout.
const RETRY: Duration = Duration::from_secs(3);

struct Reconciler {
    kind: Kind,
    agent: Arc<Agent>,
    client: Client,
    api: Api<DynamicObject>,
    /// The objects of this kind that concern croft.
    scope: ListParams,
    events: Events,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Settled,
    Unsettled,
    Failed,
}

/// The arguments of the task that reconciles one kind of object.
#[derive(Clone)]
pub struct Task {
    pub kind: Kind,
    pub agent: Arc<Agent>,
}

pub async fn run(Task { kind, agent }: Task, status: TaskStatus) -> Result<()> {
    let client = agent.client.get().await?;
    let api = match kind {
        Kind::Capacity => {
            Api::namespaced_with(client.clone(), &agent.install.namespace, &kind.resource())
        }
        _ => Api::all_with(client.clone(), &kind.resource()),
    };
    let scope = kind.scope(&agent);
    let (label_selector, field_selector) =
        (scope.label_selector.clone(), scope.field_selector.clone());
    let filter = watcher::Config {
        label_selector,
        field_selector,
        ..watcher::Config::default()
    };
    let mut watches = vec![croft_kube::watch::watch(api.clone(), filter).boxed()];
    if kind == Kind::Capacity {
        watches
            .push(croft_kube::watch::watch(classes(&client), watcher::Config::default()).boxed());
    }
    let is_change = |event: &Event<_>| ready(!matches!(event, Event::Init | Event::InitApply(_)));
    let mut changes = select_all(watches).try_filter(is_change).ready_chunks(256);
    let mut health = agent.pools.watch_health();
    let events = Events::new(client.clone(), agent.node.name.clone());
    let this = Reconciler {
        kind,
        agent,
        client,
        api,
        scope,
        events,
    };

    let mut outcome = Outcome::Settled;
    loop {
        tokio::select! {
            batch = changes.next() => {
                let Some(batch) = batch else { bail!("the watch ended") };
                batch.into_iter().try_for_each(|event| event.map(drop))?;
            }
            _ = health.changed(), if kind == Kind::Capacity => {}
            () = tokio::time::sleep(RETRY), if outcome != Outcome::Settled => {}
        }
        let rooms = health
            .borrow_and_update()
            .iter()
            .map(|(name, pool)| (name.clone(), pool.available))
            .collect();
        outcome = this
            .pass(
                Facts {
                    rooms,
                    ..Facts::default()
                },
                outcome,
            )
            .await?;
        status.set_ready();
    }
}

fn classes(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &Kind::Class.resource())
}

async fn list(api: &Api<DynamicObject>, scope: &ListParams) -> Result<Vec<Value>> {
    let listed = call(&format!("list {}", api.resource_url()), api.list(scope)).await?;
    Ok(listed.iter().map(|object| json!(object)).collect())
}

impl Reconciler {
    async fn pass(&self, mut facts: Facts, last: Outcome) -> Result<Outcome> {
        let mut live = list(&self.api, &self.scope).await?;
        match self.kind {
            Kind::Class => facts.classes.clone_from(&live),
            Kind::Capacity => {
                facts.classes = list(&classes(&self.client), &ListParams::default()).await?
            }
            _ => {}
        }
        if self.kind.is_chart_owned() {
            let roles = Api::<ClusterRole>::all(self.client.clone());
            facts.owner = call("read croft's ClusterRole", roles.get_opt(CHART))
                .await?
                .and_then(|role| role.uid());
        }
        let desired = self.kind.desired(&self.agent, &facts);
        // An object that has the name but not the label is out of the list's scope.
        for name in desired.iter().map(plan::name) {
            if !live.iter().any(|object| plan::name(object) == name) {
                live.extend(
                    call(&format!("read {name}"), self.api.get_opt(name))
                        .await?
                        .map(|object| json!(object)),
                );
            }
        }
        let steps = plan::plan(self.kind, &desired, &live);
        if steps.is_empty() {
            return Ok(Outcome::Settled);
        }
        if self.kind != Kind::Capacity && !self.may_write().await? {
            return Ok(Outcome::Unsettled);
        }

        let mut outcome = Outcome::Settled;
        for step in &steps {
            let what = format!(
                "{} {}",
                self.kind.resource().kind,
                plan::name(step.object())
            );
            let started = Instant::now();
            let done = self.carry_out(step, &what).await;
            // Losing a race means that another agent did the same work.
            let failure = done.err().filter(|error| !request::is_conflict(error));
            if !matches!(step, Step::Clash(_)) {
                metrics::observe("reconcile", started, failure.as_ref().map(|_| "api"));
            }
            outcome = outcome.max(if failure.is_some() {
                Outcome::Failed
            } else {
                Outcome::Unsettled
            });
            // One failure is routine: a binding may get ahead of its role, or an agent of its policy.
            if let Some(error) = failure.filter(|_| last == Outcome::Failed) {
                self.warn(step.object(), "ReconcileFailed", &format!("{error:#}"))
                    .await;
            }
        }
        Ok(outcome)
    }

    async fn may_write(&self) -> Result<bool> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), &self.agent.install.namespace);
        let map = call("read croft's ConfigMap", maps.get_opt(CHART)).await?;
        Ok(plan::is_current(
            &self.agent,
            map.map(|map| map.data.unwrap_or_default()).as_ref(),
        ))
    }

    async fn carry_out(&self, step: &Step<'_>, what: &str) -> Result<()> {
        let (api, name) = (&self.api, plan::name(step.object()));
        let create = async |object: &Value| {
            let object = serde_json::from_value(object.clone())?;
            call(
                &format!("create {what}"),
                api.create(&PostParams::default(), &object),
            )
            .await
            .map(drop)
        };
        let delete = async |object: &Value| {
            let field = |pointer| Some(text(object, pointer).to_owned());
            let preconditions = Preconditions {
                uid: field("/metadata/uid"),
                resource_version: field("/metadata/resourceVersion"),
            };
            let params = DeleteParams {
                preconditions: Some(preconditions),
                ..DeleteParams::default()
            };
            match call(&format!("delete {what}"), api.delete(name, &params)).await {
                Ok(_) => tracing::info!(audit = true, "deleted {what}"),
                Err(error) if request::is_not_found(&error) => {}
                Err(error) => return Err(error),
            }
            Ok(())
        };
        match step {
            Step::Create(object) => create(object)
                .await
                .inspect(|()| tracing::info!("created {what}")),
            Step::Repair(_, patch) => {
                let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
                call(&format!("repair {what}"), api.patch(name, &params, &patch)).await?;
                tracing::info!("repaired {what}");
                Ok(())
            }
            Step::Replace(live, object) => {
                // What the API server would refuse must not cost the object that is there. It checks the
                // name last, so a conflict means that all else is in order.
                let (trial, copy) = (
                    PostParams {
                        dry_run: true,
                        ..PostParams::default()
                    },
                    (*object).clone(),
                );
                match call(
                    &format!("replace {what}"),
                    api.create(&trial, &serde_json::from_value(copy)?),
                )
                .await
                {
                    Err(error) if !request::is_conflict(&error) => return Err(error),
                    _ => delete(live).await?,
                }
                create(object)
                    .await
                    .inspect(|()| tracing::info!("replaced {what}"))
            }
            Step::Prune(live) => delete(live).await,
            Step::Clash(live) => {
                let message = format!(
                    "{what} lacks the label {BUILTIN_LABEL}=true, so croft leaves it alone; \
                     delete it or add the label to have it kept as declared"
                );
                self.warn(live, "NameClash", &message).await;
                Ok(())
            }
        }
    }

    async fn warn(&self, object: &Value, reason: &str, message: &str) {
        let resource = self.kind.resource();
        let field = |name| object["metadata"][name].as_str().map(String::from);
        let about = ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            namespace: field("namespace"),
            name: field("name"),
            uid: field("uid"),
            ..ObjectReference::default()
        };
        self.events
            .send(about, "Warning", reason, message, message)
            .await;
    }
}
