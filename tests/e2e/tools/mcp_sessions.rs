//! Whose session with an MCP server a call gets.

#![cfg(target_os = "linux")]

use serde_json::json;

use super::mcp::LOCAL;
use super::pools::Seat;
use super::*;

fn server(name: &str, mut keys: Value) -> String {
    keys["command"] = json!(["bash", "-c", LOCAL, "server", "/dev/null"]);
    keys["approval"] = "never".into();
    resource("McpServer", name, keys)
}

/// The process that serves `user`.
async fn pid(mesh: &Mesh, server: &str, user: &str) -> u32 {
    let call = mesh.cli(["tools", "call", &format!("{server}_pid"), "--user", user]);
    call.await.ok().trim().parse().unwrap()
}

async fn ends(pid: u32) {
    eventually("the server's end", async || (!is_alive(pid)).then_some(())).await;
}

#[tokio::test]
async fn each_user_keeps_a_process_of_their_own_across_a_pool_until_they_are_forgotten() {
    let (first, second) = (Seat::any(), Seat::any());
    let pool = format!("workers={},{}", first.1, second.1);
    let mesh = Mesh::builder().env("REINS_POOLS", pool).start().await;
    let _executors = tokio::join!(first.start(&mesh, &[]), second.start(&mesh, &[]));
    mesh.apply(&server("own", json!({"pool": "workers"}))).await;

    let (ann, bob) = (pid(&mesh, "own", "ann").await, pid(&mesh, "own", "bob").await);
    assert_ne!(ann, bob);
    for _ in 0..3 {
        assert_eq!(pid(&mesh, "own", "ann").await, ann);
    }
    mesh.cli(["users", "forget", "ann"]).await.ok();
    ends(ann).await;
    assert_eq!(pid(&mesh, "own", "bob").await, bob);
}

#[tokio::test]
async fn a_server_may_be_shared_and_a_full_executor_closes_the_session_used_longest_ago() {
    let mesh = Mesh::builder().env("REINS_MAX_MCP_PROCESSES", "3").start().await;
    mesh.apply(&(server("common", json!({"shared": true})) + &server("own", json!({})))).await;
    assert_eq!(pid(&mesh, "common", "ann").await, pid(&mesh, "common", "bob").await);

    let first = pid(&mesh, "own", "ann").await;
    for user in ["bob", "cyd", "dee"] {
        pid(&mesh, "own", user).await;
    }
    ends(first).await;
}
