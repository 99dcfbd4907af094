//! `LongTermMemoryService`

use std::time::Duration;

use reins_mesh::error::{self, invalid};
use reins_mesh::page;
use reins_proto::role;
use reins_proto::v1::long_term_memory_service_server::LongTermMemoryService;
use reins_proto::v1::{
    Caller, CreateMemoryRequest, CreateMemoryResponse, DeleteMemoryRequest, DeleteMemoryResponse,
    GetMemoryRequest, GetMemoryResponse, GetSearchStatusRequest, GetSearchStatusResponse,
    ImportMemoriesRequest, ImportMemoriesResponse, ListMemoriesRequest, ListMemoriesResponse,
    SearchEpisodesRequest, SearchEpisodesResponse, SearchMemoriesRequest, SearchMemoriesResponse,
};
use tonic::{Code, Request, Response, Status};

use super::{Reply, open};
use crate::memories::{self, NewMemory, Outcome};
use crate::partition::{Partition, Search};
use crate::{Service, episodes};

/// How long a search waits for vectors before it goes by words alone.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const IMPORT_BATCH: usize = 1000;

#[tonic::async_trait]
impl LongTermMemoryService for Service {
    async fn create_memory(
        &self,
        request: Request<CreateMemoryRequest>,
    ) -> Reply<CreateMemoryResponse> {
        let (caller, request) = open(request)?;
        let partition = writable(&caller, request.shared)?;
        let new =
            NewMemory::new(request.memory.unwrap_or_default(), "api", request.shared, "memory")?;
        let additions = [new.afresh().replacing(request.replaces)];
        let written = memories::write(&self.partitions, &partition, &additions, None).await?.pop();
        let merged = matches!(written, Some((_, Outcome::Merged)));
        Ok(Response::new(CreateMemoryResponse { memory: written.map(|it| it.0), merged }))
    }

    async fn import_memories(
        &self,
        request: Request<ImportMemoriesRequest>,
    ) -> Reply<ImportMemoriesResponse> {
        let (caller, request) = open(request)?;
        let partition = writable(&caller, request.shared)?;
        if request.memories.len() > IMPORT_BATCH {
            return Err(invalid("memories", format!("send at most {IMPORT_BATCH} at a time")));
        }
        let additions = request.memories.into_iter().enumerate().map(|(index, memory)| {
            NewMemory::new(memory, "import", request.shared, &format!("memories[{index}]"))
        });
        let additions = additions.collect::<Result<Vec<_>, _>>()?;
        if request.validate_only {
            return Ok(Response::new(ImportMemoriesResponse::default()));
        }
        let written = memories::write(&self.partitions, &partition, &additions, None).await?;
        let count = |outcome| written.iter().filter(|it| it.1 == outcome).count() as i32;
        Ok(Response::new(ImportMemoriesResponse {
            created: count(Outcome::Created),
            corrected: count(Outcome::Corrected),
            unchanged: count(Outcome::Merged),
        }))
    }

    async fn search_memories(
        &self,
        request: Request<SearchMemoriesRequest>,
    ) -> Reply<SearchMemoriesResponse> {
        let (caller, request) = open(request)?;
        let limit = checked(&request.query, request.limit)?;
        let mut search = Search::new(&self.partitions, PATIENCE);
        let memories = memories::search(&mut search, &request.query, &caller, limit).await?;
        Ok(Response::new(SearchMemoriesResponse { memories, warnings: search.warnings }))
    }

    async fn list_memories(
        &self,
        request: Request<ListMemoriesRequest>,
    ) -> Reply<ListMemoriesResponse> {
        let (caller, request) = open(request)?;
        let partition = readable(&caller, request.shared);
        let (before, size) = (page::after(&request.page_token)?, page::size(request.page_size)?);
        let (memories, next_page_token) =
            memories::list(&self.db, &partition, request.show_superseded, before, size).await?;
        Ok(Response::new(ListMemoriesResponse { memories, next_page_token }))
    }

    async fn get_memory(&self, request: Request<GetMemoryRequest>) -> Reply<GetMemoryResponse> {
        let (caller, request) = open(request)?;
        let partition = readable(&caller, request.shared);
        let (memory, history) = memories::get(&self.db, &partition, &request.id).await?;
        Ok(Response::new(GetMemoryResponse { memory: Some(memory), history }))
    }

    async fn delete_memory(
        &self,
        request: Request<DeleteMemoryRequest>,
    ) -> Reply<DeleteMemoryResponse> {
        let (caller, request) = open(request)?;
        memories::forget(&self.partitions, &writable(&caller, request.shared)?, &request.id)
            .await?;
        Ok(Response::new(DeleteMemoryResponse {}))
    }

    async fn search_episodes(
        &self,
        request: Request<SearchEpisodesRequest>,
    ) -> Reply<SearchEpisodesResponse> {
        let (caller, request) = open(request)?;
        let limit = checked(&request.query, request.limit)?;
        let agent = Some(request.agent.as_str()).filter(|agent| !agent.is_empty());
        let mut search = Search::new(&self.partitions, PATIENCE);
        let found = episodes::search(&mut search, &request.query, &caller, agent, limit).await?;
        let episodes = found.into_iter().map(|(episode, _)| episode).collect();
        Ok(Response::new(SearchEpisodesResponse { episodes, warnings: search.warnings }))
    }

    async fn get_search_status(
        &self,
        _: Request<GetSearchStatusRequest>,
    ) -> Reply<GetSearchStatusResponse> {
        let (hybrid, detail) = self.partitions.status();
        Ok(Response::new(GetSearchStatusResponse { hybrid, detail }))
    }
}

fn readable(caller: &Caller, shared: bool) -> Partition {
    match shared {
        true => memories::shared(&caller.tenant),
        false => memories::of_user(&caller.tenant, &caller.user),
    }
}

/// A shared memory reaches every user's prompts, so not every user may write one.
fn writable(caller: &Caller, shared: bool) -> Result<Partition, Status> {
    if shared && !caller.has_role(role::ADMIN) {
        let message = "changing shared memories needs the role `admin`";
        return Err(error::status(Code::PermissionDenied, "ROLE_REQUIRED", message));
    }
    Ok(readable(caller, shared))
}

/// Checks a search, and returns how many hits it wants.
pub(super) fn checked(query: &str, limit: i32) -> Result<usize, Status> {
    match limit {
        _ if query.trim().is_empty() => Err(invalid("query", "must not be empty")),
        ..0 => Err(invalid("limit", "must not be negative")),
        0 => Ok(10),
        limit => Ok(limit.min(100) as usize),
    }
}
