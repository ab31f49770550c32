//! Packs frames and unpacks them again, and reads archives that are damaged or hostile. The agent's
//! native tests compare with GNU tar and bsdtar.

use std::{ffi::CString, io::Write};

use anyhow::Result;
use croft_model::{protocol::Exported, testing::seeded};
use croft_stream::{Attributes, Base, Channel, Checksum, Frame, Name, Special, Time};
use flate2::{Compression, write::GzEncoder};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::Index,
};
use rstest::rstest;
use serde_json::json;
use tar::{EntryType, Header};

use super::*;

impl Observer for Vec<String> {
    fn advance(&mut self, _: u64) {}

    fn warn(&mut self, message: String) {
        self.push(message);
    }
}

fn exported() -> Exported {
    let fields = json!({
        "kind": "directory", "size": 8192, "used": 1, "sectorSize": "4096", "class": "local",
        "accessModes": ["ReadWriteOnce"],
    });
    serde_json::from_value(fields).unwrap()
}

const END: Frame = Frame::End {
    wants_summary: false,
};

fn data_of(length: u64) -> Vec<u8> {
    vec![b'x'; length.try_into().unwrap()]
}

/// Returns the outcome, and all that was written.
fn try_pack(frames: &[Frame]) -> (Result<()>, Vec<u8>) {
    let mut wire = Vec::new();
    let mut channel = Channel::writing(&mut wire);
    for frame in frames {
        match *frame {
            Frame::Data { offset, length, .. } => {
                channel.send_data(offset, &data_of(length)).unwrap()
            }
            _ => channel.send(frame).unwrap(),
        }
    }
    channel.flush().unwrap();
    drop(channel);

    let mut archive = Vec::new();
    let outcome = pack(
        &exported(),
        &mut Channel::reading(&wire[..]),
        &mut archive,
        &mut Vec::new(),
    );
    (outcome, archive)
}

fn packed(frames: &[Frame]) -> Vec<u8> {
    let (outcome, archive) = try_pack(&[frames, &[END]].concat());
    outcome.unwrap();
    archive
}

/// Returns the outcome, and the frames that were sent.
fn try_unpack(archive: &[u8], layout: Layout) -> (Result<()>, Vec<Frame>) {
    let mut wire = Vec::new();
    let mut channel = Channel::writing(&mut wire);
    let outcome = Archive::open(archive)
        .and_then(|archive| archive.unpack(layout, &mut channel, &mut Vec::new()));
    channel.flush().unwrap();
    drop(channel);

    let mut channel = Channel::reading(&wire[..]);
    let mut frames = Vec::new();
    while let Ok(frame) = channel.receive() {
        if let Frame::Data { length, .. } = frame {
            channel.receive_data(length).unwrap();
        }
        frames.push(frame);
    }
    (outcome.map(drop), frames)
}

fn refusal_of(archive: &[u8]) -> String {
    let (outcome, frames) = try_unpack(archive, Layout::Filesystem);
    assert!(!frames.contains(&END));
    format!("{:#}", outcome.unwrap_err())
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Returns the frames of a file with a block of data at each of these block numbers.
fn file(name: Name, attributes: Attributes, blocks: &[u64], tail: u64) -> Vec<Frame> {
    let ranges: Vec<_> = blocks
        .iter()
        .map(|block| (block * 1024, 512))
        .chain([(8192, tail)])
        .collect();
    let ranges = ranges.iter().filter(|(_, length)| *length > 0);
    let mut frames = vec![Frame::File {
        name,
        length: 8192 + tail,
        attributes,
        base: Base::Empty,
    }];
    frames.extend(
        ranges
            .clone()
            .map(|&(offset, length)| Frame::Extent { offset, length }),
    );
    frames.extend(ranges.map(|&(offset, length)| Frame::Data {
        offset,
        length,
        checksum: Checksum::of(&data_of(length)),
    }));
    frames.push(Frame::Close);
    frames
}

fn sample() -> Vec<u8> {
    let name = Name::new(&[b'n'; 120]).unwrap();
    packed(&file(name, Attributes::default(), &[1], 10))
}

/// Returns an archive of empty entries, each with a type, a path and a link's target.
fn by_hand(entries: &[(u8, &str, &str)]) -> Vec<u8> {
    let mut archive = Vec::new();
    for (kind, path, target) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(EntryType::new(*kind));
        header.set_size(0);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        archive.extend(header.as_bytes());
    }
    archive.extend([0; 1024]);
    archive
}

