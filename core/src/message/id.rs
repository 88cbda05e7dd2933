//! A message's two ids: the one that its producer makes up, and the one that says where a broker put it.

use alloc::string::String;
use core::net::{IpAddr, SocketAddr};
use core::str::{self, FromStr};
use core::{fmt, iter};

use crate::time::Now;

/// The `UNIQ_KEY` of a message: 32 hex digits, or 56 from an IPv6 client. Every retry and redelivery has the same one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UniqueKey(Hex);

impl UniqueKey {
    /// The key as text.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for UniqueKey {
    type Err = ParseIdError;

    /// Keeps the case of the letters: keys are compared as text, and the Go client mixes both.
    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        check_digits(text)?;
        Hex::copy_of(text).map(Self).ok_or(ParseIdError::NotHex)
    }
}

impl fmt::Display for UniqueKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for UniqueKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Makes [`UniqueKey`]s in Java's layout, because Apache's tools read the time from them: the client's address, 6 bytes
/// that tell its producers apart, 4 of milliseconds since the month began (here in UTC), and 2 of a counter.
#[derive(Clone, Debug)]
pub(crate) struct UniqueKeys {
    ip: IpAddr,
    instance: u64,
    /// Unix milliseconds and the counter as one number that only rises, whatever the clock does.
    last: u64,
    /// The first 10 or 22 bytes, which change only with the month.
    prefix: Hex,
    month_ms: core::ops::Range<u64>,
}

impl UniqueKeys {
    /// Keys for the client at `ip`. The low 48 bits of `instance` must be random.
    pub(crate) fn new(ip: IpAddr, instance: u64) -> Self {
        Self { ip, instance, last: 0, prefix: Hex::EMPTY, month_ms: 0..0 }
    }

    /// A key that this generator has not given before.
    pub(crate) fn next(&mut self, now: Now) -> UniqueKey {
        self.last = (self.last + 1).max((now.unix_ms.clamp(0, 1 << 46) as u64) << 16);
        if !self.month_ms.contains(&(self.last >> 16)) {
            // The time in a key starts over each month, so something else must differ.
            self.instance = self.instance.wrapping_add(1);
            self.month_ms = month_around(self.last >> 16);
            self.prefix = Hex::of_ip(self.ip).then(&self.instance.to_be_bytes()[2..]);
        }
        UniqueKey(self.prefix.then(&(self.last - (self.month_ms.start << 16)).to_be_bytes()[2..]))
    }
}

fn month_around(unix_ms: u64) -> core::ops::Range<u64> {
    let days_of_months = (1970_u64..).flat_map(|year| {
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        [31, 28 + u64::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
    });
    let mut month = 0..0;
    for days in days_of_months {
        if month.contains(&unix_ms) {
            break;
        }
        month = month.end..month.end + days * 86_400_000;
    }
    month
}

/// Where a record lies: its broker's address and its position in that broker's log. Apache calls it `offsetMsgId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OffsetId {
    /// The broker that stored it.
    pub host: SocketAddr,
    /// Its position in the commit log.
    pub log_offset: u64,
}

impl OffsetId {
    /// Appends the id's text, at a fraction of the cost of formatting it.
    pub(crate) fn push_to(&self, text: &mut String) {
        text.push_str(self.hex().as_str());
    }

    fn hex(&self) -> Hex {
        let port = u32::from(self.host.port()).to_be_bytes();
        Hex::of_ip(self.host.ip()).then(&port).then(&self.log_offset.to_be_bytes())
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.hex().as_str())
    }
}

impl FromStr for OffsetId {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        check_digits(text)?;
        let (ip, rest) = text.split_at(text.len() - 24);
        let (port, log_offset) = rest.split_at(8);
        let parse = || {
            let ip: IpAddr = match ip.len() {
                8 => u32::from_str_radix(ip, 16)?.to_be_bytes().into(),
                _ => u128::from_str_radix(ip, 16)?.to_be_bytes().into(),
            };
            let host = SocketAddr::new(ip, u16::from_str_radix(port, 16)?);
            u64::from_str_radix(log_offset, 16).map(|log_offset| Self { host, log_offset })
        };
        parse().map_err(|_| ParseIdError::NoPort)
    }
}

/// What a broker gave as an [`OffsetId`]. Few senders look at it, so it is read only when one does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct UnreadOffsetId(Hex);

impl UnreadOffsetId {
    pub(crate) fn new(text: &str) -> Self {
        Self(Hex::copy_of(text).unwrap_or(Hex::EMPTY))
    }

