//! Decides whether a PVC can be a clone of its source. No I/O.

use anyhow::{Context, Result, ensure};
use croft_kube::{
    pv,
    pvc::{self, Refusal, deleted_source::is_newer_than_clone},
};
use croft_model::{
    capacity::MIN_UNIT,
    names::{DRIVER, Node},
    volume::{Record, Request, VolumeId},
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

/// What to do for a clone that can be made.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Put the finalizer on the source, so that it outlives the copy.
    ProtectThenCopy,
    Copy,
}

/// Returns true for a waiting clone or restore that is assigned to another node, or to none.
pub fn is_assigned_elsewhere(clone: &PersistentVolumeClaim, node: &Node) -> bool {
    pvc::is_waiting_copy(clone) && !pvc::is_assigned_to(clone, node)
}

/// Checks that the source PVC is bound to a volume of croft's, and returns its handle and its PV.
pub fn source_volume(
    source: &PersistentVolumeClaim,
    pv: Option<PersistentVolume>,
) -> Result<(VolumeId, PersistentVolume)> {
    let name = source.name_any();
    // A PVC's author can name anyone's PV, so the PV has to name the PVC too.
    let is_bound_to_source = |pv: &PersistentVolume| {
        pv::in_phase(pv, "Bound") && pv::claim_uid(pv) == source.metadata.uid.as_deref()
    };
    let pv = pv
        .filter(is_bound_to_source)
        .with_context(|| format!("its source, claim {name}, is not Bound; start a pod on that"))?;
    let id = pv::handle(&pv).with_context(|| {
        format!(
            "its source, claim {name}, is not a volume of {DRIVER}; import it, or copy it in a pod"
        )
    })?;
    Ok((id, pv))
}

/// Decides how to make the requested clone, or fails with the reason why it cannot be made.
///
/// `source` is `None` if it was deleted after the clone was created. Its volume then stays anyway.
pub fn step(
    clone: &PersistentVolumeClaim,
    request: &Request,
    source: Option<&PersistentVolumeClaim>,
    source_record: &Record,
) -> Result<Step> {
    check_kind_and_size(request, source_record)?;
    let Some(source) = source else {
        return Ok(Step::Copy);
    };
    let name = source.name_any();
    if is_newer_than_clone(source, clone) {
        return Err(Refusal::NewerSource(name).into());
    }
    if pvc::has_clone_finalizer(source) {
        return Ok(Step::Copy);
    }
    ensure!(
        source.metadata.deletion_timestamp.is_none(),
        "its source, claim {name}, is being deleted; clone another"
    );
    Ok(Step::ProtectThenCopy)
}

fn check_kind_and_size(request: &Request, source: &Record) -> Result<(), Refusal> {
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

#[cfg(test)]
mod tests {
    use croft_kube::{
        pvc::CLONE_FINALIZER,
        testing::{TIME, claim, class, id, node, record, volume},
    };
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn request(pvc: &PersistentVolumeClaim, parameters: &Value) -> Request {
        let class = class(&json!({ "parameters": parameters }));
        let (_, request) = pvc::plan(&id(), pvc, &class, &node(), &["default"]).unwrap();
        request
    }

    fn size(size: &str) -> Value {
        json!({"resources": {"requests": {"storage": size}}})
    }

    /// The source is a directory volume of 2Gi.
    #[rstest]
    #[case::the_same(json!({}), json!({}), None)]
    #[case::larger(size("3Gi"), json!({}), None)]
    #[case::rounded_up(size("2147483647"), json!({}), None)]
    #[case::smaller(size("2G"), json!({}), Some("at least 2Gi"))]
    #[case::block(
        json!({"volumeMode": "Block"}), json!({}), Some("directory, and this claim asks for block")
    )]
    #[case::isolated(json!({}), json!({"isolation": "image"}), Some("asks for isolated"))]
    fn a_clone_is_like_its_source(
        #[case] spec: Value,
        #[case] parameters: Value,
        #[case] words: Option<&str>,
    ) {
        let request = request(&claim(&json!({ "spec": spec })), &parameters);
        let refusal = check_kind_and_size(&request, &record()).err();
        let message = refusal.map(|refusal| refusal.to_string());
        assert_eq!(message.is_some(), words.is_some(), "{message:?}");
        let message = message.unwrap_or_default();
        assert!(message.contains(words.unwrap_or_default()), "{message}");
    }

    #[rstest]
    #[case::unprotected(json!({}), Some(Step::ProtectThenCopy))]
    #[case::protected(json!({"finalizers": [CLONE_FINALIZER]}), Some(Step::Copy))]
    #[case::deleted_in_time(
        json!({"finalizers": [CLONE_FINALIZER], "deletionTimestamp": TIME}), Some(Step::Copy)
    )]
    #[case::deleted_too_early(json!({"deletionTimestamp": TIME}), None)]
    #[case::newer(json!({"creationTimestamp": "2031-01-01T00:00:00Z"}), None)]
    fn a_source_is_copied_only_while_it_is_protected(
        #[case] source_metadata: Value,
        #[case] expected: Option<Step>,
    ) {
        let clone = claim(&json!({"metadata": {"creationTimestamp": TIME}}));
        let source = claim(&json!({ "metadata": source_metadata }));
        let planned = step(
            &clone,
            &request(&clone, &json!({})),
            Some(&source),
            &record(),
        );
        assert_eq!(planned.ok(), expected);
    }

    #[rstest]
    #[case::bound("Bound", json!({}), "pvc-c1")]
    #[case::released("Released", json!({}), "is not Bound")]
    #[case::another_tenants("Bound", json!({"claimRef": {"uid": "c2"}}), "is not Bound")]
    #[case::another_drivers("Bound", json!({"csi": {"driver": "x"}}), "is not a volume of")]
    fn a_source_must_be_bound_to_its_own_croft_volume(
        #[case] phase: &str,
        #[case] spec: Value,
        #[case] expected: &str,
    ) {
        let pv = volume(phase, &json!({ "spec": spec }));
        let answer = match source_volume(&claim(&json!({})), Some(pv)) {
            Ok((id, _)) => id.to_string(),
            Err(error) => error.to_string(),
        };
        assert!(answer.contains(expected), "{answer}");
    }
}
