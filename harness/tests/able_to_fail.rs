//! Shows on a running lab that the harness catches what it should.
//!
//! Each file in `failing/` is a scenario that must fail, and its comments say how:
//!
//! - `# caught: TEXT` gives a text that must be in the report.
//! - `# afterwards: SCRIPT` gives a script that cleans up node1.
//!
//! PVs with the label `planted` are removed after each of those scenarios.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use serde_json::{Value, json};

/// A step that must fail, and a text that the report of its failure must contain.
struct WrongStep {
    step: &'static str,
    message: &'static str,
}

/// The start of the scenario to which each of [`WRONG_STEPS`] is added, as step 3 on line 6.
const SCENARIO_WITH_BOUND_PVC: &str = "\
about: x
nodes: { a: {}, b: {} }
steps:
- claim: { name: data, size: 8Mi, node: a }
- expect-claim: { name: data, phase: Bound }";

/// A line that the evidence must have from the kernel log.
const KERNEL_LINE: &str = "planted for the evidence";

/// At least one wrong expectation of each kind that needs no pod.
const WRONG_STEPS: &[WrongStep] = &[
    WrongStep {
        step: "expect-claim: { name: data, capacity: 9Mi, within: 0 }",
        message: "capacity  expected 9Mi, found 8Mi",
    },
    WrongStep {
        step: "expect-claim: { name: data, node: b, within: 0 }",
        message: "node      expected node",
    },
    WrongStep {
        step: "expect-claim: { name: data, phase: Pending, for: 5s }",
        message: "phase     expected Pending, found Bound",
    },
    WrongStep {
        step: "expect-volume: { claim: data, on-disk: false, within: 0 }",
        message: "directory expected false, found true",
    },
    WrongStep {
        step: "expect-volume: { claim: data, reclaim: Retain, within: 0 }",
        message: "reclaim   expected Retain, found Delete",
    },
    WrongStep {
        step: "expect-event: { claim: data, reason: VolumeFull, within: 0 }",
        message: "expected at least 1 VolumeFull, found 0",
    },
    WrongStep {
        step: "expect-quota: { claim: data, limit: { at-most: 7Mi }, within: 0 }",
        message: "limit     expected at most 7Mi, found 8Mi",
    },
    WrongStep {
        step: "expect-event: { claim: data, contains: Created, count: 2, within: 2 }",
        message: "expected 2 of any reason holding",
    },
    WrongStep {
        step: "expect-metric: { node: a, from: kubelet, name: kubelet_node_name, absent: true, \
               within: 0 }",
        message: "series    expected 0, found 1",
    },
    WrongStep {
        step: "expect-agent: { node: a, log: never said, within: 0 }",
        message: "log       expected to hold",
    },
    WrongStep {
        step: "expect-object: { kind: Lease, name: node1, namespace: kube-node-lease, \
               unchanged: true, for: 1m }",
        message: "version   expected",
    },
    WrongStep {
        step: "expect-pool: { node: a, volumes: 0, within: 0 }",
        message: "volumes   expected 0, found 1",
    },
    WrongStep {
        step: "expect-metric: { node: a, from: kubelet, name: kubelet_node_name, value: 2, \
               within: 0 }",
        message: "kubelet_node_name expected 2, found 1",
    },
    WrongStep {
        step: "expect-object: { volume: data, matches: { spec: { volumeMode: Block } }, \
               within: 0 }",
        message: "spec.volumeMode expected Block, found Filesystem",
    },
    WrongStep {
        step: "expect-object: { claim: data, absent: true, within: 0 }",
        message: "exists    expected false, found true",
    },
    WrongStep {
        step: "expect-objects: { kind: PersistentVolumeClaim, \
               matches: { status: { phase: Lost } }, within: 0 }",
        message: "objects   expected at least 1, found 0",
    },
    WrongStep {
        step: "expect-output: { node: a, run: echo one, output: two, within: 0 }",
        message: "output    expected two, found one",
    },
    WrongStep {
        step: "expect-agent: { node: a, ready: false, within: 0 }",
        message: "ready     expected false, found true",
    },
    WrongStep {
        step: "write: { claim: data, path: f, size: 1Mi, fails: ENOSPC }",
        message: "expected ENOSPC, found exit status 0",
    },
    WrongStep {
        step: "write: { claim: data, path: f, size: 9Mi, fails: EROFS }",
        message: "expected EROFS, found exit status 1",
    },
    WrongStep {
        step: "write: { claim: data, path: f, size: 9Mi }",
        message: "expected exit status 0, found exit status 1",
    },
    WrongStep {
        step: "croft: { args: [--help], lacks: Usage }",
        message: "output    expected to lack \"Usage\", found it",
    },
    WrongStep {
        step: "expect-croft: { args: [--help], status: 1, within: 0 }",
        message: "expected exit status 1, found exit status 0",
    },
    // Each of these would pass if the harness took "nothing was seen" for "nothing is there".
    WrongStep {
        step: "expect-metric: { node: a, from: kubelet, name: kubelet_nod_name, absent: true, \
               within: 0 }",
        message: "kubelet has no metric kubelet_nod_name",
    },
    WrongStep {
        step: "expect-metric: { node: a, from: kubelet, name: kubelet_node_name, \
               labels: { nod: x }, absent: true, within: 0 }",
        message: "has the label nod",
    },
    WrongStep {
        step: "expect-event: { kind: Node, name: nod1, count: 0, within: 0 }",
        message: "nod1 does not exist",
    },
    WrongStep {
        step: "expect-object: { kind: Pod, name: x, namespace: crofd, absent: true, within: 0 }",
        message: "crofd does not exist",
    },
    WrongStep {
        step: "as-agent: { on: a, kind: Namespace, name: croft }",
        message: "request   expected allowed, found ",
    },
];

