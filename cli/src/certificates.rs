//! The TLS that a server runs with, and its renewal.

use std::{fs, mem};

use anyhow::Result;
use ogive_tokio::SocketOptions;
use ogive_tokio::tls::{TlsClient, TlsServer};

use crate::broker_conf;
use crate::server_tls::ServerTls;

pub(crate) struct Certificates {
    settings: ServerTls,
    has_remote_name_servers: bool,
    server: Option<TlsServer>,
    client: Option<TlsClient>,
    /// What the files held when they were last parsed, in success or not.
    tried: Contents,
    /// What they held at the last look.
    latest: Contents,
}

/// The bytes of each file, or `None` if it cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

impl Certificates {
    /// Reads the files that `settings` name. A broker with remote name servers also gets the TLS to connect to those.
    pub(crate) fn load(settings: ServerTls, has_remote_name_servers: bool) -> Result<Self> {
        // This comes first, so that a change between the two reads is seen at the next look.
        let contents = read(&settings);
        let server = settings.server()?;
        let client = if has_remote_name_servers { settings.client()? } else { None };
        Ok(Self { settings, has_remote_name_servers, server, client, tried: contents.clone(), latest: contents })
    }

    /// Sockets that every later renewal reaches.
    pub(crate) fn sockets(&self) -> SocketOptions {
        let mut sockets = SocketOptions::default();
        if let Some(server) = &self.server {
            sockets = sockets.tls_server(server.clone());
        }
        if let Some(client) = &self.client {
            sockets = sockets.tls_client(client.clone());
        }
        sockets
    }

    /// Fails if these come from a `tls.properties` that has lost its content, and with it any demand for clients'
    /// certificates.
    pub(crate) fn check_can_reload(&self) -> Result<()> {
        self.settings.properties_file().map_or(Ok(()), broker_conf::check_can_reload)
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.latest.is_empty()
    }

    /// Looks at the files, and renews once two looks in a row have found the same change. A certificate and its key are
    /// not written at the same moment.
    pub(crate) fn renew_if_changed(&mut self) {
        let previous = mem::replace(&mut self.latest, read(&self.settings));
        if previous != self.latest || previous == self.tried {
            return;
        }
        match Self::load(self.settings.clone(), self.has_remote_name_servers) {
            Ok(new) => self.renew(new),
            Err(error) => {
                tracing::error!(reason = ?format!("{error:#}"), "keeping the old certificates");
                self.tried = previous;
            }
        }
    }

    /// Has new connections use the certificates of `new`, and watches its files from now on.
    pub(crate) fn renew(&mut self, new: Self) {
        if !self.settings.can_renew_to(&new.settings) {
            return tracing::warn!("the TLS settings have changed in a way that needs a restart; keeping the old ones");
        }
        // TLS is off then, or has a made-up certificate.
        if self.settings == new.settings && !self.has_files() {
            return;
        }
        if let Some((server, new)) = self.server.as_ref().zip(new.server.as_ref()) {
            server.renew(new);
        }
        if let Some((client, new)) = self.client.as_ref().zip(new.client.as_ref()) {
            client.renew(new);
        }
        self.settings = new.settings;
        self.tried = new.tried;
        self.latest = new.latest;
        tracing::info!("reloaded the certificates");
    }
}

/// A pipe, as from `<(command)`, is left alone: it can be read only once.
fn read(settings: &ServerTls) -> Contents {
    settings.files().map(|path| path.is_file().then(|| fs::read(path).ok())?).collect()
}
