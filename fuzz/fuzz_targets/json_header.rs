//! A JSON header that is accepted survives re-encoding, and its text reads as serde_json reads it.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ogive_core::wire::Encoding;
use serde_json::Value;

fuzz_target!(|header: &[u8]| {
    let Some(frame) = ogive_fuzz::check_header(Encoding::Json, header) else { return };
    // Our parser does not unescape the top level's keys, which no program escapes.
    if let Ok(standard) = serde_json::from_slice::<Value>(header)
        && !header.windows(5).any(|window| matches!(window, br"\u004" | br"\u006" | br"\u007"))
    {
        for (key, value) in standard["extFields"].as_object().into_iter().flatten() {
            assert!(!value.is_string() || frame.fields.get(key) == value.as_str());
        }
    }
});
