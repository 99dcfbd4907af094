//! Two runtimes on PostgreSQL, one of which is killed, frozen or stopped in the middle of its runs.

use std::sync::Arc;

use reins_mesh::tls::Credentials;
use reins_mesh::{Channel, Service};
use run_service_client::RunServiceClient;
use tokio::net::TcpSocket;

use super::*;

/// A mesh with a second runtime, which nothing restarts. The gateway reaches both.
struct Pair {
    second: Process,
    second_address: String,
    mesh: Mesh,
    fake: Fake,
    gate: Gate,
}

impl Pair {
    /// A run looks up, sends and answers. Its input names the part that is held at the gate:
    /// `model` (the reply after the write), `read` or `write`.
    async fn start(second_lease: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let second_address = socket.local_addr().unwrap().to_string();
        let builder =
            Mesh::builder().postgres().args(["--replica", &format!("runtime={second_address}")]);
        let (mesh, fake, gate) = (builder.start().await, Fake::start().await, Gate::default());
        let listener = socket.listen(128).unwrap().into_std().unwrap();
        let second = mesh.replica("runtime", &listener, &[("REINS_LEASE", second_lease)]);

        let hold = |part: &'static str| {
            let gate = gate.clone();
            move |run: &str, reply: Reply| if run == part { reply.held(&gate) } else { reply }
        };
        let held = hold("model");
        fake.on_model(move |request| {
            let run = conversations::said(request).pop().unwrap();
            match request.step() {
                0 => Reply::call("lookup", json!({ "run": run })),
                1 => Reply::call("send", json!({ "run": run })),
                _ => held(&run, Reply::text("Done")),
            }
        });
        for (path, held) in [("/tools/lookup", hold("read")), ("/tools/send", hold("write"))] {
            fake.on(path, move |call| {
                held(call.json()["run"].as_str().unwrap(), Reply::json(json!({})))
            });
        }
        let agent = fake.assistant(&[("lookup", "read"), ("send", "write")]);
        mesh.apply(
            &agent.replace("effect: write\n", "effect: write\napproval: never\ntimeout: 20s\n"),
        )
        .await;
        Self { second, second_address, mesh, fake, gate }
    }

    /// Starts a turn on one particular runtime, by calling it as the gateway does.
    async fn turn_on(&self, address: &str, conversation: &str, input: &str) -> String {
        let credentials = Arc::new(Credentials::read(&self.mesh.certs("gateway")).unwrap());
        let channel =
            Channel::new(Service::Runtime, address, tokio::sync::watch::channel(credentials).1);
        let caller = Caller { tenant: "default".into(), user: "admin".into(), ..Caller::default() };
        let spec = spec("assistant", input)
            .map(|it| RunSpec { conversation_id: conversation.into(), ..it });
        let request = CreateRunRequest {
            spec,
            request_id: format!("{conversation}/{input}"),
            ..Default::default()
        };
        eventually("the runtime to accept a run", async || {
            let mut runtime = RunServiceClient::new(channel.clone());
            let created = runtime.create_run(reins_mesh::request(&caller, request.clone())).await;
            Some(created.ok()?.into_inner().run?.id)
        })
        .await
    }

    /// Has the second runtime hold a run in a model call, one in a read and one in a write.
    async fn hold_three_runs(&self) -> [String; 3] {
        let mut ids = Vec::new();
        for part in ["model", "read", "write"] {
            ids.push(self.turn_on(&self.second_address, part, part).await);
        }
        self.gate.reached(3).await;
        ids.try_into().unwrap()
    }

    /// The idempotency key of each request that a tool got from a run.
    fn keys(&self, tool: &str, run: &str) -> Vec<String> {
        let calls = self.fake.requests(&format!("/tools/{tool}"));
        let of_run = calls.iter().filter(|call| call.json()["run"] == run);
        of_run.map(|call| call.header("idempotency-key").unwrap().to_owned()).collect()
    }

    async fn all_finish_with_one_write_each(&self, ids: &[String; 3]) {
        for (id, run) in ids.iter().zip(["model", "read", "write"]) {
            let finished = self.mesh.run_reaches(id, RunState::Succeeded).await;
            assert_eq!((finished.turns, statuses(&finished)), (3, vec![CallStatus::Succeeded; 2]));
            assert_eq!(
                self.keys("send", run).len(),
                1,
                "writes of the run that was held in its {run}"
            );
            assert_eq!(journal(&self.mesh, id).await.len() as i64, finished.last_sequence);
        }
    }
}

