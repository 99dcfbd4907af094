//! Approvals that the conversation does not wait for.

use super::*;

scenarios!(the_conversation_goes_on_and_learns_the_outcome);

async fn furnish(shop: &Shop) {
    let deferred = "effect: write\napprover_role: supervisor\ndefer_approval: true\nbind: {who: '{{caller.user}}'}";
    let resources = with_eyes(shop.fake.assistant(&[("refund", "write")]));
    shop.mesh.apply(&resources.replace("effect: write", deferred)).await;
}

fn deferred_run(run: &Value) -> String {
    text(&run["calls"][0]["deferredRunId"])
}

async fn the_conversation_goes_on_and_learns_the_outcome(shop: &mut Shop) {
    furnish(shop).await;
    let attach = |seed| format!("--attach={}", shop.mesh.file("a.png", png(seed, 100)));
    let id_of = |run: Value| text(&run["attachments"][0]["id"]);
    let elsewhere = id_of(shop.cli(&["run", "assistant", "A secret", &attach(1)]).json().await);
    shop.cli(&["memory", "add", "The cup was a secret gift"]).await.ok();
    let photo = id_of(shop.turn("My cup is broken").arg(attach(2)).json().await);
    assert!(shop.prompt().body.contains("secret gift"));
    let deferred = deferred_run(&shop.turn(r#"do refund {"order": 1, "amount": 50}"#).json().await);
    let again = shop.turn(r#"do refund {"amount": 50.0, "order": 1}"#).json().await;
    assert!(deferred_run(&again) == deferred && text(&again["output"]).contains("already waiting"));
    shop.upset().await;

    let (supervisor, other) =
        (shop.key("grace", "supervisor").await, shop.key("eve", "approver").await);
    let grace = |args: &[&str]| shop.mesh.cli(args).key(&supervisor);
    let pending = grace(&["runs", "pending"]).json().await["pendingCalls"].clone();
    assert_eq!(pending.as_array().unwrap().len(), 1);
    assert_eq!(pending[0]["arguments"], r#"{"amount":50,"order":1,"who":"alice"}"#);
    let read = grace(&["runs", "messages", &deferred]).json().await.to_string();
    assert!(read.contains("My cup is broken") && read.contains(&photo) && !read.contains("secret"));
    let saved = shop.mesh.file("saved.png", "");
    grace(&["runs", "attachment", &deferred, &photo, "-o", &saved]).await.ok();
    assert_eq!(std::fs::read(&saved).unwrap(), png(2, 100));
    grace(&["runs", "attachment", &deferred, &elsewhere, "-o", &saved])
        .await
        .fails(2, "no attachment");
    shop.mesh.cli(["runs", "messages", &deferred]).key(&other).await.fails(2, "no such call");

    // The outcome waits for the turn that is at work, and the next turn for the outcome.
    let running = shop.start(shop.turn("Chat slowly")).await;
    shop.gate.reached(1).await;
    grace(&["approve", &deferred]).await.ok();
    shop.output_of(&deferred).await;
    grace(&["runs", "messages", &deferred]).await.fails(2, "no such call");
    let next = shop.start(shop.turn("Well?")).await;
    shop.gate.open();
    shop.output_of(&running).await;
    shop.output_of(&next).await;
    let said = shop.prompt().texts("user");
    assert!(said[said.len() - 3].ends_with("Chat slowly"));
    assert!(said[said.len() - 2].contains("was approved, and has been carried out"), "{said:?}");
    assert_eq!(shop.fake.requests("/tools/refund").len(), 1);
}

#[tokio::test]
async fn its_user_may_withdraw_it_and_then_ask_again() {
    let shop = Shop::open().await;
    furnish(&shop).await;
    let first = deferred_run(&shop.turn("do refund {}").json().await);
    shop.cli(&["approve", &first]).await.fails(1, "needs the role `supervisor`");
    shop.cli(&["runs", "cancel", &first]).await.ok();
    assert_ne!(deferred_run(&shop.turn("do refund {}").json().await), first);
    assert!(shop.prompt().body.contains("was withdrawn, and did not run"));
    shop.mesh.cli(["users", "forget", "alice"]).await.ok();
    assert_eq!(shop.mesh.cli(["runs", "pending"]).json().await["pendingCalls"], json!([]));
    assert_eq!(shop.mesh.cli(["users", "export", "alice"]).await.ok(), "");
    assert!(shop.fake.requests("/tools/refund").is_empty());
}

#[tokio::test]
async fn it_stays_with_its_branch_and_the_others_are_told() {
    let shop = Shop::open().await;
    furnish(&shop).await;
    let first = text(&shop.turn("My cup is broken").json().await["id"]);
    let deferred = deferred_run(&shop.turn("do refund {}").json().await);
    shop.cli(&["runs", "fork", &first, "--input=My plate is broken"]).await.ok();
    assert!(shop.prompt().body.contains("still wait for approval"));

    let supervisor = shop.key("grace", "supervisor").await;
    let read = shop.mesh.cli(["runs", "messages", &deferred]).key(&supervisor).await.ok();
    assert!(read.contains("My cup") && !read.contains("My plate"), "{read}");
    shop.mesh.cli(["approve", &deferred]).key(&supervisor).await.ok();
    shop.output_of(&deferred).await;
    shop.turn("do refund {}").await.ok();
    assert!(
        shop.prompt().body.contains("My plate")
            && shop.prompt().body.contains("their effects stand")
    );
    shop.turn("Well?").arg("--branch=main").await.ok();
    assert!(shop.prompt().body.contains("has been carried out"));
    assert_eq!(shop.mesh.cli(["runs", "pending"]).json().await["pendingCalls"], json!([]));
    assert_eq!(shop.fake.requests("/tools/refund").len(), 1);
}

#[tokio::test]
async fn calls_that_differ_in_a_variable_of_the_url_both_wait_and_show_it() {
    let shop = Shop::open().await;
    let resources = shop
        .fake
        .assistant(&[("refund", "write")])
        .replace("/refund'}", "/refund?o={{vars.order}}'}\ndefer_approval: true");
    shop.mesh.apply(&(resources + "variables: {properties: {order: {type: string}}}\n")).await;
    for order in ["--var=order=A", "--var=order=B", "--var=order=A"] {
        shop.turn("do refund {}").arg(order).await.ok();
    }
    let pending = shop.mesh.cli(["runs", "pending"]).json().await["pendingCalls"].clone();
    assert_eq!(pending.as_array().unwrap().len(), 2);
    assert!(text(&pending[1]["reason"]).ends_with(r#"vars.order is "B""#));
}

#[tokio::test]
async fn what_became_of_a_call_is_told_to_its_user_and_its_approvers_only() {
    use reins_proto::v1::run_service_client::RunServiceClient;
    use reins_proto::v1::{CallState, GetCallRequest};

    let shop = Shop::open().await;
    furnish(&shop).await;
    let deferred = deferred_run(&shop.turn("do refund {}").json().await);
    let (supervisor, user) =
        (shop.key("grace", "supervisor").await, shop.key("alice", "user").await);
    for (key, may_complete) in [(&supervisor, true), (&user, false)] {
        let pending = shop.mesh.cli(["runs", "pending"]).key(key).json().await;
        assert_eq!(pending["pendingCalls"][0]["mayComplete"], may_complete);
    }
    shop.mesh.cli(["deny", &deferred, "--comment=Too much"]).key(&supervisor).await.ok();

    let call_for = async |key: &str| {
        let request = GetCallRequest {
            run_id: deferred.clone(),
            call_id: "call_1".into(),
            on_behalf_of: None,
        };
        let found = RunServiceClient::new(shop.mesh.connect_as(key).await).get_call(request).await;
        found.map(|it| it.into_inner().call.unwrap()).map_err(|status| status.code())
    };
    for key in [&supervisor, &user] {
        let call = call_for(key).await.unwrap();
        assert_eq!(
            (call.state(), &*call.decided_by, &*call.reason),
            (CallState::Denied, "grace", "Too much")
        );
    }
    let foreign = shop.mesh.create_key("other", "grace", &["supervisor", "admin"]).await;
    for key in [shop.key("eve", "approver").await, shop.key("bob", "user").await, foreign] {
        assert_eq!(call_for(&key).await, Err(tonic::Code::NotFound));
    }
}
