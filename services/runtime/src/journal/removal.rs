//! Removing whole trees of runs, for their age or with their user.

use reins_store::{Batch, Result, Row, params};

use super::{Consumer, Journal};
use crate::metadata::{end_of_tree, first_id_at};

/// Trees in one commit: few enough not to hold up live runs.
const BATCH: i64 = 200;

impl Journal {
    /// Removes some runs that ended before `cutoff`, and returns how many. A run is deleted
    /// only after its turn is stored, and every consumer of the outbox has taken its items.
    pub async fn remove_ended_before(&self, cutoff: i64) -> Result<usize> {
        // A tree's feed items have ids that go on from its own with `.` or `:`, which `;` follows.
        let consumers = Consumer::ALL.map(|consumer| format!("'{}'", consumer.key())).join(", ");
        let sql = format!(
            "SELECT id FROM runs WHERE id < $1 AND parent_id IS NULL AND end_time < $2
                   AND NOT EXISTS (SELECT 1 FROM work WHERE run_id = runs.id)
                   AND NOT EXISTS (
                       SELECT 1 FROM feed WHERE consumer IN ({consumers})
                       AND feed.id > runs.id AND feed.id < runs.id || ';'
                   )
                   ORDER BY id LIMIT $3"
        );
        self.remove(self.db.query(sql, params![first_id_at(cutoff), cutoff, BATCH]).await?).await
    }

    /// Removes some of a user's runs that are over, and returns how many.
    pub async fn remove_runs_of(&self, tenant: &str, user: &str) -> Result<usize> {
        let sql = "SELECT id FROM runs WHERE tenant = $1 AND user_id = $2 AND parent_id IS NULL
                   AND id NOT IN (SELECT run_id FROM work) LIMIT $3";
        self.remove(self.db.query(sql, params![tenant, user, BATCH]).await?).await
    }

    /// A user's top-level runs that are not yet over.
    pub async fn work_of(&self, tenant: &str, user: &str) -> Result<Vec<String>> {
        let sql = "SELECT run_id FROM work WHERE tenant = $1 AND user_id = $2";
        self.db.query(sql, params![tenant, user]).await?.iter().map(|row| row.get(0)).collect()
    }

    async fn remove(&self, roots: Vec<Row>) -> Result<usize> {
        let mut batch = Batch::new();
        for root in &roots {
            let id: &str = root.get(0)?;
            let range = params![id, end_of_tree(id)];
            batch.execute("DELETE FROM entries WHERE run_id >= $1 AND run_id < $2", range.clone());
            batch.execute("DELETE FROM runs WHERE id >= $1 AND id < $2", range);
            batch.execute(
                "UPDATE attachment_references SET check_time = 0 WHERE run_id = $1",
                params![id],
            );
        }
        self.db.commit(batch).await?;
        Ok(roots.len())
    }
}
