//! The branches of a conversation. A branch stores only its own turns, and reads the earlier ones
//! from its ancestors. Positions count from the conversation's start on every branch.
//!
//! In memory's own types, the first branch has the empty id.

use reins_mesh::error;
use reins_proto::time;
use reins_proto::v1::{Branch, Turn};
use reins_store::{Batch, Result, Row, Value, params};
use tonic::{Code, Status};

use super::{Head, Stored};
use crate::context::Reference;

/// What the API calls the first branch.
pub const MAIN: &str = "main";
const MAX_BRANCHES: i64 = 1000;

/// Where a branch began.
#[derive(prost::Message)]
struct Fork {
    /// The branches that hold its earlier turns, the oldest first.
    #[prost(message, repeated, tag = "1")]
    ancestors: Vec<Stretch>,
    #[prost(string, tag = "2")]
    parent: String,
    #[prost(string, tag = "3")]
    source_run_id: String,
    #[prost(int64, tag = "4")]
    created_at: i64,
}

/// The turns of one branch that end at or before a position.
#[derive(Clone, prost::Message)]
pub(super) struct Stretch {
    #[prost(string, tag = "1")]
    pub branch: String,
    #[prost(int64, tag = "2")]
    pub until: i64,
}

/// The id of the branch that a request names.
pub fn id_of(name: &str) -> &str {
    if name == MAIN { "" } else { name }
}

fn name_of(id: &str) -> String {
    if id.is_empty() { MAIN } else { id }.to_owned()
}

