//! The state file `lab.json`, through which later commands find a running lab.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::cluster::kind::Kind;
use crate::cluster::qemu::Qemu;
use crate::cluster::{Backend, Capability, Cluster, LabOptions};
use crate::image::Kernel;

const STATE_FILE: &str = "lab.json";

/// The content of the state file. A lab outlives the build of the harness that started it, so the
/// serialised names, here and in each backend, must not change.
#[derive(Serialize, Deserialize)]
pub struct SavedLab {
    #[serde(rename = "machines")]
    pub cluster: SavedCluster,
    /// The value of `--kubernetes`: a version, or a directory of programs.
    #[serde(rename = "version")]
    pub kubernetes_version: String,
    #[serde(default)]
    pub kernel: Kernel,
    pub kubectl: PathBuf,
}

/// The state of the backend that runs the lab.
#[derive(Serialize, Deserialize)]
pub enum SavedCluster {
    Qemu(Qemu),
    Kind(Kind),
}

impl SavedLab {
    /// Writes the state file into a lab's directory.
    pub fn write(&self, lab_dir: &Path) -> Result<()> {
        fs::write(lab_dir.join(STATE_FILE), serde_json::to_vec(self)?)?;
        Ok(())
    }
}

/// A lab whose cluster is running.
pub struct RunningLab {
    pub cluster: Arc<dyn Cluster>,
    /// The `kubectl` program of the cluster's version.
    pub kubectl: PathBuf,
    pub(super) kubernetes_version: String,
    pub(super) kernel: Kernel,
    pub(super) backend: Backend,
}

impl RunningLab {
    /// Reads the state file in a lab's directory. Returns `None` if there is no such file, or if
    /// the cluster that it describes has stopped.
    pub(super) fn find(lab_dir: &Path) -> Result<Option<Self>> {
        let Ok(json) = fs::read(lab_dir.join(STATE_FILE)) else {
            return Ok(None);
        };
        let saved: SavedLab = serde_json::from_slice(&json)
            .context("the lab was started by another version: run `just down`")?;

        let (backend, cluster): (Backend, Arc<dyn Cluster>) = match saved.cluster {
            SavedCluster::Qemu(qemu) if qemu.is_running() => (Backend::Qemu, Arc::new(qemu)),
            SavedCluster::Kind(kind) if kind.is_running() => (Backend::Kind, Arc::new(kind)),
            _ => return Ok(None),
        };
        Ok(Some(Self {
            cluster,
            kubectl: saved.kubectl,
            kubernetes_version: saved.kubernetes_version,
            kernel: saved.kernel,
            backend,
        }))
    }

    /// Returns whether the nodes' disks have a write cache that a power cut loses.
    pub fn has_volatile_disks(&self) -> bool {
        self.cluster
            .why_unsupported(Capability::VolatileDisks)
            .is_none()
    }

    /// Fails if the options ask for another backend, node count, version or kernel than this lab has.
    pub fn check_matches(&self, shape: &LabOptions) -> Result<()> {
        let node_count = self.cluster.nodes().len();
        let backend_matches = shape.backend.is_none_or(|wanted| wanted == self.backend);
        let nodes_match = shape
            .nodes
            .is_none_or(|wanted| usize::from(wanted) == node_count);
        let version_matches = shape
            .kubernetes
            .as_ref()
            .is_none_or(|wanted| *wanted == self.kubernetes_version);

        ensure!(
            !(shape.direct_disks && self.has_volatile_disks()),
            "a lab without --direct-disks is running: stop it first with `just down`"
        );

        ensure!(
            shape.kernel.iter().all(|wanted| *wanted == self.kernel),
            "a lab with the kernel {} is running: stop it first with `just down`",
            self.kernel
        );

        let backend = self
            .backend
            .to_possible_value()
            .unwrap_or_else(|| "?".into());
        ensure!(
            backend_matches && nodes_match && version_matches,
            "a {} lab with {node_count} nodes and Kubernetes {} is running: \
             stop it first with `just down`",
            backend.get_name(),
            self.kubernetes_version,
        );
        Ok(())
    }
}
