//! What an administrator asks of a pool: to import, restore, shrink or purge a volume, and to
//! accept another disk.

use std::{
    fs::{self, File},
    os::unix::{
        fs::{MetadataExt, symlink},
        net::UnixStream,
    },
    path::PathBuf,
    time::Duration,
};

use croft_model::{
    config::Config,
    location::LocatedVolume,
    quantity::Bytes,
    volume::{Request, State},
};
use croft_pool::{DeleteReason, Error, Fault, Pool, Progress, Source};
use croft_sys::{copy::MAX_DEPTH, dir::Dir};
use rstest::rstest;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    agent::{Agent, croft_command, wait_for},
    clone_limits::descend,
    failure::{assert_fails, assert_fails_saying},
    host::{EMPTY, Host, MIB, bind_mount, id, mount_xfs, new_xfs_disk, prepare_publish, request},
    tree::{add_unusual_files, assert_same_unusual_tree, set_unusual_metadata},
};

/// Which pass of an import to run.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Copies the data, and leaves the volume unusable.
    Preliminary,
    /// Copies the data, and seals the volume: it becomes usable, and no import writes to it again.
    Final,
}

/// Opens a directory to import, for an agent that may import from `/old` and `/pool`.
fn open_source(host: &Host, path: &str) -> anyhow::Result<Source> {
    let config = Config {
        import_folders: vec!["/old".into(), "/pool".into()],
        import_root: host.root.clone(),
        ..Config::parse(&host.config()).unwrap()
    };
    Source::open(&config, path.as_ref())
}

/// Creates the directory `/old/v` on an XFS of its own, holding `dir/file`. Returns its path.
fn create_source(host: &Host) -> PathBuf {
    fs::create_dir(host.path("old")).unwrap();
    let device = new_xfs_disk(&host.path("old.img"));
    mount_xfs(&device, &host.path("old"));

    fs::create_dir_all(host.path("old/v/dir")).unwrap();
    fs::write(host.path("old/v/dir/file"), "content").unwrap();
    host.path("old/v")
}

/// Imports `/old/v` as the volume `a`.
fn import(host: &Host, pool: &Pool, pass: Pass) -> Result<LocatedVolume, Error> {
    let source = open_source(host, "/old/v").unwrap();
    let seal = pass == Pass::Final;
    pool.import(&request("a", 32), &source, seal, &Progress::default())
}

/// Sends a request to the running agent with `croft admin`, and returns what the command prints.
fn run_admin_command(host: &Host, request: &Value) -> String {
    let output = croft_command()
        .args(["admin", &request.to_string(), "--config"])
        .arg(host.path("config.yaml"))
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

fn purge_request(handle: &str, pool_uuid: Option<Uuid>) -> Value {
    let volume = json!({ "pool": "default", "poolUuid": pool_uuid, "handle": handle });
    json!({ "pool": { "purge": { "volume": volume } } })
}

#[test]
fn an_import_keeps_every_kind_of_file_and_its_metadata() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let source = create_source(&host);
    add_unusual_files(&source);
    set_unusual_metadata(&source);

    let record = import(&host, &pool, Pass::Final).unwrap().record;
    assert_eq!(record.state, State::Complete);
    assert_same_unusual_tree(&host.path("pool/volumes/a"), &source);
}

#[test]
fn a_live_import_is_unusable_until_its_final_pass_has_taken_the_changes() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let path = create_source(&host);
    fs::write(path.join("removed"), "soon").unwrap();
    let source = open_source(&host, "/old/v").unwrap();
    pool.import_live(&request("a", 32), &source, None, &Progress::default())
        .unwrap();
    assert_eq!(host.list("pool/volumes/a"), ["dir", "removed"]);
    assert_fails!(prepare_publish(&pool, "a"), Fault::Incomplete(..));

    fs::remove_file(path.join("removed")).unwrap();
    add_unusual_files(&path);
    set_unusual_metadata(&path);
    import(&host, &pool, Pass::Final).unwrap();
    assert_same_unusual_tree(&host.path("pool/volumes/a"), &path);
}

