//! The grammar, from the loosest operator to the tightest: OR, AND, equality, comparison, then `NOT` and signs.

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_till, take_until, take_while, take_while1};
use nom::character::complete::{char, digit1, one_of, satisfy};
use nom::combinator::{not, opt, recognize, value, verify};
use nom::error::{ErrorKind, ParseError};
use nom::multi::{many0_count, separated_list1};
use nom::sequence::{delimited, preceded};

use super::{Expression, Search, Value};
use crate::filter::FilterError;

/// Bounds the recursion of parsing, evaluating and dropping. Terms joined by AND or OR count as one level.
const MAX_DEPTH: usize = 64;
const TOO_DEEP: &str = "the expression is nested more than 64 levels deep";

/// The search operators of 5.x are not among these, because 4.9 allows properties with their names.
const RESERVED: [&str; 9] = ["AND", "BETWEEN", "FALSE", "IN", "IS", "NOT", "NULL", "OR", "TRUE"];

pub(in crate::filter) fn parse(text: &str) -> Result<Expression, FilterError> {
    let whole = |input| {
        let (rest, expression) = any(input, 0)?;
        // Apache stops here and ignores the rest, which silently turns `a LIKE 'x'` into `a`.
        require(skip_blanks(rest).is_empty(), rest, "expected an operator or the end")?;
        condition(expression, input)
    };
    whole(text).map_err(|error| match error {
        nom::Err::Error(fault) | nom::Err::Failure(fault) => {
            let before = &text[..text.len() - skip_blanks(fault.at).len()];
            FilterError::Syntax { column: before.chars().count() + 1, reason: fault.reason }
        }
        nom::Err::Incomplete(_) => unreachable!("only complete parsers are used"),
    })
}

struct Fault<'a> {
    at: &'a str,
    reason: &'static str,
}

type Checked<'a, T> = Result<T, nom::Err<Fault<'a>>>;
type Parsed<'a, T> = Checked<'a, (&'a str, T)>;

impl<'a> ParseError<&'a str> for Fault<'a> {
    fn from_error_kind(at: &'a str, _: ErrorKind) -> Self {
        Self { at, reason: "unexpected text" }
    }

    fn append(_: &'a str, _: ErrorKind, other: Self) -> Self {
        other
    }
}

fn any(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let all = |input| joined(input, "AND", Expression::All, |input| equality(input, depth));
    joined(input, "OR", Expression::Any, all)
}

fn joined<'a>(
    input: &'a str,
    joint: &'static str,
    join: fn(Vec<Expression>) -> Expression,
    term: impl Fn(&'a str) -> Parsed<'a, Expression>,
) -> Parsed<'a, Expression> {
    let (mut rest, first) = term(input)?;
    if keyword(joint).parse(rest).is_err() {
        return Ok((rest, first));
    }
    let mut terms = vec![condition(first, input)?];
    while let Ok((start, _)) = keyword(joint).parse(rest) {
        let next;
        (rest, next) = term(start)?;
        terms.push(condition(next, start)?);
    }
    Ok((rest, join(terms)))
}

fn equality(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let (mut rest, mut left) = comparison(input, depth)?;
    loop {
        let (negated, right);
        if let Ok((start, operator)) = alt((symbol("="), symbol("<>"))).parse(rest) {
            negated = operator == "<>";
            (rest, right) = comparison(start, depth)?;
            let null = Expression::Constant(Value::Null);
            require(left != null && right != null, start, "NULL cannot be compared; use IS NULL")?;
            let is_truth = |side: &Expression| matches!(side, Expression::Constant(Value::Bool(_)));
            let is_other_constant = matches!(right, Expression::Constant(_) | Expression::Text(_)) && !is_truth(&right);
            require(!(is_truth(&left) && is_other_constant), start, "TRUE and FALSE equal no number or string")?;
        } else if let Ok((start, (_, not))) = (keyword("IS"), opt(keyword("NOT"))).parse(rest) {
            negated = not.is_some();
            right = Expression::Constant(Value::Null);
            (rest, _) = expect(keyword("NULL"), start, "expected NULL")?;
        } else {
            return Ok((rest, left));
        }
        left = negate_if(negated, Expression::Equal(Box::new([left, right])));
        require(left.depth() <= MAX_DEPTH, rest, TOO_DEEP)?;
    }
}

