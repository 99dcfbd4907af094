//! A model server's response. The first byte of an input chooses the API and the status.

use std::sync::LazyLock;

use reins_models::{Candidate, Model, Prompt, Replay, replay};
use reins_proto::v1::{self, Message, ModelApi, Role};
use serde::de::IgnoredAny;

use crate::{Target, piece_sizes, words};

pub const TARGET: Target = Target { name: "stream", run, seeds, words: || words(WORDS) };

const APIS: [ModelApi; 3] = [ModelApi::OpenaiChat, ModelApi::OpenaiResponses, ModelApi::Anthropic];
const KEY: &str = "sk-the-key";

fn run(input: &[u8]) {
    let Some((&choice, body)) = input.split_first() else { return };
    let status = if choice < 128 { 200 } else { 272 + u16::from(choice) };
    check(APIS[usize::from(choice) % APIS.len()], status, body);
}

/// A response means the same in any chunks, and gives a usable reply or a safe explanation.
pub fn check(api: ModelApi, status: u16, body: &[u8]) -> Replay {
    let whole = read(api, &[], status, [body]);
    // Text that has been streamed may turn out to be commentary. The reply then follows it.
    let may_retract =
        api == ModelApi::OpenaiResponses && String::from_utf8_lossy(body).contains("commentary");
    let mut rest = body;
    let pieces =
        piece_sizes(body.len()).map_while(|size| rest.split_off(..size.min(rest.len()).max(1)));
    for cut in [read(api, &[], status, body.chunks(1)), read(api, &[], status, pieces)] {
        assert_eq!((&cut.outcome, cut.usage), (&whole.outcome, whole.usage), "chunks matter");
        if let Ok(reply) = &cut.outcome {
            let before = cut.streamed.strip_suffix(&reply.text);
            let adds_up = before.is_some_and(|before| before.is_empty() || may_retract);
            assert!(adds_up, "the deltas {:?} do not add up to {:?}", cut.streamed, reply.text);
        }
    }
    assert!(whole.usage.input_tokens >= 0 && whole.usage.output_tokens >= 0, "{:?}", whole.usage);
    match &whole.outcome {
        Ok(reply) => check_reply(api, reply),
        Err(cause) => {
            assert!(!cause.contains(KEY), "the key shows in {cause:?}");
            let is_a_line = !cause.contains(char::is_control) && cause.chars().count() < 800;
            assert!(is_a_line, "{cause:?} is no short line");
        }
    }
    whole
}

fn check_reply(api: ModelApi, reply: &Message) {
    assert!(!reply.text.trim().is_empty() || !reply.tool_calls.is_empty(), "the reply is empty");
    for (position, call) in reply.tool_calls.iter().enumerate() {
        let is_repeated = reply.tool_calls[..position].iter().any(|other| other.id == call.id);
        assert!(!call.id.is_empty() && !is_repeated, "the id {:?} is unusable", call.id);
    }
    // A fallback may have to go on from this reply, so every API must be able to send it.
    for next in APIS {
        let request = read(next, std::slice::from_ref(reply), 200, []).request;
        let sent = String::from_utf8_lossy(&request);
        assert!(serde_json::from_slice::<IgnoredAny>(&request).is_ok(), "{sent} is not JSON");
    }
    if let (ModelApi::Anthropic, Some(echo)) = (api, &reply.provider_data)
        && let Ok(echo) = serde_json::from_str::<serde_json::Value>(&echo.data)
    {
        let blocks = echo["parts"].as_array().into_iter().flatten();
        let texts = blocks.filter(|block| block["type"] == "text");
        let echoed: String = texts.filter_map(|block| block["text"].as_str()).collect();
        let visible = |text: &str| text.replace(char::is_whitespace, "");
        assert_eq!(visible(&echoed), visible(&reply.text), "the echo is not the reply");
    }
}

