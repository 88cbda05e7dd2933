//! How a message asks to wait, and the delay queue that it goes to for that.

use super::timer::timer_queue;
use crate::broker::common::Refusal;
use crate::broker::common::clock::millis;
use crate::broker::config::BrokerConfig;
use crate::broker::schedule::delivery::redirected;
use crate::message::name::{SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::message::{DeliveryOptions, PropertiesBuf, Record, property};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// From 1.
    Level(u32),
    Until {
        unix_ms: i64,
    },
}

impl Wait {
    /// How a send asks to wait, if it does. A level wins over a timer.
    pub(crate) fn of(
        options: &DeliveryOptions<'_>,
        config: &BrokerConfig,
        now_ms: i64,
    ) -> Result<Option<Self>, Refusal> {
        let number = |name: &str, value: Option<&str>| {
            let invalid = |_| Refusal::illegal(format_args!("the property {name} must be a whole number"));
            value.map(|value| value.parse::<i64>().map_err(invalid)).transpose()
        };
        if let Some(level @ 1..) = number(property::DELAY, options.delay_level)? {
            return Ok(Some(Self::Level(level.try_into().unwrap_or(u32::MAX))));
        }
        let delay_ms = if let Some(seconds) = number(property::TIMER_DELAY_SECONDS, options.timer_seconds)? {
            seconds.saturating_mul(1000)
        } else if let Some(delay_ms) = number(property::TIMER_DELAY_MS, options.timer_ms)? {
            delay_ms
        } else if let Some(unix_ms) = number(property::TIMER_DELIVER_MS, options.timer_at_ms)? {
            unix_ms.saturating_sub(now_ms)
        } else {
            return Ok(None);
        };
        if !config.timers {
            return Err(Refusal::error("timers are switched off (timerWheelEnable)"));
        }
        if delay_ms > millis(config.max_timer_delay) {
            let limit = config.max_timer_delay.as_secs();
            return Err(Refusal::illegal(format_args!("a timer runs for at most {limit} seconds (timerMaxDelaySec)")));
        }
        Ok((delay_ms > 0).then(|| Self::Until { unix_ms: now_ms.saturating_add(delay_ms) }))
    }

    /// `record`, addressed to the delay queue in which it waits. What it needs on its way out goes into `properties`.
    pub(crate) fn redirect<'a>(
        self,
        config: &BrokerConfig,
        now_ms: i64,
        record: Record<'a>,
        properties: &mut PropertiesBuf,
    ) -> Record<'a> {
        match self {
            Self::Level(level) => {
                let level = level.min(config.delay_levels.len() as u32).max(1);
                properties.set(property::DELAY, itoa::Buffer::new().format(level));
                redirected(record, properties, SCHEDULE_TOPIC, level - 1)
            }
            Self::Until { unix_ms } => {
                properties.set(property::TIMER_OUT_MS, itoa::Buffer::new().format(unix_ms));
                redirected(record, properties, TIMER_TOPIC, timer_queue(unix_ms.saturating_sub(now_ms)))
            }
        }
    }
}
