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
        let (db, token) = (&self.0.db, page::after::<i64>(&request.page_token)?);
        let (mut after, mut before) =
            if request.oldest_first { (token, None) } else { (None, token) };
        let [since, until] =
            [request.start_time, request.end_time].map(|at| at.as_ref().map(time::millis));
        // Times are not quite in the order of the entries, so their index only narrows the range.
        // The sum keeps the planner from walking the primary key instead.
        if let Some(since) = since {
            let sql =
                "SELECT MIN(sequence + 0) - 1 FROM audit_entries WHERE tenant = $1 AND time >= $2";
            let first: Option<i64> = db.query(sql, params![tenant, since]).await?[0].get(0)?;
            after = after.max(first.or(Some(i64::MAX)));
        }
        if let (Some(until), None) = (until, before) {
            let sql =
                "SELECT MAX(sequence + 0) + 1 FROM audit_entries WHERE tenant = $1 AND time < $2";
            before = db.query(sql, params![tenant, until]).await?[0]
                .get::<Option<i64>>(0)?
                .or(Some(i64::MIN));
        }
        let text = |text: &str| (!text.is_empty()).then(|| Value::from(text));
        let common = [
            ("sequence > ?", after.map(Value::from)),
            ("sequence < ?", before.map(Value::from)),
            ("time + 0 >= ?", since.map(Value::from)),
            ("time + 0 < ?", until.map(Value::from)),
            ("run_id = ? AND run_id <> ''", text(&request.run_id)),
        ];

        // Each query tests only for equality, so an index gives its entries in their order.
        let actors = match request.actor.as_str() {
            "" => vec![("", None)],
            actor => {
                vec![("actor = ?", text(actor)), ("delegate = ? AND delegate <> ''", text(actor))]
            }
        };
        let actions = match request.action.as_str() {
            "" => vec![String::new()],
            action => self.actions_under(tenant, action).await?,
        };
        let (order, mut entries) = (if request.oldest_first { "ASC" } else { "DESC" }, Vec::new());
        let pairs = Vec::from_iter(
            actors.iter().flat_map(|actor| actions.iter().map(move |it| (actor, it))),
        );
        for (actor, action) in pairs {
            let (mut sql, mut values) =
                (table::SELECT.to_owned(), params![tenant, size as i64 + 1]);
            for (condition, value) in
                common.iter().cloned().chain([actor.clone(), ("action = ?", text(action))])
            {
                if let Some(value) = value {
                    values.push(value);
                    sql +=
                        &format!(" AND {}", condition.replace('?', &format!("${}", values.len())));
                }
            }
            for row in db.query(format!("{sql} ORDER BY sequence {order} LIMIT $2"), values).await?
            {
                entries.push(table::read(&row)?);
            }
        }
        entries.sort_by_key(
            |entry| if request.oldest_first { entry.sequence } else { -entry.sequence },
        );
        entries.dedup_by_key(|entry| entry.sequence);
        let next_page_token = page::finish(&mut entries, size, |entry| entry.sequence);
        Ok(ListAuditEntriesResponse { entries, next_page_token })
    }

    /// An action, and those in the log that go on from it with a dot.
    async fn actions_under(&self, tenant: &str, action: &str) -> reins_store::Result<Vec<String>> {
        let sql = "SELECT MIN(action) FROM audit_entries WHERE tenant = $1 AND action > $2 AND action < $3";
        let (mut actions, mut last) = (vec![action.to_owned()], format!("{action}."));
        loop {
            let rows = self.0.db.query(sql, params![tenant, last, format!("{action}/")]).await?;
            let Some(next) = rows[0].get::<Option<String>>(0)? else { return Ok(actions) };
            actions.push(next.clone());
            last = next;
        }
    }

    /// The stored signature is passed on. Signing anew would vouch for whatever the table holds.
    pub(crate) async fn checkpoint(&self, tenant: &str) -> reins_store::Result<AuditCheckpoint> {
        let db = &self.0.db;
        self.0.keys.refresh(db).await?;
        let start = table::start(db, tenant).await?;
        let AuditEntry { sequence, hash, signature, .. } = table::head(db, tenant).await?;
        let (tenant, public_key) = (tenant.to_owned(), self.0.keys.signer().public_key().to_vec());
        Ok(AuditCheckpoint { tenant, sequence, hash, signature, public_key, start })
    }
}
