//! A write is reported as failed only if it certainly had no effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::*;

fn write(fake: &Fake, name: &str, mut keys: Value) -> String {
    keys["http"] = json!({"url": fake.url(&format!("/{name}"))});
    keys["approval"] = "never".into();
    resource("Tool", name, keys)
}

#[tokio::test]
async fn a_server_error_or_a_redirect_leaves_a_write_in_doubt() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on("/broken", |_| Reply::status(500, "paid, but the receipt failed"));
    fake.on("/moved", |_| Reply::status(302, "").header("location", "/receipt"));
    fake.on("/lost", |_| Reply::status(303, "").header("location", "/missing"));
    fake.on("/shown", |_| Reply::status(303, "").header("location", "/receipt"));
    fake.on("/receipt", |_| Reply::status(200, "paid"));
    fake.on("/closed", |_| Reply::status(503, "closed for the night"));
    let tools = ["broken", "moved", "lost", "shown"].map(|name| write(&fake, name, json!({})));
    mesh.apply(&(tools.concat() + &write(&fake, "closed", json!({"no_effect_statuses": [503]}))))
        .await;

    assert_in_doubt(&call(&mesh, "broken", json!({})).await, "the receipt failed");
    assert_in_doubt(&call(&mesh, "moved", json!({})).await, "HTTP 302");
    assert_in_doubt(&call(&mesh, "lost", json!({})).await, "redirected");
    assert_eq!(output(call(&mesh, "shown", json!({})).await), "paid");
    assert_fails(&call(&mesh, "closed", json!({})).await, CallStatus::Failed, "for the night");
    assert_eq!(fake.requests("/broken").len(), 1);
}

#[tokio::test]
async fn a_refusal_of_a_write_that_is_sent_again_says_nothing_about_the_first() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    for (name, statuses) in [("gone", [504, 404, 404]), ("busy", [500, 409, 200])] {
        let sends = Arc::new(AtomicUsize::new(0));
        let next = move || statuses[sends.fetch_add(1, Ordering::Relaxed)];
        fake.on(&format!("/{name}"), move |_| Reply::status(next(), "answer"));
        mesh.apply(&write(&fake, name, json!({"effect": "idempotent-write"}))).await;
    }
    let (gone, busy) = tokio::join!(call(&mesh, "gone", json!({})), call(&mesh, "busy", json!({})));
    assert_in_doubt(&gone, "HTTP 404");
    assert_eq!(output(busy), "answer");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_program_that_fails_is_in_doubt_if_it_could_have_changed_anything() {
    let mesh = Mesh::start().await;
    let granted = json!({"write": [mesh.file("ledger", "")]});
    let program = |name, mut keys: Value| {
        keys["command"] = json!(["sh", "-c", "echo it broke >&2; exit 3"]);
        keys["approval"] = "never".into();
        resource("Tool", name, keys)
    };
    let tools = [
        program("sealed", json!({})),
        program("granted", json!({"sandbox": granted})),
        program("declared", json!({"sandbox": granted, "no_effect_statuses": [3]})),
    ];
    mesh.apply(&tools.concat()).await;

    assert_in_doubt(&call(&mesh, "granted", json!({})).await, "it broke");
    for tool in ["sealed", "declared"] {
        assert_fails(&call(&mesh, tool, json!({})).await, CallStatus::Failed, "it broke");
    }
}

#[tokio::test]
async fn an_mcp_write_has_failed_only_if_it_was_turned_away() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    // The call's arguments say how the server answers it.
    fake.on("/mcp", |request| {
        let message = request.json();
        let mut reply = json!({"jsonrpc": "2.0", "id": message["id"]});
        let asked = &message["params"]["arguments"];
        match message["method"].as_str() {
            Some("initialize") => {
                let about = json!({"name": "shop", "version": "1"});
                reply["result"] =
                    json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about});
            }
            Some("tools/list") => {
                reply["result"] = json!({"tools": [{"name": "pay", "inputSchema": {}}]});
            }
            Some("tools/call") if asked["status"].is_u64() => {
                let error = json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": "no"}});
                return Reply::status(asked["status"].as_u64().unwrap() as u16, error.to_string())
                    .header("content-type", "application/json");
            }
            Some("tools/call") if asked["code"].is_i64() => {
                reply["error"] = json!({"code": asked["code"], "message": "no"});
            }
            Some("tools/call") => {
                let content = json!([{"type": "text", "text": asked["text"]}]);
                reply["result"] = json!({"content": content, "isError": true});
            }
            Some("server/discover") | None => return Reply::status(400, ""),
            Some(_) => return Reply::status(202, ""),
        }
        Reply::json(reply)
    });
    for (name, refusals) in [("own", json!(["Already paid"])), ("foreign", json!([]))] {
        let keys =
            json!({"url": fake.url("/mcp"), "approval": "never", "no_effect_errors": refusals});
        mesh.apply(&resource("McpServer", name, keys)).await;
    }

    for (tool, arguments, failed) in [
        ("foreign_pay", json!({"status": 400}), true),
        ("foreign_pay", json!({"status": 404}), true),
        ("foreign_pay", json!({"status": 429}), true),
        ("foreign_pay", json!({"status": 500}), false),
        ("foreign_pay", json!({"code": -32602}), true),
        ("foreign_pay", json!({"code": -32603}), false),
        ("foreign_pay", json!({"text": "Already paid"}), false),
        ("own_pay", json!({"text": "Already paid"}), true),
        ("own_pay", json!({"text": "division by zero"}), false),
    ] {
        let expected = if failed { RunState::Failed } else { RunState::Waiting };
        assert_eq!(call(&mesh, tool, arguments.clone()).await.state(), expected, "{arguments}");
    }
}

#[tokio::test]
async fn a_key_in_another_spelling_never_reaches_the_tool() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let rules = json!([{"when": "has(args.amount) && args.amount > 50", "action": "deny"}]);
    mesh.apply(&write(&fake, "refund", json!({"rules": rules}))).await;
    for arguments in [json!({"amount": 10, "Amount": 5000}), json!({"AMOUNT": 5000})] {
        let run = call(&mesh, "refund", arguments).await;
        assert_fails(&run, CallStatus::Invalid, "must be spelled `amount`");
    }
    assert!(fake.requests("/refund").is_empty());
}
