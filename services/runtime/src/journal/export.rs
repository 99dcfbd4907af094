//! A user's runs and attachments, as `ReadUser` gives them.

use reins_mesh::export::{self, Section, record};
use reins_proto::v1::user_record::Kind;
use reins_proto::v1::{Origin, ReadUserResponse, UserRecord};
use reins_store::{Result, Row};
use tonic::Status;

use super::remarks::{self, Remarks};
use super::{Journal, encoding};
use crate::attachments;

/// Rows in a page. Each tree has at least one, so a page reads one tree more than this at most.
const ROWS: usize = 64;
/// A trial can act as any user, and holds a dataset's contents, which are not theirs to read.
const USERS_OWN: i32 = Origin::User as i32;

impl Journal {
    pub async fn read_user(
        &self,
        tenant: &str,
        user: &str,
        token: &str,
    ) -> Result<ReadUserResponse, Status> {
        // A tree's ids go on from its root's 32 characters with `.`, which `/` follows.
        let in_trees = |columns: &str, table: &str, id: &str| {
            format!(
                "SELECT {columns} FROM (
                     SELECT id AS root FROM runs WHERE tenant = $1 AND user_id = $2 AND parent_id IS NULL
                     AND origin = {USERS_OWN}
                     AND id >= SUBSTR($3, 1, 32) ORDER BY id LIMIT {ROWS} + 1
                 ) AS roots JOIN {table} ON {id} >= root AND {id} < root || '/'"
            )
        };
        let of_run = format!("id AS a, origin AS n, {}, listing", remarks::COLUMNS);
        let sections = [
            Section { sql: in_trees(&of_run, "runs", "id"), rows: ROWS, read: run },
            Section { sql: in_trees("run_id AS a, first_sequence AS n, events", "entries", "run_id"), rows: ROWS, read: events },
            Section {
                sql: format!("SELECT held.id AS a, tokens AS n, held.id, media_type, size, tokens, name, content
                    FROM (
                        SELECT id, MIN(name) AS name FROM attachment_references
                        WHERE tenant = $1 AND user_id = $2 AND id > $3
                        AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = run_id AND origin <> {USERS_OWN})
                        GROUP BY id ORDER BY id LIMIT 1
                    ) AS held
                    JOIN attachments x ON x.tenant = $1 AND x.id = held.id
                    JOIN attachment_contents c ON c.tenant = $1 AND c.id = held.id"),
                rows: 1,
                read: attachment,
            },
        ];
        export::read(&self.db, &sections, (tenant, user), token).await
    }
}

fn run(row: &Row) -> Result<Vec<UserRecord>> {
    Ok(record(Kind::Run(Remarks::read(row, 2)?.added_to(row.message(5)?))))
}

fn events(row: &Row) -> Result<Vec<UserRecord>> {
    let (run_id, events) = (row.get::<&str>(0)?, encoding::decode_events(row.get(2)?)?);
    let convert = |event| UserRecord {
        parent_id: run_id.into(),
        kind: Some(Kind::Event(event)),
        ..Default::default()
    };
    Ok(events.into_iter().map(convert).collect())
}

fn attachment(row: &Row) -> Result<Vec<UserRecord>> {
    let reference = attachments::reference(row, 2)?;
    Ok(record(Kind::Attachment(attachments::with_content(reference, row.get(7)?))))
}
