//! Writes in doubt, and the reads that settle them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_proto::v1::{CallStatus, RunState};
use serde_json::json;

use super::{apply, audited};
use crate::support::*;

const SETTLE: &str = "settle:
  tool: find_refund
  arguments: {key: '{{idempotency_key}}', order: '{{args.order}}'}
  happened: result.found
  not_happened: '!result.found'
  grace: 0s
";

/// A shop whose `find_refund` knows the keys in `refunds`.
struct Shop {
    mesh: Mesh,
    fake: Fake,
    refunds: Arc<Mutex<Vec<String>>>,
}

impl Shop {
    async fn open(edit: impl Fn(String) -> String) -> Self {
        let (mesh, fake, refunds) =
            (Mesh::start().await, Fake::start().await, Arc::<Mutex<Vec<String>>>::default());
        let refund = fake.tool("refund", "write") + "approval: never\ntimeout: 2s\n" + SETTLE;
        let agent =
            "---\nkind: Agent\nname: clerk\nmodel: main\ntools: [refund]\nlimits: {timeout: 6s}\n";
        mesh.apply(&edit(fake.model("main") + &fake.tool("find_refund", "read") + &refund + agent))
            .await;
        fake.on_model(|request| match request.texts("tool").pop() {
            Some(result) => Reply::text(&result),
            None => Reply::call("refund", json!({"order": 7})),
        });
        let known = refunds.clone();
        fake.on("/tools/find_refund", move |read| {
            let found = known.lock().iter().any(|key| read.json()["key"] == **key);
            Reply::json(json!({"found": found, "card": "internal-note"}))
        });
        Self { mesh, fake, refunds }
    }

    /// Has the refund answer with a 500, and take effect `after` that long, if at all.
    fn fail_refunds(&self, after: Option<Duration>) {
        let refunds = self.refunds.clone();
        self.fake.on("/tools/refund", move |write| {
            let (refunds, key) =
                (refunds.clone(), write.header("idempotency-key").unwrap().to_owned());
            if let Some(after) = after {
                tokio::spawn(async move {
                    tokio::time::sleep(after).await;
                    refunds.lock().push(key);
                });
            }
            Reply::status(500, "lost")
        });
    }
}

#[tokio::test]
async fn a_write_that_happened_is_completed_and_only_admins_see_the_read() {
    let shop =
        Shop::open(|yaml| yaml.replace("/tools/refund'", "/tools/refund', idempotency_uuid: true"))
            .await;
    shop.fail_refunds(Some(Duration::ZERO));
    let key = shop.mesh.create_key("default", "li", &["user"]).await;
    let run = shop.mesh.cli(["run", "clerk", "Refund it"]).key(&key).json().await;
    assert!(run["output"].as_str().unwrap().contains("took effect"), "{run}");
    assert_eq!(shop.fake.requests("/tools/refund").len(), 1);
    assert_eq!(shop.fake.requests("/tools/find_refund")[0].json()["order"], 7);
    assert!(!shop.fake.model_requests()[1].body.contains("internal-note"));

    let trace = ["runs", "show", run["id"].as_str().unwrap()];
    let (own, admins) =
        (shop.mesh.cli(trace).key(&key).await.ok(), shop.mesh.cli(trace).await.ok());
    assert!(own.contains("read find_refund: happened") && !own.contains("internal-note"), "{own}");
    assert!(
        admins.contains("internal-note") && admins.contains("settled by find_refund"),
        "{admins}"
    );
    assert_eq!(audited(&shop.mesh, "tool.settle").await, ["started refund", "happened refund"]);
}

#[tokio::test]
async fn a_write_that_did_not_happen_fails_and_the_wait_is_not_the_runs_time() {
    let shop = Shop::open(|yaml| yaml).await;
    shop.fail_refunds(None);
    let run = shop.mesh.run("clerk", "Refund it").await;
    assert_eq!((run.state(), run.calls[0].status()), (RunState::Succeeded, CallStatus::Failed));
    assert!(run.output.contains("had no effect"), "{run:?}");
    assert_eq!(
        audited(&shop.mesh, "tool.settle").await,
        ["started refund", "not_yet refund", "not_happened refund"]
    );
}

#[tokio::test]
async fn a_write_that_lands_after_its_deadline_is_not_called_failed_even_by_a_new_owner() {
    let shop = Shop::open(|yaml| yaml.replace("grace: 0s", "grace: 4s")).await;
    shop.fail_refunds(Some(Duration::from_secs(8)));
    let id = shop.mesh.cli(["run", "clerk", "Refund it", "--detach"]).await.ok();
    shop.fake.received("/tools/find_refund", 1).await;
    shop.mesh.crash("runtime", Signal::KILL).await;
    let run = shop.mesh.run_reaches(id.trim(), RunState::Succeeded).await;
    assert_eq!(run.calls[0].status(), CallStatus::Succeeded);
    assert_eq!(shop.fake.requests("/tools/refund").len(), 1);
}

#[tokio::test]
async fn a_read_that_stays_unclear_goes_to_a_person() {
    let shop = Shop::open(|yaml| yaml).await;
    shop.fail_refunds(None);
    shop.fake.on("/tools/find_refund", |_| Reply::json(json!({"error": "try later"})));
    let run = shop.mesh.run("clerk", "Refund it").await;
    assert_eq!(run.state(), RunState::Waiting);
    assert!(
        run.pending_calls[0].reason.contains("neither `happened` nor `not_happened`"),
        "{run:?}"
    );
    assert_eq!(shop.fake.requests("/tools/find_refund").len(), 5);
}

#[tokio::test]
async fn no_read_is_made_without_an_argument_that_narrows_it() {
    let shop = Shop::open(|yaml| yaml.replace("args.order", "args.optional")).await;
    shop.fail_refunds(None);
    let run = shop.mesh.run("clerk", "Refund it").await;
    assert!(run.pending_calls[0].reason.contains("no `optional` to look for"), "{run:?}");
    assert!(shop.fake.requests("/tools/find_refund").is_empty());
}

#[tokio::test]
async fn a_wrong_settle_is_refused_with_its_line() {
    let Shop { mesh, fake, .. } = Shop::open(|yaml| yaml).await;
    let schema = "{type: object, properties: {order: {}, key: {}}}";
    mesh.apply(&fake.tool("find_refund", "read").replace("{type: object}", schema)).await;
    let refund = fake.tool("refund", "write").replace("{type: object}", schema) + SETTLE;
    for (right, wrong, line, problem) in [
        ("tool: find_refund", "tool: find_refunds", 9, "neither a Tool"),
        ("tool: find_refund", "tool: refund", 9, "effect: read"),
        ("{{idempotency_key}}", "{{key}}", 10, "`{{idempotency_key}}`"),
        ("args.order", "args.ordr", 10, "`ordr` is none of the parameters of `refund`"),
        ("{key:", "{kye:", 10, "`kye` is none of the parameters of `find_refund`"),
        ("happened: result.found", "happened: result.found &&", 11, "happened"),
        ("effect: write", "effect: read", 8, "only for a write"),
    ] {
        let refused = apply(&mesh, &refund.replace(right, wrong)).await;
        refused.fails(2, problem);
        assert!(refused.stderr.contains(&format!(":{line}")), "{refused}");
    }
    mesh.cli(["delete", "tool", "find_refund"]).await.fails(1, "Tool `refund`");
}
