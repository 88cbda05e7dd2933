//! The broker's figures, under the names and in the formats that Apache's tools parse.
//!
//! Apache's exporter drops all of them if one is missing, so those that mean nothing here are given as 0.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use super::Administer;
use crate::broker::common::{Caller, Refusal, ReplyTo, SendTimes, Stats};
use crate::broker::log::MAX_WAITING_READS;
use crate::broker::schedule::waiting_timer_count;
use crate::broker::work::{Answer, Pending, Step};
use crate::message::name::SCHEDULE_TOPIC;
use crate::storage::{Request, Status};
use crate::wire::VERSION;
use crate::wire::commands::KeyValues;

/// The release that [`VERSION`] stands for.
const VERSION_NAME: &str = "V4_9_8";

/// They measure threads, locks, buffers and stages that this broker does not have.
const ALWAYS_ZERO: [&str; 10] = [
    "dispatchBehindBytes",
    "dispatchMaxBuffer",
    "pageCacheLockTimeMills",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "remainTransientStoreBufferNumbs",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "timerOffsetBehind",
];

/// Apache's name for each bucket of send times but the last, and the millisecond at which it ends.
const SEND_TIME_BUCKETS: [(&str, u64); 12] = [
    ("<=0ms", 1),
    ("0~10ms", 10),
    ("10~50ms", 50),
    ("50~100ms", 100),
    ("100~200ms", 200),
    ("200~500ms", 500),
    ("500ms~1s", 1000),
    ("1~2s", 2000),
    ("2~3s", 3000),
    ("3~4s", 4000),
    ("4~5s", 5000),
    ("5~10s", 10_000),
];

#[derive(Default)]
struct Figures(BTreeMap<String, String>);

