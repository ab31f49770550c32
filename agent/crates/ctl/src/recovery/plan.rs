//! Decides whether a volume can be restored, and builds the job that does it. No I/O.

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{pv, pvc};
use croft_model::{protocol::Volume, quantity::Bytes, volume::Record};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::{Kind, RecoveryOptions};
use crate::{
    inventory::{Inventory, Item, PvcName, State},
    rebind::{Job, Task, is_terminating},
    session::parse_name,
};

/// The annotation that Kubernetes puts on a PVC once it has been bound.
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";

/// Returns the volumes that a bulk `recover` considers: those with no PV on their node, and those
/// whose PV and PVC were both restored from a backup.
pub fn candidates(inventory: &Inventory) -> Vec<Item<'_>> {
    let mut items = inventory.items();
    items.retain(|item| match (item.state, item.volume) {
        (State::Orphaned | State::Moved, Some(volume)) => !volume.record.is_standalone(),
        // A PVC from a backup has a new UID, so its PV is Released although the PVC names it.
        (State::Retained, Some(_)) => {
            let pvc_name = item.pvc_name();
            let pvc = pvc_name.and_then(|pvc| inventory.pvc(&pvc.namespace, &pvc.name));
            pvc.and_then(pvc::volume_name) == Some(&item.name)
        }
        _ => false,
    });
    items
}

/// Fails if another of `items` is for the same PVC, unless `item` alone has a PV. Of two volumes
/// for one PVC, only a PV or the user can say which is current.
pub fn require_no_competitor(item: &Item, items: &[Item]) -> Result<()> {
    for other in items {
        let is_same_item = other.name == item.name && other.node == item.node;
        let is_superseded = item.pv.is_some() && other.pv.is_none();
        if !is_same_item && !is_superseded && other.pvc_name() == item.pvc_name() {
            bail!(
                "{} on {} is for the same claim; name the one to recover",
                other.name,
                other.node
            );
        }
    }
    Ok(())
}

/// Builds the job that restores `item`, or fails with the reason why that is not safe. `namespace`
/// is the one that the user has named.
pub fn new_job(
    inventory: &Inventory,
    item: &Item,
    kind: Kind,
    options: &RecoveryOptions,
    namespace: Option<&str>,
) -> Result<Job> {
    let volume = restorable_volume(item)?;
    require_pv_not_serving_a_copy(inventory, item)?;

    let mut target = target_pvc(item, options).context("its record names no claim")?;
    if let Some(namespace) = namespace.filter(|named| *named != target.namespace) {
        ensure!(
            kind == Kind::Undelete,
            "its claim was in the namespace {}; only undelete takes a volume to another",
            target.namespace
        );
        target.namespace = namespace.into();
    }
    if let Some(bound_pvc) = item.pv.and_then(|pv| inventory.bound_pvc(pv)) {
        let owner = pvc::reference(bound_pvc);
        ensure!(
            owner.namespace == target.namespace && owner.name == target.name,
            "it belongs to claim {}/{}",
            owner.namespace,
            owner.name
        );
    }

    let existing_pvc = inventory.pvc(&target.namespace, &target.name);
    let mut old_pvc = None;
    if let Some(existing) = existing_pvc
        && let Some(reason) = why_cannot_bind(existing, &item.name, &volume.record)
    {
        ensure!(
            options.replace,
            "claim {target} {reason}; \
             name this volume with --replace or with --claim NAME, or purge it"
        );
        old_pvc = Some(existing.clone());
    }

    let pvc_names_this_pv = existing_pvc.and_then(pvc::volume_name) == Some(&item.name);
    if !pvc_names_this_pv {
        require_no_other_reservation(inventory, &item.name, &target)?;
    }

    let address = volume.address();
    let task = match kind {
        Kind::Recover => Task::Recover { volume: address },
        Kind::Undelete => Task::Undelete { volume: address },
    };
    let reclaim_policy = match item.pv {
        Some(pv) => pv::reclaim_policy_or_default(pv),
        None => &volume.record.origin.reclaim_policy,
    };
    Ok(Job {
        task,
        node: item.node.clone(),
        namespace: target.namespace,
        pvc_name: target.name,
        pv_name: item.name.clone(),
        reclaim_policy: reclaim_policy.into(),
        old_pvc,
        old_pv: item.pv.cloned(),
        controller_paused: options.controller_paused,
        is_live: false,
        bandwidth: None,
        pvc_metadata: Some(volume.record.pvc_metadata()),
    })
}

