//! Finding runs: by request, by conversation, by tree, and in lists.

use std::fmt::Write;

use reins_proto::v1::{Caller, ListRunsRequest, Origin, Run, RunCount, RunState};
use reins_proto::{role, time};
use reins_store::{Result, Value, params};

use super::remarks::{self, Remarks};
use super::{Journal, encoding};
use crate::metadata::{RunMetadata, end_of_tree, first_id_at};

/// A conversation as a new turn finds it.
#[derive(Default)]
pub struct Conversation {
    pub last_turn: i64,
    pub last: Option<RunMetadata>,
    /// The turns that are not yet over, in order.
    pub unfinished: Vec<Run>,
}

impl Journal {
    pub async fn started_by(&self, caller: &Caller, request_id: &str) -> Result<Option<String>> {
        let sql = "SELECT id FROM runs WHERE tenant = $1 AND user_id = $2 AND request_id = $3";
        let row = self.db.first(sql, params![&caller.tenant, &caller.user, request_id]).await?;
        row.map(|row| row.get(0)).transpose()
    }

    pub async fn conversation(&self, caller: &Caller, id: &str) -> Result<Conversation> {
        let key = params![&caller.tenant, &caller.user, id];
        // In this order: a turn that comes between the two reads takes the number that follows
        // `last_turn`, so the reader's own attempt at that number fails.
        let sql = "SELECT turn, charter FROM runs WHERE tenant = $1 AND user_id = $2
                   AND conversation_id = $3 AND turn > 0 ORDER BY turn DESC LIMIT 1";
        let Some(last) = self.db.first(sql, key.clone()).await? else {
            return Ok(Conversation::default());
        };
        let sql = "SELECT listing FROM work JOIN runs ON runs.id = work.run_id
                   WHERE work.tenant = $1 AND work.user_id = $2 AND work.conversation_id = $3
                   ORDER BY work.turn";
        let unfinished = self.db.query(sql, key).await?;
        Ok(Conversation {
            last_turn: last.get(0)?,
            last: Some(with_turn(&last)?),
            unfinished: unfinished.iter().map(|row| row.message(0)).collect::<Result<_>>()?,
        })
    }

    /// Whether an earlier turn of the run's conversation is not yet over.
    pub async fn is_behind(&self, id: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM work AS own JOIN work AS earlier
            ON earlier.tenant = own.tenant AND earlier.user_id = own.user_id
            AND earlier.conversation_id = own.conversation_id AND earlier.turn < own.turn
            WHERE own.run_id = $1 LIMIT 1";
        Ok(self.db.first(sql, params![id]).await?.is_some())
    }

    /// A run as a list shows it, without what was added after its end.
    pub async fn listing(&self, tenant: &str, id: &str) -> Result<Option<Run>> {
        let row = self
            .db
            .first("SELECT listing FROM runs WHERE id = $1 AND tenant = $2", params![id, tenant])
            .await?;
        row.map(|row| row.message(0)).transpose()
    }

    /// The conversation of a top-level run.
    pub async fn conversation_of(&self, id: &str) -> Result<Option<String>> {
        let row =
            self.db.first("SELECT conversation_id FROM runs WHERE id = $1", params![id]).await?;
        row.map_or(Ok(None), |row| row.get(0))
    }

    /// The turn before a run in its conversation, on any branch.
    pub async fn turn_before(
        &self,
        run: &RunMetadata,
        conversation_id: &str,
    ) -> Result<Option<RunMetadata>> {
        let sql = "SELECT turn, charter FROM runs
            WHERE tenant = $1 AND user_id = $2 AND conversation_id = $3 AND turn > 0 AND turn < $4
            ORDER BY turn DESC LIMIT 1";
        let key = params![&run.caller.tenant, &run.caller.user, conversation_id, run.turn];
        self.db.first(sql, key).await?.as_ref().map(with_turn).transpose()
    }

