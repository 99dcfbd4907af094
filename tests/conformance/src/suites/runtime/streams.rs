//! The journal, and streams of it.

use super::*;
use crate::session::Updates;

pub const CHECKS: Group = Group::required(
    "streams",
    checks![
        events_are_numbered_without_gaps_from_acceptance_to_ending,
        a_stream_resumes_from_any_cursor,
        a_run_outlives_the_stream_that_started_it,
    ],
);

/// The events that remain, without the text deltas.
async fn events(mut updates: Updates) -> Result<Vec<Answer>> {
    let mut events = Vec::new();
    while let Some(update) = updates.next().await? {
        events.extend(update.is_set("event").then(|| update.at("event")));
    }
    Ok(events)
}

fn as_list(events: &[Answer]) -> Value {
    events.iter().map(|event| event.json.clone()).collect()
}

async fn events_are_numbered_without_gaps_from_acceptance_to_ending(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let streamed = events(cx.stream("StreamRun", ask("look")).await?).await?;
    for (event, sequence) in streamed.iter().zip(1..) {
        event.clone().has(json!({"sequence": sequence}))?;
    }
    let (first, last) = streamed.first().zip(streamed.last()).context("there were no events")?;
    last.clone().has(json!({"run_ended": state("SUCCEEDED")}))?;
    for (kind, expected) in [("model_replied", 2), ("call_opened", 1), ("call_finished", 1)] {
        let count = streamed.iter().filter(|event| event.is_set(kind)).count();
        ensure!(count == expected, "there should be {expected} of {kind}, and there are {count}");
    }
    let run = json!({"run_id": first.text("run_accepted.run_id")?});
    cx.list("ListRunEvents", run, "events").await?.has(as_list(&streamed)).map(drop)
}

async fn a_stream_resumes_from_any_cursor(cx: Session) -> Result<()> {
    hire_clerk(&cx).await?;
    let run = about(&execute(&cx, "look").await?)?;
    let all = events(cx.stream("WatchRun", run.clone()).await?).await?;
    ensure!(!all.is_empty(), "WatchRun gave no events for a run that has ended");
    for cursor in 1..=all.len() {
        let request = with(run.clone(), json!({"after_sequence": cursor}));
        let rest = as_list(&events(cx.stream("WatchRun", request).await?).await?);
        Answer::new(&format!("the events after {cursor}"), rest).has(as_list(&all[cursor..]))?;
    }
    Ok(())
}

async fn a_run_outlives_the_stream_that_started_it(cx: Session) -> Result<()> {
    let slow = model("main", json!([{"replies": [{"text": "done", "delay": "2s"}]}]));
    apply(&cx, json!([slow, clerk(json!({"tools": []}))])).await?;
    let first = cx.stream("StreamRun", ask("hello")).await?.next().await?;
    let id = first.context("there were no events")?.text("event.run_accepted.run_id")?;
    cx.until("GetRun", json!({"run_id": id}), json!({"run": {"output": "done"}})).await.map(drop)
}
