//! The settings that every kind of client has.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use super::name_servers::split_address;
use super::{ConfigError, NameServerUrl};
use crate::message::name;
use crate::remoting::{Credentials, EndpointConfig};
use crate::wire::Encoding;

/// A client's configuration holds these as `client`, and gets their methods from [`client_settings`].
#[derive(Clone, Debug)]
pub(crate) struct ClientSettings {
    pub(crate) name_servers: String,
    pub(crate) name_server_url: Option<String>,
    pub(crate) rewrites: Vec<(String, String)>,
    /// Empty for none.
    pub(crate) namespace: String,
    pub(crate) instance_name: Option<String>,
    pub(crate) client_ip: Option<IpAddr>,
    pub(crate) unit_name: Option<String>,
    pub(crate) encoding: Encoding,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) route_interval: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) connect_timeout: Duration,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            name_servers: String::new(),
            name_server_url: None,
            rewrites: Vec::new(),
            namespace: String::new(),
            instance_name: None,
            client_ip: None,
            unit_name: None,
            encoding: Encoding::Json,
            credentials: None,
            route_interval: Duration::from_secs(30),
            heartbeat_interval: Duration::from_secs(30),
            request_timeout: Duration::from_secs(3),
            connect_timeout: Duration::from_secs(3),
        }
    }
}

impl ClientSettings {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        self.url()?;
        ConfigError::unless(
            self.namespace.is_empty() || name::check_topic(&self.namespace).is_ok(),
            "namespace",
            "made of the characters of a topic's name",
        )?;
        for (setting, text) in [("instance_name", &self.instance_name), ("unit_name", &self.unit_name)] {
            let is_plain = |text: &String| (1..=255).contains(&text.len()) && !text.contains(char::is_control);
            ConfigError::unless(text.iter().all(is_plain), setting, "1 to 255 bytes without control characters")?;
        }
        for (setting, duration) in [
            ("route_interval", self.route_interval),
            ("heartbeat_interval", self.heartbeat_interval),
            ("request_timeout", self.request_timeout),
            ("connect_timeout", self.connect_timeout),
        ] {
            ConfigError::unless(!duration.is_zero(), setting, "more than zero")?;
        }
        let is_alike = |(from, to): &(String, String)| split_address(from).is_some() == split_address(to).is_some();
        ConfigError::unless(self.rewrites.iter().all(is_alike), "rewrite_address", "two hosts, or two host:port pairs")
    }

    pub(crate) fn endpoint(&self) -> EndpointConfig {
        EndpointConfig {
            encoding: self.encoding,
            credentials: self.credentials.clone(),
            connect_timeout: self.connect_timeout,
            ..EndpointConfig::default()
        }
    }

    pub(crate) fn url(&self) -> Result<Option<NameServerUrl>, ConfigError> {
        self.name_server_url.as_deref().map(NameServerUrl::parse).transpose()
    }

    /// The name by which brokers know this client. `random` tells it from others if it has no instance name.
    pub(crate) fn client_id(&self, ip: IpAddr, random: u64) -> String {
        let instance = self.instance_name.clone().unwrap_or_else(|| format!("ogive#{random:016x}"));
        match &self.unit_name {
            Some(unit) => format!("{ip}@{instance}@{unit}"),
            None => format!("{ip}@{instance}"),
        }
    }

    /// Where to reach the broker that advertises `address`. A rule for the whole address beats one for its host.
    pub(crate) fn rewrite<'a>(&'a self, address: &'a str) -> Cow<'a, str> {
        let rule = |wanted: &str| self.rewrites.iter().find(|(from, _)| from == wanted).map(|(_, to)| to.as_str());
        let by_host = || {
            let (host, port) = split_address(address)?;
            Some(format!("{}:{port}", rule(host)?).into())
        };
        rule(address).map(Cow::from).or_else(by_host).unwrap_or(address.into())
    }
}

