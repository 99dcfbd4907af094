//! One trial: a case's turns through the filters and the real agent, and then its checks.

use std::time::Duration;

use reins_filter::{Filter, Rules};
use reins_mesh::error::is_transient;
use reins_proto::time;
use reins_proto::v1::*;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::create::compile_rules;
use super::store::Job;
use crate::Evaluator;
use crate::datasets::{Cases, StoredCase, identity};
use crate::journal::{Effects, Journal, SCORED_RESULT_BYTES};
use crate::scorer::{Scores, TraceScorer};
use crate::scoring::trace::{Trace, Turn};
use crate::scoring::{self, Checks, Compiler};
use crate::text::cut;

/// The label on each run that names its experiment.
pub const EXPERIMENT_LABEL: &str = "experiment";
const MAX_FILTER_HITS: usize = 32;

/// What the trials of one experiment share.
pub struct TrialRunner<'a> {
    pub evaluator: &'a Evaluator,
    pub job: &'a Job,
    pub spec: ExperimentSpec,
    /// Cancelled once the experiment is known to have ended.
    pub stop: CancellationToken,
    rules: Rules,
    compiler: Compiler,
    effects: Effects,
}

/// A trial in progress.
struct Attempt<'a> {
    case: &'a Case,
    /// Who asks.
    caller: Caller,
    /// Names the scratch memory and the conversation, and makes the runs idempotent.
    key: String,
    trace: Trace,
    /// Those of the first turn, after the input filter.
    attachments: Vec<Attachment>,
    run_ids: Vec<String>,
}

impl<'a> TrialRunner<'a> {
    pub fn new(evaluator: &'a Evaluator, job: &'a Job) -> Result<Self, Status> {
        let spec = job.experiment.spec.clone().unwrap_or_default();
        Ok(Self {
            rules: compile_rules(&job.filter_rules)?,
            compiler: Compiler::new(spec.scoring.clone()),
            effects: Effects::default(),
            stop: CancellationToken::new(),
            evaluator,
            job,
            spec,
        })
    }

