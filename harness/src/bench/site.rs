//! A run's place in the cluster: its namespace, classes and pods, and the removal of them all.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::Benchmarks;
use super::results::{Figure, Skip};
use super::watch::Watcher;
use crate::agent::{DRIVER, Installer};
use crate::api::{self, Api, CLAIM, Id, VOLUME, items, text};
use crate::cluster::Cluster;
use crate::lab::Lab;
use crate::process::Script;
use crate::runner::objects;
use crate::wait;

/// The provisioner of the floor's class.
pub const FLOOR: &str = "floor.lab.croft.local";
const LONGEST_COMMAND: Duration = Duration::from_secs(30 * 60);

/// What a lab has and an existing cluster lacks.
pub struct OwnLab {
    pub lab: Lab,
    pub cluster: Arc<dyn Cluster>,
    pub installer: Installer,
}

pub struct Site<'a> {
    pub options: &'a Benchmarks,
    pub api: Api,
    pub watcher: Watcher,
    /// The floor's connection, so that it never waits for the one that makes the claims.
    pub floor_api: Api,
    pub lab: Option<OwnLab>,
    pub node: String,
    pub namespace: String,
    /// The StorageClass that the user named.
    pub original: Value,
    /// The run's copy of it, which no waiting PV has and which retains nothing.
    pub class: String,
    pub floor_class: String,
    pub has_spare_pool: Cell<bool>,
    /// A file that a pod of the run may have made on the node, outside any volume.
    pub pool_file: Cell<Option<String>>,
    /// Those of the benchmark under way.
    pub figures: RefCell<Vec<Figure>>,
    classes: RefCell<Vec<String>>,
    names: Cell<u32>,
}

impl<'a> Site<'a> {
    /// Creates nothing yet.
    pub async fn find(
        options: &'a Benchmarks,
        kubeconfig: &Path,
        lab: Option<OwnLab>,
    ) -> Result<Self> {
        Ok(Self {
            lab,
            ..Self::of(options, kubeconfig, &options.class, options.node.as_deref()).await?
        })
    }

    pub async fn of(
        options: &'a Benchmarks,
        kubeconfig: &Path,
        class: &str,
        node: Option<&str>,
    ) -> Result<Self> {
        let api = Api::connect(kubeconfig).await?;
        let original = api.get(&Id::new("StorageClass", "", class)).await?;
        let dynamic = original["provisioner"] != "kubernetes.io/no-provisioner";
        ensure!(dynamic, "the class {class} has no provisioner to measure");
        let open = |node: &Value| api::is_ready(node) && items(node, "/spec/taints").is_empty();
        let node = match node {
            Some(node) => api.get(&Id::new("Node", "", node)).await?,
            None => api
                .list("Node", "")
                .await?
                .into_iter()
                .find(open)
                .context("no untainted node is Ready")?,
        };
        let namespace = objects::fresh_name("bench");
        Ok(Self {
            options,
            api,
            watcher: Watcher::connect(kubeconfig).await?,
            floor_api: Api::connect(kubeconfig).await?,
            lab: None,
            node: api::name(&node).into(),
            class: format!("{namespace}-copy"),
            floor_class: format!("{namespace}-floor"),
            namespace,
            original,
            has_spare_pool: Cell::new(false),
            pool_file: Cell::new(None),
            figures: RefCell::default(),
            classes: RefCell::default(),
            names: Cell::new(0),
        })
    }

    pub async fn open(&self) -> Result<()> {
        self.api
            .create("", &objects::namespace(&self.namespace))
            .await?;
        self.create_class(&self.class, self.copy(&json!({})))
            .await?;
        let floor = json!({ "provisioner": FLOOR, "volumeBindingMode": self.original["volumeBindingMode"] });
        self.create_class(&self.floor_class, floor).await?;
        objects::await_account(&self.api, &self.namespace).await
    }

    pub fn provisioner(&self) -> &str {
        text(&self.original, "/provisioner")
    }

    pub fn patience(&self) -> Duration {
        self.options.patience.0
    }

    /// The lab, for a benchmark that looks behind the API at croft itself.
    pub fn croft_lab(&self) -> Result<&OwnLab> {
        ensure!(
            self.provisioner() == DRIVER,
            Skip(format!("the class {} is not croft's", self.options.class))
        );
        self.lab
            .as_ref()
            .ok_or_else(|| Skip("it needs a lab, and this is an existing cluster".into()).into())
    }

    pub fn record(&self, figure: Figure) {
        self.figures.borrow_mut().push(figure);
    }

    pub fn fresh_name(&self, stem: &str) -> String {
        format!("{stem}-{}", self.names.replace(self.names.get() + 1))
    }

    pub fn id(&self, kind: &str, name: &str) -> Id {
        Id::new(kind, &self.namespace, name)
    }

    /// Makes another copy of the class, with more parameters, and returns its name.
    pub async fn class_with(&self, parameters: &Value) -> Result<String> {
        let name = self.fresh_name(&self.namespace);
        self.create_class(&name, self.copy(parameters)).await?;
        // The controller manager must have heard of a class before its first claim, or it waits for a resync.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(name)
    }

