//! How many messages have passed, under the names that Apache's tools ask for.

use super::Administer;
use crate::broker::common::{Count, Period, Refusal, Subject};
use crate::wire::commands::{PeriodStats, TrafficStats};

impl Administer<'_> {
    /// Code 1 says that nothing has been counted, which tools take for no error.
    pub(crate) fn traffic(&self, name: &str, key: &str) -> Result<TrafficStats, Refusal> {
        let none = || Refusal::error(format_args!("the broker has counted no {name:?} for {key:?}"));
        let (topic, group) = key.split_once('@').unwrap_or((key, ""));
        let subject = match name {
            "BROKER_PUT_NUMS" if key == self.env.config.cluster_name => Subject::Received,
            "BROKER_GET_NUMS" if key == self.env.config.cluster_name => Subject::Delivered,
            "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => Subject::Stored { topic: key },
            "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => Subject::DeliveredTo { topic, group },
            "SNDBCK_PUT_NUMS" => Subject::SentBack { topic, group },
            _ => return Err(none()),
        };
        let stats_of = |period| {
            let counted = self.env.traffic.within(self.env.now.monotonic, subject, period);
            let (Count { messages, bytes, times }, length) = counted.ok_or_else(none)?;
            let sum = if name.ends_with("_SIZE") { bytes } else { messages };
            let (per_second, per_request) = (sum as f64 / length.as_secs_f64(), sum as f64 / times.max(1) as f64);
            Ok::<_, Refusal>(PeriodStats { sum, per_second, per_request })
        };
        let [minute, hour, day] = Period::ALL.map(stats_of);
        Ok(TrafficStats { minute: minute?, hour: hour?, day: day? })
    }
}
