//! What `install.yaml`, and so the chart with its defaults, asks of a cluster.

use croft_agent::config::{Config, PoolKind};
use serde_json::Value;

fn objects(kinds: &[&str]) -> Vec<Value> {
    let mut all: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../deploy/install.yaml")).unwrap();
    all.retain(|object| kinds.iter().any(|kind| object["kind"] == *kind));
    assert!(
        all.len() >= kinds.len(),
        "install.yaml lacks one of {kinds:?}"
    );
    all
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn the_agent_accepts_the_configuration() {
    let config = Config::parse(
        objects(&["ConfigMap"])[0]["data"]["config.yaml"]
            .as_str()
            .unwrap(),
    )
    .unwrap();
    assert_eq!(
        (
            config.pools[0].kind,
            config.storage_classes[0].name.as_str()
        ),
        (PoolKind::Image, "local")
    );
}

#[test]
fn the_one_container_runs_on_every_node_and_is_evicted_last() {
    let pod = &objects(&["DaemonSet"])[0]["spec"]["template"]["spec"];
    let [container] = &items(&pod["containers"]).collect::<Vec<_>>()[..] else {
        panic!("it has sidecars: {pod}")
    };
    assert_eq!(pod["priorityClassName"], "system-node-critical");
    assert_eq!(
        pod["tolerations"],
        serde_json::json!([{"operator": "Exists"}])
    );
    for field in [
        "/resources/requests/cpu",
        "/resources/requests/memory",
        "/readinessProbe",
        "/livenessProbe",
    ] {
        assert!(container.pointer(field).is_some(), "{field} is not set");
    }
}

#[test]
fn no_role_has_a_wildcard_a_way_to_escalate_or_secrets() {
    for role in objects(&["ClusterRole", "Role"]) {
        let rules = role["rules"].to_string();
        for word in [
            "*",
            "escalate",
            "\"bind\"",
            "impersonate",
            "secrets",
            "pods",
        ] {
            assert!(!rules.contains(word), "{word} is in {rules}");
        }
    }
}

#[test]
fn a_policy_covers_everything_that_the_agent_may_write() {
    let (policies, roles) = (
        objects(&["ValidatingAdmissionPolicy"]),
        objects(&["ClusterRole", "Role"]),
    );
    let matched = policies
        .iter()
        .flat_map(|policy| items(&policy["spec"]["matchConstraints"]["resourceRules"]));
    let covered: Vec<_> = matched.flat_map(|rule| items(&rule["resources"])).collect();
    let writes = |rule: &&Value| {
        items(&rule["verbs"]).any(|verb| !matches!(verb.as_str(), Some("get" | "list" | "watch")))
    };
    let rules = roles
        .iter()
        .flat_map(|role| items(&role["rules"]))
        .filter(writes);
    let written: Vec<_> = rules.flat_map(|rule| items(&rule["resources"])).collect();
    assert!(
        !written.is_empty() && written.iter().all(|name| covered.contains(name)),
        "{written:?} against {covered:?}"
    );
}
