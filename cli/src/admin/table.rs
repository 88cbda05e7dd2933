//! Rows that are declared once, and shown either in columns or as JSON objects.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::output::{self, Text};
use crate::time;

/// A column whose name ends in `_ms` holds Unix milliseconds, and is shown to people as a local time.
pub(super) struct Table<const N: usize> {
    columns: [&'static str; N],
    rows: Vec<[Value; N]>,
}

/// Converts the values of one row.
macro_rules! row {
    ($($value:expr),+ $(,)?) => { [$(serde_json::json!($value)),+] };
}
pub(super) use row;

impl<const N: usize> Table<N> {
    pub(super) fn new(columns: [&'static str; N], rows: impl IntoIterator<Item = [Value; N]>) -> Self {
        Self { columns, rows: rows.into_iter().collect() }
    }

    pub(super) fn print(&self, json: bool) -> Result<()> {
        if json {
            self.objects().try_for_each(|object| output::json_line(&object))
        } else {
            self.lines().iter().try_for_each(output::line)
        }
    }

    /// Prints each row as a list of its columns, one to a line.
    pub(super) fn print_vertically(&self) -> Result<()> {
        self.vertical_lines().iter().try_for_each(output::line)
    }

    pub(super) fn vertical_lines(&self) -> Vec<String> {
        let labels = self.columns.map(label);
        let width = labels.iter().map(String::len).max().unwrap_or(0);
        let cells = self.rows.iter().flat_map(|row| labels.iter().zip(self.columns).zip(row));
        cells.map(|((label, column), value)| format!("{label:width$}  {}", cell(column, value))).collect()
    }

    /// The lines of this table, each followed by that of `right`, which has as many rows.
    pub(super) fn beside<const M: usize>(&self, right: &Table<M>) -> Vec<String> {
        let left = self.lines();
        let width = left.iter().map(|line| line.width()).max().unwrap_or(0);
        let join = |(left, right): (&String, String)| format!("{left}{}  {right}", " ".repeat(width - left.width()));
        left.iter().zip(right.lines()).map(join).collect()
    }

    /// A JSON object for each row, to which more keys can be added.
    pub(super) fn to_objects(&self) -> Vec<Value> {
        self.objects().map(|object| serde_json::json!(object)).collect()
    }

    fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.rows.iter().map(|row| Object(&self.columns, row))
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for (index, column) in self.columns.into_iter().enumerate() {
            let values = self.rows.iter().map(|row| &row[index]);
            let cells: Vec<_> =
                [label(column)].into_iter().chain(values.clone().map(|value| cell(column, value))).collect();
            let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
            let aligns_right = !column.ends_with("_ms") && values.clone().any(Value::is_number);
            for (line, cell) in lines.iter_mut().zip(cells) {
                let padding = " ".repeat(width - cell.width());
                line.extend(if aligns_right { [&padding, &cell, "  "] } else { [&cell, &padding, "  "] });
            }
        }
        lines.iter().map(|line| line.trim_end().into()).collect()
    }
}

impl<const N: usize> Serialize for Table<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.objects())
    }
}

/// Makes cells of figures that may not be known, and keeps the reasons for those that are not.
pub(super) struct Figures {
    json: bool,
    /// The first reason for each name.
    unknown: BTreeMap<&'static str, String>,
}

impl Figures {
    pub(super) fn new(json: bool) -> Self {
        Self { json, unknown: BTreeMap::new() }
    }

    /// A figure that is not known is null in JSON, and `unknown` for people.
    pub(super) fn show(&mut self, name: &'static str, figure: &Result<impl Serialize, impl Display>) -> Value {
        match figure {
            Ok(value) => serde_json::json!(value),
            Err(reason) => {
                self.unknown.entry(name).or_insert_with(|| reason.to_string());
                if self.json { Value::Null } else { "unknown".into() }
            }
        }
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.unknown.iter().map(|(name, reason)| format!("unknown {name}: {reason}"))
    }
}

struct Object<'a>(&'a [&'static str], &'a [Value]);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1))
    }
}

fn label(column: &str) -> String {
    column.trim_end_matches("_ms").replace('_', " ").to_uppercase()
}

fn cell(column: &str, value: &Value) -> String {
    let joined = |cells: Vec<String>| if cells.is_empty() { "-".into() } else { cells.join(", ") };
    match value {
        Value::Null => "-".into(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::Number(number) => match number.as_i64() {
            Some(unix_ms) if column.ends_with("_ms") => time::show(unix_ms),
            _ if number.is_f64() => format!("{:.1}", number.as_f64().unwrap_or_default()),
            _ => number.to_string(),
        },
        Value::String(text) => Text(text).to_string(),
        Value::Array(items) => joined(items.iter().map(|item| cell(column, item)).collect()),
        Value::Object(map) => {
            joined(map.iter().map(|(key, value)| format!("{}={}", Text(key), cell(column, value))).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_and_escaped_text() {
        let table =
            Table::new(["client_id", "lag", "keys"], [row!["杭州", 1000, ["a", "b"]], row!["\u{1b}[2J\n", 5, ()]]);
        assert_eq!(table.lines(), ["CLIENT ID     LAG  KEYS", "杭州         1000  a, b", r"\u{1b}[2J\n     5  -"]);
    }
}
