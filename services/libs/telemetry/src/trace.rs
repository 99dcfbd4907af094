//! Carrying a trace between processes, and through storage.
//!
//! A process without an exporter adds no spans: it passes its caller's `traceparent` on as it
//! came, so the spans of those who do export still join up.

use std::fmt::Display;

use opentelemetry::trace::Status;
use tracing::Span;
use tracing_opentelemetry::{OpenTelemetrySpanExt, get_otel_context};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::{TraceParent, export, scope};

/// The position of the current span, to send or to store. Outside any span it is a new trace.
pub fn current() -> TraceParent {
    of(&Span::current())
}

/// The position of `span`.
pub fn of(span: &Span) -> TraceParent {
    #[allow(clippy::redundant_closure, reason = "the function is not general over lifetimes")]
    let position = with_data(span, |data| of_data(data));
    position.flatten().unwrap_or_else(TraceParent::random)
}

pub(crate) fn of_data<'a, S: LookupSpan<'a>>(span: &SpanRef<'a, S>) -> Option<TraceParent> {
    if !exporting() {
        return scope::inherited_parent(span);
    }
    let context =
        tracing::dispatcher::get_default(|dispatch| get_otel_context(&span.id(), dispatch));
    TraceParent::from_context(&context?)
}

/// Makes a new span the child of a received or stored `traceparent`, unless that is malformed.
///
/// Call it before the span is used. Create the span with `parent: None` if it may outlive the
/// current one, which is otherwise not exported until this one ends.
pub fn set_parent(span: &Span, traceparent: &str) {
    let Some(parent) = TraceParent::parse(traceparent) else { return };
    if !exporting() {
        with_data(span, |data| data.extensions_mut().replace(parent));
    } else if let Err(error) = span.set_parent(parent.to_context()) {
        tracing::debug!(%error, "a span keeps its parent");
    }
}

/// Marks `span` as failed. `error_type` is a short name from a small set, such as `timeout`.
/// The message can quote a model or a tool, so it is exported only when content is.
pub fn fail(span: &Span, error_type: &str, message: impl Display) {
    if exporting() {
        let content = crate::genai::capture_content();
        let description = if content { message.to_string() } else { error_type.to_owned() };
        span.set_attribute("error.type", error_type.to_owned());
        span.set_status(Status::error(description));
    }
}

/// Whether spans leave this process. If not, attributes that are costly to make can be skipped.
pub fn exporting() -> bool {
    export::is_on()
}

fn with_data<T>(span: &Span, read: impl FnOnce(&SpanRef<'_, Registry>) -> T) -> Option<T> {
    span.with_subscriber(|(id, dispatch)| {
        Some(read(&dispatch.downcast_ref::<Registry>()?.span(id)?))
    })?
}
