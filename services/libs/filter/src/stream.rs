//! Filters a text that arrives in pieces, holding back only what could begin a match.

use std::ops::Range;
use std::sync::Arc;

use reins_proto::v1::FilterAction;

use crate::filter::{Rule, redact};
use crate::fold::{Folded, without_open_escape};
use crate::matcher::Matcher;

/// Held text is scanned anew with each piece. Beyond this size it waits until it has grown by
/// an eighth, which keeps the total work linear.
const EAGER_BYTES: usize = 512;

/// However a text is cut into pieces, what comes out adds up to what
/// [`Filter::scan`](crate::Filter::scan) makes of the whole. A blocked text differs: the part
/// before the match has already passed, a marker follows, and then nothing.
pub struct Stream {
    rules: Vec<(Rule, Arc<Matcher>)>,
    /// One byte that stands for the emitted text at word boundaries, and then the held text.
    buffer: String,
    emitted: usize,
    scan_at: usize,
    blocked: bool,
}

impl Stream {
    pub(crate) fn new(rules: Vec<(Rule, Arc<Matcher>)>) -> Self {
        Self { rules, buffer: String::new(), emitted: 0, scan_at: 0, blocked: false }
    }

    /// Takes the next piece, and returns the text that is now safe to pass on.
    pub fn push(&mut self, piece: &str) -> String {
        if self.blocked {
            return String::new();
        }
        self.buffer.push_str(piece);
        if self.buffer.len() < self.scan_at { String::new() } else { self.emit(false) }
    }

    /// Ends the text, and returns the rest of it.
    pub fn finish(mut self) -> String {
        if self.blocked { String::new() } else { self.emit(true) }
    }

    fn emit(&mut self, ended: bool) -> String {
        let original = if ended { &self.buffer } else { without_open_escape(&self.buffer) };
        let folded = Folded::new(original);
        let text = &*folded.text;
        let possible = |end, (_, matcher): &(Rule, Arc<Matcher>)| {
            matcher.first_possible(text, self.emitted..end)
        };
        let from = self.rules.iter().fold(text.len(), possible);
        // Most pieces have nothing that a match could begin with, unless it is their last byte.
        let (cut, mut spans) = match text.len() - from {
            0 | 1 if !ended => (from, Vec::new()),
            _ => decided(&self.rules, text, from, ended),
        };

        let blocks = spans.iter().filter(|(_, rule)| rule.action == FilterAction::Block);
        if let Some((block, rule)) = blocks.min_by_key(|(span, _)| span.start).cloned() {
            self.blocked = true;
            spans.retain(|(span, _)| span.start < block.start);
            let before = self.emitted..folded.start(block.start);
            return redact(original, &folded, before, spans) + &rule.marker();
        }

        let end = folded.start(cut);
        let output = redact(original, &folded, self.emitted..end, spans);
        // A plain stand-in, because the character itself could join with what follows it.
        let context = text[..cut].chars().next_back().map_or("", |last| match last {
            '\n' => "\n",
            '\r' => "\r",
            '_' | '0'..='9' | 'a'..='z' | 'A'..='Z' => "a",
            _ => " ",
        });
        self.buffer.replace_range(..end, context);
        self.emitted = context.len();
        let held = self.buffer.len();
        self.scan_at = if held > EAGER_BYTES { held + held / 8 } else { 0 };
        output
    }
}

/// How far the text is decided, and the matches in that part. None begins before `from`.
fn decided<'a>(
    rules: &'a [(Rule, Arc<Matcher>)],
    text: &str,
    from: usize,
    ended: bool,
) -> (usize, Vec<(Range<usize>, &'a Rule)>) {
    let mut cut = text.len();
    if !ended {
        for (_, matcher) in rules {
            cut = matcher.first_open(text, from..cut).unwrap_or(cut);
        }
    }
    if cut == from {
        return (cut, Vec::new());
    }
    let mut candidates = Vec::new();
    for (rule, matcher) in rules {
        let decided = matcher.candidates(text, from).take_while(|it| it.consumed.start < cut);
        candidates.extend(decided.map(|candidate| (candidate, rule)));
    }
    // A match that reaches past the cut may yet merge with another, so it stays whole.
    candidates.sort_by_key(|(candidate, _)| candidate.consumed.start);
    for (candidate, _) in candidates.iter().rev() {
        if candidate.consumed.end > cut {
            cut = cut.min(candidate.consumed.start);
        }
    }
    candidates.retain(|(candidate, _)| candidate.consumed.start < cut);
    (cut, candidates.into_iter().filter_map(|(each, rule)| Some((each.found?, rule))).collect())
}
