//! Episodic memory: what each finished run was asked, what it did, and how that went.

use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::{Caller, Ending, Episode, EpisodeStep, Feedback, Origin, Run};
use reins_store::{Batch, Db, Result, Value, params};

use crate::partition::{Kind, Partition, Search, Searchable};
use crate::text::clip;

/// Most episodes are never searched, so they get no vectors until they are.
pub static KIND: Kind = Kind {
    tag: 2,
    document: |row| row.message(2).map(document),
    is_embedded_eagerly: false,
    most_vectors: 16,
    weight: 1,
};

pub fn of_user(tenant: &str, user: &str) -> Partition {
    Partition::new(&KIND, &[tenant, user])
}

/// The episode of a run, if it is a user's own request to an agent.
pub fn of(run: &Run) -> Option<Episode> {
    let wanted = run.origin() == Origin::User && run.parent_id.is_empty() && !run.agent.is_empty();
    let steps = run.calls.iter().take(100);
    let steps =
        steps.map(|call| EpisodeStep { tool: clip(&call.tool, 128).into(), status: call.status });
    (wanted && !run.input.trim().is_empty()).then(|| Episode {
        run_id: run.id.clone(),
        agent: run.agent.clone(),
        task: clip(run.input.trim(), 2048).to_owned(),
        steps: steps.collect(),
        ending: run.ending,
        feedback: run.feedback.clone(),
        create_time: run.create_time,
        ..Default::default()
    })
}

fn document(episode: Episode) -> Searchable {
    Searchable { text: episode.task, label: String::new(), spoken_at: None, author: episode.agent }
}

/// The user's opinion counts for more than the run's own.
pub fn went_well(episode: &Episode) -> bool {
    match &episode.feedback {
        Some(feedback) => feedback.score >= 0.5,
        None => episode.ending() == Ending::Answered,
    }
}

/// Begins the batch that stores a run's turn. It conflicts if the user has been erased since
/// `run_start`, or if the episode is there already.
pub fn record(
    partition: &Partition,
    episode: Option<&Episode>,
    run_start: i64,
    keep: Duration,
) -> Batch {
    let mut batch = Batch::new();
    batch.require(
        "INSERT INTO shelves VALUES ($1, $2, $3, 0, 0)
         ON CONFLICT (tenant, id) DO UPDATE SET last_seq = shelves.last_seq + $3
         WHERE shelves.erased_at < $4",
        partition.key(params![i64::from(episode.is_some()), run_start]),
    );
    if let Some(episode) = episode {
        let expires_at =
            time::now().saturating_add(keep.as_millis().try_into().unwrap_or(i64::MAX));
        batch.execute(
            "INSERT INTO entries (tenant, shelf, seq, id, expires_at, body) VALUES
             ($1, $2, (SELECT last_seq FROM shelves WHERE tenant = $1 AND id = $2), $3, $4, $5)",
            partition.key(params![&episode.run_id, expires_at, Value::message(episode)]),
        );
    }
    batch
}

pub async fn get(db: &Db, partition: &Partition, run_id: &str) -> Result<Option<Episode>> {
    let sql = "SELECT body FROM entries WHERE tenant = $1 AND shelf = $2 AND id = $3";
    db.first(sql, partition.key(params![run_id])).await?.map(|row| row.message(0)).transpose()
}

/// Attaches feedback to a run's episode, if it has one.
pub async fn rate(
    db: &Db,
    partition: &Partition,
    run_id: &str,
    feedback: Option<Feedback>,
) -> Result<()> {
    if let Some(episode) = get(db, partition, run_id).await? {
        let body = Value::message(&Episode { feedback, ..episode });
        let sql = "UPDATE entries SET body = $4 WHERE tenant = $1 AND shelf = $2 AND id = $3";
        db.execute(sql, partition.key(params![run_id, body])).await?;
    }
    Ok(())
}

/// The caller's episodes that are most like the query, each with whether it is relevant.
pub async fn search(
    search: &mut Search<'_>,
    query: &str,
    caller: &Caller,
    agent: Option<&str>,
    limit: usize,
) -> Result<Vec<(Episode, bool)>> {
    let among = [of_user(&caller.tenant, &caller.user)];
    let hits = search.find::<Episode>(query, &among, agent, limit).await?.into_iter();
    Ok(hits.map(|hit| (Episode { score: hit.score, ..hit.entry }, hit.relevant)).collect())
}

/// Up to `count` episodes to learn from. If there is room, one went well and one did not.
pub async fn lessons(
    searches: &mut Search<'_>,
    query: &str,
    caller: &Caller,
    agent: &str,
    count: usize,
) -> Result<Vec<Episode>> {
    let found = search(searches, query, caller, Some(agent), 50).await?.into_iter();
    let mut alike: Vec<_> = found.filter(|(_, relevant)| *relevant).map(|found| found.0).collect();
    let other = alike.iter().position(|episode| went_well(episode) != went_well(&alike[0]));
    if let Some(other) = other.filter(|&other| count > 1 && other >= count) {
        alike.swap(count - 1, other);
    }
    alike.truncate(count);
    Ok(alike)
}
