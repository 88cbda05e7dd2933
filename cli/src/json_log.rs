//! Log lines as JSON objects.
//!
//! The JSON format of `tracing-subscriber` would leave a second pair of quotes around all text that is logged with `?`,
//! and has no way to write the lines that do not go through `tracing`.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::output::Json;

/// Writes each event as one object, with `timestamp`, `level`, `message` and the event's own fields.
pub(crate) struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = Line::new(*event.metadata().level());
        event.record(&mut line);
        writeln!(writer, "{}", Json(line))
    }
}

/// An error that does not go through `tracing`, in the same form.
pub(crate) fn error(message: &str) -> String {
    let mut line = Line::new(Level::ERROR);
    line.push("message", message);
    Json(line).to_string()
}

/// The members of the object, in their order.
struct Line(Vec<(&'static str, Value)>);

impl Line {
    fn new(level: Level) -> Self {
        Self(vec![("timestamp", format!("{:.6}", Timestamp::now()).into()), ("level", level.as_str().into())])
    }

    fn push(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.push((key, value.into()));
    }
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl Visit for Line {
    /// `Debug` quotes text and paths as JSON does, except for unprintable characters. Text with those keeps its quotes.
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        self.push(field.name(), serde_json::from_str::<String>(&text).unwrap_or(text));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.push(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.push(field.name(), value);
    }
}
