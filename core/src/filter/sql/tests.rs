use alloc::format;
use alloc::string::ToString;

use proptest::prelude::*;

use super::*;

const PROPERTIES: [(&str, &str); 8] = [
    ("a", "3"),
    ("b", "10"),
    ("price", "10.5"),
    ("big", "3000000000"),
    ("flag", "TRUE"),
    ("name", "it's 好"),
    ("contains", "x"),
    ("TAGS", "red"),
];

#[track_caller]
fn check(expected: bool, conditions: &[&str]) {
    let property = |name: &str| PROPERTIES.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
    for condition in conditions {
        assert_eq!(parse(condition).expect(condition).matches(&property), expected, "{condition}");
    }
}

#[test]
fn properties_compare_as_the_type_of_the_other_side() {
    check(true, &["a = 3", "a = '3'", "a = 3.0", "3 = a", "a <> 4", "a >= 3", "a <= 3", "a < b", "a > -1", "a < 4L"]);
    check(true, &["price > 10.0", "price < 1.1e1", "price > .5", "big > 2999999999", "flag = true", "name = FALSE"]);
    check(false, &["a > 3", "a < 3", "a = '03'", "a = b", "TAGS = 'RED'", "tags = 'red'"]);
}

#[test]
fn a_word_or_a_number_at_the_very_end_is_read_whole() {
    check(true, &["price = 10.5", "b < 10.5", "b = 10.", "b = 1e01", "b = 10", "10.5 = price", "'x' = contains"]);
}

#[test]
fn a_failed_conversion_rejects_the_message_unless_it_is_never_reached() {
    check(false, &["price > 10", "NOT (price > 10)", "big > 1", "name > a", "name > 1 OR TRUE", "TRUE = flag"]);
    check(true, &["TRUE OR name > 1", "NOT (FALSE AND name > 1)"]);
}

#[test]
fn a_missing_property_is_unknown() {
    check(false, &["x = 1", "x <> 1", "NOT (x > 1)", "x IN ('1')", "x NOT IN ('1')", "x NOT BETWEEN 1 AND 2"]);
    check(false, &["NOT (x = 1 OR FALSE)", "x = 1 AND TRUE", "x IS NOT NULL", "a IS NULL"]);
    check(true, &["x IS NULL", "a IS NOT NULL", "x = 1 OR TRUE", "NOT (x = 1 AND FALSE)", "x = y", "a <> x"]);
}

#[test]
fn ranges_include_their_bounds_and_lists_hold_strings() {
    check(true, &["a BETWEEN 3 AND 3", "a between -1 and b", "a NOT BETWEEN 4 AND 9", "a BETWEEN 0 AND 3 AND b = 10"]);
    check(true, &["TAGS IN ('blue', 'red')", "TAGS not in ('blue')", "name in ('it''s 好')"]);
    check(false, &["a BETWEEN 4 AND 9", "a NOT BETWEEN 3 AND 9", "TAGS IN ('re')"]);
}

#[test]
fn searches_are_false_for_a_missing_property_or_an_empty_pattern_even_when_negated() {
    check(true, &["name CONTAINS '好'", "TAGS STARTSWITH 're'", "TAGS endswith 'ed'", "TAGS NOT ENDSWITH 're'"]);
    check(true, &["NOT (x CONTAINS 'a')", "contains CONTAINS 'x'"]);
    check(false, &["TAGS STARTSWITH 'ed'", "x NOT CONTAINS 'a'", "TAGS CONTAINS ''", "TAGS NOT CONTAINS ''"]);
}

#[test]
fn operators_bind_as_in_apaches_grammar() {
    check(true, &["TRUE OR FALSE AND FALSE", "a > 1 = TRUE", "NOT flag", "a=3and b=10"]);
    check(false, &["(TRUE OR FALSE) AND FALSE", "NOT a = 4", "flag"]);
}

#[test]
fn comments_and_line_ends_are_blanks() {
    check(true, &["a /* or b */ = -- three\r\n 3", "\ta\n=\n3 ", "a = --3"]);
}

#[test]
fn an_error_says_where_and_why() {
    for (condition, column, reason) in [
        ("", 1, "expected a property or a value"),
        ("a = 1 AND", 10, "expected a property or a value"),
        ("a LIKE 'x'", 3, "expected an operator or the end"),
        ("a != 1", 3, "expected an operator or the end"),
        ("'好' = 'x", 7, "the string has no closing quote"),
        ("(a = 1", 7, "expected )"),
        ("a > 'x'", 5, "only numbers and properties have an order"),
        ("a = NULL", 5, "NULL cannot be compared; use IS NULL"),
        ("TRUE = 1", 8, "TRUE and FALSE equal no number or string"),
        ("a IN (1)", 6, "expected a list of strings, such as ('a', 'b')"),
        ("a BETWEEN 2 AND 1", 11, "the lower bound must come first"),
        ("a = 1 OR 2", 10, "expected a condition"),
        ("a = 9223372036854775808", 5, "the number does not fit in 64 bits"),
        ("a > 0.0", 5, "Apache's broker refuses a decimal zero; write 0"),
    ] {
        assert_eq!(parse(condition).unwrap_err().to_string(), format!("SQL92 filter, at character {column}: {reason}"));
    }
}

#[test]
fn depth_is_bounded_but_the_number_of_terms_is_not() {
    for deep in ["(".repeat(9999), "NOT ".repeat(9999), "-".repeat(9999), "a=".repeat(9999) + "a"] {
        assert!(parse(&deep).unwrap_err().to_string().contains("nested"));
    }
    check(true, &[&("a = 0 OR ".repeat(5000) + "a = 3"), &format!("{}a = 3{}", "(".repeat(63), ")".repeat(63))]);
}

#[test]
fn doubles_are_read_as_java_reads_them() {
    for (text, number) in [(" 1.5 ", 1.5), ("2f", 2.0), ("+.5D", 0.5), ("-Infinity", f64::NEG_INFINITY)] {
        assert_eq!(java_double(text).ok(), Some(number));
    }
    assert!(["inf", "nan", "", "1,5"].iter().all(|text| java_double(text).is_err()));
}

proptest! {
    #[test]
    fn a_condition_and_its_negation_never_both_hold(
        condition in r"(a|x|1|2\.5|'é'|TRUE|-a)( (=|<>|<|>=|AND|OR|BETWEEN|NOT|IS NULL|CONTAINS) (a|x|1|2\.5|'é'|TRUE)){0,3}",
        a in "[0-9.]{1,3}|true",
    ) {
        if let Ok(parsed) = parse(&condition) {
            let property = |name: &str| (name == "a").then_some(&*a);
            let negation = parse(&format!("NOT ({condition})")).unwrap();
            prop_assert!(!(parsed.matches(&property) && negation.matches(&property)));
        }
    }
}
