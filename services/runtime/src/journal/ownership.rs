//! Which replica drives which run. Leases only decide when a run moves; that a former owner can do
//! no harm rests on the [`Fence`], not on any clock.

use std::sync::Arc;
use std::time::Duration;

use reins_fair::Flow;
use reins_store::{Result, Value, params};

use super::Journal;

/// The right to append to a tree of runs. Each new owner has a new epoch.
#[derive(Clone, Debug, PartialEq)]
pub struct Fence {
    pub owner: Arc<str>,
    pub epoch: i64,
}

pub struct Acquired {
    pub tenant: String,
    pub user: String,
    pub fence: Fence,
    /// Whether the previous owner died, and did not let go.
    pub orphaned: bool,
    /// How often the database has gone back in time since the run was accepted.
    pub rewinds: i64,
}

/// A run that is due, and is either nobody's or this replica's.
pub struct Due {
    pub id: String,
    pub owned: bool,
    pub signals: i64,
    pub flow: Flow,
}

pub struct Replica {
    pub id: String,
    /// Whether the connection over which it renewed its lease is still open.
    pub is_connected: bool,
}

pub struct Owned {
    pub id: String,
    pub tenant: String,
    pub user: String,
    pub fence: Fence,
    /// Whether the owner's lease is in force.
    pub leased: bool,
    /// Whether its owner got it after it had been freed.
    pub orphaned: bool,
}

impl Journal {
    pub async fn renew_lease(&self, replica: &str, duration: Duration) -> Result<()> {
        self.timeline
            .commit(|batch| {
                batch.execute(
                    "INSERT INTO replicas VALUES ($1, {now} + $2, {session}) ON CONFLICT (id)
                     DO UPDATE SET expire_time = excluded.expire_time, session = excluded.session",
                    params![replica, duration.as_millis() as i64],
                );
                batch
                    .execute("DELETE FROM replicas WHERE expire_time < {now} - 3600000", params![]);
            })
            .await
    }

    pub async fn end_lease(&self, replica: &str) -> Result<()> {
        self.db.execute("DELETE FROM replicas WHERE id = $1", params![replica]).await.map(drop)
    }

