//! The ways in which servers that imitate Chat Completions differ from it.

use crate::support::*;

/// Streams these deltas, then finishes as servers do whether or not there were calls.
fn stream(deltas: impl IntoIterator<Item = Value>) -> Response {
    Response::events(deltas.into_iter().map(delta).chain([finish("stop")]))
}

fn call(call: Value) -> Value {
    json!({"tool_calls": [call]})
}

fn weather(city: &str) -> Value {
    json!({"name": "weather", "arguments": json!({"city": city}).to_string()})
}

/// The reply, and the assistant message that stands for it in the next request.
async fn round_trip(response: Response) -> (Reply, Value) {
    let server = Server::start([response, answer(OpenaiChat, "Done")]).await;
    let spec = server.spec(OpenaiChat);
    let reply = greet(&spec).await.unwrap();
    ask(&spec, &after(&[user("Hi")], &reply)).await.unwrap();
    (reply, server.body()["messages"][2].take())
}

const ROME_AND_OSLO: [(&str, &str); 2] =
    [("weather", r#"{"city":"Rome"}"#), ("weather", r#"{"city":"Oslo"}"#)];

#[tokio::test]
async fn deepseek_gets_its_reasoning_back_on_every_message_in_later_turns_too() {
    let server = Server::start([
        stream([
            json!({"content": null, "reasoning_content": "Look "}),
            json!({"content": null, "reasoning_content": "it up."}),
            call(json!({"index": 0, "id": "c", "function": weather("Rome")})),
        ]),
        stream([
            json!({"reasoning_content": ""}),
            json!({"content": "Sun", "reasoning_content": null}),
        ]),
    ])
    .await;
    let (spec, mut history) = (server.spec(OpenaiChat), vec![user("Hi")]);
    for _ in 0..2 {
        history = after(&history, &ask(&spec, &history).await.unwrap());
    }
    history.push(user("And Oslo?"));
    ask(&spec, &history).await.unwrap();

    let messages = &server.body()["messages"];
    assert_eq!(messages[2]["reasoning_content"], "Look it up.");
    assert_eq!(
        messages[4],
        json!({"role": "assistant", "content": "Sun", "reasoning_content": ""})
    );
}

#[tokio::test]
async fn deepseek_gets_a_placeholder_for_messages_that_another_model_wrote() {
    let message = "The `reasoning_content` in the thinking mode must be passed back to the API.";
    let rejection = Response::new(400, json!({"error": {"message": message}}));
    let server = Server::start([rejection.clone(), answer(OpenaiChat, "Hello")]).await;
    ask(&server.spec(OpenaiChat), &history()).await.unwrap();

    assert_eq!(server.requests()[0].body["messages"][2].get("reasoning_content"), None);
    let messages = &server.body()["messages"];
    assert_eq!([&messages[2]["reasoning_content"], &messages[5]["reasoning_content"]], [" ", " "]);
    assert_eq!(failure(OpenaiChat, rejection).await.1, 2, "a repair is tried once");
}

#[tokio::test]
async fn dashscope_continues_a_call_with_empty_ids_and_names() {
    let piece = |id, name: Value, text| {
        call(json!({"index": 0, "id": id, "function": {"name": name, "arguments": text}}))
    };
    let (reply, sent) = round_trip(stream([
        piece("call_1", json!("weather"), ""),
        piece("", json!(null), "{\"city\":"),
        piece("", json!(""), "\"杭州\"}"),
        piece("", json!(""), ""),
    ]))
    .await;
    assert_eq!(calls(&reply), [("weather", r#"{"city":"杭州"}"#)]);
    assert_eq!(sent["tool_calls"][0]["id"], "call_1");
}

#[tokio::test]
async fn dashscope_is_always_asked_to_stream_and_thinking_can_be_switched_off() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    let body = r#"{"enable_thinking": false, "thinking": {"type": "disabled"}}"#.into();
    greet(&v1::Model { body, ..server.spec(OpenaiChat) }).await.unwrap();

    let body = server.body();
    assert_eq!([&body["stream"], &body["enable_thinking"]], [true, false]);
    assert_eq!(body["thinking"]["type"], "disabled");
}

#[tokio::test]
async fn gemini_gets_each_calls_signature_back_wherever_it_came() {
    let signed = |signature| json!({"google": {"thought_signature": signature}});
    let (_, sent) = round_trip(stream([
        call(json!({"extra_content": signed("before")})),
        call(json!({"id": "a", "function": weather("Rome")})),
        call(json!({"id": "b", "function": weather("Oslo"), "extra_content": signed("with")})),
        call(json!({"id": "c", "function": weather("Lima")})),
        call(json!({"extra_content": signed("after")})),
        call(json!({"id": "d", "function": weather("Bern")})),
    ]))
    .await;
    let calls = sent["tool_calls"].as_array().unwrap();
    let extras: Vec<_> = calls.iter().map(|call| call.get("extra_content").cloned()).collect();
    assert_eq!(extras, [Some(signed("before")), Some(signed("with")), Some(signed("after")), None]);
    assert_eq!(sent.get("calls"), None);
}

#[tokio::test]
async fn a_signature_or_a_repetition_makes_no_call_of_its_own() {
    let signature = call(json!({"index": 0, "extra_content": {"google": {}}}));
    let rome = call(json!({"id": "a", "function": weather("Rome")}));
    let (reply, sent) = round_trip(stream([rome.clone(), signature.clone(), rome])).await;
    assert_eq!(calls(&reply), ROME_AND_OSLO[..1]);
    assert_eq!(sent["tool_calls"][0]["extra_content"], json!({"google": {}}));
    assert_eq!(calls(&round_trip(stream([json!({"content": "Hi"}), signature])).await.0), []);
}

#[tokio::test]
async fn gemini_gets_a_placeholder_for_calls_that_another_model_made() {
    let message = "Function call is missing a thought_signature in functionCall parts.";
    let rejection = Response::new(400, json!([{"error": {"code": 400, "message": message}}]));
    let server = Server::start([rejection, answer(OpenaiChat, "Hello")]).await;
    ask(&server.spec(OpenaiChat), &history()).await.unwrap();

    let extra = &server.body()["messages"][2]["tool_calls"][0]["extra_content"];
    assert_eq!(extra["google"]["thought_signature"], "skip_thought_signature_validator");
}

#[tokio::test]
async fn gemini_calls_without_an_index_or_their_own_finish_reason_are_told_apart() {
    let (reply, _) = round_trip(stream([
        call(json!({"id": "a", "function": {"name": "weather", "arguments": "{\"city\":"}})),
        call(json!({"function": {"arguments": "\"Rome\"}"}})),
        call(json!({"id": "b", "function": weather("Oslo")})),
    ]))
    .await;
    assert_eq!(calls(&reply), ROME_AND_OSLO);
}

#[tokio::test]
async fn gemini_errors_in_an_array_are_read() {
    let error =
        |code| json!([{"error": {"code": code, "message": "No such model", "status": "X"}}]);
    let (rejected, requests) = failure(OpenaiChat, Response::new(404, error(404))).await;
    assert_says(&rejected.message, "HTTP 404: No such model.");
    assert_eq!(requests, 1);
    assert_eq!(failure(OpenaiChat, Response::events([error(500)])).await.1, 2);
}

#[tokio::test]
async fn vllm_gets_reasoning_back_under_the_name_that_it_used() {
    let (_, sent) =
        round_trip(stream([json!({"reasoning": "Hm."}), json!({"content": "Hi"})])).await;
    assert_eq!(sent, json!({"role": "assistant", "content": "Hi", "reasoning": "Hm."}));
}

#[tokio::test]
async fn vllm_text_beside_an_empty_list_of_calls_is_only_text() {
    let text = r#"<tool_call>{"name": "weather"}</tool_call>"#;
    let (reply, sent) = round_trip(stream([json!({"content": text, "tool_calls": []})])).await;
    assert_eq!(calls(&reply), []);
    assert_eq!(sent, json!({"role": "assistant", "content": text}));
}

#[tokio::test]
async fn ollama_calls_without_ids_and_with_one_index_get_ids_of_their_own() {
    for mut shape in [json!({"index": 0}), json!({"id": ""}), json!({"index": 0, "id": "call_0"})] {
        let (reply, sent) = round_trip(stream(["Rome", "Oslo"].map(|city| {
            shape["function"] = weather(city);
            call(shape.clone())
        })))
        .await;
        assert_eq!(calls(&reply), ROME_AND_OSLO);
        let ids = [0, 1].map(|n| sent["tool_calls"][n]["id"].as_str().unwrap());
        assert!(!ids.contains(&"") && ids[0] != ids[1], "{ids:?}");
    }
}

#[tokio::test]
async fn an_id_that_the_history_has_is_replaced() {
    let server =
        Server::start([stream([call(json!({"id": "c1", "function": weather("Rome")}))])]).await;
    let reply = ask(&server.spec(OpenaiChat), &history()).await.unwrap();
    assert!(reply.message.tool_calls[0].id.starts_with("call_"));
}

#[tokio::test]
async fn llama_cpp_arguments_may_be_an_object_or_absent() {
    let (reply, _) = round_trip(stream([
        call(json!({"index": 0, "function": {"name": "weather", "arguments": {"city": "Rome"}}})),
        call(json!({"index": 1, "function": {"name": "time"}})),
    ]))
    .await;
    assert_eq!(calls(&reply), [ROME_AND_OSLO[0], ("time", "{}")]);
}

#[tokio::test]
async fn llama_cpp_is_not_asked_again_for_a_call_that_it_cannot_parse() {
    let error = json!({"error": {"code": 500, "message": "Failed to parse tool call arguments"}});
    for response in [Response::new(500, &error), Response::events([error])] {
        let (failure, requests) = failure(OpenaiChat, response).await;
        assert_eq!((failure.kind, requests), (FailureKind::Failed, 1));
        assert_says(&failure.message, "max_output_tokens");
    }
}

#[tokio::test]
async fn an_overflow_is_recognised_in_each_servers_words() {
    let llama = |code| json!({"error": {"code": code, "type": "exceed_context_size_error"}});
    let too_long = "This model's maximum context length is 4096 tokens.";
    for (status, error, remedy) in [
        (400, json!({"error": {"code": "context_length_exceeded"}}), "context_window"),
        (400, llama(400), "context_window"),
        (500, llama(500), "context_window"),
        (400, json!({"object": "error", "message": too_long, "code": 400}), "context_window"),
        (400, json!({"error": {"message": too_long, "code": 400}}), "context_window"),
        (500, json!({"error": "no user query found in messages"}), "OLLAMA_CONTEXT_LENGTH"),
    ] {
        for response in [Response::new(status, &error), Response::events([error.clone()])] {
            let (failure, requests) = failure(OpenaiChat, response).await;
            assert_eq!((failure.kind, requests), (FailureKind::Overflow, 1), "{error}");
            assert_says(&failure.message, remedy);
        }
    }
}

#[tokio::test]
async fn openrouter_comments_are_skipped() {
    let (text, stop) = (delta(json!({"content": "Hi"})), finish("stop"));
    let comment = ": OPENROUTER PROCESSING\n\n";
    let events = format!("{comment}data: {text}\n\n{comment}data: {stop}\n\ndata: [DONE]\n\n");
    assert_eq!(round_trip(Response::stream(&events)).await.0.message.text, "Hi");
}

#[tokio::test]
async fn openrouter_errors_after_200_are_retried_unless_credit_is_out() {
    let error =
        |code| json!({"code": code, "message": "Provider error", "metadata": {"raw": "Why"}});
    let mid_stream = json!({"error": error(502), "choices": [{"finish_reason": "error"}]});
    for (response, requests, words) in [
        (Response::events([delta(json!({"content": "So"})), mid_stream]), 2, "Provider error: Why"),
        (Response::events([json!({"choices": [{"error": error(502)}]})]), 2, "Provider error"),
        (Response::events([delta(json!({"content": "So"})), finish("error")]), 2, "`error`"),
        (Response::new(200, json!({"error": error(502)})), 2, "Provider error"),
        (Response::new(200, json!({"error": error(402)})), 1, "add credit"),
        (Response::new(402, json!({"error": error(402)})), 1, "add credit"),
    ] {
        let (failure, asked) = failure(OpenaiChat, response).await;
        assert_says(&failure.message, words);
        assert_eq!(asked, requests, "{failure}");
    }
}

#[tokio::test]
async fn openrouter_gets_its_reasoning_details_back_as_whole_blocks() {
    let text = |text, signature: Value| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let sealed = |data| json!({"type": "reasoning.encrypted", "index": 0, "data": data});
    let (_, sent) = round_trip(stream([
        json!({"reasoning": "Look ", "reasoning_details": [text("Look ", json!(null))]}),
        json!({"reasoning": "up.", "reasoning_details": [text("up.", json!(null))]}),
        json!({"reasoning_details": [text("", json!("sig")), sealed("a"), sealed("b")]}),
        json!({"content": "Hi", "reasoning": null, "reasoning_details": []}),
    ]))
    .await;
    let details = [text("Look up.", json!("sig")), sealed("a"), sealed("b")];
    assert_eq!(sent, json!({"role": "assistant", "content": "Hi", "reasoning_details": details}));
}

#[tokio::test]
async fn azure_takes_its_own_key_header_and_sends_chunks_without_choices_or_deltas() {
    let filtered = json!({"choices": [{"finish_reason": null, "content_filter_results": {}}]});
    let server = Server::start([Response::events([
        json!({"id": "", "model": "", "object": "", "choices": [], "prompt_filter_results": [{}]}),
        delta(json!({"content": "Hi"})),
        filtered.clone(),
        finish("stop"),
        filtered,
    ])])
    .await;
    let base_url = format!("{}/openai/deployments/d?api-version=2024-10-21", server.url);
    let spec = v1::Model { base_url, key_header: "api-key".into(), ..server.spec(OpenaiChat) };
    assert_eq!(greet(&spec).await.unwrap().message.text, "Hi");

    let request = &server.requests()[0];
    assert_eq!(request.line, "POST /openai/deployments/d/chat/completions?api-version=2024-10-21");
    assert_eq!(request.headers["api-key"], KEY);
    assert_eq!(request.headers.get("authorization"), None);
}

#[tokio::test]
async fn the_output_limit_can_go_by_its_older_name() {
    let server = Server::start([answer(OpenaiChat, "Hello")]).await;
    let (max_output_tokens, output_limit_field) = (Some(500), "max_tokens".into());
    greet(&v1::Model { max_output_tokens, output_limit_field, ..server.spec(OpenaiChat) })
        .await
        .unwrap();
    assert_eq!(server.body()["max_tokens"], 500);
    assert_eq!(server.body().get("max_completion_tokens"), None);
}
