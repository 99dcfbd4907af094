//! Exports and erases a user's data, and deletes rows that are past their retention.

use std::collections::HashMap;
use std::time::Duration;

use reins_mesh::error::invalid;
use reins_mesh::export::{self, Section, record};
use reins_proto::time;
use reins_proto::v1::erasure_service_server::ErasureService;
use reins_proto::v1::user_record::Kind;
use reins_proto::v1::{
    EraseUserRequest, EraseUserResponse, ReadUserRequest, ReadUserResponse, Run,
};
use reins_store::{Batch, Db, Error, Row, Value, params};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::Evaluator;
use crate::online::records;
use crate::text::digest;

/// Records that go in one commit, so that other writers are not kept waiting.
const CHUNK: usize = 2000;
const UPLOAD_LIFETIME_MILLIS: i64 = 24 * 3_600_000;

#[tonic::async_trait]
impl ErasureService for Evaluator {
    async fn erase_user(
        &self,
        request: Request<EraseUserRequest>,
    ) -> Result<Response<EraseUserResponse>, Status> {
        let (tenant, user) = (reins_mesh::caller(&request)?.tenant, &request.get_ref().user);
        if user.is_empty() {
            return Err(invalid("user", "must name a user"));
        }
        Ok(Response::new(EraseUserResponse { done: erase(&self.db, &tenant, user).await? }))
    }

    async fn read_user(
        &self,
        request: Request<ReadUserRequest>,
    ) -> Result<Response<ReadUserResponse>, Status> {
        let (tenant, request) = (reins_mesh::caller(&request)?.tenant, request.into_inner());
        let of = |columns: &str, table: &str| {
            format!("SELECT {columns} FROM {table} WHERE tenant = $1 AND user_id = $2")
        };
        let case = |row: &Row| Ok(record(Kind::EvaluationCase(row.message(2)?)));
        let sections = [
            Section {
                sql: of(&format!("run_id AS a, end_time AS n, {}", records::COLUMNS), "records"),
                rows: 200,
                read: |row| Ok(record(Kind::RunRecord(records::record_at(row, 2)?))),
            },
            Section {
                sql: of("upload_id AS a, ordinal AS n, body", "staged_cases"),
                rows: 16,
                read: case,
            },
            Section { sql: of("set_id AS a, ordinal AS n, body", "cases"), rows: 16, read: case },
            Section {
                sql: of("experiment_id AS a, ordinal AS n, body", "trials"),
                rows: 50,
                read: |row| Ok(record(Kind::Trial(row.message(2)?))),
            },
        ];
        let page = export::read(&self.db, &sections, (&tenant, &request.user), &request.page_token);
        page.await.map(Response::new)
    }
}

/// Removes the cases and trials that come from a user's runs, and some of the records of those.
/// True once nothing is left.
pub async fn erase(db: &Db, tenant: &str, user: &str) -> Result<bool, Error> {
    let mut batch = Batch::new();
    batch.execute(
        "INSERT INTO erasures VALUES ($1, $2, $3)
         ON CONFLICT (tenant, digest) DO UPDATE SET erase_time = excluded.erase_time",
        params![tenant, digest([tenant, user]), time::now()],
    );
    for table in ["staged_cases", "cases", "trials"] {
        batch.execute(
            format!("DELETE FROM {table} WHERE tenant = $1 AND user_id = $2"),
            params![tenant, user],
        );
    }
    db.commit(batch).await?;
    delete_records(db, "tenant = $1 AND user_id = $2", params![tenant, user]).await
}

/// Deletes a chunk of the records that match. True once none is left.
async fn delete_records(db: &Db, condition: &str, params: Vec<Value>) -> Result<bool, Error> {
    let rows = db
        .query(format!("SELECT run_id FROM records WHERE {condition} LIMIT {CHUNK}"), params)
        .await?;
    let mut batch = Batch::new();
    for row in &rows {
        batch.execute("DELETE FROM records WHERE run_id = $1", params![row.get::<&str>(0)?]);
    }
    db.commit(batch).await?;
    Ok(rows.len() < CHUNK)
}

/// When users were erased, by the digest of tenant and user.
pub struct Erased(HashMap<Vec<u8>, i64>);

fn start(run: &Run) -> i64 {
    run.create_time.map_or(0, |time| time::millis(&time))
}

impl Erased {
    /// The erasures that could concern any of `runs`.
    pub async fn since(db: &Db, runs: impl Iterator<Item = &Run>) -> Result<Self, Error> {
        let sql = "SELECT digest, erase_time FROM erasures WHERE erase_time >= $1";
        let rows = db.query(sql, params![runs.map(start).min()]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<_, _>>().map(Self)
    }

    /// Whether the run's user was erased after it began.
    pub fn covers(&self, tenant: &str, run: &Run) -> bool {
        !self.0.is_empty()
            && self.0.get(&digest([tenant, &run.user])).is_some_and(|&time| time >= start(run))
    }
}

pub async fn prune(db: &Db, retention: Duration) {
    let pause = (retention / 10).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    loop {
        sleep(pause.min(Duration::from_secs(60))).await;
        let horizon =
            time::now().saturating_sub(retention.as_millis().try_into().unwrap_or(i64::MAX));
        if let Err(error) = prune_once(db, horizon).await {
            tracing::warn!(%error, "cannot remove old rows");
        }
        sleep(pause).await;
    }
}

/// Removes what is older than `horizon`, and uploads that have lapsed.
pub async fn prune_once(db: &Db, horizon: i64) -> Result<(), Error> {
    let lapsed = time::now() - UPLOAD_LIFETIME_MILLIS;
    let mut batch = Batch::new();
    batch.execute("DELETE FROM staged_cases WHERE create_time < $1", params![lapsed]);
    batch.execute("DELETE FROM uploads WHERE create_time < $1", params![lapsed]);
    batch.execute("DELETE FROM erasures WHERE erase_time < $1", params![horizon]);
    db.commit(batch).await?;
    // Without the order, PostgreSQL may expect early matches and read the whole table.
    let old = "end_time < $1 AND due_time IS NULL ORDER BY end_time";
    while !delete_records(db, old, params![horizon]).await? {}
    Ok(())
}
