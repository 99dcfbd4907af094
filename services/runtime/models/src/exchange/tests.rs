//! The stream readers under seeded chunkings, cuts and mutations.

use fastrand::Rng;
use reins_proto::v1::{self, Message, Role};

use super::*;
use crate::api::Api;
use crate::model::Backend;
use crate::{Model, Prompt};

const STREAMS: [(Api, &str); 3] = [
    (Api::Chat, include_str!("../../tests/streams/openai-chat.sse")),
    (Api::Responses, include_str!("../../tests/streams/openai-responses.sse")),
    (Api::Anthropic, include_str!("../../tests/streams/anthropic.sse")),
];
const SPLICES: &[&str] = &[
    "null",
    "\"\"",
    "[]",
    "{}",
    "-1",
    "1e308",
    "4294967296",
    "\"\\ud800\"",
    "\n\n",
    "\r",
    "data:",
    "张",
];

/// Reads a stream in chunks of up to `most` bytes. If it makes a reply, also writes the request
/// that would follow it, which must be JSON whatever the server said.
fn read(api: Api, mut stream: &[u8], most: usize, rng: &mut Rng) -> Result<Message, Fault> {
    let model = model(api);
    let Backend::Server(endpoint) = &model.backend else { unreachable!() };
    let question = Message { role: Role::User.into(), text: "Hi".into(), ..Default::default() };
    let prompt = Prompt { messages: std::slice::from_ref(&question), ..Default::default() };
    let request = Request { endpoint, prompt: &prompt, output_limit: None, repair: None };

    let (mut reader, mut draft) = (Reader::new(api.dialect()), Draft::new());
    reader.dialect.body(&request, &draft)?;
    let mut streamed = String::new();
    while !stream.is_empty() {
        let chunk = stream.split_off(..rng.usize(1..=most.min(stream.len()))).unwrap();
        reader.feed(chunk, &mut draft)?;
        draft.deliver_text(&mut |text| streamed.push_str(text));
    }
    reader.end(&mut draft)?;
    draft.deliver_text(&mut |text| streamed.push_str(text));
    draft.provider_data = reader.dialect.provider_data(&draft)?.map(|data| request.mark(data));
    let usage = draft.consumed(&prompt);
    assert!(usage.input_tokens >= 0 && usage.output_tokens >= 0);
    let reply = draft.finish(&[])?;
    assert_eq!(streamed, reply.text);

    let prompt = Prompt { messages: &[question.clone(), reply.clone()], ..Default::default() };
    let next = api.dialect().body(&Request { prompt: &prompt, ..request }, &Draft::new()).unwrap();
    serde_json::from_slice::<serde::de::IgnoredAny>(&next).unwrap();
    Ok(reply)
}

fn model(api: Api) -> Model {
    let api = match api {
        Api::Chat => v1::ModelApi::OpenaiChat,
        Api::Responses => v1::ModelApi::OpenaiResponses,
        Api::Anthropic => v1::ModelApi::Anthropic,
    };
    let (base_url, model) = ("http://127.0.0.1/v1".into(), "m".into());
    Model::new("m", &v1::Model { api: api.into(), base_url, model, ..Default::default() }).unwrap()
}

fn whole(api: Api, stream: &str) -> Message {
    let reply = read(api, stream.as_bytes(), usize::MAX, &mut Rng::with_seed(0)).unwrap();
    assert_eq!((reply.text.as_str(), reply.tool_calls.len()), ("Checking 北京 🌤", 2));
    reply
}

#[test]
fn a_reply_is_the_same_in_any_chunks_and_with_any_line_ending() {
    let mut rng = Rng::with_seed(1);
    for (api, stream) in STREAMS {
        let expected = whole(api, stream);
        let spellings = [
            stream.to_owned(),
            stream.replace('\n', "\r\n"),
            stream.replace('\n', "\r"),
            stream.replace("data: ", "data:"),
            stream.replace(",\"index\"", ",\ndata: \"index\""),
            format!("\u{feff}{}", stream.trim_end()),
        ];
        for spelling in &spellings {
            for most in (1..40).chain([100, 1000]) {
                let reply = read(api, spelling.as_bytes(), most, &mut rng);
                assert_eq!(reply.as_ref(), Ok(&expected), "{api:?} in chunks of {most}");
            }
        }
    }
}

#[test]
fn a_stream_cut_anywhere_gives_the_whole_reply_or_a_retry() {
    let mut rng = Rng::with_seed(2);
    for (api, stream) in STREAMS {
        let expected = whole(api, stream);
        for length in 0..stream.len() {
            match read(api, &stream.as_bytes()[..length], usize::MAX, &mut rng) {
                Ok(reply) => assert_eq!(reply, expected, "{api:?} cut at {length}"),
                Err(fault) => {
                    assert!(matches!(fault.next, crate::fault::Next::Retry(_)), "{fault:?}");
                }
            }
        }
    }
}

/// `REINS_FUZZ_ROUNDS` makes it search for longer.
#[test]
fn a_mutated_stream_gives_a_usable_reply_or_a_fault() {
    let rounds = std::env::var("REINS_FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    for (api, stream) in STREAMS {
        let mut replies = 0;
        for seed in 0..rounds {
            let mut rng = Rng::with_seed(seed);
            let Ok(reply) = read(api, &mutate(stream, &mut rng), 512, &mut rng) else { continue };
            replies += 1;
            assert!(!reply.text.trim().is_empty() || !reply.tool_calls.is_empty(), "seed {seed}");
            for (position, call) in reply.tool_calls.iter().enumerate() {
                let repeated = reply.tool_calls[..position].iter().any(|other| other.id == call.id);
                assert!(!call.id.is_empty() && !repeated, "{api:?}, seed {seed}");
            }
        }
        assert!((rounds / 10..rounds).contains(&replies), "{api:?}: {replies} of {rounds} replied");
    }
}

/// Drops, repeats and reorders events, then damages a few of their bytes or values.
fn mutate(stream: &str, rng: &mut Rng) -> Vec<u8> {
    let mut events: Vec<_> = stream.split_inclusive("\n\n").collect();
    for _ in 0..rng.usize(..5) {
        let (a, b) = (rng.usize(..events.len()), rng.usize(..events.len()));
        match rng.u8(..3) {
            0 => _ = events.remove(a),
            1 => events.insert(a, events[b]),
            _ => events.swap(a, b),
        }
    }
    let mut bytes = events.concat().into_bytes();
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..bytes.len());
        let splice = SPLICES[rng.usize(..SPLICES.len())].bytes();
        let next = |from: usize, among: &[u8]| {
            bytes[from..].iter().position(|byte| among.contains(byte)).map(|offset| from + offset)
        };
        let value = next(at, b":").and_then(|colon| Some(colon + 1..next(colon, b",}")?));
        match (rng.u8(..4), value) {
            (0, _) => bytes[at] = rng.u8(..),
            (1, _) | (_, None) => _ = bytes.splice(at..at, splice),
            (_, Some(value)) => _ = bytes.splice(value, splice),
        }
    }
    bytes
}
