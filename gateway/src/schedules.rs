//! Where each Schedule stands: when it is next due, and what became of its last time.

use std::time::Duration;

use reins_catalog::Snapshot;
use reins_proto::time;
use reins_proto::v1::{ResourceKind, ScheduleStatus};
use reins_store::{Batch, Db, Migrations, Queue, Result, Row, Value, params};
use tonic::Status;

use crate::definitions::{Definition, Schedule};

/// `next_time` is the earliest time that has not been dealt with, and `manual_time` that of a request
/// to run at once. Whoever changes either counts `generation` up, and makes the row due.
pub(crate) const TABLES: Migrations = Migrations {
    component: "schedules",
    steps: &["
        CREATE TABLE schedules (
            id TEXT PRIMARY KEY,
            tenant TEXT NOT NULL,
            name TEXT NOT NULL,
            paused BOOLEAN NOT NULL,
            next_time BIGINT,
            manual_time BIGINT,
            generation BIGINT NOT NULL,
            due_time BIGINT,
            last BLOB NOT NULL,
            earlier_run_id TEXT NOT NULL
        );
        CREATE UNIQUE INDEX schedules_by_name ON schedules (tenant, name);
        CREATE INDEX schedules_due ON schedules (due_time) WHERE due_time IS NOT NULL"],
};

pub(crate) const QUEUE: Queue =
    Queue { table: "schedules", key: "id", due: "due_time", lease: Duration::from_secs(5) };

const COLUMNS: &str =
    "tenant, name, paused, next_time, manual_time, generation, last, earlier_run_id, {now}";

/// A schedule's row, as it was at the database's time `now`.
pub(crate) struct Standing {
    pub tenant: String,
    pub name: String,
    pub paused: bool,
    pub next_time: Option<i64>,
    pub manual_time: Option<i64>,
    generation: i64,
    /// Only the last time, its outcome and the last run.
    pub last: ScheduleStatus,
    /// A run that had not ended when the last was started at once.
    pub earlier_run_id: String,
    pub now: i64,
}

/// What an admin can do to a schedule.
pub(crate) enum Steering {
    Pause,
    Resume { next_time: Option<i64> },
    RunNow,
}

pub(crate) fn id(tenant: &str, name: &str) -> String {
    format!("{tenant}/{name}")
}

pub(crate) fn definition<'a>(
    all: &'a Snapshot<Definition>,
    name: &str,
) -> Result<&'a Schedule, Status> {
    match &all.require(ResourceKind::Schedule, name)?.compiled {
        Definition::Schedule(schedule) => Ok(schedule),
        _ => unreachable!("a resource is compiled as its kind"),
    }
}

/// A new version keeps a pause, and a time that has already come.
pub(crate) fn save(batch: &mut Batch, tenant: &str, name: &str, schedule: &Schedule) {
    let sql = "INSERT INTO schedules VALUES ($1, $2, $3, FALSE, $4, NULL, 0, $4, $5, '')
        ON CONFLICT (id) DO UPDATE SET generation = schedules.generation + 1, due_time = {now},
        next_time = CASE WHEN schedules.paused OR schedules.next_time <= {now} THEN schedules.next_time ELSE $4 END";
    batch.execute(
        sql,
        params![id(tenant, name), tenant, name, schedule.next_after(time::now()), Vec::new()],
    );
}

pub(crate) fn delete(batch: &mut Batch, tenant: &str, name: &str) {
    batch.execute("DELETE FROM schedules WHERE id = $1", params![id(tenant, name)]);
}

pub(crate) async fn steer(db: &Db, id: &str, steering: Steering) -> Result<()> {
    let (change, values) = match steering {
        Steering::Pause => ("paused = TRUE, next_time = NULL", params![id]),
        Steering::Resume { next_time } => {
            ("paused = FALSE, next_time = COALESCE(next_time, $2)", params![id, next_time])
        }
        Steering::RunNow => ("manual_time = COALESCE(manual_time, {now})", params![id]),
    };
    let sql = format!(
        "UPDATE schedules SET {change}, generation = generation + 1, due_time = {{now}} WHERE id = $1"
    );
    db.execute(sql, values).await.map(drop)
}

impl Standing {
    pub async fn get(db: &Db, id: &str) -> Result<Option<Self>> {
        let row =
            db.first(format!("SELECT {COLUMNS} FROM schedules WHERE id = $1"), params![id]).await?;
        row.as_ref().map(Self::read).transpose()
    }

    pub async fn page(db: &Db, tenant: &str, after: &str, limit: usize) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM schedules WHERE tenant = $1 AND name > $2 ORDER BY name LIMIT $3"
        );
        db.query(sql, params![tenant, after, limit as i64]).await?.iter().map(Self::read).collect()
    }

    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            tenant: row.get(0)?,
            name: row.get(1)?,
            paused: row.get(2)?,
            next_time: row.get(3)?,
            manual_time: row.get(4)?,
            generation: row.get(5)?,
            last: row.message(6)?,
            earlier_run_id: row.get(7)?,
            now: row.get(8)?,
        })
    }

    /// Stores the outcome and, unless someone has changed them since they were read, the times. The
    /// row is not due again before `not_before`.
    pub async fn store(&self, db: &Db, not_before: i64) -> Result<()> {
        let (id, mut batch) = (id(&self.tenant, &self.name), Batch::new());
        let due =
            self.next_time.into_iter().chain(self.manual_time).min().map(|due| due.max(not_before));
        batch.execute(
            "UPDATE schedules SET last = $2, earlier_run_id = $3 WHERE id = $1",
            params![&id, Value::message(&self.last), &self.earlier_run_id],
        );
        batch.execute(
            "UPDATE schedules SET next_time = $3, manual_time = $4, due_time = $5, generation = generation + 1
             WHERE id = $1 AND generation = $2",
            params![&id, self.generation, self.next_time, self.manual_time, due],
        );
        db.commit(batch).await.map(drop)
    }
}
