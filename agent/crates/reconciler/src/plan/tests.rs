//! Tests the declared objects, and the steps that are planned from them.

use croft_kube::{
    install::Install,
    testing::{TIME, node, patched},
};
use croft_model::{config::Config, quantity::Bytes, testing::seeded};
use croft_monitor::Pools;
use proptest::prelude::*;
use rstest::rstest;

use super::*;
use crate::desired::{Facts, IS_DEFAULT, UsablePool, desired_objects};

/// Returns the context of an agent of the image `croft:1`, with this text as its configuration.
fn context_with(config: &str) -> Context {
    let config = Config {
        source: config.into(),
        ..Config::parse(config).unwrap()
    };
    let install = Install {
        namespace: "croft".into(),
        image: Some("croft:1".into()),
        ..Install::default()
    };
    Context {
        node: node(),
        install,
        view_rules: r#"[{"apiGroups": [""], "resources": ["events"], "verbs": ["list"]}]"#,
        pools: Pools::new(&config).into(),
        client: Default::default(),
        classes: Default::default(),
        snapshots: Default::default(),
        config,
    }
}

/// Returns the objects that a configuration declares, in a cluster that has the chart installed.
fn declared(kind: Kind, config: &str) -> Vec<Value> {
    let facts = Facts {
        owner_uid: Some("o1".into()),
        ..Facts::default()
    };
    desired_objects(kind, &context_with(config), &facts)
}

/// Returns the StorageClass of the default configuration, after a merge patch.
fn default_class_with(change: &Value) -> Value {
    patched(&declared(Kind::Class, "")[0], change)
}

#[rstest]
#[case::created(&[], "true")]
#[case::kept(&[("local", "true")], "true")]
#[case::in_a_gap_of_the_clusters_default(&[("local", "false")], "false")]
#[case::handed_on(&[("local", "false"), ("pruned", "true")], "true")]
fn auto_takes_the_default_only_when_created_or_from_croft(
    #[case] built_in: &[(&str, &str)],
    #[case] expected: &str,
) {
    let live_class = |(name, is_default): &(&str, &str)| {
        let metadata = json!({"name": name, "annotations": {IS_DEFAULT: is_default}});
        default_class_with(&json!({ "metadata": metadata }))
    };
    let facts = Facts {
        classes: built_in.iter().map(live_class).collect(),
        ..Facts::default()
    };
    let desired = desired_objects(Kind::Class, &context_with(""), &facts);
    assert_eq!(desired[0]["metadata"]["annotations"][IS_DEFAULT], expected);
}

#[rstest]
#[case::changed("{a: two, b: one}", json!({"a": "two", "b": "one", DECLARED_ANNOTATIONS: "a,b"}))]
#[case::one_removed("{b: one}", json!({"b": "one", DECLARED_ANNOTATIONS: "b"}))]
#[case::all_removed("{}", json!({}))]
fn a_class_follows_its_configured_annotations_and_keeps_other_peoples(
    #[case] configured: &str,
    #[case] expected: Value,
) {
    let class_with = |annotations: &str| {
        let config = format!("storageClasses: [{{name: local, annotations: {annotations}}}]");
        declared(Kind::Class, &config)
    };
    let theirs = json!({"metadata": {"annotations": {"theirs": "kept"}}});
    let mut live = vec![patched(&class_with("{a: one, b: one}")[0], &theirs)];
    let desired = class_with(configured);

    assert_eq!(apply_plan(Kind::Class, &desired, &mut live), "repair");
    assert_eq!(apply_plan(Kind::Class, &desired, &mut live), "");
    let expected: Value = patched(&expected, &json!({"theirs": "kept", IS_DEFAULT: "true"}));
    assert_eq!(live[0]["metadata"]["annotations"], expected);
}

/// Applies the planned steps to `live` as the API server would, and returns their names.
fn apply_plan(kind: Kind, desired: &[Value], live: &mut Vec<Value>) -> String {
    let before = live.clone();
    let mut verbs = Vec::new();
    for step in plan(kind, desired, &before) {
        let (verb, result) = match &step {
            Step::Create(desired) => ("create", Some((*desired).clone())),
            Step::Repair { live, patch } => ("repair", Some(patched(live, patch))),
            Step::Replace { desired, .. } => ("replace", Some((*desired).clone())),
            Step::Prune(_) => ("prune", None),
            Step::WarnNameClash(live) => ("clash", Some((*live).clone())),
        };
        live.retain(|object| name_of(object) != name_of(step.object()));
        if let Some(object) = result {
            live.push(object);
        }
        verbs.push(verb);
    }
    verbs.join(" ")
}

