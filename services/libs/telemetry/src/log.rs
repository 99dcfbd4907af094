//! Log lines on standard error: JSON for machines, text at a terminal.

use std::fmt::{self, Write as _};
use std::io::{IsTerminal, Write as _};

use anyhow::{Context as _, bail};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{FilterFn, LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::scope::Ids;
use crate::{trace, variable};

/// Libraries speak up only when something is wrong.
const DEFAULT_FILTER: &str = "warn,reins=info";

/// `REINS_LOG` selects events only. Spans carry the trace, whatever is logged.
pub(crate) fn filter_from_env() -> anyhow::Result<FilterFn<impl Fn(&Metadata<'_>) -> bool>> {
    let setting = variable("REINS_LOG").unwrap_or_else(|| DEFAULT_FILTER.to_owned());
    // `Targets` would take a misspelt level for a target's name, and then log nothing at all.
    let has_level = |part: &str| part.contains('=') || part.parse::<LevelFilter>().is_ok();
    let events =
        if setting.split(',').all(has_level) { setting.parse::<Targets>().ok() } else { None };
    let events = events.with_context(|| {
        format!("REINS_LOG is `{setting}`; set it to a level, or a list such as `{DEFAULT_FILTER}`")
    })?;
    Ok(FilterFn::new(move |site| {
        if site.is_span() {
            site.target().starts_with("reins") && *site.level() <= Level::INFO
        } else {
            events.would_enable(site.target(), site.level())
        }
    }))
}

/// The layer that prints events. `tracing_subscriber::fmt` is not used, since it formats the
/// fields of every span in case something is logged inside it.
pub(crate) struct Log {
    service: String,
    format: Format,
}

enum Format {
    Json,
    Text { colour: bool },
}

impl Log {
    pub fn from_env(service: &str) -> anyhow::Result<Self> {
        let terminal = std::io::stderr().is_terminal();
        let text = Format::Text { colour: terminal && variable("NO_COLOR").is_none() };
        let format = match variable("REINS_LOG_FORMAT").as_deref() {
            None if terminal => text,
            Some("text") => text,
            None | Some("json") => Format::Json,
            Some(other) => bail!("REINS_LOG_FORMAT is `{other}`; set it to `json` or `text`"),
        };
        Ok(Self { service: service.to_owned(), format })
    }

    fn json(&self, site: &Metadata<'_>, fields: Map<String, Value>) -> String {
        let mut line = Map::new();
        line.insert("time".into(), format!("{:.3}", jiff::Timestamp::now()).into());
        line.insert("level".into(), site.level().as_str().into());
        line.insert("service".into(), self.service.as_str().into());
        line.insert("target".into(), site.target().into());
        for (name, value) in fields {
            let name = if line.contains_key(&name) { format!("field.{name}") } else { name };
            line.insert(name, value);
        }
        Value::Object(line).to_string()
    }

    fn text(&self, level: Level, mut fields: Map<String, Value>, colour: bool) -> String {
        let paint = |code: u8, text: &str| {
            if colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
        };
        let (dim, red, green, yellow) = (2, 31, 32, 33);
        let level_colour = match level {
            Level::ERROR => red,
            Level::WARN => yellow,
            Level::INFO => green,
            _ => dim,
        };
        let time = paint(dim, &jiff::ZonedDateTime::now().strftime("%H:%M:%S%.3f").to_string());
        let level = paint(level_colour, &format!("{:>5}", level.as_str()));
        let message = fields.shift_remove("message").unwrap_or_default();
        let message = printable(message.as_str().unwrap_or_default());
        let mut line = format!("{time} {level} {}: {message}", self.service);
        for (name, value) in fields {
            let value = match value {
                Value::String(word) if !word.is_empty() && !word.contains([' ', '"']) => word,
                other => other.to_string(),
            };
            let _ = write!(line, " {}{}", paint(dim, &format!("{name}=")), printable(&value));
        }
        line
    }
}

/// Escapes what could forge a line or steer the terminal.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Fields(mut fields) = fields;
        if let Some(span) = context.event_span(event) {
            let Ids { tenant, run_id } = Ids::around(&span);
            let trace_id = trace::of_data(&span).map(|position| position.trace_id());
            for (name, id) in [("tenant", tenant), ("run_id", run_id), ("trace_id", trace_id)] {
                if let Some(id) = id {
                    fields.entry(name).or_insert(id.into());
                }
            }
        }
        let mut line = match self.format {
            Format::Json => self.json(event.metadata(), fields),
            Format::Text { colour } => self.text(*event.metadata().level(), fields, colour),
        };
        line.push('\n');
        // One write, so that processes that share a terminal keep their lines whole.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_cannot_forge_a_line_or_steer_the_terminal() {
        let log = Log { service: "runtime".into(), format: Format::Json };
        let fields =
            json!({"message": "张三\nERROR forged", "tool": "\u{1b}[2J", "why": "a b", "n": 2});
        let line = log.text(Level::WARN, fields.as_object().unwrap().clone(), false);
        let expected = r#" WARN runtime: 张三\nERROR forged tool=\u{1b}[2J why="a b" n=2"#;
        assert!(line.ends_with(expected), "{line}");
    }
}
