//! `croft auto-release`: deletes the PVCs and PVs of deleted Nodes, with nobody watching.
//!
//! A Node counts as deleted only if a list that succeeded lacks it. The timers are in memory, so a
//! restart starts every delay again, and so does any failure to list.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use croft_model::duration;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client, ResourceExt};
use tokio::signal::unix::{SignalKind, signal};

use super::{Releaser, plan};
use crate::{client, objects::list, pvc};

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(30);

/// The arguments of `croft auto-release`.
#[derive(Clone, Debug, clap::Args)]
pub struct Rules {
    /// A StorageClass whose PVCs may be deleted. Repeat it for more.
    #[arg(long = "class", required = true)]
    classes: Vec<String>,
    /// How long a Node must have been deleted.
    #[arg(long, value_parser = duration::parse, default_value = "30m")]
    after: Duration,
    /// The least time between two volumes.
    #[arg(long, value_parser = duration::parse, default_value = "1m")]
    interval: Duration,
    /// Where the deleted manifests are saved.
    #[arg(long, env = "MY_NAMESPACE", default_value = "croft")]
    namespace: String,
}

impl Rules {
    fn covers(&self, class: Option<&str>) -> bool {
        self.classes.iter().any(|name| Some(name.as_str()) == class)
    }
}

/// Tracks how long each PV or PVC has been without its node.
#[derive(Default)]
struct Timers {
    /// By the object's UID, the time since which every pass has found its node missing.
    missing_since: BTreeMap<String, Instant>,
    last_release: Option<Instant>,
}

impl Timers {
    /// Starts a timer for each of these UIDs that has none, and drops all other timers.
    fn observe(&mut self, uids: impl Iterator<Item = String>, now: Instant) {
        let earlier = std::mem::take(&mut self.missing_since);
        for uid in uids {
            let since = earlier.get(&uid).copied().unwrap_or(now);
            self.missing_since.insert(uid, since);
        }
    }

    fn is_due(&self, uid: &str, after: Duration, now: Instant) -> bool {
        let since = self.missing_since.get(uid);
        since.is_some_and(|since| now - *since >= after)
    }

    /// Returns the PV to release now, which is the one that has been due for longest.
    ///
    /// That PV's timer starts again, so that a release which keeps failing blocks no other.
    fn next_release(
        &mut self,
        rules: &Rules,
        uids: impl Iterator<Item = String>,
        now: Instant,
    ) -> Option<String> {
        if self
            .last_release
            .is_some_and(|last| now - last < rules.interval)
        {
            return None;
        }
        let uid = uids
            .filter(|uid| self.is_due(uid, rules.after, now))
            .min_by_key(|uid| self.missing_since[uid])?;
        self.missing_since.insert(uid.clone(), now);
        self.last_release = Some(now);
        Some(uid)
    }
}

/// Runs until SIGTERM.
pub async fn run(rules: Rules) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let client = client::connect().await?;
    tracing::info!(classes = ?rules.classes, after = ?rules.after, "watching for deleted Nodes");
    tokio::select! {
        () = reconcile_for_ever(&client, &rules) => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

async fn reconcile_for_ever(client: &Client, rules: &Rules) {
    let period = (rules.after.min(rules.interval) / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    let mut timers = Timers::default();
    loop {
        if let Err(error) = reconcile(client, rules, &mut timers).await {
            tracing::warn!("releasing nothing, and starting every delay again: {error:#}");
            timers.missing_since.clear();
        }
        tokio::time::sleep(period).await;
    }
}

/// Releases at most one PV, and hands every unbound PVC that is due back to the scheduler.
async fn reconcile(client: &Client, rules: &Rules, timers: &mut Timers) -> Result<()> {
    let (pvs, pvcs) = list_without_node(client, rules).await?;
    let now = Instant::now();
    let pv_uids = pvs.iter().filter_map(ResourceExt::uid);
    let pvc_uids = pvcs.iter().filter_map(ResourceExt::uid);
    timers.observe(pv_uids.clone().chain(pvc_uids), now);

    let releaser = Releaser {
        client,
        namespace: &rules.namespace,
        force_pods: true,
        say: &|line| tracing::info!(audit = true, "{line}"),
    };
    if let Some(uid) = timers.next_release(rules, pv_uids, now)
        && let Some(pv) = pvs.iter().find(|pv| pv.metadata.uid.as_ref() == Some(&uid))
        && let Err(error) = releaser.release(pv).await
    {
        tracing::warn!(volume = pv.name_any(), "{error:#}");
    }
    for pvc in &pvcs {
        if timers.is_due(&pvc.uid().unwrap_or_default(), rules.after, now) {
            releaser.unselect(pvc).await?;
        }
    }
    Ok(())
}

/// Returns the PVs and the unbound PVCs that the rules cover, and whose Node does not exist.
async fn list_without_node(
    client: &Client,
    rules: &Rules,
) -> Result<(Vec<PersistentVolume>, Vec<PersistentVolumeClaim>)> {
    let mut pvs = list(&Api::<PersistentVolume>::all(client.clone()), "").await?;
    let mut pvcs = list(&Api::<PersistentVolumeClaim>::all(client.clone()), "").await?;
    // Nodes are listed last, so that no PV or PVC is newer than what is known of its node.
    let nodes = list(&Api::<Node>::all(client.clone()), "").await?;
    ensure!(!nodes.is_empty(), "the cluster lists no Node at all");

    pvs.retain(|pv| {
        let class = pv
            .spec
            .as_ref()
            .and_then(|spec| spec.storage_class_name.as_deref());
        rules.covers(class) && plan::has_lost_its_node(pv, nodes.iter())
    });
    let is_deleted = |name: &str| nodes.iter().all(|node| node.name_any() != name);
    pvcs.retain(|pvc| {
        rules.covers(pvc::class_name(pvc)) && plan::awaited_node(pvc).is_some_and(is_deleted)
    });
    Ok((pvs, pvcs))
}

#[cfg(test)]
mod tests {
    use croft_model::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    /// In a pass, each of three bits says whether one volume has lost its node.
    const ALL_LOST: u8 = 0b111;

    fn is_lost(pass: u8, volume: u8) -> bool {
        pass >> volume & 1 == 1
    }

    /// Generates one pass a second.
    fn passes() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop_oneof![9 => Just(ALL_LOST), 1 => 0..8_u8], 0..80)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_release_is_early_or_follows_too_soon(passes in passes()) {
            let rules = Rules {
                classes: Vec::new(),
                after: Duration::from_secs(5),
                interval: Duration::from_secs(3),
                namespace: String::new(),
            };
            let start = Instant::now();
            let mut timers = Timers::default();
            let mut last_release = None;
            for (second, pass) in passes.iter().enumerate() {
                let now = start + Duration::from_secs(second as u64);
                let lost = (0..3).filter(|volume| is_lost(*pass, *volume));
                let uids = lost.map(|volume| volume.to_string());
                timers.observe(uids.clone(), now);
                if let Some(uid) = timers.next_release(&rules, uids, now) {
                    let volume = uid.parse().unwrap();
                    prop_assert!(second >= 5);
                    let recent = &passes[second - 5..=second];
                    prop_assert!(recent.iter().all(|pass| is_lost(*pass, volume)));
                    prop_assert!(last_release.is_none_or(|last| second - last >= 3));
                    last_release = Some(second);
                }
            }
            let one_was_due = passes.windows(6).any(|passes| passes == [ALL_LOST; 6]);
            prop_assert!(last_release.is_some() || !one_was_due);
        }
    }
}
