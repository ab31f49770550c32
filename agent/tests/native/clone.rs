use std::{
    fs,
    os::unix::fs::{FileExt, MetadataExt},
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use croft_agent::{pool::Warrant, volume::Mode};
use rstest::rstest;

use crate::{
    file_backed::{Pod, file_backed, soon},
    host::{Host, fails, id, request},
};

const PLAIN: &[&str] = &["-mreflink=0"];

fn shares_blocks(host: &Host, file: &str) -> bool {
    let path = host.path("pool/volumes").join(file);
    let map = Command::new("xfs_io")
        .args(["-r", "-c", "fiemap -v"])
        .arg(path)
        .output()
        .unwrap();
    assert!(map.status.success());
    let flags = |line: &str| u32::from_str_radix(line.rsplit_once("0x")?.1, 16).ok();
    // FIEMAP_EXTENT_SHARED
    String::from_utf8_lossy(&map.stdout)
        .lines()
        .filter_map(flags)
        .any(|flags| flags & 0x2000 != 0)
}

#[rstest]
#[case::by_reflink(&[], 4, true)]
#[case::by_copy(PLAIN, 4, false)]
#[case::too_full_to_overwrite_shared_blocks(&[], 8, false)]
fn a_directory_is_cloned_once_unmounted(
    #[case] options: &[&str],
    #[case] mebibytes: usize,
    #[case] shared: bool,
) {
    let host = Host::with_disk(320, options);
    let (pool, content) = (host.pool(&["source"]), vec![7; mebibytes << 20]);
    let pod = Pod::new(&host, &pool, "source", "pod", false);
    fs::write(pod.path.join("data"), &content).unwrap();
    let clone = || pool.create_from(&request("copy", 8), &pool, &id("source"));
    fails(clone(), "waits until its source is unmounted");
    assert_eq!(host.list("pool/records"), ["source.json"]);
    drop(pod);

    let (made, source) = (
        clone().unwrap().record,
        pool.find(&id("source"), None).unwrap().unwrap().record,
    );
    assert_ne!(made.project_id, source.project_id);
    assert_eq!(shares_blocks(&host, "copy/data"), shared);
    fs::write(host.path("pool/volumes/source/data"), "later").unwrap();
    clone().unwrap();
    assert_eq!(
        fs::read(host.path("pool/volumes/copy/data")).unwrap(),
        content
    );
    pool.delete(&id("copy"), &Warrant::Abandoned).unwrap();
}

#[test]
fn a_half_made_clone_is_not_served_and_is_begun_afresh() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    fs::write(host.path("pool/volumes/source/old"), "old").unwrap();
    let clone = || pool.create_from(&request("copy", 8), &pool, &id("source"));
    clone().unwrap();
    let record = host.path("pool/records/copy.json");
    fs::write(
        &record,
        fs::read_to_string(&record)
            .unwrap()
            .replace("complete", "creating"),
    )
    .unwrap();
    fails(pool.lend(&id("copy"), |_| ()), "still being created");
    fs::rename(
        host.path("pool/volumes/source/old"),
        host.path("pool/volumes/source/new"),
    )
    .unwrap();
    clone().unwrap();
    assert_eq!(host.list("pool/volumes/copy"), ["new"]);
}

#[test]
fn a_source_that_outgrew_its_quota_leaves_no_clone() {
    let host = Host::new();
    let pool = host.pool(&["source"]);
    fs::write(host.path("pool/volumes/source/data"), vec![1; 20 << 20]).unwrap();
    fails(
        pool.create_from(&request("copy", 8), &pool, &id("source")),
        "the smallest size that holds it is 20Mi",
    );
    assert_eq!(
        (
            host.list("pool/volumes").len(),
            host.list("pool/records").len()
        ),
        (1, 1)
    );
}

