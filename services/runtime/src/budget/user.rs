//! Budgets for each user, and limits on the runs that start in a minute.
//!
//! A user's calls can be on any replica, and their budget is small. So each call sets its share
//! aside in the database before it is made, and gives back what it did not use.

use std::time::Duration;

use reins_fair::Flow;
use reins_mesh::error::exhausted;
use reins_mesh::retry::Backoff;
use reins_proto::v1::{Budget, BudgetScope, Caller};
use reins_store::{Batch, Db, Error, Result, params};
use tonic::Status;

use super::ledger::{Amount, Estimate};
use super::today;
use crate::text::digest;

/// What a call has set aside counts as spent once its run's time is up, since its replica may be
/// dead. That is at the latest after this many milliseconds.
const LONGEST_HOLD: i64 = 3_600_000;
const MINUTE: i64 = 60_000;

#[derive(Clone)]
pub struct UserSpending(Db);

/// The tightest of the daily limits for each user.
#[derive(Clone, Copy)]
pub struct DailyLimit {
    tokens: i64,
    cost: f64,
}

/// A call's share of its user's day. When it is dropped, what was `spent` takes its place.
pub struct Hold {
    db: Db,
    key: (i64, String),
    amount: Amount,
    /// The reply tokens that the budget leaves.
    pub room: i64,
    pub spent: Amount,
}

impl DailyLimit {
    pub fn of(budgets: &[Budget]) -> Option<Self> {
        let budgets = || budgets.iter().filter(|budget| budget.per() == BudgetScope::User);
        let tokens = budgets().filter_map(|budget| budget.max_tokens_per_day).min();
        let cost = budgets().filter_map(|budget| budget.max_cost_per_day).reduce(f64::min);
        let limit = Self { tokens: tokens.unwrap_or(i64::MAX), cost: cost.unwrap_or(f64::MAX) };
        (tokens.is_some() || cost.is_some()).then_some(limit)
    }

    pub fn limits_cost(self) -> bool {
        self.cost < f64::MAX
    }

    /// The reply tokens that fit after `used` and the prompt.
    fn room(self, used: Amount, estimate: Estimate) -> i64 {
        let used = used + estimate.prompt;
        let affordable = match self.cost - used.cost {
            ..0.0 => 0,
            _ if estimate.cost_per_output_token == 0.0 => i64::MAX,
            left => (left / estimate.cost_per_output_token) as i64,
        };
        self.tokens.saturating_sub(used.tokens).min(affordable)
    }
}

impl UserSpending {
    pub fn new(db: Db) -> Self {
        Self(db)
    }

    /// Sets a call's share aside, unless the budget is spent. While the user's other calls hold what
    /// this one needs, it waits to see how much they really use.
    pub async fn hold(
        &self,
        caller: &Caller,
        limit: DailyLimit,
        estimate: Estimate,
        time_left: Duration,
    ) -> Result<Option<Hold>> {
        let lifetime = (time_left.as_millis() as i64).clamp(MINUTE, LONGEST_HOLD);
        let mut backoff = Backoff::between(Duration::from_millis(20), Duration::from_secs(1));
        loop {
            let key = (today(), account(&caller.tenant, &caller.user));
            let (total, held) = self.read(&key).await?;
            let mut spent = total;
            spent -= held;
            let wanted = limit.room(spent, estimate).min(estimate.output_tokens);
            if wanted <= 0 {
                return Ok(None);
            }
            let reply =
                Amount { tokens: wanted, cost: wanted as f64 * estimate.cost_per_output_token };
            let (amount, room) = (estimate.prompt + reply, limit.room(total, estimate));
            if room >= wanted {
                // In a task of its own, so that a run that stops meanwhile still gives its share back.
                let (db, flow) = (self.0.clone(), Flow::current());
                let adding = tokio::spawn(flow.scope(async move {
                    add(&db, &key, amount, limit, lifetime).await?;
                    Ok(Hold { db, key, amount, room, spent: Amount::default() })
                }));
                match adding.await.map_err(|error| Error::Unavailable(error.to_string()))? {
                    Err(Error::Conflict) => {}
                    outcome => return outcome.map(Some),
                }
            }
            backoff.wait().await;
        }
    }

    /// The day's total, and the part of it that calls in progress hold.
    async fn read(&self, (day, account): &(i64, String)) -> Result<(Amount, Amount)> {
        let sql = "SELECT tokens, cost, held_tokens, held_cost, held_until > {now}
                   FROM user_spending WHERE day = $1 AND account = $2";
        let Some(row) = self.0.first(sql, params![*day, account]).await? else {
            return Ok(Default::default());
        };
        let held = Amount { tokens: row.get(2)?, cost: row.get(3)? };
        let total = Amount { tokens: row.get(0)?, cost: row.get(1)? };
        Ok((total, if row.get(4)? { held } else { Amount::default() }))
    }

