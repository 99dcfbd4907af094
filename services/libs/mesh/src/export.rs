//! Pages of `ReadUser`, which goes through a service's tables one after another.

use prost::Message;
use reins_proto::v1::{ReadUserResponse, UserRecord, user_record};
use reins_store::{Db, Row, params};
use tonic::Status;

use crate::page;

const PAGE_BYTES: usize = 2 << 20;

/// One kind of record.
pub struct Section {
    /// Selects what is held about the user `$2` of the tenant `$1`. Its first two columns are `a`,
    /// a text, and `n`, a number, which together tell the rows apart. `$3` is the last `a` read.
    pub sql: String,
    /// How many rows to read at once.
    pub rows: usize,
    pub read: fn(&Row) -> reins_store::Result<Vec<UserRecord>>,
}

/// The section, and the key of the last row read in it.
type Cursor = (usize, i64, String);

/// A record that belongs to no other.
pub fn record(kind: user_record::Kind) -> Vec<UserRecord> {
    vec![UserRecord { kind: Some(kind), ..UserRecord::default() }]
}

pub async fn read(
    db: &Db,
    sections: &[Section],
    (tenant, user): (&str, &str),
    token: &str,
) -> Result<ReadUserResponse, Status> {
    let (index, n, a) = cursor(token)?;
    let Some(Section { sql, rows, read }) = sections.get(index) else {
        return Ok(ReadUserResponse::default());
    };
    let sql =
        format!("SELECT * FROM ({sql}) AS s WHERE (a, n) > ($3, $4) ORDER BY a, n LIMIT {rows}");
    let found = db.query(sql, params![tenant, user, a, n]).await?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    for (position, row) in found.iter().enumerate() {
        let more = read(row)?;
        bytes += more.iter().map(Message::encoded_len).sum::<usize>();
        records.extend(more);
        if bytes > PAGE_BYTES || position + 1 == *rows {
            let (a, n): (&str, i64) = (row.get(0)?, row.get(1)?);
            let next_page_token = page::token(format!("{index} {n} {a}"));
            return Ok(ReadUserResponse { records, next_page_token });
        }
    }
    let next = (index + 1 < sections.len()).then(|| page::token(format!("{} -1 ", index + 1)));
    Ok(ReadUserResponse { records, next_page_token: next.unwrap_or_default() })
}

fn cursor(token: &str) -> Result<Cursor, Status> {
    let Some(key) = page::after::<String>(token)? else { return Ok((0, -1, String::new())) };
    let parse = || {
        let mut parts = key.splitn(3, ' ');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.to_owned()))
    };
    parse()
        .ok_or_else(|| crate::error::invalid("page_token", "is not the token of a previous page"))
}
