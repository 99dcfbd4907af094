//! Reading the top-level runs that ended in a period.

use reins_proto::v1::{Origin, Run};
use reins_store::{Result, Value, params};

use super::Journal;

const WITHIN: &str = "FROM runs WHERE tenant = $1 AND parent_id IS NULL AND origin = $2
    AND end_time IS NOT NULL AND (end_time, id) > ($3, $4) AND end_time < $5";

/// What is left to read of a period.
pub struct Period<'a> {
    pub tenant: &'a str,
    pub origin: Origin,
    /// The end time and the id of the last run that has been read.
    pub after: (i64, String),
    pub end: i64,
}

impl Period<'_> {
    fn values(&self, limit: i64) -> Vec<Value> {
        params![self.tenant, self.origin as i32, self.after.0, &self.after.1, self.end, limit]
    }
}

impl Journal {
    /// How many runs are left, up to `most`.
    pub async fn count_ended(&self, period: &Period<'_>, most: i64) -> Result<i64> {
        let sql = format!("SELECT COUNT(*) FROM (SELECT 1 {WITHIN} LIMIT $6) AS ended");
        self.db.query(sql, period.values(most)).await?[0].get(0)
    }

    /// Takes the next runs off the period, as a list shows them.
    pub async fn next_ended(&self, period: &mut Period<'_>) -> Result<Vec<Run>> {
        let sql = format!("SELECT listing, end_time, id {WITHIN} ORDER BY end_time, id LIMIT $6");
        let rows = self.db.query(sql, period.values(1000)).await?;
        if let Some(last) = rows.last() {
            period.after = (last.get(1)?, last.get(2)?);
        }
        rows.iter().map(|row| row.message(0)).collect()
    }
}
