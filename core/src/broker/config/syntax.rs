//! How each kind of value is written in `broker.conf`.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::net::IpAddr;
use core::str::FromStr;
use core::time::Duration;

use super::{FlushMode, INT, KIB};
use crate::wire::commands::RequestMode;

/// Declares each setting once: its field, builder method, default, Apache key and [`Syntax`].
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident { $($part_vis:vis $part:ident: $part_type:ty),* }
        $(
            $(#[doc = $doc:literal])+
            $vis:vis $field:ident, $builder:ident($argument:ty $(as $inner:ty)?): $type:ty = $default:expr,
            $key:literal as $syntax:expr;
        )+
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[doc = $doc])+ $vis $field: $type,)+
            $($part_vis $part: $part_type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ $($part: Default::default(),)* }
            }
        }

        impl $name {
            $(
                $(#[doc = $doc])+
                #[doc = concat!("\nIn `broker.conf`: `", $key, "`.")]
                #[must_use]
                pub fn $builder(mut self, value: $argument) -> Self {
                    $(let value: $inner = value.into();)?
                    self.$field = value.into();
                    self
                }
            )+

            /// Returns whether the key is one of these settings.
            pub(in crate::broker) fn set(&mut self, key: &str, value: &str) -> Result<bool, ConfigError> {
                $(if key.eq_ignore_ascii_case($key) {
                    self.$field = $syntax.parse(value).map_err(|hint| ConfigError::invalid($key, value, &hint))?;
                    return Ok(true);
                })+
                Ok(false)
            }

            /// Takes one setting from `other`, if `key` is one of these. Its text could be less exact.
            pub(super) fn copy(&mut self, key: &str, other: &Self) {
                $(if key == $key {
                    self.$field.clone_from(&other.$field);
                })+
            }

            /// Whether a `#` in this key's value starts a comment; `None` if it is not one of these settings.
            pub(super) fn allows_comment(key: &str) -> Option<bool> {
                $(if key.eq_ignore_ascii_case($key) {
                    return Some($syntax.allows_comment());
                })+
                None
            }

            pub(in crate::broker) fn pairs(&self) -> Vec<(&'static str, String)> {
                alloc::vec![$(($key, $syntax.show(&self.$field))),+]
            }
        }
    };
}
pub(super) use settings;

pub(super) trait Syntax {
    type Value;

    /// The error says what was expected.
    fn parse(&self, text: &str) -> Result<Self::Value, String>;

    fn show(&self, value: &Self::Value) -> String;

    /// Whether a `#` can only be the start of a comment. In a name or a path, it may be meant as a part of it.
    fn allows_comment(&self) -> bool {
        true
    }
}

pub(super) struct Flag;

impl Syntax for Flag {
    type Value = bool;

    fn parse(&self, text: &str) -> Result<bool, String> {
        text.to_ascii_lowercase().parse().map_err(|_| "true or false".into())
    }

    fn show(&self, value: &bool) -> String {
        value.to_string()
    }
}

/// The least and the greatest value.
pub(super) struct Number<T>(pub T, pub T);

impl<T: FromStr + Display + PartialOrd> Number<T> {
    /// Reads a number of `unit`. Apache takes no units, so text that has one is refused, but the error gives the number
    /// that was `meant`.
    fn parse_plain(&self, text: &str, unit: &str, meant: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
        self.parse(text).map_err(|expected| match meant(text).filter(|meant| self.0 <= *meant && *meant <= self.1) {
            Some(meant) => format!("{unit}, as a plain number: write {meant}"),
            None => format!("{unit}: {expected}"),
        })
    }
}

impl<T: FromStr + Display + PartialOrd> Syntax for Number<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Result<T, String> {
        let Self(min, max) = self;
        let number = text.parse().ok().filter(|number| min <= number && number <= max);
        number.ok_or_else(|| format!("a whole number from {min} to {max}"))
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

/// A number of bytes: the least and the greatest.
pub(super) struct Size(pub u32, pub u32);

impl Size {
    /// Reads what people write for a size, such as `8MB` or `8 * 1024 * 1024`.
    fn meant(text: &str) -> Option<u32> {
        text.split('*').try_fold(1_u32, |product, factor| {
            let (count, unit) = split_unit(factor)?;
            let power = match &*unit.to_ascii_lowercase() {
                "" | "b" => 0,
                "k" | "kb" | "kib" => 1,
                "m" | "mb" | "mib" => 2,
                "g" | "gb" | "gib" => 3,
                _ => return None,
            };
            product.checked_mul(count)?.checked_mul(KIB.pow(power))
        })
    }
}

impl Syntax for Size {
    type Value = u32;

