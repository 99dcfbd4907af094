//! The index of calls that wait for a person.

use reins_proto::role;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{Caller, PendingCall, PendingKind, RunEvent};
use reins_store::{Batch, Result, Value, params, placeholders};

use super::{Commit, Journal};

/// Keeps the index in step with `event`.
pub(super) fn follow(batch: &mut Batch, run: Commit<'_>, event: &RunEvent) {
    let mut add = |pending: &PendingCall| {
        let (id, tenant) = (&pending.idempotency_key, &run.charter.caller.tenant);
        let position = format!("{:015}{id}", run.state.last_event_at);
        batch.execute(
            "INSERT INTO pending_calls VALUES ($1, $2, $3, $4, $5, $6, $7)",
            params![
                id,
                tenant,
                &pending.user,
                &pending.approver_role,
                pending.kind,
                position,
                Value::message(pending)
            ],
        );
    };
    let settled = match &event.kind {
        Some(Kind::ApprovalRequested(request)) => return request.pending.iter().for_each(add),
        Some(Kind::OutcomeLost(lost)) => return lost.pending.iter().for_each(&mut add),
        Some(Kind::ApprovalDecided(decision)) => &decision.call_id,
        Some(Kind::CallFinished(result)) => &result.call_id,
        _ => return,
    };
    if let Some(asked) = run.state.call(settled).and_then(|call| call.asked.as_ref()) {
        batch.execute("DELETE FROM pending_calls WHERE id = $1", params![&asked.idempotency_key]);
    }
}

impl Journal {
    /// The calls that `caller` may see or rule on, oldest first, each with its position.
    pub async fn pending_calls(
        &self,
        caller: &Caller,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(String, PendingCall)>> {
        let mut roles: Vec<_> = caller.roles.iter().map(Value::from).collect();
        // An approver rules on the calls that name no role.
        roles.push(caller.has_role(role::APPROVER).then_some("").into());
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
