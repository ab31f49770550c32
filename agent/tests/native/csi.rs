//! The real binary, with no API server, as kubelet would drive it.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{Child, Command},
    time::Duration,
};

use croft_agent::csi::{
    proto::{
        CapacityRange, Empty, ExpandRequest, PublishRequest, StatsRequest, UnpublishRequest,
        VolumeCapability,
        node_client::NodeClient,
        volume_capability::{AccessMode, AccessType, Mode, Mount},
    },
    registration_proto::{self, Outcome, registration_client::RegistrationClient},
};
use hyper_util::rt::TokioIo;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::net::UnixStream;
use tonic::{
    Code,
    transport::{Channel, Endpoint},
};

use crate::host::{Host, disk};

pub const CSI: &str = "kubelet/plugins/croft.local/csi.sock";
const REGISTRATION: &str = "kubelet/plugins_registry/croft.local@reg.sock";

pub struct Agent(Child);

impl Agent {
    pub fn start(host: &Host) -> Self {
        Self::with(host, "logFormat: text", &[])
    }

    /// It finds no cluster, unless the test has written a `kubeconfig`.
    pub fn with(host: &Host, setting: &str, arguments: &[&str]) -> Self {
        fs::write(
            host.path("config.yaml"),
            host.config(false)
                .replacen('{', &format!("{{{setting}, "), 1),
        )
        .unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_croft"));
        command
            .env_clear()
            .env("MY_NODE_NAME", "node1")
            .args(["run", "--config"])
            .arg(host.path("config.yaml"));
        command.envs(
            Some(host.path("kubeconfig"))
                .filter(|path| path.exists())
                .map(|path| ("KUBECONFIG", path)),
        );
        Self(
            command
                .args(arguments)
                .stdout(File::create(host.path("log")).unwrap())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

pub async fn eventually<T>(what: &str, attempt: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(value) = attempt().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("gave up waiting for {what}");
}

pub async fn connect(path: PathBuf) -> Channel {
    eventually("the socket", async || {
        let path = path.clone();
        let dial = tower::service_fn(move |_| {
            let path = path.clone();
            async move { UnixStream::connect(path).await.map(TokioIo::new) }
        });
        Endpoint::from_static("http://localhost")
            .connect_with_connector(dial)
            .await
            .ok()
    })
    .await
}

async fn readiness(host: &Host) -> String {
    get(host, "/readyz").await
}

async fn get(host: &Host, path: &str) -> String {
    let logged = async || {
        Some(
            fs::read_to_string(host.path("log"))
                .ok()?
                .split_once("address=")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    let mut stream = TcpStream::connect(eventually("the health address", logged).await).unwrap();
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn pod_path(host: &Host, pod: &str) -> String {
    host.path("kubelet/pods").join(pod).display().to_string()
}

pub fn publish(host: &Host, volume: &str, pod: &str, mode: Mode) -> PublishRequest {
    let capability = VolumeCapability {
        access_type: Some(AccessType::Mount(Mount::default())),
        access_mode: Some(AccessMode { mode: mode.into() }),
    };
    let (volume_id, target_path) = (volume.into(), pod_path(host, pod));
    PublishRequest {
        volume_id,
        target_path,
        volume_capability: Some(capability),
        ..PublishRequest::default()
    }
}

#[tokio::test]
async fn answers_with_the_codes_of_the_specification() {
    let host = Host::new();
    host.pool(&["a"]);
    let _agent = Agent::start(&host);
    let mut node = NodeClient::new(connect(host.path(CSI)).await);
    let shared = |volume, pod| publish(&host, volume, pod, Mode::SingleNodeMultiWriter);
    let other_pool = [("poolUUID".into(), uuid::Uuid::nil().to_string())].into();
    for (request, code) in [
        (shared("a", "one"), Code::Ok),
        (shared("a", "one"), Code::Ok),
        (shared("a", "two"), Code::Ok),
        (
            PublishRequest {
                readonly: true,
                ..shared("a", "one")
            },
            Code::AlreadyExists,
        ),
        (
            publish(&host, "a", "three", Mode::SingleNodeSingleWriter),
            Code::FailedPrecondition,
        ),
        (
            publish(&host, "a", "three", Mode::MultiNodeMultiWriter),
            Code::FailedPrecondition,
        ),
        (
            PublishRequest {
                volume_context: other_pool,
                ..shared("a", "three")
            },
            Code::FailedPrecondition,
        ),
        (
            PublishRequest {
                volume_capability: None,
                ..shared("a", "three")
            },
            Code::InvalidArgument,
        ),
        (shared("", "three"), Code::InvalidArgument),
        (shared("../records", "three"), Code::InvalidArgument),
        (shared("a", "../../three"), Code::InvalidArgument),
        (shared("b", "three"), Code::NotFound),
    ] {
        let answer = node.node_publish_volume(request.clone()).await;
        assert_eq!(
            answer
                .as_ref()
                .map_or_else(tonic::Status::code, |_| Code::Ok),
            code,
            "{request:?}: {answer:?}"
        );
    }
    assert_eq!(host.list("kubelet/pods"), ["one", "two"]);

    for (required_bytes, limit_bytes, expected) in [
        (16 << 20, 0, Ok(16 << 20)),
        (1, 0, Ok(16 << 20)),
        (1 << 40, 0, Err(Code::OutOfRange)),
        ((17 << 20) + 1, (17 << 20) + 2, Err(Code::OutOfRange)),
        (-1, 0, Err(Code::InvalidArgument)),
    ] {
        let capacity_range = Some(CapacityRange {
            required_bytes,
            limit_bytes,
        });
        let request = ExpandRequest {
            volume_id: "a".into(),
            volume_path: pod_path(&host, "one"),
            capacity_range,
        };
        let answer = node.node_expand_volume(request).await;
        assert_eq!(
            answer
                .map(|answer| answer.get_ref().capacity_bytes)
                .map_err(|status| status.code()),
            expected
        );
    }
    // Without counters there is no true figure, and the whole disk's would be a false one.
    for (pod, code) in [("one", Code::FailedPrecondition), ("three", Code::NotFound)] {
        let request = StatsRequest {
            volume_id: "a".into(),
            volume_path: pod_path(&host, pod),
        };
        assert_eq!(
            node.node_get_volume_stats(request)
                .await
                .unwrap_err()
                .code(),
            code
        );
    }
}

#[tokio::test]
async fn mounts_outlive_the_agent_and_come_off_without_the_pool() {
    let host = Host::new();
    host.pool(&["a"]);
    let mut agent = Agent::start(&host);
    let request = publish(&host, "a", "one", Mode::SingleNodeSingleWriter);
    NodeClient::new(connect(host.path(CSI)).await)
        .node_publish_volume(request.clone())
        .await
        .unwrap();
    connect(host.path(REGISTRATION)).await;
    kill(
        Pid::from_raw(agent.0.id().try_into().unwrap()),
        Signal::SIGTERM,
    )
    .unwrap();
    assert!(agent.0.wait().unwrap().success());
    assert!(!host.path(REGISTRATION).exists());
    fs::write(host.path("kubelet/pods/one/data"), "").unwrap();
    assert_eq!(host.list("pool/volumes/a"), ["data"]);

    let _agent = Agent::start(&host);
    let mut node = NodeClient::new(connect(host.path(CSI)).await);
    host.unplug();
    let unpublish = UnpublishRequest {
        volume_id: "a".into(),
        target_path: pod_path(&host, "one"),
    };
    node.node_unpublish_volume(unpublish).await.unwrap();
    assert!(
        node.node_publish_volume(request.clone())
            .await
            .unwrap_err()
            .message()
            .contains("the disk is missing")
    );
    assert_eq!(host.list("kubelet/pods"), [""; 0]);
    host.replug();
    node.node_publish_volume(request).await.unwrap();
    assert_eq!(host.list("kubelet/pods/one"), ["data"]);
}

#[tokio::test]
async fn a_new_pod_finds_the_data_while_the_old_one_is_torn_down() {
    let host = Host::new();
    host.pool(&["a"]);
    fs::write(host.path("pool/volumes/a/marker"), "").unwrap();
    let _agent = Agent::start(&host);
    let mut node = NodeClient::new(connect(host.path(CSI)).await);
    let mut other = node.clone();
    for pod in 1..=200 {
        let old = UnpublishRequest {
            volume_id: "a".into(),
            target_path: pod_path(&host, &(pod - 1).to_string()),
        };
        let new = publish(&host, "a", &pod.to_string(), Mode::SingleNodeMultiWriter);
        tokio::try_join!(
            other.node_unpublish_volume(old),
            node.node_publish_volume(new)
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
    let mut node = NodeClient::new(connect(host.path(CSI)).await);
    node.node_publish_volume(publish(&host, "a", "one", Mode::SingleNodeWriter))
        .await
        .unwrap();
    node.node_publish_volume(publish(&host, "a", "two", Mode::SingleNodeMultiWriter))
        .await
        .unwrap();
    let mut other = node.clone();
    let mut is_abnormal = async |words: &str| {
        let request = StatsRequest {
            volume_id: "a".into(),
            volume_path: pod_path(&host, "one"),
        };
        let stats = node
            .node_get_volume_stats(request)
            .await
            .unwrap()
            .into_inner();
        let condition = stats.volume_condition.unwrap();
        assert!(
            condition.abnormal && condition.message.contains(words) && stats.usage.is_empty(),
            "{condition:?}"
        );
    };
    fs::rename(host.path("pool/volumes/a"), host.path("pool/moved")).unwrap();
    is_abnormal("the directory of volume a is gone").await;
    other
        .node_unpublish_volume(UnpublishRequest {
            volume_id: "a".into(),
            target_path: pod_path(&host, "two"),
        })
        .await
        .unwrap();
    assert_eq!(host.list("kubelet/pods"), ["one"]);
    fs::rename(host.path("pool/moved"), host.path("pool/volumes/a")).unwrap();
    fs::write(host.path("pool/records/a.json"), r#"{"format": 2}"#).unwrap();
    is_abnormal("has format 2").await;
    host.unplug();
    is_abnormal("the disk is missing").await;
    let other_disk = disk(&host.path("other.img"));
    host.plug(&other_disk);
    fs::write(
        host.path("pool/pool.json"),
        r#"{"format": 1, "uuid": "00000000-0000-4000-8000-000000000001"}"#,
    )
    .unwrap();
    is_abnormal("a different disk is mounted").await;
}

#[tokio::test]
async fn a_crash_point_stops_its_operation_only_with_the_flag() {
    let host = Host::new();
    host.pool(&["a"]);
    fs::write(host.path("publish-target-made"), "").unwrap();
    let request = |pod| publish(&host, "a", pod, Mode::SingleNodeMultiWriter);
    let agent = Agent::start(&host);
    NodeClient::new(connect(host.path(CSI)).await)
        .node_publish_volume(request("one"))
        .await
        .unwrap();
    drop(agent);

    let _agent = Agent::with(
        &host,
        "logFormat: text",
        &["--crash-points", host.root.to_str().unwrap()],
    );
    let mut node = NodeClient::new(connect(host.path(CSI)).await);
    let reached = async || {
        host.path("publish-target-made.reached")
            .exists()
            .then_some(())
    };
    tokio::select! {
        answer = node.node_publish_volume(request("two")) => panic!("it went on: {answer:?}"),
        () = eventually("the crash point", reached) => {}
    }
    fs::write(host.path("pool/volumes/a/data"), "").unwrap();
    assert_eq!(
        [
            host.list("kubelet/pods/one").len(),
            host.list("kubelet/pods/two").len()
        ],
        [1, 0]
    );
}

#[tokio::test]
async fn registers_again_after_a_refusal_and_shows_it_in_readiness() {
    let host = Host::new();
    let _agent = Agent::start(&host);
    let mut kubelet = RegistrationClient::new(connect(host.path(REGISTRATION)).await);
    let info = kubelet
        .get_info(registration_proto::Empty {})
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        (info.kind.as_str(), info.name.as_str()),
        ("CSIPlugin", "croft.local")
    );
    let node = NodeClient::new(connect(info.endpoint.into()).await)
        .node_get_info(Empty {})
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        node.accessible_topology.unwrap().segments["topology.croft.local/node"],
        "node1"
    );
    assert_eq!(
        [CSI, REGISTRATION].map(|path| fs::metadata(host.path(path)).unwrap().mode() & 0o777),
        [0o600; 2]
    );
    assert!(
        readiness(&host)
            .await
            .contains("registration: kubelet has not registered")
    );

    kubelet
        .notify_registration_status(Outcome {
            registered: false,
            error: "no".into(),
        })
        .await
        .unwrap();
    let logged = async || {
        fs::read_to_string(host.path("log"))
            .unwrap()
            .contains("refused the registration: no")
            .then_some(())
    };
    eventually("the refusal", logged).await;
    let mut kubelet = RegistrationClient::new(connect(host.path(REGISTRATION)).await);
    kubelet
        .notify_registration_status(Outcome {
            registered: true,
            error: String::new(),
        })
        .await
        .unwrap();
    let registered =
        async || Some(readiness(&host).await).filter(|answer| !answer.contains("registration:"));
    let answer = eventually("the registration", registered).await;
    assert!(
        answer.contains(" 503 ") && answer.contains("provisioner: KUBECONFIG is not set"),
        "{answer}"
    );
}

#[tokio::test]
async fn metrics_show_unmounted_volumes_failures_and_a_missing_disk() {
    let host = Host::new();
    host.pool(&["a"]);
    let _agent = Agent::start(&host);
    let request = publish(&host, "b", "one", Mode::SingleNodeMultiWriter);
    NodeClient::new(connect(host.path(CSI)).await)
        .node_publish_volume(request)
        .await
        .unwrap_err();
    let showing = async |line: &str| {
        eventually(line, async || {
            Some(get(&host, "/metrics").await).filter(|page| page.contains(line))
        })
        .await
    };
    let page = showing(r#"croft_pool_healthy{pool="default"} 1"#).await;
    for line in [
        r#"croft_volume_limit_bytes{pool="default",volume="a",namespace="",persistentvolumeclaim=""} 8388608"#,
        r#"croft_pool_promised_bytes{pool="default"} 10485760"#,
        r#"croft_operation_failures_total{operation="publish",reason="not_found"} 1"#,
        r#"croft_operation_duration_seconds_count{operation="publish"} 1"#,
    ] {
        assert!(page.contains(line), "expected {line} in: {page}");
    }
    assert!(
        !page.contains("croft_volume_used_bytes{"),
        "this filesystem counts nothing: {page}"
    );

    host.unplug();
    assert!(
        !showing(r#"croft_pool_healthy{pool="default"} 0"#)
            .await
            .contains("croft_volume_limit_bytes{")
    );
}
