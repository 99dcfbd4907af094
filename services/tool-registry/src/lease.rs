//! Leases, with which one replica at a time refreshes a token or sends a write that has lookups.

use std::time::Duration;

use reins_mesh::retry::Backoff;
use reins_proto::time;
use reins_store::{Batch, Db, Error, params};
use ring::digest::{SHA256, digest};
use tokio::time::{Instant, sleep};
use tonic::Status;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Leases(pub Db);

/// A lease that is dropped unreleased lasts until it expires, since its work may still be under
/// way.
pub struct Lease {
    db: Db,
    release: Batch,
}

impl Leases {
    /// Takes all `subjects` at once, until the time `until`. It gives up after `patience`.
    pub async fn take(
        &self,
        tenant: &str,
        subjects: Vec<String>,
        holder: &str,
        until: i64,
        patience: Duration,
    ) -> Result<Option<Lease>, Status> {
        // Hashing keeps users' data out of the table, and sorting prevents deadlocks.
        let mut names =
            Vec::from_iter(subjects.iter().map(|it| hex::encode(digest(&SHA256, it.as_bytes()))));
        names.sort();
        names.dedup();
        let last_try = Instant::now() + patience;
        let mut backoff = Backoff::between(FIRST_PAUSE, LONGEST_PAUSE);
        while Instant::now() < last_try {
            let (mut take, mut release) = (Batch::new(), Batch::new());
            for name in &names {
                take.require(
                    "INSERT INTO leases VALUES ($1, $2, $3, {now} + $4)
                     ON CONFLICT (tenant, name) DO UPDATE SET holder = $3, expire_time = {now} + $4
                     WHERE leases.expire_time < {now} OR leases.holder = $3",
                    params![tenant, name, holder, until - time::now()],
                );
                release.execute(
                    "DELETE FROM leases WHERE tenant = $1 AND name = $2 AND holder = $3",
                    params![tenant, name, holder],
                );
            }
            match self.0.commit(take).await {
                Ok(_) => return Ok(Some(Lease { db: self.0.clone(), release })),
                Err(Error::Conflict) => sleep(backoff.next_pause()).await,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

impl Lease {
    pub async fn release(self) {
        if let Err(error) = self.db.commit(self.release).await {
            tracing::warn!(%error, "cannot release a lease, so it lasts until its time is over");
        }
    }
}
