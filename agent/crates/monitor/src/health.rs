//! A pool's health: its problems, its volumes' problems, and the space that it reports. No I/O.

use std::{collections::BTreeMap, time::SystemTime};

use croft_model::{
    protocol::{Notice, Topic},
    quantity::Bytes,
    volume::VolumeId,
};

/// A kind of problem. Of a volume's faults, kubelet is told the one that comes first here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    /// The pool cannot take new volumes, for a reason other than space.
    PoolUnusable,
    /// A pool could not be grown to its configured size, or to that of its disk.
    PoolResizeFailed,
    /// The pool's filesystem has run out of space or of inodes.
    PoolFull,
    /// An image pool has grown to so many times its first size that it is slow.
    ManyAllocationGroups,
    /// The volume's record cannot be used, or has the project ID of another record.
    VolumeRecordDamaged,
    /// The volume's directory or file is gone.
    VolumeDataMissing,
    /// The volume has used nearly all of its bytes.
    VolumeFull,
    /// The volume has used nearly all of its inodes.
    VolumeOutOfInodes,
    /// The quota does not cover all of the volume, or that cannot be checked.
    VolumeQuotaEscaped,
    /// Files in another volume have this volume's project ID, and so use up its quota.
    VolumeQuotaStolen,
    /// The volume's limit, or the project ID of its files, was wrong and has been restored.
    VolumeQuotaRepaired,
}

impl Condition {
    /// Returns the reason of the condition's events, which is also its `reason` label in metrics.
    pub fn reason(self) -> &'static str {
        match self {
            Self::PoolUnusable => "PoolUnusable",
            Self::PoolResizeFailed => "PoolResizeFailed",
            Self::PoolFull => "PoolFull",
            Self::ManyAllocationGroups => "ManyAllocationGroups",
            Self::VolumeRecordDamaged => "VolumeSetAside",
            Self::VolumeDataMissing => "VolumeDataMissing",
            Self::VolumeFull => "VolumeFull",
            Self::VolumeOutOfInodes => "VolumeOutOfInodes",
            Self::VolumeQuotaEscaped => "VolumeQuotaEscaped",
            Self::VolumeQuotaStolen => "VolumeQuotaStolen",
            Self::VolumeQuotaRepaired => "VolumeQuotaRepaired",
        }
    }

    /// Returns true for a fault, and false for a condition that comes and goes in ordinary use.
    pub fn is_abnormal(self) -> bool {
        !matches!(
            self,
            Self::PoolResizeFailed
                | Self::ManyAllocationGroups
                | Self::VolumeFull
                | Self::VolumeOutOfInodes
                | Self::VolumeQuotaRepaired
        )
    }
}

/// A condition of one volume, or of the pool itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// `None` for a condition of the pool, which therefore sorts first.
    pub volume: Option<VolumeId>,
    pub condition: Condition,
}

impl Problem {
    /// Returns a problem of the pool itself.
    pub fn of_pool(condition: Condition) -> Self {
        Self {
            volume: None,
            condition,
        }
    }

    /// Returns a problem of one volume.
    pub fn of_volume(id: &VolumeId, condition: Condition) -> Self {
        Self {
            volume: Some(id.clone()),
            condition,
        }
    }
}

/// The problems that a check or a scan found, each with its message.
///
/// A new message counts as a new occurrence, and causes a new event. So a message must not hold a
/// figure that changes by itself, such as the bytes in use.
pub type Findings = BTreeMap<Problem, String>;

/// What the last scan of each volume found, which can be about other volumes too.
pub type ScanFindings = BTreeMap<VolumeId, Findings>;

/// An unbroken period in which a problem has had the same message.
#[derive(Clone, Debug, PartialEq)]
pub struct Occurrence {
    pub message: String,
    pub since: SystemTime,
}

/// How closely the reported space must follow the space that is really available.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Exact,
    /// A change of up to 1% is ignored. Other users of the filesystem would otherwise cause a write
    /// to the API server at every check.
    Approximate,
}

/// What the last check of a pool found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// The space for new volumes that the scheduler is told of. `None` if the pool is unusable.
    pub available: Option<Bytes>,
    /// The type of the pool's filesystem, once that is known to be one with project quotas.
    pub fs_type: Option<&'static str>,
    /// Whether the pool takes no new volumes, although it may have the space.
    pub is_retired: bool,
    pub(crate) problems: BTreeMap<Problem, Occurrence>,
}

