//! `GrantService` and `ErasureService`: the grants that the registry holds for users, and the MCP
//! sessions that its executors do.

use reins_mesh::{caller, error};
use reins_proto::v1::erasure_service_server::ErasureService;
use reins_proto::v1::grant_service_server::GrantService;
use reins_proto::v1::{
    BeginConsentRequest, BeginConsentResponse, EndSessionsRequest, EraseUserRequest,
    EraseUserResponse, FinishConsentRequest, FinishConsentResponse, ListGrantsRequest,
    ListGrantsResponse, ReadUserRequest, ReadUserResponse, RevokeGrantRequest, RevokeGrantResponse,
    UserRecord, user_record,
};
use tonic::{Code, Request, Response};

use crate::Registry;
use crate::rpc::Reply;

#[tonic::async_trait]
impl GrantService for Registry {
    async fn begin_consent(
        &self,
        request: Request<BeginConsentRequest>,
    ) -> Reply<BeginConsentResponse> {
        let (caller, BeginConsentRequest { resource, loopback_url, .. }) =
            (caller(&request)?, request.get_ref());
        let mut found = self.inventory.tool_set(&caller, 0).await?.client_of(resource).await;
        if found.is_none() {
            // A released tool may never have been applied.
            found = self.inventory.with_drafts(&caller).await?.client_of(resource).await;
        }
        let (client, challenge) = found.ok_or_else(|| {
            let message =
                format!("no Tool or McpServer named `{resource:.80}` has `oauth` for users");
            error::status(Code::NotFound, "RESOURCE_NOT_FOUND", message)
        })?;
        let authorization_url =
            self.tokens.begin_consent(&client, &caller, loopback_url, &challenge).await?;
        Ok(Response::new(BeginConsentResponse { authorization_url }))
    }

    async fn finish_consent(
        &self,
        request: Request<FinishConsentRequest>,
    ) -> Reply<FinishConsentResponse> {
        self.tokens
            .finish_consent(&caller(&request)?, &request.get_ref().redirect_url)
            .await
            .map(Response::new)
    }

    async fn list_grants(&self, request: Request<ListGrantsRequest>) -> Reply<ListGrantsResponse> {
        let caller = caller(&request)?;
        Ok(Response::new(ListGrantsResponse {
            grants: self.tokens.grants(&caller.tenant, &caller.user).await?,
        }))
    }

    async fn revoke_grant(
        &self,
        request: Request<RevokeGrantRequest>,
    ) -> Reply<RevokeGrantResponse> {
        let warning = self.tokens.revoke(&caller(&request)?, &request.get_ref().id).await?;
        Ok(Response::new(RevokeGrantResponse { warnings: Vec::from_iter(warning) }))
    }
}

#[tonic::async_trait]
impl ErasureService for Registry {
    async fn erase_user(&self, request: Request<EraseUserRequest>) -> Reply<EraseUserResponse> {
        let (tenant, user) = (caller(&request)?.tenant, request.into_inner().user);
        self.tokens.erase(&tenant, &user).await?;
        self.pools.end_sessions(&EndSessionsRequest { tenant, user }).await?;
        Ok(Response::new(EraseUserResponse { done: true }))
    }

    async fn read_user(&self, request: Request<ReadUserRequest>) -> Reply<ReadUserResponse> {
        let grants = self.tokens.grants(&caller(&request)?.tenant, &request.get_ref().user).await?;
        let record = |grant| UserRecord {
            kind: Some(user_record::Kind::Grant(grant)),
            ..UserRecord::default()
        };
        Ok(Response::new(ReadUserResponse {
            records: grants.into_iter().map(record).collect(),
            next_page_token: String::new(),
        }))
    }
}