    pub(crate) fn read(&self) -> Option<OffsetId> {
        self.0.as_str().parse().ok()
    }
}

impl fmt::Debug for UnreadOffsetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_str().fmt(f)
    }
}

/// Why text is not an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseIdError {
    /// It has the wrong length or other characters.
    #[error("a message id is 32 or 56 hexadecimal digits")]
    NotHex,
    /// Where an offset id has its port, this has a larger number.
    #[error("this id holds no broker's port, so it is not an offset id; it may be a unique key")]
    NoPort,
}

fn check_digits(text: &str) -> Result<(), ParseIdError> {
    let valid = matches!(text.len(), 32 | 56) && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    valid.then_some(()).ok_or(ParseIdError::NotHex)
}

/// The digits of an id, without an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Hex {
    digits: [u8; 56],
    length: u8,
}

impl Hex {
    const EMPTY: Self = Self { digits: [0; 56], length: 0 };

    fn copy_of(text: &str) -> Option<Self> {
        let mut copy = Self { length: text.len().try_into().ok()?, ..Self::EMPTY };
        copy.digits.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(copy)
    }

    fn of_ip(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::EMPTY.then(&ip.octets()),
            IpAddr::V6(ip) => Self::EMPTY.then(&ip.octets()),
        }
    }

    #[inline(always)]
    fn then(mut self, bytes: &[u8]) -> Self {
        const PAIRS: [[u8; 2]; 256] = {
            let digits = b"0123456789ABCDEF";
            let (mut pairs, mut byte) = ([[0; 2]; 256], 0);
            while byte < pairs.len() {
                pairs[byte] = [digits[byte >> 4], digits[byte & 15]];
                byte += 1;
            }
            pairs
        };
        let (places, _) = self.digits[self.length.into()..][..2 * bytes.len()].as_chunks_mut();
        for (place, &byte) in iter::zip(places, bytes) {
            *place = PAIRS[usize::from(byte)];
        }
        self.length += 2 * bytes.len() as u8;
        self
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.digits[..self.length.into()]).expect("it was made from text")
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;
    use alloc::string::ToString;
    use core::time::Duration;

    use proptest::prelude::*;

    use super::*;

    const MARCH_2024: Duration = Duration::from_secs(1_709_251_200);

    #[test]
    fn a_key_holds_the_address_and_the_time_within_the_month() {
        let now = Now::new(Duration::ZERO, MARCH_2024 + Duration::from_millis(0x1234));
        let mut keys = UniqueKeys::new([10, 0, 0, 1].into(), 0xAABB_CCDD_EE00);
        assert_eq!(keys.next(now).as_str(), "0A000001AABBCCDDEE01000012340000");
        assert_eq!(keys.next(now).as_str(), "0A000001AABBCCDDEE01000012340001");
        assert_eq!(UniqueKeys::new([1; 16].into(), 0).next(now).as_str().len(), 56);
    }

    #[test]
    fn keys_differ_when_the_clock_stands_goes_back_or_reaches_the_next_month() {
        let mut keys = UniqueKeys::new([10, 0, 0, 1].into(), 0);
        let times =
            iter::repeat_n(MARCH_2024, 70_000).chain([Duration::ZERO, MARCH_2024 + Duration::from_secs(31 * 86_400)]);
        let made: BTreeSet<_> = times.map(|time| keys.next(Now::new(Duration::ZERO, time))).collect();
        assert_eq!(made.len(), 70_002);
    }

    #[test]
    fn an_offset_id_reads_as_apache_writes_it() {
        let id = OffsetId { host: "127.0.0.1:10911".parse().unwrap(), log_offset: 0x1F0 };
        assert_eq!("7F00000100002A9F00000000000001F0".parse(), Ok(id));
        assert_eq!("7F000001BB592A9F00000000000001F0".parse::<OffsetId>(), Err(ParseIdError::NoPort));
        assert_eq!("+F00000100002A9F00000000000001F0".parse::<OffsetId>(), Err(ParseIdError::NotHex));
    }

    proptest! {
        #[test]
        fn offset_ids_survive_as_text(ip: IpAddr, port: u16, log_offset: u64) {
            let id = OffsetId { host: SocketAddr::new(ip, port), log_offset };
            prop_assert_eq!(id.to_string().parse(), Ok(id));
            prop_assert_eq!(id.to_string().to_lowercase().parse(), Ok(id));
        }
    }
}
