//! What webhooks are told, and what becomes of a delivery that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use reins_proto::v1::RunState;
use serde_json::{Value, json};

use super::apply;
use crate::support::*;

const AWS_KEY: &str = "AKIAIOSFODNN7EXAMPLE";

struct Hooks {
    mesh: Mesh,
    fake: Fake,
}

impl Hooks {
    /// The assistant calls `send`, which needs approval, if it is told to.
    async fn start(mesh: MeshBuilder) -> Self {
        let (mesh, fake) = (mesh.start().await, Fake::start().await);
        fake.on_model(|request| match request.texts("user").concat() {
            said if said.contains("Send") && request.step() == 0 => {
                Reply::call("send", json!({"to": "wang", "key": AWS_KEY}))
            }
            said if said.contains("Ask") && request.step() == 0 => {
                Reply::call("ask", json!({"task": "Send it"}))
            }
            _ => Reply::text(&format!("The answer is {AWS_KEY}")),
        });
        store_signing_key(&mesh).await;
        mesh.apply(&fake.assistant(&[("send", "write")])).await;
        Self { mesh, fake }
    }

    fn yaml(&self, name: &str, more: &str) -> String {
        format!(
            "---\nkind: Webhook\nname: {name}\nurl: {}\nsecret: signing\n{more}\n",
            self.fake.url(&format!("/{name}"))
        )
    }

    async fn add(&self, name: &str, more: &str) {
        self.fake.on(&format!("/{name}"), |_| Reply::status(204, ""));
        self.mesh.apply(&self.yaml(name, more)).await;
    }

    /// The first `count` events that a webhook gets, in the order in which they happened.
    async fn told(&self, name: &str, count: usize) -> Vec<Value> {
        let mut posts = self.fake.received(&format!("/{name}"), count).await;
        for post in &posts {
            let header = |name| post.header(name).unwrap();
            assert_eq!(
                header("webhook-signature"),
                signature(header("webhook-id"), header("webhook-timestamp"), &post.body)
            );
        }
        posts.sort_by_key(|post| {
            (
                post.header("webhook-id").unwrap()[..16].to_owned(),
                post.json()["data"]["sequence"].as_i64(),
            )
        });
        posts.iter().map(Received::json).collect()
    }

    async fn deliveries(&self, webhook: &str, state: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} {state} deliveries"), async || {
            let listed = self
                .mesh
                .cli(["deliveries", "list", "--webhook", webhook, "--state", state])
                .json()
                .await;
            listed["deliveries"].as_array().cloned().filter(|all| all.len() == count)
        })
        .await
    }
}

fn outline(events: &[Value]) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    events
        .iter()
        .map(|it| format!("{} {}", word(&it["type"]), word(&it["data"]["outcome"])))
        .collect()
}

async fn a_wait_and_an_ending_are_told_with_ids_and_reviewed_content(mesh: MeshBuilder) {
    let hooks = Hooks::start(mesh).await;
    let events = "events: [call.waiting, call.settled, run.ended]";
    hooks.add("ids", events).await;
    hooks.add("content", &format!("{events}\ncontent: true")).await;
    let run = hooks.mesh.run("assistant", "Send it to wang").await;
    hooks.mesh.cli(["approve", &run.id]).await.ok();

    let told = hooks.told("ids", 3).await;
    assert_eq!(outline(&told), ["call.waiting -", "call.settled approved", "run.ended succeeded"]);
    let waiting = &told[0]["data"];
    assert_eq!(
        [
            &waiting["tenant"],
            &waiting["run_id"],
            &waiting["call_id"],
            &waiting["tool"],
            &waiting["kind"]
        ],
        ["default", &run.id, &run.pending_calls[0].call_id, "send", "approval"]
    );
    assert!(!json!(told).to_string().contains("wang"), "{told:?}");

    let told = hooks.told("content", 3).await;
    assert!(told[0]["data"]["content"]["arguments"].as_str().unwrap().contains("wang"));
    assert!(told[2]["data"]["content"]["output"].as_str().unwrap().starts_with("The answer is"));
    assert!(!json!(told).to_string().contains(AWS_KEY), "{told:?}");

    hooks.deliveries("ids", "delivered", 3).await;
    hooks.mesh.cli(["users", "forget", "admin"]).await.ok();
    hooks.deliveries("ids", "delivered", 0).await;
}

