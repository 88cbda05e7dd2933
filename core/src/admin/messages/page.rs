//! Results that come a part at a time.

use alloc::string::ToString;
use alloc::vec::Vec;

use crate::admin::{AdminError, AdminErrorKind, Operation, Plan};

/// One part of a result that may be too large for memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page<T> {
    /// Its items, which may be none. An error here stands for something that is left out, such as a damaged record, and
    /// has the kind [`Incomplete`](AdminErrorKind::Incomplete).
    pub items: Vec<Result<T, AdminError>>,
    /// The operation that gives the next page, unless this is the last. Nothing more happens until it is started.
    pub next: Option<Operation<Self>>,
}

impl<T: Send + 'static> Page<T> {
    pub(super) fn last(items: Vec<Result<T, AdminError>>) -> Self {
        let left_out = |cause: AdminError| AdminError::new(AdminErrorKind::Incomplete, cause.to_string());
        Self { items: items.into_iter().map(|item| item.map_err(left_out)).collect(), next: None }
    }

    pub(super) fn before(
        items: Vec<Result<T, AdminError>>,
        next: impl FnOnce() -> Plan<Self> + Send + 'static,
    ) -> Self {
        Self { next: Some(Operation::new(|_| next())), ..Self::last(items) }
    }
}
