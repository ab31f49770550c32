//! Cloning each kind of volume, by reflink and by copy.

use std::{
    fs,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use croft_model::{quantity::Bytes, volume::VolumeKind};
use croft_pool::{DeleteReason, Fault};
use rstest::rstest;
use rustix::fs::statvfs;

use crate::{
    failure::assert_fails,
    host::{Host, MIB, file_backed_request, id, prepare_publish, request, wait_until},
    pod::Pod,
};

/// The `mkfs.xfs` options for a pool that cannot share blocks between files.
pub const NO_REFLINK: &[&str] = &["-mreflink=0"];

/// Where [`write_counters`] writes: the first and the last eight bytes of a volume of 8Mi.
const COUNTER_OFFSETS: [usize; 2] = [0, (8 << 20) - 8];

/// Returns whether a file under `pool/volumes` shares any extent with another file.
pub fn shares_blocks(host: &Host, file: &str) -> bool {
    const FIEMAP_EXTENT_SHARED: u32 = 0x2000;

    let output = Command::new("xfs_io")
        .args(["-r", "-c", "fiemap -v"])
        .arg(host.path("pool/volumes").join(file))
        .output()
        .unwrap();
    assert!(output.status.success());

    // Each extent's line ends with its flags in hexadecimal.
    let parse_flags = |line: &str| {
        let (_, digits) = line.rsplit_once("0x")?;
        u32::from_str_radix(digits, 16).ok()
    };
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(parse_flags)
        .any(|flags| flags & FIEMAP_EXTENT_SHARED != 0)
}

/// Writes a rising count to both ends of a block volume until `stop` is set. Each write is synced,
/// so at any instant the first counter equals the last or is one ahead of it.
fn write_counters(pod: &Pod, stop: &AtomicBool) {
    let device = pod.open_device();
    let mut count = 0_u64;
    while !stop.load(Ordering::Relaxed) {
        count += 1;
        for offset in COUNTER_OFFSETS {
            let bytes = count.to_le_bytes();
            device.write_all_at(&bytes, offset as u64).unwrap();
            device.sync_data().unwrap();
        }
    }
}

/// Reads the first and the last counter from a block volume's backing file.
fn read_counters(backing_file: &Path) -> [u64; 2] {
    let content = fs::read(backing_file).unwrap();
    COUNTER_OFFSETS.map(|offset| {
        let bytes = content[offset..offset + 8].try_into().unwrap();
        u64::from_le_bytes(bytes)
    })
}

#[rstest]
#[case::by_reflink(&[], 4096, true)]
#[case::by_copy(NO_REFLINK, 4096, false)]
#[case::too_full_to_overwrite_shared_blocks(&[], 7680, false)]
fn a_directory_volume_is_cloned_once_it_is_unmounted(
    #[case] mkfs_options: &[&str],
    #[case] data_kibibytes: usize,
    #[case] expect_shared: bool,
) {
    let host = Host::with_disk(320, mkfs_options);
    let pool = host.pool(&["source"]);
    let content = vec![7; data_kibibytes << 10];
    let pod = Pod::writer(&host, &pool, "source", "pod");
    fs::write(pod.path.join("data"), &content).unwrap();

    let create_clone = || pool.create_from(&request("copy", 8), &pool, &id("source"));
    assert_fails!(
        create_clone(),
        Fault::SourceInUse(..),
        "waits until its source is unmounted"
    );
    assert_eq!(host.list("pool/records"), ["source.json"]);

    drop(pod);
    let clone = create_clone().unwrap().record;
    let source = pool.find(&id("source"), None).unwrap().unwrap().record;
    assert_ne!(clone.project_id, source.project_id);
    assert_eq!(shares_blocks(&host, "copy/data"), expect_shared);

    // Repeating the request does not copy again.
    fs::write(host.path("pool/volumes/source/data"), "later").unwrap();
    create_clone().unwrap();
    let cloned_content = fs::read(host.path("pool/volumes/copy/data")).unwrap();
    assert_eq!(cloned_content, content);
    pool.delete(&id("copy"), &DeleteReason::Abandoned).unwrap();
}

#[test]
fn an_unfinished_clone_cannot_be_published_and_is_copied_again() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    let source = host.path("pool/volumes/source");
    fs::write(source.join("old"), "old").unwrap();
    let create_clone = || pool.create_from(&request("copy", 8), &pool, &id("source"));
    create_clone().unwrap();

    host.edit_record("copy", "complete", "creating");
    assert_fails!(prepare_publish(&pool, "copy"), Fault::Incomplete(_));

    fs::rename(source.join("old"), source.join("new")).unwrap();
    create_clone().unwrap();
    assert_eq!(host.list("pool/volumes/copy"), ["new"]);
}

