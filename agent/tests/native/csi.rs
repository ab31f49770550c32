//! Drives the real binary as kubelet would, with no API server.

use std::{fs, os::unix::fs::MetadataExt};

use croft_agent::csi::{
    proto::{
        CapacityRange, Empty, NodeExpandVolumeRequest, NodeGetVolumeStatsRequest,
        NodePublishVolumeRequest, NodeUnpublishVolumeRequest, node_client::NodeClient,
        volume_capability::Mode,
    },
    registration_proto::{self, RegistrationStatus, registration_client::RegistrationClient},
};
use tonic::{Code, transport::Channel};
use uuid::Uuid;

use crate::{
    agent::{
        Agent, CSI_SOCKET, REGISTRATION_SOCKET, connect, http_get, mount_capability, wait_for,
    },
    failure::assert_contains,
    host::{EMPTY, Host, has_quotas, new_xfs_disk},
};

async fn node_client(host: &Host) -> NodeClient<Channel> {
    NodeClient::new(connect(host.path(CSI_SOCKET)).await)
}

async fn registration_client(host: &Host) -> RegistrationClient<Channel> {
    RegistrationClient::new(connect(host.path(REGISTRATION_SOCKET)).await)
}

fn target_path(host: &Host, pod: &str) -> String {
    host.path("kubelet/pods").join(pod).display().to_string()
}

fn publish_request(host: &Host, volume: &str, pod: &str, mode: Mode) -> NodePublishVolumeRequest {
    NodePublishVolumeRequest {
        volume_id: volume.into(),
        target_path: target_path(host, pod),
        volume_capability: Some(mount_capability(mode)),
        ..NodePublishVolumeRequest::default()
    }
}

fn unpublish_request(host: &Host, volume: &str, pod: &str) -> NodeUnpublishVolumeRequest {
    NodeUnpublishVolumeRequest {
        volume_id: volume.into(),
        target_path: target_path(host, pod),
    }
}

fn stats_request(host: &Host, volume: &str, pod: &str) -> NodeGetVolumeStatsRequest {
    NodeGetVolumeStatsRequest {
        volume_id: volume.into(),
        volume_path: target_path(host, pod),
    }
}

/// Waits until `/metrics` contains `line`, and returns that response.
async fn wait_for_metric(host: &Host, line: &str) -> String {
    wait_for(line, async || {
        let page = http_get(host, "/metrics").await;
        page.contains(line).then_some(page)
    })
    .await
}

#[tokio::test]
async fn node_calls_return_the_status_codes_of_the_specification() {
    let host = Host::new();
    host.pool(&["a"]);
    let _agent = Agent::start(&host);
    let mut node = node_client(&host).await;

    check_publish_codes(&host, &mut node).await;
    assert_eq!(host.list("kubelet/pods"), ["one", "two"]);
    check_expand_codes(&host, &mut node).await;
    check_stats_codes(&host, &mut node).await;
}

/// Publishes the volume `a` for the pods `one` and `two`, then sends requests that must fail.
async fn check_publish_codes(host: &Host, node: &mut NodeClient<Channel>) {
    let shared = |volume, pod| publish_request(host, volume, pod, Mode::SingleNodeMultiWriter);
    let read_only = NodePublishVolumeRequest {
        readonly: true,
        ..shared("a", "one")
    };
    let single_writer = publish_request(host, "a", "three", Mode::SingleNodeSingleWriter);
    let multi_node = publish_request(host, "a", "three", Mode::MultiNodeMultiWriter);
    let other_pool = NodePublishVolumeRequest {
        volume_context: [("poolUUID".into(), Uuid::nil().to_string())].into(),
        ..shared("a", "three")
    };
    let no_capability = NodePublishVolumeRequest {
        volume_capability: None,
        ..shared("a", "three")
    };

    for (request, expected) in [
        (shared("a", "one"), Code::Ok),
        (shared("a", "one"), Code::Ok),
        (shared("a", "two"), Code::Ok),
        (read_only, Code::AlreadyExists),
        (single_writer, Code::FailedPrecondition),
        (multi_node, Code::FailedPrecondition),
        (other_pool, Code::FailedPrecondition),
        (no_capability, Code::InvalidArgument),
        (shared("", "three"), Code::InvalidArgument),
        (shared("../records", "three"), Code::InvalidArgument),
        (shared("a", "../../three"), Code::InvalidArgument),
        (shared("b", "three"), Code::NotFound),
    ] {
        let response = node.node_publish_volume(request.clone()).await;
        let code = match &response {
            Ok(_) => Code::Ok,
            Err(status) => status.code(),
        };
        assert_eq!(code, expected, "{request:?}: {response:?}");
    }

    // A target that a reboot has left must get no error that kubelet takes for final.
    let left_over = target_path(host, "rebooted");
    fs::create_dir(&left_over).unwrap();
    for request in [
        shared("b", "rebooted"),
        publish_request(host, "a", "rebooted", Mode::MultiNodeMultiWriter),
    ] {
        let status = node.node_publish_volume(request).await.unwrap_err();
        assert_eq!(status.code(), Code::Aborted, "{status:?}");
    }
    fs::remove_dir(left_over).unwrap();
}

