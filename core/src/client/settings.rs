//! The settings that every kind of client has.

use alloc::string::String;
use core::net::IpAddr;
use core::time::Duration;

use super::Namespace;
use crate::message::name;
use crate::remoting::{CloseOnTimeout, Credentials, EndpointConfig};
use crate::route::{ConfigError, NameServerUrl, Rewrites, RouterConfig, Template};
use crate::wire::Encoding;

/// A client's configuration holds these as `client`, and gets their methods from the macros below.
///
/// For serde, the configuration flattens them. Its own `deny_unknown_fields` then covers these keys too.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub(crate) struct ClientSettings {
    pub(crate) name_servers: String,
    pub(crate) name_server_url: Option<String>,
    #[cfg_attr(feature = "serde", serde(rename = "rewrite_address"))]
    pub(crate) rewrites: Rewrites,
    #[cfg_attr(feature = "serde", serde(with = "fields::namespace"))]
    pub(crate) namespace: Namespace,
    pub(crate) instance_name: Option<String>,
    pub(crate) client_ip: Option<IpAddr>,
    pub(crate) unit_name: Option<String>,
    #[cfg_attr(feature = "serde", serde(with = "fields::EncodingName"))]
    pub(crate) encoding: Encoding,
    #[cfg_attr(feature = "serde", serde(skip_serializing, deserialize_with = "fields::credentials"))]
    pub(crate) credentials: Option<Credentials>,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(crate) route_interval: Duration,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(crate) master_check_interval: Duration,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(crate) heartbeat_interval: Duration,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(crate) request_timeout: Duration,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(crate) connect_timeout: Duration,
    #[cfg_attr(feature = "serde", serde(with = "fields::CloseOnTimeoutName"))]
    pub(crate) close_on_timeout: CloseOnTimeout,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            name_servers: String::new(),
            name_server_url: None,
            rewrites: Rewrites::default(),
            namespace: Namespace::default(),
            instance_name: None,
            client_ip: None,
            unit_name: None,
            encoding: Encoding::Json,
            credentials: None,
            route_interval: Duration::from_secs(30),
            master_check_interval: Duration::from_secs(1),
            heartbeat_interval: Duration::from_secs(30),
            request_timeout: Duration::from_secs(3),
            connect_timeout: Duration::from_secs(3),
            close_on_timeout: CloseOnTimeout::default(),
        }
    }
}

impl ClientSettings {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        self.url()?;
        ConfigError::unless(
            self.namespace.as_str().is_empty() || name::check_topic(self.namespace.as_str()).is_ok(),
            "namespace",
            "made of the characters of a topic's name",
        )?;
        for (setting, text) in [("instance_name", &self.instance_name), ("unit_name", &self.unit_name)] {
            let is_plain = |text: &String| (1..=255).contains(&text.len()) && !text.contains(char::is_control);
            ConfigError::unless(text.iter().all(is_plain), setting, "1 to 255 bytes without control characters")?;
        }
        for (setting, duration) in [
            ("route_interval", self.route_interval),
            ("master_check_interval", self.master_check_interval),
            ("heartbeat_interval", self.heartbeat_interval),
            ("request_timeout", self.request_timeout),
            ("connect_timeout", self.connect_timeout),
        ] {
            ConfigError::unless(!duration.is_zero(), setting, "more than zero")?;
        }
        self.rewrites.check()
    }

    pub(super) fn endpoint(&self) -> EndpointConfig {
        EndpointConfig {
            encoding: self.encoding,
            credentials: self.credentials.clone(),
            connect_timeout: self.connect_timeout,
            close_on_timeout: self.close_on_timeout,
            ..EndpointConfig::default()
        }
    }

    pub(crate) fn url(&self) -> Result<Option<NameServerUrl>, ConfigError> {
        self.name_server_url.as_deref().map(NameServerUrl::parse).transpose()
    }

    pub(super) fn router(&self, template: Option<Template>) -> RouterConfig {
        RouterConfig {
            name_servers: self.name_servers.clone(),
            rewrites: self.rewrites.clone(),
            template,
            interval: self.route_interval,
            master_check_interval: self.master_check_interval,
            timeout: self.request_timeout,
        }
    }
}

/// How serde reads and writes the settings whose types have no such form of their own.
#[cfg(feature = "serde")]
pub(crate) mod fields {
    use alloc::string::String;

    use serde::{Deserialize, Deserializer, Serialize, de};

    use crate::remoting::{CloseOnTimeout, Credentials};
    use crate::wire::Encoding;

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "Encoding", rename_all = "snake_case")]
    pub(crate) enum EncodingName {
        Json,
        Binary,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "CloseOnTimeout", rename_all = "snake_case")]
    pub(super) enum CloseOnTimeoutName {
        WhenSilent,
        Always,
    }

    pub(crate) fn credentials<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Credentials>, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Keys {
            access_key: String,
            secret_key: String,
            #[serde(default)]
            security_token: String,
        }

        // The format's own error would quote the value, which may be the secret.
        let rule = "`credentials` takes the strings `access_key`, `secret_key` and, if there is one, `security_token`";
        let keys = Option::<Keys>::deserialize(deserializer).map_err(|_| de::Error::custom(rule))?;
        Ok(keys.map(|keys| Credentials::new(&keys.access_key, &keys.secret_key).security_token(&keys.security_token)))
    }

    pub(crate) mod namespace {
        use alloc::string::String;

        use serde::{Deserialize, Deserializer, Serializer};

        use crate::client::Namespace;

        pub(crate) fn serialize<S: Serializer>(namespace: &Namespace, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_str(namespace.as_str())
        }

        pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Namespace, D::Error> {
            String::deserialize(deserializer).map(Namespace::new)
        }
    }
}

/// Writes the methods that every kind of client has. They set `self.client`, a [`ClientSettings`].
macro_rules! common_settings {
    () => {
        /// Sets the name servers, as `host:port;host:port`. A producer or consumer uses one for as long as it
        /// answers.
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
            self.client.rewrites.add(from, to);
            self
        }

        /// Puts `namespace%` before topics and groups on the wire. Results show them without it.
        pub fn namespace(mut self, namespace: impl Into<::alloc::string::String>) -> Self {
            self.client.namespace = $crate::client::Namespace::new(namespace.into());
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
pub(crate) use common_settings;

/// Writes the methods of [`common_settings`], and those of a client that is a member of a group.
macro_rules! member_settings {
    () => {
        $crate::client::common_settings!();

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

        /// Sets how often routes are asked for again. The default is 30 s.
        pub fn route_interval(mut self, interval: ::core::time::Duration) -> Self {
            self.client.route_interval = interval;
            self
        }

        /// Sets how often a name server is asked whether a broker that has slaves has a new master. That takes one
        /// lookup for each such broker at most, and none for other brokers. The default is 1 s.
        pub fn master_check_interval(mut self, interval: ::core::time::Duration) -> Self {
            self.client.master_check_interval = interval;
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
    };
}
pub(crate) use member_settings;
