//! What has happened on the other branches of a conversation. A turn's history does not show it, so
//! the model is told, and a write that it makes again is not sent again.

use std::sync::Arc;

use reins_mesh::error::invalid;
use reins_proto::v1::{CallFinished, CallStatus, RunSpec};
use reins_schema::canonical;
use tonic::Status;

use super::Api;
use super::fork::conversation_is_busy;
use crate::journal::Conversation;
use crate::metadata::{Fork, PastWrite, RunMetadata};
use crate::state::{Call, State};
use crate::text::{digest, quoted};

/// How many turns, and how many writes, a branch may be behind the others.
pub const MAX_MISSED: usize = 1000;
/// What the recorded results of those writes take together, and what their arguments may take.
const RESULT_BYTES: usize = 1 << 20;
const ARGUMENT_BYTES: usize = 32 << 20;
/// How many calls of a kind the model is told of, and how much of the arguments of each.
const TOLD_CALLS: usize = 30;
const TOLD_BYTES: usize = 300;

#[derive(Clone, Default)]
pub struct Elsewhere {
    writes: Vec<PastWrite>,
    /// The deferred calls that still wait, and those that have ended without taking effect.
    waiting: Vec<String>,
    dropped: Vec<String>,
}

impl Api {
    /// What has happened since the point at which a fork leaves `run`: before its call `first`.
    pub(super) async fn since_fork_point(
        &self,
        run: &Arc<RunMetadata>,
        state: State,
        first: usize,
    ) -> Result<Elsewhere, Status> {
        let conversation_id = &state.spec.conversation_id;
        let later =
            self.runtime.journal.turns_after(run, conversation_id, MAX_MISSED as i64 + 1).await?;
        // The note that told of these was the original's own, which the fork does not have.
        let known = run
            .fork
            .iter()
            .flat_map(|fork| &fork.writes)
            .map(|it| PastWrite { is_told: false, ..it.clone() });
        let mut elsewhere = Elsewhere { writes: known.collect(), ..Elsewhere::default() };
        let children = elsewhere.add(run, &state.calls.all[first..]);
        self.gather(&mut elsewhere, run, conversation_id, children, later).await?;
        Ok(elsewhere)
    }

    /// In a conversation with branches, puts an ordinary turn on its branch, and tells it what
    /// has happened on the others.
    pub(super) async fn rejoin_branch(
        &self,
        conversation: &Conversation,
        spec: &mut RunSpec,
        metadata: &mut RunMetadata,
        has_model: bool,
    ) -> Result<(), Status> {
        let Some(last) =
            conversation.last.as_ref().filter(|it| it.fork.is_some() || it.deferral.is_some())
        else {
            return Ok(());
        };
        let journal = &self.runtime.journal;
        let mut turn = Some(last.clone());
        let mut missed = Vec::new();
        let mut is_forked = false;
        while let Some(candidate) = turn.take()
            && missed.len() <= MAX_MISSED
        {
            is_forked |= candidate.fork.is_some();
            let is_meant = match spec.branch.as_str() {
                "" => !candidate.fork.as_ref().is_some_and(|fork| fork.is_aside),
                branch => candidate.branch() == branch,
            };
            if is_meant && candidate.deferral.is_none() {
                turn = Some(candidate);
                break;
            }
            turn = journal.turn_before(&candidate, &spec.conversation_id).await?;
            missed.push(candidate);
        }
        if !is_forked {
            return Ok(());
        }
        match &turn {
            Some(previous) => spec.branch = previous.branch().to_owned(),
            None if spec.branch.is_empty() => spec.branch = "main".into(),
            None => {}
        }
        missed.retain(|it| it.branch() != spec.branch);
        missed.reverse();
        let is_missed = |id: &String| missed.iter().any(|it| it.id == *id);
        if conversation.unfinished.iter().any(|run| !run.state().is_final() && is_missed(&run.id)) {
            return Err(conversation_is_busy());
        }
        let mut elsewhere = Elsewhere::default();
        if let Some(previous) = &turn {
            elsewhere.writes = self.still_missing(previous).await?;
        }
        if !missed.is_empty() {
            self.gather(&mut elsewhere, metadata, &spec.conversation_id, Vec::new(), missed)
                .await?;
        }
        elsewhere.inform(
            metadata,
            Fork { branch: spec.branch.clone(), ..Fork::default() },
            has_model,
        );
        Ok(())
    }

    /// The writes that a turn's branch still lacks after it. One that it made again is in its history.
    async fn still_missing(&self, turn: &RunMetadata) -> Result<Vec<PastWrite>, Status> {
        let Some(fork) =
            turn.fork.as_ref().filter(|it| !it.repeats_writes && !it.writes.is_empty())
        else {
            return Ok(Vec::new());
        };
        let state = self.runtime.journal.skimmed_state(turn).await?;
        let is_replayed = |write: &PastWrite| {
            state.calls.all.iter().any(|call| {
                call.replayed_from.as_ref() == Some(&write.result.replayed_from)
                    && write.is_repeated_by(&call.tool, &call.arguments, Some(&[]))
            })
        };
        Ok(fork.writes.iter().filter(|write| !is_replayed(write)).cloned().collect())
    }

