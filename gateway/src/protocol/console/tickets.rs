//! Sign-in links and sessions, in the database so that any replica knows them.
//!
//! Each stands for the API key or JWT that made it, which is checked again on every use, so none
//! outlives its credential. The row holds that credential encrypted under a secret that only the
//! browser has, so the table is of no use to someone who reads it.

use std::time::Duration;

use reins_mesh::error;
use reins_store::{Batch, Db, Migrations, Row, params};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use tonic::{Code, Status};

pub(crate) const TABLES: Migrations = Migrations {
    component: "console",
    steps: &[
        "
        CREATE TABLE console_sessions (
            id BLOB PRIMARY KEY,
            tenant TEXT NOT NULL,
            credential BLOB NOT NULL,
            expire_time BIGINT NOT NULL
        );
        CREATE INDEX console_sessions_by_expiry ON console_sessions (expire_time)",
        "ALTER TABLE console_sessions ADD COLUMN nonce BIGINT NOT NULL DEFAULT 0",
    ],
};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Link,
    Session,
}

impl Kind {
    pub fn lifetime(self) -> Duration {
        match self {
            Self::Link => Duration::from_mins(15),
            Self::Session => Duration::from_hours(12),
        }
    }

    pub fn unknown(self) -> Status {
        let (reason, message) = match self {
            Self::Link => (
                "LINK_EXPIRED",
                "this link has been used or has expired; `reins console` prints a new one",
            ),
            Self::Session => ("NO_SESSION", "the session has ended; sign in again"),
        };
        error::status(Code::Unauthenticated, reason, message)
    }
}

/// What a link or a session stands for.
#[derive(Default, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Credential {
    /// An API key or a JWT.
    pub token: String,
    /// What gets the next JWT from the identity provider.
    pub refresh_token: Option<String>,
}

impl Credential {
    pub fn new(token: &str) -> Self {
        Self { token: token.to_owned(), refresh_token: None }
    }
}

/// What a secret gives access to: one row, and the credential in it.
pub(super) struct Ticket {
    kind: Kind,
    id: Vec<u8>,
    key: LessSafeKey,
}

impl Ticket {
    pub fn new(kind: Kind, secret: &str) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let derive = |purpose: u8| hmac::sign(&secret, &[kind as u8, purpose]);
        let key = UnboundKey::new(&CHACHA20_POLY1305, derive(1).as_ref());
        let key = LessSafeKey::new(key.expect("SHA-256 has the length of a key"));
        Self { kind, id: derive(0).as_ref().to_vec(), key }
    }

    /// Stores the credential, and removes the rows that have expired.
    pub async fn issue(self, db: &Db, tenant: &str, credential: &Credential) -> Result<(), Status> {
        let sealed = self.seal(credential, 0)?;
        let lifetime = self.kind.lifetime().as_millis() as i64;
        let mut batch = Batch::new();
        batch.execute("DELETE FROM console_sessions WHERE expire_time <= {now}", Vec::new());
        batch.execute(
            "INSERT INTO console_sessions (id, tenant, credential, expire_time)
             VALUES ($1, $2, $3, {now} + $4)",
            params![self.id, tenant, sealed, lifetime],
        );
        db.commit(batch).await?;
        Ok(())
    }

    /// Stores another credential, and leaves the ticket's end as it is.
    pub async fn replace(&self, db: &Db, credential: &Credential) -> Result<(), Status> {
        let number = fastrand::i64(1..);
        let sql = "UPDATE console_sessions SET credential = $2, nonce = $3 WHERE id = $1";
        db.execute(sql, params![&*self.id, self.seal(credential, number)?, number]).await?;
        Ok(())
    }

    pub async fn read(&self, db: &Db) -> Result<Credential, Status> {
        let sql =
            "SELECT credential, nonce FROM console_sessions WHERE id = $1 AND expire_time > {now}";
        self.open(db.first(sql, params![&*self.id]).await?)
    }

    /// Reads the credential and deletes its row. Of concurrent callers, only one succeeds.
    pub async fn spend(&self, db: &Db) -> Result<Credential, Status> {
        // A wrong secret, which anyone can send, is not worth a commit.
        self.read(db).await?;
        let sql = "DELETE FROM console_sessions WHERE id = $1 RETURNING credential, nonce";
        self.open(db.execute(sql, params![&*self.id]).await?.pop())
    }

    /// The refresh token has a line of its own, since no key or JWT has a line break.
    fn seal(&self, credential: &Credential, number: i64) -> Result<Vec<u8>, Status> {
        let mut sealed = match &credential.refresh_token {
            Some(refresh_token) => format!("{}\n{refresh_token}", credential.token).into_bytes(),
            None => credential.token.clone().into_bytes(),
        };
        (self.key.seal_in_place_append_tag(nonce(number), Aad::empty(), &mut sealed))
            .map_err(|_| Status::internal("the credential cannot be encrypted"))?;
        Ok(sealed)
    }

    fn open(&self, row: Option<Row>) -> Result<Credential, Status> {
        let row = row.ok_or_else(|| self.kind.unknown())?;
        let mut sealed = row.get::<&[u8]>(0)?.to_vec();
        let opened = self.key.open_in_place(nonce(row.get(1)?), Aad::empty(), &mut sealed);
        let text = String::from_utf8_lossy(opened.map_err(|_| self.kind.unknown())?);
        let mut lines = text.lines().map(String::from);
        Ok(Credential { token: lines.next().unwrap_or_default(), refresh_token: lines.next() })
    }
}

/// Each ticket has its own key, so its first credential can use the nonce zero. A replacement uses
/// a random one.
fn nonce(number: i64) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[..8].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use reins_store::on_both_databases;
    use reins_store::testing::TestDb;

    use super::*;

    const KEY: &str = "reins_a_credential";

    async fn issue(db: &Db, kind: Kind, secret: &str) -> Ticket {
        Ticket::new(kind, secret).issue(db, "acme", &Credential::new(KEY)).await.unwrap();
        Ticket::new(kind, secret)
    }

    async fn a_link_is_spent_once_and_is_no_session(db: TestDb) {
        let db = db.open(&[TABLES]).await;
        let link = issue(&db, Kind::Link, "secret").await;
        assert!(Ticket::new(Kind::Session, "secret").read(&db).await.is_err());
        let attempts = futures::future::join_all((0..8).map(|_| link.spend(&db))).await;
        assert_eq!(attempts.into_iter().flatten().collect::<Vec<_>>(), [Credential::new(KEY)]);
    }

    async fn an_expired_session_is_refused_and_then_removed(db: TestDb) {
        let db = db.open(&[TABLES]).await;
        let old = issue(&db, Kind::Session, "old").await;
        assert_eq!(old.read(&db).await.unwrap().token, KEY);
        let renewed = Credential { token: "jwt".into(), refresh_token: Some("next".into()) };
        old.replace(&db, &renewed).await.unwrap();
        assert_eq!(old.read(&db).await.unwrap(), renewed);
        db.execute("UPDATE console_sessions SET expire_time = 1", Vec::new()).await.unwrap();
        assert_eq!(old.read(&db).await.unwrap_err().code(), Code::Unauthenticated);

        issue(&db, Kind::Session, "new").await;
        let rows = db.query("SELECT credential FROM console_sessions", Vec::new()).await.unwrap();
        assert_eq!(rows.len(), 1);
        assert!(!String::from_utf8_lossy(rows[0].get::<&[u8]>(0).unwrap()).contains(KEY));
    }

    on_both_databases!(
        a_link_is_spent_once_and_is_no_session,
        an_expired_session_is_refused_and_then_removed,
    );
}
