use croft_model::config::Settings;
use rstest::rstest;

use super::*;

const UUID: Uuid = Uuid::from_u128(0xabcd_ef01 << 96);
const POOL: &str = "fast.abcdef01";

fn entry() -> PoolEntry {
    let text =
        "pools: [{name: fast, type: device, path: /fast, devices: ['/dev/disk/by-id/nvme-*']}]";
    Settings::parse(text).unwrap().pools.remove(0)
}

fn disk(content: Content) -> Device {
    Device {
        number: BlockDevice(1),
        paths: vec!["/dev/disk/by-id/nvme-a".into(), "/dev/nvme0n1".into()],
        size: Bytes(1 << 30),
        is_partition: false,
        mounted_as: None,
        user: None,
        identity: "device a".into(),
        content,
        objection: None,
        is_settled: true,
    }
}

fn pool(is_finished: bool) -> Content {
    Content::Pool {
        filesystem: UUID,
        is_finished,
    }
}

fn decide(devices: &[Device], entry: &PoolEntry, is_selected: bool, state: Option<State>) -> Step {
    let records =
        Vec::from_iter(state.map(|state| Record::new(UUID, POOL.into(), "device a".into(), state)));
    let context = Context {
        entries: vec![(entry, is_selected)],
        records: &records,
        named_by_pvs: Vec::new(),
        devices,
    };
    step(&devices[0], &context)
}

fn format(begun: Option<Uuid>) -> Step {
    Step::Format {
        entry: "fast".into(),
        begun,
    }
}

fn mount(is_finished: bool) -> Step {
    Step::Mount {
        pool: POOL.into(),
        filesystem: UUID,
        is_finished,
    }
}

#[track_caller]
fn assert_skipped(step: Step, reason: &str) {
    assert!(
        matches!(&step, Step::Skip(found) if found.contains(reason)),
        "{step:?}"
    );
}

#[rstest]
#[case::new(Content::Blank, None, format(None))]
#[case::before_mkfs(Content::Blank, Some(State::Formatting), format(Some(UUID)))]
#[case::during_mkfs(pool(false), Some(State::Formatting), format(Some(UUID)))]
#[case::before_the_label(pool(false), Some(State::Formatted), mount(false))]
#[case::after_a_reboot(pool(true), Some(State::Formatted), mount(true))]
#[case::older_records(pool(true), Some(State::Formatting), mount(true))]
#[case::removed_and_erased(Content::Blank, Some(State::Removed), format(None))]
fn a_named_disk_goes_on_from_where_it_was(
    #[case] content: Content,
    #[case] state: Option<State>,
    #[case] expected: Step,
) {
    assert_eq!(decide(&[disk(content)], &entry(), true, state), expected);
}

#[rstest]
#[case(Content::Other("ext4"), None, "holds ext4")]
#[case(Content::Other("LUKS"), Some(State::Formatting), "holds LUKS")]
#[case(Content::Unknown("it does not answer".into()), Some(State::Formatting), "does not answer")]
#[case(Content::Blank, Some(State::Formatted), "is now blank")]
#[case(pool(true), Some(State::Removed), "was removed")]
#[case(Content::Random, None, "looks encrypted")]
#[case(pool(true), None, "of another node")]
#[case(pool(false), None, "another node began")]
fn a_named_disk_is_left_alone(
    #[case] content: Content,
    #[case] state: Option<State>,
    #[case] reason: &str,
) {
    assert_skipped(decide(&[disk(content)], &entry(), true, state), reason);
}

#[rstest]
fn nothing_is_formatted_that_is_used_reserved_or_small(
    #[values(Content::Blank, pool(false))] content: Content,
) {
    let free = disk(content);
    let used = Device {
        user: Some("in use".into()),
        ..free.clone()
    };
    let reserved = Device {
        objection: Some("reserved".into()),
        ..free.clone()
    };
    let small = Device {
        size: Bytes(MIN_IMAGE.0 - 1),
        ..free
    };
    for (device, reason) in [(used, "in use"), (reserved, "reserved"), (small, "smaller")] {
        assert_skipped(
            decide(&[device], &entry(), true, Some(State::Formatting)),
            reason,
        );
    }
}

#[test]
fn only_an_entry_in_service_on_this_node_formats() {
    let blank = [disk(Content::Blank)];
    assert_eq!(decide(&blank, &entry(), false, None), Step::Free);
    let mut retired = entry();
    retired.retired = true;
    assert_skipped(decide(&blank, &retired, true, None), "retired");
    let partition = Device {
        is_partition: true,
        ..disk(Content::Blank)
    };
    assert_eq!(decide(&[partition], &entry(), true, None), Step::Free);
}

#[test]
fn a_recorded_pool_is_mounted_under_any_name_and_with_no_labels_known() {
    let renamed = [Device {
        paths: vec!["/dev/sdc".into()],
        ..disk(pool(true))
    }];
    assert_eq!(
        decide(&renamed, &entry(), false, Some(State::Formatted)),
        mount(true)
    );
    assert_skipped(decide(&renamed, &entry(), true, None), "no entry of pools");
}

#[test]
fn a_copy_of_a_pool_is_never_mounted_in_its_place() {
    let other = Device {
        number: BlockDevice(2),
        paths: vec!["/dev/sdc".into()],
        ..disk(pool(true))
    };
    let mounted = Device {
        mounted_as: Some(POOL.into()),
        content: Content::Unread,
        ..other.clone()
    };
    for twin in [other, mounted] {
        let step = decide(
            &[disk(pool(true)), twin],
            &entry(),
            true,
            Some(State::Formatted),
        );
        assert_skipped(step, "/dev/sdc has a filesystem with the same UUID");
    }
}

#[test]
fn only_the_recorded_drive_is_mounted() {
    let copy = Device {
        number: BlockDevice(2),
        identity: "device b".into(),
        ..disk(pool(true))
    };
    let formatted = Some(State::Formatted);
    assert_eq!(
        decide(&[disk(pool(true)), copy.clone()], &entry(), true, formatted),
        mount(true)
    );
    assert_skipped(
        decide(&[copy], &entry(), true, formatted),
        "another drive than before",
    );
}

#[test]
fn a_node_that_has_lost_its_records_mounts_what_its_pvs_name() {
    let entry = entry();
    let devices = [disk(pool(true))];
    let context = Context {
        entries: vec![(&entry, true)],
        records: &[],
        named_by_pvs: vec![POOL.into()],
        devices: &devices,
    };
    assert_eq!(step(&devices[0], &context), mount(true));
}