fn comparison(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let mut relation = alt((
        value((Ordering::Less, false), symbol(">=")),
        value((Ordering::Greater, false), symbol("<=")),
        value((Ordering::Greater, true), symbol(">")),
        value((Ordering::Less, true), (symbol("<"), not(char('>')))),
    ));
    let mut search = alt((
        value(Search::Contains, keyword("CONTAINS")),
        value(Search::StartsWith, keyword("STARTSWITH")),
        value(Search::EndsWith, keyword("ENDSWITH")),
    ));
    let (mut rest, mut left) = unary(input, depth)?;
    loop {
        let (operator, negated) = opt(keyword("NOT")).map(|not| not.is_some()).parse(rest)?;
        (rest, left) = if let Ok((start, relation)) = relation.parse(rest) {
            let (rest, right) = unary(start, depth)?;
            (rest, Expression::Order(relation, Box::new([quantity(left, input)?, quantity(right, start)?])))
        } else if let Ok((start, kind)) = search.parse(operator) {
            let (rest, pattern) = expect(string, start, "expected a string in single quotes")?;
            (rest, Expression::Search { kind, negated, subject: Box::new(left), pattern })
        } else if let Ok((start, _)) = keyword("BETWEEN").parse(operator) {
            between(quantity(left, input)?, negated, start, depth)?
        } else if let Ok((start, _)) = keyword("IN").parse(operator) {
            let Expression::Property(name) = left else { return fail(input, "IN needs a property on its left") };
            let list = delimited(symbol("("), separated_list1(symbol(","), string), symbol(")"));
            let (rest, list) = expect(list, start, "expected a list of strings, such as ('a', 'b')")?;
            (rest, negate_if(negated, Expression::In(name, list.into_iter().collect())))
        } else {
            return Ok((rest, left));
        };
        require(left.depth() <= MAX_DEPTH, rest, TOO_DEEP)?;
    }
}

fn between(subject: Expression, negated: bool, input: &str, depth: usize) -> Parsed<'_, Expression> {
    let (rest, low) = unary(input, depth)?;
    let (start, _) = expect(keyword("AND"), rest, "expected AND")?;
    let (rest, high) = unary(start, depth)?;
    if let (Expression::Constant(low), Expression::Constant(high), false) = (&low, &high, negated) {
        require(!matches!(high.compare(*low), Ok(Ordering::Less)), input, "the lower bound must come first")?;
    }
    let operands = [subject, quantity(low, input)?, quantity(high, start)?];
    Ok((rest, negate_if(negated, Expression::Between(Box::new(operands)))))
}

fn unary(input: &str, depth: usize) -> Parsed<'_, Expression> {
    require(depth < MAX_DEPTH, input, TOO_DEEP)?;
    let Ok((start, operator)) = alt((symbol("("), symbol("+"), symbol("-"), keyword("NOT"))).parse(input) else {
        return expect(alt((string.map(Expression::Text), number, named)), input, "expected a property or a value");
    };
    let (rest, operand) = if operator == "(" { any(start, depth + 1)? } else { unary(start, depth + 1)? };
    Ok(match operator {
        "(" => (expect(symbol(")"), rest, "expected )")?.0, operand),
        "+" => (rest, operand),
        "-" => (rest, Expression::Negate(Box::new(operand))),
        _ => (rest, Expression::Not(Box::new(condition(operand, start)?))),
    })
}

fn named(input: &str) -> Parsed<'_, Expression> {
    let property = verify(word, |name: &str| !RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(name)));
    alt((
        value(Expression::Constant(Value::Bool(true)), keyword("TRUE")),
        value(Expression::Constant(Value::Bool(false)), keyword("FALSE")),
        value(Expression::Constant(Value::Null), keyword("NULL")),
        property.map(|name| Expression::Property(name.to_owned())),
    ))
    .parse(input)
}

