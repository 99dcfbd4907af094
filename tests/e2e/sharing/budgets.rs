//! Budgets for each user, and providers' rate limits.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use reins_proto::v1::Ending;
use tonic_types::StatusExt;

use super::*;

/// The fake reports over 100 tokens for each call, and this prompt is estimated at more than that.
async fn parallel_requests_stay_within_the_budget(mesh: &Mesh) {
    let fake = Fake::start().await;
    fake.script([Reply::text("Hello")]);
    let budget = "---\n{kind: Budget, name: each, per: user, max_tokens_per_day: 1000}\n";
    mesh.apply(&(fake.assistant(&[]) + budget)).await;
    let (li, input) = (runs_of(mesh, "li").await, "word ".repeat(80));

    let runs = join_all((0..20).map(|_| execute(&li, &input))).await;
    let runs: Vec<_> = runs.into_iter().map(Result::unwrap).collect();
    let spent: i64 = runs.iter().map(|run| run.usage.unwrap().tokens()).sum();
    assert!((700..=1000).contains(&spent), "{spent}");
    assert!(runs.iter().all(|run| [Ending::Answered, Ending::UserBudget].contains(&run.ending())));
    assert_eq!(
        execute(&runs_of(mesh, "wang").await, &input).await.unwrap().ending(),
        Ending::Answered
    );

    mesh.cli(["users", "forget", "li"]).await.ok();
    assert_eq!(
        execute(&runs_of(mesh, "li").await, &input).await.unwrap().ending(),
        Ending::UserBudget
    );
}

#[tokio::test]
async fn a_users_budget_holds_against_parallel_requests_and_being_forgotten() {
    parallel_requests_stay_within_the_budget(&Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_users_budget_holds_across_replicas_on_postgres() {
    let (mesh, _second) = two_runtimes().await;
    parallel_requests_stay_within_the_budget(&mesh).await;
}

#[tokio::test]
async fn a_user_starts_only_so_many_runs_in_a_minute() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::text("Hello")]);
    let budget = "---\n{kind: Budget, name: each, per: user, max_runs_per_minute: 3}\n";
    mesh.apply(&(fake.assistant(&[]) + budget)).await;
    let li = runs_of(&mesh, "li").await;

    let outcomes = join_all((0..20).map(|_| create(&li, "Hello"))).await;
    let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 17);
    assert!(refusals[0].message().contains("max_runs_per_minute"), "{}", refusals[0]);
    assert!(refusals[0].get_details_retry_info().unwrap().retry_delay.unwrap().as_secs() <= 60);
    create(&runs_of(&mesh, "wang").await, "Hello").await.unwrap();
}

#[tokio::test]
async fn a_prompt_that_is_always_refused_pauses_other_calls_only_once() {
    let (fake, mesh, refusals) = (Fake::start().await, Mesh::start().await, AtomicUsize::new(0));
    fake.on_model(move |request| match request.body.contains("too much") {
        true if refusals.fetch_add(1, Ordering::Relaxed) == 0 => {
            Reply::status(429, "").header("retry-after-ms", "10")
        }
        true => Reply::status(429, "").header("retry-after", "290"),
        false => Reply::text("Hello"),
    });
    mesh.apply(&fake.assistant(&[])).await;
    create(&mesh.runs().await, "too much").await.unwrap();
    eventually("two refusals", async || (fake.model_requests().len() == 2).then_some(())).await;
    assert_eq!(mesh.run("assistant", "Hello").await.ending(), Ending::Answered);
}

#[tokio::test]
async fn a_rate_limit_uses_up_no_retry_unless_it_outlasts_the_run() {
    let (fake, mesh, calls) = (Fake::start().await, Mesh::start().await, AtomicUsize::new(0));
    let refusal =
        |milliseconds| Reply::status(429, "slow down").header("retry-after-ms", milliseconds);
    fake.on_model(move |_| match calls.fetch_add(1, Ordering::Relaxed) {
        ..6 => refusal("10"),
        6 => Reply::text("Hello"),
        _ => refusal("590000"),
    });
    mesh.apply(&fake.assistant(&[])).await;
    assert_eq!(mesh.run("assistant", "Hello").await.ending(), Ending::Answered);
    for _ in 0..2 {
        assert_eq!(mesh.run("assistant", "Hello").await.ending(), Ending::ModelError);
    }
    assert_eq!(fake.model_requests().len(), 8, "the last run knew of the pause");
}
