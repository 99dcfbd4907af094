//! Calls that wait for their approval as runs of their own. Such a run holds up no turn while it
//! waits. When it ends, it becomes the last turn of its conversation.

use reins_proto::v1::Caller;
use reins_store::{Batch, Result, params};

use super::append::{append, insert_run};
use super::{Commit, Journal};

impl Journal {
    /// Stores a deferred call that waits until `due`, and has no owner. `Conflict` means that its
    /// request id or its `digest` is taken.
    pub async fn defer(
        &self,
        run: Commit<'_>,
        request_id: &str,
        digest: &str,
        due: Option<i64>,
    ) -> Result<()> {
        let (id, caller) = (&run.metadata.id, &run.metadata.caller);
        self.timeline
            .commit(|batch| {
                batch.execute(
                    "INSERT INTO work (run_id, tenant, user_id, turn, owner, due_time, deferred_call)
                     VALUES ($1, $2, $3, 0, '', $4, $5)",
                    params![id, &caller.tenant, &caller.user, due, digest],
                );
                insert_run(batch, run, request_id);
                append(batch, run, caller, Some(&super::Fence { owner: "".into(), epoch: 0 }));
                batch.execute("UPDATE work SET owner = NULL WHERE run_id = $1", params![id]);
            })
            .await
    }

    /// A user's deferred calls whose outcomes have not joined their conversations: the digest of
    /// each, and its run.
    pub async fn deferred(&self, caller: &Caller) -> Result<Vec<(String, String)>> {
        let sql = "SELECT deferred_call, run_id FROM work
            WHERE tenant = $1 AND user_id = $2 AND deferred_call IS NOT NULL";
        let rows = self.db.query(sql, params![&caller.tenant, &caller.user]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }
}

/// This shares the commit of the run's ending, so a turn that is accepted afterwards waits for it.
pub(super) fn join_conversation(batch: &mut Batch, id: &str) {
    batch.execute(
        "UPDATE runs SET turn = 1 + COALESCE((
             SELECT MAX(turn) FROM runs AS other WHERE other.tenant = runs.tenant AND other.turn > 0
             AND other.user_id = runs.user_id AND other.conversation_id = runs.conversation_id
         ), 0) WHERE id = $1",
        params![id],
    );
    batch.execute(
        "UPDATE work SET signals = 0,
             (conversation_id, turn) = (SELECT conversation_id, turn FROM runs WHERE id = $1)
         WHERE run_id = $1",
        params![id],
    );
}
