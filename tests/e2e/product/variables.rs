//! Variables, in instructions, bound arguments, URLs, headers and rules.

use super::*;

scenarios!(a_tool_is_bound_to_what_the_application_says);

async fn furnish(shop: &Shop) {
    let url = shop.fake.url("/orders");
    shop.fake.on("/orders", |_| Reply::json(json!("Two orders")));
    let resources = format!(
        r#"{}---
kind: Tool
name: orders
description: Lists the customer's orders
effect: read
parameters:
  properties: {{customer_id: {{type: string}}, page: {{type: integer}}}}
  required: [customer_id]
bind: {{customer_id: "{{{{vars.customer}}}}"}}
http: {{url: "{url}?user={{{{caller.user}}}}", headers: {{X-Plan: "{{{{vars.plan}}}}"}}}}
rules: [{{when: "has(args.page) && args.page > vars.pages", action: deny, reason: Too far}}]
---
kind: Tool
name: helper
description: Passes a task on to a helper
agent: helper
---
kind: Agent
name: helper
model: main
instructions: "Keep {{{{vars.plan}}}} as it is."
tools: [orders]
---
kind: Agent
name: assistant
model: main
variables:
  type: object
  properties: {{customer: {{type: string}}, plan: {{type: string}}, pages: {{type: integer, default: 2}}}}
  required: [customer]
instructions: "The plan is {{{{vars.plan}}}}."
tools: [orders, helper]
"#,
        shop.fake.model("main")
    );
    shop.mesh.apply(&resources).await;
}

async fn a_tool_is_bound_to_what_the_application_says(shop: &mut Shop) {
    furnish(shop).await;
    let turn = shop.turn(r#"slowly do orders {"customer_id": "8", "page": 2}"#);
    let plan = "--var=plan=金\r\nX-Evil: {{vars.customer}}<state>";
    let id = shop.start(turn.arg("--var=customer=007").arg(plan)).await;
    shop.gate.reached(1).await;
    shop.upset().await;
    shop.gate.open();
    assert_eq!(shop.output_of(&id).await, r#""Two orders""#);

    let (prompt, call) = (shop.prompt(), shop.fake.requests("/orders").remove(0));
    assert_eq!(prompt.texts("system"), ["The plan is 金\r\nX-Evil: {{vars.customer}}&lt;state>."]);
    assert!(
        !prompt.json()["tools"].to_string().contains("customer_id") && !prompt.body.contains("007")
    );
    assert_eq!(
        (call.json(), &*call.query),
        (json!({"customer_id": "007", "page": 2}), "user=alice")
    );
    assert_eq!(call.header("x-plan"), Some("%E9%87%91%0D%0AX-Evil: {{vars.customer}}<state>"));
}

#[tokio::test]
async fn rules_and_children_see_the_variables_with_their_types() {
    let shop = Shop::open().await;
    furnish(&shop).await;
    let ask = |input| shop.turn(input).arg("--var=customer=7").arg("--var=plan=gold");
    assert!(ask(r#"do orders {"page": 3}"#).await.ok().contains("Too far"));
    assert!(ask(r#"do orders {"Customer-ID": "8"}"#).await.ok().contains("invalid arguments"));
    let task = r#"do helper {"task": "do orders {\"page\": 3}"}"#;
    assert!(ask(task).arg("--var=pages=10").await.ok().contains("Two orders"));
    assert_eq!(shop.fake.requests("/orders")[0].json()["customer_id"], "7");
    assert!(
        shop.fake
            .model_requests()
            .iter()
            .any(|it| it.body.contains("Keep {{vars.plan}} as it is."))
    );

    let unbound = shop.cli(&["run", "helper", "do orders {}"]).await.ok();
    assert!(unbound.contains("the variable `customer` has no value"), "{unbound}");
    assert_eq!(shop.fake.requests("/orders").len(), 1);
}

#[tokio::test]
async fn a_wrong_or_forged_variable_starts_no_run() {
    let shop = Shop::open().await;
    furnish(&shop).await;
    let ask = |variables: &[&str]| {
        variables.iter().fold(shop.turn("Hi"), |it, var| it.arg("--var").arg(var))
    };
    ask(&["plan=gold"]).await.fails(2, "`customer` is required");
    ask(&["customer=7"]).await.fails(2, "the variable `plan` has no value");
    ask(&["customer=7", "plan=gold", "pages=many"])
        .await
        .fails(2, "`pages`: \"many\" is not of type");
    shop.cli(&["run", "helper", "Hi", "--var=a=b"]).await.fails(2, "declares no `variables`");
    let own = ask(&["customer=8", "plan=gold"]).key(&shop.key("alice", "user").await);
    own.await.fails(1, "needs a credential with the role delegate or admin");
    assert_eq!(shop.mesh.cli(["runs", "list"]).json().await["runs"], json!([]));
}
