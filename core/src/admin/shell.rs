//! Names in the commands that errors and findings suggest.

use core::fmt;

/// Shows text as one word of a shell command. A topic's name may have `|` in it, and a broker's anything.
#[derive(Clone, Copy, Debug)]
pub struct ShellWord<'a>(pub &'a str);

impl fmt::Display for ShellWord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"%-_.:".contains(&byte);
        if !self.0.is_empty() && self.0.bytes().all(is_plain) {
            f.write_str(self.0)
        } else {
            write!(f, "'{}'", self.0.replace('\'', r"'\''"))
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn only_what_a_shell_would_misread_is_quoted() {
        let words = ["%DLQ%shop%billing-2", "eu|orders", "it's $HOME", ""].map(|text| ShellWord(text).to_string());
        assert_eq!(words, ["%DLQ%shop%billing-2", "'eu|orders'", r"'it'\''s $HOME'", "''"]);
    }
}
