//! The unit in which the audit reports problems.

/// A leak, or an error in a node's kernel log.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub message: String,
    /// The name of the volume concerned, or an empty string if that is not known.
    pub volume: String,
    /// True if removing a disk from the node would explain the finding.
    pub is_disk_outage: bool,
}

impl Finding {
    /// Returns a finding that cannot be traced to a volume.
    pub fn new(message: String) -> Self {
        Self::for_volume("", message)
    }

    /// Returns a finding about the named volume.
    pub fn for_volume(volume: &str, message: String) -> Self {
        Self {
            message,
            volume: volume.into(),
            is_disk_outage: false,
        }
    }
}
