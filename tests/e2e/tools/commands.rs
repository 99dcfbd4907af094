//! Command tools. The sandbox's own tests meet each of its limits; these show that a resource's
//! settings reach it, and what a run makes of the outcome.

#![cfg(target_os = "linux")]

use std::fs;

use serde_json::json;

use super::*;

/// A read tool that runs `script`, with these further keys.
fn script(name: &str, script: &str, mut keys: Value) -> String {
    keys["command"] = json!(["bash", "-c", script]);
    keys["effect"] = keys.get("effect").cloned().unwrap_or("read".into());
    resource("Tool", name, keys)
}

/// Applies a write `linger`, which starts a grandchild and never ends, and starts a call of it.
/// Returns the run's id and the grandchild's.
async fn linger(mesh: &Mesh, timeout: &str) -> (String, u32) {
    let file = mesh.file("pid", "");
    let sandbox = json!({"write": [file]});
    let keys =
        json!({"effect": "write", "approval": "never", "timeout": timeout, "sandbox": sandbox});
    mesh.apply(&script("linger", &format!("(sleep 600 & echo $! > {file}); sleep 600"), keys))
        .await;
    let run = mesh.cli(["tools", "call", "linger", "--detach"]).json().await;
    let pid =
        eventually("a grandchild", async || fs::read_to_string(&file).ok()?.trim().parse().ok());
    (run["id"].as_str().unwrap().to_owned(), pid.await)
}

async fn dies(pid: u32) {
    eventually("the grandchild's death", async || (!is_alive(pid)).then_some(())).await;
}

#[tokio::test]
async fn a_program_gets_its_arguments_environment_and_secrets_and_nothing_else() {
    let mesh = Mesh::builder().env("OF_THE_EXECUTOR", "private").start().await;
    mesh.cli(["secrets", "set", "token", "--host", "sandbox"]).stdin("open-sesame").await.ok();
    let env = json!({"env": {"CITY": "北京", "TOKEN": "${secret:token}"}});
    mesh.apply(&script("show", r#"cat; echo " $CITY ${#TOKEN} $TOKEN [$OF_THE_EXECUTOR]""#, env))
        .await;

    let shown = output(call(&mesh, "show", json!({"text": "$(exit 1)"})).await);
    assert_eq!(shown, r#"{"text":"$(exit 1)"} 北京 11 [secret:token] []"#);
}

#[tokio::test]
async fn files_and_the_network_need_grants_and_the_meshs_home_is_never_granted() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let note = mesh.file("note", "hello");
    let key = format!("cat {}", mesh.certs("tool-executor").join("tls.key").display());
    let connect = format!(": > /dev/tcp/127.0.0.1/{}; echo $?", fake.address.port());
    let tools = [
        script("note", &format!("cat {note}"), json!({"sandbox": {"read": [note]}})),
        script("key", &key, json!({})),
        script("home", &key, json!({"sandbox": {"read": [mesh.home.admin_key()]}})),
        script("offline", &connect, json!({})),
        script("online", &connect, json!({"sandbox": {"network": true}})),
    ];
    mesh.apply(&tools.concat()).await;

    let run = |tool| call(&mesh, tool, json!({}));
    assert_eq!(output(run("note").await), "hello");
    assert_fails(&run("key").await, CallStatus::Failed, "Permission denied");
    assert_fails(&run("home").await, CallStatus::Failed, "which is private");
    assert_eq!(
        (output(run("offline").await), output(run("online").await)),
        ("1".into(), "0".into())
    );
}

#[tokio::test]
async fn each_limit_and_failure_has_a_message_that_names_it() {
    let mesh = Mesh::start().await;
    let limit = |name: &str, most: i32| json!({"sandbox": {name: most}});
    let tools = [
        script("fails", "echo no such order >&2; exit 3", json!({})),
        script(
            "memory",
            "dd if=/dev/zero of=/dev/null bs=64M count=1",
            limit("max_memory_mib", 32),
        ),
        script("file", "exec head -c 2M /dev/zero > big", limit("max_file_mib", 1)),
        script("forks", "for i in {1..9}; do sleep 600 & done; wait", limit("max_processes", 4)),
        script("floods", "yes", json!({"effect": "write", "approval": "never"})),
        script("talks", "seq 100000", json!({"max_output_bytes": 4})),
        resource("Tool", "missing", json!({"approval": "never", "command": ["no-such-program"]})),
    ];
    mesh.apply(&tools.concat()).await;

    for (tool, message) in [
        ("fails", "status 3\nno such order"),
        ("memory", "memory"),
        ("file", "max_file_mib"),
        ("forks", "max_processes"),
        ("missing", "`no-such-program` is not in"),
    ] {
        assert_fails(&call(&mesh, tool, json!({})).await, CallStatus::Failed, message);
    }
    assert!(
        output(call(&mesh, "talks", json!({})).await).starts_with("1\n2\n[The output was over")
    );
    let flood = call(&mesh, "floods", json!({})).await;
    assert!(flood.pending_calls[0].reason.contains("far past the limit"), "{flood:#?}");
}

#[tokio::test]
async fn all_descendants_die_on_a_time_out_and_the_write_is_in_doubt() {
    let mesh = Mesh::start().await;
    let (id, grandchild) = linger(&mesh, "5s").await;
    let run = mesh.run_reaches(&id, RunState::Waiting).await;
    assert_eq!(run.pending_calls[0].kind(), PendingKind::UnknownOutcome);
    dies(grandchild).await;
}

#[tokio::test]
async fn all_descendants_die_on_cancel() {
    let mesh = Mesh::start().await;
    let (id, grandchild) = linger(&mesh, "10m").await;
    mesh.cli(["runs", "cancel", &id]).await.ok();
    dies(grandchild).await;
}

#[tokio::test]
async fn all_descendants_die_with_an_executor_that_is_killed() {
    let mesh = Mesh::start().await;
    let (id, grandchild) = linger(&mesh, "10m").await;
    mesh.crash("tool-executor", Signal::KILL).await;
    dies(grandchild).await;
    let run = mesh.run_reaches(&id, RunState::Waiting).await;
    assert_eq!(run.pending_calls[0].kind(), PendingKind::UnknownOutcome);
}