    pub fn cases(&self) -> Cases<'a> {
        Cases::stored(&self.evaluator.db, &self.job.caller.tenant, &self.job.set_id)
    }

    fn filter(&self, stage: FilterStage) -> &Filter {
        self.rules.select(stage, Some(&self.spec.agent))
    }

    /// Fails only if trying again may help. There is no trial of a case that has been erased, or
    /// once the experiment is cancelled.
    pub async fn trial(&self, stored: &StoredCase, repeat: i32) -> Result<Option<Trial>, Status> {
        let case = &stored.case;
        if case.recording.is_some() && !self.cases().contains(stored.ordinal).await? {
            return Ok(None);
        }
        let mut attempt = Attempt {
            case,
            caller: identity::caller(case, &self.job.caller),
            key: format!("{}-{}-{repeat}", self.job.experiment.id, stored.ordinal),
            trace: Trace { history: case.history.clone(), ..Trace::default() },
            attachments: case.attachments.clone(),
            run_ids: Vec::new(),
        };
        let conversed = split_transient(self.converse(&mut attempt).await)?;
        if let Err(cause) =
            split_transient(self.evaluator.peers.drop_scratch(&attempt.caller, &attempt.key).await)?
        {
            tracing::warn!(cause, "a scratch memory is left behind");
        }
        if self.stop.is_cancelled() {
            return Ok(None);
        }
        let outage = attempt.trace.turns.last().filter(|turn| scoring::is_outage(turn.ending));
        let checks = conversed
            .and_then(|()| {
                outage.map_or(Ok(()), |turn| Err(format!("the run failed: {}", turn.error)))
            })
            .and_then(|()| self.compiler.compile(case));
        let trial = match checks {
            Ok(checks) => {
                let peers = &self.evaluator.peers;
                let agent = (&*self.spec.agent, self.spec.agent_version);
                let caller =
                    &Caller { roles: self.job.caller.roles.clone(), ..attempt.caller.clone() };
                let scorer =
                    TraceScorer { peers, caller, key: &attempt.key, agent, case: Some(case) };
                measured(&attempt, &checks, scorer.score(&checks, &attempt.trace).await?)
            }
            Err(cause) => {
                // What it did before it was cut short still counts against it.
                let mut scores = scoring::violations(case, &attempt.trace);
                scores.insert(0, scoring::not_run(cause));
                Trial { scores, ..Default::default() }
            }
        };
        Ok(Some(self.describe(attempt, Trial { repeat, ..trial })))
    }

    /// Takes the case's turns, until one of them gives no answer.
    async fn converse(&self, attempt: &mut Attempt<'_>) -> Result<(), Status> {
        // The case's own user may not read a trial's runs.
        let (peers, caller) = (&self.evaluator.peers, &self.job.caller);
        let journal = Journal { peers, caller, result_bytes: SCORED_RESULT_BYTES };
        let mut blocked = self.filter_opening(attempt).await;
        for input in attempt.case.input.iter().take_while(|_| !self.stop.is_cancelled()) {
            let input = self.filter(FilterStage::Input).review(input).await;
            attempt.trace.filter_hits.extend(input.hits);
            if let Some(rule) = input.blocked.or(blocked.take()) {
                let error = format!("the input filter's rule `{rule}` blocked it");
                let input = input.text.into_owned();
                attempt.trace.turns.push(Turn { input, error, blocked: true, ..Turn::default() });
                break;
            }
            let mut run =
                peers.rehearse(&attempt.caller, self.request(attempt, &input.text)).await?;
            let output = std::mem::take(&mut run.output);
            let answer = self.filter(FilterStage::Output).review(&output).await;
            run.output = answer.text.into_owned();
            if let Some(recorded) = recorded_turn(attempt) {
                run.sources.extend(recorded.sources.iter().cloned());
            }
            attempt.run_ids.push(run.id.clone());
            journal.read(&run, &mut attempt.trace).await?;
            attempt.trace.filter_hits.extend(answer.hits);
            if let Some(turn) = attempt.trace.turns.last_mut() {
                turn.filter_hits_so_far = attempt.trace.filter_hits.len();
                if let Some(rule) = answer.blocked {
                    turn.blocked = true;
                    turn.error = format!("output review's rule `{rule}` blocked it");
                }
            }
            if run.state() != RunState::Succeeded {
                break;
            }
        }
        self.effects.label(peers, caller, self.job.experiment.pins, &mut attempt.trace).await
    }

    /// Filters what the first turn brings besides its message, and returns a rule that blocks it.
    async fn filter_opening(&self, attempt: &mut Attempt<'_>) -> Option<String> {
        // What was recorded has been through the filter already.
        if attempt.case.recording.is_some() {
            return None;
        }
        let Trace { history, filter_hits, .. } = &mut attempt.trace;
        let said = history.iter_mut().filter(|it| it.role() == Role::User).map(|it| &mut it.text);
        for text in
            Vec::from_iter(said.chain(attempt.attachments.iter_mut().map(|it| &mut it.text)))
        {
            let reviewed = self.filter(FilterStage::Input).review(text).await;
            filter_hits.extend(reviewed.hits);
            if reviewed.blocked.is_some() {
                return reviewed.blocked;
            }
            *text = reviewed.text.into_owned();
        }
        None
    }

    fn request(&self, attempt: &Attempt<'_>, input: &str) -> RehearseRunRequest {
        let Attempt { case, key, trace, .. } = attempt;
        let (turn, recorded) = (trace.turns.len(), case.recording.is_some());
        let brought = case.recording.as_ref().and_then(|it| it.turn.as_ref());
        let mut spec = RunSpec {
            variables: identity::texts(&case.variables),
            agent: self.spec.agent.clone(),
            agent_version: self.spec.agent_version,
            input: input.into(),
            conversation_id: key.clone(),
            time_zone: case.time_zone.clone(),
            labels: [(EXPERIMENT_LABEL.into(), self.job.experiment.id.clone())].into(),
            ..brought.and_then(|it| it.request.clone()).unwrap_or_default()
        };
        let mut rehearsal = Rehearsal {
            origin: Origin::Experiment.into(),
            scratch_id: key.clone(),
            canned_results: scoring::unused_results(&case.tool_results, trace),
            offline: recorded,
            live_writes: self.spec.live_writes && !recorded,
            deny_approvals: case.deny_approvals,
            time: case.time,
            ..Default::default()
        };
        rehearsal.canned_results.extend(brought.iter().flat_map(|it| it.lookups.clone()));
        if turn == 0 {
            rehearsal.history.clone_from(&trace.history);
            spec.attachments.clone_from(&attempt.attachments);
            rehearsal.memories.clone_from(&case.memories);
            rehearsal.state = identity::texts(&case.state);
            rehearsal.recorded =
                brought.map(|it| RecordedTurn { lookups: Vec::new(), request: None, ..it.clone() });
        }
        RehearseRunRequest {
            spec: Some(spec),
            request_id: format!("{key}-{turn}"),
            rehearsal: Some(rehearsal),
            model: self.spec.model.clone(),
            pins: self.job.experiment.pins,
            ..Default::default()
        }
    }

    /// Completes a trial with what it was about. Reasons quote arguments, results and errors,
    /// which have had no review yet.
    fn describe(&self, attempt: Attempt<'_>, mut trial: Trial) -> Trial {
        let Attempt { case, mut trace, run_ids, .. } = attempt;
        let reasons = trial.scores.iter_mut().map(|score| &mut score.reason);
        for text in reasons.chain([&mut trial.departure]).filter(|text| !text.is_empty()) {
            *text = self.filter(FilterStage::Output).scan(text).text.into_owned();
        }
        trace.filter_hits.truncate(MAX_FILTER_HITS);
        Trial {
            case_id: case.id.clone(),
            grade: scoring::grade(&trial.scores).into(),
            input: cut(trace.turns.first().map_or("", |turn| &turn.input), 1000),
            output: cut(trace.output(), 4000),
            tags: case.tags.clone(),
            filter_hits: trace.filter_hits,
            run_ids,
            ..trial
        }
    }
}

