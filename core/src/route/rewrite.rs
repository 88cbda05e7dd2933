//! Reaching a broker at another address than the one that it advertises.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::ConfigError;
use super::name_servers::split_address;

/// Rules that each replace one `host:port`, or one host.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rewrites(Vec<(String, String)>);

impl Rewrites {
    pub(crate) fn add(&mut self, from: &str, to: &str) {
        self.0.push((from.trim().into(), to.trim().into()));
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let is_alike = |(from, to): &(String, String)| split_address(from).is_some() == split_address(to).is_some();
        ConfigError::unless(self.0.iter().all(is_alike), "rewrite_address", "two hosts, or two host:port pairs")
    }

    /// Where to reach the broker that advertises `address`. A rule for the whole address beats one for its host.
    pub(crate) fn apply<'a>(&'a self, address: &'a str) -> Cow<'a, str> {
        let rule = |wanted: &str| self.0.iter().find(|(from, _)| from == wanted).map(|(_, to)| to.as_str());
        let by_host = || {
            let (host, port) = split_address(address)?;
            Some(format!("{}:{port}", rule(host)?).into())
        };
        rule(address).map(Cow::from).or_else(by_host).unwrap_or(address.into())
    }
}

/// A map from what brokers advertise to where they are reached.
#[cfg(feature = "serde")]
impl serde::Serialize for Rewrites {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Of two rules for one address the first holds, so it must be the last to enter the map.
        let rules = self.0.iter().rev().map(|(from, to)| (from, to));
        serializer.collect_map(rules.collect::<alloc::collections::BTreeMap<_, _>>())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Rewrites {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rewrites = Self::default();
        for (from, to) in alloc::collections::BTreeMap::<String, String>::deserialize(deserializer)? {
            rewrites.add(&from, &to);
        }
        Ok(rewrites)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_for_an_address_beats_one_for_its_host() {
        let mut rewrites = Rewrites::default();
        rewrites.add("172.17.0.2", "localhost");
        rewrites.add("172.17.0.2:10911", "127.0.0.1:20911");
        assert_eq!(rewrites.apply("172.17.0.2:10911"), "127.0.0.1:20911");
        assert_eq!(rewrites.apply("172.17.0.2:10921"), "localhost:10921");
        assert_eq!(rewrites.apply("172.17.0.22:10911"), "172.17.0.22:10911");
    }
}
