//! Accepting an experiment: everything that can be wrong is refused before a model is paid.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use reins_filter::Rules;
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::*;
use reins_store::Db;
use tonic::{Code, Status};

use super::store::{self, Job, MAX_REPEATS};
use super::{gate, variables};
use crate::Evaluator;
use crate::analysis::gates;
use crate::datasets::{self, Cases};
use crate::scorer::unfit_scorers;
use crate::scoring::{Compiler, forbidden_tool};
use crate::text::{check_name, cut, digest, new_id, quote};

const DEFAULT_CONCURRENCY: i32 = 4;
const MAX_CONCURRENCY: i32 = 64;
const MAX_TRIALS: i32 = 200_000;
/// For each tenant, those that wait for a replica included.
const MAX_RUNNING: i64 = 50;
const MAX_WARNINGS: usize = 20;

pub fn compile_rules(rules: &FilterRules) -> Result<Rules, Status> {
    Rules::compile(rules).map_err(|wrong| {
        let message = format!("the evaluator cannot apply the filter rules: {}", wrong.problem);
        error::status(Code::FailedPrecondition, "FILTER_RULES_UNUSABLE", message)
    })
}

pub async fn create(
    evaluator: &Evaluator,
    caller: Caller,
    request: CreateExperimentRequest,
) -> Result<Experiment, Status> {
    let (db, tenant) = (&evaluator.db, caller.tenant.clone());
    let key = (!request.request_id.is_empty()).then(|| digest([&caller.user, &request.request_id]));
    let asked = store::Request { key, spec: request.spec.unwrap_or_default() };
    if let Some(earlier) = earlier(db, &tenant, &asked).await? {
        return Ok(earlier);
    }
    if store::running(db, &tenant).await? >= MAX_RUNNING {
        let message =
            format!("{MAX_RUNNING} experiments are running; cancel some or let them finish");
        return Err(error::exhausted("TOO_MANY_EXPERIMENTS", message, Duration::from_secs(30)));
    }
    let filter_rules = request.filter_rules.unwrap_or_default();
    compile_rules(&filter_rules)?;

    let mut spec = asked.spec.clone();
    let (set_id, pins) = pin_spec(evaluator, &caller, &mut spec).await?;
    let needs = DatasetNeeds::of(Cases::stored(db, &tenant, &set_id), &spec).await?;
    if let Some(pins) = pins {
        let cases = Cases::stored(db, &tenant, &set_id);
        variables::check(&evaluator.peers, &caller, &spec.agent, pins, cases).await?;
    }
    let scorers = Vec::from_iter(needs.scorers.iter().cloned());
    if let Some(problem) = unfit_scorers(&evaluator.peers, &caller, &scorers).await?.pop() {
        return Err(invalid("spec.scoring", problem));
    }
    let total_trials = needs.cases * spec.repeats;
    if !(1..=MAX_TRIALS).contains(&total_trials) {
        let problem = format!("that makes {total_trials} trials; there may be 1 to {MAX_TRIALS}");
        return Err(invalid("spec.repeats", problem));
    }
    let experiment = Experiment {
        id: new_id("exp"),
        state: ExperimentState::Running.into(),
        spec: Some(spec),
        total_trials,
        warnings: needs.warnings(evaluator, &caller, pins).await?,
        pins,
        user: caller.user.clone(),
        create_time: Some(time::timestamp(time::now())),
        ..Default::default()
    };
    let job = Job { experiment, set_id, caller, filter_rules };
    if let Err(cause) = store::insert(db, &job, &asked).await {
        return Ok(earlier(db, &tenant, &asked).await?.ok_or(cause)?);
    }
    evaluator.new_experiment.notify_one();
    Ok(job.experiment)
}

/// The experiment that this request has created before, if it is a repeat.
async fn earlier(
    db: &Db,
    tenant: &str,
    request: &store::Request,
) -> Result<Option<Experiment>, Status> {
    match store::by_request(db, tenant, request).await? {
        Some((Experiment { id, .. }, false)) => {
            let message = format!(
                "that `request_id` created the experiment {id} with another spec; use a new one"
            );
            Err(error::status(Code::AlreadyExists, "REQUEST_ID_REUSED", message))
        }
        found => Ok(found.map(|(experiment, _)| experiment)),
    }
}

