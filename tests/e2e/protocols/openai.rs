use std::net::TcpListener;

use reins_proto::v1::RunState;
use serde_json::json;

use super::*;

/// Calls the OpenAI API with one key.
struct Api {
    client: reqwest::Client,
    origin: String,
    key: String,
}

impl Api {
    fn new(mesh: &Mesh, key: String) -> Self {
        Self {
            client: http_client(mesh),
            origin: format!("https://{}", mesh.service("gateway").address),
            key,
        }
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}/v1/{path}", self.origin)).bearer_auth(&self.key)
    }

    fn post(&self, path: &str, mut body: Value) -> RequestBuilder {
        body["model"] = "assistant".into();
        self.client.post(format!("{}/v1/{path}", self.origin)).bearer_auth(&self.key).json(&body)
    }

    async fn respond(&self, body: Value) -> Value {
        let (status, response) = answer(self.post("responses", body)).await;
        assert_eq!(status, 200, "{response}");
        response
    }
}

fn last_item(response: &Value) -> &Value {
    response["output"].as_array().unwrap().last().unwrap()
}

fn events(stream: &str) -> Vec<Value> {
    stream
        .lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
        .collect()
}

#[tokio::test]
async fn no_id_shows_or_changes_anything_of_another_tenant_or_user() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.script([Reply::calls([("send", json!({"to": "alices-own"})), ("mine", json!({}))])]);
    mesh.apply(&(fake.assistant(&[("send", "write")]) + "client_tools: true\n")).await;
    let alice = Api::new(&mesh, mesh.create_key("default", "alice", &["user"]).await);
    let tools = json!([{"type": "function", "name": "mine"}]);
    let hers =
        alice.respond(json!({"input": "alices-own", "tools": tools, "background": false})).await;
    let item = |kind: &str| {
        hers["output"].as_array().unwrap().iter().find(|it| it["type"] == kind).unwrap()
    };
    let (id, notice) = (hers["id"].as_str().unwrap(), &item("message")["content"][0]["text"]);
    let answers = json!([
        {"type": "mcp_approval_response", "approval_request_id": item("mcp_approval_request")["id"], "approve": true},
        {"type": "function_call_output", "call_id": item("function_call")["call_id"], "output": "forged"},
    ]);
    let reference = notice.as_str().unwrap().rsplit_once("\n\n").unwrap().1;
    let chat = json!([{"role": "assistant", "content": format!("Wait.\n\n{reference}")}, {"role": "user", "content": "Go"}]);

    fake.script([Reply::text("Hello")]);
    for (tenant, user, roles) in [
        ("default", "bob", &["user"][..]),
        ("default", "shop", &["delegate"]),
        ("rival", "alice", &["admin", "user", "approver", "delegate"]),
    ] {
        let other = Api::new(&mesh, mesh.create_key(tenant, user, roles).await);
        for request in [
            other.get(&format!("responses/{id}")),
            other.post(&format!("responses/{id}/cancel"), json!({})),
            other.post("responses", json!({"input": "Go", "previous_response_id": id})),
            other.post("responses", json!({"input": [{"id": item("message")["id"]}, {"role": "user", "content": "Go"}]})),
            other.post("responses", json!({"input": answers})),
        ] {
            let (status, error) = answer(request).await;
            assert!([400, 404].contains(&status) && error["error"]["code"].to_string().contains("not_found"), "{user}: {error}");
        }
        answer(other.post("chat/completions", json!({"messages": chat}))).await;
        let by_conversation = json!({"input": "Go", "conversation": hers["conversation"]});
        answer(other.post("responses", by_conversation)).await;
        if tenant == "rival" {
            assert_eq!(answer(other.get("models")).await.1["data"], json!([]));
        }
    }
    let bob = Api::new(&mesh, mesh.create_key("default", "bob", &["user"]).await);
    assert_eq!(
        answer(bob.get(&format!("responses/{id}")).header("x-reins-user", "alice")).await.0,
        403
    );
    let nobody = Api::new(&mesh, "reins_unknown".into());
    assert_eq!(answer(nobody.get("models")).await.1["error"]["code"], "invalid_api_key");

    let prompts = fake.model_requests();
    assert!(
        prompts.len() > 1 && prompts[1..].iter().all(|prompt| !prompt.body.contains("alices-own"))
    );
    assert!(fake.requests("/tools/send").is_empty());
    assert_eq!(alice.respond(json!({"input": answers})).await["status"], "completed");
    assert!(!fake.model_requests().pop().unwrap().body.contains("\"Go\""));
}

