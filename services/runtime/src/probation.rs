//! Telling a run that kills its owner from the runs that only happen to share that owner.
//!
//! The more owners have died with a run, the less company it gets on the next. By its last chance
//! it is the only suspect at work, so that another death is its own doing.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::machine::MAX_CRASHES;

/// How many suspects work at once, by the deaths that each has seen in a row.
const COMPANY: [Option<u32>; MAX_CRASHES] = [None, None, Some(PLACES), Some(16), Some(1)];
const PLACES: u32 = 256;

pub struct Probation(Semaphore);

impl Probation {
    pub fn new() -> Self {
        Self(Semaphore::new(PLACES as usize))
    }

    /// Waits until a run may work. A suspect keeps its place until it has got somewhere.
    pub async fn admit(&self, deaths: usize) -> Option<SemaphorePermit<'_>> {
        let company = (*COMPANY.get(deaths)?)?;
        self.0.acquire_many(PLACES / company).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_run_on_its_last_chance_works_beside_no_other_suspect_and_holds_up_nobody_else() {
        let probation = Probation::new();
        let admit = |deaths| probation.admit(deaths).now_or_never();
        let suspects = [admit(2).unwrap(), admit(3).unwrap()];
        assert!(admit(4).is_none());

        drop(suspects);
        let _alone = admit(4).unwrap();
        assert_eq!([1, 2, 3, 4].map(|deaths| admit(deaths).is_some()), [true, false, false, false]);
    }
}
