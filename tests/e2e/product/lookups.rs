//! Rules that look things up, approvers other than the requester, and backtests.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

scenarios!(a_limit_cannot_be_split_among_parallel_calls_or_runs);

const RULES: &str = r#"
  - {when: "lookups.order.customer != caller.user", action: deny, reason: Not your order}
  - {when: "lookups.order.refunded + args.amount <= 50", action: allow}
"#;

fn refund(shop: &Shop, rules: &str) -> String {
    format!(
        "---\nkind: Tool\nname: refund\ndescription: Refunds an order\n\
         parameters: {{properties: {{order: {{type: integer}}, amount: {{type: number}}}}}}\n\
         http: {{url: '{}?order={{order}}', body_arguments: [amount]}}\n\
         lookups: {{order: {{tool: get_order, arguments: {{id: '{{{{args.order}}}}'}}}}}}\n\
         approver_role: supervisor\nrules:{rules}",
        shop.fake.url("/refunds")
    )
}

/// Order 1 is alice's, and order 2 is bob's. It returns what has been refunded.
async fn furnish(shop: &Shop) -> Arc<Mutex<f64>> {
    let refunded = Arc::new(Mutex::new(0.0));
    let (read, written) = (refunded.clone(), refunded.clone());
    shop.fake.on("/orders/1", move |_| {
        // As an API would, it writes a whole number without a point.
        Reply::status(
            200,
            format!(r#"{{"customer": "alice", "refunded": {}, "note": "private"}}"#, read.lock()),
        )
    });
    shop.fake.on("/orders/2", |_| {
        Reply::json(json!({"customer": "bob", "refunded": 0, "note": "private"}))
    });
    shop.fake.on("/refunds", move |request| {
        *written.lock() += request.json()["amount"].as_f64().unwrap();
        Reply::json(json!("Refunded"))
    });
    let get_order = format!(
        "---\nkind: Tool\nname: get_order\ndescription: Reads an order\neffect: read\n\
         parameters: {{properties: {{id: {{type: string}}}}}}\nhttp: {{method: GET, url: '{}/{{id}}'}}\n\
         lookups: {{order: {{tool: get_order, arguments: {{id: '{{{{args.id}}}}'}}}}}}\n\
         rules: [{{when: 'lookups.order.customer != caller.user', action: deny}}]\n",
        shop.fake.url("/orders")
    );
    let agent = shop.fake.assistant(&[]).replace("tools: []", "tools: [refund, get_order]");
    shop.mesh.apply(&(agent + &get_order + &refund(shop, RULES))).await;
    refunded
}

async fn pending(shop: &Shop, count: usize) -> Vec<Value> {
    eventually("the calls to wait", async || {
        let calls = shop.mesh.cli(["runs", "pending"]).json().await["pendingCalls"].clone();
        calls.as_array().cloned().filter(|calls| calls.len() == count)
    })
    .await
}

async fn a_limit_cannot_be_split_among_parallel_calls_or_runs(shop: &mut Shop) {
    let refunded = furnish(shop).await;
    shop.fake.script([
        Reply::calls([(); 3].map(|()| ("refund", json!({"order": 1, "amount": 50})))),
        Reply::text("Done"),
    ]);
    let id = shop.start_to_wait(shop.turn("Refund it three times")).await;
    assert_eq!((pending(shop, 2).await.len(), *refunded.lock()), (2, 50.0));
    shop.upset().await;
    shop.cli(&["runs", "cancel", &id]).await.ok();
    pending(shop, 0).await;

    *refunded.lock() = 0.0;
    shop.mesh.apply(&refund(shop, &RULES.replace("caller.user", "'alice'"))).await;
    let call = |user| {
        shop.mesh
            .cli(["tools", "call", "refund", r#"{"order": 1, "amount": 37.5}"#, "--user", user])
            .into_future()
    };
    let mut codes = futures::future::join_all(["alice", "alice", "bob", "carol"].map(call))
        .await
        .iter()
        .map(|it| it.code)
        .collect::<Vec<_>>();
    codes.sort_unstable();
    assert_eq!((codes, *refunded.lock()), (vec![0, 3, 3, 3], 37.5));
}

#[tokio::test]
async fn a_rule_sees_what_the_model_and_the_user_do_not() {
    let shop = Shop::open().await;
    furnish(&shop).await;
    assert!(shop.turn(r#"do get_order {"id": "1"}"#).await.ok().contains("alice"));
    let other = shop
        .cli(&[
            "run",
            "assistant",
            r#"do refund {"order": 2, "amount": 1} | get_order {"id": "2"}"#,
        ])
        .json()
        .await;
    assert!(
        shop.prompt().body.contains("Not your order")
            && other["calls"][1]["status"] == "CALL_STATUS_DENIED"
    );
    let trace =
        shop.cli(&["runs", "show", "--events", &text(&other["id"])]).json().await.to_string();
    assert!(!format!("{trace}{}", shop.prompt().body).contains("private"));

    let missing = shop.turn(r#"do refund {"order": 3, "amount": 1}"#).await.ok();
    assert!(missing.contains("its lookup `order` failed (HTTP 404)"), "{missing}");
    assert!(shop.fake.requests("/refunds").is_empty());
    shop.mesh.cli(["delete", "tool", "get_order"]).await.fails(1, "refund");
    for (wrong, right, message) in [
        ("lookups.order.c", "lookups.oder.c", "`oder` is not among the `lookups`"),
        ("tool: get_order", "tool: refund", "must have `effect: read`"),
    ] {
        shop.mesh
            .cli(["apply", "-f", "-"])
            .stdin(refund(&shop, RULES).replace(wrong, right))
            .await
            .fails(2, message);
    }
}

#[tokio::test]
async fn an_approved_call_is_looked_at_again_and_needs_someone_else() {
    let shop = Shop::open().await;
    let refunded = furnish(&shop).await;
    let rules = "\n  - {when: 'lookups.order.refunded + args.amount > 100', action: deny, reason: More than was paid}\nother_approver: true\n";
    shop.mesh.apply(&refund(&shop, rules)).await;
    let id = shop.start_to_wait(shop.turn(r#"do refund {"order": 1, "amount": 80}"#)).await;
    shop.mesh
        .cli(["approve", &id])
        .key(&shop.key("alice", "supervisor").await)
        .await
        .fails(1, "an approver other than");
    *refunded.lock() = 30.0;
    shop.mesh.cli(["approve", &id]).key(&shop.key("grace", "supervisor").await).await.ok();
    assert!(shop.output_of(&id).await.contains("More than was paid"));
}

#[tokio::test]
async fn a_backtest_shows_where_new_rules_would_go_against_people() {
    let shop = Shop::open().await;
    furnish(&shop).await;
    let supervisor = shop.key("grace", "supervisor").await;
    shop.turn(r#"do refund {"order": 1, "amount": 10} | refund {"order": 2, "amount": 5}"#)
        .await
        .ok();
    for (amount, decision) in [(60, "deny"), (200, "approve")] {
        let id = shop
            .start_to_wait(shop.turn(&format!(r#"do refund {{"order": 1, "amount": {amount}}}"#)))
            .await;
        shop.mesh.cli([decision, &id]).key(&supervisor).await.ok();
        shop.output_of(&id).await;
    }
    let requests = || (shop.fake.model_requests().len(), shop.fake.requests("/orders/1").len());
    let (before, backtest) = (requests(), |resource: String| {
        shop.mesh.cli(["tools", "backtest", "-f", "-"]).stdin(resource)
    });
    let rules = RULES.replace("50", "100") + "  - {when: 'args.amount > 150', action: deny}\n";
    let decisions = |report: Value| {
        Vec::from_iter(
            report["calls"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| format!("{} {}", text(&it["past"]), text(&it["decision"]["kind"]))),
        )
    };
    assert_eq!(
        decisions(backtest(refund(&shop, &rules)).json().await)
            .join(", ")
            .replace("PAST_DECISION_", "")
            .replace("RULE_DECISION_KIND_", ""),
        "APPROVED DENY, DENIED ALLOW, ALLOWED ALLOW, REFUSED DENY"
    );
    assert!(
        backtest(refund(&shop, &rules)).await.ok().contains("against what a person decided: 2")
    );
    let other = refund(&shop, &rules).replace("{{args.order}}", "latest");
    assert!(decisions(backtest(other).json().await).iter().all(|it| it.ends_with("NOT_RECORDED")));
    assert_eq!(requests(), before);
    let stranger = shop.mesh.create_key("other", "root", &["admin"]).await;
    assert_eq!(backtest(refund(&shop, &rules)).key(&stranger).json().await["calls"], json!([]));
}