/// Returns the steps of the job, for the user to confirm.
pub fn describe(item: &Item, job: &Job) -> Vec<String> {
    let pvc_name = job.pvc();
    let mut steps = Vec::new();

    if let Some(old_pvc) = &job.old_pvc {
        steps.push(match pvc::volume_name(old_pvc) {
            Some(name) => format!("delete claim {pvc_name}, and retain its volume {name}"),
            None => format!("delete claim {pvc_name}"),
        });
    }

    let pv = format!(
        "PV {} on {} with the policy {}, reserved for claim {pvc_name}",
        job.pv_name, job.node, job.reclaim_policy
    );
    steps.push(if item.state == State::Moved {
        format!("move {pv}; delete any of its pods that are left on the old node yourself")
    } else if job.creates_pvc() {
        format!("bring back {pv}, and bind that")
    } else {
        format!("rebuild {pv}")
    });
    steps
}

/// Returns the item's volume, and fails unless its data is complete and can be given a PVC.
fn restorable_volume<'a>(item: &Item<'a>) -> Result<&'a Volume> {
    let is_restorable = matches!(
        item.state,
        State::Orphaned | State::Moved | State::Retained | State::Available | State::Deleted
    );
    if is_restorable && let Some(volume) = item.volume {
        return Ok(volume);
    }

    let problem = item.problem.as_deref();
    let problem = problem.unwrap_or("there is no data to bind");
    bail!("it is {}: {problem}", item.state)
}

/// Fails if a PV of the item's name serves, or may serve, a copy of the volume on another node.
fn require_pv_not_serving_a_copy(inventory: &Inventory, item: &Item) -> Result<()> {
    let Some(pv) = item.pv else {
        if let Some(other) = inventory.pvs.iter().find(|pv| pv.name_any() == item.name) {
            let node = inventory.pv_node(other).unwrap_or("another node".into());
            bail!("a PV of that name serves a copy of it on {node}");
        }
        return Ok(());
    };

    if let Some(pv_node) = inventory.pv_node(pv)
        && pv_node != item.node
    {
        let is_alive = inventory.is_alive(&pv_node);
        // If that node had reported the volume, the PV would not have been matched with this item.
        let has_reported = inventory.reports.contains_key(&pv_node);
        ensure!(
            !is_alive || has_reported,
            "its PV's node {pv_node} is alive, and may have it too"
        );
    }
    Ok(())
}

/// Returns the PVC to restore the item for: its last PVC, or `--claim` in that PVC's namespace.
/// The names may come from a node's record, so they are validated.
fn target_pvc(item: &Item, options: &RecoveryOptions) -> Option<PvcName> {
    let last = item.pvc_name()?;
    let name = options.claim.as_ref().unwrap_or(&last.name);
    Some(PvcName {
        namespace: parse_name(&last.namespace).ok()?,
        name: parse_name(name).ok()?,
    })
}

/// Returns why an existing PVC cannot be bound to the volume, as the rest of a sentence about it.
fn why_cannot_bind(pvc: &PersistentVolumeClaim, pv_name: &str, record: &Record) -> Option<String> {
    if is_terminating(pvc) {
        return Some("is being deleted".into());
    }
    if let Some(other) = pvc::volume_name(pvc)
        && other != pv_name
    {
        return Some(format!("has the volume {other}"));
    }

    let spec = pvc.spec.clone().unwrap_or_default();
    let wants_block = spec.volume_mode.as_deref() == Some("Block");
    if wants_block != record.mode.is_block() {
        return Some("asks for another volumeMode".into());
    }

    let requested = pvc::requested_size(pvc).parse::<Bytes>();
    let is_large_enough = requested.is_ok_and(|size| size <= record.limit.bytes);
    let mut modes = spec.access_modes.iter().flatten();
    let has_access_modes = modes.all(|mode| record.origin.access_modes.contains(mode));
    let fits = is_large_enough && has_access_modes;
    // Kubernetes compares sizes and access modes only when it first binds a PVC.
    let was_bound = pvc.annotations().contains_key(BIND_COMPLETED);
    if !fits && !was_bound {
        return Some("asks for more than this volume offers".into());
    }
    None
}

/// Fails if a PV other than `pv_name` is reserved for the PVC, since either might be bound to it.
fn require_no_other_reservation(
    inventory: &Inventory,
    pv_name: &str,
    target: &PvcName,
) -> Result<()> {
    for pv in &inventory.pvs {
        let name = pv.name_any();
        if name != pv_name && is_reserved_for(pv, target) {
            bail!(
                "PV {name} is reserved for claim {target} already; use --claim NAME, or purge one"
            );
        }
    }
    Ok(())
}

