//! The settings, the time, and the places where the broker's parts report.

use core::net::{Ipv4Addr, SocketAddr};

use super::budget::Budget;
use super::clock;
use super::event::Event;
use super::event_queue::EventQueue;
use super::meter::Meter;
use super::refusal::Refusal;
use super::stats::Stats;
use super::traffic::Traffic;
use crate::Now;
use crate::broker::config::BrokerConfig;
use crate::message::{Properties, Record, SysFlag};
use crate::wire::{Permissions, ResponseCode};

/// What any operation may need, whichever parts it works on.
pub(crate) struct Environment {
    pub(crate) config: BrokerConfig,
    /// The time of the input that is being handled.
    pub(crate) now: Now,
    pub(crate) random: fastrand::Rng,
    /// The address in records and offset ids.
    pub(crate) store_host: SocketAddr,
    /// Once the broker closes, work that is in hand ends and no more is begun.
    pub(crate) is_closing: bool,
    pub(crate) budget: Budget,
    pub(crate) events: EventQueue,
    /// The running totals. [`Broker::stats`](crate::broker::Broker::stats) adds what the parts count themselves.
    pub(crate) stats: Stats,
    pub(crate) role_changes: u64,
    pub(crate) meter: Meter,
    pub(crate) traffic: Traffic,
}

impl Environment {
    pub(crate) fn new(config: BrokerConfig, now: Now, seed: u64) -> Self {
        let ip = config.advertised_ip().unwrap_or(Ipv4Addr::LOCALHOST.into());
        Self {
            now,
            random: fastrand::Rng::with_seed(seed),
            store_host: SocketAddr::new(ip, config.port),
            is_closing: false,
            budget: Budget::new(&config.limits()),
            events: EventQueue::default(),
            stats: Stats::default(),
            role_changes: 0,
            meter: Meter::new(now),
            traffic: Traffic::new(now.monotonic),
            config,
        }
    }

    /// Takes the time of a new input, and reports it if the Unix clock has jumped.
    pub(crate) fn set_now(&mut self, now: Now) {
        let before = core::mem::replace(&mut self.now, now);
        if before != now
            && let Some(by_ms) = clock::jump_ms(before, now)
        {
            self.note_clock_jump(by_ms);
        }
    }

    pub(crate) fn note_clock_jump(&mut self, by_ms: i64) {
        self.stats.clock_jumps += 1;
        self.events.push(Event::ClockJumped { by_ms, unix_ms: self.now.unix_ms });
    }

    /// Refuses new work once the broker is closing.
    pub(crate) fn check_serving(&self) -> Result<(), Refusal> {
        if self.is_closing {
            return Err(Refusal::new(ResponseCode::SERVICE_NOT_AVAILABLE, "the broker is shutting down"));
        }
        Ok(())
    }

    /// Whether `brokerPermission` has `wanted`.
    pub(crate) fn allows(&self, wanted: Permissions) -> bool {
        Permissions(self.config.permission.cast_signed()).contains(wanted)
    }

    /// A record that no producer has sent.
    pub(crate) fn new_record<'a>(&self, topic: &'a str, queue_id: u32, body: &'a [u8]) -> Record<'a> {
        Record {
            topic,
            queue_id,
            queue_offset: 0,
            log_offset: 0,
            flag: 0,
            sys_flag: SysFlag::default(),
            born_ms: self.now.unix_ms,
            born_host: self.store_host,
            store_ms: self.now.unix_ms,
            store_host: self.store_host,
            reconsume_times: 0,
            half_log_offset: 0,
            body,
            properties: Properties::default(),
        }
    }

    /// A copy of `record` that is stored here and now.
    pub(crate) fn copy_of<'a>(&self, record: Record<'a>) -> Record<'a> {
        Record { store_ms: self.now.unix_ms, store_host: self.store_host, ..record }
    }
}
