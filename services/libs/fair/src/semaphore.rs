//! Slots that flows share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Capacity, FairQueue, Flow, Held};

/// Cheap to clone. It keeps nothing of a flow that neither holds nor waits.
#[derive(Clone)]
pub struct FairSemaphore(Arc<Mutex<State>>);

/// One slot, which is given back when it is dropped.
#[must_use]
pub struct Permit {
    semaphore: FairSemaphore,
    flow: Flow,
}

struct State {
    capacity: Capacity,
    counts: Counts,
    /// None of these has room, since each release hands its slot on at once.
    waiting: FairQueue<oneshot::Sender<Permit>>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    tenants: HashMap<u64, usize>,
    users: HashMap<u64, usize>,
}

impl FairSemaphore {
    pub fn new(slots: usize) -> Self {
        Self::with_capacity(Capacity::of(slots))
    }

    pub fn with_capacity(capacity: Capacity) -> Self {
        let (counts, waiting) = Default::default();
        Self(Arc::new(Mutex::new(State { capacity, counts, waiting })))
    }

    pub fn in_use(&self) -> usize {
        self.0.lock().counts.total
    }

    pub(crate) fn has_waiters_of(&self, flow: Flow) -> bool {
        self.0.lock().waiting.contains(flow)
    }

    /// A slot, if the flow may have one now.
    pub fn try_acquire(&self, flow: Flow) -> Option<Permit> {
        self.0.lock().try_take(flow).then(|| self.permit(flow))
    }

    /// Waits for the flow's turn.
    pub async fn acquire(&self, flow: Flow) -> Permit {
        let granted = {
            let mut state = self.0.lock();
            if state.try_take(flow) {
                return self.permit(flow);
            }
            let (grant, granted) = oneshot::channel();
            state.waiting.push(flow, grant);
            granted
        };
        granted.await.expect("a waiter keeps the semaphore alive")
    }

    fn permit(&self, flow: Flow) -> Permit {
        Permit { semaphore: self.clone(), flow }
    }
}

impl State {
    fn try_take(&mut self, flow: Flow) -> bool {
        let has_room = self.capacity.has_room(self.counts.held(flow));
        if has_room {
            self.counts.add(flow);
        }
        has_room
    }

    /// Gives a slot to the next waiter that has room and has not given up.
    fn next_grant(&mut self) -> Option<(Flow, oneshot::Sender<Permit>)> {
        let Self { capacity, counts, waiting } = self;
        while counts.total < capacity.slots {
            let (flow, grant) = waiting.pop_if(|flow| capacity.has_room(counts.held(flow)))?;
            if !grant.is_closed() {
                counts.add(flow);
                return Some((flow, grant));
            }
        }
        None
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.semaphore.0.lock();
        state.counts.remove(self.flow);
        while let Some((flow, grant)) = state.next_grant() {
            // If the waiter gives up just now, its permit is dropped here, which takes the lock.
            drop(state);
            let _ = grant.send(self.semaphore.permit(flow));
            state = self.semaphore.0.lock();
        }
    }
}

impl Counts {
    fn held(&self, flow: Flow) -> Held {
        let count = |counts: &HashMap<u64, usize>, key| counts.get(key).copied().unwrap_or(0);
        let (by_tenant, by_user) =
            (count(&self.tenants, &flow.tenant), count(&self.users, &flow.user));
        Held { total: self.total, by_tenant, by_user }
    }

    fn add(&mut self, flow: Flow) {
        self.total += 1;
        *self.tenants.entry(flow.tenant).or_default() += 1;
        *self.users.entry(flow.user).or_default() += 1;
    }

    fn remove(&mut self, flow: Flow) {
        self.total -= 1;
        for count in [self.tenants.entry(flow.tenant), self.users.entry(flow.user)] {
            match count {
                Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
                count => drop(count.and_modify(|count| *count -= 1)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;
    use std::pin::pin;

    use futures::{FutureExt, poll};

    use super::*;

    fn fill(slots: &FairSemaphore, tenant: &str, user: &str) -> Vec<Permit> {
        from_fn(|| slots.try_acquire(Flow::new(tenant, user))).collect()
    }

    #[test]
    fn one_user_borrows_most_and_a_crowd_of_them_still_leaves_room_for_another_tenant() {
        let slots = FairSemaphore::new(1024);
        let crowd: Vec<_> = (0..500).map(|user| fill(&slots, "a", &user.to_string())).collect();
        assert!((850..=896).contains(&crowd[0].len()) && !crowd[1].is_empty());
        assert!(fill(&slots, "b", "li").len() >= 32);
    }

    #[test]
    fn a_few_slots_can_all_be_used_by_one_user() {
        assert_eq!(fill(&FairSemaphore::new(7), "a", "li").len(), 7);
    }

    #[test]
    fn a_borrowed_share_goes_back_as_slots_are_given_back() {
        let slots = FairSemaphore::new(256);
        let mut held = [fill(&slots, "a", "li"), fill(&slots, "b", "li")];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let first = rng.usize(..held[0].len() + held[1].len()) < held[0].len();
            held[usize::from(!first)].pop();
            held[0].extend(fill(&slots, "a", "li"));
            held[1].extend(fill(&slots, "b", "li"));
        }
        assert!(held[0].len().abs_diff(held[1].len()) <= 16, "{:?}", held.map(|it| it.len()));
    }

    #[tokio::test]
    async fn a_newcomer_waits_one_turn_and_waiters_that_give_up_leave_nothing() {
        let (slots, busy) = (FairSemaphore::new(1), Flow::new("a", "li"));
        let first = slots.acquire(busy).await;
        let mut backlog: Vec<_> = (0..100).map(|_| slots.acquire(busy).boxed()).collect();
        backlog.iter_mut().for_each(|waiter| assert!(waiter.now_or_never().is_none()));
        let mut newcomer = pin!(slots.acquire(Flow::new("b", "li")));
        assert!(poll!(&mut newcomer).is_pending());

        drop(first);
        drop(backlog.remove(0).await);
        let permit = newcomer.now_or_never().unwrap();
        drop((backlog, permit));
        let state = slots.0.lock();
        assert!(
            state.counts.total == 0 && state.counts.users.is_empty() && state.waiting.is_empty()
        );
    }
}
