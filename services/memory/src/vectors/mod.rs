//! Qdrant, embedded or as a server, behind one interface. It holds vectors and no text.

#[cfg(test)]
mod contract;
mod embedded;
mod server;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use uuid::Uuid;

pub use self::server::QdrantArgs;

/// Where collections are kept. There is one for each embedding model.
#[tonic::async_trait]
pub trait VectorStore: Send + Sync {
    /// Opens a collection, if it exists.
    async fn open(&self, name: &str) -> Result<Option<Arc<dyn Collection>>>;
    /// Creates a collection for vectors of `size`.
    async fn create(&self, name: &str, size: usize) -> Result<Arc<dyn Collection>>;
    /// Deletes a collection, if it exists.
    async fn remove(&self, name: &str) -> Result<()>;
}

/// Unit vectors. A change is durable and searchable once its method returns.
#[tonic::async_trait]
pub trait Collection: Send + Sync {
    /// Differs from that of any earlier collection of the same name, whose vectors are gone.
    fn identity(&self) -> &str;
    async fn upsert(
        &self,
        tenant: &str,
        partition: &str,
        points: Vec<(Uuid, Vec<f32>)>,
    ) -> Result<()>;
    /// Points that are not there are ignored.
    async fn delete(&self, points: Vec<Uuid>) -> Result<()>;
    /// The points of some partitions that are nearest to `vector`, with their cosines, best first.
    async fn nearest(
        &self,
        tenant: &str,
        partitions: Vec<String>,
        vector: Vec<f32>,
        limit: usize,
    ) -> Result<Vec<(Uuid, f32)>>;
    /// Frees the space of deleted points, unless the collection does so by itself.
    async fn optimize(&self) -> Result<()> {
        Ok(())
    }
}

/// The server that `args` names, or else an embedded Qdrant in `folder`. Neither is touched yet.
pub fn store(args: QdrantArgs, folder: PathBuf) -> Result<Box<dyn VectorStore>> {
    Ok(match server::Server::new(args)? {
        Some(server) => Box::new(server),
        None => Box::new(embedded::Folder::new(folder)),
    })
}

/// For tests that have no embedding model.
#[cfg(test)]
pub fn unused() -> Box<dyn VectorStore> {
    Box::new(embedded::Folder::new(PathBuf::new()))
}
