//! After the ending: handing the turn to memory, which the conversation's next turn waits for.

use reins_proto::v1::{
    Message, ModelTask, Role, RunState, StoreExtractionRequest, StoreTurnRequest,
};
use tonic::Status;

use super::{Driver, model};
use crate::retry::persist;

impl Driver {
    /// Stores the turn, waiting for as long as memory is away. It returns what memory would like a
    /// model to do with it.
    pub async fn archive(&self) -> Result<Option<ModelTask>, Status> {
        let (run, state) = (&self.run, &self.machine.state);
        if !state.spec.tool.is_empty() || !run.charter.remembers() {
            return Ok(None);
        }
        let store = || async {
            let (mut messages, ended) = (state.messages.to_vec(), state.run(&run.charter));
            // The answer of a plan is a child's reply, and so not yet among the messages.
            if run.agent.plan.is_some() && ended.state() == RunState::Succeeded {
                let (role, text) = (Role::Assistant.into(), ended.output.clone());
                messages.push(Message {
                    role,
                    text,
                    untrusted: state.untrusted,
                    ..Message::default()
                });
            }
            let request = run.memory_request(StoreTurnRequest {
                turn: run.turn(state.untrusted),
                messages,
                reference: state
                    .context
                    .as_ref()
                    .map(|it| it.reference.clone())
                    .unwrap_or_default(),
                run: Some(ended),
                reported: state.reported,
            });
            run.tree.runtime.memory().store_turn(request).await
        };
        Ok(persist(store).await?.into_inner().extract)
    }

    /// Has a model extract facts from the turn. This is an extra: it is tried once.
    pub async fn extract(&self, task: ModelTask) -> Result<(), String> {
        let run = &self.run;
        let (reply, _) = model::perform(run, task).await.map_err(|failure| failure.error)?;
        let reply = reply.message.text;
        let turn = run.turn(self.machine.state.untrusted);
        let request = run.memory_request(StoreExtractionRequest { turn, reply });
        let stored = run.tree.runtime.memory().store_extraction(request).await;
        stored.map(drop).map_err(|status| status.message().to_owned())
    }
}
