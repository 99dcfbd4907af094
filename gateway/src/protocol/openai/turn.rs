//! Starts a run for a request, or finds the one that it goes on with.

use std::sync::Arc;

use reins_mesh::error::{self, invalid};
use reins_proto::v1::{
    EarlierMessage, GetRunRequest, GetRunResponse, Role, Run, RunSpec, StreamRunRequest,
};
use tonic::{Code, Status};

use super::client::{Client, OPEN_WEBUI_USER};
use super::content::Content;
use super::error::wrong_field;
use super::follower::Follower;
use super::history::Messages;
use super::ids::ResponseId;
use super::output::Output;
use super::repeat;
use super::request::Request;
use super::transcript::Transcript;

/// Holds a run's `previous_response_id`.
pub(super) const PREVIOUS_LABEL: &str = "reins.previous_response_id";

pub(super) struct Turn {
    pub client: Arc<Client>,
    /// The user's messages since the last reply, as one, and the text of the last of them.
    pub new: Content,
    pub last_text: String,
    transcript: Transcript,
    is_streamed: bool,
    is_background: bool,
}

/// Returns the request's response, which has begun.
pub(super) async fn begin(client: Arc<Client>, request: Request) -> Result<Follower, Status> {
    let start = Transcript::new(&client, &request);
    let Request { mut spec, input, previous, is_streamed, is_background, .. } = request;
    spec.without_memory = client.is_anonymous() || client.is_task();
    spec.without_tools |= client.is_task();
    if spec.without_tools {
        spec.client_tools.clear();
    }
    let Messages { history, answers, new, last_text, waiting, transcript, last_reply } =
        Messages::sort(&client, input, start).await?;
    let turn = Turn { client, new, last_text, transcript, is_streamed, is_background };
    let keeps_history = previous.is_none() && spec.conversation_id.is_empty();
    if !answers.is_empty() {
        match turn.answer(answers, previous.as_ref()).await {
            // The run has failed or was cancelled since, and the chat goes on without it.
            Err(status) if keeps_history && has_reason(&status, "RUN_ENDED") => {}
            answered => return answered,
        }
    }
    if let Some(run_id) = repeat::earlier_run(&turn.client, &turn.transcript).await? {
        return turn.read(run_id, 0, 0).await;
    }
    spec.history = history;
    if let Some(id) = previous {
        spec.labels.insert(PREVIOUS_LABEL.into(), id.to_string());
        let before = turn.load(id).await.map_err(no_previous)?;
        if let Some(follower) = turn.reply(&before).await? {
            return Ok(follower);
        }
        let (conversation_id, after_run_id) = (before.spec.conversation_id, before.id.run_id);
        return match turn.start(RunSpec { conversation_id, after_run_id, ..spec }).await {
            Err(status) if has_reason(&status, "CONVERSATION_NOT_FOUND") => {
                Err(no_previous(status))
            }
            started => started,
        };
    }
    if !keeps_history {
        return turn.in_conversation(spec).await;
    }
    if turn.client.is_task() {
        return turn.start(spec).await;
    }
    if let Some(id) = waiting {
        return turn.after_notice(id, spec).await;
    }
    // Callers who are not named may say the same words, and must not share a conversation for that.
    if let Some(reply) = last_reply
        && !turn.client.is_anonymous()
        && turn.client.idempotency_key().is_none()
        && let Some(run) = reply.run(&turn.client).await?
    {
        return turn.start_after(run, spec).await;
    }
    turn.start(spec).await
}

impl Turn {
    pub fn output(&self, run_id: String, after: i64, answered: usize) -> Output {
        let id = ResponseId { run_id, after, answered, is_background: self.is_background };
        let mut output = Output::new(id, self.client.origin());
        output.wants_deltas = self.is_streamed;
        output
    }

    /// This request's response, on a run that exists.
    pub async fn read(
        &self,
        run_id: String,
        after: i64,
        answered: usize,
    ) -> Result<Follower, Status> {
        Follower::new(self.client.clone(), self.output(run_id, after, answered)).catch_up().await
    }

