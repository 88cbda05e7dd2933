//! What a message's properties ask of a broker. The producer and the broker read them by the same rules.

use super::{Properties, name, property};

/// The properties that say when a message is delivered, and what its acknowledgement waits for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DeliveryOptions<'a> {
    /// `WAIT=false`: the acknowledgement waits for neither the disk nor a slave.
    pub(crate) skips_store_wait: bool,
    pub(crate) transactional: bool,
    pub(crate) delay_level: Option<&'a str>,
    pub(crate) timer_seconds: Option<&'a str>,
    pub(crate) timer_ms: Option<&'a str>,
    pub(crate) timer_at_ms: Option<&'a str>,
    pub(crate) cancels_timer: bool,
    /// Whether a broker has held the message back before, as a half or a delayed message.
    was_held_back: bool,
}

impl<'a> DeliveryOptions<'a> {
    /// Finds them among a message's `properties`. It always runs the iterator to its end.
    #[inline]
    pub(crate) fn read(properties: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut found = Self::default();
        let mut timer_has_run = false;
        for (name, value) in properties {
            match name {
                property::WAIT => found.skips_store_wait = !value.eq_ignore_ascii_case("true"),
                property::TRANSACTIONAL => found.transactional = value.eq_ignore_ascii_case("true"),
                property::DELAY => found.delay_level = Some(value),
                property::TIMER_DELAY_SECONDS => found.timer_seconds = Some(value),
                property::TIMER_DELAY_MS => found.timer_ms = Some(value),
                property::TIMER_DELIVER_MS => found.timer_at_ms = Some(value),
                property::TIMER_TO_CANCEL => found.cancels_timer = true,
                property::TIMER_OUT_MS => timer_has_run = true,
                property::REAL_TOPIC => found.was_held_back = true,
                _ => {}
            }
        }
        if timer_has_run {
            // A delivered timer message that is sent on with its properties does not wait again, as on Apache.
            return Self { timer_seconds: None, timer_ms: None, timer_at_ms: None, cancels_timer: false, ..found };
        }
        found
    }

    pub(crate) fn of(properties: Properties<'a>) -> Self {
        Self::read(properties.iter())
    }

    pub(crate) fn has_delay_level(&self) -> bool {
        asks_to_wait(self.delay_level)
    }

    pub(crate) fn has_timer(&self) -> bool {
        self.cancels_timer || [self.timer_seconds, self.timer_ms, self.timer_at_ms].into_iter().any(asks_to_wait)
    }

    /// A committed message keeps `TRAN_MSG`, and may be sent on with it.
    pub(crate) fn begins_transaction(&self) -> bool {
        self.transactional && !self.was_held_back
    }

    /// Leaves out a wait that is over at `now_ms`. A delivered message keeps the level or the time that it waited for.
    pub(crate) fn without_finished_wait(self, now_ms: i64) -> Self {
        let is_past = |time: &str| time.parse().is_ok_and(|unix_ms: i64| unix_ms <= now_ms);
        Self {
            delay_level: self.delay_level.filter(|_| !self.was_held_back),
            timer_at_ms: self.timer_at_ms.filter(|time| !is_past(time)),
            ..self
        }
    }

    /// What keeps the message out of a batch for `topic`, in words that follow "a batch cannot hold".
    ///
    /// A batch goes straight to its queue, so it takes no message that the broker would have to put elsewhere first.
    #[inline]
    pub(crate) fn why_not_batchable(&self, topic: &str) -> Option<&'static str> {
        let reasons = [
            (self.has_delay_level(), "a message with a delay or a timer (DELAY)"),
            (asks_to_wait(self.timer_seconds), "a message with a delay or a timer (TIMER_DELAY_SEC)"),
            (asks_to_wait(self.timer_ms), "a message with a delay or a timer (TIMER_DELAY_MS)"),
            (asks_to_wait(self.timer_at_ms), "a message with a delay or a timer (TIMER_DELIVER_MS)"),
            (self.cancels_timer, "a message that cancels a timer (TIMER_DEL_UNIQKEY)"),
            (self.begins_transaction(), "a transactional message (TRAN_MSG)"),
            (topic.starts_with(name::RETRY_PREFIX), "a message for a retry topic"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

/// Java's clients write 0 or less for no wait. A value that is no number still shows that its sender wanted one.
#[inline]
fn asks_to_wait(value: Option<&str>) -> bool {
    value.is_some_and(|value| !matches!(value.parse(), Ok(..=0_i64)))
}
