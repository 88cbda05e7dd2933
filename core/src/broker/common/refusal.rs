//! A request's failure, as its response will carry it.

use alloc::string::{String, ToString};
use core::fmt::Display;

use crate::acl::Denial;
use crate::filter::FilterError;
use crate::message::name::InvalidName;
use crate::message::{BatchError, RecordError};
use crate::storage::{self, ErrorKind};
use crate::wire::json::JsonError;
use crate::wire::{FieldError, ResponseCode};

/// The code and remark with which a request is turned down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {remark}")]
pub struct Refusal {
    code: ResponseCode,
    remark: String,
}

impl Refusal {
    /// A refusal whose `remark` tells the client why.
    pub fn new(code: ResponseCode, remark: impl Display) -> Self {
        Self { code, remark: remark.to_string() }
    }

    /// The code of the response.
    pub fn code(&self) -> ResponseCode {
        self.code
    }

    /// Why the request was turned down.
    pub fn remark(&self) -> &str {
        &self.remark
    }

    /// Code 1, which is all that 4.x has for a request that makes no sense.
    pub(crate) fn error(remark: impl Display) -> Self {
        Self::new(ResponseCode::SYSTEM_ERROR, remark)
    }

    pub(crate) fn forbidden(remark: impl Display) -> Self {
        Self::new(ResponseCode::NO_PERMISSION, remark)
    }

    pub(crate) fn illegal(remark: impl Display) -> Self {
        Self::new(ResponseCode::MESSAGE_ILLEGAL, remark)
    }

    /// Operators search their logs for Apache's prefix.
    pub(crate) fn busy(remark: impl Display) -> Self {
        Self::new(ResponseCode::SYSTEM_BUSY, format_args!("[OVERLOAD]{remark}; try again shortly"))
    }

    pub(crate) fn no_such_queue(topic: &str, id: i64, queue_count: i32) -> Self {
        Self::error(format_args!("the topic {topic:?} has {queue_count} queues on this broker, so none with id {id}"))
    }

    pub(crate) fn no_message_at(log_offset: u64) -> Self {
        Self::error(format_args!(
            "no message starts at offset {log_offset} of the log; it may have expired or be damaged"
        ))
    }
}

macro_rules! refuse_with {
    ($($error:ty => $code:ident,)+) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self::new(ResponseCode::$code, error)
            }
        }
    )+};
}

refuse_with! {
    BatchError => MESSAGE_ILLEGAL,
    FieldError => SYSTEM_ERROR,
    FilterError => SUBSCRIPTION_PARSE_FAILED,
    InvalidName => SYSTEM_ERROR,
    JsonError => SYSTEM_ERROR,
    RecordError => SYSTEM_ERROR,
}

impl From<storage::Error> for Refusal {
    /// Every code but 1 promises that nothing was stored.
    fn from(error: storage::Error) -> Self {
        match error.kind() {
            ErrorKind::Illegal => Self::illegal(error),
            ErrorKind::Unavailable => Self::new(ResponseCode::SERVICE_NOT_AVAILABLE, error),
            ErrorKind::Busy => Self::busy(error),
            ErrorKind::Uncertain | ErrorKind::Unreadable => Self::error(error),
        }
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Header(_) | Denial::Body(_) => Self::error(denial),
            _ => Self::forbidden(denial),
        }
    }
}
