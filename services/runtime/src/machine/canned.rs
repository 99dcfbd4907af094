//! Which of an experiment's canned results a call gets.
//!
//! Results that match are used in order, and the last one repeats. The choice depends only on the
//! earlier calls, so it is the same after a crash.

use std::collections::HashMap;

use reins_proto::v1::{CannedResult, ToolResult};
use serde_json::Value;

use super::route::{never_ran, result};
use crate::state::Call;

#[derive(Default)]
pub struct Canned {
    /// The positions of the results for a tool and its parsed arguments.
    exact: HashMap<(String, Option<Value>), Vec<usize>>,
    /// Those of the results for any call to a tool.
    any: HashMap<String, Vec<usize>>,
    /// Which results the first `counted` calls, all finished, have used.
    used: Vec<bool>,
    counted: usize,
}

impl Canned {
    pub fn new(results: &[CannedResult]) -> Self {
        let mut canned = Self { used: vec![false; results.len()], ..Self::default() };
        for (position, CannedResult { tool, arguments, .. }) in results.iter().enumerate() {
            match arguments.as_str() {
                "" => canned.any.entry(tool.clone()).or_default().push(position),
                _ => canned.exact.entry(key(tool, arguments)).or_default().push(position),
            }
        }
        canned
    }

    /// Takes in the calls that have finished, so that they need not be looked at again.
    pub fn follow(&mut self, calls: &[Call]) {
        let mut used = std::mem::take(&mut self.used);
        for call in calls[self.counted..].iter().take_while(|call| call.result().is_some()) {
            self.take(call, &mut used);
            self.counted += 1;
        }
        self.used = used;
    }

    /// The result for the last of `calls`.
    pub fn choose(&self, results: &[CannedResult], calls: &[Call]) -> Option<ToolResult> {
        let mut used = self.used.clone();
        let chosen = calls[self.counted..].iter().fold(None, |_, call| self.take(call, &mut used));
        chosen.map(|position| result(!results[position].is_error, &results[position].output))
    }

    fn take(&self, call: &Call, used: &mut [bool]) -> Option<usize> {
        if used.is_empty() || call.result().is_some_and(|result| never_ran(result.status)) {
            return None;
        }
        let lists = [self.exact.get(&key(&call.tool, &call.arguments)), self.any.get(&call.tool)];
        let lists = || lists.into_iter().flatten();
        // Each list is used from its start, so its used part is a prefix.
        let unused =
            lists().filter_map(|list| list.get(list.partition_point(|at| used[*at]))).min();
        let position = *unused.or_else(|| lists().filter_map(|list| list.last()).max())?;
        used[position] = true;
        Some(position)
    }
}

fn key(tool: &str, arguments: &str) -> (String, Option<Value>) {
    (tool.to_owned(), serde_json::from_str(arguments).ok())
}
