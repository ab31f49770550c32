//! The CSI Controller service. csi-sanity covers the specification, and these tests cover the rules
//! that croft adds.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, http::Uri, routing::get};
use croft_agent::csi::proto::{
    CapacityRange, ControllerExpandVolumeRequest, CreateVolumeRequest, DeleteVolumeRequest, Empty,
    GetCapacityRequest, ListVolumesRequest, ListVolumesResponse,
    controller_client::ControllerClient, volume_capability::Mode,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonic::{Code, Status, transport::Channel};

use crate::{
    agent::{Agent, CSI_SOCKET, connect, mount_capability},
    failure::assert_contains,
    host::{EMPTY, Host, id},
};

type Client = ControllerClient<Channel>;

async fn controller_client(host: &Host) -> Client {
    ControllerClient::new(connect(host.path(CSI_SOCKET)).await)
}

fn at_least(mebibytes: i64) -> CapacityRange {
    CapacityRange {
        required_bytes: mebibytes << 20,
        limit_bytes: 0,
    }
}

fn create_request(name: &str, mebibytes: i64) -> CreateVolumeRequest {
    CreateVolumeRequest {
        name: name.into(),
        capacity_range: Some(at_least(mebibytes)),
        volume_capabilities: vec![mount_capability(Mode::SingleNodeWriter)],
        ..CreateVolumeRequest::default()
    }
}

/// Lists a page of at most one volume.
async fn list_page(client: &mut Client, starting_token: &str) -> ListVolumesResponse {
    let request = ListVolumesRequest {
        max_entries: 1,
        starting_token: starting_token.into(),
    };
    client.list_volumes(request).await.unwrap().into_inner()
}

/// Expands a volume, and returns its new capacity in bytes.
async fn expand(client: &mut Client, volume_id: &str, mebibytes: i64) -> Result<i64, Status> {
    let request = ControllerExpandVolumeRequest {
        volume_id: volume_id.into(),
        capacity_range: Some(at_least(mebibytes)),
    };
    let response = client.controller_expand_volume(request).await?;
    Ok(response.get_ref().capacity_bytes)
}

async fn delete(client: &mut Client, volume_id: &str) -> Result<(), Status> {
    let request = DeleteVolumeRequest {
        volume_id: volume_id.into(),
    };
    client.delete_volume(request).await?;
    Ok(())
}

/// Starts an API server that only lists PVs, and writes the host's kubeconfig for it. The list's
/// first page is empty, and its second holds `pv` while `pv_exists` is true.
async fn start_api_server(host: &Host, pv: Value, pv_exists: Arc<AtomicBool>) {
    let list_pvs = async move |uri: Uri| {
        let query = uri.query().unwrap_or_default();
        let page = if !query.contains("continue=more") {
            json!({ "metadata": { "continue": "more" }, "items": [] })
        } else if pv_exists.load(Ordering::Relaxed) {
            json!({ "metadata": {}, "items": [pv] })
        } else {
            json!({ "metadata": {}, "items": [] })
        };
        page.to_string()
    };

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    // Without a CA of its own, the client loads the system's, and a lab node has none.
    let cluster = json!({ "server": server, "certificate-authority-data": "" });
    let kubeconfig = json!({
        "current-context": "c",
        "clusters": [{ "name": "c", "cluster": cluster }],
        "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
    });
    fs::write(host.path("kubeconfig"), kubeconfig.to_string()).unwrap();

    let router = Router::new().route("/api/v1/persistentvolumes", get(list_pvs));
    tokio::spawn(axum::serve(listener, router).into_future());
}

#[tokio::test]
async fn the_controller_service_is_off_by_default() {
    let host = Host::new();
    let _agent = Agent::start(&host);
    let mut client = controller_client(&host).await;

    let response = client.controller_get_capabilities(Empty {}).await;
    assert_eq!(response.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn the_controller_changes_only_its_own_volumes_and_deletes_none_that_may_have_a_pv() {
    let host = Host::new();
    let pool = host.pool(&["pvc-1"]);
    let _agent = Agent::start_with(&host, "csiController: true", &[]);
    let mut client = controller_client(&host).await;

    let created = client.create_volume(create_request("../any name", 8)).await;
    let own_volume = created.unwrap().into_inner().volume.unwrap().volume_id;
    let capacity = client.get_capacity(GetCapacityRequest::default()).await;
    let available_mebibytes = capacity.unwrap().into_inner().available_capacity >> 20;

    let too_large = create_request("large", available_mebibytes + 1);
    let with_source = CreateVolumeRequest {
        volume_content_source: Some(Empty {}),
        ..create_request("clone", 8)
    };
    let unknown_parameter = CreateVolumeRequest {
        parameters: [("pol".into(), "x".into())].into(),
        ..create_request("x", 8)
    };
    for (request, expected) in [
        (create_request("../any name", 16), Code::AlreadyExists),
        (too_large, Code::ResourceExhausted),
        (with_source, Code::InvalidArgument),
        (unknown_parameter, Code::InvalidArgument),
    ] {
        let status = client.create_volume(request).await.unwrap_err();
        assert_eq!(status.code(), expected);
    }

    let first_page = list_page(&mut client, "").await;
    let second_page = list_page(&mut client, &first_page.next_token).await;
    let listed: Vec<_> = first_page
        .entries
        .into_iter()
        .chain(second_page.entries)
        .map(|entry| entry.volume.unwrap().volume_id)
        .collect();
    assert_eq!(listed, [own_volume.as_str(), "pvc-1"]);
    assert_eq!(second_page.next_token, "");

    let expanded = expand(&mut client, &own_volume, 16).await.unwrap();
    assert_eq!(expanded, 16 << 20);
    let status = expand(&mut client, "pvc-1", 16).await.unwrap_err();
    assert_eq!(status.code(), Code::FailedPrecondition);
    let status = delete(&mut client, "pvc-1").await.unwrap_err();
    assert_eq!(status.code(), Code::FailedPrecondition);

    // There is no API server to confirm that the volume has no PV.
    let status = delete(&mut client, &own_volume).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);

    pool.adopt(&id(&own_volume), "v1").unwrap();
    let status = delete(&mut client, &own_volume).await.unwrap_err();
    assert_eq!(status.code(), Code::FailedPrecondition);
    assert_eq!(host.list("pool/volumes"), [own_volume.as_str(), "pvc-1"]);
}

#[tokio::test]
async fn the_controller_deletes_its_own_volume_only_once_no_pv_names_it() {
    let host = Host::new();
    host.pool(&["csi-1"]);
    let pv = json!({
        "metadata": { "name": "by-hand" },
        "spec": { "csi": { "driver": "croft.local", "volumeHandle": "csi-1" } },
    });
    let pv_exists = Arc::new(AtomicBool::new(true));
    start_api_server(&host, pv, pv_exists.clone()).await;
    let _agent = Agent::start_with(&host, "csiController: true", &[]);
    let mut client = controller_client(&host).await;

    let status = delete(&mut client, "csi-1").await.unwrap_err();
    assert_eq!(status.code(), Code::FailedPrecondition);
    assert_contains(&status, "the PV by-hand names it");
    assert_eq!(host.list("pool/volumes"), ["csi-1"]);

    pv_exists.store(false, Ordering::Relaxed);
    delete(&mut client, "csi-1").await.unwrap();
    assert_eq!(host.list("pool/volumes"), EMPTY);
}
