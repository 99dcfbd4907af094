//! Replies that an application adds to a conversation, with no model behind them.

use reins_mesh::error::{self, invalid};
use reins_proto::v1::{AddReplyRequest, Run, RunSpec};
use tonic::{Code, Status};

use super::start::{MAX_INPUT, Start};
use super::{Api, EFFECT_TIMEOUT, check_length, require_application};

const MAX_AUTHOR: usize = 256;

impl Api {
    /// Adds the reply as a run of its own, and returns that run.
    pub(super) async fn reply(
        &self,
        start: Start,
        request: AddReplyRequest,
    ) -> Result<Run, Status> {
        let AddReplyRequest { conversation_id, text, author, branch, request_id, .. } = request;
        require_application(&start.caller, "adding a reply")?;
        check_length("author", &author, MAX_AUTHOR)?;
        check_length("text", &text, MAX_INPUT)?;
        for (field, value) in
            [("conversation_id", &conversation_id), ("text", &text), ("author", &author)]
        {
            if value.trim().is_empty() {
                return Err(invalid(field, "must not be empty"));
            }
        }
        let caller = start.caller.clone();
        let spec = RunSpec { conversation_id, input: text, branch, ..RunSpec::default() };
        let run =
            self.start(Start { spec, author, request_id, ..start }).await?.until(|_| true).await?;
        // Unless a turn holds it up, the reply is among the messages by the time this returns.
        let _ = tokio::time::timeout(EFFECT_TIMEOUT, async {
            let behind =
                self.runtime.journal.conversation(&caller, &run.conversation_id).await?.unfinished;
            if behind.iter().all(|turn| turn.id == run.id || turn.state().is_final()) {
                self.until_retired(&run.id).await?;
            }
            Ok::<_, Status>(())
        })
        .await;
        let run = self.describe(self.find(&caller, &run.id).await?).await?;
        match run.warnings.first() {
            Some(lost) => Err(error::status(Code::FailedPrecondition, "REPLY_NOT_STORED", lost)),
            None => Ok(run),
        }
    }
}