impl Stored<'_> {
    /// The head of the branch with this name, or of the current one if the name is empty. It is
    /// `None` if there is no such branch.
    pub async fn head_of(self, name: &str) -> Result<Option<Head>> {
        let main = self.head().await?;
        let branch = if name.is_empty() { main.current.clone() } else { id_of(name).to_owned() };
        if branch.is_empty() {
            return Ok(Some(main));
        }
        let sql = "SELECT messages, layout, agent, turns FROM branches
            WHERE tenant = $1 AND owner = $2 AND conversation = $3 AND id = $4";
        let Some(row) = self.db.first(sql, self.key(params![&branch])).await? else {
            return Ok(None);
        };
        let (messages, layout) = (row.get::<i64>(0)? as u64, row.message(1)?);
        Ok(Some(Head { branch, messages, layout, agent: row.get(2)?, turns: row.get(3)?, ..main }))
    }

    /// Where the turns of a branch are stored, from its first to its latest.
    pub(super) async fn stretches(self, branch: &str) -> Result<Vec<Stretch>> {
        let own = Stretch { branch: branch.to_owned(), until: i64::MAX };
        if branch.is_empty() {
            return Ok(vec![own]);
        }
        let sql = "SELECT fork FROM branches
            WHERE tenant = $1 AND owner = $2 AND conversation = $3 AND id = $4";
        let row = self.db.first(sql, self.key(params![branch])).await?;
        let fork: Option<Fork> = row.map(|row| row.message(0)).transpose()?;
        Ok(fork.unwrap_or_default().ancestors.into_iter().chain([own]).collect())
    }

    /// Selects from the turns of a stretch that end after the position `after`. `rest` follows
    /// the conditions.
    pub(super) async fn select(
        self,
        columns: &str,
        stretch: &Stretch,
        after: i64,
        rest: &str,
    ) -> Result<Vec<Row>> {
        let mut values = self.key(params![after, stretch.until]);
        let table = if stretch.branch.is_empty() {
            "turns WHERE"
        } else {
            values.push((&stretch.branch).into());
            "branch_turns WHERE branch = $6 AND"
        };
        let sql = format!(
            "SELECT {columns} FROM {table} tenant = $1 AND owner = $2 AND conversation = $3
             AND until > $4 AND until <= $5 {rest}"
        );
        self.db.query(sql, values).await
    }

    /// Begins the branch `turn.branch` just before the turn whose first context is `reference`.
    pub async fn fork(self, turn: &Turn, reference: &Reference) -> Result<(), Status> {
        let (base, mut ancestors, mut turns) = (reference.base as i64, Vec::new(), 0);
        let mut reached = 0;
        for Stretch { branch, until } in self.stretches(&reference.branch).await? {
            if reached < base {
                let stretch = Stretch { branch, until: until.min(base) };
                let found = self.select("COUNT(*), MAX(until)", &stretch, 0, "").await?;
                let Some(row) = found.first() else { break };
                turns += row.get::<i64>(0)?;
                reached = row.get::<Option<i64>>(1)?.unwrap_or(reached);
                ancestors.push(stretch);
            }
        }
        let started_at = turn.start_time.as_ref().map_or(0, time::millis);
        if reached != base || self.was_deleted_since(started_at).await? {
            let message = "the run's conversation has been deleted, so it cannot be forked";
            return Err(error::status(Code::NotFound, "CONVERSATION_NOT_FOUND", message));
        }
        let fork = Fork {
            ancestors,
            parent: reference.branch.clone(),
            source_run_id: turn.run_id.clone(),
            created_at: time::now(),
        };
        let (layout, fork) = (Value::message(&reference.layout), Value::message(&fork));
        let sql = "INSERT INTO branches SELECT $1, $2, $3, $4, '', $5, $6, $7, $8 WHERE $9 > (
                SELECT COUNT(*) FROM branches WHERE tenant = $1 AND owner = $2 AND conversation = $3
            ) ON CONFLICT (tenant, owner, conversation, id) DO UPDATE SET id = $4 RETURNING id";
        let values = self.key(params![&turn.branch, turns, base, layout, fork, MAX_BRANCHES]);
        if self.db.execute(sql, values).await?.is_empty() {
            let message =
                format!("the conversation has {MAX_BRANCHES} branches, which is the limit");
            return Err(error::status(Code::FailedPrecondition, "TOO_MANY_BRANCHES", message));
        }
        Ok(())
    }

    /// Moves the head of a branch other than the first past a turn that ends at `until`.
    pub(super) fn advance_branch(self, batch: &mut Batch, turn: &Turn, to: &Reference, until: i64) {
        let (branch, layout) = (&to.branch, Value::message(&to.layout));
        if !turn.aside {
            batch.execute(
                "UPDATE conversations SET branch = $4, updated_at = $5
                 WHERE tenant = $1 AND owner = $2 AND id = $3",
                self.key(params![branch, time::now()]),
            );
        }
        batch.require(
            "UPDATE branches SET agent = COALESCE(NULLIF($5, ''), agent), turns = turns + 1,
                 messages = $6, layout = $7
             WHERE tenant = $1 AND owner = $2 AND conversation = $3 AND id = $4 AND messages = $8",
            self.key(params![branch, &turn.agent, until, layout, to.base as i64]),
        );
    }

    /// The branches that have a turn, or none if only the first has.
    pub async fn branches(self, current: &str) -> Result<Vec<Branch>> {
        let sql = "SELECT id, fork FROM branches
            WHERE tenant = $1 AND owner = $2 AND conversation = $3 AND agent <> '' ORDER BY id";
        let mut branches = Vec::new();
        for row in self.db.query(sql, self.key(vec![])).await? {
            let (id, fork): (String, Fork) = (row.get(0)?, row.message(1)?);
            branches.push(Branch {
                current: id == current,
                id,
                parent: name_of(&fork.parent),
                source_run_id: fork.source_run_id,
                create_time: Some(time::timestamp(fork.created_at)),
            });
        }
        if !branches.is_empty() {
            let current = current.is_empty();
            branches.insert(0, Branch { id: MAIN.into(), current, ..Branch::default() });
        }
        Ok(branches)
    }
}

impl Head {
    /// What the API calls its branch.
    pub fn branch_name(&self) -> String {
        name_of(&self.branch)
    }
}
