//! Deletes the stored vectors, filter rules, OAuth records and leases that are no longer needed.

use std::time::Duration;

use reins_proto::time;
use reins_store::{Batch, Db, Result, params};

const DAY: i64 = 24 * 3_600_000;
/// A vector is only a cache. One that is still needed is made again.
const VECTOR_LIFETIME: i64 = 30 * DAY;
/// A run keeps the rules that it began with, so they outlast their successor's arrival by this much.
const RULES_GRACE: i64 = 90 * DAY;

pub async fn run(db: Db) {
    loop {
        tokio::time::sleep(Duration::from_secs(3600)).await;
        if let Err(error) = prune(&db, time::now()).await {
            tracing::warn!(%error, "cannot prune old vectors and rules");
        }
    }
}

async fn prune(db: &Db, now: i64) -> Result<()> {
    let mut batch = Batch::new();
    // Reins 0.1.0 stored no time.
    batch.execute("UPDATE tool_vectors SET store_time = $1 WHERE store_time IS NULL", params![now]);
    batch.execute("DELETE FROM tool_vectors WHERE store_time < $1", params![now - VECTOR_LIFETIME]);
    batch.execute("UPDATE filter_rules SET store_time = $1 WHERE store_time IS NULL", params![now]);
    batch.execute(
        "DELETE FROM filter_rules AS old WHERE EXISTS (
             SELECT 1 FROM filter_rules AS later WHERE later.tenant = old.tenant
             AND later.store_time > old.store_time AND later.store_time < $1
         )",
        params![now - RULES_GRACE],
    );
    batch.execute("DELETE FROM oauth_records WHERE expire_time < $1", params![now]);
    batch.execute("DELETE FROM leases WHERE expire_time < $1", params![now - DAY]);
    db.commit(batch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use reins_store::testing::TestDb;

    use super::*;

    reins_store::on_both_databases!(only_old_vectors_and_long_replaced_rules_are_deleted);

    async fn only_old_vectors_and_long_replaced_rules_are_deleted(db: TestDb) {
        let db = db.open(&[crate::MIGRATIONS]).await;
        let rows = [("a", "1", 1), ("a", "2", 2), ("a", "3", 199), ("b", "4", 1)];
        for table in ["filter_rules", "tool_vectors"] {
            for (tenant, name, day) in rows {
                let sql = format!("INSERT INTO {table} VALUES ($1, $2, $3, $4)");
                db.execute(sql, params![tenant, name, vec![0_u8], day * DAY]).await.unwrap();
            }
        }
        prune(&db, 200 * DAY).await.unwrap();
        let left = async |sql| {
            let rows = db.query(sql, vec![]).await.unwrap();
            rows.iter().map(|row| row.get::<&str>(0).unwrap()).collect::<String>()
        };
        assert_eq!(left("SELECT version FROM filter_rules ORDER BY version").await, "234");
        assert_eq!(left("SELECT digest FROM tool_vectors").await, "3");
    }
}
