//! The Controller service. csi-sanity covers the specification; these cover what is croft's own.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{Router, http::Uri, routing::get};
use croft_agent::csi::proto::{
    CapacityRange, CapacityRequest, ControllerExpandRequest, CreateRequest, DeleteRequest, Empty,
    ListRequest, controller_client::ControllerClient, volume_capability::Mode,
};
use serde_json::json;
use tonic::Code;

use crate::{
    csi::{Agent, CSI, connect, publish},
    host::Host,
};

#[tokio::test]
async fn it_is_off_by_default() {
    let host = Host::new();
    let _agent = Agent::start(&host);
    let answer = ControllerClient::new(connect(host.path(CSI)).await)
        .controller_get_capabilities(Empty {})
        .await;
    assert_eq!(answer.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn it_changes_only_its_own_volumes_and_deletes_none_that_may_have_a_pv() {
    let host = Host::new();
    let pool = host.pool(&["pvc-1"]);
    let _agent = Agent::with(&host, "csiController: true", &[]);
    let mut client = ControllerClient::new(connect(host.path(CSI)).await);
    let range = |mebibytes: i64| {
        Some(CapacityRange {
            required_bytes: mebibytes << 20,
            limit_bytes: 0,
        })
    };
    let create = |name: &str, mebibytes| CreateRequest {
        name: name.into(),
        capacity_range: range(mebibytes),
        volume_capabilities: Vec::from_iter(
            publish(&host, "", "", Mode::SingleNodeWriter).volume_capability,
        ),
        ..CreateRequest::default()
    };
    let own = client
        .create_volume(create("../any name", 8))
        .await
        .unwrap()
        .into_inner()
        .volume
        .unwrap()
        .volume_id;
    let fits = client
        .get_capacity(CapacityRequest::default())
        .await
        .unwrap()
        .into_inner()
        .available_capacity
        >> 20;
    for (request, code) in [
        (create("../any name", 16), Code::AlreadyExists),
        (create("large", fits + 1), Code::ResourceExhausted),
        (
            CreateRequest {
                volume_content_source: Some(Empty {}),
                ..create("clone", 8)
            },
            Code::InvalidArgument,
        ),
        (
            CreateRequest {
                parameters: [("pol".into(), "x".into())].into(),
                ..create("x", 8)
            },
            Code::InvalidArgument,
        ),
    ] {
        assert_eq!(
            client.create_volume(request).await.unwrap_err().code(),
            code
        );
    }
    let first = client
        .list_volumes(ListRequest {
            max_entries: 1,
            ..Default::default()
        })
        .await
        .unwrap()
        .into_inner();
    let rest = ListRequest {
        max_entries: 1,
        starting_token: first.next_token,
    };
    let rest = client.list_volumes(rest).await.unwrap().into_inner();
    let listed = first
        .entries
        .into_iter()
        .chain(rest.entries)
        .map(|entry| entry.volume.unwrap().volume_id);
    assert_eq!(
        (listed.collect::<Vec<_>>(), rest.next_token),
        (vec![own.clone(), "pvc-1".into()], String::new())
    );

    let grow = |id: &str| ControllerExpandRequest {
        volume_id: id.into(),
        capacity_range: range(16),
    };
    assert_eq!(
        client
            .controller_expand_volume(grow(&own))
            .await
            .unwrap()
            .get_ref()
            .capacity_bytes,
        16 << 20
    );
    assert_eq!(
        client
            .controller_expand_volume(grow("pvc-1"))
            .await
            .unwrap_err()
            .code(),
        Code::FailedPrecondition
    );
    let delete = |id: &str| DeleteRequest {
        volume_id: id.into(),
    };
    assert_eq!(
        client
            .delete_volume(delete("pvc-1"))
            .await
            .unwrap_err()
            .code(),
        Code::FailedPrecondition
    );
    // There is no API server to say that it has none.
    assert_eq!(
        client.delete_volume(delete(&own)).await.unwrap_err().code(),
        Code::Unavailable
    );
    pool.adopt(&crate::host::id(&own), "v1").unwrap();
    assert_eq!(
        client.delete_volume(delete(&own)).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    assert_eq!(host.list("pool/volumes"), [own.as_str(), "pvc-1"]);
}

#[tokio::test]
async fn it_deletes_its_own_volume_only_once_no_pv_names_it() {
    let host = Host::new();
    host.pool(&["csi-1"]);
    // An API server that knows only a list of PVs, whose second page names the volume.
    let has_pv = Arc::new(AtomicBool::new(true));
    let flag = has_pv.clone();
    let list = async move |uri: Uri| {
        let source = json!({ "driver": "croft.local", "volumeHandle": "csi-1" });
        let pv = flag
            .load(Ordering::Relaxed)
            .then(|| json!({"metadata": {"name": "by-hand"}, "spec": {"csi": source}}));
        match uri
            .query()
            .is_some_and(|query| query.contains("continue=more"))
        {
            false => json!({ "metadata": { "continue": "more" }, "items": [] }).to_string(),
            true => json!({ "metadata": {}, "items": Vec::from_iter(pv) }).to_string(),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cluster = json!({ "name": "c", "cluster": { "server": format!("http://{}", listener.local_addr().unwrap()) } });
    let context = json!({ "name": "c", "context": { "cluster": "c" } });
    let kubeconfig =
        json!({ "current-context": "c", "clusters": [cluster], "contexts": [context] });
    std::fs::write(host.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().route("/api/v1/persistentvolumes", get(list)),
        )
        .into_future(),
    );

    let _agent = Agent::with(&host, "csiController: true", &[]);
    let mut client = ControllerClient::new(connect(host.path(CSI)).await);
    let request = DeleteRequest {
        volume_id: "csi-1".into(),
    };
    let refusal = client.delete_volume(request.clone()).await.unwrap_err();
    assert!(
        refusal.message().contains("the PV by-hand names it"),
        "{refusal}"
    );
    assert_eq!(host.list("pool/volumes"), ["csi-1"]);
    has_pv.store(false, Ordering::Relaxed);
    client.delete_volume(request).await.unwrap();
    assert_eq!(host.list("pool/volumes"), [""; 0]);
}