    fn parse(&self, text: &str) -> Result<u32, String> {
        Number(self.0, self.1).parse_plain(text, "bytes", Self::meant)
    }

    fn show(&self, value: &u32) -> String {
        value.to_string()
    }
}

/// A whole percentage, from this least value.
pub(super) struct Percent(pub u8);

impl Syntax for Percent {
    type Value = u8;

    fn parse(&self, text: &str) -> Result<u8, String> {
        Number(self.0, 100).parse_plain(text, "percent", |text| text.strip_suffix('%')?.trim_end().parse().ok())
    }

    fn show(&self, value: &u8) -> String {
        value.to_string()
    }
}

pub(super) struct QueueFileSize;

impl Syntax for QueueFileSize {
    type Value = u32;

    /// Rounds up to whole entries, as Apache does.
    fn parse(&self, text: &str) -> Result<u32, String> {
        const ENTRY_SIZE: u32 = 20;
        Ok(Size(1, INT - INT % ENTRY_SIZE).parse(text)?.next_multiple_of(ENTRY_SIZE))
    }

    fn show(&self, value: &u32) -> String {
        value.to_string()
    }
}

pub(super) struct Time {
    unit: Duration,
    unit_name: &'static str,
    min: u32,
}

impl Time {
    pub(super) fn millis(min: u32) -> Self {
        Self { unit: Duration::from_millis(1), unit_name: "milliseconds", min }
    }

    pub(super) fn seconds(min: u32) -> Self {
        Self { unit: Duration::from_secs(1), unit_name: "seconds", min }
    }

    pub(super) fn hours(min: u32) -> Self {
        Self { unit: Duration::from_secs(3600), unit_name: "hours", min }
    }
}

impl Syntax for Time {
    type Value = Duration;

    fn parse(&self, text: &str) -> Result<Duration, String> {
        let meant = |text: &str| {
            let (nanos, unit) = (DelayLevels::level(text)?.as_nanos(), self.unit.as_nanos());
            nanos.is_multiple_of(unit).then(|| (nanos / unit).try_into().ok())?
        };
        Ok(self.unit * Number(self.min, INT).parse_plain(text, self.unit_name, meant)?)
    }

    fn show(&self, value: &Duration) -> String {
        (value.as_nanos() / self.unit.as_nanos()).to_string()
    }
}

pub(super) struct DelayLevels;

impl DelayLevels {
    const MAX: usize = 1024;
    /// Milliseconds in each unit. Apache has no `ms`.
    const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

    fn level(text: &str) -> Option<Duration> {
        let (count, unit) = split_unit(text)?;
        let (_, millis) = Self::UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
        Some(Duration::from_millis(*millis) * count)
    }
}

impl Syntax for DelayLevels {
    type Value = Vec<Duration>;

    fn parse(&self, text: &str) -> Result<Vec<Duration>, String> {
        let levels: Option<Vec<_>> = text.split_whitespace().map(Self::level).collect();
        levels
            .filter(|levels| (1..=Self::MAX).contains(&levels.len()))
            .ok_or_else(|| format!("1 to {} delays divided by spaces, such as 5s 10m 2h 1d", Self::MAX))
    }

    fn show(&self, levels: &Vec<Duration>) -> String {
        let level = |delay: &Duration| {
            let mut units = Self::UNITS.iter().map(|&(name, millis)| (name, u128::from(millis)));
            let (name, unit) = units.find(|(_, unit)| delay.as_millis().is_multiple_of(*unit)).unwrap_or(("ms", 1));
            format!("{}{name}", delay.as_millis() / unit)
        };
        levels.iter().map(level).collect::<Vec<_>>().join(" ")
    }
}

pub(super) struct HoursOfDay;

impl Syntax for HoursOfDay {
    type Value = Vec<u8>;

    fn parse(&self, text: &str) -> Result<Vec<u8>, String> {
        let hours: Result<_, _> = items(text).map(|hour| Number(0, 23).parse(hour)).collect();
        hours.map_err(|_| "hours from 00 to 23, divided by semicolons".into())
    }

    fn show(&self, hours: &Vec<u8>) -> String {
        hours.iter().map(|hour| format!("{hour:02}")).collect::<Vec<_>>().join(";")
    }
}

pub(super) struct Flush;

impl Syntax for Flush {
    type Value = FlushMode;

