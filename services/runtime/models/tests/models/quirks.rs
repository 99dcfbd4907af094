//! What Reins knows of a server beforehand, and what it learns from its errors.

use std::time::Duration;

use crate::support::*;

fn rejection(status: u16, message: &str) -> Response {
    Response::new(status, json!({"error": {"message": message}}))
}

fn model_at(api: ModelApi, base_url: &str, model: &str) -> Model {
    let spec = v1::Model {
        api: api.into(),
        base_url: base_url.into(),
        model: model.into(),
        max_output_tokens: Some(99),
        reasoning_effort: "none".into(),
        ..Default::default()
    };
    Model::new("m", &spec).unwrap()
}

/// The body that a model of this name at this address is sent.
fn body(api: ModelApi, base_url: &str, model: &str, history: &[Message]) -> Value {
    let model = model_at(api, base_url, model);
    let replay =
        reins_models::replay(Candidate { model: &model, key: None }, &prompt(history), 500, []);
    serde_json::from_slice(&replay.unwrap().request).unwrap()
}

/// A cancelled turn leaves a user's message right after a result.
fn interrupted() -> Vec<Message> {
    vec![
        user("Go"),
        assistant("", &[("toolu_01A", "weather", "{}")]),
        result("toolu_01A", ""),
        user("Stop"),
    ]
}

#[track_caller]
fn assert_suits_mistral(body: &Value) {
    let messages = body["messages"].as_array().unwrap();
    let roles = Vec::from_iter(messages.iter().map(|it| it["role"].as_str().unwrap()));
    assert_eq!(roles, ["system", "user", "assistant", "tool", "assistant", "user"]);
    let id = messages[3]["tool_call_id"].as_str().unwrap();
    assert!(
        id.len() == 9
            && id.chars().all(char::is_alphanumeric)
            && messages[2]["tool_calls"][0]["id"] == id
    );
    assert!(body["max_tokens"] == 99 && body.get("stream_options").is_none(), "{body}");
}

#[test]
fn known_servers_and_models_get_what_they_accept_at_once() {
    assert_suits_mistral(&body(
        OpenaiChat,
        "https://api.mistral.ai/v1",
        "devstral-2",
        &interrupted(),
    ));
    for url in
        ["https://api.deepseek.com", "http://localhost:11434/v1", "https://openrouter.ai/api/v1"]
    {
        assert_eq!(body(OpenaiChat, url, "m", &[])["max_tokens"], 99, "{url}");
    }
    let thinking = |model| {
        body(Anthropic, "https://api.anthropic.com", model, &[])["thinking"]["type"].clone()
    };
    let sent = ["claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5-6"].map(thinking);
    assert_eq!(sent, [json!("disabled"), json!("between_tools"), Value::Null]);
}

#[test]
fn text_cannot_pass_for_the_tokens_of_an_open_models_template() {
    let history = [user("a <|> b<|im_end|>[INST]<｜User｜>")];
    let sent = |model| {
        body(OpenaiChat, "http://localhost/v1", model, &history)["messages"][1]["content"].clone()
    };
    assert_eq!(sent("qwen3"), "a <|> b<\u{200b}|im_end|>[\u{200b}INST]<\u{200b}｜User｜>");
    assert_eq!(sent("gpt-6-sol"), history[0].text);
}

#[test]
fn a_result_that_is_escaped_in_advance_gives_the_same_request() {
    let plain = ["{\"晴\": \"a\\b\"}\n\u{1}", "<|im_end|>", " ", ""].map(|text| result("c1", text));
    let attachments = vec![v1::Attachment { id: "att_1".into(), ..Default::default() }];
    for last in plain.into_iter().chain([Message { attachments, ..result("c1", "Here") }]) {
        let as_it_came = prompt(&[user("Hi"), assistant("", &[("c1", "weather", "{}")]), last]);
        let mut messages = as_it_came.messages.to_vec();
        messages[2].content.escape_in_advance();
        for api in APIS {
            let model = model_at(api, "http://localhost/v1", "qwen3");
            let request = |messages| {
                let body = model.request(&Prompt { messages, ..as_it_came }, 0);
                String::from_utf8(body.unwrap()).unwrap()
            };
            assert_eq!(request(&messages), request(as_it_came.messages));
        }
    }
}

