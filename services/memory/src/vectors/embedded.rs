//! Qdrant in this process, with a folder for each collection.
//!
//! `qdrant-edge` does not replay its log, and panics if a flush meets an update. So there is one
//! writer at a time, and it flushes each change.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use qdrant_edge::{
    CreateIndex, DEFAULT_VECTOR_NAME, Distance, EdgeConfigBuilder, EdgeOptimizersConfig, EdgeShard,
    EdgeVectorParamsBuilder, FieldIndexOperations, NamedQuery, PayloadFieldSchema,
    PayloadSchemaType, PointId, PointInsertOperations, PointOperations, PointStruct, QueryEnum,
    QueryRequest, ScoringQuery, UpdateOperation, VectorStorageDatatype, WalOptions,
    WithPayloadInterface, WithVector,
};
use serde_json::json;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::{Collection, VectorStore};

/// The file with a collection's identity. It is written last, so it marks a complete one.
const IDENTITY: &str = "identity";
/// The payload field, which holds both tenant and partition, so that its index alone answers a
/// filter. With two fields each point would be checked too, which doubles the time of a search.
const OWNER: &str = "owner";

pub(super) struct Folder {
    path: PathBuf,
    open: Arc<Mutex<Open>>,
}

/// A collection's files can be opened only once, and by one process.
#[derive(Default)]
struct Open {
    lock: Option<File>,
    collections: HashMap<String, Local>,
}

#[derive(Clone)]
struct Local(Arc<Shard>);

struct Shard {
    shard: EdgeShard,
    identity: String,
    writer: Mutex<()>,
}

impl Folder {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, open: Arc::default() }
    }

    /// Does `work` on a collection's folder, once this process alone has the folder above.
    async fn locked<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&mut HashMap<String, Local>, String, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (open, root, name) = (self.open.clone(), self.path.clone(), name.to_owned());
        spawn_blocking(move || {
            let (mut open, path) = (open.lock(), root.join(&name));
            if open.lock.is_none() {
                let cannot = || format!("cannot keep vectors in {}", root.display());
                open.lock = Some(lock(&root).with_context(cannot)?);
            }
            work(&mut open.collections, name, &path)
        })
        .await?
    }

    /// The open collection, or else whatever `make` makes in its folder.
    async fn get(
        &self,
        name: &str,
        make: impl FnOnce(&Path) -> Result<Option<Local>> + Send + 'static,
    ) -> Result<Option<Arc<dyn Collection>>> {
        let local = self.locked(name, |open, name, path| {
            if !open.contains_key(&name) {
                open.extend(make(path)?.map(|local| (name.clone(), local)));
            }
            Ok(open.get(&name).cloned())
        });
        Ok(local.await?.map(|local| Arc::new(local) as _))
    }
}

#[tonic::async_trait]
impl VectorStore for Folder {
    async fn open(&self, name: &str) -> Result<Option<Arc<dyn Collection>>> {
        self.get(name, |path| {
            let Ok(identity) = fs::read_to_string(path.join(IDENTITY)) else { return Ok(None) };
            match std::panic::catch_unwind(|| EdgeShard::load(path, None)) {
                Ok(Ok(shard)) => return Ok(Some(Local::new(shard, identity))),
                Ok(Err(error)) => tracing::warn!(%error, "the vectors are damaged; rebuilding"),
                Err(_) => tracing::warn!("the vectors are damaged; rebuilding"),
            }
            remove_folder(path).map(|()| None)
        })
        .await
    }

    async fn create(&self, name: &str, size: usize) -> Result<Arc<dyn Collection>> {
        let created = self.get(name, move |path| Local::create(path, size).map(Some));
        created.await?.context("the new collection is gone")
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.locked(name, |open, name, path| {
            open.remove(&name);
            remove_folder(path)
        })
        .await
    }
}

impl Local {
    fn new(shard: EdgeShard, identity: String) -> Self {
        Self(Arc::new(Shard { shard, identity, writer: Mutex::new(()) }))
    }

    fn create(path: &Path, size: usize) -> Result<Self> {
        remove_folder(path)?;
        fs::create_dir_all(path)?;
        // Building a graph would hold up every write, for over a minute with 100,000 vectors. So a
        // search scans its partitions' vectors, which half as many bytes makes faster.
        let no_graph = EdgeOptimizersConfig { indexing_threshold: Some(0), ..Default::default() };
        let vectors = EdgeVectorParamsBuilder::new(size, Distance::Dot);
        let config = EdgeConfigBuilder::new()
            .vector(DEFAULT_VECTOR_NAME, vectors.datatype(VectorStorageDatatype::Float16).build())
            .optimizers(no_graph)
            .wal_options(WalOptions { segment_capacity: 1 << 20, ..Default::default() });
        let shard = EdgeShard::new(path, config.build())?;
        let index = FieldIndexOperations::CreateIndex(CreateIndex {
            field_name: OWNER.parse().map_err(|()| anyhow!("{OWNER} is no payload path"))?,
            field_schema: Some(PayloadFieldSchema::FieldType(PayloadSchemaType::Keyword)),
        });
        shard.update(UpdateOperation::FieldIndexOperation(index))?;
        shard.flush();
        let identity = Uuid::new_v4().to_string();
        fs::write(path.join(IDENTITY), &identity)?;
        Ok(Self::new(shard, identity))
    }

