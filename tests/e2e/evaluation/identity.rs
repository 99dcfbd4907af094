//! Cases that say who asks, and recorded cases that begin as their runs did.

use super::*;

/// The agent `support`, whose model refunds when it is asked to, and else says what it has read.
async fn support() -> Shop {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.on_model(|request| {
        let input = request.texts("user").pop().unwrap_or_default();
        match request.step() {
            0 if input.ends_with("Refund me") => Reply::call("refund", json!({"order": 7})),
            0 if input.ends_with("Remember it") => {
                Reply::call("remember", json!({"text": "Hates parcels"}))
            }
            0 if input.ends_with("My bill") && request.body.contains("transfer_to_billing") => {
                Reply::call("transfer_to_billing", json!({}))
            }
            _ => Reply::text("See policies#1."),
        }
    });
    fake.on("/order", |_| Reply::json(json!({"customer": "c-1"})));
    let shop = Shop { mesh, fake };
    let policies = shop.mesh.file("returns.md", "A parcel may be returned within 30 days.");
    shop.mesh.cli(["knowledge", "add", "policies", &policies]).await.ok();
    let (model, wipe) = (shop.fake.model("main"), shop.fake.tool("wipe", "write"));
    let (refund, order) = (refund(&shop, "approver_role: supervisor"), shop.fake.url("/order"));
    shop.mesh.apply(&format!(
        "{model}{wipe}roles: [admin]\n{refund}\
         ---\nkind: Tool\nname: order\ndescription: Reads an order\neffect: read\nhttp: {{method: GET, url: '{order}'}}\n\
         ---\nkind: Agent\nname: billing\nmodel: main\ninstructions: You bill.\n\
         ---\nkind: Agent\nname: support\nmodel: main\ntools: [refund, wipe, remember]\n\
         handoffs: [billing]\nknowledge: [policies]\ngate: {{dataset: cases}}\n\
         variables: {{properties: {{customer: {{type: string}}, orders: {{type: integer}}}}, required: [customer]}}\n\
         instructions: You serve {{{{vars.customer}}}}.\n"
    )).await;
    shop
}

fn refund(shop: &Shop, more: &str) -> String {
    shop.fake.tool("refund", "write")
        + "lookups: {order: {tool: order}}\n\
           rules: [{when: 'lookups.order.customer != vars.customer', action: deny}]\n"
        + more
        + "\n"
}

fn evaluate(shop: &Shop, cases: &str) -> Cli {
    shop.eval(&["run", &shop.mesh.file("cases.yaml", cases), "--agent", "support"])
}

/// A turn of ann's in the conversation `talk`.
fn turn(shop: &Shop, input: &str) -> Cli {
    let who =
        "--user ann --user-role user --session talk --var customer=c-1 --time-zone Asia/Shanghai";
    shop.mesh.cli(["run", "support", input].into_iter().chain(who.split(' ')))
}

#[tokio::test]
async fn a_case_runs_as_its_user_and_leaves_their_real_memories_alone() {
    let shop = support().await;
    shop.mesh.cli(["memory", "add", "Her parcel code is 4711", "--user", "ann"]).await.ok();
    shop.mesh.file("receipt.txt", "Paid 12 euros");
    let case = "
- user: ann
  variables: {customer: c-1, orders: 2}
  state: {cart: 3}
  memories: [Her parcel was blue]
  history: [{user: Good day}, {role: assistant, content: How can I help?}]
  attachments: [receipt.txt]
  input: [Can I return my parcel?, Remember it]
";
    evaluate(&shop, case).await.ok();
    let first = &shop.fake.model_requests()[0];
    for part in ["You serve c-1", "cart", "parcel was blue", "How can I help?", "Paid 12 euros"] {
        assert!(first.body.contains(part), "{part}: {}", first.body);
    }
    assert!(!first.body.contains("4711") && !first.body.contains("wipe"), "{}", first.body);
    for view in [&["memory", "list"][..], &["conversations", "list"], &["users", "export", "ann"]] {
        let anns = shop.mesh.cli(view).arg("--user=ann").await.ok();
        assert!(
            !anns.contains("Hates") && !anns.contains("return my") && !anns.contains("receipt"),
            "{anns}"
        );
    }
    assert!(shop.mesh.cli(["memory", "list", "--user", "ann"]).await.ok().contains("4711"));

    // The same file, and its export, are the same dataset.
    let exported = shop.mesh.file("cases.jsonl", shop.eval(&["export", "cases"]).await.ok());
    assert!(shop.eval(&["import", &exported]).await.ok().contains("unchanged"));
    evaluate(&shop, &format!("{case}  roles: [admin]\n")).await.ok();
    assert!(shop.fake.model_requests().pop().unwrap().body.contains("wipe"));
}

#[tokio::test]
async fn a_spreadsheet_gives_the_same_case_as_yaml_with_its_keys_in_another_order() {
    let shop = Shop::open().await;
    let sheet = r#"input,variables,expected_sources
Hi,"{""orders"": ""2"", ""customer"": ""c-1""}","a.md, b.md"
"#;
    let yaml =
        "- {input: Hi, variables: {customer: c-1, orders: 2}, expected_sources: [a.md, b.md]}";
    let mut read = Vec::new();
    for (name, file, text) in [("sheet", "sheet.csv", sheet), ("list", "list.yaml", yaml)] {
        shop.eval(&["import", &shop.mesh.file(file, text)]).await.ok();
        let case: Value = serde_json::from_str(&shop.eval(&["export", name]).await.ok()).unwrap();
        assert!(case["id"].is_string(), "{case}");
        read.push((case["id"].clone(), case["expected_sources"].clone()));
    }
    assert_eq!(read[0], read[1]);
}

