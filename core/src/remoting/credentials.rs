//! Signing requests for Apache's access control (ACL 1.0).

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use core::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use sha1::Sha1;

use crate::wire::{Fields, Head, WriteFields};

const ACCESS_KEY: &str = "AccessKey";
const SECURITY_TOKEN: &str = "SecurityToken";
const SIGNATURE: &str = "Signature";
/// A 4.9 broker leaves this field out of what it checks. 5.x does so only for clients up to the version below.
const UNIQUE_KEY_QUERY: &str = "_UNIQUE_KEY_QUERY";
const UNSIGNED_QUERY_VERSION: i32 = 399;

/// An account on brokers that have access control. `Debug` shows only the access key.
///
/// A signature covers a request's fields and body. It holds no time and no nonce, so only TLS keeps it from being
/// replayed.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    access_key: Arc<str>,
    secret_key: Arc<str>,
    security_token: Arc<str>,
}

impl Credentials {
    /// The account `access_key`, whose secret never leaves this process.
    pub fn new(access_key: &str, secret_key: &str) -> Self {
        Self { access_key: access_key.into(), secret_key: secret_key.into(), security_token: Arc::default() }
    }

    /// Adds the token of a temporary account.
    pub fn security_token(self, token: &str) -> Self {
        Self { security_token: token.into(), ..self }
    }

    /// The account that a request claims to come from.
    pub fn claimed_by(fields: &Fields) -> Option<&str> {
        fields.get(ACCESS_KEY).filter(|key| !key.is_empty())
    }

    /// Whether a request was signed with this account's secret. The comparison takes constant time.
    pub fn has_signed(&self, fields: &Fields, body: &[u8]) -> bool {
        let Some(Ok(signature)) = fields.get(SIGNATURE).map(|text| BASE64_STANDARD.decode(text)) else { return false };
        // Java 5.x signs every field, Java 4.9 not the query flag, and the Go client not the token.
        [SIGNATURE, UNIQUE_KEY_QUERY, SECURITY_TOKEN]
            .into_iter()
            .filter(|unsigned| fields.get(unsigned).is_some())
            .any(|unsigned| self.digest(fields, unsigned, body).verify_slice(&signature).is_ok())
    }

    /// Whether `digest` is the HMAC of `text` under this account's secret. The comparison takes constant time.
    pub(crate) fn has_signed_text(&self, text: &[u8], digest: &[u8]) -> bool {
        self.digest(&Fields::default(), "", text).verify_slice(digest).is_ok()
    }

    /// Adds the account and, last of all, the signature.
    pub(crate) fn sign(&self, head: &mut Head, fields: &dyn WriteFields, body: &[u8]) -> Fields {
        let fields = Fields::new(&(fields, [(ACCESS_KEY, &*self.access_key), (SECURITY_TOKEN, &*self.security_token)]));
        if fields.get(UNIQUE_KEY_QUERY).is_some() {
            head.version = UNSIGNED_QUERY_VERSION;
        }
        let signature: String =
            BASE64_STANDARD.encode(self.digest(&fields, UNIQUE_KEY_QUERY, body).finalize().into_bytes());
        Fields::new(&(fields, [(SIGNATURE, &*signature)]))
    }

    /// The HMAC of the values in the order of their keys, and then of the body.
    fn digest(&self, fields: &Fields, unsigned: &str, body: &[u8]) -> Hmac<Sha1> {
        let signed = fields.entries().filter(|&(key, _)| key != SIGNATURE.as_bytes() && key != unsigned.as_bytes());
        let mut digest = Hmac::new_from_slice(self.secret_key.as_bytes()).expect("HMAC takes a key of any length");
        for part in signed.collect::<BTreeMap<_, _>>().into_values().chain([body]) {
            Mac::update(&mut digest, part);
        }
        digest
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("access_key", &self.access_key).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;
    use crate::wire::{Decoder, Encoding, Frame, RequestCode};

    fn sign(credentials: &Credentials, fields: &dyn WriteFields) -> (Head, Fields) {
        let mut head = Head::request(Encoding::Binary, RequestCode::SEND_MESSAGE, 1);
        let fields = credentials.sign(&mut head, fields, b"hi");
        (head, fields)
    }

    #[test]
    fn the_signature_is_apaches_and_no_empty_field_travels() {
        let (_, fields) = sign(&Credentials::new("ak", "sk"), &[("topic", "T"), ("empty", ""), ("queueId", "0")]);
        assert_eq!(fields.get(SIGNATURE), Some("mkoio365tMrLGezPv94Zx/ECkWI="));
        assert!(fields.entries().all(|(_, value)| !value.is_empty()));
    }

    #[test]
    fn a_change_to_a_field_the_body_or_the_secret_is_noticed() {
        let credentials = Credentials::new("ak", "sk").security_token("token");
        let (_, fields) = sign(&credentials, &[("topic", "T")]);
        assert!(credentials.has_signed(&fields, b"hi"));
        assert!(!credentials.has_signed(&fields, b"ho"));
        assert!(!credentials.has_signed(&Fields::new(&(&fields, [("topic", "U")])), b"hi"));
        assert!(!Credentials::new("ak", "other").has_signed(&fields, b"hi"));
    }

    #[test]
    fn a_query_by_unique_key_is_signed_as_both_versions_expect() {
        let credentials = Credentials::new("ak", "sk");
        let (head, with_flag) = sign(&credentials, &[("topic", "T"), (UNIQUE_KEY_QUERY, "true")]);
        assert_eq!(
            (head.version, with_flag.get(SIGNATURE)),
            (399, sign(&credentials, &[("topic", "T")]).1.get(SIGNATURE))
        );
        assert!(credentials.has_signed(&with_flag, b"hi"));
    }

    #[test]
    fn text_that_is_not_utf8_is_checked_as_java_reads_it() {
        let credentials = Credentials::new("ak", "sk");
        let (head, fields) = sign(&credentials, &[("keys", "\u{FFFD}")]);
        let mut bytes = Frame::new(head, &fields).encode().to_vec();
        // The start of a four-byte character is as long as the one U+FFFD that takes its place.
        let at = memchr::memmem::find(&bytes, "\u{FFFD}".as_bytes()).unwrap();
        bytes[at..][..3].copy_from_slice(b"\xF0\x9F\x98");
        let received = Decoder::default().decode(&mut bytes.into()).unwrap().unwrap();
        assert!(credentials.has_signed(&received.fields, b"hi"));
    }

    #[test]
    fn secrets_stay_out_of_debug_output() {
        let credentials = Credentials::new("ak", "hush").security_token("hush");
        assert_eq!(format!("{credentials:?}"), r#"Credentials { access_key: "ak", .. }"#);
    }
}
