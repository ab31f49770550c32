use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::{MetadataExt, symlink},
    thread,
};

use croft_agent::{
    config::Config,
    pool::{Pool, Warrant},
    pools::Pools,
    quantity::Bytes,
};
use nix::mount::{MsFlags, mount, umount};
use rstest::rstest;
use rustix::fs::{
    FallocateFlags, IFlags, Mode, OFlags, fallocate, ioctl_setflags, mkdirat, openat,
};

use crate::host::{Host, disk, fails, id, request};

fn release(pool: &Pool, name: &str) -> Warrant {
    pool.adopt(&id(name), "v1").unwrap();
    Warrant::Released("v1".into())
}

fn edit(host: &Host, record: &str, from: &str, to: &str) {
    let path = host.path(&format!("pool/records/{record}.json"));
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(from), "{text}");
    fs::write(path, text.replace(from, to)).unwrap();
}

#[test]
fn a_volume_is_made_once_and_only_grows() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let mode = |path| fs::metadata(host.path(path)).unwrap().mode() & 0o7777;
    assert_eq!(
        ["pool/volumes", "pool/records", "pool/volumes/a"].map(mode),
        [0o700, 0o700, 0o777]
    );
    fs::write(host.path("pool/volumes/a/data"), "kept").unwrap();
    edit(&host, "a", r#""mode""#, r#""fromLater": 7, "mode""#);

    assert_eq!(
        pool.grow(&id("a"), Bytes((16 << 20) - 1)).unwrap(),
        Bytes(16 << 20)
    );
    assert_eq!(pool.grow(&id("a"), Bytes(1)).unwrap(), Bytes(16 << 20));
    fails(
        pool.grow(&id("a"), Bytes(1 << 30)),
        "not enough space for 1Gi",
    );
    let record = host.pool(&[]).create(&request("a", 8)).unwrap().record;
    assert_eq!(
        (record.limit.bytes, record.limit.inodes),
        (Bytes(16 << 20), 8192)
    );
    assert_eq!(record.later["fromLater"], 7);
    assert_eq!(host.list("pool/volumes/a"), ["data"]);
}

#[test]
fn without_enforcement_nothing_is_made_and_the_fix_is_named() {
    let host = Host::new();
    let pool = host.unlisted_pool(true);
    pool.witness(BTreeSet::new());
    fails(pool.create(&request("a", 8)), "with the option prjquota");
    assert_eq!(host.list("pool"), [""; 0]);

    host.pool(&["old"]);
    fails(
        pool.create(&request("a", 8)),
        "pool default at /pool: project quotas are not enforced",
    );
    fails(pool.grow(&id("old"), Bytes(16 << 20)), "prjquota");
    assert!(pool.lend(&id("old"), |_| ()).is_ok());
}

#[test]
fn a_blank_disk_stays_blank_until_nothing_names_an_earlier_one() {
    let host = Host::new();
    let pool = host.unlisted_pool(false);
    fails(pool.check(), "not initialised until");
    pool.witness([uuid::Uuid::from_u128(1)].into());
    fails(pool.check(), "the disk is missing");
    assert_eq!(host.list("pool"), [""; 0]);
    pool.witness(BTreeSet::new());
    pool.check().unwrap();
    assert_eq!(
        fs::read(host.path("pool/pool.json")).unwrap(),
        fs::read(host.path("state/pools/default.json")).unwrap()
    );
}

#[test]
fn a_missing_or_swapped_disk_fails_everything_until_it_is_back() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let warrant = release(&pool, "a");
    let all_fail = |words| {
        fails(pool.create(&request("b", 8)), words);
        fails(pool.lend(&id("a"), |_| ()), words);
        fails(pool.grow(&id("a"), Bytes(16 << 20)), words);
        fails(pool.delete(&id("a"), &warrant), words);
    };
    host.unplug();
    all_fail("the disk is missing");
    assert_eq!(host.list("pool"), [""; 0]);

    host.plug(&disk(&host.path("other.img")));
    all_fail("the disk is missing");
    fs::write(
        host.path("pool/pool.json"),
        format!(r#"{{"format": 1, "uuid": "{}"}}"#, uuid::Uuid::nil()),
    )
    .unwrap();
    all_fail("a different disk is mounted");
    host.unplug();

    host.replug();
    pool.delete(&id("a"), &warrant).unwrap();
    assert_eq!(host.list("pool/volumes"), [""; 0]);
}

