//! The catalogue as gRPC services, for the tenant of the caller that the gateway names.

use reins_mesh::caller;
use reins_proto::v1::resource_service_server::ResourceService;
use reins_proto::v1::secret_service_server::SecretService;
use reins_proto::v1::*;
use tonic::{Request, Response, Status};

use crate::{Catalog, Compiler};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl<C: Compiler> ResourceService for Catalog<C> {
    async fn apply_resources(
        &self,
        request: Request<ApplyResourcesRequest>,
    ) -> Reply<ApplyResourcesResponse> {
        self.apply(&caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn get_resource(
        &self,
        request: Request<GetResourceRequest>,
    ) -> Reply<GetResourceResponse> {
        self.get(&caller(&request)?.tenant, request.into_inner()).await.map(Response::new)
    }

    async fn list_resources(
        &self,
        request: Request<ListResourcesRequest>,
    ) -> Reply<ListResourcesResponse> {
        self.list(&caller(&request)?.tenant, request.into_inner()).await.map(Response::new)
    }

    async fn delete_resource(
        &self,
        request: Request<DeleteResourceRequest>,
    ) -> Reply<DeleteResourceResponse> {
        self.delete(&caller(&request)?.tenant, request.into_inner()).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl<C: Compiler> SecretService for Catalog<C> {
    async fn set_secret(&self, request: Request<SetSecretRequest>) -> Reply<SetSecretResponse> {
        self.define_secret(&caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn list_secrets(
        &self,
        request: Request<ListSecretsRequest>,
    ) -> Reply<ListSecretsResponse> {
        self.secrets().list(&caller(&request)?.tenant, request.get_ref()).await.map(Response::new)
    }

    async fn delete_secret(
        &self,
        request: Request<DeleteSecretRequest>,
    ) -> Reply<DeleteSecretResponse> {
        self.remove_secret(&caller(&request)?.tenant, request.get_ref()).await.map(Response::new)
    }
}
