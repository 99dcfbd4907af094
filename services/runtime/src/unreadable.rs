//! The runs that a newer version has written to, which this replica leaves to others.

use std::time::Duration;

use moka::sync::Cache;
use tonic::Status;

/// Such a run is tried again after this long, and then logs its error again.
const SKIPPED_FOR: Duration = Duration::from_secs(600);

pub struct UnreadableRuns(Cache<String, ()>);

impl UnreadableRuns {
    pub fn new() -> Self {
        Self(Cache::builder().time_to_live(SKIPPED_FOR).build())
    }

    /// Remembers a top-level run if `failure` says that it cannot be read here, and returns whether
    /// it does.
    pub fn note(&self, root_id: &str, failure: &Status) -> bool {
        let is_newer = reins_store::Error::is_newer(failure);
        if is_newer {
            self.0.insert(root_id.to_owned(), ());
        }
        is_newer
    }

    pub fn contains(&self, root_id: &str) -> bool {
        self.0.contains_key(root_id)
    }
}
