use proptest::prelude::*;
use rstest::rstest;

use super::*;
use crate::{
    Install,
    reconciler::desired::{Facts, IS_DEFAULT},
};
use croft_kube::testing::{TIME, node, patched};
use croft_model::{config::Config, quantity::Bytes};

fn agent(source: &str) -> Agent {
    let config = Config {
        source: source.into(),
        ..Config::parse(source).unwrap()
    };
    let install = Install {
        namespace: "croft".into(),
        image: Some("croft:1".into()),
        ..Install::default()
    };
    Agent::new(config, node(), install)
}

fn declared(kind: Kind, source: &str) -> Vec<Value> {
    kind.desired(
        &agent(source),
        &Facts {
            owner: Some("o1".into()),
            ..Facts::default()
        },
    )
}

/// Takes the steps as the API server would, and names them.
fn take(kind: Kind, desired: &[Value], live: &mut Vec<Value>) -> String {
    let (before, mut taken) = (live.clone(), Vec::new());
    for step in plan(kind, desired, &before) {
        let (verb, after) = match &step {
            Step::Create(object) => ("create", Some((*object).clone())),
            Step::Repair(object, patch) => ("repair", Some(patched(object, patch))),
            Step::Replace(_, object) => ("replace", Some((*object).clone())),
            Step::Prune(_) => ("prune", None),
            Step::Clash(object) => ("clash", Some((*object).clone())),
        };
        live.retain(|object| name(object) != name(step.object()));
        live.extend(after);
        taken.push(verb);
    }
    taken.join(" ")
}

#[rstest]
#[case::at_rest(Kind::Class, json!({}), "")]
#[case::empties_left_out(Kind::Class, json!({"parameters": null, "mountOptions": null}), "")]
#[case::defaults_filled_in(Kind::Driver, json!({"spec": {"seLinuxMount": false, "newer": 1}}), "")]
#[case::annotated(Kind::Class, json!({"metadata": {"annotations": {"a": "b"}, "labels": {"a": "b"}}}), "")]
#[case::leaving(Kind::Class, json!({"metadata": {"deletionTimestamp": TIME}, "provisioner": "x"}), "")]
#[case::drifted(Kind::Class, json!({"allowVolumeExpansion": false, "mountOptions": ["ro"]}), "repair")]
#[case::not_default(Kind::Class, json!({"metadata": {"annotations": null}}), "repair")]
#[case::disowned(Kind::Role, json!({"metadata": {"ownerReferences": null}}), "repair")]
#[case::widened(Kind::Role, json!({"rules": [{"verbs": ["*"]}]}), "repair")]
#[case::tokens(Kind::Driver, json!({"spec": {"tokenRequests": [{"audience": ""}]}}), "repair")]
#[case::strangers(Kind::Binding, json!({"subjects": [{"name": "x"}]}), "repair")]
#[case::restricted(Kind::Namespace, json!({"metadata": {"labels": null}}), "repair")]
#[case::parameters(Kind::Class, json!({"parameters": {"pool": "x"}}), "replace")]
#[case::attaching(Kind::Driver, json!({"spec": {"attachRequired": true}}), "replace")]
#[case::other_role(Kind::Binding, json!({"roleRef": {"name": "x"}}), "replace")]
#[case::renamed(Kind::Class, json!({"metadata": {"name": "old"}}), "create prune")]
#[case::foreign(Kind::Class, json!({"metadata": {"name": "theirs", "labels": null}}), "create")]
#[case::other_namespace(Kind::Namespace, json!({"metadata": {"name": "x", "labels": {BUILTIN_LABEL: "true"}}}), "")]
fn settles_in_one_pass(#[case] kind: Kind, #[case] drift: Value, #[case] expected: &str) {
    let desired = declared(kind, "viewGroups: [ops]");
    let mut live = vec![patched(&desired[0], &drift)];
    assert_eq!(take(kind, &desired, &mut live), expected);
    assert_eq!(take(kind, &desired, &mut live), "");
}

#[test]
fn a_repair_is_conditional() {
    let desired = declared(Kind::Class, "");
    let live = [patched(
        &desired[0],
        &json!({"metadata": {"resourceVersion": "7"}, "mountOptions": ["ro"]}),
    )];
    let patch = json!({"metadata": {"resourceVersion": "7"}, "mountOptions": []});
    assert_eq!(
        plan(Kind::Class, &desired, &live),
        [Step::Repair(&live[0], patch)]
    );
}

