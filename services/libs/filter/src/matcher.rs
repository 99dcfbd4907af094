//! Runs patterns as lazy DFAs. Unlike a regex, an automaton can also say whether a text ends in
//! what could become a match, which is what a stream has to hold back.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::OnceLock;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::hybrid::regex::{self, Regex};
use regex_automata::nfa::thompson;
use regex_automata::util::pool::Pool;
use regex_automata::{Anchored, Input, MatchKind, PatternSet};

use crate::fold::fold;
use crate::openings::Openings;

pub(crate) const NEVER_FAILS: &str =
    "a lazy DFA with no quit bytes and no limit on cache clears cannot fail";
const MAX_NFA_BYTES: usize = 1 << 20;
/// How far past a match a policy's pattern may look for a longer one. Without a bound, finding
/// all matches of a pattern such as `.*x|a` takes quadratic time.
const CUSTOM_LOOKAHEAD: usize = 256;

type Caches<T> = Pool<T, Box<dyn Fn() -> T + Send + Sync>>;

/// What a checksum makes of the text that a pattern matched.
pub(crate) enum Check {
    /// This part of it is a real match. The search goes on after it.
    Accept(Range<usize>),
    /// It is none. The search goes on after this many bytes.
    Reject(usize),
}

/// Text that the pattern consumed.
pub(crate) struct Candidate {
    pub consumed: Range<usize>,
    /// The real match within it, if there is one.
    pub found: Option<Range<usize>>,
}

pub(crate) struct Matcher {
    pattern: String,
    regex: Regex,
    caches: Caches<regex::Cache>,
    /// Made for the first stream that needs it.
    openings: OnceLock<Openings>,
    builtin: bool,
    check: Option<fn(&str) -> Check>,
}

impl Matcher {
    /// In `pattern`, `<START>` stands for the beginning of a word and `\s+` for white space, in
    /// plain text or in JSON.
    ///
    /// Its look-ahead has no limit. So that finding all matches stays linear, no branch may stay
    /// undecided across any number of other matches.
    pub fn builtin(pattern: &str, check: Option<fn(&str) -> Check>) -> Self {
        let pattern =
            pattern.replace("<START>", r"(?:\\[nrt]|\b)").replace(r"\s+", r"(?:\s|\\[nrt])+");
        let matcher = Self::compile(adapt(&pattern)).expect("built-in patterns are valid");
        Self { builtin: true, check, ..matcher }
    }

    pub fn custom(pattern: &str) -> Result<Self, String> {
        // Parsed as written first, so that a syntax error points into the author's own text.
        regex_automata::util::syntax::parse(pattern).map_err(|error| error.to_string())?;
        Self::compile(adapt(pattern))
    }

    fn compile(pattern: String) -> Result<Self, String> {
        let regex = Regex::builder()
            .thompson(thompson::Config::new().nfa_size_limit(Some(MAX_NFA_BYTES)))
            .build(&pattern)
            .map_err(|_| r"it is too large, or has a word boundary other than \b; simplify it")?;
        if regex.forward().get_nfa().has_empty() {
            return Err("it matches empty text; make it require at least one character".into());
        }
        let (forward, reverse) = (regex.forward().clone(), regex.reverse().clone());
        let twin = Regex::builder().build_from_dfas(forward, reverse);
        let caches: Caches<_> = Pool::new(Box::new(move || twin.create_cache()));
        Ok(Self { pattern, regex, caches, openings: OnceLock::new(), builtin: false, check: None })
    }

    /// The candidates from `from` on, in order. Earlier text only decides word boundaries.
    pub fn candidates(&self, text: &str, mut from: usize) -> impl Iterator<Item = Candidate> {
        let mut cache = self.caches.get();
        std::iter::from_fn(move || {
            let span = self.find(&mut cache, text, from)?;
            let after_escape = self.builtin && text[span.start..].starts_with('\\');
            let start = span.start + if after_escape { r"\n".len() } else { 0 };
            let matched = &text[start..span.end];
            let check = self.check.map_or(Check::Accept(0..matched.len()), |check| check(matched));
            let (length, found) = match check {
                Check::Accept(part) => (part.end, Some(start + part.start..start + part.end)),
                Check::Reject(length) => (length, None),
            };
            from = start + length;
            Some(Candidate { consumed: span.start..from, found })
        })
    }

    fn find(&self, cache: &mut regex::Cache, text: &str, from: usize) -> Option<Range<usize>> {
        let (forward, backward) = cache.as_parts_mut();
        let end = self.walk(forward, &Input::new(text).range(from..), None).match_end?;
        let before = Input::new(text).range(from..end).anchored(Anchored::Yes);
        let start = self.regex.reverse().try_search_rev(backward, &before).expect(NEVER_FAILS)?;
        Some(start.offset()..end)
    }

    /// An offset in `starts` before which no match begins, however the text goes on.
    pub fn first_possible(&self, text: &str, starts: Range<usize>) -> usize {
        let openings = self.openings.get_or_init(|| Openings::of(self.regex.forward()));
        starts.clone().find(|&at| openings.admit(text.as_bytes(), at)).unwrap_or(starts.end)
    }

