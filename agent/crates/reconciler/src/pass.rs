//! Runs one pass of the reconciler: reads the live objects of a kind, and carries out the plan.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use anyhow::Result;
use croft_kube::{
    changes::Changes,
    events::Events,
    objects,
    request::{call, ignore_conflict},
    watch::follow_untyped,
};
use croft_model::names::BUILTIN_LABEL;
use croft_monitor::operations;
use k8s_openapi::api::{
    core::v1::{ConfigMap, ObjectReference},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use serde_json::{Value, json};

use crate::{
    CHART_NAME, Context, Kind,
    desired::{Facts, UsablePool, desired_objects},
    plan::{self, Step, name_of},
};

/// How a pass ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// Every object was as declared.
    Settled,
    /// An object was not as declared, so another pass must check it.
    Unsettled,
    /// A write failed.
    Failed,
}

/// Reads and writes the built-in objects of one kind.
pub struct Reconciler {
    kind: Kind,
    context: Arc<Context>,
    client: Client,
    api: Api<DynamicObject>,
    events: Events,
}

impl Reconciler {
    /// Makes a reconciler on the agent's shared client.
    pub async fn connect(kind: Kind, context: Arc<Context>) -> Result<Self> {
        let client = context.client.get().await?;
        let api = if kind == Kind::Capacity {
            Api::namespaced_with(client.clone(), &context.install.namespace, &kind.resource())
        } else {
            Api::all_with(client.clone(), &kind.resource())
        };
        let events = Events::new(client.clone(), context.node.name.clone());
        Ok(Self {
            kind,
            context,
            client,
            api,
            events,
        })
    }

    /// Watches the objects of this kind.
    pub fn watch(&self) -> Changes<DynamicObject> {
        let selectors = self.kind.selectors(&self.context);
        let config = watcher::Config {
            label_selector: selectors.label_selector,
            field_selector: selectors.field_selector,
            ..watcher::Config::default()
        };
        Changes::new(follow_untyped(self.api.clone(), config))
    }

    /// Runs one pass, given the usable pools by name. A failed read is an error, and a failed write
    /// is an [`Outcome`].
    pub async fn run_pass(
        &self,
        pools: BTreeMap<String, UsablePool>,
        previous: Outcome,
    ) -> Result<Outcome> {
        let mut live = list_as_json(&self.api, self.kind.selectors(&self.context)).await?;
        let facts = Facts {
            classes: self.classes(&live),
            owner_uid: self.read_owner_uid().await?,
            pools,
        };
        let desired = desired_objects(self.kind, &self.context, &facts);

        // The list leaves out an object that has a declared name but lacks the label.
        for name in desired.iter().map(name_of) {
            if plan::find_named(&live, name).is_none()
                && let Some(object) = call(&format!("read {name}"), self.api.get_opt(name)).await?
            {
                live.push(json!(object));
            }
        }

        let steps = plan::plan(self.kind, &desired, &live);
        if steps.is_empty() {
            return Ok(Outcome::Settled);
        }
        // Each node has CSIStorageCapacity objects of its own, so agents cannot disagree on those.
        if self.kind != Kind::Capacity && !self.may_write().await? {
            return Ok(Outcome::Unsettled);
        }
        Ok(self.carry_out_all(&steps, previous).await)
    }

    /// Returns the classes that this kind depends on, if any. `live` is this kind's list.
    fn classes(&self, live: &[Value]) -> Vec<Value> {
        match self.kind {
            Kind::Class | Kind::SnapshotClass => live.to_vec(),
            // This pass follows every volume, so it saves a request. The watch of the classes is
            // current, and its next change starts another pass.
            Kind::Capacity => {
                let classes = self.context.classes.borrow();
                classes.own.iter().map(|class| json!(class)).collect()
            }
            _ => Vec::new(),
        }
    }

    async fn read_owner_uid(&self) -> Result<Option<String>> {
        if !self.kind.is_chart_owned() {
            return Ok(None);
        }
        let roles = Api::<ClusterRole>::all(self.client.clone());
        let role = objects::read(&roles, CHART_NAME).await?;
        Ok(role.and_then(|role| role.uid()))
    }

    /// Returns true if this agent is the installed version. Call it after reading the objects.
    async fn may_write(&self) -> Result<bool> {
        let api =
            Api::<ConfigMap>::namespaced(self.client.clone(), &self.context.install.namespace);
        let config_map = objects::read(&api, CHART_NAME).await?;
        let data = config_map.map(|config_map| config_map.data.unwrap_or_default());
        Ok(plan::is_installed_version(&self.context, data.as_ref()))
    }

