//! Evacuates the node `a` of a cluster whose nodes `b` and `c` each have 10Gi available.

use croft_model::{protocol::Volume, quantity::Bytes, testing::patched};
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{self, object},
    meter::Bandwidth,
};

const OPTIONS: Options = Options {
    evict: true,
    keep: None,
    rate: Bandwidth { bandwidth: None },
};

/// Returns an inventory in which `a` has a Bound volume of each name and number of gibibytes.
fn inventory(volumes: &[(&str, u64)], patch_of_b: &Value) -> Inventory {
    let volume = |(name, size): &(&str, u64)| -> (&str, Volume) {
        let claim = json!({ "namespace": "db", "name": name, "uid": name });
        (
            "a",
            fixtures::volume(
                name,
                &json!({ "limit": { "bytes": size << 30 }, "origin": { "claim": claim } }),
            ),
        )
    };
    let mut inventory =
        fixtures::inventory(&Vec::from_iter(volumes.iter().map(volume)), None, None);
    for (name, _) in volumes {
        let claim_ref = json!({ "spec": { "claimRef": { "name": name, "uid": name } } });
        inventory
            .pvs
            .push(patched(fixtures::pv(name, "a", "Bound", name), &claim_ref));
        inventory.pvcs.push(fixtures::pvc(
            &json!({ "metadata": { "name": name, "uid": name }, "spec": { "volumeName": name } }),
        ));
    }

    let mut spare = inventory.reports["b"].clone();
    spare.pools[0].space.as_mut().unwrap().room = Bytes(10 << 30);
    inventory.nodes.clear();
    for name in ["a", "b", "c"] {
        let node = json!({
            "metadata": { "name": name, "labels": { "host": name, "topology.croft.local/node": name, "cores": "4" } },
            "status": { "conditions": [{ "type": "Ready", "status": "True" }], "allocatable": { "cpu": "2" } },
        });
        let patch = if name == "b" {
            patch_of_b.clone()
        } else {
            json!({})
        };
        inventory.nodes.push(patched(node, &patch));
        if name != "a" {
            inventory.reports.insert(name.into(), spare.clone());
        }
    }
    inventory
}

fn pod(name: &str, node: &str, claims: &[&str], spec: &Value) -> Pod {
    let volumes: Vec<_> = claims
        .iter()
        .map(|claim| json!({ "name": claim, "persistentVolumeClaim": { "claimName": claim } }))
        .collect();
    let base: Pod = object(json!({
        "metadata": { "name": name, "namespace": "db", "labels": { "app": "db" } },
        "spec": { "nodeName": node, "containers": [], "volumes": volumes },
    }));
    patched(base, &json!({ "spec": spec }))
}

/// Returns each PVC's new node, or the reason why it has none, sorted by PVC.
fn plan(inventory: &Inventory, pods: Vec<Pod>) -> Vec<String> {
    let items = inventory.items();
    let volumes = items
        .iter()
        .filter_map(|item| Movable::of(inventory, item).ok())
        .collect();
    let mut cluster = Cluster {
        pods,
        ..Cluster::default()
    };
    cluster.place_by_volumes(inventory);
    let placements = Planner {
        inventory,
        cluster: &mut cluster,
        only: &[],
        may_stay: false,
        to_pool: None,
        options: OPTIONS,
    }
    .plan(volumes, Vec::new());

    let mut results: Vec<_> = placements
        .groups
        .iter()
        .flatten()
        .map(|job| (job.pvc(), job.node.clone()))
        .collect();
    results.extend(placements.unplaced);
    results.sort();
    results.into_iter().map(|(_, result)| result).collect()
}

fn pod_rule(kind: &str) -> Value {
    let term =
        json!({ "topologyKey": "host", "labelSelector": { "matchLabels": { "app": "db" } } });
    json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
}

#[test]
fn volumes_are_spread_by_the_space_that_is_left() {
    let inventory = inventory(&[("v1", 6), ("v2", 6), ("v3", 3), ("v4", 5)], &json!({}));
    let placements = plan(&inventory, Vec::new());
    assert_eq!(placements[..3], ["b", "c", "b"]);
    assert!(
        placements[3].contains("b (pool default has 3.9Gi available"),
        "{}",
        placements[3]
    );
}

#[test]
fn the_volumes_of_one_pod_stay_together() {
    let inventory = inventory(&[("v1", 2), ("v2", 2), ("v3", 2)], &json!({}));
    let pods = vec![
        pod("one", "a", &["v1", "v2"], &json!({})),
        pod("two", "a", &["v2", "v3"], &json!({})),
    ];
    assert_eq!(plan(&inventory, pods), ["b", "b", "b"]);
}

