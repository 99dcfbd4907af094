//! `RuntimeService` and `ErasureService`: what only other services ask of the runtime.

use std::time::Duration;

use reins_mesh::caller;
use reins_mesh::error::invalid;
use reins_proto::time;
use reins_proto::v1::erasure_service_client::ErasureServiceClient;
use reins_proto::v1::erasure_service_server::ErasureService;
use reins_proto::v1::runtime_service_server::RuntimeService;
use reins_proto::v1::{
    CheckVariablesRequest, CheckVariablesResponse, CompleteConsentRequest, CompleteConsentResponse,
    DropScratchRequest, DropScratchResponse, EraseUserRequest, EraseUserResponse,
    GetOpeningRequest, GetOpeningResponse, ListWaitingMessagesRequest, ListWaitingMessagesResponse,
    Origin, PinAgentRequest, PinAgentResponse, ReadUserRequest, ReadUserResponse,
    RehearseRunRequest, RehearseRunResponse, SignWebhookRequest, SignWebhookResponse,
    TakeFeedRequest, TakeFeedResponse, user_record,
};
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};

use super::Api;
use super::start::Start;
use super::stream::withhold_internals;
use crate::journal::Consumer;
use crate::metadata::scratch_caller;

const MAX_FEED_ITEMS: i32 = 1000;
const MAX_FEED_WAIT: Duration = Duration::from_secs(30);
/// The pause before each look at the feed, which lets items gather into batches.
const FEED_LINGER: Duration = Duration::from_millis(250);

#[tonic::async_trait]
impl RuntimeService for Api {
    async fn rehearse_run(
        &self,
        request: Request<RehearseRunRequest>,
    ) -> Result<Response<RehearseRunResponse>, Status> {
        let start = Start::of(&request)?;
        let RehearseRunRequest { spec, request_id, rehearsal, agent, model, pins } =
            request.into_inner();
        if !rehearsal
            .as_ref()
            .is_some_and(|it| matches!(it.origin(), Origin::Experiment | Origin::Judge))
        {
            return Err(invalid("rehearsal.origin", "must be an experiment or a judge"));
        }
        let start = Start {
            spec: spec.unwrap_or_default(),
            request_id,
            rehearsal,
            agent,
            model,
            pins,
            may_run_drafts: true,
            ..start
        };
        let run = self.start(start).await?.until(|_| false).await?;
        Ok(Response::new(RehearseRunResponse { run: Some(run) }))
    }

    async fn pin_agent(
        &self,
        request: Request<PinAgentRequest>,
    ) -> Result<Response<PinAgentResponse>, Status> {
        let (caller, PinAgentRequest { agent, agent_version, draft }) =
            (caller(&request)?, request.get_ref());
        let applied = self.runtime.catalog.current(&caller.tenant).await?;
        let releases = self.runtime.releases(&caller, agent, &applied);
        releases.pin_experiment(*agent_version, *draft).await.map(Response::new)
    }

    async fn check_variables(
        &self,
        request: Request<CheckVariablesRequest>,
    ) -> Result<Response<CheckVariablesResponse>, Status> {
        let problems =
            self.variable_problems(&caller(&request)?.tenant, request.into_inner()).await?;
        Ok(Response::new(CheckVariablesResponse { problems }))
    }

    async fn get_opening(
        &self,
        request: Request<GetOpeningRequest>,
    ) -> Result<Response<GetOpeningResponse>, Status> {
        let run = self.find(&caller(&request)?, &request.get_ref().run_id).await?.metadata;
        Ok(Response::new(GetOpeningResponse { opening: Some(self.opening(run).await?) }))
    }

    async fn sign_webhook(
        &self,
        request: Request<SignWebhookRequest>,
    ) -> Result<Response<SignWebhookResponse>, Status> {
        let signatures = self.sign(&caller(&request)?.tenant, request.get_ref()).await?;
        Ok(Response::new(SignWebhookResponse { signatures }))
    }

