//! A user's function, kept in a setting.

use alloc::sync::Arc;
use core::fmt;
use core::ops::Deref;
use core::panic::AssertUnwindSafe;

/// Lets a setting that holds a function derive its traits. Two are equal if one is a clone of the other.
///
/// The functions are pure, so a panic leaves no broken state in them.
pub(crate) struct Function<F: ?Sized>(AssertUnwindSafe<Arc<F>>);

impl<F: ?Sized> Function<F> {
    pub(crate) fn new(function: Arc<F>) -> Self {
        Self(AssertUnwindSafe(function))
    }
}

impl<F: ?Sized> Deref for Function<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F: ?Sized> Clone for Function<F> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> PartialEq for Function<F> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<F: ?Sized> Eq for Function<F> {}

impl<F: ?Sized> fmt::Debug for Function<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Function")
    }
}
