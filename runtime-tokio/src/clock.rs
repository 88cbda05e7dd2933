//! tokio's clock, which a test can pause.

use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

use tokio::runtime::Handle;

/// Both of the system's clocks, read when a paused clock was first seen. Outside tests this stays empty.
static FIRST_PAUSE: OnceLock<(Instant, SystemTime)> = OnceLock::new();

/// The clock of the runtime that a handle was started in.
pub(crate) struct TokioClock(Handle);

impl TokioClock {
    pub(crate) fn new() -> Self {
        // This fills `FIRST_PAUSE` before the first reading.
        is_paused();
        Self(Handle::current())
    }
}

impl ogive_driver::Clock for TokioClock {
    fn instant(&self) -> Instant {
        // On a thread outside the runtime, tokio would give the real time.
        let _inside = was_ever_paused().then(|| self.0.enter());
        now()
    }

    /// tokio has no wall clock. Once a clock has been paused, this one moves in step with [`instant`](Self::instant).
    fn system_time(&self) -> SystemTime {
        let Some(&(then, system_time)) = FIRST_PAUSE.get() else { return SystemTime::now() };
        let now = self.instant();
        if now >= then { system_time + (now - then) } else { system_time - (then - now) }
    }
}

/// Whether the current runtime's clock is paused. tokio has no call for that, so this compares readings.
pub(crate) fn is_paused() -> bool {
    let reading = now();
    // A coarse clock can give one reading twice while it runs. But then the system's clock gives it in between too.
    let is_paused = now() == reading && Instant::now() != reading && now() == reading;
    if is_paused {
        FIRST_PAUSE.get_or_init(|| (Instant::now(), SystemTime::now()));
    }
    is_paused
}

/// Whether [`is_paused`] has been true on any thread. This reads no clock.
pub(crate) fn was_ever_paused() -> bool {
    FIRST_PAUSE.get().is_some()
}

fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