#[test]
fn two_pools_cannot_share_a_filesystem() {
    let host = Host::new();
    let mut config = Config::parse(&host.config(false)).unwrap();
    config.pools = ["one", "two"]
        .map(|name| {
            fs::create_dir(host.path("pool").join(name)).unwrap();
            croft_agent::config::PoolConfig {
                name: name.into(),
                path: format!("/pool/{name}").into(),
                ..config.pools[0].clone()
            }
        })
        .into();
    let pools = Pools::new(&config);
    pools.iter().for_each(|pool| pool.witness(BTreeSet::new()));
    pools.named("one").unwrap().check().unwrap();
    fails(
        pools.named("two").unwrap().create(&request("a", 8)),
        "shares a filesystem with pool one",
    );
}

#[test]
fn racing_claims_never_overcommit_or_share_a_project() {
    let host = Host::new();
    let pool = &host.pool(&[]);
    let made: Vec<_> = thread::scope(|scope| {
        let racers: Vec<_> = (0..12)
            .map(|n| scope.spawn(move || pool.create(&request(&format!("v{n}"), 50))))
            .collect();
        racers
            .into_iter()
            .filter_map(|racer| racer.join().unwrap().ok())
            .collect()
    });
    assert_eq!(
        made.iter()
            .map(|stored| stored.record.project_id)
            .collect::<BTreeSet<_>>()
            .len(),
        3
    );
    assert_eq!(
        (
            made.len(),
            host.list("pool/records").len(),
            host.list("pool/volumes").len()
        ),
        (3, 3, 3)
    );
}

#[rstest]
#[case::corrupt("\"state\"", "", "is corrupt")]
#[case::newer("\"format\": 1", "\"format\": 2", "has format 2")]
#[case::unlimited("8388608", "0", "out of range")]
#[case::misplaced("\"a\"", "\"b\"", "describes b")]
fn a_bad_record_sets_aside_its_volume_alone(
    #[case] from: &str,
    #[case] to: &str,
    #[case] words: &str,
) {
    let host = Host::new();
    let pool = host.pool(&[]);
    let project = pool.create(&request("a", 8)).unwrap().record.project_id;
    let warrant = release(&pool, "a");
    edit(&host, "a", from, to);
    fails(pool.lend(&id("a"), |_| ()), words);
    fails(pool.delete(&id("a"), &warrant), words);
    fails(pool.create(&request("a", 8)), words);
    assert_ne!(
        pool.create(&request("b", 8)).unwrap().record.project_id,
        project
    );
    assert_eq!(host.list("pool/volumes"), ["a", "b"]);
}

#[test]
fn a_lost_directory_or_record_is_never_made_afresh() {
    let host = Host::new();
    let pool = host.pool(&["a", "b"]);
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    fs::remove_file(host.path("pool/records/b.json")).unwrap();
    for (name, words) in [("a", "is gone"), ("b", "record is missing")] {
        fails(pool.lend(&id(name), |_| ()), words);
        fails(pool.create(&request(name, 8)), words);
    }
}

#[test]
fn interrupted_work_is_finished_or_cleared_away() {
    let host = Host::new();
    let pool = host.pool(&["a", "b"]);
    edit(&host, "a", "complete", "creating");
    fs::remove_dir(host.path("pool/volumes/a")).unwrap();
    edit(&host, "b", "complete", "deleting");
    fs::write(host.path("pool/records/c.json.tmp"), "{").unwrap();
    fails(pool.lend(&id("a"), |_| ()), "still being created");
    fails(pool.lend(&id("b"), |_| ()), "being deleted");

    pool.handles()
        .unwrap()
        .iter()
        .for_each(|id| pool.restore(id).unwrap());
    pool.create(&request("a", 8)).unwrap();
    pool.delete(&id("b"), &Warrant::Resumed).unwrap();
    assert_eq!(
        [host.list("pool/records"), host.list("pool/volumes")],
        [["a.json"], ["a"]]
    );
}

