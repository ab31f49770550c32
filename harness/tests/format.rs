//! Tests the scenario format through `croft-lab check`, as a scenario's author meets it.

use std::fs;
use std::process::Command;

use rstest::rstest;

const CROFT_LAB: &str = env!("CARGO_BIN_EXE_croft-lab");

/// How a run of `croft-lab` ended.
#[derive(Debug, PartialEq)]
struct Outcome {
    status: i32,
    /// Standard output, followed by standard error.
    output: String,
}

/// Runs `croft-lab SUBCOMMAND x.yaml` on a file that holds `content`. The command runs in the
/// file's directory, so that its messages do not contain a temporary path.
fn run_on_file(subcommand: &str, content: impl AsRef<[u8]>) -> Outcome {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("x.yaml"), content).unwrap();

    let output = Command::new(CROFT_LAB)
        .args([subcommand, "x.yaml"])
        .current_dir(&dir)
        .output()
        .unwrap();

    Outcome {
        status: output.status.code().unwrap(),
        output: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    }
}

/// A valid scenario of four lines, so a step appended to it starts on line 5.
const PREAMBLE: &str = "\
about: x
steps:
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, mounts: { /d: data } }
";

#[rstest]
#[case::verb(
    "- expect-clam: { name: data }",
    "5: unknown verb `expect-clam`; did you mean `expect-claim`?"
)]
#[case::field(
    "- resize:\n    claim: data\n    sise: 1Gi",
    "7: unknown field `sise`; did you mean `size`?"
)]
#[case::nested_field(
    "- pod: { name: b, mounts: { /d: { claim: data, readonly: true } } }",
    "5: unknown field `readonly`; did you mean `read-only`?"
)]
#[case::size(
    "- resize:\n    claim: data\n    size: 1GB",
    "7: unknown size `1GB`; did you mean `1Gi`?"
)]
#[case::bound(
    "- expect-quota: { claim: data, used: { at-least: 1MiB } }",
    "5: unknown size `1MiB`; did you mean `1Mi`?"
)]
#[case::time(
    "- expect-claim: { name: data, phase: Bound, within: soon }",
    "5: `soon` is not a time"
)]
#[case::phase(
    "- expect-claim: { name: data, phase: bound }",
    "5: unknown value `bound`; did you mean `Bound`?"
)]
#[case::errno(
    "- write: { pod: app, path: /d/f, size: 1, fails: ENOSPACE }",
    "5: unknown value `ENOSPACE`; did you mean `ENOSPC`?"
)]
#[case::claim(
    "- resize:\n    size: 1Gi\n    claim: dta",
    "7: unknown claim `dta`; did you mean `data`?"
)]
#[case::mounted_claim(
    "- pod: { name: b, mounts: { /d: date } }",
    "5: unknown claim `date`; did you mean `data`?"
)]
#[case::pod("- delete: { pod: ap }", "5: unknown pod `ap`; did you mean `app`?")]
#[case::node("- kill-agent: { node: b }", "5: unknown node `b`; choose from `a`")]
#[case::class(
    "- claim: { name: b, size: 1, class: locl }",
    "5: unknown class `locl`; did you mean `local`?"
)]
#[case::disk(
    "- detach-disk: { node: a, disk: pol }",
    "5: unknown disk of a `pol`; did you mean `pool`?"
)]
#[case::variable(
    "- patch: { claim: data, merge: { x: $(VOLUME_dta) } }",
    "5: unknown variable `VOLUME_dta`; did you mean `VOLUME_data`?"
)]
#[case::never_written("- verify: { pod: app, path: /d/f }", "5: unknown file `f`")]
#[case::no_path("- write: { claim: data, size: 1 }", "5: give a `path`")]
#[case::source(
    "- claim: { name: b, size: 1, from: dta }",
    "5: unknown claim `dta`; did you mean `data`?"
)]
#[case::device(
    "- pod: { name: b, devices: { /dev/d: date } }",
    "5: unknown claim `date`; did you mean `data`?"
)]
#[case::missing_field("- resize: { claim: data }", "5: missing field `size`")]
#[case::checks_nothing(
    "- expect-claim: { name: data, within: 3s }",
    "5: this step checks nothing"
)]
#[case::empty_bounds(
    "- expect-quota: { claim: data, used: {} }",
    "5: bounds need `at-least` or `at-most`"
)]
#[case::two_verbs("- stop-api: {}\n  start-api: {}", "6: a step has exactly one verb")]
#[case::two_targets("- delete: { pod: app, claim: data }", "5: name one object")]
#[case::path_traversal(
    "- write: { claim: data, path: ../x, size: 1 }",
    "5: a path may not hold `..`"
)]
#[case::bad_name(
    "- claim: { name: 'a; reboot', size: 1 }",
    "5: the name `a; reboot` must be"
)]
#[case::script_variable(
    "- on-node: { node: a, run: 'rm -r /x/$VOLUME_dta' }",
    "5: unknown variable `VOLUME_dta`"
)]
#[case::blank(
    "- expect-claim:\n    name: data\n    capacity:\n    phase: Bound",
    "7: `capacity` has no value"
)]
#[case::pool(
    "- expect-pool: { node: a, pool: defualt, volumes: 0 }",
    "5: unknown pool `defualt`; did you mean `default`?"
)]
#[case::unarmed(
    "- power-cut: { node: a, at: x }",
    "5: unknown armed crash point of a `x`"
)]
#[case::point_as_a_path(
    "- arm-crash: { node: a, point: ../x }",
    "5: a crash point's name is made of"
)]
#[case::moved_in_place(
    "- attach-disk: { node: a, from: a }",
    "5: `from` must be another node"
)]
#[case::plugin_variable(
    "- croft: { args: [x], lacks: [y, $(NODE_b)] }",
    "5: unknown variable `NODE_b`"
)]
#[case::empty_text(
    "- expect-croft: { args: [x], contains: '' }",
    "5: an empty text is in every output"
)]
#[case::never_ended("- start-croft: { args: [x] }", "5: an `end-croft` must follow")]
#[case::never_started("- end-croft: {}", "5: no `start-croft` comes before it")]
#[case::killed_with_a_status(
    "- croft: { args: [x], status: 0, interrupt-at: y }",
    "5: give `status` or `interrupt-at`"
)]
#[case::reason(
    "- expect-event: { claim: data, reason: ProvisionFailed, count: 0 }",
    "5: unknown event reason `ProvisionFailed`"
)]
#[case::metric(
    "- expect-metric: { node: a, name: croft_pool_helthy, absent: true }",
    "5: unknown metric `croft_pool_helthy`; did you mean `croft_pool_healthy`?"
)]
#[case::kubelet_metric(
    "- expect-metric: { node: a, from: kubelet, name: kubelet_volume_stats_x, absent: true }",
    "5: unknown metric `kubelet_volume_stats_x`"
)]
#[case::label(
    "- expect-metric: { node: a, name: croft_pool_healthy, labels: { pol: x }, absent: true }",
    "5: unknown label `pol`; did you mean `pool`?"
)]
#[case::label_value(
    "- expect-metric:\n    { node: a, name: croft_pool_condition, labels: { reason: PoolFul },\n      \
     absent: true }",
    "5: unknown reason `PoolFul`; did you mean `PoolFull`?"
)]
#[case::crash_point(
    "- arm-crash: { node: a, point: delete-markd }",
    "5: unknown crash point `delete-markd`; did you mean `delete-marked`?"
)]
#[case::blank_bound(
    "- expect-quota: { claim: data, used: { at-least: , at-most: 1 } }",
    "5: `at-least` has no value"
)]
#[case::any_count(
    "- expect-pool: { node: a, volumes: { at-least: 0 } }",
    "5: every count is at least 0"
)]
#[case::empty_log_text(
    "- expect-agent: { node: a, log: '' }",
    "5: an empty text is in every output"
)]
#[case::disk_variable(
    "- expect-object: { kind: PersistentVolume, name: $(DISK_x), absent: true }",
    "5: unknown variable `DISK_x`"
)]
#[case::nothing_held(
    "- answer-requests: { node: a }",
    "5: unknown node with held requests `a`"
)]
#[case::never_answered(
    "- hold-requests: { node: a, matching: POST }",
    "5: an `answer-requests` must follow"
)]
#[case::pool_label(
    "- expect-metric: { node: a, name: croft_pool_healthy, labels: { pool: defualt }, absent: true }",
    "5: unknown pool `defualt`; did you mean `default`?"
)]
#[case::repeated_key(
    "- resize: { claim: data, size: 1, size: 2 }",
    "5: duplicate mapping key"
)]
fn a_mistake_is_reported_with_its_line_and_remedy(#[case] step: &str, #[case] expected: &str) {
    let indented_step: String = step.lines().map(|line| format!("  {line}\n")).collect();

    let Outcome { status, output } = run_on_file("check", format!("{PREAMBLE}{indented_step}"));

    assert_eq!(status, 2, "{output}");
    assert!(
        output.starts_with(&format!("x.yaml:{expected}")),
        "{output}"
    );
}

