//! The outbox. Rows are deleted when acknowledged, so there is no cursor that could skip one.

use reins_mesh::Service;
use reins_proto::time;
use reins_proto::v1::FeedItem;
use reins_store::{Batch, Result, Value, params};

use super::{Journal, lists};

/// Who reads the outbox. Each has its own rows.
#[derive(Clone, Copy, Debug)]
pub enum Consumer {
    /// The gateway, for the audit log.
    Audit,
    /// The evaluator, for its records and online scores.
    Evaluation,
}

impl Consumer {
    pub(super) const ALL: [Self; 2] = [Self::Audit, Self::Evaluation];

    pub fn of(service: Service) -> Option<Self> {
        match service {
            Service::Gateway => Some(Self::Audit),
            Service::Evaluator => Some(Self::Evaluation),
            _ => None,
        }
    }

    /// Its stored name.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Audit => "audit",
            Self::Evaluation => "evaluation",
        }
    }
}

pub(super) fn push(batch: &mut Batch, consumer: Consumer, item: FeedItem) {
    let tenant = item.caller.as_ref().map(|caller| &caller.tenant);
    batch.execute(
        "INSERT INTO feed VALUES ($1, $2, $3, $4)",
        params![consumer.key(), &item.id, tenant, Value::message(&item)],
    );
}

impl Journal {
    pub async fn feed(&self, consumer: Consumer, limit: i64) -> Result<Vec<FeedItem>> {
        let sql = "SELECT item FROM feed WHERE consumer = $1 ORDER BY id LIMIT $2";
        let rows = self.db.query(sql, params![consumer.key(), limit]).await?;
        let mut items = rows.iter().map(|row| row.message(0)).collect::<Result<Vec<FeedItem>>>()?;
        items.sort_by_key(|item| item.time.as_ref().map(time::millis));
        Ok(items)
    }

    pub async fn acknowledge(&self, consumer: Consumer, ids: &[String]) -> Result<()> {
        let mut batch = Batch::new();
        for (list, ids) in lists(2, ids) {
            let sql = format!("DELETE FROM feed WHERE consumer = $1 AND id IN ({list})");
            batch.execute(sql, [params![consumer.key()], ids].concat());
        }
        self.db.commit(batch).await.map(drop)
    }

    /// How many items of each tenant wait for `consumer`, among the first `limit`.
    pub async fn backlog_by_tenant(
        &self,
        consumer: Consumer,
        limit: i64,
    ) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT tenant, COUNT(*) FROM (SELECT tenant FROM feed WHERE consumer = $1 LIMIT $2) AS items
                   GROUP BY tenant";
        let rows = self.db.query(sql, params![consumer.key(), limit]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }
}
