//! The broker's settings and figures, under the names that Apache's tools look for.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::Administer;
use crate::broker::catalog::Document;
use crate::broker::common::{Caller, Refusal, ReplyTo, Stats};
use crate::broker::work::{Answer, Pending, Step};
use crate::storage::{Request, Status};
use crate::wire::VERSION;
use crate::wire::commands::KeyValues;

/// The release that [`VERSION`] stands for.
const VERSION_NAME: &str = "V4_9_8";

impl Administer<'_> {
    /// A document as it would be saved now.
    pub(crate) fn document(&self, document: Document) -> Vec<u8> {
        self.catalog.render(document)
    }

    /// The settings, in the syntax of a Java properties file.
    pub(crate) fn settings(&self) -> String {
        let escape = |value: &str| value.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
        self.env.config.to_pairs().iter().map(|(key, value)| format!("{key}={}\n", escape(value))).collect()
    }

    pub(crate) fn show_runtime_info(&mut self, caller: &Caller) -> Result<(), Refusal> {
        self.log.read_for(
            caller.connection(),
            Request::Status,
            Pending::Operation(caller.reply_to, Step::StatusForRuntimeInfo),
        )
    }

    pub(crate) fn handle_status_for_runtime_info(&mut self, to: ReplyTo, stats: &Stats, status: &Status) {
        let meter = &self.env.meter;
        let show_rates = |rates: [f64; 3]| rates.map(|rate| format!("{rate:.2}")).join(" ");
        let rates_in = show_rates(meter.rates(|totals| totals.messages_in));
        let rates_out = show_rates(meter.rates(|totals| totals.messages_out));
        let disk_use = status.used_bytes as f64 / status.capacity_bytes.max(1) as f64;
        let figures: &[(&str, &dyn ToString)] = &[
            ("ogiveVersion", &env!("CARGO_PKG_VERSION")),
            ("brokerVersion", &VERSION),
            ("brokerVersionDesc", &VERSION_NAME),
            ("brokerActive", &!self.env.is_closing),
            ("putTps", &rates_in),
            // 4.x and 5.x spell it differently.
            ("getTransferedTps", &rates_out),
            ("getTransferredTps", &rates_out),
            ("putMessageSizeTotal", &stats.bytes_in),
            ("msgPutTotalYesterdayMorning", &meter.yesterday_morning().messages_in),
            ("msgPutTotalTodayMorning", &meter.this_morning().messages_in),
            ("msgPutTotalTodayNow", &stats.messages_in),
            ("msgGetTotalYesterdayMorning", &meter.yesterday_morning().messages_out),
            ("msgGetTotalTodayMorning", &meter.this_morning().messages_out),
            ("msgGetTotalTodayNow", &stats.messages_out),
            ("sendThreadPoolQueueSize", &stats.pending_appends),
            ("sendThreadPoolQueueCapacity", &self.env.config.send_queue_capacity),
            ("pullThreadPoolQueueSize", &stats.pending_reads),
            // The time spent waiting for a thread or for the log's lock. This broker has neither.
            ("sendThreadPoolQueueHeadWaitTimeMills", &0),
            ("pullThreadPoolQueueHeadWaitTimeMills", &0),
            ("pageCacheLockTimeMills", &0),
            ("commitLogMinOffset", &status.log_start),
            ("commitLogMaxOffset", &status.log_end),
            ("commitLogDiskRatio", &format!("{disk_use:.4}")),
            // Tools show the time since then, which for an empty log is none.
            ("earliestMessageTimeStamp", &status.earliest_store_ms.unwrap_or(self.env.now.unix_ms)),
        ];
        let table = figures.iter().map(|(name, value)| ((*name).into(), value.to_string())).collect();
        self.outbox.answer(to, Answer::RuntimeInfo(KeyValues { table }));
    }
}
