//! A reply as it arrives, in a form that no API owns.

use std::mem;
use std::time::{Duration, Instant};

use reins_proto::v1::{Message, ProviderData, Role, ToolCall, Usage};
use serde::de::IgnoredAny;

use crate::fault::{Fault, Next};
use crate::quirks::{Quirk, Quirks};
use crate::stop::Stop;
use crate::{FailureKind, OnText, Prompt, Size, TextKind, calls};

const MAX_BYTES: usize = 1 << 20;
const MAX_CALLS: usize = 128;

#[derive(Debug)]
pub(crate) struct PartialReply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The model's words, when it declines.
    pub refusal: String,
    /// The size of the reasoning and other provider data that the adapter holds.
    pub opaque_bytes: usize,
    pub provider_data: Option<ProviderData>,
    /// What the server reported.
    pub usage: Usage,
    pub stop: Option<Stop>,
    pub first_token: Option<Duration>,
    /// Whether the server is, or was when Reins stopped waiting, at work on the request. It then
    /// charges for the prompt, even if none of the reply ever came.
    pub is_under_way: bool,
    start: Instant,
    /// How much of `text` the caller has had.
    delivered: usize,
    /// What the caller has had of text that was then taken back.
    retracted: String,
    /// The reasoning that the caller has not had yet, if it wants any.
    pub reasoning: Option<String>,
}

impl PartialReply {
    pub fn new() -> PartialReply {
        PartialReply {
            text: String::new(),
            calls: Vec::new(),
            refusal: String::new(),
            opaque_bytes: 0,
            provider_data: None,
            usage: Usage::default(),
            stop: None,
            first_token: None,
            is_under_way: false,
            start: Instant::now(),
            delivered: 0,
            retracted: String::new(),
            reasoning: None,
        }
    }

    /// Notes the first token and enforces the limits on size. Call it after each addition.
    pub fn check(&mut self) -> Result<(), Fault> {
        let calls = self.calls.iter().map(|c| c.id.len() + c.name.len() + c.arguments.len());
        let bytes = self.text.len() + self.refusal.len() + calls.sum::<usize>();
        if self.first_token.is_none() && bytes + self.opaque_bytes > 0 {
            self.first_token = Some(self.start.elapsed());
        }
        if bytes > MAX_BYTES {
            Err(Fault::oversized("1 MiB of text and arguments"))
        } else if self.opaque_bytes > MAX_BYTES {
            Err(Fault::oversized("1 MiB of reasoning"))
        } else if self.calls.len() > MAX_CALLS {
            Err(Fault::oversized("128 tool calls"))
        } else {
            Ok(())
        }
    }

