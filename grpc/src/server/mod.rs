//! gRPC over HTTP/2, on any runtime. This moves bytes for [`translate`](crate::translate), and decides nothing.

mod buffers;
mod calls;
mod connection;
mod context;
mod requests;
mod response;
mod status;
mod telemetry;
mod waits;

use std::fmt;
use std::marker::PhantomData;

use ogive_driver::Runtime;
use ogive_driver::grpc::{Connection, Service, Serving, Stream};
use ogive_driver::tls::{ClientCertificates, Identity, TlsServer};

/// Makes a server or a test cluster serve RocketMQ 5's gRPC clients.
///
/// The port has the same TLS as the broker's own. If that has none, the port takes plain connections, and TLS with a
/// certificate that is made at the start, because the Java, Go and C# SDKs use unverified TLS unless told not to.
pub struct Grpc<R> {
    makes_certificate: bool,
    runtime: PhantomData<fn() -> R>,
}

impl<R> Grpc<R> {
    /// The service, with a certificate of its own if the server has none.
    pub fn new() -> Self {
        Self { makes_certificate: true, runtime: PhantomData }
    }

    /// Takes only plain connections if the server has no TLS.
    #[must_use]
    pub fn without_own_certificate(self) -> Self {
        Self { makes_certificate: false, ..self }
    }
}

impl<R> Default for Grpc<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> fmt::Debug for Grpc<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grpc").field("makes_certificate", &self.makes_certificate).finish()
    }
}

impl<R: Runtime> Service for Grpc<R> {
    fn default_tls(&self) -> Option<TlsServer> {
        self.makes_certificate.then(|| {
            tracing::info!("gRPC also takes TLS, with a made-up certificate that no client can verify");
            // rcgen's default curve is P-384, which adds milliseconds to each start.
            let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("ring can make a key");
            let subject = rcgen::CertificateParams::new(["localhost".to_owned()]).expect("the name is ASCII");
            let certificate = subject.self_signed(&key).expect("ring can sign");
            let identity = Identity::from_pem(certificate.pem().as_bytes(), key.serialize_pem().as_bytes());
            let server = identity.and_then(|identity| TlsServer::new(identity, ClientCertificates::Ignored));
            server.expect("the certificate was just made").also_plain()
        })
    }

    fn serve(&self, stream: Box<dyn Stream>, broker: Connection) -> Serving {
        Box::pin(connection::serve::<R>(stream, broker))
    }
}
