//! Chooses the few tools to offer of many, turn by turn.
//!
//! A change of tools costs the provider's prompt cache, so a conversation keeps its tools for as long
//! as they include what its latest message needs most.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use reins_proto::v1::ResolveToolsRequest;
use reins_search::Query;
use tonic::Status;

use super::Search;
use crate::tool::Tool;

/// How long a run waits for its tools to be embedded, before it makes do with their words.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// The tools stay as they are if they include this many of the best for a message.
const MOST_NEEDED: usize = 3;
/// A message with fewer words may be a greeting or a "yes", which has hits but needs none of them.
const FEW_WORDS: usize = 3;

type Tools = Vec<Arc<Tool>>;

impl Search {
    /// `all` is sorted by name.
    pub async fn discover(
        &self,
        tenant: &str,
        all: Tools,
        request: &ResolveToolsRequest,
        limit: usize,
    ) -> Result<Tools, Status> {
        let position = |name| all.binary_search_by(|tool| tool.name.cmp(name)).ok();
        let kept =
            Tools::from_iter(request.offered.iter().filter_map(position).map(|at| all[at].clone()));
        if !request.offered.is_empty() && request.previous_turn.is_none() {
            return Ok(kept);
        }
        let ranking = self.rank(tenant, all.clone(), &request.query, limit, PATIENCE).await?;
        let hits = Tools::from_iter(ranking.hits.into_iter().map(|(tool, _)| tool));
        let previous = match &request.previous_turn {
            Some(previous) if !kept.is_empty() => previous,
            _ => return Ok(distinct(if hits.is_empty() { all } else { hits }, limit)),
        };

        let is_short = Query::new(&request.query).words() < FEW_WORDS;
        let mut needed = if is_short { ranking.relevant } else { hits };
        if needed.is_empty() {
            needed = self.rank(tenant, all, &previous.answer, limit, PATIENCE).await?.relevant;
        }
        let is_kept = |tool: &Arc<Tool>| kept.iter().any(|it| it.name == tool.name);
        if needed.iter().take(MOST_NEEDED).all(is_kept) {
            return Ok(distinct(kept, limit));
        }
        // The best of the last turn stay, since the message may build on it.
        let rest = needed.split_off(needed.len().min(limit - limit / 4));
        Ok(distinct([needed, kept, rest].concat(), limit))
    }
}

fn distinct(tools: Tools, limit: usize) -> Tools {
    let mut names = HashSet::new();
    tools.into_iter().filter(|tool| names.insert(tool.name.clone())).take(limit).collect()
}
