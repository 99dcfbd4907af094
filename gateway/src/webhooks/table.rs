//! The stored deliveries. It is their receivers that wait in the queue, so that a receiver takes one
//! task however many of its deliveries are due, and a dead one delays no other.

use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::{Delivery, DeliveryState, ListDeliveriesRequest, WebhookEvent};
use reins_store::{Batch, Db, Migrations, Queue, Result, Row, Value, params};
use ring::digest::{SHA256, digest};

/// A delivery's `subject` is its top-level run or its alert. While its `state` is zero, it is tentative:
/// the run has yet to show whether the receiver wants it. Retries and retention count from `start_time`.
pub(crate) const TABLES: Migrations = Migrations {
    component: "webhooks",
    steps: &["
        CREATE TABLE receivers (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, due_time BIGINT);
        CREATE INDEX receivers_due ON receivers (due_time) WHERE due_time IS NOT NULL;
        CREATE TABLE deliveries (
            id TEXT PRIMARY KEY,
            tenant TEXT NOT NULL,
            receiver TEXT NOT NULL,
            user_id TEXT NOT NULL,
            subject TEXT NOT NULL,
            event BLOB NOT NULL,
            state BIGINT NOT NULL,
            attempts BIGINT NOT NULL,
            error TEXT NOT NULL,
            start_time BIGINT NOT NULL,
            due_time BIGINT
        );
        CREATE INDEX deliveries_due ON deliveries (tenant, receiver, due_time) WHERE due_time IS NOT NULL;
        CREATE INDEX deliveries_of_tenant ON deliveries (tenant, id);
        CREATE INDEX deliveries_of_subject ON deliveries (tenant, subject);
        CREATE INDEX deliveries_by_age ON deliveries (start_time)"],
};

pub(super) const QUEUE: Queue =
    Queue { table: "receivers", key: "id", due: "due_time", lease: Duration::from_secs(5) };

const RETENTION: Duration = Duration::from_hours(7 * 24);
const MAX_ERROR_BYTES: usize = 300;
const COLUMNS: &str = "id, receiver, event, state, attempts, error, due_time";

pub(super) struct NewDelivery<'a> {
    pub tenant: &'a str,
    pub receiver: &'a str,
    pub origin: &'a str,
    pub event: &'a WebhookEvent,
    pub is_tentative: bool,
    pub not_before: Option<i64>,
}

impl NewDelivery<'_> {
    /// Ids sort by their events' times.
    fn id(&self) -> String {
        let unique = [self.tenant, self.receiver, self.origin, &self.event.r#type].join("\0");
        let time = self.event.time.as_ref().map_or(0, time::millis);
        format!(
            "msg_{time:012x}{}",
            hex::encode(&digest(&SHA256, unique.as_bytes()).as_ref()[..10])
        )
    }

    pub fn insert(&self, batch: &mut Batch) {
        let Self { tenant, receiver, event, .. } = *self;
        let subject = event.alert.as_ref().map_or(&event.root_run_id, |alert| &alert.id);
        let state =
            if self.is_tentative { DeliveryState::Unspecified } else { DeliveryState::Pending };
        batch.execute(
            "INSERT INTO deliveries VALUES ($1, $2, $3, $4, $5, $6, $7, 0, '', COALESCE($8, {now}), COALESCE($8, {now}))
             ON CONFLICT DO NOTHING",
            params![self.id(), tenant, receiver, &event.user, subject, Value::message(event), state as i32, self.not_before],
        );
        make_due(batch, tenant, receiver);
    }

    /// Withdraws what has yet to be delivered to its receiver about earlier states of its alert.
    pub fn supersede(&self, batch: &mut Batch) {
        batch.execute(
            "UPDATE deliveries SET state = $5, due_time = NULL, error = 'the alert has changed since'
             WHERE tenant = $1 AND subject = $2 AND receiver = $3 AND id <> $4 AND due_time IS NOT NULL",
            params![self.tenant, self.event.alert.as_ref().map(|it| &it.id), self.receiver, self.id(), DeliveryState::Failed as i32],
        );
    }
}

fn make_due(batch: &mut Batch, tenant: &str, receiver: &str) {
    let sql = "INSERT INTO receivers VALUES ($1, $2, {now}) ON CONFLICT (id) DO UPDATE SET due_time = {now}";
    batch.execute(sql, params![format!("{tenant}/{receiver}"), tenant]);
}

/// Makes a receiver due when its next delivery is.
pub(super) async fn requeue(db: &Db, tenant: &str, receiver: &str) -> Result<()> {
    let (id, mut batch) = (format!("{tenant}/{receiver}"), Batch::new());
    // The lock comes first, so that the second statement sees the rows of whoever held it.
    batch.execute("UPDATE receivers SET due_time = NULL WHERE id = $1", params![&id]);
    batch.execute(
        "UPDATE receivers SET due_time = (
             SELECT MIN(due_time) FROM deliveries WHERE tenant = $2 AND receiver = $3 AND due_time IS NOT NULL
         ) WHERE id = $1",
        params![&id, tenant, receiver],
    );
    db.commit(batch).await.map(drop)
}