fn any_attributes() -> impl Strategy<Value = Attributes> {
    let time = || {
        (any::<i32>(), 0..1_000_000_000_u32)
            .prop_map(|(seconds, rest)| Time::new(seconds.into(), rest))
    };
    let xattrs = btree_map(
        "user\\.[a=% ]{1,4}",
        vec(prop_oneof![Just(b'\n'), any::<u8>()], 0..120),
        0..3,
    );
    (any::<u32>(), 0..0o10000_u32, time(), time(), xattrs).prop_map(
        |(uid, permissions, accessed, modified, xattrs)| {
            let mut attributes = Attributes::default();
            attributes.uid = uid;
            attributes.gid = uid / 4096;
            attributes.permissions = permissions;
            attributes.accessed = accessed;
            attributes.modified = modified;
            attributes.xattrs = xattrs
                .into_iter()
                .map(|(name, value)| (name.into_bytes(), value))
                .collect();
            attributes
        },
    )
}

fn any_tree() -> impl Strategy<Value = Vec<Frame>> {
    let name = vec(b'0'..=255, 1..130).prop_map(|bytes| Name::new(&bytes).unwrap());
    let entry = (
        0..5_u8,
        name,
        any_attributes(),
        proptest::sample::subsequence(vec![0, 2, 3, 7], 0..4),
        0..600_u64,
    );
    vec(entry, 0..6).prop_map(|entries| {
        let mut frames = Vec::new();
        let mut depth = 0;
        for (kind, name, attributes, blocks, tail) in entries {
            match kind {
                0 | 1 => frames.extend(file(name, attributes, &blocks, tail * u64::from(kind))),
                2 => {
                    frames.push(Frame::Enter {
                        name,
                        attributes: Some(attributes),
                    });
                    depth += 1;
                }
                3 => {
                    let target = CString::new(name.as_bytes()).unwrap();
                    frames.push(Frame::Symlink {
                        name,
                        target,
                        attributes,
                    });
                }
                _ => frames.push(Frame::Special {
                    name,
                    kind: Special::BlockDevice {
                        major: 259,
                        minor: 70_000,
                    },
                    attributes,
                }),
            }
        }
        frames.extend(vec![Frame::Leave; depth]);
        frames
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_export_unpacks_to_the_frames_that_it_was_made_of(mut frames in any_tree()) {
        let archive = packed(&frames);
        prop_assert_eq!(Archive::open(&archive[..]).unwrap().exported(), Some(exported()));

        let (outcome, unpacked) = try_unpack(&archive, Layout::Filesystem);
        outcome.unwrap();
        frames.retain(|frame| !matches!(frame, Frame::Extent { .. }));
        frames.push(END);
        prop_assert_eq!(unpacked, frames);
    }

    #[test]
    fn a_damaged_archive_is_refused_or_gives_a_well_formed_tree(
        frames in any_tree(),
        damage in vec((any::<Index>(), prop_oneof![b'0'..=b'9', any::<u8>()]), 1..6),
    ) {
        let mut archive = packed(&frames);
        let headers: Vec<_> = archive.chunks(512).map(|block| block[257..].starts_with(b"ustar")).collect();
        let used: Vec<_> = (0..archive.len()).filter(|index| archive[*index] != 0).collect();
        for (index, byte) in damage {
            archive[*index.get(&used)] = byte;
        }
        // With their checksums mended, the damage to headers reaches the code behind that check.
        for (block, _) in archive.chunks_mut(512).zip(headers).filter(|(_, is_header)| *is_header) {
            let mut header = Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }

        let (outcome, unpacked) = try_unpack(&archive, Layout::Filesystem);
        prop_assert_eq!(outcome.is_ok(), unpacked.last() == Some(&END));
        let mut depth = 0;
        for frame in unpacked {
            depth += i32::from(matches!(frame, Frame::Enter { .. })) - i32::from(frame == Frame::Leave);
            prop_assert!(depth >= 0);
        }
    }
}

#[test]
fn an_archive_that_is_cut_anywhere_is_refused() {
    for whole in [sample(), gzipped(&sample())] {
        try_unpack(&whole, Layout::Filesystem).0.unwrap();
        for length in
            (1..whole.len()).filter(|length| length % 64 == 0 || whole.len() - length < 12)
        {
            let refusal = refusal_of(&whole[..length]);
            assert!(refusal.contains("cut short"), "at {length}: {refusal}");
        }
    }
}

#[test]
fn gzip_may_have_several_members_and_padding() {
    let archive = sample();
    let (first, second) = archive.split_at(700);
    let file = [gzipped(first), gzipped(second), vec![0; 100]].concat();
    assert_eq!(
        try_unpack(&file, Layout::Filesystem).1,
        try_unpack(&archive, Layout::Filesystem).1
    );
}

#[rstest]
#[case::empty(Vec::new(), "it is empty")]
#[case::text(b"some text\n".repeat(100), "not a tar archive")]
#[case::zstd(b"\x28\xb5\x2f\xfd...".to_vec(), "zstd -dc")]
#[case::zip(b"PK\x03\x04".to_vec(), "zip file")]
#[case::two_archives([sample(), sample()].concat(), "data after its end")]
#[case::up(by_hand(&[(b'0', "a/../../etc/passwd", "")]), "could lead out of the volume")]
#[case::link_up(by_hand(&[(b'1', "a", "../secret")]), "its target has ..")]
#[case::file_as_root(by_hand(&[(b'2', ".", "/etc")]), "it has no name")]
#[case::incremental(by_hand(&[(b'D', "a", "")]), "incremental")]
#[case::unknown_type(by_hand(&[(b'Z', "a", "")]), "unknown type")]
fn what_cannot_be_unpacked_is_refused_with_its_cause(
    #[case] archive: Vec<u8>,
    #[case] cause: &str,
) {
    let refusal = refusal_of(&archive);
    assert!(refusal.contains(cause), "{refusal}");
}

#[rstest]
fn an_incremental_archive_of_gnu_tar_is_refused(
    #[values("--format=gnu", "--format=posix")] format: &str,
) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("tree")).unwrap();
    let mut tar = std::process::Command::new("tar");
    tar.args([format, "--listed-incremental=state", "-cf", "-", "tree"]);
    let archive = tar.current_dir(&directory).output().unwrap().stdout;

    let refusal = refusal_of(&archive);
    assert!(refusal.contains("incremental"), "{refusal}");
}