#[rstest]
#[case::unchanged(Kind::Class, json!({}), "")]
#[case::empties_left_out(Kind::Class, json!({"parameters": null, "mountOptions": null}), "")]
#[case::defaults_filled_in(Kind::Driver, json!({"spec": {"seLinuxMount": false, "newer": 1}}), "")]
#[case::annotated(
    Kind::Class,
    json!({"metadata": {"annotations": {"a": "b"}, "labels": {"a": "b"}}}),
    ""
)]
#[case::terminating(
    Kind::Class,
    json!({"metadata": {"deletionTimestamp": TIME}, "provisioner": "x"}),
    ""
)]
#[case::drifted(
    Kind::Class,
    json!({"allowVolumeExpansion": false, "mountOptions": ["ro"]}),
    "repair"
)]
#[case::not_default(Kind::Class, json!({"metadata": {"annotations": null}}), "repair")]
#[case::no_owner(Kind::Role, json!({"metadata": {"ownerReferences": null}}), "repair")]
#[case::wider_rules(Kind::Role, json!({"rules": [{"verbs": ["*"]}]}), "repair")]
#[case::tokens(Kind::Driver, json!({"spec": {"tokenRequests": [{"audience": ""}]}}), "repair")]
#[case::other_subjects(Kind::Binding, json!({"subjects": [{"name": "x"}]}), "repair")]
#[case::no_pod_security_labels(Kind::Namespace, json!({"metadata": {"labels": null}}), "repair")]
#[case::parameters(Kind::Class, json!({"parameters": {"pool": "x"}}), "replace")]
#[case::attach_required(Kind::Driver, json!({"spec": {"attachRequired": true}}), "replace")]
#[case::other_role(Kind::Binding, json!({"roleRef": {"name": "x"}}), "replace")]
#[case::renamed(Kind::Class, json!({"metadata": {"name": "old"}}), "create prune")]
#[case::not_builtin(Kind::Class, json!({"metadata": {"name": "theirs", "labels": null}}), "create")]
#[case::other_namespace(
    Kind::Namespace,
    json!({"metadata": {"name": "x", "labels": {BUILTIN_LABEL: "true"}}}),
    ""
)]
fn settles_in_one_pass(#[case] kind: Kind, #[case] drift: Value, #[case] expected: &str) {
    let desired = declared(kind, "viewGroups: [ops]");
    let mut live = vec![patched(&desired[0], &drift)];
    assert_eq!(apply_plan(kind, &desired, &mut live), expected);
    assert_eq!(apply_plan(kind, &desired, &mut live), "");
}

#[test]
fn a_repair_is_conditional_on_the_resource_version() {
    let desired = declared(Kind::Class, "");
    let drift = json!({"metadata": {"resourceVersion": "7"}, "mountOptions": ["ro"]});
    let live = [patched(&desired[0], &drift)];

    let repair = Step::Repair {
        live: &live[0],
        patch: json!({"metadata": {"resourceVersion": "7"}, "mountOptions": []}),
    };
    assert_eq!(plan(Kind::Class, &desired, &live), [repair]);
}

#[rstest]
#[case::no_other_default("{name: local}", false, "true")]
#[case::other_default("{name: local}", true, "false")]
#[case::forced_on("{name: local, default: true}", true, "true")]
#[case::forced_off("{name: local, default: false}", false, "false")]
#[case::only_local("{name: fast}, {name: local}", false, "false true")]
#[case::another_is_auto("{name: fast, default: auto}, {name: local}", false, "true false")]
fn chooses_the_default_class(
    #[case] classes: &str,
    #[case] has_other_default: bool,
    #[case] expected: &str,
) {
    let annotations = json!({IS_DEFAULT: has_other_default.to_string()});
    let other_class = json!({"metadata": {"name": "theirs", "annotations": annotations}});
    let facts = Facts {
        classes: [declared(Kind::Class, ""), vec![other_class]].concat(),
        ..Facts::default()
    };
    let context = context_with(&format!("storageClasses: [{classes}]"));

    let desired = desired_objects(Kind::Class, &context, &facts);
    let is_default: Vec<_> = desired
        .iter()
        .filter_map(|class| class["metadata"]["annotations"][IS_DEFAULT].as_str())
        .collect();
    assert_eq!(is_default.join(" "), expected);
}

