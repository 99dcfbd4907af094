//! Writing to journals: the events, and in the same commit all that follows from them.

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{Caller, RunEvent};
use reins_store::{Batch, Result, Value, params};

use super::{Fence, Journal, audit_events, deferrals, encoding, pending};
use crate::attachments::Checked;
use crate::metadata::RunMetadata;
use crate::state::State;

/// With more events than this, a run that ends is stored as the API shows it.
const LONG_JOURNAL: i64 = 64;

/// New events of one run.
#[derive(Clone, Copy)]
pub struct Commit<'a> {
    pub metadata: &'a RunMetadata,
    /// The state after the events.
    pub state: &'a State,
    pub events: &'a [RunEvent],
}

impl Journal {
    /// Stores a new top-level run, owned under `fence`. `Conflict` means that its request id or
    /// its turn is taken.
    pub async fn accept(
        &self,
        run: Commit<'_>,
        request_id: &str,
        fence: &Fence,
        attached: &Checked,
    ) -> Result<()> {
        let RunMetadata { id, caller, turn, .. } = run.metadata;
        self.timeline
            .commit(|batch| {
                batch.execute(
                "INSERT INTO work (run_id, tenant, user_id, conversation_id, turn, owner, epoch)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
                params![
                    id,
                    &caller.tenant,
                    &caller.user,
                    conversation(run),
                    *turn,
                    &*fence.owner,
                    fence.epoch
                ],
            );
                insert_run(batch, run, request_id);
                attached.store(batch, caller, id);
                append(batch, run, caller, Some(fence));
            })
            .await
    }

    /// Appends as the run's owner; a child's first events create it. `Conflict` means that someone
    /// else has appended, or that `fence` is no longer the owner's.
    pub async fn append(&self, run: Commit<'_>, fence: &Fence) -> Result<()> {
        self.timeline
            .commit(|batch| {
                if run.events.first().is_some_and(|event| event.sequence == 1) {
                    insert_run(batch, run, "");
                }
                append(batch, run, &run.metadata.caller, Some(fence));
            })
            .await
    }

    /// Appends to runs of one tree on behalf of `person`, whoever owns it, and wakes the tree.
    pub async fn interrupt(
        &self,
        runs: &[Commit<'_>],
        person: &Caller,
        attached: &Checked,
    ) -> Result<()> {
        self.timeline
            .commit(|batch| {
                runs.iter().for_each(|run| append(batch, *run, person, None));
                if let Some(Commit { metadata, .. }) = runs.first() {
                    attached.store(batch, &metadata.caller, metadata.root_id());
                }
                batch.require(
                    "UPDATE work SET due_time = 0, signals = signals + 1 WHERE run_id = $1",
                    params![runs.first().map(|run| run.metadata.root_id())],
                );
            })
            .await
    }
}

fn conversation(run: Commit<'_>) -> Option<&str> {
    Some(run.state.conversation_id(run.metadata)).filter(|id| !id.is_empty())
}

pub(super) fn insert_run(batch: &mut Batch, run: Commit<'_>, request_id: &str) {
    let Commit { metadata, state, .. } = run;
    batch.execute(
        "INSERT INTO runs (id, tenant, user_id, parent_id, origin, agent, conversation_id, turn,
                           request_id, state, charter, listing)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        params![
            &metadata.id,
            &metadata.caller.tenant,
            &metadata.caller.user,
            metadata.parent_id(),
            metadata.origin() as i32,
            &state.spec.agent,
            conversation(run),
            metadata.turn,
            Some(request_id).filter(|id| !id.is_empty()),
            state.run_state() as i32,
            encoding::encode_metadata(metadata),
            Value::message(&state.listing(metadata)),
        ],
    );
}

pub(super) fn append(batch: &mut Batch, run: Commit<'_>, actor: &Caller, fence: Option<&Fence>) {
    let Commit { metadata, state, events } = run;
    let Some(first) = events.first() else { return };
    let entry = encoding::encode_events(events);
    let mut row =
        params![&metadata.id, first.sequence, state.sequence, &metadata.caller.tenant, entry];
    if let Some(fence) = fence {
        row.extend(params![metadata.root_id(), &*fence.owner, fence.epoch]);
        batch.require(
            "INSERT INTO entries SELECT $1, $2, $3, $4, $5
             FROM work WHERE run_id = $6 AND owner = $7 AND epoch = $8",
            row,
        );
    } else {
        // No fence tells this writer of a rewind, which may have taken the events that it read.
        row.push((first.sequence - 1).into());
        batch.require(
            "INSERT INTO entries SELECT $1, $2, $3, $4, $5
             FROM entries WHERE run_id = $1 AND last_sequence = $6",
            row,
        );
    }

    let changes_state = |event: &RunEvent| {
        matches!(event.kind, Some(Kind::RunPaused(_) | Kind::RunResumed(_) | Kind::RunEnded(_)))
    };
    if events.iter().any(changes_state) {
        let listing = state.listing(metadata);
        batch.execute(
            "UPDATE runs SET state = $2, ending = $3, tokens = $4, cost = $5, end_time = $6,
             listing = $7 WHERE id = $1",
            params![
                &metadata.id,
                listing.state,
                listing.ending,
                state.usage.tokens(),
                state.usage.cost,
                state.lifecycle.ended().map(|_| state.lifecycle.last_event_at),
                Value::message(&listing),
            ],
        );
    }
    if state.lifecycle.ended().is_some() && state.sequence > LONG_JOURNAL {
        let details = Value::sealed(&state.run(metadata));
        batch.execute("UPDATE runs SET details = $2 WHERE id = $1", params![&metadata.id, details]);
    }
    if events.iter().any(|event| matches!(event.kind, Some(Kind::HandedOver(_)))) {
        let listing = Value::message(&state.listing(metadata));
        let sql = "UPDATE runs SET agent = $2, listing = $3 WHERE id = $1";
        batch.execute(sql, params![&metadata.id, &state.agents.current, listing]);
    }
    if state.lifecycle.ended().is_some() && metadata.deferral.is_some() {
        deferrals::join_conversation(batch, &metadata.id);
    }
    for event in events {
        pending::follow(batch, run, event);
        audit_events::follow(batch, run, event, actor);
    }
}
