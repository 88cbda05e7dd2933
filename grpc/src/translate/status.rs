//! The status in a response. A call that fails has one too, under the gRPC status OK.

use std::fmt::Display;

use ogive_core::broker::call::{CallError, CallErrorKind};
use ogive_core::wire::ResponseCode;

use crate::messages::Status;

/// The status of a request that is turned down.
pub(crate) type Failed = Status;

pub(crate) mod code {
    pub(crate) const OK: i32 = 20_000;
    pub(crate) const MULTIPLE_RESULTS: i32 = 30_000;
    pub(crate) const BAD_REQUEST: i32 = 40_000;
    pub(crate) const ILLEGAL_TOPIC: i32 = 40_002;
    pub(crate) const ILLEGAL_CONSUMER_GROUP: i32 = 40_003;
    pub(crate) const ILLEGAL_MESSAGE_TAG: i32 = 40_004;
    pub(crate) const ILLEGAL_MESSAGE_KEY: i32 = 40_005;
    pub(crate) const ILLEGAL_MESSAGE_GROUP: i32 = 40_006;
    pub(crate) const ILLEGAL_MESSAGE_PROPERTY_KEY: i32 = 40_007;
    pub(crate) const INVALID_TRANSACTION_ID: i32 = 40_008;
    pub(crate) const ILLEGAL_MESSAGE_ID: i32 = 40_009;
    pub(crate) const ILLEGAL_FILTER_EXPRESSION: i32 = 40_010;
    pub(crate) const ILLEGAL_INVISIBLE_TIME: i32 = 40_011;
    pub(crate) const ILLEGAL_DELIVERY_TIME: i32 = 40_012;
    pub(crate) const INVALID_RECEIPT_HANDLE: i32 = 40_013;
    pub(crate) const MESSAGE_PROPERTY_CONFLICT_WITH_TYPE: i32 = 40_014;
    pub(crate) const MESSAGE_CORRUPTED: i32 = 40_016;
    pub(crate) const CLIENT_ID_REQUIRED: i32 = 40_017;
    pub(crate) const UNAUTHORIZED: i32 = 40_100;
    pub(crate) const FORBIDDEN: i32 = 40_300;
    pub(crate) const MESSAGE_NOT_FOUND: i32 = 40_401;
    pub(crate) const TOPIC_NOT_FOUND: i32 = 40_402;
    pub(crate) const CONSUMER_GROUP_NOT_FOUND: i32 = 40_403;
    pub(crate) const MESSAGE_BODY_TOO_LARGE: i32 = 41_301;
    pub(crate) const MESSAGE_BODY_EMPTY: i32 = 41_302;
    pub(crate) const TOO_MANY_REQUESTS: i32 = 42_900;
    pub(crate) const MESSAGE_PROPERTIES_TOO_LARGE: i32 = 43_101;
    pub(crate) const INTERNAL_SERVER_ERROR: i32 = 50_001;
    pub(crate) const HA_NOT_AVAILABLE: i32 = 50_002;
    pub(crate) const NOT_IMPLEMENTED: i32 = 50_100;
    pub(crate) const MASTER_PERSISTENCE_TIMEOUT: i32 = 50_401;
    pub(crate) const SLAVE_PERSISTENCE_TIMEOUT: i32 = 50_402;
}

pub(super) fn ok() -> Status {
    Status { code: code::OK, message: "OK".into() }
}

pub(super) fn failure(code: i32, message: impl Display) -> Failed {
    Status { code, message: message.to_string() }
}

pub(super) fn malformed(error: prost::DecodeError) -> Failed {
    failure(code::BAD_REQUEST, error)
}

pub(crate) fn of(error: &CallError) -> Failed {
    let code = match error.kind() {
        CallErrorKind::Denied => code::UNAUTHORIZED,
        CallErrorKind::BadTopic => code::ILLEGAL_TOPIC,
        CallErrorKind::BadGroup => code::ILLEGAL_CONSUMER_GROUP,
        CallErrorKind::WrongMessageKind => code::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
        CallErrorKind::BodyTooLarge => code::MESSAGE_BODY_TOO_LARGE,
        CallErrorKind::TimerTooLong => code::ILLEGAL_DELIVERY_TIME,
        CallErrorKind::BadHandle => code::INVALID_RECEIPT_HANDLE,
        CallErrorKind::BadTransactionId => code::INVALID_TRANSACTION_ID,
        CallErrorKind::Refused(refusal) => of_refusal(refusal),
        _ => code::INTERNAL_SERVER_ERROR,
    };
    failure(code, error)
}

/// The status of a response that has one for each entry: theirs, if they agree.
pub(super) fn overall<'a>(mut entries: impl Iterator<Item = &'a Status>) -> Status {
    match entries.next() {
        Some(first) if entries.all(|other| other.code == first.code) => first.clone(),
        _ => failure(code::MULTIPLE_RESULTS, "the entries have different results"),
    }
}

fn of_refusal(refusal: ResponseCode) -> i32 {
    match refusal {
        ResponseCode::SYSTEM_BUSY | ResponseCode::POLLING_FULL | ResponseCode::FLOW_CONTROL => code::TOO_MANY_REQUESTS,
        ResponseCode::REQUEST_CODE_NOT_SUPPORTED => code::NOT_IMPLEMENTED,
        ResponseCode::FLUSH_DISK_TIMEOUT => code::MASTER_PERSISTENCE_TIMEOUT,
        ResponseCode::SLAVE_NOT_AVAILABLE => code::HA_NOT_AVAILABLE,
        ResponseCode::FLUSH_SLAVE_TIMEOUT => code::SLAVE_PERSISTENCE_TIMEOUT,
        ResponseCode::MESSAGE_ILLEGAL | ResponseCode::INVALID_PARAMETER => code::BAD_REQUEST,
        ResponseCode::NO_PERMISSION => code::FORBIDDEN,
        ResponseCode::TOPIC_NOT_EXIST => code::TOPIC_NOT_FOUND,
        ResponseCode::SUBSCRIPTION_PARSE_FAILED => code::ILLEGAL_FILTER_EXPRESSION,
        ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST => code::CONSUMER_GROUP_NOT_FOUND,
        _ => code::INTERNAL_SERVER_ERROR,
    }
}
