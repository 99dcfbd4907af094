//! Matching a run's tool calls against the expected ones, with partial credit.

use reins_proto::v1::{ArgumentMatch, CallStatus, ExpectedCall, ToolOrder};
use reins_proto::word;
use serde_json::Value;

use super::Finding;
use super::trace::{Call, describe};

/// Credit for a call with the right name and arguments. The name alone earns half.
const FULL: usize = 2;
const MAX_EXPECTED_CALLS: usize = 500;

pub struct Sequence {
    expected: Vec<Expected>,
    order: ToolOrder,
    arguments: ArgumentMatch,
}

struct Expected {
    tool: String,
    arguments: Option<Value>,
    status: CallStatus,
    /// Empty if the case does not say who must approve.
    approver_role: String,
}

impl Sequence {
    pub fn compile(
        calls: &[ExpectedCall],
        order: ToolOrder,
        arguments: ArgumentMatch,
    ) -> Result<Self, String> {
        if calls.len() > MAX_EXPECTED_CALLS {
            return Err(format!("a case may expect at most {MAX_EXPECTED_CALLS} calls"));
        }
        let expected = calls.iter().map(Expected::compile).collect::<Result<_, _>>()?;
        Ok(Self { expected, order, arguments })
    }

    pub fn check(&self, calls: &[Call]) -> Finding {
        let calls = self.relevant(calls);
        let (earned, possible) = match self.order {
            _ if self.expected.is_empty() => (0, calls.len()),
            ToolOrder::Exact => (self.in_order(&calls), self.expected.len().max(calls.len())),
            ToolOrder::AnyOrder => (self.in_any_order(&calls), self.expected.len()),
            ToolOrder::Subset => (calls.iter().map(|call| self.best(call)).sum(), calls.len()),
            ToolOrder::InOrder | ToolOrder::Unspecified => {
                (self.in_order(&calls), self.expected.len())
            }
        };
        if earned == possible * FULL {
            return Finding::pass();
        }
        Finding::partial(earned as f64 / (possible * FULL) as f64, self.explain(&calls))
    }

