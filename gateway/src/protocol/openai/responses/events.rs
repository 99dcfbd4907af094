//! The numbered events of a streamed response.

use serde::Serialize;
use serde_json::{Value, json};
use tonic::Status;

use super::body::{self, summary_part, text_part};
use crate::protocol::openai::error;
use crate::protocol::openai::output::{Change, Item, Outcome, Output};
use crate::protocol::openai::sse::{Events, put_data};

pub(super) struct Numbered {
    next: u64,
    /// The events before this one are counted and not sent.
    first: u64,
}

#[derive(Serialize)]
struct Event<'a, F> {
    r#type: &'a str,
    sequence_number: u64,
    #[serde(flatten)]
    fields: F,
}

/// The fields of the one event that comes by the thousand.
#[derive(Serialize)]
struct TextDelta<'a> {
    item_id: &'a str,
    output_index: usize,
    content_index: u8,
    delta: &'a str,
    logprobs: [(); 0],
}

impl Numbered {
    pub fn after(cursor: Option<u64>) -> Self {
        Self { next: 0, first: cursor.map_or(0, |cursor| cursor.saturating_add(1)) }
    }

    fn put(&mut self, out: &mut Vec<u8>, kind: &str, fields: impl Serialize) {
        if self.next >= self.first {
            for piece in ["event: ", kind, "\n"] {
                out.extend_from_slice(piece.as_bytes());
            }
            put_data(out, &Event { r#type: kind, sequence_number: self.next, fields });
        }
        self.next += 1;
    }

    /// An event about a part of an item.
    fn put_part(
        &mut self,
        out: &mut Vec<u8>,
        kind: &str,
        (index, item): (usize, &Item),
        mut fields: Value,
    ) {
        fields["item_id"] = item.id().into();
        fields["output_index"] = index.into();
        match item {
            Item::Message { .. } => fields["content_index"] = 0.into(),
            Item::Reasoning { .. } => fields["summary_index"] = 0.into(),
            _ => {}
        }
        self.put(out, kind, fields);
    }

    fn open(&mut self, out: &mut Vec<u8>, at @ (index, item): (usize, &Item)) {
        let mut empty = body::item(item);
        match item {
            Item::Message { id, .. } => {
                empty = json!({"type": "message", "id": id, "role": "assistant", "status": "in_progress", "content": []});
            }
            Item::Reasoning { .. } => empty["summary"] = json!([]),
            Item::Function { .. } => {
                empty["arguments"] = "".into();
                empty["status"] = "in_progress".into();
            }
            Item::Call { .. } | Item::Approval { .. } => {}
        }
        self.put(out, "response.output_item.added", json!({"output_index": index, "item": empty}));
        let (kind, fields) = match item {
            Item::Message { .. } => ("response.content_part.added", json!({"part": text_part("")})),
            Item::Reasoning { .. } => {
                ("response.reasoning_summary_part.added", json!({"part": summary_part("")}))
            }
            Item::Function { arguments, .. } => {
                ("response.function_call_arguments.delta", json!({"delta": arguments}))
            }
            Item::Call { .. } | Item::Approval { .. } => return,
        };
        self.put_part(out, kind, at, fields);
    }

    fn close(&mut self, out: &mut Vec<u8>, at @ (index, item): (usize, &Item)) {
        match item {
            Item::Message { text, .. } => {
                self.put_part(
                    out,
                    "response.output_text.done",
                    at,
                    json!({"text": text, "logprobs": []}),
                );
                self.put_part(
                    out,
                    "response.content_part.done",
                    at,
                    json!({"part": text_part(text)}),
                );
            }
            Item::Reasoning { text, .. } => {
                self.put_part(
                    out,
                    "response.reasoning_summary_text.done",
                    at,
                    json!({"text": text}),
                );
                self.put_part(
                    out,
                    "response.reasoning_summary_part.done",
                    at,
                    json!({"part": summary_part(text)}),
                );
            }
            Item::Function { name, arguments, .. } => {
                let fields = json!({"name": name, "arguments": arguments});
                self.put_part(out, "response.function_call_arguments.done", at, fields);
            }
            Item::Call { .. } | Item::Approval { .. } => {}
        }
        self.put(
            out,
            "response.output_item.done",
            json!({"output_index": index, "item": body::item(item)}),
        );
    }
}

impl Events for Numbered {
    fn change(&mut self, out: &mut Vec<u8>, output: &Output, change: Change) {
        match change {
            Change::Began => {
                let fields = json!({"response": body::beginning(output)});
                self.put(out, "response.created", &fields);
                self.put(out, "response.in_progress", &fields);
            }
            Change::Opened(index) => self.open(out, (index, &output.items[index])),
            Change::Grew(output_index, delta) => match &output.items[output_index] {
                Item::Message { id, .. } => {
                    let fields = TextDelta {
                        item_id: id,
                        output_index,
                        content_index: 0,
                        delta: &delta,
                        logprobs: [],
                    };
                    self.put(out, "response.output_text.delta", fields);
                }
                item => self.put_part(
                    out,
                    "response.reasoning_summary_text.delta",
                    (output_index, item),
                    json!({"delta": delta}),
                ),
            },
            Change::Closed(index) => self.close(out, (index, &output.items[index])),
            Change::Ended => {
                let kind = match output.outcome {
                    Some(Outcome::Completed) => "response.completed",
                    Some(Outcome::Failed { .. }) => "response.failed",
                    _ => "response.incomplete",
                };
                self.put(out, kind, json!({"response": body::response(output)}));
            }
        }
    }

    /// OpenAI's clients read the error's fields from the event, and those of Open Responses from
    /// within it. The event takes no number of its own, so that a client can resume from it.
    fn error(&mut self, out: &mut Vec<u8>, _: &Output, status: &Status) {
        let error = error::to_json(status, false);
        let fields = json!({"code": error["code"], "message": error["message"], "param": error["param"], "error": error});
        *self = Self { next: self.next.max(self.first).saturating_sub(1), first: 0 };
        self.put(out, "error", fields);
    }
}
