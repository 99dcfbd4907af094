//! Pruning the oldest entries. A signed record of the last one takes their place, so that the rest
//! still verify, and nobody without the key can pass a deletion off as pruning.

use std::time::Duration;

use reins_proto::time;
use reins_store::{Batch, Result, params};

use super::{Log, Verifier, keys, table};

/// Entries to look at for one commit. It is more than lie between two signatures.
const CHUNK: i64 = 5000;

impl Log {
    pub async fn prune_for_ever(&self, retention: Duration) {
        while !retention.is_zero() {
            let cutoff = time::now().saturating_sub(retention.as_millis() as i64);
            if let Err(error) = self.prune(cutoff).await {
                tracing::warn!(%error, "cannot prune the audit log");
            }
            tokio::time::sleep(
                (retention / 2).clamp(Duration::from_secs(1), Duration::from_secs(600)),
            )
            .await;
        }
    }

    pub(super) async fn prune(&self, cutoff: i64) -> Result<()> {
        for tenant in table::tenants(&self.0.db).await? {
            while self.prune_some(&tenant, cutoff).await? {}
        }
        Ok(())
    }

    /// Only entries that verify are pruned. Their times are then true, and evidence of tampering
    /// stays. The last entry always stays, since the next one is chained to it.
    async fn prune_some(&self, tenant: &str, cutoff: i64) -> Result<bool> {
        let db = &self.0.db;
        let oldest = "SELECT time FROM audit_entries WHERE tenant = $1 ORDER BY sequence LIMIT 1";
        if db
            .first(oldest, params![tenant])
            .await?
            .is_none_or(|row| row.get(0).unwrap_or(0_i64) >= cutoff)
        {
            return Ok(false);
        }
        let end = self.checkpoint(tenant).await?;
        let first = end.start.as_ref().map_or(0, |start| start.sequence) + 1;
        let sql = format!(
            "{} AND sequence >= $2 AND sequence < $3 ORDER BY sequence LIMIT $4",
            table::SELECT
        );
        let rows = db.query(sql, params![tenant, first, end.sequence, CHUNK]).await?;
        let (mut verifier, mut start) = (Verifier::new(end, None), None);
        for row in &rows {
            let entry = table::read(row)?;
            if entry.time.as_ref().is_none_or(|at| time::millis(at) >= cutoff) {
                break;
            }
            verifier.push(entry);
            start = verifier.signed_position().or(start);
        }
        let Some(start) = start else { return Ok(false) };

        let (mut batch, signer) = (Batch::new(), self.0.keys.signer());
        keys::require(&mut batch, signer);
        // This conflicts if another replica has pruned meanwhile.
        batch.require(
            "DELETE FROM audit_entries WHERE tenant = $1 AND sequence = $2",
            params![tenant, first],
        );
        batch.execute(
            "DELETE FROM audit_entries WHERE tenant = $1 AND sequence <= $2",
            params![tenant, start.sequence],
        );
        keys::set_start(&mut batch, signer, tenant, start);
        match db.commit(batch).await {
            Err(reins_store::Error::Conflict) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}
