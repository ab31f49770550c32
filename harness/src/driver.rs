//! The profile of the driver under test: its event reasons, metrics and crash points.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::yaml;

/// The labels of a metric, each with the values that it can have. An empty list allows any value.
pub type Labels = BTreeMap<String, Vec<String>>;

/// What the harness knows of a CSI driver without asking a cluster.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Driver {
    /// The reasons of the driver's events, beyond those that Kubernetes itself uses.
    pub reasons: BTreeSet<String>,
    metrics: BTreeMap<String, Labels>,
    histograms: BTreeMap<String, Labels>,
    pub crash_points: BTreeSet<String>,
}

static CROFT: LazyLock<Driver> = LazyLock::new(|| {
    yaml::parse(include_str!("driver/croft.yaml")).expect("croft's profile is valid")
});

impl Driver {
    /// Returns croft's own profile.
    pub fn croft() -> &'static Self {
        &CROFT
    }

    /// Returns the labels of each metric, by the name that its series have in a scrape.
    pub fn series(&self) -> BTreeMap<String, Labels> {
        let mut series = self.metrics.clone();
        for (name, labels) in &self.histograms {
            let mut bucket_labels = labels.clone();
            bucket_labels.insert("le".into(), Vec::new());

            series.insert(format!("{name}_count"), labels.clone());
            series.insert(format!("{name}_sum"), labels.clone());
            series.insert(format!("{name}_bucket"), bucket_labels);
        }
        series
    }
}
