//! The side that has the log.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use bytes::Bytes;

use super::links::Links;
use super::{Fault, gather};
use crate::storage::{LogPiece, Reply, Request};
use crate::{ConnectionId, Instant};

pub(super) const MAX_SLAVES: usize = 16;
/// The most of the log in one frame. Apache's slave takes up to 4 MiB.
pub(super) const MAX_FRAME_BYTES: usize = 256 << 10;

pub(crate) struct Master {
    log_end: u64,
    confirmed: u64,
    feeds: BTreeMap<ConnectionId, Feed>,
}

#[derive(Default)]
struct Feed {
    partial_report: Vec<u8>,
    /// Known from the first report on.
    place: Option<Place>,
    is_reading: bool,
}

#[derive(Clone, Copy)]
struct Place {
    reported: u64,
    sent: u64,
}

impl Master {
    pub(super) fn new(log_end: u64) -> Self {
        Self { log_end, confirmed: 0, feeds: BTreeMap::new() }
    }

    /// Some slave has stored the log up to here.
    pub(crate) fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// How many bytes each connected slave lacks.
    pub(crate) fn lags(&self) -> impl Iterator<Item = u64> {
        self.feeds.values().filter_map(|feed| Some(self.log_end.saturating_sub(feed.place?.reported)))
    }

    pub(super) fn log_grew(&mut self, end: u64) {
        self.log_end = self.log_end.max(end);
    }

    pub(super) fn handle_accepted(&mut self, links: &mut Links, connection: ConnectionId) {
        if self.feeds.len() == MAX_SLAVES {
            return links.close(connection, format_args!("the master has its limit of {MAX_SLAVES} slaves"));
        }
        self.feeds.insert(connection, Feed::default());
    }

    pub(super) fn handle_bytes(&mut self, links: &mut Links, id: ConnectionId, mut bytes: &[u8]) -> Result<(), Fault> {
        let Some(feed) = self.feeds.get_mut(&id) else { return Ok(()) };
        while let Some(offset) = gather(&mut feed.partial_report, &mut bytes).map(u64::from_be_bytes) {
            match &mut feed.place {
                None if offset > self.log_end => return Err(Fault::SlaveAhead(offset)),
                // This confirms nothing: what the slave has may have come from a log that this master has lost.
                None => feed.place = Some(Place { reported: offset, sent: offset }),
                Some(place) if offset > place.sent => return Err(Fault::FalseReport(offset)),
                Some(place) if offset > place.reported => {
                    place.reported = offset;
                    self.confirmed = self.confirmed.max(offset);
                    links.note_progress(id);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn poll_request(&mut self, links: &Links) -> Option<(ConnectionId, Request)> {
        self.feeds.iter_mut().find_map(|(&connection, feed)| {
            let range = feed.place?.sent..self.log_end;
            if range.is_empty() || feed.is_reading || links.unwritten_bytes(connection) > MAX_FRAME_BYTES {
                return None;
            }
            feed.is_reading = true;
            Some((connection, Request::Log { range, max_bytes: MAX_FRAME_BYTES }))
        })
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        links: &mut Links,
        connection: ConnectionId,
        reply: Reply,
    ) -> Result<(), Fault> {
        let Some(Feed { place: Some(place), is_reading, .. }) = self.feeds.get_mut(&connection) else { return Ok(()) };
        let Reply::Log(LogPiece { offset, bytes }) = reply else { return Err(Fault::WrongReply) };
        // An empty slave starts wherever the log does.
        if offset != place.sent && place.sent != 0 {
            return Err(Fault::SlaveTooFarBehind(place.sent));
        }
        (place.sent, *is_reading) = (offset + bytes.len() as u64, false);
        links.send(now, connection, header(offset, bytes.len()));
        links.send(now, connection, bytes);
        Ok(())
    }

    pub(super) fn send_heartbeat(&self, now: Instant, links: &mut Links, connection: ConnectionId) {
        // An empty Apache slave starts its log at the first frame's offset, and only the store knows where ours starts.
        let is_known = |place: &Place| place.sent > 0 || self.log_end == 0;
        if let Some(place) = self.feeds.get(&connection).and_then(|feed| feed.place).filter(is_known) {
            links.send(now, connection, header(place.sent, 0));
        }
    }

    pub(super) fn settle(&mut self, links: &Links) {
        self.feeds.retain(|&connection, _| links.is_open(connection));
    }
}

pub(super) fn header(offset: u64, length: usize) -> Bytes {
    [&offset.to_be_bytes()[..], &(length as u32).to_be_bytes()].concat().into()
}