#[tokio::test]
async fn checks_name_a_status_an_approver_a_handover_and_sources() {
    let shop = support().await;
    let cases = "
- {user: bo, variables: {customer: c-2}, input: Refund me, expected_tool_calls: [{tool: refund, status: denied}]}
- {user: ann, variables: {customer: c-1}, input: Refund me, expected_tool_calls: [{tool: refund, approver_role: supervisor}]}
- {user: ann, variables: {customer: c-1}, input: My bill, expected_handover: billing, properties: [\"handovers == ['billing']\"]}
- {user: ann, variables: {customer: c-1}, input: May a parcel be returned?, expected_sources: [returns.md], properties: ['sources.exists(s, s.cited)']}
";
    evaluate(&shop, cases).await.ok();
    let wrong = cases
        .replace("c-2", "c-1")
        .replace("supervisor", "clerk")
        .replace("handover: billing", "handover: support")
        .replace("returns.md", "prices.md");
    let report = evaluate(&shop, &wrong).await;
    assert!(report.stdout.contains("0 passed, 4 failed"), "{report}");

    // Removing `approver_role` from the refund fails the gate.
    shop.mesh.cli(["apply", "--draft", "-f", "-"]).stdin(refund(&shop, "")).await.ok();
    let report = evaluate(&shop, cases).arg("--draft").await;
    assert!(report.code == 1 && report.stdout.contains("for its own user to approve"), "{report}");
    shop.mesh.cli(["release", "support"]).await.fails(1, "has not passed its gate");
    assert_eq!(shop.fake.requests("/tools/refund").len(), 0);
}

#[tokio::test]
async fn a_wrong_variable_is_named_by_its_line_before_any_trial() {
    let shop = support().await;
    let good = "# Returns\n- input: Hi\n  variables: {customer: c-1}\n";
    for (variables, cause) in [
        ("{customer: c-1, orders: many}", "orders"),
        ("{customer: c-1, ordres: 2}", "did you mean `orders`"),
        ("{}", "customer"),
        ("[c-1]", "must be a mapping"),
    ] {
        let output =
            evaluate(&shop, &format!("{good}- {{input: Ho, variables: {variables}}}\n")).await;
        output.fails(2, "cases.yaml:4: ");
        output.fails(2, cause);
    }
    shop.eval(&["run", "cases", "--agent", "support"]).await.fails(2, "cases:2: ");
    evaluate(&shop, &format!("{good}  attachments: [lost.png]\n"))
        .await
        .fails(2, "cases.yaml:2: attachments");
    assert_eq!(shop.fake.model_requests().len(), 0);
}

#[tokio::test]
async fn a_replay_begins_with_the_very_prompt_of_its_run() {
    let shop = support().await;
    shop.mesh.cli(["memory", "add", "Her parcel code is 4711", "--user", "ann"]).await.ok();
    shop.mesh.cli(["conversations", "state", "talk", "cart=3", "--user", "ann"]).await.ok();
    let receipt = shop.mesh.file("receipt.txt", "Paid 12 euros");
    let mut runs = vec![id(&turn(&shop, "May my parcel be returned?")
        .arg("--attach")
        .arg(receipt)
        .json()
        .await)];
    runs.push(id(&turn(&shop, "Refund me").arg("--json").await.json()));
    let supervisor = shop.mesh.create_key("default", "sue", &["supervisor"]).await;
    shop.mesh.cli(["approve", &runs[1]]).key(&supervisor).await.ok();
    shop.mesh.cli(["runs", "watch", &runs[1]]).await.ok();
    // The last of these begins with the agent that took over in the one before.
    for input in ["My bill", "Thanks"] {
        runs.push(id(&turn(&shop, input).json().await));
    }
    let firsts = || {
        Vec::from_iter(
            shop.fake.model_requests().into_iter().filter(|it| it.step() == 0).map(|it| it.body),
        )
    };
    let originals = firsts();
    for part in ["4711", "cart", "30 days", "Paid 12 euros", "c-1"] {
        assert!(originals[0].contains(part), "{part}: {}", originals[0]);
    }
    let add =
        ["eval", "add", "--dataset", "real"].into_iter().chain(runs.iter().map(String::as_str));
    shop.mesh.cli(add).await.ok();

    // Nothing that happens afterwards reaches the replay.
    shop.mesh.cli(["memory", "add", "Her parcel has been returned", "--user", "ann"]).await.ok();
    shop.mesh
        .cli([
            "knowledge",
            "add",
            "policies",
            &shop.mesh.file("returns.md", "No parcel is returned."),
        ])
        .await
        .ok();
    let lookups = shop.fake.requests("/order").len();
    let report = shop.eval(&["run", "real", "--agent", "support", "--concurrency", "1"]).await;
    assert_eq!(firsts()[originals.len()..], originals);
    assert!(report.code == 0 && report.stdout.contains("4 passed"), "{report}");
    assert_eq!(shop.fake.requests("/order").len(), lookups);

    // An export shows no result of a lookup, and yet replays with them.
    let exported = shop.eval(&["export", "real"]).await.ok();
    assert!(!exported.contains("lookups"), "{exported}");
    let exported = shop.mesh.file("again.jsonl", exported);
    shop.eval(&["run", &exported, "--agent", "support", "--concurrency", "1"]).await.ok();
    assert_eq!(shop.fake.requests("/order").len(), lookups);
    assert_eq!(firsts()[2 * originals.len()..], originals);
}
