//! Models through the mesh: the examples, `reins models test`, and runs in every API.

use reins_proto::v1::Ending;
use serde_json::json;

use crate::support::*;

const KEY: &str = "sk-test-0123456789";

async fn set_secret(mesh: &Mesh, name: &str, host: &str) {
    mesh.cli(["secrets", "set", name, "--host", host]).stdin(KEY).await.ok();
}

#[tokio::test]
async fn every_example_applies_after_the_command_in_its_header() {
    let mesh = Mesh::start().await;
    let mut names = Vec::new();
    for entry in std::fs::read_dir("../examples/models").unwrap() {
        let path = entry.unwrap().path();
        let yaml = std::fs::read_to_string(&path).unwrap();
        if let Some((_, command)) = yaml.lines().find_map(|line| line.split_once("| reins ")) {
            mesh.cli(command.split(' ')).stdin(KEY).await.ok();
        }
        mesh.apply(&yaml).await;
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        mesh.cli(["get", "model", &name]).await.ok();
        names.push(name);
    }
    names.sort();
    assert_eq!(names, ["anthropic", "azure", "deepseek", "ollama", "openai", "scripted"]);

    assert!(mesh.run("greeter", "My name is Li").await.output.starts_with("Hello, Li. Next week"));
    assert!(mesh.run("greeter", "我叫张三").await.output.starts_with("你好，张三。"));
}

#[tokio::test]
async fn the_script_in_the_manual_does_what_it_says() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let manual = include_str!("../../../docs/models.md");
    let script = manual.split("```").filter_map(|block| block.strip_prefix("yaml")).last().unwrap();
    let tool = fake.tool("query_calendar", "read");
    fake.on("/tools/query_calendar", |_| Reply::json(json!({"events": [{"title": "Review"}]})));
    let agent = "---\nkind: Agent\nname: planner\nmodel: rehearsal\ntools: [query_calendar]\n";
    mesh.apply(&[script, &tool, agent].concat()).await;

    assert_eq!(
        mesh.run("planner", "Is Zhang San free?").await.output,
        "The first event is Review."
    );
    assert_eq!(fake.requests("/tools/query_calendar")[0].json()["person"], "Zhang San");
}

#[tokio::test]
async fn models_test_passes_a_working_model_and_explains_a_wrong_key() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    set_secret(&mesh, "key", "127.0.0.1").await;
    mesh.apply(&(fake.model("main") + "secret: key\n")).await;

    fake.script([Reply::call("weather", json!({"city": "Paris"})), Reply::text("Sunny.")]);
    assert!(mesh.cli(["models", "test", "main"]).await.ok().contains("Sunny."));
    assert_eq!(fake.model_requests()[0].header("authorization"), Some(&*format!("Bearer {KEY}")));

    fake.on_model(|_| Reply::status(401, format!("Incorrect API key: {KEY}")));
    let output = mesh.cli(["models", "test", "main"]).await;
    assert_eq!(output.code, 1);
    assert!(output.stdout.contains("reins secrets set"), "{}", output.stdout);
    assert!(!output.stdout.contains(KEY) && !mesh.logs().contains(KEY));
}

#[tokio::test]
async fn reasoning_goes_back_to_its_provider_in_later_turns_and_never_to_a_client() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    let streams = "../services/runtime/models/tests/streams";
    let apis = [
        ("openai-chat", "/v1/chat/completions", "Two cities."),
        ("openai-responses", "/v1/responses", "gAAAAsealed"),
        ("anthropic", "/v1/messages", "sealed"),
    ];
    for (api, path, _) in apis {
        let calls = std::fs::read_to_string(format!("{streams}/{api}.sse")).unwrap();
        let answer = answer(api);
        fake.on(path, move |request| {
            Reply::status(200, if request.body.contains("call_a") { &answer } else { &calls })
        });
        let model = fake.model(api).replace("api: openai-chat", &format!("api: {api}"));
        let tools = fake.tool("weather", "read") + &fake.tool("time", "read");
        let agent =
            format!("---\nkind: Agent\nname: {api}\nmodel: {api}\ntools: [weather, time]\n");
        mesh.apply(&[model, tools, agent].concat()).await;

        let run = mesh.cli(["run", api, "Weather?", "--session", api]).json().await;
        assert_eq!(run["output"], "Sunny.", "{api}");
        let shown =
            mesh.cli(["runs", "show", run["id"].as_str().unwrap()]).json().await.to_string();
        assert!(!shown.contains("sealed") && !shown.contains("Two cities"), "{shown}");
    }

    mesh.restart().await;
    for (api, path, reasoning) in apis {
        mesh.cli(["run", api, "And now?", "--session", api]).await.ok();
        let echoed: Vec<_> =
            fake.requests(path).iter().map(|r| r.body.contains(reasoning)).collect();
        assert_eq!(echoed, [false, true, true], "{api}");
    }
}

fn answer(api: &str) -> String {
    let events = match api {
        "openai-chat" => {
            vec![json!({"choices": [{"delta": {"content": "Sunny."}, "finish_reason": "stop"}]})]
        }
        "openai-responses" => vec![
            json!({"type": "response.output_text.delta", "delta": "Sunny."}),
            json!({"type": "response.completed"}),
        ],
        _ => vec![
            json!({"type": "content_block_start", "content_block": {"type": "text", "text": "Sunny."}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        ],
    };
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

#[tokio::test]
async fn each_failure_of_a_model_has_its_own_ending_unless_a_fallback_answers() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(
        "kind: Model\nname: failing\napi: scripted\nscript:\n\
         - {input: down, replies: [{error: failed}]}\n\
         - {input: refuse, replies: [{error: refused}]}\n\
         - {input: ramble, replies: [{error: output-limit}]}\n\
         - {input: overflow, replies: [{error: overflow}]}\n\
         ---\nkind: Agent\nname: alone\nmodel: failing\n",
    )
    .await;
    for (input, ending) in [
        ("down", Ending::ModelError),
        ("refuse", Ending::ModelRefused),
        ("ramble", Ending::OutputLimit),
        ("overflow", Ending::ContextOverflow),
    ] {
        assert_eq!(mesh.run("alone", input).await.ending(), ending);
    }

    fake.script([Reply::text("From the spare.")]);
    let agent = "---\nkind: Agent\nname: backed\nmodel: failing\nfallback_models: [spare]\n";
    mesh.apply(&(fake.model("spare") + agent)).await;
    assert_eq!(mesh.run("backed", "down").await.output, "From the spare.");
}
