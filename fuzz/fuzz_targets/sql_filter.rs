//! Any SQL92 condition is refused or can be evaluated, and keeps its meaning inside a larger one.
//!
//! The input's first line is the condition, and each further one a property, as `name=value`.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ogive_core::filter::Filter;

fuzz_target!(|input: &str| {
    let (condition, properties) = input.split_once('\n').unwrap_or((input, ""));
    let property = |name: &str| properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let evaluate = |text: &str| Filter::sql(text).map(|filter| filter.matches(property)).map_err(|it| it.to_string());
    let Ok(passes) = evaluate(condition) else { return };

    // A larger condition may be refused, for passing a limit.
    let operand = format!("({condition}\n)");
    for same in [format!("{operand} AND {operand}"), format!("FALSE OR {operand}"), format!("NOT (NOT {operand})")] {
        assert_ne!(evaluate(&same), Ok(!passes), "{same}");
    }
    // With an unknown value, neither a condition nor its negation passes.
    assert_ne!(evaluate(&format!("{operand} AND NOT {operand}")), Ok(true));
});