fn number(input: &str) -> Parsed<'_, Expression> {
    let input = skip_blanks(input);
    // Not `digit0`: in nom 8.0, `recognize` loses what that matches at the end of the text.
    let mantissa = alt((recognize((digit1, opt((char('.'), opt(digit1))))), recognize((char('.'), digit1))));
    let (rest, text) = recognize((mantissa, opt((one_of("eE"), opt(one_of("+-")), digit1)))).parse(input)?;
    if text.contains(['.', 'e', 'E']) {
        return match text.parse() {
            Ok(0.0) => fail(input, "Apache's broker refuses a decimal zero; write 0"),
            Ok(number) if f64::is_finite(number) => Ok((rest, Expression::Constant(Value::Double(number)))),
            _ => fail(input, "the number is too large"),
        };
    }
    require(text == "0" || !text.starts_with('0'), input, "a number cannot start with 0")?;
    let Ok(number) = text.parse() else { return fail(input, "the number does not fit in 64 bits") };
    // The suffix is allowed, but only the size decides the type.
    let (rest, _) = opt(one_of("lL")).parse(rest)?;
    Ok((rest, Expression::Constant(i32::try_from(number).map_or(Value::Long(number), Value::Int))))
}

fn string(input: &str) -> Parsed<'_, String> {
    let (start, _) = symbol("'").parse(input)?;
    let (rest, text) = recognize(many0_count(alt((is_not("'"), tag("''"))))).parse(start)?;
    let Some(rest) = rest.strip_prefix('\'') else { return fail(input, "the string has no closing quote") };
    Ok((rest, text.replace("''", "'")))
}

fn word(input: &str) -> Parsed<'_, &str> {
    let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_' || c == '$';
    recognize((satisfy(is_letter), take_while(|c: char| is_letter(c) || c.is_ascii_digit()))).parse(skip_blanks(input))
}

fn keyword<'a>(name: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = Fault<'a>> {
    verify(word, move |word: &str| word.eq_ignore_ascii_case(name))
}

fn symbol<'a>(text: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = Fault<'a>> {
    preceded(|input| Ok((skip_blanks(input), ())), tag(text))
}

fn skip_blanks(input: &str) -> &str {
    let line_comment = recognize((tag("--"), take_till(|c| c == '\n' || c == '\r'), one_of("\r\n")));
    let block_comment = recognize((tag("/*"), take_until("*/"), tag("*/")));
    let blank = alt((take_while1::<_, _, ()>(|c: char| c.is_ascii_whitespace()), line_comment, block_comment));
    many0_count(blank).parse(input).map_or(input, |(rest, _)| rest)
}

fn negate_if(negated: bool, expression: Expression) -> Expression {
    if negated { Expression::Not(Box::new(expression)) } else { expression }
}

fn is_number(expression: &Expression) -> bool {
    matches!(
        expression,
        Expression::Negate(_) | Expression::Constant(Value::Int(_) | Value::Long(_) | Value::Double(_))
    )
}

/// Checks that `expression`, which starts at `at`, can be true or false.
fn condition(expression: Expression, at: &str) -> Checked<'_, Expression> {
    require(!is_number(&expression) && !matches!(expression, Expression::Text(_)), at, "expected a condition")?;
    Ok(expression)
}

/// Checks that `expression`, which starts at `at`, can be greater or less than another.
fn quantity(expression: Expression, at: &str) -> Checked<'_, Expression> {
    let ordered = is_number(&expression) || matches!(expression, Expression::Property(_));
    require(ordered, at, "only numbers and properties have an order")?;
    Ok(expression)
}

fn expect<'a, T>(
    mut parser: impl Parser<&'a str, Output = T, Error = Fault<'a>>,
    input: &'a str,
    reason: &'static str,
) -> Parsed<'a, T> {
    parser.parse(input).or_else(|error| if let nom::Err::Error(_) = error { fail(input, reason) } else { Err(error) })
}

fn require<'a>(holds: bool, at: &'a str, reason: &'static str) -> Checked<'a, ()> {
    if holds { Ok(()) } else { fail(at, reason) }
}

fn fail<'a, T>(at: &'a str, reason: &'static str) -> Checked<'a, T> {
    Err(nom::Err::Failure(Fault { at, reason }))
}
