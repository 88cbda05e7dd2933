//! TLS for `ogive serve` and `ogive namesrv`, from flags and from Apache's `tls.*` keys.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use ogive_tokio::tls::{ClientCertificates, Identity, TlsClient, TlsServer, Trust};

use crate::{broker_conf, pem};

/// Every key that [`ServerTls::set`] takes.
pub(crate) const KEYS: [&str; 17] = [
    "tls.client.authServer",
    "tls.client.certPath",
    "tls.client.keyPassword",
    "tls.client.keyPath",
    "tls.client.serverName",
    "tls.client.trustCertPath",
    "tls.config.file",
    "tls.enable",
    "tls.server.authClient",
    "tls.server.certPath",
    "tls.server.handshakeTimeoutMillis",
    "tls.server.keyPassword",
    "tls.server.keyPath",
    "tls.server.mode",
    "tls.server.need.client.auth",
    "tls.server.trustCertPath",
    "tls.test.mode.enable",
];

/// Each flag takes precedence over the key that its help names.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "TLS")]
pub(crate) struct ServerTls {
    /// Which connections to accept; without a certificate, a self-signed one is generated (tls.server.mode) [default: enforcing with
    /// --tls-cert, permissive with a certificate from a file of settings, otherwise disabled]
    #[arg(long = "tls", value_name = "MODE", ignore_case = true)]
    mode: Option<Mode>,
    /// The certificate chain, as PEM (tls.server.certPath)
    #[arg(long = "tls-cert", value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Its private key, if that is in another file (tls.server.keyPath)
    #[arg(long = "tls-key", value_name = "FILE")]
    key: Option<PathBuf>,
    /// The authorities of clients' certificates (tls.server.trustCertPath)
    #[arg(long = "tls-client-ca", value_name = "FILE")]
    client_roots: Option<PathBuf>,
    /// Whether clients need a certificate (tls.server.need.client.auth) [default: require with --tls-client-ca]
    #[arg(long = "tls-client-auth", value_name = "NEED", ignore_case = true)]
    client_auth: Option<ClientAuth>,
    /// Apache's tls.properties (tls.config.file)
    #[arg(long = "tls-config", value_name = "FILE")]
    file: Option<PathBuf>,

    #[arg(skip)]
    test_mode: bool,
    #[arg(skip)]
    handshake_timeout: Option<Duration>,
    #[arg(skip)]
    client_side: ClientSide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// Plain only
    Disabled,
    /// TLS and plain, on one port
    Permissive,
    /// TLS only
    Enforcing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum ClientAuth {
    None,
    Optional,
    Require,
}

/// How a broker connects to name servers in other processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ClientSide {
    enabled: Option<bool>,
    verify: Option<bool>,
    roots: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    server_name: Option<String>,
}

impl ServerTls {
    /// Whether the settings ask for plain connections only, and do not merely leave TLS out.
    pub(crate) fn is_switched_off(&self) -> bool {
        self.mode == Some(Mode::Disabled)
    }

    /// Merges the three sources. A flag wins over one of `keys`, which wins over `tls.properties`.
    pub(crate) fn merged_with(&self, keys: &[(String, String)]) -> Result<Self> {
        let mut base = Self::default();
        let named = keys.iter().rfind(|(key, _)| key.eq_ignore_ascii_case("tls.config.file"));
        let file = self.file.clone().or(named.map(|(_, path)| path.into()));
        let from_file = file.as_deref().map(broker_conf::read_pairs).transpose()?.unwrap_or_default();
        for (key, value) in from_file.iter().chain(keys) {
            base.set(key, value).with_context(|| key.clone())?;
        }
        Ok(Self {
            mode: self.mode.or(self.certificate.as_ref().map(|_| Mode::Enforcing)).or(base.mode),
            certificate: self.certificate.clone().or(base.certificate),
            key: self.key.clone().or(base.key.filter(|_| self.certificate.is_none())),
            client_roots: self.client_roots.clone().or(base.client_roots),
            client_auth: (self.client_auth)
                .or(self.client_roots.as_ref().map(|_| ClientAuth::Require))
                .or(base.client_auth),
            file,
            ..base
        })
    }

