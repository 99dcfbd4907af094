//! What the run's own user gives a call: the result of a tool that their client has run, or the
//! answer to a question.

use reins_models::without_frames;
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    Attachment, CallClaimed, CallFinished, CallStatus, PendingCall, PendingKind,
};
use reins_schema::Schema;
use serde_json::Value;

use super::{Answer, Call, Refusal, expiry, result};

#[derive(Clone, Debug)]
pub enum Input {
    /// A client is about to run a write, which no other may then run.
    Claim {
        claim_id: String,
    },
    Result {
        claim_id: String,
        is_error: bool,
        output: String,
        attachments: Vec<Attachment>,
    },
    Answer {
        text: String,
        attachments: Vec<Attachment>,
    },
}

impl Input {
    pub(super) fn kind(&self) -> PendingKind {
        match self {
            Self::Claim { .. } | Self::Result { .. } => PendingKind::Result,
            Self::Answer { .. } => PendingKind::Answer,
        }
    }

    pub(super) fn complete(
        &self,
        call: &Call,
        request: &PendingCall,
        by: &str,
        now: i64,
    ) -> Result<Vec<Kind>, Refusal> {
        let (is_claimed, expires) = (!request.claim_id.is_empty(), expiry(request).unwrap_or(now));
        match self {
            Self::Claim { claim_id } | Self::Result { claim_id, .. }
                if is_claimed && *claim_id != request.claim_id =>
            {
                Err(Refusal::Claimed)
            }
            Self::Result { .. } if is_claimed => Ok(self.events(call, by)),
            _ if expires <= now => Err(Refusal::Expired),
            Self::Result { .. } if request.needs_claim => Err(Refusal::NotClaimed),
            Self::Claim { claim_id } if request.needs_claim => {
                let timeout = expires - request.create_time.as_ref().map_or(now, time::millis);
                let pending = Some(PendingCall {
                    needs_claim: false,
                    claim_id: claim_id.clone(),
                    expire_time: Some(time::timestamp(now + timeout)),
                    ..request.clone()
                });
                Ok(vec![Kind::CallClaimed(CallClaimed { pending })])
            }
            Self::Answer { text, .. } => {
                check_answer(&request.arguments, text).map_err(Refusal::Unfit)?;
                Ok(self.events(call, by))
            }
            Self::Claim { .. } | Self::Result { .. } => Ok(self.events(call, by)),
        }
    }

    /// Two clients may each run a read, so a second result of one is no conflict. Another answer is,
    /// and so is another result of a write.
    pub(super) fn check_repeats(&self, call: &Call, answer: &Answer) -> Result<(), Refusal> {
        let by = answer.by.as_deref().unwrap_or_default();
        let claim = call.wait(PendingKind::Result).map_or("", |wait| &wait.request.claim_id);
        match self {
            Self::Claim { .. } => Err(Refusal::Conflict(format!("completed by {by}"))),
            Self::Result { claim_id, .. } if !claim.is_empty() && claim != claim_id => {
                Err(Refusal::Claimed)
            }
            Self::Result { output, .. }
                if !claim.is_empty()
                    && call.result().is_some_and(|it| it.output.text() != output) =>
            {
                Err(Refusal::Conflict(format!("given another result by {by}")))
            }
            Self::Answer { text, .. }
                if call.result().is_some_and(|it| it.output.text() != without_frames(text)) =>
            {
                Err(Refusal::Conflict(format!("answered otherwise by {by}")))
            }
            Self::Result { .. } | Self::Answer { .. } => Ok(()),
        }
    }

    /// A claim that is repeated, or that a read does not need, has no event.
    pub(super) fn events(&self, call: &Call, by: &str) -> Vec<Kind> {
        let (status, output, attachments, untrusted) = match self {
            Self::Claim { .. } => return Vec::new(),
            Self::Result { is_error: true, output, attachments, .. } => {
                (CallStatus::Failed, output, attachments, true)
            }
            Self::Result { output, attachments, .. } => {
                (CallStatus::Succeeded, output, attachments, true)
            }
            Self::Answer { text, attachments } => {
                (CallStatus::Succeeded, &without_frames(text).into_owned(), attachments, false)
            }
        };
        vec![Kind::CallFinished(CallFinished {
            attachments: attachments.clone(),
            untrusted,
            resolved_by: by.to_owned(),
            ..result(call, status, output.clone())
        })]
    }
}

/// `question` is the arguments of `ask_user`.
fn check_answer(question: &str, answer: &str) -> Result<(), String> {
    let question: Value = serde_json::from_str(question).unwrap_or_default();
    match (&question["choices"], &question["schema"]) {
        (Value::Array(choices), _) if !choices.is_empty() => {
            match choices.iter().any(|it| it == answer) {
                true => Ok(()),
                false => Err(format!("must be one of {}", question["choices"])),
            }
        }
        (_, schema @ Value::Object(_)) => {
            let value = match serde_json::from_str(answer) {
                Ok(value) if schema["type"] != "string" => value,
                _ => answer.into(),
            };
            Schema::compile(&schema.to_string())?.check(&value)
        }
        _ => Ok(()),
    }
}
