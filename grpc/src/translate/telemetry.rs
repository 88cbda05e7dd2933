//! How a client joins and stays, and what the broker tells it of its own accord.

use bytes::Bytes;
use ogive_core::broker::call::{self, Call, CheckBack, Role};
use prost::Message as _;

use super::consume::{DEFAULT_WAIT, MAX_INVISIBLE_TIME, filter};
use super::outgoing;
use super::status::{self, Failed, code, failure};
use crate::messages::{
    ExponentialDelays, HeartbeatRequest, ListedDelays, RecoverTransaction, RetryPolicy, Settings, TelemetryCommand,
    Time, name_of,
};

/// How often a producer tries a send, as on Apache's proxy.
const SEND_ATTEMPTS: i32 = 3;

pub(super) fn read_heartbeat(request: HeartbeatRequest) -> Call {
    Call::Heartbeat { group: Some(name_of(request.group)).filter(|group| !group.is_empty()) }
}

/// The call for a client's settings, with those settings. Its other commands answer questions that the broker never asks.
pub(super) fn read_command(command: TelemetryCommand) -> Result<Option<(Call, Settings)>, Failed> {
    let Some(settings) = command.settings else { return Ok(None) };
    if settings.client_type.is_some_and(|kind| Settings::LITE_CLIENT_TYPES.contains(&kind)) {
        return Err(failure(code::NOT_IMPLEMENTED, "this broker has no lite topics"));
    }
    let role = match (settings.publishing.clone(), settings.subscription.clone()) {
        (Some(publishing), None) => {
            Role::Producer { topics: publishing.topics.into_iter().map(|it| it.name).collect() }
        }
        (None, Some(subscription)) => Role::Consumer {
            group: name_of(subscription.group),
            subscriptions: subscription.entries.into_iter().map(|it| (name_of(it.topic), filter(it.filter))).collect(),
        },
        _ => return Err(failure(code::BAD_REQUEST, "a client's settings either publish or subscribe")),
    };
    Ok(Some((Call::Join(role), settings)))
}

/// The client's `settings`, with what the broker has to say about them.
pub(super) fn answer(mut settings: Settings, own: call::Settings) -> TelemetryCommand {
    settings.metrics = Some(());
    if let Some(publishing) = &mut settings.publishing {
        publishing.max_body_size = own.max_body_bytes.cast_signed();
        publishing.validate_message_type = true;
        // The Java SDK's producer takes no other kind of delay.
        let delays =
            ExponentialDelays { initial: Time::from_millis(10), max: Time::from_millis(1000), multiplier: 2.0 };
        settings.retry_policy =
            Some(RetryPolicy { max_attempts: SEND_ATTEMPTS, exponential: Some(delays), listed: None });
    }
    if let Some((subscription, group)) = settings.subscription.as_mut().zip(own.group) {
        subscription.fifo = Some(group.is_orderly);
        subscription.receive_batch_size = Some(own.max_receive_count.cast_signed());
        subscription.wait = Some(DEFAULT_WAIT.into());
        // A push consumer asks for each delay as an invisible time, and asks again each second if that is refused.
        let delays = group.retry_delays.into_iter().map(|delay| delay.min(MAX_INVISIBLE_TIME).into()).collect();
        settings.retry_policy = Some(RetryPolicy {
            max_attempts: group.max_attempts.try_into().unwrap_or(i32::MAX),
            exponential: None,
            listed: Some(ListedDelays { delays }),
        });
    }
    TelemetryCommand { status: Some(status::ok()), settings: Some(settings), recover: None }
}

/// The encoded command of a `Telemetry` stream that asks a producer how a transaction has ended.
pub fn recover_transaction(check_back: &CheckBack) -> Bytes {
    let record = check_back.record();
    let message = outgoing::message(&record, Bytes::copy_from_slice(record.body));
    let recover = Some(RecoverTransaction { message, transaction_id: check_back.transaction_id() });
    TelemetryCommand { status: Some(status::ok()), settings: None, recover }.encode_to_vec().into()
}
