//! Apache's patterns for IP addresses.

use alloc::format;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The addresses that one line of a whitelist stands for.
#[derive(Clone, Debug)]
pub(super) struct AddressList(Vec<Pattern>);

/// Each part of a matching address lies between those of these two.
#[derive(Clone, Copy, Debug)]
struct Pattern {
    low: IpAddr,
    high: IpAddr,
}

const EVERY_ADDRESS: [Pattern; 2] = [
    Pattern { low: IpAddr::V4(Ipv4Addr::UNSPECIFIED), high: IpAddr::V4(Ipv4Addr::BROADCAST) },
    Pattern { low: IpAddr::V6(Ipv6Addr::UNSPECIFIED), high: IpAddr::V6(Ipv6Addr::from_bits(u128::MAX)) },
];

impl AddressList {
    /// Reads patterns divided by commas, or one that ends in a list such as `{1,5}`. Blank text matches nothing.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (start, ends) = match text.trim() {
            "" => return Some(Self(Vec::new())),
            "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*" => return Some(Self(EVERY_ADDRESS.into())),
            text => text.strip_suffix('}').map_or(Some(("", text)), |text| text.split_once('{'))?,
        };
        ends.split(',').map(|end| Pattern::parse(&format!("{start}{}", end.trim()))).collect::<Option<_>>().map(Self)
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|pattern| match (pattern.low, address, pattern.high) {
            (IpAddr::V4(low), IpAddr::V4(it), IpAddr::V4(high)) => within(low.octets(), it.octets(), high.octets()),
            (IpAddr::V6(low), IpAddr::V6(it), IpAddr::V6(high)) => {
                within(low.segments(), it.segments(), high.segments())
            }
            _ => false,
        })
    }
}

impl Pattern {
    /// Any part may be `*` or a range such as `1-9`. After a last `*`, missing parts are `*` too.
    fn parse(text: &str) -> Option<Self> {
        let (separator, most, part_count) = if text.contains(':') { (":", "ffff", 8) } else { (".", "255", 4) };
        let mut parts: Vec<_> = text.split(separator).collect();
        if text.ends_with('*') && !text.contains("::") && parts.len() < part_count {
            parts.resize(part_count, "*");
        }
        let ends = parts.into_iter().map(|part| match part {
            "*" => ("0", most),
            _ => part.split_once('-').unwrap_or((part, part)),
        });
        let (low, high): (Vec<_>, Vec<_>) = ends.unzip();
        let parse = |parts: Vec<&str>| parts.join(separator).parse().ok();
        let pattern = Self { low: parse(low)?, high: parse(high)? };
        // A range that runs backwards matches not even its start.
        AddressList([pattern].into()).contains(pattern.low).then_some(pattern)
    }
}

fn within<T: Ord, const N: usize>(low: [T; N], parts: [T; N], high: [T; N]) -> bool {
    (0..N).all(|index| low[index] <= parts[index] && parts[index] <= high[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_apaches_forms_matches_what_it_names_and_not_its_neighbour() {
        for (pattern, inside, outside) in [
            ("10.0.0.7", "10.0.0.7", "10.0.0.70"),
            (" 10.0.0.7, 10.0.1.8 ", "10.0.1.8", "10.0.1.7"),
            ("10.0.0.{1, 5}", "10.0.0.5", "10.0.0.3"),
            ("10.0.103.*", "10.0.103.255", "10.0.104.0"),
            ("10.*", "10.9.8.7", "11.0.0.0"),
            ("10.1-3.*.*", "10.3.0.9", "10.4.0.9"),
            ("10.0.0.1-9", "10.0.0.9", "10.0.0.10"),
            ("::1", "0:0:0:0:0:0:0:1", "0.0.0.1"),
            ("1050::0005:0600:300C:1-200", "1050::5:600:300c:1ff", "1050::5:600:300c:201"),
            ("1050::300c:{1,a}", "1050::300c:a", "1050::300c:2"),
            ("fd00:1:*", "fd00:1:2::3", "fd00:2::"),
        ] {
            let list = AddressList::parse(pattern).unwrap();
            assert!(list.contains(inside.parse().unwrap()) && !list.contains(outside.parse().unwrap()), "{pattern}");
        }
    }

    #[test]
    fn a_star_matches_everyone_and_a_blank_nobody() {
        for address in ["10.0.0.7", "::1"].map(|text| text.parse().unwrap()) {
            assert!(AddressList::parse("*").unwrap().contains(address));
            assert!(!AddressList::parse(" ").unwrap().contains(address));
        }
    }

    #[test]
    fn what_is_no_pattern_is_refused() {
        for text in
            ["localhost", "10.0.0", "10.0.0.0/8", "10.0.0.9-1", "10.0.0.256", "10.0.0.1}", "10.0.0.1,", "1.*.*.*.*"]
        {
            assert!(AddressList::parse(text).is_none(), "{text}");
        }
    }
}
