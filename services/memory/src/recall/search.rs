//! The model's own searches: `search_memory` and `search_knowledge`.

use reins_proto::v1::{Caller, RecallRequest, RecallResponse};
use reins_store::Result;

use super::{Candidate, documents};
use crate::note::{FRAME_BYTES, Note};
use crate::partition::Search;
use crate::{knowledge, memories};

const DEFAULT_MEMORIES: usize = 10;
const DEFAULT_PASSAGES: usize = 5;
const MAX_HITS: usize = 50;
/// What each item's time and line breaks add to its own text.
const ITEM_BYTES: usize = 20;

pub async fn search_for_model(
    mut search: Search<'_>,
    caller: &Caller,
    request: RecallRequest,
) -> Result<RecallResponse> {
    let RecallRequest { turn, query, knowledge, limit, max_bytes, shown_passages } = request;
    let limit = |default| if limit > 0 { (limit as usize).min(MAX_HITS) } else { default };
    let mut found = if knowledge {
        let among = documents::readable(&mut search, caller, &turn.unwrap_or_default()).await?;
        let most = limit(DEFAULT_PASSAGES) + shown_passages.len();
        let hits = knowledge::search(&mut search, &query, &caller.tenant, &among, most);
        let mut hits = hits.await?;
        // The best is worth a look whatever it is like, since the model has asked.
        let best = hits.first().map(|hit| hit.place);
        hits.retain(|hit| {
            (hit.relevant || Some(hit.place) == best) && !shown_passages.contains(&hit.entry.id)
        });
        hits.truncate(limit(DEFAULT_PASSAGES));
        documents::ranked(hits, &among)
    } else {
        let among = memories::readable(caller);
        let hits = search.find(&query, &among, None, limit(DEFAULT_MEMORIES)).await?;
        super::memories::in_order_of_time(hits, true).into_iter().map(|it| it.0).collect()
    };

    // A result that the runtime cuts could not be revised later.
    let mut bytes = FRAME_BYTES;
    found.sort_by_key(|candidate| candidate.rank);
    found.retain(|Candidate { item, rank, .. }| {
        bytes += item.to_string().len() + ITEM_BYTES;
        *rank == 0 || max_bytes <= 0 || bytes <= max_bytes as usize
    });
    found.sort_by_key(|candidate| candidate.position);
    let output = match found.is_empty() {
        true => "Nothing was found beyond what you have been shown. Try other words.".into(),
        false => Note::of(found.iter().map(|candidate| candidate.item.clone())).to_string(),
    };
    Ok(RecallResponse {
        output,
        untrusted: found.iter().any(|candidate| candidate.untrusted),
        sources: found.into_iter().filter_map(|candidate| candidate.source).collect(),
        warnings: search.warnings,
    })
}
