//! Logs, traces and metrics for one process.
//!
//! Services write ordinary `tracing` spans and events. Spans at `INFO` or above, from crates
//! named `reins*`, make up the trace. The span fields `tenant` and `run_id` are repeated on
//! every log line inside that span.

mod export;
pub mod genai;
mod log;
pub mod metrics;
mod scope;
mod shorten;
pub mod trace;
mod traceparent;

use std::cell::RefCell;
use std::time::Duration;

use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::layer::SubscriberExt;

pub use traceparent::TraceParent;

/// How long a process that is ending waits for its collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    /// Warnings from before there is a log.
    static UNKNOWN_SETTINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Sends the last spans when dropped. Keep it until the process ends.
#[must_use = "dropping this stops the export of traces"]
pub struct Telemetry {
    provider: Option<SdkTracerProvider>,
}

/// Sets up logs and traces from the environment. Call it once.
pub fn init(service: &str) -> anyhow::Result<Telemetry> {
    let filter = log::filter_from_env()?;
    let log = log::Log::from_env(service)?;
    genai::read_content_switch();
    metrics::set_component(service);
    let provider = export::provider_from_env(service)?;
    let subscriber = tracing_subscriber::registry()
        .with(scope::Recorder)
        .with(provider.as_ref().map(export::layer))
        .with(log)
        .with(filter);
    tracing::subscriber::set_global_default(subscriber)?;
    for warning in UNKNOWN_SETTINGS.take() {
        tracing::warn!("{warning}");
    }
    Ok(Telemetry { provider })
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) =
            self.provider.take().map(|p| p.shutdown_with_timeout(FLUSH_TIMEOUT))
        {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// A variable's value. As OpenTelemetry specifies, an empty one counts as not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// OpenTelemetry's variables are often set for a whole cluster, so it asks that a value which one
/// program does not know be ignored with a warning.
fn unknown_setting(name: &str, value: &str, used: &str) {
    let warning = format!("{name} is `{value}`, which Reins does not support; it uses `{used}`");
    UNKNOWN_SETTINGS.with_borrow_mut(|warnings| warnings.push(warning));
}
