//! Times as people type and read them. The protocol has Unix milliseconds.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

/// Reads a time with an offset, a local date or time, a span with `ago`, or Unix milliseconds.
pub(crate) fn parse(text: &str) -> Result<i64, String> {
    parse_at(text.trim(), &Zoned::now()).ok_or_else(|| {
        r#"expected a time such as "2026-01-31 09:30", 2026-01-31T09:30:00Z, "2h ago" or 1769851800000"#.into()
    })
}

/// Writes the local time.
pub(crate) fn show(unix_ms: i64) -> String {
    match Timestamp::from_millisecond(unix_ms) {
        Ok(time) => time.to_zoned(TimeZone::system()).strftime("%F %T%.3f%:z").to_string(),
        Err(_) => unix_ms.to_string(),
    }
}

fn parse_at(text: &str, now: &Zoned) -> Option<i64> {
    // Unix milliseconds have 13 digits. Another number is more likely seconds or a date, and would be off by decades.
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().ok().filter(|_| text.len() == 13);
    }
    let local = || text.parse::<DateTime>().ok()?.to_zoned(now.time_zone().clone()).ok();
    let past = || now.checked_add(text.parse::<Span>().ok().filter(|span| span.is_negative())?).ok();
    let time = text.parse().ok().or_else(|| Some(local().or_else(past)?.timestamp()))?;
    Some(time.as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_names_the_same_moment_and_an_ambiguous_one_is_refused() {
        let now = "2026-01-31T19:30+08:00[+08:00]".parse().unwrap();
        for text in ["1769851800000", "2026-01-31T09:30:00Z", "2026-01-31 17:30", "2h ago", &show(1_769_851_800_000)] {
            assert_eq!(parse_at(text, &now), Some(1_769_851_800_000), "{text}");
        }
        for text in ["", "1769851800", "20260131173000", "2h", "yesterday"] {
            assert_eq!(parse_at(text, &now), None, "{text}");
        }
    }
}
