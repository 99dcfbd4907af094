//! Checks a resource when it is applied or loaded, and compiles it to a [`Definition`].

use std::sync::Arc;

use reins_address::{AddressRules, Consent};
use reins_catalog::{Compiler, Entry, Report, Snapshot, destination, placeholders};
use reins_models::Model;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{self, Budget, ModelApi, Resource, ResourceKind};
use reins_store::Batch;

use super::{Definition, agent, model};
use crate::agent::Agent;

pub struct Checker {
    pub addresses: Arc<AddressRules>,
}

impl Compiler for Checker {
    type Output = Definition;

    const KINDS: &[ResourceKind] =
        &[ResourceKind::Model, ResourceKind::Agent, ResourceKind::Budget];

    fn compile(&self, resource: &Resource, report: &mut Report) -> Option<Definition> {
        match resource.spec.as_ref()? {
            Spec::Model(spec) => match Model::new(&resource.name, spec) {
                Ok(model) => {
                    if let Some((secret, url)) = model.secret() {
                        report.needs_secret("secret", secret, &destination(url));
                    }
                    if spec.prices.is_some_and(|it| (it.input == 0.0) != (it.output == 0.0)) {
                        report.warn(
                            "`prices` has only one of `input` and `output`, so the other is free",
                        );
                    }
                    let consent = Consent::of(resource.applied_by_operator);
                    if let Some(Err(why)) =
                        model.url().map(|url| self.addresses.check_url(url, consent))
                    {
                        report.unsupported("base_url", why);
                    }
                    check_model(spec, report);
                    Some(Definition::Model(Arc::new(model.with_consent(consent))))
                }
                Err(faults) => {
                    faults.into_iter().for_each(|fault| report.invalid(fault.field, fault.problem));
                    None
                }
            },
            Spec::Agent(spec) => {
                let agent = Agent::new(spec.clone(), report);
                references(&agent, report);
                Some(Definition::Agent(Arc::new(agent)))
            }
            Spec::Budget(budget) => {
                check_budget(budget, report);
                Some(Definition::Budget(*budget))
            }
            _ => None,
        }
    }

    fn on_delete(&self, tenant: &str, kind: ResourceKind, name: &str, batch: &mut Batch) {
        if kind == ResourceKind::Agent {
            crate::releases::end_rollout(batch, tenant, name);
        }
    }

    fn review(&self, entry: &Entry<Definition>, all: &Snapshot<Definition>, report: &mut Report) {
        let unpriced = |name: &&str| model(all, name).is_ok_and(|model| !model.has_prices());
        match &entry.compiled {
            Definition::Agent(reviewed) => {
                let models = reviewed.models().map(String::as_str);
                for name in models.filter(|name| reviewed.limits.cost.is_some() && unpriced(name)) {
                    let problem = format!("needs `prices` on the Model `{name}`");
                    report.invalid("limits.max_cost", problem);
                }
                for name in &reviewed.spec.handoffs {
                    if name == entry.name() {
                        report.invalid("handoffs", "must not name the agent itself");
                    } else if agent(all, name).is_ok_and(|(other, _)| other.plan.is_some()) {
                        report.invalid(
                            "handoffs",
                            format!("`{name}` has a plan, and no model to go on with"),
                        );
                    }
                }
                let planner =
                    reviewed.plan.as_ref().and_then(|plan| agent(all, &plan.planner).ok());
                if planner.is_some_and(|(planner, _)| planner.plan.is_some()) {
                    report
                        .invalid("plan.planner", "must be an agent with a model, not with a plan");
                }
            }
            Definition::Budget(budget @ Budget { max_cost_per_day: Some(_), .. }) => {
                let effect = match budget.per() {
                    v1::BudgetScope::User => "runs on it fail",
                    _ => "it counts as free",
                };
                let models = all.of_kind(ResourceKind::Model).iter().map(|model| model.name());
                for name in models.filter(unpriced) {
                    report.warn(format!("the Model `{name}` has no `prices`, so {effect}"));
                }
            }
            _ => {}
        }
    }
}

fn references(agent: &Agent, report: &mut Report) {
    let mut refer = |field: &str, kind, names: &[String]| {
        for name in names.iter().filter(|name| !name.is_empty()) {
            report.refers_to(field, kind, name);
        }
    };
    refer("model", ResourceKind::Model, std::slice::from_ref(&agent.spec.model));
    refer("fallback_models", ResourceKind::Model, &agent.spec.fallback_models);
    refer("handoffs", ResourceKind::Agent, &agent.spec.handoffs);
    if let Some(plan) = &agent.plan {
        refer("plan.planner", ResourceKind::Agent, std::slice::from_ref(&plan.planner));
        refer("plan.executors", ResourceKind::Agent, &plan.executors);
        refer("plan.aggregator", ResourceKind::Agent, std::slice::from_ref(&plan.aggregator));
    }
}

/// Refuses the settings that a model would ignore, or send as they are written.
fn check_model(spec: &v1::Model, report: &mut Report) {
    let headers = spec.headers.iter().map(|(name, value)| (format!("headers.{name}"), value));
    let others = [("base_url", &spec.base_url), ("model", &spec.model)];
    for (field, text) in headers.chain(others.map(|(field, text)| (field.to_owned(), text))) {
        if let Some(found) = placeholders(text).next() {
            let problem =
                format!("`{found:.80}` would be sent as it is written; name a key in `secret`");
            report.unsupported(field, problem);
        }
    }
    if let Some(found) = placeholders(&spec.body).find(|found| found.starts_with('$')) {
        report.unsupported("body", format!("`{found:.80}` would be sent as it is written"));
    }
    if !spec.key_header.is_empty() && spec.secret.is_empty() {
        report.unsupported("key_header", "has no effect without `secret`");
    }
    let for_servers = [
        ("base_url", !spec.base_url.is_empty()),
        ("model", !spec.model.is_empty()),
        ("secret", !spec.secret.is_empty()),
        ("key_header", !spec.key_header.is_empty()),
        ("headers", !spec.headers.is_empty()),
        ("body", !spec.body.is_empty()),
        ("reasoning_effort", !spec.reasoning_effort.is_empty()),
        ("output_limit_field", !spec.output_limit_field.is_empty()),
        ("stall_timeout", spec.stall_timeout.is_some()),
    ];
    for (field, is_set) in for_servers {
        if is_set && spec.api() == ModelApi::Scripted {
            report.unsupported(field, "has no effect with `api: scripted`; leave it out");
        }
    }
}

fn check_budget(budget: &Budget, report: &mut Report) {
    if *budget == (Budget { per: budget.per, ..Budget::default() }) {
        report.invalid(
            "max_tokens_per_day",
            "or `max_cost_per_day` is required, or else `max_runs_per_minute`",
        );
    }
    if budget.max_runs_per_minute.is_some_and(|runs| runs < 1) {
        report.invalid("max_runs_per_minute", "must be at least 1");
    }
    if budget.max_tokens_per_day.is_some_and(|tokens| tokens < 0) {
        report.invalid("max_tokens_per_day", "must not be negative");
    }
    if budget.max_cost_per_day.is_some_and(|cost| !cost.is_finite() || cost < 0.0) {
        report.invalid("max_cost_per_day", "must be a number that is not negative");
    }
}
