//! Which memories reach the model.

use serde_json::json;

use super::*;

fn recalled(prompt: &str) -> usize {
    prompt.lines().filter(|line| line.starts_with("- ")).count()
}

#[tokio::test]
async fn a_users_few_facts_all_go_in_once_and_the_oldest_first() {
    let (fake, mesh) = assistant("").await;
    let lines = [("用户不吃辣。", "2026-03-01T09:30:00"), ("Allergic to peanuts", "2024-05-08")];
    let lines = lines.map(|(text, time)| json!({"text": text, "time": time}).to_string());
    mesh.cli(["memory", "import", "-"]).stdin(lines.join("\n")).await.ok();
    let shared =
        String::from_iter((0..300).map(|n| format!("{{\"text\": \"Restaurant {n} is open\"}}\n")));
    mesh.cli(["memory", "import", "-", "--shared"]).stdin(shared).await.ok();

    ask(&mesh, "Find me a restaurant", &["--session", "s"]).await;
    let expected = "2024-05-08\n- Allergic to peanuts\n2026-03-01 09:30\n- 用户不吃辣。\n";
    assert!(last_prompt(&fake).contains(expected), "{}", last_prompt(&fake));
    assert!(last_prompt(&fake).contains("is open") && last_prompt(&fake).len() < 4000);

    ask(&mesh, "Another restaurant, please", &["--session", "s"]).await;
    assert!(!last_request(&fake).contains("peanuts"));
    let [first, second] = &fake.model_requests()[..] else { panic!("not two requests") };
    assert!(second.messages().starts_with(&first.messages()));
}

#[tokio::test]
async fn among_many_the_needed_ones_go_in_also_for_a_follow_up() {
    let (fake, mesh) = assistant("").await;
    add(&mesh, "In Osaka she stays at the Hotel Sakura", &[]).await;
    add(&mesh, "Her sister is called Mei", &[]).await;
    add_many(&mesh).await;
    fake.script([Reply::text("She lives in Osaka.")]);
    ask(&mesh, "Where does my sister live?", &["--session", "s"]).await;
    assert!(last_prompt(&fake).contains("Mei") && !last_prompt(&fake).contains("Sakura"));
    assert!(last_prompt(&fake).len() < 4000);
    ask(&mesh, "and there?", &["--session", "s"]).await;
    assert!(last_request(&fake).contains("Sakura") && !last_request(&fake).contains("Mei"));
}

#[tokio::test]
async fn an_agents_own_limits_hold() {
    let (fake, mesh) = assistant("").await;
    add_many(&mesh).await;
    for (policy, count) in
        [("recall: 3", 3), ("recall: 0", 0), ("recall: 50", 50), ("recall_tokens: 30", 2)]
    {
        mesh.apply(&format!("{}memory: {{{policy}}}\n", fake.assistant(&[]))).await;
        ask(&mesh, "Was parcel 17 sent?", &[]).await;
        assert_eq!(recalled(&last_prompt(&fake)), count, "{policy}");
        assert_eq!(last_prompt(&fake).contains("Parcel 17 "), count > 0);
    }
}

#[tokio::test]
async fn the_model_searches_memory_and_what_is_forgotten_leaves_the_result() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let agent = "---\n{kind: Agent, name: assistant, model: main, tools: [search_memory], memory: {recall: 0}}";
    mesh.apply(&(fake.model("main") + agent)).await;
    add(&mesh, "The locker code is 4711", &["--id", "code"]).await;
    add(&mesh, "The locker code is 1234", &["--user", "bob"]).await;
    fake.script([Reply::call("search_memory", json!({"query": "locker"})), Reply::text("Found")]);
    assert_eq!(ask(&mesh, "Open it", &["--session", "s"]).await["warnings"], json!([]));
    assert!(last_prompt(&fake).contains("- (id \"code\") The locker code is 4711\n"));
    assert!(!last_prompt(&fake).contains("1234"));

    mesh.cli(["memory", "forget", "code"]).await.ok();
    ask(&mesh, "Thanks", &["--session", "s"]).await;
    assert!(!last_prompt(&fake).contains("4711"));
}

#[tokio::test]
async fn a_tenants_own_tool_keeps_the_name_of_a_search() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&fake.assistant(&[("search_memory", "read")])).await;
    fake.script([Reply::call("search_memory", json!({})), Reply::text("Found")]);
    ask(&mesh, "Look", &[]).await;
    assert_eq!(fake.requests("/tools/search_memory").len(), 1);
}

#[tokio::test]
async fn what_the_model_has_just_remembered_is_not_repeated() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(
        &(fake.model("main")
            + "---\n{kind: Agent, name: assistant, model: main, tools: [remember]}"),
    )
    .await;
    fake.script([Reply::call("remember", json!({"text": "Ann is vegan"})), Reply::text("OK")]);
    for (session, count) in [("a", 0), ("a", 0), ("b", 1)] {
        ask(&mesh, "Dinner?", &["--session", session]).await;
        assert_eq!(last_prompt(&fake).matches("\") Ann is vegan").count(), count);
    }
}

#[tokio::test]
async fn an_allergy_goes_in_beside_a_long_memory_and_among_many() {
    let (fake, mesh) = assistant("").await;
    add(&mesh, "The user is allergic to peanuts", &[]).await;
    add(&mesh, &"Dear diary, it rained. ".repeat(200), &[]).await;
    ask(&mesh, "Book me a table", &[]).await;
    assert!(last_request(&fake).contains("peanuts"));
    add_many(&mesh).await;
    ask(&mesh, "Book me a table", &[]).await;
    assert!(last_request(&fake).contains("peanuts"));
}
