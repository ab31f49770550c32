//! Shows on a running lab that the harness catches what it should.
//!
//! Each file in `failing/` is a scenario that must fail. Its comments say how:
//! `# caught: TEXT` must be in the report, and `# afterwards: SCRIPT` tidies node1 up.
//! PVs labelled `planted` are removed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

fn lab(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_croft-lab"))
        .args(args)
        .output()
        .unwrap()
}

fn said(output: &Output) -> String {
    format!(
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    )
}

fn demand(report: &str, expected: &str) -> Result<(), Failed> {
    if report.contains(expected) {
        Ok(())
    } else {
        Err(format!("expected {expected:?} in:\n{report}").into())
    }
}

fn is_caught(file: &Path) -> Result<(), Failed> {
    let (text, path) = (fs::read_to_string(file)?, file.display().to_string());
    let comments = |label| {
        text.lines()
            .filter_map(move |line| line.strip_prefix(label))
    };
    let evidence = tempfile::tempdir()?;
    let output = lab(&[
        "run",
        "--audit-patience",
        "4s",
        "--evidence",
        &evidence.path().display().to_string(),
        &path,
    ]);
    for script in comments("# afterwards: ") {
        assert!(lab(&["node", "node1", script]).status.success(), "{script}");
    }
    let planted = lab(&[
        "kubectl",
        "get",
        "pv",
        "--selector",
        "planted",
        "--output",
        "name",
    ]);
    for volume in said(&planted).lines() {
        let release = r#"{"metadata":{"finalizers":["external-provisioner.volume.kubernetes.io/finalizer"]},
            "spec":{"persistentVolumeReclaimPolicy":"Delete"}}"#;
        let free = r#"{"metadata":{"finalizers":null}}"#;
        // The first is refused for a PV that is being deleted, whose data is gone already.
        if !lab(&[
            "kubectl", "patch", volume, "--type", "merge", "--patch", release,
        ])
        .status
        .success()
        {
            lab(&[
                "kubectl", "patch", volume, "--type", "merge", "--patch", free,
            ]);
        }
    }
    assert!(
        comments("# caught: ").count() > 0,
        "{path} does not say what is caught"
    );
    comments("# caught: ")
        .chain(["0 passed, 1 failed"])
        .try_for_each(|expected| demand(&said(&output), expected))?;
    assert_eq!(output.status.code(), Some(1));
    Ok(())
}

