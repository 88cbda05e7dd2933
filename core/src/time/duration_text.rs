//! A `Duration` in settings, as text such as `500ms` or `1m 30s`. Use it with `#[serde(with = "...")]`.

use alloc::format;
use alloc::string::String;
use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const SECOND: u128 = 1_000_000_000;
/// Each unit with its nanoseconds, from the longest.
const UNITS: [(&str, u128); 7] = [
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

pub(crate) fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&write(*duration))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    deserializer.deserialize_str(TextVisitor)
}

/// The same for a duration inside an `Option`, a tuple or a list.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct DurationText(#[serde(with = "self")] pub(crate) Duration);

struct TextVisitor;

impl de::Visitor<'_> for TextVisitor {
    type Value = Duration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a duration such as "500ms" or "1m 30s", in whole numbers of d, h, m, s, ms, us or ns"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
        read(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

/// Uses the longest unit that loses nothing.
fn write(duration: Duration) -> String {
    let nanos = duration.as_nanos();
    let exact = UNITS.into_iter().find(|&(_, unit)| nanos >= unit && nanos.is_multiple_of(unit));
    exact.map_or_else(|| "0s".into(), |(name, unit)| format!("{}{name}", nanos / unit))
}

fn read(text: &str) -> Option<Duration> {
    let mut rest = text.trim();
    let mut nanos = 0_u128;
    loop {
        let (count, after_count) = split_while(rest, |letter| letter.is_ascii_digit());
        let (name, after_name) = split_while(after_count, char::is_alphabetic);
        let (_, unit) = UNITS.into_iter().find(|&(known, _)| known == name)?;
        nanos = nanos.checked_add(count.parse::<u128>().ok()?.checked_mul(unit)?)?;
        rest = after_name;
        if rest.is_empty() {
            return Some(Duration::new((nanos / SECOND).try_into().ok()?, (nanos % SECOND) as u32));
        }
    }
}

/// The letters at the start of `text` that are `wanted`, and what follows them and any spaces.
fn split_while(text: &str, wanted: fn(char) -> bool) -> (&str, &str) {
    let (start, rest) = text.split_at(text.find(|letter| !wanted(letter)).unwrap_or(text.len()));
    (start, rest.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_written_in_its_longest_unit_and_read_back() {
        let ms = Duration::from_millis;
        let cases = [
            (ms(0), "0s"),
            (ms(1_500), "1500ms"),
            (ms(120_000), "2m"),
            (Duration::MAX, "18446744073709551615999999999ns"),
        ];
        for (duration, text) in cases {
            assert_eq!((&*write(duration), read(text)), (text, Some(duration)));
        }
        assert_eq!(read(" 1m 30 s5ms "), Some(ms(90_005)));
    }

    #[test]
    fn text_without_a_whole_number_and_a_unit_is_refused() {
        for text in ["", "3", "s", "-1s", "1.5s", "3 weeks", "1m 30", "18446744073709551616s"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