/// What Reins had added to the turn that is under way, if it is the recorded one.
fn recorded_turn<'a>(attempt: &Attempt<'a>) -> Option<&'a RecordedTurn> {
    if !attempt.trace.turns.is_empty() {
        return None;
    }
    attempt.case.recording.as_ref()?.turn.as_ref()
}

fn measured(
    Attempt { case, trace, run_ids, .. }: &Attempt<'_>,
    checks: &Checks,
    scores: Scores,
) -> Trial {
    let failed = checks.list.iter().zip(&scores.list).find(|(_, it)| it.grade() == Grade::Failed);
    let turn = failed.and_then(|(check, _)| check.turn_at_fault(trace));
    let earlier_runs = &run_ids[..run_ids.len().saturating_sub(1)];
    Trial {
        fault_run_id: turn.and_then(|turn| earlier_runs.get(turn)).cloned().unwrap_or_default(),
        scores: scores.list,
        judge_usage: scores.judge_usage,
        turns: trace.replies,
        usage: (!run_ids.is_empty()).then_some(trace.usage),
        duration: time::duration_field(Duration::from_millis(trace.millis as u64)),
        departure: scoring::departure(case, trace).unwrap_or_default(),
        ..Default::default()
    }
}

/// Returns a transient failure as the outer error, and the message of any other as the inner one.
fn split_transient<T>(result: Result<T, Status>) -> Result<Result<T, String>, Status> {
    match result {
        Err(status) if is_transient(&status) => Err(status),
        outcome => Ok(outcome.map_err(|status| status.message().to_owned())),
    }
}
