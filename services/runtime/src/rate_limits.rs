//! Makes replicas back off together from a provider that has asked one of them to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use moka::sync::Cache;
use reins_models::Model;
use reins_proto::time;
use reins_store::{Db, Result, params};

/// A pause is stored only if it ends this many milliseconds after the one that others know of.
const TOLERANCE: i64 = 200;

pub struct RateLimits {
    db: Db,
    /// The Models that this replica has called lately, by tenant and name.
    in_use: Cache<(String, String), Arc<Model>>,
    replicas: AtomicUsize,
}

impl RateLimits {
    pub fn new(db: Db) -> Self {
        let in_use = Cache::builder().time_to_idle(Duration::from_secs(600)).build();
        Self { db, in_use, replicas: 1.into() }
    }

    pub fn set_replicas(&self, replicas: usize) {
        self.replicas.store(replicas, Ordering::Relaxed);
    }

    /// Notes that a Model is about to be called.
    pub fn track(&self, tenant: &str, model: &Arc<Model>) {
        let replicas = self.replicas.load(Ordering::Relaxed);
        model.limiter.share(replicas, Duration::ZERO);
        if replicas > 1 {
            let key = (tenant.to_owned(), model.name().to_owned());
            if !self.in_use.get(&key).is_some_and(|known| Arc::ptr_eq(&known, model)) {
                self.in_use.insert(key, model.clone());
            }
        }
    }

    pub async fn prune(&self) -> Result<()> {
        self.db
            .execute("DELETE FROM model_pauses WHERE end_time < {now}", params![])
            .await
            .map(drop)
    }

    /// Stores the pauses that this replica has been told of, and takes on the others'.
    pub async fn exchange(&self) -> Result<()> {
        if self.in_use.iter().next().is_none() {
            return Ok(());
        }
        let sql = "SELECT tenant, model, end_time FROM model_pauses WHERE end_time > {now}";
        let mut stored = HashMap::<(String, String), i64>::new();
        for row in self.db.query(sql, params![]).await? {
            stored.insert((row.get(0)?, row.get(1)?), row.get(2)?);
        }
        for (key, model) in Vec::from_iter(&self.in_use) {
            let (own, now) = (model.limiter.pause_left().as_millis() as i64, time::now());
            let others = stored.get(&*key).map_or(0, |end| end - now);
            if own > others + TOLERANCE {
                let sql = "INSERT INTO model_pauses VALUES ($1, $2, $3) ON CONFLICT (tenant, model)
                           DO UPDATE SET end_time = $3 WHERE model_pauses.end_time < $3";
                self.db.execute(sql, params![&key.0, &key.1, now + own]).await?;
            } else if others > own {
                let replicas = self.replicas.load(Ordering::Relaxed);
                model.limiter.share(replicas, Duration::from_millis(others as u64));
            }
        }
        Ok(())
    }
}
