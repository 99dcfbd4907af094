//! `MemoryService`, which the runtime calls for its runs.

use reins_mesh::error::invalid;
use reins_proto::v1::memory_service_server::MemoryService;
use reins_proto::v1::{
    AppendTurnRequest, AppendTurnResponse, AssembleContextRequest, AssembleContextResponse, Caller,
    CreateBranchRequest, CreateBranchResponse, Episode, ForgetRequest, ForgetResponse,
    RateEpisodeRequest, RateEpisodeResponse, RecallRequest, RecallResponse, RememberRequest,
    RememberResponse, RunState, StoreExtractionRequest, StoreExtractionResponse, StoreTurnRequest,
    StoreTurnResponse, Turn,
};
use reins_store::Error;
use tonic::{Request, Response, Status};
use tracing::Span;

use super::context::{decode, start, user_message};
use super::{Reply, open};
use crate::context::Reference;
use crate::conversations::{Head, Stored, TurnBody, branches};
use crate::memories::{self, NewMemory};
use crate::partition::{Partition, Search};
use crate::text::clip;
use crate::{Service, episodes, extraction, recall};

/// The most facts from one tool call, and that a run of an experiment may start with.
const DECLARED_FACTS: usize = 100;
const SEEDED_FACTS: usize = 10_000;

#[tonic::async_trait]
impl MemoryService for Service {
    async fn assemble_context(
        &self,
        request: Request<AssembleContextRequest>,
    ) -> Reply<AssembleContextResponse> {
        let (caller, request) = open(request)?;
        Span::current().record("run_id", request.turn.as_ref().map(|turn| &turn.run_id));
        let assembly = self.gather(&caller, request).await?;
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
            let mut reference = decode(&reference, &turn)?;
            reference.layout.addressed_agent.clone_from(&turn.addressed_agent);
            reference.report(reported);
            reference.annotate(&mut messages[0]);
            reference.layout.untrusted |= turn.untrusted || messages.iter().any(|it| it.untrusted);
            let body = TurnBody::new(messages, reference.memory_ids.clone());
            kept = Some((reference, body));
        }
        // Such a request leaves no episode either, which the conversation's deletion would miss.
        let is_deleted = kept.is_none() && !turn.conversation_id.is_empty();
        let episode = if is_deleted { None } else { episodes::of(&run) };
        let stands = self.store(&caller, &turn, episode, kept).await?;

        let mut extract = None;
        if stands && turn.policy.is_some_and(|it| it.extract) && run.state() == RunState::Succeeded
        {
            extract = Some(
                extraction::task(&self.partitions, &own_partition(&caller), &turn, &run).await?,
            );
        }
        Ok(Response::new(StoreTurnResponse { extract }))
    }

    async fn append_turn(&self, request: Request<AppendTurnRequest>) -> Reply<AppendTurnResponse> {
        let (caller, AppendTurnRequest { turn, messages }) = open(request)?;
        let turn = turn.ok_or_else(|| invalid("turn", "is required"))?;
        user_message(&messages)?;
        let stored = Stored { db: &self.db, caller: &caller, id: &turn.conversation_id };
        if !stored.has_turn(&turn.run_id).await?
            && let Some(head) = stored.head_of(&turn.branch).await?
        {
            let Head { mut layout, messages: base, branch, .. } = head;
            layout.untrusted |= messages.iter().any(|it| it.untrusted);
            let at = Reference { layout, base, branch, ..Default::default() };
            self.store(&caller, &turn, None, Some((at, TurnBody::new(messages, Vec::new()))))
                .await?;
        }
        Ok(Response::new(AppendTurnResponse {}))
    }

    async fn create_branch(
        &self,
        request: Request<CreateBranchRequest>,
    ) -> Reply<CreateBranchResponse> {
        let (caller, CreateBranchRequest { turn, reference }) = open(request)?;
        let turn = turn.filter(|turn| !branches::id_of(&turn.branch).is_empty());
        let turn = turn.ok_or_else(|| invalid("turn.branch", "must be a new id"))?;
        let stored = Stored { db: &self.db, caller: &caller, id: &turn.conversation_id };
        stored.fork(&turn, &decode(&reference, &Turn::default())?).await?;
        Ok(Response::new(CreateBranchResponse {}))
    }

    async fn store_extraction(
        &self,
        request: Request<StoreExtractionRequest>,
    ) -> Reply<StoreExtractionResponse> {
        let (caller, request) = open(request)?;
        let (turn, partition) = (request.turn.unwrap_or_default(), own_partition(&caller));
        let warnings =
            extraction::store(&self.partitions, &partition, &turn, start(&turn), &request.reply)
                .await?;
        Ok(Response::new(StoreExtractionResponse { warnings }))
    }

    async fn recall(&self, request: Request<RecallRequest>) -> Reply<RecallResponse> {
        let (caller, request) = open(request)?;
        let search = Search::new(&self.partitions, recall::PATIENCE);
        Ok(Response::new(recall::search_for_model(search, &caller, request).await?))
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
        let additions = additions.collect::<Result<Vec<_>, Status>>()?;
        let partition = own_partition(&caller);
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
        // The usual case needs no read, so the cause of a conflict is looked up only after one.
        for _ in 0..3 {
            let mut batch =
                episodes::record(&partition, episode.as_ref(), start(turn), self.episode_retention);
            if let Some((reference, body)) = &kept {
                stored.append(&mut batch, turn, reference, body);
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
                let name =
                    if reference.branch.is_empty() { branches::MAIN } else { &reference.branch };
                let Some(Head { messages, mut layout, .. }) = stored.head_of(name).await? else {
                    return Ok(false);
                };
                layout.addressed_agent.clone_from(&reference.layout.addressed_agent);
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
