//! What the audit log holds, and that tampering with it shows.

use reins_proto::v1::{AuditEntry, RunState};
use reins_store::Db;
use serde_json::json;

use super::{LEAKED_KEY, Replica, audit_entries, whoami};
use crate::support::*;

async fn gateway_database(mesh: &Mesh) -> Db {
    let file = mesh.home.data().join("gateway.db");
    Db::open(file.to_str().unwrap(), "", &[]).await.unwrap()
}

#[tokio::test]
async fn a_run_is_in_the_log_though_no_client_is_connected() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.script([Reply::call("send", json!({"text": "机密 content"})), Reply::text("sent")]);
    mesh.apply(&fake.assistant(&[("send", "write")])).await;
    let started =
        mesh.cli(["run", "assistant", "机密 content", "--detach", "--user", "li"]).json().await;
    let id = started["id"].as_str().unwrap();
    mesh.run_reaches(id, RunState::Waiting).await;
    mesh.cli(["approve", id]).await.ok();
    let run = mesh.run_reaches(id, RunState::Succeeded).await;

    let all = audit_entries(&mesh, "").await;
    let find = |action: &str| -> &AuditEntry {
        let found = all.iter().find(|entry| entry.action == action && entry.run_id == id);
        found.unwrap_or_else(|| panic!("no {action} in {all:#?}"))
    };
    for action in ["run.create", "run.start", "tool.ask", "tool.dispatch", "tool.call", "run.end"] {
        assert_eq!([&find(action).actor, &find(action).delegate], ["li", "admin"]);
        assert_eq!(find(action).trace_id, run.trace_id, "{action}");
    }
    assert_eq!([&find("tool.decide").actor, &find("tool.decide").decision], ["admin", "approved"]);
    assert!(
        !find("tool.ask").digest.is_empty()
            && find("tool.ask").digest == find("tool.dispatch").digest
    );
    assert!(
        all.iter()
            .any(|entry| entry.action == "resource.create" && entry.resource == "Tool/send@1")
    );
    assert!(!format!("{all:?}").contains("content"));
    assert_eq!(all[0].action, "key.register");
    assert!(all.iter().all(|entry| entry.trace_id.len() == 32), "{all:#?}");

    let listed = mesh
        .cli(["audit", "list", "--run", id, "--action", "tool", "--actor", "li", "--since", "1h"])
        .await
        .ok();
    assert!(listed.contains("li via admin") && !listed.contains("run.start"), "{listed}");
    assert_eq!(
        mesh.cli(["audit", "list", "--until", "2020-01-01"]).json().await["entries"],
        json!([])
    );
}

#[tokio::test]
async fn a_change_is_on_disk_before_it_is_acknowledged() {
    let mesh = Mesh::start().await;
    let created = mesh.cli(["keys", "create"]).json().await;
    mesh.crash("gateway", Signal::KILL).await;
    let entries = audit_entries(&mesh, "key.create").await;
    assert_eq!(
        entries.iter().map(|entry| &entry.decision).collect::<Vec<_>>(),
        ["requested", "ok"]
    );
    assert_eq!(entries[1].resource, created["key"]["id"]);
    assert!(entries.is_sorted_by_key(|entry| entry.time.as_ref().map(reins_proto::time::millis)));
}

