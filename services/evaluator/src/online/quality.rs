//! How an agent does on users' runs, by version and over time.

use reins_mesh::error::invalid;
use reins_proto::time;
use reins_proto::v1::{GetQualityRequest, GetQualityResponse, Quality};
use reins_store::{Db, Error, Row, params};
use tonic::Status;

const DEFAULT_SPAN_MILLIS: i64 = 7 * 24 * 3_600_000;
const MAX_PERIODS: i64 = 1000;
/// With more rows than this, the response would not fit a message.
const MAX_ROWS: i64 = 10_000;
const MAX_VERSIONS: usize = 20;

/// What [`quality`] reads, after a version and a time.
const TOTALS: &str = "COUNT(*), CAST(SUM(succeeded) AS BIGINT), SUM(completion), COUNT(completion),
    COUNT(grade), AVG(quality), AVG(feedback), AVG(turns), AVG(tokens), AVG(cost), AVG(seconds),
    COUNT(quality), COUNT(feedback)";

/// A value that some runs have, and that alerts watch.
#[derive(Clone, Copy)]
pub struct Series {
    pub metric: &'static str,
    pub column: &'static str,
    /// Selects the runs that may have it, as a partial index does.
    among: &'static str,
}

const SCORED: &str = "grade IS NOT NULL";

pub const SERIES: [Series; 3] = [
    Series { metric: "completion_rate", column: "completion", among: SCORED },
    Series { metric: "output_quality", column: "quality", among: SCORED },
    Series { metric: "feedback", column: "feedback", among: "live AND feedback IS NOT NULL" },
];

/// The runs of one tenant's agent.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub db: &'a Db,
    pub tenant: &'a str,
    pub agent: &'a str,
}

impl History<'_> {
    /// The latest versions that may have values in `series`, newest first.
    pub async fn versions(self, series: Series) -> Result<Vec<i64>, Error> {
        let sql = format!(
            "SELECT version FROM records WHERE {} AND tenant = $1 AND agent = $2 AND version < $3
             ORDER BY version DESC LIMIT 1",
            series.among,
        );
        let mut versions = Vec::new();
        while versions.len() < MAX_VERSIONS {
            let before = versions.last().copied().unwrap_or(i64::MAX);
            let row = self.db.first(sql.clone(), params![self.tenant, self.agent, before]).await?;
            let Some(row) = row else { break };
            versions.push(row.get(0)?);
        }
        Ok(versions)
    }

    /// A version's last `count` values, newest first.
    pub async fn latest(
        self,
        series: Series,
        version: i64,
        count: usize,
    ) -> Result<Vec<f64>, Error> {
        self.values(series, version, count, "DESC").await
    }

    /// A version's first `count` values, oldest first.
    pub async fn earliest(
        self,
        series: Series,
        version: i64,
        count: usize,
    ) -> Result<Vec<f64>, Error> {
        self.values(series, version, count, "ASC").await
    }

    /// How many values a version has, counted no further than `most`.
    pub async fn count(self, series: Series, version: i64, most: usize) -> Result<usize, Error> {
        let Series { column, among, .. } = series;
        let sql = format!(
            "SELECT COUNT(*) FROM (
                SELECT 1 FROM records WHERE {among} AND {column} IS NOT NULL
                AND tenant = $1 AND agent = $2 AND version = $3 AND NOT in_share LIMIT $4
             ) AS counted"
        );
        let row =
            self.db.first(sql, params![self.tenant, self.agent, version, most as i64]).await?;
        Ok(row.map_or(Ok(0), |row| row.get::<i64>(0))? as usize)
    }

    /// A share's runs are left out, since they are compared with the other side instead.
    async fn values(
        self,
        series: Series,
        version: i64,
        count: usize,
        order: &str,
    ) -> Result<Vec<f64>, Error> {
        let Series { column, among, .. } = series;
        let sql = format!(
            "SELECT {column} FROM records WHERE {among} AND {column} IS NOT NULL
             AND tenant = $1 AND agent = $2 AND version = $3 AND NOT in_share ORDER BY end_time {order} LIMIT $4"
        );
        let rows =
            self.db.query(sql, params![self.tenant, self.agent, version, count as i64]).await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub async fn report(
        self,
        request: &GetQualityRequest,
        window: usize,
    ) -> Result<GetQualityResponse, Status> {
        let Self { db, tenant, agent } = self;
        if agent.is_empty() {
            return Err(invalid("agent", "must name an agent"));
        }
        let now = time::now();
        let start =
            request.start_time.map_or(now - DEFAULT_SPAN_MILLIS, |start| time::millis(&start));
        let span = now - start.clamp(0, now);
        let interval = match request.interval {
            None => (span / 100 / 60_000 + 1) * 60_000,
            asked => time::duration(asked).map_or(0, |interval| interval.as_millis() as i64),
        };
        if interval <= 0 || span / interval > MAX_PERIODS {
            return Err(invalid("interval", format!("must give from 1 to {MAX_PERIODS} periods")));
        }

        let since = "FROM records WHERE live AND tenant = $1 AND agent = $2 AND end_time >= $3";
        let versions = format!(
            "SELECT version, MIN(end_time), {TOTALS} {since}
             GROUP BY version ORDER BY version DESC LIMIT {MAX_ROWS}"
        );
        let periods = format!(
            "SELECT version, end_time / $4 * $4, {TOTALS} {since}
             GROUP BY 1, 2 ORDER BY 2, 1 LIMIT {MAX_ROWS}"
        );
        let latest = format!(
            "SELECT version, MIN(end_time), {TOTALS} FROM (
                 SELECT * FROM records WHERE {SCORED} AND tenant = $1 AND agent = $2 AND version = $3
                 ORDER BY end_time DESC LIMIT $4
             ) AS latest GROUP BY version"
        );
        let mut rolling = Vec::new();
        for version in self.versions(SERIES[0]).await? {
            rolling.extend(
                db.query(latest.clone(), params![tenant, agent, version, window as i64]).await?,
            );
        }
        let read = |rows: Vec<Row>| rows.iter().map(quality).collect::<Result<_, _>>();
        Ok(GetQualityResponse {
            versions: read(db.query(versions, params![tenant, agent, start]).await?)?,
            periods: read(db.query(periods, params![tenant, agent, start, interval]).await?)?,
            rolling: read(rolling)?,
        })
    }
}

fn quality(row: &Row) -> Result<Quality, Error> {
    let passed = row.get::<Option<f64>>(4)?.unwrap_or(0.0);
    let (graded, scored) = (row.get::<i64>(5)?, row.get::<i64>(6)?);
    Ok(Quality {
        agent_version: row.get(0)?,
        start_time: Some(time::timestamp(row.get(1)?)),
        runs: row.get(2)?,
        succeeded: row.get(3)?,
        passed: passed as i64,
        failed: graded - passed as i64,
        errors: scored - graded,
        completion_rate: (graded > 0).then(|| passed / graded as f64),
        output_quality: row.get(7)?,
        feedback: row.get(8)?,
        mean_turns: row.get(9)?,
        mean_tokens: row.get(10)?,
        mean_cost: row.get(11)?,
        mean_seconds: row.get(12)?,
        output_quality_runs: row.get(13)?,
        feedback_runs: row.get(14)?,
    })
}
