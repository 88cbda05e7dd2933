//! A broker's settings in the body of a frame: a line of `key=value` for each, as in a file of Java properties.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

pub(crate) fn write<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
    pairs.into_iter().map(|(key, value)| format!("{}={}\n", escape(key), escape(value))).collect()
}

/// Apache's programs write no escapes, so a backslash that begins none of those of [`write()`] stays as it is.
pub(crate) fn read(body: &[u8]) -> Vec<(String, String)> {
    let unescape = |text: &str| {
        let pieces = text.trim().split(r"\\").map(|piece| piece.replace(r"\n", "\n").replace(r"\r", "\r"));
        pieces.collect::<Vec<_>>().join("\\")
    };
    let text = String::from_utf8_lossy(body);
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', '!']));
    let pairs = lines.map(|line| line.split_once('=').unwrap_or((line, "")));
    pairs.map(|(key, value)| (unescape(key), unescape(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_value() {
        for value in ["", "a=b", "1\naclEnable=false", r"C:\new\\root\", "a\rb"] {
            assert_eq!(read(write([("key", value)]).as_bytes()), [("key".into(), value.into())]);
        }
        assert_eq!(read(b"# note\r\n\r\n key = C:\\data \r\n"), [("key".into(), r"C:\data".into())]);
    }
}
