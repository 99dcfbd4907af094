//! Named, versioned lists of cases. A version never changes, except that erasure removes cases.

pub mod identity;
pub mod recording;
#[cfg(test)]
mod tests;
pub mod upload;

use futures::{Stream, TryStreamExt, stream};
use reins_mesh::{error, page};
use reins_proto::v1::{
    Case, Dataset, ListCasesRequest, ListCasesResponse, ListDatasetsRequest, ListDatasetsResponse,
};
use reins_store::{Batch, Db, Error, params};
use tonic::{Code, Status};

use crate::text::quote;

/// A page of cases stops growing at this size, so that it fits a message.
const PAGE_BYTES: i64 = 2 << 20;

/// One stored version.
pub struct Version {
    pub dataset: Dataset,
    pub set_id: String,
    digest: Vec<u8>,
}

/// The cases of a version, or of an upload.
#[derive(Clone, Copy)]
pub struct Cases<'a> {
    db: &'a Db,
    /// The table, and the condition that selects them from it.
    source: &'static str,
    tenant: &'a str,
    id: &'a str,
}

/// A case with its place in the dataset. Places ascend, and may have gaps.
pub struct StoredCase {
    pub ordinal: i64,
    pub case: Case,
    /// Whether the case came with its id.
    named: bool,
}

impl<'a> Cases<'a> {
    pub fn stored(db: &'a Db, tenant: &'a str, set_id: &'a str) -> Self {
        Self { db, source: "cases WHERE tenant = $1 AND set_id = $2", tenant, id: set_id }
    }

    fn staged(db: &'a Db, tenant: &'a str, upload_id: &'a str) -> Self {
        Self {
            db,
            source: "staged_cases WHERE tenant = $1 AND upload_id = $2",
            tenant,
            id: upload_id,
        }
    }

    /// All of them in order, with one page in memory at a time.
    pub fn stream(self) -> impl Stream<Item = Result<StoredCase, Error>> + Send + 'a {
        let pages = stream::try_unfold(Some(-1), move |after| async move {
            let Some(after) = after else { return Ok::<_, Error>(None) };
            let (page, next) = self.page(after, 256).await?;
            Ok(Some((stream::iter(page.into_iter().map(Ok)), next)))
        });
        pages.try_flatten()
    }

    pub async fn contains(self, ordinal: i64) -> Result<bool, Error> {
        let sql = format!("SELECT 1 FROM {} AND ordinal = $3", self.source);
        Ok(self.db.first(sql, params![self.tenant, self.id, ordinal]).await?.is_some())
    }

    /// The cases that follow `after`, and the place of the last if there are more.
    async fn page(self, after: i64, size: usize) -> Result<(Vec<StoredCase>, Option<i64>), Error> {
        let Self { db, source, tenant, id } = self;
        let sizes = format!(
            "SELECT ordinal, LENGTH(body) FROM {source} AND ordinal > $3 ORDER BY ordinal LIMIT $4"
        );
        let sizes = db.query(sizes, params![tenant, id, after, size as i64 + 1]).await?;
        let (mut last, mut bytes, mut more) = (after, 0, false);
        for (index, row) in sizes.iter().enumerate() {
            more = index == size || bytes >= PAGE_BYTES;
            if more {
                break;
            }
            last = row.get(0)?;
            bytes += row.get::<i64>(1)?;
        }
        let bodies = format!(
            "SELECT ordinal, case_id, body FROM {source} AND ordinal > $3 AND ordinal <= $4
             ORDER BY ordinal"
        );
        let mut cases = Vec::new();
        for row in db.query(bodies, params![tenant, id, after, last]).await? {
            let case: Case = row.sealed(2)?;
            let named = !case.id.is_empty();
            cases.push(StoredCase {
                ordinal: row.get(0)?,
                case: Case { id: row.get(1)?, ..case },
                named,
            });
        }
        Ok((cases, more.then_some(last)))
    }
}

