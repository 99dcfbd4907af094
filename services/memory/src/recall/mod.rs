//! Chooses what a turn is told of all that is known.

mod documents;
mod memories;
mod search;
mod topic;

use std::time::{Duration, Instant};

use reins_proto::v1::{Caller, Passage, Turn};
use reins_store::Result;
use reins_telemetry::metrics::{Counter, Histogram, SECONDS};

pub use self::memories::{Budget, choose as choose_memories};
pub use self::search::search_for_model;
pub use self::topic::Topic;
use crate::episodes;
use crate::note::Item;
use crate::partition::Search;

static DURATION: Histogram<0> = Histogram::new(
    "reins_memory_recall_duration_seconds",
    "Time to recall memories, episodes and passages for a turn.",
    [],
    SECONDS,
);
static FAILURES: Counter<0> = Counter::new(
    "reins_memory_recall_failures_total",
    "Turns whose recall failed, or had to do without vectors.",
    [],
);

/// How long a turn waits for vectors before it recalls by words alone.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Something that a turn could be told.
pub struct Candidate {
    pub id: String,
    pub item: Item,
    /// Its place in its section: by how much it is needed, and as it is shown.
    pub rank: usize,
    pub position: usize,
    pub untrusted: bool,
    /// Whether the conversation's own messages have said it.
    pub is_said: bool,
    pub source: Option<Passage>,
}

impl Candidate {
    pub fn new(id: String, item: Item, rank: usize) -> Self {
        Self { id, item, rank, position: rank, untrusted: false, is_said: false, source: None }
    }
}

/// The turn that is about to begin.
pub struct Occasion<'a> {
    pub caller: &'a Caller,
    pub turn: &'a Turn,
    pub topic: Topic,
    /// Whether the model has a tool that takes a memory's id.
    pub needs_ids: bool,
    /// The earlier runs whose messages the model is shown.
    pub shown_runs: Vec<&'a str>,
}

/// Recall is an extra, so a failure is only a warning.
pub async fn recall(search: &mut Search<'_>, occasion: &Occasion<'_>) -> Vec<Candidate> {
    let started = Instant::now();
    let sections = [
        ("long-term recall failed", memories::candidates(search, occasion).await),
        ("long-term recall failed", lessons(search, occasion).await),
        ("the documents could not be searched", documents::candidates(search, occasion).await),
    ];
    let mut candidates = Vec::new();
    for (warning, section) in sections {
        candidates.extend(section.unwrap_or_else(|error| {
            tracing::warn!(%error, "{warning}");
            search.warn(warning);
            Vec::new()
        }));
    }
    DURATION.observe_duration([], started.elapsed());
    FAILURES.add([], f64::from(!search.warnings.is_empty()));
    candidates
}

async fn lessons(search: &mut Search<'_>, occasion: &Occasion<'_>) -> Result<Vec<Candidate>> {
    let Occasion { caller, turn, topic, .. } = occasion;
    let count @ 1.. = turn.policy.unwrap_or_default().episodes.min(10) else {
        return Ok(Vec::new());
    };
    let found =
        episodes::lessons(search, &topic.message, caller, &turn.agent, count as usize).await?;
    let ranked = found.iter().enumerate();
    Ok(ranked
        .map(|(rank, it)| Candidate::new(it.run_id.clone(), Item::episode(it), rank))
        .collect())
}
