//! A service that starts before what it depends on.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use reins::home::Home;
use reins::launcher::Record;
use serde_json::Value;
use tokio::net::TcpSocket;

use crate::support::{Cli, Process, SERVICES, Signal, eventually};

/// An address that refuses connections for as long as the socket is kept.
pub(super) fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Starts one service alone, with all of its peers at `absent`.
async fn serve(dir: &Path, service: &str, database: &str, absent: SocketAddr) -> Process {
    Cli::new(dir, ["certs", "init"]).await.ok();
    let peers: Vec<_> = SERVICES.iter().map(|peer| format!("{peer}={absent}")).collect();
    Cli::new(dir, ["serve", service, "--listen", "127.0.0.1:0", "--database", database])
        .env("REINS_TLS_DIR", dir.join("certs").join(service))
        .env("REINS_PEERS", peers.join(" "))
        .env("REINS_METRICS_LISTEN", "127.0.0.1:0")
        .env("REINS_METRICS_TARGET_FILE", dir.join("target.json"))
        .spawn()
}

async fn probe(dir: &Path, path: &str) -> u16 {
    let file = std::fs::read(dir.join("target.json")).unwrap();
    let groups: Value = serde_json::from_slice(&file).unwrap();
    let url = format!("http://{}{path}", groups[0]["targets"][0].as_str().unwrap());
    reins_mesh::tls::install_provider();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client.get(url).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn without_its_database_a_service_waits_alive_and_not_ready() {
    let (_socket, absent) = closed_port();
    let database = format!("postgres://reins@{absent}/reins");
    for service in SERVICES.into_iter().filter(|service| *service != "tool-executor") {
        let dir = tempfile::tempdir().unwrap();
        let mut process = serve(dir.path(), service, &database, absent).await;
        eventually(&format!("the {service} to try again"), async || {
            assert!(!process.has_exited(), "the {service} gave up");
            (process.stderr().matches("waiting for the database").count() > 1).then_some(())
        })
        .await;
        assert_eq!(probe(dir.path(), "/livez").await, 200, "{service}");
        assert_eq!(probe(dir.path(), "/readyz").await, 503, "{service}");
    }
}

#[tokio::test]
async fn alone_a_service_is_ready_or_says_which_peer_it_waits_for() {
    let (_socket, absent) = closed_port();
    let alone = async |service: &str, awaited: Option<&str>| {
        let dir = tempfile::tempdir().unwrap();
        let database = dir.path().join("service.db").display().to_string();
        let mut process = serve(dir.path(), service, &database, absent).await;
        let Some(peer) = awaited else {
            process.printed("listening").await;
            let is_ready = async || (probe(dir.path(), "/readyz").await == 200).then_some(());
            return eventually(&format!("the {service} to be ready"), is_ready).await;
        };
        process.printed(&format!("waiting for the {peer}")).await;
        assert_eq!(probe(dir.path(), "/livez").await, 200, "{service}");
        assert_eq!(probe(dir.path(), "/readyz").await, 503, "{service}");
        process.signal(Signal::TERM);
        process.exit().await.ok();
    };
    tokio::join!(
        alone("gateway", Some("tool-registry")),
        alone("runtime", Some("tool-registry")),
        alone("evaluator", Some("runtime")),
        alone("tool-registry", None),
        alone("tool-executor", None),
        alone("memory", None),
    );
}

/// The services that `reins status` finds ready. It asks each one's gRPC health service.
async fn ready_services(home: &Path, gateway: &str) -> Vec<String> {
    let key = std::fs::read_to_string(home.join("admin.key")).unwrap();
    let status = Cli::new(home, ["status", "--json"]).key(key.trim());
    let status = status.env("REINS_SERVER", gateway).env("REINS_CA", home.join("certs/ca.crt"));
    let status = status.await.json();
    let ready = status["services"].as_array().unwrap().iter().filter(|it| it["ready"] == true);
    ready.map(|service| service["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn services_wait_for_a_late_peer_and_stay_ready_when_it_goes() {
    let dir = tempfile::tempdir().unwrap();
    let home = dir.path();
    let ((socket, memory), (_socket, evaluator)) = (closed_port(), closed_port());
    let up = Cli::new(home, ["up", "--listen", "127.0.0.1:0"]);
    let up = up.arg(format!("--replace=memory={memory}"));
    let mut up = up.arg(format!("--replace=evaluator={evaluator}")).spawn();
    up.printed("waiting: the memory is not ready").await;
    up.printed("waiting for the memory").await;
    let records = Record::read_all(&Home::new(home.to_owned()));
    let gateway = records.iter().find(|it| it.name == "gateway").unwrap().address.to_string();
    let ready_are = async |expected: &[&str]| {
        let matches = async || (ready_services(home, &gateway).await == expected).then_some(());
        eventually(&format!("just {expected:?} to be ready"), matches).await;
    };
    ready_are(&["tool-registry", "tool-executor"]).await;

    let listener = socket.listen(128).unwrap().into_std().unwrap();
    let serve = Cli::new(home, ["serve", "memory", "--listen", "inherit"])
        .env("REINS_TLS_DIR", home.join("certs/memory"))
        .env("REINS_DATABASE", home.join("late.db"));
    let mut late = Process::start(serve.into_command(), OwnedFd::from(listener).into());
    // The evaluator never comes, and nobody waits for it.
    ready_are(&["gateway", "runtime", "tool-registry", "tool-executor", "memory"]).await;

    late.kill();
    let others = ["gateway", "runtime", "tool-registry", "tool-executor"];
    ready_are(&others).await;
    // Longer than the longest pause between two checks of a peer.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(ready_services(home, &gateway).await, others);
}