    /// Carries out every step, even after one has failed.
    async fn carry_out_all(&self, steps: &[Step<'_>], previous: Outcome) -> Outcome {
        let mut outcome = Outcome::Unsettled;
        for step in steps {
            let started = Instant::now();
            // A conflict means that another agent did the same work first.
            let failure = ignore_conflict(self.carry_out(step).await).err();
            if !matches!(step, Step::WarnNameClash(_)) {
                operations::observe("reconcile", started, failure.as_ref().map(|_| "api"));
            }

            let Some(error) = failure else { continue };
            outcome = Outcome::Failed;
            // One failed pass is routine, and gets no event: a ClusterRoleBinding may get ahead of
            // its role, or an agent of its admission policy.
            if previous == Outcome::Failed {
                let mut message = format!("{error:#}");
                if self.kind == Kind::Namespace {
                    message += "; to label the namespace yourself, set podSecurityLabels: false";
                }
                self.warn(step.object(), "ReconcileFailed", &message).await;
            }
        }
        outcome
    }

    async fn carry_out(&self, step: &Step<'_>) -> Result<()> {
        let name = name_of(step.object());
        let subject = format!("{} {name}", self.kind.resource().kind);
        match step {
            Step::Create(desired) => {
                self.create(desired, &subject).await?;
                tracing::info!("created {subject}");
            }
            Step::Repair { patch, .. } => {
                let params = PatchParams::default();
                let patch = Patch::Merge(patch);
                let request = self.api.patch(name, &params, &patch);
                call(&format!("repair {subject}"), request).await?;
                tracing::info!("repaired {subject}");
            }
            Step::Replace { live, desired } => {
                self.check_replacement(desired, &subject).await?;
                self.delete(live).await?;
                self.create(desired, &subject).await?;
                tracing::info!("replaced {subject}");
            }
            Step::Prune(live) => self.delete(live).await?,
            Step::WarnNameClash(live) => {
                let message = format!(
                    "{subject} lacks the label {BUILTIN_LABEL}=true, so croft leaves it alone; \
                     delete it or add the label to have it kept as declared"
                );
                self.warn(live, "NameClash", &message).await;
            }
        }
        Ok(())
    }

    async fn create(&self, desired: &Value, subject: &str) -> Result<()> {
        let object = serde_json::from_value(desired.clone())?;
        let action = format!("create {subject}");
        call(&action, self.api.create(&PostParams::default(), &object)).await?;
        Ok(())
    }

    /// Creates `desired` in a dry run, so that no object is deleted for one that would be refused.
    async fn check_replacement(&self, desired: &Value, subject: &str) -> Result<()> {
        let object = serde_json::from_value(desired.clone())?;
        let dry_run = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let action = format!("replace {subject}");
        // The API server checks the name last, so a conflict means that all else is in order.
        ignore_conflict(call(&action, self.api.create(&dry_run, &object)).await)
    }

    /// Deletes an object, on condition that it has not changed since it was read.
    async fn delete(&self, live: &Value) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(metadata(live, "uid").unwrap_or_default()),
            resource_version: Some(metadata(live, "resourceVersion").unwrap_or_default()),
        });
        let kind = self.kind.resource().kind;
        let name = name_of(live);
        if objects::delete_named(&self.api, &kind, name, &params).await? {
            tracing::info!(audit = true, "deleted {kind} {name}");
        }
        Ok(())
    }

    /// Records a Warning event on an object, once for each message.
    async fn warn(&self, object: &Value, reason: &str, message: &str) {
        let resource = self.kind.resource();
        let reference = ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            namespace: metadata(object, "namespace"),
            name: metadata(object, "name"),
            uid: metadata(object, "uid"),
            ..ObjectReference::default()
        };
        self.events
            .send(reference, "Warning", reason, message, message)
            .await;
    }
}

async fn list_as_json(api: &Api<DynamicObject>, selectors: ListParams) -> Result<Vec<Value>> {
    let listed = objects::list_with(api, selectors).await?;
    Ok(listed.iter().map(|object| json!(object)).collect())
}

fn metadata(object: &Value, field: &str) -> Option<String> {
    object["metadata"][field].as_str().map(String::from)
}
