//! What an administrator asks of a pool, and the copy that an import makes.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, lchown, symlink},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use croft_agent::{
    config::Config,
    pool::{Error, Pool, Progress, Source, Stored, Warrant},
    quantity::Bytes,
    volume::{Request, State},
};
use nix::mount::{MsFlags, mount};
use rstest::rstest;
use rustix::fs::{CWD, FileType, Mode, XattrFlags, lgetxattr, lsetxattr, mknodat};

use serde_json::{Value, json};

use crate::{
    csi::{Agent, eventually},
    host::{Host, disk, fails, id, request},
};

/// An access control list that lets user 7 read.
const ACL: &[u8] =
    b"\x02\0\0\0\x01\0\x07\0\xff\xff\xff\xff\x02\0\x04\0\x07\0\0\0\x04\0\x05\0\xff\xff\xff\xff\
    \x10\0\x05\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";
/// The capability to bind low ports.
const CAPABILITY: &[u8] = b"\x01\0\0\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
const XATTRS: [(&str, &str, &[u8]); 5] = [
    ("dir/file", "user.note", b"\0kept"),
    ("dir/file", "security.capability", CAPABILITY),
    ("link", "trusted.note", b""),
    ("dir", "system.posix_acl_default", ACL),
    ("sparse", "system.posix_acl_access", ACL),
];

fn source(host: &Host, path: &str) -> anyhow::Result<Source> {
    let config = Config::parse(&host.config(false)).unwrap();
    let folders = vec!["/old".into(), "/pool".into()];
    Source::open(
        &Config {
            import_folders: folders,
            import_root: host.root.clone(),
            ..config
        },
        path.as_ref(),
    )
}

/// A folder to import, on an XFS of its own.
fn original(host: &Host) -> PathBuf {
    fs::create_dir(host.path("old")).unwrap();
    let device = disk(&host.path("old.img"));
    mount(
        device.path().as_deref(),
        &host.path("old"),
        Some("xfs"),
        MsFlags::empty(),
        None::<&str>,
    )
    .unwrap();
    fs::create_dir_all(host.path("old/v/dir")).unwrap();
    fs::write(host.path("old/v/dir/file"), "content").unwrap();
    host.path("old/v")
}

fn import(host: &Host, pool: &Pool, seal: bool) -> Result<Stored, Error> {
    pool.import(
        &request("a", 32),
        &source(host, "/old/v").unwrap(),
        seal,
        &Progress::default(),
    )
}

