//! Creating, growing and deleting directory volumes, and checking that the pool's disk is its own.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
    thread,
};

use croft_model::{
    config::{Config, PoolConfig},
    quantity::Bytes,
};
use croft_monitor::Pools;
use croft_pool::{DeleteReason, Fault, Pool};
use nix::{mount::umount, sys::stat, unistd::mkfifo};
use rstest::rstest;
use rustix::fs::{
    FallocateFlags, IFlags, Mode, OFlags, fallocate, ioctl_setflags, mkdirat, openat,
};
use uuid::Uuid;

use crate::{
    failure::{assert_contains, assert_fails},
    host::{
        EMPTY, Host, MIB, bind_mount, enforce_setting, id, new_xfs_disk, prepare_publish, request,
    },
};

/// Gives the volume a PV with the UID `v1`. Returns the reason to delete the volume once that PV
/// is Released.
fn assign_pv(pool: &Pool, volume: &str) -> DeleteReason {
    pool.adopt(&id(volume), "v1").unwrap();
    DeleteReason::Released("v1".into())
}

/// Creates a chain of directories under `root`. Works by descriptor, so any depth is possible.
fn create_nested_directories(root: &Path, depth: usize) {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut parent = File::open(root).unwrap();
    for _ in 0..depth {
        mkdirat(&parent, "deep", Mode::empty()).unwrap();
        let child = openat(&parent, "deep", flags, Mode::empty()).unwrap();
        parent = child.into();
    }
}

/// Extends an empty file until its filesystem or its quota has no block left.
fn fill(file: &File) {
    let mut length = 0;
    for step in [MIB, 4096] {
        while fallocate(file, FallocateFlags::empty(), length, step).is_ok() {
            length += step;
        }
    }
}

#[test]
fn a_volume_is_created_once_and_only_grows() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let permissions = |path| fs::metadata(host.path(path)).unwrap().mode() & 0o7777;
    assert_eq!(permissions("pool/volumes"), 0o700);
    assert_eq!(permissions("pool/records"), 0o700);
    assert_eq!(permissions("pool/volumes/a"), 0o777);

    fs::write(host.path("pool/volumes/a/data"), "kept").unwrap();
    // A field from a later version must survive when the record is rewritten.
    host.edit_record("a", r#""mode""#, r#""fromLater": 7, "mode""#);

    let grow = |bytes| pool.grow(&id("a"), Bytes(bytes));
    assert_eq!(grow(16 * MIB - 1).unwrap(), Bytes(16 * MIB));
    assert_eq!(grow(1).unwrap(), Bytes(16 * MIB));
    assert_fails!(
        grow(1 << 30),
        Fault::NoRoom { .. },
        "not enough space for 1Gi"
    );

    let record = host.pool(&[]).create(&request("a", 8)).unwrap().record;
    assert_eq!(record.limit.bytes, Bytes(16 * MIB));
    assert_eq!(record.limit.inodes, 8192);
    assert_eq!(record.later["fromLater"], 7);
    assert_eq!(host.list("pool/volumes/a"), ["data"]);
}

#[test]
fn without_enforced_quotas_nothing_is_created_and_the_error_names_the_fix() {
    let host = Host::new();
    host.remount_disk_without_quotas();
    let pool = host.pool_at_startup("enforce: true");
    pool.set_expected_uuids(BTreeSet::new());
    let error = pool.create(&request("a", 8)).unwrap_err();
    assert!(matches!(error.fault, Fault::NotEnforced(_)), "{error:?}");
    assert_contains(
        &error,
        "pool default at /pool: project quotas are not enforced",
    );
    assert_contains(&error, "with the option prjquota");
    assert_eq!(host.list("pool"), EMPTY);

    // An existing volume cannot grow, but can still be published.
    let unenforced = host.pool_at_startup("enforce: false");
    unenforced.set_expected_uuids(BTreeSet::new());
    unenforced.create(&request("old", 8)).unwrap();
    assert_fails!(pool.create(&request("a", 8)), Fault::NotEnforced(_));
    assert_fails!(
        pool.grow(&id("old"), Bytes(16 * MIB)),
        Fault::NotEnforced(_)
    );
    assert!(prepare_publish(&pool, "old").is_ok());
}

#[test]
fn a_blank_disk_stays_blank_until_nothing_names_an_earlier_one() {
    let host = Host::new();
    let pool = host.pool_at_startup(&enforce_setting());
    assert_fails!(pool.check(), Fault::Unconfirmed, "not initialised until");

    pool.set_expected_uuids([Uuid::from_u128(1)].into());
    assert_fails!(pool.check(), Fault::Missing(_));
    assert_eq!(host.list("pool"), EMPTY);

    pool.set_expected_uuids(BTreeSet::new());
    pool.check().unwrap();
    assert_eq!(
        fs::read(host.path("pool/pool.json")).unwrap(),
        fs::read(host.path("state/pools/default.json")).unwrap()
    );
}