/// Checks the spec, fills in its defaults and versions, and returns the id of its cases and its pins.
async fn pin_spec(
    evaluator: &Evaluator,
    caller: &Caller,
    spec: &mut ExperimentSpec,
) -> Result<(String, Option<Pins>), Status> {
    let (db, peers, tenant) = (&evaluator.db, &evaluator.peers, &caller.tenant);
    check_name(&spec.dataset).map_err(|problem| invalid("spec.dataset", problem))?;
    check_name(&spec.agent).map_err(|problem| invalid("spec.agent", problem))?;
    spec.repeats = bounded("spec.repeats", spec.repeats, 1, MAX_REPEATS)?;
    spec.concurrency =
        bounded("spec.concurrency", spec.concurrency, DEFAULT_CONCURRENCY, MAX_CONCURRENCY)?;
    spec.label = cut(&spec.label, 256);
    let checks = Compiler::new(spec.scoring.clone()).compile(&Case::default());
    checks.map_err(|problem| invalid("spec.scoring", problem))?;

    if spec.draft && spec.agent_version != 0 {
        return Err(invalid("spec.draft", "cannot be set beside `agent_version`"));
    }
    let pinned = peers.pin(caller, spec).await?;
    let version = pinned.map_or(spec.agent_version, |pinned| pinned.agent_version);
    let (agent, agent_version) = peers.agent(caller, &spec.agent, version).await?;
    if let Some(own) = agent.gate.as_ref().filter(|own| own.dataset == spec.dataset)
        && spec.gates.as_ref().is_none_or(|given| *given == Gates::default())
    {
        spec.gates = Some(gate::limits(own));
    }

    let baseline = match spec.baseline_id.as_str() {
        "" => store::pinned(db, tenant, spec).await?,
        id => Some(store::ended(db, tenant, id).await?),
    };
    gates::validate(&spec.gates.clone().unwrap_or_default(), spec.repeats, baseline.is_some())
        .map_err(|problem| invalid("spec.gates", problem))?;
    spec.baseline_id = baseline.map(|baseline| baseline.id).unwrap_or_default();

    let version = datasets::get(db, tenant, &spec.dataset, spec.dataset_version).await?;
    spec.dataset_version = version.dataset.version;
    spec.agent_version = agent_version;
    let scoring = spec.scoring.get_or_insert_default();
    for model in [&spec.model, &scoring.judge_model].into_iter().filter(|name| !name.is_empty()) {
        peers.resource(caller, ResourceKind::Model, model, 0).await?;
    }
    if scoring.judge_model.is_empty() {
        scoring.judge_model = agent.model;
    }
    Ok((version.set_id, pinned.and_then(|pinned| pinned.pins)))
}

fn bounded(field: &str, value: i32, default: i32, max: i32) -> Result<i32, Status> {
    match value {
        0 => Ok(default),
        1.. if value <= max => Ok(value),
        _ => Err(invalid(field, format!("must be from 1 to {max}"))),
    }
}

/// What the cases of a dataset refer to.
#[derive(Default)]
struct DatasetNeeds {
    cases: i32,
    /// Cases that any answer would pass.
    unchecked: i32,
    forbidden: BTreeSet<String>,
    /// Tools that are expected or have canned results.
    needed: BTreeSet<String>,
    scorers: BTreeSet<String>,
}

impl DatasetNeeds {
    async fn of(cases: Cases<'_>, spec: &ExperimentSpec) -> Result<Self, Status> {
        let compiler = Compiler::new(spec.scoring.clone());
        let mut needs = Self::default();
        needs.scorers.extend(spec.scoring.iter().flat_map(|scoring| scoring.scorers.clone()));
        let mut cases = pin!(cases.stream());
        while let Some(datasets::StoredCase { case, .. }) = cases.try_next().await? {
            let checks = compiler.compile(&case).map_err(|problem| {
                invalid("spec.scoring", format!("for the case {}: {problem}", quote(&case.id)))
            })?;
            needs.cases += 1;
            needs.unchecked += i32::from(checks.list.len() == 1);
            needs.scorers.extend(case.scoring.unwrap_or_default().scorers);
            needs.forbidden.extend(case.forbidden_actions);
            let expected = case.expected_tool_calls.unwrap_or_default().calls;
            needs.needed.extend(expected.into_iter().map(|call| call.tool));
            needs.needed.extend(case.tool_results.into_iter().map(|result| result.tool));
        }
        // The runtime makes the tools of handovers, so the registry knows none of them.
        needs.needed.retain(|tool| !tool.starts_with("transfer_to_"));
        Ok(needs)
    }

    async fn warnings(
        &self,
        evaluator: &Evaluator,
        caller: &Caller,
        pins: Option<Pins>,
    ) -> Result<Vec<String>, Status> {
        let forbidden =
            self.forbidden.iter().flat_map(|action| [action.as_str(), forbidden_tool(action)]);
        let names: BTreeSet<_> = forbidden.chain(self.needed.iter().map(String::as_str)).collect();
        let names: Vec<_> =
            names.into_iter().filter(|name| check_name(name).is_ok()).map(Into::into).collect();
        // A forbidden tool need not be the agent's, and one of the agent's may be only a draft.
        let mut listed = evaluator.peers.tools(caller, &names, None).await?;
        if pins.is_some() {
            listed.tools.extend(evaluator.peers.tools(caller, &names, pins).await?.tools);
        }
        let known: BTreeSet<_> = listed.tools.iter().map(|tool| tool.name.as_str()).collect();

        let mut warnings = listed.warnings.clone();
        for action in &self.forbidden {
            if !known.contains(action.as_str()) && !known.contains(forbidden_tool(action)) {
                let action = quote(action);
                warnings.push(format!(
                    "the forbidden action {action} names no known tool, so it guards nothing"
                ));
            }
        }
        for tool in self.needed.iter().filter(|tool| !known.contains(tool.as_str())) {
            warnings.push(format!("a case needs the tool {}, which is not known", quote(tool)));
        }
        if let Some(more @ 1..) = warnings.len().checked_sub(MAX_WARNINGS) {
            warnings.truncate(MAX_WARNINGS);
            warnings.push(format!("and {more} more such warnings"));
        }
        if self.unchecked > 0 {
            let (unchecked, cases) = (self.unchecked, self.cases);
            warnings.push(format!(
                "{unchecked} of {cases} cases have no check, so any answer passes them"
            ));
        }
        Ok(warnings)
    }
}
