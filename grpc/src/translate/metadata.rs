//! The headers that come with every request: who sends it, and how long it may take.

use std::fmt;
use std::time::Duration;

use ogive_core::broker::call::Client;
use ogive_core::wire::Language;

use super::status::{Failed, code, failure};

const KEYS: [&str; 5] = ["x-mq-client-id", "x-mq-language", "x-mq-date-time", "authorization", "grpc-timeout"];
const SIGNATURE_SCHEME: &str = "MQv2-HMAC-SHA1 ";
const SHA1_BYTES: usize = 20;

/// The headers of a request. `Debug` shows no signature.
pub struct Metadata<'a> {
    client_id: &'a str,
    language: Language,
    /// All that a client signs.
    date_time: &'a str,
    signature: Option<Signature<'a>>,
    timeout: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq)]
struct Signature<'a> {
    access_key: &'a str,
    digest: [u8; SHA1_BYTES],
}

impl<'a> Metadata<'a> {
    /// Reads them through `header`, which gives the value of a key in lower case.
    pub fn read(header: impl Fn(&'static str) -> Option<&'a str>) -> Self {
        Self::find(KEYS.into_iter().filter_map(|key| Some((key.as_bytes(), header(key)?.as_bytes()))))
    }

    /// Finds them among all of a request's `headers`, in one pass. The first value of a key counts.
    pub(crate) fn find(headers: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut values = [None; KEYS.len()];
        for (key, value) in headers {
            if let Some(index) = KEYS.iter().position(|wanted| wanted.as_bytes() == key) {
                values[index].get_or_insert(value);
            }
        }
        let [client_id, language, date_time, signature, timeout] = values.map(|value| str::from_utf8(value?).ok());
        Self {
            client_id: client_id.unwrap_or_default(),
            language: language.and_then(Language::from_name).unwrap_or(Language::OTHER),
            date_time: date_time.unwrap_or_default(),
            signature: signature.and_then(Signature::parse),
            timeout,
        }
    }

    /// The sender, as the broker's calls want it.
    pub fn client(&self) -> Client<'_> {
        let client = Client::new(self.client_id).language(self.language);
        match &self.signature {
            Some(Signature { access_key, digest }) => client.signature(access_key, self.date_time.as_bytes(), digest),
            None => client,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Failed> {
        if self.client_id.trim().is_empty() {
            return Err(failure(code::CLIENT_ID_REQUIRED, "the request has no x-mq-client-id"));
        }
        Ok(())
    }

    /// How long the client waits for the response.
    pub(super) fn timeout(&self) -> Option<Duration> {
        let (count, unit) = self.timeout?.split_at_checked(self.timeout?.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        Some(unit * count.parse::<u32>().ok()?)
    }
}

impl fmt::Debug for Metadata<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metadata").field("client_id", &self.client_id).finish_non_exhaustive()
    }
}

impl<'a> Signature<'a> {
    /// Reads `MQv2-HMAC-SHA1 Credential=KEY, SignedHeaders=x-mq-date-time, Signature=HEX`.
    fn parse(header: &'a str) -> Option<Self> {
        let parts = header.strip_prefix(SIGNATURE_SCHEME)?;
        let part = |name| parts.split(',').find_map(|part| part.trim().strip_prefix(name));
        // The Go SDK writes a region and a service after the key. Python's signs with an empty key if it has none.
        let access_key = part("Credential=")?.split('/').next().filter(|key| !key.is_empty())?;
        let hex = part("Signature=").filter(|hex| hex.len() == 2 * SHA1_BYTES)?;
        let mut digest = [0; SHA1_BYTES];
        for (index, byte) in digest.iter_mut().enumerate() {
            *byte = u8::from_str_radix(hex.get(2 * index..2 * index + 2)?, 16).ok()?;
        }
        Some(Self { access_key, digest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_read_as_each_sdk_writes_it() {
        let read = |key: &str, hex: String| {
            let header = format!("MQv2-HMAC-SHA1 Credential={key}, SignedHeaders=x-mq-date-time, Signature={hex}");
            Signature::parse(&header).map(|signature| (signature.access_key.to_owned(), signature.digest))
        };
        let expected = Some(("shop".to_owned(), [0xAB; 20]));
        assert_eq!(read("shop", "AB".repeat(20)), expected);
        assert_eq!(read("shop//Rocketmq", "ab".repeat(20)), expected);
        assert_eq!(
            [read("", "ab".repeat(20)), read("shop", "ab".repeat(19)), read("shop", "é".repeat(20))],
            [None, None, None]
        );
    }

    #[test]
    fn a_timeout_is_read_in_its_unit() {
        let read = |text: &'static str| Metadata::read(|key| (key == "grpc-timeout").then_some(text)).timeout();
        assert_eq!(["3S", "3000m", "3000000u"].map(read), [Some(Duration::from_secs(3)); 3]);
        assert_eq!(read("8760H"), Some(Duration::from_secs(8760 * 3600)));
        assert_eq!(["", "S", "3", "-3S", "3é"].map(read), [None; 5]);
    }
}
