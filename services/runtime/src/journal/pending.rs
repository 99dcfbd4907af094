//! The index of calls that wait for a person.

use reins_proto::role;
use reins_proto::v1::{Caller, PendingCall, PendingKind, RunEvent};
use reins_store::{Batch, Result, Value, params, placeholders};

use super::{Commit, Journal};
use crate::state::wait::Wait;

/// Keeps the index in step with `event`.
pub(super) fn follow(batch: &mut Batch, run: Commit<'_>, event: &RunEvent) {
    let Some(kind) = &event.kind else { return };
    if let Some(request) = Wait::request_in(kind) {
        let (id, tenant) = (&request.idempotency_key, &run.metadata.caller.tenant);
        let position = format!("{:015}{id}", run.state.lifecycle.last_event_at);
        let mut row = params![id, tenant, &request.user, &request.approver_role, request.kind];
        row.extend(params![position, Value::message(request)]);
        batch.execute("INSERT INTO pending_calls VALUES ($1, $2, $3, $4, $5, $6, $7)", row);
    }
    if let Some(call) = Wait::closed_by(kind).and_then(|id| run.state.calls.get(id))
        && let Some(wait) = call.waits.last()
    {
        batch.execute(
            "DELETE FROM pending_calls WHERE id = $1",
            params![&wait.request.idempotency_key],
        );
    }
}

impl Journal {
    /// The calls that `caller` may see or decide, oldest first, each with its position.
    pub async fn pending_calls(
        &self,
        caller: &Caller,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(String, PendingCall)>> {
        // The list must not be empty, and no role equals NULL.
        let roles: Vec<_> = caller.approver_roles().map(Value::from).chain([Value::Null]).collect();
        let sql = format!(
            "SELECT position, pending FROM pending_calls WHERE tenant = $1 AND position > $2
             AND ($3 OR user_id = $4 OR approver_role IN ({})) ORDER BY position LIMIT $5",
            placeholders(6, roles.len()),
        );
        let fixed =
            params![&caller.tenant, after, caller.has_role(role::ADMIN), &caller.user, limit];
        let rows = self.db.query(sql, [fixed, roles].concat()).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.message(1)?))).collect()
    }

    /// How many calls of a kind wait, in all tenants.
    pub async fn count_pending(&self, kind: PendingKind) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM pending_calls WHERE kind = $1";
        self.db.first(sql, params![kind as i32]).await?.map_or(Ok(0), |row| row.get(0))
    }
}