    async fn drop_scratch(
        &self,
        request: Request<DropScratchRequest>,
    ) -> Result<Response<DropScratchResponse>, Status> {
        let scratch = scratch_caller(&caller(&request)?, &request.get_ref().scratch_id);
        let mut memory = ErasureServiceClient::new(self.runtime.memory.clone());
        let erase =
            || reins_mesh::request(&scratch, EraseUserRequest { user: scratch.user.clone() });
        while !memory.erase_user(erase()).await?.into_inner().done {
            sleep(FEED_LINGER).await;
        }
        Ok(Response::new(DropScratchResponse {}))
    }

    async fn list_waiting_messages(
        &self,
        request: Request<ListWaitingMessagesRequest>,
    ) -> Result<Response<ListWaitingMessagesResponse>, Status> {
        let ListWaitingMessagesRequest { conversation_id, branch } = request.get_ref();
        let messages = self.waiting_messages(&caller(&request)?, conversation_id, branch).await?;
        Ok(Response::new(ListWaitingMessagesResponse { messages }))
    }

    async fn complete_consent(
        &self,
        request: Request<CompleteConsentRequest>,
    ) -> Result<Response<CompleteConsentResponse>, Status> {
        let CompleteConsentRequest { grant_id, granted } = request.get_ref();
        self.take_consent(&caller(&request)?, grant_id, *granted).await?;
        Ok(Response::new(CompleteConsentResponse {}))
    }

    async fn take_feed(
        &self,
        request: Request<TakeFeedRequest>,
    ) -> Result<Response<TakeFeedResponse>, Status> {
        let consumer = reins_mesh::peer(&request).and_then(Consumer::of);
        let consumer = consumer.ok_or_else(|| Status::permission_denied("it has no feed"))?;
        let (runtime, request) = (&self.runtime, request.into_inner());
        runtime.journal.acknowledge(consumer, &request.acknowledged_ids).await?;

        let limit =
            if request.limit > 0 { request.limit.min(MAX_FEED_ITEMS) } else { MAX_FEED_ITEMS };
        let until =
            Instant::now() + time::duration(request.wait).unwrap_or_default().min(MAX_FEED_WAIT);
        // A consumer that has just handled a full batch is behind, and must not be kept waiting.
        let mut lingers = request.acknowledged_ids.len() < limit as usize;
        loop {
            if lingers {
                let pause = FEED_LINGER.min(until.saturating_duration_since(Instant::now()));
                runtime.shutdown.run_until_cancelled(sleep(pause)).await;
            }
            lingers = true;
            let items = runtime.journal.feed(consumer, limit.into()).await?;
            if !items.is_empty() || Instant::now() >= until || runtime.shutdown.is_cancelled() {
                return Ok(Response::new(TakeFeedResponse { items }));
            }
        }
    }
}

#[tonic::async_trait]
impl ErasureService for Api {
    /// Not done until each of the user's runs has ended and reached memory, so that none can
    /// bring anything back once memory has been erased in its turn.
    async fn erase_user(
        &self,
        request: Request<EraseUserRequest>,
    ) -> Result<Response<EraseUserResponse>, Status> {
        let (caller, user) = (caller(&request)?, &request.get_ref().user);
        let journal = &self.runtime.journal;
        let unfinished = journal.work_of(&caller.tenant, user).await?;
        for id in &unfinished {
            if let Some(record) = journal.record(&caller.tenant, id).await? {
                self.cancel(&caller, &record.metadata).await?;
            }
        }
        while journal.remove_runs_of(&caller.tenant, user).await? > 0 {}
        self.runtime.attachments.erase(&caller.tenant, user).await?;
        Ok(Response::new(EraseUserResponse { done: unfinished.is_empty() }))
    }

    async fn read_user(
        &self,
        request: Request<ReadUserRequest>,
    ) -> Result<Response<ReadUserResponse>, Status> {
        let (caller, ReadUserRequest { user, page_token }) = (caller(&request)?, request.get_ref());
        let mut page = self.runtime.journal.read_user(&caller.tenant, user, page_token).await?;
        for record in &mut page.records {
            if let Some(user_record::Kind::Event(event)) = &mut record.kind {
                withhold_internals(event);
            }
        }
        Ok(Response::new(page))
    }
}
