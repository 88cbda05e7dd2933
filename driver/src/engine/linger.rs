//! How a server that stops closes a connection without losing its last answers.
//!
//! Those may still be in the system's send buffer. If a socket is closed with input unread, or gets input later,
//! the system resets the connection and drops that buffer. So the server first closes only its writing half, and
//! discards input until the client has closed too.

use std::time::Duration;

use futures_lite::AsyncReadExt;
use futures_lite::future::{or, yield_now};
use ogive_core::Instant;

use super::{Engine, Hosted};
use crate::Runtime;

/// A client that has been silent for this long is taken to have no more to send.
const SILENCE: Duration = Duration::from_secs(2);
/// The longest wait for a client that keeps sending.
const LIMIT: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 16 * 1024;

/// Closes `stream`. It lingers only if the whole machine has closed. A single connection that the machine closes, say
/// for a bad frame, is closed at once.
pub(super) async fn close<R: Runtime, H: Hosted>(engine: &Engine<H>, mut stream: R::Stream, last_traffic: Instant) {
    let finished = engine.lock().finished;
    if finished && R::shutdown_write(&mut stream).await.is_ok() {
        let silent_for = engine.instant().duration_since(last_traffic);
        let limit = or(R::sleep(LIMIT), engine.wait_until(|inner| inner.skip_linger));
        or(limit, discard_input::<R>(stream, SILENCE.saturating_sub(silent_for))).await;
    }
}

/// Reads until the client closes, or sends nothing for `timeout` at first and for [`SILENCE`] from then on.
async fn discard_input<R: Runtime>(mut stream: R::Stream, mut timeout: Duration) {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let has_input = async { matches!(stream.read(&mut buffer).await, Ok(1..)) };
        let is_silent = async {
            R::sleep(timeout).await;
            false
        };
        if !or(has_input, is_silent).await {
            return;
        }
        timeout = SILENCE;
        // Without this, a client that sends without a pause would keep the caller from checking `LIMIT`.
        yield_now().await;
    }
}
