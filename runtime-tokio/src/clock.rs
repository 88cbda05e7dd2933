//! tokio's clock, which a test can pause.

use std::cell::Cell;
use std::sync::{OnceLock, mpsc};
use std::time::{Instant, SystemTime};

use tokio::runtime::Handle;

/// Both of the system's clocks, read when a paused clock was first seen. Outside tests this stays empty.
static FIRST_PAUSE: OnceLock<(Instant, SystemTime)> = OnceLock::new();

thread_local!(static LAST_READING: Cell<Option<Instant>> = const { Cell::new(None) });

/// The clock of the runtime that a handle was started in.
pub(crate) struct TokioClock(Handle);

impl TokioClock {
    pub(crate) fn new() -> Self {
        check_for_pause();
        Self(Handle::current())
    }
}

impl ogive_driver::Clock for TokioClock {
    fn instant(&self) -> Instant {
        // On a thread outside the runtime, tokio would give the real time.
        let _inside = FIRST_PAUSE.get().map(|_| self.0.enter());
        let reading = now();
        // A test may pause the clock at any time. The driver reads it at least twice before it writes to a socket.
        if LAST_READING.replace(Some(reading)) == Some(reading) {
            check_for_pause();
        }
        reading
    }

    /// tokio has no wall clock. Once a clock has been paused, this one moves in step with [`instant`](Self::instant).
    fn system_time(&self) -> SystemTime {
        let Some(&(then, system_time)) = FIRST_PAUSE.get() else { return SystemTime::now() };
        let now = self.instant();
        if now >= then { system_time + (now - then) } else { system_time - (then - now) }
    }

    /// tokio does not move a paused clock while a blocking task runs. This one runs until the guard is dropped.
    fn hold(&self) -> Option<Box<dyn Send + Sync>> {
        if !is_paused() {
            return None;
        }
        let (guard, dropped) = mpsc::channel::<()>();
        self.0.spawn_blocking(move || dropped.recv());
        Some(Box::new(guard))
    }
}

/// Whether the current runtime's clock is paused. Until a pause has been seen, this reads no clock.
pub(crate) fn is_paused() -> bool {
    FIRST_PAUSE.get().is_some() && check_for_pause()
}

/// Finds out whether the clock is paused, and notes the first pause. tokio has no call for that.
pub(crate) fn check_for_pause() -> bool {
    let reading = now();
    // A coarse clock can give one reading twice while it runs. But then the system's clock gives it in between too.
    let is_paused = Instant::now() != reading && now() == reading;
    if is_paused {
        FIRST_PAUSE.get_or_init(|| (Instant::now(), SystemTime::now()));
    }
    is_paused
}

fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
