//! Builds the definitions in `images/`, and downloads Kubernetes and Helm. Every result is cached.

pub mod archive;
mod kernel;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::kernel::Kernel;
use crate::cache::Cache;
use crate::digest::Key;
use crate::process::{command, missing_programs, run, run_with_timeout};

/// The image that scenarios' pods run. Every node of a lab has it.
pub const TOOLS_IMAGE: &str = "lab.local/tools:1";
/// The script that imports an image archive on a node, from standard input.
///
/// It first waits for containerd, which answers later than ssh does on a node that has just booted.
/// It syncs afterwards, because containerd does not notice an image that a power cut left half
/// written.
pub const IMPORT_SCRIPT: &str = "until ctr version </dev/null >/dev/null 2>&1; do sleep 0.2; done
    ctr -n k8s.io images import - && sync -f /";
/// The pod sandbox image of a QEMU node.
const PAUSE_IMAGE: &str = "lab.local/pause:1";
const HELM_VERSION: &str = "4.2.0";
/// Long enough to download a Debian root filesystem over a slow line.
const BUILD_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The programs that a directory given as `--kubernetes` must hold.
const KUBERNETES_PROGRAMS: [&str; 5] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kubectl",
];

/// The programs that the build scripts run, each with the Debian package that provides it.
pub const BUILD_PROGRAMS: [(&str, &str); 3] = [
    ("mmdebstrap", "mmdebstrap"),
    ("unshare", "util-linux"),
    ("tar", "tar"),
];

/// A container image in an archive file.
#[derive(Clone)]
pub struct Image {
    /// The image's name and tag.
    pub reference: String,
    pub archive: PathBuf,
}

impl Image {
    /// Loads the image into the host's Docker engine.
    pub async fn load_into_docker(&self) -> Result<()> {
        run(command("docker", ["load", "--input"]).arg(&self.archive)).await?;
        Ok(())
    }
}

/// Builds and downloads what a lab needs, unless the cache has it.
#[derive(Clone)]
pub struct Builder {
    /// The checkout of croft that holds the definitions.
    pub checkout: PathBuf,
    pub cache: Cache,
}

/// Says how to build one container image.
struct ContainerSpec<'a> {
    /// The name of the directory in `images/`.
    definition: &'a str,
    reference: &'a str,
    entrypoint: &'a [&'a str],
    /// A file that the build script takes as an argument, such as the agent's binary.
    input: Option<&'a Path>,
}

impl<'a> ContainerSpec<'a> {
    /// Describes an image with no entrypoint and no input.
    fn new(definition: &'a str, reference: &'a str) -> Self {
        Self {
            definition,
            reference,
            entrypoint: &[],
            input: None,
        }
    }
}

impl Builder {
    /// Returns the directory of the Kubernetes programs of a version. If `version` is the path of
    /// such a directory, nothing is downloaded.
    pub async fn kubernetes(&self, version: &str) -> Result<PathBuf> {
        let is_path = version.contains('/');
        if !is_path {
            let version = version.trim_start_matches('v');
            return self.download("kubernetes", version).await;
        }

        let dir = Path::new(version);
        for program in KUBERNETES_PROGRAMS {
            ensure!(
                dir.join(program).is_file(),
                "the folder {version} has no {program}"
            );
        }
        Ok(fs::canonicalize(dir)?)
    }

    /// Returns the path of the `helm` program.
    pub async fn helm(&self) -> Result<PathBuf> {
        let bin_dir = self.download("helm", HELM_VERSION).await?;
        Ok(bin_dir.join("helm"))
    }

    /// Returns the Debian root filesystem that the other images copy their programs from.
    pub async fn debian_root(&self) -> Result<PathBuf> {
        let entry = self.plain_build("base", "building the Debian root").await?;
        Ok(entry.join("root"))
    }

    /// Returns a tar archive of Docker's programs, to unpack over a QEMU node's root.
    pub async fn docker(&self) -> Result<PathBuf> {
        let entry = self.plain_build("docker", "fetching Docker").await?;
        Ok(entry.join("docker.tar"))
    }

    /// Builds the image of scenarios' pods, under the name `reference`.
    pub async fn tools_image(&self, reference: &str) -> Result<Image> {
        self.container_image(ContainerSpec::new("tools", reference))
            .await
    }

    /// Builds an image that only some scenarios need.
    pub async fn extra(&self, definition: &str) -> Result<Image> {
        let reference = self.content_reference(definition)?;
        self.container_image(ContainerSpec::new(definition, &reference))
            .await
    }

    /// Builds the image that the pods of Kubernetes' storage suites run.
    pub async fn storage_suites_image(&self) -> Result<Image> {
        let definition = "storage-suites";
        let reference = self.content_reference(definition)?;
        let spec = ContainerSpec {
            entrypoint: &["/entrypoint"],
            ..ContainerSpec::new(definition, &reference)
        };
        self.container_image(spec).await
    }

    /// Builds the agent's image. Unless `reference` names it, its tag is the hash of its content.
    pub async fn agent_image(&self, binary: &Path, reference: Option<&str>) -> Result<Image> {
        ensure!(
            binary.is_file(),
            "the agent is not at {}: build it with `just build`",
            binary.display()
        );
        let tag = self.container_key("agent", Some(binary))?.short_hex();
        let default_reference = format!("lab.local/croft:{tag}");

        let spec = ContainerSpec {
            definition: "agent",
            reference: reference.unwrap_or(&default_reference),
            entrypoint: &["/usr/bin/croft"],
            input: Some(binary),
        };
        self.container_image(spec).await
    }

