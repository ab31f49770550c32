//! What is wrong with a pool and its volumes, and how much room it reports. No I/O.

use std::{collections::BTreeMap, time::SystemTime};

use croft_model::{
    quantity::Bytes,
    volume::{Amount, State, VolumeId},
};
use croft_pool::{Damage, MAX_DEPTH, PoolStatus, Scan};

/// Each name is the reason of an event, and a label in the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    PoolUnusable,
    PoolResizeFailed,
    PoolFull,
    VolumeSetAside,
    VolumeDataMissing,
    VolumeFull,
    VolumeOutOfInodes,
    VolumeQuotaEscaped,
    VolumeQuotaRepaired,
}

impl Condition {
    /// A fault, as opposed to what comes and goes in ordinary use.
    pub fn is_abnormal(self) -> bool {
        !matches!(
            self,
            Self::PoolResizeFailed
                | Self::VolumeFull
                | Self::VolumeOutOfInodes
                | Self::VolumeQuotaRepaired
        )
    }
}

/// A condition, and the volume that it is about unless it is the pool's.
pub type Subject = (Option<VolumeId>, Condition);
/// No message holds a figure that moves by itself, so a new message means a new spell of trouble.
pub type Findings = BTreeMap<Subject, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// What the scheduler is told can still be promised, if the pool can take volumes.
    pub available: Option<Bytes>,
    /// Each finding, and since when it has held.
    pub troubles: BTreeMap<Subject, (String, SystemTime)>,
}

impl Health {
    /// Unless it has to be `exact`, room that moved by under 1% is left as it was: other users of the
    /// filesystem would otherwise cause a write to the API at every look.
    pub fn next(
        &self,
        room: Option<Bytes>,
        exact: bool,
        findings: Findings,
        now: SystemTime,
    ) -> Self {
        let close =
            |old: &Bytes| !exact && room.is_some_and(|new| old.0.abs_diff(new.0) <= old.0 / 100);
        let troubles = findings.into_iter().map(|(subject, message)| {
            let since = self
                .troubles
                .get(&subject)
                .filter(|old| old.0 == message)
                .map_or(now, |old| old.1);
            (subject, (message, since))
        });
        Self {
            available: self.available.filter(close).or(room),
            troubles: troubles.collect(),
        }
    }

    /// The fault that a volume of this pool suffers from.
    pub fn fault(&self, id: &VolumeId) -> Option<&str> {
        let concerns = |(volume, condition): &Subject| {
            condition.is_abnormal() && volume.as_ref().is_none_or(|it| it == id)
        };
        self.troubles
            .iter()
            .find(|(subject, _)| concerns(subject))
            .map(|(_, (message, _))| message.as_str())
    }
}

/// `bound` holds the volumes that Bound PVs place in the pool, and `scanned` what the last scans found.
pub fn findings(
    pool: &str,
    survey: &PoolStatus,
    bound: &[VolumeId],
    scanned: &Findings,
) -> Findings {
    let mut found = Findings::new();
    if let Some(what) = survey.exhausted {
        let message = format!(
            "pool {pool} is full: its filesystem of {} has no {what} left, so writes fail even in volumes that are \
             below their limits; delete volumes or other data on it, or grow it",
            Bytes(survey.size.0 >> 20 << 20)
        );
        found.insert((None, Condition::PoolFull), message);
    }
    let mut add =
        |id: &VolumeId, condition, message| found.insert((Some(id.clone()), condition), message);
    for (id, (damage, message)) in &survey.damaged {
        let condition = match damage {
            Damage::Record => Condition::VolumeSetAside,
            Damage::Directory => Condition::VolumeDataMissing,
            Damage::Project => Condition::VolumeQuotaEscaped,
        };
        add(id, condition, message.clone());
    }
    let present: BTreeMap<_, _> = survey
        .volumes
        .iter()
        .map(|(record, used)| (&record.handle, (record, used)))
        .collect();
    for id in bound
        .iter()
        .filter(|id| !present.contains_key(id) && !survey.damaged.contains_key(id))
    {
        let message = format!(
            "volume {id} is gone from pool {pool}; restore volumes/{id} and records/{id}.json"
        );
        add(id, Condition::VolumeDataMissing, message);
    }
    for (id, (record, used)) in present
        .iter()
        .filter(|(_, (record, _))| record.state == State::Complete)
    {
        // A write can fail just short of the limit, and leave a little unused.
        let spent = |used: u64, limit: u64| used >= limit - limit / 50;
        let (Amount { bytes, inodes }, used) = (record.limit, used.unwrap_or_default());
        if spent(used.bytes.0, bytes.0) {
            let advice = "delete files, or raise the claim's request";
            add(
                id,
                Condition::VolumeFull,
                format!("volume {id} has used 98% or more of its {bytes}; {advice}"),
            );
        }
        if spent(used.inodes, inodes) {
            let advice = "delete files, or raise the claim's request, which raises this limit too";
            let message =
                format!("volume {id} has used 98% or more of its {inodes} inodes; {advice}");
            add(id, Condition::VolumeOutOfInodes, message);
        }
    }
    let is_sound = |id: &VolumeId| present.contains_key(id) && !survey.damaged.contains_key(id);
    let still_here = scanned
        .iter()
        .filter(|((id, _), _)| id.as_ref().is_some_and(is_sound));
    found.extend(still_here.map(|(subject, message)| (subject.clone(), message.clone())));
    found
}