/// Returns true if the PV's `claimRef` names the PVC and has no UID yet.
fn is_reserved_for(pv: &PersistentVolume, pvc_name: &PvcName) -> bool {
    let Some(claim_ref) = pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()) else {
        return false;
    };
    claim_ref.uid.is_none()
        && claim_ref.namespace.as_ref() == Some(&pvc_name.namespace)
        && claim_ref.name.as_ref() == Some(&pvc_name.name)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures;

    fn recover_first_item(inventory: &Inventory, options: &RecoveryOptions) -> Result<Job> {
        new_job(
            inventory,
            &inventory.items()[0],
            Kind::Recover,
            options,
            None,
        )
    }

    fn bound_to(pv_name: &str) -> Option<Value> {
        Some(json!({"spec": {"volumeName": pv_name}}))
    }

    /// `expected` is whether the job deletes the PVC, or else a part of the error.
    #[rstest]
    #[case::no_pvc(None, false, Ok(false))]
    #[case::waiting(Some(json!({})), false, Ok(false))]
    #[case::lost(bound_to("pvc-1"), true, Ok(false))]
    #[case::rebuilt_empty(bound_to("pvc-2"), false, Err("has the volume pvc-2"))]
    #[case::replaced(bound_to("pvc-2"), true, Ok(true))]
    #[case::too_large(
        Some(json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})),
        false,
        Err("asks for more")
    )]
    fn a_pvc_is_deleted_only_on_request(
        #[case] pvc_patch: Option<Value>,
        #[case] replace: bool,
        #[case] expected: Result<bool, &str>,
    ) {
        let volumes = [("a", fixtures::volume("pvc-1", &json!({})))];
        let pvc = pvc_patch.as_ref().map(fixtures::pvc);
        let inventory = fixtures::inventory(&volumes, None, pvc);
        let options = RecoveryOptions {
            replace,
            ..RecoveryOptions::default()
        };

        let job = recover_first_item(&inventory, &options);
        match expected {
            Ok(deletes_pvc) => assert_eq!(job.unwrap().old_pvc.is_some(), deletes_pvc),
            Err(text) => {
                let error = job.unwrap_err();
                assert!(error.to_string().contains(text), "{error}");
            }
        }
    }

    #[rstest]
    #[case::neither_has_a_pv(None, &[])]
    #[case::one_has_a_pv(Some(fixtures::pv("pvc-2", "dead", "Bound", "v1")), &["pvc-2"])]
    fn only_a_pv_chooses_between_two_volumes_of_one_pvc(
        #[case] pv: Option<PersistentVolume>,
        #[case] expected: &[&str],
    ) {
        let volumes = [
            ("a", fixtures::volume("pvc-1", &json!({}))),
            ("b", fixtures::volume("pvc-2", &json!({}))),
        ];
        let inventory = fixtures::inventory(&volumes, pv, None);
        let items = candidates(&inventory);

        let chosen: Vec<_> = items
            .iter()
            .filter(|item| require_no_competitor(item, &items).is_ok())
            .map(|item| item.name.as_str())
            .collect();
        assert_eq!(chosen, expected);
    }

    #[test]
    fn a_copy_does_not_take_the_pv_of_a_node_that_may_have_the_original() {
        let volumes = [("b", fixtures::volume("pvc-1", &json!({})))];
        let pv = fixtures::pv("pvc-1", "a", "Bound", "v1");
        let mut inventory = fixtures::inventory(&volumes, Some(pv), None);
        let options = RecoveryOptions::default();
        assert_eq!(recover_first_item(&inventory, &options).unwrap().node, "b");

        inventory.reports.remove("a");
        let error = recover_first_item(&inventory, &options).unwrap_err();
        assert!(error.to_string().contains("is alive"), "{error}");
    }

    #[test]
    fn only_undelete_takes_a_volume_to_the_namespace_that_is_named() {
        let metadata = json!({"claimMetadata": {"labels": {"app": "db"}}});
        let inventory =
            fixtures::inventory(&[("a", fixtures::volume("pvc-1", &metadata))], None, None);
        let options = RecoveryOptions::default();
        let job = |kind| {
            new_job(
                &inventory,
                &inventory.items()[0],
                kind,
                &options,
                Some("staging"),
            )
        };

        let undelete = job(Kind::Undelete).unwrap();
        assert_eq!(undelete.pvc().to_string(), "staging/data");
        assert_eq!(undelete.pvc_metadata.unwrap().labels["app"], "db");
        assert!(job(Kind::Recover).is_err());
    }
}
