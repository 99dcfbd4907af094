//! `anthropic`.

use crate::support::*;

/// How many thinking blocks each assistant turn of the last request has.
fn thinking(server: &Server) -> Vec<usize> {
    let body = server.body();
    let turns =
        body["messages"].as_array().unwrap().iter().filter(|turn| turn["role"] == "assistant");
    turns.map(|turn| turn.to_string().matches(r#""type":"thinking""#).count()).collect()
}

/// A reply with thinking, whose text tells it from the others.
fn thoughtful(text: &str) -> Response {
    let block = json!({"type": "thinking", "thinking": "Hm.", "signature": text});
    let (text, ending) = text_events(Anthropic, text);
    let start = json!({"type": "content_block_start", "index": 9, "content_block": block});
    Response::events([start].into_iter().chain(text).chain(ending))
}

/// Adds a reply and another message from the user.
async fn continue_with(spec: &v1::Model, history: &mut Vec<Message>) {
    let reply = ask(spec, history).await.unwrap();
    history.extend([reply.message.clone(), user("Go on")]);
}

#[tokio::test]
async fn the_request_has_alternating_turns_and_four_cache_breakpoints() {
    let server = Server::start([answer(Anthropic, "Hello")]).await;
    let spec = v1::Model { reasoning_effort: "high".into(), ..server.spec(Anthropic) };
    ask(&spec, &history()).await.unwrap();

    let request = &server.requests()[0];
    assert_eq!(request.line, "POST /v1/messages");
    assert_eq!(request.headers["x-api-key"], KEY);
    assert_eq!(request.headers["anthropic-version"], "2023-06-01");
    let mark = json!({"type": "ephemeral"});
    let expected = json!({
        "model": "m",
        "stream": true,
        "max_tokens": 8192,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "tools": [
            {"name": "weather", "description": "Weather", "input_schema": schema(), "cache_control": mark},
        ],
        "system": [{"type": "text", "text": "Be brief.", "cache_control": mark}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Today is 2026-03-04.\n\nWeather?"}]},
            {"role": "assistant", "content": [
                {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Rome"}},
                {"type": "tool_use", "id": "c2", "name": "weather", "input": {}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "Sunny"},
                {
                    "type": "tool_result",
                    "tool_use_id": "c2",
                    "content": "No city",
                    "is_error": true,
                    "cache_control": mark,
                },
            ]},
            {"role": "assistant", "content": [{"type": "text", "text": "Sunny."}]},
            {"role": "user", "content": [{"type": "text", "text": "谢谢", "cache_control": mark}]},
        ],
    });
    assert_eq!(request.body, expected);
}

#[tokio::test]
async fn caching_and_thinking_can_be_switched_off() {
    let server = Server::start([answer(Anthropic, "Hello")]).await;
    let (reasoning_effort, body) = ("none".into(), r#"{"cache_control": null}"#.into());
    greet(&v1::Model { reasoning_effort, body, ..server.spec(Anthropic) }).await.unwrap();
    assert_eq!(server.body()["thinking"], json!({"type": "disabled"}));
    assert!(!server.body().to_string().contains("cache_control"));
}

#[tokio::test]
async fn thinking_goes_back_unchanged_and_in_order_even_when_empty() {
    let server = Server::start([recorded(Anthropic)]).await;
    let spec = server.spec(Anthropic);
    let reply = greet(&spec).await.unwrap();
    assert_is_recorded(&reply);
    ask(&spec, &after(&[user("Hi")], &reply)).await.unwrap();

    let expected = json!([
        {"type": "thinking", "thinking": "", "signature": "sig"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "Checking 北京 🌤"},
        {"type": "tool_use", "id": "call_a", "name": "weather", "input": {"city": "北京"}},
        {"type": "tool_use", "id": "call_b", "name": "time", "input": {}},
    ]);
    assert_eq!(server.body()["messages"][1]["content"], expected);
}

#[tokio::test]
async fn thinking_is_left_out_once_its_prefix_changes_and_later_thinking_is_kept() {
    let server = Server::start(["One", "Two", "Three", "Four"].map(thoughtful)).await;
    let (spec, mut history) = (server.spec(Anthropic), vec![user("Hi")]);
    for _ in 0..3 {
        continue_with(&spec, &mut history).await;
    }
    assert_eq!(thinking(&server), [1, 1]);

    for changed in [
        Prompt { instructions: "Be thorough.", ..prompt(&history) },
        Prompt { tools: &[], ..prompt(&history) },
    ] {
        complete(&[&spec], &changed).await.0.unwrap();
        assert_eq!(thinking(&server), [0, 0, 0]);
    }

    history[2].text = "A summary".into();
    continue_with(&spec, &mut history).await;
    assert_eq!(thinking(&server), [1, 0, 0]);
    continue_with(&spec, &mut history).await;
    assert_eq!(thinking(&server), [1, 0, 0, 1]);
}

#[tokio::test]
async fn thinking_that_the_server_rejects_all_the_same_is_left_out() {
    let message = "messages.1.content.0: This block is bound to a different conversation.";
    let error =
        json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}});
    let server =
        Server::start([thoughtful("One"), Response::new(400, error), thoughtful("Two")]).await;
    let (spec, mut history) = (server.spec(Anthropic), vec![user("Hi")]);
    continue_with(&spec, &mut history).await;
    assert_eq!(ask(&spec, &history).await.unwrap().message.text, "Two");
    assert_eq!(thinking(&server), [0]);
}

#[tokio::test]
async fn a_spoiled_history_still_makes_a_valid_request() {
    let server = Server::start([answer(Anthropic, "Hello")]).await;
    let mut history = spoiled_history().split_off(1);
    history[0].text = " \n".into();
    history.extend([assistant("", &[]), user("")]);
    ask(&server.spec(Anthropic), &history).await.unwrap();

    let body = server.body();
    let turns = body["messages"].as_array().unwrap();
    assert_eq!(
        turns.iter().map(|turn| &turn["role"]).collect::<Vec<_>>(),
        ["user", "assistant", "user"]
    );
    let [call] = &turns[1]["content"].as_array().unwrap()[..] else { panic!("{body}") };
    assert_eq!(call["name"], "get_weather___");
    assert_eq!(call["input"], json!({"malformed_arguments": r#"{"city": "Ro"#}));
    assert!(call["id"].as_str().unwrap().chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    assert_eq!(turns[2]["content"][0]["tool_use_id"], call["id"]);
    assert_eq!(turns[2]["content"][1]["text"], "(no text)");
}

#[tokio::test]
async fn a_paused_reply_is_sent_back_and_continued() {
    let part = |text, reason| {
        let mut events = text_events(Anthropic, text).0;
        let usage = json!({"input_tokens": 10, "output_tokens": 2});
        events.push(
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        );
        Response::events(events)
    };
    let server = Server::start([part("One,", "pause_turn"), part(" two.", "end_turn")]).await;
    let reply = greet(&server.spec(Anthropic)).await.unwrap();

    assert_eq!(reply.message.text, "One, two.");
    assert_eq!((reply.usage.input_tokens, reply.usage.output_tokens), (20, 4));
    let sent = json!({"role": "assistant", "content": [{"type": "text", "text": "One,"}]});
    assert_eq!(server.body()["messages"][1], sent);
    assert_eq!(failure(Anthropic, part("On", "pause_turn")).await.1, 9, "pauses are bounded");
}

#[tokio::test]
async fn each_bad_ending_is_named_or_retried() {
    let stop = |reason| {
        let mut events = text_events(Anthropic, "So").0;
        let delta = json!({"stop_reason": reason, "stop_details": {"explanation": "Policy"}});
        events.push(json!({"type": "message_delta", "delta": delta}));
        Response::events(events)
    };
    let error =
        |kind, message| json!({"type": "error", "error": {"type": kind, "message": message}});
    let rejected = |status, kind, message| Response::new(status, error(kind, message));
    let event = format!("event: error\ndata: {}\n\n", error("api_error", "Oops"));
    for (response, kind, requests, words) in [
        (stop("max_tokens"), FailureKind::OutputLimit, 1, "max_output_tokens"),
        (stop("refusal"), FailureKind::Refused, 1, "Policy"),
        (stop("model_context_window_exceeded"), FailureKind::Overflow, 1, "context_window"),
        (stop("schema_enforcement_failed"), FailureKind::Failed, 2, "schema"),
        (Response::stream(&event), FailureKind::Failed, 2, "Oops"),
        (rejected(529, "overloaded_error", "Overloaded"), FailureKind::Failed, 2, "Overloaded"),
        (
            rejected(429, "rate_limit_error", "enforced_spend_limit_reached"),
            FailureKind::Failed,
            1,
            "quota",
        ),
        (
            rejected(400, "invalid_request_error", "prompt is too long"),
            FailureKind::Overflow,
            1,
            "long",
        ),
        (rejected(413, "request_too_large", "Too large"), FailureKind::Overflow, 1, "Too large"),
    ] {
        let (failure, asked) = failure(Anthropic, response).await;
        assert_eq!((failure.kind, asked), (kind, requests), "{failure}");
        assert_says(&failure.message, words);
    }
}
