//! Steps that create, change and delete Kubernetes objects. None of their requests is retried.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::manifests;
use crate::api::{self, Api, Id, PV, PVC, StatusError, items, text};
use crate::driver::DEFAULT_CLASS;
use crate::matcher::Mismatches;
use crate::process::Script;
use crate::runner::OBJECT_TIMEOUT;
use crate::runner::context::{ScenarioContext, UndoPatch};
use crate::runner::volume::Volume;
use crate::scenario::step::{AsAgent, Claim, Class, Delete, Object, Patch, Pod, Resize};
use crate::{agent, objects, wait};

/// Prints the ServiceAccount token of the pod with the UID `$2`. `$1` is kubelet's directory.
const READ_TOKEN: &str = r#"cat "$1/pods/$2/volumes/kubernetes.io~projected"/*/token"#;

impl ScenarioContext<'_> {
    /// Creates a StorageClass. Its name starts with the namespace, to be unique in the cluster.
    pub async fn create_storage_class(&mut self, class: &Class) -> Result<()> {
        let name = format!("{}-{}", self.namespace, *class.name);
        self.classes.insert(class.name.value.clone(), name.clone());
        self.create_and_track(&manifests::storage_class(&name, class))
            .await
    }

    /// Creates a PVC, which may be a clone or a restore, or may bind the PV of an earlier PVC.
    pub async fn create_pvc(&mut self, claim: &Claim) -> Result<()> {
        let class = self.class(claim.class.as_deref().map_or(DEFAULT_CLASS, String::as_str));
        let node = claim.node.as_ref().map(|node| self.node(node));
        let template = manifests::pvc(claim, class, node.as_deref());
        let mut pvc: Value = serde_json::from_str(&self.expand(&template.to_string()))?;

        if let Some(earlier_claim) = &claim.volume_of {
            let volume = self.volume_of(earlier_claim).await?;
            self.reserve_pv(&volume, &claim.name).await?;
            pvc["spec"]["volumeName"] = volume.name.into();
            pvc["spec"]["storageClassName"] = volume.pv["spec"]["storageClassName"].clone();
        }
        self.api.create(&self.namespace, &pvc).await?;

        if let Some(source) = &claim.from {
            self.record_clone(source, &claim.name).await?;
        }
        if let Some(snapshot) = &claim.restore {
            self.record_restore(snapshot, &claim.name).await?;
        }
        Ok(())
    }

    /// Reserves a retained volume for a PVC that is about to be created, as an administrator would.
    /// If the PV has been deleted, it is created again.
    async fn reserve_pv(&self, volume: &Volume, claim: &str) -> Result<()> {
        ensure!(!volume.pv.is_null(), "that claim never had a volume");
        let claim_ref = json!({
            "namespace": self.namespace,
            "name": claim,
            "uid": null,
            "resourceVersion": null,
        });

        if self.api.find(&volume.id()).await?.is_some() {
            let patch = json!({ "spec": { "claimRef": claim_ref } });
            return self.api.patch(&volume.id(), &patch).await;
        }

        let mut pv = json!({
            "apiVersion": "v1",
            "kind": PV,
            "metadata": { "name": volume.name },
            "spec": volume.pv["spec"],
        });
        pv["spec"]["claimRef"] = claim_ref;
        self.api.create("", &pv).await?;
        Ok(())
    }

    /// Creates a pod and, unless the step says otherwise, waits until it is Ready.
    pub async fn create_pod(&self, pod: &Pod) -> Result<()> {
        let mut allowed_nodes = Vec::new();
        for (name, node) in &self.nodes {
            if pod.node.as_ref().is_none_or(|wanted| wanted.value == *name) {
                allowed_nodes.push(node.as_str());
            }
        }

        objects::wait_for_service_account(self.api, &self.namespace).await?;
        let object = manifests::pod(pod, &self.run.options.tools_image, &allowed_nodes);
        self.api.create(&self.namespace, &object).await?;
        if pod.wait == Some(false) {
            return Ok(());
        }

        let id = self.id("Pod", &pod.name);
        wait::until(OBJECT_TIMEOUT, || objects::check_pod_ready(self.api, &id)).await
    }

    /// Creates an object of any kind.
    pub async fn apply(&mut self, object: &Object) -> Result<()> {
        objects::wait_for_service_account(self.api, &self.namespace).await?;
        self.create_and_track(&self.expand_object(object)?).await
    }

    /// Creates an object, and notes it for clean-up to delete.
    pub async fn create_and_track(&mut self, object: &Value) -> Result<()> {
        let created = self.api.create(self.namespace_for(object), object).await?;
        self.created_objects.push(Id::of(&created));
        Ok(())
    }

    /// Returns the namespace that an object names, or else the scenario's.
    fn namespace_for<'o>(&'o self, object: &'o Value) -> &'o str {
        object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.namespace)
    }

    /// Changes a PVC's storage request.
    pub async fn resize(&self, resize: &Resize) -> Result<()> {
        let patch = json!({
            "spec": { "resources": { "requests": { "storage": resize.size.text } } },
        });
        self.api.patch(&self.id(PVC, &resize.claim), &patch).await
    }

    /// Applies a merge patch. A Node outlives the scenario, so clean-up reverts a patch to one.
    pub async fn patch(&mut self, patch: &Patch) -> Result<()> {
        let id = self.resolve_target(patch.target()).await?;
        let changes = self.expand_object(&patch.merge)?;

        if id.kind == "Node" {
            let node = self.api.get(&id).await?;
            self.undo_patches.push(UndoPatch {
                id: id.clone(),
                patch: api::reverse_patch(&node, &changes),
            });
        }
        match &patch.field_manager {
            Some(name) => {
                self.api
                    .as_field_manager(Some(name.clone()))
                    .patch(&id, &changes)
                    .await
            }
            None => self.api.patch(&id, &changes).await,
        }
    }

    /// Deletes an object and, unless the step says otherwise, waits until it is gone.
    pub async fn delete(&self, delete: &Delete) -> Result<()> {
        let id = self.resolve_target(delete.target()).await?;
        let original = self.api.get(&id).await?;
        self.api.delete(&id).await?;
        if delete.wait == Some(false) {
            return Ok(());
        }

        // Compare UIDs, since a controller may at once create another object of the same name.
        let is_gone = || async {
            if let Some(object) = self.api.find(&id).await?
                && object["metadata"]["uid"] == original["metadata"]["uid"]
            {
                let finalizers = Value::from(items(&object, "/metadata/finalizers"));
                bail!("{id} is still there, with finalizers {finalizers}");
            }
            Ok(())
        };
        wait::until(OBJECT_TIMEOUT, is_gone).await
    }

    /// Makes a dry-run request with an agent's credentials, and checks that it is allowed or denied
    /// as the step says. Returns "allowed", or the API server's reason for denying it.
    pub async fn request_as_agent(&self, request: &AsAgent) -> Result<String> {
        let agent_api = self.dry_run_client_of(&self.node(&request.on)).await?;
        let agent_api = agent_api.as_field_manager(request.field_manager.clone());

        let response = if let Some(object) = &request.create {
            let object = self.expand_object(object)?;
            let namespace = self.namespace_for(&object);
            agent_api.create(namespace, &object).await.map(drop)
        } else {
            let id = self.resolve_target(request.target()).await?;
            // The target must exist, or the response would say nothing about the agent's rights.
            self.api.get(&id).await?;
            match &request.merge {
                Some(changes) => {
                    let changes = self.expand_object(changes)?;
                    agent_api
                        .patch_part(&id, request.subresource.as_deref(), &changes)
                        .await
                }
                None => agent_api.delete(&id).await.map(drop),
            }
        };
        let denied = response.is_err();
        let answer = match response {
            Ok(()) => "allowed".into(),
            Err(error) => error.downcast::<StatusError>()?.message,
        };

        let mut mismatches = Mismatches::default();
        if let Some(reason) = &request.denied {
            if !denied || !answer.contains(reason) {
                mismatches.add("request", format!("denied with {reason:?}"), &answer);
            }
        } else if denied {
            mismatches.add("request", "allowed", &answer);
        }
        mismatches.finish()?;
        Ok(answer)
    }

    /// Returns a client that has the token of a node's agent, and whose writes are all dry runs.
    async fn dry_run_client_of(&self, node: &str) -> Result<Api> {
        let pod = agent::pod(self.api, node).await?;
        let pod_uid = text(&pod, "/metadata/uid");
        let script = Script::new(READ_TOKEN).args([&self.settings.kubelet_dir, pod_uid]);
        let token = self.cluster.run(node, script).await?;
        self.api.dry_run_as(&token)
    }
}
