//! The first two bytes with which a pattern's matches can begin.
//!
//! A stream is filtered a few bytes at a time, and to start an automaton costs more than to walk
//! those. This table rules nearly every position out without one.

use regex_automata::Anchored;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::util::start;

use crate::matcher::NEVER_FAILS;

/// One byte for each kind that a pattern can tell apart behind it, by whether it is part of a word.
const BEHIND: [&[Option<u8>]; 2] = [&[None, Some(b' '), Some(b'\n'), Some(b'\r')], &[Some(b'a')]];

/// By whether a word goes before, and by the first byte: a bit for each byte that may follow.
pub(crate) struct Openings(Box<[[[u64; 4]; 256]; 2]>);

impl Openings {
    pub fn of(dfa: &DFA) -> Self {
        // Without clearing, the id of a state stays valid.
        let unbounded = DFA::config().cache_capacity(usize::MAX);
        let dfa = DFA::builder().configure(unbounded).build_from_nfa(dfa.get_nfa().clone());
        let dfa = dfa.expect("the pattern has compiled before");
        let (mut cache, mut table) = (dfa.create_cache(), Box::new([[[0; 4]; 256]; 2]));
        for (rows, behind) in table.iter_mut().zip(BEHIND) {
            for &behind in behind {
                let config = start::Config::new().anchored(Anchored::Yes).look_behind(behind);
                let start = dfa.start_state(&mut cache, &config).expect(NEVER_FAILS);
                for (first, row) in (0..=u8::MAX).zip(rows.iter_mut()) {
                    let state = dfa.next_state(&mut cache, start, first).expect(NEVER_FAILS);
                    if state.is_dead() {
                        continue;
                    }
                    for second in 0..=u8::MAX {
                        let next = dfa.next_state(&mut cache, state, second).expect(NEVER_FAILS);
                        row[usize::from(second / 64)] |=
                            u64::from(!next.is_dead()) << (second % 64);
                    }
                    // A pattern such as `x$` goes on only to the text's end, which no byte stands for.
                    if *row == [0; 4] {
                        row[0] = 1;
                    }
                }
            }
        }
        Self(table)
    }

    /// Whether a match may begin at `at`, however the text goes on.
    #[inline]
    pub fn admit(&self, text: &[u8], at: usize) -> bool {
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        let follows_word = at > 0 && is_word(text[at - 1]);
        let row = &self.0[usize::from(follows_word)][usize::from(text[at])];
        match text.get(at + 1) {
            Some(second) => row[usize::from(second / 64)] >> (second % 64) & 1 == 1,
            None => *row != [0; 4],
        }
    }
}
