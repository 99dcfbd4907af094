//! What the registry keeps for OAuth. Each record is encrypted with the secrets' key, and opens only
//! in its own row.

use reins_catalog::Catalog;
use reins_store::{Batch, Db, Value, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use crate::definition::Definitions;

/// The `expire_time` of a record that stays until it is deleted.
pub const NEVER: i64 = i64::MAX;
const ROW: &str = "tenant = $1 AND user_id = $2 AND kind = $3 AND name = $4";

/// Its JSON is a storage format.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// Identifies a record. `user` is empty for the OAuth client's own records.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub tenant: &'a str,
    pub user: &'a str,
    pub name: &'a str,
}

impl Key<'_> {
    fn values(self, kind: &str) -> Vec<Value> {
        params![self.tenant, self.user, kind, self.name]
    }

    fn context(self, kind: &str) -> Vec<u8> {
        ["oauth", self.tenant, self.user, kind, self.name].join("\0").into()
    }
}

/// A record, and the bytes that it was read from.
pub struct Stored<R> {
    pub record: R,
    sealed: Vec<u8>,
}

#[derive(Clone)]
pub struct Store {
    pub db: Db,
    pub catalog: Catalog<Definitions>,
}

impl Store {
    pub async fn get<R: Record>(&self, key: Key<'_>) -> Result<Option<Stored<R>>, Status> {
        let sql = format!("SELECT sealed FROM oauth_records WHERE {ROW} AND expire_time > {{now}}");
        let Some(row) = self.db.first(sql, key.values(R::KIND)).await? else { return Ok(None) };
        self.open(key, row.get(0)?)
    }

    /// A user's records of one kind, with their names.
    pub async fn list<R: Record>(
        &self,
        tenant: &str,
        user: &str,
    ) -> Result<Vec<(String, R)>, Status> {
        let sql = "SELECT name, sealed FROM oauth_records
            WHERE tenant = $1 AND user_id = $2 AND kind = $3 AND expire_time > {now} ORDER BY name";
        let mut records = Vec::new();
        for row in self.db.query(sql, params![tenant, user, R::KIND]).await? {
            let name: &str = row.get(0)?;
            records.extend(
                self.open(Key { tenant, user, name }, row.get(1)?)?
                    .map(|it| (name.to_owned(), it.record)),
            );
        }
        Ok(records)
    }

    /// Decrypts a record. If its key is no longer in the key file, the record counts as missing,
    /// and the user is asked for consent again.
    fn open<R: Record>(&self, key: Key<'_>, sealed: &[u8]) -> Result<Option<Stored<R>>, Status> {
        let text = self.catalog.secrets().unseal(sealed, &key.context(R::KIND))?;
        let record = text.and_then(|text| serde_json::from_str(&text).ok());
        Ok(record.map(|record| Stored { record, sealed: sealed.to_vec() }))
    }

    fn seal<R: Record>(&self, key: Key<'_>, record: &R) -> Result<Vec<u8>, Status> {
        let text =
            serde_json::to_string(record).map_err(|error| Status::internal(error.to_string()))?;
        self.catalog.secrets().seal(&text, &key.context(R::KIND))
    }

    /// The statement that stores a record, in place of any under its key.
    pub fn put<R: Record>(
        &self,
        key: Key<'_>,
        record: &R,
        expire_time: i64,
    ) -> Result<Batch, Status> {
        let mut batch = Batch::new();
        batch.execute(
            "INSERT INTO oauth_records VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (tenant, user_id, kind, name) DO UPDATE SET expire_time = $5, sealed = $6",
            [key.values(R::KIND), params![expire_time, self.seal(key, record)?]].concat(),
        );
        Ok(batch)
    }

    /// The statement that changes a record. It conflicts if that has since been changed or deleted.
    pub fn replace<R: Record>(
        &self,
        key: Key<'_>,
        old: &Stored<R>,
        new: &R,
    ) -> Result<Batch, Status> {
        let mut batch = Batch::new();
        let sql = format!("UPDATE oauth_records SET sealed = $6 WHERE {ROW} AND sealed = $5");
        batch.require(
            sql,
            [key.values(R::KIND), params![old.sealed.clone(), self.seal(key, new)?]].concat(),
        );
        Ok(batch)
    }

    /// The statement that deletes a record or, with `only`, that very version of it.
    pub fn delete<R: Record>(key: Key<'_>, only: Option<&Stored<R>>) -> Batch {
        let mut batch = Batch::new();
        let sealed = only.map(|it| it.sealed.clone()).unwrap_or_default();
        let sql = format!("DELETE FROM oauth_records WHERE {ROW} AND ($5 OR sealed = $6)");
        batch.execute(sql, [key.values(R::KIND), params![only.is_none(), sealed]].concat());
        batch
    }

    pub async fn commit(&self, batch: Batch) -> Result<(), Status> {
        Ok(self.db.commit(batch).await.map(drop)?)
    }

    pub async fn erase(&self, tenant: &str, user: &str) -> Result<(), Status> {
        let sql = "DELETE FROM oauth_records WHERE tenant = $1 AND user_id = $2 AND user_id <> ''";
        Ok(self.db.execute(sql, params![tenant, user]).await.map(drop)?)
    }

    /// Encrypts anew whatever is under an older key, which can then be removed from the file.
    pub async fn move_to_first_key(&self) -> reins_store::Result<()> {
        let (secrets, mut after) = (self.catalog.secrets(), params!["", "", "", ""]);
        while secrets.has_older_keys() {
            let sql = "SELECT tenant, user_id, kind, name, sealed FROM oauth_records
                WHERE (tenant, user_id, kind, name) > ($1, $2, $3, $4) ORDER BY tenant, user_id, kind, name LIMIT 500";
            let (rows, mut batch) = (self.db.query(sql, after.clone()).await?, Batch::new());
            if rows.is_empty() {
                break;
            }
            for row in &rows {
                let key = Key { tenant: row.get(0)?, user: row.get(1)?, name: row.get(3)? };
                let kind: &str = row.get(2)?;
                let old: &[u8] = row.get(4)?;
                after = key.values(kind);
                if let Some(new) = secrets.reseal(old, &key.context(kind)) {
                    let sql =
                        format!("UPDATE oauth_records SET sealed = $6 WHERE {ROW} AND sealed = $5");
                    batch.execute(sql, [after.clone(), params![old, new]].concat());
                }
            }
            self.db.commit(batch).await?;
        }
        Ok(())
    }
}