    /// Counts a new run, or refuses it for a `max_runs_per_minute`.
    pub async fn count_run(&self, caller: &Caller, budgets: &[Budget]) -> Result<(), Status> {
        // The user's own limit comes first, so that their refused runs use none of the tenant's.
        for (is_for_user, whose, user) in [(true, "user", &*caller.user), (false, "tenant", "")] {
            let applies = |budget: &&Budget| (budget.per() == BudgetScope::User) == is_for_user;
            let most = budgets.iter().filter(applies).filter_map(|it| it.max_runs_per_minute).min();
            let Some(most) = most else { continue };
            let account = account(&caller.tenant, user);
            let count = "INSERT INTO run_rates VALUES ($1, {now}, 1) ON CONFLICT (account) DO UPDATE SET
                 runs = CASE WHEN run_rates.start_time > {now} - $2 THEN run_rates.runs + 1 ELSE 1 END,
                 start_time = CASE WHEN run_rates.start_time > {now} - $2 THEN run_rates.start_time ELSE {now} END
                 WHERE run_rates.start_time <= {now} - $2 OR run_rates.runs < $3 RETURNING runs";
            if self.0.execute(count, params![&account, MINUTE, most]).await?.is_empty() {
                let left = "SELECT start_time + $2 - {now} FROM run_rates WHERE account = $1";
                let left = self.0.first(left, params![&account, MINUTE]).await?;
                let left: i64 = left.map_or(Ok(0), |row| row.get(0))?;
                let message = format!(
                    "the {whose} has started {most} runs within a minute, which is the Budget's `max_runs_per_minute`; try again in {} s",
                    left / 1000 + 1
                );
                return Err(exhausted(
                    "RUN_RATE_LIMITED",
                    message,
                    Duration::from_millis(left.max(1) as u64),
                ));
            }
        }
        Ok(())
    }

    /// Deletes the rows of past days and minutes.
    pub async fn prune(&self) -> Result<()> {
        let mut batch = Batch::new();
        batch.execute("DELETE FROM user_spending WHERE day < $1", params![today()]);
        batch.execute("DELETE FROM run_rates WHERE start_time < {now} - $1", params![MINUTE]);
        self.0.commit(batch).await.map(drop)
    }
}

/// Conflicts if `amount` no longer fits.
async fn add(
    db: &Db,
    (day, account): &(i64, String),
    amount: Amount,
    limit: DailyLimit,
    lifetime: i64,
) -> Result<()> {
    let mut batch = Batch::new();
    batch.require(
        "INSERT INTO user_spending AS s VALUES ($1, $2, $3, $4, $3, $4, {now} + $5)
         ON CONFLICT (day, account) DO UPDATE SET tokens = s.tokens + $3, cost = s.cost + $4,
             held_tokens = $3 + CASE WHEN s.held_until > {now} THEN s.held_tokens ELSE 0 END,
             held_cost = $4 + CASE WHEN s.held_until > {now} THEN s.held_cost ELSE 0 END,
             held_until = CASE WHEN s.held_until > {now} + $5 THEN s.held_until ELSE {now} + $5 END
         WHERE s.tokens + $3 <= $6 AND s.cost + $4 <= $7",
        // The allowance is for rounding, which could otherwise refuse the last affordable token.
        params![
            *day,
            account,
            amount.tokens,
            amount.cost,
            lifetime,
            limit.tokens,
            limit.cost + 1e-9
        ],
    );
    db.commit(batch).await.map(drop)
}

impl Drop for Hold {
    fn drop(&mut self) {
        let sql = "UPDATE user_spending SET tokens = tokens - $3 + $5, cost = cost - $4 + $6,
                       held_tokens = CASE WHEN held_tokens > $3 THEN held_tokens - $3 ELSE 0 END,
                       held_cost = CASE WHEN held_tokens > $3 THEN held_cost - $4 ELSE 0 END
                   WHERE day = $1 AND account = $2";
        let Self { key: (day, account), amount, spent, .. } = &*self;
        let values = params![*day, account, amount.tokens, amount.cost, spent.tokens, spent.cost];
        let db = self.db.clone();
        // It is tried once, since a repeat could give the share back twice.
        tokio::spawn(Flow::current().scope(async move {
            if let Err(error) = db.execute(sql, values).await {
                tracing::warn!(%error, "a user is charged what a call had set aside");
            }
        }));
    }
}

/// The key of a user's rows. It is a digest, since the rows outlive the user's erasure.
fn account(tenant: &str, user: &str) -> String {
    hex::encode(&digest(&format!("{tenant}\0{user}"))[..16])
}
