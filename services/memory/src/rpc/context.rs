//! Gathers all that a context is assembled from.

use prost::Message as _;
use reins_mesh::error::invalid;
use reins_proto::time;
use reins_proto::v1::{AssembleContextRequest, Caller, Message, Role, Turn};
use tonic::Status;

use crate::Service;
use crate::context::{Assembly, Recalled, Reference, Thread};
use crate::conversations::{Head, History, Stored, branches};
use crate::partition::Search;
use crate::recall::{self, Occasion, Topic};
use crate::revision::Notes;

/// The built-in tools that take a memory's id.
const TOOLS_WITH_IDS: [&str; 2] = ["forget", "remember"];

impl Service {
    pub(super) async fn gather(
        &self,
        caller: &Caller,
        mut request: AssembleContextRequest,
    ) -> Result<Assembly, Status> {
        let mut own = std::mem::take(&mut request.messages);
        let turn = request.turn.as_ref().ok_or_else(|| invalid("turn", "is required"))?;
        user_message(&own)?;
        let stored = Stored { db: &self.db, caller, id: &turn.conversation_id };

        let (mut reference, state) = if request.reference.is_empty() {
            // A conversation that is named for this run begins with it.
            let is_new = stored.id.is_empty() || stored.id == turn.run_id;
            let head = if is_new { None } else { stored.head_of(&turn.branch).await? };
            let Head { layout, messages: base, branch, state, .. } = head.unwrap_or_default();
            (Reference { layout, base, branch, ..Default::default() }, Some(state.values))
        } else {
            (decode(&request.reference, turn)?, None)
        };
        let omitted = usize::try_from(request.omitted_messages).unwrap_or(usize::MAX);
        if omitted > reference.obsolete_messages() {
            return Err(invalid("omitted_messages", "are more than the reference allows"));
        }
        reference.report(request.reported);
        let history = history(stored, turn, &mut reference, &mut own[1..], state.is_none()).await?;
        if reference.layout.hidden() >= reference.base + (omitted + own.len()) as u64 {
            return Err(invalid("messages", "are fewer than the reference was made from"));
        }

        let mut recalled = None;
        if let Some(state) = state
            && !turn.is_replay
        {
            let shown =
                history.runs.iter().filter(|(_, start)| reference.layout.shows_from(*start));
            let occasion = Occasion {
                caller,
                turn,
                topic: Topic::new(&own[0].text, &history.messages),
                needs_ids: request.tools.iter().any(|tool| TOOLS_WITH_IDS.contains(&&*tool.name)),
                shown_runs: shown.map(|(run_id, _)| run_id.as_str()).collect(),
            };
            let mut search = Search::new(&self.partitions, recall::PATIENCE);
            recalled =
                Some(Recalled { state, candidates: recall::recall(&mut search, &occasion).await });
            search.warnings.into_iter().for_each(|warning| reference.warn(warning));
        }
        let thread = Thread::new(history.messages, reference.base, own).omitting(omitted);
        Ok(Assembly::new(request, reference, thread, recalled))
    }
}

/// Reads the earlier turns. Their notes are revised, and so are those of the run and its `steps`.
async fn history(
    stored: Stored<'_>,
    turn: &Turn,
    reference: &mut Reference,
    steps: &mut [Message],
    is_under_way: bool,
) -> Result<History, Status> {
    let is_deleted =
        is_under_way && reference.base > 0 && stored.was_deleted_since(start(turn)).await?;
    let history = if is_deleted { None } else { stored.history(reference).await? };
    let mut history = history.unwrap_or_else(|| {
        reference.forget_history();
        reference.warn("the conversation was deleted during the run".into());
        History::default()
    });
    if turn.is_replay {
        return Ok(history);
    }
    let mut notes = Notes::showing(history.memory_ids.iter().chain(&reference.memory_ids).cloned());
    history.messages.iter_mut().chain(steps).for_each(|message| notes.add_message(message));
    notes.add_under_way(&mut reference.note);
    notes.add_under_way(&mut reference.held);
    reference.layout.untrusted |= notes.revise(stored, Some(&turn.knowledge)).await?;
    Ok(history)
}

pub(super) fn start(turn: &Turn) -> i64 {
    turn.start_time.map_or_else(time::now, |start| time::millis(&start))
}

pub(super) fn user_message(messages: &[Message]) -> Result<&Message, Status> {
    let first = messages.first().filter(|message| message.role() == Role::User);
    first.ok_or_else(|| invalid("messages", "must start with the user's"))
}

/// A fork begins with its original's reference, which then moves to the fork's own branch.
pub(super) fn decode(reference: &[u8], turn: &Turn) -> Result<Reference, Status> {
    let mut reference = Reference::decode(reference)
        .map_err(|_| invalid("reference", "is not one of this service's"))?;
    if !turn.branch.is_empty() {
        branches::id_of(&turn.branch).clone_into(&mut reference.branch);
    }
    Ok(reference)
}
