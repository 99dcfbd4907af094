//! An inverted index, and BM25 over it.

use std::collections::HashMap;

use crate::terms::{Term, terms};

/// How soon repeats of a term stop adding to a score.
const K1: f32 = 1.2;
/// How much a long text is marked down.
const B: f32 = 0.5;
/// What one Chinese character counts for, beside a word.
const FRAGMENT: f32 = 0.4;

/// The words of some texts, which are numbered from zero as they are added.
#[derive(Default)]
pub struct Lexicon {
    /// For each term, the texts that have it, in order.
    postings: HashMap<u64, Vec<Posting>>,
    lengths: Vec<u32>,
    total_length: u64,
}

struct Posting {
    item: u32,
    repeats: u16,
    /// Whether only the text's label has the term.
    in_label: bool,
}

impl Lexicon {
    /// Adds the next text.
    pub fn add(&mut self, text: &str) {
        self.add_labelled(text, "");
    }

    /// Adds the next text with a label, such as its date, whose words score as the text's do.
    pub fn add_labelled(&mut self, text: &str, label: &str) {
        let tagged = |text, in_label| terms(text).into_iter().map(move |term| (term, in_label));
        let mut terms: Vec<_> = tagged(text, false).chain(tagged(label, true)).collect();
        terms.sort_unstable();
        let item = self.lengths.len() as u32;
        for same in terms.chunk_by(|a, b| a.0 == b.0) {
            let ((term, in_label), repeats) = (same[0], same.len().try_into().unwrap_or(u16::MAX));
            self.postings.entry(term.hash).or_default().push(Posting { item, repeats, in_label });
        }
        self.lengths.push(terms.len() as u32);
        self.total_length += terms.len() as u64;
    }

    /// Whether text number `item` shares a whole word with the query, other than the words that
    /// most texts have. Of its label it must share two: "25" or "may" alone is seldom a date.
    pub fn mentions(&self, item: usize, query: &Query) -> bool {
        // Among a handful of texts, frequency says nothing.
        let common = (self.lengths.len() / 3).max(8);
        let (mut is_uncommon, mut in_label) = (false, 0);
        for term in query.terms.iter().filter(|term| !term.fragment) {
            let postings = self.postings(term);
            let Ok(at) = postings.binary_search_by_key(&item, |it| it.item as usize) else {
                continue;
            };
            if postings[at].in_label {
                in_label += 1;
                is_uncommon |= postings.len() <= common;
            } else if postings.len() <= common {
                return true;
            }
        }
        is_uncommon && in_label > 1
    }

    /// Whether text number `item` has every word of the query.
    pub fn covers(&self, item: usize, query: &Query) -> bool {
        let has = |term| {
            let postings = self.postings(term);
            postings
                .binary_search_by_key(&item, |it| it.item as usize)
                .is_ok_and(|at| !postings[at].in_label)
        };
        query.words() > 0 && query.terms.iter().filter(|term| !term.fragment).all(has)
    }

    fn postings(&self, term: &Term) -> &[Posting] {
        self.postings.get(&term.hash).map_or(&[], Vec::as_slice)
    }
}

/// The distinct terms of a query.
pub struct Query {
    terms: Vec<Term>,
}

impl Query {
    /// Splits `text` into terms.
    pub fn new(text: &str) -> Self {
        let mut terms = terms(text);
        terms.sort_unstable();
        terms.dedup();
        Self { terms }
    }

    /// How many words, or pairs of characters, say what it is about.
    pub fn words(&self) -> usize {
        self.terms.iter().filter(|term| !term.fragment).count()
    }

    /// The share of the shorter query's terms that the other has too.
    pub fn overlap(&self, other: &Self) -> f32 {
        let shared =
            self.terms.iter().filter(|term| other.terms.binary_search(term).is_ok()).count();
        shared as f32 / self.terms.len().min(other.terms.len()).max(1) as f32
    }

    /// Whether every term of `name` is in this query.
    pub fn names(&self, name: &Self) -> bool {
        let has = |term| self.terms.binary_search(term).is_ok();
        !name.terms.is_empty() && name.terms.iter().all(has)
    }
}

/// The score of every text of `lexicons`, taken in order as one collection. A text that shares no
/// term with the query scores zero.
pub fn bm25(lexicons: &[&Lexicon], query: &Query) -> Vec<f32> {
    let count: usize = lexicons.iter().map(|lexicon| lexicon.lengths.len()).sum();
    let total_length: u64 = lexicons.iter().map(|lexicon| lexicon.total_length).sum();
    let mean_length = total_length as f32 / count as f32;
    let mut scores = vec![0.0; count];
    for term in &query.terms {
        let holders: usize = lexicons.iter().map(|lexicon| lexicon.postings(term).len()).sum();
        let rarity = (((count - holders) as f32 + 0.5) / (holders as f32 + 0.5)).ln_1p();
        let weight = if term.fragment { rarity * FRAGMENT } else { rarity };
        let mut offset = 0;
        for lexicon in lexicons {
            for posting in lexicon.postings(term) {
                let (item, repeats) = (posting.item as usize, f32::from(posting.repeats));
                let damping = K1 * (1.0 - B + B * lexicon.lengths[item] as f32 / mean_length);
                scores[offset + item] += weight * repeats * (K1 + 1.0) / (repeats + damping);
            }
            offset += lexicon.lengths.len();
        }
    }
    scores
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lexicon(texts: &[&str]) -> Lexicon {
        let mut lexicon = Lexicon::default();
        texts.iter().for_each(|text| lexicon.add(text));
        lexicon
    }

    const TEXTS: [&str; 4] = ["red apples", "red cars", "a bicycle", "张三喜欢下午开会"];

    #[test]
    fn a_rare_word_counts_for_more_than_a_common_one() {
        let scores = bm25(&[&lexicon(&TEXTS)], &Query::new("the red bicycles"));
        assert!(scores[2] > scores[0] && scores[0] > 0.0);
        assert_eq!(scores[3], 0.0);
    }

    #[test]
    fn several_lexicons_score_as_one() {
        let query = Query::new("red 张三");
        let parts = [&lexicon(&TEXTS[..1]), &lexicon(&[]), &lexicon(&TEXTS[1..])];
        assert_eq!(bm25(&parts, &query), bm25(&[&lexicon(&TEXTS)], &query));
    }

    #[test]
    fn one_word_of_a_label_scores_but_is_no_mention() {
        let mut lexicon = Lexicon::default();
        lexicon.add_labelled("Room 25 is free", "25 May 2024");
        lexicon.add_labelled("Ann likes tea", "25 May 2024");
        let mentions = |text| [0, 1].map(|item| lexicon.mentions(item, &Query::new(text)));
        assert_eq!(mentions("What is 25 * 4?"), [true, false]);
        assert_eq!(mentions("May I go?"), [false, false]);
        assert!(mentions("What did I say on 25 May?")[1]);
        assert!(bm25(&[&lexicon], &Query::new("in May"))[1] > 0.0);
    }

    #[test]
    fn a_text_covers_a_query_only_with_all_of_its_words() {
        let covers = |text| lexicon(&TEXTS).covers(0, &Query::new(text));
        assert_eq!(["Is it a red apple?", "red cars", "Is it?"].map(covers), [true, false, false]);
    }

    #[test]
    fn one_shared_character_is_no_mention() {
        let lexicon = lexicon(&TEXTS);
        assert!(lexicon.mentions(3, &Query::new("张三在哪")));
        assert!(!lexicon.mentions(3, &Query::new("明天下雨")));
    }
}
