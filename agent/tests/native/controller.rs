//! The Controller service. csi-sanity covers the specification; these cover what is croft's own.

use croft_agent::csi::proto::{
    CapacityRange, CapacityRequest, ControllerExpandRequest, CreateRequest, DeleteRequest, Empty, ListRequest,
    controller_client::ControllerClient, volume_capability::Mode,
};
use tonic::Code;

use crate::{
    csi::{Agent, CSI, connect, publish},
    host::Host,
};

#[tokio::test]
async fn it_is_off_by_default() {
    let host = Host::new();
    let _agent = Agent::start(&host);
    let answer = ControllerClient::new(connect(host.path(CSI)).await).controller_get_capabilities(Empty {}).await;
    assert_eq!(answer.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn it_changes_only_its_own_volumes_and_deletes_none_that_may_have_a_pv() {
    let host = Host::new();
    let pool = host.pool(&["pvc-1"]);
    let _agent = Agent::with(&host, "csiController: true", &[]);
    let mut client = ControllerClient::new(connect(host.path(CSI)).await);
    let range = |mebibytes: i64| Some(CapacityRange { required_bytes: mebibytes << 20, limit_bytes: 0 });
    let create = |name: &str, mebibytes| CreateRequest {
        name: name.into(),
        capacity_range: range(mebibytes),
        volume_capabilities: Vec::from_iter(publish(&host, "", "", Mode::SingleNodeWriter).volume_capability),
        ..CreateRequest::default()
    };
    let own = client.create_volume(create("../any name", 8)).await.unwrap().into_inner().volume.unwrap().volume_id;
    let fits = client.get_capacity(CapacityRequest::default()).await.unwrap().into_inner().available_capacity >> 20;
    for (request, code) in [
        (create("../any name", 16), Code::AlreadyExists),
        (create("large", fits + 1), Code::ResourceExhausted),
        (CreateRequest { volume_content_source: Some(Empty {}), ..create("clone", 8) }, Code::InvalidArgument),
        (CreateRequest { parameters: [("pol".into(), "x".into())].into(), ..create("x", 8) }, Code::InvalidArgument),
    ] {
        assert_eq!(client.create_volume(request).await.unwrap_err().code(), code);
    }
    let first = client.list_volumes(ListRequest { max_entries: 1, ..Default::default() }).await.unwrap().into_inner();
    let rest = ListRequest { max_entries: 1, starting_token: first.next_token };
    let rest = client.list_volumes(rest).await.unwrap().into_inner();
    let listed = first.entries.into_iter().chain(rest.entries).map(|entry| entry.volume.unwrap().volume_id);
    assert_eq!((listed.collect::<Vec<_>>(), rest.next_token), (vec![own.clone(), "pvc-1".into()], String::new()));

    let grow = |id: &str| ControllerExpandRequest { volume_id: id.into(), capacity_range: range(16) };
    assert_eq!(client.controller_expand_volume(grow(&own)).await.unwrap().get_ref().capacity_bytes, 16 << 20);
    assert_eq!(client.controller_expand_volume(grow("pvc-1")).await.unwrap_err().code(), Code::FailedPrecondition);
    let delete = |id: &str| DeleteRequest { volume_id: id.into() };
    assert_eq!(client.delete_volume(delete("pvc-1")).await.unwrap_err().code(), Code::FailedPrecondition);
    // There is no API server to say that it has none.
    assert_eq!(client.delete_volume(delete(&own)).await.unwrap_err().code(), Code::Unavailable);
    pool.adopt(&crate::host::id(&own), "v1").unwrap();
    assert_eq!(client.delete_volume(delete(&own)).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(host.list("pool/volumes"), [own.as_str(), "pvc-1"]);
}