#[tokio::test]
async fn events_are_told_on_sqlite() {
    a_wait_and_an_ending_are_told_with_ids_and_reviewed_content(Mesh::builder()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn events_are_told_on_postgres() {
    a_wait_and_an_ending_are_told_with_ids_and_reviewed_content(Mesh::builder().postgres()).await;
}

#[tokio::test]
async fn only_a_call_that_still_waits_is_said_to_expire() {
    let hooks = Hooks::start(Mesh::builder()).await;
    hooks.mesh.apply(&(hooks.fake.tool("send", "write") + "approval_timeout: 20s\n")).await;
    hooks.add("late", "events: [call.expiring, call.settled]").await;
    let denied = hooks.mesh.run("assistant", "Send it").await;
    hooks.mesh.cli(["deny", &denied.id]).await.ok();
    let forgotten = hooks.mesh.run("assistant", "Send it").await;
    let told = hooks.told("late", 3).await;
    assert_eq!(outline(&told), ["call.settled denied", "call.expiring -", "call.settled expired"]);
    assert_eq!(told[1]["data"]["run_id"], forgotten.id);
}

#[tokio::test]
async fn a_webhook_hears_only_of_its_tenant_agents_and_labels() {
    let hooks = Hooks::start(Mesh::builder()).await;
    let Hooks { mesh, fake } = &hooks;
    mesh.apply("kind: Tool\nname: ask\ndescription: Asks the assistant\nagent: assistant\n---\nkind: Agent\nname: boss\nmodel: main\ntools: [ask]\n").await;
    hooks.add("boss", "events: [call.waiting, run.ended, release.changed]\nagents: [boss]").await;
    hooks.add("vip", "events: [run.ended]\nlabels: {tier: vip}").await;
    let other = mesh.create_key("acme", "pat", &["admin", "user", "operator"]).await;
    mesh.cli(["apply", "-f", "-"]).key(&other).stdin(fake.assistant(&[])).await.ok();
    mesh.cli(["run", "assistant", "Hello", "--label", "tier=vip"]).key(&other).await.ok();
    mesh.cli(["run", "assistant", "Hello", "--label", "tier=free"]).await.ok();
    mesh.cli(["release", "assistant"]).await.ok();

    let vip = mesh.cli(["run", "assistant", "Hello", "--label", "tier=vip"]).json().await;
    let boss = mesh.run("boss", "Ask the assistant").await;
    assert_eq!(boss.state(), RunState::Waiting);
    mesh.cli(["release", "boss"]).await.ok();
    let told = hooks.told("boss", 2).await;
    assert_eq!(outline(&told), ["call.waiting -", "release.changed served"]);
    assert_eq!(
        [&told[0]["data"]["agent"], &told[0]["data"]["root_run_id"]],
        ["assistant", &boss.id]
    );
    assert_eq!(hooks.deliveries("vip", "delivered", 1).await[0]["event"]["runId"], vip["id"]);
    assert_eq!(fake.requests("/vip").len(), 1);
    assert_eq!(mesh.cli(["deliveries", "list"]).key(&other).json().await["deliveries"], json!([]));
}

#[tokio::test]
async fn a_delivery_is_retried_through_a_crash_and_can_be_sent_again() {
    let hooks = Hooks::start(Mesh::builder()).await;
    hooks.add("flaky", "events: [run.ended]").await;
    let status = Arc::new(AtomicU16::new(503));
    let answer = status.clone();
    hooks.fake.on("/flaky", move |_| Reply::status(answer.load(Ordering::Relaxed), ""));
    hooks.mesh.run("assistant", "Hello").await;
    hooks.fake.received("/flaky", 2).await;
    hooks.mesh.crash("gateway", Signal::KILL).await;

    status.store(410, Ordering::Relaxed);
    let failed = hooks.deliveries("flaky", "failed", 1).await.remove(0);
    assert_eq!(failed["error"], "it answered 410 Gone");
    status.store(200, Ordering::Relaxed);
    let id = failed["id"].as_str().unwrap();
    let other = hooks.mesh.create_key("acme", "pat", &["admin"]).await;
    hooks.mesh.cli(["deliveries", "resend", id]).key(&other).await.fails(2, "no delivery");
    hooks.mesh.cli(["deliveries", "resend", id]).await.ok();
    hooks.deliveries("flaky", "delivered", 1).await;
    assert!(hooks.fake.requests("/flaky").iter().all(|post| post.header("webhook-id") == Some(id)));
}

#[tokio::test]
async fn an_attempt_that_hangs_holds_up_no_other_receiver_and_no_later_event() {
    let hooks = Hooks::start(Mesh::builder()).await;
    for name in ["dead", "alive"] {
        hooks.add(name, "events: [run.ended]").await;
    }
    let (gate, is_first) = (Gate::default(), AtomicBool::new(true));
    let first_gate = gate.clone();
    hooks.fake.on("/alive", move |_| match is_first.swap(false, Ordering::Relaxed) {
        true => Reply::status(200, "").held(&first_gate),
        false => Reply::status(200, ""),
    });
    hooks.fake.on("/dead", move |_| Reply::status(200, "").held(&gate));
    let hung = hooks.mesh.run("assistant", "Hello").await;
    hooks.fake.received("/alive", 1).await;
    hooks.mesh.run("assistant", "Hello").await;
    assert_ne!(hooks.fake.received("/alive", 2).await[1].json()["data"]["run_id"], hung.id);
    for _ in 2..40 {
        hooks.mesh.run("assistant", "Hello").await;
    }
    hooks.fake.received("/alive", 40).await;
    let waiting = hooks.deliveries("dead", "pending", 40).await;
    assert!(
        waiting.iter().any(|it| it["attempts"] == 0),
        "the other waited until each had been tried"
    );
}

#[tokio::test]
async fn a_wrong_webhook_is_refused_with_its_line_and_its_secret_is_kept() {
    let hooks = Hooks::start(Mesh::builder()).await;
    let mesh = &hooks.mesh;
    mesh.cli(["secrets", "set", "weak", "--host", "127.0.0.1"]).stdin("password").await.ok();
    mesh.cli(["secrets", "set", "elsewhere", "--host", "example.com"]).stdin("password").await.ok();
    let right = hooks.yaml("app", "events: [run.ended]");
    for (from, to, line, problem) in [
        ("run.ended", "run.end", 6, "did you mean `run.ended`"),
        ("signing", "missing", 5, "no secret `missing`"),
        ("signing", "weak", 5, "24 to 64 bytes"),
        ("signing", "elsewhere", 5, "may go only to"),
        ("http:", "ftp:", 4, "http or https"),
    ] {
        let refused = apply(mesh, &right.replace(from, to)).await;
        refused.fails(2, problem);
        assert!(refused.stderr.contains(&format!(":{line}")), "{refused}");
    }
    let admin = mesh.create_key("default", "pat", &["admin"]).await;
    mesh.cli(["apply", "-f", "-"])
        .key(&admin)
        .stdin(right.clone())
        .await
        .fails(2, "private address");
    mesh.apply(&right).await;
    mesh.cli(["secrets", "delete", "signing"]).await.fails(1, "Webhook `app`");
}
