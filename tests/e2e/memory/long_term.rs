//! Writing long-term memories.

use serde_json::json;

use super::*;

#[tokio::test]
async fn one_users_memories_never_come_back_for_another() {
    let (fake, mesh) = assistant("").await;
    let id = add(&mesh, "The locker code is 4711", &["--user", "ann"]).await;
    add(&mesh, "Every locker is in the basement", &["--shared"]).await;
    mesh.cli(["memory", "add", "Lockers are free", "--shared", "--user", "bob"])
        .await
        .fails(1, "admin");

    assert_eq!(search(&mesh, "locker code", &["--user", "ann"]).await.len(), 2);
    assert_eq!(
        search(&mesh, "locker code", &["--user", "bob"]).await,
        ["Every locker is in the basement"]
    );
    let namesake = mesh.create_key("other", "ann", &["user"]).await;
    assert!(search(&mesh, "locker code", &["--api-key", &namesake]).await.is_empty());
    for flags in [["--user", "bob"], ["--api-key", &namesake]] {
        for action in ["show", "forget"] {
            mesh.cli([["memory", action, &id].as_slice(), &flags].concat())
                .await
                .fails(2, "no memory");
        }
        assert!(!mesh.cli([["memory", "list"], flags].concat()).await.ok().contains("4711"));
    }

    ask(&mesh, "What is my locker code?", &["--user", "bob"]).await;
    assert!(last_request(&fake).contains("basement") && !last_request(&fake).contains("4711"));
}

#[tokio::test]
async fn a_correction_supersedes_the_old_fact_and_keeps_its_history() {
    let (fake, mesh) = assistant("").await;
    let old = add(&mesh, "Li Si lives in Beijing", &[]).await;
    assert_eq!(add(&mesh, "li si lives in Beijing.", &[]).await, old);
    let new = add(&mesh, "Li Si lives in Shanghai", &["--replaces", &old]).await;

    ask(&mesh, "Where does Li Si live?", &[]).await;
    assert!(last_request(&fake).contains("Shanghai") && !last_request(&fake).contains("Beijing"));
    let shown = mesh.cli(["memory", "show", &new]).json().await;
    assert_eq!(each(&shown["history"], "text"), ["Li Si lives in Beijing"]);
    listed(&mesh, &["memory", "list"], "memories", 1).await;
    listed(&mesh, &["memory", "list", "--all"], "memories", 2).await;
}

#[tokio::test]
async fn forgetting_a_memory_removes_its_history_and_no_other_memory() {
    let mesh = Mesh::start().await;
    let old = add(&mesh, "Li Si lives in Beijing", &[]).await;
    let new = add(&mesh, "Li Si lives in Shanghai", &["--replaces", &old]).await;
    add(&mesh, "Li Si likes tea", &[]).await;

    mesh.cli(["memory", "forget", &new]).await.ok();
    assert_eq!(search(&mesh, "Li Si", &[]).await, ["Li Si likes tea"]);
    let all = mesh.cli(["memory", "list", "--all"]).json().await;
    assert_eq!(each(&all["memories"], "text"), ["Li Si likes tea"]);
    mesh.cli(["memory", "show", &old]).await.fails(2, "no memory");
}

#[tokio::test]
async fn a_memory_expires() {
    let mesh = Mesh::start().await;
    add(&mesh, "The door code is 1234", &["--ttl", "1h"]).await;
    add(&mesh, "The door is open", &["--ttl", "3s"]).await;
    let only_code =
        async || (search(&mesh, "door", &[]).await == ["The door code is 1234"]).then_some(());
    eventually("the expiry", only_code).await;
}

#[tokio::test]
async fn an_agent_remembers_and_forgets_through_tools() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let agent = "---\nkind: Agent\nname: assistant\nmodel: main\ntools: [remember, forget]\n";
    mesh.apply(&(fake.model("main") + agent)).await;
    fake.script([Reply::call("remember", json!({"text": "Ann is vegetarian"})), Reply::text("OK")]);
    let run = ask(&mesh, "I eat no meat", &[]).await;
    let memory = listed(&mesh, &["memory", "list"], "memories", 1).await.remove(0);
    assert_eq!((&memory["source"], &memory["runId"]), (&json!("remember"), &run["id"]));

    fake.script([Reply::call("forget", json!({"id": memory["id"]})), Reply::text("OK")]);
    ask(&mesh, "Forget that Ann is vegetarian", &[]).await;
    assert!(search(&mesh, "vegetarian", &[]).await.is_empty());
}

#[tokio::test]
async fn a_tool_declares_knowledge_which_stays_untrusted() {
    let (fake, mesh) = assistant("").await;
    mesh.apply(&(fake.tool("lookup", "read") + "declares_memories: true\n")).await;
    fake.on("/tools/lookup", |_| Reply::json(json!({"memories": ["Room 4 has a projector"]})));
    fake.script([Reply::call("lookup", json!({})), Reply::text("Yes")]);
    ask(&mesh, "Check the rooms", &[]).await;
    let memory = listed(&mesh, &["memory", "list"], "memories", 1).await.remove(0);
    assert_eq!((&memory["source"], &memory["untrusted"]), (&json!("lookup"), &json!(true)));

    fake.script([Reply::text("Room 4")]);
    ask(&mesh, "Which room has a projector?", &["--session", "later"]).await;
    listed(&mesh, &["conversations", "list"], "conversations", 2).await;
    assert_eq!(mesh.cli(["conversations", "state", "later"]).json().await["untrusted"], true);
}

#[tokio::test]
async fn facts_are_extracted_after_a_run_and_may_correct_known_ones() {
    let (fake, mesh) = assistant("memory: {extract: true}\n").await;
    add(&mesh, "Ann lives in Oslo", &["--id", "city"]).await;
    let facts = json!([
        {"text": "Ann lives in Rome", "replaces": "city"},
        {"text": "Ann has a cat", "replaces": "made-up"},
    ]);
    fake.on_model(move |request| match request.texts("system").concat().starts_with("Extract") {
        true => Reply::text(&facts.to_string()),
        false => Reply::text("Noted"),
    });
    ask(&mesh, "I have moved to Rome, with my cat", &[]).await;
    let memories = Value::from(listed(&mesh, &["memory", "list"], "memories", 2).await);
    assert_eq!(each(&memories, "text"), ["Ann has a cat", "Ann lives in Rome"]);
    assert!(last_request(&fake).contains(r#"{"id":"city","text":"Ann lives in Oslo"}"#));
}

#[tokio::test]
async fn an_extraction_that_drops_something_says_so_on_its_run() {
    let (fake, mesh) = assistant("memory: {extract: true}\n").await;
    let many = Value::from_iter((0..22).map(|n| format!("Ann owns stamp {n}")));
    for (reply, warning) in [
        (Reply::text(&many.to_string()), "only the first 20 of 22"),
        (Reply::text("Ann seems nice."), "had no list"),
        (Reply::text(&json!(["x".repeat(9000)]).to_string()), "an extracted fact was not stored"),
        (Reply::status(400, "no"), "no facts were extracted from this turn (model_error)"),
    ] {
        let is_extraction =
            |request: &Received| request.texts("system").concat().starts_with("Extract");
        fake.on_model(
            move |it| if is_extraction(it) { reply.clone() } else { Reply::text("Noted") },
        );
        let id = ask(&mesh, "I collect stamps", &[]).await["id"].as_str().unwrap().to_owned();
        let first =
            async || mesh.cli(["runs", "show", &id]).json().await["warnings"].get(0).cloned();
        let warnings = eventually("a warning", first).await.to_string();
        assert!(warnings.contains(warning), "{warnings}");
    }
}