#[test]
fn a_volume_stays_if_its_pod_has_another_that_cannot_move() {
    let mut inventory = inventory(&[("v1", 1), ("v2", 1)], &json!({}));
    inventory.pvs[1]
        .finalizers_mut()
        .push("example.com/hold".into());
    let placements = plan(&inventory, vec![pod("one", "a", &["v1", "v2"], &json!({}))]);
    assert!(
        placements[0].contains("pod one also uses claim v2"),
        "{placements:?}"
    );
}

#[test]
fn two_replicas_that_repel_each_other_get_different_nodes() {
    let mut inventory = inventory(&[("v1", 1), ("v2", 1)], &json!({}));
    inventory.reports.get_mut("b").unwrap().pools[0]
        .space
        .as_mut()
        .unwrap()
        .room = Bytes(100 << 30);
    let rule = pod_rule("podAntiAffinity");
    assert_eq!(
        plan(
            &inventory,
            vec![
                pod("one", "a", &["v1"], &rule),
                pod("two", "", &["v2"], &rule)
            ]
        ),
        ["b", "c"]
    );
}

#[rstest]
#[case::no_constraint(json!({}), json!({}), None, "b")]
#[case::cordoned(json!({ "spec": { "unschedulable": true } }), json!({}), None, "c")]
#[case::not_ready(json!({ "status": { "conditions": [] } }), json!({}), None, "c")]
#[case::selector(json!({}), json!({ "nodeSelector": { "host": "c" } }), None, "c")]
#[case::node_affinity(
    json!({ "metadata": { "labels": { "cores": "2" } } }),
    json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [
        { "matchExpressions": [{ "key": "cores", "operator": "Gt", "values": ["3"] }] },
    ] } } } }),
    None, "c",
)]
#[case::tainted(json!({ "spec": { "taints": [{ "key": "gpu", "effect": "NoSchedule" }] } }), json!({}), None, "c")]
#[case::tolerated(
    json!({ "spec": { "taints": [{ "key": "gpu", "effect": "NoSchedule" }] } }),
    json!({ "tolerations": [{ "operator": "Exists" }] }), None, "b",
)]
#[case::repels(json!({}), pod_rule("podAntiAffinity"), Some(("b", json!({}))), "c")]
#[case::is_repelled(json!({}), json!({}), Some(("b", pod_rule("podAntiAffinity"))), "c")]
#[case::attracted(json!({}), pod_rule("podAffinity"), Some(("c", json!({}))), "c")]
#[case::spread(
    json!({}),
    json!({ "topologySpreadConstraints": [{
        "maxSkew": 1, "topologyKey": "host", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {},
    }] }),
    Some(("b", json!({}))), "c",
)]
#[case::too_little_cpu(
    json!({}),
    json!({ "containers": [{ "name": "db", "resources": { "requests": { "cpu": "1" } } }] }),
    Some(("b", json!({ "containers": [{ "name": "db", "resources": { "requests": { "cpu": "1500m" } } }] }))), "c",
)]
fn a_volume_goes_only_where_its_pod_can(
    #[case] patch_of_b: Value,
    #[case] spec: Value,
    #[case] neighbour: Option<(&str, Value)>,
    #[case] home: &str,
) {
    let mut pods = vec![pod("own", "a", &["v1"], &spec)];
    pods.extend(neighbour.map(|(node, spec)| pod("neighbour", node, &[], &spec)));
    assert_eq!(plan(&inventory(&[("v1", 1)], &patch_of_b), pods), [home]);
}

#[test]
fn a_replica_that_is_not_running_counts_on_the_node_of_its_volume() {
    let mut inventory = inventory(&[("one", 1)], &json!({}));
    inventory.pvs.push(fixtures::pv("two", "b", "Bound", "two"));
    inventory.pvcs.push(fixtures::pvc(
        &json!({ "metadata": { "name": "two" }, "spec": { "volumeName": "two" } }),
    ));
    let stopped = |name| {
        let mut pod = pod(name, "", &[name], &pod_rule("podAntiAffinity"));
        pod.spec.as_mut().unwrap().node_name = None;
        pod
    };

    assert_eq!(
        plan(&inventory, vec![stopped("one"), stopped("two")]),
        ["c"]
    );
}

#[test]
fn a_template_with_a_node_name_keeps_its_pod_there() {
    let inventory = inventory(&[("one", 1)], &json!({}));
    let pod = pod("db", "a", &["one"], &json!({}));
    let cluster = Cluster {
        pinned: vec![(PvcName::of(&inventory.pvcs[0]), "a".into())],
        ..Cluster::default()
    };

    let reason = cluster.why_not(&pod, &[], &inventory.nodes[1], &inventory.nodes);

    assert_eq!(reason.unwrap(), "has the nodeName a in its template");
}