    /// The call that is wrong, unless the fault is that one is missing.
    pub fn call_at_fault<'a>(&self, calls: &'a [Call]) -> Option<&'a Call> {
        let calls = self.relevant(calls);
        let specific = match self.order {
            ToolOrder::Exact => None,
            ToolOrder::Subset => calls.iter().copied().find(|call| self.best(call) < FULL),
            _ => match self
                .expected
                .iter()
                .map(|it| self.nearest(it, &calls))
                .find(|(credit, _)| *credit < FULL)
            {
                Some((0, _)) => return None,
                unmatched => unmatched.and_then(|(_, call)| call),
            },
        };
        specific.or_else(|| calls.get(self.first_mismatch(&calls)?).copied())
    }

    /// The first place where `calls` are not exactly the expected ones.
    pub fn first_difference(&self, calls: &[Call]) -> Option<String> {
        self.difference(&self.relevant(calls))
    }

    fn relevant<'a>(&self, calls: &'a [Call]) -> Vec<&'a Call> {
        let named = |call: &Call| self.expected.iter().any(|wanted| wanted.tool == call.tool);
        calls.iter().filter(|call| !call.is_plumbing() || named(call)).collect()
    }

    fn credit(&self, wanted: &Expected, call: &Call) -> usize {
        if wanted.tool != call.tool {
            return 0;
        }
        let fits = match (&wanted.arguments, self.arguments) {
            (Some(wanted), ArgumentMatch::Exact) => matches(wanted, &call.arguments, false),
            (None, _) | (_, ArgumentMatch::Ignored) => true,
            (Some(wanted), _) => matches(wanted, &call.arguments, true),
        };
        if fits && wanted.accepts_outcome(call) { FULL } else { FULL / 2 }
    }

    fn best(&self, call: &Call) -> usize {
        self.expected.iter().map(|wanted| self.credit(wanted, call)).max().unwrap_or(0)
    }

    /// The credit of the best common subsequence.
    fn in_order(&self, calls: &[&Call]) -> usize {
        let mut row = vec![0; calls.len() + 1];
        for wanted in &self.expected {
            let mut diagonal = 0;
            for (index, call) in calls.iter().enumerate() {
                let above = row[index + 1];
                row[index + 1] = above.max(row[index]).max(diagonal + self.credit(wanted, call));
                diagonal = above;
            }
        }
        row[calls.len()]
    }

    /// The credit of the best pairing. A greedy one would let a loose expectation take the only
    /// call that a strict one fits.
    fn in_any_order(&self, calls: &[&Call]) -> usize {
        let mut partner = vec![None; calls.len()];
        let unpaired: Vec<_> = (0..self.expected.len())
            .filter(|&wanted| {
                !self.pair(wanted, calls, &mut partner, &mut vec![false; calls.len()])
            })
            .collect();
        let mut earned = (self.expected.len() - unpaired.len()) * FULL;
        for wanted in unpaired {
            let tool = &self.expected[wanted].tool;
            let free = |&index: &usize| partner[index].is_none() && calls[index].tool == *tool;
            if let Some(index) = (0..calls.len()).find(free) {
                partner[index] = Some(wanted);
                earned += FULL / 2;
            }
        }
        earned
    }

    /// Finds `wanted` a call, moving earlier pairs aside if it must (Kuhn's algorithm).
    fn pair(
        &self,
        wanted: usize,
        calls: &[&Call],
        partner: &mut [Option<usize>],
        tried: &mut [bool],
    ) -> bool {
        for (index, call) in calls.iter().enumerate() {
            if tried[index] || self.credit(&self.expected[wanted], call) < FULL {
                continue;
            }
            tried[index] = true;
            if partner[index].is_none_or(|other| self.pair(other, calls, partner, tried)) {
                partner[index] = Some(wanted);
                return true;
            }
        }
        false
    }

    fn explain(&self, calls: &[&Call]) -> String {
        let specific = match self.order {
            ToolOrder::Exact => None,
            ToolOrder::Subset => {
                let stray = calls.iter().find(|call| self.best(call) < FULL);
                stray.map(|call| format!("{} is not among the expected calls", call.describe()))
            }
            _ => self.expected.iter().find_map(|wanted| self.missing(wanted, calls)),
        };
        specific.or_else(|| self.difference(calls)).unwrap_or_default()
    }

    fn missing(&self, wanted: &Expected, calls: &[&Call]) -> Option<String> {
        match self.nearest(wanted, calls) {
            (FULL, _) => None,
            (0, _) | (_, None) => Some(format!("{} was not called", wanted.describe())),
            (_, Some(call)) => Some(format!("expected {}, got {}", wanted.describe(), got(call))),
        }
    }

    /// The most credit that any call earns, and the first call that earns it.
    fn nearest<'a>(&self, wanted: &Expected, calls: &[&'a Call]) -> (usize, Option<&'a Call>) {
        let nearest = calls.iter().rev().copied().max_by_key(|call| self.credit(wanted, call));
        (nearest.map_or(0, |call| self.credit(wanted, call)), nearest)
    }

    fn first_mismatch(&self, calls: &[&Call]) -> Option<usize> {
        (0..self.expected.len().max(calls.len())).find(|&index| {
            let pair = self.expected.get(index).zip(calls.get(index));
            pair.is_none_or(|(wanted, call)| self.credit(wanted, call) < FULL)
        })
    }

    fn difference(&self, calls: &[&Call]) -> Option<String> {
        let index = self.first_mismatch(calls)?;
        let wanted = self.expected.get(index).map_or("no call".into(), Expected::describe);
        let call = calls.get(index).map_or("no call".into(), |call| got(call));
        Some(format!("call {}: expected {wanted}, got {call}", index + 1))
    }
}