    /// The first offset in `starts` from which more text could make or change a match.
    pub fn first_open(&self, text: &str, mut starts: Range<usize>) -> Option<usize> {
        let (mut cache, mut dead_ends) = (self.caches.get(), DeadEnds::default());
        starts.find(|&start| {
            let input = Input::new(text).range(start..).anchored(Anchored::Yes);
            text.is_char_boundary(start)
                && self.walk(cache.as_parts_mut().0, &input, Some(&mut dead_ends)).open
        })
    }

    #[inline(always)]
    fn walk(&self, cache: &mut Cache, input: &Input, mut dead_ends: Option<&mut DeadEnds>) -> Walk {
        let dfa = self.regex.forward();
        let mut state = dfa.start_state_forward(cache, input).expect(NEVER_FAILS);
        let (mut match_end, mut give_up_at) = (None, usize::MAX);
        for (at, &byte) in (input.start()..).zip(&input.haystack()[input.start()..]) {
            state = dfa.next_state(cache, state, byte).expect(NEVER_FAILS);
            if state.is_match() {
                // A DFA reports a match one byte after its end.
                match_end = Some(at);
                give_up_at = if self.builtin { usize::MAX } else { at + CUSTOM_LOOKAHEAD };
            } else if state.is_dead() || at > give_up_at {
                return Walk { match_end, open: false };
            }
            if let Some(dead_ends) = &mut dead_ends
                && at.is_multiple_of(DeadEnds::STRIDE)
                && at >= input.start() + DeadEnds::STRIDE
                && dead_ends.visit(at, Place { state, give_up_at, generation: cache.clear_count() })
            {
                return Walk { match_end, open: false };
            }
        }
        if dfa.next_eoi_state(cache, state).expect(NEVER_FAILS).is_match() {
            match_end = Some(input.end());
        }
        Walk { match_end, open: true }
    }
}

struct Walk {
    match_end: Option<usize>,
    /// Whether the text ended before the automaton had decided.
    open: bool,
}

/// Where earlier walks over a text have been, all of which were decided before its end. A walk
/// that joins one shares its fate. Without this, each `sk-` in `sk-sk-sk-…` would be followed to
/// the end of the word, in quadratic time.
#[derive(Default)]
struct DeadEnds(HashMap<usize, Vec<Place>>);

/// All that decides how a walk goes on from an offset.
#[derive(PartialEq)]
struct Place {
    state: LazyStateID,
    give_up_at: usize,
    /// The ids of states are reused when their cache is cleared.
    generation: usize,
}

impl DeadEnds {
    /// Walks are compared at every so many bytes.
    const STRIDE: usize = 16;
    /// The first to pass an offset have come furthest, so they are the ones worth keeping.
    const KEPT: usize = 8;

    /// Whether a walk has been here before.
    fn visit(&mut self, at: usize, place: Place) -> bool {
        let known = self.0.entry(at).or_default();
        known.retain(|earlier| earlier.generation == place.generation);
        let joins = known.contains(&place);
        if !joins && known.len() < Self::KEPT {
            known.push(place);
        }
        joins
    }
}

/// Tells in one pass which of several matchers have any candidate. Most texts have none.
pub(crate) struct Screen {
    dfa: DFA,
    caches: Caches<Cache>,
}

impl Screen {
    pub fn new<'a>(matchers: impl Iterator<Item = &'a Matcher>) -> Self {
        let patterns: Vec<_> = matchers.map(|matcher| &matcher.pattern).collect();
        let dfa = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).skip_cache_capacity_check(true))
            .build_many(&patterns)
            .expect("each pattern compiled on its own");
        let twin = dfa.clone();
        Self { dfa, caches: Pool::new(Box::new(move || twin.create_cache())) }
    }

    /// The positions of those matchers, in the order in which `new` got them.
    pub fn suspects(&self, text: &str) -> Vec<usize> {
        let mut set = PatternSet::new(self.dfa.pattern_len());
        self.dfa
            .try_which_overlapping_matches(&mut self.caches.get(), &Input::new(text), &mut set)
            .expect(NEVER_FAILS);
        set.iter().map(|pattern| pattern.as_usize()).collect()
    }
}

/// Folds a pattern as texts are folded, and makes `\b` the boundary of an ASCII word: Chinese has
/// no spaces, so `号码13800138000` must have a boundary before its digits.
fn adapt(pattern: &str) -> String {
    let mut adapted = String::with_capacity(pattern.len());
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match (character, fold(character)) {
            ('\\', _) => match characters.next() {
                Some('b') => adapted.push_str(r"(?-u:\b)"),
                escaped => adapted.extend(['\\'].into_iter().chain(escaped)),
            },
            (_, Some(folded)) if folded != character => {
                let _ = write!(adapted, r"\x{{{:x}}}", u32::from(folded));
            }
            (_, folded) => adapted.extend(folded),
        }
    }
    adapted
}
