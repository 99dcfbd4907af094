//! `reins conformance` on the built-in services, and `reins up --replace`. The services in Python,
//! the broken ones among them, are tested in tests/examples.

use std::net::TcpListener;
use std::os::fd::OwnedFd;

use crate::support::*;

async fn conforms(mesh: &Mesh, service: &str) {
    let address = mesh.service(service).address.to_string();
    let report = mesh.cli(["conformance", service, &address]).await.ok();
    assert!(report.ends_with("passed, 0 failed, 0 skipped.\n"), "{report}");
}

#[tokio::test]
async fn the_built_in_runtime_conforms() {
    conforms(&Mesh::start().await, "runtime").await;
}

#[tokio::test]
async fn the_built_in_registry_and_executor_conform() {
    let mesh = Mesh::start().await;
    tokio::join!(conforms(&mesh, "tool-registry"), conforms(&mesh, "tool-executor"));
}

#[tokio::test]
async fn the_built_in_memory_and_evaluator_conform() {
    let mesh = Mesh::start().await;
    tokio::join!(conforms(&mesh, "memory"), conforms(&mesh, "evaluator"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_built_in_services_conform_on_postgres() {
    let mesh = Mesh::builder().postgres().start().await;
    for service in ["runtime", "tool-registry", "memory", "evaluator"] {
        conforms(&mesh, service).await;
    }
}

#[tokio::test]
async fn a_failure_says_what_the_service_did() {
    let mesh = Mesh::builder().env("REINS_TOOL_HOSTS", "tools.invalid").start().await;
    let address = mesh.service("tool-executor").address.to_string();
    let args = ["conformance", "tool-executor", &address, "--only", "has no body", "--json"];
    let output = mesh.cli(args).await;
    let report = output.json();
    assert_eq!((output.code, report["failed"].as_u64()), (1, Some(1)), "{output}");
    assert_eq!(report["checks"][0]["name"], "http: a get or a delete has no body");
    assert_eq!(
        report["checks"][0]["detail"],
        "what the tool received should have 2 items, not 0: []"
    );

    let impostor = mesh.cli(["conformance", "memory", &address]).await;
    impostor.fails(1, "a certificate for memory.reins.internal");
}

#[tokio::test]
async fn bad_usage_says_what_to_set() {
    let home = tempfile::tempdir().unwrap();
    let cli = |args: &[&str]| Cli::new(home.path(), ["conformance"].iter().chain(args));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let address = address.as_str();

    cli(&["memroy", address]).await.fails(2, "did you mean `memory`");
    cli(&["gateway", address]).await.fails(2, "behind the gateway");
    cli(&["memory", "localhost"]).await.fails(2, "HOST:PORT");
    cli(&["memory", address]).await.fails(2, "reins certs init");
    Cli::new(home.path(), ["certs", "init"]).await.ok();
    cli(&["memory", address, "--only", "nonsense"]).await.fails(2, "--only");
    cli(&["runtime", address]).await.fails(2, "--peer tool-registry=");
    cli(&["memory", address]).await.fails(1, "cannot reach the memory");
}

#[tokio::test]
async fn up_says_how_to_start_a_replacement_and_waits_for_it() {
    let home = tempfile::tempdir().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let replace = format!("runtime={}", listener.local_addr().unwrap());
    let cli = |args: &[&str]| Cli::new(home.path(), args);
    let mut up = cli(&["up", "--listen", "127.0.0.1:0", "--replace", &replace]).spawn();
    up.printed("REINS_PEERS").await;

    let mut runtime = cli(&["serve", "runtime", "--listen", "inherit"]).into_command();
    let advice = up.stderr();
    let settings =
        advice.lines().filter_map(|line| line.strip_prefix("  export ")?.split_once('='));
    runtime.envs(settings.map(|(name, value)| (name, value.trim_matches('\''))));
    runtime.env("REINS_DATABASE", home.path().join("own.db"));
    runtime.env("REINS_SECRETS_KEY_FILE", home.path().join("secrets.key"));
    runtime.env("REINS_METRICS_LISTEN", "127.0.0.1:0");
    let _runtime = Process::start(runtime, OwnedFd::from(listener).into());
    up.printed("Reins is ready").await;

    let agent = "kind: Model\nname: m\napi: scripted\nscript: [{replies: [{text: yours}]}]\n\
                 ---\nkind: Agent\nname: a\nmodel: m";
    cli(&["apply", "-f", "-"]).stdin(agent).await.ok();
    assert_eq!(cli(&["run", "a", "whose?"]).json().await["output"], "yours");
    assert!(!home.path().join("data/runtime.db").exists());
}