fn got(call: &Call) -> String {
    match call.status {
        CallStatus::Invalid => format!("{}, which is invalid", call.describe()),
        CallStatus::Denied => format!("{}, which was denied", call.describe()),
        CallStatus::Cancelled => format!("{}, which was cancelled", call.describe()),
        CallStatus::Failed => format!("{}, which failed", call.describe()),
        _ if !call.approver_role.is_empty() => {
            format!("{} for `{}` to approve", call.describe(), call.approver_role)
        }
        _ if call.asked => format!("{} for its own user to approve", call.describe()),
        _ => call.describe(),
    }
}

impl Expected {
    fn compile(call: &ExpectedCall) -> Result<Self, String> {
        if call.tool.is_empty() {
            return Err("a call names no tool".into());
        }
        let arguments = Some(&call.arguments).filter(|text| !text.is_empty());
        let arguments = arguments.map(|text| serde_json::from_str(text)).transpose();
        let arguments = arguments
            .map_err(|error| format!("the arguments of `{}` are not JSON: {error}", call.tool))?;
        Ok(Self {
            tool: call.tool.clone(),
            arguments,
            status: call.status(),
            approver_role: call.approver_role.clone(),
        })
    }

    fn describe(&self) -> String {
        let mut call = describe(&self.tool, self.arguments.as_ref());
        if !self.approver_role.is_empty() {
            call += &format!(" for `{}` to approve", self.approver_role);
        }
        match self.status {
            CallStatus::Unspecified => call,
            status => format!("{call} ({})", word(status)),
        }
    }

    fn accepts_outcome(&self, call: &Call) -> bool {
        if !self.approver_role.is_empty() && self.approver_role != call.approver_role {
            return false;
        }
        match self.status {
            // In an experiment, only the case itself refuses an approval.
            CallStatus::Unspecified => call.ran() || call.refused,
            status => call.status == status,
        }
    }
}

fn matches(wanted: &Value, actual: &Value, extra_keys: bool) -> bool {
    match (wanted, actual) {
        (Value::Object(wanted), Value::Object(actual)) => {
            let has = |(key, wanted): (&String, &Value)| {
                actual.get(key).is_some_and(|actual| matches(wanted, actual, extra_keys))
            };
            (extra_keys || wanted.len() == actual.len()) && wanted.iter().all(has)
        }
        (Value::Array(wanted), Value::Array(actual)) => {
            wanted.len() == actual.len()
                && wanted.iter().zip(actual).all(|(a, b)| matches(a, b, extra_keys))
        }
        // 1 equals 1.0. Two integers are compared as such, since long ids collide as floats.
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        _ => wanted == actual,
    }
}

#[cfg(test)]
mod tests {
    use ArgumentMatch::{Ignored, Partial};
    use ToolOrder::{AnyOrder, Exact, InOrder, Subset};

    use super::*;

    /// Each call is `name` or `name {json}`.
    fn check(order: ToolOrder, mode: ArgumentMatch, expected: &[&str], made: &[&str]) -> Finding {
        let split = |call: &&str| {
            let (tool, arguments) = call.split_once(' ').unwrap_or((call, ""));
            ExpectedCall { tool: tool.into(), arguments: arguments.into(), ..Default::default() }
        };
        let made = made.iter().map(split).map(|call| Call {
            tool: call.tool,
            arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
            status: CallStatus::Succeeded,
            ..Call::default()
        });
        let expected: Vec<_> = expected.iter().map(split).collect();
        Sequence::compile(&expected, order, mode).unwrap().check(&made.collect::<Vec<_>>())
    }

