//! Steps that act on objects, and that run scripts. Each happens once.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::objects;
use super::stage::{ScenarioContext, Volume};
use crate::agent;
use crate::api::{self, CLAIM, Id, Refusal, VOLUME, items, text};
use crate::matcher::Mismatches;
use crate::process::{Output, Script};
use crate::scenario::step::{
    AsAgent, Claim, Class, Delete, Exec, Object, OnNode, Patch, Pod, Resize,
};
use crate::wait;

/// For a pod to start or an object to go, on a busy emulated node.
pub const SETTLE: Duration = Duration::from_secs(150);
pub const LONGEST_SCRIPT: Duration = Duration::from_secs(600);

impl ScenarioContext<'_> {
    pub async fn create_class(&mut self, class: &Class) -> Result<()> {
        let name = format!("{}-{}", self.namespace, *class.name);
        self.classes.insert(class.name.value.clone(), name.clone());
        self.create(&objects::class(&name, class)).await
    }

    pub async fn create_claim(&mut self, claim: &Claim) -> Result<()> {
        let class = self.class(claim.class.as_deref().map_or("local", String::as_str));
        let node = claim.node.as_ref().map(|node| self.node(node));
        let mut object: Value = serde_json::from_str(
            &self.expand(&objects::claim(claim, class, node.as_deref()).to_string()),
        )?;
        if let Some(earlier) = &claim.volume_of {
            let volume = self.volume(earlier).await?;
            self.reserve(&volume, &claim.name).await?;
            object["spec"]["volumeName"] = volume.name.into();
            object["spec"]["storageClassName"] = volume.object["spec"]["storageClassName"].clone();
        }
        self.api.create(&self.namespace, &object).await?;
        match &claim.from {
            Some(source) => self.inherit(source, &claim.name).await,
            None => Ok(()),
        }
    }

    /// Offers a retained volume to a claim that is about to be created, as an administrator would.
    async fn reserve(&self, volume: &Volume, claim: &str) -> Result<()> {
        ensure!(!volume.object.is_null(), "that claim never had a volume");
        let reference = json!({ "namespace": self.namespace, "name": claim, "uid": null, "resourceVersion": null });
        if self.api.find(&volume.id()).await?.is_some() {
            return self
                .api
                .patch(&volume.id(), &json!({ "spec": { "claimRef": reference } }))
                .await;
        }
        let mut object = json!({ "apiVersion": "v1", "kind": VOLUME, "metadata": { "name": volume.name }, "spec": volume.object["spec"] });
        object["spec"]["claimRef"] = reference;
        self.api.create("", &object).await.map(drop)
    }

    pub async fn create_pod(&self, pod: &Pod) -> Result<()> {
        let allowed = self.nodes.iter().filter(|(name, _)| {
            pod.node
                .as_ref()
                .is_none_or(|wanted| wanted.value == **name)
        });
        let nodes: Vec<_> = allowed.map(|(_, node)| node.as_str()).collect();
        objects::await_account(self.api, &self.namespace).await?;
        self.api
            .create(
                &self.namespace,
                &objects::pod(pod, &self.bench.options.tools_image, &nodes),
            )
            .await?;
        if pod.wait == Some(false) {
            return Ok(());
        }
        let id = self.id("Pod", &pod.name);
        wait::until(SETTLE, || objects::check_pod_ready(self.api, &id)).await
    }

    pub async fn apply(&mut self, object: &Object) -> Result<()> {
        objects::await_account(self.api, &self.namespace).await?;
        self.create(&self.expand_object(object)?).await
    }

    async fn create(&mut self, object: &Value) -> Result<()> {
        let created = self.api.create(self.home(object), object).await?;
        self.created.push(Id::of(&created));
        Ok(())
    }

    fn home<'o>(&'o self, object: &'o Value) -> &'o str {
        object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.namespace)
    }

    pub async fn resize(&self, resize: &Resize) -> Result<()> {
        let request =
            json!({ "spec": { "resources": { "requests": { "storage": resize.size.text } } } });
        self.api
            .patch(&self.id(CLAIM, &resize.claim), &request)
            .await
    }

    pub async fn patch(&mut self, patch: &Patch) -> Result<()> {
        let (id, changes) = (
            self.target(patch.target()).await?,
            self.expand_object(&patch.merge)?,
        );
        if id.kind == "Node" {
            self.unpatch.push((
                id.clone(),
                api::unmerge(&self.api.get(&id).await?, &changes),
            ));
        }
        self.api.patch(&id, &changes).await
    }

    pub async fn delete(&self, delete: &Delete) -> Result<()> {
        let id = self.target(delete.target()).await?;
        let uid = self.api.get(&id).await?["metadata"]["uid"].clone();
        self.api.delete(&id).await?;
        if delete.wait == Some(false) {
            return Ok(());
        }
        // A controller may make another of the same name at once.
        let gone = || async {
            match self
                .api
                .find(&id)
                .await?
                .filter(|object| object["metadata"]["uid"] == uid)
            {
                Some(object) => bail!(
                    "{id} is still there, with finalizers {}",
                    Value::from(items(&object, "/metadata/finalizers"))
                ),
                None => Ok(()),
            }
        };
        wait::until(SETTLE, gone).await
    }

    /// Runs a script once, as soon as the pod's container is there to run it.
    pub async fn run_in_pod(&self, pod: &str, script: &Script) -> Result<Output> {
        wait::until(SETTLE, || {
            self.api.exec(&self.namespace, pod, script, LONGEST_SCRIPT)
        })
        .await?
    }

    pub async fn exec(&self, exec: &Exec) -> Result<String> {
        let ended = self
            .run_in_pod(&exec.pod, &self.script(exec.command()))
            .await?;
        Mismatches::default()
            .ending(exec.command(), &ended)
            .verdict()
            .map(|()| ended.text())
    }

    pub async fn on_node(&mut self, on: &OnNode) -> Result<String> {
        let node = self.node(&on.node);
        if let Some(undo) = &on.undo {
            self.undo
                .push((node.clone(), self.plain_script(undo).args(&on.args)));
        }
        let ended = self
            .cluster
            .execute(&node, &self.script(on.command()), LONGEST_SCRIPT)
            .await?;
        Mismatches::default()
            .ending(on.command(), &ended)
            .verdict()
            .map(|()| ended.text())
    }

    pub async fn as_agent(&self, request: &AsAgent) -> Result<String> {
        let node = self.node(&request.on);
        let pod = agent::pod(self.api, &node).await?;
        let read = Script::new(r#"cat "$1/pods/$2/volumes/kubernetes.io~projected"/*/token"#);
        let token = self
            .cluster
            .run(
                &node,
                read.args([&self.settings.kubelet_dir, text(&pod, "/metadata/uid")]),
            )
            .await?;
        let agent = self.api.rehearse_as(&token)?;

        let answer = if let Some(object) = &request.create {
            let object = self.expand_object(object)?;
            agent.create(self.home(&object), &object).await.map(drop)
        } else {
            let id = self.target(request.target()).await?;
            self.api.get(&id).await?;
            match &request.merge {
                Some(changes) => agent.patch(&id, &self.expand_object(changes)?).await,
                None => agent.delete(&id).await.map(drop),
            }
        };
        let (denied, said) = match answer {
            Ok(()) => (false, "allowed".into()),
            Err(error) => (true, error.downcast::<Refusal>()?.message),
        };
        let mut mismatches = Mismatches::default();
        match &request.denied {
            Some(reason) if !denied || !said.contains(reason) => {
                mismatches.add("request", format!("denied with {reason:?}"), &said)
            }
            None if denied => mismatches.add("request", "allowed", &said),
            _ => &mut mismatches,
        }
        .verdict()
        .map(|()| said)
    }
}
