//! Decides what gives way when a context is over its budget: old tool results, then old turns.
//!
//! It frees far more than is needed at once, because each compaction costs the provider's prompt
//! cache. A cut never falls on a tool result, so a call and its results stay or go together.
//!
//! Old turns make way even if their summary fails. They then form a backlog, which each later turn
//! tries to summarise.

use std::ops::Range;

use reins_proto::v1::{ModelTask, Role, SummaryWritten};

use super::layout::Layout;
use super::summary;
use super::thread::Thread;
use super::tokens::Counter::Exact;

/// The most tokens and bytes of a summary. It travels in the reference, which has 64 KiB.
const SUMMARY_TOKENS: usize = 2000;
const SUMMARY_BYTES: usize = 16 << 10;
/// After this many refusals, the messages in question stop holding up those behind them.
const MAX_REFUSALS: u32 = 3;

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
            false => thread.tokens(Exact, position, &thread.shrunk(position, layout)),
        };
        let opens_step = |position: &usize| thread.at(*position).role() != Role::Tool;

        // The model has not read the newest results yet, so they are cut only if they must be.
        let newest = (thread.base..end).rfind(opens_step).unwrap_or(thread.base);
        let newest = if newest == thread.base { newest } else { newest.max(before.resume()) };
        let newest_cost = |layout: &Layout| (newest..end).map(|at| cost(at, layout)).sum::<usize>();
        if newest_cost(&after) > spare {
            let mut bytes = (newest..end).map(|at| thread.at(at).text.len()).fold(1, usize::max);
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
            after.head = cut.0 as u64;
            after.skipped = (cut.1 - cut.0 - 1) as u64;
        }
        Self { before: before.clone(), after, summary_tokens }
    }

    /// Gives up the plan, since the context fits as it is.
    pub(super) fn keep_layout(&mut self) {
        self.after = self.before.clone();
    }

    /// The positions that the next summary is to cover, if one is worth having: the oldest that no
    /// summary covers, up to about `limit` tokens.
    pub(super) fn to_summarize(&self, thread: &Thread, limit: usize) -> Option<Range<usize>> {
        let Self { before, after, .. } = self;
        let is_needed = after.hidden() > before.hidden() || before.waiting() > 0;
        if !is_needed || self.summary_tokens < 32 {
            return None;
        }
        let start = match before.backlog {
            Some(start) => start as usize,
            None if before.hidden() == 0 => 0,
            None => before.resume(),
        };
        let mut tokens = 0;
        let overflows = |position: &usize| {
            tokens += Exact.message(&thread.shrunk(*position, after));
            tokens > limit
        };
        let end = (start + 1..after.resume()).find(overflows).unwrap_or(after.resume());
        Some(start..end)
    }

    /// A prompt of at most `limit` tokens that asks for the summary of `part`, in a reply that stays
    /// well within `reply_limit`.
    pub(super) fn summary_task(
        &self,
        thread: &Thread,
        part: Range<usize>,
        limit: usize,
        reply_limit: usize,
    ) -> ModelTask {
        // A part that begins within a turn makes sense only with that turn's request.
        let request = Some(self.before.head as usize).filter(|&head| head < part.start);
        let messages: Vec<_> = request.into_iter().chain(part).map(|at| thread.at(at)).collect();
        summary::task(
            &self.before.summary,
            &messages,
            self.summary_tokens.min(reply_limit / 2),
            limit,
        )
    }

    /// Whether a summary is longer than its room.
    pub(super) fn would_cut(&self, summary: &str) -> bool {
        summary.len() > SUMMARY_BYTES || Exact.text(summary.trim()) > self.summary_tokens
    }

    /// The new layout, given what came of the summary of a part, if one was asked for.
    pub(super) fn apply(self, outcome: Option<(Range<usize>, SummaryWritten)>) -> Layout {
        let Self { before, mut after, summary_tokens } = self;
        after.backlog = None;
        if let Some((part, written)) = outcome {
            let mut dropped =
                (before.hidden() - before.waiting()).saturating_sub(before.summarized);
            let mut done_until = part.start;
            if !written.text.trim().is_empty() {
                after.summary = written.text.trim().replace("</summary", r"<\/summary");
                done_until = part.end;
            } else if written.declined && before.refusals + 1 >= MAX_REFUSALS {
                dropped += part.clone().filter(|&at| at as u64 != after.head).count() as u64;
                done_until = part.end;
            }
            let is_stuck = done_until == part.start;
            after.refusals =
                if is_stuck { before.refusals + u32::from(written.declined) } else { 0 };
            after.backlog = (done_until < after.resume()).then_some(done_until as u64);
            after.summarized = (after.hidden() - after.waiting()).saturating_sub(dropped);
        }
        let summary = crate::text::clip(&after.summary, SUMMARY_BYTES);
        after.summary = Exact.clip(summary, summary_tokens).to_owned();
        after
    }
}
