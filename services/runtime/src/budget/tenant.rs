//! What each tenant has spent on models today, across replicas.
//!
//! Each replica adds up its own calls and stores the sum once a second, which keeps a row that
//! all of a tenant's runs would fight over out of their commits.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reins_proto::v1::{Budget, BudgetScope};
use reins_store::{Db, Result, Row, params};
use tokio::time::Instant;

use super::ledger::Amount;
use super::today;

/// How old the knowledge of other replicas' spending may be.
pub const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Spending {
    db: Db,
    days: Mutex<HashMap<(String, i64), Day>>,
}

#[derive(Default)]
struct Day {
    stored: Amount,
    read_at: Option<Instant>,
    unsaved: Amount,
    has_budget: bool,
    /// The prompts of this replica's calls in progress.
    reserved: Amount,
}

/// A call in progress. When it is dropped, what it has spent takes the place of its prompt.
pub struct Reservation<'a> {
    spending: &'a Spending,
    key: (String, i64),
    prompt: Amount,
    pub spent: Amount,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut days = self.spending.days.lock();
        let day = days.entry(std::mem::take(&mut self.key)).or_default();
        day.reserved -= self.prompt;
        day.unsaved += self.spent;
    }
}

impl Spending {
    pub fn new(db: Db) -> Self {
        Self { db, days: Mutex::default() }
    }

    pub fn add(&self, tenant: &str, amount: Amount) {
        self.days.lock().entry((tenant.to_owned(), today())).or_default().unsaved += amount;
    }

    /// Counts a prompt from the moment that it is sent, so that a burst of calls sees itself.
    pub fn reserve(&self, tenant: &str, prompt: Amount) -> Reservation<'_> {
        let key = (tenant.to_owned(), today());
        self.days.lock().entry(key.clone()).or_default().reserved += prompt;
        Reservation { spending: self, key, prompt, spent: Amount::default() }
    }

    /// Says which limit `more` would pass, if any.
    pub async fn check(
        &self,
        tenant: &str,
        budgets: &[Budget],
        more: Amount,
    ) -> Result<Option<String>> {
        let budgets = Vec::from_iter(budgets.iter().filter(|it| it.per() != BudgetScope::User));
        if budgets.is_empty() {
            return Ok(None);
        }
        self.days.lock().entry((tenant.to_owned(), today())).or_default().has_budget = true;
        let Amount { tokens, cost } = self.today(tenant).await? + more;
        let passed = budgets.iter().find_map(|budget| {
            let tokens = budget.max_tokens_per_day.filter(|limit| tokens > *limit);
            let cost = budget.max_cost_per_day.filter(|limit| cost > *limit);
            (tokens.map(|limit| format!("`max_tokens_per_day` of {limit}")))
                .or(cost.map(|limit| format!("`max_cost_per_day` of {limit}")))
        });
        Ok(passed.map(|limit| {
            format!("the tenant's {limit} is spent; raise its Budget or wait for midnight, UTC")
        }))
    }

    async fn today(&self, tenant: &str) -> Result<Amount> {
        let key = (tenant.to_owned(), today());
        let read_at = self.days.lock().get(&key).and_then(|day| day.read_at);
        if read_at.is_none_or(|at| at.elapsed() > FRESH_FOR) {
            let sql = "SELECT tokens, cost FROM spending WHERE tenant = $1 AND day = $2";
            let rows = self.db.query(sql, params![tenant, key.1]).await?;
            self.note(&key, &rows, Amount::default())?;
        }
        let total = |day: &Day| day.stored + day.unsaved + day.reserved;
        Ok(self.days.lock().get(&key).map(total).unwrap_or_default())
    }

    /// Stores what has been added, for `all` tenants or for those with a Budget. Only one task may
    /// call this.
    pub async fn save(&self, all: bool) -> Result<()> {
        let mut unsaved: Vec<_> = {
            let mut days = self.days.lock();
            days.retain(|(_, date), day| {
                *date == today() || (day.unsaved + day.reserved).tokens > 0
            });
            let unsaved =
                days.iter().filter(|(_, day)| day.unsaved.tokens > 0 && (all || day.has_budget));
            unsaved.map(|(key, day)| (key.clone(), day.unsaved)).collect()
        };
        // Replicas that lock rows in the same order do not wait for each other in a circle.
        unsaved.sort_by(|a, b| a.0.cmp(&b.0));
        let saves = unsaved.iter().map(async |(key, amount)| {
            let sql = "INSERT INTO spending VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, day)
                       DO UPDATE SET tokens = spending.tokens + $3, cost = spending.cost + $4
                       RETURNING tokens, cost";
            let rows = self.db.execute(sql, params![&key.0, key.1, amount.tokens, amount.cost]);
            self.note(key, &rows.await?, *amount)
        });
        futures::future::join_all(saves.collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// Takes in the stored total, of which `saved` has just become a part.
    fn note(&self, key: &(String, i64), rows: &[Row], saved: Amount) -> Result<()> {
        let mut days = self.days.lock();
        let day = days.entry(key.clone()).or_default();
        for row in rows {
            day.stored.tokens = day.stored.tokens.max(row.get(0)?);
            day.stored.cost = day.stored.cost.max(row.get(1)?);
        }
        day.unsaved -= saved;
        day.read_at = Some(Instant::now());
        Ok(())
    }
}
