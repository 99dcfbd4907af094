//! Reviews a stream. Text deltas are the hot path, so they are handled without reflection.

use bytes::Bytes;
use prost::Message;
use prost_reflect::MessageDescriptor;
use reins_proto::v1::watch_run_response::Update;
use reins_proto::v1::{TextDelta, WatchRunResponse};
use tonic::Status;

use super::Output;
use crate::audit::Record;
use crate::message::{decode_response, message_at, text_at, unreadable};

/// How a `WatchRunResponse` with a delta begins. `StreamRunResponse` has the same fields.
const DELTA_KEYS: [u8; 2] = [2 << 3 | 2, 3 << 3 | 2];

pub(crate) struct RunStream {
    descriptor: MessageDescriptor,
    has_deltas: bool,
    answer: Channel,
    reasoning: Channel,
}

/// One of the two texts that a model streams. Each is filtered by itself.
struct Channel {
    update: fn(TextDelta) -> Update,
    reply: Option<Reply>,
}

/// One attempt at a model's reply, while it is being written.
struct Reply {
    step: i32,
    attempt: i32,
    received_bytes: usize,
    /// Without one, the rules need the whole text, and no delta passes.
    filter: Option<reins_filter::Stream>,
}

impl RunStream {
    pub fn new(descriptor: MessageDescriptor) -> Self {
        Self {
            has_deltas: descriptor.get_field_by_name("delta").is_some(),
            descriptor,
            answer: Channel { update: Update::Delta, reply: None },
            reasoning: Channel { update: Update::Reasoning, reply: None },
        }
    }

    /// The messages to send in place of one from the backend.
    pub async fn review(
        &mut self,
        encoded: Bytes,
        output: &mut Output,
        record: &mut Record,
    ) -> Result<impl Iterator<Item = Bytes> + use<>, Status> {
        if self.has_deltas && encoded.first().is_some_and(|key| DELTA_KEYS.contains(key)) {
            let passed = match WatchRunResponse::decode(&*encoded).map_err(unreadable)?.update {
                Some(Update::Delta(delta)) => self.answer.push(&delta, output),
                Some(Update::Reasoning(delta)) => self.reasoning.push(&delta, output),
                _ => None,
            };
            return Ok([passed, None, None].into_iter().flatten());
        }
        let mut message = decode_response(self.descriptor.clone(), encoded)?;
        let (mut reasoning, mut answer) = (None, None);
        if let Some(event) = message_at(&message, &["event"]) {
            if let Some(replied) = message_at(event, &["model_replied"]) {
                let bytes =
                    || replied.get_field_by_name("reasoning_bytes")?.as_i64()?.try_into().ok();
                reasoning = self.reasoning.finish(bytes);
                answer =
                    self.answer.finish(|| text_at(replied, &["message", "text"]).map(str::len));
            } else if event.has_field_by_name("handed_over") {
                output.forget_agent();
            }
        }
        output.review(&mut message, record).await;
        record.finish(None);
        Ok([reasoning, answer, Some(message.encode_to_vec().into())].into_iter().flatten())
    }
}

impl Channel {
    fn push(&mut self, delta: &TextDelta, output: &Output) -> Option<Bytes> {
        let TextDelta { step, attempt, .. } = *delta;
        self.reply.take_if(|reply| (reply.step, reply.attempt) != (step, attempt));
        let reply = self.reply.get_or_insert_with(|| Reply {
            step,
            attempt,
            received_bytes: 0,
            filter: output.filter().stream(),
        });
        reply.received_bytes += delta.text.len();
        let text = reply.filter.as_mut()?.push(&delta.text);
        self.encode(TextDelta { step, attempt, text })
    }

    /// What was held back. If the deltas stopped short of the whole text, it could be the beginning
    /// of a match, and stays held.
    fn finish(&mut self, whole_bytes: impl FnOnce() -> Option<usize>) -> Option<Bytes> {
        let Reply { step, attempt, received_bytes, filter } = self.reply.take()?;
        if whole_bytes()? != received_bytes {
            return None;
        }
        self.encode(TextDelta { step, attempt, text: filter?.finish() })
    }

    fn encode(&self, delta: TextDelta) -> Option<Bytes> {
        let update = (!delta.text.is_empty()).then(|| (self.update)(delta))?;
        Some(WatchRunResponse { update: Some(update) }.encode_to_vec().into())
    }
}
