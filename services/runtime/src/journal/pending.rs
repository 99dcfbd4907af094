//! The index of calls that wait for a person.

use std::collections::BTreeMap;

use reins_proto::role;
use reins_proto::v1::{Caller, PendingCall, PendingKind, RunEvent};
use reins_store::{Batch, Result, Row, Value, params, placeholders};

use super::{Commit, Journal, lists};
use crate::metadata::end_of_tree;
use crate::state::wait::Wait;

/// What decides who sees a call that waits.
#[derive(Clone, PartialEq)]
pub struct Summary {
    user: String,
    approver_role: String,
    kind: PendingKind,
}

impl Summary {
    /// The same rule as in the query of [`Journal::pending_calls`].
    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        let has_role = caller.approver_roles().any(|role| role == self.approver_role);
        caller.may_see(&self.user) || (has_role && !self.kind.is_for_own_user())
    }
}

/// Keeps the index in step with `event`.
pub(super) fn follow(batch: &mut Batch, run: Commit<'_>, event: &RunEvent) {
    let Some(kind) = &event.kind else { return };
    if let Some(call) = Wait::closed_by(kind).and_then(|id| run.state.calls.get(id))
        && let Some(wait) = call.waits.last()
    {
        batch.execute(
            "DELETE FROM pending_calls WHERE id = $1",
            params![&wait.request.idempotency_key],
        );
    }
    if let Some(request) = Wait::request_in(kind) {
        let (id, tenant) = (&request.idempotency_key, &run.metadata.caller.tenant);
        let position = format!("{:015}{id}", run.state.lifecycle.last_event_at);
        let mut row = params![id, tenant, &request.user, &request.approver_role, request.kind];
        row.extend(params![position, Value::message(request)]);
        batch.execute("INSERT INTO pending_calls VALUES ($1, $2, $3, $4, $5, $6, $7)", row);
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
             AND ($3 OR user_id = $4 OR (approver_role IN ({}) AND kind <= {})) ORDER BY position LIMIT $5",
            placeholders(6, roles.len()),
            PendingKind::UnknownOutcome as i32,
        );
        let fixed =
            params![&caller.tenant, after, caller.has_role(role::ADMIN), &caller.user, limit];
        let rows = self.db.query(sql, [fixed, roles].concat()).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.message(1)?))).collect()
    }

    /// Whose each of a tenant's calls is, by its position.
    pub async fn pending_summaries(&self, tenant: &str) -> Result<BTreeMap<String, Summary>> {
        let sql =
            "SELECT position, user_id, approver_role, kind FROM pending_calls WHERE tenant = $1";
        let rows = self.db.query(sql, params![tenant]).await?;
        let read = |row: &Row| {
            Ok((
                row.get(0)?,
                Summary {
                    user: row.get(1)?,
                    approver_role: row.get(2)?,
                    kind: row.get::<i32>(3)?.try_into().unwrap_or_default(),
                },
            ))
        };
        rows.iter().map(read).collect()
    }

    /// The calls at these positions that still wait.
    pub async fn pending_at(
        &self,
        tenant: &str,
        positions: &[String],
    ) -> Result<BTreeMap<String, PendingCall>> {
        let mut calls = BTreeMap::new();
        for (list, positions) in lists(2, positions) {
            let sql = format!(
                "SELECT position, pending FROM pending_calls WHERE tenant = $1 AND position IN ({list})"
            );
            for row in self.db.query(sql, [params![tenant], positions].concat()).await? {
                calls.insert(row.get(0)?, row.message(1)?);
            }
        }
        Ok(calls)
    }

    /// Calls that wait in a run or below it.
    pub async fn pending_in(&self, tenant: &str, run_id: &str) -> Result<Vec<PendingCall>> {
        // An idempotency key goes on from its run's id with `-`.
        let sql = "SELECT pending FROM pending_calls WHERE id > $1 AND id < $2 AND tenant = $3 LIMIT 1000";
        let rows = self.db.query(sql, params![run_id, end_of_tree(run_id), tenant]).await?;
        rows.iter().map(|row| row.message(0)).collect()
    }

    pub async fn pending_of_user(
        &self,
        user: &Caller,
        kind: PendingKind,
    ) -> Result<Vec<PendingCall>> {
        let sql =
            "SELECT pending FROM pending_calls WHERE tenant = $1 AND user_id = $2 AND kind = $3";
        let rows = self.db.query(sql, params![&user.tenant, &user.user, kind as i32]).await?;
        rows.iter().map(|row| row.message(0)).collect()
    }

    /// How many calls of a kind wait, in all tenants.
    pub async fn count_pending(&self, kind: PendingKind) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM pending_calls WHERE kind = $1";
        self.db.first(sql, params![kind as i32]).await?.map_or(Ok(0), |row| row.get(0))
    }
}
