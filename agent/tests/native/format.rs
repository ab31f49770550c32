//! Opening pools that earlier versions wrote.
//!
//! `tests/format-1` is a pool and its state directory in format 1, `tests/format-1-files` adds
//! file-backed volumes to it, `tests/format-1-snapshots` a snapshot, and `tests/format-1-moves` the
//! two ends of a move. None ever changes, and every version must open them.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use croft_model::{
    quantity::Bytes,
    volume::{State, VolumeId},
};
use croft_pool::{DeleteReason, Fault};
use croft_sys::mount::Source;
use rustix::fs::{AtFlags, statat};
use serde_json::{Value, json};

use crate::{
    failure::{assert_contains, assert_fails, error_of},
    host::{Host, MIB, cargo_path, enforce_setting, has_quotas, id, request},
};

/// Creates a host, and copies these directories of `tests` over its root.
fn host_with_fixtures(fixtures: &[&str]) -> Host {
    let host = Host::new();
    let package = cargo_path("CARGO_MANIFEST_DIR", env!("CARGO_MANIFEST_DIR"));
    let directories = fixtures
        .iter()
        .map(|name| package.join(format!("tests/{name}/.")));
    let status = Command::new("cp")
        .arg("-r")
        .args(directories)
        .arg(&host.root)
        .status()
        .unwrap();
    assert!(status.success());

    if has_quotas() {
        restore_project_ids(&host);
    }
    host
}

/// Puts each volume's directory into the project that its record names. Git keeps no project IDs,
/// and a pool with quotas refuses a directory that is outside its project.
fn restore_project_ids(host: &Host) {
    for name in host.list("pool/volumes") {
        let project = &read_record(host, &id(&name))["projectId"];
        let directory = format!("pool/volumes/{name}");
        host.xfs_io(&directory, &format!("chproj -R {project}"));
        host.xfs_io(&directory, "chattr -D +P");
    }
}

/// Returns the handle of one of the fixtures' numbered volumes.
fn fixture_volume(number: u8) -> VolumeId {
    id(&format!("pvc-00000000-0000-4000-8000-00000000000{number}"))
}

fn read_record(host: &Host, volume: &VolumeId) -> Value {
    let text = fs::read(host.path(&format!("pool/records/{volume}.json"))).unwrap();
    serde_json::from_slice(&text).unwrap()
}

#[test]
fn the_file_backed_volumes_of_format_1_are_understood() {
    let host = host_with_fixtures(&["format-1", "format-1-files"]);
    let status = host.pool_at_startup(&enforce_setting()).status().unwrap();

    // The first four volumes are the directories of `format-1`.
    let found: Vec<_> = status.volumes[4..]
        .iter()
        .map(|(record, _)| {
            let is_clone = record.cloned.is_some();
            let unknown_fields = record.later.len();
            (record.mode.kind(), is_clone, unknown_fields)
        })
        .collect();
    assert_eq!(found, [("block", false, 0), ("isolated", true, 0)]);
    assert_eq!(status.damaged, [].into());
}

#[test]
fn a_snapshot_of_format_1_is_understood_and_restored() {
    let host = host_with_fixtures(&["format-1", "format-1-snapshots"]);
    let pool = host.pool_at_startup(&enforce_setting());
    let name = id("snap-00000000-0000-4000-8000-000000000001");
    let path = host.path(&format!("pool/snapshots/records/{name}.json"));
    let stored: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();

    let understood = json!(pool.find_snapshot(&name).unwrap().unwrap().details);
    for (key, value) in stored["snapshot"].as_object().unwrap() {
        assert_eq!(understood[key], *value, "{key}");
    }
    pool.restore_snapshot(&request("copy", 8), &pool, &name)
        .unwrap();
    let data = fs::read_to_string(host.path("pool/volumes/copy/data")).unwrap();
    assert_eq!(data, "as it was\n");
}

#[test]
fn a_pool_of_format_1_is_served_grown_finished_and_deleted() {
    let host = host_with_fixtures(&["format-1"]);
    let bound = fixture_volume(1);
    let retained = fixture_volume(2);
    let unfinished = fixture_volume(3);
    let released = fixture_volume(4);
    let pool = host.pool_at_startup(&enforce_setting());

    let status = pool.status().unwrap();
    let found: Vec<_> = status
        .volumes
        .iter()
        .map(|(record, _)| {
            let pvc_name = record.origin.claim.name.as_str();
            let mebibytes = record.limit.bytes.0 / MIB;
            (pvc_name, record.state, mebibytes)
        })
        .collect();
    let expected = [
        ("bound", State::Complete, 8),
        ("retained", State::Complete, 16),
        ("unfinished", State::Creating, 24),
        ("released", State::Deleting, 32),
    ];
    assert_eq!(found, expected);
    assert_eq!(status.promised, Bytes(100 * MIB));

    let pool_uuid = "6f1d2c3b-8a47-4e59-9b10-2d5c7e8f9a01".parse().unwrap();
    let volume = pool.find(&bound, Some(pool_uuid)).unwrap().unwrap();
    assert_eq!(
        volume.record.later.len(),
        0,
        "a field of format 1 is no longer understood"
    );

    let data_file = pool.with_mount_source(&retained, |source| {
        let Source::Directory(directory) = source else {
            panic!("it is not a directory")
        };
        statat(directory, "data", AtFlags::empty()).unwrap()
    });
    assert_eq!(data_file.unwrap().st_size, 21);

    // A rewritten record must still be in format 1, or a rolled-back agent could not read it.
    let mut expected = read_record(&host, &bound);
    expected["limit"] = json!({ "bytes": 16 * MIB, "inodes": 8192 });
    pool.grow(&bound, Bytes(16 * MIB)).unwrap();
    let rewritten = read_record(&host, &bound);
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(rewritten[key], *value, "{rewritten}");
    }

    // The ownership comes from the record, and not from the repeated request.
    pool.create(&request(unfinished.as_str(), 24)).unwrap();
    let directory = fs::metadata(host.path(&format!("pool/volumes/{unfinished}"))).unwrap();
    assert_eq!(directory.uid(), 999);
    assert_eq!(directory.gid(), 70);
    assert_eq!(directory.mode() & 0o7777, 0o750);

    pool.delete(&released, &DeleteReason::Resumed).unwrap();
    let bound_pv_released = DeleteReason::Released("11111111-1111-4111-8111-111111111111".into());
    assert_fails!(pool.delete(&retained, &bound_pv_released), Fault::Kept(..));
    pool.delete(&bound, &bound_pv_released).unwrap();
    assert_eq!(
        host.list("pool/volumes"),
        [retained.as_str(), unfinished.as_str()]
    );
}

#[test]
fn a_move_of_format_1_stays_fenced_and_can_take_over() {
    let host = host_with_fixtures(&["format-1", "format-1-moves"]);
    let pool = host.pool_at_startup(&enforce_setting());
    let transfer = "22222222-2222-4222-8222-222222222222".parse().unwrap();

    let fenced = fixture_volume(7);
    let refusal = error_of(pool.with_mount_source(&fenced, |_| ()));
    assert_contains(&refusal, "it is being moved");
    pool.release_hold(&fenced, transfer).unwrap();
    pool.with_mount_source(&fenced, |_| ()).unwrap();

    let arrived = fixture_volume(8);
    pool.activate(&arrived, transfer, "new-pv").unwrap();
    let data = fs::read_to_string(host.path(&format!("pool/volumes/{arrived}/data")));
    assert_eq!(data.unwrap(), "arrived\n");
}
