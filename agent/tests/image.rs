//! Starts the built container image under Docker, with no privileges, network or cluster, and calls
//! its CSI socket.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use croft_agent::csi::proto::{
    Empty, NodeUnpublishVolumeRequest, identity_client::IdentityClient, node_client::NodeClient,
};
use hyper_util::rt::TokioIo;
use libtest_mimic::{Arguments, Completion, Trial};
use testcontainers::{ContainerAsync, GenericImage, ImageExt, core::Mount, runners::AsyncRunner};
use tokio::{net::UnixStream, runtime::Runtime};
use tonic::transport::{Channel, Endpoint};

/// The image under test, which `just image lab.local/croft:test` builds.
const IMAGE_NAME: &str = "lab.local/croft";
const IMAGE_TAG: &str = "test";

/// How long the agent may take to serve its socket.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// Fills `node_dir` with the directories and the configuration that the agent needs.
fn prepare_node(node_dir: &Path) -> Result<()> {
    for directory in [
        "kubelet/pods",
        "kubelet/plugins",
        "kubelet/plugins_registry",
        "pool",
    ] {
        fs::create_dir_all(node_dir.join(directory))?;
    }

    let config = "{ kubeletDir: /node/kubelet, stateDir: /node/state,
        pools: [{ name: default, type: filesystem, path: /node/pool, enforce: false }] }";
    fs::write(node_dir.join("config.yaml"), config)?;
    Ok(())
}

/// Starts the agent's container, with `node_dir` mounted at `/node`.
async fn start_container(node_dir: &Path) -> Result<ContainerAsync<GenericImage>> {
    let container = GenericImage::new(IMAGE_NAME, IMAGE_TAG)
        .with_cmd(["run", "--config", "/node/config.yaml"])
        .with_env_var("MY_NODE_NAME", "boxed")
        .with_mount(Mount::bind_mount(node_dir.display().to_string(), "/node"))
        .with_host_config_modifier(|config| config.network_mode = Some("none".into()))
        .start()
        .await?;
    Ok(container)
}

/// Opens a gRPC channel to a Unix socket, waiting for the socket to appear.
async fn connect(socket: PathBuf) -> Result<Channel> {
    let connector = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move {
            while !socket.exists() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            UnixStream::connect(socket).await.map(TokioIo::new)
        }
    });

    // tonic requires a URL, which the connector ignores.
    let endpoint = Endpoint::from_static("http://localhost");
    let connecting = endpoint.connect_with_connector(connector);
    Ok(tokio::time::timeout(CONNECT_TIMEOUT, connecting).await??)
}

async fn the_image_serves_csi() -> Result<()> {
    let node_dir = tempfile::tempdir()?;
    prepare_node(node_dir.path())?;
    let container = start_container(node_dir.path()).await?;

    let socket = node_dir.path().join("kubelet/plugins/croft.local/csi.sock");
    let Ok(channel) = connect(socket).await else {
        let mut output = container.stdout_to_vec().await?;
        output.extend(container.stderr_to_vec().await?);
        let output = String::from_utf8_lossy(&output);
        bail!("the CSI socket did not appear:\n{output}");
    };

    let mut identity = IdentityClient::new(channel.clone());
    let plugin = identity.get_plugin_info(Empty {}).await?.into_inner();
    assert_eq!(plugin.name, "croft.local");
    assert_eq!(plugin.vendor_version, env!("CARGO_PKG_VERSION"));

    let mut node = NodeClient::new(channel);
    let node_info = node.node_get_info(Empty {}).await?.into_inner();
    let topology = node_info.accessible_topology.context("no topology")?;
    assert_eq!(topology.segments["topology.croft.local/node"], "boxed");

    let missing_target = NodeUnpublishVolumeRequest {
        volume_id: "pvc-1".into(),
        target_path: "/node/kubelet/pods/gone".into(),
    };
    node.node_unpublish_volume(missing_target).await?;

    container.rm().await?;
    Ok(())
}

fn docker_succeeds(arguments: &[&str]) -> bool {
    let output = Command::new("docker").args(arguments).output();
    output.is_ok_and(|output| output.status.success())
}

/// Runs the test, or reports it as ignored if Docker or the image is missing. The standard test
/// harness cannot decide that at run time.
fn main() -> ExitCode {
    let trial = Trial::ignorable_test("the_image_serves_csi", || {
        if !docker_succeeds(&["info"]) {
            return Ok(Completion::ignored_with("there is no Docker engine"));
        }
        if !docker_succeeds(&["image", "inspect", &format!("{IMAGE_NAME}:{IMAGE_TAG}")]) {
            return Ok(Completion::ignored_with(
                "it needs `just image lab.local/croft:test`",
            ));
        }

        Runtime::new()?
            .block_on(the_image_serves_csi())
            .map_err(|error| format!("{error:#}"))?;
        Ok(Completion::Completed)
    });
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit_code()
}
