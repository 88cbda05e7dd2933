//! Reading a running server's files again: all of them on SIGHUP, and its certificates whenever they change.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::time::Duration;

use anyhow::Result;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::certificates::Certificates;
use crate::signals::ReloadSignal;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// `read` gives the settings and certificates as they would be at a start now. Only if all of them are sound does
/// `apply` get the settings. It returns the keys that have changed and need a restart.
pub(crate) async fn keep_current<S: Send + 'static>(
    mut signal: ReloadSignal,
    mut certificates: Certificates,
    read: impl Fn() -> Result<(S, Certificates)> + Clone + Send + 'static,
    apply: impl Fn(S) -> Result<Vec<&'static str>>,
) -> Infallible {
    let read_and_check = move || -> Result<_> {
        let (settings, certificates) = read()?;
        certificates.check_can_reload()?;
        Ok((settings, certificates))
    };
    loop {
        let is_asked = tokio::select! {
            () = signal.next() => true,
            () = sleep(LOOK_INTERVAL), if certificates.has_files() => false,
        };
        if !is_asked {
            certificates = unblock(move || {
                certificates.renew_if_changed();
                certificates
            })
            .await;
            continue;
        }
        match unblock(read_and_check.clone()).await.and_then(|(settings, new)| Ok((apply(settings)?, new))) {
            Ok((keys, new)) => {
                certificates.renew(new);
                if !keys.is_empty() {
                    tracing::warn!(?keys, "these settings have changed, and need a restart");
                }
                tracing::info!("reloaded the settings");
            }
            Err(error) => tracing::error!(reason = ?format!("{error:#}"), "keeping the old settings"),
        }
    }
}

/// A server may have only one thread, which a slow disk must not hold up.
async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