#[test]
fn an_imported_volume_is_unusable_until_sealed_and_never_rewritten_after() {
    let host = Host::new();
    let pool = host.pool(&["b"]);
    let source = create_source(&host);
    import(&host, &pool, Pass::Preliminary).unwrap();
    assert_fails!(prepare_publish(&pool, "a"), Fault::Incomplete(_));
    assert_fails!(pool.cancel_deletion(&id("a")), Fault::Incomplete(_));
    assert_fails!(
        pool.delete(&id("a"), &DeleteReason::Abandoned),
        Fault::Kept(..),
        "is kept"
    );

    // Another directory takes the source's path.
    fs::rename(&source, host.path("old/away")).unwrap();
    fs::create_dir_all(source.join("stand-in")).unwrap();
    assert_fails!(
        import(&host, &pool, Pass::Final),
        Fault::Kept(..),
        "not the folder that it was"
    );
    fs::remove_dir_all(&source).unwrap();
    fs::rename(host.path("old/away"), &source).unwrap();

    fs::write(source.join("dir/file"), "changed").unwrap();
    import(&host, &pool, Pass::Final).unwrap();
    fs::write(source.join("dir/file"), "too late").unwrap();
    import(&host, &pool, Pass::Final).unwrap();
    let imported = fs::read_to_string(host.path("pool/volumes/a/dir/file")).unwrap();
    assert_eq!(imported, "changed");

    // The volume `b` was not made by an import, so no import may overwrite it.
    let opened = open_source(&host, "/old/v").unwrap();
    let seal = true;
    assert_fails!(
        pool.import(&request("b", 8), &opened, seal, &Progress::default()),
        Fault::Kept(..),
        "not an import of this folder"
    );
}

#[rstest]
#[case("/older/v", "none of the chart's importFolders")]
#[case("/old/../state", "must not contain ..")]
#[case("/old/link", "following no link")]
#[case("/old/absent", "No such file")]
#[case("/pool/volumes/a", "overlaps /pool")]
fn an_import_reads_only_the_configured_directories(#[case] path: &str, #[case] expected: &str) {
    let host = Host::new();
    fs::create_dir_all(host.path("old/v")).unwrap();
    symlink("v", host.path("old/link")).unwrap();

    assert_fails_saying(open_source(&host, path), expected);
}

#[test]
fn an_import_fails_on_a_mount_point() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let source = create_source(&host);

    bind_mount(&host.path("kubelet"), &source.join("dir"));
    assert_fails!(
        import(&host, &pool, Pass::Final),
        Fault::Io { .. },
        "\"dir\": something is mounted on it"
    );
}

#[test]
fn an_import_fails_on_too_deep_a_tree() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let source = create_source(&host);

    descend(&Dir::open(&source).unwrap(), "a", MAX_DEPTH + 1);
    assert_fails!(
        import(&host, &pool, Pass::Final),
        Fault::Io { .. },
        "directories deep"
    );
}

#[test]
fn a_deleted_volume_is_kept_until_it_expires_and_restoring_it_cancels_the_deletion() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let volume = id("a");
    let kept_for_a_minute = Request {
        keep_deleted_for: Some(Duration::from_secs(60)),
        ..request("a", 8)
    };
    pool.create(&kept_for_a_minute).unwrap();
    let released = DeleteReason::Released("v1".into());
    let long_expired = DeleteReason::Expired(u64::MAX);
    let bind_and_release = || {
        pool.adopt(&volume, "v1").unwrap();
        pool.delete(&volume, &released).unwrap();
    };

    bind_and_release();
    let record = pool.find(&volume, None).unwrap().unwrap().record;
    let too_early = DeleteReason::Expired(record.expires_at().unwrap() - 1);
    assert_fails!(
        pool.delete(&volume, &too_early),
        Fault::Kept(..),
        "its time is not up"
    );

    // No decision to delete that was made before the volume was restored may still apply.
    pool.cancel_deletion(&volume).unwrap();
    let purged = DeleteReason::Purged(Some("v1".into()));
    assert_fails!(pool.delete(&volume, &long_expired), Fault::Kept(..));
    assert_fails!(pool.delete(&volume, &released), Fault::Kept(..));
    assert_fails!(
        pool.delete(&volume, &purged),
        Fault::Kept(..),
        "another PV now"
    );

    // Publishing the volume cancels its expiry too.
    bind_and_release();
    prepare_publish(&pool, "a").unwrap();
    assert_fails!(pool.delete(&volume, &long_expired), Fault::Kept(..));

    bind_and_release();
    pool.delete(&volume, &long_expired).unwrap();
    assert_eq!(host.list("pool/volumes"), EMPTY);
}

