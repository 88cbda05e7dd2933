//! Showing and changing the settings of running brokers.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::cluster_info;
use super::plan::Peer;
use super::{AdminError, AdminErrorKind, Operation, Plan};
use crate::remoting::Request;
use crate::wire::{RequestCode, settings_text};

/// The settings that one broker process has in force.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerSettings {
    /// The name that a master and its slaves share.
    pub broker: String,
    /// 0 for the master.
    pub id: i64,
    /// The `host:port` that it advertises.
    pub address: String,
    /// Each value under its key in `broker.conf`, or why the broker gave none.
    pub values: Result<BTreeMap<String, String>, AdminError>,
}

/// Settings to change in running brokers, by their keys in `broker.conf`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SettingsUpdate {
    pairs: Vec<(String, String)>,
    cluster: Option<String>,
    broker: Option<String>,
}

/// What a [`SettingsUpdate`] did to one setting of one broker process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingChange {
    /// The name that a master and its slaves share.
    pub broker: String,
    /// 0 for the master.
    pub id: i64,
    /// The key, as the broker spells it.
    pub key: String,
    /// The value until now.
    pub before: String,
    /// The value that the broker shows now.
    pub after: String,
}

/// A master or a slave.
struct Process {
    cluster: String,
    id: i64,
    peer: Peer,
}

impl SettingsUpdate {
    /// No change yet, for every master and slave of the only cluster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a setting. The letter case of `key` does not matter.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.pairs.push((key.into(), value.into()));
        self
    }

    /// Names the cluster, which is needed if the brokers belong to several.
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Keeps the change to the master and slaves of this name, or to the process that advertises this `host:port`.
    pub fn broker(self, name_or_address: impl Into<String>) -> Self {
        Self { broker: Some(name_or_address.into()), ..self }
    }

    /// Apache's broker passes over a key that it does not have, or that is in another letter case, and still answers
    /// with success. So each key is looked up in what the broker had `before`.
    fn apply_on(
        &self,
        Process { id, peer, .. }: Process,
        before: &BTreeMap<String, String>,
    ) -> Result<Plan<Vec<SettingChange>>, AdminError> {
        let mut new = BTreeMap::new();
        for (key, value) in &self.pairs {
            let known = before.keys().find(|known| known.eq_ignore_ascii_case(key));
            let unknown = || AdminError::new(AdminErrorKind::InvalidInput, format!("{peer} has no setting {key:?}"));
            new.insert(known.ok_or_else(unknown)?.as_str(), value.as_str());
        }
        let before: Vec<_> = new.keys().map(|&key| (String::from(key), before[key].clone())).collect();
        let request = Request::new(RequestCode::UPDATE_BROKER_CONFIG, &()).with_body(settings_text::write(new));
        Ok(peer.change(request).then(move |broker| {
            Ok(values(&peer).map(move |mut after| {
                let change = |(key, before): (String, String)| {
                    let after = after.remove(&key).unwrap_or_default();
                    SettingChange { broker: broker.clone(), id, key, before, after }
                };
                before.into_iter().map(change).collect()
            }))
        }))
    }
}

impl Operation<Vec<BrokerSettings>> {
    /// Gives the settings of every broker process, by name and id. `cluster` and `broker`, which is a name or an
    /// advertised `host:port`, narrow them down. One that does not answer is listed with its error.
    pub fn broker_settings(cluster: Option<&str>, broker: Option<&str>) -> Self {
        let processes = processes(cluster.map(String::from), broker.map(String::from));
        let settings = |Process { id, peer, .. }: Process| {
            let (broker, address) = (peer.name(), String::from(&*peer.address));
            values(&peer).into_result().map(move |values| BrokerSettings { broker, id, address, values })
        };
        Self::new(move |_| processes.then(move |processes| Ok(Plan::all(processes.into_iter().map(settings)))))
    }
}

impl Operation<Vec<SettingChange>> {
    /// Changes settings, and gives each one's value before and after. Nothing is sent unless every broker answers and
    /// has every key. Ogive's broker takes all of the settings or none.
    pub fn update_settings(update: SettingsUpdate) -> Self {
        Self::new(move |_| {
            processes(update.cluster.clone(), update.broker.clone()).then(move |processes| {
                let clusters: BTreeSet<_> = processes.iter().map(|process| &process.cluster).collect();
                if clusters.len() > 1 {
                    let message = format!("name one of the clusters {clusters:?}");
                    return Err(AdminError::new(AdminErrorKind::InvalidInput, message));
                }
                let before = Plan::all(processes.iter().map(|process| values(&process.peer)));
                Ok(before.then(move |before| {
                    let plans = processes.into_iter().zip(&before).map(|(it, before)| update.apply_on(it, before));
                    Ok(Plan::all(plans.collect::<Result<Vec<_>, _>>()?).map(|changes| changes.concat()))
                }))
            })
        })
    }
}

pub(super) fn values(broker: &Peer) -> Plan<BTreeMap<String, String>> {
    let answer = broker.ask(Request::new(RequestCode::GET_BROKER_CONFIG, &()));
    answer.try_map(|answer| Ok(settings_text::read(&answer.frame()?.body).into_iter().collect()))
}

/// It is an error if there is none.
fn processes(cluster: Option<String>, broker: Option<String>) -> Plan<Vec<Process>> {
    cluster_info().try_map(move |info| {
        let mut found = Vec::new();
        for data in info.brokers.values().filter(|data| cluster.as_ref().is_none_or(|name| *name == data.cluster)) {
            for (&id, address) in data.addresses.iter() {
                if broker.as_ref().is_none_or(|wanted| *wanted == data.name || wanted == address) {
                    found.push(Process { cluster: data.cluster.clone(), id, peer: Peer::broker(&data.name, address) });
                }
            }
        }
        if found.is_empty() {
            let broker = broker.map(|name| format!(" {name:?}")).unwrap_or_default();
            let cluster = cluster.map(|name| format!(" in the cluster {name:?}")).unwrap_or_default();
            let message = format!("the name server knows no broker{broker}{cluster}");
            return Err(AdminError::new(AdminErrorKind::NotFound, message));
        }
        Ok(found)
    })
}
