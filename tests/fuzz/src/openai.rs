//! The body of a request to the gateway's OpenAI API.

use std::collections::HashSet;

use reins_gateway::read_openai_body;
use reins_proto::v1::EarlierMessage;
use tonic::{Code, Status};

use crate::{Target, words};

pub const TARGET: Target = Target { name: "openai", run, seeds, words: || words(WORDS) };

fn run(input: &[u8]) {
    for is_chat in [true, false] {
        drop(check(input, is_chat));
    }
}

/// A refusal blames the request and says why. In what is accepted, each call has an id of its own,
/// in characters that every model API takes.
pub fn check(body: &[u8], is_chat: bool) -> Result<Vec<EarlierMessage>, Status> {
    let messages = read_openai_body(body, is_chat).inspect_err(|refusal| {
        let is_the_clients = matches!(refusal.code(), Code::InvalidArgument | Code::NotFound);
        assert!(is_the_clients && !refusal.message().is_empty(), "{refusal:?}");
    })?;
    let is_plain = |text: &str| {
        text.len() <= 64 && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
    };
    let mut ids = HashSet::new();
    for call in messages.iter().flat_map(|message| &message.tool_calls) {
        assert!(is_plain(&call.id) && is_plain(&call.name), "{call:?}");
        assert!(ids.insert(&call.id), "two calls have the id {}", call.id);
    }
    Ok(messages)
}

fn seeds() -> Vec<Vec<u8>> {
    let chat = r#"{"model":"shop","temperature":0.2,"stream_options":{"include_usage":true},"messages":[
{"role":"system","content":"Be brief."},
{"role":"user","content":[{"type":"text","text":"Where is it?"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},
{"role":"assistant","content":null,"tool_calls":[{"id":"functions.find:0","function":{"name":"find","arguments":"{}"}}]},
{"role":"tool","tool_call_id":"functions.find:0","content":"Sent"},
{"role":"user","content":"Thanks"}],
"tools":[{"type":"function","function":{"name":"find","parameters":{"type":"object"}}}]}"#;
    let responses = r#"{"model":"shop","text":{"format":{"type":"json_schema","schema":{}}},"input":[
{"role":"user","content":[{"type":"input_text","text":"Read it"},{"type":"input_file","filename":"a.pdf","file_data":"data:application/pdf;base64,AAAA"}]},
{"type":"function_call","call_id":"a","name":"find","arguments":"{}"},
{"type":"function_call_output","call_id":"a","output":"Sent"},
{"type":"mcp_call","id":"b","name":"orders/get","arguments":"{}","error":{"content":"Down"}},
{"role":"assistant","content":"It is on its way."}]}"#;
    [chat, responses].map(Vec::from).into()
}

const WORDS: &str = r#"
    "role":¦"developer"¦"refusal":¦"type":¦"item_reference"¦"mcp_approval_response"¦"approval_request_id":¦"approve":
    "previous_response_id":"resp_¦"conversation":¦"tool_choice":"none"¦"variables":¦"metadata":¦renamed_0¦null¦\u0000¦张
"#;