    /// The ids of the users' top-level runs from `first` up to `before`, the newest first.
    pub async fn ids_between(
        &self,
        tenant: &str,
        first: &str,
        before: &str,
        limit: i64,
    ) -> Result<Vec<String>> {
        let sql = "SELECT id FROM runs WHERE tenant = $1 AND id >= $2 AND id < $3 AND parent_id IS NULL AND origin = $4
            ORDER BY id DESC LIMIT $5";
        let rows =
            self.db.query(sql, params![tenant, first, before, Origin::User as i32, limit]).await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// The first `limit` turns that follow a run in its conversation, on any branch.
    pub async fn turns_after(
        &self,
        run: &RunMetadata,
        conversation_id: &str,
        limit: i64,
    ) -> Result<Vec<RunMetadata>> {
        let sql = "SELECT charter FROM runs
            WHERE tenant = $1 AND user_id = $2 AND conversation_id = $3 AND turn > $4 ORDER BY turn LIMIT $5";
        let key = params![&run.caller.tenant, &run.caller.user, conversation_id, run.turn, limit];
        let rows = self.db.query(sql, key).await?;
        rows.iter().map(|row| encoding::decode_metadata(row.get(0)?)).collect()
    }

    /// A run and all its descendants, parents before their children.
    pub async fn tree(&self, tenant: &str, id: &str) -> Result<Vec<RunMetadata>> {
        let sql = "SELECT charter FROM runs WHERE id >= $1 AND id < $2 AND tenant = $3 ORDER BY id";
        let rows = self.db.query(sql, params![id, end_of_tree(id), tenant]).await?;
        rows.iter().map(|row| encoding::decode_metadata(row.get(0)?)).collect()
    }

    pub async fn tree_size(&self, id: &str) -> Result<usize> {
        let sql = "SELECT COUNT(*) FROM runs WHERE id >= $1 AND id < $2";
        let row = self.db.first(sql, params![id, end_of_tree(id)]).await?;
        Ok(row.map_or(Ok(0), |row| row.get::<i64>(0))? as usize)
    }

    /// The runs that `caller` may see and `filter` matches, from the newest one before `before`.
    pub async fn list(
        &self,
        caller: &Caller,
        filter: &ListRunsRequest,
        before: Option<String>,
        limit: i64,
    ) -> Result<Vec<Run>> {
        let mut runs = self.select(caller, filter, before.clone(), limit, false).await?;
        if filter.include_children && !filter.agent.is_empty() && filter.parent_id.is_empty() {
            // Children have an index of their own, which one query for both would not use.
            runs.extend(self.select(caller, filter, before, limit, true).await?);
            runs.sort_by(|a, b| b.id.cmp(&a.id));
            runs.truncate(limit as usize);
        }
        Ok(runs)
    }

    /// With `any_parent`, the children of every run in place of top-level runs.
    async fn select(
        &self,
        caller: &Caller,
        filter: &ListRunsRequest,
        before: Option<String>,
        limit: i64,
        any_parent: bool,
    ) -> Result<Vec<Run>> {
        let mut sql = format!("SELECT listing, {} FROM runs WHERE tenant = $1", remarks::COLUMNS);
        let mut values = params![&caller.tenant, limit];
        let mut and = |test: &str, value: Value| {
            if value != Value::Null {
                values.push(value);
                let _ = write!(sql, " AND {test} ${}", values.len());
            }
        };
        let text = |text: &str| Value::from(Some(text).filter(|text| !text.is_empty()));
        let number = |number: i32| Value::from(Some(number).filter(|number| *number != 0));

        if !caller.has_role(role::ADMIN) {
            and("user_id =", caller.user.as_str().into());
            and("origin =", (Origin::User as i32).into());
        }
        if !filter.request_id_prefix.is_empty() {
            and("user_id =", caller.user.as_str().into());
            and("request_id >=", text(&filter.request_id_prefix));
            and("request_id <", text(&format!("{}{}", filter.request_id_prefix, char::MAX)));
        }
        and("user_id =", text(&filter.user));
        and("agent =", text(&filter.agent));
        and("conversation_id =", text(&filter.conversation_id));
        and("state =", number(filter.state));
        and("ending =", number(filter.ending));
        and("origin =", number(filter.origin));
        and("id <", before.into());
        and("id >=", filter.start_time.as_ref().map(|at| first_id_at(time::millis(at))).into());
        and("id <", filter.end_time.as_ref().map(|at| first_id_at(time::millis(at))).into());
        if any_parent {
            sql += " AND parent_id IS NOT NULL";
        } else if filter.parent_id.is_empty() {
            sql += " AND parent_id IS NULL";
            if matches!(filter.state(), RunState::Queued | RunState::Running | RunState::Waiting) {
                // Spares a walk through all the finished runs.
                sql += " AND id IN (SELECT run_id FROM work WHERE work.tenant = $1)";
            }
        } else {
            and("id >", text(&filter.parent_id));
            and("id <", text(&end_of_tree(&filter.parent_id)));
            and("parent_id =", text(&filter.parent_id));
        }

        // An expression keeps the planner from walking all of the user's runs in the order of their ids.
        let order = if filter.request_id_prefix.is_empty() { "id" } else { "id || ''" };
        let rows = self.db.query(format!("{sql} ORDER BY {order} DESC LIMIT $2"), values).await?;
        rows.iter().map(|row| Ok(Remarks::read(row, 1)?.added_to(row.message(0)?))).collect()
    }

    pub async fn summarize(
        &self,
        caller: &Caller,
        since: i64,
        origin: Origin,
    ) -> Result<Vec<RunCount>> {
        let sql = "SELECT state, ending, COUNT(*), CAST(SUM(tokens) AS BIGINT), SUM(cost) FROM runs
                   WHERE tenant = $1 AND id >= $2 AND parent_id IS NULL AND ($3 OR user_id = $4)
                     AND origin = $5
                   GROUP BY state, ending ORDER BY state, ending";
        let values = params![
            &caller.tenant,
            first_id_at(since),
            caller.has_role(role::ADMIN),
            &caller.user,
            origin as i32
        ];
        let count = |row: &reins_store::Row| {
            let (state, ending, runs) = (row.get(0)?, row.get(1)?, row.get(2)?);
            Ok(RunCount { state, ending, runs, tokens: row.get(3)?, cost: row.get(4)? })
        };
        self.db.query(sql, values).await?.iter().map(count).collect()
    }
}

/// A deferred call is given its turn only when it ends, and its stored metadata does not have that.
fn with_turn(row: &reins_store::Row) -> Result<RunMetadata> {
    Ok(RunMetadata { turn: row.get(0)?, ..encoding::decode_metadata(row.get(1)?)? })
}
