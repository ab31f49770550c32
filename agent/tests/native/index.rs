//! A pool's in-memory index of its volumes follows the disk, whoever changes the disk.

use std::{fs, io::Write, mem};

use croft_model::volume::{Request, VolumeKind};
use croft_pool::{Damage, Fault, Pool};

use crate::{
    failure::assert_fails,
    host::{Host, MIB, new_xfs_disk, request},
};

fn damaged_volumes(pool: &Pool) -> Vec<(String, Damage)> {
    let damaged = pool.status().unwrap().damaged;
    damaged
        .into_iter()
        .map(|(id, (damage, _))| (id.to_string(), damage))
        .collect()
}

/// Returns how many read system calls this thread has made.
fn read_syscalls() -> u64 {
    let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
    let count = counters
        .lines()
        .find_map(|line| line.strip_prefix("syscr: "));
    count.unwrap().parse().unwrap()
}

#[test]
fn neither_the_status_nor_a_new_volume_reads_the_other_records() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let reads_to_create = |name: &str| {
        pool.status().unwrap();
        let before = read_syscalls();
        pool.create(&request(name, 1)).unwrap();
        pool.status().unwrap();
        read_syscalls() - before
    };

    // The first volume makes the pool's key for project IDs, and the others read it.
    pool.create(&request("first", 1)).unwrap();
    let reads_in_small_pool = reads_to_create("second");
    for number in 0..50 {
        pool.create(&request(&format!("v{number}"), 1)).unwrap();
    }
    assert_eq!(reads_to_create("last"), reads_in_small_pool);
}

#[test]
fn the_estimate_of_available_space_reads_no_quota_and_is_exact_after_a_check() {
    let host = Host::new();
    let pool = host.pool(&[]);
    pool.create(&request("a", 32)).unwrap();
    let before = pool.estimate_available().unwrap();
    assert_eq!(before, pool.available().unwrap());

    let mut file = fs::File::create(host.path("pool/volumes/a/file")).unwrap();
    file.write_all(&vec![1; 16 << 20]).unwrap();
    file.sync_all().unwrap();
    // A read of the volume's quota would have shown that these blocks were already allocated to it.
    assert!(pool.estimate_available().unwrap().0 < before.0 - 15 * MIB);

    pool.status().unwrap();
    let estimate = pool.estimate_available().unwrap();
    assert_eq!(estimate, pool.available().unwrap());
}

#[test]
fn space_that_another_process_allocates_counts_at_once() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let other_process = host.pool(&[]);
    let half = pool.available().unwrap().0 / MIB / 2;

    let theirs = other_process.create(&request("b", half)).unwrap().record;
    assert_fails!(pool.create(&request("c", half)), Fault::NoRoom { .. });
    let ours = pool.create(&request("c", 1)).unwrap().record;
    assert_ne!(ours.project_id, theirs.project_id);
}

#[test]
fn changes_that_take_no_space_are_noticed_and_so_is_their_repair() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let block_request = Request {
        mode: VolumeKind::Block,
        ..request("b", 8)
    };
    pool.create(&block_request).unwrap();
    // The first call fills the index, and the second is answered from it.
    assert_eq!(damaged_volumes(&pool), []);
    assert_eq!(damaged_volumes(&pool), []);

    let backing_file = host.path("pool/volumes/b/image");
    let moved_file = host.path("pool/x");
    host.edit_record("a", "complete", "spoilt");
    fs::rename(&backing_file, &moved_file).unwrap();
    assert_eq!(
        damaged_volumes(&pool),
        [
            ("a".into(), Damage::Record),
            ("b".into(), Damage::Directory)
        ]
    );

    host.edit_record("a", "spoilt", "complete");
    fs::rename(&moved_file, &backing_file).unwrap();
    assert_eq!(damaged_volumes(&pool), []);
}

#[test]
fn changes_made_after_an_unmount_are_noticed() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    assert_eq!(damaged_volumes(&pool), []);

    host.unmount_disk();
    host.mount_original_disk();
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    assert_eq!(damaged_volumes(&pool), [("a".into(), Damage::Directory)]);
}

#[test]
fn the_index_is_rebuilt_when_an_older_copy_is_mounted_over_the_pool() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    assert_eq!(pool.status().unwrap().volumes.len(), 1);

    let identity = fs::read(host.path("pool/pool.json")).unwrap();
    let copy = new_xfs_disk(&host.path("copy.img"));
    host.mount_disk(&copy);
    for name in ["records", "volumes"] {
        fs::create_dir(host.path("pool").join(name)).unwrap();
    }
    fs::write(host.path("pool/pool.json"), identity).unwrap();
    assert_eq!(pool.status().unwrap().volumes.len(), 0);
}

#[test]
fn no_change_is_missed_when_the_inotify_queue_overflows() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    assert_eq!(damaged_volumes(&pool), []);

    let setting = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let queue_length: u32 = setting.trim().parse().unwrap();
    let mut from = host.path("pool/records/one.x");
    let mut to = host.path("pool/records/two.x");
    fs::write(&from, "").unwrap();
    // Each rename queues two events.
    for _ in 0..=queue_length / 2 {
        fs::rename(&from, &to).unwrap();
        mem::swap(&mut from, &mut to);
    }

    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    assert_eq!(damaged_volumes(&pool), [("a".into(), Damage::Directory)]);
}
