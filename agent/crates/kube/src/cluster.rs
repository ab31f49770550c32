//! Reaching the API server.

pub mod events;
mod lean;

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures::{Stream, StreamExt, TryStreamExt, future::ready};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
    config::KubeConfigOptions,
    runtime::watcher::{self, Event},
};
use rustls::CipherSuite;
use serde::de::DeserializeOwned;

use self::lean::{Lean, Parts};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the memory that other nodes' objects take while a list is read.
const PAGE: u32 = 200;

/// Uses `KUBECONFIG` or the pod's ServiceAccount, and never whichever cluster a home folder points at.
pub async fn connect() -> Result<Client> {
    choose_cipher();
    let config = if std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty()) {
        Config::from_kubeconfig(&KubeConfigOptions::default())
            .await
            .context("cannot use KUBECONFIG")?
    } else {
        Config::incluster()
            .context("KUBECONFIG is not set, and this is not a pod with a ServiceAccount")?
    };
    Client::try_from(config).context("cannot set up the API client")
}

/// Without AES instructions, as on a Raspberry Pi 4 or an emulated machine, ChaCha20 is several times cheaper.
fn choose_cipher() {
    #[cfg(target_arch = "x86_64")]
    let has_aes = std::arch::is_x86_feature_detected!("aes");
    #[cfg(target_arch = "aarch64")]
    let has_aes = std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let has_aes = true;
    #[expect(deprecated, reason = "it is the provider that kube would take")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|it| !has_aes && it.suite() != CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
    // Only the first call in a process has any effect.
    provider.install_default().ok();
}

/// One request with a deadline, so that a silent connection cannot hold a worker for ever.
pub async fn call<T>(action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(TIMEOUT, request).await;
    let answer = answer
        .map_err(|_| anyhow!("cannot {action}: the API server did not answer in {TIMEOUT:?}"))?;
    answer.map_err(|error| match error {
        kube::Error::Api(status) => Rejected {
            code: status.code,
            message: format!("cannot {action}: {}", status.message),
        }
        .into(),
        other => anyhow!("cannot {action}: {other}"),
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Rejected {
    code: u16,
    message: String,
}

/// Whether someone else created or changed the object first.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Rejected { code: 409, .. }))
}

/// Whether the request certainly had no effect.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Rejected { code: 400..500, .. }))
}

pub fn is_gone(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Rejected { code: 404, .. }))
}

/// For a request whose purpose is served if its object is no longer there.
pub fn unless_gone<T>(outcome: Result<T>) -> Result<()> {
    outcome
        .map(drop)
        .or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}

/// Confines a deletion to this object, and with `unchanged` to this version of it.
pub fn exactly<K: Resource>(object: &K, unchanged: bool) -> DeleteParams {
    let resource_version = object.resource_version().filter(|_| unchanged);
    DeleteParams::default().preconditions(Preconditions {
        uid: object.uid(),
        resource_version,
    })
}

/// Lists in pages, then watches. An expired watch lists again; any other failure is the caller's.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Result<Event<K>>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let path = api.resource_url().to_owned();
    watcher::watcher(api, config.page_size(PAGE))
        .filter(|event| {
            ready(!matches!(event, Err(watcher::Error::WatchError(status)) if status.code == 410))
        })
        .map(move |event| event.map_err(|error| anyhow!("cannot watch {path}: {error}")))
}

/// Watches claims or PVs, without their labels, owners and managed fields.
pub fn watch_lean<K: Parts>(
    client: Client,
    config: watcher::Config,
) -> impl Stream<Item = Result<Event<K>>> + Send {
    watch(Api::<Lean<K>>::all(client), config).map_ok(|event| match event {
        Event::Apply(object) => Event::Apply(*object.0),
        Event::Delete(object) => Event::Delete(*object.0),
        Event::InitApply(object) => Event::InitApply(*object.0),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}