    /// An earlier response, as it stands.
    async fn load(&self, id: ResponseId) -> Result<Output, Status> {
        Ok(Follower::new(self.client.clone(), Output::new(id, String::new()))
            .catch_up()
            .await?
            .output)
    }

    /// Takes a request that names its conversation. The message is for the turn that waits, if one does.
    async fn in_conversation(&self, spec: RunSpec) -> Result<Follower, Status> {
        let conversation_id = spec.conversation_id.clone();
        if let Some(follower) = self.repeated_reply(&conversation_id).await? {
            return Ok(follower);
        }
        match self.start(spec).await {
            Err(status) if has_reason(&status, "CONVERSATION_WAITING") => {
                self.reply_in_conversation(&conversation_id).await?.ok_or(status)
            }
            started => started,
        }
    }

    /// Takes a history whose last reply says that the run of the response `id` waits.
    async fn after_notice(&self, id: ResponseId, spec: RunSpec) -> Result<Follower, Status> {
        let before = match self.load(id).await {
            Ok(before) if before.spec.agent == spec.agent => before,
            Err(status) if status.code() != Code::NotFound => return Err(status),
            _ => return self.start(spec).await,
        };
        if let Some(follower) = self.reply(&before).await? {
            return Ok(follower);
        }
        let request =
            GetRunRequest { run_id: before.id.run_id, on_behalf_of: self.client.on_behalf_of() };
        let GetRunResponse { run } = self.client.call(&request).await?;
        self.start_after(run.unwrap_or_default(), spec).await
    }

    /// Goes on from a run in place of the request's history. If its conversation cannot go on from
    /// there, as while a later turn waits, that history will do.
    async fn start_after(&self, run: Run, mut spec: RunSpec) -> Result<Follower, Status> {
        let Run { conversation_id, id: after_run_id, .. } = run;
        let history = std::mem::take(&mut spec.history);
        let mut next = RunSpec { conversation_id, after_run_id, ..spec.clone() };
        if !self.client.holder.is_application() {
            // The conversation has these already, as its first message.
            next.instructions.clear();
        }
        match self.start(next).await {
            Err(status)
                if matches!(
                    status.code(),
                    Code::FailedPrecondition | Code::NotFound | Code::Unimplemented
                ) =>
            {
                self.start(RunSpec { history, ..spec }).await
            }
            started => started,
        }
    }

    async fn start(&self, mut spec: RunSpec) -> Result<Follower, Status> {
        if self.new.is_empty() && spec.history.last().is_none_or(|last| last.role() != Role::Tool) {
            let problem = "must end with a message from the user, or with a function's output";
            return Err(invalid("spec.input", problem));
        }
        // An end user's own credential does not speak for the system.
        if !self.client.holder.is_application() && !spec.instructions.is_empty() {
            let text = std::mem::take(&mut spec.instructions);
            spec.history
                .insert(0, EarlierMessage { role: Role::User.into(), text, ..Default::default() });
        }
        let Content { text: input, attachments } = self.new.clone();
        let mut request = StreamRunRequest {
            spec: Some(RunSpec { input, attachments, ..spec }),
            request_id: repeat::request_id(&self.client, &self.transcript),
            on_behalf_of: self.client.on_behalf_of(),
        };
        let mut started = self.client.stream(&request).await;
        // Open WebUI offers its own tools to every model, whether or not that can use them.
        if started
            .as_ref()
            .is_err_and(|status| wrong_field(status).is_some_and(|it| it == "spec.client_tools"))
            && self.client.header(OPEN_WEBUI_USER).is_some()
        {
            request.spec.iter_mut().for_each(|spec| spec.client_tools.clear());
            started = self.client.stream(&request).await;
        }
        Follower::of_new_run(self.client.clone(), self.output(String::new(), 0, 0), started?).await
    }
}

fn has_reason(status: &Status, reason: &str) -> bool {
    error::reason(status).is_some_and(|it| it == reason)
}

/// Someone else's response is reported exactly as one that does not exist.
pub(super) fn no_previous(status: Status) -> Status {
    match status.code() {
        Code::NotFound => error::status(
            Code::InvalidArgument,
            "PREVIOUS_RESPONSE_NOT_FOUND",
            "this user has no such previous response",
        ),
        _ => status,
    }
}
