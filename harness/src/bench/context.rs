//! What the benchmarks of a run share: API clients, a namespace, StorageClasses and pods. This
//! module creates those objects and removes them again.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::Benchmarks;
use super::results::{Figure, Skip};
use super::watch::Watcher;
use crate::agent::Installer;
use crate::api::{self, Api, Id, PV, PVC, items, text};
use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::lab::{Lab, RunningLab};
use crate::objects;
use crate::process::Script;
use crate::wait;

/// The provisioner name in the floor's StorageClass, and the CSI driver name in its PVs.
pub const FLOOR_PROVISIONER: &str = "floor.lab.croft.local";

/// How long a command in a pod may run.
const EXEC_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Access to the nodes and to the agent's installation, which only a lab gives.
pub struct LabAccess {
    pub lab: Lab,
    pub cluster: Arc<dyn Cluster>,
    pub has_volatile_disks: bool,
    /// `None` if the user has installed the driver.
    installer: Option<Installer>,
}

impl LabAccess {
    pub fn new(lab: &Lab, running: &RunningLab, installer: Option<Installer>) -> Self {
        Self {
            lab: lab.clone(),
            cluster: running.cluster.clone(),
            has_volatile_disks: running.has_volatile_disks(),
            installer,
        }
    }

    /// Returns croft's installation, or fails with [`Skip`].
    pub fn installer(&self) -> Result<&Installer> {
        let skip = || Skip("the lab has not installed this driver".into()).into();
        self.installer.as_ref().ok_or_else(skip)
    }
}

/// The state of a benchmark run on one cluster.
pub struct BenchContext<'a> {
    pub options: &'a Benchmarks,
    pub api: Api,
    pub watcher: Watcher,
    /// A separate client for the floor, so that its requests never queue behind PVC creations.
    pub floor_api: Api,
    /// Access to the lab, or `None` on an existing cluster.
    pub lab: Option<LabAccess>,
    /// The node on which every volume is provisioned.
    pub node: String,
    pub namespace: String,
    /// The StorageClass that the user named.
    pub original_class: Value,
    /// The name of the run's copy of that StorageClass. With a copy, no PVC binds to an existing
    /// PV, and no volume is retained after the run.
    pub class: String,
    /// The name of the StorageClass that the floor serves.
    pub floor_class: String,
    /// True while the agent may be serving the spare pool in place of the lab's own.
    pub has_spare_pool: Cell<bool>,
    /// The path of a file that a pod may have created on the node, outside any volume.
    pub host_file_to_delete: Cell<Option<String>>,
    /// The figures that the current benchmark has recorded so far.
    pub figures: RefCell<Vec<Figure>>,
    /// The names of the StorageClasses to delete at the end of the run.
    created_classes: RefCell<Vec<String>>,
    next_name_suffix: Cell<u32>,
}

impl<'a> BenchContext<'a> {
    /// Connects to a cluster to measure the StorageClass and node that `options` name. Creates
    /// nothing until [`Self::set_up`].
    pub async fn connect(
        options: &'a Benchmarks,
        kubeconfig: &Path,
        lab: Option<LabAccess>,
    ) -> Result<Self> {
        let node = options.node.as_deref();
        let mut bench = Self::connect_to_class(options, kubeconfig, options.class(), node).await?;
        bench.lab = lab;
        Ok(bench)
    }

    /// Like [`Self::connect`], for the given StorageClass and node, and with no access to a lab.
    pub async fn connect_to_class(
        options: &'a Benchmarks,
        kubeconfig: &Path,
        class: &str,
        node: Option<&str>,
    ) -> Result<Self> {
        let api = Api::connect(kubeconfig).await?;
        let original_class = api.get(&Id::new("StorageClass", "", class)).await?;
        let dynamic = original_class["provisioner"] != "kubernetes.io/no-provisioner";
        ensure!(dynamic, "the class {class} has no provisioner to measure");

        let node = match node {
            Some(name) => api.get(&Id::new("Node", "", name)).await?,
            None => first_usable_node(&api).await?,
        };
        let namespace = objects::unique_namespace_name("bench");
        Ok(Self {
            options,
            watcher: Watcher::connect(&api)?,
            api,
            floor_api: Api::connect(kubeconfig).await?,
            lab: None,
            node: api::name(&node).into(),
            class: format!("{namespace}-copy"),
            floor_class: format!("{namespace}-floor"),
            namespace,
            original_class,
            has_spare_pool: Cell::new(false),
            host_file_to_delete: Cell::new(None),
            figures: RefCell::default(),
            created_classes: RefCell::default(),
            next_name_suffix: Cell::new(0),
        })
    }

