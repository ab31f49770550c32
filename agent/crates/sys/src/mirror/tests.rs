//! Changes a tree at random between passes, and sends a receiver frames that no sender would.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::{FileExt, MetadataExt, symlink},
    path::PathBuf,
    sync::atomic::Ordering,
    time::SystemTime,
};

use croft_model::{quantity::Bytes, testing::seeded, volume::Amount};
use croft_stream::{Attributes, Base, Checksum, Frame, Name, Special};
use proptest::{collection::vec, prelude::*};
use rstest::rstest;
use rustix::fs::FallocateFlags;

use super::*;
use crate::copy::{
    compare,
    live::clock,
    testing::{Trees, any_path, change},
};

const MIB: u64 = 1 << 20;
const PLENTY: Amount = Amount {
    bytes: Bytes(1 << 30),
    inodes: 1 << 20,
};

impl Trees {
    /// Makes a pass once all changes so far count as settled, and returns the bytes of data sent.
    fn pass(&self, baseline: &mut Baseline, pass: Pass) -> io::Result<u64> {
        clock::wait_until_past(SystemTime::now());
        let (sending, receiving) = UnixStream::pair()?;
        let written = AtomicU64::new(0);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut channel = Channel::new(receiving);
                let budget = Budget::new(PLENTY);
                if let Err(error) =
                    receive(&self.target, &mut channel, Origin::Tree, budget, &written)
                {
                    channel.refuse(error.to_string());
                }
            });
            send(
                &self.source,
                &mut Channel::new(sending),
                baseline,
                pass,
                &AtomicU64::new(0),
            )
        })?;
        Ok(written.load(Ordering::Relaxed))
    }

    /// Makes the final pass, and compares the trees by other code than the pass's own.
    fn finish(&self, baseline: &mut Baseline) -> u64 {
        let sent = self.pass(baseline, Pass::Final).unwrap();
        compare(&self.source, &self.target, &AtomicU64::new(0)).unwrap();
        sent
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.path.with_file_name(name)
    }

    fn feed(&self, wire: impl Read, limit: Amount) -> io::Result<Option<Amount>> {
        let mut channel = Channel::reading(wire);
        receive(
            &self.target,
            &mut channel,
            Origin::Archive,
            Budget::new(limit),
            &AtomicU64::new(0),
        )
    }
}

fn baseline() -> Baseline {
    Baseline::new(true, None)
}

fn name(text: &str) -> Name {
    Name::new(text.as_bytes()).unwrap()
}

/// Encodes frames, with `x` for each byte of data, and ends the tree.
fn encode(frames: &[Frame]) -> Vec<u8> {
    let mut wire = Vec::new();
    let mut channel = Channel::writing(&mut wire);
    for frame in frames {
        match *frame {
            Frame::Data { offset, length, .. } => {
                channel.send_data(offset, &vec![b'x'; length.try_into().unwrap()])
            }
            _ => channel.send(frame),
        }
        .unwrap();
    }
    channel
        .pose(&Frame::End {
            wants_summary: false,
        })
        .unwrap();
    drop(channel);
    wire
}

fn file(text: &str, length: u64) -> [Frame; 3] {
    let attributes = Attributes::default();
    [
        Frame::File {
            name: name(text),
            length,
            attributes,
            base: Base::Unknown,
        },
        Frame::Data {
            offset: 0,
            length,
            checksum: Checksum::HOLE,
        },
        Frame::Close,
    ]
}

/// Returns a few frames that belong together, or one that does not fit where it lands.
fn any_frames() -> impl Strategy<Value = Vec<Frame>> {
    let any_name = || "[ab]|outside|secret".prop_map(|text| name(&text));
    let parts = (
        0..15_u8,
        any_name(),
        vec(any_name(), 0..3),
        0..3_u64,
        "([.][.]/){1,2}outside(/secret)?",
    );
    parts.prop_map(|(kind, name, path, number, target)| {
        let mut attributes = Attributes::default();
        attributes.uid = 7;
        attributes.permissions = 0o777;
        attributes
            .xattrs
            .insert(b"trusted.mark".into(), b"1".into());
        let target = std::ffi::CString::new(target).unwrap();
        let frame = match kind {
            0 | 1 => {
                return file(str::from_utf8(name.as_bytes()).unwrap(), 1 + number * 5000).into();
            }
            2..5 => Frame::Symlink {
                name,
                target,
                attributes,
            },
            5 => Frame::Enter {
                name,
                attributes: None,
            },
            6 => Frame::Enter {
                name,
                attributes: Some(attributes),
            },
            7 => Frame::Leave,
            8 => Frame::Remove { name },
            9 => Frame::Special {
                name,
                kind: Special::Fifo,
                attributes,
            },
            10 => Frame::Touch {
                name,
                accessed: attributes.accessed,
            },
            11 => Frame::Remember { name, key: number },
            12 => Frame::Link { name, key: number },
            13 => Frame::LinkToPath { name, path },
            _ => Frame::Root(attributes),
        };
        vec![frame]
    })
}

