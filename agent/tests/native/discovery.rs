//! The identity of static disks, what is found on them, and their cleaners.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, OpenOptionsExt, symlink},
    },
    path::Path,
    process::Command,
    sync::atomic::AtomicBool,
    time::Duration,
};

use croft_discovery::{
    cleaner::{Cleaner, clean_device},
    disk::Disk,
};
use croft_sys::mount::table;
use loopdev::LoopDevice;
use rstest::rstest;
use rustix::fs::{Advice, fadvise};
use uuid::Uuid;

use crate::{
    failure::assert_fails_saying,
    host::{Host, MIB, attach_loop_device, bind_mount, new_xfs_disk},
};

const DEVICE_SIZE: u64 = 320 * MIB;

/// An offset far from both ends of a device, which erasing its signatures does not reach.
const SECRET_OFFSET: u64 = 100 * MIB;

/// What [`Disk::content`] calls a partition table of any kind.
const PARTITION_TABLE: &str = "a partition table or boot sector";

/// Inspects the block device or mount point at `path`.
fn disk_at(path: &Path) -> Disk {
    Disk::at(path, &table::read().unwrap()).unwrap().unwrap()
}

/// Cleans the disk with a configured command, or with the default cleaner if `command` is empty.
fn clean(disk: &Disk, command: &[&str]) -> anyhow::Result<()> {
    let command: Vec<_> = command.iter().map(ToString::to_string).collect();
    Cleaner::parse(&command)?.clean(disk, Duration::MAX, &AtomicBool::new(false))
}

/// Creates a formatted device with a secret in the middle, reached through a symlink.
fn used_device(host: &Host) -> (LoopDevice, Disk) {
    let device = new_xfs_disk(&host.path("other.img"));
    let link = host.path("link");
    symlink(device.path().unwrap(), &link).unwrap();

    let file = File::options().write(true).open(&link).unwrap();
    file.write_all_at(b"secret", SECRET_OFFSET).unwrap();
    drop(file);

    (device, disk_at(&link))
}

/// Attaches a new image file, all zeros, to a loop device that detaches itself once closed.
fn blank_device(image: &Path) -> (LoopDevice, Disk) {
    File::create(image).unwrap().set_len(DEVICE_SIZE).unwrap();
    let device = attach_loop_device(image);
    let disk = disk_at(&device.path().unwrap());
    (device, disk)
}

/// Bind-mounts a new directory of the pool's disk at `name`, and writes a file into it. On the way,
/// checks that a plain directory is no disk, and that `lost+found` does not count as content.
fn used_bind_mount(host: &Host, name: &str) -> Disk {
    let source = host.path("pool").join(name);
    let mount_point = host.path(name);
    fs::create_dir_all(source.join("lost+found")).unwrap();
    fs::create_dir(&mount_point).unwrap();
    let mounts = table::read().unwrap();
    assert_eq!(Disk::at(&mount_point, &mounts).unwrap(), None);

    bind_mount(&source, &mount_point);
    assert_eq!(disk_at(&mount_point).content().unwrap().holds, None);

    fs::write(mount_point.join(OsStr::from_bytes(b"\xff")), "secret").unwrap();
    disk_at(&mount_point)
}

/// Reads the filesystem's UUID from the superblock of an XFS image.
fn read_xfs_uuid(image: &Path) -> Uuid {
    const UUID_OFFSET: u64 = 32;

    let mut bytes = [0; 16];
    let file = File::open(image).unwrap();
    file.read_exact_at(&mut bytes, UUID_OFFSET).unwrap();
    Uuid::from_bytes(bytes)
}

