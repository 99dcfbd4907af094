//! Images and files. Their content is stored once for a tenant, and everything else refers to it.
//! A reference belongs to its user, and the content goes with its last reference.

pub mod inspect;
mod removal;

use std::sync::LazyLock;

use regex::Regex;
use reins_mesh::error::{self, invalid};
use reins_models::Contents;
use reins_proto::time;
use reins_proto::v1::{Attachment, Caller};
use reins_store::{Batch, Db, Error, Row, params};
use tonic::{Code, Status};

/// In one message or result.
pub const MAX_ATTACHMENTS: usize = 32;
const MAX_NAME_BYTES: usize = 256;
/// How many uploads a user may have that have not lapsed, and after how many milliseconds they do.
const MAX_UPLOADS: i64 = 256;
const UPLOAD_LIFETIME: i64 = 24 * 3_600_000;

#[derive(Clone)]
pub struct Attachments {
    db: Db,
}

/// The attachments of one message, which have been checked and are not yet stored.
#[derive(Default)]
pub struct Checked {
    pub references: Vec<Attachment>,
    /// Of those that came with their content.
    contents: Contents,
}

impl Attachments {
    pub fn new(db: Db) -> Self {
        Self { db }
    }

    /// Checks what a request's `field` holds: new content, or the ids of the `owner`'s attachments.
    pub async fn check(
        &self,
        owner: &Caller,
        field: &str,
        given: Vec<Attachment>,
    ) -> Result<Checked, Status> {
        if given.len() > MAX_ATTACHMENTS {
            return Err(invalid(field, format!("may have at most {MAX_ATTACHMENTS} entries")));
        }
        let mut checked = Checked::default();
        for (index, attachment) in given.into_iter().enumerate() {
            let (field, name) = (format!("{field}[{index}]"), attachment.name.clone());
            if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
                return Err(invalid(
                    &field,
                    format!("needs a name of up to {MAX_NAME_BYTES} printable bytes"),
                ));
            }
            let parts = [attachment.id.len(), attachment.data.len(), attachment.text.len()];
            let outcome = match parts.map(|length| length > 0) {
                [true, false, false] => {
                    let held = self
                        .find(owner, &attachment.id)
                        .await?
                        .ok_or_else(|| not_found(&attachment.id))?;
                    checked.references.push(if name.is_empty() {
                        held
                    } else {
                        Attachment { name: name.clone(), ..held }
                    });
                    Ok(())
                }
                [false, true, false] | [false, false, true] => checked.add(attachment).await,
                [false, false, false] => Err("is empty".into()),
                _ => Err("must have only one of `id`, `data` and `text`".into()),
            };
            let named = if name.is_empty() { "it".into() } else { format!("{name:?}") };
            outcome.map_err(|problem| invalid(&field, format!("{named} {problem}")))?;
        }
        Ok(checked)
    }

    /// Stores attachments that a run has been given by a tool.
    pub async fn store(
        &self,
        checked: &Checked,
        owner: &Caller,
        run_id: &str,
    ) -> Result<(), Error> {
        let mut batch = Batch::new();
        checked.store(&mut batch, owner, run_id);
        self.db.commit(batch).await.map(drop)
    }

    /// Stores an attachment that no message has yet.
    pub async fn upload(&self, checked: &Checked, owner: &Caller) -> Result<(), Status> {
        let sql = "SELECT COUNT(*) FROM attachment_references WHERE tenant = $1 AND user_id = $2 AND run_id = ''";
        let held = self.db.first(sql, params![&owner.tenant, &owner.user]).await?;
        if held.map_or(Ok(0), |row| row.get(0))? >= MAX_UPLOADS {
            let message = format!(
                "the user has {MAX_UPLOADS} uploads that no message has used, which is the limit"
            );
            return Err(error::status(Code::FailedPrecondition, "TOO_MANY_UPLOADS", message));
        }
        Ok(self.store(checked, owner, "").await?)
    }

    /// The reference with this id, if `owner` has one.
    pub async fn find(&self, owner: &Caller, id: &str) -> Result<Option<Attachment>, Error> {
        let sql = "SELECT a.id, media_type, size, tokens, name FROM attachments a
            JOIN attachment_references r ON r.tenant = a.tenant AND r.id = a.id
            WHERE a.tenant = $1 AND a.id = $2 AND user_id = $3 LIMIT 1";
        let row = self.db.first(sql, params![&owner.tenant, id, &owner.user]).await?;
        row.map(|row| reference(&row, 0)).transpose()
    }

    /// Whether `owner` has the attachment through a top-level run, or through its conversation.
    pub async fn is_in(&self, owner: &Caller, id: &str, run_id: &str) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM attachment_references WHERE tenant = $1 AND id = $2 AND user_id = $3
            AND (run_id = $4 OR conversation_id = (SELECT conversation_id FROM runs WHERE id = $4))";
        Ok(self.db.first(sql, params![&owner.tenant, id, &owner.user, run_id]).await?.is_some())
    }

    /// The attachments of `owner` whose ids `text` holds.
    pub async fn named_in(&self, owner: &Caller, text: &str) -> Result<Vec<Attachment>, Error> {
        static ID: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(&format!("{}[0-9a-f]{{32}}", Attachment::ID_PREFIX))
                .expect("a valid pattern")
        });
        let mut named = Vec::<Attachment>::new();
        for id in ID.find_iter(text).take(MAX_ATTACHMENTS).map(|found| found.as_str()) {
            if named.iter().all(|it| it.id != id) {
                named.extend(self.find(owner, id).await?);
            }
        }
        Ok(named)
    }

    /// The content of an attachment, unless `owner` has no reference to it any more.
    pub async fn content(&self, owner: &Caller, id: &str) -> Result<Option<Vec<u8>>, Error> {
        let sql =
            "SELECT content FROM attachment_contents WHERE tenant = $1 AND id = $2 AND EXISTS (
            SELECT 1 FROM attachment_references WHERE tenant = $1 AND id = $2 AND user_id = $3)";
        let row = self.db.first(sql, params![&owner.tenant, id, &owner.user]).await?;
        row.map(|row| row.get(0)).transpose()
    }
}

