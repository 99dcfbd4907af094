//! Agents with more tools than a model should be shown at once.

use serde_json::json;

use super::*;

/// An assistant with forty dull tools and four of interest.
async fn warehouse(fake: &Fake, mesh: &Mesh) {
    let tool = |name: &str, description: &str, mut keys: Value| {
        fake.on(&format!("/{name}"), |request| Reply::json(json!({"echo": request.json()})));
        keys["description"] = description.into();
        keys["http"] = json!({"url": fake.url(&format!("/{name}"))});
        resource("Tool", name, keys)
    };
    let mut yaml = fake.assistant(&[]).replace("tools: []", "tools: ['*']");
    for shelf in 0..40 {
        yaml += &tool(&format!("shelf_{shelf}"), "Counts boxes", json!({"effect": "read"}));
    }
    let city = json!({"properties": {"city": {"type": "string"}}, "required": ["city"]});
    yaml += &tool(
        "forecast",
        "Tells the weather 查询天气",
        json!({"effect": "read", "parameters": city}),
    );
    yaml +=
        &tool("fx.convert", "Converts a currency", json!({"effect": "read", "parameters": city}));
    yaml += &tool("wire", "Sends a currency abroad", json!({}));
    yaml +=
        &tool("vault", "Weather and currency secrets", json!({"effect": "read", "roles": ["spy"]}));
    mesh.apply(&yaml).await;
}

fn call_found(name: &str, arguments: Value) -> Reply {
    Reply::call("call_tool", json!({"name": name, "arguments": arguments}))
}

#[tokio::test]
async fn the_model_is_offered_the_relevant_few_and_the_list_then_stays_fixed() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    warehouse(&fake, &mesh).await;
    fake.script([
        Reply::call("search_tools", json!({"query": "currency"})),
        call_found("fx.convert", json!({"city": "Paris"})),
        Reply::text("done"),
    ]);
    for input in ["明天天气怎么样", "后天的天气呢"] {
        mesh.cli(["run", "assistant", input, "--session", "s"]).await.ok();
    }

    let requests = fake.model_requests();
    assert_eq!(offered(&requests[0]), ["forecast", "search_tools", "call_tool", "read_result"]);
    assert!(requests.iter().all(|request| request.json()["tools"] == requests[0].json()["tools"]));
    let found: Value = serde_json::from_str(&results(&fake)[0]).unwrap();
    let mut found_names = names(&found);
    found_names.sort_unstable();
    assert_eq!(found_names, ["fx.convert", "wire"]);
    assert!(found.to_string().contains("city"));
    assert_eq!(fake.requests("/fx.convert")[0].json(), json!({"city": "Paris"}));
}

#[tokio::test]
async fn the_list_follows_the_conversation_and_changes_only_when_it_must() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    warehouse(&fake, &mesh).await;
    let say = async |input, answer| {
        fake.script([Reply::text(answer)]);
        mesh.cli(["run", "assistant", input, "--session", "s"]).await.ok();
        offered(&fake.model_requests().pop().unwrap())
    };
    assert_eq!(say("Good morning", "Hello").await.len(), 8 + 3);
    let first = say("Count the boxes on shelf 33", "Nine").await;
    assert_eq!((&*first[0], first.len()), ("shelf_33", 8 + 3));
    assert_eq!(say("Thanks!", "Shall I send it abroad?").await, first);

    let after_yes = say("Yes, please", "Sent").await;
    assert_eq!(after_yes[..2], ["wire", "shelf_33"]);
    assert_eq!(say("And to Rome, abroad?", "Sent").await, after_yes);
}

#[tokio::test]
async fn a_tool_that_was_found_is_validated_and_permitted_like_any_other() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    warehouse(&fake, &mesh).await;
    fake.script([
        call_found("fx.convert", json!({})),
        call_found("vault", json!({})),
        call_found("wire", json!({"sum": 5})),
        Reply::text("done"),
    ]);

    let run = mesh.run("assistant", "weather secrets").await;
    assert!(!offered(&fake.model_requests()[0]).contains(&"vault".to_owned()));
    assert_eq!(statuses(&run)[..2], [CallStatus::Invalid, CallStatus::Denied]);
    let pending = &run.pending_calls[0];
    assert_eq!((pending.tool.as_str(), pending.arguments.as_str()), ("wire", r#"{"sum":5}"#));
    mesh.cli(["approve", &run.id]).await.ok();
    mesh.run_reaches(&run.id, RunState::Succeeded).await;
    assert_eq!(["/fx.convert", "/vault", "/wire"].map(|path| fake.requests(path).len()), [0, 0, 1]);
}

#[tokio::test]
async fn meaning_counts_with_a_model_whose_vectors_outlast_a_restart_and_words_without_it() {
    const EMBED: &str = "/v1/embeddings";
    let fake = Fake::start().await;
    fake.on(EMBED, |request| {
        let embed = |(index, text): (usize, &Value)| {
            let wet = ["weather", "umbrella"].iter().any(|word| text.to_string().contains(word));
            json!({"index": index, "embedding": if wet { [1.0, 0.0] } else { [0.0, 1.0] }})
        };
        let texts = request.json()["input"].as_array().cloned().unwrap();
        Reply::json(json!({"data": Vec::from_iter(texts.iter().enumerate().map(embed))}))
    });
    let embedding = Mesh::builder().env("REINS_EMBEDDING_MODEL", "fake");
    let mut mesh = embedding.env("REINS_EMBEDDING_URL", fake.url("/v1")).start().await;
    warehouse(&fake, &mesh).await;
    let search = async |mesh: &Mesh, query| {
        let found = mesh.cli(["tools", "search", query]).json().await;
        (names(&found["hits"])[0].to_owned(), found["semantic"] == true)
    };

    assert_eq!(search(&mesh, "umbrella").await, ("forecast".into(), true));
    let asked = fake.requests(EMBED).len();
    mesh.restart().await;
    assert_eq!(search(&mesh, "umbrella").await, ("forecast".into(), true));
    assert_eq!(fake.requests(EMBED).len(), asked + 1);

    fake.on(EMBED, |_| Reply::status(500, "down"));
    assert_eq!(search(&mesh, "weather").await, ("forecast".into(), false));
}
