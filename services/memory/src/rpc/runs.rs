//! `MemoryService`, which the runtime calls for its runs.

use std::time::{Duration, Instant};

use prost::Message as _;
use reins_mesh::error::invalid;
use reins_proto::time;
use reins_proto::v1::memory_service_server::MemoryService;
use reins_proto::v1::{
    AssembleContextRequest, AssembleContextResponse, Caller, Episode, ForgetRequest,
    ForgetResponse, Memory, Message, RateEpisodeRequest, RateEpisodeResponse, RememberRequest,
    RememberResponse, Role, RunState, StoreExtractionRequest, StoreExtractionResponse,
    StoreTurnRequest, StoreTurnResponse, Turn,
};
use reins_store::Error;
use reins_telemetry::metrics::{Counter, Histogram, SECONDS};
use tonic::{Code, Request, Response, Status};
use tracing::Span;

use super::{Reply, open};
use crate::context::{Assembly, Recalled, Reference, Thread};
use crate::conversations::{Head, Stored, TurnBody};
use crate::memories::{self, NewMemory};
use crate::partition::{Partition, Search};
use crate::revision::revise;
use crate::text::{clip, date_time};
use crate::{Service, episodes, extraction};

static RECALL_DURATION: Histogram<0> = Histogram::new(
    "reins_memory_recall_duration_seconds",
    "Time to recall memories and episodes for a turn.",
    [],
    SECONDS,
);
static RECALL_FAILURES: Counter<0> = Counter::new(
    "reins_memory_recall_failures_total",
    "Turns whose recall failed, or had to do without vectors.",
    [],
);

/// How long a turn waits for vectors before it recalls by words alone.
const VECTOR_WAIT: Duration = Duration::from_secs(5);
/// The most facts from one tool call, and that a run of an experiment may start with.
const DECLARED_FACTS: usize = 100;
const SEEDED_FACTS: usize = 10_000;

#[tonic::async_trait]
impl MemoryService for Service {
    async fn assemble_context(
        &self,
        request: Request<AssembleContextRequest>,
    ) -> Reply<AssembleContextResponse> {
        let (caller, mut request) = open(request)?;
        let own = std::mem::take(&mut request.messages);
        let turn = request.turn.as_ref().ok_or_else(|| invalid("turn", "is required"))?;
        Span::current().record("run_id", &turn.run_id);
        let input = &user_message(&own)?.text;
        let stored = Stored { db: &self.db, caller: &caller, id: &turn.conversation_id };

        let (mut reference, recalled) = if request.reference.is_empty() {
            // A conversation that is named for this run begins with it.
            let is_new = stored.id.is_empty() || stored.id == turn.run_id;
            let head = if is_new { Head::default() } else { stored.head().await? };
            let mut reference =
                Reference { layout: head.layout, base: head.messages, ..Default::default() };
            let (memories, episodes) = self.recall(&caller, turn, input, &mut reference).await;
            (reference, Some(Recalled::new(&head.state.values, &memories, &episodes)))
        } else {
            (decode(&request.reference)?, None)
        };
        let omitted = usize::try_from(request.omitted_messages).unwrap_or(usize::MAX);
        if omitted > reference.obsolete_messages() {
            return Err(invalid("omitted_messages", "are more than the reference allows"));
        }
        reference.report(request.reported);
        let is_under_way = recalled.is_none();
        let is_deleted =
            is_under_way && reference.base > 0 && stored.was_deleted_since(start(turn)).await?;
        let history = if is_deleted { None } else { stored.history(&reference).await? };
        let mut history = history.unwrap_or_else(|| {
            reference.forget_history();
            reference.warn("the conversation was deleted during the run".into());
            Vec::new()
        });
        let notes = history.iter_mut().map(|message| &mut message.note).collect();
        revise(stored, notes, is_under_way.then_some(&mut reference.note)).await?;
        if reference.layout.hidden() >= reference.base + (omitted + own.len()) as u64 {
            return Err(invalid("messages", "are fewer than the reference was made from"));
        }

        let thread = Thread::new(history, reference.base, own).omitting(omitted);
        let assembly = Assembly { request, reference, thread, recalled };
        let result = if assembly.is_roomy() {
            assembly.assemble()?
        } else {
            let assembling = tokio::task::spawn_blocking(|| assembly.assemble());
            assembling.await.map_err(|error| Status::internal(error.to_string()))??
        };
        Ok(Response::new(AssembleContextResponse { result: Some(result) }))
    }

