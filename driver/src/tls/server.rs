//! TLS for the side that accepts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::AsyncReadExt;
use futures_lite::future::or;
use futures_rustls::TlsAcceptor;
use futures_rustls::rustls::ServerConfig;
use futures_rustls::rustls::server::WebPkiClientVerifier;
use futures_rustls::server::TlsStream;

use super::renewable::Renewable;
use super::verify::OwnOr;
use super::{Identity, Roots, TlsClient, TlsError, explain_handshake, handshake_failed, provider};
use crate::Runtime;

/// The first byte of a TLS handshake. No frame starts with it, as its length would be at least 369 MB.
const HANDSHAKE: u8 = 0x16;

/// How a server sets up TLS. It refuses plain connections unless [told otherwise](Self::also_plain).
#[derive(Clone, Debug)]
pub struct TlsServer {
    config: Renewable<ServerConfig>,
    /// How a broker connects to the name server in its own process. It trusts exactly this server's certificate, so it
    /// works whatever name and authority that has.
    pub(crate) own_client: TlsClient,
    requires_certificates: bool,
    also_plain: bool,
    handshake_timeout: Duration,
}

/// Whether a server asks clients for a certificate.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum ClientCertificates {
    /// It does not.
    #[default]
    Ignored,
    /// A client may go without, but one that it shows must come from these authorities.
    Optional(Roots),
    /// Every TLS client must show one from these authorities.
    Required(Roots),
}

pub(crate) enum Accepted<S> {
    Tls(Box<TlsStream<S>>),
    Plain { first_byte: u8, stream: S },
}

impl TlsServer {
    /// A server that shows `identity`.
    pub fn new(identity: Identity, clients: ClientCertificates) -> Result<Self, TlsError> {
        let verifier = |roots: Roots| WebPkiClientVerifier::builder_with_provider(roots.0, provider());
        let verifier = match clients {
            ClientCertificates::Ignored => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientCertificates::Optional(roots) => verifier(roots).allow_unauthenticated().build(),
            ClientCertificates::Required(roots) => verifier(roots).build(),
        };
        let others = verifier.map_err(TlsError::about("the clients' root certificates"))?;
        let requires_certificates = others.client_auth_mandatory();
        let own = identity.chain[0].clone();
        let own_client = TlsClient::pinned(own.clone(), identity.clone())?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_client_cert_verifier(Arc::new(OwnOr { own, others }))
            .with_single_cert(identity.chain, identity.key)
            .map_err(TlsError::identity)?;
        Ok(Self {
            config: Renewable::new(config),
            own_client,
            requires_certificates,
            also_plain: false,
            handshake_timeout: Duration::from_secs(10),
        })
    }

    /// Serves plain connections on the same port too, as Apache's `permissive` mode does. Those show no certificate.
    pub fn also_plain(self) -> Self {
        Self { also_plain: true, ..self }
    }

    /// How long a client has to finish the handshake. 10 s by default.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }

    /// Gives this server and all its clones the identity of `new` and its rule for clients' certificates, for the
    /// connections that they accept from now on. Open connections and the other settings stay.
    pub fn renew(&self, new: &Self) {
        self.config.renew(&new.config);
        self.own_client.renew(&new.own_client);
    }

    pub(crate) fn verifies_every_client(&self) -> bool {
        self.requires_certificates && !self.also_plain
    }

    /// `protocol` is the one to confirm by ALPN, if any.
    pub(crate) async fn accept<R: Runtime>(
        &self,
        mut stream: R::Stream,
        protocol: Option<&[u8]>,
    ) -> io::Result<Accepted<R::Stream>> {
        // A plain client may connect long before it has a request, so only the idle timeout limits this wait.
        let mut first = [0];
        if self.also_plain {
            stream.read_exact(&mut first).await?;
            if first != [HANDSHAKE] {
                return Ok(Accepted::Plain { first_byte: first[0], stream });
            }
        }
        let handshake = async {
            if !self.also_plain {
                stream.read_exact(&mut first).await?;
            }
            if first != [HANDSHAKE] {
                return Err(io::Error::other("the client does not use TLS, which this server enforces"));
            }
            let mut config = self.config.current();
            if let Some(protocol) = protocol {
                Arc::make_mut(&mut config).alpn_protocols = vec![protocol.into()];
            }
            // rustls must get the byte that was read above. Its buffer is empty, so that cannot fail.
            TlsAcceptor::from(config)
                .accept_with(stream, |session| drop(session.read_tls(&mut &first[..])))
                .await
                .map_err(explain_handshake)
        };
        let too_slow = async {
            R::sleep(self.handshake_timeout).await;
            Err(handshake_failed(format_args!("it took over the limit of {:?}", self.handshake_timeout)))
        };
        or(handshake, too_slow).await.map(|stream| Accepted::Tls(stream.into()))
    }
}
