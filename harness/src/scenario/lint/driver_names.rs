//! Lints the names that come from the driver or from Kubernetes: event reasons, metrics and crash
//! points.
//!
//! A misspelt one would pass every check that expects it to be absent. A name of croft's that
//! the driver under test lacks is no mistake, and has the scenario skipped.

use super::Linter;
use super::names::NameKind;
use crate::driver::{Driver, Labels};
use crate::scenario::step::{ExpectEvent, ExpectMetric, Exporter};
use crate::scenario::value::Name;
use crate::suggest::{closest, unknown};

/// The kinds whose events come only from the driver and from [`KUBERNETES_REASONS`]. An object of
/// another kind has a controller of its own, with reasons that the harness does not know.
const KINDS_WITH_KNOWN_REASONS: [&str; 5] = [
    "Node",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "StorageClass",
];

/// The reasons of the events that Kubernetes records about those kinds.
const KUBERNETES_REASONS: &str = include_str!("kubernetes-reasons.txt");

/// kubelet's metrics about a PVC. They exist only while some volume is mounted.
pub const KUBELET_VOLUME_METRICS: [&str; 7] = [
    "kubelet_volume_stats_available_bytes",
    "kubelet_volume_stats_capacity_bytes",
    "kubelet_volume_stats_health_status_abnormal",
    "kubelet_volume_stats_inodes",
    "kubelet_volume_stats_inodes_free",
    "kubelet_volume_stats_inodes_used",
    "kubelet_volume_stats_used_bytes",
];
const KUBELET_VOLUME_PREFIX: &str = "kubelet_volume_stats_";

const POOL_LABEL: &str = "pool";
const PVC_LABEL: &str = "persistentvolumeclaim";

impl Linter {
    /// Reports an event reason that neither the driver, Kubernetes nor the scenario's header has.
    pub(super) fn check_reason(&mut self, expected: &ExpectEvent) {
        let Some(reason) = &expected.reason else {
            return;
        };
        let kubernetes = KUBERNETES_REASONS
            .lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(str::split_whitespace);
        let known: Vec<_> = kubernetes
            .chain(Driver::current().reasons.iter().map(String::as_str))
            .collect();
        if known.contains(&reason.as_str()) || self.may_be_declared(NameKind::Reason, reason) {
            return;
        }

        if Driver::croft().reasons.contains(reason.as_str()) {
            return self.skip_for_lack_of(format!("the event reason {}", reason.value));
        }

        let kind = expected.kind.as_deref();
        let all_are_known = kind.is_none_or(|kind| KINDS_WITH_KNOWN_REASONS.contains(&kind));
        if closest(reason, known.iter().copied()).is_some() {
            self.report_at(reason.line, unknown("event reason", reason, known));
        } else if all_are_known {
            let message = format!(
                "unknown event reason `{}`; if another controller records it, \
                 list it under `reasons`",
                reason.value
            );
            self.report_at(reason.line, message);
        }
    }

    /// Reports a crash point that the driver does not have.
    pub(super) fn check_crash_point_exists(&mut self, point: &Name) {
        let known = &Driver::current().crash_points;
        if known.contains(&point.value) || self.omissions.words.contains(&point.value) {
            return;
        }

        if Driver::croft().crash_points.contains(&point.value) {
            self.skip_for_lack_of(format!("the crash point {}", point.value));
        } else {
            let known = known.iter().map(String::as_str);
            self.report_at(point.line, unknown("crash point", point, known));
        }
    }

    /// Reports a metric, a label or a label's value that the exporter does not have.
    pub(super) fn check_metric(&mut self, expected: &ExpectMetric) {
        let name = &expected.name;
        if expected.from == Exporter::Kubelet {
            self.check_kubelet_metric(expected);
            return;
        }

        let series = Driver::current().series();
        match series.get(name.as_str()) {
            Some(labels) => self.check_labels(expected, labels),
            None if Driver::croft().series().contains_key(name.as_str()) => {
                self.skip_for_lack_of(format!("the metric {}", name.value));
            }
            None => {
                let message = unknown("metric", name, series.keys().map(String::as_str));
                self.report_at(name.line, message);
            }
        }
    }

    /// Checks the name of a metric about PVCs. kubelet's many others are checked in the cluster.
    fn check_kubelet_metric(&mut self, expected: &ExpectMetric) {
        let name = &expected.name;
        if KUBELET_VOLUME_METRICS.contains(&name.as_str()) {
            let labels = ["namespace", PVC_LABEL].map(|label| (label.into(), Vec::new()));
            self.check_labels(expected, &labels.into());
        } else if name.starts_with(KUBELET_VOLUME_PREFIX)
            || closest(name, KUBELET_VOLUME_METRICS).is_some()
        {
            self.report_at(name.line, unknown("metric", name, KUBELET_VOLUME_METRICS));
        }
    }

    fn check_labels(&mut self, expected: &ExpectMetric, known: &Labels) {
        if expected.claim.is_some() && !known.contains_key(PVC_LABEL) {
            self.report(format!("`{}` is not about a claim", *expected.name));
        }

        for (label, value) in &expected.labels {
            let Some(values) = known.get(label) else {
                self.report(unknown("label", label, known.keys().map(String::as_str)));
                continue;
            };
            if !values.is_empty() && !values.contains(value) {
                self.report(unknown(label, value, values.iter().map(String::as_str)));
            }
            if label == POOL_LABEL && expected.absent {
                self.check_pool_label(value);
            }
        }
    }

    /// Reports a name that is close to a pool's. Any other may be a pool of an existing cluster.
    fn check_pool_label(&mut self, value: &str) {
        let is_close = closest(value, self.declared_names(NameKind::Pool)).is_some();
        if is_close {
            self.check_declared(NameKind::Pool, &self.name_on_current_line(value));
        }
    }
}
