//! The identity of static disks, and their cleaners.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, OpenOptionsExt, symlink},
    },
    path::Path,
    sync::atomic::AtomicBool,
    time::Duration,
};

use croft_agent::{
    discovery::{
        cleaner::{Cleaner, clean_device},
        disk::Disk,
    },
    mount::table,
};
use loopdev::LoopDevice;
use nix::mount::{MsFlags, mount};
use rstest::rstest;

use crate::host::{self, Host, fails};

const MIDDLE: u64 = 100 << 20;

fn at(path: &Path) -> Disk {
    Disk::at(path, &table::read().unwrap()).unwrap().unwrap()
}

fn clean(disk: &Disk, command: &[&str]) -> anyhow::Result<()> {
    let command: Vec<_> = command.iter().map(ToString::to_string).collect();
    Cleaner::parse(&command)?.clean(disk, Duration::MAX, &AtomicBool::new(false))
}

/// A formatted device with a secret in the middle, reached through a link.
fn used_device(host: &Host) -> (LoopDevice, Disk) {
    let device = host::disk(&host.path("other.img"));
    symlink(device.path().unwrap(), host.path("link")).unwrap();
    File::options()
        .write(true)
        .open(host.path("link"))
        .unwrap()
        .write_all_at(b"secret", MIDDLE)
        .unwrap();
    (device, at(&host.path("link")))
}

#[rstest]
#[case(&[], true)]
#[case(&["/scripts/fsclean.sh"], true)]
#[case(&["/scripts/dd_zero.sh"], true)]
#[case(&["/scripts/shred.sh", "1"], true)]
#[case(&["/scripts/blkdiscard.sh"], true)]
#[case(&["/scripts/quick_reset.sh"], false)]
fn cleaners_leave_no_signature(#[case] command: &[&str], #[case] zeros: bool) {
    let host = Host::new();
    let (_device, disk) = used_device(&host);
    assert_eq!(
        (disk.size, disk.content().unwrap().holds),
        (320 << 20, Some("XFS"))
    );
    clean(&disk, command).unwrap();
    assert_eq!(
        (
            disk.content().unwrap().holds,
            disk.find_data(0).unwrap().is_none()
        ),
        (None, zeros)
    );
}

#[test]
fn a_mounted_or_different_device_is_not_wiped() {
    let host = Host::new();
    let (device, disk) = used_device(&host);
    fails(
        clean_device(&disk.path, "device other", &[]),
        "is not the device other",
    );
    host.plug(&device);
    fails(clean(&disk, &[]), "mounted or held open");
    assert!(disk.overlaps(&at(&host.path("pool"))));
    assert_eq!(disk.content().unwrap().holds, Some("XFS"));
}

#[test]
fn a_device_that_is_held_exclusively_is_not_wiped() {
    let host = Host::new();
    let (_device, disk) = used_device(&host);
    assert!(!disk.is_claimed());
    let _holder = File::options()
        .read(true)
        .custom_flags(nix::libc::O_EXCL)
        .open(&disk.path)
        .unwrap();
    assert!(disk.is_claimed());
    fails(clean(&disk, &[]), "mounted or held open");
    assert_eq!(disk.content().unwrap().holds, Some("XFS"));
}

#[test]
fn a_filesystem_is_emptied_and_its_sibling_left_alone() {
    let host = Host::new();
    let [one, two] = ["one", "two"].map(|name| {
        let (source, point) = (host.path("pool").join(name), host.path(name));
        fs::create_dir_all(source.join("lost+found")).unwrap();
        fs::create_dir(&point).unwrap();
        assert_eq!(Disk::at(&point, &table::read().unwrap()).unwrap(), None);
        mount(
            Some(&source),
            &point,
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )
        .unwrap();
        assert_eq!(at(&point).content().unwrap().holds, None);
        fs::write(point.join(OsStr::from_bytes(b"\xff")), "secret").unwrap();
        at(&point)
    });
    assert!(!one.overlaps(&two) && one.overlaps(&at(&host.path("pool"))));
    symlink(&two.path, one.path.join("escape")).unwrap();
    clean(&one, &[]).unwrap();
    assert_eq!(
        (host.list("one").len(), two.content().unwrap().holds),
        (0, Some("files"))
    );
}

#[test]
fn a_filesystem_is_known_by_its_uuid() {
    let host = Host::new();
    let (first, mut uuid) = (at(&host.path("pool")), [0; 16]);
    File::open(host.path("disk.img"))
        .unwrap()
        .read_exact_at(&mut uuid, 32)
        .unwrap();
    assert_eq!(
        first.identity,
        format!("filesystem {} /", uuid::Uuid::from_bytes(uuid))
    );
    host.plug(&used_device(&host).0);
    fs::write(host.path("pool/kept"), "").unwrap();
    fails(clean(&first, &[]), "swapped");
    assert_eq!(host.list("pool"), ["kept"]);
}

#[test]
fn a_command_is_told_the_disk_and_quoted_when_it_fails() {
    let host = Host::new();
    let (_device, disk) = used_device(&host);
    fails(
        clean(&disk, &["sh", "-c", "echo $LOCAL_PV_BLKDEVICE >&2; exit 3"]),
        "/link",
    );
    fails(
        clean(
            &at(&host.path("pool")),
            &["sh", "-c", "echo $LOCAL_PV_FILESYSTEM; exit 3"],
        ),
        "/pool",
    );
    let hung = Cleaner::Command(vec!["sleep".into(), "1000".into()]);
    fails(
        hung.clean(&disk, Duration::ZERO, &AtomicBool::new(false)),
        "killed unfinished",
    );
}