impl Administer<'_> {
    pub(crate) fn show_runtime_info(&mut self, caller: &Caller) -> Result<(), Refusal> {
        let then = Pending::Operation(caller.reply_to, Step::StatusForRuntimeInfo);
        self.log.read_for(caller.connection(), Request::Status, then)
    }

    pub(crate) fn handle_status_for_runtime_info(&mut self, to: ReplyTo, stats: &Stats, status: &Status) {
        let mut figures = Figures::default();
        ALWAYS_ZERO.into_iter().for_each(|name| figures.set(name, 0));
        self.describe_process(&mut figures);
        self.describe_sends(&mut figures, stats);
        self.describe_pulls(&mut figures, stats);
        self.describe_delays(&mut figures);
        self.describe_store(&mut figures, status);
        self.outbox.answer(to, Answer::RuntimeInfo(KeyValues { table: figures.0 }));
    }

    fn describe_process(&self, figures: &mut Figures) {
        let started = self.env.meter.started;
        figures.set("ogiveVersion", env!("CARGO_PKG_VERSION"));
        figures.set("brokerVersion", VERSION);
        figures.set("brokerVersionDesc", VERSION_NAME);
        figures.set("brokerActive", !self.env.is_closing);
        figures.set("bootTimestamp", started.unix_ms);
        figures.set("runtime", show_uptime(self.env.now.monotonic.duration_since(started.monotonic)));
    }

    fn describe_sends(&self, figures: &mut Figures, stats: &Stats) {
        let (meter, config) = (&self.env.meter, &self.env.config);
        figures.set("putTps", show_rates(meter.rates(|totals| totals.messages_in)));
        figures.set("msgPutTotalYesterdayMorning", meter.yesterday_morning().messages_in);
        figures.set("msgPutTotalTodayMorning", meter.this_morning().messages_in);
        figures.set("msgPutTotalTodayNow", stats.messages_in);
        figures.set("putMessageTimesTotal", stats.messages_in);
        figures.set("putMessageSizeTotal", stats.bytes_in);
        figures.set("putMessageAverageSize", format!("{:.2}", stats.bytes_in as f64 / stats.messages_in.max(1) as f64));

        let times = meter.send_times();
        let show_quantile = |thousandths| format!("{:.2}", times.quantile(thousandths).as_secs_f64() * 1000.0);
        figures.set("putMessageDistributeTime", show_send_times(&times));
        figures.set("putLatency99", show_quantile(990));
        figures.set("putLatency999", show_quantile(999));
        figures.set("putMessageEntireTimeMax", meter.longest_send().as_millis());

        figures.set("sendThreadPoolQueueSize", stats.pending_appends);
        figures.set("sendThreadPoolQueueCapacity", config.send_queue_capacity);
        figures.set("startAcceptSendRequestTimeStamp", config.accept_sends_from_ms);
    }

    fn describe_pulls(&self, figures: &mut Figures, stats: &Stats) {
        let meter = &self.env.meter;
        // 4.x and 5.x spell it differently.
        for name in ["getTransferedTps", "getTransferredTps"] {
            figures.set(name, show_rates(meter.rates(|totals| totals.messages_out)));
        }
        figures.set("getFoundTps", show_rates(meter.rates(|totals| totals.found)));
        figures.set("getMissTps", show_rates(meter.rates(|totals| totals.missed)));
        figures.set("getTotalTps", show_rates(meter.rates(|totals| totals.found + totals.missed)));
        figures.set("msgGetTotalYesterdayMorning", meter.yesterday_morning().messages_out);
        figures.set("msgGetTotalTodayMorning", meter.this_morning().messages_out);
        figures.set("msgGetTotalTodayNow", stats.messages_out);
        figures.set("getMessageEntireTimeMax", meter.longest_read().as_millis());
        figures.set("pullThreadPoolQueueSize", stats.pending_reads);
        figures.set("pullThreadPoolQueueCapacity", MAX_WAITING_READS);
    }

    fn describe_delays(&self, figures: &mut Figures) {
        for (id, bounds) in self.log.queues().of_topic(SCHEDULE_TOPIC) {
            let level = id.saturating_add(1);
            let delivered = self.catalog.level_offsets.get(level).unwrap_or(0);
            figures.set(format!("scheduleMessageOffset_{level}"), format!("{delivered},{}", bounds.max));
        }
        let meter = &self.env.meter;
        figures.set("timerCongestNum", waiting_timer_count(self.catalog, self.log));
        figures.set("timerReadBehind", meter.timer_lateness().as_secs());
        figures.set("timerEnqueueTps", format!("{:.2}", meter.rates(|totals| totals.timers_set)[0]));
        figures.set("timerDequeueTps", format!("{:.2}", meter.rates(|totals| totals.timers_fired)[0]));
    }

    fn describe_store(&self, figures: &mut Figures, status: &Status) {
        let &Status { used_bytes, capacity_bytes, .. } = status;
        figures.set("commitLogMinOffset", status.log_start);
        figures.set("commitLogMaxOffset", status.log_end);
        // The store measures only the log's partition.
        for name in ["commitLogDiskRatio", "consumeQueueDiskRatio"] {
            figures.set(name, format!("{:.4}", used_bytes as f64 / capacity_bytes.max(1) as f64));
        }
        let [total, free] = [capacity_bytes, capacity_bytes.saturating_sub(used_bytes)].map(show_size);
        figures.set("commitLogDirCapacity", format!("Total : {total}, Free : {free}."));
        // The exporter takes this number for bytes, whatever its unit.
        figures.set("remainHowManyDataToFlush", format!("{} B", status.unsynced_bytes));
        // Tools show the time since then, which for an empty log is none.
        figures.set("earliestMessageTimeStamp", status.earliest_store_ms.unwrap_or(self.env.now.unix_ms));
    }
}

impl Figures {
    fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }
}

fn show_rates(rates: [f64; 3]) -> String {
    rates.map(|rate| format!("{rate:.2}")).join(" ")
}

fn show_uptime(uptime: Duration) -> String {
    let seconds = uptime.as_secs();
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    format!("[ {days} days, {hours} hours, {minutes} minutes, {} seconds ]", seconds % 60)
}

fn show_size(bytes: u64) -> String {
    match bytes.checked_ilog(1024) {
        None | Some(0) => format!("{bytes} B"),
        Some(power) => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024_u64.pow(power) as f64)
        }
    }
}

fn show_send_times(times: &SendTimes) -> String {
    let ends = SEND_TIME_BUCKETS.map(|(name, end_ms)| (name, Duration::from_millis(end_ms)));
    let mut buckets = Vec::new();
    let mut start = Duration::ZERO;
    for (name, end) in ends.into_iter().chain([("10s~", Duration::MAX)]) {
        buckets.push(format!("[{name}]:{}", times.count_below(end) - times.count_below(start)));
        start = end;
    }
    buckets.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_the_largest_unit_that_it_fills() {
        let shown = [0, 1023, 1024, 3 << 29, u64::MAX].map(show_size);
        assert_eq!(shown, ["0 B", "1023 B", "1.0 KiB", "1.5 GiB", "16.0 EiB"]);
    }
}
