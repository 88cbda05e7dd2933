//! The arguments that every client command has.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::builder::{StringValueParser, TypedValueParser};
use ogive_tokio::tls::{TlsClient, Trust};
use ogive_tokio::{Admin, AdminConfig, Consumer, ConsumerConfig, Credentials, Producer, ProducerConfig, SocketOptions};

use crate::pem;

const HEADING: &str = "Access control and TLS";

/// The name servers, namespace, credentials and TLS settings of a client.
#[derive(clap::Args)]
pub(crate) struct ClientArgs {
    /// The name servers, as host:port;host:port
    #[arg(short = 'n', long = "namesrv", env = "NAMESRV_ADDR", default_value = "127.0.0.1:9876", value_name = "ADDRS")]
    #[arg(global = true)]
    pub(crate) name_servers: String,
    /// The namespace of every topic and group. Names are given and shown without it
    #[arg(long, global = true, env = "OGIVE_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// The account to sign requests as
    #[arg(long, global = true, env = "OGIVE_ACCESS_KEY", value_name = "KEY", help_heading = HEADING)]
    access_key: Option<String>,
    /// Its secret; prefer the variable, since other users can see a command line
    #[arg(long, global = true, env = "OGIVE_SECRET_KEY", value_name = "SECRET", help_heading = HEADING)]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    secret_key: Option<String>,
    /// The token of a temporary account
    #[arg(long, global = true, env = "OGIVE_SECURITY_TOKEN", value_name = "TOKEN", help_heading = HEADING)]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    security_token: Option<String>,

    /// Connect with TLS; each flag below implies it
    #[arg(long, global = true, env = "OGIVE_TLS", value_parser = tls_switch(), help_heading = HEADING)]
    tls: bool,
    /// The authorities of the servers' certificates, as PEM [default: the system's]
    #[arg(long, global = true, env = "OGIVE_TLS_CA", value_name = "FILE", help_heading = HEADING)]
    tls_ca: Option<PathBuf>,
    /// The name that every server's certificate must have [default: the address connected to]
    #[arg(long, global = true, env = "OGIVE_TLS_SERVER_NAME", value_name = "NAME", help_heading = HEADING)]
    tls_server_name: Option<String>,
    /// A certificate chain to show to servers, as PEM
    #[arg(long, global = true, env = "OGIVE_TLS_CERT", value_name = "FILE", help_heading = HEADING)]
    tls_cert: Option<PathBuf>,
    /// Its private key, if that is in another file
    #[arg(long, global = true, env = "OGIVE_TLS_KEY", value_name = "FILE", help_heading = HEADING)]
    tls_key: Option<PathBuf>,
    /// Verify no server, as Apache's test mode needs; anyone on the path can then read and change the traffic
    #[arg(long, global = true, help_heading = HEADING)]
    tls_dangerously_trust_any_server: bool,
}

impl ClientArgs {
    pub(crate) async fn producer(&self, mut config: ProducerConfig) -> Result<Producer> {
        if let Some(credentials) = self.credentials()? {
            config = config.credentials(credentials);
        }
        config = config.name_servers(&self.name_servers).namespace(self.namespace());
        Ok(Producer::builder(config).socket_options(self.sockets()?).start().await?)
    }

    pub(crate) async fn consumer(&self, mut config: ConsumerConfig) -> Result<Consumer> {
        if let Some(credentials) = self.credentials()? {
            config = config.credentials(credentials);
        }
        config = config.name_servers(&self.name_servers).namespace(self.namespace());
        Ok(Consumer::start_with(config, self.sockets()?).await?)
    }

    pub(crate) async fn admin(&self, mut config: AdminConfig) -> Result<Admin> {
        if let Some(credentials) = self.credentials()? {
            config = config.credentials(credentials);
        }
        Ok(Admin::start_with(config.namespace(self.namespace()), self.sockets()?).await?)
    }

    /// Empty if there is none.
    pub(crate) fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn credentials(&self) -> Result<Option<Credentials>> {
        // An empty value counts as unset, since that is how scripts often clear a variable.
        let given = [&self.access_key, &self.secret_key, &self.security_token];
        match given.map(|text| text.as_deref().filter(|text| !text.is_empty())) {
            [None, None, None] => Ok(None),
            [Some(access_key), Some(secret_key), token] => {
                Ok(Some(Credentials::new(access_key, secret_key).security_token(token.unwrap_or_default())))
            }
            _ => bail!("signing takes both --access-key (OGIVE_ACCESS_KEY) and --secret-key (OGIVE_SECRET_KEY)"),
        }
    }

    pub(crate) fn sockets(&self) -> Result<SocketOptions> {
        let identity = pem::identity(self.tls_cert.as_deref(), self.tls_key.as_deref())?;
        let trust = match &self.tls_ca {
            _ if self.tls_dangerously_trust_any_server => Trust::DangerouslyAnyServer,
            Some(path) => Trust::Roots(pem::roots(path)?),
            None if self.tls || identity.is_some() || self.tls_server_name.is_some() => Trust::System,
            None => return Ok(SocketOptions::default()),
        };
        let mut client = TlsClient::new(trust, identity)?;
        if let Some(name) = &self.tls_server_name {
            client = client.server_name(name)?;
        }
        Ok(SocketOptions::default().tls_client(client))
    }
}

/// Reads `OGIVE_TLS`, which may also hold the mode of a server in the same environment.
fn tls_switch() -> impl TypedValueParser<Value = bool> {
    const OFF: [&str; 8] = ["", "0", "f", "false", "n", "no", "off", "disabled"];
    StringValueParser::new().map(|text| !OFF.iter().any(|off| off.eq_ignore_ascii_case(&text)))
}

impl fmt::Debug for ClientArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientArgs").field("name_servers", &self.name_servers).finish_non_exhaustive()
    }
}
