//! `UserService`: forgetting a user, as a job that survives restarts.
//!
//! Every step is idempotent, so any replica may work on any job, and none needs to own it.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use reins_mesh::{Service, error};
use reins_proto::time;
use reins_proto::v1::erasure_service_client::ErasureServiceClient;
use reins_proto::v1::{
    AuditEntry, Caller, EraseUserRequest, Erasure, ForgetUserRequest, ForgetUserResponse,
    GetErasureRequest, GetErasureResponse,
};
use reins_store::{Migrations, Row, Value, params};
use tonic::{Code, Status};

use crate::call::Call;
use crate::identity::check_user;
use crate::{Gateway, audit};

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

pub(crate) async fn start(
    call: &mut Call,
    request: ForgetUserRequest,
) -> Result<ForgetUserResponse, Status> {
    check_subject(&call.caller, &request.user)?;
    let id = uuid::Uuid::now_v7().to_string();
    // A job that is under way begins again, since the services that it has passed may have new data.
    let sql = "
        INSERT INTO erasures VALUES ($1, $2, $3, $4, 0, $5, {now}, 0, NULL, $6)
        ON CONFLICT (tenant, user_id) DO UPDATE
        SET id = $3, caller = $4, step = 0, error = $5, create_time = {now}, end_time = NULL,
            trace_id = $6";
    let (caller, trace_id) = (Value::message(&call.caller), call.record.trace_id());
    let values = params![&call.caller.tenant, &request.user, id, caller, Vec::new(), trace_id];
    call.gateway.db.execute(sql, values).await?;
    call.gateway.erasures.notify_one();
    Ok(ForgetUserResponse { erasure: Some(read(call, request.user).await?) })
}

pub(crate) async fn get(
    call: &mut Call,
    request: GetErasureRequest,
) -> Result<GetErasureResponse, Status> {
    check_subject(&call.caller, &request.user)?;
    Ok(GetErasureResponse { erasure: Some(read(call, request.user).await?) })
}

fn check_subject(caller: &Caller, user: &str) -> Result<(), Status> {
    check_user("user", user)?;
    if caller.may_see(user) {
        return Ok(());
    }
    Err(error::status(
        Code::PermissionDenied,
        "ROLE_REQUIRED",
        "only an admin may name another user",
    ))
}

async fn read(call: &Call, user: String) -> Result<Erasure, Status> {
    let sql = "SELECT step, error, create_time, end_time FROM erasures WHERE tenant = $1 AND user_id = $2";
    let row = call.gateway.db.first(sql, params![&call.caller.tenant, &user]).await?;
    let row = row.ok_or_else(|| {
        error::status(Code::NotFound, "ERASURE_NOT_FOUND", "nobody has asked to forget that user")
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
pub(crate) async fn work(gateway: &Gateway) {
    let sql = "SELECT id, user_id, caller, step, trace_id FROM erasures WHERE end_time IS NULL
               ORDER BY attempt_time LIMIT 8";
    loop {
        let jobs = gateway.db.query(sql, Vec::new()).await.unwrap_or_default();
        let attempts = join_all(jobs.iter().map(|job| advance(gateway, job))).await;
        let pause = match attempts.iter().any(Result::is_ok) {
            true => BUSY,
            false if jobs.is_empty() => IDLE,
            false => RETRY,
        };
        let _ = tokio::time::timeout(pause, gateway.erasures.notified()).await;
    }
}

/// Tries the next step of a job, and stores how far it has got.
async fn advance(gateway: &Gateway, job: &Row) -> Result<(), Status> {
    let (id, user, step) = (job.get::<&str>(0)?, job.get::<&str>(1)?, job.get::<i64>(3)?);
    let caller: Caller = job.message(2)?;
    let calls = STEPS[step as usize].iter().map(|service| erase(gateway, *service, &caller, user));
    let outcome = try_join_all(calls).await.map(|done| !done.contains(&false));

    let next = step + i64::from(matches!(outcome, Ok(true)));
    let finished = next as usize == STEPS.len();
    if finished {
        let mut entry = AuditEntry {
            action: "user.erase".into(),
            resource: user.into(),
            decision: "done".into(),
            trace_id: job.get(4)?,
            ..Default::default()
        };
        audit::attribute(&mut entry, &caller);
        gateway.audit.record_once(id.to_owned(), entry);
        gateway.audit.flush().await?;
    }
    let error = outcome.as_ref().err().map_or("", Status::message).as_bytes();
    let sql = "UPDATE erasures SET step = $3, error = $4, attempt_time = {now}, end_time = $5
               WHERE id = $1 AND step = $2";
    gateway.db.execute(sql, params![id, step, next, error, finished.then(time::now)]).await?;
    outcome.map(drop)
}

/// Asks one service to do its part, and returns whether it is done.
async fn erase(
    gateway: &Gateway,
    service: Service,
    caller: &Caller,
    user: &str,
) -> Result<bool, Status> {
    let channel = match service {
        Service::Runtime => &gateway.backends.runtime,
        Service::ToolRegistry => &gateway.backends.registry,
        Service::Memory => &gateway.backends.memory,
        _ => &gateway.backends.evaluator,
    };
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
