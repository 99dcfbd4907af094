//! Reading the log.

use reins_mesh::page;
use reins_proto::time;
use reins_proto::v1::{
    AuditCheckpoint, AuditEntry, ListAuditEntriesRequest, ListAuditEntriesResponse,
};
use reins_store::{Value, params};
use tonic::Status;

use super::{Log, table};

impl Log {
    pub(crate) async fn list(
        &self,
        tenant: &str,
        request: ListAuditEntriesRequest,
    ) -> Result<ListAuditEntriesResponse, Status> {
        let size = page::size(request.page_size)?;
        let (beyond, order) =
            if request.oldest_first { ("sequence > ?", "ASC") } else { ("sequence < ?", "DESC") };
        let text = |text: String| (!text.is_empty()).then(|| Value::from(text));
        let millis = |at: Option<_>| at.as_ref().map(time::millis).map(Value::from);
        let conditions = [
            (beyond, page::after::<i64>(&request.page_token)?.map(Value::from)),
            ("time >= ?", millis(request.start_time)),
            ("time < ?", millis(request.end_time)),
            ("(actor = ? OR delegate = ?)", text(request.actor)),
            ("run_id = ? AND run_id <> ''", text(request.run_id)),
            ("(action = ? OR (action > ? || '.' AND action < ? || '/'))", text(request.action)),
        ];
        let (mut sql, mut values) = (table::SELECT.to_owned(), params![tenant, size as i64 + 1]);
        for (condition, value) in conditions {
            if let Some(value) = value {
                values.push(value);
                sql += &format!(" AND {}", condition.replace('?', &format!("${}", values.len())));
            }
        }
        let rows =
            self.0.db.query(format!("{sql} ORDER BY sequence {order} LIMIT $2"), values).await?;
        let mut entries = rows.iter().map(table::read).collect::<Result<Vec<_>, _>>()?;
        let next_page_token = page::finish(&mut entries, size, |entry| entry.sequence);
        Ok(ListAuditEntriesResponse { entries, next_page_token })
    }

    /// The stored signature is passed on. Signing anew would vouch for whatever the table holds.
    pub(crate) async fn checkpoint(&self, tenant: &str) -> Result<AuditCheckpoint, Status> {
        let AuditEntry { sequence, hash, signature, .. } = table::head(&self.0.db, tenant).await?;
        let public_key = self.0.signer.public_key().to_vec();
        Ok(AuditCheckpoint { tenant: tenant.to_owned(), sequence, hash, signature, public_key })
    }
}
