//! Sends one request to the API server, and classifies its failure.

use std::{sync::OnceLock, time::Duration};

use anyhow::{Result, anyhow};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

static CHOSEN_TIMEOUT: OnceLock<Duration> = OnceLock::new();

/// Sets the deadline of every [`call`] in this process. Only the first use has an effect.
pub fn set_timeout(timeout: Duration) {
    CHOSEN_TIMEOUT.get_or_init(|| timeout);
}

/// The API server's answer to a request that failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Rejected {
    /// The HTTP status code.
    code: u16,
    message: String,
}

/// Runs a request with a deadline, so that a silent connection cannot hold a worker for ever.
///
/// `action` completes the sentence "cannot ..." in the error.
pub async fn call<T>(action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let timeout = *CHOSEN_TIMEOUT.get().unwrap_or(&DEFAULT_TIMEOUT);
    match tokio::time::timeout(timeout, request).await {
        Ok(outcome) => outcome.map_err(|error| failed(action, error)),
        Err(_) => Err(anyhow!(
            "cannot {action}: the API server did not answer in {timeout:?}"
        )),
    }
}

/// Converts kube's error into one that the functions below can classify.
pub(crate) fn failed(action: &str, error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(Rejected {
            code: status.code,
            message: format!("cannot {action}: {}", status.message),
        }),
        other => anyhow!("cannot {action}: {other}"),
    }
}

/// Returns true if someone else created or changed the object first.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    status_code(error) == Some(409)
}

/// Returns true if the object does not exist.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    status_code(error) == Some(404)
}

/// Returns true if the request may succeed later, as an eviction that a disruption budget forbids.
pub fn is_too_early(error: &anyhow::Error) -> bool {
    status_code(error) == Some(429)
}

/// Returns true if the API server no longer has the resource version that was asked for.
pub(crate) fn is_expired(error: &anyhow::Error) -> bool {
    status_code(error) == Some(410)
}

/// Returns true if the request certainly had no effect. After any other error, it may have had one.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(status_code(error), Some(400..500))
}

/// Treats a missing object as success, for a request that has no purpose once the object is gone.
pub fn ignore_not_found<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if !is_not_found(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Treats a conflict as success, for a caller that reads the object again and repeats its work.
pub fn ignore_conflict<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if !is_conflict(&error) => Err(error),
        _ => Ok(()),
    }
}

fn status_code(error: &anyhow::Error) -> Option<u16> {
    let rejected = error.downcast_ref::<Rejected>()?;
    Some(rejected.code)
}
