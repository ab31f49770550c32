//! Noticing what is wrong with a pool or a volume, and that it is mended.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    process::Command,
};

use croft_agent::pool::{Damage, MAX_DEPTH, Pool, Scan};
use nix::{
    mount::{MsFlags, mount},
    sys::stat::{Mode, SFlag, makedev, mknod},
};

use crate::host::{Host, fails, id, request};

fn xfs_io(host: &Host, path: &str, command: &str) -> String {
    let output = Command::new("xfs_io")
        .args(["-x", "-r", "-c", command])
        .arg(host.path(path))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// In stretches so short that it has to find its place again all the time.
fn scan(pool: &Pool, repair: bool) -> Scan {
    let mut scan = Scan::default();
    while !scan.done {
        pool.scan(&id("a"), &mut scan, 7, repair).unwrap();
    }
    scan
}

#[test]
fn a_read_only_or_shut_down_pool_says_so_until_it_is_mended() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let remount = |flags| {
        mount(
            None::<&str>,
            &host.path("pool"),
            None::<&str>,
            MsFlags::MS_REMOUNT | flags,
            None::<&str>,
        )
    };
    // A process that another test is starting may briefly hold a copy of a descriptor.
    let pause = || std::thread::sleep(std::time::Duration::from_millis(10));
    assert!((0..500).any(|_| remount(MsFlags::MS_RDONLY).inspect_err(|_| pause()).is_ok()));
    fails(pool.check(), "is read-only");
    assert!(
        pool.create(&request("b", 8))
            .unwrap_err()
            .fault
            .rules_out_node()
    );
    remount(MsFlags::empty()).unwrap();
    pool.check().unwrap();

    xfs_io(&host, "pool", "shutdown");
    fails(pool.check(), "has shut down");
    fails(pool.lend(&id("a"), |_| ()), "has shut down");
    host.unplug();
    host.replug();
    pool.check().unwrap();
}

#[test]
fn a_survey_names_each_damaged_volume_and_a_full_disk() {
    let host = Host::new();
    let pool = host.pool(&["a", "b", "c"]);
    assert_eq!(
        pool.survey()
            .map(|it| (it.damaged.len(), it.exhausted))
            .unwrap(),
        (0, None)
    );
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    fs::write(host.path("pool/records/b.json"), "{").unwrap();
    let free = pool.survey().map(|it| it.size.0 - it.used.0).unwrap();
    let filler = File::create(host.path("pool/filler")).unwrap();
    rustix::fs::fallocate(
        filler,
        rustix::fs::FallocateFlags::empty(),
        0,
        free - (4 << 20),
    )
    .unwrap();

    let survey = pool.survey().unwrap();
    let damaged: Vec<_> = survey
        .damaged
        .iter()
        .map(|(id, (damage, _))| (id.as_str(), *damage))
        .collect();
    assert_eq!(damaged, [("a", Damage::Directory), ("b", Damage::Record)]);
    assert_eq!((survey.exhausted, survey.room.0), (Some("space"), 0));
}

#[test]
fn a_scan_finds_and_returns_strays_and_stays_inside_the_volume() {
    let host = Host::new();
    let pool = host.pool(&["a", "neighbour"]);
    let volume = host.path("pool/volumes/a");
    for n in 0..300 {
        fs::create_dir_all(volume.join(format!("d{}", n % 3))).unwrap();
        fs::write(volume.join(format!("d{}/f{n}", n % 3)), "").unwrap();
    }
    symlink("../neighbour", volume.join("link")).unwrap();
    // No driver has this number, so opening it would fail the scan.
    mknod(
        &volume.join("device"),
        SFlag::S_IFCHR,
        Mode::S_IRUSR,
        makedev(0, 1),
    )
    .unwrap();
    fs::create_dir(volume.join("mounted")).unwrap();
    let neighbour = host.path("pool/volumes/neighbour");
    mount(
        Some(&neighbour),
        &volume.join("mounted"),
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap();
    assert!(matches!(
        scan(&pool, true),
        Scan {
            seen: 307,
            strays: 0,
            ..
        }
    ));

    xfs_io(&host, "pool/volumes/a/d1/f298", "chproj 0");
    assert_eq!(scan(&pool, false).example.as_deref(), Some("d1/f298"));
    xfs_io(&host, "pool/volumes/a/d2", "chattr -P");
    fs::write(volume.join("d2/new"), "").unwrap();
    assert!(matches!(
        scan(&pool, false),
        Scan {
            strays: 3,
            repaired: 0,
            ..
        }
    ));
    assert!(matches!(
        scan(&pool, true),
        Scan {
            strays: 3,
            repaired: 3,
            ..
        }
    ));
    fs::write(volume.join("d2/newer"), "").unwrap();
    let project = |path: &str| xfs_io(&host, &format!("pool/volumes/{path}"), "lsproj");
    assert_eq!(
        ["a/d1/f298", "a/d2/new", "a/d2/newer"].map(project),
        ["a"; 3].map(project)
    );
    assert_ne!(project("neighbour"), project("a"));

    fs::create_dir_all(volume.join("x/".repeat(MAX_DEPTH + 5))).unwrap();
    assert!(matches!(
        scan(&pool, false),
        Scan {
            strays: 0,
            too_deep: 1,
            ..
        }
    ));
}
