//! API keys at rest and in memory. A key has 256 random bits, so a plain SHA-256 hides it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use reins_mesh::error::exhausted;
use reins_proto::v1::{Caller, Key};
use reins_proto::{DEFAULT_TENANT, role, time};
use reins_store::{Batch, Db, Migrations, Row, Value, params};
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Principal, refused};
use crate::audit;
use crate::random::random_hex;

pub(crate) const TABLES: Migrations = Migrations {
    component: "keys",
    steps: &["
        CREATE TABLE api_keys (
            id TEXT PRIMARY KEY,
            tenant TEXT NOT NULL,
            hash BLOB NOT NULL UNIQUE,
            body BLOB NOT NULL,
            from_file BOOLEAN NOT NULL,
            revoke_time BIGINT
        );
        CREATE INDEX api_keys_by_tenant ON api_keys (tenant, id);
        CREATE INDEX api_keys_revoked ON api_keys (revoke_time) WHERE revoke_time IS NOT NULL"],
};

const POLL: Duration = Duration::from_secs(1);
/// No call is admitted if the list of revoked keys was last read longer ago than this.
const STALE: Duration = Duration::from_secs(3);
/// How far each poll looks back, for revocations that committed out of order.
const OVERLAP_MILLIS: i64 = 60_000;
const MAX_CACHED: usize = 100_000;
/// Keeps a flood of wrong keys from taking all of the database's connections.
const CONCURRENT_LOOKUPS: usize = 2;
/// How long a call may wait for its turn to look up a key.
const MAX_LOOKUP_WAIT: Duration = Duration::from_secs(5);
const MIN_ADMIN_KEY_BYTES: usize = 32;

/// A new API key.
pub fn generate_key() -> String {
    format!("reins_{}", random_hex())
}

type Hash = Vec<u8>;

pub(super) struct Keyring {
    db: Db,
    /// By id, which is only a part of the hash.
    cache: Mutex<HashMap<String, (Hash, Arc<Principal>)>>,
    lookups: Semaphore,
    /// Held by the call that reads revocations because the last poll is too old.
    catching_up: tokio::sync::Mutex<()>,
    /// When revocations were last read, and the time of the latest.
    polled: Mutex<(Option<Instant>, i64)>,
    /// The incarnation of the database that is known to have the cached keys.
    incarnation: Mutex<String>,
}

impl Keyring {
    pub fn new(db: Db) -> Self {
        Self {
            db,
            cache: Mutex::default(),
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
            catching_up: tokio::sync::Mutex::default(),
            polled: Mutex::default(),
            incarnation: Mutex::default(),
        }
    }

    pub async fn find(&self, secret: &str) -> Result<Arc<Principal>, Status> {
        let (id, hash) = fingerprint(secret);
        let cached = || {
            let cache = self.cache.lock();
            cache.get(&id).filter(|(known, _)| *known == hash).map(|(_, holder)| holder.clone())
        };
        if let Some(principal) = cached() {
            return Ok(principal);
        }
        let _turn = timeout(MAX_LOOKUP_WAIT, self.lookups.acquire()).await.map_err(|_| {
            exhausted("OVERLOADED", "too many unknown keys are being checked; try again", POLL)
        })?;
        if let Some(principal) = cached() {
            return Ok(principal);
        }
        let sql = "SELECT body, revoke_time FROM api_keys WHERE hash = $1";
        let row = self.db.first(sql, params![&*hash]).await?.ok_or_else(|| {
            refused("INVALID_KEY", "the API key is not known here; check the key and the server")
        })?;
        let principal = Arc::new(principal(read_key(&row)?));
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED {
            // One that is in use must stay, or its streams would miss its revocation.
            cache.retain(|_, (_, principal)| Arc::strong_count(principal) > 1);
        }
        Ok(cache.entry(id).or_insert((hash, principal)).1.clone())
    }

    pub async fn follow_revocations(&self) {
        loop {
            if let Err(error) = self.poll().await {
                tracing::debug!(%error, "cannot read revocations");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn ensure_fresh(&self) -> Result<(), Status> {
        let is_stale = || self.polled.lock().0.is_none_or(|time| time.elapsed() > STALE);
        if is_stale() {
            let _turn = self.catching_up.lock().await;
            if is_stale() {
                self.poll().await?;
            }
        }
        Ok(())
    }

    /// Marks the cached keys that have been revoked.
    pub async fn poll(&self) -> reins_store::Result<()> {
        let (started, mut latest) = (Instant::now(), self.polled.lock().1);
        self.drop_lost_keys().await?;
        let sql = "SELECT id, revoke_time FROM api_keys WHERE revoke_time > $1";
        for row in self.db.query(sql, params![latest - OVERLAP_MILLIS]).await? {
            if let Some((_, principal)) = self.cache.lock().get(row.get::<&str>(0)?) {
                principal.revoked.cancel();
            }
            latest = latest.max(row.get(1)?);
        }
        *self.polled.lock() = (Some(started), latest);
        Ok(())
    }

    /// A key that the database has lost could never be revoked, so it stops working.
    async fn drop_lost_keys(&self) -> reins_store::Result<()> {
        let incarnation = self.db.incarnation().await?;
        if *self.incarnation.lock() == incarnation {
            return Ok(());
        }
        let mut lost: HashSet<String> = self.cache.lock().keys().cloned().collect();
        for row in self.db.query("SELECT id FROM api_keys", params![]).await? {
            lost.remove(row.get::<&str>(0)?);
        }
        for (_, (_, principal)) in self.cache.lock().extract_if(|id, _| lost.contains(id)) {
            principal.revoked.cancel();
        }
        *self.incarnation.lock() = incarnation;
        Ok(())
    }

    /// Registers the key in `file`. A new one revokes the one that the file held before.
    pub async fn register_admin_key(&self, file: &Path, audit: &audit::Log) -> anyhow::Result<()> {
        let secret = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read the admin key {}", file.display()))?;
        let secret = secret.trim_start_matches('\u{feff}').trim();
        ensure!(
            secret.len() >= MIN_ADMIN_KEY_BYTES
                && secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "{} must hold one key of at least {MIN_ADMIN_KEY_BYTES} ASCII characters, such as the \
             output of `openssl rand -hex 32`",
            file.display()
        );
        use role::{ADMIN, APPROVER, AUDITOR, DELEGATE, OPERATOR, USER};
        let mut key = Key {
            tenant: DEFAULT_TENANT.into(),
            user: "admin".into(),
            roles: [ADMIN, APPROVER, AUDITOR, DELEGATE, OPERATOR, USER].map(String::from).into(),
            grantable_roles: vec![super::ANY_ROLE.into()],
            description: "from --admin-key-file".into(),
            ..Default::default()
        };
        let mut batch = Batch::new();
        let retire =
            "UPDATE api_keys SET revoke_time = {now} WHERE from_file AND revoke_time IS NULL";
        batch.execute(retire, Vec::new()).append(insert(&mut key, secret, true));
        match self.db.commit(batch).await {
            Err(reins_store::Error::Conflict) => return Ok(()),
            committed => committed?,
        };
        let mut record = audit::Record::new(audit, "key.register");
        record.set_resource(key.id);
        record.finish(None);
        Ok(audit.flush().await?)
    }
}

/// Completes `key`, and returns the statement that stores it.
pub(crate) fn insert(key: &mut Key, secret: &str, from_file: bool) -> Batch {
    let (id, hash) = fingerprint(secret);
    key.id = id;
    key.create_time = Some(time::timestamp(time::now()));
    let mut batch = Batch::new();
    batch.require(
        "INSERT INTO api_keys (id, tenant, hash, body, from_file) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING",
        params![&key.id, &key.tenant, hash, Value::message(key), from_file],
    );
    batch
}

/// From the columns `body, revoke_time`.
pub(crate) fn read_key(row: &Row) -> reins_store::Result<Key> {
    Ok(Key { revoke_time: row.get::<Option<i64>>(1)?.map(time::timestamp), ..row.message(0)? })
}

/// A key's id and hash.
fn fingerprint(secret: &str) -> (String, Hash) {
    let hash = digest(&SHA256, secret.as_bytes()).as_ref().to_vec();
    (format!("key_{}", hex::encode(&hash[..8])), hash)
}

fn principal(key: Key) -> Principal {
    let Key { id, tenant, user, roles, grantable_roles, .. } = key;
    let revoked = CancellationToken::new();
    if key.revoke_time.is_some() {
        revoked.cancel();
    }
    Principal {
        caller: Caller { tenant, user, roles, credential: id, ..Default::default() },
        grantable_roles,
        expire_time: key.expire_time.as_ref().map(time::millis),
        revoked,
    }
}

#[cfg(test)]
mod tests {
    use reins_store::testing::TestDb;

    use super::*;

    #[tokio::test]
    async fn a_flood_of_unknown_keys_is_shed_and_holds_up_no_known_one() {
        let file = TestDb::sqlite();
        let keyring = Keyring::new(file.open(&[TABLES]).await);
        keyring.db.commit(insert(&mut Key::default(), "known", false)).await.unwrap();
        keyring.find("known").await.unwrap();

        let _flood = keyring.lookups.acquire_many(CONCURRENT_LOOKUPS as u32).await.unwrap();
        keyring.find("known").await.unwrap();
        keyring.ensure_fresh().await.unwrap();
        let refusal = keyring.find("unknown").await.err().unwrap();
        assert_eq!(refusal.code(), tonic::Code::ResourceExhausted);
    }
}
