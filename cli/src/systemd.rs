//! Telling systemd how a server is doing. Without `NOTIFY_SOCKET`, nothing is sent.

use sd_notify::NotifyState;

pub(crate) fn notify_waiting_for_name_server() {
    notify(&[NotifyState::Status("waiting for a name server")]);
}

pub(crate) fn notify_ready() {
    notify(&[NotifyState::Ready, NotifyState::Status("serving")]);
}

pub(crate) fn notify_stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot reach systemd at NOTIFY_SOCKET");
    }
}