#[test]
fn a_block_volume_is_cloned_at_one_moment_while_it_is_written() {
    let host = Host::new();
    let pool = host.pool(&[]);
    pool.create(&file_backed("busy", Mode::Block, 8)).unwrap();
    let (pod, stop) = (
        Pod::new(&host, &pool, "busy", "pod", false),
        AtomicBool::new(false),
    );
    let places = [0, (8 << 20) - 8];
    let counters = |path: &str| {
        let content = fs::read(host.path(path)).unwrap();
        places.map(|at| u64::from_le_bytes(content[at..at + 8].try_into().unwrap()))
    };
    let clones = std::thread::scope(|scope| {
        scope.spawn(|| {
            let device = pod.open();
            for count in (1_u64..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                for at in places {
                    device
                        .write_all_at(&count.to_le_bytes(), at as u64)
                        .and_then(|()| device.sync_data())
                        .unwrap();
                }
            }
        });
        soon(|| counters("pool/volumes/busy/image")[1] > 0);
        let clone =
            |name| pool.create_from(&file_backed(name, Mode::Block, 12), &pool, &id("busy"));
        let clones = ["busy-1", "busy-2", "busy-3", "busy-4"].map(clone);
        stop.store(true, Ordering::Relaxed);
        clones
    });
    for clone in clones {
        let path = format!("pool/volumes/{}/image", clone.unwrap().record.handle);
        let ([first, last], file) = (counters(&path), fs::metadata(host.path(&path)).unwrap());
        assert!(
            last > 0 && (last..=last + 1).contains(&first),
            "{first} and {last}"
        );
        assert!(file.len() == 12 << 20 && file.blocks() * 512 >= file.len());
    }
}

#[test]
fn scattered_writes_to_shared_blocks_take_no_more_than_was_promised() {
    let host = Host::with_disk(512, &[]);
    let pool = host.pool(&[]);
    pool.create(&file_backed("wide", Mode::Block, 100)).unwrap();
    let source = Pod::new(&host, &pool, "wide", "source", false);
    source.open().write_all_at(&vec![1; 100 << 20], 0).unwrap();
    pool.create_from(
        &file_backed("wide-copy", Mode::Block, 100),
        &pool,
        &id("wide"),
    )
    .unwrap();
    let copy = Pod::new(&host, &pool, "wide-copy", "copy", false);
    let before = pool.survey().unwrap().used.0;
    for (device, start) in [(source.open(), 0), (copy.open(), 8192)] {
        (start..100 << 20)
            .step_by(128 << 10)
            .for_each(|at| device.write_all_at(&[2; 4096], at).unwrap());
        device.sync_all().unwrap();
    }
    assert!(pool.survey().unwrap().used.0 - before < 10 << 20);
}

#[rstest]
#[case::in_use("live", &[])]
#[case::by_copy("still", PLAIN)]
fn an_isolated_clone_mounts_beside_its_source(#[case] name: &str, #[case] options: &[&str]) {
    let host = Host::with_disk(1280, options);
    let (pool, copy) = (host.pool(&[]), format!("{name}-copy"));
    pool.create(&file_backed(name, Mode::Image, 300)).unwrap();
    let mut source = Pod::new(&host, &pool, name, "source", false);
    fs::write(source.path.join("data"), "never synced").unwrap();
    let clone = || pool.create_from(&file_backed(&copy, Mode::Image, 400), &pool, &id(name));
    if options == PLAIN {
        fails(clone(), "waits until its source is unmounted");
        drop(source);
        assert!(soon(|| clone().is_ok()));
        source = Pod::new(&host, &pool, name, "source", false);
    }
    clone().unwrap();
    assert_eq!(
        shares_blocks(&host, &format!("{copy}/image")),
        options != PLAIN
    );
    fs::write(source.path.join("data"), "later").unwrap();
    let pod = Pod::new(&host, &pool, &copy, "copy", false);
    assert_eq!(
        fs::read_to_string(pod.path.join("data")).unwrap(),
        "never synced"
    );
    let blocks = |pod: &Pod| rustix::fs::statvfs(&pod.path).unwrap().f_blocks;
    assert_eq!((blocks(&pod) - blocks(&source)) * 4096, 100 << 20);
}
