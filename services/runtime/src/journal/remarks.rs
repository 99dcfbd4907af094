//! What is added to a run after its last event: feedback, and the warnings of background work.

use reins_proto::time;
use reins_proto::v1::{Feedback, Run};
use reins_store::{Batch, Result, Row, Value, params};

use super::{Journal, audit_events};
use crate::metadata::RunMetadata;

pub(super) const COLUMNS: &str = "feedback, late_warnings, warn_after";

pub struct Remarks {
    feedback: Option<Feedback>,
    warnings: Vec<String>,
}

impl Remarks {
    /// From a row that has [`COLUMNS`] from its column `first` on.
    pub(super) fn read(row: &Row, first: usize) -> Result<Self> {
        let is_due = row.get::<Option<i64>>(first + 2)?.is_some_and(|from| from <= time::now());
        let warnings = if is_due { row.get::<&str>(first + 1)? } else { "" };
        Ok(Self {
            feedback: row.get::<Option<&[u8]>>(first)?.map(|_| row.message(first)).transpose()?,
            warnings: warnings.lines().map(str::to_owned).collect(),
        })
    }

    pub fn added_to(self, mut run: Run) -> Run {
        run.warnings.extend(self.warnings);
        Run { feedback: self.feedback, ..run }
    }
}

impl Journal {
    /// Stores `run.feedback`, and passes it on to the evaluator.
    pub async fn rate(&self, metadata: &RunMetadata, run: &Run) -> Result<()> {
        let mut batch = Batch::new();
        let feedback = run.feedback.as_ref().map(Value::message);
        batch.require("UPDATE runs SET feedback = $2 WHERE id = $1", params![&run.id, feedback]);
        audit_events::feedback(&mut batch, metadata, run.clone());
        self.db.commit(batch).await.map(drop)
    }

    /// Replaces a run's late warnings. Work that a crash could cut short sets one in advance, which
    /// is shown only from the time by which the work would have ended.
    pub async fn warn_late(&self, id: &str, warnings: &[String], from: i64) -> Result<()> {
        let sql = "UPDATE runs SET late_warnings = $2, warn_after = $3 WHERE id = $1";
        self.db.execute(sql, params![id, warnings.join("\n"), from]).await.map(drop)
    }
}
