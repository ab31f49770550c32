//! Tests driver profiles: that croft's own agrees with the agent, and what another one changes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use rstest::rstest;
use serde_json::Value;

const CROFT_LAB: &str = env!("CARGO_BIN_EXE_croft-lab");

/// The profile of a driver that can do nothing but provision.
const PLAIN_DRIVER: &str = "\
name: plain.example.com
storage-class: plain
topology-key: kubernetes.io/hostname
node-plugin:
  namespace: plain
  daemon-set: plain
  selector: app=plain
  container: driver
  process: plain
  socket: plugins/plain/csi.sock
  panic-text: 'panic:'
pools: { default: /mnt/plain }
";

fn croft_profile() -> Value {
    serde_saphyr::from_str(include_str!("../src/driver/croft.yaml")).unwrap()
}

fn strings(list: &Value) -> BTreeSet<&str> {
    list.as_array()
        .unwrap()
        .iter()
        .flat_map(Value::as_str)
        .collect()
}

/// Returns the Rust source below `dir` as one text, without its tests.
fn source_below(dir: &Path) -> String {
    let mut source = String::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() && !path.ends_with("tests") {
            source += &source_below(&path);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            source += text.split("#[cfg(test)]\nmod tests").next().unwrap();
        }
    }
    source
}

#[test]
fn crofts_profile_lists_the_agents_crash_points() {
    let agent = Path::new(CROFT_LAB).with_file_name("croft");
    let output = Command::new(agent).arg("crash-points").output();
    let output = output.expect("the agent is built by `cargo test --workspace`");
    let points: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();

    let names: BTreeSet<_> = points
        .iter()
        .flat_map(|point| point["name"].as_str())
        .collect();

    assert_eq!(strings(&croft_profile()["crash-points"]), names);
}

/// A name that the profile lacks is refused when a scenario first uses it. One that the agent lacks
/// would pass every check for its absence, and only this test finds it.
#[test]
fn each_name_in_crofts_profile_is_in_the_agents_source() {
    let source = source_below(Path::new("../agent"));
    let profile = croft_profile();

    let mut names = strings(&profile["reasons"]);
    names.extend(strings(&profile["class-parameters"]));
    for section in ["metrics", "histograms"] {
        for (metric, labels) in profile[section].as_object().unwrap() {
            // The registry adds these parts of a metric's name.
            let registered = metric
                .trim_start_matches("croft_")
                .trim_start_matches("local_volume_provisioner_")
                .trim_end_matches("_total");
            names.insert(registered);
            names.extend(labels.as_object().unwrap().values().flat_map(strings));
        }
    }

    names.retain(|name| !source.contains(name));
    assert_eq!(names, BTreeSet::new());
}

/// Returns what `croft-lab list` prints for a scenario with a PVC `data` and one more step.
fn list(profile: &str, step: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let scenario = format!("about: x\nsteps:\n- claim: {{ name: data, size: 1 }}\n- {step}");
    fs::write(dir.path().join("x.yaml"), scenario).unwrap();
    fs::write(dir.path().join("driver.yaml"), profile).unwrap();

    let output = Command::new(CROFT_LAB)
        .args(["list", "--driver", "driver.yaml", "x.yaml"])
        .current_dir(&dir)
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[rstest]
#[case("resize: { claim: data, size: 2 }", "lacks volume expansion")]
#[case(
    "expect-event: { claim: data, reason: FileSystemResizeSuccessful }",
    "lacks volume expansion"
)]
#[case("claim: { name: b, size: 1, block: true }", "lacks block volumes")]
#[case("claim: { name: b, size: 1, from: data }", "lacks clones")]
#[case(
    "claim: { name: b, size: 1, class: local-disks }",
    "lacks static discovery"
)]
#[case(
    "class: { name: c, parameters: { uid: '1' } }",
    "lacks the class parameter uid"
)]
#[case("expect-quota: { claim: data, limit: 1 }", "lacks project quotas")]
#[case("install: {}", "lacks a chart")]
#[case("croft: { args: [volumes] }", "lacks a kubectl plugin")]
#[case("arm-crash: { node: a, point: clean-synced }", "lacks the crash point")]
#[case(
    "expect-event: { node: a, reason: PoolFull }",
    "lacks the event reason PoolFull"
)]
#[case("expect-event: { node: a, contains: full }", "lacks croft's wording")]
#[case(
    "expect-metric: { node: a, name: croft_pool_healthy, value: 1 }",
    "lacks the metric"
)]
#[case(
    "on-node: { node: a, run: ls /var/lib/croft }",
    "name croft's own files"
)]
fn a_step_that_the_driver_cannot_serve_is_a_skip(#[case] step: &str, #[case] reason: &str) {
    let printed = list(PLAIN_DRIVER, step);
    assert!(
        printed.contains("It is skipped: ") && printed.contains(reason),
        "{printed}"
    );

    assert_eq!(
        list(include_str!("../src/driver/croft.yaml"), step),
        "x\n    x\n"
    );
}

#[rstest]
#[case("", "kill-agent: { node: a }")]
#[case("", "kill-agent: { node: a } # as croft would be")]
#[case("features: [expansion]", "resize: { claim: data, size: 2 }")]
#[case("reasons: [Tidied]", "expect-event: { node: a, reason: Tidied }")]
fn a_step_that_the_driver_serves_is_not_skipped(#[case] addition: &str, #[case] step: &str) {
    assert_eq!(
        list(&format!("{PLAIN_DRIVER}{addition}"), step),
        "x\n    x\n"
    );
}

#[rstest]
#[case::field(
    "name:",
    "nam:",
    "driver.yaml:1: unknown field `nam`; did you mean `name`?"
)]
#[case::feature("pools:", "features: [clone]\npools:", "did you mean `clones`?")]
#[case::no_pool("default:", "other:", "give the directory of the driver's volumes")]
fn a_mistake_in_a_profile_is_named(
    #[case] right: &str,
    #[case] wrong: &str,
    #[case] message: &str,
) {
    let printed = list(&PLAIN_DRIVER.replacen(right, wrong, 1), "stop-api: {}");
    assert!(printed.contains(message), "{printed}");
}

#[test]
fn a_profile_saved_on_windows_reads_the_same() {
    let profile = format!("\u{feff}{}", PLAIN_DRIVER.replace('\n', "\r\n"));
    assert_eq!(list(&profile, "stop-api: {}"), "x\n    x\n");
}
