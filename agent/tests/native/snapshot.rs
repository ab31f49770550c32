//! Taking, restoring and deleting snapshots in a pool. Pauses need a node's cgroups, so the
//! scenarios cover those.

use std::{fs, time::Duration};

use croft_model::{
    pool_error::FaultClass, quantity::Bytes, snapshot::Snapshot, volume::VolumeKind,
};
use croft_pool::{DeleteReason, Error, Pool, SnapshotRequest};
use rstest::rstest;

use crate::{
    clone::{NO_REFLINK, shares_blocks},
    failure::{assert_contains, error_of},
    host::{EMPTY, Host, MIB, file_backed_request, id, request},
    pod::Pod,
};

const RECORD: &str = "pool/snapshots/records/snap-1.json";

fn take(pool: &Pool, source: &str) -> Result<Snapshot, Error> {
    let max_pause = Duration::from_secs(5);
    pool.take_snapshot(&SnapshotRequest::new(id("snap-1"), id(source), max_pause))
}

fn restore(pool: &Pool, name: &str) -> Result<(), Error> {
    pool.restore_snapshot(&request(name, 8), pool, &id("snap-1"))?;
    Ok(())
}

fn read(host: &Host, file: &str) -> String {
    fs::read_to_string(host.path("pool/volumes").join(file)).unwrap()
}

#[track_caller]
fn assert_fails_as<T>(result: Result<T, Error>, class: FaultClass, text: &str) {
    let error = error_of(result);
    assert_eq!(error.fault.class(), class, "{error}");
    assert_contains(&error, text);
}

#[rstest]
#[case::by_reflink(&[], true)]
#[case::by_copy(NO_REFLINK, false)]
fn a_snapshot_outlives_its_source_and_a_restart(
    #[case] mkfs_options: &[&str],
    #[case] expect_shared: bool,
) {
    let host = Host::with_disk(320, mkfs_options);
    let pool = host.pool(&["source"]);
    fs::write(host.path("pool/volumes/source/data"), "old").unwrap();
    let first = take(&pool, "source").unwrap();
    assert_eq!(shares_blocks(&host, "source/data"), expect_shared);

    // Repeating the request does not take another.
    fs::write(host.path("pool/volumes/source/data"), "new").unwrap();
    assert_eq!(take(&pool, "source").unwrap(), first);
    pool.adopt(&id("source"), "pv").unwrap();
    let released = DeleteReason::Released("pv".into());
    pool.delete(&id("source"), &released).unwrap();

    let pool = host.pool(&[]);
    restore(&pool, "copy").unwrap();
    pool.delete_snapshot(&id("snap-1")).unwrap();
    assert_eq!(read(&host, "copy/data"), "old");
    assert_eq!(host.list("pool/snapshots/volumes"), EMPTY);
    assert_eq!(host.list("pool/snapshots/records"), EMPTY);
}

#[test]
fn a_pool_that_never_had_a_snapshot_has_no_trace_of_them() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    let before = host.list("pool");

    assert!(pool.snapshots().unwrap().is_empty());
    pool.delete_snapshot(&id("snap-1")).unwrap();
    assert_fails_as(
        restore(&pool, "copy"),
        FaultClass::NotFound,
        "does not exist",
    );
    pool.status().unwrap();
    assert_eq!(host.list("pool"), before);
    assert!(!before.contains(&"snapshots".into()));
}

#[test]
fn a_snapshot_is_allocated_its_data_until_it_is_deleted_and_is_refused_without_room() {
    let host = Host::new();
    let pool = host.pool(&[]);
    pool.create(&request("source", 150)).unwrap();
    let data = host.path("pool/volumes/source/data");
    let allocated = || pool.status().unwrap().promised.0 / MIB;
    let before = allocated();

    fs::write(&data, vec![1; 10 << 20]).unwrap();
    take(&pool, "source").unwrap();
    assert_eq!(allocated(), before + 10);
    pool.delete_snapshot(&id("snap-1")).unwrap();
    assert_eq!(allocated(), before);

    fs::write(&data, vec![1; 100 << 20]).unwrap();
    let refused = take(&pool, "source");
    assert_fails_as(refused, FaultClass::NoSpace, "the snapshot needs 1");
    assert_eq!(host.list("pool/snapshots/records"), EMPTY);
}

