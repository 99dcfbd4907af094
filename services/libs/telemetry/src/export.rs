//! The export of spans over OTLP, configured by the standard `OTEL_*` variables.
//!
//! Spans go through a bounded queue to a thread of their own, and are dropped when the queue is
//! full. No request ever waits for a collector.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanId, TraceId, TracerProvider};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    IdGenerator, RandomIdGenerator, SdkTracer, SdkTracerProvider, SpanData, SpanExporter,
};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::ClientTlsConfig;
use tracing::Subscriber;
use tracing_opentelemetry::OpenTelemetryLayer;
use tracing_subscriber::registry::LookupSpan;

use crate::metrics::Counter;
use crate::{genai, unknown_setting, variable};

static SPANS: Counter<1> = Counter::new(
    "reins_trace_spans_total",
    "Spans offered to the collector, by outcome.",
    ["outcome"],
);

/// Collectors refuse a request of over 4 MiB by default.
const MAX_BATCH_BYTES: usize = 2 << 20;

static ON: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_on() -> bool {
    ON.load(Relaxed)
}

/// The provider that the environment asks for, if any.
pub(crate) fn provider_from_env(service: &str) -> anyhow::Result<Option<SdkTracerProvider>> {
    let endpoint = otlp_setting("ENDPOINT");
    let wanted = match variable("OTEL_TRACES_EXPORTER").map(|it| it.to_ascii_lowercase()).as_deref()
    {
        None => endpoint.is_some(),
        Some("none") => false,
        Some(names) if names.split(',').any(|name| name.trim() == "otlp") => true,
        Some(other) => {
            unknown_setting(
                "OTEL_TRACES_EXPORTER",
                other,
                if endpoint.is_some() { "otlp" } else { "none" },
            );
            endpoint.is_some()
        }
    };
    if !wanted || variable("OTEL_SDK_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }

    // The HTTP client needs a process-wide provider. An error means that there already is one.
    #[allow(deprecated, reason = "`ring` is the workspace's one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = opentelemetry_otlp::SpanExporter::builder();
    let otlp = match otlp_setting("PROTOCOL").map(|it| it.to_ascii_lowercase()).as_deref() {
        Some("grpc") => {
            let _runtime = export_runtime()?.enter();
            let mut builder = builder.with_tonic();
            if endpoint.is_some_and(|url| !url.starts_with("http://")) {
                builder = builder.with_tls_config(ClientTlsConfig::new().with_native_roots());
            }
            builder.build()
        }
        protocol => {
            if let Some(other) = protocol.filter(|it| *it != "http/protobuf") {
                unknown_setting("OTEL_EXPORTER_OTLP_PROTOCOL", other, "http/protobuf");
            }
            builder.with_http().with_protocol(Protocol::HttpBinary).build()
        }
    };
    let otlp = otlp.context("cannot export traces; check the OTEL_EXPORTER_OTLP_* variables")?;

    // One environment serves all the services of `reins up`, so a given name is only a prefix.
    let prefix = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "reins".to_owned());
    let resource = Resource::builder()
        .with_service_name(format!("{prefix}-{service}"))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("process.pid", i64::from(std::process::id())))
        .build();
    let provider = SdkTracerProvider::builder()
        .with_resource(resource)
        .with_id_generator(Ids)
        .with_batch_exporter(Exporter { otlp, failing: AtomicBool::new(false) })
        .build();
    ON.store(true, Relaxed);
    Ok(Some(provider))
}

/// A runtime for the gRPC connection alone. The service's own may have a single thread, which is
/// the one that waits for the last spans to be sent.
fn export_runtime() -> std::io::Result<&'static Runtime> {
    let runtime =
        Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)))
}

fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

pub(crate) fn layer<S>(provider: &SdkTracerProvider) -> OpenTelemetryLayer<S, SdkTracer>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("reins"))
        .with_context_activation(false)
        .with_location(false)
        .with_target(false)
        .with_threads(false)
        .with_tracked_inactivity(false)
}

thread_local! {
    static CHOSEN_ID: Cell<Option<SpanId>> = const { Cell::new(None) };
}

/// Gives `id` to the span that `start` starts.
pub(crate) fn with_span_id(id: SpanId, start: impl FnOnce()) {
    CHOSEN_ID.set(Some(id));
    start();
    CHOSEN_ID.set(None);
}

/// Random ids, except under [`with_span_id`]: the SDK has no other way to choose one.
#[derive(Debug)]
struct Ids;

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        RandomIdGenerator::default().new_trace_id()
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN_ID.take().unwrap_or_else(|| RandomIdGenerator::default().new_span_id())
    }
}

/// Counts what is exported, and logs an outage once and not for each batch.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, mut spans: Vec<SpanData>) -> OTelSdkResult {
        spans.retain_mut(genai::complete_run_span);
        let mut result = Ok(());
        while !spans.is_empty() {
            let batch = spans.drain(..fitting(&spans)).collect();
            result = result.and(self.send(batch).await);
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// How many of the first spans fit a request. One always does.
fn fitting(spans: &[SpanData]) -> usize {
    let mut bytes = 0;
    let fit = spans.iter().take_while(|span| {
        bytes += 256 + span.attributes.iter().map(|it| 64 + it.value.as_str().len()).sum::<usize>();
        bytes <= MAX_BATCH_BYTES
    });
    fit.count().max(1)
}

impl Exporter {
    async fn send(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as f64;
        let result = self.otlp.export(batch).await;
        SPANS.add([if result.is_ok() { "exported" } else { "failed" }], count);
        match (&result, self.failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(%error, "dropping spans until the collector answers")
            }
            (Ok(()), true) => tracing::info!("the collector answers again"),
            _ => {}
        }
        result
    }
}

#[test]
fn a_batch_of_large_spans_is_split() {
    let span = |bytes: usize| SpanData {
        span_context: opentelemetry::trace::SpanContext::NONE,
        parent_span_id: SpanId::INVALID,
        parent_span_is_remote: false,
        span_kind: opentelemetry::trace::SpanKind::Client,
        name: "chat".into(),
        start_time: std::time::UNIX_EPOCH,
        end_time: std::time::UNIX_EPOCH,
        attributes: vec![KeyValue::new("content", "a".repeat(bytes))],
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: Default::default(),
        instrumentation_scope: Default::default(),
    };
    assert_eq!(fitting(&vec![span(100); 512]), 512);
    assert_eq!(fitting(&vec![span(48 << 10); 512]), 42);
    assert_eq!(fitting(&[span(3 << 20)]), 1);
}
