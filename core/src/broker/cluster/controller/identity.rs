//! How a broker gets its permanent id, and the two files that keep it.
//!
//! The claim is saved before it is sent. After a crash the same claim is sent again, so no id is used up twice.

use alloc::format;
use alloc::string::String;

use bytes::Bytes;

use crate::broker::common::StartError;
use crate::broker::config::BrokerConfig;
use crate::storage::{Recovered, ReplicaFile};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Identity {
    /// The controller is to be asked for a free id.
    Unknown,
    /// The claim is to be saved.
    Chosen(Claim),
    /// The claim is to be sent.
    Claiming(Claim),
    /// The id is to be saved.
    Granted(u64),
    Known(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) id: u64,
    /// It tells the controller a repeat from another broker's claim.
    pub(super) check_code: String,
}

impl Identity {
    pub(super) fn load(config: &BrokerConfig, recovered: &Recovered) -> Result<Self, StartError> {
        if let Some(content) = recovered.replica_file(ReplicaFile::Identity) {
            let parsed = parse(config, content).map(|(id, _)| Self::Known(id));
            return parsed.map_err(|reason| StartError::replica_file(ReplicaFile::Identity, reason));
        }
        // A claim that cannot be read costs an id at worst.
        let claim = recovered.replica_file(ReplicaFile::IdentityClaim).and_then(|it| parse(config, it).ok());
        Ok(match claim {
            Some((id, Some(check_code))) => Self::Claiming(Claim { id, check_code }),
            _ => Self::Unknown,
        })
    }

    pub(super) fn chosen(config: &BrokerConfig, id: u64, now_ms: i64) -> Self {
        Self::Chosen(Claim { id, check_code: format!("{};{now_ms}", config.advertised_address()) })
    }

    pub(super) fn id(&self) -> Option<u64> {
        if let Self::Known(id) = *self { Some(id) } else { None }
    }

    /// The file that must be saved before anything else is done, and its content.
    pub(super) fn unsaved(&self, config: &BrokerConfig) -> Option<(ReplicaFile, Bytes)> {
        let BrokerConfig { cluster_name: cluster, name, .. } = config;
        match self {
            Self::Chosen(Claim { id, check_code }) => {
                Some((ReplicaFile::IdentityClaim, format!("{cluster}#{name}#{id}#{check_code}").into()))
            }
            Self::Granted(id) => Some((ReplicaFile::Identity, format!("{cluster}#{name}#{id}").into())),
            _ => None,
        }
    }

    pub(super) fn handle_saved(&mut self) {
        match self {
            Self::Chosen(claim) => *self = Self::Claiming(claim.clone()),
            Self::Granted(id) => *self = Self::Known(*id),
            _ => {}
        }
    }
}

/// Reads `cluster#name#id`, and the check code that follows in a claim.
fn parse(config: &BrokerConfig, content: &[u8]) -> Result<(u64, Option<String>), String> {
    let text = String::from_utf8_lossy(content);
    let mut fields = text.trim_start_matches('\u{feff}').trim().splitn(4, '#');
    let (Some(cluster), Some(name), Some(Ok(id @ 1..=i64::MAX))) =
        (fields.next(), fields.next(), fields.next().map(str::parse))
    else {
        return Err("it should read CLUSTER#NAME#ID; `mqadmin getSyncStateSet` shows the id".into());
    };
    if (cluster, name) != (&config.cluster_name, &config.name) {
        return Err(format!(
            "it belongs to the broker {name:?} of the cluster {cluster:?}; set brokerName and brokerClusterName to \
             those, or use another directory"
        ));
    }
    Ok((id.cast_unsigned(), fields.next().map(String::from)))
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    fn load(files: &[(ReplicaFile, &'static str)]) -> Result<Identity, StartError> {
        let add =
            |recovered: Recovered, &(file, text): &(_, &'static str)| recovered.with_replica_file(file, text.into());
        Identity::load(&BrokerConfig::default(), &files.iter().fold(Recovered::default(), add))
    }

    #[test]
    fn an_identity_is_read_as_apache_or_an_editor_saves_it() {
        for text in ["DefaultCluster#broker-a#3", "\u{feff}DefaultCluster#broker-a#3 \r\n"] {
            assert_eq!(load(&[(ReplicaFile::Identity, text)]), Ok(Identity::Known(3)));
        }
    }

    #[test]
    fn a_claim_is_repeated_unless_it_was_granted() {
        let claim = (ReplicaFile::IdentityClaim, "DefaultCluster#broker-a#2#127.0.0.1:10911;17");
        let repeated = Identity::Claiming(Claim { id: 2, check_code: "127.0.0.1:10911;17".into() });
        assert_eq!(load(&[claim]), Ok(repeated));
        assert_eq!(load(&[claim, (ReplicaFile::Identity, "DefaultCluster#broker-a#2")]), Ok(Identity::Known(2)));
        assert_eq!(load(&[(ReplicaFile::IdentityClaim, "Default")]), Ok(Identity::Unknown));
    }

    #[test]
    fn a_renamed_broker_or_a_damaged_file_stops_the_start() {
        for (text, reason) in [("DefaultCluster#broker-b#1", "\"broker-b\""), ("DefaultCluster#broker-a#0", "#ID")] {
            let error = load(&[(ReplicaFile::Identity, text)]).unwrap_err().to_string();
            assert!(error.contains("brokerIdentity") && error.contains(reason), "{error}");
        }
    }
}