    /// Returns a directory with a QEMU node's `kernel`, `initrd` and `root.img`.
    pub async fn qemu_node_image(&self, kubernetes_dir: &Path, kernel: &Kernel) -> Result<PathBuf> {
        let pause_spec = ContainerSpec {
            entrypoint: &["/bin/sleep", "2147483647"],
            ..ContainerSpec::new("pause", PAUSE_IMAGE)
        };
        let pause = self.container_image(pause_spec).await?.archive;
        let debian_root = self.debian_root().await?;
        let tools = self.tools_image(TOOLS_IMAGE).await?.archive;
        let kubelet = kubernetes_dir.join("kubelet");
        let kernel = self.kernel(kernel).await?;

        // An archive's path holds its cache key, so hashing the path is enough.
        let key = self
            .definition_key("node")?
            .with(pause.as_os_str().as_encoded_bytes())
            .with(tools.as_os_str().as_encoded_bytes())
            .with_contents(&kubelet)?;
        let key = kernel.add_to(key)?;
        let modules = kernel.modules.unwrap_or_default();
        let build = async |out_dir: &Path| {
            let args = [
                &debian_root,
                &kubelet,
                &kernel.vmlinuz,
                &modules,
                out_dir,
                &pause,
                &tools,
            ];
            self.run_build_script("node", args).await
        };
        self.cache
            .get_or_build("node", key, "building the node image", build)
            .await
    }

    /// Returns a directory with the `kind` program and a node image for it, as `rootfs.tar` and
    /// `changes`.
    pub async fn kind_node_image(&self, kubernetes_dir: &Path) -> Result<PathBuf> {
        let key = self
            .definition_key("kind-node")?
            .with_contents(&kubernetes_dir.join("kubelet"))?;
        let build = async |out_dir: &Path| {
            let args = [kubernetes_dir, out_dir];
            self.run_build_script("kind-node", args).await
        };
        self.cache
            .get_or_build("kind-node", key, "building a node image for kind", build)
            .await
    }

    /// Builds a definition whose script takes only its output directory, and returns that.
    async fn plain_build(&self, definition: &str, description: &str) -> Result<PathBuf> {
        let key = self.definition_key(definition)?;
        let build = async |out_dir: &Path| self.run_build_script(definition, [out_dir]).await;
        self.cache
            .get_or_build(definition, key, description, build)
            .await
    }

    /// Fetches a tool with `ci/download`, and returns the directory of its programs.
    async fn download(&self, tool: &str, version: &str) -> Result<PathBuf> {
        let fetch = async |out_dir: &Path| {
            let mut download = command(self.checkout.join("ci/download"), [tool, version]);
            run_with_timeout(download.arg(out_dir), BUILD_TIMEOUT).await?;
            Ok(())
        };
        let description = format!("fetching {tool} {version}");
        let entry = self
            .cache
            .get_or_build(tool, Key::of(version), &description, fetch)
            .await?;
        Ok(entry.join("bin"))
    }

    /// Has a definition's build script fill a root filesystem, and packs that as an image.
    async fn container_image(&self, spec: ContainerSpec<'_>) -> Result<Image> {
        let ContainerSpec {
            definition,
            reference,
            entrypoint,
            input,
        } = spec;
        let debian_root = self.debian_root().await?;

        let build = async |out_dir: &Path| {
            let root = out_dir.join("root");
            fs::create_dir(&root)?;
            let args: &[&Path] = match input {
                Some(input) => &[&debian_root, input, &root],
                None => &[&debian_root, &root],
            };
            self.run_build_script(definition, args).await?;
            archive::pack(&root, reference, entrypoint, &out_dir.join("image.tar"))
        };
        let key = self
            .container_key(definition, input)?
            .with(reference)
            .with(entrypoint.join(" "));
        let description = format!("building {reference}");
        let entry = self
            .cache
            .get_or_build(definition, key, &description, build)
            .await?;

        Ok(Image {
            reference: reference.to_owned(),
            archive: entry.join("image.tar"),
        })
    }

    /// Returns a name for a definition's image, with the hash of the definition as its tag.
    fn content_reference(&self, definition: &str) -> Result<String> {
        let tag = self.container_key(definition, None)?.short_hex();
        Ok(format!("lab.local/{definition}:{tag}"))
    }

    /// Hashes everything that decides the files of a container image.
    fn container_key(&self, definition: &str, input: Option<&Path>) -> Result<Key> {
        let key = self
            .definition_key(definition)?
            .with(self.definition_key("base")?.short_hex())
            .with_contents(&self.definition_path("copy-programs"))?;
        match input {
            Some(input) => key.with_contents(input),
            None => Ok(key),
        }
    }

    /// Hashes the name and the files of a definition.
    fn definition_key(&self, definition: &str) -> Result<Key> {
        Key::of(definition)
            .with_contents(&self.definition_path(definition))
            .context("run this in a checkout of croft, or give --checkout")
    }

    fn definition_path(&self, definition: &str) -> PathBuf {
        self.checkout.join("images").join(definition)
    }

    /// Runs a definition's build script in its own mount and PID namespaces, so that its mounts and
    /// daemons end with it.
    async fn run_build_script(
        &self,
        definition: &str,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<()> {
        let missing = missing_programs(&BUILD_PROGRAMS);
        ensure!(missing.is_empty(), "{}", missing.join("\n"));

        let script = self.definition_path(definition).join("build");
        let mut unshare = command(
            "unshare",
            ["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"],
        );
        unshare.arg(script).args(args);
        run_with_timeout(&mut unshare, BUILD_TIMEOUT).await?;
        Ok(())
    }
}