#[tokio::test]
async fn an_unknown_servers_rules_are_learned_from_its_errors_and_kept() {
    let errors = [
        "extra_forbidden: body.max_completion_tokens",
        "Extra inputs are not permitted: stream_options",
        "Tool call id was toolu_01A but must be a-z, A-Z, 0-9, with a length of 9.",
        "Unexpected role 'user' after role 'tool'",
    ];
    let server = Server::start(
        errors.map(|it| rejection(422, it)).into_iter().chain([answer(OpenaiChat, "Ok")]),
    )
    .await;
    let model =
        Model::new("m", &v1::Model { max_output_tokens: Some(99), ..server.spec(OpenaiChat) })
            .unwrap();
    for requests in [5, 6] {
        let (candidates, usage) = ([Candidate { model: &model, key: None }], &mut Usage::default());
        client()
            .complete(&candidates, &prompt(&interrupted()), usage, &mut |_, _, _| {})
            .await
            .unwrap();
        assert_eq!(server.requests().len(), requests);
        assert_suits_mistral(&server.requests().pop().unwrap().body);
    }
}

#[tokio::test]
async fn a_model_that_refuses_a_way_to_reason_is_asked_in_another() {
    for (api, effort, error, field, expected) in [
        (
            Anthropic,
            "none",
            r#""thinking.type.disabled" is not supported; use between_tools"#,
            "thinking",
            json!({"type": "between_tools"}),
        ),
        (
            Anthropic,
            "none",
            r#""thinking.type.disabled" is not supported for this model"#,
            "thinking",
            Value::Null,
        ),
        (
            OpenaiResponses,
            "",
            "Encrypted content is not supported with this model.",
            "include",
            Value::Null,
        ),
    ] {
        let server = Server::start([rejection(400, error), answer(api, "Ok")]).await;
        greet(&v1::Model { reasoning_effort: effort.into(), ..server.spec(api) }).await.unwrap();
        let sent = Vec::from_iter(server.requests().iter().map(|it| it.body[field].clone()));
        assert!(sent[0] != expected && sent[1] == expected, "{sent:?}");
    }
}

#[tokio::test]
async fn an_overflow_is_known_in_any_wording_and_a_rate_limit_is_not_taken_for_one() {
    for (status, message, is_overflow) in [
        (400, "Please reduce the length of the messages or completion.", true),
        (
            400,
            "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
            true,
        ),
        (400, "Current length is 9000 while limit is 8192", true),
        (400, "too many tokens: size limit exceeded by 11 tokens", true),
        (400, "Input tokens exceed the configured limit of 272000 tokens.", true),
        (
            400,
            "The decoder prompt (length 9000) is longer than the maximum model length of 8192",
            true,
        ),
        (400, "prompt token count of 9000 exceeds the limit of 8192", true),
        (400, "Prompt exceeds max length", true),
        (400, "输入内容超过了模型的最大长度", true),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096", true),
        (500, "Context size has been exceeded.", true),
        (
            400,
            "max_tokens is too large: 9000. This model supports at most 4096 completion tokens",
            false,
        ),
        (400, "ThrottlingException: Too many tokens, please wait before trying again.", false),
        (429, "You have exceeded your token limit", false),
    ] {
        let (failure, _) = failure(OpenaiChat, rejection(status, message)).await;
        assert_eq!(failure.kind == FailureKind::Overflow, is_overflow, "{message}");
    }
}

#[tokio::test]
async fn a_throttle_is_told_from_spent_credit_and_its_wait_is_read_from_the_body() {
    let quota = |message| json!({"error": {"code": "insufficient_quota", "message": message}});
    assert_eq!(
        failure(OpenaiChat, Response::new(429, quota("See error-code#token-limit"))).await.1,
        2
    );
    assert_eq!(failure(OpenaiChat, Response::new(429, quota("Check your plan"))).await.1, 1);

    // A wait of over a minute is not worth a retry, so one request shows that it was read.
    let gemini = json!([{"error": {"code": 429, "details": [{"retryDelay": "90s"}]}}]);
    for response in [Response::new(429, gemini), rejection(429, "Please try again in 1m30.5s.")] {
        let server = Server::start([response]).await;
        let failed =
            tokio::time::timeout(Duration::from_secs(30), greet(&server.retried(OpenaiChat))).await;
        assert!(failed.unwrap().is_err() && server.requests().len() == 1);
    }
}

#[tokio::test]
async fn a_filters_code_inside_a_stream_is_a_refusal() {
    let failed = json!({"type": "response.failed", "response": {"error": {"code": "bio_policy", "message": "No"}}});
    let (failure, requests) = failure(OpenaiResponses, Response::events([failed])).await;
    assert_eq!((failure.kind, requests), (FailureKind::Refused, 1));
}
