//! SQL92 conditions on a message's properties.
//!
//! The rules are those of Apache's broker, surprises included, so that a filter picks the same messages on both:
//! a property takes the type of what it is compared with, so `price > 10` fails on `10.5` where `price > 10.0` holds,
//! and one failed conversion rejects the message whatever the rest of the condition says.

mod parse;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;

pub(super) use parse::parse;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    /// Any constant but a string.
    Constant(Value<'static>),
    Text(String),
    Property(String),
    Negate(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Equal(Box<[Self; 2]>),
    Order(Relation, Box<[Self; 2]>),
    /// A value and its two bounds.
    Between(Box<[Self; 3]>),
    In(String, BTreeSet<String>),
    /// Unlike `NOT (...)`, a negated search is false when the property is missing.
    Search {
        kind: Search,
        negated: bool,
        subject: Box<Self>,
        pattern: String,
    },
}

/// An order that must hold, or with `false`, must not.
pub(super) type Relation = (Ordering, bool);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Search {
    Contains,
    StartsWith,
    EndsWith,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(&'a str),
}

/// A property could not be read as the type that it is compared with.
struct Mismatch;

/// True, false or unknown.
type Truth = Result<Option<bool>, Mismatch>;

impl Expression {
    pub(super) fn matches<'p>(&self, property: &impl Fn(&str) -> Option<&'p str>) -> bool {
        matches!(self.truth(property), Ok(Some(true)))
    }

    fn truth<'p>(&self, property: &impl Fn(&str) -> Option<&'p str>) -> Truth {
        Ok(match self.value(property)? {
            Value::Null => None,
            value => Some(value == Value::Bool(true)),
        })
    }

    fn value<'e, 'p: 'e>(&'e self, property: &impl Fn(&str) -> Option<&'p str>) -> Result<Value<'e>, Mismatch> {
        let truth = match self {
            Self::Constant(value) => return Ok(*value),
            Self::Text(text) => return Ok(Value::Text(text)),
            Self::Property(name) => return Ok(property(name).map_or(Value::Null, Value::Text)),
            Self::Negate(operand) => return Ok(operand.value(property)?.negate()),
            Self::Not(operand) => operand.truth(property)?.map(|truth| !truth),
            Self::All(terms) => combine(false, terms.iter().map(|term| term.truth(property)))?,
            Self::Any(terms) => combine(true, terms.iter().map(|term| term.truth(property)))?,
            Self::Equal(operands) => operands[0].value(property)?.equals(operands[1].value(property)?)?,
            Self::Order(relation, operands) => {
                operands[0].value(property)?.relates(*relation, || operands[1].value(property))?
            }
            Self::Between(operands) => {
                let value = operands[0].value(property)?;
                let bounds = [(Ordering::Less, &operands[1]), (Ordering::Greater, &operands[2])].into_iter();
                combine(
                    false,
                    bounds.map(|(outside, bound)| value.relates((outside, false), || bound.value(property))),
                )?
            }
            Self::In(name, list) => property(name).map(|text| list.contains(text)),
            Self::Search { pattern, .. } if pattern.is_empty() => Some(false),
            Self::Search { kind, negated, subject, pattern } => Some(match (subject.value(property)?, kind) {
                (Value::Text(text), Search::Contains) => text.contains(pattern) != *negated,
                (Value::Text(text), Search::StartsWith) => text.starts_with(pattern) != *negated,
                (Value::Text(text), Search::EndsWith) => text.ends_with(pattern) != *negated,
                _ => false,
            }),
        };
        Ok(truth.map_or(Value::Null, Value::Bool))
    }

    pub(super) fn depth(&self) -> usize {
        let operands = match self {
            Self::Constant(_) | Self::Text(_) | Self::Property(_) | Self::In(..) => &[],
            Self::Negate(operand) | Self::Not(operand) | Self::Search { subject: operand, .. } => {
                core::slice::from_ref(&**operand)
            }
            Self::All(terms) | Self::Any(terms) => &terms[..],
            Self::Equal(operands) | Self::Order(_, operands) => &operands[..],
            Self::Between(operands) => &operands[..],
        };
        1 + operands.iter().map(Self::depth).max().unwrap_or(0)
    }
}

/// Three-valued AND (which false decides) or OR (which true decides). Terms after the deciding one are not evaluated.
fn combine(decisive: bool, terms: impl Iterator<Item = Truth>) -> Truth {
    let mut result = Some(!decisive);
    for term in terms {
        match term? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

impl Value<'_> {
    fn negate(self) -> Self {
        match self {
            Self::Int(number) => Self::Int(number.wrapping_neg()),
            Self::Long(number) => Self::Long(number.wrapping_neg()),
            Self::Double(number) => Self::Double(-number),
            _ => Self::Null,
        }
    }

    fn equals(self, other: Self) -> Truth {
        Ok(match (self, other) {
            (Self::Null, Self::Null) => Some(true),
            (Self::Null, _) => None,
            (_, Self::Null) => Some(false),
            (Self::Text(left), Self::Text(right)) => Some(left == right),
            _ => Some(self.compare(other)?.is_eq()),
        })
    }

    fn relates(self, (order, holds): Relation, other: impl FnOnce() -> Result<Self, Mismatch>) -> Truth {
        if self == Self::Null {
            return Ok(None);
        }
        Ok(match other()? {
            Self::Null => None,
            other => Some((self.compare(other)? == order) == holds),
        })
    }

    fn compare(self, other: Self) -> Result<Ordering, Mismatch> {
        Ok(match (self, other) {
            (Self::Text(left), Self::Text(right)) => java_double(left)?.total_cmp(&java_double(right)?),
            (Self::Text(text), _) => other.read_alike(text)?.compare(other)?,
            (Self::Bool(_), Self::Text(_)) => return Err(Mismatch),
            (_, Self::Text(text)) => self.compare(self.read_alike(text)?)?,
            (Self::Bool(left), Self::Bool(right)) => left.cmp(&right),
            (Self::Bool(_) | Self::Null, _) | (_, Self::Bool(_) | Self::Null) => Ordering::Less,
            (Self::Int(left), _) => Self::Long(left.into()).compare(other)?,
            (_, Self::Int(right)) => self.compare(Self::Long(right.into()))?,
            (Self::Long(left), Self::Long(right)) => left.cmp(&right),
            (Self::Long(left), Self::Double(right)) => (left as f64).total_cmp(&right),
            (Self::Double(left), Self::Long(right)) => left.total_cmp(&(right as f64)),
            (Self::Double(left), Self::Double(right)) => left.total_cmp(&right),
        })
    }

    /// Reads `text` as a value of this one's type.
    fn read_alike(self, text: &str) -> Result<Self, Mismatch> {
        match self {
            Self::Bool(_) => Ok(Self::Bool(text.eq_ignore_ascii_case("true"))),
            Self::Int(_) => text.parse().map(Self::Int).map_err(|_| Mismatch),
            Self::Long(_) => text.parse().map(Self::Long).map_err(|_| Mismatch),
            Self::Double(_) => java_double(text).map(Self::Double),
            Self::Null | Self::Text(_) => Err(Mismatch),
        }
    }
}

/// Reads a decimal number as Java's `Double.valueOf` does.
fn java_double(text: &str) -> Result<f64, Mismatch> {
    let text = text.trim_matches(|c| c <= ' ');
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => Ok(f64::NAN.abs()),
        unsigned if unsigned == "Infinity" || unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().map_err(|_| Mismatch)
        }
        _ => Err(Mismatch),
    }
}
