//! Working memory: fits a conversation into a model's window. Nothing here does I/O.
//!
//! Stored messages never change. A [`Layout`] says how they are shown, and only a compaction
//! changes it, so between compactions each context extends the one before.

mod compaction;
mod layout;
mod recalled;
mod summary;
#[cfg(test)]
mod tests;
mod thread;
mod tokens;

use prost::Message as _;
use reins_mesh::error;
use reins_proto::v1::assemble_context_response::Result as Assembled;
use reins_proto::v1::{
    AssembleContextRequest, Context, ContextAssembled, ContextReport, MemoryPolicy, Passage, Role,
};
use tonic::{Code, Status};

use self::compaction::Compaction;
pub use self::layout::{Layout, Reference};
pub use self::recalled::Recalled;
pub use self::thread::Thread;
use self::tokens::Counter;

/// Tokens for the lines that introduce a summary, or say that messages are missing.
const PREFACE: usize = 64;

/// All that a context is assembled from.
pub struct Assembly {
    /// Its messages have moved to `thread`.
    pub request: AssembleContextRequest,
    pub reference: Reference,
    pub thread: Thread,
    /// Set at the start of a turn.
    pub recalled: Option<Recalled>,
    /// The passages of it that found room.
    sources: Vec<Passage>,
}

impl Assembly {
    pub fn new(
        request: AssembleContextRequest,
        reference: Reference,
        thread: Thread,
        recalled: Option<Recalled>,
    ) -> Self {
        Self { request, reference, thread, recalled, sources: Vec::new() }
    }

    /// Whether the context is so far below its budget that nothing needs tokenizing.
    pub fn is_roomy(&self) -> bool {
        let reported = self.reference.layout.reported_tokens as usize;
        let fits_twice = self.upper_bound().max(reported) + PREFACE <= self.limit() / 2;
        fits_twice && !self.request.overflowed && !self.retries_summary()
    }

    /// Whether a turn begins while messages wait for a summary.
    fn retries_summary(&self) -> bool {
        self.recalled.is_some() && self.summarizes() && self.reference.layout.waiting() > 0
    }

    fn summarizes(&self) -> bool {
        self.policy().summarize != Some(false)
    }

    /// The context, or the summary that it needs first. Slow unless [`Self::is_roomy`].
    pub fn assemble(mut self) -> Result<Assembled, Status> {
        let counter = if self.is_roomy() { Counter::Estimate } else { Counter::Exact };
        if self.request.restore {
            return Ok(self.finish(counter, false));
        }
        let request = counter.message(self.thread.request());
        let floor = self.setup(counter) + request + PREFACE;
        if floor > self.budget() {
            return Err(self.too_long(request, floor));
        }
        if counter == Counter::Exact {
            self.calibrate();
        }
        if self.request.overflowed {
            let spare = self.total(counter).saturating_sub(floor);
            if spare == 0 {
                return Err(overflow(format!(
                    "the model refused even the message alone, at about {floor} tokens; shorten \
                     it, and check the Model's context_window"
                )));
            }
            self.reference.ceiling = (floor + spare * 7 / 10) as u64;
        }

        let limit = self.limit().max(floor);
        let room = limit - floor;
        let retries_summary = self.retries_summary();
        if let Some(recalled) = self.recalled.take() {
            self.sources = recalled.write(&mut self.reference, &self.thread, counter, room / 4);
        }
        let fits = self.total(counter) <= limit;
        if fits && !retries_summary {
            return Ok(self.finish(counter, false));
        }
        Ok(self.compact(limit, room, fits))
    }

    /// Makes the context fit `limit`, of which `room` is left beside the request.
    fn compact(mut self, limit: usize, room: usize, fits: bool) -> Assembled {
        let counter = Counter::Exact;
        let mut note = counter.text(&self.reference.note) + counter.text(&self.reference.held);
        if note > room / 2 {
            self.reference.drop_note();
            self.sources.clear();
            note = 0;
        }
        let mut compaction = Compaction::plan(&self.thread, &self.reference.layout, room, note);
        let summary = self.request.summary.take();
        let has_failed = summary.as_ref().is_some_and(|summary| summary.text.trim().is_empty());
        if has_failed {
            self.reference.warn("old messages are left out, with no summary so far".into());
        }
        let keeps_layout = has_failed && fits;
        if keeps_layout {
            compaction.keep_layout();
        }
        let part =
            if self.summarizes() { compaction.to_summarize(&self.thread, limit) } else { None };
        if let (Some(part), None) = (&part, &summary) {
            let reply_limit = match self.request.max_output_tokens {
                ..=0 => usize::MAX,
                tokens => tokens as usize,
            };
            let task = compaction.summary_task(&self.thread, part.clone(), limit, reply_limit);
            return Assembled::Summarize(task);
        }
        if summary.as_ref().is_some_and(|summary| compaction.would_cut(&summary.text)) {
            self.reference
                .warn("the summary of old messages was too long, and has lost its end".into());
        }
        self.reference.layout = compaction.apply(part.zip(summary));
        if !keeps_layout {
            recalled::restore_held(&mut self.reference, &self.thread);
        }
        self.finish(counter, !keeps_layout)
    }

    fn policy(&self) -> MemoryPolicy {
        self.request.turn.as_ref().and_then(|turn| turn.policy).unwrap_or_default()
    }

    /// The provider's tokens that a prompt may take.
    fn budget(&self) -> usize {
        let window = self.request.context_window.max(0);
        let reply = match self.request.max_output_tokens {
            ..=0 => (window / 4).min(16_384),
            limit if limit < window => limit,
            _ => window / 2,
        };
        let chosen = self.policy().max_prompt_tokens.filter(|&tokens| tokens > 0);
        (window - reply).min(chosen.unwrap_or(i64::MAX)) as usize
    }

