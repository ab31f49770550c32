//! A proxy in front of the API server that leaves chosen requests unanswered.
//!
//! The connection of such a request stays open and healthy, so neither a TCP keepalive nor a
//! connect timeout ends the wait. The proxy has the API server's own certificate. It serves clients
//! that use HTTP/1.1 and a bearer token, as pods do.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::network::API_ADDRESS;

/// The hidden subcommand of `croft-lab` that calls [`run`].
pub const SUBCOMMAND: &str = "api-proxy";

/// The size of the largest TLS record. A request's first line always starts a record.
const RECORD_BYTES: usize = 16 << 10;

/// The files through which the harness and the proxy's process talk.
#[derive(Clone)]
pub struct ProxyFiles {
    dir: PathBuf,
}

impl ProxyFiles {
    /// Uses the files in `dir`.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// Has the proxy hold each request whose first line has all of `texts`.
    pub fn start_holding(&self, texts: &[String]) -> Result<()> {
        fs::write(self.dir.join("held"), "")?;
        self.replace("texts", &serde_json::to_string(texts)?)
    }

    /// Has the proxy pass on every new request.
    pub fn stop_holding(&self) -> Result<()> {
        fs::remove_file(self.dir.join("texts")).context("no request is being held")
    }

    /// Returns true if the proxy has held a request since [`Self::start_holding`].
    pub fn has_held(&self) -> bool {
        fs::metadata(self.dir.join("held")).is_ok_and(|file| file.len() > 0)
    }

    /// Returns the port that the proxy listens on, and fails if it does not yet.
    pub fn port(&self) -> Result<u16> {
        Ok(fs::read_to_string(self.dir.join("port"))?.parse()?)
    }

    /// Returns true, and records it, if the request with this first line is to be held.
    fn hold(&self, request_line: &str) -> Result<bool> {
        let Ok(json) = fs::read(self.dir.join("texts")) else {
            return Ok(false);
        };
        let texts: Vec<String> = serde_json::from_slice(&json)?;

        let is_match = texts.iter().all(|text| request_line.contains(text));
        if is_match {
            fs::write(self.dir.join("held"), request_line)?;
        }
        Ok(is_match)
    }

    /// Writes a file so that the other process never reads a part of it.
    fn replace(&self, name: &str, content: &str) -> Result<()> {
        let partial = self.dir.join(format!("{name}.partial"));
        fs::write(&partial, content)?;
        fs::rename(partial, self.dir.join(name))?;
        Ok(())
    }
}

/// Relays connections until the process is killed. It must be in the lab's network namespace.
pub async fn run(pki_dir: &Path, files: ProxyFiles) -> Result<()> {
    let certificate = CertificateDer::from_pem_file(pki_dir.join("api.crt"))?;
    let key = PrivateKeyDer::from_pem_file(pki_dir.join("api.key"))?;
    #[expect(
        deprecated,
        reason = "ring is the one TLS provider that the workspace has"
    )]
    let provider = Arc::new(ring::default_provider());
    let server_config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    let acceptor = TlsAcceptor::from(Arc::new(server_config));

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(pki_dir.join("ca.crt"))?)?;
    let client_config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(client_config));

    let listener = TcpListener::bind((API_ADDRESS, 0)).await?;
    files.replace("port", &listener.local_addr()?.port().to_string())?;
    loop {
        let (client, _) = listener.accept().await?;
        // An error ends one connection, which is all that the client would see of a real one.
        tokio::spawn(relay(
            client,
            acceptor.clone(),
            connector.clone(),
            files.clone(),
        ));
    }
}

/// Relays one connection in both directions, until either side closes it.
async fn relay(
    client: TcpStream,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    files: ProxyFiles,
) -> Result<()> {
    let client = acceptor.accept(client).await?;
    let server = TcpStream::connect((API_ADDRESS, 443)).await?;
    let server = connector.connect(API_ADDRESS.try_into()?, server).await?;
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);

    let is_held = tokio::select! {
        is_held = relay_requests(&mut from_client, &mut to_server, &files) => is_held?,
        _ = tokio::io::copy(&mut from_server, &mut to_client) => false,
    };
    if is_held {
        // The API server may now close its idle connection, and the client must not learn of that.
        tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await?;
    }
    Ok(())
}

/// Passes a client's requests on. Returns true at one that is to be held, and false at their end.
async fn relay_requests(
    client: &mut (impl AsyncRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    files: &ProxyFiles,
) -> Result<bool> {
    let mut buffer = vec![0; RECORD_BYTES];
    loop {
        let length = client.read(&mut buffer).await?;
        if length == 0 {
            return Ok(false);
        }

        let text = String::from_utf8_lossy(&buffer[..length]);
        let first_line = text.lines().next().unwrap_or_default();
        if let Some(request_line) = first_line.strip_suffix(" HTTP/1.1")
            && files.hold(request_line)?
        {
            outln!("holding {request_line}");
            return Ok(true);
        }
        server.write_all(&buffer[..length]).await?;
        server.flush().await?;
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::all_texts("POST /api/v1/pods? HTTP/1.1\r\nhost: x\r\n\r\n", true)]
    #[case::one_text("GET /api/v1/pods? HTTP/1.1\r\n\r\n", false)]
    #[case::in_a_header("POST /api/v1/nodes? HTTP/1.1\r\nreferer: /pods\r\n\r\n", false)]
    #[case::in_a_body("POST /api/v1/pods", false)]
    #[tokio::test]
    async fn a_request_is_held_by_its_first_line(#[case] request: &str, #[case] is_held: bool) {
        let dir = tempfile::tempdir().unwrap();
        let files = ProxyFiles::new(dir.path().into());
        files
            .start_holding(&["POST".into(), "/pods".into()])
            .unwrap();

        let mut relayed = Vec::new();
        let outcome = relay_requests(&mut request.as_bytes(), &mut relayed, &files).await;

        assert_eq!(outcome.unwrap(), is_held);
        assert_eq!(files.has_held(), is_held);
        assert_eq!(relayed, if is_held { "" } else { request }.as_bytes());
    }
}
