//! What the services export, against what the dashboard and the alert rules ask for.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use reins_proto::v1::RunState;
use saphyr::{LoadableYamlNode, Yaml};
use serde_json::{Value, json};

use crate::support::*;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Each alert's name and query.
fn alerts() -> Vec<(String, String)> {
    let text = fs::read_to_string(in_repository("deploy/prometheus/alerts.yaml")).unwrap();
    let documents = Yaml::load_from_str(&text).unwrap();
    let groups = documents[0]["groups"].as_vec().unwrap();
    let rules = groups.iter().flat_map(|group| group["rules"].as_vec().unwrap());
    let text = |value: &Yaml<'_>| value.as_str().unwrap().to_owned();
    rules.map(|rule| (text(&rule["alert"]), text(&rule["expr"]))).collect()
}

fn dashboard_queries() -> Vec<String> {
    let file = fs::read(in_repository("deploy/grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&file).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

/// The metrics that a text mentions.
fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("reins_") || word.starts_with("process_")).collect()
}

async fn get(url: &str, query: &[(&str, &str)]) -> Option<String> {
    reins_mesh::tls::install_provider();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client.get(url).query(query).send().await.ok()?.text().await.ok()
}

async fn scrape_all(mesh: &Mesh) -> String {
    futures::future::join_all(SERVICES.map(|service| mesh.scrape(service, "/metrics")))
        .await
        .concat()
}

/// A mesh that has done one of everything that is measured, and the fake that it needs.
async fn busy_mesh() -> (Mesh, Fake) {
    let fake = Fake::start().await;
    fake.on_model(|request| match request.step() {
        0 if request.body.contains("Send it") => Reply::call("send", json!({})),
        0 => Reply::calls([("lookup", json!({})), ("lookup", json!({"all": true}))]),
        _ => Reply::text("done"),
    });
    fake.on("/v1/traces", |_| Reply::status(200, ""));
    let builder = Mesh::builder().env("OTEL_EXPORTER_OTLP_ENDPOINT", fake.url(""));
    let mesh = builder.env("OTEL_BSP_SCHEDULE_DELAY", "50").start().await;
    let resources = [
        &fake.model("main"),
        &fake.tool("send", "write"),
        &fake.tool("lookup", "read"),
        "rules: [{when: 'has(args.all)', action: deny}]\n",
        "---\n{kind: Agent, name: assistant, model: main, tools: [lookup, send]}\n",
        "---\n{kind: Monitor, name: assistant, sample_rate: 1}\n",
    ];
    mesh.apply(&resources.concat()).await;
    mesh.cli(["memory", "add", "Zhang San prefers afternoons"]).await.ok();
    assert_eq!(
        mesh.run("assistant", "Look up zhang@example.com").await.state(),
        RunState::Succeeded
    );
    assert_eq!(mesh.run("assistant", "Send it").await.state(), RunState::Waiting);
    assert_ne!(mesh.cli(["runs", "list"]).key("reins_wrong").await.code, 0);

    let scored = async || {
        names(&scrape_all(&mesh).await).contains("reins_evaluation_score_sum").then_some(())
    };
    eventually("a score", scored).await;
    fake.received("/v1/traces", 1).await;
    (mesh, fake)
}

#[tokio::test]
async fn the_services_export_what_they_did_and_all_that_the_dashboard_and_alerts_name() {
    let (mesh, _fake) = busy_mesh().await;
    let exported = scrape_all(&mesh).await;
    for sample in [
        r#"reins_runs_total{component="runtime",agent="assistant",state="succeeded",ending="answered"} 1"#,
        r#"reins_approvals_pending{component="runtime"} 1"#,
        r#"reins_model_tokens_total{component="runtime",model="main",type="input"} 300"#,
        r#"reins_tool_calls_total{component="tool-registry",tool="lookup",outcome="ok"} 1"#,
        r#"reins_rpc_requests_total{component="gateway",method="RunService/ExecuteRun",code="OK"} 2"#,
        r#"reins_rpc_requests_total{component="gateway",method="RunService/ListRuns",code="UNAUTHENTICATED"} 1"#,
    ] {
        assert!(exported.lines().any(|line| line == sample), "no {sample} in:\n{exported}");
    }
    for service in SERVICES {
        assert_eq!(mesh.scrape(service, "/readyz").await, "ready\n");
    }

    let queries: Vec<_> =
        alerts().into_iter().map(|(_, query)| query).chain(dashboard_queries()).collect();
    let queries = queries.join("\n");
    let missing = &names(&queries) - &names(&exported);
    assert!(missing.is_empty(), "no service exports {missing:?}");

    let manual = fs::read_to_string(in_repository("docs/operations.md")).unwrap();
    let declared: String = exported.lines().filter(|line| line.starts_with("# TYPE ")).collect();
    let undocumented = &names(&declared) - &names(&manual);
    assert!(undocumented.is_empty(), "the manual lacks {undocumented:?}");
}

#[test]
fn every_alert_has_a_test_and_an_entry_in_the_manual() {
    for file in ["docs/operations.md", "deploy/prometheus/alerts.test.yaml"] {
        let text = fs::read_to_string(in_repository(file)).unwrap();
        for (alert, _) in alerts() {
            assert!(text.contains(&alert), "{file} lacks {alert}");
        }
    }
}

fn promtool(args: &[&str], input: &str) {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let mut command = Command::new("promtool");
    let output = command.args(args).current_dir(in_repository("")).stdin(stdin).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "promtool {args:?}: {}", String::from_utf8_lossy(&printed));
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_alerts_pass_their_unit_tests() {
    promtool(&["test", "rules", "deploy/prometheus/alerts.test.yaml"], "");
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn prometheus_scrapes_the_mesh_and_has_data_for_every_panel() {
    let (mesh, _fake) = busy_mesh().await;
    for service in SERVICES {
        promtool(&["check", "metrics"], &mesh.scrape(service, "/metrics").await);
    }

    let config = json!({
        "global": {"scrape_interval": "1s", "scrape_timeout": "1s", "evaluation_interval": "1s"},
        "rule_files": [in_repository("deploy/prometheus/alerts.yaml")],
        "scrape_configs": [{
            "job_name": "reins",
            "file_sd_configs": [{"files": [mesh.home.metrics().join("*.json")]}],
        }],
    });
    // Prometheus does not tell which port it was given, so one is chosen for it.
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file", &mesh.file("prometheus.yaml", config.to_string())]);
    command.args(["--web.listen-address", &address.to_string()]);
    command.arg("--storage.tsdb.path").arg(mesh.dir().join("series"));
    let _prometheus = Process::start(command, Stdio::null());

    let api = format!("http://{address}/api/v1/query");
    let has_data = async |query: &str| {
        let answer: Value = serde_json::from_str(&get(&api, &[("query", query)]).await?).ok()?;
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"].get(0).map(drop)
    };
    let all_up = "sum(up) == 6 and sum(reins_ready) == 6";
    eventually(all_up, async || has_data(all_up).await).await;
    for query in dashboard_queries() {
        let query = query.replace("$__rate_interval", "5m").replace("$__range", "1h");
        eventually(&query, async || has_data(&query).await).await;
    }
    // Of all the rules, only the one that sees the waiting approval has anything to say.
    let alerts = r#"count(ALERTS) == 1 and count(ALERTS{alertname="ReinsApprovalsWaiting"})"#;
    eventually(alerts, async || has_data(alerts).await).await;
}
