//! `tests/format-1` is a pool and its state folder in format 1, and `tests/format-1-files` adds file-backed volumes
//! to it. Neither ever changes, and every version must open them.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use croft_agent::{
    mount::Source,
    pool::Warrant,
    quantity::Bytes,
    volume::{Request, State},
};
use serde_json::Value;

use crate::host::{Host, fails, id, request};

fn host_with(fixtures: &[&str]) -> Host {
    let host = Host::new();
    let folders = fixtures
        .iter()
        .map(|name| format!("{}/tests/{name}/.", env!("CARGO_MANIFEST_DIR")));
    assert!(
        Command::new("cp")
            .arg("-r")
            .args(folders)
            .arg(&host.root)
            .status()
            .unwrap()
            .success()
    );
    host
}

#[test]
fn the_file_backed_volumes_of_format_1_are_understood() {
    let host = host_with(&["format-1", "format-1-files"]);
    let survey = host.unlisted_pool(false).survey().unwrap();
    let found = survey.volumes[4..]
        .iter()
        .map(|(it, _)| (it.mode.kind(), it.cloned.is_some(), it.later.len()));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [("block", false, 0), ("isolated", true, 0)]
    );
    assert_eq!(survey.damaged, [].into());
}

#[test]
fn a_pool_of_format_1_is_served_grown_finished_and_deleted() {
    let host = host_with(&["format-1"]);
    let [bound, retained, unfinished, released] =
        [1, 2, 3, 4].map(|n| id(&format!("pvc-00000000-0000-4000-8000-00000000000{n}")));
    let pool = host.unlisted_pool(false);

    let survey = pool.survey().unwrap();
    let found = survey.volumes.iter().map(|(it, _)| {
        (
            it.origin.claim.name.as_str(),
            it.state,
            it.limit.bytes.0 >> 20,
        )
    });
    let expected = [
        ("bound", State::Complete, 8),
        ("retained", State::Complete, 16),
        ("unfinished", State::Creating, 24),
        ("released", State::Deleting, 32),
    ];
    assert_eq!(
        (found.collect::<Vec<_>>(), survey.promised),
        (expected.into(), Bytes(100 << 20))
    );
    let stored = pool
        .find(
            &bound,
            Some("6f1d2c3b-8a47-4e59-9b10-2d5c7e8f9a01".parse().unwrap()),
        )
        .unwrap()
        .unwrap();
    assert_eq!(
        stored.record.later.len(),
        0,
        "a field of format 1 is no longer understood"
    );
    let lent = pool.lend(&retained, |source| {
        let Source::Directory(directory) = source else {
            panic!("it is not a directory")
        };
        rustix::fs::statat(directory, "data", rustix::fs::AtFlags::empty())
    });
    assert_eq!(lent.unwrap().unwrap().st_size, 21);

    // What is written back must still be format 1, or a rollback could not read it.
    let read = || {
        let text = fs::read(host.path(&format!("pool/records/{bound}.json"))).unwrap();
        serde_json::from_slice::<Value>(&text).unwrap()
    };
    let mut before = read();
    pool.grow(&bound, Bytes(16 << 20)).unwrap();
    before["limit"] = serde_json::json!({ "bytes": 16 << 20, "inodes": 8192 });
    let after = read();
    assert!(
        before
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| after[key] == *value),
        "{after}"
    );

    pool.create(&Request {
        handle: unfinished.clone(),
        ..request("x", 24)
    })
    .unwrap();
    let made = fs::metadata(host.path(&format!("pool/volumes/{unfinished}"))).unwrap();
    assert_eq!(
        (made.uid(), made.gid(), made.mode() & 0o7777),
        (999, 70, 0o750)
    );
    pool.delete(&released, &Warrant::Resumed).unwrap();
    let warrant = Warrant::Released("11111111-1111-4111-8111-111111111111".into());
    fails(pool.delete(&retained, &warrant), "another PV");
    pool.delete(&bound, &warrant).unwrap();
    assert_eq!(
        host.list("pool/volumes"),
        [retained.as_str(), unfinished.as_str()]
    );
}
