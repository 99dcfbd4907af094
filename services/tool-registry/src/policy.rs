//! Whether a valid call may run: roles, then rules, then the approval policy.

use std::sync::Arc;
use std::time::Duration;

use reins_condition::Condition;
use reins_proto::v1::{ApprovalPolicy, Caller, Invocation, ToolRule, ToolRuleAction};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

/// What a rule's condition can refer to.
pub const VARIABLES: [&str; 7] =
    ["args", "vars", "lookups", "caller", "agent", "tool", "untrusted"];

#[derive(Clone)]
pub struct Policy {
    pub roles: Vec<String>,
    pub rules: Arc<[(Condition, ToolRule)]>,
    pub approval: ApprovalPolicy,
    pub approver_role: String,
    pub approval_timeout: Duration,
    pub other_approver: bool,
}

/// What a policy looks at.
pub struct Facts<'a> {
    pub caller: &'a Caller,
    pub agent: &'a str,
    pub tool: &'a str,
    pub arguments: &'a Value,
    pub variables: &'a Value,
    pub lookups: &'a Value,
    pub untrusted: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Allow,
    Ask { reason: String, approver_role: String },
    Deny(String),
}

impl Policy {
    /// Whether the caller may use the tool at all, and so be offered it.
    pub fn admits(&self, caller: &Caller) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|role| caller.has_role(role))
    }

    /// The keys that the rules may look at.
    pub fn named_keys(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().flat_map(|(condition, _)| condition.keys()).map(String::as_str)
    }

    /// Whether a rule refers to a variable, such as `vars`.
    pub fn uses(&self, variable: &str) -> bool {
        self.rules.iter().any(|(condition, _)| uses(condition, variable))
    }

    /// Decides on a call by a caller whom the policy admits.
    pub fn decide(&self, facts: &Facts) -> Decision {
        let rule = match self.first_rule(facts) {
            Ok(rule) => rule,
            Err(reason) => return Decision::Deny(reason),
        };
        let ask = |reason: String, role: &str| {
            let approver_role = if role.is_empty() { &self.approver_role } else { role };
            Decision::Ask { reason, approver_role: approver_role.to_owned() }
        };
        let reason = |rule: &ToolRule| match rule.reason.as_str() {
            "" => format!("the rule `{}` applies", rule.when),
            reason => reason.to_owned(),
        };
        match (rule, self.approval) {
            (Some(rule), _) if rule.action() == ToolRuleAction::Deny => {
                Decision::Deny(reason(rule))
            }
            (Some(rule), _) if rule.action() == ToolRuleAction::Ask => {
                ask(reason(rule), &rule.approver_role)
            }
            // A rule that allows says who may call, not whether planted text prompted the call.
            (_, ApprovalPolicy::IfUntrusted) if facts.untrusted => {
                ask("the conversation has read untrusted content".into(), "")
            }
            (None, ApprovalPolicy::Always | ApprovalPolicy::Unspecified) => {
                match self.rules.iter().any(|(_, rule)| rule.action() == ToolRuleAction::Allow) {
                    true => ask("no rule allows this call without approval".into(), ""),
                    false => ask("this tool always needs approval".into(), ""),
                }
            }
            _ => Decision::Allow,
        }
    }

    fn first_rule(&self, facts: &Facts) -> Result<Option<&ToolRule>, String> {
        if self.rules.is_empty() {
            return Ok(None);
        }
        let Caller { tenant, user, roles, .. } = facts.caller;
        let caller = json!({"tenant": tenant, "user": user, "roles": roles});
        let (agent, tool) = (facts.agent.into(), facts.tool.into());
        let values = [
            facts.arguments,
            facts.variables,
            facts.lookups,
            &caller,
            &agent,
            &tool,
            &facts.untrusted.into(),
        ];
        let variables: Vec<_> = VARIABLES.into_iter().zip(values).collect();
        for (condition, rule) in self.rules.iter() {
            let failed = |error: String| {
                // An error may quote a value, and the model must not read those of lookups.
                let is_own_key = |key: &str| condition.keys().iter().any(|it| it == key);
                let may_quote = !uses(condition, "lookups")
                    || error.strip_prefix("No such key: ").is_some_and(is_own_key);
                let error =
                    if may_quote { &error } else { "a value is missing or has another type" };
                format!("the rule `{}` failed to evaluate: {error:.300}", rule.when)
            };
            if condition.evaluate(&variables).map_err(failed)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }
}

fn uses(condition: &Condition, variable: &str) -> bool {
    condition.variables().iter().any(|name| name == variable)
}

/// Whether a person approved this very call, with these arguments, for this version of the tool.
pub fn is_approved(call: &Invocation, tool_version: i64) -> bool {
    call.approval.as_ref().is_some_and(|approval| {
        approval.call_id == call.call_id
            && approval.tool_version == tool_version
            && approval.arguments_digest == digest(&SHA256, call.arguments.as_bytes()).as_ref()
    })
}

