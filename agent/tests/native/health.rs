//! Detecting what is wrong with a pool or a volume, and that it has been repaired.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
};

use croft_pool::{Damage, Fault, MAX_DEPTH, Pool, Scan};
use nix::{
    mount::{MsFlags, mount},
    sys::stat::{Mode, SFlag, makedev, mknod},
};
use rustix::fs::{FallocateFlags, fallocate};

use crate::{
    failure::assert_fails,
    host::{Host, MIB, bind_mount, id, prepare_publish, request, wait_until},
};

/// What a scan does with files that are outside their volume's project.
#[derive(Clone, Copy, PartialEq)]
enum ScanMode {
    Report,
    Repair,
}

/// Scans the volume `a` to its end, in steps so short that the scan has to resume many times.
fn scan_volume(pool: &Pool, mode: ScanMode) -> Scan {
    const ENTRIES_PER_STEP: u32 = 7;

    let repair = mode == ScanMode::Repair;
    let mut scan = Scan::default();
    while !scan.done {
        pool.scan(&id("a"), &mut scan, ENTRIES_PER_STEP, repair)
            .unwrap();
    }
    scan
}

fn remount_pool(host: &Host, flags: MsFlags) -> nix::Result<()> {
    let target = host.path("pool");
    let flags = MsFlags::MS_REMOUNT | flags;
    mount(None::<&str>, &target, None::<&str>, flags, None::<&str>)
}

#[test]
fn a_read_only_or_shut_down_pool_fails_its_check_until_remounted() {
    let host = Host::new();
    let pool = host.pool(&["a"]);

    let is_read_only = wait_until(|| remount_pool(&host, MsFlags::MS_RDONLY).is_ok());
    assert!(is_read_only);
    assert_fails!(pool.check(), Fault::ReadOnly, "is read-only");
    let error = pool.create(&request("b", 8)).unwrap_err();
    assert!(error.fault.rules_out_node());
    remount_pool(&host, MsFlags::empty()).unwrap();
    pool.check().unwrap();

    host.xfs_io("pool", "shutdown");
    assert_fails!(pool.check(), Fault::Failed(..), "has shut down");
    assert_fails!(prepare_publish(&pool, "a"), Fault::Failed(..));
    host.unmount_disk();
    host.mount_original_disk();
    pool.check().unwrap();
}

#[test]
fn the_status_reports_each_damaged_volume_and_a_full_disk() {
    let host = Host::new();
    let pool = host.pool(&["a", "b", "c"]);
    let status = pool.status().unwrap();
    assert_eq!(status.damaged.len(), 0);
    assert_eq!(status.exhausted, None);

    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    fs::write(host.path("pool/records/b.json"), "{").unwrap();
    let status = pool.status().unwrap();
    let free = status.size.0 - status.used.0;
    let filler = File::create(host.path("pool/filler")).unwrap();
    fallocate(filler, FallocateFlags::empty(), 0, free - 4 * MIB).unwrap();

    let status = pool.status().unwrap();
    let damaged: Vec<_> = status
        .damaged
        .iter()
        .map(|(id, (damage, _))| (id.as_str(), *damage))
        .collect();
    assert_eq!(damaged, [("a", Damage::Directory), ("b", Damage::Record)]);
    assert_eq!(status.exhausted, Some("space"));
    assert_eq!(status.room.0, 0);
}

#[test]
fn a_scan_finds_and_repairs_files_outside_the_project_and_stays_inside_the_volume() {
    let host = Host::new();
    let pool = host.pool(&["a", "neighbour"]);
    let volume = host.path("pool/volumes/a");
    for number in 0..300 {
        let directory = volume.join(format!("d{}", number % 3));
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("f{number}")), "").unwrap();
    }
    symlink("../neighbour", volume.join("link")).unwrap();
    // No driver has this device number, so opening the node would fail the scan.
    let device = volume.join("device");
    mknod(&device, SFlag::S_IFCHR, Mode::S_IRUSR, makedev(0, 1)).unwrap();
    let mount_point = volume.join("mounted");
    fs::create_dir(&mount_point).unwrap();
    bind_mount(&host.path("pool/volumes/neighbour"), &mount_point);

    let scan = scan_volume(&pool, ScanMode::Repair);
    assert_eq!(scan.seen, 307);
    assert_eq!(scan.strays, 0);

    host.xfs_io("pool/volumes/a/d1/f298", "chproj 0");
    let scan = scan_volume(&pool, ScanMode::Report);
    assert_eq!(scan.example.as_deref(), Some("d1/f298"));

    // Without the inherit flag, a directory's new files are outside the project.
    host.xfs_io("pool/volumes/a/d2", "chattr -P");
    fs::write(volume.join("d2/new"), "").unwrap();
    let scan = scan_volume(&pool, ScanMode::Report);
    assert_eq!(scan.strays, 3);
    assert_eq!(scan.repaired, 0);

    let scan = scan_volume(&pool, ScanMode::Repair);
    assert_eq!(scan.strays, 3);
    assert_eq!(scan.repaired, 3);
    fs::write(volume.join("d2/newer"), "").unwrap();
    let project_of = |path: &str| host.xfs_io(&format!("pool/volumes/{path}"), "lsproj");
    for path in ["a/d1/f298", "a/d2/new", "a/d2/newer"] {
        assert_eq!(project_of(path), project_of("a"), "{path}");
    }
    assert_ne!(project_of("neighbour"), project_of("a"));

    fs::create_dir_all(volume.join("x/".repeat(MAX_DEPTH + 5))).unwrap();
    let scan = scan_volume(&pool, ScanMode::Report);
    assert_eq!(scan.strays, 0);
    assert_eq!(scan.too_deep, 1);
}