    pub fn has_undelivered_text(&self) -> bool {
        self.delivered < self.text.len() || self.reasoning.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub fn add_reasoning(&mut self, text: &str) {
        self.reasoning.iter_mut().for_each(|reasoning| reasoning.push_str(text));
    }

    pub fn deliver_text(&mut self, on_text: OnText<'_>) {
        if let Some(reasoning) = self.reasoning.as_mut().filter(|it| !it.is_empty()) {
            on_text(TextKind::Reasoning, &mem::take(reasoning));
        }
        if self.delivered < self.text.len() {
            on_text(TextKind::Answer, &self.text[self.delivered..]);
            self.delivered = self.text.len();
        }
    }

    /// Takes back the text from `start` on, which has turned out not to be part of the reply.
    pub fn retract_text(&mut self, start: usize) {
        self.retracted += self.text.get(start..self.delivered).unwrap_or_default();
        self.delivered = self.delivered.min(start);
        self.text.truncate(start);
    }

    /// Removes the first `bytes` of the text, which have turned out to be reasoning.
    pub fn discard_start(&mut self, bytes: usize) {
        self.text.drain(..bytes);
        self.opaque_bytes += bytes;
        self.delivered = self.delivered.saturating_sub(bytes);
    }

    /// Makes `text` the reply's text. What was delivered of it before a retraction is not repeated.
    pub fn reinstate_text(&mut self, text: String) {
        self.delivered = if text.starts_with(&self.retracted) { self.retracted.len() } else { 0 };
        self.text = text;
    }

    /// Corrects a server that reports a normal end for a reply that it cut short, as llama.cpp,
    /// vLLM and some proxies do.
    pub fn detect_cut(&mut self, output_limit: Option<i64>, window: i64) -> Result<(), Fault> {
        if self.stop != Some(Stop::Finished) {
            return Ok(());
        }
        let Usage { input_tokens, output_tokens, reasoning_tokens, .. } = self.usage;
        // Servers differ on whether reasoning counts. One that passes the limit has ignored it.
        let counts = [output_tokens, output_tokens - reasoning_tokens];
        let breaks_off = |call: &ToolCall| {
            let parsed = serde_json::from_str::<IgnoredAny>(&call.arguments);
            !call.arguments.trim().is_empty() && parsed.is_err_and(|error| error.is_eof())
        };
        if output_limit.is_some_and(|limit| counts.contains(&limit)) {
            self.stop = Some(Stop::OutputLimit);
        } else if output_tokens > 0 && input_tokens + output_tokens == window {
            self.stop = Some(Stop::Overflow);
        } else if self.calls.len() > 1 && self.calls.last().is_some_and(breaks_off) {
            // On its own such a call runs nothing, and the model is told what is wrong with it.
            return Err(Fault::passing("the reply breaks off within its last tool call"));
        }
        Ok(())
    }

    /// What the attempt consumed, complete or not. Budgets rest on it, so gaps are estimated.
    pub fn consumed(&self, prompt: &Prompt<'_>) -> Usage {
        let mut usage = self.usage;
        let was_read = self.is_under_way || self.first_token.is_some() || self.stop.is_some();
        if usage.input_tokens == 0 && was_read {
            usage.input_tokens = prompt.size().likely_tokens as i64;
        }
        if usage.output_tokens == 0 || self.stop.is_none() {
            let size = Size::of_reply(&self.text, &self.calls) + Size::of(&self.refusal);
            let seen = size.likely_tokens as i64 + self.opaque_bytes as i64 / 4;
            usage.output_tokens = usage.output_tokens.max(seen);
        }
        usage
    }

    /// The message, if the reply is whole and has something in it.
    pub fn finish(
        &mut self,
        received: Result<(), Fault>,
        prompt: &Prompt<'_>,
        quirks: Quirks,
    ) -> Result<Message, Fault> {
        if let Err(mut fault) = received {
            // The registry checks the call too, and tells the model what is wrong with it.
            let Some(call) = fault.refused_call.take() else { return Err(fault) };
            self.calls = vec![*call];
            self.stop = Some(Stop::Finished);
        }
        let ending = |kind, cause| Err(Fault::ending(kind, cause));
        match self.stop {
            _ if !self.refusal.is_empty() => {
                return ending(FailureKind::Refused, &*format!("it refused: {}", self.refusal));
            }
            Some(Stop::Refused) => return ending(FailureKind::Refused, "it refused to answer"),
            Some(Stop::OutputLimit) => {
                return ending(FailureKind::OutputLimit, "the reply reached the output limit");
            }
            Some(Stop::Overflow) => {
                return ending(FailureKind::Overflow, "the reply ran out of context window");
            }
            Some(Stop::Paused) => return Err(Fault::lasting("the server keeps pausing its reply")),
            None => return Err(Fault::passing("the stream ended before the reply was complete")),
            Some(Stop::Finished) if self.calls.is_empty() && self.text.trim().is_empty() => {
                // After a tool's result, a model may think that all has been said. The same prompt
                // would bring the same silence, and a failure would hide that the work was done.
                if prompt.messages.last().is_none_or(|last| last.role != Role::Tool) {
                    return Err(Fault::passing("the reply is empty"));
                } else if !quirks.has(Quirk::AskForAnswer) {
                    let next = Next::Repair(&[Quirk::AskForAnswer]);
                    return Err(Fault::new(next, "the reply to a tool's result is empty"));
                }
                self.text.clear();
            }
            Some(Stop::Finished) => {}
        }
        calls::complete(&mut self.calls, prompt);
        Ok(Message {
            role: Role::Assistant.into(),
            text: mem::take(&mut self.text),
            tool_calls: mem::take(&mut self.calls),
            provider_data: self.provider_data.take(),
            ..Default::default()
        })
    }
}
