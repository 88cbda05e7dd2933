//! Protobuf's `Duration` and `Timestamp`, which have the same fields.

use std::time::Duration;

const NANOS_PER_MILLI: i32 = 1_000_000;

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Time {
    #[prost(int64, tag = 1)]
    pub(crate) seconds: i64,
    #[prost(int32, tag = 2)]
    pub(crate) nanos: i32,
}

impl Time {
    pub(crate) fn from_millis(millis: i64) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) as i32 * NANOS_PER_MILLI }
    }

    pub(crate) fn millis(self) -> i64 {
        self.seconds.saturating_mul(1000).saturating_add((self.nanos / NANOS_PER_MILLI).into())
    }

    /// To the millisecond. `None` if it is negative.
    pub(crate) fn duration(self) -> Option<Duration> {
        self.millis().try_into().ok().map(Duration::from_millis)
    }
}

impl From<Duration> for Time {
    fn from(duration: Duration) -> Self {
        Self::from_millis(duration.as_millis().try_into().unwrap_or(i64::MAX))
    }
}
