//! Gives a paused run what it waits for. Each step of this is safe to repeat.

use std::collections::BTreeMap;

use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    CompleteCallRequest, CompleteCallResponse, DecideCallRequest, DecideCallResponse, Decision,
    ListRunsRequest, ListRunsResponse, PendingCall, PendingKind, Run, RunState, SendMessageRequest,
    SendMessageResponse,
};
use ring::digest::{SHA256, digest};
use tonic::Status;

use super::content::Content;
use super::follower::{CLAIM_ID, Follower};
use super::history::Answer;
use super::ids::{PendingId, ResponseId};
use super::output::Output;
use super::turn::{Turn, no_previous};
use super::{notice, repeat};

impl Turn {
    /// Completes calls of one pause.
    pub async fn answer(
        &self,
        answers: Vec<(PendingId, Answer)>,
        previous: Option<&ResponseId>,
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
        if !self.new.is_empty() {
            self.send(&run_id, pause).await?;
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
    pub async fn reply(&self, before: &Output) -> Result<Option<Follower>, Status> {
        self.reply_at(before.id.run_id.clone(), before.cursor, before.waiting.clone()).await
    }

    async fn reply_at(
        &self,
        run_id: String,
        pause: i64,
        calls: Vec<PendingCall>,
    ) -> Result<Option<Follower>, Status> {
        let new = &self.new;
        if calls.is_empty() {
            return Ok(None);
        }
        check_results(&run_id, pause, &calls, |_| false)?;
        let question =
            calls.iter().find(|call| call.kind() == PendingKind::Answer && !new.text.is_empty());
        let given = match question {
            Some(call) => {
                // A chat UI keeps an answer that did not fit, and sends it again before the next.
                let text = if notice::is_open_ended(call) { &new.text } else { &self.last_text };
                let (answer, attachments) = (text.trim().to_owned(), new.attachments.clone());
                let answer = CompleteCallRequest { answer, attachments, ..self.completion(call) };
                self.client.call::<CompleteCallResponse>(&answer).await.map(drop)
            }
            None if new.is_empty() => Ok(()),
            None => self.send(&run_id, pause).await,
        };
        let is_past = |reason: String| {
            matches!(&*reason, "RUN_ENDED" | "ALREADY_DECIDED" | "APPROVAL_EXPIRED" | "NOT_PENDING")
        };
        match given {
            Err(status) if error::reason(&status).is_some_and(is_past) => Ok(None),
            Err(status) => Err(status),
            Ok(()) => self.read(run_id, pause, usize::from(question.is_some())).await.map(Some),
        }
    }

    /// As [`Self::reply`], for a request that names only its conversation.
    pub async fn reply_in_conversation(&self, id: &str) -> Result<Option<Follower>, Status> {
        match self.latest_turn(id, RunState::Waiting).await? {
            Some(run) => self.reply_at(run.id, run.last_sequence, run.pending_calls).await,
            None => Ok(None),
        }
    }

    /// The response to an earlier attempt at this request, whose message went to a turn of the
    /// conversation that was waiting. That started no run which [`repeat::earlier_run`] could find.
    pub async fn repeated_reply(&self, id: &str) -> Result<Option<Follower>, Status> {
        let first_attempt = repeat::first_attempt(&self.client);
        if first_attempt.is_none() && !repeat::may_be_unmarked(&self.client) {
            return Ok(None);
        }
        let run = self.latest_turn(id, RunState::Unspecified).await?;
        let Some(run) = run.filter(|run| first_attempt.is_some() || repeat::is_at_work(run)) else {
            return Ok(None);
        };
        let is_answered = |call: &PendingCall| {
            let is_same =
                |it: &PendingCall| (&it.run_id, &it.call_id) == (&call.run_id, &call.call_id);
            call.kind() == PendingKind::Answer && !run.pending_calls.iter().any(is_same)
        };
        // The last pause that the user has replied to, if the reply may have been this one.
        let (mut paused, mut replied) = (None, None);
        for event in self.client.events(&run.id).await? {
            let is_recent =
                event.time.as_ref().map_or(0, time::millis) >= first_attempt.unwrap_or(0);
            match (event.kind, paused.take()) {
                (Some(Kind::RunPaused(pause)), _) => {
                    paused = Some((event.sequence, pause.pending_calls));
                }
                (Some(Kind::MessageReceived(message)), Some((pause, calls))) => {
                    let is_same = message.request_id == self.message_id(pause);
                    replied = (is_recent && is_same).then_some((pause, calls));
                }
                (_, Some((pause, calls))) if calls.iter().any(is_answered) => {
                    replied = is_recent.then_some((pause, calls));
                }
                _ => {}
            }
        }
        match replied {
            Some((pause, calls)) => self.reply_at(run.id, pause, calls).await,
            None => Ok(None),
        }
    }

    async fn latest_turn(&self, id: &str, state: RunState) -> Result<Option<Run>, Status> {
        let on_behalf_of = self.client.on_behalf_of();
        let request = ListRunsRequest {
            page_size: 1,
            conversation_id: id.into(),
            user: on_behalf_of.as_ref().map_or(&self.client.holder.user, |it| &it.user).clone(),
            state: state.into(),
            on_behalf_of,
            ..Default::default()
        };
        Ok(self.client.call::<ListRunsResponse>(&request).await?.runs.pop())
    }

    async fn send(&self, run_id: &str, pause: i64) -> Result<(), Status> {
        let request = SendMessageRequest {
            run_id: run_id.into(),
            text: self.new.text.clone(),
            attachments: self.new.attachments.clone(),
            withdraw: false,
            request_id: self.message_id(pause),
            on_behalf_of: self.client.on_behalf_of(),
        };
        self.client.call::<SendMessageResponse>(&request).await.map(drop)
    }

    fn message_id(&self, pause: i64) -> String {
        format!("{pause}:{}", hex::encode(digest(&SHA256, self.new.text.as_bytes())))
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
