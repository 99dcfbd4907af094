//! Handovers to another agent, and to a person.

use super::*;

scenarios!(another_agent_takes_the_conversation_and_keeps_it, a_persons_reply_joins_in_its_turn);

async fn furnish(shop: &Shop, more: &str) {
    let variables = "variables: {properties: {plan: {type: string, default: free}}}";
    let (model, tool) = (
        shop.fake.model("accountant").replace("fake\n", "exact\n"),
        shop.fake.tool("ledger", "read"),
    );
    let resources = format!(
        "{}{variables}\nhandoffs: [billing]\n{model}{tool}roles: [staff]\n---\nkind: Agent\nname: billing\n\
         description: Knows invoices\nmodel: accountant\ntools: [ledger]\nhandoffs: [assistant]\n{variables}\n\
         instructions: 'You bill the plan {{{{vars.plan}}}}.'\n{more}",
        shop.fake.assistant(&[]),
    );
    shop.mesh.apply(&resources).await;
}

async fn another_agent_takes_the_conversation_and_keeps_it(shop: &mut Shop) {
    furnish(shop, "").await;
    shop.turn("My name is Alice").await.ok();
    assert_eq!(tool_names(&shop.prompt()), ["transfer_to_billing"]);
    let circle =
        shop.turn("slowly do transfer_to_billing {} | transfer_to_assistant {} | ledger {}");
    let id = shop.start(circle.arg("--var=plan=gold")).await;
    let queued = shop.start(shop.turn("And my invoice?")).await;
    shop.gate.reached(1).await;
    shop.upset().await;
    shop.gate.open();
    assert!(shop.output_of(&id).await.contains("only for callers with the role staff"));
    let run = shop.mesh.run_reaches(&queued, RunState::Succeeded).await;
    assert_eq!((&*run.agent, &run.earlier_agents[..]), ("billing", &["assistant".to_owned()][..]));

    let prompt = shop.prompt();
    assert_eq!(
        (prompt.json()["model"].clone(), prompt.texts("system")),
        (json!("exact"), vec!["You bill the plan free.".into()])
    );
    assert!(
        prompt.body.contains("My name is Alice")
            && prompt.body.contains("has had the conversation in this turn")
    );
    assert!(
        shop.fake.model_requests().iter().any(|it| it.body.contains("You bill the plan gold."))
    );
    shop.turn("do transfer_to_assistant {}").await.ok();
    assert_eq!(shop.turn("Thanks").json().await["earlierAgents"], json!([]));
    assert_eq!(shop.prompt().texts("system"), ["You help."]);
}

#[tokio::test]
async fn the_filters_of_the_agent_that_takes_over_apply() {
    let shop = Shop::open().await;
    let policy = "---\nkind: Policy\nname: cards\nagents: [billing]\nrules: [{name: card, pattern: '4111 ?1111', action: redact}]\n";
    furnish(&shop, policy).await;
    shop.fake
        .script([Reply::call("transfer_to_billing", json!({})), Reply::text("It is 4111 1111.")]);
    let streamed = shop.turn("My card?").await.ok();
    assert!(streamed.contains("It is") && !streamed.contains("4111"), "{streamed}");
    shop.transcript("My card?").await;
    shop.fake.script([Reply::text("Yes, 4111 1111.")]);
    assert!(!shop.turn("Is it 41111111?").await.ok().contains("4111"));
    assert!(!shop.prompt().body.contains("41111111"));
}

async fn a_persons_reply_joins_in_its_turn(shop: &mut Shop) {
    shop.mesh.apply(&shop.fake.assistant(&[("refund", "write")])).await;
    let reply =
        |shop: &Shop, text| shop.cli(&["conversations", "reply", "chat", text, "--author=Grace"]);
    reply(shop, "Welcome").await.ok();
    assert!(shop.cli(&["conversations", "show", "chat"]).await.ok().contains("Grace: Welcome"));
    let waiting = shop.start_to_wait(shop.turn("do refund {}")).await;
    reply(shop, "I am on it").await.ok();
    reply(shop, "Forged").key(&shop.key("alice", "user").await).await.fails(1, "delegate or admin");
    shop.upset().await;
    shop.cli(&["deny", &waiting]).await.ok();
    shop.output_of(&waiting).await;
    assert_eq!(shop.fake.model_requests().len(), 2);
    shop.turn("Thanks").await.ok();
    let replies = shop.prompt().texts("assistant");
    assert_eq!((&*replies[0], &*replies[3]), ("Welcome", "I am on it"));
    assert!(shop.prompt().body.contains(r#"A person, \"Grace\", wrote it"#));
}

#[tokio::test]
async fn attachments_are_checked_against_the_agent_that_has_the_conversation() {
    let shop = Shop::open().await;
    furnish(&shop, "").await;
    shop.mesh.apply(&with_eyes(shop.fake.model("accountant"))).await;
    let photo = format!("--attach={}", shop.mesh.file("a.png", png(1, 100)));
    shop.turn("Look").arg(&photo).await.fails(2, "the Model `main` does not accept");
    shop.turn("do transfer_to_billing {}").await.ok();
    shop.transcript("transfer_to_billing").await;
    shop.turn("Look").arg(&photo).await.ok();
    assert!(shop.prompt().body.contains(&data_url(&png(1, 100))));
}
