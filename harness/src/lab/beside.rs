//! What can run beside a lab's cluster: a second control plane, and a standalone machine.
//! [`Lab::down`] removes both.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Lab, create_private_dir, tear_down};
use crate::cluster::LabOptions;
use crate::cluster::qemu::Qemu;

impl Lab {
    /// Returns the directory of the second control plane, which benchmarks use.
    pub fn bench_cluster_dir(&self) -> PathBuf {
        self.dir.join("annex")
    }

    /// Starts a control plane with no nodes. Any earlier one is removed first. Its version is that
    /// of the running lab, or else that of `shape`.
    pub async fn start_bench_cluster(&self, shape: &LabOptions) -> Result<Qemu> {
        self.remove_bench_cluster().await?;
        let kubernetes_dir = match self.find()? {
            Some(running) => self.builder.kubernetes(&running.kubernetes_version).await?,
            None => self.kubernetes_dir(shape).await?,
        };

        let dir = self.bench_cluster_dir();
        create_private_dir(&dir)?;
        let name = format!("{}-annex", self.name);
        let no_nodes = LabOptions {
            nodes: Some(0),
            ..LabOptions::default()
        };
        Qemu::start(&dir, &name, &no_nodes, &kubernetes_dir, &self.builder).await
    }

    /// Stops and removes the second control plane, if there is one.
    pub async fn remove_bench_cluster(&self) -> Result<()> {
        tear_down(&self.bench_cluster_dir()).await
    }

    /// Removes any standalone machine, and returns an empty directory for the next one.
    pub async fn new_standalone_dir(&self) -> Result<PathBuf> {
        self.remove_standalone_machine().await?;
        create_private_dir(&self.standalone_dir())?;
        Ok(self.standalone_dir())
    }

    /// Boots a machine that belongs to no cluster, with the disk image `payload` as `/dev/vdc`.
    pub async fn start_standalone_machine(
        &self,
        shape: &LabOptions,
        payload: &Path,
    ) -> Result<Qemu> {
        let dir = self.standalone_dir();
        let name = format!("{}-standalone", self.name);
        let kubernetes_dir = self.kubernetes_dir(shape).await?;
        Qemu::start_standalone(&dir, &name, shape, &kubernetes_dir, &self.builder, payload).await
    }

    /// Stops and removes the standalone machine, if there is one.
    pub async fn remove_standalone_machine(&self) -> Result<()> {
        tear_down(&self.standalone_dir()).await
    }

    fn standalone_dir(&self) -> PathBuf {
        self.dir.join("standalone")
    }
}
