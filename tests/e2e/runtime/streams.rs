//! Streams, which a run never depends on.

use tonic::Streaming;
use watch_run_response::Update;

use super::*;

pub async fn watch(mesh: &Mesh, id: &str, after_sequence: i64) -> Streaming<WatchRunResponse> {
    let request = WatchRunRequest { run_id: id.into(), after_sequence, ..Default::default() };
    mesh.runs().await.watch_run(request).await.unwrap().into_inner()
}

pub async fn next(stream: &mut Streaming<WatchRunResponse>) -> Option<Update> {
    within("an update", stream.message()).await.unwrap()?.update
}

/// The sequence numbers of the rest of a stream.
pub async fn rest(mut stream: Streaming<WatchRunResponse>) -> Vec<i64> {
    let mut sequences = Vec::new();
    while let Some(update) = next(&mut stream).await {
        if let Update::Event(event) = update {
            sequences.push(event.sequence);
        }
    }
    sequences
}

#[tokio::test]
async fn a_disconnect_in_the_middle_of_a_tool_cancels_nothing_and_loses_no_event() {
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    let held = Reply::json(json!({})).held(&gate);
    fake.on("/tools/lookup", move |_| held.clone());
    look_up(&fake, 3);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;

    let request = StreamRunRequest { spec: spec("assistant", "Hello"), ..Default::default() };
    let mut stream = mesh.runs().await.stream_run(request).await.unwrap().into_inner();
    let first = stream.message().await.unwrap().unwrap().update;
    let Some(stream_run_response::Update::Event(RunEvent {
        kind: Some(Kind::RunAccepted(accepted)),
        ..
    })) = first
    else {
        panic!("{first:?}");
    };
    gate.reached(1).await;
    drop(stream);
    gate.open();

    let last = mesh.run_reaches(&accepted.run_id, RunState::Succeeded).await.last_sequence;
    for cursor in [1, 5, last] {
        assert_eq!(
            rest(watch(&mesh, &accepted.run_id, cursor).await).await,
            Vec::from_iter(cursor + 1..=last)
        );
    }
}

#[tokio::test]
async fn a_late_watcher_gets_the_reply_from_its_start() {
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    fake.script([
        Reply::pieces(["Good morning, ", "dear friend, ", "and farewell."]).held_after(2, &gate)
    ]);
    mesh.apply(&fake.assistant(&[])).await;
    let id = start(&mesh, "Hello").await;
    gate.reached(1).await;

    let (mut stream, mut text) = (watch(&mesh, &id, 0).await, String::new());
    while let Some(update) = next(&mut stream).await {
        if let Update::Delta(delta) = update {
            assert_eq!((delta.step, delta.attempt), (1, 1));
            text += &delta.text;
            gate.open();
        }
    }
    assert_eq!(text, "Good morning, dear friend, and farewell.");
}

#[tokio::test]
async fn a_client_that_stops_reading_stalls_nothing_and_misses_nothing() {
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    // Far more than the windows of both connections hold.
    let large = Reply::json(json!("word ".repeat(100_000))).held(&gate);
    fake.on("/tools/lookup", move |_| large.clone());
    look_up(&fake, 12);
    mesh.apply(&format!(
        "{}limits: {{max_result_bytes: 256}}\n",
        fake.assistant(&[("lookup", "read")])
    ))
    .await;

    let id = start(&mesh, "Hello").await;
    let unread = watch(&mesh, &id, 0).await;
    gate.open();
    let run = mesh.run_reaches(&id, RunState::Succeeded).await;
    assert_eq!(rest(unread).await, Vec::from_iter(1..=run.last_sequence));
}

#[tokio::test]
async fn racing_requests_with_one_id_start_one_run_and_another_request_cannot_reuse_it() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::text("Hi")]);
    mesh.apply(&fake.assistant(&[])).await;
    let execute = async |input| {
        let request = ExecuteRunRequest {
            spec: spec("assistant", input),
            request_id: "once".into(),
            ..Default::default()
        };
        mesh.runs()
            .await
            .execute_run(request)
            .await
            .map(|response| response.into_inner().run.unwrap())
    };

    let runs = futures::future::try_join_all((0..8).map(|_| execute("Hello"))).await.unwrap();
    assert!(runs.iter().all(|run| run.id == runs[0].id && run.output == "Hi"));
    assert_eq!(fake.model_requests().len(), 1);
    assert_eq!(execute("Goodbye").await.unwrap_err().code(), tonic::Code::AlreadyExists);
}
