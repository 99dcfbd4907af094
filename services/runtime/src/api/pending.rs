//! Listing and watching the calls that wait for a person, and reading what became of one.

use std::collections::BTreeMap;

use futures::stream::{BoxStream, StreamExt};
use reins_fair::Flow;
use reins_mesh::{error, page};
use reins_proto::v1::{
    CallState, CallSummary, Caller, GetCallRequest, ListPendingCallsRequest,
    ListPendingCallsResponse, PendingCall, WatchPendingCallsResponse,
};
use tonic::{Code, Status};

use super::{Api, may_see};

/// The oldest calls that a watch follows. Later ones appear as these are completed.
const MAX_WATCHED: usize = 1000;

impl Api {
    pub(super) async fn list_pending(
        &self,
        caller: &Caller,
        request: ListPendingCallsRequest,
    ) -> Result<ListPendingCallsResponse, Status> {
        let after: String = page::after(&request.page_token)?.unwrap_or_default();
        let size = page::size(request.page_size)?;
        let mut calls = self.runtime.journal.pending_calls(caller, &after, size as i64 + 1).await?;
        let size = page::fitting(calls.iter().map(|(_, call)| call), size);
        let next_page_token = page::finish(&mut calls, size, |(position, _)| position.clone());
        let pending_calls = calls.into_iter().map(|(_, call)| call).collect();
        Ok(ListPendingCallsResponse { pending_calls, next_page_token })
    }

    pub(super) async fn call(
        &self,
        person: &Caller,
        request: &GetCallRequest,
    ) -> Result<CallSummary, Status> {
        let missing = || {
            let message = "that run has no such call, or it is not this caller's to see";
            error::status(Code::NotFound, "CALL_NOT_FOUND", message)
        };
        let journal = &self.runtime.journal;
        let run =
            journal.record(&person.tenant, &request.run_id).await?.ok_or_else(missing)?.metadata;
        let state = journal.skimmed_state(&run).await?;
        let call = state.calls.get(&request.call_id).ok_or_else(missing)?;
        let mut summary = state.summarize(call, &run);
        if !may_see(person, &run) {
            if !call.waits.iter().any(|wait| {
                !wait.request.kind().is_for_own_user() && person.may_complete(&wait.request)
            }) {
                return Err(missing());
            }
            // Any other reason may quote the tool.
            if !matches!(
                summary.state(),
                CallState::Denied | CallState::InFlight | CallState::Succeeded
            ) {
                summary.reason.clear();
            }
        }
        Ok(summary)
    }

    pub(super) fn watch_pending(
        &self,
        caller: Caller,
    ) -> BoxStream<'static, Result<WatchPendingCallsResponse, Status>> {
        let runtime = self.runtime.clone();
        let change = |call: &PendingCall, settled| WatchPendingCallsResponse {
            pending_call: Some(call.clone()),
            settled,
        };
        let flow = Flow::current();
        let mut inboxes = runtime.inboxes.watch(&runtime.journal, &caller.tenant);
        let changes = async_stream::try_stream! {
            let (mut known, mut version) = (BTreeMap::<String, PendingCall>::new(), 0);
            loop {
                let next = async { inboxes.wait_for(|it| it.version > version).await.ok().map(|it| it.clone()) };
                let inbox = runtime.shutdown.run_until_cancelled(next).await.flatten();
                let inbox = inbox.ok_or_else(|| Status::unavailable("this replica is stopping; watch again"))?;
                let follows_on = version > 0 && inbox.version == version + 1;
                version = inbox.version;
                if follows_on && !inbox.changed.iter().any(|call| call.is_visible_to(&caller)) {
                    continue;
                }
                let gone = known.extract_if(.., |position, _| !inbox.calls.contains_key(position));
                for (_, call) in Vec::from_iter(gone) {
                    yield change(&call, true);
                }
                let visible = inbox.calls.iter().filter(|(_, call)| call.is_visible_to(&caller));
                let new = visible.map(|(position, _)| position).filter(|it| !known.contains_key(*it));
                let new: Vec<_> = new.take(MAX_WATCHED - known.len()).cloned().collect();
                for (position, call) in flow.scope(runtime.journal.pending_at(&caller.tenant, &new)).await? {
                    yield change(&call, false);
                    known.insert(position, call);
                }
            }
        };
        changes.boxed()
    }
}