#[test]
fn a_source_that_outgrew_its_quota_leaves_no_clone() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    host.remount_disk_without_quotas();
    fs::write(host.path("pool/volumes/source/data"), vec![1; 20 << 20]).unwrap();
    host.unmount_disk();
    host.mount_original_disk();

    assert_fails!(
        pool.create_from(&request("copy", 8), &pool, &id("source")),
        Fault::TooSmall(_, smallest) if *smallest == Bytes(20 * MIB)
    );
    assert_eq!(host.list("pool/volumes").len(), 1);
    assert_eq!(host.list("pool/records").len(), 1);
}

#[test]
fn a_block_volume_is_cloned_at_one_instant_while_it_is_written() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let source_request = file_backed_request("busy", VolumeKind::Block, 8);
    pool.create(&source_request).unwrap();
    let pod = Pod::writer(&host, &pool, "busy", "pod");
    let stop = AtomicBool::new(false);

    // The results are unwrapped after the scope: a panic inside it would never stop the writer.
    let mut clones = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| write_counters(&pod, &stop));
        wait_until(|| {
            let [_, last] = read_counters(&host.path("pool/volumes/busy/image"));
            last > 0
        });
        for name in ["busy-1", "busy-2", "busy-3", "busy-4"] {
            let clone_request = file_backed_request(name, VolumeKind::Block, 12);
            clones.push(pool.create_from(&clone_request, &pool, &id("busy")));
        }
        stop.store(true, Ordering::Relaxed);
    });

    for clone in clones {
        let handle = clone.unwrap().record.handle;
        let backing_file = host.path(&format!("pool/volumes/{handle}/image"));
        let [first, last] = read_counters(&backing_file);
        assert!(last > 0, "{first} and {last}");
        assert!((last..=last + 1).contains(&first), "{first} and {last}");

        let metadata = fs::metadata(&backing_file).unwrap();
        assert_eq!(metadata.len(), 12 * MIB);
        assert!(metadata.blocks() * 512 >= metadata.len());
    }
}

#[test]
fn scattered_writes_to_shared_blocks_take_no_more_than_was_allocated() {
    let host = Host::with_disk(512, &[]);
    let pool = host.pool(&[]);
    let source_request = file_backed_request("wide", VolumeKind::Block, 100);
    pool.create(&source_request).unwrap();
    let source = Pod::writer(&host, &pool, "wide", "source");
    let content = vec![1; 100 << 20];
    source.open_device().write_all_at(&content, 0).unwrap();

    let clone_request = file_backed_request("wide-copy", VolumeKind::Block, 100);
    pool.create_from(&clone_request, &pool, &id("wide"))
        .unwrap();
    let clone = Pod::writer(&host, &pool, "wide-copy", "copy");

    let used_before = pool.status().unwrap().used.0;
    for (device, start) in [(source.open_device(), 0), (clone.open_device(), 8192)] {
        for offset in (start..100 * MIB).step_by(128 << 10) {
            device.write_all_at(&[2; 4096], offset).unwrap();
        }
        device.sync_all().unwrap();
    }
    let used_after = pool.status().unwrap().used.0;
    assert!(used_after - used_before < 10 * MIB);
}

#[rstest]
#[case::in_use("live", &[])]
#[case::by_copy("still", NO_REFLINK)]
fn an_isolated_clone_mounts_beside_its_source(#[case] name: &str, #[case] mkfs_options: &[&str]) {
    let has_reflink = mkfs_options != NO_REFLINK;
    let host = Host::with_disk(1280, mkfs_options);
    let pool = host.pool(&[]);
    let source_request = file_backed_request(name, VolumeKind::Image, 300);
    pool.create(&source_request).unwrap();
    let mut source = Pod::writer(&host, &pool, name, "source");
    fs::write(source.path.join("data"), "never synced").unwrap();

    let clone_name = format!("{name}-copy");
    let clone_request = file_backed_request(&clone_name, VolumeKind::Image, 400);
    let create_clone = || pool.create_from(&clone_request, &pool, &id(name));
    if !has_reflink {
        assert_fails!(create_clone(), Fault::SourceInUse(..));
        drop(source);
        assert!(wait_until(|| create_clone().is_ok()));
        source = Pod::writer(&host, &pool, name, "source");
    }
    create_clone().unwrap();
    let backing_file = format!("{clone_name}/image");
    assert_eq!(shares_blocks(&host, &backing_file), has_reflink);

    fs::write(source.path.join("data"), "later").unwrap();
    let clone = Pod::writer(&host, &pool, &clone_name, "copy");
    let cloned_data = fs::read_to_string(clone.path.join("data")).unwrap();
    assert_eq!(cloned_data, "never synced");
    let blocks = |pod: &Pod| statvfs(&pod.path).unwrap().f_blocks;
    assert_eq!((blocks(&clone) - blocks(&source)) * 4096, 100 * MIB);
}
