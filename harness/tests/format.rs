//! `croft-lab check`, as someone writing a scenario meets it.

use std::fs;
use std::process::Command;

use rstest::rstest;

/// The exit status, and what was printed with the file's folder left out.
fn lab(command: &str, content: impl AsRef<[u8]>) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("x.yaml"), content).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_croft-lab"))
        .args([command, "x.yaml"])
        .current_dir(&folder)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// These take lines 1 to 4.
const START: &str = "about: x\nsteps:\n  - claim: { name: data, size: 8Mi }\n  - pod: { name: app, mounts: { /d: data } }\n";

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
#[case::node("- kill-agent: { node: b }", "5: unknown node `b`; did you mean `a`?")]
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
#[case::way_out(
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
#[case::killed_with_a_status(
    "- croft: { args: [x], status: 0, interrupt-at: y }",
    "5: give `status` or `interrupt-at`"
)]
#[case::repeated_key(
    "- resize: { claim: data, size: 1, size: 2 }",
    "5: duplicate mapping key"
)]
fn a_mistake_gets_its_line_and_its_remedy(#[case] step: &str, #[case] expected: &str) {
    let step: String = step.lines().map(|line| format!("  {line}\n")).collect();
    let (status, said) = lab("check", format!("{START}{step}"));
    assert!(
        status == 2 && said.starts_with(&format!("x.yaml:{expected}")),
        "{said}"
    );
}

const CLEAN: &str = "about: A promise.\nsteps:\n  - claim: { name: data, size: 4096 }\n  - pod: { name: app, user: 1000 }
  - expect-claim: { name: data, capacity: 4096, within: 30 }\n  - exec: { pod: app, run: x, status: 3, output: 7 }\n  - stop-api: {}\n  - resize: { claim: dta, size: 1 }\n";

/// The one mistake, on the last line, is reported only if everything before it was understood.
#[rstest]
#[case::clean(CLEAN.into())]
#[case::crlf(CLEAN.replace('\n', "\r\n").into())]
#[case::bom(format!("\u{feff}{CLEAN}").into())]
#[case::utf16(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::comments(CLEAN.replace('\n', " # a remark\n").into())]
#[case::no_final_newline(CLEAN.trim_end().into())]
#[case::quoted_numbers(["4096", "1000", "30", "3,", "7"].iter().fold(CLEAN.to_owned(), |text, n| text.replace(&format!(" {n}"), &format!(" \"{n}\"").replace(",\"", "\","))).into())]
#[case::anchors(CLEAN.replace("size: 4096", "size: &size 4096").replace("capacity: 4096", "capacity: *size").into())]
#[case::no_fields(CLEAN.replace("stop-api: {}", "stop-api:").into())]
fn files_as_people_save_them_read_the_same(#[case] content: Vec<u8>) {
    assert_eq!(
        lab("check", content),
        (
            2,
            "x.yaml:8: unknown claim `dta`; did you mean `data`?\n".into()
        )
    );
}

fn laughs() -> String {
    let levels: String = (1..30)
        .map(|n| format!("  - &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(9)))
        .collect();
    format!("{START}anchors:\n  - &l0 [ha]\n{levels}")
}

#[rstest]
#[case::size(format!("{START}{}", "#".repeat(256 << 10)), "larger than 256 KiB")]
#[case::depth(format!("{START}anchors: {}{}", "[".repeat(40), "]".repeat(40)), "nested deeper than 32 levels")]
#[case::aliases(laughs(), "aliases expand to more than 20000 values")]
fn a_file_past_a_limit_is_refused(#[case] content: String, #[case] expected: &str) {
    let (status, said) = lab("check", content);
    assert!(status == 2 && said.contains(expected), "{said}");
}

#[test]
fn a_no_break_space_is_pointed_out() {
    let (_, said) = lab("check", START.replace("about: ", "about:\u{a0}"));
    assert!(
        said.starts_with("x.yaml:1: ") && said.contains("no-break space"),
        "{said}"
    );
}

#[test]
fn run_checks_every_file_before_anything_boots() {
    assert_eq!(lab("run", CLEAN), lab("check", CLEAN));
}

#[test]
fn the_existing_backend_never_takes_the_current_context() {
    let mut run = Command::new(env!("CARGO_BIN_EXE_croft-lab"));
    let output = run
        .args(["run", "--backend", "existing", "../scenarios/demo.yaml"])
        .env("KUBECONFIG", "/dev/null")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("needs --kubeconfig"),
        "{output:?}"
    );
}

#[test]
fn the_committed_schema_is_current() {
    let output = Command::new(env!("CARGO_BIN_EXE_croft-lab"))
        .arg("schema")
        .output()
        .unwrap();
    assert!(
        output.stdout == fs::read("../scenarios/schema.json").unwrap(),
        "run `just generate`"
    );
}