    fn parse(&self, text: &str) -> Result<FlushMode, String> {
        let mode = [FlushMode::Async, FlushMode::Sync].into_iter().find(|it| self.show(it).eq_ignore_ascii_case(text));
        mode.ok_or_else(|| "ASYNC_FLUSH or SYNC_FLUSH".into())
    }

    fn show(&self, mode: &FlushMode) -> String {
        match mode {
            FlushMode::Async => "ASYNC_FLUSH".into(),
            FlushMode::Sync => "SYNC_FLUSH".into(),
        }
    }
}

pub(super) struct Mode;

impl Syntax for Mode {
    type Value = RequestMode;

    fn parse(&self, text: &str) -> Result<RequestMode, String> {
        let mode =
            [RequestMode::Pull, RequestMode::Pop].into_iter().find(|it| self.show(it).eq_ignore_ascii_case(text));
        mode.ok_or_else(|| "PULL or POP".into())
    }

    fn show(&self, mode: &RequestMode) -> String {
        match mode {
            RequestMode::Pull => "PULL".into(),
            RequestMode::Pop => "POP".into(),
        }
    }
}

pub(super) struct Ip;

impl Syntax for Ip {
    type Value = IpAddr;

    fn parse(&self, text: &str) -> Result<IpAddr, String> {
        text.parse().map_err(|_| "an IP address".into())
    }

    fn show(&self, ip: &IpAddr) -> String {
        ip.to_string()
    }
}

/// Text that passes a test, and what the test expects.
pub(super) struct Text(fn(&str) -> bool, &'static str);

/// Broker and cluster names become topics, and with them directories. Dots are allowed, since host names have them.
pub(super) const NAME: Text = Text(
    |name| {
        let allowed = |c: char| c.is_alphanumeric() || "-_.%|".contains(c);
        (1..=115).contains(&name.len()) && !name.starts_with('.') && name.chars().all(allowed)
    },
    "at most 115 bytes of letters, digits and - _ . % |, with no dot first",
);
pub(super) const HOST: Text = Text(is_host, "an IP address or a host name, with no port");
pub(super) const ADDRESS: Text = Text(is_address, "host:port");
pub(super) const PATH: Text = Text(|_| true, "a directory");
/// Apache reads commas here as a list of directories.
pub(super) const LOG_PATH: Text = Text(|path| !path.contains(','), "one directory; a list is not supported");

impl Syntax for Text {
    type Value = String;

    fn parse(&self, text: &str) -> Result<String, String> {
        let Self(is_valid, expected) = self;
        match text {
            _ if is_valid(text) => Ok(text.to_owned()),
            _ if text.contains('#') => Err(format!("{expected}; put a comment on a line of its own")),
            _ => Err(String::from(*expected)),
        }
    }

    fn show(&self, text: &String) -> String {
        text.clone()
    }

    fn allows_comment(&self) -> bool {
        false
    }
}

pub(super) struct Addresses;

impl Syntax for Addresses {
    type Value = Vec<String>;

    fn parse(&self, text: &str) -> Result<Vec<String>, String> {
        let address = |address: &str| is_address(address).then(|| address.to_owned());
        items(text).map(address).collect::<Option<_>>().ok_or_else(|| "host:port, or several divided by ;".into())
    }

    fn show(&self, addresses: &Vec<String>) -> String {
        addresses.join(";")
    }
}

/// An empty value means none.
pub(super) struct Optional<S>(pub S);

impl<S: Syntax> Syntax for Optional<S> {
    type Value = Option<S::Value>;

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        (!text.is_empty()).then(|| self.0.parse(text)).transpose()
    }

    fn show(&self, value: &Self::Value) -> String {
        value.as_ref().map(|value| self.0.show(value)).unwrap_or_default()
    }

    fn allows_comment(&self) -> bool {
        self.0.allows_comment()
    }
}

/// A whole number, and what follows it.
fn split_unit(text: &str) -> Option<(u32, &str)> {
    let text = text.trim();
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((count.parse().ok()?, unit.trim_start()))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').map(str::trim).filter(|item| !item.is_empty())
}

fn is_address(address: &str) -> bool {
    let split = address.rsplit_once(':');
    split.is_some_and(|(host, port)| is_host(host.trim_matches(['[', ']'])) && port.parse::<u16>().is_ok())
}

fn is_host(host: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    host.parse::<IpAddr>().is_ok() || ((1..=253).contains(&host.len()) && host.chars().all(allowed))
}
