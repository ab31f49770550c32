//! Releasing the volumes of deleted Nodes with nobody watching.
//!
//! Only a Node's absence from a list that succeeded counts. The clocks are in memory, so a restart, like
//! any failure to look, starts each delay afresh.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client, ResourceExt};
use tokio::signal::unix::{SignalKind, signal};

use super::{Releaser, plan};
use crate::objects::list;
use crate::pvc;
use croft_model::duration;

#[derive(Clone, Debug, clap::Args)]
pub struct Rules {
    /// A StorageClass whose claims may be deleted. Repeat it for more.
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

/// Since when each object's node has been seen missing without a break, by the object's UID.
#[derive(Default)]
struct Clocks {
    since: BTreeMap<String, Instant>,
    last_release: Option<Instant>,
}

impl Clocks {
    fn observe(&mut self, stranded: impl Iterator<Item = String>, now: Instant) {
        self.since = stranded
            .map(|uid| (uid.clone(), self.since.get(&uid).copied().unwrap_or(now)))
            .collect();
    }

    fn is_due(&self, uid: &str, after: Duration, now: Instant) -> bool {
        self.since
            .get(uid)
            .is_some_and(|since| now - *since >= after)
    }

    /// An attempt takes a turn even if it fails, and its volume goes to the back, so that it blocks no other.
    fn take_turn(
        &mut self,
        rules: &Rules,
        among: impl Iterator<Item = String>,
        now: Instant,
    ) -> Option<String> {
        let rested = self
            .last_release
            .is_none_or(|last| now - last >= rules.interval);
        let uid = among
            .filter(|uid| rested && self.is_due(uid, rules.after, now))
            .min_by_key(|uid| self.since[uid])?;
        self.since.insert(uid.clone(), now);
        self.last_release = Some(now);
        Some(uid)
    }
}

/// Runs until SIGTERM.
pub async fn run(rules: Rules) -> Result<()> {
    let (mut terminate, mut clocks) = (signal(SignalKind::terminate())?, Clocks::default());
    let client = crate::client::connect().await?;
    let period = (rules.after.min(rules.interval) / 4)
        .clamp(Duration::from_secs(1), Duration::from_secs(30));
    tracing::info!(classes = ?rules.classes, after = ?rules.after, "watching for deleted Nodes");
    let work = async {
        loop {
            if let Err(error) = pass(&client, &rules, &mut clocks).await {
                tracing::warn!("releasing nothing, and starting every delay again: {error:#}");
                clocks.since.clear();
            }
            tokio::time::sleep(period).await;
        }
    };
    tokio::select! {
        () = work => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

async fn pass(client: &Client, rules: &Rules, clocks: &mut Clocks) -> Result<()> {
    let named = |class: Option<&str>| {
        rules
            .classes
            .iter()
            .any(|name| Some(name.as_str()) == class)
    };
    let mut volumes = list(&Api::<PersistentVolume>::all(client.clone()), "").await?;
    let mut claims = list(&Api::<PersistentVolumeClaim>::all(client.clone()), "").await?;
    // Nodes last, so that nothing above is newer than what is known of its node.
    let nodes = list(&Api::<Node>::all(client.clone()), "").await?;
    ensure!(!nodes.is_empty(), "the cluster lists no Node at all");

    volumes.retain(|it| {
        named(
            it.spec
                .as_ref()
                .and_then(|spec| spec.storage_class_name.as_deref()),
        )
    });
    volumes.retain(|volume| plan::has_lost_its_node(volume, nodes.iter()));
    let is_gone = |name: &str| nodes.iter().all(|node| node.name_any() != name);
    claims.retain(|claim| {
        named(pvc::class_name(claim)) && plan::selected_node(claim).is_some_and(is_gone)
    });
    let (now, uids) = (Instant::now(), || {
        volumes.iter().filter_map(ResourceExt::uid)
    });
    clocks.observe(
        uids().chain(claims.iter().filter_map(ResourceExt::uid)),
        now,
    );

    let say = |line| tracing::info!(audit = true, "{line}");
    let releaser = Releaser {
        client,
        namespace: &rules.namespace,
        force_pods: true,
        say: &say,
    };
    let turn = clocks.take_turn(rules, uids(), now);
    if let Some(volume) = volumes
        .iter()
        .find(|volume| turn.is_some() && volume.uid() == turn)
        && let Err(error) = releaser.release(volume).await
    {
        tracing::warn!(volume = volume.name_any(), "{error:#}");
    }
    for claim in claims
        .iter()
        .filter(|claim| clocks.is_due(&claim.uid().unwrap_or_default(), rules.after, now))
    {
        releaser.unselect(claim).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(croft_model::testing::seeded())]

        /// Each second, the bits of a number say which of three volumes are stranded.
        #[test]
        fn no_release_is_early_or_follows_too_soon(looks in prop::collection::vec(prop_oneof![9 => Just(7_u8), 1 => 0..8_u8], 0..80)) {
            let (after, interval) = (Duration::from_secs(5), Duration::from_secs(3));
            let rules = Rules { classes: Vec::new(), after, interval, namespace: String::new() };
            let (start, mut clocks, mut last) = (Instant::now(), Clocks::default(), None);
            for (second, look) in looks.iter().enumerate() {
                let now = start + Duration::from_secs(second as u64);
                let stranded = || (0..3).filter(|bit| look >> bit & 1 == 1).map(|bit: u8| bit.to_string());
                clocks.observe(stranded(), now);
                if let Some(uid) = clocks.take_turn(&rules, stranded(), now) {
                    let bit: u8 = uid.parse().unwrap();
                    prop_assert!(second >= 5 && looks[second - 5..=second].iter().all(|look| look >> bit & 1 == 1));
                    prop_assert!(last.replace(second).is_none_or(|last| second - last >= 3));
                }
            }
            prop_assert!(last.is_some() || !looks.windows(6).any(|looks| looks == [7; 6]));
        }
    }
}
