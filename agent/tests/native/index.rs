//! What a pool remembers of its volumes follows the disk, whoever changes that.

use std::fs;

use croft_agent::{
    pool::{Damage, Pool},
    volume::{Mode, Request},
};

use crate::host::{Host, disk, fails, request};

fn damage(pool: &Pool) -> Vec<(String, Damage)> {
    pool.survey()
        .unwrap()
        .damaged
        .into_iter()
        .map(|(id, (damage, _))| (id.to_string(), damage))
        .collect()
}

/// Of this thread, so far.
fn reads() -> u64 {
    let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
    counters
        .lines()
        .find_map(|line| line.strip_prefix("syscr: "))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn neither_a_survey_nor_a_new_volume_reads_the_other_records() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let cost = |name: &str| {
        pool.survey().unwrap();
        let before = reads();
        pool.create(&request(name, 1)).unwrap();
        pool.survey().unwrap();
        reads() - before
    };
    let first = cost("first");
    (0..50).for_each(|number| drop(pool.create(&request(&format!("v{number}"), 1)).unwrap()));
    assert_eq!(cost("last"), first);
}

#[test]
fn a_promise_of_another_process_counts_at_once() {
    let host = Host::new();
    let (one, other) = (host.pool(&["a"]), host.pool(&[]));
    let room = one.room().unwrap().0 >> 20;
    let taken = other
        .create(&request("b", room / 2))
        .unwrap()
        .record
        .project_id;
    fails(one.create(&request("c", room / 2)), "not enough space");
    assert_ne!(
        one.create(&request("c", 1)).unwrap().record.project_id,
        taken
    );
}

#[test]
fn changes_that_take_no_space_are_noticed_and_so_is_their_repair() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    pool.create(&Request {
        mode: Mode::Block,
        ..request("b", 8)
    })
    .unwrap();
    let (record, file, aside) = (
        host.path("pool/records/a.json"),
        host.path("pool/volumes/b/image"),
        host.path("pool/x"),
    );
    assert_eq!([damage(&pool), damage(&pool)], [[], []]);

    let text = fs::read_to_string(&record).unwrap();
    fs::write(&record, text.replace("complete", "spoilt")).unwrap();
    fs::rename(&file, &aside).unwrap();
    assert_eq!(
        damage(&pool),
        [
            ("a".into(), Damage::Record),
            ("b".into(), Damage::Directory)
        ]
    );
    fs::write(&record, text).unwrap();
    fs::rename(&aside, &file).unwrap();
    assert_eq!(damage(&pool), []);
}

#[test]
fn changes_made_after_an_unmount_are_noticed() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    assert_eq!(damage(&pool), []);
    host.unplug();
    host.replug();
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    assert_eq!(damage(&pool), [("a".into(), Damage::Directory)]);
}

#[test]
fn an_older_copy_mounted_over_the_pool_is_read_afresh() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    assert_eq!(pool.survey().unwrap().volumes.len(), 1);
    let (identity, copy) = (
        fs::read(host.path("pool/pool.json")).unwrap(),
        disk(&host.path("copy.img")),
    );
    host.plug(&copy);
    ["records", "volumes"]
        .iter()
        .for_each(|name| fs::create_dir(host.path("pool").join(name)).unwrap());
    fs::write(host.path("pool/pool.json"), identity).unwrap();
    assert_eq!(pool.survey().unwrap().volumes.len(), 0);
}

#[test]
fn more_changes_than_the_kernel_queues_lose_none() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    assert_eq!(damage(&pool), []);
    let queued: u32 = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    let names = ["pool/records/one.x", "pool/records/two.x"].map(|name| host.path(name));
    fs::write(&names[0], "").unwrap();
    (0..=queued as usize / 2)
        .for_each(|turn| fs::rename(&names[turn % 2], &names[(turn + 1) % 2]).unwrap());
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    assert_eq!(damage(&pool), [("a".into(), Damage::Directory)]);
}