/// Expands the volume `a`, which is published for the pod `one`.
async fn check_expand_codes(host: &Host, node: &mut NodeClient<Channel>) {
    for (required_bytes, limit_bytes, expected) in [
        (16 << 20, 0, Ok(16 << 20)),
        (1, 0, Ok(16 << 20)),
        (1 << 40, 0, Err(Code::OutOfRange)),
        ((17 << 20) + 1, (17 << 20) + 2, Err(Code::OutOfRange)),
        (-1, 0, Err(Code::InvalidArgument)),
    ] {
        let request = NodeExpandVolumeRequest {
            volume_id: "a".into(),
            volume_path: target_path(host, "one"),
            capacity_range: Some(CapacityRange {
                required_bytes,
                limit_bytes,
            }),
        };
        let capacity = match node.node_expand_volume(request).await {
            Ok(response) => Ok(response.get_ref().capacity_bytes),
            Err(status) => Err(status.code()),
        };
        assert_eq!(capacity, expected);
    }
}

/// Asks for the statistics of the volume `a`, which is published for `one` and not for `three`.
async fn check_stats_codes(host: &Host, node: &mut NodeClient<Channel>) {
    let request = stats_request(host, "a", "one");
    let response = node.node_get_volume_stats(request).await;
    if has_quotas() {
        // The volume has been expanded to 16Mi, and its directory is its only inode.
        let usage = response.unwrap().into_inner().usage;
        let figures: Vec<_> = usage.iter().map(|unit| (unit.used, unit.total)).collect();
        assert_eq!(figures, [(0, 16 << 20), (1, 8192)]);
    } else {
        // Without quota counters the volume's usage is unknown, and the whole disk's would mislead.
        assert_eq!(response.unwrap_err().code(), Code::FailedPrecondition);
    }

    let request = stats_request(host, "a", "three");
    let status = node.node_get_volume_stats(request).await.unwrap_err();
    assert_eq!(status.code(), Code::NotFound);
}

#[tokio::test]
async fn mounts_outlive_the_agent_and_unpublishing_needs_no_pool() {
    let host = Host::new();
    host.pool(&["a"]);
    let mut agent = Agent::start(&host);
    let publish = publish_request(&host, "a", "one", Mode::SingleNodeSingleWriter);
    node_client(&host)
        .await
        .node_publish_volume(publish.clone())
        .await
        .unwrap();
    connect(host.path(REGISTRATION_SOCKET)).await;

    assert!(agent.terminate().success());
    assert!(!host.path(REGISTRATION_SOCKET).exists());
    fs::write(host.path("kubelet/pods/one/data"), "").unwrap();
    assert_eq!(host.list("pool/volumes/a"), ["data"]);

    let _agent = Agent::start(&host);
    let mut node = node_client(&host).await;
    host.unmount_disk();
    let unpublish = unpublish_request(&host, "a", "one");
    node.node_unpublish_volume(unpublish).await.unwrap();
    let status = node.node_publish_volume(publish.clone()).await.unwrap_err();
    assert_eq!(status.code(), Code::FailedPrecondition);
    assert_contains(&status, "the disk is missing");
    assert_eq!(host.list("kubelet/pods"), EMPTY);

    host.mount_original_disk();
    node.node_publish_volume(publish).await.unwrap();
    assert_eq!(host.list("kubelet/pods/one"), ["data"]);
}

