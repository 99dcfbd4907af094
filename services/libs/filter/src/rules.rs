//! Compiles a tenant's policies, and chooses the rules for a stage and an agent.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use prost::Message;
use reins_proto::v1::{Detector, FilterAction, FilterRule, FilterRules, FilterStage, Policy};

use crate::classifier::Classifier;
use crate::detectors::BUILTINS;
use crate::filter::{Filter, Rule, ScanLock, Test};
use crate::matcher::{Matcher, Screen};

/// The most rules in all the policies of a tenant.
pub const MAX_RULES: usize = 200;
const MAX_PATTERN_BYTES: usize = 4096;
const STAGES: [FilterStage; 3] = [FilterStage::Input, FilterStage::Output, FilterStage::ToolResult];

/// The name under which `Caller.filter_version` knows these rules. Empty for the defaults.
pub fn version(rules: &FilterRules) -> String {
    if rules.policies.is_empty() {
        return String::new();
    }
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, &rules.encode_to_vec()).as_ref()[..16])
}

/// Whether `name` is that of a default rule.
pub fn is_built_in(name: &str) -> bool {
    BUILTINS.iter().any(|builtin| builtin.name == name)
}

/// Why a policy cannot be compiled.
#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct InvalidRule {
    /// The policy's position in [`FilterRules::policies`].
    pub policy: usize,
    /// The path within the policy, such as `rules[1].pattern`.
    pub field: String,
    /// The cause and the remedy.
    pub problem: String,
}

/// A tenant's compiled policies. Cheap to clone.
#[derive(Clone)]
pub struct Rules(Arc<Selections>);

struct Selections {
    tenant: [Filter; 3],
    by_agent: HashMap<String, [Filter; 3]>,
    any_agent: [Filter; 3],
}

/// A rule as one policy, or the defaults, declared it.
struct Declared<'a> {
    policy: Option<&'a Policy>,
    stages: &'a [i32],
    rule: Rule,
}

impl Rules {
    /// The rules of a tenant that has no policy.
    pub fn defaults() -> Self {
        static DEFAULTS: LazyLock<Rules> = LazyLock::new(|| Rules::select_all(&[], &built_in()));
        DEFAULTS.clone()
    }

    /// Compiles `rules` on top of the defaults. The long scans of one result take turns, so give
    /// each tenant its own.
    pub fn compile(rules: &FilterRules) -> Result<Self, InvalidRule> {
        let mut declared = built_in();
        for (index, policy) in rules.policies.iter().enumerate() {
            for (position, spec) in policy.rules.iter().enumerate() {
                let rule = if declared.len() - BUILTINS.len() < MAX_RULES {
                    compile_rule(spec)
                } else {
                    Err(("", format!("a tenant has at most {MAX_RULES} rules; join some with `|`")))
                };
                let rule = rule.map_err(|(field, problem)| InvalidRule {
                    policy: index,
                    field: format!("rules[{position}]{field}"),
                    problem,
                })?;
                declared.push(Declared { policy: Some(policy), stages: &spec.stages, rule });
            }
        }
        Ok(Self::select_all(&rules.policies, &declared))
    }

    /// The filter for a stage. `None` is for text that could come from any agent, such as a
    /// memory, and gives every rule that applies to some agent. An empty name is no agent at all.
    pub fn select(&self, stage: FilterStage, agent: Option<&str>) -> &Filter {
        let filters = match agent {
            Some(agent) => self.0.by_agent.get(agent).unwrap_or(&self.0.tenant),
            None => &self.0.any_agent,
        };
        &filters[STAGES.iter().position(|known| *known == stage).unwrap_or_default()]
    }

    /// Whether it matters to [`select`](Self::select) which agent it is given.
    pub fn vary_by_agent(&self) -> bool {
        !self.0.by_agent.is_empty()
    }