    /// Creates the run's namespace, its copy of the StorageClass, and the floor's StorageClass.
    pub async fn set_up(&self) -> Result<()> {
        let namespace = objects::namespace(&self.namespace);
        self.api.create("", &namespace).await?;

        let class_copy = self.copy_original_class(&json!({}));
        self.create_class(&self.class, class_copy).await?;

        let floor_class = json!({
            "provisioner": FLOOR_PROVISIONER,
            "volumeBindingMode": self.original_class["volumeBindingMode"],
        });
        self.create_class(&self.floor_class, floor_class).await?;

        objects::wait_for_service_account(&self.api, &self.namespace).await
    }

    /// Returns the provisioner of the StorageClass that is being measured.
    pub fn provisioner(&self) -> &str {
        text(&self.original_class, "/provisioner")
    }

    /// Returns how long a wait may last with no progress.
    pub fn timeout(&self) -> Duration {
        self.options.progress_timeout.0
    }

    /// Returns access to the lab, for a benchmark that inspects croft itself and not only the API.
    /// Fails with [`Skip`] for another driver or an existing cluster.
    pub fn require_croft_lab(&self) -> Result<&LabAccess> {
        self.require_lab_of(Driver::croft())
    }

    /// Returns access to the lab, if the StorageClass is this driver's. Otherwise fails with [`Skip`].
    pub fn require_lab_of(&self, driver: &Driver) -> Result<&LabAccess> {
        let class = self.options.class();
        ensure!(
            self.provisioner() == driver.name,
            Skip(format!("the class {class} is not of {}", driver.name))
        );
        match &self.lab {
            Some(access) => Ok(access),
            None => Err(Skip("it needs a lab, and this is an existing cluster".into()).into()),
        }
    }

    /// Adds a figure to the results of the current benchmark.
    pub fn record(&self, figure: Figure) {
        self.figures.borrow_mut().push(figure);
    }

    /// Returns a name that starts with `prefix` and is unique in this run.
    pub fn unique_name(&self, prefix: &str) -> String {
        let suffix = self.next_name_suffix.get();
        self.next_name_suffix.set(suffix + 1);
        format!("{prefix}-{suffix}")
    }

    /// Returns the ID of an object in the run's namespace.
    pub fn id(&self, kind: &str, name: &str) -> Id {
        Id::new(kind, &self.namespace, name)
    }

    /// Creates another copy of the StorageClass, with extra parameters. Returns its name.
    pub async fn create_class_with(&self, extra_parameters: &Value) -> Result<String> {
        let name = self.unique_name(&self.namespace);
        let class = self.copy_original_class(extra_parameters);
        self.create_class(&name, class).await?;

        // The controller manager must see a StorageClass before its first PVC, or that PVC waits
        // for the next resync.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(name)
    }

    /// Returns the user's StorageClass with extra parameters, and without `keepDeletedFor`, which
    /// would keep the data of deleted volumes after the run.
    fn copy_original_class(&self, extra_parameters: &Value) -> Value {
        let mut parameters = self.original_class["parameters"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        parameters.remove("keepDeletedFor");

        let mut class = self.original_class.clone();
        class["parameters"] = parameters.into();
        api::merge(&mut class["parameters"], extra_parameters);
        class
    }

    /// Creates `class` under `name`, with the reclaim policy Delete.
    async fn create_class(&self, name: &str, mut class: Value) -> Result<()> {
        class["metadata"] = json!({
            "name": name,
            "labels": { "app.kubernetes.io/managed-by": "croft-lab" },
        });
        let overrides = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "reclaimPolicy": "Delete",
        });
        api::merge(&mut class, &overrides);

