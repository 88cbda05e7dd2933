//! The tables of `docs/performance.md`, which are the one place where results are kept.

use std::fs;

use crate::chart;
use crate::table::{HEADINGS, Row};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg");

/// Puts `rows` into the page, and draws the chart again.
pub(crate) fn write(heading: &str, rows: &[Row]) {
    fs::write(PAGE, with_rows(&read(), heading, rows.iter().map(Row::to_string))).expect("write the page");
    draw_chart();
}

pub(crate) fn draw_chart() {
    fs::write(CHART, chart::draw(&read())).expect("write the chart");
}

/// The cells of a line of a table. Any other line has none.
pub(crate) fn cells(line: &str) -> Vec<&str> {
    let inside = line.strip_prefix('|').and_then(|rest| rest.strip_suffix('|'));
    inside.into_iter().flat_map(|inside| inside.split('|')).map(str::trim).collect()
}

fn read() -> String {
    fs::read_to_string(PAGE).expect("read the page")
}

/// Each row replaces the one with the same first cell in the table under `heading`. A new one follows the row that was
/// written before it, or else ends the table.
fn with_rows(page: &str, heading: &str, rows: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = page.lines().map(String::from).collect();
    let section = lines.iter().position(|line| line.strip_prefix("## ") == Some(heading));
    let section = section.unwrap_or_else(|| panic!("the page has no section {heading:?}"));
    let table = lines[section..].iter().position(|line| HEADINGS.lines().next() == Some(line));
    let start = section + table.unwrap_or_else(|| panic!("the section {heading:?} has no table of results"));
    let length = lines[start..].iter().take_while(|line| line.starts_with('|')).count();

    let mut table = lines[start..start + length].to_vec();
    let mut next = table.len();
    for row in rows {
        match table.iter().position(|line| cells(line).first() == cells(&row).first()) {
            Some(same) => {
                table[same] = row;
                next = same + 1;
            }
            None => {
                table.insert(next, row);
                next += 1;
            }
        }
    }
    lines.splice(start..start + length, table);
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MEASURES;

    #[test]
    fn the_chart_is_what_the_page_gives() {
        let is_current = fs::read_to_string(CHART).unwrap().lines().eq(chart::draw(&read()).lines());
        assert!(is_current, "draw it again: cargo run -p ogive-bench --bin compare -- chart");
    }

    #[test]
    fn the_page_has_a_table_for_every_measure() {
        let page = read();
        for (heading, _) in MEASURES {
            assert!(with_rows(&page, heading, []).lines().eq(page.lines()), "{heading}");
        }
    }

    #[test]
    fn only_the_rows_that_were_measured_change() {
        let page =
            |rows: &str| format!("## One\n\n{HEADINGS}\n| a | 0 |\n\n## Two\n\nText.\n\n{HEADINGS}\n{rows}\nMore.\n");
        let rows = ["| first | 2 |", "| a | 2 |", "| after a | 2 |"].map(String::from);
        assert_eq!(
            with_rows(&page("| a | 1 |\n| ab | 1 |\n"), "Two", rows),
            page("| a | 2 |\n| after a | 2 |\n| ab | 1 |\n| first | 2 |\n")
        );
    }
}
