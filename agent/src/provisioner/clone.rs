//! Clones: drawing one to its source's node, and keeping the source until the clone is bound.
//!
//! The scheduler never reads a data source, but it keeps to a claim's selected node. So the source's node
//! selects itself, and from then on the clone is a claim like any other.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use serde_json::json;

use super::Provisioner;
use croft_kube::{
    claim::{self, CLONING, Refusal, SELECTED_NODE},
    pv::{self, Placement},
};
use croft_kube::{
    cluster::{call, unless_gone},
    task::blocking,
};
use croft_model::{
    capacity::MIN_UNIT,
    location::LocatedVolume,
    names::DRIVER,
    volume::{ClaimRef, Record, Request},
};
use croft_monitor::most_available;
use croft_pool::Pool;
use croft_sys::crash::Point;

/// Claims that are created within this time of each other may come in either order.
const TOGETHER: Duration = Duration::from_secs(60);

/// A clone's source, on this node.
struct Source {
    claim: PersistentVolumeClaim,
    pool: Arc<Pool>,
    record: Record,
}

/// Whether the volume asked for can be a clone of `source`.
fn check(request: &Request, source: &Record) -> Result<(), Refusal> {
    if request.mode != source.mode {
        return Err(Refusal::OtherKind {
            source_kind: source.mode.kind(),
            wanted: request.mode.kind(),
        });
    }
    if request.size.round_up(MIN_UNIT) < source.limit.bytes {
        return Err(Refusal::Smaller {
            wanted: request.size,
            least: source.limit.bytes,
        });
    }
    Ok(())
}

/// A data source is only a name. The claim that was meant may have been lost, and made again empty.
fn is_successor(source: &PersistentVolumeClaim, clone: &PersistentVolumeClaim) -> bool {
    let made = source.creation_timestamp().zip(clone.creation_timestamp());
    made.is_some_and(|(source, clone)| source.0 > clone.0 + TOGETHER)
}

impl Provisioner {
    /// Selects this node for a clone whose source is here, whichever node the scheduler has chosen.
    pub(super) async fn steer(&self, clone: &ClaimRef) -> Result<()> {
        let astray = |live: &_| claim::is_waiting_clone(live) && !claim::is_on(live, &self.node);
        let Some(clone) = self.live_claim(clone).await?.filter(astray) else {
            return Ok(());
        };
        if self.source_of(&clone).await?.is_some() {
            let change = json!({ "annotations": { SELECTED_NODE: self.node.name } });
            self.change_claim("select this node for a clone", &clone, change)
                .await?;
            Point::CloneSteered.reach_async().await;
        }
        Ok(())
    }

    /// `None` if the source is on another node, whose agent is about to take the claim.
    pub(super) async fn make_clone(
        &self,
        clone: &PersistentVolumeClaim,
        request: Request,
        choices: Vec<Arc<Pool>>,
    ) -> Result<Option<(Arc<Pool>, LocatedVolume)>> {
        let Some(source) = self.source_of(clone).await? else {
            let message = "The clone is made on its source's node; if it stays Pending, check that node's agent";
            self.events.normal(clone, "Provisioning", message).await;
            return Ok(None);
        };
        check(&request, &source.record)?;
        let name = source.claim.name_any();
        if is_successor(&source.claim, clone) {
            return Err(Refusal::NewerSource(name).into());
        }
        if !claim::is_protected(&source.claim) {
            let is_staying = source.claim.metadata.deletion_timestamp.is_none();
            ensure!(
                is_staying,
                "its source, claim {name}, is being deleted; clone another"
            );
            self.protect(&source.claim, true).await?;
            Point::CloneSourceProtected.reach_async().await;
        }
        let message = format!(
            "Cloning claim {name}, which cannot be deleted, or mounted during a copy, until then"
        );
        self.events.normal(clone, "Provisioning", &message).await;
        blocking(move || {
            // Only within one pool can blocks be shared.
            let beside = choices.iter().find(|pool| Arc::ptr_eq(pool, &source.pool));
            let pool = beside
                .or_else(|| most_available(&choices))
                .context("the class names no pool")?;
            Ok(Some((
                pool.clone(),
                pool.create_from(&request, &source.pool, &source.record.handle)?,
            )))
        })
        .await
    }