fn croft_lab(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_croft-lab"))
        .args(args)
        .output()
        .unwrap()
}

/// Returns a command's stdout followed by its stderr.
fn printed(output: &Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    format!("{stdout}{stderr}")
}

fn path_arg(path: &Path) -> String {
    path.display().to_string()
}

fn ensure_contains(text: &str, expected: &str) -> Result<(), Failed> {
    if text.contains(expected) {
        Ok(())
    } else {
        Err(format!("expected {expected:?} in:\n{text}").into())
    }
}

/// Returns the rest of each line that starts with `prefix`.
fn lines_after<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    text.lines()
        .filter_map(|line| line.strip_prefix(prefix))
        .collect()
}

/// Runs one file of `failing/`, cleans up after it, and checks its report.
fn scenario_fails_as_described(file: &Path) -> Result<(), Failed> {
    let scenario = fs::read_to_string(file)?;
    let path = path_arg(file);
    let evidence_dir = tempfile::tempdir()?;
    let output = croft_lab(&[
        "run",
        "--audit-patience",
        "4s",
        "--evidence",
        &path_arg(evidence_dir.path()),
        &path,
    ]);

    for script in lines_after(&scenario, "# afterwards: ") {
        let clean_up = croft_lab(&["node", "node1", script]);
        assert!(clean_up.status.success(), "{script}");
    }
    remove_planted_pvs();

    let messages = lines_after(&scenario, "# caught: ");
    assert!(!messages.is_empty(), "{path} does not say what is caught");
    let report = printed(&output);
    for message in messages {
        ensure_contains(&report, message)?;
    }
    ensure_contains(&report, "0 passed, 1 failed")?;
    assert_eq!(output.status.code(), Some(1));
    Ok(())
}

/// Has the agent delete each PV with the label `planted`, along with its data.
fn remove_planted_pvs() {
    let reclaim = json!({
        "metadata": { "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer"] },
        "spec": { "persistentVolumeReclaimPolicy": "Delete" },
    });
    let remove_finalizers = json!({ "metadata": { "finalizers": null } });

    let planted = croft_lab(&[
        "kubectl",
        "get",
        "pv",
        "--selector",
        "planted",
        "--output",
        "name",
    ]);
    for pv in printed(&planted).lines() {
        // A PV that is being deleted accepts no new finalizer, but its data is gone already.
        let reclaimed = merge_patch(pv, &reclaim);
        if !reclaimed.status.success() {
            merge_patch(pv, &remove_finalizers);
        }
    }
}

fn merge_patch(object: &str, patch: &Value) -> Output {
    let patch = patch.to_string();
    croft_lab(&[
        "kubectl", "patch", object, "--type", "merge", "--patch", &patch,
    ])
}

