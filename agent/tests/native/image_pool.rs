use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
    process::Command,
    sync::Arc,
    thread,
};

use croft_agent::{
    config::Config,
    mount::table,
    pool::Pool,
    pools::{Pools, roomiest},
    volume::{Ownership, Request},
};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::host::{Host, fails, id, request};

const IMAGE: &str = "state/images/img.img";

/// The pools of a newly started agent, on a node that has no PVs.
fn start(host: &Host, pools: &str) -> Vec<Arc<Pool>> {
    let config = format!(
        "{{hostRoot: '{}', stateDir: /state, pools: [{pools}]}}",
        host.root.display()
    );
    let pools: Vec<_> = Pools::new(&Config::parse(&config).unwrap())
        .iter()
        .cloned()
        .collect();
    pools.iter().for_each(|pool| pool.witness(BTreeSet::new()));
    pools
}

fn image_pool(host: &Host, path: &str, size: &str) -> Arc<Pool> {
    start(
        host,
        &format!("{{name: img, type: image, path: {path}, size: {size}, enforce: false}}"),
    )
    .remove(0)
}

fn loops(host: &Host) -> usize {
    let files = fs::read_dir("/sys/block")
        .unwrap()
        .map(|entry| entry.unwrap().path().join("loop/backing_file"));
    let image = host.path(IMAGE).display().to_string();
    files
        .filter(|file| fs::read_to_string(file).is_ok_and(|backing| backing.trim() == image))
        .count()
}

fn unmount(host: &Host) {
    umount2(&host.path("img"), MntFlags::MNT_DETACH).unwrap();
}

#[test]
fn an_image_is_made_and_attached_once_whoever_asks() {
    let host = Host::new();
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| image_pool(&host, "/img", "320Mi").check().ok()))
    });
    let pool = image_pool(&host, "/img", "320Mi");
    pool.create(&request("a", 8)).unwrap();
    fs::write(host.path("img/volumes/a/data"), "kept").unwrap();
    assert_eq!(
        table::read()
            .unwrap()
            .iter()
            .filter(|mount| mount.point == host.path("img"))
            .count(),
        1
    );
    assert_eq!(
        fs::metadata(host.path(IMAGE)).unwrap().mode() & 0o777,
        0o600
    );

    // A pod's mount keeps the filesystem alive after the pool's own is gone.
    let (volume, pod) = (host.path("img/volumes/a"), host.path("kubelet/pods"));
    mount(
        Some(&volume),
        &pod,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap();
    unmount(&host);
    pool.check().unwrap();
    assert_eq!(loops(&host), 1);

    // As after a reboot.
    umount2(&pod, MntFlags::MNT_DETACH).unwrap();
    unmount(&host);
    image_pool(&host, "/img", "320Mi")
        .lend(&id("a"), |_| ())
        .unwrap();
    assert_eq!(
        fs::read_to_string(host.path("img/volumes/a/data")).unwrap(),
        "kept"
    );
}

#[test]
fn an_image_stays_allocated_and_only_grows() {
    let host = Host::new();
    let pool = image_pool(&host, "/img", "320Mi");
    pool.create(&request("a", 8)).unwrap();
    fails(pool.create(&request("b", 250)), "not enough space");
    Command::new("fstrim")
        .arg(host.path("img"))
        .output()
        .expect("install util-linux");
    let allocated = || {
        fs::metadata(host.path(IMAGE))
            .map(|image| (image.len() >> 20, image.blocks() * 512 >= image.len()))
    };
    assert_eq!(allocated().unwrap(), (320, true));

    image_pool(&host, "/img", "480Mi").fit_image().unwrap();
    pool.create(&request("b", 250)).unwrap();
    pool.fit_image().unwrap();
    fails(
        image_pool(&host, "/img", "1Pi").fit_image(),
        "lacks the space",
    );
    assert_eq!(allocated().unwrap(), (480, true));
}

#[test]
fn an_image_covers_nothing_and_is_never_smaller_than_asked() {
    let host = Host::new();
    fails(
        image_pool(&host, "/pool", "320Mi").check(),
        "already a mount point",
    );
    fails(image_pool(&host, "/kubelet", "320Mi").check(), "not empty");
    fails(image_pool(&host, "/img", "1Pi").check(), "lacks the space");
    assert_eq!(host.list("state/images"), [""; 0]);

    fs::write(host.path(&format!("{IMAGE}.tmp")), "interrupted").unwrap();
    image_pool(&host, "/img", "320Mi").check().unwrap();
    assert_eq!(host.list("state/images"), ["img.img"]);
}

#[test]
fn a_lost_or_damaged_image_is_never_made_afresh() {
    let host = Host::new();
    let pool = image_pool(&host, "/img", "320Mi");
    pool.check().unwrap();
    unmount(&host);
    fs::remove_file(host.path(IMAGE)).unwrap();
    fails(pool.check(), "is missing");
    assert_eq!(host.list("state/images"), [""; 0]);

    fs::remove_dir_all(host.path("state/pools")).unwrap();
    let damaged = File::create_new(host.path(IMAGE)).unwrap();
    damaged
        .write_all_at(b"precious", 0)
        .and_then(|()| damaged.set_len(1 << 20))
        .unwrap();
    fails(pool.check(), "cannot be mounted");
    assert!(fs::read(host.path(IMAGE)).unwrap().starts_with(b"precious"));
    assert_eq!(host.list("img"), [""; 0]);
}

#[test]
fn of_several_pools_the_usable_one_with_most_room_is_chosen() {
    let host = Host::new();
    let pools = start(
        &host,
        "{name: gone, type: filesystem, path: /gone}, {name: disk, type: filesystem, path: /pool, enforce: false}, \
         {name: img, type: image, path: /img, size: 400Mi, enforce: false}",
    );
    assert_eq!(roomiest(&pools).unwrap().name(), "img");
    let ownership = Ownership {
        uid: 999,
        gid: 70,
        permissions: 0o2750,
    };
    pools[2]
        .create(&Request {
            ownership,
            ..request("a", 150)
        })
        .unwrap();
    assert_eq!(roomiest(&pools).unwrap().name(), "disk");
    let made = fs::metadata(host.path("img/volumes/a")).unwrap();
    assert_eq!(
        (made.uid(), made.gid(), made.mode() & 0o7777),
        (999, 70, 0o2750)
    );
}

#[test]
fn a_pool_waits_for_its_mount_point_even_without_quotas() {
    let host = Host::new();
    let pool = start(
        &host,
        "{name: a, type: filesystem, path: /pool, mountPoint: /pool, enforce: false}",
    )
    .remove(0);
    host.unplug();
    fails(pool.check(), "nothing is mounted at its mountPoint /pool");
    assert_eq!(host.list("pool"), [""; 0]);
    host.replug();
    pool.check().unwrap();
}