/// Returns all that could change about a file or a directory.
fn state_of(path: &PathBuf) -> (i64, i64, i64, u64) {
    let metadata = fs::metadata(path).unwrap();
    (
        metadata.ctime(),
        metadata.ctime_nsec(),
        metadata.atime_nsec(),
        metadata.nlink(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn the_copy_equals_the_tree_whatever_changes_between_passes(
        rounds in vec((vec((0..14_u8, any_path(), any_path()), 0..24), 0..4_u8), 2..5),
    ) {
        let trees = Trees::new();
        let mut baseline = baseline();
        for (round, (changes, interruption)) in rounds.iter().enumerate() {
            if round > 0 {
                trees.pass(&mut baseline, Pass::Live).unwrap();
            }
            if *interruption == 0 {
                baseline.forget();
            }
            for (index, one) in changes.iter().enumerate() {
                change(&trees.path, one, round * 100 + index);
            }
        }
        trees.finish(&mut baseline);
    }

    #[test]
    fn a_large_file_keeps_its_data_and_its_holes_through_any_edits(
        rounds in vec(vec((0..3_u8, 0..40_000_u64, 1..20_000_u64), 1..5), 2..4),
    ) {
        let trees = Trees::new();
        let mut baseline = baseline();
        let file = File::create(trees.path.join("file")).unwrap();
        for (round, edits) in (1..).zip(rounds) {
            trees.pass(&mut baseline, Pass::Live).unwrap();
            for (kind, offset, length) in edits {
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                match kind {
                    0 => file.write_all_at(&vec![round; length.try_into().unwrap()], offset).unwrap(),
                    1 => rustix::fs::fallocate(&file, punch, offset, length).unwrap(),
                    _ => file.set_len(offset).unwrap(),
                }
            }
        }
        trees.finish(&mut baseline);

        let data_bytes = |file| crate::copy::data_bytes(&File::open(file).unwrap()).unwrap();
        prop_assert_eq!(data_bytes(trees.beside("target/file")), data_bytes(trees.path.join("file")));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..seeded() })]

    #[test]
    fn no_stream_changes_anything_outside_the_tree_or_writes_past_the_limit(
        groups in vec(any_frames(), 1..10),
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..2),
    ) {
        let trees = Trees::new();
        fs::create_dir(trees.beside("outside")).unwrap();
        fs::write(trees.beside("outside/secret"), "kept").unwrap();
        let outside = ["", "outside", "outside/secret"].map(|name| trees.beside(name));
        let before = outside.each_ref().map(state_of);
        clock::wait_until_past(SystemTime::now());
        let limit = Amount { bytes: Bytes(12_000), inodes: 4 };

        // A failure ends a stream, so each group gets a stream of its own, on the same tree.
        for count in 1..=groups.len() {
            let mut wire = encode(&groups[count.saturating_sub(3)..count].concat());
            for (index, byte) in damage.iter().filter(|_| count % 2 == 0) {
                *index.get_mut(&mut wire) = *byte;
            }
            let written = AtomicU64::new(0);
            let mut channel = Channel::reading(&wire[..]);
            if receive(&trees.target, &mut channel, Origin::Tree, Budget::new(limit), &written).is_ok() {
                prop_assert!(written.into_inner() <= limit.bytes.0);
            }
        }

        prop_assert_eq!(outside.each_ref().map(state_of), before);
    }
}

#[test]
fn two_directories_that_swap_their_names_are_both_sent_again() {
    let trees = Trees::with_twin_directories();
    let mut baseline = baseline();
    trees.pass(&mut baseline, Pass::Live).unwrap();

    change(&trees.path, &(7, "a".into(), "b".into()), 0);

    assert_eq!(trees.finish(&mut baseline), 16);
}

#[test]
fn passes_go_on_while_the_tree_changes_under_them() {
    let trees = Trees::new();
    for index in 0..200 {
        let directory = trees.path.join(format!("{}/{}", index % 4, index % 20));
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("file{index}")), format!("{index}")).unwrap();
    }
    let mut baseline = baseline();

    thread::scope(|scope| {
        let passes = scope
            .spawn(|| (0..6).try_for_each(|_| trees.pass(&mut baseline, Pass::Live).map(drop)));
        for turn in (0..).take_while(|_| !passes.is_finished()) {
            let from = format!("{}/{}", turn % 4, turn % 20);
            let to = format!("{}/{}", (turn + 1) % 4, (turn + 5) % 20);
            change(&trees.path, &(7, from, to), 0);
            change(&trees.path, &(7, "0".into(), "1".into()), 0);
        }
        passes.join().unwrap().unwrap();
    });

    // The times of these tests settle at once, so a change during a pass can look older than it.
    baseline.forget();
    trees.finish(&mut baseline);
}

