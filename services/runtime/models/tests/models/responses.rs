//! `openai-responses`.

use crate::support::*;

#[tokio::test]
async fn the_request_is_stateless_with_flat_tools_and_items() {
    let server = Server::start([answer(OpenaiResponses, "Hello")]).await;
    let (max_output_tokens, reasoning_effort) = (Some(500), "low".into());
    let spec = v1::Model { max_output_tokens, reasoning_effort, ..server.spec(OpenaiResponses) };
    ask(&spec, &history()).await.unwrap();

    let request = &server.requests()[0];
    assert_eq!(request.line, "POST /v1/responses");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    let call = |id, arguments| json!({"type": "function_call", "call_id": id, "name": "weather", "arguments": arguments});
    let expected = json!({
        "model": "m",
        "stream": true,
        "store": false,
        "max_output_tokens": 500,
        "reasoning": {"effort": "low"},
        "include": ["reasoning.encrypted_content"],
        "instructions": "Be brief.",
        "tools": [{
            "type": "function",
            "name": "weather",
            "description": "Weather",
            "parameters": schema(),
            "strict": false,
        }],
        "input": [
            {"type": "message", "role": "user", "content": "Today is 2026-03-04.\n\nWeather?"},
            call("c1", r#"{"city":"Rome"}"#),
            call("c2", "{}"),
            {"type": "function_call_output", "call_id": "c1", "output": "Sunny"},
            {"type": "function_call_output", "call_id": "c2", "output": "No city"},
            {"type": "message", "role": "assistant", "content": "Sunny."},
            {"type": "message", "role": "user", "content": "谢谢"},
        ],
    });
    assert_eq!(request.body, expected);
}

#[tokio::test]
async fn the_finished_items_of_a_reply_go_back_unchanged() {
    let server = Server::start([recorded(OpenaiResponses)]).await;
    let spec = server.spec(OpenaiResponses);
    let reply = greet(&spec).await.unwrap();
    assert_is_recorded(&reply);
    ask(&spec, &after(&[user("Hi")], &reply)).await.unwrap();

    let completed =
        include_str!("../streams/openai-responses.sse").rsplit("data: ").next().unwrap();
    let completed: Value = serde_json::from_str(completed).unwrap();
    let input = server.body()["input"].as_array().unwrap().clone();
    assert_eq!(input[1..5], **completed["response"]["output"].as_array().unwrap());
    assert_eq!(input[1]["encrypted_content"], "gAAAAsealed");
    assert_eq!(
        input[5],
        json!({"type": "function_call_output", "call_id": "call_a", "output": "ok"})
    );
}

#[tokio::test]
async fn a_message_that_was_redacted_is_not_restored_from_its_items() {
    let server = Server::start([recorded(OpenaiResponses)]).await;
    let spec = server.spec(OpenaiResponses);
    let mut history = after(&[user("Hi")], &greet(&spec).await.unwrap());
    history[1].text = "[redacted]".into();
    ask(&spec, &history).await.unwrap();

    assert_eq!(server.body()["input"][1]["content"], "[redacted]");
    assert!(!server.body().to_string().contains("Checking"));
}

#[tokio::test]
async fn reasoning_that_the_server_can_no_longer_read_is_left_out() {
    let error = json!({"error": {"code": "invalid_encrypted_content", "message": "Unverified"}});
    let replies =
        [recorded(OpenaiResponses), Response::new(400, error), answer(OpenaiResponses, "Hi")];
    let server = Server::start(replies).await;
    let spec = server.spec(OpenaiResponses);
    ask(&spec, &after(&[user("Hi")], &greet(&spec).await.unwrap())).await.unwrap();

    let sealed = server.requests().into_iter().map(|r| r.body.to_string().contains("gAAAAsealed"));
    assert_eq!(sealed.collect::<Vec<_>>(), [false, true, false]);
}

#[tokio::test]
async fn a_spoiled_history_still_makes_a_valid_request() {
    let server = Server::start([answer(OpenaiResponses, "Hello")]).await;
    ask(&server.spec(OpenaiResponses), &spoiled_history()).await.unwrap();

    let input = &server.body()["input"];
    assert_eq!(input[1]["name"], "get_weather___");
    assert_says(input[1]["arguments"].as_str().unwrap(), "malformed_arguments");
    assert!(input[1]["call_id"].as_str().unwrap().len() <= 64);
    assert_eq!(input[1]["call_id"], input[2]["call_id"]);
}

#[tokio::test]
async fn messages_that_come_only_with_the_last_event_are_read() {
    let message =
        |text| json!({"type": "message", "content": [{"type": "output_text", "text": text}]});
    let response = json!({"output": [message("One."), message("Two.")]});
    let events = [json!({"type": "response.completed", "response": response})];
    let server = Server::start([Response::events(events)]).await;
    let reply = greet(&server.spec(OpenaiResponses)).await.unwrap();
    assert_eq!(reply.message, assistant("One.\n\nTwo.", &[]));
}

#[tokio::test]
async fn each_bad_ending_is_named_or_retried() {
    let incomplete = |reason| json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}});
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code, "message": "No"}}});
    let refusal =
        json!({"type": "message", "content": [{"type": "refusal", "refusal": "I can't."}]});
    for (event, kind, requests) in [
        (incomplete("max_output_tokens"), FailureKind::OutputLimit, 1),
        (incomplete("content_filter"), FailureKind::Refused, 1),
        (incomplete("reasoning_deadline_exceeded"), FailureKind::Failed, 2),
        (failed("server_error"), FailureKind::Failed, 2),
        (failed("insufficient_quota"), FailureKind::Failed, 1),
        (failed("context_length_exceeded"), FailureKind::Overflow, 1),
        (json!({"type": "error", "code": "server_error", "message": "No"}), FailureKind::Failed, 2),
        (
            json!({"type": "response.completed", "response": {"output": [refusal]}}),
            FailureKind::Refused,
            1,
        ),
    ] {
        let (failure, asked) = failure(OpenaiResponses, Response::events([event.clone()])).await;
        assert_eq!((failure.kind, asked), (kind, requests), "{event}");
    }
}

#[tokio::test]
async fn a_reply_that_used_the_whole_limit_was_cut_whatever_the_server_says() {
    let mut events = text_events(OpenaiResponses, "So").0;
    events
        .push(json!({"type": "response.completed", "response": {"usage": {"output_tokens": 16}}}));
    let server = Server::start([Response::events(events)]).await;
    let spec = v1::Model { max_output_tokens: Some(3), ..server.spec(OpenaiResponses) };
    assert_eq!(greet(&spec).await.unwrap_err().kind, FailureKind::OutputLimit);
    assert_eq!(server.body()["max_output_tokens"], 16);
}
