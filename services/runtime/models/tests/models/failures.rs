//! Retries, fallbacks and bad replies, in every API.

use std::time::{Duration, Instant, SystemTime};

use reins_proto::time::duration_field;

use crate::support::*;

fn error(status: u16, kind: &str, code: &str) -> Response {
    Response::new(status, json!({"error": {"message": "No", "type": kind, "code": code}}))
}

#[tokio::test]
async fn only_faults_that_may_pass_are_retried() {
    for (response, requests) in [
        (error(408, "", ""), 2),
        (error(409, "", ""), 2),
        (error(429, "requests", "rate_limit_exceeded"), 2),
        (error(429, "", "slow_down"), 2),
        (error(500, "", ""), 2),
        (Response::new(502, "<html>Bad Gateway</html>"), 2),
        (Response::new(503, ""), 2),
        (error(400, "", "").header("x-should-retry", "true"), 2),
        (error(500, "", "").header("x-should-retry", "false"), 1),
        (error(400, "", ""), 1),
        (error(401, "", ""), 1),
        (error(404, "", ""), 1),
    ] {
        let (failure, asked) = failure(OpenaiChat, response).await;
        assert_eq!((failure.kind, asked), (FailureKind::Failed, requests), "{failure}");
        assert_eq!(failure.usage, Usage::default());
    }
}

#[tokio::test]
async fn an_exhausted_quota_is_never_retried() {
    for (kind, code) in [
        ("insufficient_quota", ""),
        ("", "insufficient_quota"),
        ("", "credit_balance_exhausted"),
        ("", "project_spend_limit_exceeded"),
        ("", "organization_usage_limit_exceeded"),
    ] {
        let response = error(429, kind, code).header("x-should-retry", "true");
        let (failure, requests) = failure(OpenaiChat, response).await;
        assert_says(&failure.message, "quota is spent");
        assert_eq!(requests, 1);
    }
}

#[tokio::test]
async fn retry_after_is_waited_for_and_its_milliseconds_come_first() {
    // Longer than any first back-off.
    let busy = error(500, "", "");
    for response in [
        busy.clone().header("retry-after", "1"),
        busy.header("retry-after", "3600").header("retry-after-ms", "1000"),
    ] {
        let server = Server::start([response, answer(OpenaiChat, "Hello")]).await;
        let start = Instant::now();
        let reply = greet(&server.retried(OpenaiChat)).await.unwrap();
        assert!(start.elapsed() >= Duration::from_secs(1));
        assert_says(&reply.failed_attempts[0], "HTTP 500");
    }
}

#[tokio::test]
async fn a_long_retry_after_leads_to_the_fallback_at_once() {
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    for wait in ["3600", &in_an_hour] {
        let busy = Server::start([error(429, "", "").header("retry-after", wait)]).await;
        let spare = Server::start([answer(OpenaiChat, "Hello")]).await;
        let specs = [&busy.retried(OpenaiChat), &spare.spec(OpenaiChat)];
        let reply = complete(&specs, &prompt(&[user("Hi")])).await.0.unwrap();
        assert_eq!((reply.model.as_str(), busy.requests().len()), ("model1", 1));
    }
}

#[tokio::test]
async fn fallbacks_are_tried_in_order_and_every_attempt_is_numbered_and_paid_for() {
    let first = Server::start([unfinished(OpenaiChat, "Half of it").ending(Ending::Cut)]).await;
    let second = Server::start([error(401, "", "")]).await;
    let third = Server::start([recorded(Anthropic)]).await;
    let prices = Some(v1::Prices { input: 1e6, output: 1e6, ..Default::default() });
    let priced = v1::Model { prices, ..first.retried(OpenaiChat) };
    let specs = [&priced, &second.retried(OpenaiResponses), &third.spec(Anthropic)];
    let (reply, deltas) = complete(&specs, &prompt(&[user("Hi")])).await;

    let reply = reply.unwrap();
    assert_eq!((reply.model.as_str(), reply.failed_attempts.len()), ("model2", 3));
    let text_of = |n| deltas.iter().filter(|d| d.0 == n).map(|d| &*d.1).collect::<String>();
    assert_eq!(text_of(4), reply.message.text);
    assert!(deltas.is_sorted_by_key(|(attempt, _)| *attempt));
    let wasted = reply.usage.input_tokens + reply.usage.output_tokens - 120;
    assert!(wasted > 2 * 20, "{wasted}");
    assert_eq!(reply.usage.cost, wasted as f64);
}

#[tokio::test]
async fn when_all_fail_the_message_names_each_model() {
    let (first, second) =
        (Server::start([error(401, "", "")]).await, Server::start([error(404, "", "")]).await);
    let specs = [&first.spec(OpenaiChat), &second.spec(Anthropic)];
    let failure = complete(&specs, &prompt(&[user("Hi")])).await.0.unwrap_err();
    for words in ["`model0`", "reins secrets set", "`model1`", &second.url, "base_url"] {
        assert_says(&failure.message, words);
    }
}

