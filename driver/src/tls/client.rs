//! TLS for the side that connects.

use std::io;
use std::sync::Arc;

use futures_io::{AsyncRead, AsyncWrite};
use futures_rustls::TlsConnector;
use futures_rustls::client::TlsStream;
use futures_rustls::pki_types::{CertificateDer, ServerName};
use futures_rustls::rustls::client::WantsClientCert;
use futures_rustls::rustls::{ClientConfig, ConfigBuilder, WantsVerifier};

use super::renewable::Renewable;
use super::verify::{AnyServer, Pinned};
use super::{Identity, Roots, TlsError, explain_handshake, handshake_failed, provider};

/// How a client sets up TLS. The handshake counts towards its connect timeout.
#[derive(Clone, Debug)]
pub struct TlsClient {
    config: Renewable<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

/// Which servers a client accepts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Trust {
    /// Those with a certificate for the address connected to, from an authority that the operating system trusts.
    #[default]
    System,
    /// The same, from one of these authorities.
    Roots(Roots),
    /// Any server at all, so that anyone on the path can read and change the traffic. It is meant for Apache's test
    /// mode, in which a server makes up its own certificate. It also accepts one of X.509 version 1.
    DangerouslyAnyServer,
}

impl TlsClient {
    /// A client that accepts servers by `trust`, and shows `identity` to one that asks for a certificate.
    pub fn new(trust: Trust, identity: Option<Identity>) -> Result<Self, TlsError> {
        let builder = match trust {
            Trust::System => builder().with_root_certificates(Roots::system()?.0),
            Trust::Roots(roots) => builder().with_root_certificates(roots.0),
            Trust::DangerouslyAnyServer => builder().dangerous().with_custom_certificate_verifier(Arc::new(AnyServer)),
        };
        Self::build(builder, identity)
    }

    /// A client that accepts only the server with this very certificate.
    pub(super) fn pinned(server: CertificateDer<'static>, identity: Identity) -> Result<Self, TlsError> {
        Self::build(builder().dangerous().with_custom_certificate_verifier(Arc::new(Pinned(server))), Some(identity))
    }

    fn build(
        builder: ConfigBuilder<ClientConfig, WantsClientCert>,
        identity: Option<Identity>,
    ) -> Result<Self, TlsError> {
        let config = match identity {
            Some(Identity { chain, key }) => builder.with_client_auth_cert(chain, key).map_err(TlsError::identity)?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self { config: Renewable::new(config), server_name: None })
    }

    /// Expects every server's certificate to be for `name`, not for the address connected to. Routes usually hold
    /// IP addresses, which certificates usually do not.
    pub fn server_name(self, name: &str) -> Result<Self, TlsError> {
        let name = ServerName::try_from(name.to_owned()).map_err(TlsError::about("the server name"))?;
        Ok(Self { server_name: Some(name), ..self })
    }

    /// Gives this client and all its clones the trust and the identity of `new`, for the connections that they open from
    /// now on. The server name stays.
    pub fn renew(&self, new: &Self) {
        self.config.renew(&new.config);
    }

    pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &str,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = self.server_name.clone().map_or_else(|| host.to_owned().try_into(), Ok).map_err(handshake_failed)?;
        TlsConnector::from(self.config.current()).connect(name, stream).await.map_err(explain_handshake)
    }
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.expect("ring supports the default versions")
}
