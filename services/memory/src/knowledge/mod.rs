//! Documents. Each collection is a partition, and each passage an entry of it.

mod change;
pub mod collections;
pub mod documents;
mod markdown;
mod revise;
pub mod split;

use reins_proto::v1::{Collection, Passage};
use reins_store::{Db, Result, params};

use crate::partition::{Hit, Kind, Partition, Search, Searchable};

pub static KIND: Kind = Kind {
    tag: 3,
    document: |row| row.message(2).map(searchable),
    is_embedded_eagerly: true,
    most_vectors: 20,
    weight: 4,
};

/// A passage that a correction has split off from another has that one's id, this mark and a number.
const PART_MARK: char = '.';

pub fn partition(tenant: &str, collection: &str) -> Partition {
    Partition::new(&KIND, &[tenant, collection])
}

/// A passage often leaves its subject to its headings, or to the name of its document.
fn searchable(passage: Passage) -> Searchable {
    let Passage { mut headings, text, document, .. } = passage;
    headings.push(text);
    let name = document.rsplit_once('.').map_or(&*document, |(stem, _)| stem);
    Searchable {
        text: headings.join("\n"),
        label: name.into(),
        spoken_at: None,
        author: String::new(),
    }
}

/// The best passages of some collections, ranked together.
pub async fn search(
    search: &mut Search<'_>,
    query: &str,
    tenant: &str,
    collections: &[Collection],
    limit: usize,
) -> Result<Vec<Hit<Passage>>> {
    let among = Vec::from_iter(collections.iter().map(|it| partition(tenant, &it.name)));
    let mut hits = search.find::<Passage>(query, &among, None, limit).await?;
    hits.iter_mut().for_each(|hit| hit.entry.score = hit.score);
    Ok(hits)
}

/// The passages of a collection that have these ids now.
pub async fn passages(
    db: &Db,
    tenant: &str,
    collection: &str,
    ids: &[String],
) -> Result<Vec<Passage>> {
    let entries = partition(tenant, collection).live_entries(db, ids).await?;
    Ok(entries.into_iter().map(|(_, passage)| passage).collect())
}

/// The passages that corrections have split off from the one with this id.
pub async fn parts(db: &Db, tenant: &str, id: &str) -> Result<Vec<Passage>> {
    // A slash is the character after the mark.
    let range = params![format!("{id}{PART_MARK}"), format!("{id}/")];
    let sql = "SELECT body FROM entries WHERE tenant = $1 AND shelf = $2 AND id > $3 AND id < $4
               ORDER BY id LIMIT 4";
    let rows = db.query(sql, partition(tenant, collection_of(id)).key(range)).await?;
    rows.iter().map(|row| row.message(0)).collect()
}

/// The name of the collection that a passage's id belongs to.
pub fn collection_of(id: &str) -> &str {
    id.split_once('#').map_or("", |(collection, _)| collection)
}