/// Writes the methods that set `self.client`, a [`ClientSettings`].
macro_rules! client_settings {
    () => {
        /// Sets the name servers, as `host:port;host:port`. One is used for as long as it answers.
        pub fn name_servers(mut self, list: impl Into<::alloc::string::String>) -> Self {
            self.client.name_servers = list.into();
            self
        }

        /// Fetches the list of name servers from an `http://` URL at the start and every two minutes.
        pub fn name_server_url(mut self, url: impl Into<::alloc::string::String>) -> Self {
            self.client.name_server_url = Some(url.into());
            self
        }

        /// Reaches the broker that advertises `from` at `to` instead, as a broker in a container often needs. Both
        /// are `host:port`, or both are hosts, which keeps the port. Each call adds a rule.
        pub fn rewrite_address(mut self, from: &str, to: &str) -> Self {
            self.client.rewrites.push((from.trim().into(), to.trim().into()));
            self
        }

        /// Puts `namespace%` before topics and groups on the wire. Results show topics without it.
        pub fn namespace(mut self, namespace: impl Into<::alloc::string::String>) -> Self {
            self.client.namespace = namespace.into();
            self
        }

        /// Sets the part of the client id that follows the IP address. The default is random.
        pub fn instance_name(mut self, name: impl Into<::alloc::string::String>) -> Self {
            self.client.instance_name = Some(name.into());
            self
        }

        /// Sets the IP address in the client id and in unique keys. The default is the local IPv4 address of the
        /// first connection, and 127.0.0.1 until then.
        pub fn client_ip(mut self, ip: ::core::net::IpAddr) -> Self {
            self.client.client_ip = Some(ip);
            self
        }

        /// Appends the name of a unit to the client id.
        pub fn unit_name(mut self, name: impl Into<::alloc::string::String>) -> Self {
            self.client.unit_name = Some(name.into());
            self
        }

        /// Sets how request headers are written. The default is JSON; binary is smaller and faster.
        pub fn encoding(mut self, encoding: $crate::wire::Encoding) -> Self {
            self.client.encoding = encoding;
            self
        }

        /// Signs every request, for brokers with access control.
        pub fn credentials(mut self, credentials: $crate::remoting::Credentials) -> Self {
            self.client.credentials = Some(credentials);
            self
        }

        /// Sets how often routes are asked for again. The default is 30 s.
        pub fn route_interval(mut self, interval: ::core::time::Duration) -> Self {
            self.client.route_interval = interval;
            self
        }

        /// Sets how often each broker gets a heartbeat. The default is 30 s; brokers forget a client after 120 s.
        pub fn heartbeat_interval(mut self, interval: ::core::time::Duration) -> Self {
            self.client.heartbeat_interval = interval;
            self
        }

        /// Sets how long a route lookup, a heartbeat or another small request may take. The default is 3 s.
        pub fn request_timeout(mut self, timeout: ::core::time::Duration) -> Self {
            self.client.request_timeout = timeout;
            self
        }

        /// Sets how long opening a connection may take. The default is 3 s.
        pub fn connect_timeout(mut self, timeout: ::core::time::Duration) -> Self {
            self.client.connect_timeout = timeout;
            self
        }

        /// The URL from which the caller must fetch the list of name servers, if one is set.
        pub fn url_to_fetch(&self) -> Result<Option<$crate::route::NameServerUrl>, $crate::route::ConfigError> {
            self.client.url()
        }
    };
}
pub(crate) use client_settings;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_for_an_address_beats_one_for_its_host() {
        let rewrites = [("172.17.0.2", "localhost"), ("172.17.0.2:10911", "127.0.0.1:20911")];
        let rewrites = rewrites.map(|(from, to)| (from.into(), to.into())).into();
        let settings = ClientSettings { rewrites, ..ClientSettings::default() };
        assert_eq!(settings.rewrite("172.17.0.2:10911"), "127.0.0.1:20911");
        assert_eq!(settings.rewrite("172.17.0.2:10921"), "localhost:10921");
        assert_eq!(settings.rewrite("172.17.0.22:10911"), "172.17.0.22:10911");
    }
}
