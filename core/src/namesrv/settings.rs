//! The settings that `mqadmin` can show and change.
//!
//! A name server has no file but that of its keys and values, so a change is kept there. It wins over what the server
//! was started with, until its key is deleted.

use alloc::format;
use alloc::string::{String, ToString};

use super::key_values::KeyValueStore;
use crate::remoting::Limits;
use crate::wire::settings_text;

pub(super) const NAMESPACE: &str = "OGIVE_NAMESRV_CONFIG";
/// The one setting that can change while the server runs.
pub(super) const ORDERED_ROUTES: &str = "orderMessageEnable";

#[derive(Debug, thiserror::Error)]
pub(super) enum BadChange {
    #[error("{ORDERED_ROUTES} is true or false, not {0:?}")]
    Value(String),
    #[error("a running name server can change only {ORDERED_ROUTES}, not {0:?}")]
    Key(String),
}

/// What an operator has set [`ORDERED_ROUTES`] to, if one has.
pub(super) fn ordered_routes(key_values: &KeyValueStore) -> Option<bool> {
    key_values.get(NAMESPACE, ORDERED_ROUTES)?.parse().ok()
}

/// The settings in force, as the body of a response.
pub(super) fn list(ordered_routes: bool, limits: &Limits) -> String {
    settings_text::write([
        ("maxConnections", &*limits.max_connections.to_string()),
        ("maxFrameSize", &limits.max_frame_bytes.to_string()),
        (ORDERED_ROUTES, &ordered_routes.to_string()),
    ])
}

/// The value that the body of a request gives [`ORDERED_ROUTES`].
pub(super) fn parse_change(body: &[u8]) -> Result<Option<bool>, BadChange> {
    let mut ordered_routes = None;
    for (key, value) in settings_text::read(body) {
        if key != ORDERED_ROUTES {
            return Err(BadChange::Key(format!("{key:.255}")));
        }
        let parsed = value.to_ascii_lowercase().parse();
        ordered_routes = Some(parsed.map_err(|_| BadChange::Value(format!("{value:.255}")))?);
    }
    Ok(ordered_routes)
}
