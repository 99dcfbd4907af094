//! Removing references, and the content of an attachment with the last of them.
//!
//! A reference outlives its run while its conversation exists. Memory calls nobody, so the runtime
//! asks it from time to time.

use std::time::Duration;

use reins_mesh::Channel;
use reins_proto::time;
use reins_proto::v1::Caller;
use reins_store::{Batch, Error, Row, params};
use tonic::{Code, Status};

use super::Attachments;
use crate::conversation;

const BATCH: i64 = 100;
const MEMORY_TIMEOUT: Duration = Duration::from_secs(30);
const KEY: &str = "tenant, id, user_id, run_id";

impl Attachments {
    /// Looks at some references that no run holds, and returns how many. One whose conversation
    /// still exists is looked at `again` after so long.
    pub async fn sweep(&self, memory: &Channel, again: Duration) -> Result<usize, Status> {
        let sql = format!(
            "SELECT {KEY}, conversation_id FROM attachment_references WHERE check_time <= $1 ORDER BY check_time LIMIT $2"
        );
        let due = self.db.query(sql, params![time::now(), BATCH]).await?;
        for row in &due {
            let (tenant, user): (String, String) = (row.get(0)?, row.get(2)?);
            let owner = Caller { tenant, user, ..Caller::default() };
            match row.get::<Option<&str>>(4)? {
                Some(conversation) if exists(memory, &owner, conversation).await? => {
                    let sql = format!(
                        "UPDATE attachment_references SET check_time = $5 WHERE ({KEY}) = ($1, $2, $3, $4)"
                    );
                    let next = time::now() + again.as_millis() as i64;
                    self.db.execute(sql, [key(row)?, params![next]].concat()).await?;
                }
                _ => self.remove(row).await?,
            }
        }
        Ok(due.len())
    }

    /// Removes all of a user's references.
    pub async fn erase(&self, tenant: &str, user: &str) -> Result<(), Error> {
        let sql = format!(
            "SELECT {KEY} FROM attachment_references WHERE tenant = $1 AND user_id = $2 LIMIT $3"
        );
        loop {
            let held = self.db.query(sql.clone(), params![tenant, user, BATCH]).await?;
            if held.is_empty() {
                return Ok(());
            }
            for row in &held {
                self.remove(row).await?;
            }
        }
    }

    async fn remove(&self, reference: &Row) -> Result<(), Error> {
        let (key, mut batch) = (key(reference)?, Batch::new());
        batch.execute(
            "UPDATE attachments SET size = size WHERE tenant = $1 AND id = $2",
            key[..2].to_vec(),
        );
        batch.execute(
            format!("DELETE FROM attachment_references WHERE ({KEY}) = ($1, $2, $3, $4)"),
            key.clone(),
        );
        for table in ["attachment_contents", "attachments"] {
            let sql = format!(
                "DELETE FROM {table} WHERE tenant = $1 AND id = $2
                 AND NOT EXISTS (SELECT 1 FROM attachment_references WHERE tenant = $1 AND id = $2)"
            );
            batch.execute(sql, key[..2].to_vec());
        }
        self.db.commit(batch).await.map(drop)
    }
}

fn key(row: &Row) -> Result<Vec<reins_store::Value>, Error> {
    (0..4).map(|column| Ok(row.get::<&str>(column)?.into())).collect()
}

async fn exists(memory: &Channel, owner: &Caller, id: &str) -> Result<bool, Status> {
    match conversation::get(memory, owner, id, "", Some(MEMORY_TIMEOUT)).await {
        Err(status) if status.code() == Code::NotFound => Ok(false),
        found => found.map(|_| true),
    }
}
