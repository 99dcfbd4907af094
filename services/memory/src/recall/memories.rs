//! Fills a budget with memories.
//!
//! No threshold decides, since an allergy looks nothing like a request for a restaurant. A user's
//! few facts all go in, with no search. Among many, the best go in, and then the latest.

use std::collections::HashSet;

use reins_proto::v1::{Memory, MemoryPolicy};
use reins_store::Result;

use super::{Candidate, Occasion, Topic};
use crate::memories;
use crate::note::Item;
use crate::partition::{Hit, Partition, Search, states};
use crate::text::estimate_tokens;

const DEFAULT_TOKENS: usize = 920;
/// No memory takes fewer tokens, so this bounds how many are read.
const LEAST_TOKENS: usize = 5;
/// The hits to choose from, for each thousand tokens.
const HITS: usize = 100;
/// This many of the best relevant hits go in however long they are.
const UNCUT: usize = 3;
const CONSTRAINTS: &str = "Has an allergy, is allergic, intolerant, vegetarian, vegan, diabetic, pregnant or \
    disabled, takes medication. 过敏，忌口，不吃，素食，糖尿病，怀孕，服药。";

#[derive(Clone, Copy)]
pub struct Budget {
    pub tokens: usize,
    pub count: usize,
    /// Whether ids take part of it.
    pub with_ids: bool,
}

impl Budget {
    fn of(policy: MemoryPolicy, with_ids: bool) -> Self {
        let given = |limit: Option<i32>| limit.map(|limit| limit.max(0) as usize);
        let (tokens, count) = (given(policy.recall_tokens), given(policy.recall));
        let tokens = tokens.unwrap_or(if count.is_some() { usize::MAX } else { DEFAULT_TOKENS });
        Self { tokens, count: count.unwrap_or(usize::MAX), with_ids }
    }
}

pub(super) async fn candidates(
    search: &mut Search<'_>,
    occasion: &Occasion<'_>,
) -> Result<Vec<Candidate>> {
    let Occasion { caller, turn, topic, needs_ids, shown_runs } = occasion;
    let budget = Budget::of(turn.policy.unwrap_or_default(), *needs_ids);
    let chosen = choose(search, &memories::readable(caller), topic, budget).await?;
    let mut candidates = in_order_of_time(chosen, *needs_ids);
    for (candidate, memory) in &mut candidates {
        // The result of `remember` has the id, and the user's own words do not.
        let is_from_messages =
            memory.source == "remember" || (memory.source == "extraction" && !needs_ids);
        candidate.is_said = is_from_messages && shown_runs.contains(&&*memory.run_id);
    }
    Ok(candidates.into_iter().map(|(candidate, _)| candidate).collect())
}

/// Memories, which are given by rank, as they are shown: the oldest first.
pub(super) fn in_order_of_time(hits: Vec<Hit<Memory>>, with_ids: bool) -> Vec<(Candidate, Memory)> {
    let mut ranked = Vec::from_iter(hits.into_iter().enumerate());
    ranked
        .sort_by_key(|(_, hit)| (hit.entry.event_time.map(|it| (it.seconds, it.nanos)), hit.place));
    let candidate =
        |(position, (rank, Hit { entry: memory, .. })): (usize, (usize, Hit<Memory>))| {
            let candidate =
                Candidate::new(memory.id.clone(), Item::memory(&memory, with_ids), rank);
            (Candidate { position, untrusted: memory.untrusted, ..candidate }, memory)
        };
    ranked.into_iter().enumerate().map(candidate).collect()
}

/// The memories to show, the most needed first. The user's own partition is the first of `among`.
pub async fn choose(
    search: &mut Search<'_>,
    among: &[Partition],
    topic: &Topic,
    budget: Budget,
) -> Result<Vec<Hit<Memory>>> {
    let most = budget.count.min(budget.tokens / LEAST_TOKENS);
    if most == 0 {
        return Ok(Vec::new());
    }
    let mut latest = Vec::new();
    for (index, state) in states(search.db(), among).await?.into_iter().enumerate() {
        if state.last_seq > 0 {
            let entries = among[index].latest(search.db(), most + 1).await?.into_iter();
            latest.extend(entries.map(|(seq, entry)| Hit {
                entry,
                place: (index, seq),
                score: 0.0,
                relevant: false,
            }));
        }
    }
    let (own, shared): (Vec<_>, Vec<_>) = latest.into_iter().partition(|hit| hit.place.0 == 0);
    let mut selection = Selection::new(budget);
    if selection.take_all(own.iter().chain(&shared)) {
        return Ok(selection.hits);
    }

    // The tenant's many memories must not crowd out the user's few, nor those take all the room.
    let mut selection = Selection::new(budget);
    if budget.count == usize::MAX {
        let facts =
            || own.iter().filter(|hit| estimate_tokens(&hit.entry.text) <= budget.tokens / 4);
        if own.len() <= most
            && Selection::new(Budget { tokens: budget.tokens / 4 * 3, ..budget }).take_all(facts())
        {
            selection.take_all(facts());
        } else if own.iter().any(|hit| hit.entry.speaker.is_empty()) {
            selection.take_all(&constraints(search, &among[..1], budget).await?);
        }
    }
    let limit = most.min(budget.tokens.div_ceil(1000).saturating_mul(HITS));
    for (rank, hit) in topic.find(search, among, limit, |_| {}).await?.iter().enumerate() {
        let cap = if rank < UNCUT && hit.relevant { budget.tokens / 4 } else { usize::MAX };
        selection.take(hit, cap);
    }
    for hit in &own {
        selection.take(hit, usize::MAX);
    }
    Ok(selection.hits)
}

/// The user's facts about health and diet, in a tenth of the budget. They bear on many requests that
/// are nothing like them, and missing one does harm.
async fn constraints(
    search: &mut Search<'_>,
    own: &[Partition],
    budget: Budget,
) -> Result<Vec<Hit<Memory>>> {
    let mut selection = Selection::new(Budget { tokens: budget.tokens / 10, ..budget });
    let hits = search.find::<Memory>(CONSTRAINTS, own, Some(""), 10).await?;
    for hit in hits.iter().filter(|hit| hit.relevant) {
        selection.take(hit, usize::MAX);
    }
    Ok(selection.hits)
}

/// Some memories, and what they have left of a budget.
struct Selection {
    left: Budget,
    hits: Vec<Hit<Memory>>,
    times: HashSet<String>,
}

impl Selection {
    fn new(budget: Budget) -> Self {
        Self { left: budget, hits: Vec::new(), times: HashSet::new() }
    }

    /// Takes a memory if it fits, and counts it as at most `cap` tokens.
    fn take(&mut self, hit: &Hit<Memory>, cap: usize) -> bool {
        if self.hits.iter().any(|taken| taken.place == hit.place) {
            return true;
        }
        let item = Item::memory(&hit.entry, self.left.with_ids);
        let time = if self.times.contains(&item.time) { 0 } else { estimate_tokens(&item.time) };
        let tokens = (item.tokens() + time).max(LEAST_TOKENS).min(cap);
        if tokens > self.left.tokens || self.left.count == 0 {
            return false;
        }
        self.left.tokens -= tokens;
        self.left.count -= 1;
        self.times.insert(item.time);
        self.hits.push(hit.clone());
        true
    }

    /// Takes memories until one does not fit, and returns whether all did.
    fn take_all<'a>(&mut self, hits: impl IntoIterator<Item = &'a Hit<Memory>>) -> bool {
        hits.into_iter().all(|hit| self.take(hit, usize::MAX))
    }
}
