//! The two checks of a certificate that go by no authority. Either way, the peer must prove that it holds the key.

use std::sync::Arc;

use futures_rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use futures_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use futures_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use futures_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use futures_rustls::rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

/// Both of rustls's traits ask for these three.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

/// Accepts the server that has this certificate or, without one, any server.
#[derive(Debug)]
pub(super) struct KeyHolder(Option<CertificateDer<'static>>);

impl KeyHolder {
    pub(super) fn of(certificate: Option<CertificateDer<'static>>) -> Arc<Self> {
        Arc::new(Self(certificate))
    }
}

impl ServerCertVerifier for KeyHolder {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let accepted = self.0.as_ref().is_none_or(|expected| expected == shown);
        accepted.then(ServerCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    check_signatures!();
}

/// Accepts a client that shows the server's `own` certificate, and leaves the rest to `others`.
#[derive(Debug)]
pub(super) struct OwnOr {
    pub(super) own: CertificateDer<'static>,
    pub(super) others: Arc<dyn ClientCertVerifier>,
}

impl ClientCertVerifier for OwnOr {
    fn offer_client_auth(&self) -> bool {
        self.others.offer_client_auth()
    }

    fn client_auth_mandatory(&self) -> bool {
        self.others.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.others.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if *shown == self.own {
            return Ok(ClientCertVerified::assertion());
        }
        self.others.verify_client_cert(shown, intermediates, now)
    }

    check_signatures!();
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    super::provider().signature_verification_algorithms
}