#[test]
fn a_writer_that_cannot_be_paused_makes_the_snapshot_wait_and_a_reader_does_not() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    let _reader = Pod::reader(&host, &pool, "source", "reader");
    let writer = Pod::writer(&host, &pool, "source", "writer");
    assert_fails_as(take(&pool, "source"), FaultClass::Busy, "is no pod's");

    drop(writer);
    let snapshot = take(&pool, "source").unwrap();
    assert_eq!(snapshot.details.paused_milliseconds, None);
}

#[test]
fn an_unfinished_snapshot_is_never_restored_and_is_taken_again() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    let source = host.path("pool/volumes/source");
    fs::write(source.join("old"), "").unwrap();
    take(&pool, "source").unwrap();
    let record = fs::read_to_string(host.path(RECORD)).unwrap();
    fs::write(host.path(RECORD), record.replace("complete", "creating")).unwrap();
    assert_fails_as(
        restore(&pool, "copy"),
        FaultClass::NotFound,
        "is not complete",
    );

    fs::rename(source.join("old"), source.join("new")).unwrap();
    take(&pool, "source").unwrap();
    restore(&pool, "copy").unwrap();
    assert_eq!(host.list("pool/volumes/copy"), ["new"]);
}

#[rstest]
#[case::corrupt_record(|host: &Host| fs::write(host.path(RECORD), "{"))]
#[case::missing_record(|host: &Host| fs::remove_file(host.path(RECORD)))]
#[case::missing_data(|host: &Host| fs::remove_dir(host.path("pool/snapshots/volumes/snap-1")))]
fn a_damaged_snapshot_is_neither_restored_nor_replaced_until_it_is_purged(
    #[case] damage: fn(&Host) -> std::io::Result<()>,
) {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    take(&pool, "source").unwrap();
    damage(&host).unwrap();

    assert_fails_as(restore(&pool, "copy"), FaultClass::Damaged, "purge snap-1");
    assert_fails_as(take(&pool, "source"), FaultClass::Damaged, "purge snap-1");
    assert_eq!(host.list("pool/volumes"), ["source"]);
    pool.status().unwrap();
    assert_eq!(pool.snapshot_figures().damaged, 1);

    pool.purge_snapshot(&id("snap-1")).unwrap();
    assert!(pool.snapshots().unwrap().is_empty());
}

#[test]
fn a_backing_file_that_was_cut_short_is_not_restored() {
    let host = Host::new();
    let pool = host.pool(&[]);
    pool.create(&file_backed_request("raw", VolumeKind::Block, 8))
        .unwrap();
    assert_eq!(take(&pool, "raw").unwrap().details.size, Bytes(8 * MIB));
    fs::write(host.path("pool/snapshots/volumes/snap-1/image"), "short").unwrap();

    let copy = file_backed_request("copy", VolumeKind::Block, 8);
    let restored = pool.restore_snapshot(&copy, &pool, &id("snap-1"));
    assert_fails_as(restored, FaultClass::Damaged, "cut short");
}

#[test]
fn unsharing_changes_no_content_and_leaves_no_block_shared() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    // The length is no multiple of a block.
    let content = "0123456789".repeat(300_001);
    fs::write(host.path("pool/volumes/source/data"), &content).unwrap();
    take(&pool, "source").unwrap();
    assert!(shares_blocks(&host, "source/data"));

    pool.unshare(&id("source")).unwrap();
    assert!(!shares_blocks(&host, "source/data"));
    assert!(read(&host, "source/data") == content);
    let record = pool.find(&id("source"), None).unwrap().unwrap().record;
    assert_eq!(record.sharing_mark(), None);
    restore(&pool, "copy").unwrap();
    assert!(read(&host, "copy/data") == content);
}