pub fn of_restored_limit(id: &VolumeId, size: Bytes) -> String {
    format!(
        "volume {id} had its quota changed by another program, and its limit of {size} was put back; \
         to grow it, raise the claim's request"
    )
}

/// What a finished scan has to report.
pub fn of_scan(id: &VolumeId, scan: &Scan) -> Option<(Condition, String)> {
    let example: String = scan
        .example
        .iter()
        .flat_map(|path| path.chars())
        .take(200)
        .collect();
    let (condition, rest) = match scan {
        Scan {
            strays: 0,
            too_deep: 0,
            ..
        } => return None,
        Scan {
            strays, repaired, ..
        } if strays > repaired => (
            Condition::VolumeQuotaEscaped,
            format!(
                "has {strays} files or directories outside its quota, such as {example:?}, and {repaired} were put back; \
                 set scan.repair to have them put back, and hostUsers: false on the pod to prevent it"
            ),
        ),
        Scan {
            strays,
            too_deep: 0,
            ..
        } => (
            Condition::VolumeQuotaRepaired,
            format!(
                "had {strays} files or directories outside its quota, such as {example:?}, and all were put back"
            ),
        ),
        Scan { too_deep, .. } => (
            Condition::VolumeQuotaEscaped,
            format!(
                "has {too_deep} directories over {MAX_DEPTH} levels deep, which cannot be checked; flatten them"
            ),
        ),
    };
    Some((condition, format!("volume {id} {rest}")))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rstest::rstest;

    use super::{Condition::*, *};
    use croft_kube::testing::{id, record};
    use croft_model::volume::Record;

    /// Its one volume has 2Gi and 1048576 inodes.
    fn survey(mebibytes: u64, inodes: u64) -> PoolStatus {
        let (zero, used) = (
            Bytes(0),
            Amount {
                bytes: Bytes(mebibytes << 20),
                inodes,
            },
        );
        let volumes = vec![(
            Record {
                state: State::Complete,
                ..record()
            },
            Some(used),
        )];
        let (exhausted, untidy, damaged) = Default::default();
        PoolStatus {
            size: zero,
            used: zero,
            promised: zero,
            room: zero,
            exhausted,
            volumes,
            untidy,
            damaged,
        }
    }

    #[rstest]
    #[case::well(survey(2000, 1_000_000), &[])]
    #[case::bytes(survey(2040, 9), &[VolumeFull])]
    #[case::inodes(survey(9, 1_048_576), &[VolumeOutOfInodes])]
    #[case::pool(PoolStatus { exhausted: Some("space"), ..survey(9, 9) }, &[PoolFull])]
    #[case::no_trace(PoolStatus { volumes: vec![], ..survey(0, 0) }, &[VolumeDataMissing])]
    #[case::bad_record(
        PoolStatus { volumes: vec![], damaged: [(id(), (Damage::Record, String::new()))].into(), ..survey(0, 0) },
        &[VolumeSetAside]
    )]
    fn tells_each_condition_from_the_others(
        #[case] survey: PoolStatus,
        #[case] expected: &[Condition],
    ) {
        let found = findings("p", &survey, &[id()], &Findings::new());
        assert_eq!(
            found
                .keys()
                .map(|(_, condition)| *condition)
                .collect::<Vec<_>>(),
            expected
        );
    }

    #[rstest]
    #[case::drifting(Some(995), false, Some(1000))]
    #[case::after_a_promise_or_a_refusal(Some(995), true, Some(995))]
    #[case::grown(Some(1011), false, Some(1011))]
    #[case::unusable(None, false, None)]
    fn reports_room_that_has_really_moved(
        #[case] room: Option<u64>,
        #[case] exact: bool,
        #[case] told: Option<u64>,
    ) {
        let before = Health {
            available: Some(Bytes(1000)),
            ..Health::default()
        };
        assert_eq!(
            before
                .next(
                    room.map(Bytes),
                    exact,
                    Findings::new(),
                    SystemTime::UNIX_EPOCH
                )
                .available,
            told.map(Bytes)
        );
    }

    #[test]
    fn a_spell_lasts_while_its_message_does() {
        let look = |before: &Health, message: &str, second| {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            before.next(
                None,
                false,
                [((None, PoolUnusable), message.into())].into(),
                now,
            )
        };
        let first = look(&Health::default(), "missing", 1);
        assert_eq!(look(&first, "missing", 2), first);
        assert_eq!(look(&first, "swapped", 2).fault(&id()), Some("swapped"));
        assert_ne!(look(&look(&first, "swapped", 2), "missing", 3), first);
    }
}
