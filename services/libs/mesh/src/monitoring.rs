//! What Prometheus and probes see of a node.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reins_telemetry::metrics::{self, Gauge};
use rustls::pki_types::CertificateDer;

use crate::Node;

static READY: Gauge<0> = Gauge::new("reins_ready", "Whether the replica can serve: 1 or 0.", []);
static EXPIRY: Gauge<1> = Gauge::new(
    "reins_certificate_expiry_timestamp_seconds",
    "When a certificate that is in use expires.",
    ["certificate"],
);

/// Where a service offers its metrics.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct MetricsArgs {
    /// Where to answer /metrics, /livez and /readyz, in plain HTTP and to anyone
    #[arg(long, env = "REINS_METRICS_LISTEN", value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,
    /// Write that address to this JSON file, for Prometheus's file-based discovery
    #[arg(long, env = "REINS_METRICS_TARGET_FILE", value_name = "FILE")]
    #[arg(requires = "metrics_listen")]
    pub metrics_target_file: Option<PathBuf>,
}

/// Starts the listener, if one is asked for. It outlasts a shutdown, to report "not ready".
pub(crate) fn start(node: &Node) -> Result<()> {
    let args = &node.args().metrics;
    let Some(address) = args.metrics_listen else { return Ok(()) };
    let listener = TcpListener::bind(address).with_context(|| {
        format!("cannot listen on {address}; choose another with --metrics-listen")
    })?;
    if let Some(file) = &args.metrics_target_file {
        write_target(file, listener.local_addr()?)
            .with_context(|| format!("cannot write --metrics-target-file {}", file.display()))?;
    }
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;

    let node = node.clone();
    let is_ready = move || node.is_ready();
    let probe = is_ready.clone();
    metrics::on_scrape(move || {
        READY.set([], f64::from(probe()));
        std::future::ready(())
    });
    tokio::spawn(metrics::serve(listener, is_ready));
    Ok(())
}

/// Replaces the file whole, since Prometheus reads it as soon as it changes.
fn write_target(file: &Path, address: SocketAddr) -> std::io::Result<()> {
    file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let temporary = file.with_extension("temporary");
    std::fs::write(&temporary, format!("[{{\"targets\": [\"{address}\"]}}]\n"))?;
    std::fs::rename(temporary, file)
}

/// Publishes when the last of `certificates` expires. `role` is `mesh`, `ca` or `public`.
pub(crate) fn note_expiry(role: &str, certificates: &[CertificateDer<'_>]) {
    let parsed =
        certificates.iter().filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
    if let Some(expiry) = parsed.map(|(_, parsed)| parsed.validity().not_after.timestamp()).max() {
        EXPIRY.set([role], expiry as f64);
    }
}