/// What other programs see in a tree.
fn describe(root: &Path) -> String {
    let script = r"find . -printf '%p %y %m %U %G %n %T@ %l\n' | sort; find . -type f -exec sha1sum {} + | sort
        stat -c '%t %T' device";
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(root)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn an_import_keeps_everything_that_a_tree_can_hold() {
    let host = Host::new();
    let (pool, from, to) = (host.pool(&[]), original(&host), host.path("pool/volumes/a"));
    fs::hard_link(from.join("dir/file"), from.join("again")).unwrap();
    symlink("/etc/passwd", from.join("link")).unwrap();
    fs::hard_link(from.join("link"), from.join("link too")).unwrap();
    fs::write(
        from.join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff\n")),
        "odd",
    )
    .unwrap();
    for (name, kind) in [
        ("pipe", FileType::Fifo),
        ("socket", FileType::Socket),
        ("device", FileType::CharacterDevice),
    ] {
        mknodat(
            CWD,
            from.join(name),
            kind,
            Mode::RWXU,
            rustix::fs::makedev(1, 3),
        )
        .unwrap();
    }
    let sparse = File::create(from.join("sparse")).unwrap();
    sparse
        .write_all_at(&vec![7; 9 << 20], 20 << 20)
        .and_then(|()| sparse.set_len(64 << 20))
        .unwrap();
    lchown(from.join("link"), Some(5), Some(6))
        .and(chown(from.join("again"), Some(999), Some(70)))
        .unwrap();
    for (name, mode) in [("again", 0o6755), ("dir", 0o2500), (".", 0o1710)] {
        fs::set_permissions(from.join(name), Permissions::from_mode(mode)).unwrap();
    }
    for (name, key, value) in XATTRS {
        lsetxattr(from.join(name), key, value, XattrFlags::empty()).unwrap();
    }

    assert_eq!(
        import(&host, &pool, true).unwrap().record.state,
        State::Complete
    );
    assert_eq!(describe(&to), describe(&from));
    assert_eq!(
        fs::metadata(to.join("sparse")).unwrap().blocks() * 512,
        9 << 20
    );
    for (name, key, value) in XATTRS {
        let mut found = [0; 99];
        let length = lgetxattr(to.join(name), key, &mut found).unwrap();
        assert_eq!(&found[..length], value, "{key}");
    }
}

#[test]
fn a_copy_is_unusable_until_sealed_and_never_rewritten_after() {
    let host = Host::new();
    let (pool, from) = (host.pool(&["b"]), original(&host));
    import(&host, &pool, false).unwrap();
    fails(pool.lend(&id("a"), |_| ()), "still being created");
    fails(pool.keep(&id("a")), "still being created");
    fails(pool.delete(&id("a"), &Warrant::Abandoned), "is kept");

    fs::rename(&from, host.path("old/away"))
        .and(fs::create_dir_all(from.join("stand-in")))
        .unwrap();
    fails(import(&host, &pool, true), "not the folder that it was");
    fs::remove_dir_all(&from)
        .and(fs::rename(host.path("old/away"), &from))
        .unwrap();
    fs::write(from.join("dir/file"), "changed").unwrap();
    import(&host, &pool, true).unwrap();
    fs::write(from.join("dir/file"), "too late").unwrap();
    import(&host, &pool, true).unwrap();
    assert_eq!(
        fs::read_to_string(host.path("pool/volumes/a/dir/file")).unwrap(),
        "changed"
    );
    let over_another = pool.import(
        &request("b", 8),
        &source(&host, "/old/v").unwrap(),
        true,
        &Progress::default(),
    );
    fails(over_another, "not an import of this folder");
}

#[rstest]
#[case("/older/v", "none of the chart's importFolders")]
#[case("/old/../state", "must not contain ..")]
#[case("/old/link", "following no link")]
#[case("/old/absent", "No such file")]
#[case("/pool/volumes/a", "overlaps /pool")]
fn only_the_listed_folders_are_read(#[case] path: &str, #[case] words: &str) {
    let host = Host::new();
    fs::create_dir_all(host.path("old/v"))
        .and(symlink("v", host.path("old/link")))
        .unwrap();
    fails(source(&host, path), words);
}

#[test]
fn a_mount_or_an_endless_depth_stops_an_import() {
    let host = Host::new();
    let (pool, from) = (host.pool(&[]), original(&host));
    mount(
        Some(&host.path("kubelet")),
        &from.join("dir"),
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap();
    fails(
        import(&host, &pool, true),
        "\"./dir\": something is mounted on it",
    );
    fs::create_dir_all(from.join("a/".repeat(300))).unwrap();
    fails(import(&host, &pool, true), "directories deep");
}

#[test]
fn a_deleted_volume_is_kept_for_its_time_and_no_stale_decision_outlives_its_return() {
    let host = Host::new();
    let (pool, a, released) = (host.pool(&[]), id("a"), Warrant::Released("v1".into()));
    pool.create(&Request {
        keep_deleted_for: Some(Duration::from_secs(60)),
        ..request("a", 8)
    })
    .unwrap();
    let release = || {
        pool.adopt(&a, "v1")
            .and(pool.delete(&a, &released))
            .unwrap()
    };
    release();
    let end = pool
        .find(&a, None)
        .unwrap()
        .unwrap()
        .record
        .expires_at()
        .unwrap();
    fails(
        pool.delete(&a, &Warrant::Expired(end - 1)),
        "its time is not up",
    );

    pool.keep(&a).unwrap();
    fails(
        pool.delete(&a, &Warrant::Expired(u64::MAX)),
        "its time is not up",
    );
    fails(pool.delete(&a, &released), "another PV");
    fails(
        pool.delete(&a, &Warrant::Purged(Some("v1".into()))),
        "another PV",
    );
    release();
    pool.lend(&a, |_| ()).unwrap();
    fails(
        pool.delete(&a, &Warrant::Expired(u64::MAX)),
        "its time is not up",
    );
    release();
    pool.delete(&a, &Warrant::Expired(u64::MAX)).unwrap();
    assert_eq!(host.list("pool/volumes"), [""; 0]);
}

#[test]
fn a_volume_shrinks_only_unmounted_and_never_below_its_bytes_or_files() {
    let host = Host::new();
    let (pool, a, data) = (host.pool(&["a"]), id("a"), host.path("pool/volumes/a"));
    fs::write(data.join("file"), vec![1; 2 << 20]).unwrap();
    fails(
        pool.shrink(&a, Bytes(1 << 20)),
        "the smallest size that holds it is 2Mi",
    );
    (0..2046).for_each(|number| drop(File::create(data.join(number.to_string())).unwrap()));
    fails(
        pool.shrink(&a, Bytes(3 << 20)),
        "the smallest size that holds it is 4Mi",
    );
    assert_eq!(
        pool.shrink(&a, Bytes(6 << 20)).unwrap().record.limit.inodes,
        3072
    );
    assert_eq!(
        pool.shrink(&a, Bytes::MAX).unwrap().record.limit.bytes,
        Bytes(6 << 20)
    );
    mount(
        Some(&data),
        &host.path("kubelet/pods"),
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap();
    fails(pool.shrink(&a, Bytes(5 << 20)), "still mounted");
}

#[test]
fn only_the_disk_that_was_seen_is_accepted() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let first = pool.identities().unwrap().0;
    fails(pool.accept(None), "it has changed");
    host.unplug();
    fails(pool.accept(None), "nothing is mounted");
    host.plug(&disk(&host.path("blank.img")));
    assert_ne!(Some(pool.accept(None).unwrap()), first);
    pool.create(&request("b", 8)).unwrap();

    host.unplug();
    host.replug();
    fails(pool.check(), "a different disk");
    pool.accept(first).unwrap();
    assert_eq!(pool.handles().unwrap(), [id("a")].into());
}

#[tokio::test]
async fn the_admin_command_reaches_the_running_agent_and_only_requests_that_it_knows_whole_are_done()
 {
    let host = Host::new();
    let uuid = host.pool(&["a"]).identities().unwrap().0;
    let (_agent, socket) = (
        Agent::start(&host),
        host.path("kubelet/plugins/croft.local/admin.sock"),
    );
    eventually("the socket", async || {
        std::os::unix::net::UnixStream::connect(&socket).ok()
    })
    .await;
    assert_eq!(fs::metadata(&socket).unwrap().mode() & 0o77, 0);
    let ask = |request: Value| {
        let mut admin = Command::new(env!("CARGO_BIN_EXE_croft"));
        let output = admin
            .args(["admin", &request.to_string(), "--config"])
            .arg(host.path("config.yaml"))
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let purge = |handle, uuid| json!({"pool": {"purge": {"volume": {"pool": "default", "poolUuid": uuid, "handle": handle}}}});
    let mut from_a_newer_plugin = purge("a", uuid);
    from_a_newer_plugin["pool"]["purge"]["dryRun"] = true.into();
    for (request, words) in [
        (json!("report"), r#""handle":"a""#),
        (purge("../records", uuid), "not a volume handle"),
        (purge("a", Some(uuid::Uuid::nil())), "a different disk"),
        (from_a_newer_plugin, "unknown field"),
    ] {
        let answer = ask(request);
        assert!(answer.contains(words), "{answer}");
        assert_eq!(host.list("pool/volumes"), ["a"]);
    }
    assert!(ask(purge("a", uuid)).contains("done"));
    assert_eq!(host.list("pool/volumes"), [""; 0]);
}
