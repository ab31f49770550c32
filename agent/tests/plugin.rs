//! `kubectl croft` against a stand-in for the API server, for what a real one cannot be made to do.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
};
use croft_agent::names::{DRIVER, TOPOLOGY_LABEL, hash};
use rstest::rstest;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};

const VOLUME: &str = "/api/v1/persistentvolumes/pvc-1";
const CLAIM: &str = "/api/v1/namespaces/db/persistentvolumeclaims/data";

/// It accepts every write and keeps none, as if a controller undid each at once.
struct Server {
    url: String,
    /// Each request's method and path.
    heard: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Serves these objects by their paths, and lists those that are directly under a path.
    async fn start(objects: impl IntoIterator<Item = (String, Value)>) -> Self {
        let (objects, heard) = (
            BTreeMap::from_iter(objects),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let log = heard.clone();
        let answer = move |method: Method, uri: Uri, body: String| {
            let path = uri.path();
            log.lock().unwrap().push(format!("{method} {path}"));
            let (code, answer) = match (method, objects.get(path).cloned()) {
                (Method::POST, _) => (StatusCode::CREATED, serde_json::from_str(&body).unwrap()),
                (Method::PATCH, Some(mut object)) if path == VOLUME => {
                    object["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
                    (StatusCode::OK, object)
                }
                (_, Some(object)) => (StatusCode::OK, object),
                _ if uri.query().is_some_and(|query| query.contains("limit=")) => {
                    let under = objects
                        .iter()
                        .filter(|(at, _)| at.rsplit_once('/').unwrap().0 == path);
                    (
                        StatusCode::OK,
                        json!({"metadata": {}, "items": Vec::from_iter(under.map(|(_, it)| it))}),
                    )
                }
                _ => (
                    StatusCode::NOT_FOUND,
                    json!({"status": "Failure", "reason": "NotFound", "code": 404}),
                ),
            };
            std::future::ready((code, answer.to_string()))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, heard }
    }

    fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

/// A home folder, and no other environment.
struct User(TempDir);

impl User {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Writes a kubeconfig whose contexts each have a namespace of their own name. The first is current.
    fn kubeconfig(&self, file: &str, contexts: &[(&str, &Server)]) {
        let each = |entry: fn(&str, &Server) -> Value| {
            Vec::from_iter(contexts.iter().map(|it| entry(it.0, it.1)))
        };
        let config = json!({
            "current-context": contexts[0].0,
            "clusters": each(|name, server| json!({"name": name, "cluster": {"server": server.url}})),
            "contexts": each(|name, _| json!({"name": name, "context": {"cluster": name, "namespace": name}})),
        });
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(&path, config.to_string()))
            .unwrap();
    }

    /// Runs a command that must fail, and returns its complaint.
    async fn complaint(&self, variable: Option<&str>, args: &str) -> String {
        let mut plugin = Command::new(env!("CARGO_BIN_EXE_kubectl-croft"));
        plugin
            .env_clear()
            .env("HOME", self.0.path())
            .envs(variable.map(|file| ("KUBECONFIG", file)));
        let output = plugin
            .current_dir(self.0.path())
            .args(args.split_whitespace())
            .output()
            .await
            .unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[rstest]
#[case::by_default(None, "", Some("home"), "no claim home/data")]
#[case::a_context_at_home(None, "--context spare", Some("spare"), "no claim spare/data")]
#[case::the_variable(Some("variable"), "", Some("variable"), "no claim variable/data")]
#[case::the_flag_over_the_variable(
    Some("variable"),
    "--kubeconfig flag",
    Some("flag"),
    "no claim flag/data"
)]
#[case::both_flags(
    Some("variable"),
    "--kubeconfig flag --context spare",
    Some("spare"),
    "no claim spare/data"
)]
#[case::a_namespace_over_the_contexts(
    None,
    "--context spare -n db",
    Some("spare"),
    "no claim db/data"
)]
#[case::a_context_of_another_file(None, "--kubeconfig flag --context home", None, "home")]
#[case::a_missing_file(Some("variable"), "--kubeconfig absent", None, "cannot read absent")]
#[case::a_missing_file_in_the_variable(Some("absent"), "", None, "absent")]
#[tokio::test]
async fn only_the_cluster_that_was_named_is_asked(
    #[case] variable: Option<&str>,
    #[case] flags: &str,
    #[case] asked: Option<&str>,
    #[case] words: &str,
) {
    let (user, mut servers) = (User::new(), BTreeMap::new());
    for name in ["home", "variable", "flag", "spare"] {
        servers.insert(name, Server::start([]).await);
    }
    for (file, name) in [
        (".kube/config", "home"),
        ("variable", "variable"),
        ("flag", "flag"),
    ] {
        user.kubeconfig(
            file,
            &[(name, &servers[name]), ("spare", &servers["spare"])],
        );
    }
    let complaint = user
        .complaint(variable, &format!("shrink data 1Mi {flags}"))
        .await;
    assert!(complaint.contains(words), "{complaint}");
    servers.retain(|_, server| !server.heard().is_empty());
    assert_eq!(Vec::from_iter(servers.into_keys()), Vec::from_iter(asked));
}