#[rstest]
#[case::with_the_baseline(false, 4096)]
#[case::after_an_interruption(true, 4096 + 5)]
fn a_later_pass_sends_only_the_changed_block(#[case] forgets: bool, #[case] expected: u64) {
    let trees = Trees::new();
    let large = File::create(trees.path.join("large")).unwrap();
    large.write_all_at(&vec![1; 5 << 20], 0).unwrap();
    fs::write(trees.path.join("small"), "small").unwrap();
    let mut baseline = baseline();
    assert_eq!(trees.pass(&mut baseline, Pass::Live).unwrap(), 5 * MIB + 5);

    large.write_all_at(b"changed", 3 * MIB + 10).unwrap();
    if forgets {
        baseline.forget();
    }

    assert_eq!(trees.finish(&mut baseline), expected);
}

#[test]
fn a_stale_directory_of_more_names_than_one_reply_is_emptied() {
    let trees = Trees::new();
    for index in 0..2100 {
        File::create(trees.beside("target").join(index.to_string())).unwrap();
    }
    trees.finish(&mut baseline());
    assert!(trees.target.is_empty().unwrap());
}

#[test]
fn the_final_pass_fails_if_the_copy_was_changed_behind_the_senders_back() {
    let trees = Trees::new();
    fs::write(trees.path.join("file"), "data").unwrap();
    let mut baseline = baseline();
    trees.pass(&mut baseline, Pass::Live).unwrap();
    fs::write(trees.beside("target/file"), "else").unwrap();

    let error = trees.pass(&mut baseline, Pass::Final).unwrap_err();

    assert!(
        error.to_string().contains("differs from its source"),
        "{error}"
    );
    assert_eq!(trees.finish(&mut baseline), 4);
}

#[test]
fn an_export_fails_if_the_source_changes_meanwhile() {
    struct Meddler(PathBuf);
    impl Write for Meddler {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            File::options()
                .append(true)
                .open(&self.0)?
                .write_all(b"more")?;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let trees = Trees::new();
    fs::write(trees.path.join("file"), vec![1; 1 << 20]).unwrap();
    let mut channel = Channel::writing(Meddler(trees.path.join("file")));

    let sent = send(
        &trees.source,
        &mut channel,
        &mut baseline(),
        Pass::Export,
        &AtomicU64::new(0),
    );

    assert!(
        sent.unwrap_err()
            .to_string()
            .contains("something is writing")
    );
}

#[rstest]
#[case::through_the_page_cache(100)]
#[case::by_direct_io(croft_stream::MAX_DATA_BYTES as u64)]
fn data_that_does_not_match_its_checksum_is_refused(#[case] length: u64) {
    let mut wire = encode(&file("file", length));
    let last_of_data = wire.iter().rposition(|byte| *byte == b'x').unwrap();
    wire[last_of_data] = b'y';

    let error = Trees::new().feed(&wire[..], PLENTY).unwrap_err();

    assert!(error.to_string().contains("does not read back"), "{error}");
}

#[test]
fn a_stream_that_is_cut_anywhere_is_refused() {
    let wire = encode(&file("file", 10));
    let trees = Trees::new();
    for length in 0..wire.len() {
        let error = trees.feed(&wire[..length], PLENTY).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    }
    trees.feed(&wire[..], PLENTY).unwrap();
}

#[rstest]
#[case(Amount { bytes: Bytes(199), inodes: 2 }, "limit on bytes")]
#[case(Amount { bytes: Bytes(200), inodes: 1 }, "limit on files")]
fn a_stream_past_the_limit_is_refused(#[case] limit: Amount, #[case] message: &str) {
    let wire = encode(&[file("a", 100), file("b", 100)].concat());
    let error = Trees::new().feed(&wire[..], limit).unwrap_err();
    assert!(error.to_string().contains(message), "{error}");
}

#[test]
fn an_archive_writes_through_no_link_and_replaces_no_directorys_files() {
    let trees = Trees::new();
    symlink(&trees.path, trees.beside("target/link")).unwrap();
    fs::create_dir_all(trees.beside("target/full/inner")).unwrap();
    let through = [Frame::Enter {
        name: name("link"),
        attributes: None,
    }];

    let error = trees.feed(&encode(&through)[..], PLENTY).unwrap_err();
    assert!(
        error.to_string().contains("nothing is written through"),
        "{error}"
    );

    let error = trees
        .feed(&encode(&file("full", 1))[..], PLENTY)
        .unwrap_err();
    assert!(
        error.to_string().contains("would replace a directory"),
        "{error}"
    );
}
