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
const DELTA_KEY: u8 = 2 << 3 | 2;

pub(crate) struct RunStream {
    descriptor: MessageDescriptor,
    has_deltas: bool,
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
            reply: None,
        }
    }

    /// The messages to send in place of one from the backend.
    pub async fn review(
        &mut self,
        encoded: Bytes,
        output: &Output,
        record: &mut Record,
    ) -> Result<impl Iterator<Item = Bytes> + use<>, Status> {
        if self.has_deltas
            && encoded.first() == Some(&DELTA_KEY)
            && let Some(Update::Delta(delta)) =
                WatchRunResponse::decode(&*encoded).map_err(unreadable)?.update
        {
            return Ok([self.delta(&delta, output), None].into_iter().flatten());
        }

        let mut message = decode_response(self.descriptor.clone(), encoded)?;
        let rest = message_at(&message, &["event", "model_replied"])
            .and_then(|replied| self.reply.take()?.finish(text_at(replied, &["message", "text"])?));
        output.review(&mut message, record).await;
        record.finish(None);
        Ok([rest, Some(message.encode_to_vec().into())].into_iter().flatten())
    }

    fn delta(&mut self, delta: &TextDelta, output: &Output) -> Option<Bytes> {
        let TextDelta { step, attempt, .. } = *delta;
        self.reply.take_if(|reply| (reply.step, reply.attempt) != (step, attempt));
        let reply = self.reply.get_or_insert_with(|| Reply {
            step,
            attempt,
            received_bytes: 0,
            filter: output.filter().stream(),
        });
        reply.received_bytes += delta.text.len();
        encode(step, attempt, reply.filter.as_mut()?.push(&delta.text))
    }
}

impl Reply {
    /// What was held back. If the deltas stopped short of the `whole`, it could be the beginning
    /// of a match, and stays held.
    fn finish(self, whole: &str) -> Option<Bytes> {
        if self.received_bytes != whole.len() {
            return None;
        }
        encode(self.step, self.attempt, self.filter?.finish())
    }
}

fn encode(step: i32, attempt: i32, text: String) -> Option<Bytes> {
    let update = (!text.is_empty()).then_some(Update::Delta(TextDelta { step, attempt, text }))?;
    Some(WatchRunResponse { update: Some(update) }.encode_to_vec().into())
}