#[rstest]
#[case::usable(json!({"parameters": {"pool": "usable"}}), Some("800Mi"))]
#[case::unusable(json!({"parameters": {"pool": "broken"}}), None)]
#[case::either(json!({"parameters": {"pool": "broken,usable"}}), Some("800Mi"))]
#[case::fewer_inodes(
    json!({"parameters": {"pool": "usable", "bytesPerInode": "1Mi"}}),
    Some("999Mi")
)]
#[case::of_one_type(
    json!({"parameters": {"pool": "usable,small", "csi.storage.k8s.io/fstype": "ext4"}}),
    Some("400Mi")
)]
#[case::of_no_pools_type(
    json!({"parameters": {"pool": "usable", "csi.storage.k8s.io/fstype": "ext4"}}),
    Some("800Mi")
)]
#[case::invalid_class(json!({"parameters": {"pol": "broken"}}), Some("999Mi"))]
#[case::other_provisioner(json!({"provisioner": "other"}), None)]
fn publishes_capacity_only_for_classes_that_the_node_can_serve(
    #[case] class: Value,
    #[case] expected: Option<&str>,
) {
    let context = context_with(
        "pools: [{name: usable, type: image, path: /a}, {name: broken, type: image, path: /b}, \
         {name: small, type: filesystem, path: /c}]",
    );
    let pool = |name: &str, mib: u64, fs_type| {
        let available = Bytes((mib << 20) + 4096);
        let fs_type = Some(fs_type);
        (name.to_owned(), UsablePool { available, fs_type })
    };
    let facts = Facts {
        classes: vec![default_class_with(&class)],
        owner_uid: None,
        pools: [pool("usable", 1000, "xfs"), pool("small", 500, "ext4")].into(),
    };

    let capacities = desired_objects(Kind::Capacity, &context, &facts);
    let largest = capacities
        .first()
        .map(|capacity| capacity["maximumVolumeSize"].as_str().unwrap());
    assert_eq!(largest, expected);
}

#[rstest]
#[case::current(Some(("", "croft:1")), true)]
#[case::reconfigured(Some(("viewGroups: [ops]", "croft:1")), false)]
#[case::other_image(Some(("", "croft:2")), false)]
#[case::uninstalled(None, false)]
fn only_the_installed_version_may_write(
    #[case] installed: Option<(&str, &str)>,
    #[case] expected: bool,
) {
    let data = installed.map(|(config, image)| {
        BTreeMap::from([
            ("config.yaml".into(), config.into()),
            ("image".into(), image.into()),
        ])
    });
    assert_eq!(
        is_installed_version(&context_with(""), data.as_ref()),
        expected
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_classes_converge_and_unlabelled_ones_are_untouched(
        wanted in prop::collection::btree_set("[a-d]", 0..4),
        present in prop::collection::btree_map("[a-d]", any::<[bool; 3]>(), 0..4),
    ) {
        let classes: Vec<_> = wanted.iter().map(|name| json!({ "name": name })).collect();
        let desired = declared(Kind::Class, &json!({ "storageClasses": classes }).to_string());

        let mut live = Vec::new();
        for (name, [is_labelled, can_expand, retains]) in present {
            let labels = json!({ BUILTIN_LABEL: is_labelled.to_string() });
            let policy = if retains { "Retain" } else { "Delete" };
            live.push(default_class_with(&json!({
                "metadata": { "name": name, "labels": labels },
                "allowVolumeExpansion": can_expand,
                "reclaimPolicy": policy,
            })));
        }
        let unlabelled: Vec<_> = live.iter().filter(|class| !is_builtin(class)).cloned().collect();

        apply_plan(Kind::Class, &desired, &mut live);

        let remaining = plan(Kind::Class, &desired, &live);
        prop_assert!(remaining.iter().all(|step| matches!(step, Step::WarnNameClash(_))));
        prop_assert!(unlabelled.iter().all(|class| live.contains(class)));
        let mut builtin = live.iter().filter(|class| is_builtin(class));
        prop_assert!(builtin.all(|class| wanted.contains(name_of(class))));
    }
}
