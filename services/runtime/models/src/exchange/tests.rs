//! The stream readers under seeded chunkings and cuts. `tests/fuzz` mutates the streams.

use fastrand::Rng;
use reins_proto::v1::{self, Message, ModelApi};

use crate::{Candidate, Model, Prompt, Replay, replay};

const STREAMS: [(ModelApi, &str); 3] = [
    (ModelApi::OpenaiChat, include_str!("../../tests/streams/openai-chat.sse")),
    (ModelApi::OpenaiResponses, include_str!("../../tests/streams/openai-responses.sse")),
    (ModelApi::Anthropic, include_str!("../../tests/streams/anthropic.sse")),
];

/// Reads a stream in chunks of up to `most` bytes.
fn read(api: ModelApi, mut stream: &[u8], most: usize, rng: &mut Rng) -> Replay {
    let (base_url, model) = ("http://127.0.0.1/v1".into(), "m".into());
    let spec = v1::Model { api: api.into(), base_url, model, ..Default::default() };
    let candidate = Candidate { model: &Model::new("m", &spec).unwrap(), key: None };
    let chunks =
        std::iter::from_fn(|| stream.split_off(..rng.usize(1..=most.min(stream.len()).max(1))));
    replay(candidate, &Prompt::default(), 200, chunks).unwrap()
}

fn whole(api: ModelApi, stream: &str) -> Message {
    let reply = read(api, stream.as_bytes(), usize::MAX, &mut Rng::with_seed(0)).outcome.unwrap();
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
                let reply = read(api, spelling.as_bytes(), most, &mut rng).outcome;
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
            let cut = read(api, &stream.as_bytes()[..length], usize::MAX, &mut rng);
            match cut.outcome {
                Ok(reply) => assert_eq!(reply, expected, "{api:?} cut at {length}"),
                Err(cause) => assert!(cut.is_retried, "{api:?} cut at {length}: {cause}"),
            }
        }
    }
}
