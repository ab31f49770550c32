//! The `clone` benchmark: the time to clone a large source, compared with a small one.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::context::BenchContext;
use super::results::Figure;
use super::test_data::{BLOCK_BYTES, FILES, GIB, volume_size};
use super::{Benchmarks, spare_pool};
use crate::process::Script;
use crate::scenario::value::format_size;
use crate::{api, progress};

/// Writes `$2` bytes of `x` to the file `$1`. Zeros would not do, since a disk could skip them.
const WRITE_FILE: &str = r#"xfs_io -f -d -c "pwrite -q -S 0x78 -b 8m 0 $2" -c fsync "/volume/$1""#;
/// Checks that the file `$1` has `$2` bytes, and ends with what [`WRITE_FILE`] writes.
const CHECK_FILE: &str = r#"[ "$(stat -c %s "/volume/$1")" = "$2" ] &&
    [ "$(dd if="/volume/$1" bs=4 skip=$(($2 / 4 - 1)) count=1 2>/dev/null)" = xxxx ]"#;

/// Returns the size of a pool that fits both sources and a clone of each, at any inode density.
pub fn required_pool_bytes(options: &Benchmarks) -> u64 {
    4 * (volume_size(options.clone_large) + volume_size(options.clone_small)) + GIB
}

/// A volume to clone, and the times that its clones took.
struct Source {
    pvc: Value,
    data_bytes: u64,
    /// The milliseconds that each clone took to bind.
    samples: Vec<f64>,
}

impl Source {
    /// Creates an empty source and clones it once, so that a driver that refuses clones does so
    /// before the slow write of the data.
    async fn create(bench: &BenchContext<'_>, class: &str, data_bytes: u64) -> Result<Self> {
        let manifest = bench.pvc_manifest(class, volume_size(data_bytes));
        let source = Self {
            pvc: bench.bind_or_skip(&manifest).await?,
            data_bytes,
            samples: Vec::new(),
        };

        let trial_clone = bench.bind_or_skip(&source.clone_manifest(bench)).await?;
        bench.delete_pvcs(&[trial_clone]).await?;
        Ok(source)
    }

    /// Returns the manifest of a PVC that clones this source, at the same size.
    fn clone_manifest(&self, bench: &BenchContext<'_>) -> Value {
        let class = api::text(&self.pvc, "/spec/storageClassName");
        let mut clone = bench.pvc_manifest(class, 0);
        clone["spec"]["resources"]["requests"] = self.pvc["status"]["capacity"].clone();
        clone["spec"]["dataSource"] = json!({ "kind": api::PVC, "name": api::name(&self.pvc) });
        clone
    }

    /// Runs `scripts` on each file of `pvc`, which is this source or a clone of it. Leaves the
    /// volume unmounted.
    async fn run_on_files(
        &self,
        bench: &BenchContext<'_>,
        pvc: &Value,
        scripts: &[&str],
    ) -> Result<()> {
        let pod = bench.start_pod(pvc, None).await?;
        let file_bytes = self
            .data_bytes
            .div_ceil(FILES)
            .next_multiple_of(BLOCK_BYTES);
        for file in 0..FILES {
            let script = Script::new(scripts.join(" &&\n")).args([file, file_bytes]);
            bench.exec(&pod, &script).await?;
        }
        bench.delete_all("Pod").await
    }

    fn figure_name(&self) -> String {
        format!("clone {}", format_size(self.data_bytes.into()))
    }
}

/// Runs the `clone` benchmark.
pub async fn run(bench: &BenchContext<'_>) -> Result<()> {
    let options = bench.options;
    let class = spare_pool::storage_class(bench).await?;
    let mut small = Source::create(bench, &class, options.clone_small).await?;
    let mut large = Source::create(bench, &class, options.clone_large).await?;

    for source in [&small, &large] {
        let description = format!("writing {}", format_size(source.data_bytes.into()));
        let write = source.run_on_files(bench, &source.pvc, &[WRITE_FILE, CHECK_FILE]);
        progress::step(&description, write).await?;
    }

    for round in 1..=options.clones {
        for source in [&mut small, &mut large] {
            let bound = bench
                .bind_pvcs(&[source.clone_manifest(bench)])
                .await
                .context("binding a clone")?;
            source.samples.push(bound.millis);

            // Check the last clone's data: a driver that ignores `dataSource` binds an empty
            // volume, and would get an excellent time.
            if round == options.clones {
                source
                    .run_on_files(bench, &bound.objects[0], &[CHECK_FILE])
                    .await
                    .context("looking for the source's data in a clone")?;
            }
            bench
                .delete_pvcs(&bound.objects)
                .await
                .context("deleting a clone")?;
        }
    }

    let figure = Figure::new(&large.figure_name(), "ms", large.samples);
    bench.record(figure.with_baseline(&small.figure_name(), small.samples));
    Ok(())
}
