//! Gives a cluster the VolumeSnapshot API: its CRDs, and a snapshot controller.
//!
//! No package registry has the real ones, so they are used only if `--snapshot-controller` names
//! them. Otherwise the lab installs CRDs without a schema, and [`stand_in`] plays the controller.

pub mod stand_in;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Child;
use tokio::sync::Mutex;

use crate::api::{Api, Id, SNAPSHOT, SNAPSHOT_CLASS, SNAPSHOT_KINDS, text};
use crate::driver::Driver;
use crate::process::command;
use crate::{agent, wait};

const GROUP: &str = "snapshot.storage.k8s.io";
const CRD: &str = "CustomResourceDefinition";

/// The name of the real controller's program, in its folder.
const PROGRAM: &str = "snapshot-controller";

/// The label that tells the lab's own CRDs from the real ones.
const STAND_IN_LABEL: &str = "lab.croft.local/stand-in";

/// The snapshot API of one run.
pub struct SnapshotApi {
    /// The folder with the real controller and its CRDs.
    real: Option<PathBuf>,
    kubeconfig: PathBuf,
    log: PathBuf,
    /// The real controller, once it runs. The lock is held while the API is changed.
    controller: Mutex<Option<Child>>,
}

/// What a VolumeSnapshot stood for when it was last seen.
#[derive(Clone)]
pub struct Snapshot {
    /// The name of its content.
    pub content: String,
    pub name_in_pool: String,
}

/// Checks the value of `--snapshot-controller`.
pub fn real_folder(path: &str) -> Result<PathBuf, String> {
    let folder = PathBuf::from(path);
    let crds = SNAPSHOT_KINDS.map(|(_, plural)| crd_file(&folder, plural));
    let mut files = crds.into_iter().chain([folder.join(PROGRAM)]);
    match files.find(|file| !file.is_file()) {
        Some(missing) => Err(format!("there is no file {}", missing.display())),
        None => Ok(folder),
    }
}

impl SnapshotApi {
    /// Changes nothing yet. The real controller logs to a file in `log_dir`.
    pub fn new(real: Option<PathBuf>, kubeconfig: PathBuf, log_dir: &Path) -> Self {
        Self {
            real,
            kubeconfig,
            log: log_dir.join("snapshot-controller.log"),
            controller: Mutex::default(),
        }
    }

    /// Returns true if each scenario has to play the controller's part.
    pub fn needs_stand_in(&self) -> bool {
        self.real.is_none()
    }

    /// Installs the CRDs and starts the real controller, unless that is done.
    pub async fn install(&self, api: &Api) -> Result<()> {
        let mut controller = self.controller.lock().await;
        for (kind, plural) in SNAPSHOT_KINDS {
            let existing = api.find(&crd_id(plural)).await?;
            let is_stand_in = |crd: &Value| !crd["metadata"]["labels"][STAND_IN_LABEL].is_null();
            // The real CRDs serve the stand-in too.
            if existing.is_none_or(|crd| is_stand_in(&crd) && self.real.is_some()) {
                *controller = None;
                remove_crd(api, plural).await?;
                api.create("", &self.crd(kind, plural)?).await?;
            }
            wait::until(agent::STARTUP_TIMEOUT, || api.list(kind, "")).await?;
        }

        if controller.is_none() {
            *controller = self
                .real
                .as_deref()
                .map(|real| self.start(real))
                .transpose()?;
        }
        Ok(())
    }

    /// Stops the real controller, and removes the CRDs with all their objects.
    pub async fn remove(&self, api: &Api) -> Result<()> {
        let mut controller = self.controller.lock().await;
        *controller = None;
        for (_, plural) in SNAPSHOT_KINDS {
            remove_crd(api, plural).await?;
        }
        Ok(())
    }

    fn crd(&self, kind: &str, plural: &str) -> Result<Value> {
        let Some(folder) = &self.real else {
            return Ok(stand_in_crd(kind, plural));
        };
        let path = crd_file(folder, plural);
        let read = || anyhow::Ok(serde_saphyr::from_str(&fs::read_to_string(&path)?)?);
        read().with_context(|| format!("reading {}", path.display()))
    }

    fn start(&self, folder: &Path) -> Result<Child> {
        fs::create_dir_all(self.log.parent().expect("the log is in a folder"))?;
        // The default rate limit would have a soak wait for the controller most of the time.
        let arguments = [
            "--kube-api-qps=100",
            "--kube-api-burst=100",
            "--retry-interval-max=5s",
        ];
        let child = command(folder.join(PROGRAM), arguments)
            .arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .stdout(File::create(&self.log)?)
            .stderr(File::options().append(true).open(&self.log)?)
            .kill_on_drop(true)
            .spawn();
        child.context("starting the snapshot controller")
    }
}

/// Waits until the driver has a VolumeSnapshotClass that is its default, and returns that.
pub async fn await_default_class(api: &Api) -> Result<Value> {
    wait::until(agent::STARTUP_TIMEOUT, || default_class(api)).await
}

/// Returns the driver's default VolumeSnapshotClass. Fails unless there is exactly one.
async fn default_class(api: &Api) -> Result<Value> {
    let mut classes = api.list(SNAPSHOT_CLASS, "").await?;
    classes.retain(|class| {
        let annotations = &class["metadata"]["annotations"];
        annotations["snapshot.storage.kubernetes.io/is-default-class"] == "true"
            && class["driver"] == Driver::current().name
    });
    ensure!(
        classes.len() == 1,
        "the driver has {} default VolumeSnapshotClasses",
        classes.len()
    );
    Ok(classes.remove(0))
}

/// Returns the snapshot handle of a content, or an empty string if it has none yet.
pub fn handle_of(content: &Value) -> &str {
    match text(content, "/spec/source/snapshotHandle") {
        "" => text(content, "/status/snapshotHandle"),
        given => given,
    }
}

/// Returns the name that a content's snapshot has in its pool, or will get.
pub fn name_in_pool(content: &Value) -> String {
    match handle_of(content).split_once('@') {
        Some((name, _node)) => name.into(),
        None => format!("snap-{}", text(content, "/metadata/uid")),
    }
}

async fn remove_crd(api: &Api, plural: &str) -> Result<()> {
    let id = crd_id(plural);
    let is_gone = || async {
        ensure!(!api.delete(&id).await?, "{id} is still there");
        Ok(())
    };
    wait::until(agent::STARTUP_TIMEOUT, is_gone).await
}

fn crd_id(plural: &str) -> Id {
    Id::new(CRD, "", &format!("{plural}.{GROUP}"))
}

/// The real CRDs have these names in their project's folder `client/config/crd`.
fn crd_file(folder: &Path, plural: &str) -> PathBuf {
    folder.join(format!("{GROUP}_{plural}.yaml"))
}

fn stand_in_crd(kind: &str, plural: &str) -> Value {
    let any_fields = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let subresources = if kind == SNAPSHOT_CLASS {
        json!({})
    } else {
        json!({ "status": {} })
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": CRD,
        "metadata": {
            "name": crd_id(plural).name,
            "labels": { STAND_IN_LABEL: "true" },
            // The API server demands this of a CRD in one of Kubernetes' own groups.
            "annotations": { "api-approved.kubernetes.io": "unapproved, for tests only" },
        },
        "spec": {
            "group": GROUP,
            "names": { "kind": kind, "plural": plural },
            "scope": if kind == SNAPSHOT { "Namespaced" } else { "Cluster" },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": { "openAPIV3Schema": any_fields },
                "subresources": subresources,
            }],
        },
    })
}