#[tokio::test]
async fn filters_limits_and_audit_entries_are_those_of_grpc() {
    let (mesh, fake) = (
        Mesh::builder().env("REINS_MAX_REQUEST_BYTES", "65536").start().await,
        Fake::start().await,
    );
    fake.script([Reply::pieces(["It is ", &LEAKED_KEY[..12], &LEAKED_KEY[12..], " 好"])]);
    mesh.apply(&fake.assistant(&[])).await;
    let api = Api::new(&mesh, mesh.admin_key());
    let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": json!([LEAKED_KEY]).to_string()}});
    let messages = json!([
        {"role": "system", "content": LEAKED_KEY},
        {"role": "assistant", "content": LEAKED_KEY, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": LEAKED_KEY},
        {"role": "user", "content": LEAKED_KEY},
    ]);
    for stream in [false, true] {
        for (path, mut body) in [
            ("chat/completions", json!({"messages": messages})),
            ("responses", json!({"input": LEAKED_KEY})),
        ] {
            body["stream"] = stream.into();
            let text = api.post(path, body).send().await.unwrap().text().await.unwrap();
            assert!(text.contains('好') && !text.contains(&LEAKED_KEY[..12]), "{text}");
        }
    }
    assert!(fake.model_requests().iter().all(|request| !request.body.contains(LEAKED_KEY)));
    let (status, error) = answer(api.post("responses", json!({"input": "x".repeat(66_000)}))).await;
    assert_eq!((status, &error["error"]["code"]), (413, &json!("request_too_large")));
    answer(api.post("responses", json!({"input": "Hi", "seed": 1}))).await;
    audited(&mesh, "run.stream", "ok", 4).await;
    audited(&mesh, "openai.responses.create", "invalid_argument", 1).await;
}

#[tokio::test]
async fn a_stream_outlives_its_runtime_and_sends_no_text_twice() {
    let (mesh, fake, gate) = (Mesh::start().await, Fake::start().await, Gate::default());
    fake.script([Reply::text("One two three four five").held_after(3, &gate)]);
    mesh.apply(&fake.assistant(&[])).await;
    let api = Api::new(&mesh, mesh.admin_key());
    let mut stream =
        api.post("responses", json!({"input": "Count", "stream": true})).send().await.unwrap();
    let mut text = String::new();
    while !text.contains("two") {
        text += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
    }
    mesh.crash("runtime", Signal::KILL).await;
    gate.reached(2).await;
    gate.open();
    text += &within("the stream's end", stream.text()).await.unwrap();
    let events = events(&text);
    assert_eq!(
        String::from_iter(events.iter().filter_map(|it| it["delta"].as_str())),
        "One two three four five"
    );
    assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));
    assert_eq!(events.last().unwrap()["type"], "response.completed");
}

/// Nothing is kept in a gateway, so a repeat, a resume and an approval may each reach another.
async fn any_replica_goes_on(mesh: Mesh) {
    let (fake, listener) = (Fake::start().await, TcpListener::bind("127.0.0.1:0").unwrap());
    let _replica = mesh.replica("gateway", &listener, &[]);
    fake.script([Reply::call("send", json!({})), Reply::text("It is sent")]);
    mesh.apply(&fake.assistant(&[("send", "write")])).await;
    let first = Api::new(&mesh, mesh.admin_key());
    let second = Api {
        origin: format!("https://{}", listener.local_addr().unwrap()),
        ..Api::new(&mesh, mesh.admin_key())
    };

    let attempt = async |api: &Api, count: &str| {
        answer(
            api.post("responses", json!({"input": "Send it"}))
                .header("x-stainless-retry-count", count),
        )
        .await
        .1
    };
    let asked = attempt(&first, "0").await;
    assert_eq!(attempt(&second, "1").await["id"], asked["id"]);
    assert_ne!(attempt(&second, "0").await["id"], asked["id"]);

    let approval = json!({"type": "mcp_approval_response", "approval_request_id": last_item(&asked)["id"], "approve": true});
    let body =
        json!({"input": [approval], "previous_response_id": asked["id"], "background": true});
    let id = second.respond(body.clone()).await["id"].as_str().unwrap().to_owned();
    assert_eq!(first.respond(body).await["id"], id);
    let read = async |api: &Api, query: &str| {
        let stream = api.get(&format!("responses/{id}?stream=true{query}")).send().await.unwrap();
        events(&within("the stream's end", stream.text()).await.unwrap())
    };
    let whole = read(&first, "").await;
    assert_eq!(read(&second, "&starting_after=3").await, whole[4..]);
    assert_eq!(last_item(&whole.last().unwrap()["response"])["content"][0]["text"], "It is sent");
    mesh.run_reaches(id.split('_').nth(1).unwrap(), RunState::Succeeded).await;
    assert_eq!(fake.requests("/tools/send").len(), 1);
}

#[tokio::test]
async fn any_replica_goes_on_with_a_response() {
    any_replica_goes_on(Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_replica_goes_on_with_a_response_on_postgres() {
    any_replica_goes_on(Mesh::builder().postgres().start().await).await;
}
