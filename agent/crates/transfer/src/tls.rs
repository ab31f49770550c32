//! TLS 1.3 between two agents that know each other's public key. There is no certificate.

use std::{io, net::IpAddr, sync::Arc};

use croft_kube::client::tls_provider;
use ring::{rand::SystemRandom, signature::Ed25519KeyPair};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName,
    Error, ServerConfig, ServerConnection, SignatureScheme, StreamOwned,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, verify_tls13_signature_with_raw_key},
    pki_types::{
        CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
    },
    server::{
        AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

use crate::socket::Socket;

/// How much is encrypted for one write to the socket.
const BUFFER_BYTES: usize = 512 << 10;

/// An agent's key, which lasts as long as its process.
pub struct Identity {
    /// The public key, as peers are told of it.
    pub public_key: String,
    key: Arc<CertifiedKey>,
    provider: Arc<CryptoProvider>,
}

impl Identity {
    pub fn generate() -> Self {
        let provider = Arc::new(tls_provider());
        let document =
            Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).expect("Linux has random numbers");
        let private = PrivatePkcs8KeyDer::from(document.as_ref().to_vec());
        let signer = provider
            .key_provider
            .load_private_key(private.into())
            .expect("ring reads its own key");
        let public = signer
            .public_key()
            .expect("an Ed25519 key has a public part")
            .to_vec();
        Self {
            public_key: to_text(&public),
            key: Arc::new(CertifiedKey::new(vec![public.into()], signer)),
            provider,
        }
    }

    /// Shakes hands with a server, which must have `server_key`.
    pub fn connect(
        &self,
        mut socket: Socket,
        host: IpAddr,
        server_key: &str,
    ) -> io::Result<StreamOwned<ClientConnection, Socket>> {
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(self.pin(vec![server_key.into()]))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                self.key.clone(),
            )));
        config.alpn_protocols = vec![croft_stream::VERSION.into()];
        config.resumption = Resumption::disabled();

        let mut connection =
            ClientConnection::new(Arc::new(config), host.into()).map_err(io::Error::other)?;
        connection.set_buffer_limit(Some(BUFFER_BYTES));
        connection.complete_io(&mut socket)?;
        Ok(StreamOwned::new(connection, socket))
    }

    /// Shakes hands with a client, which must have one of `client_keys`. Also returns which.
    pub fn accept(
        &self,
        mut socket: Socket,
        client_keys: Vec<String>,
    ) -> io::Result<(StreamOwned<ServerConnection, Socket>, String)> {
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(self.pin(client_keys))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(
                self.key.clone(),
            )));
        config.alpn_protocols = vec![croft_stream::VERSION.into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;

        let mut connection = ServerConnection::new(Arc::new(config)).map_err(io::Error::other)?;
        while connection.is_handshaking() {
            connection.complete_io(&mut socket)?;
        }
        let key = connection.peer_certificates().and_then(<[_]>::first);
        let key = to_text(key.ok_or_else(|| io::Error::other("the client has no key"))?);
        Ok((StreamOwned::new(connection, socket), key))
    }

    fn pin(&self, keys: Vec<String>) -> Arc<Pinned> {
        Arc::new(Pinned {
            keys,
            provider: self.provider.clone(),
        })
    }
}

fn to_text(key: &[u8]) -> String {
    key.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Accepts a peer that proves to have one of these keys.
#[derive(Debug)]
struct Pinned {
    keys: Vec<String>,
    provider: Arc<CryptoProvider>,
}

impl Pinned {
    fn require_known(&self, key: &CertificateDer) -> Result<(), Error> {
        if self.keys.contains(&to_text(key)) {
            return Ok(());
        }
        Err(CertificateError::UnknownIssuer.into())
    }
}

/// Implements what the two verifiers have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("TLS 1.2 is not used".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = SubjectPublicKeyInfoDer::from(key.as_ref());
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.require_known(key)?;
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.require_known(key)?;
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests {
    use std::{
        net::{TcpListener, TcpStream},
        thread,
    };

    use super::*;

    /// Returns the key that the server finds the client to have, or `None` if it has no connection.
    fn shake_hands(
        client: &Identity,
        server_key: &str,
        server: &Identity,
        client_key: &str,
    ) -> Option<String> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let socket = |stream| Socket::new(stream, None).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                client
                    .connect(
                        socket(TcpStream::connect(address).unwrap()),
                        address.ip(),
                        server_key,
                    )
                    .ok()
            });
            let accepted = server.accept(
                socket(listener.accept().unwrap().0),
                vec![client_key.into()],
            );
            accepted.ok().map(|(_, key)| key)
        })
    }

    #[test]
    fn each_end_must_have_the_key_that_the_other_was_told_of() {
        let [client, server, other] = [(); 3].map(|()| Identity::generate());
        let attempt = |actual_client, actual_server| {
            shake_hands(
                actual_client,
                &server.public_key,
                actual_server,
                &client.public_key,
            )
        };

        assert_eq!(attempt(&client, &server), Some(client.public_key.clone()));
        assert_eq!(attempt(&other, &server), None);
        assert_eq!(attempt(&client, &other), None);
    }

    #[test]
    fn a_public_key_is_of_no_use_without_its_private_key() {
        let [client, server, mut thief] = [(); 3].map(|()| Identity::generate());
        thief.key = Arc::new(CertifiedKey::new(
            client.key.cert.clone(),
            thief.key.key.clone(),
        ));

        assert_eq!(
            shake_hands(&thief, &server.public_key, &server, &client.public_key),
            None
        );
    }
}
