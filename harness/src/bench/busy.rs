//! Binding while a volume of very many files is being deleted, against binding on an idle node.

use anyhow::{Result, ensure};

use super::latency;
use super::results::{Figure, Skip};
use super::site::Site;
use crate::api::{self, CLAIM, Id, VOLUME, text};
use crate::process::Script;
use crate::wait;

const FILL: &str = r#"cd /volume && seq "$1" | xargs touch && sync"#;
/// Twice what a file counts for at croft's default density of inodes.
const BYTES_PER_FILE: u64 = 4096;

pub async fn run(site: &Site<'_>) -> Result<()> {
    let files = site.options.files;
    let size = (u64::from(files) * BYTES_PER_FILE).max(site.options.size);
    let crowded = site.ask_for(&site.claim(&site.class, size)).await?;
    let pod = site.start_pod(&crowded, None).await?;
    site.exec(&pod, &Script::new(FILL).args([files])).await?;
    site.remove_all("Pod").await?;
    latency::warm_up(site, &site.class).await?;

    let bind = async || {
        anyhow::Ok(
            site.bind(&[site.claim(&site.class, site.options.size)])
                .await?
                .0,
        )
    };
    let (mut idle, mut busy) = (Vec::new(), Vec::new());
    for _ in 0..site.options.samples {
        idle.push(bind().await?);
    }
    let volume = Id::new(VOLUME, "", text(&crowded, "/spec/volumeName"));
    site.api
        .delete(&site.id(CLAIM, api::name(&crowded)))
        .await?;
    let released = || async {
        let found = site.api.find(&volume).await?;
        ensure!(
            found.is_none_or(|found| found["status"]["phase"] == "Released"),
            "{volume} is not Released"
        );
        Ok(())
    };
    wait::until(site.patience(), released).await?;
    for _ in 0..site.options.samples {
        let time = bind().await?;
        if site.api.find(&volume).await?.is_none() {
            break;
        }
        busy.push(time);
    }
    ensure!(
        !busy.is_empty(),
        Skip(format!(
            "{files} files were deleted before a claim was bound: raise --files"
        ))
    );
    site.record(
        Figure::new(&format!("bind 1, deleting {files} files"), "ms", busy).against("idle", idle),
    );
    Ok(())
}
