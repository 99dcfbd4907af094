//! The runtime's tables. A run's events are the record; the other rows derive from them, in the
//! same commit.

mod append;
mod audit_events;
mod deferrals;
mod encoding;
mod export;
mod feed;
mod ownership;
mod pending;
mod period;
mod remarks;
mod removal;
mod runs;
#[cfg(test)]
mod tests;
mod timeline;
mod webhook_events;

use std::sync::Arc;

use reins_proto::v1::{Run, RunEvent};
use reins_store::{Db, Migrations, Result, Value, params, placeholders};

pub use self::append::Commit;
pub use self::audit_events::release_changed;
pub use self::feed::Consumer;
pub use self::ownership::{Acquired, Fence, Owned, Replica};
pub use self::pending::Summary as PendingSummary;
pub use self::period::Period;
use self::remarks::Remarks;
pub use self::runs::Conversation;
pub use self::timeline::Timeline;
use crate::metadata::RunMetadata;
use crate::state::State;

pub const MIGRATIONS: Migrations = Migrations {
    component: "runtime",
    steps: &[
        include_str!("schema.sql"),
        include_str!("timeline.sql"),
        include_str!("sharing.sql"),
        include_str!("late_warnings.sql"),
        include_str!("conversations.sql"),
        include_str!("period.sql"),
    ],
};

#[derive(Clone)]
pub struct Journal {
    db: Db,
    timeline: Arc<Timeline>,
}

/// What is stored about a run beside its events.
pub struct Record {
    pub metadata: Arc<RunMetadata>,
    pub remarks: Remarks,
}

impl Journal {
    pub fn new(db: Db, timeline: Timeline) -> Self {
        Self { db, timeline: Arc::new(timeline) }
    }

    pub async fn record(&self, tenant: &str, id: &str) -> Result<Option<Record>> {
        let sql =
            format!("SELECT charter, {} FROM runs WHERE id = $1 AND tenant = $2", remarks::COLUMNS);
        let Some(row) = self.db.first(sql, params![id, tenant]).await? else { return Ok(None) };
        let remarks = Remarks::read(&row, 1)?;
        Ok(Some(Record { metadata: Arc::new(encoding::decode_metadata(row.get(0)?)?), remarks }))
    }

    /// The events after `sequence`, from up to `commits` commits.
    pub async fn page(&self, id: &str, sequence: i64, commits: i64) -> Result<Vec<RunEvent>> {
        let sql = "SELECT events FROM entries WHERE run_id = $1 AND last_sequence > $2
                   AND first_sequence >= (
                       SELECT MAX(first_sequence) FROM entries
                       WHERE run_id = $1 AND first_sequence - 1 <= $2
                   ) ORDER BY first_sequence LIMIT $3";
        let mut events = Vec::new();
        for row in self.db.query(sql, params![id, sequence, commits]).await? {
            events.extend(encoding::decode_events(row.get(0)?)?);
        }
        events.retain(|event| event.sequence > sequence);
        Ok(events)
    }

    /// All the events after `sequence`.
    pub async fn events(&self, id: &str, sequence: i64) -> Result<Vec<RunEvent>> {
        self.page(id, sequence, i64::MAX).await
    }

    /// Searches a journal from its end, and returns the first thing that `find` makes of an event.
    pub async fn find_last<T>(
        &self,
        id: &str,
        find: impl Fn(RunEvent) -> Option<T>,
    ) -> Result<Option<T>> {
        let sql = "SELECT first_sequence, events FROM entries
                   WHERE run_id = $1 AND first_sequence < $2 ORDER BY first_sequence DESC LIMIT 16";
        let mut before = i64::MAX;
        loop {
            let rows = self.db.query(sql, params![id, before]).await?;
            let Some(oldest) = rows.last() else { return Ok(None) };
            before = oldest.get(0)?;
            for row in &rows {
                let events = encoding::decode_events(row.get(1)?)?;
                if let Some(found) = events.into_iter().rev().find_map(&find) {
                    return Ok(Some(found));
                }
            }
        }
    }

    /// A run's state, as its whole journal gives it.
    pub async fn state(&self, metadata: &RunMetadata) -> Result<State> {
        let mut state = State::new(metadata);
        self.read_on(&metadata.id, &mut state, |state, event| state.apply(&event)).await?;
        Ok(state)
    }

    /// A run's state without the texts of results.
    pub async fn skimmed_state(&self, metadata: &RunMetadata) -> Result<State> {
        let mut state = State::new(metadata);
        self.skim(&metadata.id, &mut state).await?;
        Ok(state)
    }

    /// Brings a state up to date without the texts of results, which only a driver needs.
    pub async fn skim(&self, id: &str, state: &mut State) -> Result<()> {
        self.read_on(id, state, State::skim).await
    }

    /// Reads a page at a time, so that a long journal holds neither memory nor a connection for long.
    async fn read_on(
        &self,
        id: &str,
        state: &mut State,
        apply: fn(&mut State, RunEvent),
    ) -> Result<()> {
        const COMMITS: i64 = 64;
        loop {
            let events = self.page(id, state.sequence, COMMITS).await?;
            let is_last = events.len() < COMMITS as usize;
            events.into_iter().for_each(|event| apply(state, event));
            if is_last {
                return Ok(());
            }
        }
    }

    /// A run as the API shows it, without its remarks.
    pub async fn describe(&self, metadata: &RunMetadata) -> Result<Run> {
        let sql = "SELECT details FROM runs WHERE id = $1 AND details IS NOT NULL";
        if let Some(row) = self.db.first(sql, params![&metadata.id]).await? {
            return row.sealed(0);
        }
        Ok(self.skimmed_state(metadata).await?.run(metadata))
    }

    /// The sequence number of the latest event of each of these runs.
    pub async fn heads(&self, ids: &[String]) -> Result<Vec<(String, i64)>> {
        let mut heads = Vec::new();
        for (list, ids) in lists(1, ids) {
            let sql = format!(
                "SELECT id, (
                     SELECT last_sequence FROM entries WHERE run_id = runs.id
                     ORDER BY first_sequence DESC LIMIT 1
                 ) FROM runs WHERE id IN ({list})"
            );
            for row in self.db.query(sql, ids).await? {
                heads.push((row.get(0)?, row.get(1)?));
            }
        }
        Ok(heads)
    }
}

/// `ids` in pieces for `IN (...)`: the placeholders from `$first` on, and their values. Each piece
/// is padded to a power of two, so that only a few statements are ever prepared.
fn lists(first: usize, ids: &[String]) -> impl Iterator<Item = (String, Vec<Value>)> {
    ids.chunks(256).map(move |ids| {
        let mut values: Vec<_> = ids.iter().map(Value::from).collect();
        values.resize(ids.len().next_power_of_two(), Value::Null);
        (placeholders(first, values.len()), values)
    })
}
