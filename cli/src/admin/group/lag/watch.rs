//! `ogive group lag --watch`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use ogive_tokio::admin::{AdminError, AdminErrorKind, LagReport, QueueReport, Rates};
use ogive_tokio::message::Queue;

use super::view::{Format, View};
use crate::admin::warn;
use crate::signals::StopSignals;
use crate::{output, time};

/// Consumers commit every few seconds, so a rate over less time than this would jump between zero and too much.
const RATE_WINDOW_MS: i64 = 10_000;
/// Moves the cursor to the top, and erases all below it.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Shows `count` reports, or goes on until it is interrupted. A failure is shown and is not counted.
pub(super) async fn run(
    ask: impl AsyncFn() -> Result<LagReport, AdminError>,
    format: Format<'_>,
    interval: Duration,
    count: Option<u64>,
) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let watch = async {
        let mut history = History::default();
        let mut screen = Screen::new(format.json);
        let mut shown_count = 0;
        loop {
            match ask().await {
                Ok(report) => {
                    let mut view = format.view(&report, Some(&history.add(&report)));
                    view.warnings.extend(history.warn_of_lost_brokers(&report));
                    screen.show(view)?;
                    shown_count += 1;
                }
                // A wrong name or a missing right will not mend itself.
                Err(error) if shown_count == 0 && error.kind() != AdminErrorKind::Unreachable => {
                    return Err(error.into());
                }
                Err(error) => {
                    screen.show(View { lines: Vec::new(), warnings: vec![format!("{error}; trying again")] })?;
                }
            }
            if count == Some(shown_count) {
                return Ok(());
            }
            tokio::time::sleep(interval).await;
        }
    };
    tokio::select! {
        result = watch => result,
        () = signals.next() => Ok(()),
    }
}

/// What earlier reports have shown.
#[derive(Default)]
struct History {
    /// For each queue, its reports that reach back over the window, oldest first.
    recent: BTreeMap<Queue, VecDeque<QueueReport>>,
    /// The brokers on which the group has had queues.
    brokers: BTreeSet<String>,
}

impl History {
    /// Returns the rates of each queue in the report.
    fn add(&mut self, report: &LagReport) -> Vec<Option<Rates>> {
        let mut earlier = std::mem::take(&mut self.recent);
        let mut rates = Vec::new();
        for now in &report.queues {
            let queue = &now.progress.queue;
            let mut reports = earlier.remove(queue).unwrap_or_default();
            // Reports from before a reset would give a wrong rate.
            if reports.back().is_some_and(|last| now.rates_since(last).is_none()) {
                reports.clear();
            }
            while reports.get(1).is_some_and(|next| now.measured_ms - next.measured_ms >= RATE_WINDOW_MS) {
                reports.pop_front();
            }
            rates.push(reports.front().and_then(|first| now.rates_since(first)));
            reports.push_back(now.clone());
            self.recent.insert(queue.clone(), reports);
            self.brokers.insert(queue.broker.to_string());
        }
        rates
    }

    /// A name server soon forgets a broker that is down, and then a report no longer says that its queues are missing.
    fn warn_of_lost_brokers(&self, report: &LagReport) -> Option<String> {
        let present: BTreeSet<_> = report.queues.iter().map(|it| &*it.progress.queue.broker).collect();
        let lost: Vec<_> = self.brokers.iter().map(String::as_str).filter(|name| !present.contains(name)).collect();
        let warning = || format!("the queues on {} are no longer listed, and no total includes them", lost.join(", "));
        (!lost.is_empty() && report.failed_brokers.is_empty()).then(warning)
    }
}

/// Redraws a terminal, and appends to anything else.
struct Screen {
    json: bool,
    redraws: bool,
    /// Those of the last view.
    warnings: Vec<String>,
}

impl Screen {
    fn new(json: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { json, redraws: !json && io::stdout().is_terminal() && !is_dumb, warnings: Vec::new() }
    }

    fn show(&mut self, View { lines, warnings }: View) -> Result<()> {
        if self.json {
            lines.iter().try_for_each(output::line)?;
        } else {
            // One write, so that a terminal does not flicker.
            let clear = if self.redraws { CLEAR_SCREEN } else { "" };
            let now = time::show(Timestamp::now().as_millisecond());
            let body = if lines.is_empty() { "no answer".into() } else { lines.join("\n") };
            output::line(format!("{clear}{now}\n{body}\n"))?;
        }
        // Where nothing is erased, a warning is given once for as long as it holds.
        for warning in warnings.iter().filter(|warning| self.redraws || !self.warnings.contains(warning)) {
            warn(warning);
        }
        self.warnings = warnings;
        Ok(())
    }
}