        // Note the name first, so that the class is deleted even if this request is cancelled.
        self.created_classes.borrow_mut().push(name.into());
        self.api.create("", &class).await?;
        Ok(())
    }

    /// Starts a pod, waits until it is Ready, and returns its name. The bound `pvc` is at
    /// `/volume`, as a directory or a device. The node's `host_path`, if given, is at `/host`.
    pub async fn start_pod(&self, pvc: &Value, host_path: Option<&str>) -> Result<String> {
        let name = self.unique_name("pod");
        let pod = self.pod_manifest(&name, pvc, host_path);
        self.api.create(&self.namespace, &pod).await?;

        let id = self.id("Pod", &name);
        wait::until(self.timeout(), || objects::check_pod_ready(&self.api, &id)).await?;
        Ok(name)
    }

    /// Returns the manifest of a pod as [`Self::start_pod`] makes it.
    pub fn pod_manifest(&self, name: &str, pvc: &Value, host_path: Option<&str>) -> Value {
        let mut volumes = vec![json!({
            "name": "volume",
            "persistentVolumeClaim": { "claimName": api::name(pvc) },
        })];
        let mut mounts = Vec::new();
        if let Some(path) = host_path {
            volumes.push(json!({
                "name": "host",
                "hostPath": { "path": path, "type": "Directory" },
            }));
            mounts.push(json!({ "name": "host", "mountPath": "/host" }));
        }

        let mut pod = objects::idle_pod(name, &self.options.tools_image);
        let container = &mut pod["spec"]["containers"][0];
        if pvc["spec"]["volumeMode"] == "Block" {
            container["volumeDevices"] = json!([{ "name": "volume", "devicePath": "/volume" }]);
        } else {
            mounts.push(json!({ "name": "volume", "mountPath": "/volume" }));
        }
        container["volumeMounts"] = mounts.into();
        pod["spec"]["volumes"] = volumes.into();
        pod
    }

    /// Runs a script that must succeed in a pod, and returns its standard output.
    pub async fn exec(&self, pod: &str, script: &Script) -> Result<String> {
        let output = self
            .api
            .exec(&self.namespace, pod, script, EXEC_TIMEOUT)
            .await??;
        output.success()
    }

    /// Deletes every object of a kind in the run's namespace, and waits until all are gone. For
    /// pods, this also waits for their volumes to be unmounted.
    pub async fn delete_all(&self, kind: &str) -> Result<()> {
        let all = ListParams::default();
        self.api
            .delete_all(kind, &self.namespace, all, self.timeout())
            .await
    }

    /// Returns the namespace's Warning events that match all of `field_selectors`, oldest first.
    pub async fn warnings(&self, field_selectors: &[&str]) -> Result<Vec<Value>> {
        let selector = [&["type=Warning"], field_selectors].concat().join(",");
        let params = ListParams::default().fields(&selector);
        let mut events = self.api.select("Event", &self.namespace, params).await?;
        events.sort_by_key(|event| text(event, "/metadata/creationTimestamp").to_owned());
        Ok(events)
    }

    /// Describes the namespace's latest Warning event, which often explains a failure.
    pub async fn last_warning(&self) -> Result<Option<String>> {
        let warnings = self.warnings(&[]).await?;
        Ok(warnings.last().map(|event| {
            let object = text(event, "/involvedObject/name");
            let message = text(event, "/message");
            format!("the run's last warning, on {object}: {message}")
        }))
    }

    /// Deletes the run's pods, its file on the node and its PVCs, and waits for the PVs to go.
    pub async fn delete_pods_and_volumes(&self) -> Result<()> {
        self.delete_all("Pod").await?;

        let host_file = self.host_file_to_delete.take();
        if let Some(access) = &self.lab
            && let Some(path) = host_file
        {
            let script = Script::new(r#"rm -f -- "$1""#).args([path]);
            access.cluster.run(&self.node, script).await?;
        }

        self.delete_all(PVC).await?;
        wait::until(self.timeout(), || self.reclaim_pvs()).await
    }

    /// Fails while the run has any PV. Deletes only the floor's PVs, since the floor is no longer
    /// running: the driver must reclaim its own.
    async fn reclaim_pvs(&self) -> Result<()> {
        let mut remaining = self.api.list(PV, "").await?;
        remaining.retain(|pv| text(pv, "/spec/claimRef/namespace") == self.namespace);

        for pv in &remaining {
            if text(pv, "/spec/csi/driver") == FLOOR_PROVISIONER {
                self.api.delete(&Id::of(pv)).await?;
            }
        }
        if let Some(pv) = remaining.first() {
            bail!("{} is not reclaimed", Id::of(pv));
        }
        Ok(())
    }

    /// Deletes the run's namespace and StorageClasses. Tries all of them even if one fails.
    pub async fn tear_down(&self) -> Result<()> {
        let namespace = &self.namespace;
        let mut ids = vec![Id::new("Namespace", "", namespace)];
        for class in self.created_classes.take() {
            ids.push(Id::new("StorageClass", "", &class));
        }

        let results = join_all(ids.iter().map(|id| self.api.delete(id))).await;
        for result in results {
            result.with_context(|| {
                format!("removing the namespace and classes named {namespace}*")
            })?;
        }
        Ok(())
    }
}

/// Returns the first Node that is Ready and has no taints.
async fn first_usable_node(api: &Api) -> Result<Value> {
    let nodes = api.list("Node", "").await?;
    nodes
        .into_iter()
        .find(|node| api::is_ready(node) && items(node, "/spec/taints").is_empty())
        .context("no untainted node is Ready")
}
