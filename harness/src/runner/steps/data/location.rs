//! Finds the file or device that a `write` or `verify` step names, and runs scripts on it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::api::{items, text};
use crate::driver::Driver;
use crate::process::{Output, Script};
use crate::runner::context::ScenarioContext;
use crate::runner::steps::SCRIPT_TIMEOUT;
use crate::runner::written::FileKey;
use crate::runner::written::pattern::{DEVICE_SCRIPTS, FILE_SCRIPTS, Scripts, node_script};
use crate::scenario::value::Name;

/// Stands for the path within a block volume, which has none.
const WHOLE_DEVICE: &str = "the device";

/// A file or a device, and how to reach it.
pub struct Location {
    route: Route,
    /// The path in the pod, or on a node the path within the volume's directory.
    path: String,
    /// Identifies the file by its volume's handle.
    pub key: FileKey,
    /// The name of the PVC that holds the file, if any does.
    pub claim: Option<String>,
}

/// Where the scripts that reach a file are run.
enum Route {
    Pod { name: String },
    Node { name: String, volume_dir: String },
}

impl Location {
    /// Returns the scripts that suit this file or device.
    pub fn scripts(&self) -> Scripts {
        if self.key.path == WHOLE_DEVICE {
            DEVICE_SCRIPTS
        } else {
            FILE_SCRIPTS
        }
    }
}

impl ScenarioContext<'_> {
    /// Runs one of a location's [`Scripts`] on it. `args` are the arguments that follow the path.
    pub async fn run_at(&self, location: &Location, source: &str, args: &[&str]) -> Result<Output> {
        match &location.route {
            Route::Pod { name } => {
                let script = Script::new(source).args([&location.path]).args(args);
                self.run_in_pod(name, &script).await
            }
            Route::Node { name, volume_dir } => {
                let script = Script::new(node_script(source))
                    .args([volume_dir, &location.path])
                    .args(args);
                self.cluster.execute(name, &script, SCRIPT_TIMEOUT).await
            }
        }
    }

    /// Finds `path` in a pod or, if the step names no pod, in a PVC's volume on its node.
    pub async fn locate(
        &self,
        pod: &Option<Name>,
        claim: &Option<Name>,
        path: Option<&str>,
    ) -> Result<Location> {
        if let Some(pod) = pod {
            let path = path.context("no path is given")?;
            return self.locate_in_pod(pod, path).await;
        }
        let claim = claim.as_ref().context("no claim is named")?;
        self.locate_on_node(claim, path).await
    }

    async fn locate_on_node(&self, claim: &str, path: Option<&str>) -> Result<Location> {
        let volume = self.volume_of(claim).await?;
        let layout = &Driver::current().layout;
        let spec = &volume.pv["spec"];
        let static_path = spec["local"]["path"]
            .as_str()
            .or(spec["hostPath"]["path"].as_str());
        let volume_dir = match static_path {
            Some(path) => path.into(),
            None => layout.volume_path(&self.pool_path(&volume)?, volume.handle()),
        };

        let is_block = spec["volumeMode"] == "Block";
        ensure!(
            is_block == path.is_none(),
            "a block claim takes no `path`, and any other needs one"
        );

        // A static block PV's path is the device itself. A pool keeps a block volume in a file.
        let device_path = match (static_path, &layout.block_file) {
            (None, Some(file)) => format!("/{file}"),
            _ => String::new(),
        };
        let file_path = path.map(normalize_path);
        let file_path = file_path.as_deref();
        Ok(Location {
            route: Route::Node {
                name: volume.node()?.into(),
                volume_dir,
            },
            path: file_path.unwrap_or(&device_path).into(),
            key: FileKey::new(volume.handle(), file_path.unwrap_or(WHOLE_DEVICE)),
            claim: Some(claim.into()),
        })
    }

    async fn locate_in_pod(&self, pod_name: &str, path: &str) -> Result<Location> {
        let pod = self.api.get(&self.id("Pod", pod_name)).await?;
        let normalized = normalize_path(path);
        let mut location = Location {
            route: Route::Pod {
                name: pod_name.into(),
            },
            path: path.into(),
            key: FileKey::new(&format!("pod {pod_name}"), &normalized),
            claim: None,
        };

        let in_volume = find_device(&pod, &normalized).or_else(|| find_mount(&pod, &normalized));
        if let Some(in_volume) = in_volume
            && let Some(claim) = claim_of_pod_volume(&pod, in_volume.volume_name)
        {
            let volume = self.volume_of(&claim).await?;
            location.key = FileKey::new(volume.handle(), &in_volume.path);
            location.claim = Some(claim);
        }
        Ok(location)
    }
}

/// A place in one of a pod's volumes.
struct PodVolumePath<'a> {
    /// The volume's name in the pod's `spec.volumes`.
    volume_name: &'a str,
    /// The path within the volume, or [`WHOLE_DEVICE`].
    path: String,
}

/// Finds the block volume that the pod's container has at the normalized `path`.
fn find_device<'a>(pod: &'a Value, path: &str) -> Option<PodVolumePath<'a>> {
    let device = items(pod, "/spec/containers/0/volumeDevices")
        .iter()
        .find(|device| normalize_path(text(device, "/devicePath")) == path)?;

    Some(PodVolumePath {
        volume_name: text(device, "/name"),
        path: WHOLE_DEVICE.into(),
    })
}

/// Finds the innermost mount of the pod's container that holds the normalized `path`.
fn find_mount<'a>(pod: &'a Value, path: &str) -> Option<PodVolumePath<'a>> {
    let mut candidates = Vec::new();
    for mount in items(pod, "/spec/containers/0/volumeMounts") {
        let mount_point = normalize_path(text(mount, "/mountPath"));
        if let Some(rest) = path.strip_prefix(&format!("{mount_point}/")) {
            candidates.push((mount, rest));
        }
    }
    let (mount, rest) = candidates.into_iter().min_by_key(|(_, rest)| rest.len())?;

    Some(PodVolumePath {
        volume_name: text(mount, "/name"),
        path: normalize_path(&format!("{}/{rest}", text(mount, "/subPath"))),
    })
}

/// Returns the name of the PVC behind one of a pod's volumes, if it has one.
fn claim_of_pod_volume(pod: &Value, volume_name: &str) -> Option<String> {
    let volume = items(pod, "/spec/volumes")
        .iter()
        .find(|volume| volume["name"] == volume_name)?;

    if volume.get("ephemeral").is_some() {
        return Some(format!("{}-{volume_name}", text(pod, "/metadata/name")));
    }
    let claim = volume["persistentVolumeClaim"]["claimName"].as_str()?;
    Some(claim.into())
}

/// Returns the path with one slash before each component, and without `.` components.
fn normalize_path(path: &str) -> String {
    path.split('/')
        .filter(|component| !matches!(*component, "" | "."))
        .map(|component| format!("/{component}"))
        .collect()
}
