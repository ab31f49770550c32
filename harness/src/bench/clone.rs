//! The time to clone a large source, against the time to clone a small one.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::results::Figure;
use super::site::Site;
use super::{Benchmarks, spare_pool};
use crate::process::Script;
use crate::scenario::value::spell;
use crate::{api, progress};

const FILES: u64 = 4;
/// Writes `$2` bytes of `x` to the file `$1`. They are not zeros, which a disk could leave out.
const FILL: &str = r#"xfs_io -f -d -c "pwrite -q -S 0x78 -b 8m 0 $2" -c fsync "/volume/$1""#;
const CHECK: &str = r#"[ "$(stat -c %s "/volume/$1")" = "$2" ] &&
    [ "$(dd if="/volume/$1" bs=4 skip=$(($2 / 4 - 1)) count=1 2>/dev/null)" = xxxx ]"#;

/// The size of a volume for this much data. croft shares blocks only if a source has an eighth to spare, or 256Mi.
fn volume_size(data: u64) -> u64 {
    (data + (data / 4).min(512 << 20) + (16 << 20)).next_multiple_of(1 << 20)
}

/// A pool that can promise both sources and a clone of each, at any density of inodes.
pub fn room(options: &Benchmarks) -> u64 {
    4 * (volume_size(options.clone_large) + volume_size(options.clone_small)) + (1 << 30)
}

struct Source {
    claim: Value,
    data: u64,
    times: Vec<f64>,
}

impl Source {
    /// Clones it while it is empty, so that a refusal comes before the long write.
    async fn new(site: &Site<'_>, class: &str, data: u64) -> Result<Self> {
        let claim = site.ask_for(&site.claim(class, volume_size(data))).await?;
        let source = Self {
            claim,
            data,
            times: Vec::new(),
        };
        site.delete(&[site.ask_for(&source.clone_claim(site)).await?])
            .await?;
        Ok(source)
    }

    fn clone_claim(&self, site: &Site<'_>) -> Value {
        let mut clone = site.claim(api::text(&self.claim, "/spec/storageClassName"), 0);
        clone["spec"]["resources"]["requests"] = self.claim["status"]["capacity"].clone();
        clone["spec"]["dataSource"] = json!({ "kind": api::CLAIM, "name": api::name(&self.claim) });
        clone
    }

    /// Runs scripts on each file of the source or of a clone, and leaves it unmounted.
    async fn on_files(&self, site: &Site<'_>, claim: &Value, scripts: &[&str]) -> Result<()> {
        let pod = site.start_pod(claim, None).await?;
        let bytes = self.data.div_ceil(FILES).next_multiple_of(4096);
        for file in 0..FILES {
            site.exec(
                &pod,
                &Script::new(scripts.join(" &&\n")).args([file, bytes]),
            )
            .await?;
        }
        site.remove_all("Pod").await
    }
}

pub async fn run(site: &Site<'_>) -> Result<()> {
    let Benchmarks {
        clone_small,
        clone_large,
        clones,
        ..
    } = *site.options;
    let class = spare_pool::class(site).await?;
    let mut sources = [
        Source::new(site, &class, clone_small).await?,
        Source::new(site, &class, clone_large).await?,
    ];
    for source in &sources {
        let fill = source.on_files(site, &source.claim, &[FILL, CHECK]);
        progress::step(&format!("writing {}", spell(source.data.into())), fill).await?;
    }
    for round in 1..=clones {
        for source in &mut sources {
            let (time, bound) = site
                .bind(&[source.clone_claim(site)])
                .await
                .context("binding a clone")?;
            source.times.push(time);
            // A driver that ignores data sources binds an empty volume, and does so very quickly.
            if round == clones {
                source
                    .on_files(site, &bound[0], &[CHECK])
                    .await
                    .context("looking for the source's data in a clone")?;
            }
            site.delete(&bound).await.context("deleting a clone")?;
        }
    }
    let [small, large] = sources;
    let name = |data: u64| format!("clone {}", spell(data.into()));
    site.record(
        Figure::new(&name(large.data), "ms", large.times).against(&name(small.data), small.times),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_has_room_to_be_shared() {
        for data in [1 << 20, 100 << 20, 2 << 30, 10 << 30, 1 << 40] {
            let size = volume_size(data);
            assert!(
                size - data > (size / 8).min(256 << 20) + (8 << 20),
                "{data}"
            );
        }
    }
}