/// Takes up to `most` of a receiver's due deliveries for `lease`, each with how long it has been tried.
pub(super) async fn claim(
    db: &Db,
    tenant: &str,
    receiver: &str,
    most: usize,
    lease: Duration,
) -> Result<Vec<(Delivery, Duration)>> {
    let any_due = "SELECT 1 FROM deliveries WHERE tenant = $1 AND receiver = $2 AND due_time <= {now} LIMIT 1";
    if most == 0 || db.first(any_due, params![tenant, receiver]).await?.is_none() {
        return Ok(Vec::new());
    }
    let sql = format!(
        "UPDATE deliveries SET due_time = {{now}} + $4, attempts = attempts + 1
         WHERE due_time <= {{now}} AND id IN (
             SELECT id FROM deliveries WHERE tenant = $1 AND receiver = $2 AND due_time <= {{now}}
             ORDER BY due_time LIMIT $3
         ) RETURNING {COLUMNS}, {{now}} - start_time"
    );
    let rows =
        db.execute(sql, params![tenant, receiver, most as i64, lease.as_millis() as i64]).await?;
    rows.iter()
        .map(|row| Ok((read(row)?, Duration::from_millis(row.get::<i64>(7)?.max(0) as u64))))
        .collect()
}

/// Stores how an attempt went, unless the delivery has been claimed, resent or withdrawn since.
pub(super) async fn conclude(db: &Db, delivery: &Delivery, pause: Option<Duration>) -> Result<()> {
    let Delivery { id, attempts, state, error, .. } = delivery;
    let sql = "UPDATE deliveries SET state = $3, error = $4, due_time = {now} + $5
               WHERE id = $1 AND attempts = $2 AND due_time IS NOT NULL";
    let error = error[..error.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', "");
    db.execute(sql, params![id, *attempts, *state, error, pause.map(|it| it.as_millis() as i64)])
        .await
        .map(drop)
}

pub(super) async fn discard(db: &Db, id: &str) -> Result<()> {
    db.execute("DELETE FROM deliveries WHERE id = $1", params![id]).await.map(drop)
}

pub(crate) async fn resend(db: &Db, tenant: &str, id: &str) -> Result<Option<Delivery>> {
    let sql = "SELECT receiver FROM deliveries WHERE id = $1 AND tenant = $2 AND state <> 0";
    let Some(found) = db.first(sql, params![id, tenant]).await? else { return Ok(None) };
    let mut batch = Batch::new();
    batch.execute(
        format!(
            "UPDATE deliveries SET state = $2, attempts = 0, error = '', start_time = {{now}}, due_time = {{now}}
             WHERE id = $1 RETURNING {COLUMNS}"
        ),
        params![id, DeliveryState::Pending as i32],
    );
    make_due(&mut batch, tenant, found.get(0)?);
    db.commit(batch).await?.first().map(read).transpose()
}

/// The newest deliveries before the id `before`. The filter's `run_id` may be any subject.
pub(crate) async fn list(
    db: &Db,
    tenant: &str,
    filter: &ListDeliveriesRequest,
    before: &str,
    limit: usize,
) -> Result<Vec<Delivery>> {
    // Spelled out, so that the planner can choose the index.
    let subject = if filter.run_id.is_empty() { "$6 = ''" } else { "subject = $6" };
    let sql = format!(
        "SELECT {COLUMNS} FROM deliveries WHERE tenant = $1 AND id < $2 AND state <> 0 AND {subject}
         AND ($4 = '' OR receiver = 'Webhook/' || $4) AND (state = $5 OR $5 = 0) ORDER BY id DESC LIMIT $3"
    );
    let values =
        params![tenant, before, limit as i64, &filter.webhook, filter.state, &filter.run_id];
    db.query(sql, values).await?.iter().map(read).collect()
}

/// Why the latest delivery of an alert to its Monitor's webhook has failed, if it has.
pub(crate) async fn monitor_error(db: &Db, tenant: &str, alert_id: &str) -> Result<Option<String>> {
    let sql = "SELECT error FROM deliveries WHERE tenant = $1 AND subject = $2 AND receiver LIKE 'Monitor/%'
               ORDER BY id DESC LIMIT 1";
    db.first(sql, params![tenant, alert_id]).await?.map(|row| row.get(0)).transpose()
}

pub(crate) fn delete_receiver(batch: &mut Batch, tenant: &str, receiver: &str) {
    batch.execute(
        "DELETE FROM deliveries WHERE tenant = $1 AND receiver = $2",
        params![tenant, receiver],
    );
    batch.execute("DELETE FROM receivers WHERE id = $1", params![format!("{tenant}/{receiver}")]);
}

pub(crate) async fn erase_user(db: &Db, tenant: &str, user: &str) -> Result<()> {
    db.execute("DELETE FROM deliveries WHERE tenant = $1 AND user_id = $2", params![tenant, user])
        .await
        .map(drop)
}

pub(super) async fn prune_for_ever(db: &Db) {
    let old = "SELECT id FROM deliveries WHERE start_time < {now} - $1 LIMIT 1000";
    let age = || params![RETENTION.as_millis() as i64];
    loop {
        // It reads before it writes, so that an idle gateway commits nothing.
        while let Ok(Some(_)) = db.first(old, age()).await {
            let delete = format!("DELETE FROM deliveries WHERE id IN ({old})");
            if db.execute(delete, age()).await.is_err() {
                break;
            }
        }
        tokio::time::sleep(Duration::from_mins(10)).await;
    }
}

fn read(row: &Row) -> Result<Delivery> {
    Ok(Delivery {
        id: row.get(0)?,
        receiver: row.get(1)?,
        event: Some(row.message(2)?),
        state: row.get(3)?,
        attempts: row.get(4)?,
        error: row.get(5)?,
        next_time: row.get::<Option<i64>>(6)?.map(time::timestamp),
    })
}
