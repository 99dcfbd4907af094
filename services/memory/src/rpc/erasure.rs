//! `ErasureService`

use reins_mesh::error::invalid;
use reins_proto::v1::erasure_service_server::ErasureService;
use reins_proto::v1::{EraseUserRequest, EraseUserResponse};
use reins_store::Batch;
use tonic::{Request, Response, Status};

use super::{Reply, open};
use crate::shelf::Shelf;
use crate::{Service, conversations};

#[tonic::async_trait]
impl ErasureService for Service {
    async fn erase_user(&self, request: Request<EraseUserRequest>) -> Reply<EraseUserResponse> {
        let (caller, EraseUserRequest { user }) = open(request)?;
        if user.is_empty() {
            return Err(invalid("user", "must not be empty"));
        }
        let shelves =
            [Shelf::episodes(&caller.tenant, &user), Shelf::memories(&caller.tenant, &user)];
        // Every write of a run locks one of these shelves first. So it either commits before this
        // and is deleted, or comes after and is refused.
        let mut batch = Batch::new();
        shelves.iter().for_each(|shelf| shelf.erase(&mut batch));
        conversations::erase(&mut batch, &caller.tenant, &user);
        self.db.commit(batch).await?;
        let done = self.shelves.erased(&shelves).await.map_err(|error| {
            Status::unavailable(format!("cannot delete the user's vectors: {error:#}"))
        })?;
        Ok(Response::new(EraseUserResponse { done }))
    }
}
