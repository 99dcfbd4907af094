//! The statements that change some documents of one collection.

use reins_proto::time;
use reins_proto::v1::{Document, Passage, PutDocumentsResponse};
use reins_store::{Batch, Value, params};

use super::PART_MARK;
use super::revise::{Revision, Stored};
use crate::partition::Partition;
use crate::text;

pub(super) struct Change<'a> {
    partition: &'a Partition,
    collection: &'a str,
    statements: Batch,
    pub last_seq: i64,
    pub counts: PutDocumentsResponse,
    /// What the collection's totals grow by.
    documents: i64,
    pub passages: i64,
}

impl<'a> Change<'a> {
    pub fn new(partition: &'a Partition, collection: &'a str, last_seq: i64) -> Self {
        let (statements, counts) = Default::default();
        Self { partition, collection, statements, last_seq, counts, documents: 0, passages: 0 }
    }

    pub fn put(&mut self, document: &Document, revision: Revision) {
        let Revision { is_new, moved, removed, added } = revision;
        if is_new {
            self.counts.added += 1;
            self.documents += 1;
        } else if moved.is_empty() && removed.is_empty() && added.is_empty() {
            self.counts.unchanged += 1;
        } else {
            self.counts.updated += 1;
        }
        self.passages += added.len() as i64 - removed.len() as i64;
        for seq in removed {
            self.partition.delete(&mut self.statements, "e.seq = $3", params![seq]);
        }
        for Stored { seq, passage } in moved {
            let sql = "UPDATE entries SET body = $4 WHERE tenant = $1 AND shelf = $2 AND seq = $3";
            self.statements
                .execute(sql, self.partition.key(params![seq, Value::message(&passage)]));
        }
        added.into_iter().for_each(|passage| self.add(passage));
        let document =
            Document { update_time: Some(time::timestamp(time::now())), ..document.clone() };
        self.statements.execute(
            "INSERT INTO documents VALUES ($1, $2, $3, $4)
             ON CONFLICT (tenant, collection, name) DO UPDATE SET body = $4",
            params![
                &self.partition.tenant,
                self.collection,
                &document.name,
                Value::message(&document)
            ],
        );
    }

    fn add(&mut self, mut passage: Passage) {
        self.last_seq += 1;
        if passage.id.is_empty() {
            passage.id = format!("{}#{}", self.collection, self.last_seq);
        } else if passage.id.ends_with(PART_MARK) {
            passage.id += &self.last_seq.to_string();
        }
        let (fingerprint, body) = (fingerprint(&passage.document), Value::message(&passage));
        self.statements.execute(
            "INSERT INTO entries (tenant, shelf, seq, id, fingerprint, body)
             VALUES ($1, $2, $3, $4, $5, $6)",
            self.partition.key(params![self.last_seq, passage.id, fingerprint, body]),
        );
    }

    pub fn delete(&mut self, document: &Document) {
        self.documents -= 1;
        self.passages -= i64::from(document.passages);
        let of_document = params![fingerprint(&document.name)];
        self.partition.delete(&mut self.statements, "e.fingerprint = $3", of_document);
        self.statements.execute(
            "DELETE FROM documents WHERE tenant = $1 AND collection = $2 AND name = $3",
            params![&self.partition.tenant, self.collection, &document.name],
        );
    }

    /// The batch conflicts if the collection has been deleted meanwhile.
    pub fn finish(self, mut batch: Batch) -> Batch {
        batch.require(
            "UPDATE collections
             SET documents = documents + $3, passages = passages + $4, updated_at = $5
             WHERE tenant = $1 AND name = $2",
            params![
                &self.partition.tenant,
                self.collection,
                self.documents,
                self.passages,
                time::now()
            ],
        );
        batch.append(self.statements);
        self.partition.await_vectors(&mut batch);
        batch
    }
}

/// What the passages of the document `name` are found by.
pub(super) fn fingerprint(name: &str) -> String {
    hex::encode(text::hash::<12>(&[name]))
}