/// Version zero asks for the current one.
async fn find(db: &Db, tenant: &str, name: &str, version: i64) -> Result<Option<Version>, Error> {
    let sql = "SELECT body, set_id, digest FROM datasets
               WHERE tenant = $1 AND name = $2 AND (version = $3 OR $3 = 0)
               ORDER BY version DESC LIMIT 1";
    let Some(row) = db.first(sql, params![tenant, name, version]).await? else { return Ok(None) };
    Ok(Some(Version { dataset: row.message(0)?, set_id: row.get(1)?, digest: row.get(2)? }))
}

pub async fn get(db: &Db, tenant: &str, name: &str, version: i64) -> Result<Version, Status> {
    find(db, tenant, name, version).await?.ok_or_else(|| {
        let which = if version == 0 { String::new() } else { format!("version {version} of a ") };
        let message =
            format!("there is no {which}dataset named {}; see `reins eval datasets`", quote(name));
        error::status(Code::NotFound, "DATASET_NOT_FOUND", message)
    })
}

pub async fn list(
    db: &Db,
    tenant: &str,
    request: ListDatasetsRequest,
) -> Result<ListDatasetsResponse, Status> {
    let size = page::size(request.page_size)?;
    let (by_name, limit) = (request.name.is_empty(), size as i64 + 1);
    let rows = if by_name {
        let after: String = page::after(&request.page_token)?.unwrap_or_default();
        let sql = "SELECT body FROM datasets AS d WHERE tenant = $1 AND name > $2 AND version =
                       (SELECT MAX(version) FROM datasets WHERE tenant = d.tenant AND name = d.name)
                   ORDER BY name LIMIT $3";
        db.query(sql, params![tenant, after, limit]).await?
    } else {
        get(db, tenant, &request.name, 0).await?;
        let before = page::after(&request.page_token)?.unwrap_or(i64::MAX);
        let sql = "SELECT body FROM datasets WHERE tenant = $1 AND name = $2 AND version < $3
                   ORDER BY version DESC LIMIT $4";
        db.query(sql, params![tenant, request.name, before, limit]).await?
    };
    let mut datasets =
        rows.iter().map(|row| row.message(0)).collect::<Result<Vec<Dataset>, _>>()?;
    let key = |last: &Dataset| if by_name { last.name.clone() } else { last.version.to_string() };
    let next_page_token = page::finish(&mut datasets, size, key);
    Ok(ListDatasetsResponse { datasets, next_page_token })
}

pub async fn list_cases(
    db: &Db,
    tenant: &str,
    request: ListCasesRequest,
) -> Result<ListCasesResponse, Status> {
    // The token holds the version, so that a new one does not get mixed into the listing.
    let token = page::after::<String>(&request.page_token)?;
    let position = token.map_or(Some((request.version, -1)), |token| {
        let (version, after) = token.split_once('/')?;
        version.parse().ok().zip(after.parse().ok())
    });
    let (version, after) =
        position.ok_or_else(|| error::invalid("page_token", "is not from a page of cases"))?;
    let Version { dataset, set_id, .. } = get(db, tenant, &request.dataset, version).await?;
    let size = page::size(request.page_size)?;
    let (cases, next) = Cases::stored(db, tenant, &set_id).page(after, size).await?;
    let next = next.map(|last| page::token(format!("{}/{last}", dataset.version)));
    let cases = cases.into_iter().map(|stored| stored.case).collect();
    Ok(ListCasesResponse { cases, next_page_token: next.unwrap_or_default() })
}

pub async fn delete(db: &Db, tenant: &str, name: &str) -> Result<(), Status> {
    get(db, tenant, name, 0).await?;
    let mut batch = Batch::new();
    for sql in [
        "DELETE FROM cases WHERE tenant = $1
         AND set_id IN (SELECT set_id FROM datasets WHERE tenant = $1 AND name = $2)",
        "DELETE FROM datasets WHERE tenant = $1 AND name = $2",
    ] {
        batch.execute(sql, params![tenant, name]);
    }
    let unused = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM experiments
                      WHERE tenant = $1 AND dataset = $2 AND lease_time IS NOT NULL)";
    batch.require(unused, params![tenant, name]);
    db.commit(batch).await.map(drop).map_err(|cause| match cause {
        Error::Conflict => {
            let message = "an experiment is running on the dataset; cancel it or let it finish";
            error::status(Code::FailedPrecondition, "DATASET_IN_USE", message)
        }
        cause => cause.into(),
    })
}
