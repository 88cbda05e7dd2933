//! What several fuzz targets share. Like them, it uses only public API.

mod broker;
mod frames;
mod servers;

pub use broker::TestBroker;
pub use frames::{assert_survives_encoding, check_header, decode_in_pieces};
use ogive_core::{Instant, Now};
pub use servers::{CLIENT_GROUP, NAME_SERVER, Servers, TOPIC};

/// The time at which every machine starts.
pub const START: Now = Now { monotonic: Instant::START, unix_ms: 1_750_000_000_000 };
