//! When and to whom a message is delivered: delays, timers and replies.

use alloc::format;
use core::time::Duration;

use bytes::Bytes;

use super::{InvalidMessage, Message, Properties, name, property};

/// What a new delay replaces. A broker would prefer some to it, and `TIMER_OUT_MS` would switch a new timer off.
const DELAYS: [&str; 5] = [
    property::DELAY,
    property::TIMER_DELAY_SECONDS,
    property::TIMER_DELAY_MS,
    property::TIMER_DELIVER_MS,
    property::TIMER_OUT_MS,
];

impl Message {
    /// The reply to a consumed request, made from that request's properties. Send it like any other message.
    pub fn reply_to(request: Properties<'_>, body: impl Into<Bytes>) -> Self {
        let cluster = request.get(property::CLUSTER).unwrap_or_default();
        let reply = Self::new(format!("{cluster}{}", name::REPLY_SUFFIX), body);
        let mut reply = reply.with_checked(property::MESSAGE_TYPE, property::REPLY);
        for name in [property::CORRELATION_ID, property::REPLY_TO_CLIENT, property::TTL, property::CLUSTER] {
            reply = match request.get(name) {
                Some(_) if name == property::CLUSTER => reply,
                Some(value) => reply.with_checked(name, value),
                None => reply.violating(InvalidMessage::NotARequest(name)),
            };
        }
        reply
    }

    /// Delays delivery by one of the broker's levels, in place of any other delay. 0 is none, and by default 1 to 18
    /// are 1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h.
    pub fn with_delay_level(self, level: u8) -> Self {
        self.delayed(property::DELAY, level.into())
    }

    /// Delays delivery by a time from when the broker gets the message, in place of any other delay.
    ///
    /// Apache 4.x has no timers, so a send to it fails. Apache 5.x allows 3 days by default.
    pub fn with_delay(self, delay: Duration) -> Self {
        self.delayed(property::TIMER_DELAY_MS, delay.as_millis())
    }

    /// Delays delivery until a time since 1970, in place of any other delay. The limits are those of
    /// [`with_delay`](Self::with_delay).
    pub fn with_delivery_time(self, since_1970: Duration) -> Self {
        self.delayed(property::TIMER_DELIVER_MS, since_1970.as_millis())
    }

    /// Lets the broker acknowledge before its disk and slaves have the message, even if it is set to wait for them.
    pub fn without_waiting_for_store(self) -> Self {
        self.with_checked(property::WAIT, "false")
    }

    fn delayed(mut self, name: &str, amount: u128) -> Self {
        DELAYS.iter().for_each(|name| self.0.properties.remove(name));
        if amount > 0 {
            // The broker adds its clock to a delay, and would deliver at once if that overflowed.
            self.0.properties.push(name, itoa::Buffer::new().format(amount.min(1 << 62)));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn the_last_delay_replaces_the_others() {
        let message = Message::new("T", "x").with_delay_level(3).with_delay(Duration::from_secs(2));
        assert_eq!(message.properties().iter().collect::<Vec<_>>(), [("TIMER_DELAY_MS", "2000")]);
        assert_eq!(message.with_delay_level(0), Message::new("T", "x"));
    }

    #[test]
    fn a_delivered_timer_message_can_be_given_a_new_timer() {
        let delivered = Properties::new("TIMER_DELAY_SEC\u{1}9\u{2}TIMER_OUT_MS\u{1}1000");
        let message = Message::received("T", "x".into(), 0, delivered).with_delay(Duration::from_secs(2));
        assert_eq!(message.properties().iter().collect::<Vec<_>>(), [("TIMER_DELAY_MS", "2000")]);
    }

    #[test]
    fn a_reply_goes_to_the_requests_cluster() {
        let request =
            "CLUSTER\u{1}C\u{2}CORRELATION_ID\u{1}7\u{2}REPLY_TO_CLIENT\u{1}me\u{2}TTL\u{1}3000\u{2}own\u{1}x";
        let reply = Message::reply_to(Properties::new(request), "pong");
        assert_eq!((reply.topic(), reply.check(4)), ("C_REPLY_TOPIC", Ok(())));
        let expected = [("MSG_TYPE", "reply"), ("CORRELATION_ID", "7"), ("REPLY_TO_CLIENT", "me"), ("TTL", "3000")];
        assert_eq!(reply.properties().iter().collect::<Vec<_>>(), expected);

        let to_plain_message = Message::reply_to(Properties::new("CLUSTER\u{1}C"), "pong");
        assert_eq!(to_plain_message.check(4), Err(InvalidMessage::NotARequest("CORRELATION_ID")));
    }
}
