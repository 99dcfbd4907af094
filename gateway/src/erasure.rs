//! Forgetting a user, as a job that survives restarts.
//!
//! Every step is idempotent, so any replica may work on any job, and none needs to own it.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use reins_mesh::{Service, error};
use reins_proto::time;
use reins_proto::v1::erasure_service_client::ErasureServiceClient;
use reins_proto::v1::{AuditEntry, Caller, EraseUserRequest, Erasure};
use reins_store::{Db, Migrations, Row, Value, params};
use tokio::sync::Notify;
use tonic::{Code, Status};

use crate::backend::Backends;
use crate::{audit, webhooks};

pub(crate) const TABLES: Migrations = Migrations {
    component: "erasures",
    steps: &["
        CREATE TABLE erasures (
            tenant TEXT NOT NULL,
            user_id TEXT NOT NULL,
            id TEXT NOT NULL UNIQUE,
            caller BLOB NOT NULL,
            step BIGINT NOT NULL,
            error BLOB NOT NULL,
            create_time BIGINT NOT NULL,
            attempt_time BIGINT NOT NULL,
            end_time BIGINT,
            trace_id TEXT NOT NULL,
            PRIMARY KEY (tenant, user_id)
        );
        CREATE INDEX erasures_open ON erasures (attempt_time) WHERE end_time IS NULL"],
};

/// The runtime is first, because a run that is still going would write to the others again.
const STEPS: [&[Service]; 3] =
    [&[Service::Runtime], &[Service::ToolRegistry, Service::Memory], &[Service::Evaluator]];
/// How often to look for jobs that another replica left.
const IDLE: Duration = Duration::from_secs(5);
const BUSY: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Erasures {
    db: Db,
    backends: Backends,
    audit: audit::Log,
    /// Wakes the task that works on the jobs.
    started: Notify,
}

impl Erasures {
    pub fn new(db: Db, backends: Backends, audit: audit::Log) -> Self {
        Self { db, backends, audit, started: Notify::new() }
    }

    pub async fn start(&self, caller: &Caller, user: &str, trace_id: &str) -> Result<(), Status> {
        let id = uuid::Uuid::now_v7().to_string();
        // A job that is under way begins again, since the services that it has passed may have new data.
        let sql = "
            INSERT INTO erasures VALUES ($1, $2, $3, $4, 0, $5, {now}, 0, NULL, $6)
            ON CONFLICT (tenant, user_id) DO UPDATE
            SET id = $3, caller = $4, step = 0, error = $5, create_time = {now}, end_time = NULL,
                trace_id = $6";
        let values =
            params![&caller.tenant, user, id, Value::message(caller), Vec::new(), trace_id];
        self.db.execute(sql, values).await?;
        self.started.notify_one();
        Ok(())
    }

    pub async fn get(&self, tenant: &str, user: String) -> Result<Erasure, Status> {
        let sql = "SELECT step, error, create_time, end_time FROM erasures WHERE tenant = $1 AND user_id = $2";
        let row = self.db.first(sql, params![tenant, &user]).await?;
        let row = row.ok_or_else(|| {
            error::status(
                Code::NotFound,
                "ERASURE_NOT_FOUND",
                "nobody has asked to forget that user",
            )
        })?;
        let end_time = row.get::<Option<i64>>(3)?.map(time::timestamp);
        let pending = STEPS.into_iter().skip(row.get::<i64>(0)? as usize).flatten();
        Ok(Erasure {
            user,
            done: end_time.is_some(),
            pending_services: pending.map(Service::to_string).collect(),
            error: String::from_utf8_lossy(row.get(1)?).into_owned(),
            create_time: Some(time::timestamp(row.get(2)?)),
            end_time,
        })
    }

    /// Works on the open jobs, those that have waited longest first.
    pub async fn work(&self) {
        let sql = "SELECT id, user_id, caller, step, trace_id FROM erasures WHERE end_time IS NULL
                   ORDER BY attempt_time LIMIT 8";
        loop {
            let jobs = self.db.query(sql, Vec::new()).await.unwrap_or_default();
            let attempts = join_all(jobs.iter().map(|job| self.advance(job))).await;
            let pause = match attempts.iter().any(Result::is_ok) {
                true => BUSY,
                false if jobs.is_empty() => IDLE,
                false => RETRY,
            };
            let _ = tokio::time::timeout(pause, self.started.notified()).await;
        }
    }

    /// Tries the next step of a job, and stores how far it has got.
    async fn advance(&self, job: &Row) -> Result<(), Status> {
        let (id, user, step) = (job.get::<&str>(0)?, job.get::<&str>(1)?, job.get::<i64>(3)?);
        let caller: Caller = job.message(2)?;
        let calls = STEPS[step as usize].iter().map(|service| self.erase(*service, &caller, user));
        let outcome = try_join_all(calls).await.map(|done| !done.contains(&false));

        let next = step + i64::from(matches!(outcome, Ok(true)));
        let finished = next as usize == STEPS.len();
        if finished {
            webhooks::table::erase_user(&self.db, &caller.tenant, user).await?;
            let mut entry = AuditEntry {
                action: "user.erase".into(),
                resource: user.into(),
                decision: "done".into(),
                trace_id: job.get(4)?,
                ..Default::default()
            };
            audit::attribute(&mut entry, &caller);
            self.audit.record_once(id.to_owned(), entry);
            self.audit.flush().await?;
        }
        let error = outcome.as_ref().err().map_or("", Status::message).as_bytes();
        let sql = "UPDATE erasures SET step = $3, error = $4, attempt_time = {now}, end_time = $5
                   WHERE id = $1 AND step = $2";
        self.db.execute(sql, params![id, step, next, error, finished.then(time::now)]).await?;
        outcome.map(drop)
    }

    /// Asks one service to do its part, and returns whether it is done.
    async fn erase(&self, service: Service, caller: &Caller, user: &str) -> Result<bool, Status> {
        let channel = self.backends.of(service);
        let mut request = reins_mesh::request(caller, EraseUserRequest { user: user.to_owned() });
        request.set_timeout(STEP_TIMEOUT);
        // A replacement registry need not serve this method, or admit the gateway to it.
        let is_left_out = |status: &Status| {
            service == Service::ToolRegistry
                && matches!(status.code(), Code::Unimplemented | Code::PermissionDenied)
        };
        match ErasureServiceClient::new(channel.clone()).erase_user(request).await {
            Err(status) if is_left_out(&status) => Ok(true),
            response => Ok(response?.into_inner().done),
        }
    }
}