#[test]
fn every_operation_fails_while_the_disk_is_missing_or_swapped() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let released = assign_pv(&pool, "a");
    let assert_all_fail = |is_expected: fn(&Fault) -> bool| {
        assert_fails!(pool.create(&request("b", 8)), fault if is_expected(fault));
        assert_fails!(prepare_publish(&pool, "a"), fault if is_expected(fault));
        assert_fails!(pool.grow(&id("a"), Bytes(16 * MIB)), fault if is_expected(fault));
        assert_fails!(pool.delete(&id("a"), &released), fault if is_expected(fault));
    };

    host.unmount_disk();
    assert_all_fail(|fault| matches!(fault, Fault::Missing(_)));
    assert_eq!(host.list("pool"), EMPTY);

    host.mount_disk(&new_xfs_disk(&host.path("other.img")));
    assert_all_fail(|fault| matches!(fault, Fault::Missing(_)));

    let other_identity = format!(r#"{{"format": 1, "uuid": "{}"}}"#, Uuid::nil());
    fs::write(host.path("pool/pool.json"), other_identity).unwrap();
    assert_all_fail(|fault| matches!(fault, Fault::Swapped { .. }));

    host.unmount_disk();
    host.mount_original_disk();
    pool.delete(&id("a"), &released).unwrap();
    assert_eq!(host.list("pool/volumes"), EMPTY);
}

#[test]
fn two_pools_cannot_share_a_filesystem() {
    let host = Host::new();
    let mut config = Config::parse(&host.config()).unwrap();
    let template = config.pools.remove(0);
    for name in ["one", "two"] {
        fs::create_dir(host.path("pool").join(name)).unwrap();
        config.pools.push(PoolConfig {
            name: name.into(),
            path: format!("/pool/{name}").into(),
            ..template.clone()
        });
    }
    let pools = Pools::new(&config);
    for pool in pools.iter() {
        pool.set_expected_uuids(BTreeSet::new());
    }

    pools.named("one").unwrap().check().unwrap();
    assert_fails!(
        pools.named("two").unwrap().create(&request("a", 8)),
        Fault::SharedFilesystem(_),
        "shares a filesystem with pool one"
    );
}

#[test]
fn concurrent_creates_never_overcommit_or_share_a_project_id() {
    let host = Host::new();
    let pool = &host.pool(&[]);

    let created: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..12)
            .map(|number| scope.spawn(move || pool.create(&request(&format!("v{number}"), 50))))
            .collect();
        threads
            .into_iter()
            .filter_map(|thread| thread.join().unwrap().ok())
            .collect()
    });

    let project_ids: BTreeSet<_> = created
        .iter()
        .map(|volume| volume.record.project_id)
        .collect();
    assert_eq!(project_ids.len(), 3);
    assert_eq!(created.len(), 3);
    assert_eq!(host.list("pool/records").len(), 3);
    assert_eq!(host.list("pool/volumes").len(), 3);
}

#[rstest]
#[case::corrupt("\"state\"", "", "is corrupt")]
#[case::newer("\"format\": 1", "\"format\": 2", "has format 2")]
#[case::unlimited("8388608", "0", "out of range")]
#[case::misplaced("\"a\"", "\"b\"", "describes b")]
fn a_bad_record_blocks_only_its_own_volume(
    #[case] from: &str,
    #[case] to: &str,
    #[case] expected: &str,
) {
    let host = Host::new();
    let pool = host.pool(&[]);
    let damaged = pool.create(&request("a", 8)).unwrap().record;
    let released = assign_pv(&pool, "a");
    host.edit_record("a", from, to);

    assert_fails!(prepare_publish(&pool, "a"), Fault::SetAside(..), expected);
    assert_fails!(
        pool.delete(&id("a"), &released),
        Fault::SetAside(..),
        expected
    );
    assert_fails!(pool.create(&request("a", 8)), Fault::SetAside(..), expected);

    let other = pool.create(&request("b", 8)).unwrap().record;
    assert_ne!(other.project_id, damaged.project_id);
    assert_eq!(host.list("pool/volumes"), ["a", "b"]);
}

#[test]
fn a_lost_directory_or_record_is_never_recreated() {
    let host = Host::new();
    let pool = host.pool(&["a", "b"]);
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    fs::remove_file(host.path("pool/records/b.json")).unwrap();

    assert_fails!(prepare_publish(&pool, "a"), Fault::DataMissing(_));
    assert_fails!(pool.create(&request("a", 8)), Fault::DataMissing(_));

    let reason = "record is missing";
    assert_fails!(prepare_publish(&pool, "b"), Fault::SetAside(..), reason);
    assert_fails!(pool.create(&request("b", 8)), Fault::SetAside(..), reason);
}

