//! Certificates of X.509 version 1, which `openssl x509 -req` makes when it is given no extensions.

use std::io::Read;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::crypto::ring;
use futures_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use futures_rustls::rustls::{self, ALL_VERSIONS, ServerConnection, SupportedProtocolVersion};
use ogive_tests::certificates::Authority;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::tls::{ClientCertificates, Identity, TlsClient, TlsServer, Trust};
use ogive_tokio::{Message, Producer, ProducerConfig, SocketOptions};

const PEM: &[u8] = include_bytes!("version_1.pem");
const ADVICE: &str = "X.509 version 1, and version 3 is needed: sign it again with `openssl x509 -req -extfile";

/// Sends to a server that shows the certificate and hangs up on its first request. Returns whether a request came, and
/// the error of the send.
#[allow(deprecated, reason = "ring is the provider that Ogive uses")]
fn send(trust: Trust, version: &'static SupportedProtocolVersion) -> (bool, String) {
    let key = ring::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(PEM).unwrap()).unwrap();
    let identity = CertifiedKey::new(vec![CertificateDer::from_pem_slice(PEM).unwrap()], key);
    let config = rustls::ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = thread::spawn(move || {
        let session = ServerConnection::new(config.into()).unwrap();
        rustls::StreamOwned::new(session, listener.accept().unwrap().0).read_exact(&mut [0; 4]).is_ok()
    });

    let time_limit = Duration::from_secs(30);
    let config = ProducerConfig::new("P").name_servers(&address).send_timeout(time_limit).connect_timeout(time_limit);
    let sockets = SocketOptions::default().tls_client(TlsClient::new(trust, None).unwrap());
    let error = block_on_tokio(async {
        let producer = Producer::builder(config).socket_options(sockets).start().await.unwrap();
        producer.send(Message::new("T", "x")).await.unwrap_err().to_string()
    });
    (server.join().unwrap(), error)
}

#[test]
fn a_client_that_trusts_any_server_accepts_one() {
    for version in ALL_VERSIONS {
        let (requested, error) = send(Trust::DangerouslyAnyServer, version);
        assert!(requested, "{version:?}: {error}");
    }
}

#[test]
fn whoever_cannot_use_one_says_how_to_mend_it() {
    let (requested, verifying) = send(Trust::Roots(Authority::generate().roots()), ALL_VERSIONS[0]);
    assert!(!requested);
    let identity = || Identity::from_pem(PEM, PEM).unwrap();
    let serving = TlsServer::new(identity(), ClientCertificates::Ignored).unwrap_err().to_string();
    let showing = TlsClient::new(Trust::DangerouslyAnyServer, Some(identity())).unwrap_err().to_string();
    for error in [verifying, serving, showing] {
        assert!(error.contains(ADVICE), "{error}");
    }
}
