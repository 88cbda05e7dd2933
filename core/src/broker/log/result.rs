//! How a piece of the store's work has ended.

use alloc::vec::Vec;

use bytes::Bytes;

use crate::storage::{Appended, Entry, Error, ErrorKind, Page, Reply, Status, TimePosition};

/// The store's reply or replies. Whoever asked knows which kind to expect, and a store that gives another has failed.
#[derive(Debug)]
pub(crate) enum StoreResult {
    One(Result<Reply, Error>),
    Several(Result<Vec<Reply>, Error>),
}

impl StoreResult {
    /// The one reply.
    #[inline]
    pub(crate) fn into_one<R: FromReply>(self) -> Result<R, Error> {
        let reply = match self {
            Self::One(reply) => Some(reply?),
            Self::Several(replies) => replies?.pop(),
        };
        reply.and_then(R::from_reply).ok_or_else(mismatch)
    }

    /// The replies to [`Log::read_all`](super::Log::read_all).
    pub(crate) fn into_all<R: FromReply>(self) -> Result<Vec<R>, Error> {
        let Self::Several(replies) = self else { return Err(mismatch()) };
        replies?.into_iter().map(|reply| R::from_reply(reply).ok_or_else(mismatch)).collect()
    }

    /// Whether the work has succeeded.
    pub(crate) fn into_result(self) -> Result<(), Error> {
        self.into_one::<Reply>().map(drop)
    }
}

/// The content of one kind of [`Reply`].
pub(crate) trait FromReply: Sized {
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for Reply {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(reply)
    }
}

macro_rules! from_reply {
    ($($variant:ident($type:ty),)+) => {$(
        impl FromReply for $type {
            fn from_reply(reply: Reply) -> Option<Self> {
                if let Reply::$variant(content) = reply { Some(content) } else { None }
            }
        }
    )+};
}

from_reply! {
    Appended(Appended),
    Entries(Vec<Entry>),
    Page(Page),
    Position(TimePosition),
    Record(Option<Bytes>),
    Records(Bytes),
    Status(Status),
    StoreTime(Option<i64>),
}

pub(super) fn mismatch() -> Error {
    Error::new(ErrorKind::Uncertain, "the store's replies do not match its requests")
}
