//! Lays a record out as text whose first sector can be overwritten. No I/O.

use croft_model::volume::Record;
use croft_sys::dir::decode;

/// The most that every disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;
/// The lines up to that of `exposed` are padded to this length. It leaves room for a PV's UID, so
/// that adding one moves no later byte.
const HEAD_BYTES: usize = 112;
const LAST_KEY_OF_HEAD: &str = "\n  \"exposed\": ";
const STATE_KEY: &str = "\n  \"state\": ";

/// Returns the content of a record's file.
pub fn encode(record: &Record) -> Vec<u8> {
    let json = serde_json::to_string_pretty(record).expect("a record can be written as JSON");
    let last_line = json.find(LAST_KEY_OF_HEAD).expect("a record has that key") + 1;
    let head_end = last_line + json[last_line..].find('\n').expect("more keys follow");
    let (head, rest) = json.split_at(head_end);
    format!("{head:HEAD_BYTES$}{rest}\n").into_bytes()
}

/// Returns the bytes that turn the file `old` into `record` when they are written over its start,
/// or `None` if that takes more than one sector.
pub fn first_sector_for(record: &Record, old: &[u8]) -> Option<Vec<u8>> {
    let sector = old.len().min(SECTOR_BYTES);
    let fits = |new: &Vec<u8>| new.len() == old.len() && new[sector..] == old[sector..];

    let mut new = Some(encode(record))
        .filter(fits)
        .or_else(|| with_state_of(record, old).filter(fits))?;
    new.truncate(sector);
    Some(new)
}

/// Returns `old` with the state of `record`, if they differ in nothing else. This serves a file in
/// another layout, such as that of an earlier version.
fn with_state_of(record: &Record, old: &[u8]) -> Option<Vec<u8>> {
    let start = str::from_utf8(old).ok()?.find(STATE_KEY)? + STATE_KEY.len();
    let state = serde_json::to_vec(&record.state).ok()?;

    let mut new = old.to_vec();
    new.get_mut(start..start + state.len())?
        .copy_from_slice(&state);
    let decoded: Record = decode(&new, Record::FORMAT).ok()?;
    (decoded == *record).then_some(new)
}

#[cfg(test)]
mod tests {
    use croft_model::{testing::seeded, volume::State};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn new_record(class: String) -> Record {
        let mut record = crate::testing::new_record();
        record.origin.class = class;
        record
    }

    /// Returns what the file `old` holds once its first sector is overwritten for `record`.
    fn overwritten(old: &[u8], record: &Record) -> Option<Record> {
        let mut new = first_sector_for(record, old)?;
        assert!(new.len() <= SECTOR_BYTES);
        new.extend(&old[new.len()..]);
        Some(decode(&new, Record::FORMAT).unwrap())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_bind_changes_only_the_first_sector(class in ".{0,600}", uid in "[0-9a-f-]{36}") {
            let old = new_record(class);
            let bound = Record {
                state: State::Complete,
                pv_uid: Some(uid),
                exposed: true,
                ..old.clone()
            };
            prop_assert_eq!(overwritten(&encode(&old), &bound), Some(bound));
        }

        #[test]
        fn any_other_change_is_whole_or_refused(
            old_class in "[ab]{300}",
            class in "[ab]{299,301}",
            uid in ".{0,60}",
        ) {
            let old = new_record(old_class);
            let new_uid = Record { pv_uid: Some(uid), ..old.clone() };
            for new in [new_record(class), new_uid] {
                prop_assert!(overwritten(&encode(&old), &new).is_none_or(|found| found == new));
            }
        }
    }

    #[test]
    fn a_file_in_another_layout_takes_only_a_new_state() {
        let old = new_record("local".into());
        let mut reordered = json!(old);
        reordered.sort_all_objects();
        let text = serde_json::to_vec_pretty(&reordered).unwrap();

        let deleting = Record {
            state: State::Deleting,
            ..old
        };
        assert_eq!(overwritten(&text, &deleting).as_ref(), Some(&deleting));

        let exposed = Record {
            exposed: true,
            ..deleting
        };
        assert_eq!(overwritten(&text, &exposed), None);
    }
}
