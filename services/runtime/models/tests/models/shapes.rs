//! Replies in the other shapes that compatible servers give them.

use std::time::Duration;

use crate::support::*;

async fn reply_to(deltas: impl IntoIterator<Item = Value>) -> (Reply, String) {
    let events = deltas.into_iter().map(delta).chain([finish("stop")]);
    let server = Server::start([Response::events(events)]).await;
    let (reply, deltas) = complete(&[&server.spec(OpenaiChat)], &prompt(&[user("Hi")])).await;
    (reply.unwrap(), deltas.into_iter().map(|(_, text)| text).collect())
}

fn piece(id: &str, name: &str, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]})
}

#[tokio::test]
async fn content_may_be_a_list_of_parts() {
    let parts = json!([
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]},
        {"type": "reference", "reference_ids": [1]},
        {"type": "text", "text": "Sun"},
        "ny",
    ]);
    let (reply, streamed) =
        reply_to([json!({"content": parts}), json!({"content": {"text": "."}})]).await;
    assert_eq!([&reply.message.text, &streamed], ["Sunny."; 2]);
}

#[tokio::test]
async fn reasoning_in_tags_is_neither_streamed_nor_kept_however_it_is_split() {
    for (content, answer) in [
        ("\n<think>\n嗯 </thin\n</think>\n\n晴 <think>", "晴 <think>"),
        ("<thought>Hm</thought>Sunny", "Sunny"),
        (
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Sunny",
            "Sunny",
        ),
        (" <thin ice", " <thin ice"),
        ("<thi", "<thi"),
        ("Close it:\n```\n</think>\n```", "Close it:\n```\n</think>\n```"),
    ] {
        for pieces in [vec![content.to_owned()], content.chars().map(String::from).collect()] {
            let (reply, streamed) = reply_to(pieces.iter().map(|it| json!({"content": it}))).await;
            assert_eq!([&reply.message.text, &streamed], [answer; 2]);
        }
    }
    let (reply, _) = reply_to([json!({"content": "Hm.\n</think>\n\nSunny"})]).await;
    assert_eq!(reply.message.text, "Sunny");
}