#[test]
fn a_volume_shrinks_only_while_unmounted_and_never_below_its_bytes_or_inodes() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let directory = host.path("pool/volumes/a");
    let shrink = |size| pool.shrink(&id("a"), size);

    fs::write(directory.join("file"), vec![1; 2 << 20]).unwrap();
    assert_fails!(
        shrink(Bytes(MIB)),
        Fault::TooSmall(..),
        "the smallest size that holds it is 2Mi"
    );

    // With `file` and the directory, these make 2048 inodes. The volume has one for every 2Ki.
    for number in 0..2046 {
        File::create(directory.join(number.to_string())).unwrap();
    }
    assert_fails!(
        shrink(Bytes(3 * MIB)),
        Fault::TooSmall(_, smallest) if *smallest == Bytes(4 * MIB)
    );

    let record = shrink(Bytes(6 * MIB)).unwrap().record;
    assert_eq!(record.limit.inodes, 3072);
    let record = shrink(Bytes::MAX).unwrap().record;
    assert_eq!(record.limit.bytes, Bytes(6 * MIB));

    bind_mount(&directory, &host.path("kubelet/pods"));
    assert_fails!(shrink(Bytes(5 * MIB)), Fault::Mounted(..));
}

#[test]
fn a_disk_is_accepted_only_if_it_is_the_one_that_the_administrator_saw() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let (original_uuid, _) = pool.identities().unwrap();
    let blank_disk = None;
    assert_fails!(pool.accept(blank_disk), Fault::Io { .. }, "it has changed");

    host.unmount_disk();
    assert_fails!(pool.accept(blank_disk), Fault::NotMounted(_));

    host.mount_disk(&new_xfs_disk(&host.path("blank.img")));
    let new_uuid = pool.accept(blank_disk).unwrap();
    assert_ne!(Some(new_uuid), original_uuid);
    pool.create(&request("b", 8)).unwrap();

    host.unmount_disk();
    host.mount_original_disk();
    assert_fails!(pool.check(), Fault::Swapped { .. });
    pool.accept(original_uuid).unwrap();
    assert_eq!(pool.handles().unwrap(), [id("a")].into());
}

#[tokio::test]
async fn the_running_agent_carries_out_only_admin_requests_that_it_fully_understands() {
    let host = Host::new();
    let (pool_uuid, _) = host.pool(&["a"]).identities().unwrap();
    let _agent = Agent::start(&host);
    let socket = host.path("kubelet/plugins/croft.local/admin.sock");
    wait_for("the socket", async || UnixStream::connect(&socket).ok()).await;
    assert_eq!(fs::metadata(&socket).unwrap().mode() & 0o77, 0);

    let mut from_newer_plugin = purge_request("a", pool_uuid);
    from_newer_plugin["pool"]["purge"]["dryRun"] = true.into();
    for (request, expected) in [
        (json!("report"), r#""handle":"a""#),
        (
            purge_request("../records", pool_uuid),
            "not a volume handle",
        ),
        (purge_request("a", Some(Uuid::nil())), "a different disk"),
        (from_newer_plugin, "unknown field"),
    ] {
        let response = run_admin_command(&host, &request);
        assert!(response.contains(expected), "{response}");
        assert_eq!(host.list("pool/volumes"), ["a"]);
    }

    let response = run_admin_command(&host, &purge_request("a", pool_uuid));
    assert!(response.contains("done"));
    assert_eq!(host.list("pool/volumes"), EMPTY);
}
