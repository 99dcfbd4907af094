//! The caller's own tools, and the model's questions to the user.

use super::*;

scenarios!(one_client_claims_a_write_and_gives_its_result, the_user_answers_a_question);

async fn furnish(shop: &Shop, timeout: &str) -> String {
    let agent =
        shop.fake.assistant(&[]).replace("tools: []", "tools: [ask_user]\nclient_tools: true");
    shop.mesh.apply(&agent).await;
    let tools = format!(
        "- {{name: locate, effect: read, timeout: {timeout}}}\n\
         - {{name: print, timeout: {timeout}, parameters: {{required: [page]}}}}"
    );
    format!("--client-tools={}", shop.mesh.file("tools.yaml", tools))
}

async fn one_client_claims_a_write_and_gives_its_result(shop: &mut Shop) {
    let tools = furnish(shop, "10m").await;
    let id = shop.start_to_wait(shop.turn(r#"do print {} | print {"page": 1}"#).arg(tools)).await;
    assert!(shop.prompt().texts("tool")[0].contains("`page` is required"));
    shop.cli(&["runs", "complete", &id, "Printed"]).await.fails(1, "claim it before you run it");
    let approver = shop.key("grace", "approver").await;
    assert_eq!(
        shop.mesh.cli(["runs", "pending"]).key(&approver).json().await["pendingCalls"],
        json!([])
    );
    shop.mesh.cli(["runs", "claim", &id]).await.fails(1, "only the run's own user");

    let claim = shop.cli(&["runs", "claim", &id]).await.ok();
    shop.upset().await;
    shop.cli(&["runs", "claim", &id]).await.fails(1, "another client has claimed");
    let result = format!("Printed with AKIA{}", "7Q".repeat(8));
    let complete = |more: &[&str]| {
        shop.cli(&[&["runs", "complete", &id, &result, "--claim", claim.trim()], more].concat())
    };
    complete(&["--call=unknown"]).await.fails(1, "has no call unknown");
    complete(&[]).await.ok();
    complete(&[]).await.ok();
    assert!(shop.output_of(&id).await.starts_with("Printed with"));
    assert!(!shop.prompt().body.contains("AKIA"));
}

#[tokio::test]
async fn a_claim_with_no_result_is_in_doubt_and_an_unclaimed_call_fails() {
    let shop = Shop::open().await;
    let tools = furnish(&shop, "3s").await;
    let id = shop.start_to_wait(shop.turn(r#"do print {"page": 1} | locate {}"#).arg(&tools)).await;
    let claim = shop.cli(&["runs", "claim", &id]).await.ok();
    eventually("the doubt", async || {
        shop.cli(&["runs", "pending"]).await.ok().contains("unknown").then_some(())
    })
    .await;
    shop.cli(&["runs", "complete", &id, "Printed late", "--claim", claim.trim()]).await.ok();
    assert!(shop.output_of(&id).await.contains("did not run the tool in time"));
    assert_eq!(shop.prompt().texts("tool")[0], "Printed late");

    shop.mesh.apply(&shop.fake.assistant(&[])).await;
    shop.turn("Hi").arg(&tools).await.fails(2, "give it `client_tools: true`");
}

async fn the_user_answers_a_question(shop: &mut Shop) {
    furnish(shop, "10m").await;
    let choice = r#"ask_user {"question": "Which size?", "choices": ["S", "大"]}"#;
    let form = r#"ask_user {"question": "Where?", "schema": {"required": ["city"]}}"#;
    let asked = shop.turn(&format!("do {choice} | {form}")).await;
    asked.fails(3, "Which size?\n  - S\n  - 大\n");
    let id = text(&shop.cli(&["runs", "pending"]).json().await["pendingCalls"][0]["runId"]);
    shop.upset().await;
    shop.cli(&["runs", "answer", &id, "M"]).await.fails(2, r#"must be one of ["S","大"]"#);
    shop.cli(&["runs", "answer", &id, "大"]).await.ok();
    shop.fake.received(MODEL_PATH, 2).await;
    shop.mesh.run_reaches(&id, RunState::Waiting).await;
    shop.cli(&["runs", "answer", &id, "{}"]).await.fails(2, "`city` is required");
    shop.cli(&["runs", "answer", &id, r#"{"city": "Oslo"}"#]).await.ok();
    shop.output_of(&id).await;
    assert_eq!(shop.prompt().texts("tool"), ["大", r#"{"city": "Oslo"}"#]);
    shop.cli(&["runs", "answer", &id, r#"{"city": "Rome"}"#]).await.fails(1, "answered otherwise");
}