#[test]
fn an_upgrade_needs_a_step_that_upgrades() {
    let Outcome { status, output } = run_on_file("check", format!("{PREAMBLE}upgrade: true\n"));

    assert_eq!(status, 2, "{output}");
    assert!(output.contains("needs an `install` step"), "{output}");
}

/// Steps that are valid after [`PREAMBLE`], each with a spelling that has one mistake.
const RIGHT_AND_WRONG: [(&str, &str); 8] = [
    ("stop-api: {}", "stop-apy: {}"),
    (
        "resize: { claim: data, size: 1Gi }",
        "resize: { claim: data, size: 1GB }",
    ),
    (
        "resize: { claim: data, size: 1Gi }",
        "resize: { claim: dta, size: 1Gi }",
    ),
    (
        "resize: { claim: data, size: 1Gi }",
        "resize: { claim: data }",
    ),
    (
        "delete: { pod: app, wait: false }",
        "delete: { pod: app, wayt: false }",
    ),
    (
        "expect-pod: { name: app, ready: true }",
        "expect-pod: { name: app, ready: maybe }",
    ),
    (
        "expect-pod: { name: app, ready: true }",
        "expect-pod: { name: app, ready: }",
    ),
    (
        "arm-crash: { node: a, point: clean-synced }",
        "arm-crash: { node: a, point: x }",
    ),
];

