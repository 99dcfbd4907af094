//! Which replies count as the answer, and what those that do not have cost.

use std::time::Duration;

use crate::support::*;

fn ended_by(api: ModelApi, reason: &str) -> Response {
    let ending = match api {
        Anthropic => json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
        _ => finish(reason),
    };
    Response::events(text_events(api, "The total is 12").0.into_iter().chain([ending]))
}

fn chat_call(index: usize, arguments: &str) -> Value {
    let function = json!({"name": "weather", "arguments": arguments});
    delta(
        json!({"tool_calls": [{"index": index, "id": format!("c{index}"), "function": function}]}),
    )
}

fn message(phase: &str, text: &str) -> Value {
    json!({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]})
}

fn item(stage: &str, item: Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "item": item})
}

fn completed() -> Value {
    json!({"type": "response.completed", "response": {}})
}

#[tokio::test]
async fn each_providers_word_for_a_normal_end_answers() {
    for reason in ["stop", "STOP", "eos", "eos_token", "end_turn", "stop_sequence", "COMPLETE"] {
        let server = Server::start([ended_by(OpenaiChat, reason)]).await;
        assert_eq!(greet(&server.spec(OpenaiChat)).await.unwrap().message.text, "The total is 12");
    }
}

#[tokio::test]
async fn any_other_word_is_no_answer() {
    use FailureKind::{Failed, OutputLimit, Overflow, Refused};
    for (api, reason, kind, requests) in [
        (OpenaiChat, "aborted", Failed, 2),
        (OpenaiChat, "function_call_filter: MALFORMED_FUNCTION_CALL", Failed, 2),
        (OpenaiChat, "a word of tomorrow", Failed, 2),
        (OpenaiChat, "content_filter: RECITATION", Refused, 1),
        (OpenaiChat, "sensitive", Refused, 1),
        (OpenaiChat, "MAX_TOKENS", OutputLimit, 1),
        (OpenaiChat, "model_length", Overflow, 1),
        (Anthropic, "server_timeout", Failed, 2),
    ] {
        let (failure, asked) = failure(api, ended_by(api, reason)).await;
        assert_eq!((failure.kind, asked), (kind, requests), "{reason}");
    }
}

#[tokio::test]
async fn a_cut_that_the_server_calls_a_normal_end_is_still_a_cut() {
    let usage =
        |input, output| json!({"usage": {"prompt_tokens": input, "completion_tokens": output}});
    let native = json!({"choices": [{"finish_reason": "stop", "native_finish_reason": "SAFETY"}]});
    for (events, kind) in [
        (vec![chat_call(0, "{}"), finish("tool_calls"), usage(10, 50)], FailureKind::OutputLimit),
        (vec![chat_call(0, "{}"), finish("stop"), usage(990, 10)], FailureKind::Overflow),
        (vec![chat_call(0, "{}"), finish("length"), finish("stop")], FailureKind::OutputLimit),
        (vec![chat_call(0, "{}"), native], FailureKind::Refused),
        (vec![chat_call(0, "{}"), chat_call(1, r#"{"ci"#), finish("stop")], FailureKind::Failed),
    ] {
        let server = Server::start([Response::events(events.clone())]).await;
        let (max_output_tokens, context_window) = (Some(50), Some(1000));
        let spec = v1::Model { max_output_tokens, context_window, ..server.spec(OpenaiChat) };
        assert_eq!(greet(&spec).await.unwrap_err().kind, kind, "{events:?}");
    }
}

#[tokio::test]
async fn a_response_with_an_unfinished_item_is_not_complete() {
    let call = json!({"type": "function_call", "name": "weather", "status": "incomplete"});
    for stage in ["added", "done"] {
        let events = [item("done", message("", "Paying")), item(stage, call.clone()), completed()];
        let (failure, _) = failure(OpenaiResponses, Response::events(events)).await;
        assert_says(&failure.message, "did not complete");
    }
}

#[tokio::test]
async fn a_safety_stop_is_neither_retried_nor_passed_to_a_fallback() {
    let error = |code| json!({"error": {"type": "invalid_request_error", "code": code}});
    for stop in [
        Response::new(403, error("misalignment_policy_violation")),
        Response::new(400, error("cyber_policy")),
        Response::events([
            json!({"type": "response.failed", "response": {"error": {"code": "bio_policy"}}}),
        ]),
    ] {
        let main = Server::start([stop]).await;
        let spare = Server::start([answer(OpenaiChat, "Carrying on")]).await;
        let specs = [&main.retried(OpenaiResponses), &spare.spec(OpenaiChat)];
        let (outcome, _) = complete(&specs, &prompt(&[user("Hi")])).await;
        assert_eq!(outcome.unwrap_err().kind, FailureKind::Refused);
        assert_eq!((main.requests().len(), spare.requests().len()), (1, 0));
    }
}

#[tokio::test]
async fn commentary_is_neither_the_answer_nor_streamed_as_one() {
    let spoken = |phase, text| {
        let delta = json!({"type": "response.output_text.delta", "delta": text});
        [item("added", message(phase, "")), delta, item("done", message(phase, text))]
    };
    let reply = async |events: Vec<Value>| {
        let server =
            Server::start([Response::events(events.into_iter().chain([completed()]))]).await;
        complete(&[&server.spec(OpenaiResponses)], &prompt(&[user("Hi")])).await
    };
    let commentary = spoken("commentary", "Let me look.");

    let (answered, deltas) =
        reply([commentary.clone(), spoken("final_answer", "Lima")].concat()).await;
    assert_eq!((&*answered.unwrap().message.text, deltas), ("Lima", vec![(1, "Lima".into())]));
    let unannounced = [&commentary[1..], &spoken("final_answer", "Lima")].concat();
    assert_eq!(reply(unannounced).await.0.unwrap().message.text, "Lima");
    assert_says(&reply(commentary.to_vec()).await.0.unwrap_err().message, "empty");

    let call = item("done", json!({"type": "function_call", "name": "weather"}));
    let (calling, _) = reply([&commentary[..], &[call]].concat()).await;
    assert_eq!(calling.unwrap().message.text, "Let me look.");
}

#[tokio::test]
async fn a_reply_that_is_abandoned_counts_as_far_as_it_had_got() {
    let server =
        Server::start([unfinished(OpenaiChat, &"the ".repeat(500)).ending(Ending::Stall)]).await;
    let model = &Model::new("m", &server.spec(OpenaiChat)).unwrap();
    let (client, messages, mut usage) = (client(), [user("Hi")], Usage::default());
    let (candidates, prompt) = ([Candidate { model, key: None }], prompt(&messages));
    let has_text = tokio::sync::Notify::new();
    let on_text = &mut |_, _, _: &str| has_text.notify_one();
    tokio::select! {
        outcome = client.complete(&candidates, &prompt, &mut usage, on_text) => panic!("{outcome:?}"),
        () = has_text.notified() => {}
    }
    assert!(usage.input_tokens > 0 && usage.output_tokens == 500, "{usage:?}");
}

#[tokio::test]
async fn a_stalled_request_counts_its_prompt_and_a_rejected_one_nothing() {
    let silent = Server::start([Response::stream("").ending(Ending::Stall)]).await;
    let stall_timeout = reins_proto::time::duration_field(Duration::from_millis(50));
    let stalled = greet(&v1::Model { stall_timeout, ..silent.spec(OpenaiChat) }).await;
    assert!(stalled.unwrap_err().usage.input_tokens > 0);
    assert_eq!(failure(OpenaiChat, Response::new(500, "")).await.0.usage, Usage::default());
}