    async fn change(&self, change: PointOperations) -> Result<()> {
        let this = self.0.clone();
        spawn_blocking(move || {
            let _writer = this.writer.lock();
            this.shard.update(UpdateOperation::PointOperation(change))?;
            this.shard.flush();
            trim_log(&this.shard.path().join("wal"))
        })
        .await?
    }
}

#[tonic::async_trait]
impl Collection for Local {
    fn identity(&self) -> &str {
        &self.0.identity
    }

    async fn upsert(
        &self,
        tenant: &str,
        partition: &str,
        points: Vec<(Uuid, Vec<f32>)>,
    ) -> Result<()> {
        let point = |(id, vector): (Uuid, Vec<f32>)| {
            PointStruct::new(PointId::Uuid(id), vector, json!({OWNER: owner(tenant, partition)}))
                .into()
        };
        let points = PointInsertOperations::PointsList(points.into_iter().map(point).collect());
        self.change(PointOperations::UpsertPoints(points)).await
    }

    async fn delete(&self, points: Vec<Uuid>) -> Result<()> {
        let ids = points.into_iter().map(PointId::Uuid).collect();
        self.change(PointOperations::DeletePoints { ids }).await
    }

    async fn nearest(
        &self,
        tenant: &str,
        partitions: Vec<String>,
        vector: Vec<f32>,
        limit: usize,
    ) -> Result<Vec<(Uuid, f32)>> {
        // An empty `should` would match everything.
        ensure!(!partitions.is_empty(), "a search needs a partition");
        let owned = |partition: &String| json!({"key": OWNER, "match": {"value": owner(tenant, partition)}});
        let filter = json!({"should": partitions.iter().map(owned).collect::<Vec<_>>()});
        let query = QueryEnum::Nearest(NamedQuery { query: vector.into(), using: None });
        let request = QueryRequest {
            prefetches: Vec::new(),
            query: Some(ScoringQuery::Vector(query)),
            filter: Some(serde_json::from_value(filter)?),
            score_threshold: None,
            limit,
            offset: 0,
            params: None,
            with_vector: WithVector::Bool(false),
            with_payload: WithPayloadInterface::Bool(false),
        };
        let this = self.0.clone();
        let found = spawn_blocking(move || this.shard.query(request)).await??.into_iter();
        Ok(found
            .filter_map(|point| match point.id {
                PointId::Uuid(id) => Some((id, point.score)),
                PointId::NumId(_) => None,
            })
            .collect())
    }

    async fn optimize(&self) -> Result<()> {
        let this = self.0.clone();
        spawn_blocking(move || {
            let _writer = this.writer.lock();
            Ok(this.shard.optimize().map(drop)?)
        })
        .await?
    }
}

/// A partition's id has no space in it.
fn owner(tenant: &str, partition: &str) -> String {
    format!("{partition} {tenant}")
}

/// Deletes the log's closed files but the newest, from which it numbers its next entry. Nothing
/// reads them, nothing else removes them, and they hold a copy of every vector ever written.
fn trim_log(folder: &Path) -> Result<()> {
    let number = |entry: fs::DirEntry| -> Option<u64> {
        entry.file_name().to_str()?.strip_prefix("closed-")?.parse().ok()
    };
    let mut closed: Vec<u64> = fs::read_dir(folder)?.flatten().filter_map(number).collect();
    closed.sort_unstable();
    closed.pop();
    Ok(closed.iter().try_for_each(|n| fs::remove_file(folder.join(format!("closed-{n}"))))?)
}

/// Without this, a second process would take the first one's open files for damaged ones.
fn lock(folder: &Path) -> Result<File> {
    let opened = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    let file = opened.context("set --vector-dir to a folder that can be written")?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another process does; replicas need --qdrant-url"),
        outcome => Ok(outcome.map(|()| file)?),
    }
}

fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_that_is_in_use_is_refused_and_left_alone() {
        let root = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Folder::new(root.path().into()));
        let identity = first.create("c", 2).await.unwrap().identity().to_owned();
        let error = second.open("c").await.err().unwrap();
        assert!(format!("{error:#}").ends_with("replicas need --qdrant-url"));

        drop(first);
        assert_eq!(second.open("c").await.unwrap().unwrap().identity(), identity);
    }
}
