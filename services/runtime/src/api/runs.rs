//! `RunService`: the public methods, as the gateway relays them.

use futures::stream::BoxStream;
use reins_catalog::Revealed;
use reins_mesh::error::invalid;
use reins_mesh::{caller, page};
use reins_models::{Candidate, TextKind};
use reins_proto::time;
use reins_proto::v1::run_service_server::RunService;
use reins_proto::v1::*;
use tonic::{Request, Response, Status};

use super::start::{MAX_ID, MAX_INPUT, Start};
use super::stream::{Follower, PAGE, Update, withhold_internals};
use super::{Api, EFFECT_TIMEOUT, MAX_COMMENT, check_length};
use crate::attachments::Checked;
use crate::state::{self, wait};
use crate::{definitions, effects};

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// Starts the run of any request that has a `spec` and a `request_id`.
macro_rules! start {
    ($api:expr, $request:expr) => {{
        let (start, message) = (Start::of(&$request)?, $request.into_inner());
        let (spec, request_id) = (message.spec.unwrap_or_default(), message.request_id);
        $api.start(Start { spec, request_id, ..start }).await?
    }};
}

#[tonic::async_trait]
impl RunService for Api {
    type StreamRunStream = Stream<StreamRunResponse>;
    type WatchRunStream = Stream<WatchRunResponse>;
    type WatchPendingCallsStream = Stream<WatchPendingCallsResponse>;

    async fn create_run(&self, request: Request<CreateRunRequest>) -> Reply<CreateRunResponse> {
        let run = start!(self, request).until(|_| true).await?;
        Ok(Response::new(CreateRunResponse { run: Some(run) }))
    }

    async fn execute_run(&self, request: Request<ExecuteRunRequest>) -> Reply<ExecuteRunResponse> {
        let run = start!(self, request)
            .until(|state| state.lifecycle.status == state::Status::Paused)
            .await?;
        Ok(Response::new(ExecuteRunResponse { run: Some(run) }))
    }

    async fn stream_run(&self, request: Request<StreamRunRequest>) -> Reply<Self::StreamRunStream> {
        Ok(Response::new(start!(self, request).into_stream(|update| StreamRunResponse {
            update: Some(match update {
                Update::Event(event) => stream_run_response::Update::Event(*event),
                Update::Delta(TextKind::Answer, delta) => stream_run_response::Update::Delta(delta),
                Update::Delta(_, delta) => stream_run_response::Update::Reasoning(delta),
            }),
        })))
    }

    async fn watch_run(&self, request: Request<WatchRunRequest>) -> Reply<Self::WatchRunStream> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        let metadata = self.find(&caller, &request.run_id).await?.metadata;
        let follower = Follower::new(&self.runtime, metadata, request.after_sequence).await?;
        Ok(Response::new(follower.into_stream(|update| WatchRunResponse {
            update: Some(match update {
                Update::Event(event) => watch_run_response::Update::Event(*event),
                Update::Delta(TextKind::Answer, delta) => watch_run_response::Update::Delta(delta),
                Update::Delta(_, delta) => watch_run_response::Update::Reasoning(delta),
            }),
        })))
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> Reply<GetRunResponse> {
        let record = self.find(&caller(&request)?, &request.get_ref().run_id).await?;
        Ok(Response::new(GetRunResponse { run: Some(self.describe(record).await?) }))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let (caller, filter) = (caller(&request)?, request.into_inner());
        let (size, before) = (page::size(filter.page_size)?, page::after(&filter.page_token)?);
        let mut runs = self.runtime.journal.list(&caller, &filter, before, size as i64 + 1).await?;
        let size = page::fitting(&runs, size);
        let next_page_token = page::finish(&mut runs, size, |run| run.id.clone());
        Ok(Response::new(ListRunsResponse { runs, next_page_token }))
    }