async fn loses_no_run_and_repeats_no_write(fault: Signal) {
    let pair = Pair::start("6s").await;
    let (ids, mesh) = (pair.hold_three_runs().await, &pair.mesh);
    let first = mesh.service("runtime").address.to_string();
    let next_turn = pair.turn_on(&first, "model", "again").await;
    pair.second.signal(fault);

    // The model and the read are asked again, and the write is not.
    pair.gate.reached(5).await;
    let held = mesh.run_reaches(&ids[2], RunState::Waiting).await;
    assert_eq!(held.pending_calls[0].kind(), PendingKind::UnknownOutcome);
    let reads = pair.keys("lookup", "read");
    assert_eq!(reads, [reads[0].as_str(); 2]);
    // A frozen owner thaws to find its answers waiting, and must not act on them.
    pair.gate.open();
    pair.second.signal(Signal::CONT);

    let resolution = Resolution::Succeeded.into();
    let request = ResolveCallRequest { run_id: ids[2].clone(), resolution, ..Default::default() };
    eventually("the deadline", async || mesh.runs().await.resolve_call(request.clone()).await.ok())
        .await;
    pair.all_finish_with_one_write_each(&ids).await;
    mesh.run_reaches(&next_turn, RunState::Succeeded).await;
    let histories: Vec<_> = pair.fake.model_requests().iter().map(conversations::said).collect();
    assert!(histories.contains(&vec!["model".into(), "again".into()]), "{histories:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_a_killed_replica_blocks_no_conversation_loses_no_run_and_repeats_no_write() {
    loses_no_run_and_repeats_no_write(Signal::KILL).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_a_replica_frozen_past_its_lease_is_fenced() {
    loses_no_run_and_repeats_no_write(Signal::STOP).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_sigterm_hands_runs_over_at_once_and_sees_a_write_to_its_end() {
    // No lease lapses in this test, so only a handover can move the runs.
    let mut pair = Pair::start("1h").await;
    let ids = pair.hold_three_runs().await;
    pair.second.signal(Signal::TERM);
    pair.gate.reached(5).await;
    assert!(!pair.second.has_exited());

    pair.gate.open();
    assert_eq!(pair.second.exit().await.code, 0);
    pair.all_finish_with_one_write_each(&ids).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_a_tool_that_outlasts_the_lease_is_not_sent_again_and_any_replica_streams_it() {
    let pair = Pair::start("4s").await;
    let ids = pair.hold_three_runs().await;
    // The gateway takes turns between the replicas, so one of these is served by each.
    let watches = [
        streams::watch(&pair.mesh, &ids[2], 2).await,
        streams::watch(&pair.mesh, &ids[2], 2).await,
    ];
    let database = pair.mesh.database.as_ref().unwrap().client().await;
    let lease = async || {
        let sql = "SELECT expire_time FROM reins_runtime.replicas JOIN reins_runtime.work ON owner = id LIMIT 1";
        database.query_one(sql, &[]).await.unwrap().get::<_, i64>(0)
    };
    let at_first = lease().await;
    eventually("two lifetimes of the lease", async || {
        (lease().await > at_first + 8000).then_some(())
    })
    .await;

    pair.gate.open();
    pair.all_finish_with_one_write_each(&ids).await;
    assert_eq!(pair.keys("lookup", "read").len(), 1);
    let last = journal(&pair.mesh, &ids[2]).await.len() as i64;
    for watch in watches {
        assert_eq!(streams::rest(watch).await, Vec::from_iter(3..=last));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_turns_sent_to_different_replicas_run_in_order() {
    let pair = Pair::start("6s").await;
    let replicas = [pair.second_address.clone(), pair.mesh.service("runtime").address.to_string()];
    let (inputs, mut last) = (["model", "b", "c", "d", "e"], String::new());
    for (input, replica) in inputs.iter().zip(replicas.iter().cycle()) {
        last = pair.turn_on(replica, "chat", input).await;
    }
    pair.gate.open();
    pair.mesh.run_reaches(&last, RunState::Succeeded).await;
    assert_eq!(conversations::said(&pair.fake.model_requests().pop().unwrap()), inputs);
}

#[tokio::test]
async fn a_run_that_every_owner_dies_with_is_failed_with_that_reason_and_its_neighbours_are_not() {
    let (fake, deadly, slow) = (Fake::start().await, Gate::default(), Gate::default());
    let mesh = Mesh::builder().env("REINS_LEASE", "1s").start().await;
    let replies = [Reply::text("Never").held(&deadly), Reply::text("Done").held(&slow)];
    fake.on_model(move |request| replies[usize::from(request.body.contains("harmless"))].clone());
    mesh.apply(&fake.assistant(&[])).await;
    let (culprit, neighbour) = (start(&mesh, "deadly").await, start(&mesh, "harmless").await);
    for owner in 1..=4 {
        tokio::join!(deadly.reached(owner), slow.reached(owner));
        mesh.crash("runtime", Signal::KILL).await;
    }

    // The fifth owner takes one at a time. The neighbour's reply comes only if it is the one.
    fake.received(MODEL_PATH, 9).await;
    let neighbour_is_first = fake.model_requests()[8].body.contains("harmless");
    if neighbour_is_first {
        slow.open();
        mesh.run_reaches(&neighbour, RunState::Succeeded).await;
    }
    deadly.reached(5).await;
    mesh.crash("runtime", Signal::KILL).await;
    slow.open();

    assert_eq!(mesh.run_reaches(&culprit, RunState::Failed).await.ending(), Ending::CrashLoop);
    mesh.run_reaches(&neighbour, RunState::Succeeded).await;
}
