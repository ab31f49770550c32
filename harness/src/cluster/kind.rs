//! kind nodes under Docker, each with a loop-mounted XFS image for its pool. They share the host's kernel.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Cluster, Fault, Need};
use crate::disk::{self, Disk};
use crate::image::{Builder, Image};
use crate::lab::Shape;
use crate::ledger::{Ledger, Trace};
use crate::process::{Output, Script, command, output, run, run_within};
use crate::{doctor, progress};

/// Allows for pulling the standard node image.
const LONGEST_START: Duration = Duration::from_secs(20 * 60);

/// kind's own node image has none of the programs that read quotas, so they run from the lab's Debian root.
const LEND_TOOLS: &str = r#"libraries=/lab-usr/lib/x86_64-linux-gnu
    for tool in sbin/xfs_quota bin/lsattr; do
        command -v "${tool#*/}" >/dev/null && continue
        printf '#!/bin/sh\nexec %s "$@"\n' "$libraries/ld-linux-x86-64.so.2 --library-path $libraries /lab-usr/$tool" >"/usr/local/bin/${tool#*/}"
        chmod +x "/usr/local/bin/${tool#*/}"
    done"#;

#[derive(Serialize, Deserialize)]
pub struct Kind {
    dir: PathBuf,
    name: String,
    program: PathBuf,
    nodes: u8,
    quotas: bool,
}

impl Kind {
    pub async fn start(
        dir: &Path,
        name: &str,
        shape: &Shape,
        kubernetes: &Path,
        builder: &Builder,
    ) -> Result<Self> {
        let (program, image) = match (shape.kind_image.as_deref(), &shape.kubernetes) {
            (Some("local"), _) => local_image(kubernetes, builder)
                .await
                .map(|(kind, image)| (kind, Some(image)))?,
            _ if !doctor::is_on_path("kind") => bail!("kind is missing: sudo apt-get install kind"),
            (Some(image), _) => ("kind".into(), Some(image.to_owned())),
            (None, version) => (
                "kind".into(),
                version
                    .as_ref()
                    .map(|version| format!("kindest/node:v{version}")),
            ),
        };
        let quotas = disk::host_has_quotas().await?;
        let lab = Self {
            dir: dir.into(),
            name: name.into(),
            program,
            nodes: shape.nodes.unwrap_or(2),
            quotas,
        };
        let ledger = Ledger::new(dir);
        for node in lab.nodes() {
            let (file, pool) = (dir.join(format!("{node}.img")), dir.join(&node));
            Disk::pool().create(&file).await?;
            ledger.record(&node, &Trace::Mount(pool.clone()))?;
            disk::mount_image(&file, &pool, if quotas { "prjquota" } else { "noquota" })?;
        }
        fs::write(
            dir.join("kind.yaml"),
            crate::yaml::to_text(&lab.config(&builder.base().await?)),
        )?;

        // kind's shared network would outlive the cluster. One of the lab's own can go with it.
        ledger.record("network", &Trace::DockerNetwork(name.into()))?;
        run(&mut command("docker", ["network", "create", name])).await?;
        let trace = Trace::KindCluster {
            kind: lab.program.clone(),
            name: name.into(),
            kubeconfig: lab.kubeconfig(),
        };
        ledger.record("cluster", &trace)?;
        let mut create = command(&lab.program, ["create", "cluster", "--name", name]);
        create
            .env("KIND_EXPERIMENTAL_DOCKER_NETWORK", name)
            .args(image.iter().flat_map(|image| ["--image", image]));
        create
            .arg("--config")
            .arg(dir.join("kind.yaml"))
            .arg("--kubeconfig")
            .arg(lab.kubeconfig());
        progress::step(
            &format!("starting {} kind nodes", lab.nodes),
            run_within(&mut create, LONGEST_START),
        )
        .await?;
        lab.load(&builder.tools(crate::image::TOOLS).await?).await?;
        for node in lab.nodes() {
            lab.run(&node, Script::new(LEND_TOOLS)).await?;
        }
        Ok(lab)
    }

    pub fn is_running(&self) -> bool {
        let inspect = [
            "inspect",
            "--format",
            "{{.State.Running}}",
            &format!("{}-control-plane", self.name),
        ];
        std::process::Command::new("docker")
            .args(inspect)
            .output()
            .is_ok_and(|said| said.stdout.starts_with(b"true"))
    }