#[cfg(test)]
mod tests {
    use ApprovalPolicy::{Always, IfUntrusted, Never};
    use ToolRuleAction::{Allow, Ask, Deny};
    use reins_proto::v1::Approval;

    use super::*;

    fn policy(approval: ApprovalPolicy, rules: &[(&str, ToolRuleAction)]) -> Policy {
        let rule = |&(when, action): &(&str, ToolRuleAction)| {
            let rule = ToolRule { when: when.into(), action: action.into(), ..Default::default() };
            (Condition::compile(when).unwrap(), rule)
        };
        let rules = rules.iter().map(rule).collect();
        let (roles, approver_role, approval_timeout) = Default::default();
        Policy { roles, rules, approval, approver_role, approval_timeout, other_approver: false }
    }

    fn decide(policy: &Policy, role: &str, arguments: Value, untrusted: bool) -> ToolRuleAction {
        let caller = &Caller { roles: vec![role.into()], ..Default::default() };
        let facts = Facts {
            caller,
            agent: "a",
            tool: "t",
            arguments: &arguments,
            variables: &json!({}),
            lookups: &json!({}),
            untrusted,
        };
        match policy.decide(&facts) {
            Decision::Allow => Allow,
            Decision::Ask { .. } => Ask,
            Decision::Deny(_) => Deny,
        }
    }

    #[test]
    fn without_rules_the_approval_policy_decides() {
        for (approval, clean, tainted) in
            [(Always, Ask, Ask), (IfUntrusted, Allow, Ask), (Never, Allow, Allow)]
        {
            assert_eq!(decide(&policy(approval, &[]), "user", json!({}), false), clean);
            assert_eq!(decide(&policy(approval, &[]), "user", json!({}), true), tainted);
        }
    }

    #[test]
    fn the_first_rule_that_holds_decides() {
        let large = "args.amount > 1000 && !('finance' in caller.roles)";
        let refunds = policy(Always, &[(large, Deny), ("args.amount <= 50", Allow)]);
        assert_eq!(decide(&refunds, "user", json!({"amount": 1000.01}), false), Deny);
        assert_eq!(decide(&refunds, "finance", json!({"amount": 5000}), false), Ask);
        assert_eq!(decide(&refunds, "user", json!({"amount": 50}), false), Allow);
    }

    #[test]
    fn a_condition_that_fails_to_evaluate_denies() {
        for action in [Allow, Ask, Deny] {
            let refunds = policy(Never, &[("args.amount > 1000", action)]);
            assert_eq!(decide(&refunds, "user", json!({}), false), Deny);
            assert_eq!(decide(&refunds, "user", json!({"amount": "5000"}), false), Deny);
        }
    }

    #[test]
    fn an_error_quotes_no_value_of_a_lookup() {
        let (caller, empty, lookups) =
            (&Caller::default(), &json!({}), &json!({"order": {"plan": "private"}}));
        let facts = Facts {
            caller,
            agent: "a",
            tool: "t",
            arguments: empty,
            variables: empty,
            lookups,
            untrusted: false,
        };
        let denial = |when| format!("{:?}", policy(Never, &[(when, Allow)]).decide(&facts));
        for when in ["{'gold': 1}[lookups.order.plan] > 0", "lookups.order.plan - 1 > 0"] {
            assert!(denial(when).starts_with("Deny") && !denial(when).contains("private"));
        }
        assert!(denial("lookups.order.total > 0").contains("No such key: total"));
    }

    #[test]
    fn a_tool_that_a_rule_can_allow_is_not_said_to_always_need_approval() {
        let (caller, empty) = (&Caller::default(), &json!({}));
        let (arguments, variables, lookups) = (empty, empty, empty);
        let facts = Facts {
            caller,
            agent: "a",
            tool: "t",
            arguments,
            variables,
            lookups,
            untrusted: false,
        };
        let decided = |action| format!("{:?}", policy(Always, &[("false", action)]).decide(&facts));
        assert!(decided(Allow).contains("no rule allows this call"));
        assert!(decided(Deny).contains("always needs approval"));
    }

    #[test]
    fn a_rule_that_allows_does_not_waive_if_untrusted() {
        assert_eq!(decide(&policy(IfUntrusted, &[("true", Allow)]), "user", json!({}), true), Ask);
    }

    #[test]
    fn an_approval_covers_one_call_one_version_and_those_exact_arguments() {
        let arguments_digest = digest(&SHA256, br#"{"n":1}"#).as_ref().to_vec();
        let approval = Some(Approval {
            call_id: "c1".into(),
            tool_version: 3,
            arguments_digest,
            ..Default::default()
        });
        let call = |id: &str, arguments: &str| Invocation {
            call_id: id.into(),
            arguments: arguments.into(),
            approval: approval.clone(),
            ..Default::default()
        };
        assert!(is_approved(&call("c1", r#"{"n":1}"#), 3));
        assert!(!is_approved(&call("c2", r#"{"n":1}"#), 3));
        assert!(!is_approved(&call("c1", r#"{"n":2}"#), 3));
        assert!(!is_approved(&call("c1", r#"{"n":1}"#), 4));
    }
}
