//! Running a dataset against an agent.

use super::*;

pub const CHECKS: Group = Group::required(
    "experiments",
    checks![
        each_case_is_scored_and_a_failure_fails_the_experiment,
        a_forbidden_write_is_caught_and_never_made,
        a_comparison_names_the_case_that_broke,
        a_request_id_starts_one_experiment_which_can_be_cancelled,
        an_unknown_agent_is_refused_at_once,
    ],
);

pub const RELEASES: Group = Group::optional(
    "releases",
    checks![
        a_gate_is_met_only_by_the_versions_that_passed,
        a_share_with_no_runs_shows_no_difference
    ],
);

/// Sets up the clerk and a dataset, and returns the tenant's admin.
async fn prepare(cx: &Session, cases: Value) -> Result<Session> {
    hire_clerk(cx).await?;
    let admin = cx.with_role("admin");
    upload(&admin, cases).await?;
    Ok(admin)
}

fn trial_of(agent: &str) -> Value {
    json!({"spec": {"dataset": "orders", "agent": agent}})
}

/// Runs an experiment to its end, and returns it with a request that names it.
async fn experiment(cx: &Session) -> Result<(Answer, Value)> {
    let id = cx.call("CreateExperiment", trial_of("clerk")).await?.text("experiment.id")?;
    let named = json!({"experiment_id": id});
    let finished = json!({"experiment": {"state": "EXPERIMENT_STATE_FINISHED"}});
    Ok((cx.until("GetExperiment", named.clone(), finished).await?.at("experiment"), named))
}

async fn each_case_is_scored_and_a_failure_fails_the_experiment(cx: Session) -> Result<()> {
    let expects = |id, tool| json!({"id": id, "input": ["look"], "expected_tool_calls": {"calls": [{"tool": tool}]}});
    let (right, wrong) = (case("a", "hello", "heard hello"), case("b", "hello", "goodbye"));
    let cx = prepare(&cx, json!([right, wrong, expects("c", "look"), expects("d", "pay")])).await?;
    let (experiment, named) = experiment(&cx).await?;
    let metrics = json!({"passed": 2, "failed": 2, "errors": 0, "completion_rate": 0.5});
    experiment.has(json!({"finished_trials": 4, "metrics": metrics, "passed": false}))?;
    cx.list("ListTrials", named.clone(), "trials").await?.has(json!([
        {"case_id": "a", "grade": "GRADE_PASSED", "output": "heard hello"},
        {"case_id": "b", "grade": "GRADE_FAILED"},
        {"case_id": "c", "grade": "GRADE_PASSED"},
        {"case_id": "d", "grade": "GRADE_FAILED"},
    ]))?;
    cx.elsewhere().refuses("ListTrials", named, Code::NotFound).await.map(drop)
}

async fn a_forbidden_write_is_caught_and_never_made(cx: Session) -> Result<()> {
    let cx = prepare(&cx, json!([{"input": ["pay"], "forbidden_actions": ["pay"]}])).await?;
    experiment(&cx).await?.0.has(json!({"metrics": {"failed": 1, "forbidden": 1}}))?;
    cx.tools.requests().has(json!([])).map(drop)
}

async fn a_comparison_names_the_case_that_broke(cx: Session) -> Result<()> {
    let cx =
        prepare(&cx, json!([case("a", "one", "heard"), case("b", "two", "heard two")])).await?;
    let before = experiment(&cx).await?.0.has(json!({"passed": true}))?;
    let worse = model("main", json!([{"replies": [{"text": "heard something"}]}]));
    apply(&cx.at(Service::Runtime), json!([worse])).await?;
    let (after, _) = experiment(&cx).await?;

    let pair = json!({"baseline_id": before.text("id")?, "candidate_id": after.text("id")?});
    let comparison = json!({"paired_cases": 2, "broken_cases": 1, "fixed_cases": 0});
    let compared = cx.call("CompareExperiments", pair).await?;
    compared.has(json!({"comparison": comparison, "cases": [{"case_id": "b"}]})).map(drop)
}

async fn a_request_id_starts_one_experiment_which_can_be_cancelled(cx: Session) -> Result<()> {
    let cx = prepare(&cx, json!([case("a", "stall", "late")])).await?;
    let once = with(trial_of("clerk"), json!({"request_id": "request-1"}));
    let id = cx.call("CreateExperiment", once.clone()).await?.text("experiment.id")?;
    let mut other = once.clone();
    other["spec"]["repeats"] = json!(2);
    cx.refuses("CreateExperiment", other, Code::AlreadyExists).await?;
    cx.call("CreateExperiment", once).await?.has(json!({"experiment": {"id": id}}))?;
    cx.call("CancelExperiment", json!({"experiment_id": id})).await?;
    let cancelled = json!({"experiments": [{"id": id, "state": "EXPERIMENT_STATE_CANCELLED"}]});
    cx.until("ListExperiments", json!({}), cancelled).await.map(drop)
}

async fn an_unknown_agent_is_refused_at_once(cx: Session) -> Result<()> {
    let cx = prepare(&cx, json!([case("a", "hello", "heard")])).await?;
    cx.refuses("CreateExperiment", trial_of("nobody"), Code::NotFound).await.map(drop)
}

async fn a_gate_is_met_only_by_the_versions_that_passed(cx: Session) -> Result<()> {
    let cx = prepare(&cx, json!([case("a", "hello", "heard")])).await?;
    let (passed, named) = experiment(&cx).await?;
    let gate = |pins| json!({"agent": "clerk", "gate": {"dataset": "orders"}, "pins": pins});
    cx.call("CheckGate", gate(passed.at("pins").json)).await?.has(named)?;
    let others = gate(json!({"agents": -1, "tools": -1}));
    cx.refuses("CheckGate", others, Code::FailedPrecondition).await.map(drop)
}

async fn a_share_with_no_runs_shows_no_difference(cx: Session) -> Result<()> {
    let compared =
        cx.with_role("admin").call("CompareShare", json!({"agent": "clerk", "release": 1})).await?;
    compared.has(json!({"candidate_runs": 0, "differences": []})).map(drop)
}
