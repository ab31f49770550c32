//! Pools in an image file that the agent creates and mounts, and nodes with several pools.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
    process::Command,
    sync::Arc,
    thread,
};

use croft_model::{
    config::Config,
    volume::{Ownership, Request},
};
use croft_monitor::{Pools, create_in_most_available, most_available};
use croft_pool::{Fault, Pool};
use croft_sys::mount::table;
use nix::mount::{MntFlags, umount2};

use crate::{
    failure::assert_fails,
    host::{
        EMPTY, Host, MIB, bind_mount, enforce_setting, prepare_publish, request, xfs_size_on_disk,
    },
};

/// The image file of the pool `img`, under the host's root.
const IMAGE: &str = "state/images/img.img";

/// Opens pools, given as YAML, as a newly started agent does on a node that has no PVs.
fn open_pools(host: &Host, pools_yaml: &str) -> Vec<Arc<Pool>> {
    let root = host.root.display();
    let yaml = format!("{{hostRoot: '{root}', stateDir: /state, pools: [{pools_yaml}]}}");
    let pools = Pools::new(&Config::parse(&yaml).unwrap());
    for pool in pools.iter() {
        pool.set_expected_uuids(BTreeSet::new());
    }
    pools.iter().cloned().collect()
}

/// Opens the image pool `img`, which is to be mounted at `path`.
fn image_pool(host: &Host, path: &str, size: &str) -> Arc<Pool> {
    let enforce = enforce_setting();
    let yaml = format!("{{name: img, type: image, path: {path}, size: {size}, {enforce}}}");
    open_pools(host, &yaml).remove(0)
}

/// Counts the loop devices that the pool's image is attached to.
fn count_loop_devices(host: &Host) -> usize {
    let image = host.path(IMAGE).display().to_string();
    fs::read_dir("/sys/block")
        .unwrap()
        .map(|entry| entry.unwrap().path().join("loop/backing_file"))
        .filter_map(|attribute| fs::read_to_string(attribute).ok())
        .filter(|backing_file| backing_file.trim() == image)
        .count()
}

fn unmount_lazily(host: &Host, path: &str) {
    umount2(&host.path(path), MntFlags::MNT_DETACH).unwrap();
}

/// Asserts that the pool's image has this size, and no holes.
#[track_caller]
fn assert_fully_allocated(host: &Host, mebibytes: u64) {
    let image = fs::metadata(host.path(IMAGE)).unwrap();
    assert_eq!(image.len() / MIB, mebibytes);
    assert!(image.blocks() * 512 >= image.len());
}

#[test]
fn an_image_is_created_and_attached_only_once() {
    let host = Host::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| image_pool(&host, "/img", "320Mi").check().ok());
        }
    });
    let pool = image_pool(&host, "/img", "320Mi");
    pool.create(&request("a", 8)).unwrap();
    fs::write(host.path("img/volumes/a/data"), "kept").unwrap();

    let mount_count = table::read()
        .unwrap()
        .iter()
        .filter(|mount| mount.point == host.path("img"))
        .count();
    assert_eq!(mount_count, 1);
    let permissions = fs::metadata(host.path(IMAGE)).unwrap().mode() & 0o777;
    assert_eq!(permissions, 0o600);

    // A pod's mount keeps the filesystem alive after the pool's own mount is gone.
    bind_mount(&host.path("img/volumes/a"), &host.path("kubelet/pods"));
    unmount_lazily(&host, "img");
    pool.check().unwrap();
    assert_eq!(count_loop_devices(&host), 1);

    // After a reboot nothing is mounted, and the agent starts anew.
    unmount_lazily(&host, "kubelet/pods");
    unmount_lazily(&host, "img");
    prepare_publish(&image_pool(&host, "/img", "320Mi"), "a").unwrap();
    let data = fs::read_to_string(host.path("img/volumes/a/data")).unwrap();
    assert_eq!(data, "kept");
}

#[test]
fn an_image_stays_allocated_and_only_grows() {
    let host = Host::new();
    let pool = image_pool(&host, "/img", "320Mi");
    pool.create(&request("a", 8)).unwrap();
    assert_fails!(pool.create(&request("b", 250)), Fault::NoRoom { .. });

    // Trimming the pool must not punch holes in the image. Whether `fstrim` fails does not matter.
    Command::new("fstrim")
        .arg(host.path("img"))
        .output()
        .expect("install util-linux");
    assert_fully_allocated(&host, 320);

    image_pool(&host, "/img", "480Mi")
        .grow_filesystem()
        .unwrap();
    pool.create(&request("b", 250)).unwrap();

    // Neither a smaller configured size nor an impossible one changes the image.
    pool.grow_filesystem().unwrap();
    let too_large = image_pool(&host, "/img", "1Pi");
    assert_fails!(
        too_large.grow_filesystem(),
        Fault::Image(..),
        "lacks the space"
    );
    assert_fully_allocated(&host, 480);
}

