//! Noticing that the database has gone back in time, after a restore or a failover that lost commits.
//!
//! A lost commit may have dispatched a write, which its run would then send again. So each replica
//! is a witness: it counts its commits, in memory and in the database. When the database may be
//! another one, nothing is committed until a roll call has had one of two results:
//!
//! - It is **confirmed**: it is on the same storage, or every witness has found its own count.
//! - It is **rewound**: a witness misses commits, or is not there to say. Every unfinished run is
//!   then taken from its owner and marked, so that a person is asked about its next write.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use reins_proto::time;
use reins_store::{Batch, Db, Error, Result, params};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::metadata::new_id;

/// How long a silent witness keeps its row, in milliseconds.
const WITNESS_LIFETIME: i64 = 30 * 24 * 3_600_000;

pub struct Timeline {
    db: Db,
    witness: String,
    /// How long a living replica may take to answer a roll call.
    lease: Duration,
    /// This replica's commits that the database has acknowledged.
    commits: AtomicI64,
    known: Mutex<Known>,
    on_rewind: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Known {
    /// The latest rewind that this replica has heard of.
    rewind_time: i64,
    /// Names a restore that an operator has declared, until that is recorded.
    label: Option<String>,
    /// The storage whose witnesses are awaited, and since when.
    waiting: Option<(String, Instant)>,
}

/// What the database says at one moment.
struct Reading {
    incarnation: String,
    confirmed_incarnation: String,
    confirmed_storage: String,
    rewind_time: i64,
    label: String,
    own_commits: i64,
}

impl Timeline {
    /// `on_rewind` is called whenever this replica learns of a rewind.
    pub fn new(
        db: Db,
        lease: Duration,
        restored: Option<String>,
        on_rewind: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let known = Mutex::new(Known { label: restored, ..Known::default() });
        let (commits, on_rewind) = (AtomicI64::new(0), Box::new(on_rewind));
        Self { db, witness: new_id(), lease, commits, known, on_rewind }
    }

    /// Commits the statements that `write` adds, to a database that is known to have lost nothing.
    pub async fn commit(&self, write: impl Fn(&mut Batch)) -> Result<()> {
        match self.commit_as_witness(&write).await {
            // Conflicts are rare, so it costs little not to know whose this one is.
            Err(Error::Conflict) => {
                self.roll_call().await?;
                self.commit_as_witness(&write).await
            }
            outcome => outcome,
        }
    }

    async fn commit_as_witness(&self, write: impl Fn(&mut Batch)) -> Result<()> {
        let mut batch = Batch::new();
        batch.require(
            "UPDATE witnesses SET commits = commits + 1, seen_time = {now}
             WHERE id = $1 AND commits >= $2 AND {incarnation} = (SELECT incarnation FROM timeline)
             RETURNING commits",
            params![&self.witness, self.commits.load(Ordering::Relaxed)],
        );
        write(&mut batch);
        let commits = self.db.commit(batch).await?[0].get(0)?;
        self.commits.fetch_max(commits, Ordering::Relaxed);
        Ok(())
    }

    /// Finds out whether commits are lost. It is `Unavailable` while other witnesses are awaited.
    pub async fn roll_call(&self) -> Result<()> {
        let mut known = self.known.lock().await;
        loop {
            match self.call_roll_once(&mut known).await {
                // Another replica has come to a result first.
                Err(Error::Conflict) => {}
                outcome => return outcome,
            }
        }
    }

