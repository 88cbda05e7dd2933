//! TLS, with rustls. Hand a [`TlsClient`] or a [`TlsServer`] to [`SocketOptions`](crate::SocketOptions).
//!
//! Certificates and keys are PEM. A key may be PKCS #8, PKCS #1 or SEC1, and must not be encrypted.
//! TLS 1.2 and 1.3 are offered, without post-quantum key exchange.

mod client;
mod renewable;
mod server;
mod verify;

use std::io;
use std::sync::Arc;

pub use client::{TlsClient, Trust};
use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::crypto::{CryptoProvider, ring};
use futures_rustls::rustls::{self, CertificateError, OtherError, RootCertStore};
pub(crate) use server::Accepted;
pub use server::{ClientCertificates, TlsServer};

/// A certificate chain, leaf first, with its private key. `Debug` does not show the key.
#[derive(Debug)]
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    /// Reads the chain and the key, which may be one text.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        // The parser's own errors can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(without_bom(key))
            .map_err(|_| "expected an unencrypted key in PEM, as `openssl pkey -in FILE` writes it");
        let key = key.map_err(TlsError::about("the private key"))?;
        Ok(Self { chain: certificates(chain)?, key })
    }
}

impl Clone for Identity {
    fn clone(&self) -> Self {
        Self { chain: self.chain.clone(), key: self.key.clone_key() }
    }
}

/// The certificates of the authorities that a peer's certificate must come from.
#[derive(Clone, Debug)]
pub struct Roots(Arc<RootCertStore>);

impl Roots {
    /// Reads one or more certificates.
    pub fn from_pem(pem: &[u8]) -> Result<Self, TlsError> {
        let mut store = RootCertStore::empty();
        certificates(pem)?
            .into_iter()
            .try_for_each(|root| store.add(root))
            .map_err(TlsError::about("a root certificate"))?;
        Ok(Self(store.into()))
    }

    /// Those that the operating system trusts. This reads files.
    pub fn system() -> Result<Self, TlsError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if store.is_empty() {
            Err(TlsError::about("the system's root certificates")("there are none"))
        } else {
            Ok(Self(store.into()))
        }
    }
}

/// A certificate, key or name that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot use {subject} for TLS: {reason}")]
pub struct TlsError {
    subject: &'static str,
    reason: String,
}

impl TlsError {
    fn about<E: ToString>(subject: &'static str) -> impl Fn(E) -> Self {
        move |reason| Self { subject, reason: reason.to_string() }
    }

    fn identity(error: rustls::Error) -> Self {
        Self::about("the certificate with this key")(explain(&error))
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(without_bom(pem)).map(Result::ok).collect();
    let found = found.filter(|found| !found.is_empty());
    found.ok_or("expected PEM with a `BEGIN CERTIFICATE` section").map_err(TlsError::about("the certificates"))
}

/// A byte order mark would hide a file's first section.
fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// The provider is named here, because the process-wide default is ambiguous once two crates have asked for different
/// ones.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// The error's own text, or advice where that text would not help.
fn explain(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause)))
            if cause.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) =>
        {
            "the certificate is X.509 version 1, and version 3 is needed: sign it again with \
             `openssl x509 -req -extfile FILE ...`, where FILE names its holder in a line such as \
             `subjectAltName=DNS:mq.example,IP:192.0.2.7`"
                .into()
        }
        _ => error.to_string(),
    }
}

fn explain_handshake(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(cause) => handshake_failed(explain(cause)),
        None => handshake_failed(error),
    }
}

fn handshake_failed(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the TLS handshake failed: {error}"))
}
