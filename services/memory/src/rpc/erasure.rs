//! `ErasureService`

use reins_mesh::error::invalid;
use reins_proto::v1::erasure_service_server::ErasureService;
use reins_proto::v1::{EraseUserRequest, EraseUserResponse};
use reins_store::Batch;
use tonic::{Request, Response, Status};

use super::{Reply, open};
use crate::{Service, conversations};
use crate::{episodes, memories};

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
        let done = self.partitions.erased(&partitions).await.map_err(|error| {
            Status::unavailable(format!("cannot delete the user's vectors: {error:#}"))
        })?;
        Ok(Response::new(EraseUserResponse { done }))
    }
}
