//! Block and isolated volumes. Loop devices belong to the whole machine, so no two tests share a handle.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use croft_agent::{
    config::Config,
    mount::{self, Options, Source, Target},
    pool::{Pool, Warrant},
    pools::Pools,
    quantity::Bytes,
    volume::{Mode, Ownership, Request},
};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::host::{Host, fails, id, request};

const MIB: u64 = 1 << 20;

pub fn file_backed(name: &str, mode: Mode, mebibytes: u64) -> Request {
    Request {
        mode,
        bytes_per_inode: mode.bytes_per_inode(Bytes(2048)),
        ..request(name, mebibytes)
    }
}

/// A volume as a pod has it. Dropping it unpublishes it.
pub struct Pod {
    pub path: PathBuf,
    volume: String,
    kubelet: PathBuf,
}

impl Pod {
    pub fn new(host: &Host, pool: &Pool, volume: &str, name: &str, read_only: bool) -> Self {
        let (kubelet, path) = (host.path("kubelet"), host.path("kubelet/pods").join(name));
        let pod = Self {
            path,
            volume: volume.into(),
            kubelet,
        };
        pod.publish(pool, read_only).unwrap();
        pod
    }

    fn publish(&self, pool: &Pool, read_only: bool) -> Result<(), mount::Error> {
        let (target, volume) = (
            Target::resolve(&self.kubelet, &self.path)?,
            id(&self.volume),
        );
        pool.lend(&volume, |source| {
            target.publish(
                &volume,
                source,
                Options::parse(&[], read_only).unwrap(),
                false,
            )
        })
        .unwrap()
    }

    pub fn open(&self) -> File {
        File::options()
            .read(true)
            .write(true)
            .open(&self.path)
            .unwrap()
    }

    fn setting(&self, name: &str) -> String {
        let number = fs::metadata(&self.path).unwrap().rdev();
        let path = format!("/sys/dev/block/7:{}/{name}", rustix::fs::minor(number));
        fs::read_to_string(path).unwrap().trim().into()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        let unpublish = || Target::resolve(&self.kubelet, &self.path)?.unpublish(&id(&self.volume));
        assert!(soon(|| unpublish().is_ok()) || std::thread::panicking());
    }
}

/// A process that another test is starting holds copies of our descriptors until it executes.
pub fn soon(holds: impl Fn() -> bool) -> bool {
    (0..500).any(|_| holds() || (std::thread::sleep(Duration::from_millis(10)), false).1)
}

/// How many loop devices name the volume, as `losetup` sees them.
fn devices(volume: &str) -> usize {
    let listed = Command::new("losetup")
        .args(["--list", "--output", "BACK-FILE"])
        .output()
        .unwrap()
        .stdout;
    String::from_utf8_lossy(&listed)
        .lines()
        .filter(|line| line.contains(&format!("volumes/{volume}/")))
        .count()
}

fn taken(host: &Host, volume: &str) -> u64 {
    fs::metadata(host.path(&format!("pool/volumes/{volume}/image")))
        .unwrap()
        .blocks()
        * 512
}

#[test]
fn a_block_volume_is_one_device_that_grows_and_then_goes() {
    let host = Host::new();
    let pool = host.pool(&[]);
    assert_eq!(
        pool.create(&file_backed("raw", Mode::Block, 8))
            .unwrap()
            .fs_type,
        None
    );
    assert_eq!((taken(&host, "raw"), devices("raw")), (8 * MIB, 0));
    let (one, two) = (
        Pod::new(&host, &pool, "raw", "one", false),
        Pod::new(&host, &pool, "raw", "two", false),
    );
    assert!(
        fs::metadata(&one.path)
            .unwrap()
            .file_type()
            .is_block_device()
    );
    assert_eq!(fs::read(&one.path).unwrap(), vec![0; 8 << 20]);
    assert_eq!(
        ["loop/dio", "queue/discard_max_bytes"].map(|name| one.setting(name)),
        ["1", "0"]
    );
    one.open().write_all_at(b"kept", 4096).unwrap();

    let restarted = host.pool(&[]);
    one.publish(&restarted, false).unwrap();
    fails(one.publish(&restarted, true), "is mounted at");
    assert_eq!(
        restarted.grow(&id("raw"), Bytes(16 * MIB)).unwrap(),
        Bytes(16 * MIB)
    );
    assert!(soon(|| devices("raw") == 1));
    fails(
        pool.delete(&id("raw"), &Warrant::Purged(None)),
        "still mounted",
    );
    fails(
        pool.shrink(&id("raw"), Bytes(MIB)),
        "only a directory volume can shrink",
    );
    drop(one);
    let content = fs::read(&two.path).unwrap();
    assert_eq!(
        (content.len(), &content[4096..4100]),
        (16 << 20, &b"kept"[..])
    );
    drop(two);
    assert!(soon(|| devices("raw") == 0));
    pool.delete(&id("raw"), &Warrant::Purged(None)).unwrap();
    assert_eq!(
        [host.list("pool/volumes"), host.list("kubelet/pods")],
        [[""; 0]; 2]
    );
}

