//! A queue in which tenants take turns, and so do the users of each.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use crate::Flow;

pub struct FairQueue<T> {
    tenants: Rotation<Rotation<VecDeque<T>>>,
    len: usize,
}

/// The members that have something waiting, in the order of their turns.
struct Rotation<M> {
    order: VecDeque<u64>,
    members: HashMap<u64, M>,
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, flow: Flow) -> bool {
        let users = self.tenants.members.get(&flow.tenant);
        users.is_some_and(|users| users.members.contains_key(&flow.user))
    }

    pub fn push(&mut self, flow: Flow, item: T) {
        self.tenants.join(flow.tenant).join(flow.user).push_back(item);
        self.len += 1;
    }

    /// The oldest item of the next flow that `may_go`.
    pub fn pop_if(&mut self, mut may_go: impl FnMut(Flow) -> bool) -> Option<(Flow, T)> {
        let popped = self.tenants.serve(|tenant, users| {
            let popped = users.serve(|user, items| {
                let flow = Flow { tenant, user };
                let item = if may_go(flow) { items.pop_front() } else { None };
                Some(((flow, item?), items.is_empty()))
            })?;
            Some((popped, users.order.is_empty()))
        })?;
        self.len -= 1;
        Some(popped)
    }
}

impl<M: Default> Rotation<M> {
    fn join(&mut self, key: u64) -> &mut M {
        match self.members.entry(key) {
            Entry::Occupied(member) => member.into_mut(),
            Entry::Vacant(place) => {
                self.order.push_back(key);
                place.insert(M::default())
            }
        }
    }

    /// Offers a turn to each member until one takes it. That one also says whether it is now empty.
    fn serve<T>(&mut self, mut offer: impl FnMut(u64, &mut M) -> Option<(T, bool)>) -> Option<T> {
        let (place, (taken, is_empty)) = (self.order.iter().enumerate())
            .find_map(|(place, key)| Some((place, offer(*key, self.members.get_mut(key)?)?)))?;
        let key = self.order.remove(place)?;
        if is_empty {
            self.members.remove(&key);
        } else {
            self.order.push_back(key);
        }
        Some(taken)
    }
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { tenants: Rotation::default(), len: 0 }
    }
}

impl<M> Default for Rotation<M> {
    fn default() -> Self {
        Self { order: VecDeque::new(), members: HashMap::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_take_turns_however_many_users_they_have() {
        let mut queue = FairQueue::default();
        for item in ["a1", "a1", "a1", "a2", "a3", "b1", "b1"] {
            queue.push(Flow::new(&item[..1], item), item);
        }
        assert!(queue.contains(Flow::new("a", "a2")) && !queue.contains(Flow::new("b", "a2")));
        let order = std::iter::from_fn(|| Some(queue.pop_if(|_| true)?.1)).collect::<Vec<_>>();
        assert_eq!(order, ["a1", "b1", "a2", "b1", "a3", "a1", "a1"]);
        assert!(queue.is_empty() && queue.tenants.members.is_empty());
    }
}