    fn copy(&self, more: &Value) -> Value {
        let mut parameters = self.original["parameters"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        parameters.remove("keepDeletedFor");
        let mut class = self.original.clone();
        class["parameters"] = parameters.into();
        api::merge(&mut class["parameters"], more);
        class
    }

    async fn create_class(&self, name: &str, mut class: Value) -> Result<()> {
        class["metadata"] =
            json!({ "name": name, "labels": { "app.kubernetes.io/managed-by": "croft-lab" } });
        let fixed = json!({ "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "reclaimPolicy": "Delete" });
        api::merge(&mut class, &fixed);
        self.classes.borrow_mut().push(name.into());
        self.api.create("", &class).await.map(drop)
    }

    /// Starts a pod with a bound claim at `/volume`, as a folder or a device, and a folder of its node at `/host`.
    pub async fn start_pod(&self, claim: &Value, host: Option<&str>) -> Result<String> {
        let name = self.fresh_name("pod");
        let mut pod = objects::idle_pod(&name, &self.options.tools_image);
        let mut volumes = vec![
            json!({ "name": "volume", "persistentVolumeClaim": { "claimName": api::name(claim) } }),
        ];
        volumes.extend(host.map(
            |path| json!({ "name": "host", "hostPath": { "path": path, "type": "Directory" } }),
        ));
        let mut mounts =
            Vec::from_iter(host.map(|_| json!({ "name": "host", "mountPath": "/host" })));
        if claim["spec"]["volumeMode"] == "Block" {
            pod["spec"]["containers"][0]["volumeDevices"] =
                json!([{ "name": "volume", "devicePath": "/volume" }]);
        } else {
            mounts.push(json!({ "name": "volume", "mountPath": "/volume" }));
        }
        pod["spec"]["containers"][0]["volumeMounts"] = mounts.into();
        pod["spec"]["volumes"] = volumes.into();
        self.api.create(&self.namespace, &pod).await?;
        let id = self.id("Pod", &name);
        wait::until(self.patience(), || objects::check_pod_ready(&self.api, &id)).await?;
        Ok(name)
    }

    pub async fn exec(&self, pod: &str, script: &Script) -> Result<String> {
        self.api
            .exec(&self.namespace, pod, script, LONGEST_COMMAND)
            .await??
            .success()
    }

    /// Deletes every object of a kind, and waits until they are gone. A pod that is gone has nothing mounted.
    pub async fn remove_all(&self, kind: &str) -> Result<()> {
        let emptied = || async {
            let left = self.api.list(kind, &self.namespace).await?;
            for object in left
                .iter()
                .filter(|object| object["metadata"]["deletionTimestamp"].is_null())
            {
                self.api.delete(&Id::of(object)).await?;
            }
            ensure!(left.is_empty(), "{} cannot be deleted", Id::of(&left[0]));
            Ok(())
        };
        wait::until(self.patience(), emptied).await
    }

    /// The namespace's Warning events that also match these field selectors, oldest first.
    pub async fn warnings(&self, fields: &[&str]) -> Result<Vec<Value>> {
        let selection =
            ListParams::default().fields(&[&["type=Warning"], fields].concat().join(","));
        let mut events = self.api.select("Event", &self.namespace, selection).await?;
        events.sort_by_key(|event| text(event, "/metadata/creationTimestamp").to_owned());
        Ok(events)
    }

    pub async fn last_warning(&self) -> Result<Option<String>> {
        Ok(self.warnings(&[]).await?.last().map(|event| {
            format!(
                "the run's last warning, on {}: {}",
                text(event, "/involvedObject/name"),
                text(event, "/message")
            )
        }))
    }

    /// Removes the pods and claims, and waits for their volumes to go. Only the floor's PVs are deleted from here.
    pub async fn sweep(&self) -> Result<()> {
        self.remove_all("Pod").await?;
        if let Some((lab, file)) = self.lab.as_ref().zip(self.pool_file.take()) {
            lab.cluster
                .run(&self.node, Script::new(r#"rm -f -- "$1""#).args([file]))
                .await?;
        }
        self.remove_all(CLAIM).await?;
        let reclaimed = || async {
            let mut left = self.api.list(VOLUME, "").await?;
            left.retain(|volume| text(volume, "/spec/claimRef/namespace") == self.namespace);
            for volume in left
                .iter()
                .filter(|volume| text(volume, "/spec/csi/driver") == FLOOR)
            {
                self.api.delete(&Id::of(volume)).await?;
            }
            ensure!(left.is_empty(), "{} is not reclaimed", Id::of(&left[0]));
            Ok(())
        };
        wait::until(self.patience(), reclaimed).await
    }

    pub async fn close(&self) -> Result<()> {
        let mut ids = vec![Id::new("Namespace", "", &self.namespace)];
        ids.extend(
            self.classes
                .take()
                .iter()
                .map(|class| Id::new("StorageClass", "", class)),
        );
        let deleted = futures::future::join_all(ids.iter().map(|id| self.api.delete(id))).await;
        let deleted = deleted
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop));
        deleted.with_context(|| {
            format!(
                "removing the namespace and classes named {}*",
                self.namespace
            )
        })
    }
}
