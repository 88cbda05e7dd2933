//! A request's failure, as its response will carry it.

use alloc::string::{String, ToString};
use core::fmt::Display;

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
    pub(super) code: ResponseCode,
    pub(super) remark: String,
}

impl Refusal {
    /// A refusal whose `remark` tells the client why.
    pub fn new(code: ResponseCode, remark: impl Display) -> Self {
        Self { code, remark: remark.to_string() }
    }

    /// Code 1, which is all that 4.x has for a request that makes no sense.
    pub(super) fn error(remark: impl Display) -> Self {
        Self::new(ResponseCode::SYSTEM_ERROR, remark)
    }

    pub(super) fn forbidden(remark: impl Display) -> Self {
        Self::new(ResponseCode::NO_PERMISSION, remark)
    }

    pub(super) fn illegal(remark: impl Display) -> Self {
        Self::new(ResponseCode::MESSAGE_ILLEGAL, remark)
    }

    /// Operators search their logs for Apache's prefix.
    pub(super) fn busy(remark: impl Display) -> Self {
        Self::new(ResponseCode::SYSTEM_BUSY, format_args!("[OVERLOAD]{remark}; try again shortly"))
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