    /// The replicas whose leases are in force.
    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let sql = "SELECT id, session IS NULL OR session IN ({sessions}) FROM replicas WHERE expire_time >= {now}";
        let rows = self.db.query(sql, params![]).await?;
        rows.iter().map(|row| Ok(Replica { id: row.get(0)?, is_connected: row.get(1)? })).collect()
    }

    /// Ends a replica's lease early, unless it has connected again.
    pub async fn end_lease_if_disconnected(&self, replica: &str) -> Result<()> {
        let sql = "DELETE FROM replicas WHERE id = $1 AND session NOT IN ({sessions})";
        self.db.execute(sql, params![replica]).await.map(drop)
    }

    pub fn is_shared(&self) -> bool {
        self.db.is_shared()
    }

    /// Every run that has an owner.
    pub async fn owned(&self) -> Result<Vec<Owned>> {
        let sql = "SELECT run_id, tenant, owner, epoch,
                   owner IN (SELECT id FROM replicas WHERE expire_time >= {now}), orphaned, user_id
                   FROM work WHERE owner IS NOT NULL";
        let owned = |row: &reins_store::Row| {
            let fence = Fence { owner: row.get::<&str>(2)?.into(), epoch: row.get(3)? };
            let (leased, orphaned) = (row.get(4)?, row.get(5)?);
            Ok(Owned {
                id: row.get(0)?,
                tenant: row.get(1)?,
                user: row.get(6)?,
                fence,
                leased,
                orphaned,
            })
        };
        self.db.query(sql, params![]).await?.iter().map(owned).collect()
    }

    /// A queued turn is due once those before it are over, or at once if it is interrupted.
    pub async fn due(&self, replica: &str) -> Result<Vec<Due>> {
        let sql = "SELECT run_id, owner IS NOT NULL, signals, tenant, user_id FROM work
                   WHERE due_time <= {now} AND (owner IS NULL OR owner = $1)
                   AND (signals > 0 OR NOT EXISTS (
                       SELECT 1 FROM work AS earlier
                       WHERE earlier.tenant = work.tenant AND earlier.user_id = work.user_id
                       AND earlier.conversation_id = work.conversation_id AND earlier.turn < work.turn
                   ))";
        let due = |row: &reins_store::Row| {
            let flow = Flow::new(row.get(3)?, row.get(4)?);
            Ok(Due { id: row.get(0)?, owned: row.get(1)?, signals: row.get(2)?, flow })
        };
        self.db.query(sql, params![replica]).await?.iter().map(due).collect()
    }

    /// Takes a run that is due and has no owner, unless another replica is quicker.
    pub async fn acquire(&self, id: &str, replica: &Arc<str>) -> Result<Option<Acquired>> {
        let sql = "UPDATE work SET owner = $2, epoch = epoch + 1, due_time = NULL
                   WHERE run_id = $1 AND owner IS NULL AND due_time <= {now}
                   RETURNING tenant, epoch, orphaned, rewinds, user_id";
        self.become_owner(sql, params![id, &**replica], replica).await
    }

    /// Takes a run from a living owner, which is known not to be driving it.
    pub async fn seize(&self, run: &Owned, replica: &Arc<str>) -> Result<Option<Acquired>> {
        let sql = "UPDATE work SET owner = $2, epoch = epoch + 1, due_time = NULL
                   WHERE run_id = $1 AND epoch = $3 RETURNING tenant, epoch, orphaned, rewinds, user_id";
        self.become_owner(sql, params![&run.id, &**replica, run.fence.epoch], replica).await
    }

    async fn become_owner(
        &self,
        sql: &'static str,
        values: Vec<Value>,
        replica: &Arc<str>,
    ) -> Result<Option<Acquired>> {
        let rows = self.db.execute(sql, values).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let fence = Fence { owner: replica.clone(), epoch: row.get(1)? };
        Ok(Some(Acquired {
            tenant: row.get(0)?,
            user: row.get(4)?,
            fence,
            orphaned: row.get(2)?,
            rewinds: row.get(3)?,
        }))
    }

    pub async fn holds(&self, id: &str, fence: &Fence) -> Result<bool> {
        let sql = "SELECT 1 FROM work WHERE run_id = $1 AND owner = $2 AND epoch = $3";
        Ok(self.db.first(sql, params![id, &*fence.owner, fence.epoch]).await?.is_some())
    }

    /// Lets go of a run until `due`, or until it is interrupted. An interruption that came while it
    /// was owned has made it due already, and that stands.
    pub async fn disown(&self, id: &str, fence: &Fence, due: Option<i64>) -> Result<()> {
        let sql =
            "UPDATE work SET owner = NULL, orphaned = FALSE, due_time = COALESCE(due_time, $4)
                   WHERE run_id = $1 AND owner = $2 AND epoch = $3";
        self.db.execute(sql, params![id, &*fence.owner, fence.epoch, due]).await.map(drop)
    }

    /// Takes a run from an owner that is dead, and makes it due.
    pub async fn orphan(&self, id: &str, fence: &Fence) -> Result<()> {
        let sql = "UPDATE work SET owner = NULL, orphaned = TRUE, due_time = 0
                   WHERE run_id = $1 AND owner = $2 AND epoch = $3";
        self.db.execute(sql, params![id, &*fence.owner, fence.epoch]).await.map(drop)
    }

    /// Nothing is left to do for a run, and the next turn of its conversation may start.
    pub async fn retire(&self, id: &str) -> Result<()> {
        self.db.execute("DELETE FROM work WHERE run_id = $1", params![id]).await.map(drop)
    }

    pub async fn is_retired(&self, id: &str) -> Result<bool> {
        Ok(self.db.first("SELECT 1 FROM work WHERE run_id = $1", params![id]).await?.is_none())
    }

    /// How many runs wait for an earlier turn or for an owner.
    pub async fn count_queued(&self) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM work JOIN runs ON runs.id = work.run_id
                   WHERE state = $1 OR (owner IS NULL AND due_time <= {now})";
        let queued = reins_proto::v1::RunState::Queued as i32;
        self.db.first(sql, params![queued]).await?.map_or(Ok(0), |row| row.get(0))
    }
}
