//! Limits how many runs that may have crashed a replica can work at once, so that the guilty one is
//! found.
//!
//! A run that kills its replica takes all others there with it. So the more crashes a run has seen
//! in a row, the fewer such runs work beside it. On its last chance it works alone, and another
//! crash is then its own doing.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::state::MAX_CRASHES;

/// How many runs may work at once, by the crashes that each has seen in a row.
const CONCURRENCY: [Option<u32>; MAX_CRASHES] = [None, None, Some(PERMITS), Some(16), Some(1)];
const PERMITS: u32 = 256;

pub struct CrashLoopLimiter(Semaphore);

impl CrashLoopLimiter {
    pub fn new() -> Self {
        Self(Semaphore::new(PERMITS as usize))
    }

    /// Waits until a run may work. The run keeps the permit until it has made progress.
    pub async fn admit(&self, deaths: usize) -> Option<SemaphorePermit<'_>> {
        let concurrency = (*CONCURRENCY.get(deaths)?)?;
        self.0.acquire_many(PERMITS / concurrency).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_run_on_its_last_chance_works_beside_no_other_suspect_and_holds_up_nobody_else() {
        let limiter = CrashLoopLimiter::new();
        let admit = |deaths| limiter.admit(deaths).now_or_never();
        let suspects = [admit(2).unwrap(), admit(3).unwrap()];
        assert!(admit(4).is_none());

        drop(suspects);
        let _alone = admit(4).unwrap();
        assert_eq!([1, 2, 3, 4].map(|deaths| admit(deaths).is_some()), [true, false, false, false]);
    }
}
