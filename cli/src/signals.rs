//! The signals that ask a command to stop, and a server to read its files again.

use anyhow::{Context, Result};
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGINT and SIGTERM. Once they are listened for, neither ends the process by itself.
#[cfg(unix)]
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

#[cfg(unix)]
impl StopSignals {
    pub(crate) fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self { interrupt: listen(SignalKind::interrupt())?, terminate: listen(SignalKind::terminate())? })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Ctrl-C. Once it is listened for, it does not end the process by itself.
#[cfg(windows)]
pub(crate) struct StopSignals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl StopSignals {
    pub(crate) fn listen() -> Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self).context("cannot listen for Ctrl-C")
    }

    pub(crate) async fn next(&mut self) {
        self.0.recv().await;
    }
}

/// SIGHUP. Once it is listened for, it does not end the process.
#[cfg(unix)]
pub(crate) struct ReloadSignal(Signal);

#[cfg(unix)]
impl ReloadSignal {
    pub(crate) fn listen() -> Result<Self> {
        signal(SignalKind::hangup()).map(Self).context("cannot listen for signals")
    }

    pub(crate) async fn next(&mut self) {
        self.0.recv().await;
    }
}

/// Windows has no such signal.
#[cfg(windows)]
pub(crate) struct ReloadSignal;

#[cfg(windows)]
impl ReloadSignal {
    pub(crate) fn listen() -> Result<Self> {
        Ok(Self)
    }

    pub(crate) async fn next(&mut self) {
        std::future::pending().await
    }
}
