//! `ErasureService`

use reins_mesh::error::invalid;
use reins_mesh::export::{self, Section, record};
use reins_proto::v1::erasure_service_server::ErasureService;
use reins_proto::v1::user_record::Kind;
use reins_proto::v1::{
    Caller, EraseUserRequest, EraseUserResponse, Memory, ReadUserRequest, ReadUserResponse,
};
use reins_store::Batch;
use tonic::{Request, Response, Status};

use super::{Reply, open};
use crate::partition::Partition;
use crate::{Service, conversations, episodes, memories};

#[tonic::async_trait]
impl ErasureService for Service {
    async fn erase_user(&self, request: Request<EraseUserRequest>) -> Reply<EraseUserResponse> {
        let (caller, EraseUserRequest { user }) = open(request)?;
        if user.is_empty() {
            return Err(invalid("user", "must not be empty"));
        }
        let partitions =
            [episodes::of_user(&caller.tenant, &user), memories::of_user(&caller.tenant, &user)];
        // Every write of a run locks one of these partitions first. So it either commits before this
        // and is deleted, or comes after and is refused.
        let mut batch = Batch::new();
        partitions.iter().for_each(|partition| partition.erase(&mut batch));
        conversations::erase(&mut batch, &caller.tenant, &user);
        self.db.commit(batch).await?;
        let done = self.partitions.purge_indexes(&partitions).await.map_err(|error| {
            Status::unavailable(format!("cannot delete the user's vectors: {error:#}"))
        })?;
        Ok(Response::new(EraseUserResponse { done }))
    }

    async fn read_user(&self, request: Request<ReadUserRequest>) -> Reply<ReadUserResponse> {
        let (Caller { tenant, .. }, ReadUserRequest { user, page_token }) = open(request)?;
        // A partition's id is a hash, so it is safe to write into the query.
        let entries = |partition: Partition| {
            format!(
                "SELECT shelf AS a, seq AS n, body, id, superseded_by FROM entries
                 WHERE tenant = $1 AND shelf = '{}' AND $2 <> ''",
                partition.id()
            )
        };
        let mut sections = Vec::from(conversations::sections());
        sections.push(Section {
            sql: entries(memories::of_user(&tenant, &user)),
            rows: 500,
            read: |row| {
                let superseded_by = row.get::<Option<String>>(4)?.unwrap_or_default();
                Ok(record(Kind::Memory(Memory {
                    id: row.get(3)?,
                    superseded_by,
                    ..row.message(2)?
                })))
            },
        });
        sections.push(Section {
            sql: entries(episodes::of_user(&tenant, &user)),
            rows: 200,
            read: |row| Ok(record(Kind::Episode(row.message(2)?))),
        });
        export::read(&self.db, &sections, (&tenant, &user), &page_token).await.map(Response::new)
    }
}
