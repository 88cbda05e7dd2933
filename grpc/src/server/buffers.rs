//! Counts what one connection holds in memory, so that the broker can hold it to the limits of any other.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ogive_driver::grpc::Connection;

/// The broker is told when a count has moved this far, which spares most calls a turn of its mutex.
const REPORT_STEP_BYTES: usize = 64 << 10;

pub(super) struct Buffers {
    broker: Connection,
    input: Count,
    output: Count,
}

#[derive(Default)]
struct Count {
    bytes: AtomicUsize,
    reported_bytes: AtomicUsize,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    /// Requests that have not wholly arrived.
    Input,
    /// Responses that the client has yet to read.
    Output,
}

/// Bytes that count until this is dropped.
pub(super) struct Held {
    buffers: Arc<Buffers>,
    side: Side,
    bytes: usize,
}

impl Buffers {
    pub(super) fn new(broker: Connection) -> Arc<Self> {
        Arc::new(Self { broker, input: Count::default(), output: Count::default() })
    }

    pub(super) fn hold(self: &Arc<Self>, side: Side, bytes: usize) -> Held {
        let mut held = Held { buffers: self.clone(), side, bytes: 0 };
        held.set(bytes);
        held
    }

    /// Holds the `bytes` of messages that a call has received. The broker counts those until the next report.
    pub(super) fn take_over(self: &Arc<Self>, bytes: usize) -> Held {
        self.output.bytes.fetch_add(bytes, Relaxed);
        self.report();
        Held { buffers: self.clone(), side: Side::Output, bytes }
    }

    fn report(&self) {
        self.broker.report_buffers(|| (self.input.note_report(), self.output.note_report()));
    }
}

impl Count {
    fn note_report(&self) -> usize {
        let bytes = self.bytes.load(Relaxed);
        self.reported_bytes.store(bytes, Relaxed);
        bytes
    }
}

impl Held {
    pub(super) fn set(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        let count = match self.side {
            Side::Input => &self.buffers.input,
            Side::Output => &self.buffers.output,
        };
        // A decrease is an addition that wraps around.
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        let total = count.bytes.fetch_add(change, Relaxed).wrapping_add(change);
        let reported = count.reported_bytes.load(Relaxed);
        if total.abs_diff(reported) >= REPORT_STEP_BYTES || total == 0 && reported > 0 {
            self.buffers.report();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}