    /// Lets a source go once no `clone` waits for it, and until then explains why it is not deleted.
    pub(super) async fn tend_source(
        &self,
        source: &PersistentVolumeClaim,
        clone: Option<String>,
    ) -> Result<()> {
        if let Some(clone) = clone {
            if source.metadata.deletion_timestamp.is_some() {
                let message =
                    format!("The claim is kept until its clone {clone} is bound or deleted");
                self.events
                    .normal(source, "CloningProtection", &message)
                    .await;
            }
            return Ok(());
        }
        unless_gone(self.protect(source, false).await)?;
        Point::CloneSourceReleased.reach_async().await;
        Ok(())
    }

    async fn protect(&self, source: &PersistentVolumeClaim, present: bool) -> Result<()> {
        let others = source
            .finalizers()
            .iter()
            .map(String::as_str)
            .filter(|name| *name != CLONING);
        let finalizers: Vec<_> = others.chain(present.then_some(CLONING)).collect();
        self.change_claim(
            "change the source's finalizer",
            source,
            json!({ "finalizers": finalizers }),
        )
        .await
    }

    /// `None` if it is on another node.
    async fn source_of(&self, clone: &PersistentVolumeClaim) -> Result<Option<Source>> {
        let name = claim::source_name(clone).context("the claim names no source")?;
        let api = self.claim_api(&claim::reference(clone).namespace);
        let claim = call("read the source claim", api.get_opt(name)).await?;
        let claim = claim
            .with_context(|| format!("its source, claim {name}, does not exist; check the name"))?;
        let volume = match claim::volume_name(&claim) {
            Some(volume) => call("read the source's PV", self.volume_api().get_opt(volume)).await?,
            None => None,
        };
        // A claim's author can name anyone's PV, so the PV has to name the claim too.
        let volume = volume.filter(|it| {
            pv::in_phase(it, "Bound") && pv::claim_uid(it) == claim.metadata.uid.as_deref()
        });
        let volume = volume.with_context(|| {
            format!("its source, claim {name}, is not Bound; start a pod on that")
        })?;
        let foreign = || {
            format!(
                "its source, claim {name}, is not a volume of {DRIVER}; import it, or copy it in a pod"
            )
        };
        let id = pv::handle(&volume).with_context(foreign)?;
        let placement = pv::placement(&volume, &self.node);
        let found = if placement == Placement::Elsewhere {
            None
        } else {
            self.locate_for(&id, &volume).await?
        };
        ensure!(
            found.is_some() || placement != Placement::Here,
            "its source's volume {id} is gone; restore that"
        );
        Ok(found.map(|(pool, LocatedVolume { record, .. })| Source {
            claim,
            pool,
            record,
        }))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::Value;

    use super::*;
    use croft_kube::examples::{claim, class, id, node, record};

    #[rstest]
    #[case::older("00:00", false)]
    #[case::applied_together("05:02", false)]
    #[case::made_again("09:00", true)]
    fn a_later_claim_of_the_same_name_is_not_the_source(
        #[case] made: &str,
        #[case] expected: bool,
    ) {
        let at = |time| {
            claim(&json!({"metadata": {"creationTimestamp": format!("2030-01-01T00:{time}Z")}}))
        };
        assert_eq!(is_successor(&at(made), &at("05:00")), expected);
    }

    /// The source is a directory of 2Gi.
    #[rstest]
    #[case::the_same(json!({}), json!({}), None)]
    #[case::larger(json!({"resources": {"requests": {"storage": "3Gi"}}}), json!({}), None)]
    #[case::rounded_up(json!({"resources": {"requests": {"storage": "2147483647"}}}), json!({}), None)]
    #[case::smaller(json!({"resources": {"requests": {"storage": "2G"}}}), json!({}), Some("at least 2Gi"))]
    #[case::block(json!({"volumeMode": "Block"}), json!({}), Some("directory, and this claim asks for block"))]
    #[case::isolated(json!({}), json!({"isolation": "image"}), Some("asks for isolated"))]
    fn a_clone_is_like_its_source(
        #[case] spec: Value,
        #[case] parameters: Value,
        #[case] words: Option<&str>,
    ) {
        let (claim, class) = (
            claim(&json!({ "spec": spec })),
            class(&json!({ "parameters": parameters })),
        );
        let (_, request) = claim::plan(&id(), &claim, &class, &node(), &["default"]).unwrap();
        let refusal = check(&request, &record())
            .err()
            .map(|refusal| refusal.to_string());
        assert_eq!(refusal.is_some(), words.is_some(), "{refusal:?}");
        assert!(
            refusal
                .unwrap_or_default()
                .contains(words.unwrap_or_default())
        );
    }
}