    /// Adds the writes of `turns` and of all `children`, and the conversation's deferred calls.
    async fn gather(
        &self,
        elsewhere: &mut Elsewhere,
        run: &RunMetadata,
        conversation_id: &str,
        mut children: Vec<String>,
        turns: Vec<RunMetadata>,
    ) -> Result<(), Status> {
        let (journal, tenant) = (&self.runtime.journal, &run.caller.tenant);
        let too_many = |what| {
            invalid(
                "branch",
                format!(
                    "other branches have over {MAX_MISSED} {what} that this one lacks, which is the limit"
                ),
            )
        };
        if turns.len() > MAX_MISSED {
            return Err(too_many("turns"));
        }
        let is_own = |run: &RunMetadata| {
            let is_aside = run.fork.as_ref().is_some_and(|fork| fork.is_aside);
            !is_aside
                && run.deferral.as_ref().is_some_and(|it| it.conversation_id == conversation_id)
        };
        let mut turns = turns.into_iter().map(Arc::new);
        loop {
            let next = match children.pop() {
                Some(id) => match journal.record(tenant, &id).await? {
                    Some(child) => child.metadata,
                    None => continue,
                },
                None => match turns.next() {
                    Some(turn) => turn,
                    None => break,
                },
            };
            let (calls, before) = (journal.state(&next).await?.calls.all, elsewhere.writes.len());
            children.extend(elsewhere.add(&next, &calls));
            if is_own(&next) && elsewhere.writes.len() == before {
                elsewhere.dropped.push(next.id.clone());
            }
            if elsewhere.writes.len() > MAX_MISSED
                || elsewhere.writes.iter().map(|it| it.arguments.len()).sum::<usize>()
                    > ARGUMENT_BYTES
            {
                return Err(too_many("writes, or 32 MiB of their arguments,"));
            }
        }
        for (_, id) in journal.deferred(&run.caller).await? {
            let Some(record) = journal.record(tenant, &id).await?.filter(|it| is_own(&it.metadata))
            else {
                continue;
            };
            let state = journal.state(&record.metadata).await?;
            let described = state
                .calls
                .open()
                .map(|(_, call)| format!("{} as {id}", describe(&call.tool, &call.arguments)));
            elsewhere.waiting.extend(described);
        }
        Ok(())
    }
}

impl Elsewhere {
    /// Adds those of a run's calls that may have taken effect, and returns the ids of their children.
    fn add(&mut self, run: &RunMetadata, calls: &[Call]) -> Vec<String> {
        for call in calls.iter().filter(|call| call.dispatches > 0 || call.may_have_run) {
            let Some(result) = call
                .result()
                .filter(|it| matches!(it.status, CallStatus::Succeeded | CallStatus::Unknown))
            else {
                continue;
            };
            let output = result.output.text();
            self.writes.push(PastWrite {
                tool: call.tool.clone(),
                arguments: canonical(&call.arguments),
                result: CallFinished {
                    status: result.status.into(),
                    output: output[..output.floor_char_boundary(RESULT_BYTES / 16)].to_owned(),
                    attachments: result.output.attachments().to_vec(),
                    untrusted: result.untrusted,
                    replayed_from: run.id.clone(),
                    ..CallFinished::default()
                },
                variables_digest: if call.digest.is_empty() {
                    Vec::new()
                } else {
                    digest(&run.variables)
                },
                call_digest: call.digest.clone(),
                is_told: false,
            });
        }
        calls.iter().filter_map(|call| call.child_id.clone()).collect()
    }

    /// Gives a new turn the writes and, if it has a model, a note on those not yet told of.
    pub fn inform(mut self, run: &mut RunMetadata, fork: Fork, has_model: bool) {
        let (share, variables) = (RESULT_BYTES / self.writes.len().max(1), digest(&run.variables));
        let mut made = Vec::new();
        for write in &mut self.writes {
            write.result.output.truncate(write.result.output.floor_char_boundary(share));
            if has_model && !write.is_told {
                write.is_told = true;
                let is_other = !write.call_digest.is_empty() && write.variables_digest != variables;
                let other = if is_other { " (under other variables)" } else { "" };
                let doubt =
                    if write.result.status() == CallStatus::Unknown { " (perhaps)" } else { "" };
                made.push(format!("{}{other}{doubt}", describe(&write.tool, &write.arguments)));
            }
        }
        for (calls, what) in [
            (
                made,
                "This conversation has other branches, but the world has none. These calls were made on them, and their effects stand",
            ),
            (
                self.waiting,
                "These calls were submitted, and still wait for approval. The user can withdraw them",
            ),
            (
                self.dropped,
                "The calls that were submitted under these ids no longer wait, and had no effect",
            ),
        ] {
            if !calls.is_empty() {
                let more = if calls.len() > TOLD_CALLS { "; and more" } else { "" };
                run.note += &format!(
                    "\n[Reins: {what}: {}{more}.]",
                    calls[..calls.len().min(TOLD_CALLS)].join("; ")
                );
            }
        }
        run.fork = Some(Fork { writes: self.writes, ..fork });
    }
}

fn describe(tool: &str, arguments: &str) -> String {
    format!("`{tool}` with {}", quoted(arguments, TOLD_BYTES))
}
