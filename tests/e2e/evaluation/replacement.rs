//! The evaluator beside a runtime that serves only the RPCs of Reins 0.1.0.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;

use axum::http::Request;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity, Server, ServerTlsConfig};
use tower::ServiceExt;

use super::*;

const NEWER: [&str; 4] = ["/GetOpening", "/PinAgent", "/CheckVariables", "ReleaseService/"];

/// Starts a proxy that passes the evaluator's calls on to `runtime`, all but the newer ones, and
/// returns its address.
async fn older_runtime(certs: &Path, runtime: &str) -> String {
    let pem = |service: &str, file: &str| std::fs::read(certs.join(service).join(file)).unwrap();
    let identity =
        |service: &str| Identity::from_pem(pem(service, "tls.crt"), pem(service, "tls.key"));
    let ca = Certificate::from_pem(pem("runtime", "ca.crt"));
    let as_evaluator = ClientTlsConfig::new()
        .ca_certificate(ca.clone())
        .identity(identity("evaluator"))
        .domain_name("runtime.reins.internal");
    let endpoint = Channel::from_shared(format!("https://{runtime}")).unwrap();
    let channel = endpoint.tls_config(as_evaluator).unwrap().connect_lazy();
    let proxy = tower::service_fn(move |request: Request<Body>| {
        let channel = channel.clone();
        async move {
            if NEWER.iter().any(|method| request.uri().path().contains(method)) {
                return Ok(Status::unimplemented("no such method").into_http::<Body>());
            }
            channel.oneshot(request).await
        }
    });
    let as_runtime = ServerTlsConfig::new().identity(identity("runtime")).client_ca_root(ca);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = Server::builder().tls_config(as_runtime).unwrap();
    tokio::spawn(server.serve_with_incoming(proxy, TcpIncoming::from(listener)));
    address
}

#[tokio::test]
async fn runs_are_recorded_and_replayed_without_the_newer_rpcs() {
    let home = tempfile::tempdir().unwrap();
    let cli = |line: &str| Cli::new(home.path(), line.split(' '));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut up = cli(&format!("up --listen 127.0.0.1:0 --replace evaluator={address}")).spawn();
    up.printed("REINS_PEERS").await;

    let mut evaluator = cli("serve evaluator --listen inherit").into_command();
    for line in up.stderr().lines() {
        let Some((name, value)) = line.strip_prefix("  export ").and_then(|it| it.split_once('='))
        else {
            continue;
        };
        let mut value = value.trim_matches('\'').to_owned();
        if let Some(runtime) = value.split(' ').find_map(|peer| peer.strip_prefix("runtime=")) {
            let older = older_runtime(&home.path().join("certs"), runtime).await;
            value = value.replace(runtime, &older);
        }
        evaluator.env(name, value);
    }
    evaluator.env("REINS_DATABASE", home.path().join("own.db"));
    evaluator.env("REINS_METRICS_LISTEN", "127.0.0.1:0");
    let _evaluator = Process::start(evaluator, OwnedFd::from(listener).into());
    up.printed("Reins is ready").await;

    let agent = "kind: Model\nname: m\napi: scripted\nscript: [{replies: [{text: Hello}]}]\n\
                 ---\nkind: Agent\nname: a\nmodel: m";
    cli("apply -f -").stdin(agent).await.ok();
    cli("run a One --session talk").await.ok();
    let run = id(&cli("run a Two --session talk").json().await);
    cli(&format!("eval add {run} --dataset real")).await.ok();
    let case: Value = serde_json::from_str(&cli("eval export real").await.ok()).unwrap();
    assert_eq!(case["input"], json!(["One", "Two"]));
    assert!(cli("eval run real --agent a").await.ok().contains("1 passed"));
}