#[test]
fn interrupted_operations_are_finished_or_cleaned_up() {
    let host = Host::new();
    let pool = host.pool(&["a", "b"]);
    host.edit_record("a", "complete", "creating");
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    host.edit_record("b", "complete", "deleting");
    fs::write(host.path("pool/records/c.json.tmp"), "{").unwrap();
    assert_fails!(
        prepare_publish(&pool, "a"),
        Fault::Incomplete(_),
        "still being created"
    );
    assert_fails!(
        prepare_publish(&pool, "b"),
        Fault::Deleting(_),
        "being deleted"
    );

    for handle in pool.handles().unwrap() {
        pool.repair(&handle).unwrap();
    }
    pool.create(&request("a", 8)).unwrap();
    pool.delete(&id("b"), &DeleteReason::Resumed).unwrap();
    assert_eq!(host.list("pool/records"), ["a.json"]);
    assert_eq!(host.list("pool/volumes"), ["a"]);
}

#[test]
fn deleting_needs_a_reason_that_matches_the_record() {
    let host = Host::new();
    let pool = host.pool(&["bound", "filled", "published", "unused"]);
    assign_pv(&pool, "bound");
    fs::write(host.path("pool/volumes/filled/data"), "").unwrap();
    prepare_publish(&pool, "published").unwrap();

    let delete = |volume, reason| pool.delete(&id(volume), &reason);
    let other_pv_released = DeleteReason::Released("v2".into());
    assert_fails!(
        delete("bound", other_pv_released),
        Fault::Kept(..),
        "another PV"
    );
    assert_fails!(
        delete("bound", DeleteReason::Resumed),
        Fault::Kept(..),
        "never released"
    );
    assert_fails!(
        delete("bound", DeleteReason::Abandoned),
        Fault::Kept(..),
        "has been in use"
    );
    assert_fails!(
        delete("published", DeleteReason::Abandoned),
        Fault::Kept(..),
        "has been in use"
    );
    assert_fails!(
        delete("filled", DeleteReason::Abandoned),
        Fault::Kept(..),
        "holds data"
    );

    delete("unused", DeleteReason::Abandoned).unwrap();
    assert_eq!(host.list("pool/volumes"), ["bound", "filled", "published"]);
}

#[test]
fn deleting_removes_any_tree_and_nothing_outside_it() {
    let host = Host::new();
    let pool = host.pool(&["a", "neighbour"]);
    let released = assign_pv(&pool, "a");
    let volume = host.path("pool/volumes/a");
    fs::write(host.path("pool/volumes/neighbour/data"), "kept").unwrap();
    symlink("../neighbour", volume.join("link")).unwrap();
    mkfifo(&volume.join("fifo"), stat::Mode::empty()).unwrap();

    let locked = volume.join("locked");
    fs::create_dir(&locked).unwrap();
    let locked_file = File::create(locked.join("file")).unwrap();
    ioctl_setflags(locked_file, IFlags::IMMUTABLE).unwrap();
    ioctl_setflags(File::open(&locked).unwrap(), IFlags::APPEND).unwrap();

    // This is deeper than any path can name, and than the usual limit on descriptors.
    create_nested_directories(&volume, 3000);

    let mount_point = volume.join("mounted");
    fs::create_dir(&mount_point).unwrap();
    bind_mount(&host.path("pool/volumes/neighbour"), &mount_point);
    assert_fails!(
        pool.delete(&id("a"), &released),
        Fault::Io { .. },
        "something is mounted on \"mounted\""
    );

    umount(&mount_point).unwrap();
    pool.delete(&id("a"), &DeleteReason::Resumed).unwrap();
    pool.delete(&id("a"), &released).unwrap();
    assert_eq!(host.list("pool/volumes"), ["neighbour"]);
    assert_eq!(host.list("pool/volumes/neighbour"), ["data"]);
}

#[test]
fn a_volume_on_a_full_disk_can_be_published_and_deleted() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let released = assign_pv(&pool, "a");

    // With quotas the first file stops at the volume's limit, and the second takes the rest.
    let inside_volume = File::create(host.path("pool/volumes/a/filler")).unwrap();
    let outside_volume = File::create(host.path("pool/filler")).unwrap();
    for file in [inside_volume, outside_volume] {
        fill(&file);
    }
    assert_fails!(
        pool.adopt(&id("a"), "v1"),
        Fault::Io { cause, .. } if cause.kind() == ErrorKind::StorageFull
    );

    prepare_publish(&pool, "a").unwrap();
    pool.delete(&id("a"), &released).unwrap();
    assert_eq!(host.list("pool/records"), EMPTY);
}