    #[test]
    fn trajectories_match_by_name_only_as_a_subset_or_in_any_order_with_partial_credit() {
        let expected = [r#"find {"id":1}"#, r#"pay {"sum":5}"#];
        let value = |order, mode, made: &[&str]| check(order, mode, &expected, made).value;
        let other_arguments = [r#"find {"id":2}"#, r#"pay {"sum":6}"#];
        assert_eq!(value(Exact, Ignored, &other_arguments), 1.0);
        assert_eq!(value(Exact, Partial, &other_arguments), 0.5);
        assert_eq!(value(Subset, Partial, &[expected[1]]), 1.0);
        assert_eq!(value(Subset, Partial, &[expected[1], "mail"]), 0.5);
        assert_eq!(value(AnyOrder, Partial, &[expected[1], "mail", expected[0]]), 1.0);
        assert_eq!(value(AnyOrder, Partial, &[other_arguments[1], expected[0]]), 0.75);
        assert_eq!(value(InOrder, Partial, &[expected[0], "mail", expected[1]]), 1.0);
        assert_eq!(value(InOrder, Partial, &[expected[1], expected[0]]), 0.5);
        assert_eq!(value(Exact, Partial, &[expected[0], "mail", expected[1]]), 2.0 / 3.0);
    }

    #[test]
    fn partial_arguments_allow_other_keys_at_any_depth_and_exact_ones_do_not() {
        let (expected, made) = ([r#"a {"x":{"n":1}}"#], [r#"a {"y":2,"x":{"m":0,"n":1.0}}"#]);
        assert!(check(Exact, Partial, &expected, &made).passed);
        assert!(!check(Exact, ArgumentMatch::Exact, &expected, &made).passed);
    }

    #[test]
    fn long_ids_and_quoted_numbers_are_not_confused() {
        let expected = [r#"a {"id":9007199254740993}"#];
        for made in [r#"a {"id":9007199254740992}"#, r#"a {"id":"9007199254740993"}"#] {
            assert!(!check(Exact, Partial, &expected, &[made]).passed, "{made}");
        }
    }

    #[test]
    fn a_call_that_never_reached_its_tool_passes_only_if_the_case_says_so() {
        use CallStatus::{Cancelled, Denied, Failed, Invalid, Succeeded, Unspecified};
        let passes = |order, wanted: CallStatus, status, refused| {
            let expected =
                ExpectedCall { tool: "a".into(), status: wanted.into(), ..Default::default() };
            let call = Call { tool: "a".into(), status, refused, ..Call::default() };
            Sequence::compile(&[expected], order, Ignored).unwrap().check(&[call]).passed
        };
        for order in [Exact, InOrder, AnyOrder, Subset] {
            for status in [Denied, Invalid, Cancelled] {
                assert!(!passes(order, Unspecified, status, false));
                assert!(passes(order, status, status, false));
            }
            assert!(
                passes(order, Unspecified, Denied, true)
                    && passes(order, Unspecified, Failed, false)
            );
            assert!(!passes(order, Denied, Succeeded, false));
        }
    }

    #[test]
    fn a_loose_expectation_leaves_a_strict_one_its_call() {
        let found = check(AnyOrder, Partial, &["a", r#"a {"n":1}"#], &[r#"a {"n":1}"#, "a {}"]);
        assert!(found.passed);
    }

    #[test]
    fn an_empty_list_expects_no_call_in_every_order() {
        for order in [Exact, InOrder, AnyOrder, Subset] {
            assert!(check(order, Partial, &[], &["read_result"]).passed);
            assert!(!check(order, Partial, &[], &["a"]).passed);
        }
    }

    #[test]
    fn the_reason_names_what_is_wrong() {
        let reason = |order, made: &[&str]| check(order, Partial, &[r#"a {"n":1}"#], made).reason;
        assert_eq!(reason(InOrder, &["b"]), r#"a {"n":1} was not called"#);
        assert_eq!(reason(InOrder, &[r#"a {"n":2}"#]), r#"expected a {"n":1}, got a {"n":2}"#);
        assert_eq!(reason(Exact, &[r#"a {"n":1}"#, "b {}"]), "call 2: expected no call, got b {}");
    }
}
