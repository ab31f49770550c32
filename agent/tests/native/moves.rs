//! Moving a volume from one pool to another, over a socket pair.

use std::{
    fs::{self, File},
    os::unix::{fs::FileExt, net::UnixStream},
    sync::Arc,
    thread,
};

use croft_model::{
    protocol::HoldLevel,
    volume::{Request, VolumeKind, incoming_handle, original_handle},
};
use croft_pool::{Departure, Error, Fault, Pool, Progress};
use croft_stream::Channel;
use rstest::rstest;
use rustix::fs::{XattrFlags, removexattr, setxattr};
use uuid::Uuid;

use crate::{
    clone::NO_REFLINK,
    failure::{assert_contains, assert_fails, error_of},
    host::{EMPTY, Host, MIB, file_backed_request, id, prepare_publish, request},
    pod::Pod,
    tree::{add_unusual_files, assert_same_unusual_tree, set_unusual_metadata},
};

const TRANSFER: Uuid = Uuid::from_u128(1);
const BLOCK: usize = 4096;

/// The move of the volume `a` between two nodes.
struct Move {
    departure: Departure,
    source: Arc<Pool>,
    target: Arc<Pool>,
    source_host: Host,
    target_host: Host,
}

impl Move {
    fn new(volume: &Request, mkfs_options: &[&str]) -> Self {
        let source_host = Host::with_disk(512, mkfs_options);
        let target_host = Host::new();
        let source = source_host.pool(&[]);
        source.create(volume).unwrap();
        source.adopt(&id("a"), "old-pv").unwrap();
        Self {
            departure: Departure::default(),
            source,
            target: target_host.pool(&[]),
            source_host,
            target_host,
        }
    }

    /// Makes a pass, which is the final one if the hold is [`HoldLevel::Fenced`]. Returns the bytes
    /// sent.
    fn pass(&mut self, level: HoldLevel) -> Result<u64, Error> {
        let (record, _) = self.source.hold(&id("a"), TRANSFER, level)?;
        self.target.expect_move(&record, TRANSFER, "target")?;
        let (sending, receiving) = UnixStream::pair().unwrap();
        let progress = Progress::default();

        thread::scope(|scope| {
            scope.spawn(|| {
                let mut channel = Channel::new(receiving);
                if let Err(error) = self
                    .target
                    .receive(&incoming_handle(TRANSFER), &mut channel)
                {
                    channel.refuse(error.to_string());
                }
            });

            let mut channel = Channel::new(sending);
            if level == HoldLevel::Fenced {
                let departure = std::mem::take(&mut self.departure);
                self.source
                    .send_final(&id("a"), TRANSFER, departure, &mut channel, &progress)?;
            } else {
                self.source
                    .send_live(&id("a"), &mut self.departure, &mut channel, &progress)?;
            }
            Ok(channel.bytes_sent())
        })
    }

    fn activate(&self) -> Result<(), Error> {
        self.target.activate(&id("a"), TRANSFER, "new-pv")
    }

    /// Forgets all that is not on the disks.
    fn restart_agents(&mut self) {
        self.departure = Departure::default();
        self.source = self.source_host.pool(&[]);
        self.target = self.target_host.pool(&[]);
    }
}

#[test]
fn a_move_keeps_every_kind_of_file_and_its_metadata() {
    let mut moving = Move::new(&request("a", 32), &[]);
    let source = moving.source_host.path("pool/volumes/a");
    fs::create_dir(source.join("dir")).unwrap();
    fs::write(source.join("dir/file"), "content").unwrap();
    add_unusual_files(&source);
    setxattr(&source, "user.removed", b"soon", XattrFlags::empty()).unwrap();
    moving.pass(HoldLevel::None).unwrap();

    // The final pass fails if the copy has an xattr that the source lacks.
    removexattr(&source, "user.removed").unwrap();
    set_unusual_metadata(&source);
    moving.pass(HoldLevel::Fenced).unwrap();
    moving.activate().unwrap();
    assert_same_unusual_tree(&moving.target_host.path("pool/volumes/a"), &source);
}

