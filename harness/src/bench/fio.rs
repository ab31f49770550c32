//! fio in a volume, against fio in a file of the volume's pool, from the same pod.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::results::Figure;
use super::site::Site;
use crate::agent::Settings;
use crate::api::{Id, VOLUME, text};
use crate::process::Script;

const VOLUME_BYTES: u64 = 512 << 20;
const FIO: &str = "exec fio --name=bench --ioengine=psync --direct=1 --size=128m --output-format=json \"$@\"";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Block,
    Isolated,
}

pub async fn run(site: &Site<'_>, kind: Kind) -> Result<()> {
    site.croft_lab()?;
    let class = match kind {
        Kind::Isolated => site.class_with(&json!({ "isolation": "image" })).await?,
        Kind::Plain | Kind::Block => site.class.clone(),
    };
    let (mode, in_volume) = if kind == Kind::Block { ("Block", "/volume") } else { ("Filesystem", "/volume/file") };
    let mut claim = site.claim(&class, VOLUME_BYTES);
    claim["spec"]["volumeMode"] = mode.into();
    let claim = site.ask_for(&claim).await?;

    let volume = site.api.get(&Id::new(VOLUME, "", text(&claim, "/spec/volumeName"))).await?;
    let pool = Settings::read(&site.api).await?.pool(text(&volume, "/spec/csi/volumeAttributes/pool"))?.path.clone();
    site.pool_file.set(Some(format!("{pool}/{}", site.namespace)));
    let in_pool = format!("/host/{}", site.namespace);
    let pod = site.start_pod(&claim, Some(&pool)).await?;

    let fio = async |file: &str, options: &[&str]| {
        site.exec(&pod, &Script::new(FIO).args([format!("--filename={file}")]).args(options)).await
    };
    // Reading a block that was never written would not reach the disk.
    for file in [&in_pool, in_volume] {
        fio(file, &["--rw=write", "--bs=4m", "--end_fsync=1"]).await?;
    }
    for direction in ["read", "write"] {
        let job = [&format!("--rw=rand{direction}"), "--bs=4k", "--time_based", "--runtime=2"];
        let (mut base, mut samples) = (Vec::new(), Vec::new());
        for _ in 0..site.options.rounds {
            base.push(iops(&fio(&in_pool, &job).await?, direction)?);
            samples.push(iops(&fio(in_volume, &job).await?, direction)?);
        }
        site.record(Figure::new(&format!("random 4Ki {direction}s"), "IOPS", samples).against("the pool", base));
    }
    Ok(())
}

/// fio may print notes before its JSON.
fn iops(printed: &str, direction: &str) -> Result<f64> {
    let report = printed.find('{').and_then(|start| serde_json::from_str::<Value>(&printed[start..]).ok());
    let iops = report.and_then(|report| report["jobs"][0][direction]["iops"].as_f64());
    iops.with_context(|| format!("fio reported no IOPS: {}", crate::process::tail(printed, 5)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_read_past_any_notes() {
        let printed = "note: one\n{\"jobs\": [{\"read\": {\"iops\": 0.0}, \"write\": {\"iops\": 812.5}}]}\n";
        assert_eq!(iops(printed, "write").ok(), Some(812.5));
        assert!(iops("fio: no such file", "read").is_err());
    }
}
