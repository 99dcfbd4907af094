//! `reins up` and `reins status`.

use std::collections::HashSet;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reins_mesh::pki::Authority;
use reins_mesh::tls::Credentials;
use reins_proto::v1::RunState;

use crate::support::*;

fn pids(mesh: &Mesh) -> [u32; 6] {
    SERVICES.map(|name| mesh.service(name).pid)
}

pub(super) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn up_runs_six_processes_on_loopback_with_keys_that_only_the_owner_can_read() {
    let mesh = Mesh::start().await;
    let status = mesh.cli(["status"]).json().await;
    let services = status["services"].as_array().unwrap();
    let names: HashSet<_> =
        services.iter().map(|service| service["name"].as_str().unwrap()).collect();
    assert_eq!(names, SERVICES.into());
    let pids: HashSet<_> =
        services.iter().map(|service| service["pid"].as_u64().unwrap()).collect();
    assert_eq!(pids.iter().filter(|pid| is_alive(**pid as u32)).count(), 6);
    assert!(services.iter().all(|s| s["address"].as_str().unwrap().starts_with("127.0.0.1:")));

    let mut private = files_under(&mesh.home.certs());
    private.extend([mesh.home.admin_key(), mesh.home.secrets_key(), mesh.home.data()]);
    assert!(private.len() > 6 * 3);
    for path in private {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn each_service_that_dies_is_restarted_at_its_address() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::call("lookup", serde_json::json!({})), Reply::text("done")]);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    for name in SERVICES {
        let before = mesh.service(name);
        mesh.crash(name, Signal::KILL).await;
        assert_eq!(mesh.service(name).address, before.address);
        assert!(mesh.logs().contains(&format!("the {name} stopped")));
    }
    assert_eq!(mesh.run("assistant", "hi").await.output, "done");
    assert_eq!(fake.requests("/tools/lookup").len(), 1);
}

#[tokio::test]
async fn status_fails_while_one_service_does_not_answer() {
    let mesh = Mesh::start().await;
    let memory = mesh.service("memory").pid;
    signal(memory, Signal::STOP);
    let output = mesh.cli(["status", "--json"]).await;
    signal(memory, Signal::CONT);

    assert_eq!(output.code, 1, "{output}");
    let status = output.json();
    let mut services = status["services"].as_array().unwrap().iter();
    assert_eq!(services.find(|service| service["name"] == "memory").unwrap()["ready"], false);
    mesh.ready().await;
}

#[tokio::test]
async fn a_stopped_mesh_leaves_no_process_and_keeps_its_data() {
    let (fake, mut mesh) = (Fake::start().await, Mesh::start().await);
    fake.script([Reply::text("done")]);
    mesh.apply(&fake.assistant(&[])).await;
    let (run, key, pids) = (mesh.run("assistant", "hi").await, mesh.admin_key(), pids(&mesh));

    mesh.stop().await;
    assert!(!pids.into_iter().any(is_alive));
    mesh.cli(["status"]).await.fails(1, "reins up");

    mesh.restart().await;
    assert_eq!(mesh.cli(["runs", "show", &run.id]).key(&key).json().await["output"], "done");
}

#[tokio::test]
async fn a_killed_launcher_leaves_no_process_and_no_stale_lock() {
    let mut mesh = Mesh::start().await;
    let pids = pids(&mesh);
    signal(pids[1], Signal::STOP);
    mesh.launcher.kill();
    eventually("the services to end", async || (!pids.into_iter().any(is_alive)).then_some(()))
        .await;
    mesh.cli(["status"]).await.fails(1, "reins up");
    mesh.restart().await;
}

#[tokio::test]
async fn a_second_up_on_the_same_home_says_so_and_disturbs_nothing() {
    let mesh = Mesh::start().await;
    mesh.cli(["up", "--listen", "127.0.0.1:0"]).await.fails(1, "already running");
    mesh.cli(["status"]).await.ok();
}

#[tokio::test]
async fn a_busy_port_is_named_with_the_remedy() {
    let (home, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let output = Cli::new(home.path(), ["up", "--listen", &address]).await;
    output.fails(2, &format!("cannot listen on {address}"));
    output.fails(2, "--listen");
}

#[tokio::test]
async fn a_wrong_setting_of_a_service_stops_the_launch() {
    let home = tempfile::tempdir().unwrap();
    let up = Cli::new(home.path(), ["up", "--listen", "127.0.0.1:0"]);
    let output = up.env("REINS_MAX_CALLS", "many").await;
    output.fails(1, "the tool-executor stopped as it started");
    output.fails(1, "--max-calls");
}

#[tokio::test]
async fn files_are_applied_before_the_mesh_is_ready() {
    let (fake, file) = (Fake::start().await, tempfile::NamedTempFile::new().unwrap());
    fake.script([Reply::text("done")]);
    fs::write(&file, fake.assistant(&[])).unwrap();
    let mesh = Mesh::builder().args(["-f", file.path().to_str().unwrap()]).start().await;
    assert_eq!(mesh.run("assistant", "hi").await.output, "done");
}

#[tokio::test]
async fn a_certificate_near_its_end_is_renewed() {
    let mut mesh = Mesh::start().await;
    let expiry = |mesh: &Mesh| Credentials::read(&mesh.certs("memory")).unwrap().expiry;
    mesh.stop().await;
    let authority = Authority::open(&mesh.home.certs()).unwrap();
    authority.issue(reins_mesh::Service::Memory, &[], Duration::from_secs(3600)).unwrap();
    let short = expiry(&mesh);
    mesh.restart().await;
    assert!(expiry(&mesh) > short + Duration::from_secs(80 * 24 * 3600));
}

#[tokio::test]
async fn a_service_can_be_replaced_by_one_that_runs_elsewhere() {
    let (fake, dir) = (Fake::start().await, tempfile::tempdir().unwrap());
    fake.script([Reply::call("lookup", serde_json::json!({})), Reply::text("done")]);
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let replacement = format!("tool-executor={}", socket.local_addr().unwrap());
    let cli = |args: &[&str]| Cli::new(dir.path(), args);
    let mut up = cli(&["up", "--listen", "127.0.0.1:0", "--replace", &replacement]).spawn();

    let certs = dir.path().join("certs/tool-executor");
    eventually("its certificate", async || certs.join("tls.crt").exists().then_some(())).await;
    let serve = cli(&["serve", "tool-executor", "--listen", "inherit", "--tls-dir"]).arg(certs);
    let _executor = Process::start(serve.into_command(), std::os::fd::OwnedFd::from(socket).into());
    up.printed("Reins is ready").await;

    cli(&["apply", "-f", "-"]).stdin(fake.assistant(&[("lookup", "read")])).await.ok();
    assert_eq!(cli(&["run", "assistant", "hi"]).await.ok(), "done\n");
    assert_eq!(fake.requests("/tools/lookup").len(), 1);
    assert!(
        !fs::read_to_string(dir.path().join("services.json"))
            .unwrap()
            .contains(r#""name": "tool-executor""#)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_a_run_completes_and_no_sqlite_file_is_made() {
    let (fake, mesh) = (Fake::start().await, Mesh::builder().postgres().start().await);
    fake.script([Reply::call("lookup", serde_json::json!({})), Reply::text("done")]);
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    assert_eq!(mesh.run("assistant", "hi").await.state(), RunState::Succeeded);
    let files = files_under(mesh.home.root());
    assert!(!files.iter().any(|path| path.extension().is_some_and(|end| end == "db")), "{files:?}");
}