/// Runs a shell script with `path` as its `$1`.
fn run_script(path: &Path, script: &str) {
    let output = Command::new("sh")
        .args(["-ec", script, "sh"])
        .arg(path)
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

fn write_at(disk: &Disk, offset: u64, bytes: &[u8]) {
    let device = File::options().write(true).open(&disk.path).unwrap();
    device.write_all_at(bytes, offset).unwrap();
    device.sync_all().unwrap();
}

/// Builds one of the four labels of a ZFS member. Older versions of libblkid go by its uberblocks,
/// and newer ones by its name-value list.
fn zfs_label() -> Vec<u8> {
    const UINT64: u32 = 8;
    const UBERBLOCK_MAGIC: u64 = 0x00ba_b10c;

    let mut label = vec![0; 16 << 10];
    // The list's header: XDR encoding, a little-endian host, version 0 and unique names.
    label.extend([1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
    for (name, value) in [("version", 5000_u64), ("state", 1), ("txg", 4), ("guid", 7)] {
        let name_length = u32::try_from(name.len()).unwrap();
        let pair_size = 28 + name_length.next_multiple_of(4);
        label.extend(
            [pair_size, pair_size, name_length]
                .map(u32::to_be_bytes)
                .concat(),
        );
        label.extend(name.as_bytes());
        label.resize(label.len().next_multiple_of(4), 0);
        label.extend([UINT64, 1].map(u32::to_be_bytes).concat());
        label.extend(value.to_be_bytes());
    }

    for kibibyte in 128..132 {
        label.resize(kibibyte << 10, 0);
        label.extend([UBERBLOCK_MAGIC, 5000].map(u64::to_le_bytes).concat());
    }
    label.resize(256 << 10, 0);
    label
}

/// Writes the labels of a ZFS member: two at each end of the device.
fn write_zfs(disk: &Disk) {
    write_at(disk, 0, &zfs_label().repeat(2));
    write_zfs_at_end(disk);
}

fn write_zfs_at_end(disk: &Disk) {
    write_at(disk, disk.size - MIB / 2, &zfs_label().repeat(2));
}

/// Writes the superblock of an md array with 0.90 metadata, which is 64 KiB from the end.
fn write_raid_at_end(disk: &Disk) {
    const MD_MAGIC: u32 = 0xa92b_4efc;
    let superblock = [MD_MAGIC, 0, 90].map(u32::to_le_bytes).concat();
    write_at(disk, disk.size - (64 << 10), &superblock);
}

/// Checks that the device holds `expected`, and that it is blank after `wipefs -a`.
#[track_caller]
fn assert_holds_until_wiped(disk: &Disk, expected: &str) {
    assert_eq!(disk.content().unwrap().holds, Some(expected));
    run_script(&disk.path, "wipefs -a $1");
    assert_eq!(disk.content().unwrap().holds, None);
}

#[rstest]
#[case(&[], true)]
#[case(&["/scripts/fsclean.sh"], true)]
#[case(&["/scripts/dd_zero.sh"], true)]
#[case(&["/scripts/shred.sh", "1"], true)]
#[case(&["/scripts/blkdiscard.sh"], true)]
#[case(&["/scripts/quick_reset.sh"], false)]
fn cleaners_leave_no_signature(#[case] command: &[&str], #[case] expect_zeroed: bool) {
    let host = Host::new();
    let (_device, disk) = used_device(&host);
    assert_eq!(disk.size, 320 * MIB);
    assert_eq!(disk.content().unwrap().holds, Some("XFS"));

    clean(&disk, command).unwrap();
    assert_eq!(disk.content().unwrap().holds, None);
    let is_zeroed = disk.find_data(0).unwrap().is_none();
    assert_eq!(is_zeroed, expect_zeroed);
}

#[test]
fn a_mounted_or_different_device_is_not_wiped() {
    let host = Host::new();
    let (device, disk) = used_device(&host);
    assert_fails_saying(
        clean_device(&disk.path, "device other", &[]),
        "is not the device other",
    );

    host.mount_disk(&device);
    assert_fails_saying(clean(&disk, &[]), "mounted or held open");
    assert!(disk.overlaps(&disk_at(&host.path("pool"))));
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
    assert_fails_saying(clean(&disk, &[]), "mounted or held open");
    assert_eq!(disk.content().unwrap().holds, Some("XFS"));
}

#[test]
fn cleaning_a_bind_mount_empties_it_and_leaves_its_sibling_alone() {
    let host = Host::new();
    let disk = used_bind_mount(&host, "one");
    let sibling = used_bind_mount(&host, "two");
    assert!(!disk.overlaps(&sibling));
    assert!(disk.overlaps(&disk_at(&host.path("pool"))));

    symlink(&sibling.path, disk.path.join("escape")).unwrap();
    clean(&disk, &[]).unwrap();
    assert_eq!(host.list("one").len(), 0);
    assert_eq!(sibling.content().unwrap().holds, Some("files"));
}

#[test]
fn a_filesystem_is_identified_by_its_uuid() {
    let host = Host::new();
    let original = disk_at(&host.path("pool"));
    let uuid = read_xfs_uuid(&host.path("disk.img"));
    assert_eq!(original.identity, format!("filesystem {uuid} /"));

    let (other_device, _) = used_device(&host);
    host.mount_disk(&other_device);
    fs::write(host.path("pool/kept"), "").unwrap();
    assert_fails_saying(clean(&original, &[]), "swapped");
    assert_eq!(host.list("pool"), ["kept"]);
}

#[test]
fn a_cleaner_command_gets_the_disk_path_and_its_failure_is_reported() {
    let host = Host::new();
    let (_device, disk) = used_device(&host);
    let print_device = ["sh", "-c", "echo $LOCAL_PV_BLKDEVICE >&2; exit 3"];
    assert_fails_saying(clean(&disk, &print_device), "/link");

    let filesystem = disk_at(&host.path("pool"));
    let print_filesystem = ["sh", "-c", "echo $LOCAL_PV_FILESYSTEM; exit 3"];
    assert_fails_saying(clean(&filesystem, &print_filesystem), "/pool");

    let hanging = Cleaner::Command(vec!["sleep".into(), "1000".into()]);
    assert_fails_saying(
        hanging.clean(&disk, Duration::ZERO, &AtomicBool::new(false)),
        "killed unfinished",
    );
}

#[rstest]
#[case::xfs("mkfs.xfs $1", "XFS")]
#[case::ext4("mkfs.ext4 $1", "ext4")]
#[case::swap("mkswap $1", "swap")]
#[case::swap_with_large_pages("mkswap -p 65536 $1", "swap")]
#[case::minix("mkfs.minix $1", "a filesystem")]
#[case::gpt("echo , | sfdisk --no-tell-kernel --label gpt $1", PARTITION_TABLE)]
#[case::dos("echo , | sfdisk --no-tell-kernel --label dos $1", PARTITION_TABLE)]
#[case::sun("echo , | sfdisk --no-tell-kernel --label sun $1", PARTITION_TABLE)]
fn a_formatted_device_is_not_blank_until_wiped(#[case] script: &str, #[case] expected: &str) {
    let directory = tempfile::tempdir().unwrap();
    let (_device, disk) = blank_device(&directory.path().join("image"));
    assert_eq!(disk.content().unwrap().holds, None);

    run_script(&disk.path, script);
    assert_holds_until_wiped(&disk, expected);
}

#[rstest]
#[case::zfs(write_zfs, "ZFS")]
#[case::zfs_at_end(write_zfs_at_end, "ZFS")]
#[case::raid_at_end(write_raid_at_end, "RAID")]
fn a_zfs_or_raid_member_is_not_blank_until_wiped(#[case] write: fn(&Disk), #[case] expected: &str) {
    let directory = tempfile::tempdir().unwrap();
    let (_device, disk) = blank_device(&directory.path().join("image"));

    write(&disk);
    assert_holds_until_wiped(&disk, expected);
}

#[rstest]
fn the_quick_reset_cleaner_erases_signatures_at_the_end(
    #[values(write_zfs, write_raid_at_end)] write: fn(&Disk),
) {
    let directory = tempfile::tempdir().unwrap();
    let (_device, disk) = blank_device(&directory.path().join("image"));
    run_script(
        &disk.path,
        "echo , | sfdisk --no-tell-kernel --label gpt $1",
    );
    write(&disk);

    clean(&disk, &["/scripts/quick_reset.sh"]).unwrap();
    assert_eq!(disk.content().unwrap().holds, None);
    assert_eq!(disk.find_data(0).unwrap(), None);
}

#[test]
fn conflicting_signatures_are_an_error_until_wiped() {
    let directory = tempfile::tempdir().unwrap();
    let (_device, disk) = blank_device(&directory.path().join("image"));
    run_script(&disk.path, "mkfs.minix $1");
    write_zfs_at_end(&disk);
    assert_fails_saying(disk.content(), "conflicting signatures");

    run_script(&disk.path, "wipefs -a $1");
    assert_eq!(disk.content().unwrap().holds, None);
}

#[rstest]
#[case::at_the_end(&[0], "cannot read it")]
#[case::between_the_ends(&[0, DEVICE_SIZE - MIB], "could not read it")]
fn a_device_with_read_errors_is_not_blank(#[case] cached_offsets: &[u64], #[case] expected: &str) {
    let host = Host::new();
    let (_device, disk) = blank_device(&host.path("pool/image"));

    // Once the filesystem under the image is shut down, only what is cached can be read.
    let device = File::open(&disk.path).unwrap();
    fadvise(&device, 0, None, Advice::DontNeed).unwrap();
    fadvise(&device, 0, None, Advice::Random).unwrap();
    for offset in cached_offsets {
        let mut mebibyte = vec![0; 1 << 20];
        device.read_exact_at(&mut mebibyte, *offset).unwrap();
    }
    run_script(&host.path("pool"), "xfs_io -x -c shutdown $1");

    assert_fails_saying(disk.content(), expected);
}