    async fn store_turn(&self, request: Request<StoreTurnRequest>) -> Reply<StoreTurnResponse> {
        let (caller, request) = open(request)?;
        let StoreTurnRequest { turn, mut messages, reference, run, reported } = request;
        let (turn, run) = (turn.unwrap_or_default(), run.unwrap_or_default());
        Span::current().record("run_id", &turn.run_id);

        // A request that the model never saw is no part of the conversation.
        let mut kept = None;
        if !turn.conversation_id.is_empty() && !reference.is_empty() {
            user_message(&messages)?;
            let mut reference = decode(&reference)?;
            reference.report(reported);
            reference.annotate(&mut messages[0]);
            reference.layout.untrusted |= turn.untrusted || messages.iter().any(|it| it.untrusted);
            kept = Some((reference, TurnBody::new(messages)));
        }
        // Such a request leaves no episode either, which the conversation's deletion would miss.
        let is_deleted = kept.is_none() && !turn.conversation_id.is_empty();
        let episode = if is_deleted { None } else { episodes::of(&run) };
        let stands = self.store(&caller, &turn, episode, kept).await?;

        let mut extract = None;
        if stands && turn.policy.is_some_and(|it| it.extract) && run.state() == RunState::Succeeded
        {
            let mut search = Search::new(&self.partitions, &run.input, VECTOR_WAIT);
            let known = memories::search(&mut search, &caller, 10).await?;
            let date = date_time(turn.start_time).date().to_string();
            extract = Some(extraction::task(&date, &run.input, &run.output, &known));
        }
        Ok(Response::new(StoreTurnResponse { extract }))
    }

    async fn store_extraction(
        &self,
        request: Request<StoreExtractionRequest>,
    ) -> Reply<StoreExtractionResponse> {
        let (caller, request) = open(request)?;
        let (turn, partition) = (request.turn.unwrap_or_default(), own_partition(&caller));
        for (index, fact) in extraction::facts(&request.reply).into_iter().enumerate() {
            // The model may have made up the id, or named one that is corrected already.
            for replaces in [fact.replaces, String::new()] {
                let key = format!("extraction {index}");
                let Ok(new) = NewMemory::learnt(fact.text.clone(), "extraction", &turn, &key)
                else {
                    break;
                };
                let additions = [new.replacing(replaces)];
                match memories::write(&self.partitions, &partition, &additions, Some(start(&turn)))
                    .await
                {
                    Ok(_) => break,
                    Err(status) if is_refusal(&status) => continue,
                    Err(status) => return Err(status),
                }
            }
        }
        Ok(Response::new(StoreExtractionResponse {}))
    }

