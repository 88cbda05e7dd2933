//! The filters of subscriptions and pulls. A consumer sends the same one with the pull of each queue, so it is parsed
//! and charged once, and shared for as long as anything holds it.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::hash::BuildHasher;
use core::ops::Deref;

use rustc_hash::FxBuildHasher;

use crate::HashMap;
use crate::broker::common::{Budget, Charge, Priority, Refusal};
use crate::filter::Filter;

/// The most that a parsed filter takes for each byte of its text. A run of terms such as `a=1 OR` comes close.
const BYTES_PER_TEXT_BYTE: usize = 48;
/// The table is not cleared of dropped filters while it has fewer entries than this.
const MIN_PRUNE_AT: usize = 64;

pub(crate) struct Filters {
    budget: Budget,
    /// By a hash of the text, so that the entry of a dropped filter is small.
    known: HashMap<u64, Weak<Parsed>>,
    prune_at: usize,
}

/// A filter that is cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct SharedFilter(Kind);

#[derive(Clone, Debug)]
enum Kind {
    /// Most pulls have `*`, which is too small to be worth sharing or charging.
    Tiny(Filter),
    Shared(Arc<Parsed>),
}

#[derive(Debug)]
struct Parsed {
    expression_type: Box<str>,
    expression: Box<str>,
    filter: Filter,
    _charge: Charge,
}

impl Filters {
    pub(super) fn new(budget: Budget) -> Self {
        Self { budget, known: HashMap::default(), prune_at: MIN_PRUNE_AT }
    }

    /// The filter with this text. `expression_type` is `TAG`, `SQL92` or empty.
    pub(crate) fn get(&mut self, expression_type: &str, expression: &str) -> Result<SharedFilter, Refusal> {
        if expression.len() <= 1 {
            return Ok(SharedFilter(Kind::Tiny(Filter::parse(expression_type, expression)?)));
        }
        let hash = FxBuildHasher.hash_one((expression_type, expression));
        if let Some(known) = self.known.get(&hash).and_then(Weak::upgrade)
            && (&*known.expression_type, &*known.expression) == (expression_type, expression)
        {
            return Ok(SharedFilter(Kind::Shared(known)));
        }
        Filter::check_length(expression)?;
        // The charge comes first, since parsing is the dearer of the two.
        let charge = self.budget.charge(Priority::Low, size_of::<Parsed>() + BYTES_PER_TEXT_BYTE * expression.len())?;
        let parsed = Arc::new(Parsed {
            filter: Filter::parse(expression_type, expression)?,
            expression_type: expression_type.into(),
            expression: expression.into(),
            _charge: charge,
        });
        if self.known.len() >= self.prune_at {
            self.known.retain(|_, filter| filter.strong_count() > 0);
            self.prune_at = MIN_PRUNE_AT.max(2 * self.known.len());
        }
        self.known.insert(hash, Arc::downgrade(&parsed));
        Ok(SharedFilter(Kind::Shared(parsed)))
    }
}

impl Deref for SharedFilter {
    type Target = Filter;

    fn deref(&self) -> &Filter {
        match &self.0 {
            Kind::Tiny(filter) => filter,
            Kind::Shared(parsed) => &parsed.filter,
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    #[test]
    fn a_filter_is_charged_once_for_as_long_as_anything_holds_it() {
        let budget = Budget::of(1 << 20);
        let mut filters = Filters::new(budget.clone());
        let first = filters.get("SQL92", "a = 1").unwrap();
        let charged = budget.charged_bytes();
        let second = filters.get("SQL92", "a = 1").unwrap();
        drop(first);
        assert!(charged > 0 && budget.charged_bytes() == charged);
        assert!(second.is_sql() && !filters.get("TAG", "a = 1").unwrap().is_sql());
        drop(second);
        assert_eq!(budget.charged_bytes(), 0);
    }

    #[test]
    fn dropped_filters_do_not_pile_up() {
        let mut filters = Filters::new(Budget::of(1 << 20));
        for serial in 0..1000 {
            filters.get("TAG", &format!("tag{serial}")).unwrap();
        }
        assert!(filters.known.len() <= MIN_PRUNE_AT);
    }
}
