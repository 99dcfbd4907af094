//! Fills a budget with passages. Unlike memories they must be relevant, since a greeting needs none,
//! and an untrusted one changes what the run may do.

use reins_proto::v1::{Caller, Collection, Passage, Turn};
use reins_store::Result;

use super::{Candidate, Occasion};
use crate::knowledge::{self, collections};
use crate::note::Item;
use crate::partition::{Hit, Search};

const DEFAULT_TOKENS: usize = 1300;
const HITS: usize = 30;
/// A passage with less than this share of the best one's score is left out.
const LEAST_SHARE: f64 = 0.3;

pub(super) async fn candidates(
    search: &mut Search<'_>,
    occasion: &Occasion<'_>,
) -> Result<Vec<Candidate>> {
    let Occasion { caller, turn, topic, .. } = occasion;
    let given = turn.policy.unwrap_or_default().knowledge_tokens;
    let mut tokens = given.map_or(DEFAULT_TOKENS, |tokens| tokens.max(0) as usize);
    let collections = readable(search, caller, turn).await?;
    if collections.is_empty() || tokens == 0 {
        return Ok(Vec::new());
    }
    let among =
        Vec::from_iter(collections.iter().map(|it| knowledge::partition(&caller.tenant, &it.name)));
    let hits = topic.find(search, &among, HITS, keep_relevant).await?;
    let mut candidates = ranked(hits, &collections);
    candidates.retain(|candidate| match tokens.checked_sub(candidate.item.tokens()) {
        Some(left) => {
            tokens = left;
            true
        }
        None => false,
    });
    Ok(candidates)
}

/// The agent's collections that the caller may read. The run is warned of one that does not exist.
pub(super) async fn readable(
    search: &mut Search<'_>,
    caller: &Caller,
    turn: &Turn,
) -> Result<Vec<Collection>> {
    let mut found = collections::named(search.db(), &caller.tenant, &turn.knowledge).await?;
    for name in turn.knowledge.iter().filter(|name| found.iter().all(|it| it.name != **name)) {
        search.warn(format!("there is no collection of documents named `{name}`"));
    }
    found.retain(|collection| collections::admits(collection, caller));
    Ok(found)
}

/// `collections` are those that were searched.
pub(super) fn ranked(hits: Vec<Hit<Passage>>, collections: &[Collection]) -> Vec<Candidate> {
    let candidate = |(rank, hit): (usize, Hit<Passage>)| {
        let candidate = Candidate::new(hit.entry.id.clone(), Item::passage(&hit.entry), rank);
        let source = Some(Passage { score: 0.0, ..hit.entry });
        Candidate { untrusted: !collections[hit.place.0].trusted, source, ..candidate }
    };
    hits.into_iter().enumerate().map(candidate).collect()
}

fn keep_relevant(hits: &mut Vec<Hit<Passage>>) {
    let least = hits.first().map_or(0.0, |best| best.score * LEAST_SHARE);
    hits.retain(|hit| hit.relevant && hit.score >= least);
}
