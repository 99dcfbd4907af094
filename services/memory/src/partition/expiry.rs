//! Deletes expired entries, and the rows that erased partitions leave behind.

use std::time::Duration;

use reins_proto::time;
use reins_store::{Batch, Result, params};

use super::{Partition, Partitions};

/// Rows to look at for one commit, so that other writers are not kept waiting.
const CHUNK: i64 = 1000;
/// How long an erasure is remembered, so that late writes of earlier runs are refused.
const LATE_WRITES: Duration = Duration::from_secs(7 * 86_400);

impl Partitions {
    pub async fn expire(&self) -> Result<()> {
        let now = time::now();
        while self.delete_expired(now).await? {}
        while self.drop_erased(now - LATE_WRITES.as_millis() as i64).await? {}
        Ok(())
    }

    /// Deletes some expired entries, which reads have been ignoring. False if there were none.
    async fn delete_expired(&self, now: i64) -> Result<bool> {
        // The order and the range keep either statement from reading the entries that stay.
        let sql = "SELECT tenant, shelf, MIN(seq), MAX(seq) FROM (
                       SELECT tenant, shelf, seq FROM entries WHERE expires_at <= $1
                       ORDER BY expires_at LIMIT $2
                   ) AS expired GROUP BY tenant, shelf";
        let rows = self.db.query(sql, params![now, CHUNK]).await?;
        for row in &rows {
            let (mut batch, first, last) = (Batch::new(), row.get::<i64>(2)?, row.get::<i64>(3)?);
            let condition = "e.seq BETWEEN $3 AND $4 AND e.expires_at <= $5";
            Partition::from_row(row, self.indexer.kinds)?.delete(
                &mut batch,
                condition,
                params![first, last, now],
            );
            self.db.commit(batch).await?;
            self.request_discard();
        }
        Ok(!rows.is_empty())
    }

    /// Forgets some erasures from before `horizon`, and their partitions unless those are in use
    /// again. Every trial of an experiment erases a user of its own. False if there were none.
    async fn drop_erased(&self, horizon: i64) -> Result<bool> {
        let sql = "SELECT tenant, id, erased_at, last_seq,
                       EXISTS (SELECT 1 FROM entries WHERE tenant = s.tenant AND shelf = s.id)
                       OR EXISTS (SELECT 1 FROM discards WHERE tenant = s.tenant AND shelf = s.id)
                   FROM shelves s WHERE erased_at > 0 AND erased_at < $1
                   ORDER BY erased_at LIMIT $2";
        let keep = "UPDATE shelves SET erased_at = 0
                    WHERE tenant = $1 AND id = $2 AND erased_at = $3";
        // A write that gets in first changes `last_seq`, and so keeps its partition.
        let delete = "DELETE FROM shelves
                      WHERE tenant = $1 AND id = $2 AND erased_at = $3 AND last_seq = $4";
        let unindex = "DELETE FROM indexed WHERE tenant = $1 AND shelf = $2
                       AND NOT EXISTS (SELECT 1 FROM shelves WHERE tenant = $1 AND id = $2)";
        let (rows, mut batch) = (self.db.query(sql, params![horizon, CHUNK]).await?, Batch::new());
        for row in &rows {
            let partition = Partition::from_row(row, self.indexer.kinds)?;
            let erased_at = row.get::<i64>(2)?;
            let (last_seq, in_use) = (row.get::<i64>(3)?, row.get::<bool>(4)?);
            if in_use {
                batch.execute(keep, partition.key(params![erased_at]));
            } else {
                batch.execute(delete, partition.key(params![erased_at, last_seq]));
                batch.execute(unindex, partition.key(vec![]));
                batch.execute(unindex.replacen("indexed", "unembedded", 1), partition.key(vec![]));
            }
        }
        self.db.commit(batch).await?;
        Ok(!rows.is_empty())
    }
}
