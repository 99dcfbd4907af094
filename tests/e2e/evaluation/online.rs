use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

impl Shop {
    async fn monitor(&self, settings: &str) {
        self.mesh.apply(&format!("kind: Monitor\nname: shop\nsample_rate: 1\n{settings}\n")).await;
    }

    async fn traffic(&self, runs: usize) {
        futures::future::join_all((0..runs).map(|_| self.mesh.run("shop", "Order #1?"))).await;
    }

    async fn scored(&self, run: &str) -> Value {
        eventually("the run's record", async || {
            let output = self.eval(&["scores", run, "--json"]).await;
            (output.code == 0).then(|| output.json()).filter(|record| record["scoring"] == false)
        })
        .await
    }
}

#[tokio::test]
async fn every_finished_run_has_its_turns_tokens_time_and_outcome_recorded() {
    let shop = Shop::open().await;
    let run = shop.mesh.run("shop", "Order #1?").await;
    let record = shop.scored(&run.id).await;
    assert_eq!((&record["turns"], &record["ending"]), (&json!(2), &json!("ENDING_ANSWERED")));
    assert_eq!(record["usage"]["inputTokens"], run.usage.unwrap().input_tokens.to_string());
    assert!(record["duration"].is_string() && record["scores"] == json!([]), "{record}");
}

async fn a_worsened_agent_raises_an_alert_that_a_rollback_ends(shop: Shop) {
    let refused_once = AtomicBool::new(false);
    shop.fake.on("/hook", move |_| {
        Reply::status(if refused_once.swap(true, Ordering::Relaxed) { 200 } else { 503 }, "")
    });
    let checks = "scoring: {properties: [looked_up_before_answering]}";
    shop.monitor(&format!("{checks}\nmin_runs: 10\nwebhook: {}", shop.fake.url("/hook"))).await;
    store_signing_key(&shop.mesh).await;
    shop.fake.on("/signed", |_| Reply::status(204, ""));
    let url = shop.fake.url("/signed");
    let hook = format!(
        "{{kind: Webhook, name: a, url: '{url}', secret: signing, events: [alert.changed]}}"
    );
    shop.mesh.apply(&hook).await;
    shop.traffic(10).await;
    shop.instruct(CARELESS).await;
    shop.traffic(10).await;

    let told = shop.fake.received("/hook", 2).await[1].json();
    assert_eq!(
        (&told["state"], &told["agent_version"], &told["value"]),
        (&json!("firing"), &json!(2), &json!(0.0))
    );
    assert_eq!(each(&shop.eval(&["alerts"]).json().await["alerts"], "id"), json!([told["id"]]));
    let signed = &shop.fake.received("/signed", 1).await[0].json()["data"];
    assert_eq!((&signed["outcome"], &signed["alert"]["id"]), (&json!("firing"), &told["id"]));
    let quality = shop.eval(&["quality", "shop"]).json().await;
    assert_eq!(each(&quality["rolling"], "completionRate"), json!([0.0, 1.0]));
    assert!(shop.eval(&["quality", "shop", "--failed"]).await.ok().contains("no successful read"));
    let metrics = shop.mesh.scrape("evaluator", "/metrics").await;
    assert!(metrics.contains("alerts_firing{component=\"evaluator\"} 1"), "{metrics}");

    shop.mesh.cli(["rollback", "shop"]).await.ok();
    shop.traffic(10).await;
    assert_eq!(shop.fake.received("/hook", 3).await[2].json()["state"], "superseded");
    assert_eq!(shop.eval(&["alerts"]).json().await["alerts"], json!([]));
}

#[tokio::test]
async fn a_worsened_agent_is_caught_online() {
    a_worsened_agent_raises_an_alert_that_a_rollback_ends(Shop::open().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_worsened_agent_is_caught_online_on_postgres() {
    let mesh = Mesh::builder().postgres().start().await;
    a_worsened_agent_raises_an_alert_that_a_rollback_ends(Shop::on(mesh).await).await;
}

#[tokio::test]
async fn runs_finish_without_the_evaluator_and_none_that_is_sampled_is_lost() {
    let shop = Shop::open().await;
    shop.monitor("scoring: {rubric: It says 已发货}").await;
    // One run is with the judge when the evaluator stops, and another ends while it is stopped.
    let gate = Gate::default();
    let held = gate.clone();
    shop.fake.on_model(move |request| match request.body.contains("The rubric:") {
        true => model(request).held(&held),
        false => model(request),
    });
    let before = shop.mesh.run("shop", "Order #1?").await;
    gate.reached(1).await;
    signal(shop.mesh.service("evaluator").pid, Signal::STOP);
    let during = shop.mesh.run("shop", "Hello").await;
    shop.mesh.crash("evaluator", Signal::KILL).await;
    gate.open();

    assert_eq!(shop.scored(&before.id).await["grade"], "GRADE_PASSED");
    assert_eq!(shop.scored(&during.id).await["grade"], "GRADE_FAILED");
    let judged =
        shop.fake.model_requests().into_iter().filter(|it| it.body.contains("The rubric:"));
    assert_eq!(judged.count(), 2);
    let shown = shop.mesh.cli(["runs", "show", &during.id]).await.ok();
    assert!(shown.contains("rubric: by its words"), "{shown}");
}

#[tokio::test]
async fn only_users_runs_are_sampled_and_their_feedback_is_a_score() {
    let shop = Shop::open().await;
    shop.monitor("").await;
    shop.report(&order_cases(2), &[]).await;
    let run = shop.mesh.run("shop", "Hello").await;
    shop.mesh.cli(["runs", "feedback", &run.id, "--score", "0.25"]).await.ok();
    let version = eventually("the feedback and the score", async || {
        let version = shop.eval(&["quality", "shop"]).json().await["versions"][0].clone();
        (version["feedback"] == 0.25 && version["passed"] == "1").then_some(version)
    });
    assert_eq!(version.await["runs"], "1");
    assert_eq!(
        each(&shop.scored(&run.id).await["scores"], "name"),
        json!(["answered", "feedback"])
    );
}

#[tokio::test]
async fn a_wrong_monitor_is_refused_and_a_useless_one_is_warned_of() {
    let shop = Shop::open().await;
    let apply = |text: &str| shop.mesh.cli(["apply", "-f", &shop.mesh.file("monitor.yaml", text)]);
    apply("kind: Monitor\nname: shop\nsample_rate: 10\n").await.fails(2, "monitor.yaml:3");
    let output = apply("kind: Monitor\nname: shpo\nforbidden_actions: [nothing]\n").await;
    let said = output.stderr.clone() + &output.ok();
    assert!(said.contains("did you mean `shop`") && said.contains("names no known tool"), "{said}");
}