/// The claim db/data, bound under Delete on the node `a`, which has an agent's pod and no Node.
fn bound() -> BTreeMap<String, Value> {
    let rule = json!({"key": TOPOLOGY_LABEL, "operator": "In", "values": ["a"]});
    let volume = json!({
        "metadata": {"name": "pvc-1", "uid": "v1", "resourceVersion": "1"},
        "spec": {
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": DRIVER, "volumeHandle": "pvc-1"},
            "claimRef": {"namespace": "db", "name": "data", "uid": "c1"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
        },
    });
    let claim = json!({"metadata": {"namespace": "db", "name": "data", "uid": "c1"}, "spec": {"volumeName": "pvc-1"}});
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "croft", "uid": "d1"});
    let agent = json!({"metadata": {"name": "a", "ownerReferences": [owner]}, "spec": {"containers": [], "nodeName": "a"}});
    [
        (VOLUME, volume),
        (CLAIM, claim),
        ("/api/v1/namespaces/croft/pods/a", agent),
    ]
    .map(|(path, object)| (path.to_owned(), object))
    .into()
}

/// A saved shrink of that claim, so that the rerun needs no answer from the node before it begins.
fn unfinished_shrink() -> (String, Value) {
    let volume = json!({"pool": "default", "poolUuid": uuid::Uuid::nil(), "handle": "pvc-1"});
    let job = json!({
        "task": {"shrink": {"volume": volume, "size": 1 << 20}}, "node": "a", "namespace": "db", "claim": "data",
        "volume": "pvc-1", "policy": "Delete", "oldClaim": bound()[CLAIM], "controllerPaused": false,
    });
    let name = format!("croft-rebind-{}", hash("db/data"));
    let saved = json!({"metadata": {"name": name}, "data": {"job.json": job.to_string()}});
    (format!("/api/v1/namespaces/croft/configmaps/{name}"), saved)
}

#[rstest]
#[case::release("release-node a --yes", None)]
#[case::rebind("shrink data 1Mi --yes", Some(unfinished_shrink()))]
#[tokio::test]
async fn a_retain_that_does_not_last_stops_the_work_before_anything_is_deleted(
    #[case] args: &str,
    #[case] saved: Option<(String, Value)>,
) {
    let (user, server) = (
        User::new(),
        Server::start(bound().into_iter().chain(saved)).await,
    );
    user.kubeconfig(".kube/config", &[("db", &server)]);
    let (complaint, heard) = (user.complaint(None, args).await, server.heard());
    assert!(
        complaint.contains("was set to Retain, but something keeps it at Delete"),
        "{complaint}"
    );
    assert!(
        heard.ends_with(&[format!("PATCH {VOLUME}"), format!("GET {VOLUME}")]),
        "{heard:#?}"
    );
    assert!(
        !heard.iter().any(|request| request.starts_with("DELETE")),
        "{heard:#?}"
    );
}
