//! Following a run from a cursor. It is pulled by the client, so it buffers at most one page.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use reins_fair::Flow;
use reins_mesh::error;
use reins_models::TextKind;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{Run, RunEvent, TextDelta};
use tokio::sync::watch;
use tonic::{Code, Status};

use crate::event_bus::{Progress, Topic};
use crate::metadata::RunMetadata;
use crate::runtime::Runtime;
use crate::state::State;

/// Commits read from the journal at a time.
pub const PAGE: i64 = 32;

pub enum Update {
    Event(Box<RunEvent>),
    Delta(TextKind, TextDelta),
}

pub struct Follower {
    runtime: Arc<Runtime>,
    metadata: Arc<RunMetadata>,
    topic: Arc<Topic>,
    progress: watch::Receiver<Progress>,
    /// The last event that was passed on.
    cursor: i64,
    unsent: VecDeque<RunEvent>,
    /// The step and attempt whose text was passed on, and how many bytes of it, for each kind.
    sent_text: [(i32, i32, usize); 2],
    /// How many events up to the cursor came from outside the run, and so interrupt no reply.
    interruptions: i64,
    ended: bool,
    /// A stream is read outside the task of its request.
    flow: Flow,
}

impl Follower {
    pub fn of_new_run(
        runtime: &Arc<Runtime>,
        metadata: Arc<RunMetadata>,
        events: Vec<RunEvent>,
    ) -> Self {
        let topic = runtime.bus.topic(&metadata.id);
        let (runtime, progress, unsent) = (runtime.clone(), topic.subscribe(), events.into());
        Self {
            runtime,
            metadata,
            topic,
            progress,
            cursor: 0,
            unsent,
            sent_text: Default::default(),
            interruptions: 0,
            ended: false,
            flow: Flow::current(),
        }
    }

    /// Follows a stored run from the event after `cursor`.
    pub async fn new(
        runtime: &Arc<Runtime>,
        metadata: Arc<RunMetadata>,
        cursor: i64,
    ) -> Result<Self, Status> {
        let mut follower = Self { cursor, ..Self::of_new_run(runtime, metadata, Vec::new()) };
        let (journal, id) = (&runtime.journal, &follower.metadata.id);
        let head = journal.heads(std::slice::from_ref(id)).await?.first().map_or(0, |head| head.1);
        if !(0..=head).contains(&cursor) {
            let message = format!("`after_sequence` is {cursor}, and the run has {head} events");
            return Err(error::status(Code::OutOfRange, "CURSOR_OUT_OF_RANGE", message));
        }
        if cursor == head {
            // The run may have gone on and ended since its head was read.
            let events = journal.events(id, head - 1).await?;
            follower.ended = events.iter().any(|event| event.sequence == cursor && is_last(event));
        }
        follower.topic.advance(head);
        if !follower.ended {
            follower.topic.ask_for_text();
        }
        Ok(follower)
    }

    /// The next update, or `None` after the ending.
    async fn next(&mut self) -> Result<Option<Update>, Status> {
        while !self.ended {
            if let Some(delta) = TextKind::ALL.into_iter().find_map(|kind| self.new_text(kind)) {
                return Ok(Some(delta));
            }
            if let Some(event) = self.unsent.pop_front() {
                self.cursor = event.sequence;
                self.ended = is_last(&event);
                let is_outside = matches!(event.kind, Some(Kind::MessageReceived(_)));
                self.interruptions = if is_outside { self.interruptions + 1 } else { 0 };
                return Ok(Some(Update::Event(event.into())));
            }
            if !self.refill().await? {
                self.runtime.shutdown.run_until_cancelled(self.progress.changed()).await.ok_or_else(|| {
                    let (id, cursor) = (&self.metadata.id, self.cursor);
                    let message = format!("this replica is stopping; the run {id} goes on, so watch it again after {cursor}");
                    error::status(Code::Unavailable, "REPLICA_STOPPING", message)
                })?.ok();
            }
        }
        Ok(None)
    }