    async fn remember(&self, request: Request<RememberRequest>) -> Reply<RememberResponse> {
        let (caller, RememberRequest { turn, call_id, source, texts, replaces }) = open(request)?;
        let turn = turn.unwrap_or_default();
        if !replaces.is_empty() && texts.len() != 1 {
            return Err(invalid("replaces", "needs exactly one fact"));
        }
        let most = if call_id.is_empty() { SEEDED_FACTS } else { DECLARED_FACTS };
        if texts.len() > most {
            return Err(invalid("texts", format!("at most {most} facts are taken at a time")));
        }
        let additions = texts.into_iter().enumerate().map(|(index, text)| {
            // A model may use a call's id again, so the text is part of the key.
            let key = format!("{call_id} {index} {}", clip(&text, memories::TEXT_BYTES));
            Ok(NewMemory::learnt(text, &source, &turn, &key)?.replacing(replaces.clone()))
        });
        let (additions, partition) =
            (additions.collect::<Result<Vec<_>, Status>>()?, own_partition(&caller));
        let written =
            memories::write(&self.partitions, &partition, &additions, Some(start(&turn))).await?;
        let ids = written.into_iter().map(|(memory, _)| memory.id).collect();
        Ok(Response::new(RememberResponse { ids }))
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> Reply<ForgetResponse> {
        let (caller, request) = open(request)?;
        memories::forget(&self.partitions, &own_partition(&caller), &request.id).await?;
        Ok(Response::new(ForgetResponse {}))
    }

    async fn rate_episode(
        &self,
        request: Request<RateEpisodeRequest>,
    ) -> Reply<RateEpisodeResponse> {
        let (caller, request) = open(request)?;
        let partition = episodes::of_user(&caller.tenant, &caller.user);
        episodes::rate(&self.db, &partition, &request.run_id, request.feedback).await?;
        Ok(Response::new(RateEpisodeResponse {}))
    }
}

impl Service {
    /// What is relevant to a request. Recall is an extra, so a failure is only a warning.
    async fn recall(
        &self,
        caller: &Caller,
        turn: &Turn,
        input: &str,
        reference: &mut Reference,
    ) -> (Vec<Memory>, Vec<Episode>) {
        let (policy, started) = (turn.policy.unwrap_or_default(), Instant::now());
        let mut search = Search::new(&self.partitions, input, VECTOR_WAIT);
        let (mut memories, mut episodes) = (Vec::new(), Vec::new());
        let outcome = async {
            if let count @ 1.. = policy.recall.unwrap_or(5).min(50) {
                memories = memories::search(&mut search, caller, count as usize * 2).await?;
                memories.retain(|memory| memory.relevant);
                memories.truncate(count as usize);
            }
            if let count @ 1.. = policy.episodes.min(10) {
                episodes =
                    episodes::lessons(&mut search, caller, &turn.agent, count as usize).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = outcome.await {
            tracing::warn!(%error, "long-term recall failed");
            search.warnings.push("long-term recall failed".into());
        }
        RECALL_DURATION.observe_duration([], started.elapsed());
        RECALL_FAILURES.add([], f64::from(!search.warnings.is_empty()));
        search.warnings.into_iter().for_each(|warning| reference.warn(warning));
        (memories, episodes)
    }

    /// Stores a run's episode and turn in one commit. Returns false if its user has been erased,
    /// or its conversation deleted, since it was accepted.
    async fn store(
        &self,
        caller: &Caller,
        turn: &Turn,
        episode: Option<Episode>,
        mut kept: Option<(Reference, TurnBody)>,
    ) -> Result<bool, Error> {
        let partition = episodes::of_user(&caller.tenant, &caller.user);
        let stored = Stored { db: &self.db, caller, id: &turn.conversation_id };
        if episode.is_none() && kept.is_none() {
            return Ok(true);
        }
        // The usual case needs no read, so what could stand in the way is looked at only after.
        for _ in 0..3 {
            let mut batch =
                episodes::record(&partition, episode.as_ref(), start(turn), self.episode_retention);
            if let Some((reference, body)) = &kept {
                stored.append(&mut batch, turn, reference.base, &reference.layout, body);
            }
            match self.db.commit(batch).await {
                Err(Error::Conflict) => {}
                outcome => return outcome.map(|_| true),
            }
            if partition.state(&self.db).await?.erased_at >= start(turn)
                || stored.was_deleted_since(start(turn)).await?
            {
                return Ok(false);
            }
            if episodes::get(&self.db, &partition, &turn.run_id).await?.is_some()
                || stored.has_turn(&turn.run_id).await?
            {
                return Ok(true);
            }
            // The conversation has changed under the run, as after a restore. The turn follows
            // whatever is there now.
            if let Some((reference, _)) = &mut kept {
                let Head { messages, mut layout, .. } = stored.head().await?;
                layout.untrusted |= reference.layout.untrusted;
                reference.base = messages;
                reference.layout = layout;
            }
        }
        Err(Error::Conflict)
    }
}

fn own_partition(caller: &Caller) -> Partition {
    memories::of_user(&caller.tenant, &caller.user)
}

fn start(turn: &Turn) -> i64 {
    turn.start_time.map_or_else(time::now, |start| time::millis(&start))
}

fn user_message(messages: &[Message]) -> Result<&Message, Status> {
    let first = messages.first().filter(|message| message.role() == Role::User);
    first.ok_or_else(|| invalid("messages", "must start with the user's"))
}

fn decode(reference: &[u8]) -> Result<Reference, Status> {
    Reference::decode(reference).map_err(|_| invalid("reference", "is not one of this service's"))
}

fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::NotFound | Code::FailedPrecondition | Code::InvalidArgument)
}
