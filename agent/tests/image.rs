//! Starts the built image under Docker, with no privileges, network or cluster, and talks to its CSI socket.

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use croft_agent::csi::proto::{
    Empty, UnpublishRequest, identity_client::IdentityClient, node_client::NodeClient,
};
use hyper_util::rt::TokioIo;
use libtest_mimic::{Arguments, Completion, Trial};
use testcontainers::{GenericImage, ImageExt, core::Mount, runners::AsyncRunner};
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

/// `just image lab.local/croft:test` builds it.
const IMAGE: (&str, &str) = ("lab.local/croft", "test");

async fn connect(socket: PathBuf) -> Result<Channel> {
    let dial = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move {
            while !socket.exists() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            UnixStream::connect(socket).await.map(TokioIo::new)
        }
    });
    let endpoint = Endpoint::from_static("http://localhost");
    Ok(tokio::time::timeout(
        Duration::from_secs(60),
        endpoint.connect_with_connector(dial),
    )
    .await??)
}

async fn the_image_serves_csi() -> Result<()> {
    let host = tempfile::tempdir()?;
    for folder in [
        "kubelet/pods",
        "kubelet/plugins",
        "kubelet/plugins_registry",
        "pool",
    ] {
        std::fs::create_dir_all(host.path().join(folder))?;
    }
    let config = "{ kubeletDir: /node/kubelet, stateDir: /node/state,
        pools: [{ name: default, type: filesystem, path: /node/pool, enforce: false }] }";
    std::fs::write(host.path().join("config.yaml"), config)?;
    let container = GenericImage::new(IMAGE.0, IMAGE.1)
        .with_cmd(["run", "--config", "/node/config.yaml"])
        .with_env_var("MY_NODE_NAME", "boxed")
        .with_mount(Mount::bind_mount(
            host.path().display().to_string(),
            "/node",
        ))
        .with_host_config_modifier(|host| host.network_mode = Some("none".into()))
        .start()
        .await?;

    let Ok(channel) = connect(host.path().join("kubelet/plugins/croft.local/csi.sock")).await
    else {
        let said = [
            container.stdout_to_vec().await?,
            container.stderr_to_vec().await?,
        ]
        .concat();
        anyhow::bail!(
            "the CSI socket did not appear:\n{}",
            String::from_utf8_lossy(&said)
        );
    };
    let plugin = IdentityClient::new(channel.clone())
        .get_plugin_info(Empty {})
        .await?
        .into_inner();
    assert_eq!(
        (&*plugin.name, &*plugin.vendor_version),
        ("croft.local", env!("CARGO_PKG_VERSION"))
    );
    let mut node = NodeClient::new(channel);
    let topology = node
        .node_get_info(Empty {})
        .await?
        .into_inner()
        .accessible_topology
        .context("no topology")?;
    assert_eq!(topology.segments["topology.croft.local/node"], "boxed");
    let gone = UnpublishRequest {
        volume_id: "pvc-1".into(),
        target_path: "/node/kubelet/pods/gone".into(),
    };
    node.node_unpublish_volume(gone).await?;
    Ok(container.rm().await?)
}

fn main() -> ExitCode {
    let docker = |args: &[&str]| {
        Command::new("docker")
            .args(args)
            .output()
            .is_ok_and(|output| output.status.success())
    };
    let trial = Trial::ignorable_test("the_image_serves_csi", move || {
        if !docker(&["info"]) {
            return Ok(Completion::ignored_with("there is no Docker engine"));
        }
        if !docker(&["image", "inspect", &format!("{}:{}", IMAGE.0, IMAGE.1)]) {
            return Ok(Completion::ignored_with(
                "it needs `just image lab.local/croft:test`",
            ));
        }
        tokio::runtime::Runtime::new()?
            .block_on(the_image_serves_csi())
            .map_err(|error| format!("{error:#}"))?;
        Ok(Completion::Completed)
    });
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit_code()
}
