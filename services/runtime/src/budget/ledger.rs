//! The budget that a run shares with its children. They all live on one replica, so a model call
//! can set its share aside before it is made, and parallel children cannot overspend together.

use std::collections::HashMap;
use std::ops::{Add, AddAssign, SubAssign};

use parking_lot::Mutex;
use reins_proto::v1::{Ending, Usage};
use tokio::sync::Notify;

use crate::metadata::lineage;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub tokens: i64,
    pub cost: f64,
}

/// What a model call is expected to take.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub prompt: Amount,
    pub cost_per_output_token: f64,
    /// The reply tokens to set aside, if the budget has that many.
    pub output_tokens: i64,
}

#[derive(Default)]
pub struct Ledger {
    accounts: Mutex<HashMap<String, Account>>,
    returned: Notify,
}

#[derive(Default)]
struct Account {
    /// The limits cover the run's descendants; the two amounts do not.
    max_tokens: Option<i64>,
    max_cost: Option<f64>,
    spent: Amount,
    held: Amount,
}

/// A share of the budget, which returns to it when dropped.
pub struct Reservation<'a> {
    ledger: &'a Ledger,
    run_id: &'a str,
    amount: Amount,
    /// The reply tokens that the tightest limit leaves, and the ending that is named for it.
    pub room: Option<(i64, Ending)>,
}

impl Ledger {
    /// Enters what a run had spent before this replica took it. Only the first call counts.
    pub fn open(&self, run_id: &str, spent: Amount) {
        self.accounts
            .lock()
            .entry(run_id.to_owned())
            .or_insert(Account { spent, ..Account::default() });
    }

    pub fn limit(&self, run_id: &str, max_tokens: Option<i64>, max_cost: Option<f64>) {
        if let Some(account) = self.accounts.lock().get_mut(run_id) {
            account.max_tokens = max_tokens;
            account.max_cost = max_cost;
        }
    }

    /// Whether the run, or one above it, has a limit in money.
    pub fn limits_cost(&self, run_id: &str) -> bool {
        let accounts = self.accounts.lock();
        lineage(run_id).filter_map(|id| accounts.get(id)).any(|it| it.max_cost.is_some())
    }

    pub fn charge(&self, run_id: &str, amount: Amount) {
        if let Some(account) = self.accounts.lock().get_mut(run_id) {
            account.spent += amount;
        }
    }

    /// Sets a call's share aside, or names the limit that it would pass. While calls in progress
    /// hold what it needs, it waits to see how much they really use.
    pub async fn reserve<'a>(
        &'a self,
        run_id: &'a str,
        estimate: Estimate,
    ) -> Result<Reservation<'a>, Ending> {
        loop {
            let returned = self.returned.notified();
            if let Some(reservation) = self.try_reserve(run_id, estimate)? {
                return Ok(reservation);
            }
            returned.await;
        }
    }

    fn try_reserve<'a>(
        &'a self,
        run_id: &'a str,
        estimate: Estimate,
    ) -> Result<Option<Reservation<'a>>, Ending> {
        let mut accounts = self.accounts.lock();
        let wanted = match room(&accounts, run_id, estimate, |account| account.spent) {
            Some((..=0, ending)) => return Err(ending),
            Some((room, _)) => room.min(estimate.output_tokens),
            None => estimate.output_tokens,
        };
        let room = room(&accounts, run_id, estimate, |account| account.spent + account.held);
        if room.is_some_and(|(free, _)| free < wanted) {
            return Ok(None);
        }
        let reply = Amount { tokens: wanted, cost: wanted as f64 * estimate.cost_per_output_token };
        let amount = estimate.prompt + reply;
        // A run makes one model call at a time.
        accounts.entry(run_id.to_owned()).or_default().held = amount;
        Ok(Some(Reservation { ledger: self, run_id, amount, room }))
    }
}

/// The reply tokens that the limits of a run and its ancestors leave after the prompt.
fn room(
    accounts: &HashMap<String, Account>,
    run_id: &str,
    estimate: Estimate,
    used: impl Fn(&Account) -> Amount,
) -> Option<(i64, Ending)> {
    let limited = lineage(run_id).filter_map(|id| Some((id, accounts.get(id)?)));
    let limited = limited.filter(|(_, it)| it.max_tokens.is_some() || it.max_cost.is_some());
    let rooms = limited.flat_map(|(id, account)| {
        let below = accounts.iter().filter(|(other, _)| lineage(other.as_str()).any(|up| up == id));
        let total = below.fold(estimate.prompt, |total, (_, account)| total + used(account));
        let by_tokens = account.max_tokens.map(|max| (max - total.tokens, Ending::TokenLimit));
        // Free replies divide to infinity, which the cast turns into the largest number.
        let affordable = |max: f64| ((max - total.cost) / estimate.cost_per_output_token) as i64;
        by_tokens
            .into_iter()
            .chain(account.max_cost.map(|max| (affordable(max), Ending::CostLimit)))
    });
    rooms.min()
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut accounts = self.ledger.accounts.lock();
        if let Some(account) = accounts.get_mut(self.run_id).filter(|it| it.held == self.amount) {
            account.held = Amount::default();
        }
        self.ledger.returned.notify_waiters();
    }
}

impl From<Usage> for Amount {
    fn from(usage: Usage) -> Self {
        Self { tokens: usage.tokens(), cost: usage.cost }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), cost: self.cost + other.cost }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = Self { tokens: self.tokens - other.tokens, cost: self.cost - other.cost };
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const ESTIMATE: Estimate = Estimate {
        prompt: Amount { tokens: 100, cost: 1.0 },
        cost_per_output_token: 0.5,
        output_tokens: 300,
    };

    fn family(max_tokens: Option<i64>, max_cost: Option<f64>) -> Ledger {
        let ledger = Ledger::default();
        ["r", "r.1", "r.2", "r.10"].iter().for_each(|id| ledger.open(id, Amount::default()));
        ledger.limit("r", max_tokens, max_cost);
        ledger
    }

    #[tokio::test]
    async fn a_child_waits_for_what_its_sibling_holds_and_gets_what_is_left() {
        let ledger = family(Some(500), None);
        let first = ledger.reserve("r.1", ESTIMATE).await.unwrap();
        let mut second = Box::pin(ledger.reserve("r.2", ESTIMATE));
        assert!((&mut second).now_or_never().is_none());

        ledger.charge("r.1", Amount { tokens: 150, cost: 0.0 });
        drop(first);
        assert_eq!(second.await.unwrap().room, Some((250, Ending::TokenLimit)));
    }

    #[tokio::test]
    async fn a_call_whose_prompt_alone_would_pass_a_limit_is_refused() {
        let ledger = family(Some(10_000), Some(10.0));
        ledger.charge("r.2", Amount { tokens: 10, cost: 9.5 });
        assert_eq!(ledger.reserve("r.1", ESTIMATE).await.err(), Some(Ending::CostLimit));
    }

    #[tokio::test]
    async fn a_childs_own_limit_counts_no_sibling() {
        let ledger = family(None, None);
        ledger.limit("r.1", Some(150), None);
        ledger.charge("r.10", Amount { tokens: 1000, cost: 0.0 });
        assert_eq!(
            ledger.reserve("r.1", ESTIMATE).await.unwrap().room,
            Some((50, Ending::TokenLimit))
        );
        assert_eq!(ledger.reserve("r.2", ESTIMATE).await.unwrap().room, None);
    }
}