#[test]
fn a_reader_cannot_write_and_outlives_the_writer() {
    let host = Host::new();
    let pool = host.pool(&[]);
    pool.create(&file_backed("read", Mode::Block, 4)).unwrap();
    let writer = Pod::new(&host, &pool, "read", "writer", false);
    let readers = ["one", "two"].map(|name| Pod::new(&host, &pool, "read", name, true));
    writer.open().write_all_at(b"seen", 0).unwrap();
    assert_eq!(
        readers[0]
            .open()
            .write_all_at(b"lost", 0)
            .unwrap_err()
            .kind(),
        ErrorKind::PermissionDenied
    );
    assert_eq!(devices("read"), 2);
    drop(writer);
    pool.grow(&id("read"), Bytes(8 * MIB)).unwrap();
    let content = fs::read(&readers[1].path).unwrap();
    assert_eq!((content.len(), &content[..4]), (8 << 20, &b"seen"[..]));

    // The device was on its way out, and has to stay for the next writer.
    let writer = Pod::new(&host, &pool, "read", "next", false);
    drop(readers);
    assert!(soon(|| devices("read") == 1));
    assert_eq!(
        (
            writer.setting("loop/autoclear"),
            &fs::read(&writer.path).unwrap()[..4]
        ),
        ("0".into(), &b"seen"[..])
    );
}

#[test]
fn holes_and_a_device_that_a_crash_left_are_mended() {
    let host = Host::new();
    let pool = host.pool(&[]);
    pool.create(&file_backed("holes", Mode::Block, 20)).unwrap();
    let untidy = || pool.survey().unwrap().untidy.len();
    let pod = Pod::new(&host, &pool, "holes", "pod", false);
    assert_eq!(untidy(), 0);
    let file = File::options()
        .write(true)
        .open(host.path("pool/volumes/holes/image"))
        .unwrap();
    fallocate(
        file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        0,
        18 * MIB,
    )
    .unwrap();
    assert_eq!((taken(&host, "holes"), untidy()), (2 * MIB, 1));
    pool.restore(&id("holes"))
        .and_then(|()| pool.refill(&id("holes")))
        .unwrap();
    assert_eq!(
        (taken(&host, "holes"), untidy(), devices("holes")),
        (20 * MIB, 0, 1)
    );
    drop(pod);

    let crash =
        |source: Source| matches!(source, Source::Device(device, _) if device.keep().is_ok());
    assert!(pool.lend(&id("holes"), crash).unwrap());
    assert_eq!((devices("holes"), untidy()), (1, 1));
    pool.restore(&id("holes")).unwrap();
    assert!(soon(|| devices("holes") == 0));

    fs::remove_file(host.path("pool/volumes/holes/image")).unwrap();
    fails(
        pool.lend(&id("holes"), |_| ()),
        "is not replaced by a blank one",
    );
    assert_eq!(
        (
            pool.survey().unwrap().damaged.len(),
            host.list("pool/volumes/holes").len()
        ),
        (1, 0)
    );
}

#[test]
fn a_failed_preallocation_gives_everything_back() {
    let host = Host::new();
    let config = Config::parse(
        &host
            .config(false)
            .replace("enforce:", "overcommit: 4, enforce:"),
    )
    .unwrap();
    let pool = Pools::new(&config).named("default").unwrap().clone();
    pool.witness([].into());
    pool.create(&file_backed("fits", Mode::Block, 100)).unwrap();
    let room = pool.room().unwrap();
    fails(
        pool.create(&file_backed("large", Mode::Block, 200)),
        "cannot preallocate 200Mi",
    );
    fails(
        pool.grow(&id("fits"), Bytes(300 * MIB)),
        "cannot preallocate 300Mi",
    );
    assert_eq!(
        (host.list("pool/volumes"), host.list("pool/records")),
        (vec!["fits".into()], vec!["fits.json".into()])
    );
    assert_eq!(taken(&host, "fits"), 100 * MIB);
    assert!(soon(|| pool.room().unwrap() == room));
}

#[test]
fn an_isolated_volume_is_formatted_once_and_grows_mounted_or_not() {
    let host = Host::with_disk(1024, &[]);
    let pool = host.pool(&[]);
    let ownership = Ownership {
        uid: 70,
        gid: 71,
        permissions: 0o2770,
    };
    let wanted = Request {
        ownership,
        ..file_backed("own", Mode::Image, 1)
    };
    assert_eq!(
        pool.create(&wanted).unwrap().record.limit.bytes,
        Bytes(300 * MIB)
    );
    assert!(taken(&host, "own") >= 300 * MIB && soon(|| devices("own") == 0));
    let (writer, reader) = (
        Pod::new(&host, &pool, "own", "one", false),
        Pod::new(&host, &pool, "own", "two", true),
    );
    let root = fs::metadata(&writer.path).unwrap();
    assert_eq!(
        (root.uid(), root.gid(), root.mode() & 0o7777, devices("own")),
        (70, 71, 0o2770, 1)
    );
    fs::write(writer.path.join("data"), "kept").unwrap();
    assert_eq!(
        fs::write(reader.path.join("data"), "").unwrap_err().kind(),
        ErrorKind::ReadOnlyFilesystem
    );
    writer.publish(&pool, false).unwrap();
    fails(
        pool.delete(&id("own"), &Warrant::Purged(None)),
        "still mounted",
    );
    drop(writer);

    let size = |pod: &Pod| {
        statvfs(&pod.path)
            .map(|space| space.f_blocks * space.f_frsize)
            .unwrap()
    };
    let before = size(&reader);
    pool.grow(&id("own"), Bytes(400 * MIB)).unwrap();
    assert_eq!(size(&reader), before + 100 * MIB);
    assert!(
        pool.survey().unwrap().volumes[0]
            .1
            .is_some_and(|used| used.bytes < Bytes(150 * MIB))
    );
    drop(reader);
    assert!(soon(|| devices("own") == 0));
    pool.grow(&id("own"), Bytes(500 * MIB)).unwrap();
    host.pool(&[]).create(&wanted).unwrap();
    let pod = Pod::new(&host, &pool, "own", "three", false);
    assert_eq!(
        (
            size(&pod),
            fs::read_to_string(pod.path.join("data")).unwrap()
        ),
        (before + 200 * MIB, "kept".into())
    );
}