#[test]
fn a_vast_header_is_refused_before_it_is_read() {
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::XHeader);
    header.set_size(1 << 40);
    header.set_cksum();
    assert!(refusal_of(header.as_bytes()).contains("over 4 MiB"));
}

#[test]
fn an_absolute_path_starts_at_the_volume() {
    let (_, frames) = try_unpack(&by_hand(&[(b'6', "//etc/./pipe", "")]), Layout::Filesystem);
    assert_eq!(
        frames[0],
        Frame::Enter {
            name: Name::new(b"etc").unwrap(),
            attributes: None
        }
    );
}

#[rstest]
#[case(&[(b'5', "d", "")], "holds no file")]
#[case(&[(b'0', "a", ""), (b'0', "b", "")], "one regular file")]
fn a_block_volume_needs_exactly_one_file(
    #[case] entries: &[(u8, &str, &str)],
    #[case] cause: &str,
) {
    let refusal = format!(
        "{:#}",
        try_unpack(&by_hand(entries), Layout::Block).0.unwrap_err()
    );
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn a_failed_export_ends_inside_an_entry() {
    let frames = file(Name::new(b"file").unwrap(), Attributes::default(), &[1], 10);
    for count in 0..=frames.len() {
        let (outcome, archive) =
            try_pack(&[&frames[..count], &[Frame::Failed("why".into())]].concat());
        assert_eq!(outcome.unwrap_err().to_string(), "why");

        // This reader takes an archive that ends between two entries for a whole one.
        let mut lenient = tar::Archive::new(&archive[..]);
        assert!(
            lenient.entries().unwrap().any(|entry| entry.is_err()),
            "after {count} frames"
        );
    }
}

#[rstest]
#[case::gnu("user::rw-\nuser:70:r--\t#effective:r--\ngroup::r--\nmask::r--\nother::---\n")]
#[case::bsd("user::rw-,group::r--,other::---,user:postgres:r--:70,mask::r--")]
fn an_access_control_list_is_read_as_either_tar_writes_it(#[case] text: &str) {
    let attribute = acl::from_text(text).unwrap();
    assert_eq!(
        acl::to_text(&attribute).unwrap(),
        "user::rw-,user:70:r--,group::r--,mask::r--,other::---"
    );
}

#[test]
fn a_name_with_no_id_in_an_access_control_list_is_refused() {
    let refusal = acl::from_text("user:postgres:r--").unwrap_err().to_string();
    assert!(refusal.contains("--xattrs"), "{refusal}");
}