/// The attempt that follows a question and the `earlier` replies.
fn read<'a>(
    api: ModelApi,
    earlier: &[Message],
    status: u16,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Replay {
    static MODELS: LazyLock<[(ModelApi, Model); 3]> = LazyLock::new(|| {
        APIS.map(|api| {
            let (base_url, model) = ("http://model.invalid/v1".into(), "m".into());
            let spec = v1::Model { api: api.into(), base_url, model, ..Default::default() };
            (api, Model::new("m", &spec).expect("the Model is valid"))
        })
    });
    let (_, model) = MODELS.iter().find(|(own, _)| *own == api).expect("the API has a server");
    let question = Message { role: Role::User.into(), text: "Hi".into(), ..Default::default() };
    let messages: Vec<_> = std::iter::once(&question).chain(earlier).map(Into::into).collect();
    let prompt = Prompt { messages: &messages, ..Default::default() };
    // A call that comes without an id is given a random one.
    fastrand::seed(0);
    replay(Candidate { model, key: Some(KEY) }, &prompt, status, chunks).expect("it is a status")
}

fn seeds() -> Vec<Vec<u8>> {
    macro_rules! recorded {
        ($name:literal) => {
            include_str!(concat!("../../../services/runtime/models/tests/streams/", $name))
        };
    }
    let recorded = [
        (0, recorded!("openai-chat.sse")),
        (1, recorded!("openai-responses.sse")),
        (2, recorded!("anthropic.sse")),
        (0, r#"{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}"#),
        (128, r#"{"error":{"message":"sk-the-key","code":429,"metadata":{"raw":"a"}}}"#),
    ];
    let events = EVENTS.map(|(choice, events)| {
        (choice, events.lines().flat_map(|data| ["data:", data.trim(), "\n\n"]).collect::<String>())
    });
    let all = recorded.map(|(choice, body)| (choice, body.to_owned())).into_iter().chain(events);
    all.map(|(choice, body): (u8, _)| [&[choice], body.as_bytes()].concat()).collect()
}

/// Short streams, with what the recorded ones lack.
const EVENTS: [(u8, &str); 5] = [
    (
        0,
        r#"{"choices":[{"delta":{"tool_calls":[{"extra_content":{}}]}}]}
        {"choices":[{"delta":{"tool_calls":[{"id":"a","function":{"name":"f","arguments":{}}}]}}]}
        {"choices":[{"delta":{"function_call":{"name":"g","arguments":"{"}},"finish_reason":"x"}]}"#,
    ),
    (
        0,
        r#"{"choices":[{"delta":{"reasoning_details":[{"type":"reasoning.text","text":"a"}]}}]}
        {"choices":[{"delta":{"content":"b","reasoning_content":""},"finish_reason":"stop"}]}
        [DONE]"#,
    ),
    (
        1,
        r#"{"type":"response.reasoning_text.delta","delta":"a"}
        {"type":"response.completed","response":{"output":[{"type":"message","content":[{"text":"b"}]},{}]}}"#,
    ),
    (
        2,
        r#"{"type":"content_block_start","index":0,"content_block":{"type":"text","text":"a"}}
        {"type":"content_block_delta","index":0,"delta":{"text":"b"}}
        {"type":"content_block_start","index":1,"content_block":{"type":"server_tool_use"}}
        {"type":"content_block_delta","index":1,"delta":{"partial_json":"{}"}}
        {"type":"content_block_start","index":2,"content_block":{"type":"text","text":"c"}}
        {"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#,
    ),
    (2, r#"{"type":"error","error":{"type":"overloaded_error","message":"a"}}"#),
];

const WORDS: &str = r#"
    data:¦event:error⏎¦⏎⏎¦[DONE]¦null¦""¦[]¦{}¦-1¦1e308¦4294967296¦\ud800¦\u0000¦\n¦张¦<html>
    "index":0,¦"id":"a",¦"name":"f",¦"arguments":"{}",¦"error":{},¦"refusal":"a",¦"phase":"a",
    "reasoning":"a",¦"extra_content":{},¦"input":{},¦"summary":"a",¦"detail":"a",¦"object":"error",
    "usage":{"total_tokens":1},¦"incomplete_details":{"reason":"max_tokens"},
    length¦content_filter¦abort¦max_tokens¦pause_turn¦refusal¦model_context_window_exceeded
    response.failed¦response.incomplete¦response.refusal.delta¦keepalive¦ping¦thinking¦tool_use
    insufficient_quota¦context_length_exceeded¦invalid_request_error¦reasoning_content¦sk-the-key
"#;