#[rstest]
fn with_a_hundredth_changed_the_final_pass_sends_under_three_hundredths(
    #[values(VolumeKind::Directory, VolumeKind::Block)] kind: VolumeKind,
    #[values(&[][..], NO_REFLINK)] mkfs_options: &[&str],
    #[values(false, true)] agents_restart: bool,
) {
    const BLOCKS: usize = 10_000;
    let mut moving = Move::new(&file_backed_request("a", kind, 64), mkfs_options);
    let path = "pool/volumes/a/image";
    let mut options = File::options();
    let file = options
        .create(true)
        .write(true)
        .open(moving.source_host.path(path))
        .unwrap();
    file.write_all_at(&vec![1; BLOCKS * BLOCK], 0).unwrap();
    let first = moving.pass(HoldLevel::None).unwrap();

    for block in (0..BLOCKS).step_by(100) {
        file.write_all_at(b"changed", (block * BLOCK + 9) as u64)
            .unwrap();
    }
    if agents_restart {
        moving.restart_agents();
    }
    let last = moving.pass(HoldLevel::Fenced).unwrap();
    assert!(last * 100 < first * 3, "{last} bytes after {first}");

    moving.activate().unwrap();
    let read = |host: &Host| fs::read(host.path(path)).unwrap();
    assert!(read(&moving.target_host) == read(&moving.source_host));
}

#[test]
fn a_block_device_that_is_written_between_passes_arrives_whole() {
    let mut moving = Move::new(&file_backed_request("a", VolumeKind::Block, 16), &[]);
    let pod = Pod::writer(&moving.source_host, &moving.source, "a", "pod");
    let device = pod.open_device();
    for round in 1..=3 {
        device
            .write_all_at(&[round; 3 * BLOCK], u64::from(round) * 8000)
            .unwrap();
        device.sync_all().unwrap();
        moving.pass(HoldLevel::None).unwrap();
    }
    device.write_all_at(b"last", 15 * MIB).unwrap();
    let mut expected = vec![0; 16 << 20];
    device.read_exact_at(&mut expected, 0).unwrap();
    drop((device, pod));

    moving.pass(HoldLevel::Fenced).unwrap();
    moving.activate().unwrap();
    assert!(fs::read(moving.target_host.path("pool/volumes/a/image")).unwrap() == expected);
}

#[test]
fn at_no_step_can_both_copies_be_mounted() {
    let mut moving = Move::new(&request("a", 8), &[]);
    let incoming = incoming_handle(TRANSFER);
    let pod = Pod::writer(&moving.source_host, &moving.source, "a", "pod");
    moving.pass(HoldLevel::None).unwrap();
    assert_fails!(
        prepare_publish(&moving.target, incoming.as_str()),
        Fault::Incomplete(..)
    );
    assert_fails!(moving.activate(), Fault::Incomplete(..));
    assert_fails!(
        moving.pass(HoldLevel::Fenced),
        Fault::Kept(..),
        "has not fenced it"
    );

    drop(pod);
    moving.pass(HoldLevel::Fenced).unwrap();
    moving.restart_agents();
    assert_contains(
        &error_of(prepare_publish(&moving.source, "a")),
        "it is being moved",
    );
    assert_fails!(
        prepare_publish(&moving.target, incoming.as_str()),
        Fault::Incomplete(..)
    );

    moving.activate().unwrap();
    prepare_publish(&moving.target, "a").unwrap();
    assert_fails!(
        moving.target.discard_incoming(&id("a"), TRANSFER),
        Fault::Kept(..),
        "it has taken over"
    );

    moving.source.retire(&id("a"), TRANSFER, 3600).unwrap();
    assert!(prepare_publish(&moving.source, "a").is_err());
    assert_eq!(
        moving.source_host.list("pool/volumes"),
        [original_handle(TRANSFER).as_str()]
    );
}

#[test]
fn a_discarded_copy_never_takes_over_and_only_its_move_lifts_the_fence() {
    let mut moving = Move::new(&request("a", 8), &[]);
    moving.pass(HoldLevel::Fenced).unwrap();

    moving.target.discard_incoming(&id("a"), TRANSFER).unwrap();
    assert!(moving.activate().is_err());
    assert_eq!(moving.target_host.list("pool/volumes"), EMPTY);
    assert_eq!(moving.target_host.list("pool/records"), EMPTY);

    let other = Uuid::from_u128(2);
    moving.source.release_hold(&id("a"), other).unwrap();
    moving.source.retire(&id("a"), other, 0).unwrap();
    assert_contains(
        &error_of(prepare_publish(&moving.source, "a")),
        "it is being moved",
    );
    moving.source.release_hold(&id("a"), TRANSFER).unwrap();
    prepare_publish(&moving.source, "a").unwrap();
}

#[test]
fn a_pool_without_room_refuses_the_copy_and_keeps_nothing() {
    let mut moving = Move::new(&request("a", 300), &[]);

    assert_contains(&error_of(moving.pass(HoldLevel::None)), "not enough space");
    assert_eq!(moving.target_host.list("pool/records"), EMPTY);
}