#[test]
fn every_wrong_step_is_reported_and_no_other() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut content = PREAMBLE.to_owned();
        let mut wrong_lines = Vec::new();
        for line in 5..17 {
            let (right, wrong) = rng.choice(RIGHT_AND_WRONG).unwrap();
            if rng.bool() {
                content += &format!("  - {right}\n");
            } else {
                content += &format!("  - {wrong}\n");
                wrong_lines.push(line);
            }
        }

        let output = run_on_file("check", &content).output;

        let reported_lines: Vec<u32> = output
            .lines()
            .filter_map(|line| line.split(':').nth(1)?.parse().ok())
            .collect();
        assert_eq!(reported_lines, wrong_lines, "{content}\n{output}");
    }
}

#[test]
fn a_name_is_suggested_only_if_it_is_close() {
    let content = format!("{PREAMBLE}  - expect-metric: {{ node: a, name: croft_fans, value: 1 }}");

    let output = run_on_file("check", content).output;

    assert_eq!(output, "x.yaml:5: unknown metric `croft_fans`\n");
}

/// A scenario whose only mistake is on its last line. That mistake is reported only if everything
/// before it was parsed.
const SAMPLE: &str = "\
about: A promise.
steps:
  - claim: { name: data, size: 4096 }
  - pod: { name: app, user: 1000 }
  - expect-claim: { name: data, capacity: 4096, within: 30 }
  - exec: { pod: app, run: x, status: 3, output: 7 }
  - stop-api: {}
  - resize: { claim: dta, size: 1 }