#[tokio::test]
async fn a_new_pod_finds_the_data_while_the_old_one_is_torn_down() {
    let host = Host::new();
    host.pool(&["a"]);
    fs::write(host.path("pool/volumes/a/marker"), "").unwrap();
    let _agent = Agent::start(&host);
    let mut publisher = node_client(&host).await;
    let mut unpublisher = publisher.clone();

    for pod in 1..=200 {
        let unpublish = unpublish_request(&host, "a", &(pod - 1).to_string());
        let publish = publish_request(&host, "a", &pod.to_string(), Mode::SingleNodeMultiWriter);
        tokio::try_join!(
            unpublisher.node_unpublish_volume(unpublish),
            publisher.node_publish_volume(publish)
        )
        .unwrap();
        assert_eq!(host.list(&format!("kubelet/pods/{pod}")), ["marker"]);
    }
    assert_eq!(host.list("kubelet/pods"), ["200"]);
}

#[tokio::test]
async fn the_condition_of_a_mounted_volume_names_what_was_lost() {
    let host = Host::new();
    host.pool(&["a"]);
    let _agent = Agent::start(&host);
    let mut node = node_client(&host).await;
    for (pod, mode) in [
        ("one", Mode::SingleNodeWriter),
        ("two", Mode::SingleNodeMultiWriter),
    ] {
        let publish = publish_request(&host, "a", pod, mode);
        node.node_publish_volume(publish).await.unwrap();
    }

    let mut stats_client = node.clone();
    let mut assert_abnormal = async |expected: &str| {
        let request = stats_request(&host, "a", "one");
        let response = stats_client.node_get_volume_stats(request).await.unwrap();
        let stats = response.into_inner();
        let condition = stats.volume_condition.unwrap();
        assert!(condition.abnormal, "{condition:?}");
        assert!(condition.message.contains(expected), "{condition:?}");
        assert!(stats.usage.is_empty(), "{condition:?}");
    };

    fs::rename(host.path("pool/volumes/a"), host.path("pool/moved")).unwrap();
    assert_abnormal("the directory of volume a is gone").await;
    let unpublish = unpublish_request(&host, "a", "two");
    node.node_unpublish_volume(unpublish).await.unwrap();
    assert_eq!(host.list("kubelet/pods"), ["one"]);
    fs::rename(host.path("pool/moved"), host.path("pool/volumes/a")).unwrap();

    fs::write(host.path("pool/records/a.json"), r#"{"format": 2}"#).unwrap();
    assert_abnormal("has format 2").await;

    host.unmount_disk();
    assert_abnormal("the disk is missing").await;

    let other_disk = new_xfs_disk(&host.path("other.img"));
    host.mount_disk(&other_disk);
    let other_identity = r#"{"format": 1, "uuid": "00000000-0000-4000-8000-000000000001"}"#;
    fs::write(host.path("pool/pool.json"), other_identity).unwrap();
    assert_abnormal("a different disk is mounted").await;
}

#[tokio::test]
async fn a_crash_point_stops_its_operation_only_with_the_flag() {
    let host = Host::new();
    host.pool(&["a"]);
    // A file with a crash point's name arms that point.
    fs::write(host.path("publish-target-made"), "").unwrap();
    let publish = |pod| publish_request(&host, "a", pod, Mode::SingleNodeMultiWriter);

    let agent = Agent::start(&host);
    node_client(&host)
        .await
        .node_publish_volume(publish("one"))
        .await
        .unwrap();
    drop(agent);

    let arguments = ["--crash-points", host.root.to_str().unwrap()];
    let _agent = Agent::start_with(&host, "logFormat: text", &arguments);
    let mut node = node_client(&host).await;
    let marker = host.path("publish-target-made.reached");
    let reached = async || marker.exists().then_some(());
    tokio::select! {
        response = node.node_publish_volume(publish("two")) => panic!("it went on: {response:?}"),
        () = wait_for("the crash point", reached) => {}
    }

    // Only a target that was mounted shows a new file of the volume.
    fs::write(host.path("pool/volumes/a/data"), "").unwrap();
    assert_eq!(host.list("kubelet/pods/one").len(), 1);
    assert_eq!(host.list("kubelet/pods/two").len(), 0);
}

#[tokio::test]
async fn the_agent_registers_again_after_a_refusal_and_shows_it_in_readiness() {
    let host = Host::new();
    let _agent = Agent::start(&host);
    let mut kubelet = registration_client(&host).await;
    let response = kubelet.get_info(registration_proto::Empty {}).await;
    let plugin = response.unwrap().into_inner();
    assert_eq!(plugin.kind, "CSIPlugin");
    assert_eq!(plugin.name, "croft.local");

    let mut node = NodeClient::new(connect(plugin.endpoint.into()).await);
    let node_info = node.node_get_info(Empty {}).await.unwrap().into_inner();
    let topology = node_info.accessible_topology.unwrap();
    assert_eq!(topology.segments["topology.croft.local/node"], "node1");
    for socket in [CSI_SOCKET, REGISTRATION_SOCKET] {
        let permissions = fs::metadata(host.path(socket)).unwrap().mode() & 0o777;
        assert_eq!(permissions, 0o600);
    }
    let readiness = http_get(&host, "/readyz").await;
    assert!(readiness.contains("registration: kubelet has not registered"));

    let refused = RegistrationStatus {
        registered: false,
        error: "no".into(),
    };
    kubelet.notify_registration_status(refused).await.unwrap();
    wait_for("the refusal", async || {
        let log = fs::read_to_string(host.path("log")).unwrap();
        log.contains("refused the registration: no").then_some(())
    })
    .await;

    let mut kubelet = registration_client(&host).await;
    let accepted = RegistrationStatus {
        registered: true,
        error: String::new(),
    };
    kubelet.notify_registration_status(accepted).await.unwrap();
    let readiness = wait_for("the registration", async || {
        let response = http_get(&host, "/readyz").await;
        let is_registered = !response.contains("registration:");
        is_registered.then_some(response)
    })
    .await;
    assert!(readiness.contains(" 503 "), "{readiness}");
    assert!(
        readiness.contains("provisioner: KUBECONFIG is not set"),
        "{readiness}"
    );
}

#[tokio::test]
async fn metrics_show_unmounted_volumes_failures_and_a_missing_disk() {
    let host = Host::new();
    host.pool(&["a"]);
    let _agent = Agent::start(&host);
    let unknown_volume = publish_request(&host, "b", "one", Mode::SingleNodeMultiWriter);
    node_client(&host)
        .await
        .node_publish_volume(unknown_volume)
        .await
        .unwrap_err();

    let page = wait_for_metric(&host, r#"croft_pool_healthy{pool="default"} 1"#).await;
    for line in [
        concat!(
            r#"croft_volume_limit_bytes{pool="default",volume="a","#,
            r#"namespace="",persistentvolumeclaim=""} 8388608"#
        ),
        r#"croft_pool_promised_bytes{pool="default"} 10485760"#,
        r#"croft_operation_failures_total{operation="publish",reason="not_found"} 1"#,
        r#"croft_operation_duration_seconds_count{operation="publish"} 1"#,
    ] {
        assert!(page.contains(line), "expected {line} in: {page}");
    }
    // Only a filesystem with quotas counts a volume's usage.
    let shows_usage = page.contains("croft_volume_used_bytes{");
    assert_eq!(shows_usage, has_quotas(), "{page}");

    host.unmount_disk();
    let page = wait_for_metric(&host, r#"croft_pool_healthy{pool="default"} 0"#).await;
    assert!(!page.contains("croft_volume_limit_bytes{"));
}
