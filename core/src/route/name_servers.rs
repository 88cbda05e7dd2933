//! Where the list of name servers comes from: text, or a URL.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use core::time::Duration;

use super::ConfigError;

/// An HTTP URL whose first line is the list of name servers. The caller does the I/O: connect to
/// [`address`](Self::address), write [`request`](Self::request), read to the end, and
/// [`parse_response`](Self::parse_response).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameServerUrl {
    authority: String,
    path: String,
}

impl NameServerUrl {
    /// How often to fetch the list again.
    pub const INTERVAL: Duration = Duration::from_secs(120);
    /// How long one fetch may take.
    pub const TIMEOUT: Duration = Duration::from_secs(3);
    /// How much of a response to read at most.
    pub const MAX_RESPONSE_BYTES: usize = 64 * 1024;

    pub(crate) fn parse(url: &str) -> Result<Self, ConfigError> {
        let rest = url.trim().strip_prefix("http://").filter(|rest| rest.bytes().all(|byte| byte.is_ascii_graphic()));
        let (authority, path) = rest.map_or(("", ""), |rest| rest.split_once('/').unwrap_or((rest, "")));
        if authority.is_empty() {
            return Err(ConfigError::NameServerUrl { url: url.into(), reason: "it is not http://host/path".into() });
        }
        Ok(Self { authority: authority.into(), path: path.into() })
    }

    /// The `host:port` to connect to.
    pub fn address(&self) -> String {
        if split_address(&self.authority).is_some() { self.authority.clone() } else { format!("{}:80", self.authority) }
    }

    /// The request to write. It is HTTP/1.0, so the response is not chunked and ends with the connection.
    pub fn request(&self) -> String {
        format!("GET /{} HTTP/1.0\r\nHost: {}\r\n\r\n", self.path, self.authority)
    }

    /// The list of name servers in a whole response.
    pub fn parse_response(&self, response: &[u8]) -> Result<String, ConfigError> {
        let response = String::from_utf8_lossy(response);
        let (head, body) = response.split_once("\r\n\r\n").unwrap_or((&response, ""));
        let status = head.lines().next().unwrap_or_default();
        if status.split(' ').nth(1) != Some("200") {
            return Err(self.error(format_args!("it answered {status:?}")));
        }
        let list = body.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default();
        parse_list(list).map(|_| list.into()).map_err(|error| self.error(error))
    }

    /// The error for a fetch that failed for `reason`.
    pub fn error(&self, reason: impl Display) -> ConfigError {
        let url = format!("http://{}/{}", self.authority, self.path);
        ConfigError::NameServerUrl { url, reason: reason.to_string() }
    }
}

/// Reads `host:port;host:port` into a sorted list that is not empty.
pub(crate) fn parse_list(list: &str) -> Result<Vec<Arc<str>>, ConfigError> {
    let mut addresses = Vec::new();
    for entry in list.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
        // Cloud consoles hand addresses out with this prefix, and Java drops it too.
        let address = entry.strip_prefix("http://").unwrap_or(entry);
        split_address(address).ok_or_else(|| ConfigError::Address(entry.into()))?;
        addresses.push(address.into());
    }
    addresses.sort_unstable();
    addresses.dedup();
    if addresses.is_empty() { Err(ConfigError::NoNameServer) } else { Ok(addresses) }
}

/// The host and the port of `host:port`.
pub(crate) fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let is_host = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b',' | b'/'));
    Some((host, port.parse().ok()?)).filter(|_| is_host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_people_write_it() {
        let list = parse_list(" b:2 ;http://a:1;;[::1]:3;b:2;\r\n").unwrap();
        assert_eq!(list, ["[::1]:3", "a:1", "b:2"].map(Arc::from));
        assert_eq!(parse_list(" ; "), Err(ConfigError::NoNameServer));
        for entry in ["a", "a:", ":1", "a:70000", "a:1,b:2", "a:1 b:2"] {
            assert_eq!(parse_list(entry), Err(ConfigError::Address(entry.into())));
        }
    }

    #[test]
    fn a_url_gives_the_first_line_of_a_successful_response() {
        let url = NameServerUrl::parse("http://directory/rocketmq/nsaddr").unwrap();
        assert_eq!(url.address(), "directory:80");
        assert_eq!(url.request(), "GET /rocketmq/nsaddr HTTP/1.0\r\nHost: directory\r\n\r\n");
        let response = "HTTP/1.1 200 OK\r\nServer: x\r\n\r\n\u{feff}\na:1;b:2\r\nc:3\r\n";
        assert_eq!(url.parse_response(response.as_bytes()).unwrap(), "a:1;b:2");
        let error = url.parse_response(b"HTTP/1.1 404 Not Found\r\n\r\na:1").unwrap_err().to_string();
        assert!(error.contains("http://directory/rocketmq/nsaddr") && error.contains("404 Not Found"), "{error}");
        assert!(url.parse_response(b"HTTP/1.1 200 OK\r\n\r\n<html>").is_err());
    }

    #[test]
    fn a_url_cannot_add_lines_to_the_request() {
        for url in ["https://directory/", "directory", "http:///path", "http://directory/a\r\nX: y"] {
            assert!(NameServerUrl::parse(url).is_err(), "{url:?}");
        }
    }
}
