//! Two runtimes on PostgreSQL.

use reins_proto::v1::watch_run_response::Update;
use reins_proto::v1::{Ending, WatchRunRequest};

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn live_text_reaches_watchers_on_both_runtimes_on_postgres() {
    let ((mesh, _second), fake, gate) =
        (two_runtimes().await, Fake::start().await, Gate::default());
    let text = "张三 writes. ".repeat(1000);
    fake.script([Reply::pieces([&*text, "The end"]).held_after(1, &gate)]);
    mesh.apply(&fake.assistant(&[])).await;
    let mut runs = mesh.runs().await;
    let run_id = create(&runs, "Hello").await.unwrap().id;

    for _ in 0..4 {
        let request = WatchRunRequest { run_id: run_id.clone(), ..Default::default() };
        let (mut updates, mut live) =
            (runs.watch_run(request).await.unwrap().into_inner(), String::new());
        // The output filter holds the last words back.
        while live.len() < text.len() - 1000 {
            let update = within("live text", updates.message()).await.unwrap().unwrap().update;
            if let Some(Update::Delta(delta)) = update {
                live += &delta.text;
            }
        }
        assert!(text.starts_with(&live));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_pause_that_one_runtime_is_told_of_holds_for_the_other_on_postgres() {
    let ((mesh, _second), fake) = (two_runtimes().await, Fake::start().await);
    fake.on_model(|request| match request.body.contains("too much") {
        true => Reply::status(429, "slow down").header("retry-after", "590"),
        false => Reply::text("Hello"),
    });
    mesh.apply(&fake.assistant(&[])).await;
    let runs = mesh.runs().await;
    let ending = async |input| execute(&runs, input).await.unwrap().ending();
    let mut told = false;
    eventually("both runtimes to hold their calls back", async || {
        let endings = [
            ending("Hello").await,
            ending("Hello").await,
            ending("Hello").await,
            ending("Hello").await,
        ];
        if !std::mem::replace(&mut told, true) {
            assert_eq!(ending("too much").await, Ending::ModelError);
        }
        (endings == [Ending::ModelError; 4]).then_some(())
    })
    .await;
    assert_eq!(fake.model_requests().iter().filter(|it| it.body.contains("too much")).count(), 1);
}
