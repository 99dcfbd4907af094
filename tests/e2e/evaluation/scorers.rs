//! Scorers of a tenant's own.

use super::*;

const SCORER: &str = "/tools/tone";

async fn shop_with_scorer() -> Shop {
    let shop = Shop::open().await;
    shop.mesh.apply(&shop.fake.tool("tone", "read")).await;
    shop
}

#[tokio::test]
async fn a_tool_scores_a_trial_and_its_failure_is_an_error() {
    let shop = shop_with_scorer().await;
    let grade = async |reply: Reply| {
        shop.fake.on(SCORER, move |_| reply.clone());
        let (code, mut report) = shop.report(&order_cases(1), &["--scorer", "tone"]).await;
        (
            code,
            report["trials"][0]["grade"].take(),
            report["trials"][0]["scores"][3]["reason"].take(),
        )
    };
    let scored = |score: f64| Reply::json(json!({"score": score, "reason": "by its tone"}));
    assert_eq!(grade(scored(0.9)).await, (0, json!("GRADE_PASSED"), json!("by its tone")));
    let trial = &shop.fake.requests(SCORER)[0].json()["trial"];
    assert_eq!(
        (&trial["output"], &trial["calls"][0]["tool"], &trial["case"]["id"]),
        (&json!("您的订单已发货。"), &json!("check_order"), &json!("order-0"))
    );
    assert_eq!(grade(scored(0.2)).await.1, "GRADE_FAILED");
    for reply in [scored(9.0), Reply::status(500, "broken"), Reply::status(200, "true")] {
        let (code, grade, reason) = grade(reply).await;
        assert_eq!((code, grade), (1, json!("GRADE_ERROR")), "{reason}");
    }
    for (tool, cause) in [("send_email", "needs `effect: read`"), ("tnoe", "no known tool")] {
        shop.try_cases(&order_cases(1), &["--scorer", tool]).await.fails(2, cause);
    }
}

#[tokio::test]
async fn a_sandboxed_script_scores_cases_and_users_runs() {
    let shop = Shop::open().await;
    let script = r#"grep -q check_order && echo '{"score": 1, "reason": "it looked"}'"#;
    let tool = json!({"kind": "Tool", "name": "looked", "description": "Scores a trial", "effect": "read", "command": ["sh", "-c", script]});
    shop.mesh
        .apply(&format!(
            "{tool}\n---\nkind: Monitor\nname: shop\nsample_rate: 1\nscoring: {{scorers: [looked]}}"
        ))
        .await;
    let cases = ["Order #1?", "Hello"].map(|input| json!({"input": input, "scorers": "looked"}));
    assert_eq!(
        each(&shop.report(&cases, &[]).await.1["trials"], "grade"),
        json!(["GRADE_PASSED", "GRADE_ERROR"])
    );

    let run = shop.serve("ann", "Order #1?").await;
    let is_scored =
        async || shop.eval(&["scores", &run]).await.stdout.contains("it looked").then_some(());
    eventually("the online score", is_scored).await;
}
