//! Connects to the API server.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, retry::RetryPolicy},
    config::KubeConfigOptions,
};
use rustls::{CipherSuite, crypto::CryptoProvider};
use tokio::sync::OnceCell;
use tower::{BoxError, ServiceBuilder, retry::RetryLayer};

/// A connection that has been silent for this long is probed. It is closed if the probe then goes
/// unanswered for as long again.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// How many TCP probes are sent within that time.
const TCP_PROBES: u32 = 3;
/// The most that HTTP/2 buffers for a watch whose task is busy.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// Far more than all watches can buffer together, so that busy tasks never stall a request.
const CONNECTION_WINDOW_BYTES: u32 = 64 * STREAM_WINDOW_BYTES;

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
    new_client(config).context("cannot set up the API client")
}

/// Makes a client that shares one HTTP/2 connection, and notices when that is silently dropped.
/// kube's own client opens a connection for each watch, and probes none.
fn new_client(config: Config) -> Result<Client> {
    // Only kube's own client can go through a proxy. A pod's configuration never names one.
    if config.proxy_url.is_some() {
        return Ok(Client::try_from(config)?);
    }

    let http = legacy::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(KEEPALIVE)
        .http2_keep_alive_timeout(KEEPALIVE)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .build(connector(&config)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(RetryLayer::new(overload_retries()))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Returns a connector with TCP keepalive, which covers a server that speaks only HTTP/1.1.
fn connector(config: &Config) -> Result<HttpsConnector<HttpConnector>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / TCP_PROBES));
    tcp.set_keepalive_retries(Some(TCP_PROBES));

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    Ok(tls.enable_all_versions().wrap_connector(tcp))
}

/// Repeats a request twice after a 429, 503 or 504, no sooner than its `Retry-After`. kube's own
/// policy repeats it 15 times, from 5 ms on, which multiplies the load on an overloaded server.
fn overload_retries() -> RetryPolicy {
    let first_delay = Duration::from_secs(1);
    let honour_retry_after = true;
    RetryPolicy::new(first_delay, 8 * first_delay, 2, honour_retry_after)
        .expect("the first delay is below the longest")
}

fn install_tls_provider() {
    // This fails if a provider is installed already, and that one then stays.
    tls_provider().install_default().ok();
}

/// Returns the TLS provider, with ChaCha20 first on a processor without AES instructions.
///
/// On a Raspberry Pi 4 or an emulated machine, ChaCha20 is several times cheaper than AES.
pub fn tls_provider() -> CryptoProvider {
    #[expect(deprecated, reason = "it is the provider that kube would take")]
    let mut provider = rustls::crypto::ring::default_provider();
    if !has_aes_instructions() {
        provider
            .cipher_suites
            .sort_by_key(|cipher| cipher.suite() != CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
    }
    provider
}

fn has_aes_instructions() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("aes");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    return true;
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use k8s_openapi::api::core::v1::Node;
    use kube::Api;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::objects;

    #[tokio::test]
    async fn an_overloaded_server_gets_three_attempts_at_a_request() {
        const OVERLOADED: &[u8] =
            b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
        static REQUESTS: AtomicU32 = AtomicU32::new(0);

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
                REQUESTS.fetch_add(1, Ordering::Relaxed);
                stream.write_all(OVERLOADED).await.unwrap();
            }
        });

        install_tls_provider();
        let mut config = Config::new(url.parse().unwrap());
        // With no roots of its own, the client would need the system's.
        config.root_cert = Some(Vec::new());
        let nodes = Api::<Node>::all(new_client(config).unwrap());
        let error = objects::read(&nodes, "a").await.unwrap_err();
        assert!(crate::request::is_refusal(&error), "{error}");
        assert_eq!(REQUESTS.load(Ordering::Relaxed), 3);
    }
}
