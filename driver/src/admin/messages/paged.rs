//! A result that is fetched a page at a time.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_lite::{StreamExt, stream};
use ogive_core::admin::{Operation, Page};

use super::DeadLetterCounts;
use crate::Runtime;
use crate::admin::{Admin, AdminError};

/// The items of a result that may be too large for memory. It is also a [`Stream`].
///
/// A page is fetched only when an item is asked for and none is left. Dropping this ends the work after that page.
///
/// An error of the kind [`Incomplete`](crate::admin::AdminErrorKind::Incomplete) stands for something that is left out,
/// such as a damaged record, and more items can follow it. After any other error there are none.
#[must_use = "nothing happens until an item is asked for"]
pub struct Paged<T>(Pin<Box<dyn Stream<Item = Result<T, AdminError>> + Send>>);

impl<T: Send + 'static> Paged<T> {
    pub(super) fn new<R: Runtime>(admin: &Admin<R>, first: Operation<Page<T>>) -> Self {
        let pages = stream::unfold((admin.clone(), Some(first)), |(admin, operation)| async move {
            let (items, next) = match admin.run(operation?).await {
                Ok(Page { items, next, .. }) => (items, next),
                Err(error) => (vec![Err(error)], None),
            };
            Some((stream::iter(items), (admin, next)))
        });
        Self(Box::pin(pages.flatten().fuse()))
    }

    /// The next item, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<T, AdminError>> {
        self.0.next().await
    }

    /// All the items, or the first error. Dropping the future loses those that it has taken.
    pub async fn into_vec(self) -> Result<Vec<T>, AdminError> {
        self.0.try_collect().await
    }
}

impl Paged<DeadLetterCounts> {
    /// Takes every step that is left, and gives the counts after the last. Dropping the future ends the work after the
    /// step that is under way.
    pub async fn finish(mut self) -> Result<DeadLetterCounts, AdminError> {
        self.0.try_fold(DeadLetterCounts::default(), |_, counts| Ok(counts)).await
    }
}

impl<T> Stream for Paged<T> {
    type Item = Result<T, AdminError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.as_mut().poll_next(context)
    }
}

impl<T> fmt::Debug for Paged<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Paged").finish_non_exhaustive()
    }
}
