//! The official MCP servers through the mesh. `REINS_TEST_MCP` names the folder into which
//! `install-mcp-servers` put them.

#![cfg(target_os = "linux")]

use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::json;

use super::*;

const EVERYTHING: &str = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";
const FILESYSTEM: &str = "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js";

pub(super) fn installed(path: &str) -> String {
    format!("{}/{path}", env::var("REINS_TEST_MCP").expect("REINS_TEST_MCP is a folder"))
}

pub(super) fn node() -> String {
    let found = Command::new("node").args(["-p", "process.execPath"]).output().unwrap();
    String::from_utf8(found.stdout).unwrap().trim().to_owned()
}

fn local(name: &str, command: Value, write: &[&str]) -> String {
    let sandbox = json!({"read": [installed("")], "write": write});
    let keys =
        json!({"command": command, "sandbox": sandbox, "trusted": true, "approval": "never"});
    resource("McpServer", name, keys)
}

async fn lists(mesh: &Mesh, tool: &str) {
    eventually(tool, async || {
        let listed = mesh.cli(["tools", "list"]).json().await;
        assert!(!listed["warnings"].to_string().contains("unavailable"), "{listed}");
        names(&listed["tools"]).contains(&tool).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the official MCP servers"]
async fn server_everything_works_in_the_sandbox() {
    let mesh = Mesh::start().await;
    mesh.apply(&local("all", json!([node(), installed(EVERYTHING)]), &[])).await;
    lists(&mesh, "all_echo").await;
    assert_eq!(output(call(&mesh, "all_echo", json!({"message": "你好"})).await), "Echo: 你好");
    assert_fails(&call(&mesh, "all_get-sum", json!({"a": 1})).await, CallStatus::Invalid, "`b`");
    assert!(output(call(&mesh, "all_get-tiny-image", json!({})).await).contains("image/png"));
    assert!(!output(call(&mesh, "all_get-env", json!({})).await).contains("REINS_"));
}

#[tokio::test]
#[ignore = "needs the official MCP servers"]
async fn server_everything_works_over_http_and_after_a_restart() {
    // The server has no setting for its interface, and would listen on all of them.
    const ON_LOOPBACK: &str = "data:text/javascript,import {Server} from 'node:net'; \
        const listen = Server.prototype.listen; \
        Server.prototype.listen = function (port, done) { \
            return listen.call(this, port, '127.0.0.1', done) }";
    let mesh = Mesh::start().await;
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let url = format!("http://127.0.0.1:{port}/mcp");
    let tools = json!({"get-sum": {"effect": "write", "approval": "never"}});
    mesh.apply(&resource("McpServer", "all", json!({"url": url, "trusted": true, "tools": tools})))
        .await;

    for tool in ["all_echo", "all_get-sum", "all_echo"] {
        let mut command = Command::new(node());
        command.args(["--import", ON_LOOPBACK, &installed(EVERYTHING), "streamableHttp"]);
        command.env("PORT", port.to_string());
        let mut server = Process::start(command, Stdio::null());
        server.printed("listening").await;
        let arguments = json!({"message": "42", "a": 40, "b": 2});
        assert!(output(call(&mesh, tool, arguments).await).contains("42"));
    }
}

#[tokio::test]
#[ignore = "needs the official MCP servers"]
async fn server_filesystem_reaches_only_what_the_sandbox_grants() {
    let mesh = Mesh::start().await;
    let (outside, shared) = (mesh.file("private", "text"), mesh.dir().join("shared"));
    fs::create_dir(&shared).unwrap();
    // The server itself allows more than the sandbox does.
    let command = json!([node(), installed(FILESYSTEM), shared, mesh.dir()]);
    mesh.apply(&local("fs", command, &[shared.to_str().unwrap()])).await;
    lists(&mesh, "fs_write_file").await;

    let path = shared.join("笔记.txt");
    for content in ["first", "second"] {
        output(call(&mesh, "fs_write_file", json!({"path": path, "content": content})).await);
        assert_eq!(output(call(&mesh, "fs_read_text_file", json!({"path": path})).await), content);
    }
    let refused = call(&mesh, "fs_read_text_file", json!({"path": outside})).await;
    assert_fails(&refused, CallStatus::Failed, "EACCES");
}

#[tokio::test]
#[ignore = "needs the official MCP servers"]
async fn mcp_server_time_serves_an_agent() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let agent = fake.assistant(&[]).replace("tools: []", "tools: ['time_*']");
    mesh.apply(&(agent + &local("time", json!([installed("venv/bin/mcp-server-time")]), &[])))
        .await;
    lists(&mesh, "time_convert_time").await;
    let noon =
        json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Shanghai"});
    fake.script([Reply::call("time_convert_time", noon), Reply::text("done")]);

    output(mesh.run("assistant", "When is noon UTC in Shanghai?").await);
    assert!(results(&fake)[0].contains("T20:00:00+08:00"), "{:?}", results(&fake));
}