impl Health {
    /// Returns the health that follows this one, given the results of a new check.
    pub(crate) fn next(
        &self,
        available: Option<Bytes>,
        precision: Precision,
        findings: Findings,
        now: SystemTime,
    ) -> Self {
        let is_close = |old: Bytes, new: Bytes| old.0.abs_diff(new.0) <= old.0 / 100;
        let available = match (self.available, available, precision) {
            (Some(old), Some(new), Precision::Approximate) if is_close(old, new) => Some(old),
            _ => available,
        };

        let mut problems = BTreeMap::new();
        for (problem, message) in findings {
            let since = match self.problems.get(&problem) {
                Some(previous) if previous.message == message => previous.since,
                _ => now,
            };
            problems.insert(problem, Occurrence { message, since });
        }

        Self {
            available,
            fs_type: self.fs_type,
            is_retired: self.is_retired,
            problems,
        }
    }

    /// Returns the message of the first fault that affects a volume: the pool's, or else its own.
    pub(crate) fn fault(&self, id: &VolumeId) -> Option<&str> {
        for (problem, occurrence) in &self.problems {
            let affects_volume = problem.volume.as_ref().is_none_or(|volume| volume == id);
            if affects_volume && problem.condition.is_abnormal() {
                return Some(&occurrence.message);
            }
        }
        None
    }

    /// Returns the problems of the pool of this name that its status does not show.
    pub fn notices(&self, pool: &str) -> Vec<Notice> {
        let mut notices = Vec::new();
        for (problem, Occurrence { message, .. }) in &self.problems {
            let (topic, subject) = match &problem.volume {
                Some(id) => (Topic::Volume, id.as_str()),
                None => (Topic::Pool, pool),
            };
            match problem.condition {
                Condition::PoolFull | Condition::VolumeQuotaStolen => {
                    notices.push(Notice::fault(topic, subject, message));
                }
                Condition::PoolResizeFailed
                | Condition::ManyAllocationGroups
                | Condition::VolumeQuotaEscaped => {
                    notices.push(Notice::warning(topic, subject, message));
                }
                _ => {}
            }
        }
        notices
    }

    /// Returns true if the volume, or with `None` the pool itself, is known to have no fault.
    pub(crate) fn is_free_of_faults(&self, volume: Option<&VolumeId>) -> bool {
        let has_fault = self
            .problems
            .keys()
            .any(|problem| problem.volume.as_ref() == volume && problem.condition.is_abnormal());
        // Nothing is known about the volumes of an unusable pool.
        self.available.is_some() && !has_fault
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use croft_kube::testing::id;
    use rstest::rstest;

    use super::{Condition::*, Precision::*, *};

    /// Users' alerts and event filters match these strings.
    #[rstest]
    #[case(PoolUnusable, "PoolUnusable")]
    #[case(PoolResizeFailed, "PoolResizeFailed")]
    #[case(PoolFull, "PoolFull")]
    #[case(VolumeRecordDamaged, "VolumeSetAside")]
    #[case(VolumeDataMissing, "VolumeDataMissing")]
    #[case(VolumeFull, "VolumeFull")]
    #[case(VolumeOutOfInodes, "VolumeOutOfInodes")]
    #[case(VolumeQuotaEscaped, "VolumeQuotaEscaped")]
    #[case(VolumeQuotaRepaired, "VolumeQuotaRepaired")]
    fn reasons_stay_as_released(#[case] condition: Condition, #[case] reason: &str) {
        assert_eq!(condition.reason(), reason);
    }

    #[rstest]
    #[case::drifting(Some(995), Approximate, Some(1000))]
    #[case::after_an_allocation_or_a_refusal(Some(995), Exact, Some(995))]
    #[case::grown(Some(1011), Approximate, Some(1011))]
    #[case::unusable(None, Approximate, None)]
    fn reports_available_space_that_has_really_changed(
        #[case] available: Option<u64>,
        #[case] precision: Precision,
        #[case] reported: Option<u64>,
    ) {
        let before = Health {
            available: Some(Bytes(1000)),
            ..Health::default()
        };
        let now = SystemTime::UNIX_EPOCH;

        let after = before.next(available.map(Bytes), precision, Findings::new(), now);

        assert_eq!(after.available, reported.map(Bytes));
    }

    #[test]
    fn an_occurrence_lasts_while_its_message_is_unchanged() {
        let check = |before: &Health, message: &str, second| {
            let findings = Findings::from([(Problem::of_pool(PoolUnusable), message.into())]);
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            before.next(None, Approximate, findings, now)
        };
        let missing = check(&Health::default(), "missing", 1);
        let swapped = check(&missing, "swapped", 2);

        assert_eq!(check(&missing, "missing", 2), missing);
        assert_eq!(swapped.fault(&id()), Some("swapped"));
        assert_ne!(check(&swapped, "missing", 3), missing);
    }
}
