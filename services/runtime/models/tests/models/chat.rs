//! `openai-chat` as OpenAI itself speaks it.

use crate::support::*;

#[tokio::test]
async fn the_request_holds_the_prompt_and_nothing_that_a_model_might_reject() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    ask(&server.spec(OpenaiChat), &history()).await.unwrap();

    let request = &server.requests()[0];
    assert_eq!(request.line, "POST /v1/chat/completions");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.headers["content-type"], "application/json");
    let call = |id, arguments| json!({"type": "function", "id": id, "function": {"name": "weather", "arguments": arguments}});
    let function = json!({"name": "weather", "description": "Weather", "parameters": schema()});
    let expected = json!({
        "model": "m",
        "stream": true,
        "stream_options": {"include_usage": true},
        "tools": [{"type": "function", "function": function}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Today is 2026-03-04.\n\nWeather?"},
            {
                "role": "assistant",
                "content": null,
                "tool_calls": [call("c1", r#"{"city":"Rome"}"#), call("c2", "{}")],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
            {"role": "tool", "tool_call_id": "c2", "content": "No city"},
            {"role": "assistant", "content": "Sunny."},
            {"role": "user", "content": "谢谢"},
        ],
    });
    assert_eq!(request.body, expected);
}

#[tokio::test]
async fn a_stream_gives_text_parallel_calls_usage_and_cost() {
    let server = Server::start([recorded(OpenaiChat)]).await;
    let prices = v1::Prices { input: 2.0, output: 10.0, cache_read: Some(0.5), cache_write: None };
    let spec = v1::Model { prices: Some(prices), ..server.spec(OpenaiChat) };
    let reply = greet(&spec).await.unwrap();

    assert_is_recorded(&reply);
    assert_eq!(reply.usage.cost, (30.0 * 2.0 + 60.0 * 0.5 + 10.0 * 2.0 + 20.0 * 10.0) / 1e6);
    assert_eq!(reply.model, "model0");
    assert!(!reply.first_token.is_zero());
}

#[tokio::test]
async fn the_models_settings_reach_the_request() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    let spec = v1::Model {
        max_output_tokens: Some(500),
        reasoning_effort: "none".into(),
        headers: [("X-Team".into(), "search".into())].into(),
        body: r#"{"temperature": 0, "stream_options": null}"#.into(),
        ..server.spec(OpenaiChat)
    };
    let messages = &[(&user("Hi")).into()];
    complete(&[&spec], &Prompt { messages, ..Default::default() }).await.0.unwrap();

    let expected = json!({
        "model": "m",
        "stream": true,
        "max_completion_tokens": 500,
        "reasoning_effort": "none",
        "temperature": 0,
        "messages": [{"role": "user", "content": "Hi"}],
    });
    assert_eq!(server.body(), expected);
    assert_eq!(server.requests()[0].headers["x-team"], "search");
}

#[tokio::test]
async fn a_budget_lowers_the_output_limit_and_never_raises_it() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    let spec = v1::Model { max_output_tokens: Some(500), ..server.spec(OpenaiChat) };
    for (cap, sent) in [(100, 100), (900, 500)] {
        let messages = [user("Hi")];
        let prompt = Prompt { output_cap: Some(cap), ..prompt(&messages) };
        complete(&[&spec], &prompt).await.0.unwrap();
        assert_eq!(server.body()["max_completion_tokens"], sent);
    }
}

#[tokio::test]
async fn a_spoiled_history_still_makes_a_valid_request() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    ask(&server.spec(OpenaiChat), &spoiled_history()).await.unwrap();

    let messages = &server.body()["messages"];
    let call = &messages[2]["tool_calls"][0];
    let arguments = json!({"malformed_arguments": r#"{"city": "Ro"#}).to_string();
    assert_eq!(call["function"], json!({"name": "get_weather___", "arguments": arguments}));
    assert!(call["id"].as_str().unwrap().len() <= 40);
    assert_eq!(call["id"], messages[3]["tool_call_id"]);
}

#[tokio::test]
async fn a_schema_gets_the_keys_that_the_api_requires() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    for parameters in ["", "{}", "true", r#"{"type":"object"}"#] {
        let tools = &[ToolOffer { parameters: parameters.into(), ..TOOLS[0].clone() }];
        let prompt = Prompt { tools, messages: &[(&user("Hi")).into()], ..Default::default() };
        complete(&[&server.spec(OpenaiChat)], &prompt).await.0.unwrap();
        let sent = &server.body()["tools"][0]["function"]["parameters"];
        assert_eq!(*sent, json!({"type": "object", "properties": {}}), "{parameters}");
    }
}

#[tokio::test]
async fn malformed_arguments_reach_the_caller_as_written() {
    let call =
        json!({"index": 0, "id": "c", "function": {"name": "weather", "arguments": "{\"ci"}});
    let events = [delta(json!({"tool_calls": [call]})), finish("tool_calls")];
    let server = Server::start([Response::events(events)]).await;
    assert_eq!(calls(&greet(&server.spec(OpenaiChat)).await.unwrap()), [("weather", "{\"ci")]);
}

#[tokio::test]
async fn a_legacy_function_call_is_a_call() {
    let server = Server::start([Response::events([
        delta(json!({"function_call": {"name": "weather", "arguments": "{"}})),
        delta(json!({"function_call": {"arguments": "}"}})),
        finish("function_call"),
    ])])
    .await;
    assert_eq!(calls(&greet(&server.spec(OpenaiChat)).await.unwrap()), [("weather", "{}")]);
}

#[tokio::test]
async fn a_server_that_does_not_stream_is_understood() {
    let completion = json!({
        "choices": [{"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 2},
    });
    let server = Server::start([Response::new(200, format!("\n {completion:#}"))]).await;
    let (reply, deltas) = complete(&[&server.spec(OpenaiChat)], &prompt(&[user("Hi")])).await;
    assert_eq!(reply.unwrap().usage.input_tokens, 7);
    assert_eq!(deltas, [(1, "Hello".to_owned())]);
}

#[tokio::test]
async fn refusals_filters_and_limits_are_named_and_not_retried() {
    for (events, kind, words) in [
        ([delta(json!({"refusal": "I can't."})), finish("stop")], FailureKind::Refused, "I can't"),
        (
            [delta(json!({"content": "So"})), finish("content_filter")],
            FailureKind::Refused,
            "refused",
        ),
        (
            [delta(json!({"content": "So"})), finish("length")],
            FailureKind::OutputLimit,
            "max_output",
        ),
    ] {
        let (failure, requests) = failure(OpenaiChat, Response::events(events)).await;
        assert_eq!((failure.kind, requests), (kind, 1));
        assert_says(&failure.message, words);
        assert!(failure.usage.input_tokens > 0);
    }
}

#[tokio::test]
async fn tools_with_reasoning_point_to_the_responses_api() {
    let error = json!({"error": {"message": "Not supported.", "param": "reasoning_effort"}});
    let (failure, requests) = failure(OpenaiChat, Response::new(400, error)).await;
    assert_says(&failure.message, "api: openai-responses");
    assert_eq!(requests, 1);
}
