//! Builds the definitions in `images/` and fetches Kubernetes, each through the cache.

pub mod archive;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cache::Cache;
use crate::digest::Key;
use crate::process::{command, run, run_within};

pub const TOOLS: &str = "lab.local/tools:1";
/// Loads an archive on a node. Synced, because containerd does not notice an image that a power cut left half written.
pub const IMPORT: &str = "ctr -n k8s.io images import - && sync -f /";
const PAUSE: &str = "lab.local/pause:1";
const HELM_VERSION: &str = "4.2.0";
/// Allows for downloading a Debian root over a slow line.
const LONGEST_BUILD: Duration = Duration::from_secs(30 * 60);

/// A container image in a file.
#[derive(Clone)]
pub struct Image {
    pub reference: String,
    pub archive: PathBuf,
}

#[derive(Clone)]
pub struct Builder {
    pub checkout: PathBuf,
    pub cache: Cache,
}

impl Builder {
    /// The folder of Kubernetes programs for a version. A path to such a folder stands for itself.
    pub async fn kubernetes(&self, version: &str) -> Result<PathBuf> {
        if !version.contains('/') {
            return self
                .download("kubernetes", version.trim_start_matches('v'))
                .await;
        }
        for program in [
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kubelet",
            "kubectl",
        ] {
            ensure!(
                Path::new(version).join(program).is_file(),
                "the folder {version} has no {program}"
            );
        }
        Ok(fs::canonicalize(version)?)
    }

    pub async fn helm(&self) -> Result<PathBuf> {
        Ok(self.download("helm", HELM_VERSION).await?.join("helm"))
    }

    async fn download(&self, tool: &str, version: &str) -> Result<PathBuf> {
        let fetch = async |out: &Path| {
            let mut download = command(self.checkout.join("ci/download"), [tool, version]);
            run_within(download.arg(out), LONGEST_BUILD).await.map(drop)
        };
        Ok(self
            .cache
            .entry(
                tool,
                Key::of(version),
                &format!("fetching {tool} {version}"),
                fetch,
            )
            .await?
            .join("bin"))
    }

    /// The Debian root that the other images draw on.
    pub async fn base(&self) -> Result<PathBuf> {
        let build = async |out: &Path| self.script("base", [out]).await;
        Ok(self
            .cache
            .entry("base", self.key("base")?, "building the Debian root", build)
            .await?
            .join("root"))
    }

    pub async fn tools(&self, reference: &str) -> Result<Image> {
        self.container("tools", reference.into(), &[], None).await
    }

    /// An image that only some scenarios need. Its tag is the hash of its definition.
    pub async fn extra(&self, name: &str) -> Result<Image> {
        let tag = self.container_key(name, None)?.short();
        self.container(name, format!("lab.local/{name}:{tag}"), &[], None)
            .await
    }

    /// The agent's image. Unless `reference` names it, its tag is the hash of its content.
    pub async fn agent(&self, binary: &Path, reference: Option<String>) -> Result<Image> {
        ensure!(
            binary.is_file(),
            "the agent is not at {}: build it with `just build`",
            binary.display()
        );
        let tag = self.container_key("agent", Some(binary))?.short();
        let reference = reference.unwrap_or(format!("lab.local/croft:{tag}"));
        self.container("agent", reference, &["/usr/bin/croft"], Some(binary))
            .await
    }

    /// A folder with a QEMU node's `kernel`, `initrd` and `root.img`.
    pub async fn node(&self, kubernetes: &Path) -> Result<PathBuf> {
        let pause = self
            .container("pause", PAUSE.into(), &["/bin/sleep", "2147483647"], None)
            .await?
            .archive;
        let (base, tools, kubelet) = (
            self.base().await?,
            self.tools(TOOLS).await?.archive,
            kubernetes.join("kubelet"),
        );
        let key = self
            .key("node")?
            .and(bytes(&pause))
            .and(bytes(&tools))
            .and_path(&kubelet)?;
        let build = async |out: &Path| {
            self.script("node", [&base, &kubelet, out, &pause, &tools])
                .await
        };
        self.cache
            .entry("node", key, "building the node image", build)
            .await
    }

    /// A folder with the `kind` program and a node image for it, as `rootfs.tar` and `changes`.
    pub async fn kind_node(&self, kubernetes: &Path) -> Result<PathBuf> {
        let key = self
            .key("kind-node")?
            .and_path(&kubernetes.join("kubelet"))?;
        let build = async |out: &Path| self.script("kind-node", [kubernetes, out]).await;
        self.cache
            .entry("kind-node", key, "building a node image for kind", build)
            .await
    }

    async fn container(
        &self,
        name: &str,
        reference: String,
        entry: &[&str],
        input: Option<&Path>,
    ) -> Result<Image> {
        let base = self.base().await?;
        let build = async |out: &Path| {
            let root = out.join("root");
            fs::create_dir(&root)?;
            self.script(
                name,
                [Some(&*base), input, Some(&root)].into_iter().flatten(),
            )
            .await?;
            archive::pack(&root, &reference, entry, &out.join("image.tar"))
        };
        let key = self
            .container_key(name, input)?
            .and(&reference)
            .and(entry.join(" "));
        let archive = self
            .cache
            .entry(name, key, &format!("building {reference}"), build)
            .await?
            .join("image.tar");
        Ok(Image { reference, archive })
    }

    fn container_key(&self, name: &str, input: Option<&Path>) -> Result<Key> {
        let key = self
            .key(name)?
            .and(self.key("base")?.short())
            .and_path(&self.definition("copy-programs"))?;
        input.into_iter().try_fold(key, Key::and_path)
    }

    fn definition(&self, name: &str) -> PathBuf {
        self.checkout.join("images").join(name)
    }

    fn key(&self, name: &str) -> Result<Key> {
        Key::of(name)
            .and_path(&self.definition(name))
            .context("run this in a checkout of croft, or give --checkout")
    }

    /// Runs a definition's build script in namespaces of its own, so that its mounts and daemons end with it.
    async fn script(
        &self,
        name: &str,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<()> {
        let mut build = command(
            "unshare",
            ["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"],
        );
        run_within(
            build.arg(self.definition(name).join("build")).args(args),
            LONGEST_BUILD,
        )
        .await
        .map(drop)
    }
}

impl Image {
    pub async fn load_into_docker(&self) -> Result<()> {
        run(command("docker", ["load", "--input"]).arg(&self.archive))
            .await
            .map(drop)
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
