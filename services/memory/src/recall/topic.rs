//! What a turn is about.
//!
//! A message such as "and there?" leaves its subject to the turns before it, and another changes the
//! subject. Nothing tells the two apart for certain, so both are searched for, and their hits are
//! taken in turns.

use std::collections::HashSet;

use reins_proto::v1::{Message, Role};
use reins_search::Query;
use reins_store::Result;

use crate::partition::{Hit, Partition, Search};
use crate::text::ends;

const MESSAGE_BYTES: usize = 8 << 10;
/// How much of each earlier message counts.
const EARLIER_BYTES: usize = 300;
/// A message with fewer words is likely to be a follow-up.
const FEW_WORDS: usize = 4;

pub struct Topic {
    pub message: String,
    /// The message with the exchange before it.
    exchange: Option<String>,
}

impl Topic {
    pub fn new(message: &str, history: &[Message]) -> Self {
        let said = |role| {
            let latest_first = history.iter().rev();
            latest_first.filter(move |it| it.role() == role && !it.text.trim().is_empty())
        };
        let earlier = said(Role::User).take(2).chain(said(Role::Assistant).take(1));
        let mut texts = vec![ends(message, EARLIER_BYTES)];
        texts.extend(earlier.map(|message| ends(&message.text, EARLIER_BYTES)));
        let exchange = (texts.len() > 1).then(|| texts.join("\n"));
        Self { message: ends(message.trim(), MESSAGE_BYTES).into(), exchange }
    }

    /// The hits for the message and for the exchange. Those that `keep` leaves of each are merged.
    pub async fn find<M: prost::Message + Default>(
        &self,
        search: &mut Search<'_>,
        among: &[Partition],
        limit: usize,
        keep: fn(&mut Vec<Hit<M>>),
    ) -> Result<Vec<Hit<M>>> {
        let words = Query::new(&self.message).words();
        let is_empty = words == 0 && self.exchange.is_some();
        let mut own = if is_empty {
            Vec::new()
        } else {
            search.find(&self.message, among, None, limit).await?
        };
        keep(&mut own);
        let Some(exchange) = &self.exchange else { return Ok(own) };
        let mut continued = search.find(exchange, among, None, limit).await?;
        keep(&mut continued);
        Ok(interleave(own, continued, if words < FEW_WORDS { 1 } else { 3 }))
    }
}

/// Takes `share` hits of `first` for each of `second`, and none twice.
fn interleave<M>(first: Vec<Hit<M>>, second: Vec<Hit<M>>, share: usize) -> Vec<Hit<M>> {
    let first = first.into_iter().enumerate().map(|(rank, hit)| (rank / share, hit));
    let mut all = Vec::from_iter(first.chain(second.into_iter().enumerate()));
    all.sort_by_key(|(round, _)| *round);
    let mut seen = HashSet::new();
    all.into_iter().map(|(_, hit)| hit).filter(|hit| seen.insert(hit.place)).collect()
}
