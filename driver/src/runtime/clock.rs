//! Where the driver gets the time.

use std::time::{Instant, SystemTime};

/// The time as a runtime sees it. Only a runtime whose clock can be paused or simulated needs to implement this.
///
/// A clock is read on any thread that uses a handle, also outside the runtime.
pub trait Clock: Send + Sync + 'static {
    /// Reads the clock that the runtime's `sleep` follows. Timeouts and retries are measured on it.
    fn instant(&self) -> Instant;

    /// Reads the wall clock. Messages are stamped with it, and a broker delays them by it.
    fn system_time(&self) -> SystemTime;

    /// Keeps a simulated clock from jumping ahead until the returned guard is dropped. The driver calls this while it
    /// waits for another thread, such as the store's, since the runtime then looks idle. The default does nothing.
    fn hold(&self) -> Option<Box<dyn Send + Sync>> {
        None
    }
}

/// The operating system's clocks.
pub(super) struct SystemClock;

impl Clock for SystemClock {
    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn system_time(&self) -> SystemTime {
        SystemTime::now()
    }
}
