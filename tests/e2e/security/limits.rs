//! What the gateway refuses for its own sake.

use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{
    CreateRunRequest, ListMemoriesRequest, ListRunsRequest, WatchPendingCallsRequest,
};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{Replica, audit_entries, spec, whoami};
use crate::support::*;

#[track_caller]
fn assert_retryable(refusal: &Status) {
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal}");
    assert!(refusal.get_details_retry_info().unwrap().retry_delay.is_some());
}

#[tokio::test]
async fn one_tenants_flood_does_not_starve_another() {
    let mesh = Mesh::start().await;
    let replica =
        Replica::start(&mesh, &[("REINS_TENANT_RATE", "1"), ("REINS_TENANT_OPEN_CALLS", "2")]);
    let runs_of = async |tenant| {
        let key = mesh.create_key(tenant, "li", &["user"]).await;
        RunServiceClient::new(replica.connect_as(&key).await)
    };
    let (mut caller, mut watcher, mut quiet) =
        (runs_of("a").await, runs_of("b").await, runs_of("c").await);

    let refusal = eventually("the rate limit", async || {
        caller.list_runs(ListRunsRequest::default()).await.err()
    });
    assert_retryable(&refusal.await);
    let mut watch = async || watcher.watch_pending_calls(WatchPendingCallsRequest::default()).await;
    let _open = [watch().await.unwrap(), watch().await.unwrap()];
    assert_retryable(&watch().await.unwrap_err());
    quiet.list_runs(ListRunsRequest::default()).await.unwrap();
}

#[tokio::test]
async fn a_tenant_has_only_so_many_runs_at_once() {
    let mesh = Mesh::builder().env("REINS_MAX_RUNS_PER_TENANT", "2").start().await;
    let (fake, gate) = (Fake::start().await, Gate::default());
    fake.script([Reply::text("done").held(&gate)]);
    mesh.apply(&fake.assistant(&[])).await;
    let mut runs = mesh.runs().await;
    let request = CreateRunRequest { spec: spec("assistant", "hello"), ..Default::default() };
    for _ in 0..2 {
        runs.create_run(request.clone()).await.unwrap();
    }
    assert_retryable(&runs.create_run(request.clone()).await.unwrap_err());
    gate.open();
    eventually("room for a run", async || runs.create_run(request.clone()).await.ok()).await;
}

#[tokio::test]
async fn a_request_that_is_too_large_or_too_deep_is_refused_and_recorded() {
    let mesh = Mesh::builder().env("REINS_MAX_REQUEST_BYTES", "4096").start().await;
    let large =
        CreateRunRequest { spec: spec("assistant", &"x".repeat(1 << 20)), ..Default::default() };
    let mut deep = CreateRunRequest { spec: spec("", &"[".repeat(65)), ..Default::default() };
    deep.spec.as_mut().unwrap().tool = "lookup".into();
    for (request, reason) in [(large, "REQUEST_TOO_LARGE"), (deep, "JSON_TOO_DEEP")] {
        let refusal = mesh.runs().await.create_run(request).await.unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal}");
        assert_eq!(reins_mesh::error::reason(&refusal).unwrap(), reason);
    }
    let entries = audit_entries(&mesh, "run.create").await;
    assert_eq!(
        entries.iter().map(|entry| &entry.decision).collect::<Vec<_>>(),
        ["resource_exhausted"; 2]
    );
}

#[tokio::test]
async fn a_call_to_a_service_that_hangs_ends_at_the_deadline() {
    use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
    let mesh = Mesh::start().await;
    let replica = Replica::start(&mesh, &[("REINS_CALL_TIMEOUT", "300ms")]);
    let connection = replica.connect_as(&mesh.admin_key()).await;
    whoami(connection.clone()).await.unwrap();

    signal(mesh.service("memory").pid, Signal::STOP);
    let mut memory = LongTermMemoryServiceClient::new(connection);
    let outcome =
        within("the deadline", memory.list_memories(ListMemoriesRequest::default())).await;
    signal(mesh.service("memory").pid, Signal::CONT);
    assert_eq!(outcome.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_request_may_be_gzip_within_the_limit_and_must_come_over_http_2() {
    use std::io::Write;

    use prost::Message;

    let mesh = Mesh::start().await;
    let ca = reqwest::Certificate::from_pem(&std::fs::read(mesh.home.ca()).unwrap()).unwrap();
    let address = std::fs::read_to_string(mesh.home.address()).unwrap();
    let url = format!(
        "https://{}/reins.v1.RunService/ListRuns",
        address.trim().trim_start_matches("https://")
    );
    let send = async |client: reqwest::ClientBuilder, agent: String| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packer.write_all(&ListRunsRequest { agent, ..Default::default() }.encode_to_vec()).unwrap();
        let packed = packer.finish().unwrap();
        let request = client.no_proxy().tls_certs_only([ca.clone()]).build().unwrap().post(&url);
        let request =
            request.header("content-type", "application/grpc").header("grpc-encoding", "gzip");
        let frame = [&[1], &(packed.len() as u32).to_be_bytes()[..], &packed].concat();
        request.bearer_auth(mesh.admin_key()).body(frame).send().await.unwrap()
    };
    // This installs the process's provider of cryptography.
    reins_address::HttpClient::new(|builder| builder).reaching(&url.parse().unwrap()).unwrap();
    let client = reqwest::Client::builder;

    let taken = send(client(), "assistant".into()).await;
    assert_eq!(
        (taken.headers().get("grpc-status"), &taken.headers()["grpc-accept-encoding"]),
        (None, &"identity,gzip".parse().unwrap())
    );
    assert_eq!(send(client(), "a".repeat(20 << 20)).await.headers()["grpc-status"], "8");
    assert_eq!(send(client().http1_only(), "assistant".into()).await.status(), 505);
}