#[tokio::test]
async fn an_overflow_goes_to_the_caller_and_not_to_a_fallback() {
    let full = Server::start([error(400, "", "context_length_exceeded")]).await;
    let spare = Server::start([answer(OpenaiChat, "Hello")]).await;
    let specs = [&full.spec(OpenaiChat), &spare.spec(OpenaiChat)];
    let failure = complete(&specs, &prompt(&[user("Hi")])).await.0.unwrap_err();
    assert_eq!((failure.kind, spare.requests().len()), (FailureKind::Overflow, 0));
}

#[tokio::test]
async fn provider_data_goes_to_no_other_api_or_model() {
    for api in APIS {
        let writer = Server::start([recorded(api)]).await;
        let history = after(&[user("Hi")], &greet(&writer.spec(api)).await.unwrap());
        assert!(history[1].provider_data.is_some());
        for other in APIS {
            let server = Server::start([answer(other, "Hello")]).await;
            let model = if other == api { "another" } else { "m" }.into();
            ask(&v1::Model { model, ..server.spec(other) }, &history).await.unwrap();
            let body = server.body().to_string();
            assert_says(&body, "Checking 北京");
            assert!(!body.contains("sealed") && !body.contains("Two cities"), "{body}");
        }
    }
}

#[tokio::test]
async fn a_reply_that_is_invalid_cut_or_empty_is_retried() {
    for api in APIS {
        for (bad, cause) in [
            (Response::stream("data: {\"choices\": [\n\n"), "cannot be read"),
            (Response::stream("data: 42\n\n"), "cannot be read"),
            (unfinished(api, "So").ending(Ending::Cut), "connection broke"),
            (unfinished(api, "So"), "ended before"),
            (Response::stream(""), "ended before"),
            (answer(api, " \n"), "is empty"),
        ] {
            let server = Server::start([bad, answer(api, "Hello")]).await;
            let reply = greet(&server.retried(api)).await.unwrap();
            assert_eq!(reply.message.text, "Hello");
            assert_says(&reply.failed_attempts[0], cause);
        }
    }
}

#[tokio::test]
async fn a_finished_reply_survives_the_loss_of_its_usage_which_is_estimated() {
    for api in APIS {
        let server =
            Server::start([answer(api, "Twenty letters here. 你好").ending(Ending::Cut)]).await;
        let messages = &["张", "word"].map(|text| (&user(&text.repeat(100))).into());
        let prompt = Prompt { messages, ..Default::default() };
        let usage = complete(&[&server.spec(api)], &prompt).await.0.unwrap().usage;
        assert_eq!((usage.input_tokens, usage.output_tokens), (208, 8));
    }
}

#[tokio::test]
async fn a_stalled_server_times_out_even_while_it_sends_keep_alives() {
    let every = |chunk: &str| Ending::Repeat(chunk.into(), Duration::from_millis(5));
    for (api, ending) in [
        (OpenaiChat, Ending::Mute),
        (OpenaiChat, Ending::Stall),
        (OpenaiChat, every(": OPENROUTER PROCESSING\n\n")),
        (OpenaiResponses, every("data: {\"type\":\"keepalive\"}\n\n")),
        (Anthropic, every("event: ping\ndata: {\"type\":\"ping\"}\n\n")),
    ] {
        let server = Server::start([unfinished(api, "So").ending(ending)]).await;
        let stall_timeout = duration_field(Duration::from_millis(100));
        let failure = greet(&v1::Model { stall_timeout, ..server.spec(api) }).await.unwrap_err();
        assert_says(&failure.message, "sent nothing for 100ms");
        assert_says(&failure.message, "stall_timeout");
    }
}

#[tokio::test]
async fn an_endless_reply_is_stopped_and_not_retried() {
    let lot = "x".repeat(300_000);
    let endless = |chunk: String| Ending::Repeat(chunk, Duration::ZERO);
    let event = |event: &Value| endless(format!("data: {event}\n\n"));
    let call = json!({"id": "", "function": {"name": "weather", "arguments": "{}"}});
    let text =
        APIS.map(|api| (api, event(text_events(api, &lot).0.last().unwrap()), "1 MiB of text"));
    for (api, ending, limit) in text.into_iter().chain([
        (OpenaiChat, event(&delta(json!({"reasoning": lot}))), "1 MiB of reasoning"),
        (OpenaiChat, event(&delta(json!({"tool_calls": vec![call; 50]}))), "128 tool calls"),
        (OpenaiChat, endless(lot.clone()), "4 MiB in one event"),
    ]) {
        let (failure, requests) = failure(api, unfinished(api, "So").ending(ending)).await;
        assert_eq!((failure.kind, requests), (FailureKind::OutputLimit, 1));
        assert_says(&failure.message, limit);
    }
}

#[tokio::test]
async fn an_error_is_one_short_line_without_the_key() {
    let message = format!("Incorrect key {KEY}.\n\u{1b}[31m{}", "张".repeat(100_000));
    let (failure, _) = failure(OpenaiChat, Response::new(401, message)).await;
    assert_says(&failure.message, "Incorrect key [key].");
    assert!(failure.message.chars().count() < 800 && !failure.message.contains(char::is_control));
}

#[tokio::test]
async fn a_web_page_in_place_of_the_api_points_to_the_base_url() {
    let (failure, requests) = failure(OpenaiChat, Response::new(200, "<!doctype html>")).await;
    assert_says(&failure.message, "base_url");
    assert_eq!(requests, 1);
}
