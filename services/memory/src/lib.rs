//! The memory service: what goes into a context, and what outlives one.
//!
//! - [`conversations`] keeps finished turns, and [`context`] fits them into a model's window.
//! - [`recall`] chooses what a turn is told, a [`note`] tells it, and [`revision`] keeps the notes of
//!   earlier turns true.
//! - [`memories`], [`episodes`] and the passages of [`knowledge`] are kept in [`partition`]s, which
//!   can be searched by their words and, through [`vectors`], by meaning. SQL holds the truth; both
//!   indexes derive from it.

mod context;
mod conversations;
mod episodes;
mod extraction;
mod knowledge;
mod memories;
mod note;
mod partition;
mod recall;
mod revision;
mod rpc;
mod text;
mod vectors;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reins_mesh::{Node, Serving};
use reins_search::{Embedder, EmbeddingArgs};
use reins_store::{Db, Migrations};

pub use crate::knowledge::split::passages as split_into_passages;
use crate::partition::{Kind, Partitions};
use crate::vectors::QdrantArgs;

const MIGRATIONS: Migrations = Migrations {
    component: "memory",
    steps: &[
        include_str!("schema.sql"),
        include_str!("deleted_conversations.sql"),
        include_str!("unembedded.sql"),
        include_str!("knowledge.sql"),
        include_str!("branches.sql"),
    ],
};

/// The kinds of entry that are indexed.
static KINDS: [&Kind; 3] = [&memories::KIND, &episodes::KIND, &knowledge::KIND];

/// The memory service's settings.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "memory")]
pub struct Config {
    #[command(flatten)]
    embedding: EmbeddingArgs,
    #[command(flatten)]
    qdrant: QdrantArgs,
    /// Where the embedded Qdrant keeps vectors [default: `vectors` beside the SQLite file, or a
    /// temporary folder]
    #[arg(long, env = "REINS_VECTOR_DIR", value_name = "DIR")]
    vector_dir: Option<PathBuf>,
    /// The cosine from which a passage, an episode or a memory is relevant to a message that shares
    /// no word with it. It depends on the embedding model
    #[arg(long, env = "REINS_RECALL_SIMILARITY", default_value_t = 0.4, value_name = "COSINE")]
    #[arg(value_parser = cosine)]
    recall_similarity: f32,
    /// How long an episode is kept
    #[arg(long, env = "REINS_EPISODE_RETENTION", default_value = "90d", value_name = "DURATION")]
    episode_retention: humantime::Duration,
}

fn cosine(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|it| (0.0..=1.0).contains(it)).ok_or("must be a number from 0 to 1")
}

/// What every handler works with.
#[derive(Clone)]
struct Service {
    db: Db,
    partitions: Arc<Partitions>,
    episode_retention: Duration,
}

/// Serves until shutdown.
pub fn serve(node: Node, config: Config) -> Serving {
    Box::pin(run(node, config))
}

async fn run(node: Node, config: Config) -> anyhow::Result<()> {
    let db = node.database(&[MIGRATIONS]).await?;
    let sqlite = node.args().database.as_deref().filter(|url| !reins_store::is_postgres(url));
    let beside = |url: &str| Path::new(url.trim_start_matches("sqlite:")).with_file_name("vectors");
    let temporary = std::env::temp_dir().join(format!("reins-vectors-{}", uuid::Uuid::new_v4()));
    let folder = config.vector_dir.or(sqlite.map(beside)).unwrap_or_else(|| temporary.clone());
    let store = vectors::store(config.qdrant, folder)?;
    let embedder = Embedder::start(&config.embedding)?;
    let partitions =
        Arc::new(Partitions::new(db.clone(), &KINDS, embedder, store, config.recall_similarity));
    tokio::spawn(partitions.clone().maintain());

    let episode_retention = config.episode_retention.into();
    let served = node.serve(rpc::routes(Service { db, partitions, episode_retention })).await;
    // No later erasure could reach what stayed there.
    let _ = tokio::fs::remove_dir_all(temporary).await;
    served
}
