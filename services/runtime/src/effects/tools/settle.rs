//! The reads that settle a write in doubt, and when each may be made.
//!
//! A read that finds the write is always believed. One that does not counts only once the write can
//! no longer land. Machines' clocks differ, so that moment is found by timers alone: whoever sent
//! the write counts from the send, and a later owner counts the whole time again from its start.

use std::time::Duration;

use reins_mesh::retry::retry_while_unavailable;
use reins_proto::time;
use reins_proto::v1::{Finding, Invocation, SettleCallRequest, SettlingRead};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Status;

use super::{REPORT_GRACE, Tools};
use crate::effects::request;
use crate::machine::effect::{CallRequest, SettleWrite};

/// How long one read waits for a registry.
const PATIENCE: Duration = Duration::from_secs(60);

impl Tools {
    /// Notes that a write is about to be sent, and may be at work for `timeout`.
    pub(super) fn note_send(&self, call: &CallRequest, timeout: Duration) {
        self.write_deadlines.lock().insert(call.at.index, Instant::now() + timeout);
    }

    pub async fn settle(&self, effect: SettleWrite) -> SettlingRead {
        let SettleWrite { call, deadline, timeout: write_timeout, grace, earlier_reads } = effect;
        let stops_at = *(self.write_deadlines.lock().entry(call.at.index))
            .or_insert_with(|| Instant::now() + write_timeout);
        let is_early = earlier_reads == 0;
        if is_early {
            let by_the_clock = Duration::from_millis((deadline - time::now()).max(0) as u64);
            sleep_until(stops_at.min(Instant::now() + by_the_clock)).await;
        } else {
            sleep(Duration::from_secs(1 << (earlier_reads - 1))).await;
            sleep_until(stops_at + Duration::from_millis(REPORT_GRACE as u64) + grace).await;
        }

        // An executor whose clock is behind may yet begin the write, and must not vouch for its absence.
        let not_before = (!is_early).then(|| time::timestamp(deadline));
        let asked = SettleCallRequest { not_before, ..Default::default() };
        let read = timeout(PATIENCE, self.read_outcome(&call, asked)).await;
        let read =
            read.unwrap_or_else(|_| Err(Status::unavailable("the tool registry does not answer")));
        let mut read = read.unwrap_or_else(|status| SettlingRead {
            finding: Finding::Unclear.into(),
            error: status.message().into(),
            ..Default::default()
        });
        if is_early && read.finding() == Finding::NotHappened {
            read.set_finding(Finding::NotYet);
        }
        read
    }

    async fn read_outcome(
        &self,
        call: &CallRequest,
        mut asked: SettleCallRequest,
    ) -> Result<SettlingRead, Status> {
        let attachments = self.named_attachments(&call.invocation).await?;
        asked.invocation = Some(Invocation { attachments, ..call.invocation.clone() });
        asked.idempotency_key.clone_from(&call.idempotency_key);
        let settle =
            || async { self.client().settle_call(request(&self.run.caller, asked.clone())).await };
        Ok(retry_while_unavailable(settle).await?.into_inner().read.unwrap_or_default())
    }
}
