//! Renders the page of all Prometheus metrics.

use croft_monitor::{Pools, operations};
use prometheus_client::{encoding::text, registry::Registry};

/// Returns the metrics of discovery, operations, pools, volumes and I/O, as OpenMetrics text.
pub fn render(pools: &Pools) -> String {
    let mut registry = Registry::default();
    croft_discovery::metrics::register(&mut registry);

    let croft = registry.sub_registry_with_prefix("croft");
    operations::register(croft);
    croft_monitor::register_gauges(croft, pools);
    match croft_io::figures::read(pools) {
        Ok(figures) => croft_io::metrics::register(croft, &figures),
        Err(error) => tracing::warn!("cannot read the I/O counters: {error}"),
    }

    let mut page = String::new();
    text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}