    async fn call_roll_once(&self, known: &mut Known) -> Result<()> {
        let commits = self.commits.load(Ordering::Relaxed);
        let found = self.read().await?;
        // A rewind removes all witnesses, so one that is progress explains a missing count.
        let misses_commits = found.own_commits < commits && found.rewind_time <= known.rewind_time;
        let is_declared = known.label.as_ref().is_some_and(|label| *label != found.label);
        let is_starting = commits == 0;

        let mut rewind_time = found.rewind_time;
        let mut batch = Batch::new();
        if misses_commits || is_declared || is_starting || found.is_new_incarnation() {
            let storage = self.db.storage_id().await?;
            let is_same_storage = ["", &storage].contains(&found.confirmed_storage.as_str());
            let is_whole = !misses_commits
                && !is_declared
                && (is_same_storage || self.all_vouch(&storage, known).await?);
            if !is_whole {
                rewind_time = time::now().max(rewind_time.max(known.rewind_time) + 1);
            }
            found.conclude(&mut batch, &storage, rewind_time, known.label.as_deref());
        } else if found.own_commits >= commits {
            return Ok(());
        }
        batch.execute(
            "INSERT INTO witnesses VALUES ($1, $2, '', {now}) ON CONFLICT DO NOTHING",
            params![&self.witness, commits],
        );
        self.db.commit(batch).await?;

        if rewind_time != found.rewind_time {
            tracing::warn!(
                "the database has gone back in time; unfinished runs will ask before they write"
            );
        }
        if rewind_time != known.rewind_time {
            (self.on_rewind)();
        }
        *known = Known { rewind_time, ..Known::default() };
        Ok(())
    }

    async fn read(&self) -> Result<Reading> {
        let sql = "SELECT {incarnation}, incarnation, storage, rewind_time, label,
                   COALESCE((SELECT commits FROM witnesses WHERE id = $1), 0) FROM timeline";
        let row = self.db.first(sql, params![&self.witness]).await?;
        let row = row.ok_or_else(|| Error::Unavailable("its tables are being restored".into()))?;
        Ok(Reading {
            incarnation: row.get(0)?,
            confirmed_incarnation: row.get(1)?,
            confirmed_storage: row.get(2)?,
            rewind_time: row.get(3)?,
            label: row.get(4)?,
            own_commits: row.get(5)?,
        })
    }

    /// Vouches for this replica's own commits, and says whether all have done so who were alive at
    /// the last moment that the database knows of. It waits a lease for them.
    async fn all_vouch(&self, storage: &str, known: &mut Known) -> Result<bool> {
        let vouch = "UPDATE witnesses SET vouches_for = $2 WHERE id = $1";
        self.db.execute(vouch, params![&self.witness, storage]).await?;
        let sql = "SELECT vouches_for = $1 FROM witnesses
                   WHERE seen_time >= (SELECT MAX(seen_time) FROM witnesses) - $2";
        let answers = self.db.query(sql, params![storage, self.lease.as_millis() as i64]).await?;
        if answers.iter().all(|row| row.get(0) == Ok(true)) {
            return Ok(!answers.is_empty());
        }
        known.waiting.take_if(|(awaited, _)| awaited != storage);
        let (_, since) = known.waiting.get_or_insert_with(|| (storage.into(), Instant::now()));
        if since.elapsed() < self.lease {
            return Err(Error::Unavailable(
                "the replicas are checking that it lost nothing".into(),
            ));
        }
        Ok(false)
    }
}

impl Reading {
    fn is_new_incarnation(&self) -> bool {
        self.incarnation != self.confirmed_incarnation
    }

    /// Records the result of a roll call, which is a rewind if `rewind_time` is new. The batch
    /// conflicts if this reading is out of date.
    fn conclude(&self, batch: &mut Batch, storage: &str, rewind_time: i64, label: Option<&str>) {
        batch.require(
            "UPDATE timeline SET incarnation = $1, storage = $2, rewind_time = $3, label = $4
             WHERE {incarnation} = $1 AND incarnation = $5 AND rewind_time = $6",
            params![
                &self.incarnation,
                storage,
                rewind_time,
                label.unwrap_or(&self.label),
                &self.confirmed_incarnation,
                self.rewind_time
            ],
        );
        if rewind_time == self.rewind_time {
            let prune = "DELETE FROM witnesses WHERE seen_time < {now} - $1";
            batch.execute(prune, params![WITNESS_LIFETIME]);
            return;
        }
        batch.execute("DELETE FROM witnesses", params![]);
        // An epoch that was given out in the lost time must not come round again.
        batch.execute(
            "UPDATE work SET rewinds = rewinds + 1, owner = NULL, orphaned = FALSE,
             epoch = epoch + {now}, due_time = 0",
            params![],
        );
    }
}
