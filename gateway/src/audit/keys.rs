//! Which key signs the log, and how the next one takes its place.
//!
//! A replica may hold two keys, and uses the one that the database names. So replicas that have
//! been given the next key go on working when one of them puts it in force.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::bail;
use reins_proto::time;
use reins_proto::v1::{AuditEntry, AuditStart};
use reins_store::{Batch, Db, Error, Result, Value, params};

use super::chain::{self, ROTATE, Signer};
use super::table;

pub(super) struct Keys {
    /// The replica's own key comes first.
    signers: Vec<Signer>,
    in_force: AtomicUsize,
}

impl Keys {
    /// The first replica decides which key signs. After that, one whose `other` key is in force
    /// replaces that with its `own`, unless that has been replaced itself.
    pub async fn open(db: &Db, own: Signer, other: Option<Signer>) -> anyhow::Result<Self> {
        let insert = "INSERT INTO audit_signer VALUES (1, $1) ON CONFLICT DO NOTHING";
        db.execute(insert, params![own.public_key()]).await?;
        let keys = Self { signers: [own].into_iter().chain(other).collect(), in_force: 0.into() };
        loop {
            if !keys.refresh(db).await? {
                bail!(
                    "the audit log is signed with another key; set --audit-key-file to that key, or \
                     --other-audit-key-file if you are replacing it"
                );
            }
            let (own, retired) =
                (&keys.signers[0], "SELECT 1 FROM audit_retired_keys WHERE public_key = $1");
            if keys.in_force.load(Ordering::Relaxed) == 0
                || db.first(retired, params![own.public_key()]).await?.is_some()
            {
                return Ok(keys);
            }
            match rotate(db, keys.signer(), own).await {
                // Another replica has written an entry, or has replaced the key first.
                Err(Error::Conflict) => {}
                outcome => outcome?,
            }
        }
    }

    pub fn signer(&self) -> &Signer {
        &self.signers[self.in_force.load(Ordering::Relaxed)]
    }

    /// Reads which key is in force, and returns whether this replica has it.
    pub async fn refresh(&self, db: &Db) -> Result<bool> {
        let rows = db.query("SELECT public_key FROM audit_signer", params![]).await?;
        let is_named =
            |signer: &Signer| rows.iter().any(|row| row.get(0) == Ok(signer.public_key()));
        let index = self.signers.iter().position(is_named);
        index.inspect(|index| self.in_force.store(*index, Ordering::Relaxed));
        Ok(index.is_some())
    }
}

/// Makes a batch conflict unless `signer` is in force. It also makes writers take turns.
pub(super) fn require(batch: &mut Batch, signer: &Signer) {
    batch.require(
        "UPDATE audit_signer SET id = id WHERE public_key = $1",
        params![signer.public_key()],
    );
}

/// In every log, `old` signs an entry that names `new`, and `new` signs the next.
async fn rotate(db: &Db, old: &Signer, new: &Signer) -> Result<()> {
    let (mut batch, tenants) = (Batch::new(), table::tenants(db).await?);
    require(&mut batch, old);
    batch.execute("UPDATE audit_signer SET public_key = $1", params![new.public_key()]);
    batch.execute("INSERT INTO audit_retired_keys VALUES ($1)", params![old.public_key()]);
    let unchanged =
        "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM audit_entries WHERE tenant > $1 AND tenant < $2)";
    let bounds: Vec<_> =
        [""].into_iter().chain(tenants.iter().map(String::as_str)).chain(["\u{10ffff}"]).collect();
    for pair in bounds.windows(2) {
        // No tenant has got its first entry since they were listed.
        batch.require(unchanged, params![pair[0], pair[1]]);
    }
    for tenant in &tenants {
        let mut head = super::writer::stored_head(db, old, tenant).await?;
        for (action, signer) in [(ROTATE, old), ("audit.key", new)] {
            let entry = AuditEntry {
                tenant: tenant.clone(),
                time: Some(time::timestamp(time::now())),
                action: action.into(),
                resource: hex::encode(new.public_key()),
                decision: "ok".into(),
                ..Default::default()
            };
            let entry = chain::extend(&mut head, entry);
            let origin = uuid::Uuid::now_v7().simple().to_string();
            table::insert(
                &mut batch,
                &origin,
                AuditEntry { signature: signer.sign(&entry.hash), ..entry },
            );
        }
        let start = match table::start(db, tenant).await? {
            None => AuditStart { public_key: old.public_key().to_vec(), ..Default::default() },
            Some(start) if chain::is_start_signed(old.public_key(), tenant, &start) => start,
            // To sign a forged start would vouch for it.
            Some(_) => continue,
        };
        set_start(&mut batch, new, tenant, start);
    }
    db.commit(batch).await?;
    tracing::info!(public_key = hex::encode(new.public_key()), "the audit log has a new key");
    Ok(())
}

pub(super) fn set_start(batch: &mut Batch, signer: &Signer, tenant: &str, start: AuditStart) {
    batch.execute(
        "INSERT INTO audit_starts VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET start = $2",
        params![tenant, Value::message(&signer.sign_start(tenant, start))],
    );
}
