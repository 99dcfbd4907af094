//! Applying checks to a trace, with a run for each that needs a judge or a scorer's tool.

use reins_mesh::error::is_transient;
use reins_proto::v1::{
    Caller, Case, Effect, Ending, Origin, Rehearsal, RehearseRunRequest, Run, RunSpec, Score, Usage,
};
use tonic::Status;

use crate::peers::Peers;
use crate::scoring::trace::Trace;
use crate::scoring::{Checks, Verdict, custom, judge};
use crate::text::{digest, quote};

pub struct TraceScorer<'a> {
    pub peers: &'a Peers,
    /// Its user is the one whose words are judged, so that erasing them erases the judge's run.
    pub caller: &'a Caller,
    /// Names what is scored, and so makes the judge's runs idempotent.
    pub key: &'a str,
    /// The agent and version whose model judges, unless the checks name another.
    pub agent: (&'a str, i64),
    /// The case, unless a user's run is scored.
    pub case: Option<&'a Case>,
}

#[derive(Default)]
pub struct Scores {
    pub list: Vec<Score>,
    pub judge_usage: Option<Usage>,
}

impl TraceScorer<'_> {
    /// Fails only if trying again may help. Any other trouble is a score's error.
    pub async fn score(&self, checks: &Checks, trace: &Trace) -> Result<Scores, Status> {
        let mut scores = Scores::default();
        for check in &checks.list {
            let score = match check.apply(trace) {
                Verdict::Found(finding) => check.score(Ok(finding)),
                Verdict::Error(error) => check.score(Err(error)),
                Verdict::Call(tool) => match self.call(tool, trace).await {
                    Err(status) if is_transient(&status) => return Err(status),
                    Err(status) => check.score(Err(format!("no scorer: {}", status.message()))),
                    Ok(run) => {
                        let finding = match run.ending() {
                            Ending::Answered => custom::read(&run.output, checks.min_judge_score),
                            _ => Err(format!("the scorer failed: {}", run.error)),
                        };
                        Score { judge_run_id: run.id, ..check.score(finding) }
                    }
                },
                Verdict::Ask(rubric) => match self.ask(&checks.judge_model, &rubric, trace).await {
                    Err(status) if is_transient(&status) => return Err(status),
                    Err(status) => check.score(Err(format!("no judge: {}", status.message()))),
                    Ok(run) => {
                        *scores.judge_usage.get_or_insert_default() +=
                            run.usage.unwrap_or_default();
                        let finding = match run.ending() {
                            // The user cannot raise a judge's limit, as the run's error advises.
                            Ending::Answered | Ending::TurnLimit => {
                                judge::read(&run.output, checks.min_judge_score)
                            }
                            _ => Err(format!("the judge failed: {}", run.error)),
                        };
                        Score { judge_run_id: run.id, ..check.score(finding) }
                    }
                },
            };
            scores.list.push(score);
        }
        Ok(scores)
    }

    /// As in any rehearsal, a tool that writes is not really called, and so gives no score.
    async fn call(&self, tool: String, trace: &Trace) -> Result<Run, Status> {
        let input = custom::arguments(self.case, trace);
        let request = RehearseRunRequest {
            request_id: hex::encode(digest([self.key, &tool, &input])),
            spec: Some(RunSpec { tool, input, ..Default::default() }),
            rehearsal: Some(Rehearsal { origin: Origin::Judge.into(), ..Default::default() }),
            ..Default::default()
        };
        self.peers.rehearse(self.caller, request).await
    }

    async fn ask(&self, model: &str, rubric: &str, trace: &Trace) -> Result<Run, Status> {
        let model = match model {
            "" => self.peers.agent(self.caller, self.agent.0, self.agent.1).await?.0.model,
            named => named.to_owned(),
        };
        if model.is_empty() {
            return Err(Status::failed_precondition("the agent has no model; set `judge_model`"));
        }
        let input = judge::transcript(trace);
        let request = RehearseRunRequest {
            request_id: hex::encode(digest([self.key, &model, rubric, &input])),
            spec: Some(RunSpec { agent: "judge".into(), input, ..Default::default() }),
            rehearsal: Some(Rehearsal { origin: Origin::Judge.into(), ..Default::default() }),
            agent: Some(judge::agent(&model, rubric)),
            ..Default::default()
        };
        self.peers.rehearse(self.caller, request).await
    }
}

/// A reason for each of `tools` that cannot serve as a scorer.
pub async fn unfit_scorers(
    peers: &Peers,
    caller: &Caller,
    tools: &[String],
) -> Result<Vec<String>, Status> {
    let listed = peers.tools(caller, tools, None).await?.tools;
    let problem = |name: &String| match listed.iter().find(|tool| tool.name == *name) {
        Some(tool) if tool.effect() == Effect::Read => None,
        Some(_) => Some(format!("the scorer {} needs `effect: read`", quote(name))),
        None => {
            Some(format!("the scorer {} is no known tool; see `reins tools list`", quote(name)))
        }
    };
    Ok(tools.iter().filter_map(problem).collect())
}
