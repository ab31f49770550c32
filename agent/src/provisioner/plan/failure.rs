//! Decides what follows a failure to provision or to expand. No I/O.

use croft_kube::{pvc::Refusal, request::is_conflict};
use croft_model::{
    pool_error::{self, Fault, FaultClass},
    quantity,
};

/// What follows a failure to provision.
#[derive(Debug, PartialEq)]
pub enum AfterProvision {
    /// The PVC came back to this node before the rollback of its first attempt was over.
    FinishRollback,
    /// Have the scheduler choose another node.
    Reschedule,
    /// Do not retry. Only a new StorageClass could change the answer, and the watch reports that.
    Refuse,
    /// A copy has failed. Each attempt reads the source, and may hold up its pods.
    RetryRarely,
    Retry,
}

/// What follows a failure to expand.
#[derive(Debug, PartialEq)]
pub enum AfterExpand {
    /// Someone changed the PV or the PVC first. Try again, and report nothing.
    RetryQuietly,
    /// Show the resize as infeasible. Each resync tries again, in case space has been freed.
    MarkInfeasible,
    Retry,
}

/// Decides what follows a failure to provision. A copy is tied to its source's node, unless it
/// follows its consumer.
pub fn after_provision(
    error: &anyhow::Error,
    is_copy: bool,
    is_tied_to_node: bool,
) -> AfterProvision {
    match pool_fault(error) {
        Some(Fault::Deleting(_)) => AfterProvision::FinishRollback,
        Some(fault) if fault.rules_out_node() && !is_tied_to_node => AfterProvision::Reschedule,
        Some(Fault::TooSmall(..)) if is_copy => AfterProvision::RetryRarely,
        Some(fault)
            if is_copy && matches!(fault.class(), FaultClass::Io | FaultClass::Changing) =>
        {
            AfterProvision::RetryRarely
        }
        _ if error.is::<Refusal>() => AfterProvision::Refuse,
        _ => AfterProvision::Retry,
    }
}

/// Decides what follows a failure to expand.
pub fn after_expand(error: &anyhow::Error) -> AfterExpand {
    let out_of_space = pool_fault(error).is_some_and(|fault| fault.class() == FaultClass::NoSpace);
    if is_conflict(error) {
        AfterExpand::RetryQuietly
    } else if out_of_space || error.is::<quantity::Error>() {
        AfterExpand::MarkInfeasible
    } else {
        AfterExpand::Retry
    }
}

/// Returns the `reason` label under which the metrics count a failure.
pub fn metric_label(error: &anyhow::Error) -> &'static str {
    match pool_fault(error) {
        Some(fault) => fault.class().label(),
        None if error.is::<Refusal>() || error.is::<quantity::Error>() => {
            FaultClass::Refused.label()
        }
        None => "api",
    }
}

/// Returns the pool's fault, if the error came from a pool.
pub fn pool_fault(error: &anyhow::Error) -> Option<&Fault> {
    let error = error.downcast_ref::<pool_error::Error>()?;
    Some(&error.fault)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use croft_kube::testing::id;
    use croft_model::quantity::Bytes;
    use rstest::rstest;

    use super::{AfterProvision::*, *};

    fn from_pool(fault: Fault) -> anyhow::Error {
        anyhow!(pool_error::Error {
            pool: "default".into(),
            path: "/pool".into(),
            fault,
        })
    }

    fn failed_call() -> anyhow::Error {
        from_pool(Fault::Io {
            action: "copy".into(),
            cause: std::io::Error::other("too deep"),
        })
    }

    fn out_of_space() -> anyhow::Error {
        from_pool(Fault::NotAllocated(Bytes(1)))
    }

    #[rstest]
    #[case::out_of_space(out_of_space(), false, Reschedule, "no_room")]
    #[case::a_clone_has_no_other_node(out_of_space(), true, Retry, "no_room")]
    #[case::source_too_full(
        from_pool(Fault::TooSmall(id(), Bytes(1))),
        true,
        RetryRarely,
        "refused"
    )]
    #[case::copy_failed(failed_call(), true, RetryRarely, "io")]
    #[case::source_in_use(from_pool(Fault::SourceInUse(id(), "/".into())), true, Retry, "busy")]
    #[case::disk_missing(from_pool(Fault::NoDirectory), false, Reschedule, "pool_unavailable")]
    #[case::pvs_not_listed_yet(from_pool(Fault::Unconfirmed), false, Retry, "pool_unavailable")]
    #[case::busy(from_pool(Fault::Busy(id())), false, Retry, "busy")]
    #[case::came_back(from_pool(Fault::Deleting(id())), false, FinishRollback, "not_found")]
    #[case::refused(Refusal::Selector.into(), false, Refuse, "refused")]
    #[case::api_server_away(anyhow!("no answer"), false, Retry, "api")]
    fn a_pvc_leaves_the_node_only_if_another_could_do_better(
        #[case] error: anyhow::Error,
        #[case] is_copy: bool,
        #[case] expected: AfterProvision,
        #[case] label: &str,
    ) {
        assert_eq!(after_provision(&error, is_copy, is_copy), expected);
        assert_eq!(metric_label(&error), label);
    }

    #[rstest]
    #[case::out_of_space(out_of_space(), AfterExpand::MarkInfeasible)]
    #[case::too_large("9E9Ei".parse::<Bytes>().unwrap_err().into(), AfterExpand::MarkInfeasible)]
    #[case::disk_missing(from_pool(Fault::NoDirectory), AfterExpand::Retry)]
    #[case::api_server_away(anyhow!("no answer"), AfterExpand::Retry)]
    fn a_resize_is_infeasible_only_for_its_size(
        #[case] error: anyhow::Error,
        #[case] expected: AfterExpand,
    ) {
        assert_eq!(after_expand(&error), expected);
    }
}
