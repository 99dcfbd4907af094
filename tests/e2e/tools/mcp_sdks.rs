//! A server on each official SDK, over each transport that it has.

#![cfg(target_os = "linux")]

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use serde_json::json;

use super::mcp_official::{installed, node};
use super::*;

async fn works(program: String, script: &str, transports: &[&str]) {
    let mesh = Mesh::start().await;
    for &transport in transports {
        let (mut keys, _server);
        if transport == "stdio" {
            keys = json!({"command": [program, installed(script), transport], "sandbox": {"read": [installed("")]}});
        } else {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let mut command = Command::new(&program);
            command.args([&installed(script), transport, &address.port().to_string()]);
            _server = Process::start(command, Stdio::null());
            eventually("the server", async || TcpStream::connect(address).ok()).await;
            keys = json!({"url": format!("http://{address}/{}", if transport == "sse" { "sse" } else { "mcp" })});
        }
        keys["tools"] = json!({"stock": {"effect": "read"}});
        mesh.apply(&resource("McpServer", "shop", keys)).await;

        let found = output(
            call(&mesh, "shop_stock", json!({"item": "tea", "count": 9007199254740991_u64})).await,
        );
        assert_eq!(found.matches("9007199254740991").count(), 1, "{transport}: {found}");
        assert_fails(
            &call(&mesh, "shop_stock", json!({"item": "tea", "count": -1})).await,
            CallStatus::Failed,
            "",
        );
    }
}

async fn python(version: &str, transports: &[&str]) {
    works(installed(&format!("python-{version}/bin/python")), "sdk_server.py", transports).await;
}

#[tokio::test]
#[ignore = "needs the official MCP SDKs"]
async fn python_1_6_works() {
    python("1.6.0", &["stdio", "sse"]).await;
}

#[tokio::test]
#[ignore = "needs the official MCP SDKs"]
async fn python_1_9_works() {
    python("1.9.4", &["stdio", "sse", "streamable-http"]).await;
}

#[tokio::test]
#[ignore = "needs the official MCP SDKs"]
async fn python_2_works() {
    python("2.4.1", &["stdio", "sse", "streamable-http"]).await;
}

#[tokio::test]
#[ignore = "needs the official MCP SDKs"]
async fn typescript_works() {
    works(node(), "sdk_server.mjs", &["stdio", "streamable-http"]).await;
}