#[tokio::test]
async fn a_call_is_whole_however_its_server_splits_it() {
    const WHOLE: &str = r#"{"a":{"a":1}}"#;
    let twice = json!(WHOLE).to_string();
    for pieces in [
        vec![("c", "wea", ""), ("", "ther", ""), ("", "", WHOLE)],
        vec![("c", "weather", r#"{"a":"#), ("", "", r#"{"a":1}}"#)],
        vec![("c", "weather", r#"{"a""#), ("c", "weather", r#"{"a":{"#), ("c", "weather", WHOLE)],
        vec![("c", "weather", r#"{"a":{"#), ("", "", r#""a":1}}"#), ("", "", WHOLE)],
        vec![("c", "weather", "{}"), ("", "", r#"{"a":{"#), ("", "", r#""a":1}}"#)],
        vec![("c", "weather", "{}"), ("c", "weather", WHOLE)],
        vec![("c", "weather", &twice)],
        vec![("c", "weather", WHOLE), ("c", "weather", r#"{"a": {"a": 1}}"#)],
        vec![("c", "weather", WHOLE), ("", "weather", WHOLE)],
        vec![("c", "weather", WHOLE), ("c", "weather", "{}")],
        vec![("c", "weather", WHOLE), ("", "", "{}")],
        vec![("c", "weather<|channel|>commentary", WHOLE)],
    ] {
        let (reply, _) =
            reply_to(pieces.iter().map(|(id, name, part)| piece(id, name, part))).await;
        assert_eq!(calls(&reply), [("weather", WHOLE)], "{pieces:?}");
    }
}

#[tokio::test]
async fn a_piece_finds_its_call_by_id_where_its_index_misleads() {
    let pieces = [
        ("a", "weather", ""),
        ("b", "weather", ""),
        ("a", "", r#"{"n":1}"#),
        ("b", "", r#"{"n":2}"#),
    ];
    let (reply, _) = reply_to(pieces.map(|(id, name, part)| piece(id, name, part))).await;
    assert_eq!(calls(&reply), [("weather", r#"{"n":1}"#), ("weather", r#"{"n":2}"#)]);

    let counted = |(index, mut piece): (usize, Value)| {
        piece["tool_calls"][0]["index"] = index.into();
        piece
    };
    let pieces = [
        ("a", "weather", ""),
        ("", "", r#"{"n""#),
        ("", "", ":1}"),
        ("a", "weather", ""),
        ("", "", r#"{"n":1}"#),
    ];
    let (reply, _) = reply_to(
        pieces.map(|(id, name, part)| piece(id, name, part)).into_iter().enumerate().map(counted),
    )
    .await;
    assert_eq!(calls(&reply), [("weather", r#"{"n":1}"#)]);
}

#[tokio::test]
async fn a_list_written_as_a_string_is_decoded_where_the_schema_wants_a_list() {
    let written = r#"{"ids": "[25000000000000000001]", "note": "[1]"}"#;
    let server =
        Server::start([Response::events([delta(piece("c", "weather", written)), finish("stop")])])
            .await;
    let parameters =
        json!({"properties": {"ids": {"type": "array"}, "note": {"type": "string"}}}).to_string();
    let tools = [ToolOffer { parameters, ..TOOLS[0].clone() }];
    let (reply, _) =
        complete(&[&server.spec(OpenaiChat)], &Prompt { tools: &tools, ..prompt(&[user("Hi")]) })
            .await;
    assert_eq!(
        calls(&reply.unwrap()),
        [("weather", r#"{"ids": [25000000000000000001], "note": "[1]"}"#)]
    );
}

#[tokio::test]
async fn the_end_of_a_stream_stands_in_for_a_missing_reason() {
    for (api, end) in [(OpenaiChat, "[DONE]"), (Anthropic, r#"{"type":"message_stop"}"#)] {
        let start = String::from_iter(
            text_events(api, "Sunny").0.iter().map(|it| format!("data: {it}\n\n")),
        );
        let server = Server::start([
            Response::stream(&format!("{start}data: {end}\n\n")),
            Response::stream(&start),
        ])
        .await;
        assert_eq!(greet(&server.spec(api)).await.unwrap().message.text, "Sunny");
        assert_says(
            &greet(&server.spec(api)).await.unwrap_err().message,
            "before the reply was complete",
        );
    }
}

#[tokio::test]
async fn silence_after_a_result_is_asked_about_once_and_then_accepted() {
    let history = [user("Pay"), assistant("", &[("c1", "weather", "{}")]), result("c1", "Paid")];
    for api in APIS {
        for second in ["Paid.", ""] {
            let server = Server::start([answer(api, " "), answer(api, second)]).await;
            assert_eq!(ask(&server.spec(api), &history).await.unwrap().message.text, second);
            let asks = Vec::from_iter(
                server.requests().iter().map(|it| it.body.to_string().contains("reply was empty")),
            );
            assert_eq!(asks, [false, true]);
        }
    }
}

#[tokio::test]
async fn a_call_that_groq_refuses_is_passed_on_so_that_the_model_learns_why() {
    let generation = r#"{"name": "weather", "arguments": {"town": 1}}"#;
    let error = json!({"error": {"code": "tool_use_failed", "failed_generation": generation}});
    for response in [Response::new(400, &error), Response::events([error.clone()])] {
        let server = Server::start([response]).await;
        assert_eq!(
            calls(&greet(&server.spec(OpenaiChat)).await.unwrap()),
            [("weather", r#"{"town": 1}"#)]
        );
    }
}

#[tokio::test]
async fn usage_is_found_where_groq_and_deepseek_put_it() {
    let usage = json!({"prompt_tokens": 90, "completion_tokens": 3, "prompt_cache_hit_tokens": 64});
    let events =
        [delta(json!({"content": "Hi"})), finish("stop"), json!({"x_groq": {"usage": usage}})];
    let server = Server::start([Response::events(events)]).await;
    let usage = greet(&server.spec(OpenaiChat)).await.unwrap().usage;
    assert_eq!((usage.input_tokens, usage.cache_read_tokens), (90, 64));
}

#[tokio::test]
async fn pings_count_as_work_while_the_model_thinks() {
    let block =
        |kind| json!({"type": "content_block_start", "index": 0, "content_block": {"type": kind}});
    let pings = Ending::Repeat("data: {\"type\": \"ping\"}\n\n".into(), Duration::from_millis(5));
    for (kind, stalls) in [("thinking", false), ("text", true)] {
        let server = Server::start([Response::events([block(kind)]).ending(pings.clone())]).await;
        let stall_timeout = reins_proto::time::duration_field(Duration::from_secs(1));
        let spec = v1::Model { stall_timeout, ..server.spec(Anthropic) };
        let time_limit = Duration::from_secs(if stalls { 60 } else { 3 });
        assert_eq!(tokio::time::timeout(time_limit, greet(&spec)).await.is_ok(), stalls, "{kind}");
    }
}