#[rstest]
#[case::alone("{name: local}", false, "true")]
#[case::yields("{name: local}", true, "false")]
#[case::forced_on("{name: local, default: true}", true, "true")]
#[case::forced_off("{name: local, default: false}", false, "false")]
#[case::only_local("{name: fast}, {name: local}", false, "false true")]
#[case::another_asks("{name: fast, default: auto}, {name: local}", false, "true false")]
fn chooses_the_default_class(
    #[case] classes: &str,
    #[case] cluster_has_one: bool,
    #[case] expected: &str,
) {
    let theirs = json!({"metadata": {"name": "theirs", "annotations": {IS_DEFAULT: cluster_has_one.to_string()}}});
    let facts = Facts {
        classes: [declared(Kind::Class, ""), vec![theirs]].concat(),
        ..Facts::default()
    };
    let desired = Kind::Class.desired(&agent(&format!("storageClasses: [{classes}]")), &facts);
    let found: Vec<_> = desired
        .iter()
        .filter_map(|class| class["metadata"]["annotations"][IS_DEFAULT].as_str())
        .collect();
    assert_eq!(found.join(" "), expected);
}

#[rstest]
#[case::usable(json!({"parameters": {"pool": "well"}}), Some("800Mi"))]
#[case::unusable(json!({"parameters": {"pool": "sick"}}), None)]
#[case::either(json!({"parameters": {"pool": "sick,well"}}), Some("800Mi"))]
#[case::fewer_inodes(json!({"parameters": {"pool": "well", "bytesPerInode": "1Mi"}}), Some("999Mi"))]
#[case::faulty(json!({"parameters": {"pol": "sick"}}), Some("999Mi"))]
#[case::foreign(json!({"provisioner": "other"}), None)]
fn offers_the_node_only_for_classes_that_it_can_serve(
    #[case] class: Value,
    #[case] expected: Option<&str>,
) {
    let agent =
        agent("pools: [{name: well, type: image, path: /a}, {name: sick, type: image, path: /b}]");
    let rooms = [
        ("well".into(), Some(Bytes((1000 << 20) + 4096))),
        ("sick".into(), None),
    ]
    .into();
    let facts = Facts {
        classes: vec![patched(&declared(Kind::Class, "")[0], &class)],
        rooms,
        owner: None,
    };
    assert_eq!(
        Kind::Capacity
            .desired(&agent, &facts)
            .first()
            .map(|object| text(object, "/maximumVolumeSize")),
        expected
    );
}

#[rstest]
#[case::current(Some(("", "croft:1")), true)]
#[case::reconfigured(Some(("viewGroups: [ops]", "croft:1")), false)]
#[case::other_image(Some(("", "croft:2")), false)]
#[case::uninstalled(None, false)]
fn only_what_is_installed_now_may_write(
    #[case] installed: Option<(&str, &str)>,
    #[case] expected: bool,
) {
    let data = installed.map(|(config, image)| {
        [
            ("config.yaml".into(), config.into()),
            ("image".into(), image.into()),
        ]
        .into()
    });
    assert_eq!(is_current(&agent(""), data.as_ref()), expected);
}

proptest! {
    #![proptest_config(croft_model::testing::seeded())]

    #[test]
    fn any_classes_converge_and_unlabelled_ones_are_untouched(
        wanted in prop::collection::btree_set("[a-d]", 0..4),
        present in prop::collection::btree_map("[a-d]", any::<[bool; 3]>(), 0..4),
    ) {
        let classes: Vec<_> = wanted.iter().map(|name| json!({ "name": name })).collect();
        let desired = declared(Kind::Class, &json!({ "storageClasses": classes }).to_string());
        let class = |(name, [ours, grows, retains]): (&String, &[bool; 3])| {
            let metadata = json!({ "name": name, "labels": { BUILTIN_LABEL: ours.to_string() } });
            let policy = if *retains { "Retain" } else { "Delete" };
            let drift = json!({ "metadata": metadata, "allowVolumeExpansion": grows, "reclaimPolicy": policy });
            patched(&declared(Kind::Class, "")[0], &drift)
        };
        let mut live: Vec<Value> = present.iter().map(class).collect();
        let foreign: Vec<_> = live.iter().filter(|class| !is_builtin(class)).cloned().collect();
        take(Kind::Class, &desired, &mut live);
        prop_assert!(plan(Kind::Class, &desired, &live).iter().all(|step| matches!(step, Step::Clash(_))));
        prop_assert!(foreign.iter().all(|class| live.contains(class)));
        prop_assert!(live.iter().all(|class| !is_builtin(class) || wanted.contains(name(class))));
    }
}