    /// The `tls.properties` that these settings were read from, if any.
    pub(crate) fn properties_file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The certificates, keys and authorities that these settings name.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let ClientSide { roots, certificate, key, .. } = &self.client_side;
        [&self.certificate, &self.key, &self.client_roots, roots, certificate, key]
            .into_iter()
            .filter_map(Option::as_deref)
    }

    /// Whether `new` differs only in what a running server can take: certificates, and how they are verified.
    pub(crate) fn can_renew_to(&self, new: &Self) -> bool {
        self.mode() == new.mode()
            && self.is_switched_off() == new.is_switched_off()
            && self.handshake_timeout == new.handshake_timeout
            && self.connects_with_tls() == new.connects_with_tls()
            && self.client_side.server_name == new.client_side.server_name
    }

    fn mode(&self) -> Mode {
        let has_certificate = self.certificate.is_some() || self.test_mode;
        self.mode.unwrap_or(if has_certificate { Mode::Permissive } else { Mode::Disabled })
    }

    /// Apache's broker, too, connects with TLS when it enforces it.
    fn connects_with_tls(&self) -> bool {
        self.client_side.enabled.unwrap_or(self.mode() == Mode::Enforcing)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let path = || broker_conf::parse_path(value);
        let word = || broker_conf::without_comment(key, value);
        let flag = || broker_conf::parse_bool(key, value);
        match &*key.to_ascii_lowercase() {
            "tls.server.mode" => self.mode = Some(choice(word())?),
            "tls.server.certpath" => self.certificate = path()?,
            "tls.server.keypath" => self.key = path()?,
            "tls.server.trustcertpath" => self.client_roots = path()?,
            "tls.server.need.client.auth" => self.client_auth = Some(choice(word())?),
            "tls.server.handshaketimeoutmillis" => {
                self.handshake_timeout = Some(Duration::from_millis(word().parse().context("expected milliseconds")?));
            }
            "tls.test.mode.enable" => self.test_mode = flag()?,
            "tls.enable" => self.client_side.enabled = Some(flag()?),
            "tls.client.authserver" => self.client_side.verify = Some(flag()?),
            "tls.client.trustcertpath" => self.client_side.roots = path()?,
            "tls.client.certpath" => self.client_side.certificate = path()?,
            "tls.client.keypath" => self.client_side.key = path()?,
            "tls.client.servername" => self.client_side.server_name = Some(value.into()),
            // These need no setting: a client's certificate is always verified, an encrypted key is refused when it is
            // read, and the caller has read the file.
            "tls.server.authclient" | "tls.server.keypassword" | "tls.client.keypassword" | "tls.config.file" => {}
            _ => bail!("there is no such TLS setting"),
        }
        Ok(())
    }

    /// The TLS for the connections that a server accepts, if that is on.
    pub(crate) fn server(&self) -> Result<Option<TlsServer>> {
        let mode = self.mode();
        let needs_certificates = self.client_auth == Some(ClientAuth::Require);
        if mode == Mode::Disabled {
            ensure!(!needs_certificates, "client certificates are required, but TLS is off: give --tls-cert");
            return Ok(None);
        }
        if mode == Mode::Permissive && needs_certificates {
            tracing::warn!("TLS is permissive, so a client without a certificate can still connect in plain");
        }
        let identity = match pem::identity(self.certificate.as_deref(), self.key.as_deref())? {
            Some(identity) => identity,
            None => {
                tracing::warn!("TLS has a made-up certificate, which no client can verify; give --tls-cert");
                let generated = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
                Identity::from_pem(generated.cert.pem().as_bytes(), generated.signing_key.serialize_pem().as_bytes())?
            }
        };
        let roots = || {
            let advice = "clients' certificates need authorities: give --tls-client-ca or tls.server.trustCertPath";
            pem::roots(self.client_roots.as_deref().context(advice)?)
        };
        let clients = match self.client_auth.unwrap_or(ClientAuth::None) {
            ClientAuth::None => ClientCertificates::Ignored,
            ClientAuth::Optional => ClientCertificates::Optional(roots()?),
            ClientAuth::Require => ClientCertificates::Required(roots()?),
        };
        let mut server = TlsServer::new(identity, clients)?;
        if let Some(timeout) = self.handshake_timeout {
            server = server.handshake_timeout(timeout);
        }
        Ok(Some(if mode == Mode::Permissive { server.also_plain() } else { server }))
    }

    /// The TLS to name servers in other processes, if that is on.
    pub(crate) fn client(&self) -> Result<Option<TlsClient>> {
        self.connects_with_tls().then(|| self.new_client()).transpose().context("TLS to the name servers")
    }

    /// The `tls.client.*` files default to those that the broker uses as a server.
    fn new_client(&self) -> Result<TlsClient> {
        let ClientSide { verify, roots, certificate, key, server_name, .. } = &self.client_side;
        let trust = if verify.unwrap_or(!self.test_mode) {
            match roots.as_ref().or(self.client_roots.as_ref()) {
                Some(path) => Trust::Roots(pem::roots(path)?),
                None => Trust::System,
            }
        } else {
            tracing::warn!("the name servers' certificates are not verified");
            Trust::DangerouslyAnyServer
        };
        let (certificate, key) =
            if certificate.is_some() { (certificate, key) } else { (&self.certificate, &self.key) };
        let mut client = TlsClient::new(trust, pem::identity(certificate.as_deref(), key.as_deref())?)?;
        if let Some(name) = server_name {
            client = client.server_name(name)?;
        }
        Ok(client)
    }
}

/// Whether `text` is a value of `--tls`.
pub(crate) fn is_mode(text: &str) -> bool {
    Mode::from_str(text, true).is_ok()
}

fn choice<T: ValueEnum>(value: &str) -> Result<T> {
    T::from_str(value, true).map_err(|_| {
        let names: Vec<_> = T::value_variants().iter().filter_map(T::to_possible_value).collect();
        anyhow!("expected one of {:?}", names.iter().map(|name| name.get_name()).collect::<Vec<_>>())
    })
}