impl Checked {
    /// Takes an attachment that has its `data` or `text`. The error says what is wrong with that.
    pub async fn add(
        &mut self,
        Attachment { mut name, data, text, .. }: Attachment,
    ) -> Result<(), String> {
        let inspected = tokio::task::spawn_blocking(move || match text.is_empty() {
            true => inspect::data(&data).map(|reference| (reference, data)),
            false => inspect::text(&text).map(|reference| (reference, text.into_bytes())),
        });
        let (reference, content) = inspected.await.map_err(|_| "cannot be read")??;
        name.retain(|c| !c.is_control());
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        self.contents.insert(reference.id.clone(), content);
        self.references.push(Attachment { name, ..reference });
        Ok(())
    }

    /// Takes in the attachments of another message, to be stored with these.
    pub fn extend(&mut self, other: Self) {
        self.references.extend(other.references);
        self.contents.extend(other.contents);
    }

    /// Adds the references of a top-level run, whose row must be there or earlier in the batch.
    pub fn store(&self, batch: &mut Batch, owner: &Caller, run_id: &str) {
        let Caller { tenant, user, .. } = owner;
        let check_time = run_id.is_empty().then(|| time::now() + UPLOAD_LIFETIME);
        // Writers that lock rows in the same order cannot deadlock.
        let mut references = Vec::from_iter(&self.references);
        references.sort_by_key(|it| &it.id);
        references.dedup_by_key(|it| it.id.clone());
        for Attachment { id, name, media_type, size, tokens, .. } in references {
            batch.execute(
                "INSERT INTO attachments VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (tenant, id) DO UPDATE SET size = $4",
                params![tenant, id, media_type, *size, *tokens],
            );
            if let Some(content) = self.contents.get(id) {
                let sql =
                    "INSERT INTO attachment_contents VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
                batch.execute(sql, params![tenant, id, content.as_slice()]);
            }
            batch.execute(
                "DELETE FROM attachment_references WHERE tenant = $1 AND id = $2 AND user_id = $3 AND run_id = ''",
                params![tenant, id, user],
            );
            batch.execute(
                "INSERT INTO attachment_references
                 VALUES ($1, $2, $3, $4, (SELECT conversation_id FROM runs WHERE id = $4), $5, $6)
                 ON CONFLICT DO NOTHING",
                params![tenant, id, user, run_id, name, check_time],
            );
        }
    }
}

/// A reference with its content in the field that suits its type.
pub fn with_content(reference: Attachment, content: Vec<u8>) -> Attachment {
    match reference.kind() {
        Some(_) => Attachment { data: content, ..reference },
        None => Attachment { text: String::from_utf8_lossy(&content).into_owned(), ..reference },
    }
}

/// Reads a row that has an id, a type, a size, tokens and a name from its column `first` on.
pub fn reference(row: &Row, first: usize) -> Result<Attachment, Error> {
    Ok(Attachment {
        id: row.get(first)?,
        media_type: row.get(first + 1)?,
        size: row.get(first + 2)?,
        tokens: row.get(first + 3)?,
        name: row.get(first + 4)?,
        ..Attachment::default()
    })
}

/// Another user's attachment is reported exactly as one that does not exist.
pub fn not_found(id: &str) -> Status {
    let message = format!("this user has no attachment {:?}", &id[..id.floor_char_boundary(80)]);
    error::status(Code::NotFound, "ATTACHMENT_NOT_FOUND", message)
}
