//! Starts a run for a request, or goes on with the one that waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use reins_mesh::error::{self, invalid};
use reins_proto::v1::{
    CompleteCallRequest, CompleteCallResponse, DecideCallRequest, DecideCallResponse, Decision,
    EarlierMessage, ListRunsRequest, ListRunsResponse, PendingCall, PendingKind, Role, RunSpec,
    RunState, SendMessageRequest, SendMessageResponse, StreamRunRequest,
};
use ring::digest::{SHA256, digest};
use tonic::{Code, Status};

use super::client::{Client, OPEN_WEBUI_USER};
use super::content::Content;
use super::error::wrong_field;
use super::follower::{CLAIM_ID, Follower};
use super::history::{Answer, Messages};
use super::ids::{PendingId, ResponseId};
use super::output::Output;
use super::repeat;
use super::request::Request;

/// Holds a run's `previous_response_id`.
pub(super) const PREVIOUS_LABEL: &str = "reins.previous_response_id";

struct Turn {
    client: Arc<Client>,
    is_streamed: bool,
    is_background: bool,
}

/// Returns the request's response, which has begun.
pub(super) async fn begin(client: Arc<Client>, request: Request) -> Result<Follower, Status> {
    let Request { mut spec, input, previous, is_streamed, is_background } = request;
    let turn = Turn { client, is_streamed, is_background };
    let Messages { history, answers, new, waiting } = Messages::sort(&turn.client, input).await?;
    if !answers.is_empty() {
        return turn.answer(answers, new, previous).await;
    }
    if let Some(run_id) = repeat::earlier_run(&turn.client).await? {
        return turn.read(run_id, 0, 0).await;
    }
    spec.history = history;
    let before = match (previous, waiting) {
        (Some(id), _) => {
            spec.labels.insert(PREVIOUS_LABEL.into(), id.to_string());
            Some(turn.load(id).await.map_err(no_previous)?)
        }
        // The run's conversation has the history. If the run is gone, the request's own will do.
        (None, Some(id)) if spec.conversation_id.is_empty() => match turn.load(id).await {
            Err(status) if status.code() == Code::NotFound => None,
            loaded => Some(loaded?)
                .filter(|it| it.spec.agent == spec.agent)
                .inspect(|_| spec.history.clear()),
        },
        (None, _) => None,
    };
    if let Some(before) = before {
        if let Some(follower) = turn.reply(&before, &new).await? {
            return Ok(follower);
        }
        spec.conversation_id = before.spec.conversation_id;
        spec.after_run_id = before.id.run_id;
    }
    turn.start(spec, new).await
}

impl Turn {
    fn output(&self, run_id: String, after: i64, answered: usize) -> Output {
        let id = ResponseId { run_id, after, answered, is_background: self.is_background };
        let mut output = Output::new(id, self.client.origin());
        output.wants_deltas = self.is_streamed;
        output
    }

    /// This request's response, on a run that exists.
    async fn read(&self, run_id: String, after: i64, answered: usize) -> Result<Follower, Status> {
        Follower::new(self.client.clone(), self.output(run_id, after, answered)).catch_up().await
    }

    /// An earlier response, as it stands.
    async fn load(&self, id: ResponseId) -> Result<Output, Status> {
        Ok(Follower::new(self.client.clone(), Output::new(id, String::new()))
            .catch_up()
            .await?
            .output)
    }

    async fn start(&self, mut spec: RunSpec, new: Content) -> Result<Follower, Status> {
        // An end user's own credential does not speak for the system.
        if !self.client.holder.is_application() && !spec.instructions.is_empty() {
            let text = std::mem::take(&mut spec.instructions);
            spec.history
                .insert(0, EarlierMessage { role: Role::User.into(), text, ..Default::default() });
        }
        let spec = RunSpec { input: new.text, attachments: new.attachments, ..spec };
        let (request_id, on_behalf_of) =
            (repeat::request_id(&self.client), self.client.on_behalf_of());
        let mut request = StreamRunRequest { spec: Some(spec), request_id, on_behalf_of };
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
        match started {
            Err(status)
                if error::reason(&status).is_some_and(|it| it == "CONVERSATION_WAITING") =>
            {
                self.reply_in_conversation(request.spec.unwrap_or_default()).await?.ok_or(status)
            }
            started => {
                Follower::of_new_run(
                    self.client.clone(),
                    self.output(String::new(), 0, 0),
                    started?,
                )
                .await
            }
        }
    }