    /// The budget in our own tokens, which the provider may count as more.
    fn limit(&self) -> usize {
        let limit = (self.budget() as f32 / (1.0 + self.reference.layout.excess)) as usize;
        match self.reference.ceiling {
            0 => limit.min(self.budget()),
            ceiling => limit.min(ceiling as usize),
        }
    }

    /// Compares the provider's count for the latest prompt with ours. The correction only ever
    /// adds, since a server that truncates in silence reports too few.
    fn calibrate(&mut self) {
        let layout = &self.reference.layout;
        if layout.reported_tokens > 0 && layout.reported_until >= layout.compacted_at {
            let counted = self.tokens_before(Counter::Exact, layout.reported_until as usize);
            // In a short prompt, the difference is mostly the provider's fixed overhead.
            let excess =
                (layout.reported_tokens as f32 - counted as f32) / counted.max(1000) as f32;
            self.reference.layout.excess = excess.clamp(0.0, 3.0);
        }
    }

    fn setup(&self, counter: Counter) -> usize {
        counter.text(&self.request.instructions) + counter.tools(&self.request.tools)
    }

    fn total(&self, counter: Counter) -> usize {
        self.tokens_before(counter, usize::MAX)
    }

    /// The tokens of the prompt up to the message at the position `until`.
    fn tokens_before(&self, counter: Counter, until: usize) -> usize {
        let messages = self.thread.show(&self.reference).take_while(|(at, _)| *at < until);
        self.setup(counter)
            + messages.map(|(at, it)| self.thread.tokens(counter, at, &it)).sum::<usize>()
    }

    fn upper_bound(&self) -> usize {
        self.total(Counter::Bytes) + self.recalled.as_ref().map_or(0, Recalled::bytes)
    }

    fn too_long(&self, request: usize, floor: usize) -> Status {
        overflow(format!(
            "the message takes {request} tokens and the agent's instructions and tools {}, but a \
             prompt has room for {} in a context window of {}; shorten the message, or use a \
             model with a larger window",
            floor - request,
            self.budget(),
            self.request.context_window,
        ))
    }

    fn finish(mut self, counter: Counter, compacted: bool) -> Assembled {
        let used = match counter {
            Counter::Exact => self.total(counter),
            _ => self.upper_bound().max(self.reference.layout.reported_tokens as usize),
        };
        let allowance = self.limit().saturating_sub(used) as i64;
        let has_knowledge =
            self.request.turn.as_ref().is_some_and(|turn| !turn.knowledge.is_empty());
        let sources = std::mem::take(&mut self.sources);
        let report = ContextReport { compacted, sources, ..self.report(counter) };
        self.reference.layout.untrusted |=
            self.thread.is_untrusted() || self.request.turn.is_some_and(|turn| turn.untrusted);
        let messages = self.thread.show(&self.reference);
        Assembled::Context(Context {
            messages: messages.map(|(_, message)| message.into_owned()).collect(),
            record: Some(ContextAssembled {
                report: Some(report),
                reference: self.reference.encode_to_vec(),
                allowance,
                shrunk_messages: self
                    .reference
                    .layout
                    .shrunk_until
                    .saturating_sub(self.reference.base) as i32,
                obsolete_messages: self.reference.obsolete_messages() as i32,
                untrusted: self.reference.layout.untrusted,
                has_knowledge,
            }),
        })
    }

    fn report(&self, counter: Counter) -> ContextReport {
        let (reference, layout) = (&self.reference, &self.reference.layout);
        let (mut included, mut shrunk, mut said, mut results) = (0, 0, 0, 0);
        for (position, message) in self.thread.show(reference) {
            included += 1;
            if message.role() == Role::Tool {
                shrunk += i32::from(message.text.len() < self.thread.at(position).text.len());
                results += self.thread.tokens(counter, position, &message);
            } else {
                said += self.thread.tokens(counter, position, &message);
            }
        }
        let (note, summary) = (counter.text(&reference.note), counter.text(&layout.summary));
        // The passages come last, and no other text can have their tag.
        let documents =
            reference.note.find("<documents>").map_or(0, |at| counter.text(&reference.note[at..]));
        let tokens = [
            ("instructions", counter.text(&self.request.instructions)),
            ("tools", counter.tools(&self.request.tools)),
            ("memories", note.saturating_sub(documents)),
            ("documents", documents),
            ("summary", summary),
            ("history", said.saturating_sub(note + summary)),
            ("tool_results", results),
        ];
        let scaled = |tokens: usize| (tokens as f32 * (1.0 + layout.excess)) as i64;
        let tokens = tokens.into_iter().filter(|&(_, tokens)| tokens > 0);
        ContextReport {
            tokens: tokens.map(|(part, n)| (part.to_owned(), scaled(n))).collect(),
            budget: self.budget() as i64,
            estimated: counter != Counter::Exact,
            memory_ids: reference.memory_ids.clone(),
            episode_ids: reference.episode_ids.clone(),
            included_messages: included,
            shrunk_results: shrunk,
            summarized_messages: layout.summarized as i32,
            dropped_messages: (layout.hidden() - layout.summarized) as i32,
            warnings: reference.warnings.clone(),
            ..Default::default()
        }
    }
}

fn overflow(message: String) -> Status {
    error::status(Code::OutOfRange, "CONTEXT_OVERFLOW", message)
}
