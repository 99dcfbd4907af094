//! A run as it stood just before its model replied at a step.

use reins_mesh::error;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{Ending, ModelReplied, RunEvent};
use tonic::{Code, Status};

use crate::metadata::RunMetadata;
use crate::state::State;

pub struct Step {
    pub number: usize,
    /// The state from which the step's prompt was made.
    pub state: State,
    /// There is none if the model failed, or has yet to reply.
    pub reply: Option<ModelReplied>,
}

impl Step {
    /// As [`Self::find`]. A plan asks no model itself, and can be forked only before its first call.
    pub fn to_fork(
        metadata: &RunMetadata,
        events: &[RunEvent],
        number: i32,
    ) -> Result<Self, Status> {
        let is_step =
            |it: &RunEvent| matches!(it.kind, Some(Kind::ModelReplied(_) | Kind::CallOpened(_)));
        match events.iter().position(is_step) {
            Some(first)
                if number == 1 && matches!(events[first].kind, Some(Kind::CallOpened(_))) =>
            {
                Ok(Self { number: 1, state: State::fold(metadata, &events[..first]), reply: None })
            }
            _ => Self::find(metadata, events, number),
        }
    }

    /// The step with this number or, for zero, the latest.
    pub fn find(metadata: &RunMetadata, events: &[RunEvent], number: i32) -> Result<Self, Status> {
        let whole = State::fold(metadata, events);
        let (first, replies) = (whole.history.inherited_steps + 1, whole.history.steps);
        let is_unanswered = whole.context.assembled.is_some()
            && !whole.calls.any_open()
            && whole.lifecycle.ended().is_none_or(|ended| ended.ending() != Ending::Answered);
        let last = replies + usize::from(is_unanswered);
        let has_failed =
            whole.lifecycle.ended().is_some_and(|it| it.ending().public_error().is_some());
        let number = match usize::try_from(number) {
            Ok(0) if has_failed || replies < first => last,
            Ok(0) => replies,
            given => given.unwrap_or(0),
        };
        if !(first..=last).contains(&number) {
            let has = match &metadata.fork {
                _ if last < first => "has not asked a model".to_owned(),
                Some(fork) if first > 1 => format!(
                    "has the steps {first} to {last}, and takes the earlier ones from {}",
                    fork.run_id
                ),
                _ => format!("has the steps {first} to {last}"),
            };
            let message = format!("there is no such step: the run {has}");
            return Err(error::status(Code::OutOfRange, "STEP_NOT_FOUND", message));
        }
        let mut state = State::new(metadata);
        for event in events {
            match &event.kind {
                Some(Kind::ModelReplied(reply)) if state.history.steps + 1 == number => {
                    return Ok(Self { number, state, reply: Some(reply.clone()) });
                }
                Some(Kind::RunEnded(_)) => break,
                _ => state.apply(event),
            }
        }
        Ok(Self { number, state, reply: None })
    }
}
