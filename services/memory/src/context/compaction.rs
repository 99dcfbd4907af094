//! Decides what gives way when a context is over its budget: old tool results, then old turns.
//!
//! It frees far more than is needed at once, because each compaction costs the provider's prompt
//! cache. A cut never falls on a tool result, so a call and its results stay or go together.

use reins_proto::v1::{ModelTask, Role};

use super::layout::{Layout, Thread};
use super::summary;
use super::tokens::Counter::Exact;

/// The most tokens and bytes of a summary. It travels in the reference, which has 64 KiB.
const SUMMARY_TOKENS: usize = 2000;
const SUMMARY_BYTES: usize = 16 << 10;

pub(super) struct Compaction {
    before: Layout,
    after: Layout,
    summary_tokens: usize,
}

impl Compaction {
    /// `room` is the tokens for all but the request itself, and recall takes `note` of them.
    pub(super) fn plan(thread: &Thread, before: &Layout, room: usize, note: usize) -> Self {
        let summary_tokens = (room / 8).min(SUMMARY_TOKENS);
        let spare = room - note - summary_tokens;
        let end = thread.end();
        let mut after = Layout { compacted_at: end as u64, newest_bytes: None, ..before.clone() };
        let cost = |position: usize, layout: &Layout| match position == thread.base {
            true => 0,
            false => Exact.message(&thread.shrunk(position, layout)),
        };
        let opens_step = |position: &usize| thread.at(*position).role() != Role::Tool;

        // The model has not read the newest results yet, so they are cut only if they must be.
        let newest = (thread.base..end).rfind(opens_step).unwrap_or(thread.base);
        let newest = if newest == thread.base { newest } else { newest.max(before.resume()) };
        let newest_cost = |layout: &Layout| (newest..end).map(|at| cost(at, layout)).sum::<usize>();
        if newest_cost(&after) > spare {
            let mut bytes = (newest..end).map(|at| thread.at(at).text.len()).max().unwrap_or(0);
            while bytes > 0 && newest_cost(&after) > spare / 2 {
                bytes = (bytes * 3 / 4).min(spare * 8);
                after.newest_bytes = Some(bytes as u64);
            }
        }
        let newest_cost = newest_cost(&after);

        // Of the other results, the latest stay whole.
        let (mut whole_from, mut whole) = (newest, 0);
        while whole_from > before.resume() && before.newest_bytes.is_none() {
            whole += cost(whole_from - 1, before);
            if whole > room / 8 {
                break;
            }
            whole_from -= 1;
        }
        if after.newest_bytes.is_some() {
            whole_from = newest;
        }
        after.shrunk_until = before.shrunk_until.max(whole_from as u64);

        let mut rest: usize = thread.positions(before).map(|at| cost(at, &after)).sum();
        let fits = |tokens: usize, share: usize| tokens <= spare.min(newest_cost + share);
        if !fits(rest, room / 3) {
            // Failing all else, only the request stays.
            let mut cut = (thread.base, end);
            let mut head = before.head as usize;
            for position in thread.positions(before) {
                if position <= thread.base && thread.at(position).role() == Role::User {
                    head = position;
                }
                let kept = if position == head { rest } else { rest + cost(head, &after) };
                if opens_step(&position) && fits(kept, room / 4) {
                    cut = (head, position.max(head + 1));
                    break;
                }
                rest -= cost(position, &after);
            }
            (after.head, after.skipped) = (cut.0 as u64, (cut.1 - cut.0 - 1) as u64);
        }
        Self { before: before.clone(), after, summary_tokens }
    }

    /// A prompt of at most `limit` tokens that asks for the summary, if one is worth having.
    pub(super) fn summary_task(&self, thread: &Thread, limit: usize) -> Option<ModelTask> {
        if self.after.hidden() <= self.before.hidden() || self.summary_tokens < 32 {
            return None;
        }
        let leaving = thread.positions(&self.before).take_while(|&at| at < self.after.resume());
        let leaving: Vec<_> = leaving.map(|position| thread.at(position)).collect();
        Some(summary::task(&self.before.summary, &leaving, self.summary_tokens, limit))
    }

    /// The new layout. Without a new `summary`, the old one stays and the rest is left out.
    pub(super) fn apply(self, summary: &str) -> Layout {
        let Self { before, mut after, summary_tokens } = self;
        if !summary.is_empty() {
            after.summary = summary.replace("</summary", r"<\/summary");
            after.summarized += after.hidden().saturating_sub(before.hidden());
        }
        let summary = crate::text::clip(&after.summary, SUMMARY_BYTES);
        after.summary = Exact.clip(summary, summary_tokens).to_owned();
        after
    }
}
