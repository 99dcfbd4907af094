//! Which of a trial's runs a person should look at.

use crate::v1::Trial;

impl Trial {
    /// The run of the turn at fault, or else the last one.
    pub fn run_to_see(&self) -> Option<&str> {
        let at_fault = Some(&self.fault_run_id).filter(|id| !id.is_empty());
        at_fault.or(self.run_ids.last()).map(String::as_str)
    }
}