";

fn sample_in_utf16() -> Vec<u8> {
    let text = format!("\u{feff}{SAMPLE}");
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn sample_with_quoted_numbers() -> String {
    SAMPLE
        .replace("size: 4096", "size: \"4096\"")
        .replace("user: 1000", "user: \"1000\"")
        .replace("capacity: 4096", "capacity: \"4096\"")
        .replace("within: 30", "within: \"30\"")
        .replace("status: 3", "status: \"3\"")
        .replace("output: 7", "output: \"7\"")
}

fn sample_with_anchors() -> String {
    SAMPLE
        .replace("size: 4096", "size: &size 4096")
        .replace("capacity: 4096", "capacity: *size")
}

#[rstest]
#[case::plain(SAMPLE.into())]
#[case::crlf(SAMPLE.replace('\n', "\r\n").into())]
#[case::bom(format!("\u{feff}{SAMPLE}").into())]
#[case::utf16(sample_in_utf16())]
#[case::comments(SAMPLE.replace('\n', " # a remark\n").into())]
#[case::no_final_newline(SAMPLE.trim_end().into())]
#[case::quoted_numbers(sample_with_quoted_numbers().into())]
#[case::anchors(sample_with_anchors().into())]
#[case::no_fields(SAMPLE.replace("stop-api: {}", "stop-api:").into())]
fn encoding_and_yaml_style_do_not_change_the_result(#[case] content: Vec<u8>) {
    let expected = Outcome {
        status: 2,
        output: "x.yaml:8: unknown claim `dta`; did you mean `data`?\n".into(),
    };
    assert_eq!(run_on_file("check", content), expected);
}

fn oversized_scenario() -> String {
    format!("{PREAMBLE}{}", "#".repeat(256 << 10))
}

fn deeply_nested_scenario() -> String {
    format!("{PREAMBLE}anchors: {}{}", "[".repeat(40), "]".repeat(40))
}

/// Returns a "billion laughs" file, in which each anchor holds nine aliases of the one before.
fn scenario_with_exponential_aliases() -> String {
    let mut text = format!("{PREAMBLE}anchors:\n  - &l0 [ha]\n");
    for level in 1..30 {
        let aliases = format!("*l{}, ", level - 1).repeat(9);
        text += &format!("  - &l{level} [{aliases}]\n");
    }
    text
}

#[rstest]
#[case::size(oversized_scenario(), "larger than 256 KiB")]
#[case::depth(deeply_nested_scenario(), "nested deeper than 32 levels")]
#[case::aliases(
    scenario_with_exponential_aliases(),
    "aliases expand to more than 20000 values"
)]
fn a_file_past_a_limit_is_refused(#[case] content: String, #[case] expected: &str) {
    let Outcome { status, output } = run_on_file("check", content);

    assert_eq!(status, 2, "{output}");
    assert!(output.contains(expected), "{output}");
}

#[test]
fn a_no_break_space_is_pointed_out() {
    let content = PREAMBLE.replace("about: ", "about:\u{a0}");

    let output = run_on_file("check", content).output;

    assert!(output.starts_with("x.yaml:1: "), "{output}");
    assert!(output.contains("no-break space"), "{output}");
}

#[test]
fn run_checks_every_file_before_anything_boots() {
    assert_eq!(run_on_file("run", SAMPLE), run_on_file("check", SAMPLE));
}

#[test]
fn the_existing_backend_never_takes_the_current_context() {
    let output = Command::new(CROFT_LAB)
        .args(["run", "--backend", "existing", "../scenarios/demo.yaml"])
        .env("KUBECONFIG", "/dev/null")
        .output()
        .unwrap();

    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("needs --kubeconfig"), "{output:?}");
}

#[test]
fn the_committed_schema_is_current() {
    let output = Command::new(CROFT_LAB).arg("schema").output().unwrap();
    let committed = fs::read("../scenarios/schema.json").unwrap();

    assert!(output.stdout == committed, "run `just generate`");
}
