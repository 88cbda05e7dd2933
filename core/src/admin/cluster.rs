//! Which brokers there are, and how they are doing.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::plan::{Peer, ask_name_server};
use super::{AdminError, AdminErrorKind, Plan};
use crate::client::Namespace;
use crate::remoting::Request;
use crate::wire::RequestCode;
use crate::wire::commands::{BrokerData, ClusterInfo, KeyValues};

/// The figure that only Ogive's broker gives.
const OGIVE_VERSION: &str = "ogiveVersion";

/// One broker process.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BrokerStatus {
    /// Its cluster.
    pub cluster: String,
    /// The name that a master and its slaves share.
    pub name: String,
    /// 0 for the master.
    pub id: i64,
    /// The `host:port` that it advertises.
    pub address: String,
    /// What it says of itself, or why it did not.
    pub figures: Result<BrokerFigures, AdminError>,
}

/// What a broker says of itself. A figure that it does not give is `None`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BrokerFigures {
    /// Its release, such as `V4_9_8` or `Ogive 0.1.0`.
    pub version: Option<String>,
    /// Messages stored per second, over about the last ten seconds.
    pub stored_per_second: Option<f64>,
    /// Messages handed to consumers per second, over the same time.
    pub pulled_per_second: Option<f64>,
    /// How full the commit log's disk is, from 0 to 1.
    pub disk_use: Option<f64>,
}

/// A topic or a group in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// Its name.
    pub name: String,
    /// Whether brokers made it for their own use.
    pub is_system: bool,
}

impl Listed {
    /// Whether an application in `namespace` can name it.
    pub(super) fn is_in(&self, namespace: &Namespace) -> bool {
        namespace.add_to(&self.name) == self.name
    }
}

impl Plan<Vec<BrokerStatus>> {
    pub(super) fn list_brokers() -> Self {
        cluster_info().then(|info| {
            let mut brokers: Vec<_> = info.brokers.into_values().collect();
            brokers.sort_by(|a, b| a.cluster.cmp(&b.cluster));
            let statuses = brokers.iter().flat_map(|broker| {
                broker.addresses.iter().map(|(&id, address)| {
                    let cluster = broker.cluster.clone();
                    let name = broker.name.clone();
                    let address = address.clone();
                    figures(&Peer::broker(&name, &address)).map(move |figures| BrokerStatus {
                        cluster,
                        name,
                        id,
                        address,
                        figures,
                    })
                })
            });
            Ok(Plan::all(statuses))
        })
    }
}

pub(super) fn figures(broker: &Peer) -> Plan<Result<BrokerFigures, AdminError>> {
    broker.ask(Request::new(RequestCode::GET_BROKER_RUNTIME_INFO, &())).map(|answer| {
        let KeyValues { table } = answer.json()?;
        // A rate is followed by its averages over longer times.
        let number = |key: &str| table.get(key)?.split(' ').next()?.parse().ok().filter(|number: &f64| *number >= 0.0);
        let ogive = table.get(OGIVE_VERSION).map(|version| format!("Ogive {version}"));
        Ok(BrokerFigures {
            version: ogive.or_else(|| table.get("brokerVersionDesc").cloned()),
            stored_per_second: number("putTps"),
            pulled_per_second: number("getTransferredTps").or_else(|| number("getTransferedTps")),
            disk_use: number("commitLogDiskRatio"),
        })
    })
}

/// The header of any answer shows the broker's version, even that of a refusal. So this sends a request that every
/// broker answers.
pub(super) fn is_apache_4(broker: &Peer) -> Plan<bool> {
    broker
        .ask(Request::new(RequestCode::GET_BROKER_RUNTIME_INFO, &()))
        .try_map(|answer| Ok(answer.response()?.head.is_from_apache_4()))
}

/// Fails on Apache 4.x, which would answer a change to `setting` with success and drop it.
pub(super) fn require_5_x(broker: &Peer, setting: &str) -> Plan<()> {
    let error = AdminError::new(AdminErrorKind::Refused, format!("{broker} is Apache 4.x, which has no {setting}"));
    is_apache_4(broker).try_map(|is_apache_4| if is_apache_4 { Err(error) } else { Ok(()) })
}

pub(super) fn is_ogive(broker: &Peer) -> Plan<bool> {
    broker.ask(Request::new(RequestCode::GET_BROKER_RUNTIME_INFO, &())).try_map(|answer| {
        answer.response()?;
        Ok(answer.json::<KeyValues>().is_ok_and(|figures| figures.table.contains_key(OGIVE_VERSION)))
    })
}

pub(super) fn cluster_info() -> Plan<ClusterInfo> {
    ask_name_server(Request::new(RequestCode::GET_BROKER_CLUSTER_INFO, &())).try_map(|answer| answer.json())
}

/// The cluster that a change applies to, and its masters. It need not be named if there is only one.
pub(super) fn masters(cluster: Option<String>) -> Plan<(String, Vec<Peer>)> {
    cluster_info().try_map(move |info| {
        let known: BTreeSet<_> = info.brokers.values().map(|broker| &broker.cluster).collect();
        let (kind, message) = match (cluster.as_ref().or(known.first().copied()), &cluster) {
            (None, _) => (AdminErrorKind::NotFound, "no broker has registered with the name server".into()),
            (_, None) if known.len() > 1 => {
                (AdminErrorKind::InvalidInput, format!("name one of the clusters {known:?}"))
            }
            (Some(name), _) if !known.contains(name) => {
                (AdminErrorKind::NotFound, format!("there is no cluster {name:?}; the name server knows {known:?}"))
            }
            (Some(name), _) => {
                let masters = info.brokers.values().filter(|broker| broker.cluster == *name).map(master);
                return Ok((name.clone(), masters.collect::<Result<_, _>>()?));
            }
        };
        Err(AdminError::new(kind, message))
    })
}

pub(super) fn master(broker: &BrokerData) -> Result<Peer, AdminError> {
    let down = || format!("the master of the broker {:?} is down, and a slave cannot take a change", broker.name);
    let address = broker.master().ok_or_else(|| AdminError::new(AdminErrorKind::Unreachable, down()))?;
    Ok(Peer::broker(&broker.name, address))
}

/// For each broker, the process to read from: its master, or else its first slave.
pub(super) fn readable<'b>(brokers: impl IntoIterator<Item = &'b BrokerData>) -> impl Iterator<Item = Peer> {
    brokers.into_iter().filter_map(|broker| Some(Peer::broker(&broker.name, broker.addresses.values().next()?)))
}