/// Before Linux 6.12, log recovery fails unless the superblock on disk has the new size.
#[test]
fn growth_reaches_the_superblock_of_an_image() {
    let host = Host::new();
    image_pool(&host, "/img", "320Mi").check().unwrap();
    image_pool(&host, "/img", "640Mi")
        .grow_filesystem()
        .unwrap();
    assert_eq!(xfs_size_on_disk(&host.path(IMAGE)), 640 * MIB);
}

#[test]
fn an_image_is_never_mounted_over_data_or_created_smaller_than_configured() {
    let host = Host::new();
    let check = |path, size| image_pool(&host, path, size).check();
    assert_fails!(
        check("/pool", "320Mi"),
        Fault::Image(..),
        "already a mount point"
    );
    assert_fails!(check("/kubelet", "320Mi"), Fault::Image(..), "not empty");
    assert_fails!(check("/img", "1Pi"), Fault::Image(..), "lacks the space");
    assert_eq!(host.list("state/images"), EMPTY);

    fs::write(host.path(&format!("{IMAGE}.tmp")), "interrupted").unwrap();
    check("/img", "320Mi").unwrap();
    assert_eq!(host.list("state/images"), ["img.img"]);
}

#[test]
fn a_lost_or_damaged_image_is_never_recreated() {
    let host = Host::new();
    let pool = image_pool(&host, "/img", "320Mi");
    pool.check().unwrap();

    unmount_lazily(&host, "img");
    fs::remove_file(host.path(IMAGE)).unwrap();
    assert_fails!(pool.check(), Fault::Image(..), "is missing");
    assert_eq!(host.list("state/images"), EMPTY);

    fs::remove_dir_all(host.path("state/pools")).unwrap();
    let damaged = File::create_new(host.path(IMAGE)).unwrap();
    damaged.write_all_at(b"precious", 0).unwrap();
    damaged.set_len(MIB).unwrap();
    assert_fails!(pool.check(), Fault::Image(..), "cannot be mounted");
    assert!(fs::read(host.path(IMAGE)).unwrap().starts_with(b"precious"));
    assert_eq!(host.list("img"), EMPTY);
}

#[test]
fn a_volume_that_fits_in_one_pool_gets_it_whatever_the_estimates_say() {
    let host = Host::new();
    let enforce = enforce_setting();
    let yaml = format!(
        "{{name: small, type: image, path: /small, size: 400Mi, {enforce}}}, \
         {{name: large, type: image, path: /img, size: 500Mi, {enforce}}}"
    );
    let pools = open_pools(&host, &yaml);
    let (first, _) =
        create_in_most_available(&pools, |pool| pool.create(&request("a", 8))).unwrap();
    assert_eq!(first.name(), "large");

    let create = |pool: &Pool| {
        // This leaves the pool with less than its estimate said.
        if pool.name() == "large" {
            pool.create(&request("rival", 200)).unwrap();
        }
        pool.create(&request("b", 200))
    };
    let (second, _) = create_in_most_available(&pools, create).unwrap();
    assert_eq!(second.name(), "small");
    assert_eq!(host.list("img/volumes"), ["a", "rival"]);
}

#[test]
fn the_usable_pool_with_the_most_available_space_is_chosen() {
    let host = Host::new();
    let enforce = enforce_setting();
    let yaml = format!(
        "{{name: gone, type: filesystem, path: /gone}}, \
         {{name: disk, type: filesystem, path: /pool, {enforce}}}, \
         {{name: img, type: image, path: /img, size: 400Mi, {enforce}}}"
    );
    let pools = open_pools(&host, &yaml);
    assert_eq!(most_available(&pools).unwrap().name(), "img");

    let large_request = Request {
        ownership: Ownership {
            uid: 999,
            gid: 70,
            permissions: 0o2750,
        },
        ..request("a", 150)
    };
    pools[2].create(&large_request).unwrap();
    assert_eq!(most_available(&pools).unwrap().name(), "disk");

    let directory = fs::metadata(host.path("img/volumes/a")).unwrap();
    assert_eq!(directory.uid(), 999);
    assert_eq!(directory.gid(), 70);
    assert_eq!(directory.mode() & 0o7777, 0o2750);
}

#[test]
fn a_pool_waits_for_its_mount_point_even_without_quotas() {
    let host = Host::new();
    let yaml = "{name: a, type: filesystem, path: /pool, mountPoint: /pool, enforce: false}";
    let pool = open_pools(&host, yaml).remove(0);

    host.unmount_disk();
    assert_fails!(
        pool.check(),
        Fault::NotMounted(_),
        "nothing is mounted at its mountPoint /pool"
    );
    assert_eq!(host.list("pool"), EMPTY);

    host.mount_original_disk();
    pool.check().unwrap();
}
