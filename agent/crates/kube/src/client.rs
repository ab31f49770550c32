//! Connects to the API server.

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::{Client, Config, config::KubeConfigOptions};
use rustls::CipherSuite;
use tokio::sync::OnceCell;

/// The one API client of a process, shared by all its tasks.
///
/// The client is made on first use, because an agent without credentials must still mount volumes.
#[derive(Clone, Default)]
pub struct SharedClient(Arc<OnceCell<Client>>);

impl SharedClient {
    /// Returns the client. If it cannot be made, the next call tries again.
    pub async fn get(&self) -> Result<Client> {
        self.0.get_or_try_init(connect).await.cloned()
    }
}

/// Makes a client from `KUBECONFIG`, or else from the pod's ServiceAccount.
///
/// `~/.kube/config` is never read, because it may point at a cluster that nobody meant.
pub async fn connect() -> Result<Client> {
    install_tls_provider();
    let has_kubeconfig = std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
    let config = if has_kubeconfig {
        Config::from_kubeconfig(&KubeConfigOptions::default())
            .await
            .context("cannot use KUBECONFIG")?
    } else {
        Config::incluster()
            .context("KUBECONFIG is not set, and this is not a pod with a ServiceAccount")?
    };
    Client::try_from(config).context("cannot set up the API client")
}

/// Installs the TLS provider, with ChaCha20 first on a processor without AES instructions.
///
/// On a Raspberry Pi 4 or an emulated machine, ChaCha20 is several times cheaper than AES.
fn install_tls_provider() {
    #[expect(deprecated, reason = "it is the provider that kube would take")]
    let mut provider = rustls::crypto::ring::default_provider();
    if !has_aes_instructions() {
        provider
            .cipher_suites
            .sort_by_key(|cipher| cipher.suite() != CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
    }
    // This fails if a provider is installed already, and that one then stays.
    provider.install_default().ok();
}

fn has_aes_instructions() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("aes");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    return true;
}
