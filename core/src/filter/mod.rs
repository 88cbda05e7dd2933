//! Which messages a subscription wants: a list of tags, or an SQL92 condition on properties.

mod sql;

use alloc::borrow::ToOwned;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::message::java_hash;
use crate::message::property::TAGS;

/// The longest expression, in bytes.
const MAX_LENGTH: usize = 64 * 1024;

/// A parsed filter expression, cheap to clone. The default takes every message.
///
/// ```
/// use ogive_core::filter::Filter;
///
/// let property = |name: &str| match name {
///     "TAGS" => Some("paid"),
///     "amount" => Some("250"),
///     _ => None,
/// };
/// assert!(Filter::tags("paid || shipped")?.matches(property));
/// assert!(!Filter::sql("TAGS = 'paid' AND amount > 1000")?.matches(property));
/// # Ok::<(), ogive_core::filter::FilterError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter(Kind);

/// Why an expression was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FilterError {
    /// The expression type is not known.
    #[error("unknown filter type {0:?}: expected TAG or SQL92")]
    UnknownType(String),
    /// The expression is longer than 64 KiB.
    #[error("the filter has {0} bytes; the limit is {MAX_LENGTH}")]
    TooLong(usize),
    /// A tag expression holds only spaces and separators.
    #[error("the filter names no tag; use * for every message")]
    NoTags,
    /// An SQL92 condition is malformed.
    #[error("SQL92 filter, at character {column}: {reason}")]
    #[non_exhaustive]
    Syntax {
        /// Where the fault is, counted from 1.
        column: usize,
        /// What is wrong there.
        reason: &'static str,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Kind {
    #[default]
    All,
    Tags {
        names: Arc<BTreeSet<String>>,
        codes: Arc<[i64]>,
    },
    Sql(Arc<sql::Expression>),
}

impl Filter {
    /// Parses an expression of the type that a subscription names: `TAG` (or none) or `SQL92`.
    pub fn parse(expression_type: &str, expression: &str) -> Result<Self, FilterError> {
        match expression_type {
            "" | "TAG" => Self::tags(expression),
            "SQL92" => Self::sql(expression),
            other => Err(FilterError::UnknownType(other.to_owned())),
        }
    }

    /// Parses tags divided by `||`. An empty expression or `*` takes every message.
    pub fn tags(expression: &str) -> Result<Self, FilterError> {
        if matches!(bounded(expression)?, "" | "*") {
            return Ok(Self::default());
        }
        // Java trims only ASCII spaces and control characters.
        let names = expression.split("||").map(|tag| tag.trim_matches(|c| c <= ' ')).filter(|tag| !tag.is_empty());
        let names: BTreeSet<_> = names.map(str::to_owned).collect();
        if names.is_empty() {
            return Err(FilterError::NoTags);
        }
        let mut codes: Vec<_> = names.iter().map(|tag| i64::from(java_hash(tag))).collect();
        codes.sort_unstable();
        Ok(Self(Kind::Tags { names: names.into(), codes: codes.into() }))
    }

    /// Parses an SQL92 condition, nested at most 64 levels deep.
    ///
    /// It may use `=`, `<>`, `<`, `<=`, `>`, `>=`, `AND`, `OR`, `NOT`, `BETWEEN`, `IN`, `IS NULL` and, on brokers
    /// other than Apache 4.x, `CONTAINS`, `STARTSWITH` and `ENDSWITH`.
    pub fn sql(expression: &str) -> Result<Self, FilterError> {
        Ok(Self(Kind::Sql(sql::parse(bounded(expression)?)?.into())))
    }

    /// Whether a message passes, given a way to look up its properties.
    pub fn matches<'p>(&self, property: impl Fn(&str) -> Option<&'p str>) -> bool {
        match &self.0 {
            Kind::All => true,
            Kind::Tags { names, .. } => property(TAGS).is_some_and(|tag| names.contains(tag)),
            Kind::Sql(condition) => condition.matches(&property),
        }
    }

    /// Refuses an expression that is too long to be parsed.
    pub(crate) fn check_length(expression: &str) -> Result<(), FilterError> {
        bounded(expression).map(drop)
    }

    /// Whether this is an SQL92 condition, which a broker can decide only by reading each record.
    pub(crate) fn is_sql(&self) -> bool {
        matches!(self.0, Kind::Sql(_))
    }

    /// How deeply an SQL92 condition is nested; 0 for tags.
    pub(crate) fn depth(&self) -> usize {
        if let Kind::Sql(condition) = &self.0 { condition.depth() } else { 0 }
    }

    /// The tags that this filter names, sorted.
    pub(crate) fn tag_names(&self) -> impl Iterator<Item = &str> {
        let names = if let Kind::Tags { names, .. } = &self.0 { Some(names.iter()) } else { None };
        names.into_iter().flatten().map(String::as_str)
    }

    /// The hashes of those tags as queues store them, sorted. `None` if no hash rules a message out.
    pub(crate) fn tag_codes(&self) -> Option<&Arc<[i64]>> {
        if let Kind::Tags { codes, .. } = &self.0 { Some(codes) } else { None }
    }
}

fn bounded(expression: &str) -> Result<&str, FilterError> {
    if expression.len() > MAX_LENGTH { Err(FilterError::TooLong(expression.len())) } else { Ok(expression) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_or_nothing_takes_untagged_messages_too() {
        for expression in ["", "*"] {
            let filter = Filter::parse("TAG", expression).unwrap();
            assert!(filter.matches(|_| None) && filter.tag_codes().is_none());
        }
    }

    #[test]
    fn tags_are_trimmed_and_hashed_as_java_does() {
        let filter = Filter::parse("", " 好 |||| TagA||").unwrap();
        assert!(filter.tag_names().eq(["TagA", "好"]));
        assert_eq!(**filter.tag_codes().unwrap(), [22_909, 2_598_919]);
    }

    #[test]
    fn tags_with_one_hash_are_told_apart() {
        let first = Filter::tags("Aa").unwrap();
        let second = Filter::tags("BB").unwrap();
        assert_eq!(first.tag_codes(), second.tag_codes());
        assert!(first.matches(|_| Some("Aa")) && !first.matches(|_| Some("BB")) && !first.matches(|_| None));
    }

    #[test]
    fn an_unusable_expression_is_refused() {
        assert_eq!(Filter::tags(" || "), Err(FilterError::NoTags));
        assert_eq!(Filter::parse("CLASS", "a"), Err(FilterError::UnknownType("CLASS".into())));
        assert_eq!(Filter::sql(&"a".repeat(MAX_LENGTH + 1)), Err(FilterError::TooLong(MAX_LENGTH + 1)));
    }
}
