//! For how long a deleted volume is kept, when its PVC's annotation overrides its StorageClass.

use std::time::Duration;

use super::Record;
use crate::{duration::format_seconds, names::KEEP_DELETED_FOR, parameters::parse_retention};

/// The key in [`Record::later`] of the StorageClass's `keepDeletedFor`, while that is overridden.
pub(super) const OF_CLASS_KEY: &str = "classKeepDeletedSeconds";

/// What a PVC's annotation leads to.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Retention {
    /// For how many seconds the volume is to be kept.
    pub seconds: u64,
    /// Why that is not what the annotation asks for.
    pub problem: Option<String>,
}

/// Decides for how long a volume is kept. `bound` is the administrator's `maxKeepDeletedFor`.
pub fn plan(annotation: Option<&str>, bound: Duration, record: &Record) -> Retention {
    let of_class = record.class_keep_deleted_seconds();
    let Some(annotation) = annotation else {
        return Retention {
            seconds: of_class,
            problem: None,
        };
    };
    let longest = of_class.max(bound.as_secs());

    let (seconds, problem) = match parse_retention(annotation).map(Option::unwrap_or_default) {
        _ if bound.is_zero() => (
            of_class,
            "is ignored; have an administrator set maxKeepDeletedFor".into(),
        ),
        // A slip of the finger must not shorten the time.
        Err(advice) => (
            record.keep_deleted_seconds.unwrap_or(0),
            format!("is {annotation:?}; use {advice}"),
        ),
        Ok(wanted) if wanted.as_secs() < of_class => (
            of_class,
            "is under its StorageClass's keepDeletedFor".into(),
        ),
        Ok(wanted) if wanted.as_secs() > longest => (
            longest,
            format!(
                "is over the administrator's maxKeepDeletedFor of {}",
                format_seconds(bound.as_secs())
            ),
        ),
        Ok(wanted) => {
            return Retention {
                seconds: wanted.as_secs(),
                problem: None,
            };
        }
    };
    let problem = format!(
        "the annotation {KEEP_DELETED_FOR} {problem}. {}",
        describe(seconds)
    );
    Retention {
        seconds,
        problem: Some(problem),
    }
}

/// Says what happens to a volume that is kept for this long.
pub fn describe(seconds: u64) -> String {
    match seconds {
        0 => "Under the reclaim policy Delete, the data is erased with this claim".into(),
        _ => format!(
            "Once this claim is deleted, its data is kept for {}",
            format_seconds(seconds)
        ),
    }
}

impl Record {
    /// Returns true if the volume is kept for another time than its StorageClass gave it.
    pub fn has_own_retention(&self) -> bool {
        self.later.contains_key(OF_CLASS_KEY)
    }

    /// Sets for how long the volume is kept, and remembers what its StorageClass gave it.
    pub fn set_retention(&mut self, seconds: u64) {
        let of_class = self.class_keep_deleted_seconds();
        self.set_later(OF_CLASS_KEY, (seconds != of_class).then_some(of_class));
        self.keep_deleted_seconds = (seconds > 0).then_some(seconds);
    }

    fn class_keep_deleted_seconds(&self) -> u64 {
        let stored = self
            .later
            .get(OF_CLASS_KEY)
            .and_then(|value| value.as_u64());
        stored.or(self.keep_deleted_seconds).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    /// Returns a record that its StorageClass keeps for 60 seconds, and its annotation for 90.
    fn record() -> Record {
        let mut record: Record = serde_json::from_value(json!({
            "format": 1, "state": "complete", "handle": "pvc-1", "mode": "directory",
            "projectId": 1, "limit": {"bytes": 4096, "inodes": 1024}, "bytesPerInode": 2048,
            "origin": crate::volume::Origin::default(), "exposed": true, "keepDeletedSeconds": 60,
        }))
        .unwrap();
        record.set_retention(90);
        record
    }

    #[rstest]
    #[case::longer(Some("2m"), 300, 120, None)]
    #[case::shorter(Some("0s"), 300, 60, Some("is under its StorageClass"))]
    #[case::removed(None, 300, 60, None)]
    #[case::over_the_bound(Some("7d"), 300, 300, Some("maxKeepDeletedFor of 5m"))]
    #[case::a_bound_below_the_class(Some("7d"), 10, 60, Some("kept for 1m"))]
    #[case::misspelt(Some("7 dyas"), 300, 90, Some("such as 90s"))]
    #[case::turned_off(Some("0s"), 0, 60, Some("is ignored"))]
    fn follows_the_annotation_within_the_bound(
        #[case] annotation: Option<&str>,
        #[case] bound: u64,
        #[case] seconds: u64,
        #[case] words: Option<&str>,
    ) {
        let planned = plan(annotation, Duration::from_secs(bound), &record());
        assert_eq!(planned.seconds, seconds);
        assert_eq!(planned.problem.is_some(), words.is_some());
        let problem = planned.problem.unwrap_or_default();
        assert!(problem.contains(words.unwrap_or_default()), "{problem}");
    }

    #[test]
    fn the_time_of_the_class_outlasts_every_change() {
        let mut record = record();
        record.set_retention(0);
        assert_eq!(record.keep_deleted_seconds, None);

        record.set_retention(plan(None, Duration::ZERO, &record).seconds);
        assert_eq!(record.keep_deleted_seconds, Some(60));
        assert!(!record.has_own_retention());
    }
}
