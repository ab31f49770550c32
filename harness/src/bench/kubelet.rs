//! Stands in for kubelet towards a [`NativeAgent`]: has it publish and unpublish volumes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::mount::{MsFlags, mount};
use serde_json::Value;

use super::native_agent::NativeAgent;
use crate::api::text;
use crate::driver::Driver;
use crate::ledger::HostResource;
use crate::process;

/// The CSI access mode `SINGLE_NODE_WRITER`, as the field `mode` of an `AccessMode`.
const SINGLE_NODE_WRITER: [u8; 2] = [1 << 3, 1];

/// Publishes a bound PVC's volume, and returns its path: a directory, or a device node.
pub async fn publish(agent: &NativeAgent, pvc: &Value) -> Result<PathBuf> {
    let handle = text(pvc, "/spec/volumeName");
    let target = record_target(agent, handle)?;

    let access_type = if pvc["spec"]["volumeMode"] == "Block" {
        1
    } else {
        2
    };
    let capability = [field(access_type, &[]), field(3, &SINGLE_NODE_WRITER)].concat();
    let request = [
        field(1, handle.as_bytes()),
        field(4, target.as_os_str().as_encoded_bytes()),
        field(5, &capability),
    ];
    call(agent, "NodePublishVolume", &request.concat()).await?;
    Ok(target)
}

/// Undoes [`publish`].
pub async fn unpublish(agent: &NativeAgent, pvc: &Value, target: &Path) -> Result<()> {
    let request = [
        field(1, text(pvc, "/spec/volumeName").as_bytes()),
        field(2, target.as_os_str().as_encoded_bytes()),
    ];
    call(agent, "NodeUnpublishVolume", &request.concat()).await
}

/// Mounts a PVC's volume where kubelet would for the pod with this UID, and returns that path.
pub fn mount_for_pod(agent: &NativeAgent, pvc: &Value, pod_uid: &str) -> Result<PathBuf> {
    let target = record_target(agent, pod_uid)?;
    fs::create_dir_all(&target)?;
    let source = agent.directory_of(pvc);
    mount(
        Some(&source),
        &target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )?;
    Ok(target)
}

/// Undoes [`mount_for_pod`].
pub async fn unmount_for_pod(agent: &NativeAgent, pod_uid: &str) -> Result<()> {
    agent.ledger().undo(pod_uid).await
}

/// Returns a path in kubelet's directory of pods, and has clean-up unmount it.
fn record_target(agent: &NativeAgent, name: &str) -> Result<PathBuf> {
    let pods = agent.path("kubelet/pods");
    fs::create_dir_all(&pods)?;
    let target = pods.join(name);
    agent
        .ledger()
        .record(name, &HostResource::Mount(target.clone()))?;
    Ok(target)
}

/// Encodes a protobuf field that is a string or a message.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    const LENGTH_DELIMITED: u8 = 2;
    let mut bytes = vec![number << 3 | LENGTH_DELIMITED];
    let mut length = content.len();
    while length >= 0x80 {
        bytes.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    bytes.push(length.to_le_bytes()[0]);
    bytes.extend(content);
    bytes
}

/// Makes a gRPC call to the agent's CSI Node service.
async fn call(agent: &NativeAgent, method: &str, message: &[u8]) -> Result<()> {
    const UNCOMPRESSED: [u8; 1] = [0];
    let length = u32::try_from(message.len())?.to_be_bytes();
    let body = agent.path("request");
    fs::write(&body, [&UNCOMPRESSED[..], &length, message].concat())?;

    let socket = agent
        .path("kubelet")
        .join(&Driver::croft().node_plugin.socket);
    let options = "--silent --show-error --http2-prior-knowledge --noproxy * --dump-header - \
                   --output /dev/null --header Content-Type:application/grpc --request POST";
    let mut curl = process::command("curl", options.split_whitespace());
    curl.arg("--unix-socket").arg(socket);
    curl.arg("--upload-file").arg(body);
    curl.arg(format!("http://localhost/csi.v1.Node/{method}"));

    let headers = process::run(&mut curl).await?;
    ensure!(headers.contains("grpc-status: 0"), "{method}: {headers}");
    Ok(())
}