    fn config(&self, base: &Path) -> Value {
        let node = |node: &String| {
            let (role, kind) = if node == "node1" {
                ("control-plane", "Init")
            } else {
                ("worker", "Join")
            };
            let named = json!({ "kind": format!("{kind}Configuration"), "nodeRegistration": { "name": node, "taints": [] } });
            json!({
                "role": role,
                "kubeadmConfigPatches": [named.to_string()],
                "extraMounts": [
                    { "hostPath": self.dir.join(node), "containerPath": Disk::pool().path },
                    { "hostPath": base.join("usr"), "containerPath": "/lab-usr", "readOnly": true },
                ],
            })
        };
        let kubelet = json!({
            "kind": "KubeletConfiguration",
            "volumeStatsAggPeriod": "5s",
            "syncFrequency": "10s",
            "featureGates": { "KubeletCrashLoopBackOffMax": true },
            "crashLoopBackOff": { "maxContainerRestartPeriod": "1s" },
        });
        json!({
            "kind": "Cluster",
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "networking": { "apiServerAddress": "127.0.0.1" },
            "kubeadmConfigPatches": [kubelet.to_string()],
            "nodes": self.nodes().iter().map(node).collect::<Vec<_>>(),
        })
    }

    /// The name that kind gives a node's container.
    fn container(&self, node: &str) -> Result<String> {
        let position = self.nodes().iter().position(|name| name == node);
        Ok(
            match position.with_context(|| format!("the lab has no node {node}"))? {
                0 => format!("{}-control-plane", self.name),
                1 => format!("{}-worker", self.name),
                worker => format!("{}-worker{worker}", self.name),
            },
        )
    }
}

/// Assembles a node image from packages. Returns the `kind` that goes with it, and the image's name.
async fn local_image(kubernetes: &Path, builder: &Builder) -> Result<(PathBuf, String)> {
    let built = builder.kind_node(kubernetes).await?;
    let image = format!(
        "lab.local/kind-node:{}",
        built.file_name().unwrap_or_default().display()
    );
    if run(&mut command("docker", ["image", "inspect", &image]))
        .await
        .is_err()
    {
        let mut import = command("docker", ["import"]);
        import.args(
            fs::read_to_string(built.join("changes"))?
                .lines()
                .flat_map(|change| ["--change", change]),
        );
        import.arg(built.join("rootfs.tar")).arg(&image);
        progress::step(
            &format!("importing {image}"),
            run_within(&mut import, LONGEST_START),
        )
        .await?;
    }
    Ok((built.join("kind"), image))
}

#[async_trait]
impl Cluster for Kind {
    fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    fn nodes(&self) -> Vec<String> {
        (1..=self.nodes)
            .map(|number| format!("node{number}"))
            .collect()
    }

    fn lacks(&self, need: Need) -> Option<String> {
        match need {
            Need::Quotas if !self.quotas => Some("this machine's kernel has no XFS quotas".into()),
            Need::Machines => {
                Some("kind nodes have no power, disks or network of their own".into())
            }
            Need::Quotas | Need::Control => None,
        }
    }

    async fn execute(&self, node: &str, script: &Script, within: Duration) -> Result<Output> {
        output(&mut self.shell(node, script)?, &[], within).await
    }

    fn shell(&self, node: &str, script: &Script) -> Result<tokio::process::Command> {
        let mut docker = command("docker", ["exec", "--interactive", &self.container(node)?]);
        docker.args(script.argv());
        Ok(docker)
    }

    async fn load(&self, image: &Image) -> Result<()> {
        run(command(
            &self.program,
            ["load", "image-archive", "--name", &self.name],
        )
        .arg(&image.archive))
        .await
        .map(drop)
    }

    async fn inject(&self, node: &str, fault: Fault) -> Result<()> {
        ensure!(
            matches!(fault, Fault::RestartKubelet),
            "kind cannot do this: {fault:?}"
        );
        self.run(node, Script::new("systemctl restart kubelet"))
            .await
            .map(drop)
    }

    async fn set_api(&self, _: bool) -> Result<()> {
        bail!("kind cannot stop its API server")
    }

    async fn logs(&self, node: &str) -> Vec<(&'static str, Result<String>)> {
        let unit = |name| {
            self.run(
                node,
                Script::new(r#"journalctl --no-pager -n 2000 -u "$1""#).args([name]),
            )
        };
        vec![
            ("kubelet", unit("kubelet").await),
            ("containerd", unit("containerd").await),
        ]
    }
}
