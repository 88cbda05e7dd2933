//! Standard output. Text from a peer or a file is escaped, so that it cannot control the terminal.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};

use anyhow::{Context, Result};
use serde::Serialize;

/// Prints one line. Wrap the parts that came from outside in [`Text`].
pub(crate) fn line(line: impl Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints one line to standard error. Unlike `eprintln!`, it does not panic if that fails.
pub(crate) fn error_line(line: impl Display) {
    drop(writeln!(io::stderr(), "{line}"));
}

/// Prints one JSON value on one line.
pub(crate) fn json_line(value: &impl Serialize) -> Result<()> {
    line(Json(value))
}

/// Nobody reads standard output any more.
#[derive(Debug)]
pub(crate) struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

/// Shows text on one line, with its control characters escaped.
#[derive(Debug)]
pub(crate) struct Text<'a>(pub(crate) &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(self.0, f, |character, f| character.escape_default().fmt(f))
    }
}

/// Shows a value as JSON. JSON itself escapes only the control characters below the space.
#[derive(Debug)]
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> Display for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(&self.0).map_err(|_| fmt::Error)?;
        escape(&json, f, |character, f| write!(f, "\\u{:04x}", u32::from(character)))
    }
}

fn escape(
    text: &str,
    f: &mut fmt::Formatter<'_>,
    write_escaped: impl Fn(char, &mut fmt::Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    for character in text.chars() {
        // Unicode's bidirectional controls reorder the text around them.
        let is_bidi_control = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || is_bidi_control {
            write_escaped(character, f)?;
        } else {
            f.write_char(character)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_other_text_is_kept() {
        let text = "杭州\n\u{1b}[2J\u{9b}\u{202e}";
        assert_eq!(Text(text).to_string(), r"杭州\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(Json(text).to_string(), r#""杭州\n\u001b[2J\u009b\u202e""#);
    }
}
