//! What a driver costs besides time: memory, the size of its image, and writes to the API.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::results::{Figure, Skip};
use super::site::Site;
use super::{floor, latency};
use crate::api::Refusal;
use crate::process::{Script, command};
use crate::prometheus::{self, Series};

/// Long enough for events and batched capacity updates to be sent.
const SETTLE: Duration = Duration::from_secs(7);
const REST: Duration = Duration::from_secs(20);
/// Longer than the period of any routine work that could write.
const LONG_REST: Duration = Duration::from_secs(65);

pub async fn memory(site: &Site<'_>) -> Result<()> {
    let lab = site.croft_lab()?;
    sleep(SETTLE).await;
    let status = lab
        .cluster
        .run(
            &site.node,
            Script::new(r#"pid=$(pidof -s croft) && cat "/proc/$pid/status""#),
        )
        .await?;
    site.record(Figure::new(
        "resident, idle",
        "MiB",
        vec![field(&status, "VmRSS")? / 1024.0],
    ));
    Ok(())
}

/// A number from a file of `/proc` that has one on each line.
pub fn field(file: &str, name: &str) -> Result<f64> {
    let value = file.lines().find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()
    });
    Ok(value
        .with_context(|| format!("/proc gives no {name} for the agent"))?
        .parse()?)
}

pub async fn image(site: &Site<'_>) -> Result<()> {
    let archive = &site.croft_lab()?.installer.image.archive;
    let packed = command("gzip", ["--stdout", "--"])
        .arg(archive)
        .output()
        .await
        .context("starting gzip")?;
    ensure!(
        packed.status.success(),
        "gzip failed: {}",
        String::from_utf8_lossy(&packed.stderr)
    );
    site.record(Figure::new(
        "compressed",
        "MB",
        vec![f64::from(u32::try_from(packed.stdout.len())?) / 1e6],
    ));
    Ok(())
}

/// Writes from any client, and only those that the API server accepted, unless it says otherwise.
#[derive(Debug, PartialEq)]
struct Writes {
    /// To claims and PVs, and of new events. The repeats of an event depend on timing.
    volumes: f64,
    capacity: f64,
    /// To the rest of `storage.k8s.io`.
    other: f64,
    /// To all of those, to ConfigMaps and to any event, and whether accepted or not.
    attempts: f64,
}

impl Writes {
    fn parse(metrics: &str) -> Self {
        let mut writes = Self {
            volumes: 0.0,
            capacity: 0.0,
            other: 0.0,
            attempts: 0.0,
        };
        for Series { labels, value } in prometheus::series(metrics, "apiserver_request_total") {
            let label = |name: &str| labels.get(name).map_or("", String::as_str);
            let core = [
                "persistentvolumes",
                "persistentvolumeclaims",
                "events",
                "configmaps",
            ];
            let is_relevant =
                label("group") == "storage.k8s.io" || core.contains(&label("resource"));
            if !is_relevant || matches!(label("verb"), "GET" | "LIST" | "WATCH") {
                continue;
            }
            writes.attempts += value;
            match (label("resource"), label("verb")) {
                _ if !label("code").starts_with('2') => {}
                ("persistentvolumes" | "persistentvolumeclaims", _) | ("events", "POST") => {
                    writes.volumes += value
                }
                ("csistoragecapacities", _) => writes.capacity += value,
                _ if label("group") == "storage.k8s.io" => writes.other += value,
                _ => {}
            }
        }
        writes
    }

    async fn read(site: &Site<'_>) -> Result<Self> {
        match site.api.text("/metrics").await {
            Err(error) if error.is::<Refusal>() => {
                Err(Skip(format!("the API server keeps its metrics: {error}")).into())
            }
            metrics => Ok(Self::parse(&metrics?)),
        }
    }

    async fn since(&self, site: &Site<'_>) -> Result<Self> {
        let now = Self::read(site).await?;
        Ok(Self {
            volumes: now.volumes - self.volumes,
            capacity: now.capacity - self.capacity,
            other: now.other - self.other,
            attempts: now.attempts - self.attempts,
        })
    }
}

/// The metrics do not say who wrote. Kubernetes' own writes are those of the floor's claims, less its one for each.
pub async fn writes(site: &Site<'_>) -> Result<()> {
    Writes::read(site).await?;
    let provide = async |class: &str| {
        latency::warm_up(site, class).await?;
        sleep(SETTLE).await;
        let before = Writes::read(site).await?;
        for _ in 0..site.options.samples {
            site.bind(&[site.claim(class, site.options.size)]).await?;
        }
        sleep(SETTLE).await;
        before.since(site).await
    };
    let base = floor::beside(site, provide(&site.floor_class)).await?;
    let (measured, count) = (provide(&site.class).await?, f64::from(site.options.samples));
    let own = (measured.volumes - base.volumes) / count + 1.0;
    site.record(Figure::new("a provision", "writes", vec![own]).against("the floor", vec![1.0]));
    site.record(Figure::new(
        "a provision, to capacity",
        "writes",
        vec![measured.capacity / count],
    ));

    let before = Writes::read(site).await?;
    sleep(REST).await;
    let Writes {
        volumes,
        capacity,
        other,
        ..
    } = before.since(site).await?;
    site.record(Figure::new(
        &format!("at rest for {REST:?}"),
        "writes",
        vec![volumes + capacity + other],
    ));
    sleep(LONG_REST - REST).await;
    let attempts = before.since(site).await?.attempts;
    site.record(Figure::new(
        &format!("at rest for {LONG_REST:?}, refused ones too"),
        "writes",
        vec![attempts],
    ));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writes_about_storage_count() {
        let metrics = r#"
apiserver_request_total{code="201",group="",resource="persistentvolumes",verb="POST"} 1
apiserver_request_total{code="200",group="",resource="persistentvolumeclaims",subresource="status",verb="PUT"} 2
apiserver_request_total{code="201",group="",resource="events",verb="POST"} 4
apiserver_request_total{code="200",group="storage.k8s.io",resource="csistoragecapacities",verb="PATCH"} 8
apiserver_request_total{code="200",group="storage.k8s.io",resource="csidrivers",verb="APPLY"} 16
apiserver_request_total{code="200",group="",resource="events",verb="PATCH"} 100
apiserver_request_total{code="409",group="",resource="persistentvolumes",verb="PUT"} 100
apiserver_request_total{code="200",group="",resource="persistentvolumes",verb="GET"} 100
apiserver_request_total{code="200",group="coordination.k8s.io",resource="leases",verb="PUT"} 100
"#;
        assert_eq!(
            Writes::parse(metrics),
            Writes {
                volumes: 7.0,
                capacity: 8.0,
                other: 16.0,
                attempts: 231.0
            }
        );
    }
}