    fn select_all(policies: &[Policy], declared: &[Declared]) -> Self {
        let matchers: Vec<_> = declared.iter().filter_map(|each| each.rule.matcher()).collect();
        let build = || Arc::new(Screen::new(matchers.iter().map(Arc::as_ref)));
        // A screen is large, and most tenants have no pattern beside the defaults.
        static BUILT_IN: OnceLock<Arc<Screen>> = OnceLock::new();
        let is_default = matchers.len() == BUILTINS.len();
        let screen = if is_default { BUILT_IN.get_or_init(build).clone() } else { build() };
        let scan_lock = ScanLock::default();
        let filters = |agents: &[&str]| {
            STAGES.map(|stage| {
                let applies = |each: &&Declared| {
                    agents.iter().any(|agent| each.applies(stage, agent, policies, declared))
                };
                let rules = declared.iter().filter(applies).map(|each| each.rule.clone());
                Filter::new(stage, rules.collect(), &matchers, screen.clone(), scan_lock.clone())
            })
        };
        let named = policies.iter().flat_map(|policy| &policy.agents).map(String::as_str);
        let every: Vec<_> = named.clone().chain([""]).collect();
        Self(Arc::new(Selections {
            tenant: filters(&[""]),
            by_agent: named.map(|agent| (agent.to_owned(), filters(&[agent]))).collect(),
            any_agent: filters(&every),
        }))
    }
}

impl Declared<'_> {
    /// Whether the rule covers the stage and the agent, and nothing closer to the agent replaces
    /// or disables it.
    fn applies(&self, stage: FilterStage, agent: &str, policies: &[Policy], all: &[Self]) -> bool {
        let Some(own) = self.rank(stage, agent) else { return false };
        let name = &*self.rule.name;
        let replaces =
            |other: &Self| &*other.rule.name == name && other.rank(stage, agent) > Some(own);
        let disables = |policy: &Policy| {
            policy.disable.iter().any(|off| off == name) && closeness(policy, agent) > Some(own)
        };
        !all.iter().any(replaces) && !policies.iter().any(disables)
    }

    fn rank(&self, stage: FilterStage, agent: &str) -> Option<Closeness> {
        if !self.stages.is_empty() && !self.stages.contains(&stage.into()) {
            return None;
        }
        self.policy.map_or(Some(Closeness::Default), |policy| closeness(policy, agent))
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Closeness {
    Default,
    Tenant,
    Agent,
}

fn closeness(policy: &Policy, agent: &str) -> Option<Closeness> {
    match policy.agents.as_slice() {
        [] => Some(Closeness::Tenant),
        agents => agents.iter().any(|named| named == agent).then_some(Closeness::Agent),
    }
}

fn built_in() -> Vec<Declared<'static>> {
    let rules = BUILTINS.iter().map(|builtin| Rule {
        name: builtin.name.into(),
        action: builtin.default,
        test: Test::Pattern(builtin.matcher.clone()),
    });
    rules.map(|rule| Declared { policy: None, stages: &[], rule }).collect()
}

/// An error is the field within the rule, and the problem.
fn compile_rule(spec: &FilterRule) -> Result<Rule, (&'static str, String)> {
    let builtin = BUILTINS.iter().find(|builtin| builtin.detector == spec.detector());
    let test = match (builtin, spec.pattern.as_str(), &spec.classifier) {
        (Some(builtin), "", None) => Test::Pattern(builtin.matcher.clone()),
        (None, "", Some(classifier)) => Test::Classifier(Arc::new(
            Classifier::new(classifier).map_err(|problem| (".classifier", problem))?,
        )),
        (None, pattern, None) if pattern.len() > MAX_PATTERN_BYTES => {
            return Err((".pattern", format!("it is over {MAX_PATTERN_BYTES} bytes; split it")));
        }
        (None, pattern, None) if !pattern.is_empty() => Test::Pattern(Arc::new(
            Matcher::custom(pattern).map_err(|problem| (".pattern", problem))?,
        )),
        _ => return Err(("", "set exactly one of `detector`, `pattern` and `classifier`".into())),
    };
    if spec.action() == FilterAction::Unspecified {
        return Err((".action", "say what to do with a match: flag, redact or block".into()));
    }
    if spec.stages.iter().any(|stage| !STAGES.iter().any(|known| i32::from(*known) == *stage)) {
        return Err((".stages", "the stages are input, output and tool-result".into()));
    }
    let name = builtin.map_or(spec.name.as_str(), |builtin| builtin.name);
    if !spec.name.is_empty() && spec.name != name {
        return Err((".name", format!("this detector's rule is named `{name}`; leave `name` out")));
    }
    let plain = |character: char| character.is_alphanumeric() || "_-".contains(character);
    if name.is_empty() || name.len() > 64 || !name.chars().all(plain) {
        return Err((
            ".name",
            "name the rule, in up to 64 bytes of letters, digits, `_` and `-`".into(),
        ));
    }
    if spec.detector() == Detector::Unspecified && is_built_in(name) {
        return Err((".name", format!("`{name}` is a built-in detector; choose another name")));
    }
    Ok(Rule { name: name.into(), action: spec.action(), test })
}
