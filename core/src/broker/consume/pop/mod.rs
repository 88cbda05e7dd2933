//! Consuming message by message (POP).
//!
//! A POP is checked in [`request`], finds its messages in [`serve`], and gets them in [`deliver`]. Its consumer ends each
//! delivery in [`acknowledge`]. What happens to a message that it leaves is up to `schedule`.

mod acknowledge;
mod deliver;
mod request;
mod serve;

pub(crate) use acknowledge::{Deliveries, HandleState, InvisibleTimeChange};
pub(crate) use request::{MAX_POP_COUNT, PopQuery, PopTarget};
