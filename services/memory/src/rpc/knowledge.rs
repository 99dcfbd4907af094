//! `KnowledgeService`. The gateway lets only admins change anything.

use reins_mesh::page;
use reins_proto::v1::knowledge_service_server::KnowledgeService;
use reins_proto::v1::{
    DeleteCollectionRequest, DeleteCollectionResponse, DeleteDocumentsRequest,
    DeleteDocumentsResponse, GetCollectionRequest, GetCollectionResponse, ListCollectionsRequest,
    ListCollectionsResponse, ListDocumentsRequest, ListDocumentsResponse, PutDocumentsRequest,
    PutDocumentsResponse, SearchKnowledgeRequest, SearchKnowledgeResponse, SetCollectionRequest,
    SetCollectionResponse,
};
use tonic::{Request, Response};

use super::long_term::{PATIENCE, checked};
use super::{Reply, open};
use crate::Service;
use crate::knowledge::{self, collections, documents};
use crate::partition::Search;

/// Keeps a page under the 4 MiB that gRPC clients accept by default.
const MAX_PAGE: usize = 500;

#[tonic::async_trait]
impl KnowledgeService for Service {
    async fn set_collection(
        &self,
        request: Request<SetCollectionRequest>,
    ) -> Reply<SetCollectionResponse> {
        let (caller, request) = open(request)?;
        collections::set(&self.db, &caller.tenant, &request).await?;
        let collection = Some(collections::get(&self.db, &caller, &request.name).await?);
        Ok(Response::new(SetCollectionResponse { collection }))
    }

    async fn get_collection(
        &self,
        request: Request<GetCollectionRequest>,
    ) -> Reply<GetCollectionResponse> {
        let (caller, GetCollectionRequest { name }) = open(request)?;
        let collection = Some(collections::get(&self.db, &caller, &name).await?);
        let waiting =
            self.partitions.unembedded(&knowledge::partition(&caller.tenant, &name)).await?;
        let (is_hybrid, detail) = self.partitions.status();
        let warnings = if waiting > 0 && !is_hybrid { vec![detail] } else { Vec::new() };
        Ok(Response::new(GetCollectionResponse {
            collection,
            unembedded_passages: waiting as i32,
            warnings,
        }))
    }

    async fn list_collections(
        &self,
        request: Request<ListCollectionsRequest>,
    ) -> Reply<ListCollectionsResponse> {
        let (caller, _) = open(request)?;
        let collections = collections::list(&self.db, &caller).await?;
        Ok(Response::new(ListCollectionsResponse { collections }))
    }

    async fn delete_collection(
        &self,
        request: Request<DeleteCollectionRequest>,
    ) -> Reply<DeleteCollectionResponse> {
        let (caller, DeleteCollectionRequest { name }) = open(request)?;
        collections::get(&self.db, &caller, &name).await?;
        collections::delete(&self.partitions, &caller, &name).await?;
        Ok(Response::new(DeleteCollectionResponse {}))
    }

    async fn put_documents(
        &self,
        request: Request<PutDocumentsRequest>,
    ) -> Reply<PutDocumentsResponse> {
        let (caller, request) = open(request)?;
        let put = documents::put(&self.partitions, &caller, &request.collection, request.documents);
        Ok(Response::new(put.await?))
    }

    async fn list_documents(
        &self,
        request: Request<ListDocumentsRequest>,
    ) -> Reply<ListDocumentsResponse> {
        let (caller, request) = open(request)?;
        let name = collections::get(&self.db, &caller, &request.collection).await?.name;
        let after: String = page::after(&request.page_token)?.unwrap_or_default();
        let size = page::size(request.page_size)?.min(MAX_PAGE);
        let (documents, next_page_token) =
            documents::list(&self.db, &caller.tenant, &name, &after, size).await?;
        Ok(Response::new(ListDocumentsResponse { documents, next_page_token }))
    }

    async fn delete_documents(
        &self,
        request: Request<DeleteDocumentsRequest>,
    ) -> Reply<DeleteDocumentsResponse> {
        let (caller, request) = open(request)?;
        let name = collections::get(&self.db, &caller, &request.collection).await?.name;
        documents::delete(&self.partitions, &caller, &name, &request.names).await?;
        Ok(Response::new(DeleteDocumentsResponse {}))
    }

    async fn search_knowledge(
        &self,
        request: Request<SearchKnowledgeRequest>,
    ) -> Reply<SearchKnowledgeResponse> {
        let (caller, request) = open(request)?;
        let limit = checked(&request.query, request.limit)?;
        let among = [collections::get(&self.db, &caller, &request.collection).await?];
        let mut search = Search::new(&self.partitions, PATIENCE);
        let hits =
            knowledge::search(&mut search, &request.query, &caller.tenant, &among, limit).await?;
        let passages = hits.into_iter().map(|hit| hit.entry).collect();
        Ok(Response::new(SearchKnowledgeResponse { passages, warnings: search.warnings }))
    }
}
