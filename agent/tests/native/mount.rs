use std::{fs, io::ErrorKind, os::unix::fs::symlink};

use croft_agent::{
    mount::{Error, Options, Target, table},
    pool::{Pool, Warrant},
};
use nix::mount::{MsFlags, mount};

use crate::host::{Host, fails, id};

fn target(host: &Host, name: &str) -> Result<Target, Error> {
    Target::resolve(&host.path("kubelet"), &host.path("kubelet/pods").join(name))
}

fn publish(host: &Host, pool: &Pool, volume: &str, name: &str, options: &str) -> Result<(), Error> {
    let (target, options) = (
        target(host, name)?,
        Options::parse(&[options.into()], false).unwrap(),
    );
    pool.lend(&id(volume), |source| {
        target.publish(&id(volume), source, options, false)
    })
    .unwrap()
}

#[test]
fn publishing_twice_mounts_once_and_unpublishing_keeps_the_data() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    for _ in 0..2 {
        publish(&host, &pool, "a", "with space", "noexec,noatime").unwrap();
    }
    let path = host.path("kubelet/pods/with space");
    let flags: Vec<_> = table::read()
        .unwrap()
        .into_iter()
        .filter(|mount| mount.point == path)
        .map(|m| m.flags)
        .collect();
    assert_eq!(flags, [["rw", "noexec", "noatime"]]);
    fs::write(path.join("data"), "kept").unwrap();
    for name in ["with space", "with space", "no/parent"] {
        target(&host, name).unwrap().unpublish(&id("a")).unwrap();
    }
    assert_eq!(host.list("kubelet/pods"), [""; 0]);
    assert_eq!(host.list("pool/volumes/a"), ["data"]);
}

#[test]
fn read_only_applies_to_one_mount() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    publish(&host, &pool, "a", "reader", "ro").unwrap();
    publish(&host, &pool, "a", "writer", "rw").unwrap();
    fs::write(host.path("kubelet/pods/writer/data"), "").unwrap();
    assert_eq!(
        fs::write(host.path("kubelet/pods/reader/data"), "")
            .unwrap_err()
            .kind(),
        ErrorKind::ReadOnlyFilesystem
    );
    fails(
        publish(&host, &pool, "a", "reader", "rw"),
        "different options",
    );
}

#[test]
fn what_is_not_the_volume_is_left_alone() {
    let host = Host::new();
    let pool = host.pool(&["a", "b"]);
    publish(&host, &pool, "a", "one", "rw").unwrap();
    fails(publish(&host, &pool, "b", "one", "rw"), "something other");
    fails(
        target(&host, "one").unwrap().unpublish(&id("b")),
        "something other",
    );

    fs::create_dir_all(host.path("kubelet/pods/two/stray")).unwrap();
    fails(
        target(&host, "two").unwrap().unpublish(&id("a")),
        "not empty",
    );
}

#[test]
fn a_target_cannot_lead_out_of_the_kubelet_directory() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    symlink(host.path("pool"), host.path("kubelet/pods/link")).unwrap();
    for name in [
        "../../pool/x",
        "link/x",
        "..",
        host.path("kubelet-x/y").to_str().unwrap(),
        host.path("kubelet").to_str().unwrap(),
    ] {
        fails(target(&host, name), "inside the kubelet directory");
    }
    fails(publish(&host, &pool, "a", "link", "rw"), "Not a directory");
    assert_eq!(host.list("pool"), ["pool.json", "records", "volumes"]);
}

#[test]
fn a_volume_is_not_deleted_while_any_part_of_it_is_mounted() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    pool.adopt(&id("a"), "v1").unwrap();
    let (inside, sub_path) = (
        host.path("pool/volumes/a/inside"),
        host.path("kubelet/pods/sub"),
    );
    for path in [&inside, &sub_path] {
        fs::create_dir(path).unwrap();
    }
    mount(
        Some(&inside),
        &sub_path,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap();
    fails(
        pool.delete(&id("a"), &Warrant::Released("v1".into())),
        "still mounted at",
    );
    assert_eq!(host.list("pool/volumes/a"), ["inside"]);
    assert!(pool.lend(&id("a"), |_| ()).is_ok());
}