/// One wrong expectation of each kind, as scenarios of their own that run side by side.
fn wrong_expectations_are_caught() -> Result<(), Failed> {
    let cases = [
        (
            "expect-claim: { name: data, capacity: 9Mi, within: 0 }",
            "capacity  expected 9Mi, found 8Mi",
        ),
        (
            "expect-claim: { name: data, node: b, within: 0 }",
            "node      expected node",
        ),
        (
            "expect-claim: { name: data, phase: Pending, for: 5s }",
            "phase     expected Pending, found Bound",
        ),
        (
            "expect-volume: { claim: data, on-disk: false, within: 0 }",
            "directory expected false, found true",
        ),
        (
            "expect-volume: { claim: data, reclaim: Retain, within: 0 }",
            "reclaim   expected Retain, found Delete",
        ),
        (
            "expect-event: { claim: data, reason: Imagined, within: 0 }",
            "expected at least 1 Imagined, found 0",
        ),
        (
            "expect-quota: { claim: data, limit: { at-most: 7Mi }, within: 0 }",
            "limit     expected at most 7Mi, found 8Mi",
        ),
        (
            "expect-event: { claim: data, contains: Created, count: 2, within: 2 }",
            "expected 2 of any reason holding",
        ),
        (
            "expect-metric: { node: a, from: kubelet, name: kubelet_node_name, absent: true, within: 0 }",
            "series    expected 0, found 1",
        ),
        (
            "expect-agent: { node: a, log: never said, within: 0 }",
            "log       expected to hold",
        ),
        (
            "expect-object: { kind: Lease, name: node1, namespace: kube-node-lease, unchanged: true, for: 1m }",
            "version   expected",
        ),
        (
            "expect-pool: { node: a, volumes: 0, within: 0 }",
            "volumes   expected 0, found 1",
        ),
        (
            "expect-metric: { node: a, from: kubelet, name: kubelet_node_name, value: 2, within: 0 }",
            "kubelet_node_name expected 2, found 1",
        ),
        (
            "expect-object: { volume: data, matches: { spec: { volumeMode: Block } }, within: 0 }",
            "spec.volumeMode expected Block, found Filesystem",
        ),
        (
            "expect-object: { claim: data, absent: true, within: 0 }",
            "exists    expected false, found true",
        ),
        (
            "expect-objects: { kind: PersistentVolumeClaim, matches: { status: { phase: Lost } }, within: 0 }",
            "objects   expected at least 1, found 0",
        ),
        (
            "expect-output: { node: a, run: echo one, output: two, within: 0 }",
            "output    expected two, found one",
        ),
        (
            "expect-agent: { node: a, ready: false, within: 0 }",
            "ready     expected false, found true",
        ),
        (
            "write: { claim: data, path: f, size: 1Mi, fails: ENOSPC }",
            "expected ENOSPC, found exit status 0",
        ),
        (
            "write: { claim: data, path: f, size: 9Mi, fails: EROFS }",
            "expected EROFS, found exit status 1",
        ),
        (
            "write: { claim: data, path: f, size: 9Mi }",
            "expected exit status 0, found exit status 1",
        ),
        (
            "croft: { args: [--help], lacks: Usage }",
            "output    expected to lack \"Usage\", found it",
        ),
        (
            "expect-croft: { args: [--help], status: 1, within: 0 }",
            "expected exit status 1, found exit status 0",
        ),
        (
            "as-agent: { on: a, kind: Namespace, name: croft }",
            "request   expected allowed, found ",
        ),
    ];
    let folder = tempfile::tempdir()?;
    let start = "about: x\nnodes: { a: {}, b: {} }\nsteps:
- claim: { name: data, size: 8Mi, node: a }\n- expect-claim: { name: data, phase: Bound }";
    for (number, (step, _)) in cases.iter().enumerate() {
        fs::write(
            folder.path().join(format!("wrong-{number}.yaml")),
            format!("{start}\n- {step}\n"),
        )?;
    }
    let [scenarios, evidence, junit] =
        ["", ".evidence", "junit.xml"].map(|name| folder.path().join(name).display().to_string());
    let report = said(&lab(&[
        "run",
        "--evidence",
        &evidence,
        "--junit",
        &junit,
        &scenarios,
    ]));
    for (number, (step, expected)) in cases.iter().enumerate() {
        let verdict = report
            .split("FAIL ")
            .find(|verdict| verdict.contains(&format!("wrong-{number}, step 3 of 3")));
        demand(
            verdict.unwrap_or(&report),
            &format!("wrong-{number}.yaml:6\n  - {step}"),
        )?;
        demand(verdict.unwrap_or_default(), expected)?;
    }
    demand(
        &fs::read_to_string(junit)?,
        &format!(r#"failures="{}""#, cases.len()),
    )?;

    let shown = report
        .lines()
        .find_map(|line| line.trim().strip_prefix("evidence "))
        .ok_or("no evidence is named")?;
    let files = [
        ("objects.yaml", "PersistentVolumeClaim"),
        ("node1-agent.log", "INFO"),
        ("node1-kubelet.log", "kubelet"),
        ("node1-quotas-and-mounts.txt", "@quotas"),
        ("node1-kernel.log", "XFS"),
    ];
    fs::metadata(Path::new(shown.trim()).join("node1-console.log"))?;
    files.iter().try_for_each(|(name, expected)| {
        demand(
            &fs::read_to_string(Path::new(shown.trim()).join(name))?,
            expected,
        )
    })
}

fn a_wrecked_node_does_not_fail_the_rest() -> Result<(), Failed> {
    let folder = tempfile::tempdir()?;
    let header = "about: x\nalone: true\nnodes: { node1: {} }\nsteps:";
    let wreck = "- on-node: { node: node1, run: umount /var/lib/croft; exit 1 }";
    let provision = "- claim: { name: data, size: 8Mi, node: node1 }\n- expect-claim: { name: data, phase: Bound, within: 20s }";
    fs::write(folder.path().join("1.yaml"), format!("{header}\n{wreck}"))?;
    fs::write(
        folder.path().join("2.yaml"),
        format!("{header}\n{provision}"),
    )?;
    let [scenarios, evidence] =
        ["", ".evidence"].map(|name| folder.path().join(name).display().to_string());
    let report = said(&lab(&["run", "--evidence", &evidence, &scenarios]));
    demand(&report, "restarting node1").and(demand(&report, "1 passed, 1 failed"))
}

fn main() -> ExitCode {
    let on_a_lab = |name: String, test: Box<dyn FnOnce() -> Result<(), Failed> + Send>| {
        Trial::ignorable_test(name, move || {
            match lab(&["node", "node2", "test -e /usr/sbin/lab-boot"])
                .status
                .success()
            {
                true => test().map(|()| Completion::Completed),
                false => Ok(Completion::ignored_with(
                    "it needs a QEMU lab: run `just up`",
                )),
            }
        })
    };
    let mut files: Vec<PathBuf> = fs::read_dir("tests/failing")
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.sort();
    let mut trials = vec![
        on_a_lab(
            "wrong_expectations_are_caught".into(),
            Box::new(wrong_expectations_are_caught),
        ),
        on_a_lab(
            "a_wrecked_node_does_not_fail_the_rest".into(),
            Box::new(a_wrecked_node_does_not_fail_the_rest),
        ),
    ];
    for file in files {
        trials.push(on_a_lab(
            file.file_stem().unwrap().display().to_string(),
            Box::new(move || is_caught(&file)),
        ));
    }
    libtest_mimic::run(
        &Arguments {
            test_threads: Some(1),
            ..Arguments::from_args()
        },
        trials,
    )
    .exit_code()
}
