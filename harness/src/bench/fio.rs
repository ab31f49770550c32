//! fio in a volume, against fio in a file of the volume's pool, from the same pod.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::results::Figure;
use super::site::Site;
use crate::agent::Settings;
use crate::api::{Id, VOLUME, text};
use crate::process::Script;

const VOLUME_BYTES: u64 = 512 << 20;
const FIO: &str =
    "exec fio --thread --ioengine=psync --direct=1 --size=128m --output-format=json \"$@\"";
/// Short turns and many, since the machine's speed drifts by more than the difference that is sought.
const TURNS_A_ROUND: usize = 8;
const TURN: [&str; 3] = ["--bs=4k", "--runtime=500ms", "--stonewall"];
/// Only a write that allocates is charged to a quota.
const APPEND: [&str; 4] = [
    "--rw=write",
    "--fallocate=none",
    "--create_on_open=1",
    "--unlink=1",
];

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
    let (mode, in_volume) = if kind == Kind::Block {
        ("Block", "/volume")
    } else {
        ("Filesystem", "/volume/file")
    };
    let mut claim = site.claim(&class, VOLUME_BYTES);
    claim["spec"]["volumeMode"] = mode.into();
    let claim = site.ask_for(&claim).await?;

    let volume = site
        .api
        .get(&Id::new(VOLUME, "", text(&claim, "/spec/volumeName")))
        .await?;
    let pool = Settings::read(&site.api)
        .await?
        .pool(text(&volume, "/spec/csi/volumeAttributes/pool"))?
        .path
        .clone();
    site.pool_file
        .set(Some(format!("{pool}/{}", site.namespace)));
    let in_pool = format!("/host/{}", site.namespace);
    let pod = site.start_pod(&claim, Some(&pool)).await?;

    let fio = async |options: &[&str], files: &[&str]| {
        let jobs = files
            .iter()
            .flat_map(|file| ["--name=bench".into(), format!("--filename={file}")]);
        site.exec(&pod, &Script::new(FIO).args(options).args(jobs))
            .await
    };
    // Each goes first as often as the other.
    let order = [&in_pool, in_volume, in_volume, &in_pool];
    let turns: Vec<_> = order
        .into_iter()
        .cycle()
        .take(2 * TURNS_A_ROUND * usize::from(site.options.rounds))
        .collect();
    let compare = async |name: &str, direction: &str, job: &[&str]| {
        let rates = iops(&fio(&[&TURN, job].concat(), &turns).await?, direction)?;
        ensure!(
            rates.len() == turns.len(),
            "fio reported {} jobs of {}",
            rates.len(),
            turns.len()
        );
        let of = |file: &str| {
            turns
                .iter()
                .zip(&rates)
                .filter(|(it, _)| **it == file)
                .map(|(_, rate)| *rate)
                .collect()
        };
        site.record(Figure::new(name, "IOPS", of(in_volume)).against("the pool", of(&in_pool)));
        Ok(())
    };
    if kind != Kind::Block {
        compare("appending 4Ki writes", "write", &APPEND).await?;
    }
    // Reading a block that was never written would not reach the disk.
    fio(
        &["--rw=write", "--bs=4m", "--end_fsync=1", "--stonewall"],
        &order[..2],
    )
    .await?;
    compare(
        "random 4Ki reads",
        "read",
        &["--rw=randread", "--time_based"],
    )
    .await?;
    compare(
        "random 4Ki writes",
        "write",
        &["--rw=randwrite", "--time_based"],
    )
    .await
}

/// Of each job. fio may print notes before its JSON.
fn iops(printed: &str, direction: &str) -> Result<Vec<f64>> {
    let report = printed
        .find('{')
        .and_then(|start| serde_json::from_str::<Value>(&printed[start..]).ok());
    let of_job = |job: &Value| job[direction]["iops"].as_f64().filter(|iops| *iops > 0.0);
    let iops = report.and_then(|report| report["jobs"].as_array()?.iter().map(of_job).collect());
    iops.with_context(|| format!("fio reported no IOPS: {}", crate::process::tail(printed, 5)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_read_past_any_notes() {
        let printed =
            "note: one\n{\"jobs\": [{\"read\": {\"iops\": 0.0}, \"write\": {\"iops\": 812.5}}]}\n";
        assert_eq!(iops(printed, "write").ok(), Some(vec![812.5]));
        assert!(iops(printed, "read").is_err());
        assert!(iops("fio: no such file", "read").is_err());
    }
}
