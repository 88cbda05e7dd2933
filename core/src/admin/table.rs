//! Reading a broker's table of topics or of groups.
//!
//! Apache 5.5 gives a table in pages, sorted by name, because a large one does not fit into a frame. Other brokers
//! ignore the request for a page, and give the whole table with no total.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::plan::{Answer, Peer};
use super::{AdminError, AdminErrorKind, Plan};
use crate::remoting::Request;
use crate::wire::RequestCode;
use crate::wire::commands::{GroupPageRequest, Page, PageResponse, TopicPageRequest};

/// The most that Apache gives by default.
const PAGE_ENTRIES: usize = 2_000;
const MAX_ENTRIES: usize = 1_000_000;
/// How often the table may change while it is read. Each time, the broker starts again at the first page.
const MAX_RESTARTS: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Table {
    Topics,
    Groups,
}

impl Table {
    /// Every entry, by name.
    pub(super) fn read<T: DeserializeOwned + Send + 'static>(self, broker: &Peer) -> Plan<BTreeMap<String, T>> {
        Reader::new(self, broker, None).read_page()
    }

    /// The entry called `name`. No page after it is read.
    pub(super) fn find<T: DeserializeOwned + Send + 'static>(self, broker: &Peer, name: &str) -> Plan<Option<T>> {
        Reader::new(self, broker, Some(name.into())).read_page().map(|found| found.into_values().next())
    }

    fn request(self, first: usize, version: Option<&str>) -> Request {
        let first = first as u64;
        let count = PAGE_ENTRIES as u64;
        match self {
            Self::Topics => {
                Request::new(RequestCode::GET_ALL_TOPIC_CONFIG, &TopicPageRequest { first, count, version })
            }
            Self::Groups => {
                Request::new(RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, &GroupPageRequest { first, count, version })
            }
        }
    }
}

struct Reader<T> {
    table: Table,
    broker: Peer,
    /// The only entry to keep, or `None` for all.
    wanted: Option<String>,
    kept: BTreeMap<String, T>,
    read_count: usize,
    /// The version of the table that the pages so far came from.
    version: Option<Value>,
    restart_count: u32,
}

impl<T: DeserializeOwned + Send + 'static> Reader<T> {
    fn new(table: Table, broker: &Peer, wanted: Option<String>) -> Self {
        let broker = broker.clone();
        Self { table, broker, wanted, kept: BTreeMap::new(), read_count: 0, version: None, restart_count: 0 }
    }

    fn read_page(mut self) -> Plan<BTreeMap<String, T>> {
        let version = self.version.as_ref().map(Value::to_string);
        self.broker.ask(self.table.request(self.read_count, version.as_deref())).then(move |answer| {
            let is_done = self.add_page(&answer)?;
            Ok(if is_done { Plan::done(self.kept) } else { self.read_page() })
        })
    }

    /// Returns whether no further page is needed.
    fn add_page(&mut self, answer: &Answer) -> Result<bool, AdminError> {
        let header: PageResponse = answer.frame()?.fields.parse().map_err(|error| answer.malformed(error))?;
        let total = header.group_count.or(header.topic_count).unwrap_or(0);
        let Page { version, entries } = answer.json::<Page<T>>()?;
        if self.version.as_ref().is_some_and(|earlier| *earlier != version) {
            self.restart()?;
        }
        self.version = Some(version);
        self.read_count += entries.len();
        if self.read_count > MAX_ENTRIES {
            return Err(answer.malformed(format_args!("the table has more than {MAX_ENTRIES} entries")));
        }
        let is_last = entries.is_empty() || self.read_count as u64 >= total;
        self.kept.extend(entries.into_iter().filter(|(name, _)| self.wanted.as_ref().is_none_or(|it| it == name)));
        Ok(is_last || (self.wanted.is_some() && !self.kept.is_empty()))
    }

    fn restart(&mut self) -> Result<(), AdminError> {
        if self.restart_count == MAX_RESTARTS {
            let message = format!("the table of {} kept changing while it was read; try again", self.broker);
            return Err(AdminError::new(AdminErrorKind::Refused, message));
        }
        self.restart_count += 1;
        self.read_count = 0;
        self.kept.clear();
        Ok(())
    }
}
