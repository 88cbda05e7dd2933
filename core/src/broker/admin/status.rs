//! The broker's settings and documents.

use alloc::string::String;
use alloc::vec::Vec;

use super::Administer;
use crate::broker::catalog::Document;
use crate::wire::settings_text;

/// Settings that this broker does not have, and without which `mqadmin exportConfigs` of 4.9 fails. Each has the value
/// that says how the broker behaves. TLS lies below the machine, which cannot tell whether it is on.
const EXPECTED_BY_TOOLS: [(&str, &str); 2] = [("filterServerNums", "0"), ("useTLS", "")];

impl Administer<'_> {
    /// A document as it would be saved now.
    pub(crate) fn document(&self, document: Document) -> Vec<u8> {
        self.catalog.render(document)
    }

    /// The settings, in the syntax of a Java properties file.
    pub(crate) fn settings(&self) -> String {
        let mut pairs = self.env.config.to_pairs();
        pairs.extend(EXPECTED_BY_TOOLS.map(|(key, value)| (key, value.into())));
        pairs.sort_unstable();
        settings_text::write(pairs.iter().map(|(key, value)| (*key, value.as_str())))
    }
}
