//! Log lines, and settings that are wrong.

use serde_json::Value;

use super::collector::Collector;
use super::{TRACE_ID, run_traced};
use crate::support::*;

#[tokio::test]
async fn a_log_line_names_its_trace_run_and_tenant_with_or_without_an_exporter() {
    let (fake, collector) = (Fake::start().await, Collector::start("grpc").await);
    fake.script([Reply::status(400, "no")]);
    for builder in [Mesh::builder(), collector.mesh()] {
        // The ids come from spans, which a stricter level must not switch off.
        let mesh = builder.env("REINS_LOG", "warn").env("REINS_LOG_FORMAT", "json").start().await;
        mesh.apply(&fake.assistant(&[])).await;
        let run = run_traced(&mesh, "hello").await;

        let line = eventually("the failure in the log", async || {
            let logs = mesh.logs();
            let mut lines =
                logs.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["message"] == "a model call failed")
        })
        .await;
        let ids =
            ["service", "level", "tenant", "run_id", "trace_id"].map(|key| line[key].as_str());
        assert_eq!(ids, ["runtime", "WARN", "default", &run.id, TRACE_ID].map(Some));
        assert!(!mesh.logs().contains(r#""level":"INFO""#));
    }
}

#[tokio::test]
async fn a_wrong_setting_is_named_with_its_remedy() {
    let home = tempfile::tempdir().unwrap();
    for (name, value, remedy) in [
        ("REINS_LOG_FORMAT", "xml", "`json` or `text`"),
        ("REINS_LOG", "warning", "set it to a level"),
    ] {
        let serve = Cli::new(home.path(), ["serve", "memory", "--tls-dir"]).arg(home.path());
        let output = serve.env(name, value).await;
        assert!(output.code != 0 && output.stderr.contains(name), "{}", output.stderr);
        assert!(output.stderr.contains(remedy), "{}", output.stderr);
    }
}

#[tokio::test]
async fn an_exporter_or_a_protocol_that_is_not_supported_is_only_a_warning() {
    let mesh = Mesh::builder()
        .env("OTEL_TRACES_EXPORTER", "zipkin")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    let fake = Fake::start().await;
    let logs = mesh.env("OTEL_EXPORTER_OTLP_ENDPOINT", fake.url("")).start().await.logs();
    assert!(logs.contains("`zipkin`") && logs.contains("`http/json`"), "{logs}");
}
