//! An administration client's settings.

use alloc::string::String;
use core::time::Duration;

use crate::client::{ClientSettings, common_settings};

/// An administration client's settings.
///
/// With the feature `serde`, the keys are named as the methods are. A missing key takes its default, and an unknown one
/// is an error. Durations are text such as `"500ms"`. Credentials are read but never written.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(from = "keys::Keys", into = "keys::Keys"))]
#[must_use]
pub struct AdminConfig {
    pub(super) client: ClientSettings,
}

impl AdminConfig {
    /// Takes the name servers as `host:port;host:port`. A question goes to all of them, and the first success counts.
    pub fn new(name_servers: impl Into<String>) -> Self {
        // A broker answers a change only after it has told its name servers.
        let request_timeout = Duration::from_secs(10);
        Self { client: ClientSettings { name_servers: name_servers.into(), request_timeout, ..Default::default() } }
    }

    common_settings!();

    /// Sets how long each request may take, 10 s by default. That includes the time to connect.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.client.request_timeout = timeout;
        self
    }
}

#[cfg(feature = "serde")]
mod keys {
    use alloc::string::String;
    use core::time::Duration;

    use serde::{Deserialize, Serialize};

    use super::AdminConfig;
    use crate::client::{ClientSettings, Namespace, fields};
    use crate::remoting::Credentials;
    use crate::route::Rewrites;
    use crate::time::duration_text;
    use crate::wire::Encoding;

    /// [`ClientSettings`] is not flattened here: it has keys that only a member of a group uses, and other defaults.
    #[derive(Serialize, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    pub(super) struct Keys {
        name_servers: String,
        name_server_url: Option<String>,
        #[serde(rename = "rewrite_address")]
        rewrites: Rewrites,
        #[serde(with = "fields::namespace")]
        namespace: Namespace,
        #[serde(with = "fields::EncodingName")]
        encoding: Encoding,
        #[serde(skip_serializing, deserialize_with = "fields::credentials")]
        credentials: Option<Credentials>,
        #[serde(with = "duration_text")]
        request_timeout: Duration,
        #[serde(with = "duration_text")]
        connect_timeout: Duration,
    }

    impl Default for Keys {
        fn default() -> Self {
            AdminConfig::new("").into()
        }
    }

    impl From<AdminConfig> for Keys {
        fn from(AdminConfig { client }: AdminConfig) -> Self {
            Self {
                name_servers: client.name_servers,
                name_server_url: client.name_server_url,
                rewrites: client.rewrites,
                namespace: client.namespace,
                encoding: client.encoding,
                credentials: client.credentials,
                request_timeout: client.request_timeout,
                connect_timeout: client.connect_timeout,
            }
        }
    }

    impl From<Keys> for AdminConfig {
        fn from(keys: Keys) -> Self {
            let client = ClientSettings {
                name_servers: keys.name_servers,
                name_server_url: keys.name_server_url,
                rewrites: keys.rewrites,
                namespace: keys.namespace,
                encoding: keys.encoding,
                credentials: keys.credentials,
                request_timeout: keys.request_timeout,
                connect_timeout: keys.connect_timeout,
                ..ClientSettings::default()
            };
            Self { client }
        }
    }
}
