//! The broker's settings and figures, under the names that Apache's tools look for.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use core::mem;

use crate::broker::{Broker, Refusal, Stats};
use crate::remoting::{IncomingRequest, Response};
use crate::storage::{Request, Status};
use crate::wire::VERSION;
use crate::wire::commands::KeyValues;
use crate::{Instant, Now};

/// The release that [`VERSION`] stands for.
const VERSION_NAME: &str = "V4_9_8";
const DAY_MS: i64 = 86_400_000;
/// Rates are given over this many samples, which are ten seconds apart.
const WINDOWS: [usize; 3] = [1, 6, 60];

/// Turns running totals into rates.
pub(in crate::broker) struct Meter {
    /// Newest first; never empty.
    samples: VecDeque<(Instant, Totals)>,
    /// Days since 1970, in UTC.
    day: i64,
    this_morning: Totals,
    yesterday_morning: Totals,
    /// How far each group's offsets have risen since the newest sample, and between it and the one before.
    committed: BTreeMap<String, u64>,
    committed_before: BTreeMap<String, u64>,
}

/// Messages in, and messages out.
type Totals = [u64; 2];

impl Meter {
    pub(in crate::broker) fn new(now: Now) -> Self {
        Self {
            samples: [(now.monotonic, Totals::default())].into(),
            day: now.unix_ms / DAY_MS,
            this_morning: Totals::default(),
            yesterday_morning: Totals::default(),
            committed: BTreeMap::new(),
            committed_before: BTreeMap::new(),
        }
    }

    pub(in crate::broker) fn sample(&mut self, now: Now, stats: &Stats) {
        let totals = [stats.messages_in, stats.messages_out];
        self.samples.truncate(WINDOWS[2]);
        self.samples.push_front((now.monotonic, totals));
        self.committed_before = mem::take(&mut self.committed);
        if mem::replace(&mut self.day, now.unix_ms / DAY_MS) != self.day {
            self.yesterday_morning = mem::replace(&mut self.this_morning, totals);
        }
    }

    pub(in crate::broker) fn note_commit(&mut self, group: &str, count: u64) {
        match self.committed.get_mut(group) {
            Some(total) => *total = total.saturating_add(count),
            None => _ = self.committed.insert(group.into(), count),
        }
    }

    /// A reset is not consumption.
    pub(super) fn forget(&mut self, group: &str) {
        self.committed.remove(group);
    }

    pub(super) fn committed_per_second(&self, group: &str) -> f64 {
        self.rate(1, |_, _| self.committed_before.get(group).copied().unwrap_or(0))
    }

    fn rates(&self, direction: usize) -> String {
        WINDOWS.map(|window| format!("{:.2}", self.rate(window, |new, old| new[direction] - old[direction]))).join(" ")
    }

    fn rate(&self, window: usize, count: impl Fn(Totals, Totals) -> u64) -> f64 {
        let ((end, new), (start, old)) = (self.samples[0], self.samples[window.min(self.samples.len() - 1)]);
        if start < end { count(new, old) as f64 / end.duration_since(start).as_secs_f64() } else { 0.0 }
    }
}

impl Broker {
    /// In the syntax of a Java properties file.
    pub(super) fn show_settings(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let escape = |value: &str| value.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
        let lines: String = self.config.to_pairs().iter().map(|(key, it)| format!("{key}={}\n", escape(it))).collect();
        self.answer(request.responder(), Response::success().with_body(lines));
        Ok(())
    }

    pub(super) fn show_figures(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let to = request.responder();
        self.fetch_for(to, Request::Status, move |broker, status| broker.answer_json(to, &broker.figures(&status)))
    }

    fn figures(&self, status: &Status) -> KeyValues {
        let (stats, meter) = (self.stats(), &self.meter);
        let disk_use = status.used_bytes as f64 / status.capacity_bytes.max(1) as f64;
        let figures: &[(&str, &dyn ToString)] = &[
            ("ogiveVersion", &env!("CARGO_PKG_VERSION")),
            ("brokerVersion", &VERSION),
            ("brokerVersionDesc", &VERSION_NAME),
            ("brokerActive", &self.is_serving()),
            ("putTps", &meter.rates(0)),
            // 4.x and 5.x spell it differently.
            ("getTransferedTps", &meter.rates(1)),
            ("getTransferredTps", &meter.rates(1)),
            ("putMessageSizeTotal", &stats.bytes_in),
            ("msgPutTotalYesterdayMorning", &meter.yesterday_morning[0]),
            ("msgPutTotalTodayMorning", &meter.this_morning[0]),
            ("msgPutTotalTodayNow", &stats.messages_in),
            ("msgGetTotalYesterdayMorning", &meter.yesterday_morning[1]),
            ("msgGetTotalTodayMorning", &meter.this_morning[1]),
            ("msgGetTotalTodayNow", &stats.messages_out),
            ("sendThreadPoolQueueSize", &stats.pending_appends),
            ("sendThreadPoolQueueCapacity", &self.config.send_queue_capacity),
            ("pullThreadPoolQueueSize", &stats.pending_reads),
            // The time spent waiting for a thread or for the log's lock. This broker has neither.
            ("sendThreadPoolQueueHeadWaitTimeMills", &0),
            ("pullThreadPoolQueueHeadWaitTimeMills", &0),
            ("pageCacheLockTimeMills", &0),
            ("commitLogMinOffset", &status.log_start),
            ("commitLogMaxOffset", &status.log_end),
            ("commitLogDiskRatio", &format!("{disk_use:.4}")),
            // Tools show the time since then, which for an empty log is none.
            ("earliestMessageTimeStamp", &status.earliest_store_ms.unwrap_or(self.now.unix_ms)),
        ];
        KeyValues { table: figures.iter().map(|(name, value)| ((*name).into(), value.to_string())).collect() }
    }
}