    async fn list_agents(&self, request: Request<ListAgentsRequest>) -> Reply<ListAgentsResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        let size = page::size(request.page_size)?;
        let after: String = page::after(&request.page_token)?.unwrap_or_default();
        let all = self.runtime.catalog.current(&caller.tenant).await?;
        let mut agents = Vec::from_iter(definitions::summaries(&all, &after).take(size + 1));
        if !caller.is_application() {
            agents.iter_mut().for_each(|agent| agent.variables.clear());
        }
        let size = page::fitting(&agents, size);
        let next_page_token = page::finish(&mut agents, size, |agent| agent.name.clone());
        Ok(Response::new(ListAgentsResponse { agents, next_page_token }))
    }

    async fn list_run_events(
        &self,
        request: Request<ListRunEventsRequest>,
    ) -> Reply<ListRunEventsResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        let id = &self.find(&caller, &request.run_id).await?.metadata.id;
        let mut size = page::size(request.page_size)?;
        let after = page::after(&request.page_token)?.unwrap_or(0);
        let mut events: Vec<RunEvent> = Vec::new();
        while events.len() <= size {
            let cursor = events.last().map_or(after, |event| event.sequence);
            let more = self.runtime.journal.page(id, cursor, PAGE).await?;
            if more.is_empty() {
                break;
            }
            events.extend(more);
            events.iter_mut().for_each(withhold_internals);
            let fit = page::fitting(&events, events.len());
            if fit < events.len() {
                size = size.min(fit);
            }
        }
        let next_page_token = page::finish(&mut events, size, |event| event.sequence);
        Ok(Response::new(ListRunEventsResponse { events, next_page_token }))
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> Reply<CancelRunResponse> {
        let caller = caller(&request)?;
        let record = self.find(&caller, &request.get_ref().run_id).await?;
        self.cancel(&caller, &record.metadata).await?;
        let ending =
            Follower::new(&self.runtime, record.metadata.clone(), 0).await?.until(|_| false);
        let run = match tokio::time::timeout(EFFECT_TIMEOUT, ending).await {
            Ok(Ok(run)) => record.remarks.added_to(run),
            _ => self.describe(record).await?,
        };
        Ok(Response::new(CancelRunResponse { run: Some(run) }))
    }

    async fn decide_call(&self, request: Request<DecideCallRequest>) -> Reply<DecideCallResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        check_length("comment", &request.comment, MAX_COMMENT)?;
        let approved = match request.decision() {
            Decision::Unspecified => return Err(invalid("decision", "is required")),
            decision => decision == Decision::Approve,
        };
        let DecideCallRequest { run_id, call_id, comment, .. } = request;
        let decision = wait::Decision::Approval { approved, comment };
        let (run_id, call_id) =
            self.complete_wait(&caller, &run_id, &call_id, decision, &Checked::default()).await?;
        Ok(Response::new(DecideCallResponse { run_id, call_id }))
    }

    async fn resolve_call(
        &self,
        request: Request<ResolveCallRequest>,
    ) -> Reply<ResolveCallResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        check_length("output", &request.output, MAX_COMMENT)?;
        let happened = match request.resolution() {
            Resolution::Unspecified => return Err(invalid("resolution", "is required")),
            resolution => resolution == Resolution::Succeeded,
        };
        let ResolveCallRequest { run_id, call_id, output, .. } = request;
        let decision = wait::Decision::Outcome { happened, output };
        let (run_id, call_id) =
            self.complete_wait(&caller, &run_id, &call_id, decision, &Checked::default()).await?;
        Ok(Response::new(ResolveCallResponse { run_id, call_id }))
    }

    async fn claim_call(&self, request: Request<ClaimCallRequest>) -> Reply<ClaimCallResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        if !(1..=MAX_ID).contains(&request.claim_id.len()) {
            return Err(invalid("claim_id", format!("must have 1 to {MAX_ID} bytes")));
        }
        let claim = wait::Decision::Input(wait::Input::Claim { claim_id: request.claim_id });
        let (run_id, call_id) = self
            .complete_wait(&caller, &request.run_id, &request.call_id, claim, &Checked::default())
            .await?;
        let pending = self.runtime.journal.pending_in(&caller.tenant, &run_id).await?;
        let pending_call =
            pending.into_iter().find(|it| it.run_id == run_id && it.call_id == call_id);
        Ok(Response::new(ClaimCallResponse { pending_call }))
    }

    async fn complete_call(
        &self,
        request: Request<CompleteCallRequest>,
    ) -> Reply<CompleteCallResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        let CompleteCallRequest { run_id, call_id, output, is_error, answer, claim_id, .. } =
            request;
        check_length("output", &output, MAX_INPUT)?;
        check_length("answer", &answer, MAX_INPUT)?;
        let attached =
            self.runtime.attachments.check(&caller, "attachments", request.attachments).await?;
        let attachments = attached.references.clone();
        let input = match answer.is_empty() {
            true => wait::Input::Result { claim_id, is_error, output, attachments },
            false if output.is_empty() && !is_error => {
                wait::Input::Answer { text: answer, attachments }
            }
            false => return Err(invalid("answer", "cannot be set beside `output` or `is_error`")),
        };
        let (run_id, call_id) = self
            .complete_wait(&caller, &run_id, &call_id, wait::Decision::Input(input), &attached)
            .await?;
        Ok(Response::new(CompleteCallResponse { run_id, call_id }))
    }

    async fn send_message(
        &self,
        request: Request<SendMessageRequest>,
    ) -> Reply<SendMessageResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        let record = self.find(&caller, &request.run_id).await?;
        self.send(&caller, &record.metadata, request).await?;
        Ok(Response::new(SendMessageResponse { run: Some(self.describe(record).await?) }))
    }

    async fn add_reply(&self, request: Request<AddReplyRequest>) -> Reply<AddReplyResponse> {
        let (start, request) = (Start::of(&request)?, request.into_inner());
        let run = self.reply(start, request).await?;
        Ok(Response::new(AddReplyResponse { run: Some(run) }))
    }

    async fn fork_run(&self, request: Request<ForkRunRequest>) -> Reply<ForkRunResponse> {
        let run =
            self.fork(Start::of(&request)?, request.into_inner()).await?.until(|_| true).await?;
        Ok(Response::new(ForkRunResponse { run: Some(run) }))
    }

    async fn backtest_rules(
        &self,
        request: Request<BacktestRulesRequest>,
    ) -> Reply<BacktestRulesResponse> {
        self.backtest(&caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn get_prompt(&self, request: Request<GetPromptRequest>) -> Reply<GetPromptResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        let run = self.find(&caller, &request.run_id).await?.metadata;
        self.prompt(run, request.step).await.map(Response::new)
    }

    async fn list_call_messages(
        &self,
        request: Request<ListCallMessagesRequest>,
    ) -> Reply<ListCallMessagesResponse> {
        self.call_messages(&caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn get_call(&self, request: Request<GetCallRequest>) -> Reply<GetCallResponse> {
        let call = self.call(&caller(&request)?, request.get_ref()).await?;
        Ok(Response::new(GetCallResponse { call: Some(call) }))
    }

    async fn create_attachment(
        &self,
        request: Request<CreateAttachmentRequest>,
    ) -> Reply<CreateAttachmentResponse> {
        let attachment = self.upload(&caller(&request)?, request.into_inner().attachment).await?;
        Ok(Response::new(CreateAttachmentResponse { attachment }))
    }

    async fn get_attachment(
        &self,
        request: Request<GetAttachmentRequest>,
    ) -> Reply<GetAttachmentResponse> {
        let attachment = self.download(&caller(&request)?, request.into_inner()).await?;
        Ok(Response::new(GetAttachmentResponse { attachment: Some(attachment) }))
    }

    async fn list_pending_calls(
        &self,
        request: Request<ListPendingCallsRequest>,
    ) -> Reply<ListPendingCallsResponse> {
        self.list_pending(&caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn watch_pending_calls(
        &self,
        request: Request<WatchPendingCallsRequest>,
    ) -> Reply<Self::WatchPendingCallsStream> {
        Ok(Response::new(self.watch_pending(caller(&request)?)))
    }

    async fn submit_feedback(
        &self,
        request: Request<SubmitFeedbackRequest>,
    ) -> Reply<SubmitFeedbackResponse> {
        let run = self.record_feedback(caller(&request)?, request.into_inner()).await?;
        Ok(Response::new(SubmitFeedbackResponse { run: Some(run) }))
    }

    async fn summarize_runs(
        &self,
        request: Request<SummarizeRunsRequest>,
    ) -> Reply<SummarizeRunsResponse> {
        let day_ago = time::now() - 24 * 3600 * 1000;
        let since = request.get_ref().start_time.as_ref().map_or(day_ago, time::millis);
        let origin = match request.get_ref().origin() {
            Origin::Unspecified => Origin::User,
            origin => origin,
        };
        let counts = self.runtime.journal.summarize(&caller(&request)?, since, origin).await?;
        Ok(Response::new(SummarizeRunsResponse { counts }))
    }

    async fn report_usage(
        &self,
        request: Request<ReportUsageRequest>,
    ) -> Reply<ReportUsageResponse> {
        self.usage(&caller(&request)?.tenant, request.into_inner()).await.map(Response::new)
    }

    async fn test_model(&self, request: Request<TestModelRequest>) -> Reply<TestModelResponse> {
        let (runtime, tenant) = (&self.runtime, caller(&request)?.tenant);
        let all = runtime.catalog.current(&tenant).await?;
        let model = definitions::model(&all, &request.get_ref().name)?;
        let keys =
            effects::api_keys(&runtime.catalog, &tenant, std::slice::from_ref(&model)).await?;
        let key = keys.iter().flatten().next().map(Revealed::expose);
        let report = runtime.models.probe(Candidate { model: &model, key }).await;
        runtime.spending.add(&tenant, report.usage.unwrap_or_default().into());
        Ok(Response::new(report))
    }
}
