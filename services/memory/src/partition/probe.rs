//! At start-up Reins embeds a fixed sentence. If its vector has changed, the model behind the name
//! has changed, and Reins indexes everything anew. That can happen because a server may ignore the
//! name that it is sent, and a folder's files may be replaced.

use anyhow::Result;
use reins_fair::Flow;
use reins_search::Embedder;
use reins_store::{Db, params};

const TEXT: &str = "Which model is this? 这是哪个模型？";
/// A quantised copy of a model stays above this cosine, and another model far below.
const SAME: f32 = 0.9;

/// A model's vector for a fixed text.
pub(super) struct Probe(pub Vec<f32>);

impl Probe {
    /// Embeds the text outside the caller's fair queue, since every tenant may be waiting for it.
    pub async fn take(embedder: &Embedder) -> Result<Self> {
        Flow::default().scope(embedder.embed_one(TEXT)).await.map(Self)
    }

    /// The probe of the model that filled a collection.
    pub async fn load(db: &Db, collection: &str) -> Result<Option<Self>> {
        let sql = "SELECT vector FROM probes WHERE collection = $1";
        let Some(row) = db.first(sql, params![collection]).await? else { return Ok(None) };
        let (floats, _) = row.get::<&[u8]>(0)?.as_chunks();
        Ok(Some(Self(floats.iter().copied().map(f32::from_le_bytes).collect())))
    }

    pub async fn save(&self, db: &Db, collection: &str) -> Result<()> {
        let bytes: Vec<u8> = self.0.iter().flat_map(|value| value.to_le_bytes()).collect();
        let sql = "INSERT INTO probes VALUES ($1, $2)
                   ON CONFLICT (collection) DO UPDATE SET vector = $2";
        db.execute(sql, params![collection, bytes]).await?;
        Ok(())
    }

    pub fn matches(&self, other: &Self) -> bool {
        let cosine: f32 = self.0.iter().zip(&other.0).map(|(a, b)| a * b).sum();
        self.0.len() == other.0.len() && cosine >= SAME
    }
}
