//! Listing and watching the calls that wait for a person.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use prost::Message;
use reins_mesh::page;
use reins_proto::v1::{
    Caller, ListPendingCallsRequest, ListPendingCallsResponse, PendingCall,
    WatchPendingCallsResponse,
};
use tonic::Status;

use super::Api;

const POLL: Duration = Duration::from_millis(500);
/// The oldest calls that a watch follows. Later ones appear as these are completed.
const MAX_WATCHED: i64 = 1000;

impl Api {
    pub(super) async fn list_pending(
        &self,
        caller: &Caller,
        request: ListPendingCallsRequest,
    ) -> Result<ListPendingCallsResponse, Status> {
        let after: String = page::after(&request.page_token)?.unwrap_or_default();
        let size = page::size(request.page_size)?;
        let mut calls = self.runtime.journal.pending_calls(caller, &after, size as i64 + 1).await?;
        let size = size.min(super::runs::fitting(calls.iter().map(|(_, call)| call.encoded_len())));
        let next_page_token = page::finish(&mut calls, size, |(position, _)| position.clone());
        let pending_calls = calls.into_iter().map(|(_, call)| call).collect();
        Ok(ListPendingCallsResponse { pending_calls, next_page_token })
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
        let changes = async_stream::try_stream! {
            let mut known = BTreeMap::new();
            loop {
                let current = BTreeMap::from_iter(runtime.journal.pending_calls(&caller, "", MAX_WATCHED).await?);
                for (_, call) in known.iter().filter(|(at, _)| !current.contains_key(*at)) {
                    yield change(call, true);
                }
                for (_, call) in current.iter().filter(|(at, _)| !known.contains_key(*at)) {
                    yield change(call, false);
                }
                known = current;
                let slept = runtime.shutdown.run_until_cancelled(tokio::time::sleep(POLL)).await;
                slept.ok_or_else(|| Status::unavailable("this replica is stopping; watch again"))?;
            }
        };
        changes.boxed()
    }
}
