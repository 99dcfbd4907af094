//! The part of a search that does no I/O. The items of its partitions are numbered as one series.

use std::collections::HashSet;

use reins_proto::time;
use reins_search::{Query, bm25, fuse, top};
use uuid::Uuid;

use super::Partition;
use super::search::Hit;
use super::words::{Item, Words};

/// A line of a dialogue often has its subject in the lines around it. These are the shares of its
/// score that go to the next two lines, and to the two before it.
const FORWARD: [f32; 2] = [0.4, 0.3];
const BACKWARD: [f32; 2] = [0.4, 0.1];
/// How much more a question passes on to its answer.
const QUESTION: f32 = 1.6;
/// The share of a dialogue's best score that goes to each of its lines.
const TOPIC: f32 = 0.6;
/// A dialogue's news is in its first line and its long ones, and seldom in a "Wow, nice!". These are
/// a factor for the first line, and an exponent for a line's relative length.
const OPENING: f32 = 1.2;
const LENGTH: f32 = 0.2;
/// How much more an entry counts if the query names who said it.
const NAMED: f32 = 1.5;

/// A hit whose body has not been read.
pub(super) type Ranked = Hit<()>;

pub(super) struct Ranking<'a> {
    partitions: &'a [(&'a Partition, &'a Words)],
    query: Query,
    items: Vec<&'a Item>,
    /// What each item's score is multiplied by. Zero hides it.
    weights: Vec<f32>,
}

impl<'a> Ranking<'a> {
    /// With an `author`, the entries of others are hidden.
    pub fn new(partitions: &'a [(&Partition, &Words)], text: &str, author: Option<&str>) -> Self {
        let (query, now, mut weights) = (Query::new(text), time::now(), Vec::new());
        for (_, words) in partitions {
            let mut by_author = vec![1.0; words.authors.len()];
            for (name, (number, terms)) in &words.authors {
                if author.is_some_and(|author| author != name) {
                    by_author[*number] = 0.0;
                } else if query.names(terms) {
                    by_author[*number] = NAMED;
                }
            }
            let weight =
                |item: &Item| if item.expires_at > now { by_author[item.author] } else { 0.0 };
            weights.extend(words.items.iter().map(weight));
        }
        let items = partitions.iter().flat_map(|(_, words)| &words.items).collect();
        Self { partitions, query, items, weights }
    }

    /// The best entries. Of an entry's vectors, the nearest counts.
    pub fn best(self, near: &[(Uuid, f32)], similarity: f32, limit: usize) -> Vec<Ranked> {
        let near = near.iter().filter_map(|&(point, cosine)| Some((self.number(point)?, cosine)));
        let mut seen = HashSet::new();
        let is_wanted =
            |&(number, _): &(usize, f32)| self.weights[number] > 0.0 && seen.insert(number);
        let near = Vec::from_iter(near.filter(is_wanted));
        let lexicons: Vec<_> = self.partitions.iter().map(|(_, words)| &words.lexicon).collect();
        let mut lexical = bm25(&lexicons, &self.query);
        lexical.iter_mut().zip(&self.weights).for_each(|(score, weight)| *score *= weight.min(1.0));
        let mut scores = self.in_context(&fuse(lexical, &near));
        scores.iter_mut().zip(&self.weights).for_each(|(score, weight)| *score *= weight);

        let is_relevant = |number: usize| {
            let (partition, item) = self.place(number);
            let cosine = near.iter().find(|near| near.0 == number).map(|near| near.1);
            // What is not among the nearest is at best as near as the last of them.
            let at_best = cosine.or(near.last().map(|near| near.1));
            cosine.is_some_and(|cosine| cosine >= similarity)
                // A part number or a name means nothing to the model.
                || lexicons[partition].covers(item, &self.query)
                || (lexicons[partition].mentions(item, &self.query)
                    && at_best.is_none_or(|cosine| cosine >= similarity / 2.0))
        };
        let hits = top(&scores, limit).into_iter().map(|(number, score)| Hit {
            entry: (),
            place: (self.place(number).0, self.items[number].seq),
            score: score.into(),
            relevant: is_relevant(number)
                || (self.items[number].replies && is_relevant(number - 1)),
        });
        hits.collect()
    }

    /// The scores once the lines of each dialogue have shared theirs.
    fn in_context(&self, scores: &[f32]) -> Vec<f32> {
        let mut shared = Vec::with_capacity(scores.len());
        for dialogue in self.items.chunk_by(|_, next| next.replies) {
            let lines = &scores[shared.len()..][..dialogue.len()];
            let topic = lines.iter().copied().fold(0.0, f32::max) * TOPIC;
            if topic == 0.0 || dialogue.len() == 1 {
                shared.extend(lines.iter().map(|score| score + topic));
                continue;
            }
            let at = |line: usize| lines.get(line).copied().unwrap_or(0.0);
            let mean_length =
                dialogue.iter().map(|it| f32::from(it.length)).sum::<f32>() / lines.len() as f32;
            shared.extend(dialogue.iter().enumerate().map(|(line, item)| {
                let answers = line > 0 && dialogue[line - 1].asks;
                let before =
                    at(line.wrapping_sub(1)) * FORWARD[0] * if answers { QUESTION } else { 1.0 }
                        + at(line.wrapping_sub(2)) * FORWARD[1];
                let after = at(line + 1) * BACKWARD[0] + at(line + 2) * BACKWARD[1];
                let length = (f32::from(item.length) / mean_length).powf(LENGTH);
                (lines[line] + topic + before + after)
                    * length
                    * if line == 0 { OPENING } else { 1.0 }
            }));
        }
        shared
    }

    fn number(&self, point: Uuid) -> Option<usize> {
        let mut offset = 0;
        for (partition, words) in self.partitions {
            if let Some(seq) = partition.seq_of(point) {
                return Some(offset + words.items.binary_search_by_key(&seq, |it| it.seq).ok()?);
            }
            offset += words.items.len();
        }
        None
    }

    /// The partition of an item, and its number there.
    fn place(&self, number: usize) -> (usize, usize) {
        let (mut partition, mut item) = (0, number);
        while let Some(rest) = item.checked_sub(self.partitions[partition].1.items.len()) {
            partition += 1;
            item = rest;
        }
        (partition, item)
    }
}