#[tokio::test]
async fn nothing_is_done_while_the_log_cannot_be_written() {
    let mesh = Mesh::start().await;
    let db = gateway_database(&mesh).await;
    let fail = "CREATE TRIGGER broken BEFORE INSERT ON audit_entries BEGIN SELECT RAISE(ABORT, 'full'); END";
    db.execute(fail, Vec::new()).await.unwrap();
    mesh.cli(["keys", "create"]).await.fails(1, "the audit log cannot be written");
    mesh.cli(["runs", "list"]).await.fails(1, "the audit log cannot be written");

    db.execute("DROP TRIGGER broken", Vec::new()).await.unwrap();
    mesh.ready().await;
    assert_eq!(mesh.cli(["keys", "list"]).json().await["keys"].as_array().unwrap().len(), 1);
    assert_eq!(audit_entries(&mesh, "run.list").await[0].decision, "unavailable");
    mesh.cli(["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn verify_names_the_first_entry_of_an_export_that_was_tampered_with() {
    let mesh = Mesh::start().await;
    for _ in 0..3 {
        mesh.cli(["keys", "create"]).await.ok();
    }
    let export = mesh.cli(["audit", "export"]).await.ok();
    let verify = |change: fn(&mut Vec<String>)| {
        let mut lines: Vec<_> = export.lines().map(String::from).collect();
        change(&mut lines);
        mesh.cli(["audit", "verify", "-"]).stdin(lines.join("\r\n"))
    };
    assert!(verify(|_| ()).await.ok().contains("intact"));
    verify(|lines| lines[3] = lines[3].replace("admin", "li"))
        .await
        .fails(1, "entry 3 was altered");
    verify(|lines| lines[3].truncate(40)).await.fails(1, "entry 3 was altered");
    verify(|lines| drop(lines.remove(2))).await.fails(1, "entry 2 was removed");
    verify(|lines| lines.swap(4, 5)).await.fails(1, "entry 4 was moved");
    verify(|lines| lines.truncate(5)).await.fails(1, "the log was cut: entry 5");
    verify(|lines| drop(lines.remove(0))).await.fails(2, "does not begin with a checkpoint");

    let as_one_value = mesh.cli(["audit", "export"]).json().await.to_string();
    let verdict = mesh.cli(["audit", "verify", "-"]).stdin(as_one_value).json().await;
    assert_eq!(verdict["valid"], true);
}

#[tokio::test]
async fn verify_finds_a_changed_row_and_with_a_kept_checkpoint_a_cut_tail() {
    let mut mesh = Mesh::start().await;
    mesh.cli(["keys", "create"]).await.ok();
    let kept = mesh.file("checkpoint.json", mesh.cli(["audit", "checkpoint"]).await.ok());
    mesh.cli(["audit", "verify", "--checkpoint", &kept]).await.ok();

    mesh.stop().await;
    let db = gateway_database(&mesh).await;
    db.execute("DELETE FROM audit_entries WHERE sequence > 1", Vec::new()).await.unwrap();
    mesh.restart().await;
    mesh.cli(["audit", "verify"]).await.ok();
    mesh.cli(["audit", "verify", "--checkpoint", &kept]).await.fails(1, "checkpoint");

    db.execute("UPDATE audit_entries SET actor = 'li' WHERE sequence = 2", Vec::new())
        .await
        .unwrap();
    mesh.cli(["audit", "verify"]).await.fails(1, "entry 2 was altered");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_replicas_on_postgres_chain_every_event_once() {
    const RUNS: usize = 20;
    let (mesh, fake) = (Mesh::builder().postgres().start().await, Fake::start().await);
    fake.script([Reply::call("lookup", json!({})), Reply::text("done")]);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    let mut replica = Replica::start(&mesh, &[]);
    let connections = [mesh.connect().await, replica.connect_as(&mesh.admin_key()).await];
    let runs = connections.iter().cycle().take(RUNS).map(async |connection| {
        let request = reins_proto::v1::ExecuteRunRequest {
            spec: super::spec("assistant", "hi"),
            ..Default::default()
        };
        let mut runs =
            reins_proto::v1::run_service_client::RunServiceClient::new(connection.clone());
        runs.execute_run(request).await.unwrap();
    });
    futures::future::join_all(runs).await;
    replica.process.signal(Signal::TERM);
    replica.process.exit().await.ok();

    for action in ["run.execute", "run.start", "tool.call", "run.end"] {
        assert_eq!(audit_entries(&mesh, action).await.len(), RUNS, "{action}");
    }
    mesh.cli(["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn unauthenticated_calls_cannot_fill_the_log() {
    let mut mesh = Mesh::start().await;
    let stranger = mesh.connect_as("not-a-key").await;
    for _ in 0..600 {
        whoami(stranger.clone()).await.unwrap_err();
    }
    mesh.restart().await;
    let mut entries = audit_entries(&mesh, "status.get").await;
    entries.retain(|entry| entry.decision == "unauthenticated");
    assert!(entries.len() < 70, "{}", entries.len());
    assert_eq!(entries.iter().map(|entry| 1 + entry.repeats).sum::<i64>(), 600);
}

#[tokio::test]
async fn no_configured_secret_appears_in_a_log_span_error_or_audit_entry() {
    // It looks like no credential, so no filter can be what hides it.
    const SECRET: &str = "plain-words-0f-a-secret";
    let fake = Fake::start().await;
    fake.on("/v1/traces", |_| Reply::status(200, ""));
    let mut mesh = Mesh::builder()
        .env("REINS_LOG", "debug,h2=info")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", fake.url(""))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        .env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
        .start()
        .await;
    mesh.cli(["secrets", "set", "token", "--host", "127.0.0.1"]).stdin(SECRET).await.ok();
    // The tool and then the model quote the credential that they were sent, in their errors.
    let quote = |request: &Received| {
        Reply::status(401, format!("bad {}", request.header("authorization").unwrap()))
    };
    fake.on("/tools/lookup", quote);
    fake.on_model(move |request| {
        if request.step() == 0 { Reply::call("lookup", json!({})) } else { quote(request) }
    });
    let resources = fake
        .assistant(&[("lookup", "read")])
        .replace("kind: Model\n", "kind: Model\nsecret: token\n");
    mesh.apply(&resources.replace("method: POST", "secret: token, method: POST")).await;

    let run = mesh.run("assistant", "hello").await;
    assert_eq!(run.state(), RunState::Failed);
    assert!(fake.requests("/tools/lookup")[0].header("authorization").unwrap().contains(SECRET));
    let key = mesh.create_key("default", "li", &["user"]).await;
    let mut written = vec![format!("{run:?}")];
    for args in [
        &["runs", "show", &run.id, "--json"][..],
        &["models", "test", "main"],
        &["get", "Agent", &key],
        &["get", "Agent", LEAKED_KEY],
        &["audit", "export"],
    ] {
        written.push(mesh.cli(args).await.to_string());
    }
    mesh.stop().await;
    written.push(mesh.logs());
    written.extend(fake.received("/v1/traces", 1).await.into_iter().map(|spans| spans.body));
    for file in std::fs::read_dir(mesh.home.data()).unwrap().map(|entry| entry.unwrap().path()) {
        if file.is_file() {
            let stored = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
            let holds = [SECRET, &key, &mesh.admin_key()].map(|secret| stored.contains(secret));
            assert_eq!(holds, [false; 3], "{}", file.display());
        }
    }
    for text in written {
        for secret in [SECRET, LEAKED_KEY, &key, &mesh.admin_key()] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }
}