    /// Completes calls of one pause. Each step of this is safe to repeat.
    async fn answer(
        &self,
        answers: Vec<(PendingId, Answer)>,
        new: Content,
        previous: Option<ResponseId>,
    ) -> Result<Follower, Status> {
        let PendingId { run_id, pause, .. } = answers[0].0.clone();
        let is_foreign = previous.is_some_and(|previous| previous.run_id != run_id);
        if is_foreign || answers.iter().any(|(id, _)| (&id.run_id, id.pause) != (&run_id, pause)) {
            return Err(invalid(
                "spec.input",
                "may answer only the calls of the previous response",
            ));
        }
        let answers =
            BTreeMap::from_iter(answers.into_iter().map(|(id, answer)| (id.index, answer)));
        let follower =
            self.read(run_id.clone(), pause, answers.len()).await.map_err(no_previous)?;
        let calls = &follower.output.waited;
        check_results(&follower.output.id.run_id, pause, calls, |index| {
            answers.contains_key(&index)
        })?;
        let kind = |answer: &Answer| {
            if matches!(answer, Answer::Result(_)) {
                PendingKind::Result
            } else {
                PendingKind::Approval
            }
        };
        if answers
            .iter()
            .any(|(index, answer)| calls.get(*index).is_none_or(|call| call.kind() != kind(answer)))
        {
            return Err(invalid("spec.input", "answers a call that the response does not have"));
        }
        if !new.is_empty() {
            self.send(&run_id, pause, &new).await?;
        }
        for (index, answer) in answers {
            let call = &calls[index];
            match answer {
                Answer::Result(Content { text: output, attachments }) => {
                    let result = CompleteCallRequest {
                        output,
                        attachments,
                        claim_id: CLAIM_ID.into(),
                        ..self.completion(call)
                    };
                    self.client.call::<CompleteCallResponse>(&result).await?;
                }
                Answer::Decision { approve, reason } => self.decide(call, approve, reason).await?,
            }
        }
        Ok(follower)
    }

    async fn decide(
        &self,
        call: &PendingCall,
        approve: bool,
        comment: String,
    ) -> Result<(), Status> {
        let decision = DecideCallRequest {
            run_id: call.run_id.clone(),
            call_id: call.call_id.clone(),
            decision: if approve { Decision::Approve } else { Decision::Deny }.into(),
            comment,
            on_behalf_of: self.client.on_behalf_of(),
        };
        self.client.call::<DecideCallResponse>(&decision).await.map(drop)
    }

    /// Gives a message to the run of a response that ended with a pause: as the answer to its question,
    /// or to be read when it goes on. With no message, it waits for that. `None` means that the
    /// message is for a new turn.
    async fn reply(&self, before: &Output, new: &Content) -> Result<Option<Follower>, Status> {
        let (run_id, pause, calls) = (&before.id.run_id, before.cursor, &before.waiting);
        if calls.is_empty() {
            return Ok(None);
        }
        check_results(run_id, pause, calls, |_| false)?;
        let question = calls
            .iter()
            .find(|call| call.kind() == PendingKind::Answer)
            .filter(|_| !new.text.is_empty());
        let given = match question {
            Some(call) => {
                let (answer, attachments) = (new.text.trim().to_owned(), new.attachments.clone());
                let answer = CompleteCallRequest { answer, attachments, ..self.completion(call) };
                self.client.call::<CompleteCallResponse>(&answer).await.map(drop)
            }
            None if new.is_empty() => Ok(()),
            None => self.send(run_id, pause, new).await,
        };
        let is_past = |reason: String| {
            matches!(&*reason, "RUN_ENDED" | "ALREADY_DECIDED" | "APPROVAL_EXPIRED" | "NOT_PENDING")
        };
        match given {
            Err(status) if error::reason(&status).is_some_and(is_past) => Ok(None),
            Err(status) => Err(status),
            Ok(()) => {
                self.read(run_id.clone(), pause, usize::from(question.is_some())).await.map(Some)
            }
        }
    }

    /// As [`Self::reply`], for a request that names only its conversation.
    async fn reply_in_conversation(&self, spec: RunSpec) -> Result<Option<Follower>, Status> {
        let (conversation_id, on_behalf_of) = (spec.conversation_id, self.client.on_behalf_of());
        let user = on_behalf_of.as_ref().map_or(&self.client.holder.user, |it| &it.user).clone();
        let state = RunState::Waiting.into();
        let request =
            ListRunsRequest { conversation_id, user, state, on_behalf_of, ..Default::default() };
        let Some(run) = self.client.call::<ListRunsResponse>(&request).await?.runs.pop() else {
            return Ok(None);
        };
        let mut before = self.output(run.id, 0, 0);
        before.cursor = run.last_sequence;
        before.waiting = run.pending_calls;
        self.reply(&before, &Content { text: spec.input, attachments: spec.attachments }).await
    }

    async fn send(&self, run_id: &str, pause: i64, message: &Content) -> Result<(), Status> {
        let request = SendMessageRequest {
            run_id: run_id.into(),
            text: message.text.clone(),
            attachments: message.attachments.clone(),
            withdraw: false,
            request_id: format!(
                "{pause}:{}",
                hex::encode(digest(&SHA256, message.text.as_bytes()))
            ),
            on_behalf_of: self.client.on_behalf_of(),
        };
        self.client.call::<SendMessageResponse>(&request).await.map(drop)
    }

    fn completion(&self, call: &PendingCall) -> CompleteCallRequest {
        let (run_id, call_id, on_behalf_of) =
            (call.run_id.clone(), call.call_id.clone(), self.client.on_behalf_of());
        CompleteCallRequest { run_id, call_id, on_behalf_of, ..CompleteCallRequest::default() }
    }
}

/// Refuses a request that leaves one of the caller's functions without its output.
fn check_results(
    run_id: &str,
    pause: i64,
    calls: &[PendingCall],
    has_output: impl Fn(usize) -> bool,
) -> Result<(), Status> {
    let Some(index) = (0..calls.len())
        .find(|index| calls[*index].kind() == PendingKind::Result && !has_output(*index))
    else {
        return Ok(());
    };
    let id = PendingId { run_id: run_id.into(), pause, index }.with(PendingId::CALL);
    Err(invalid("spec.input", format!("has no output for the function call {id}")))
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
