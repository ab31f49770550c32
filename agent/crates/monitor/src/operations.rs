//! Counts and times the agent's operations, for Prometheus.

use std::{sync::LazyLock, time::Instant};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

/// Label values are static strings, so that the number of series is bounded.
type Labels<const N: usize> = [(&'static str, &'static str); N];

static DURATIONS: LazyLock<Family<Labels<1>, Histogram>> = LazyLock::new(|| {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10)))
});
static FAILURES: LazyLock<Family<Labels<2>, Counter>> = LazyLock::new(Family::default);

/// Counts an operation that has just ended, with the reason if it failed.
pub fn observe(operation: &'static str, started: Instant, failure: Option<&'static str>) {
    DURATIONS
        .get_or_create(&[("operation", operation)])
        .observe(started.elapsed().as_secs_f64());
    if let Some(reason) = failure {
        FAILURES
            .get_or_create(&[("operation", operation), ("reason", reason)])
            .inc();
    }
}

/// Adds the metrics of operations to `registry`.
pub fn register(registry: &mut Registry) {
    registry.register(
        "operation_duration_seconds",
        "How long operations took",
        DURATIONS.clone(),
    );
    registry.register(
        "operation_failures",
        "Operations that failed",
        FAILURES.clone(),
    );
}
