//! The ids that a span passes on to everything inside it: trace, tenant and run.
//!
//! They are kept apart from OpenTelemetry's own data, so that a process without an exporter has
//! them too, at almost no cost.

use std::fmt;

use tracing::Subscriber;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::TraceParent;

#[derive(Default)]
pub(crate) struct Ids {
    pub tenant: Option<String>,
    pub run_id: Option<String>,
}

impl Ids {
    /// The innermost ids around `span`.
    pub fn around<'a, S: LookupSpan<'a>>(span: &SpanRef<'a, S>) -> Self {
        let mut found = Self::default();
        for span in span.scope() {
            if let Some(ids) = span.extensions().get::<Self>() {
                found.tenant = found.tenant.or_else(|| ids.tenant.clone());
                found.run_id = found.run_id.or_else(|| ids.run_id.clone());
            }
        }
        found
    }
}

impl Visit for Ids {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "tenant" => self.tenant = Some(format!("{value:?}")),
            "run_id" => self.run_id = Some(format!("{value:?}")),
            _ => {}
        }
    }
}

/// The nearest parent that was set around `span`. Failing that, its root starts a trace.
pub(crate) fn inherited_parent<'a, S: LookupSpan<'a>>(
    span: &SpanRef<'a, S>,
) -> Option<TraceParent> {
    span.scope().find_map(|span| {
        let is_root = span.parent().is_none();
        let mut extensions = span.extensions_mut();
        if is_root && extensions.get_mut::<TraceParent>().is_none() {
            extensions.insert(TraceParent::random());
        }
        extensions.get_mut::<TraceParent>().copied()
    })
}

/// The layer that notes each span's [`Ids`].
pub(crate) struct Recorder;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.on_record(id, &Record::new(attributes.values()), context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let mut new = Ids::default();
        values.record(&mut new);
        if (new.tenant.is_some() || new.run_id.is_some())
            && let Some(span) = context.span(id)
        {
            let mut extensions = span.extensions_mut();
            let old = extensions.remove::<Ids>().unwrap_or_default();
            let (tenant, run_id) = (new.tenant.or(old.tenant), new.run_id.or(old.run_id));
            extensions.insert(Ids { tenant, run_id });
        }
    }
}