#[test]
fn deleting_needs_a_warrant_that_fits_the_record() {
    let host = Host::new();
    let pool = host.pool(&["bound", "filled", "published", "unused"]);
    release(&pool, "bound");
    fs::write(host.path("pool/volumes/filled/data"), "").unwrap();
    pool.lend(&id("published"), |_| ()).unwrap();

    fails(
        pool.delete(&id("bound"), &Warrant::Released("v2".into())),
        "another PV",
    );
    fails(
        pool.delete(&id("bound"), &Warrant::Resumed),
        "never released",
    );
    fails(
        pool.delete(&id("bound"), &Warrant::Abandoned),
        "has been in use",
    );
    fails(
        pool.delete(&id("published"), &Warrant::Abandoned),
        "has been in use",
    );
    fails(
        pool.delete(&id("filled"), &Warrant::Abandoned),
        "holds data",
    );
    pool.delete(&id("unused"), &Warrant::Abandoned).unwrap();
    assert_eq!(host.list("pool/volumes"), ["bound", "filled", "published"]);
}

#[test]
fn deleting_copes_with_any_tree_and_stays_inside_it() {
    let host = Host::new();
    let pool = host.pool(&["a", "neighbour"]);
    let (warrant, volume) = (release(&pool, "a"), host.path("pool/volumes/a"));
    fs::write(host.path("pool/volumes/neighbour/data"), "kept").unwrap();
    symlink("../neighbour", volume.join("link")).unwrap();
    nix::unistd::mkfifo(&volume.join("fifo"), nix::sys::stat::Mode::empty()).unwrap();
    fs::create_dir(volume.join("locked")).unwrap();
    ioctl_setflags(
        File::create(volume.join("locked/file")).unwrap(),
        IFlags::IMMUTABLE,
    )
    .unwrap();
    ioctl_setflags(File::open(volume.join("locked")).unwrap(), IFlags::APPEND).unwrap();
    // Deeper than any path can name, and than the usual limit on descriptors.
    drop((0..3000).fold(File::open(&volume).unwrap(), |level, _| {
        mkdirat(&level, "deep", Mode::empty()).unwrap();
        openat(
            &level,
            "deep",
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .unwrap()
        .into()
    }));
    let inner = volume.join("mounted");
    fs::create_dir(&inner).unwrap();
    mount(
        Some(&host.path("pool/volumes/neighbour")),
        &inner,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap();

    fails(
        pool.delete(&id("a"), &warrant),
        "something is mounted on \"mounted\"",
    );
    umount(&inner).unwrap();
    pool.delete(&id("a"), &Warrant::Resumed).unwrap();
    pool.delete(&id("a"), &warrant).unwrap();
    assert_eq!(
        [
            host.list("pool/volumes"),
            host.list("pool/volumes/neighbour")
        ],
        [["neighbour"], ["data"]]
    );
}

#[test]
fn a_full_disk_can_still_lend_and_delete() {
    let host = Host::new();
    let pool = host.pool(&["a"]);
    let warrant = release(&pool, "a");
    let (filler, mut end) = (File::create(host.path("pool/volumes/a/filler")).unwrap(), 0);
    for step in [1 << 20, 4096] {
        while fallocate(&filler, FallocateFlags::empty(), end, step).is_ok() {
            end += step;
        }
    }
    drop(filler);
    fails(pool.adopt(&id("a"), "v1"), "No space left");
    pool.lend(&id("a"), |_| ()).unwrap();
    pool.delete(&id("a"), &warrant).unwrap();
    assert_eq!(host.list("pool/records"), [""; 0]);
}
