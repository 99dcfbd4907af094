//! A write in doubt whose tool has `settle`: reads decide its outcome, and a person only if none can.

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{CallFinished, CallStatus, Finding, SettlingRead, SettlingStarted};

use super::Machine;
use super::effect::SettleWrite;
use crate::state::{CallRef, Phase};

/// How many reads are made before a person is asked.
const MAX_READS: u32 = 5;

impl Machine {
    pub(super) fn start_settling(&mut self, index: usize, cause: &str) {
        let call_id = self.state.calls.all[index].id.clone();
        self.record(Kind::SettlingStarted(SettlingStarted { call_id, reason: cause.into() }));
    }

    pub(super) fn settle_write(&self, at: CallRef) -> SettleWrite {
        let Phase::Settling { deadline, write, reads, .. } = &self.state.calls.all[at.index].phase
        else {
            unreachable!("only a write in doubt is settled");
        };
        SettleWrite {
            call: self.call_request(at),
            deadline: *deadline,
            timeout: write.timeout,
            grace: write.settle_grace.unwrap_or_default(),
            earlier_reads: *reads,
        }
    }

    pub(super) fn take_read(&mut self, index: usize, read: SettlingRead) {
        let call = &self.state.calls.all[index];
        let Phase::Settling { deadline, write, reason, reads } = call.phase.clone() else { return };
        let read = SettlingRead { call_id: call.id.clone(), ..read };
        self.record(Kind::SettlingRead(read.clone()));
        let (status, output) = match read.finding() {
            Finding::Happened => (
                CallStatus::Succeeded,
                "The call's answer was lost, but a check has found that it took effect. Do not make it again.",
            ),
            Finding::NotHappened => (
                CallStatus::Failed,
                "Error: the call gave no clear answer, and a check has found that it had no effect.",
            ),
            _ if reads + 1 < MAX_READS => return,
            _ => {
                let cause = format!("{reason}; its `settle` read was unclear: {}", read.error);
                return self.put_in_doubt(index, &write, deadline, &cause);
            }
        };
        let (status, output) = (status.into(), output.into());
        self.finish(
            index,
            CallFinished { status, output, settled_by: read.tool, ..Default::default() },
        );
    }
}