/// Runs each of [`WRONG_STEPS`] as a scenario of its own, side by side with the others.
fn wrong_expectations_are_caught() -> Result<(), Failed> {
    let dir = tempfile::tempdir()?;
    for (number, WrongStep { step, .. }) in WRONG_STEPS.iter().enumerate() {
        let file = dir.path().join(format!("wrong-{number}.yaml"));
        fs::write(file, format!("{SCENARIO_WITH_BOUND_PVC}\n- {step}\n"))?;
    }

    // Other tests clear the kernel log, so the evidence may have no line from the boot.
    croft_lab(&["node", "node1", &format!("echo {KERNEL_LINE} >/dev/kmsg")]);

    let junit_file = dir.path().join("junit.xml");
    let report = printed(&croft_lab(&[
        "run",
        "--evidence",
        &path_arg(&dir.path().join(".evidence")),
        "--junit",
        &path_arg(&junit_file),
        &path_arg(dir.path()),
    ]));

    for (number, WrongStep { step, message }) in WRONG_STEPS.iter().enumerate() {
        let heading = format!("wrong-{number}, step 3 of 3");
        let failure = report.split("FAIL ").find(|part| part.contains(&heading));
        let location = format!("wrong-{number}.yaml:6\n  - {step}");
        ensure_contains(failure.unwrap_or(&report), &location)?;
        ensure_contains(failure.unwrap_or_default(), message)?;
    }

    let junit = fs::read_to_string(junit_file)?;
    ensure_contains(&junit, &format!(r#"failures="{}""#, WRONG_STEPS.len()))?;

    check_evidence(&report)
}

/// Checks the files in the first evidence directory that a report names.
fn check_evidence(report: &str) -> Result<(), Failed> {
    let dir = report
        .lines()
        .find_map(|line| line.trim().strip_prefix("evidence "))
        .ok_or("no evidence is named")?;
    let dir = Path::new(dir.trim());

    fs::metadata(dir.join("node1-console.log"))?;
    for (name, expected) in [
        ("objects.yaml", "PersistentVolumeClaim"),
        ("node1-agent.log", "INFO"),
        ("node1-kubelet.log", "kubelet"),
        ("node1-quotas-and-mounts.txt", "@quotas"),
        ("node1-kernel.log", KERNEL_LINE),
    ] {
        ensure_contains(&fs::read_to_string(dir.join(name))?, expected)?;
    }
    Ok(())
}

/// The first scenario unmounts node1's pool and fails. The second passes only if the harness has
/// repaired the node in between.
fn a_broken_node_does_not_fail_the_rest() -> Result<(), Failed> {
    let header = "about: x\nalone: true\nnodes: { node1: {} }\nsteps:";
    let break_node = "- on-node: { node: node1, run: umount /var/lib/croft; exit 1 }";
    let provision = "- claim: { name: data, size: 8Mi, node: node1 }\n\
                     - expect-claim: { name: data, phase: Bound, within: 20s }";

    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("1.yaml"), format!("{header}\n{break_node}"))?;
    fs::write(dir.path().join("2.yaml"), format!("{header}\n{provision}"))?;

    let evidence_dir = path_arg(&dir.path().join(".evidence"));
    let output = croft_lab(&["run", "--evidence", &evidence_dir, &path_arg(dir.path())]);

    let report = printed(&output);
    ensure_contains(&report, "restarting node1")?;
    ensure_contains(&report, "1 passed, 1 failed")
}

/// Returns a test that is ignored unless a QEMU lab is running.
fn lab_test(name: &str, test: impl FnOnce() -> Result<(), Failed> + Send + 'static) -> Trial {
    Trial::ignorable_test(name, move || {
        let probe = croft_lab(&["node", "node2", "test -e /usr/sbin/lab-boot"]);
        if !probe.status.success() {
            return Ok(Completion::ignored_with(
                "it needs a QEMU lab: run `just up`",
            ));
        }
        test()?;
        Ok(Completion::Completed)
    })
}

fn main() -> ExitCode {
    let mut tests = vec![
        lab_test(
            "wrong_expectations_are_caught",
            wrong_expectations_are_caught,
        ),
        lab_test(
            "a_broken_node_does_not_fail_the_rest",
            a_broken_node_does_not_fail_the_rest,
        ),
    ];

    let mut files: Vec<PathBuf> = fs::read_dir("tests/failing")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    for file in files {
        let name = file.file_stem().unwrap().display().to_string();
        tests.push(lab_test(&name, move || scenario_fails_as_described(&file)));
    }

    // The tests share one lab, so they run one at a time.
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::from_args()
    };
    libtest_mimic::run(&arguments, tests).exit_code()
}
