//! `ReleaseService`, and what `RuntimeService` tells the evaluator about cases.

use super::*;

pub const CHECKS: Group =
    Group::optional("releases", checks![a_draft_runs_for_users_only_while_it_is_released]);
pub const CASES: Group = Group::optional(
    "cases",
    checks![a_pinned_rehearsal_keeps_its_versions, an_opening_has_what_a_run_was_given],
);

fn terse_model() -> Value {
    model("main", json!([{"replies": [{"text": "no"}]}]))
}

async fn a_draft_runs_for_users_only_while_it_is_released(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let (admin, clerk) = (cx.with_role("admin"), json!({"agent": "clerk"}));
    admin.call("ListReleases", clerk.clone()).await?.has(json!({"releases": []}))?;
    let draft = json!({"resources": [terse_model()], "draft": true});
    admin.call("ApplyResources", draft).await?.has(json!({"draft": true}))?;
    execute(&cx, "hello").await?.has(json!({"output": "heard hello"}))?;
    let change = json!({"changes": [{"name": "main", "before": 1, "after": 2}]});
    admin.call("CreateRelease", clerk.clone()).await?.has(change)?;
    execute(&cx, "hello").await?.has(json!({"output": "no", "release": {"number": 1}}))?;
    admin.call("RollBack", clerk).await?;
    execute(&cx, "hello").await?.has(json!({"output": "heard hello"})).map(drop)
}

async fn a_pinned_rehearsal_keeps_its_versions(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let pins = cx.call("PinAgent", json!({"agent": "clerk"})).await?.at("pins").json;
    apply(&cx, json!([terse_model()])).await?;
    let sets = json!({"agent": "clerk", "pins": pins, "sets": [{"values": {"plan": "gold"}}]});
    cx.call("CheckVariables", sets).await?.at("problems").mentions("plan")?;
    let pinned = json!({"rehearsal": {"origin": "ORIGIN_EXPERIMENT"}, "pins": pins});
    let run = cx.call("RehearseRun", with(ask("hello"), pinned)).await?.at("run");
    run.has(json!({"output": "heard hello"})).map(drop)
}

async fn an_opening_has_what_a_run_was_given(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let run = about(&execute(&cx, "hello").await?)?;
    let opening = cx.call("GetOpening", run.clone()).await?.at("opening");
    opening.at("recording.turn.note").mentions("Now")?;
    opening.has(json!({"input": ["hello"], "user": cx.caller.user, "roles": cx.caller.roles}))?;
    cx.elsewhere().refuses("GetOpening", run, Code::NotFound).await.map(drop)
}