    /// The text that belongs right after the cursor and has not been passed on.
    fn new_text(&mut self, kind: TextKind) -> Option<Update> {
        // Only the first look marks the progress as seen, or text between the two would be missed.
        let progress = match kind {
            TextKind::Reasoning => self.progress.borrow_and_update(),
            TextKind::Answer => self.progress.borrow(),
        };
        let is_next =
            (self.cursor - self.interruptions..=self.cursor).contains(&progress.partial_after);
        let TextDelta { step, attempt, ref text } = *progress.partial(kind);
        let (sent_step, sent_attempt, sent) = self.sent_text[kind as usize];
        let sent = if (sent_step, sent_attempt) == (step, attempt) { sent } else { 0 };
        let fresh = text.get(sent..).filter(|fresh| !fresh.is_empty() && is_next)?;
        self.sent_text[kind as usize] = (step, attempt, text.len());
        Some(Update::Delta(kind, TextDelta { step, attempt, text: fresh.to_owned() }))
    }

    /// Fetches the events after the cursor, and returns whether there are any.
    async fn refill(&mut self) -> Result<bool, Status> {
        {
            let progress = self.progress.borrow();
            if progress.is_void {
                let id = &self.metadata.id;
                let message = format!(
                    "the database has gone back in time; watch the run {id} again from its start"
                );
                return Err(error::status(Code::Unavailable, "JOURNAL_REWOUND", message));
            }
            if progress.sequence <= self.cursor {
                return Ok(false);
            }
            let next = progress.recent.iter().skip_while(|event| event.sequence != self.cursor + 1);
            self.unsent.extend(next.cloned());
        }
        if self.unsent.is_empty() {
            let page = self.runtime.journal.page(&self.metadata.id, self.cursor, PAGE);
            self.unsent.extend(self.flow.scope(page).await?);
        }
        if self.unsent.is_empty() { Err(super::no_such_run(&self.metadata.id)) } else { Ok(true) }
    }

    pub fn into_stream<T: Send + 'static>(
        mut self,
        wrap: fn(Update) -> T,
    ) -> BoxStream<'static, Result<T, Status>> {
        let updates = async_stream::try_stream! {
            while let Some(mut update) = self.next().await? {
                if let Update::Event(event) = &mut update {
                    withhold_internals(event);
                }
                yield wrap(update);
            }
        };
        updates.boxed()
    }

    /// The run as it stands once `is_enough` says so of a state that is up to date.
    pub async fn until(mut self, is_enough: impl Fn(&State) -> bool) -> Result<Run, Status> {
        let mut state = State::new(&self.metadata);
        while let Some(update) = self.next().await? {
            let Update::Event(event) = update else { continue };
            state.skim(*event);
            if is_enough(&state) && self.cursor >= self.progress.borrow().sequence {
                break;
            }
        }
        Ok(state.run(&self.metadata))
    }
}

fn is_last(event: &RunEvent) -> bool {
    matches!(event.kind, Some(Kind::RunEnded(_)))
}

/// Removes what is only for providers and for memory.
pub fn withhold_internals(event: &mut RunEvent) {
    match &mut event.kind {
        Some(Kind::ModelReplied(reply)) => {
            reply.message.iter_mut().for_each(|message| message.provider_data = None);
        }
        Some(Kind::ContextAssembled(context)) => context.reference.clear(),
        Some(Kind::ApprovalRequested(requested)) => requested.lookups.clear(),
        Some(Kind::CallDispatched(dispatched)) => {
            dispatched.lookups.clear();
            dispatched.call_digest.clear();
        }
        Some(Kind::CallFinished(finished)) => finished.lookups.clear(),
        Some(Kind::Forked(forked)) => {
            forked.messages.clear();
            forked.reference.clear();
        }
        _ => {}
    }
}
