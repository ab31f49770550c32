//! What an agent tells of its problems, beside the fields of a [`Report`].

use serde::{Deserialize, Serialize};

use super::{Address, Layout, Report, ReportedSnapshot};

/// The answer to a request for a report. All parts are in one JSON object, so that a plugin or an
/// agent that knows only [`Report`] can talk to one that knows more.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FullReport {
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    #[serde(flatten)]
    pub layout: Layout,
    /// `None` from an agent that knows no snapshots.
    pub snapshots: Option<Vec<ReportedSnapshot>>,
}

/// The problems that a node has now. Events cannot tell that, since they outlast their causes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Diagnosis {
    pub notices: Vec<Notice>,
    /// The damaged volumes whose record is missing or cannot be used.
    pub unusable_records: Vec<Address>,
}

/// One problem of a pool, a volume or a discovered disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Notice {
    pub topic: Topic,
    /// The name of the pool or PV, the volume's handle, or the path of the file or disk.
    pub subject: String,
    /// The problem, in the form "cause; remedy".
    pub message: String,
    /// True if the problem stops work that someone has asked for.
    pub is_fault: bool,
}

/// What a [`Notice`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Topic {
    Pool,
    Volume,
    Disk,
    /// A topic that a later version has added.
    #[serde(other)]
    Other,
}

impl Notice {
    /// Returns a notice of something that needs attention, and stops nothing.
    pub fn warning(topic: Topic, subject: impl ToString, message: impl Into<String>) -> Self {
        Self {
            topic,
            subject: subject.to_string(),
            message: message.into(),
            is_fault: false,
        }
    }

    /// Returns a notice of something that stops work.
    pub fn fault(topic: Topic, subject: impl ToString, message: impl Into<String>) -> Self {
        Self {
            is_fault: true,
            ..Self::warning(topic, subject, message)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn either_side_may_know_only_the_report() {
        let mut full = FullReport::default();
        full.report.version = "9".into();
        full.diagnosis.notices = vec![Notice::fault(Topic::Disk, "/a", "gone")];

        let report: Report = serde_json::from_value(json!(full)).unwrap();
        assert_eq!(report.version, "9");

        let again: FullReport = serde_json::from_value(json!(report)).unwrap();
        assert_eq!(again.report.version, "9");
        assert_eq!(again.diagnosis.notices, []);
    }
}
