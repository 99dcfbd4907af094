//! A Qdrant server, over gRPC.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use qdrant_client::Qdrant;
use qdrant_client::qdrant::point_id::PointIdOptions;
use qdrant_client::qdrant::{
    Condition, CreateCollection, CreateCollectionBuilder, CreateFieldIndexCollectionBuilder,
    DeletePointsBuilder, Distance, FieldType, Filter, KeywordIndexParamsBuilder, PointId,
    PointStruct, PointsOperationResponse, QueryPointsBuilder, UpdateStatus, UpsertPointsBuilder,
    Value, VectorParamsBuilder, WriteOrdering, WriteOrderingType,
};
use uuid::Uuid;

use super::{Collection, VectorStore};

/// All writes go through one leader. Otherwise a replica could apply a vector's deletion before the
/// vector itself, and keep it.
const STRONG: WriteOrdering = WriteOrdering { r#type: WriteOrderingType::Strong as i32 };

/// The payload fields. Every search filters on both.
const TENANT: &str = "tenant";
const SHELF: &str = "shelf";
/// The key of a collection's identity in its metadata.
const IDENTITY: &str = "reins_identity";

/// How to reach a Qdrant server.
#[derive(Clone, Debug, clap::Args)]
pub struct QdrantArgs {
    /// A Qdrant server's gRPC address, such as https://qdrant:6334 [default: an embedded Qdrant]
    #[arg(long, env = "REINS_QDRANT_URL", value_name = "URL")]
    pub(super) qdrant_url: Option<String>,
    /// The Qdrant server's API key
    #[arg(long, env = "REINS_QDRANT_API_KEY", hide_env_values = true, value_name = "KEY")]
    pub(super) qdrant_api_key: Option<String>,
    /// Starts the name of each collection. Meshes that share a server each need their own
    #[arg(long, env = "REINS_QDRANT_PREFIX", default_value = "reins", value_name = "NAME")]
    pub(super) qdrant_prefix: String,
    /// The shards of a new collection
    #[arg(long, env = "REINS_QDRANT_SHARDS", default_value_t = 1, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) qdrant_shards: u32,
    /// The copies of each shard of a new collection
    #[arg(long, env = "REINS_QDRANT_REPLICATION", default_value_t = 1, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) qdrant_replication: u32,
}

pub(super) struct Server {
    client: Arc<Qdrant>,
    args: QdrantArgs,
}

struct Remote {
    client: Arc<Qdrant>,
    name: String,
    identity: String,
}

impl Server {
    pub(super) fn new(args: QdrantArgs) -> Result<Option<Self>> {
        let Some(url) = args.qdrant_url.as_deref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        ensure!(
            url.starts_with("http://") || url.starts_with("https://"),
            "--qdrant-url must look like http://HOST:6334 or https://HOST:6334"
        );
        // The check blocks, and the server need not be up yet.
        let config = Qdrant::from_url(url).skip_compatibility_check();
        let config = config
            .api_key(args.qdrant_api_key.clone().filter(|key| !key.is_empty()))
            .timeout(Duration::from_secs(30));
        Ok(Some(Self { client: Arc::new(config.build().context("bad --qdrant-url")?), args }))
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}-{name}", self.args.qdrant_prefix)
    }
}

#[tonic::async_trait]
impl VectorStore for Server {
    async fn open(&self, name: &str) -> Result<Option<Arc<dyn Collection>>> {
        let (client, name) = (self.client.clone(), self.full_name(name));
        if !client.collection_exists(&name).await? {
            return Ok(None);
        }
        let info = client.collection_info(&name).await?.result.unwrap_or_default();
        // Done here, since whoever created the collection may have died just after.
        for field in [TENANT, SHELF].into_iter().filter(|f| !info.payload_schema.contains_key(*f)) {
            let params = KeywordIndexParamsBuilder::default().is_tenant(field == TENANT);
            let index = CreateFieldIndexCollectionBuilder::new(&name, field, FieldType::Keyword);
            completed(
                client.create_field_index(index.field_index_params(params).wait(true)).await?,
            )?;
        }
        let metadata = info.config.unwrap_or_default().metadata;
        let identity = metadata.get(IDENTITY).and_then(Value::as_str).with_context(|| {
            format!("the collection {name} is not Reins's, or Qdrant is older than 1.16")
        })?;
        Ok(Some(Arc::new(Remote { identity: identity.clone(), client, name })))
    }

    async fn create(&self, name: &str, size: usize) -> Result<Arc<dyn Collection>> {
        let collection = CreateCollectionBuilder::new(self.full_name(name))
            .vectors_config(VectorParamsBuilder::new(size as u64, Distance::Dot))
            .shard_number(self.args.qdrant_shards)
            .replication_factor(self.args.qdrant_replication);
        let metadata = HashMap::from([(IDENTITY.to_owned(), Uuid::new_v4().to_string().into())]);
        let collection = CreateCollection { metadata, ..collection.build() };
        let created = self.client.create_collection(collection).await;
        // Another replica may have been first.
        if let Some(collection) = self.open(name).await? {
            return Ok(collection);
        }
        created?;
        bail!("the new collection is gone")
    }

    async fn remove(&self, name: &str) -> Result<()> {
        Ok(self.client.delete_collection(self.full_name(name)).await.map(drop)?)
    }
}

#[tonic::async_trait]
impl Collection for Remote {
    fn identity(&self) -> &str {
        &self.identity
    }

    async fn upsert(
        &self,
        tenant: &str,
        partition: &str,
        points: Vec<(Uuid, Vec<f32>)>,
    ) -> Result<()> {
        let payload = || [(TENANT, tenant.into()), (SHELF, partition.into())];
        let point = |(id, vector): (Uuid, _)| PointStruct::new(id.to_string(), vector, payload());
        let points: Vec<_> = points.into_iter().map(point).collect();
        let request = UpsertPointsBuilder::new(&self.name, points).wait(true).ordering(STRONG);
        completed(self.client.upsert_points(request).await?)
    }

    async fn delete(&self, points: Vec<Uuid>) -> Result<()> {
        let ids: Vec<PointId> = points.iter().map(|id| id.to_string().into()).collect();
        let request = DeletePointsBuilder::new(&self.name).points(ids).wait(true).ordering(STRONG);
        completed(self.client.delete_points(request).await?)
    }

    async fn nearest(
        &self,
        tenant: &str,
        partitions: Vec<String>,
        vector: Vec<f32>,
        limit: usize,
    ) -> Result<Vec<(Uuid, f32)>> {
        // Given one string with a space in it, `matches` would do a full-text match.
        let tenant = Condition::matches(TENANT, vec![tenant.to_owned()]);
        let filter = Filter::must([tenant, Condition::matches(SHELF, partitions)]);
        let query = QueryPointsBuilder::new(&self.name).query(vector).filter(filter);
        let found = self.client.query(query.limit(limit as u64)).await?.result.into_iter();
        Ok(found
            .filter_map(|point| match point.id?.point_id_options? {
                PointIdOptions::Uuid(id) => Some((id.parse().ok()?, point.score)),
                PointIdOptions::Num(_) => None,
            })
            .collect())
    }
}

/// Any other status means that the change was received, but may not be searchable.
fn completed(response: PointsOperationResponse) -> Result<()> {
    let status = response.result.unwrap_or_default().status();
    ensure!(status == UpdateStatus::Completed, "Qdrant left a change as {status:?}");
    Ok(())
}
