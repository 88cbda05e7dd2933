//! The process's limit on open files and sockets.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS reports no hard limit, but refuses a soft one above this.
const MACOS_OPEN_MAX: u64 = 10_240;

/// Raises the soft limit, which is often 1,024, to the hard one. Warns if `max_connections` will still not fit.
pub(crate) fn raise_limit(max_connections: usize) {
    let Rlimit { current: Some(mut limit), maximum } = getrlimit(Resource::Nofile) else { return };
    let highest = maximum.unwrap_or(MACOS_OPEN_MAX);
    if limit < highest {
        match setrlimit(Resource::Nofile, Rlimit { current: Some(highest), maximum }) {
            Ok(()) => limit = highest,
            Err(error) => tracing::warn!(limit, %error, "cannot raise the limit on file descriptors"),
        }
    }
    if limit <= max_connections as u64 {
        tracing::warn!(limit, max_connections, "too few file descriptors for maxConnections; raise the hard ulimit -n");
    }
}
