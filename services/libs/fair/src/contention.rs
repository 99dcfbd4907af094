//! Whether users are competing. One who has a service to themselves need not make way.

use std::time::{Duration, Instant};

use crate::Flow;

/// After this long without another user's work, a user counts as alone.
const ALONE_AFTER: Duration = Duration::from_secs(1);

/// Remembers whose work came last. A service's background work does not count.
#[derive(Default)]
pub struct Contention {
    last: Option<Flow>,
    changed_at: Option<Instant>,
}

impl Contention {
    pub fn note(&mut self, flow: Flow) {
        let is_users = ![Flow::default(), Flow::URGENT].contains(&flow);
        if is_users && self.last.replace(flow).is_some_and(|last| last != flow) {
            self.changed_at = Some(Instant::now());
        }
    }

    pub fn is_recent(&self) -> bool {
        self.changed_at.is_some_and(|at| at.elapsed() < ALONE_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_a_second_user_and_not_background_work() {
        let (mut contention, li) = (Contention::default(), Flow::new("a", "li"));
        for flow in [li, Flow::default(), li, Flow::URGENT, li] {
            contention.note(flow);
        }
        assert!(!contention.is_recent());
        contention.note(Flow::new("a", "wu"));
        assert!(contention.is_recent());
    }
}
