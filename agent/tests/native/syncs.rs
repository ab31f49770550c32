//! Tests how often a volume's life flushes the disk, and what restores the writes that wait for no
//! flush.

use std::{fs, os::unix::fs::MetadataExt};

use croft_model::volume::State;
use croft_pool::{DeleteReason, Fault, Pool};
use nix::sys::stat::{major, minor};
use rstest::rstest;

use crate::{
    failure::assert_fails,
    host::{Host, id, prepare_publish, request},
};

const PV_UID: &str = "6f1d2c3b-8a47-4e59-9b10-2d5c7e8f9a01";

/// Returns how often `work` makes the pool's disk flush its cache. On a loop device, a sync that
/// writes the XFS log takes two flushes, and one that only overwrites data takes one.
fn flushes_during(host: &Host, work: impl FnOnce()) -> u64 {
    const FLUSHES_FIELD: usize = 15;
    let device = fs::metadata(host.path("pool")).unwrap().dev();
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let read = || -> u64 {
        let stat = fs::read_to_string(&path).unwrap();
        let field = stat.split_whitespace().nth(FLUSHES_FIELD).unwrap();
        field.parse().unwrap()
    };

    let before = read();
    work();
    read() - before
}

#[test]
fn a_bind_and_a_deletion_take_two_syncs_each_and_a_publish_one() {
    let host = Host::new();
    let pool = host.pool(&["first"]);
    let release = DeleteReason::Released(PV_UID.into());

    // XFS also writes its log by itself at times, so the least of several counts is taken.
    let mut least = [u64::MAX; 3];
    for _ in 0..3 {
        let bind = flushes_during(&host, || {
            pool.create(&request("a", 8)).unwrap();
            pool.adopt_new(&id("a"), PV_UID).unwrap();
        });
        let publish = flushes_during(&host, || prepare_publish(&pool, "a").unwrap());
        let delete = flushes_during(&host, || pool.delete(&id("a"), &release).unwrap());
        least = [
            least[0].min(bind),
            least[1].min(publish),
            least[2].min(delete),
        ];
    }
    // Whether the one sync of a publish writes the log differs between machines.
    assert!(matches!(least, [4, 1 | 2, 3]), "{least:?}");
}

#[test]
fn a_resumed_deletion_syncs_its_mark_again() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    host.edit_record("a", "complete", "deleting");

    let resume = || pool.delete(&id("a"), &DeleteReason::Resumed).unwrap();
    // Removing the record takes only two.
    assert!(flushes_during(&host, resume) >= 3);
}

#[rstest]
#[case::by_the_repair_at_the_start(|pool: &Pool| pool.repair(&id("a")).unwrap())]
#[case::by_adopting_its_pv(|pool: &Pool| pool.adopt(&id("a"), PV_UID).unwrap())]
fn a_lost_completion_is_restored(#[case] restore: fn(&Pool)) {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    host.edit_record("a", "complete", "creating");
    assert_fails!(prepare_publish(&pool, "a"), Fault::Incomplete(_));

    restore(&pool);
    prepare_publish(&pool, "a").unwrap();
}

#[test]
fn an_unfinished_copy_is_never_taken_for_complete() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    pool.create_from(&request("a", 8), &pool, &id("source"))
        .unwrap();
    host.edit_record("a", "complete", "creating");

    pool.repair(&id("a")).unwrap();
    let volume = pool.find(&id("a"), None).unwrap().unwrap();
    assert_eq!(volume.record.state, State::Creating);
}
