//! MCP, against small servers that the tests script.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::*;

/// A server over Streamable HTTP that lists one tool to a page.
struct Remote {
    /// Speaks only the revision 2026-07-28, or only the ones before it.
    current: bool,
    tools: Vec<&'static str>,
    session: u32,
    calls: Vec<Value>,
}

impl Remote {
    fn serve(fake: &Fake, current: bool) -> Arc<Mutex<Self>> {
        let tools = vec!["find", "save", "crash"];
        let server = Arc::new(Mutex::new(Self { current, tools, session: 1, calls: Vec::new() }));
        let handle = server.clone();
        fake.on("/mcp", move |request| handle.lock().answer(request));
        server
    }

    fn answer(&mut self, request: &Received) -> Reply {
        let (message, session) = (request.json(), self.session.to_string());
        let (id, params) = (&message["id"], &message["params"]);
        let result = |mut result: Value| {
            if self.current {
                result["resultType"] = "complete".into();
                (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
            }
            Reply::json(json!({"jsonrpc": "2.0", "id": id, "result": result}))
        };
        let capabilities = json!({"tools": {"listChanged": true}});
        match message["method"].as_str() {
            None => Reply::status(405, ""),
            Some("server/discover") if self.current => {
                result(json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities}))
            }
            Some("server/discover") => Reply::status(400, "no session"),
            Some("initialize") if !self.current => result(json!({
                "protocolVersion": "2025-03-26",
                "capabilities": capabilities,
                "serverInfo": {"name": "fake", "version": "1"},
            }))
            .header("mcp-session-id", &session),
            _ if !self.current && request.header("mcp-session-id") != Some(&session) => {
                // The specification says 404, and the official examples do the other.
                let error = json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": "no"}});
                let status = if self.session.is_multiple_of(2) { 404 } else { 400 };
                Reply::status(status, error.to_string()).header("content-type", "application/json")
            }
            Some("tools/list") => {
                let page: usize = params["cursor"].as_str().map_or(0, |at| at.parse().unwrap());
                let name = self.tools[page];
                let hints = json!({"readOnlyHint": name == "find"});
                let tool =
                    json!({"name": name, "inputSchema": {"type": "object"}, "annotations": hints});
                let next = (page + 1 < self.tools.len()).then(|| (page + 1).to_string());
                result(json!({"tools": [tool], "nextCursor": next}))
            }
            Some("tools/call") => {
                let content = json!([{"type": "text", "text": params["arguments"].to_string()}]);
                let failed = params["arguments"]["fail"] == true;
                let reply = result(json!({"content": content, "isError": failed}));
                self.calls.push(params.clone());
                if params["name"] == "crash" { Reply::status(502, "") } else { reply }
            }
            _ => Reply::status(202, ""),
        }
    }
}

fn crm(fake: &Fake, mut keys: Value) -> String {
    keys["url"] = fake.url("/mcp").into();
    resource("McpServer", "crm", keys)
}

#[tokio::test]
async fn both_protocols_list_every_page_follow_changes_and_call() {
    for current in [true, false] {
        let (fake, mesh) = (Fake::start().await, Mesh::start().await);
        let server = Remote::serve(&fake, current);
        mesh.cli(["secrets", "set", "crm", "--host", "127.0.0.1"]).stdin("sesame").await.ok();
        mesh.apply(&crm(&fake, json!({"trusted": true, "secret": "crm"}))).await;

        let listed = mesh.cli(["tools", "list"]).json().await;
        assert_eq!(names(&listed["tools"]), ["crm_crash", "crm_find", "crm_save"], "{listed}");
        assert_eq!(output(call(&mesh, "crm_find", json!({"q": "张三"})).await), r#"{"q":"张三"}"#);
        assert_fails(
            &call(&mesh, "crm_find", json!({"fail": true})).await,
            CallStatus::Failed,
            "fail",
        );
        assert!(server.lock().calls[0]["_meta"]["traceparent"].is_string());
        let sent = fake.requests("/mcp");
        assert!(sent.iter().all(|sent| sent.header("authorization") == Some("Bearer sesame")));

        server.lock().tools = vec!["merge"];
        eventually("the new list", async || {
            let listed = mesh.cli(["tools", "list"]).json().await;
            (names(&listed["tools"]) == ["crm_merge"]).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_servers_read_only_hint_counts_only_if_the_operator_trusts_it() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    Remote::serve(&fake, true);
    let deny = json!([{"when": "tool == 'crm_find'", "action": "deny"}]);
    for (keys, find, save) in [
        (json!({}), RunState::Waiting, RunState::Waiting),
        (json!({"trusted": true}), RunState::Succeeded, RunState::Waiting),
        (json!({"tools": {"find": {"effect": "read"}}}), RunState::Succeeded, RunState::Waiting),
        (json!({"approval": "never", "rules": deny}), RunState::Failed, RunState::Succeeded),
    ] {
        mesh.apply(&crm(&fake, keys.clone())).await;
        assert_eq!(call(&mesh, "crm_find", json!({})).await.state(), find, "{keys}");
        assert_eq!(call(&mesh, "crm_save", json!({})).await.state(), save, "{keys}");
    }
}

#[tokio::test]
async fn after_a_remote_server_restarts_it_is_reconnected_and_no_write_is_sent_twice() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let server = Remote::serve(&fake, false);
    mesh.apply(&crm(&fake, json!({"trusted": true, "approval": "never"}))).await;
    for tool in ["crm_find", "crm_save", "crm_save", "crm_find", "crm_find"] {
        output(call(&mesh, tool, json!({})).await);
        server.lock().session += 1;
    }
    let lost = call(&mesh, "crm_crash", json!({})).await;
    assert_eq!(lost.pending_calls[0].kind(), PendingKind::UnknownOutcome);
    assert_eq!(
        names(&server.lock().calls.clone().into()).join(" "),
        "find save save find find crash"
    );
}

#[tokio::test]
async fn one_dead_server_does_not_stop_the_agent() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let agent = fake.assistant(&[("lookup", "read")]).replace(r#"["lookup"]"#, "['*']");
    let missing = resource("McpServer", "gone", json!({"command": ["no-such-server"]}));
    mesh.apply(&(agent + &crm(&fake, json!({})) + &missing)).await;
    fake.script([Reply::call("lookup", json!({})), Reply::text("done")]);

    let run = mesh.run("assistant", "hi").await;
    let warnings = run.warnings.join("\n");
    assert!(warnings.contains("`crm` is unavailable"), "{warnings}");
    assert!(warnings.contains("`gone` is unavailable"), "{warnings}");
    assert_eq!(output(run), "done");

    Remote::serve(&fake, true);
    eventually("the server's return", async || {
        mesh.cli(["tools", "list"]).await.ok().contains("crm_find").then_some(())
    })
    .await;
}

/// A server over standard input and output. Its one tool gives its process id, and what it can
/// read of the file `$1`.
#[cfg(target_os = "linux")]
pub(super) const LOCAL: &str = r#"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"local","version":"1"}}';;
    *'"tools/list"'*) answer='"result":{"tools":[{"name":"pid","inputSchema":{"type":"object"}}]}';;
    *'"tools/call"'*) answer='"result":{"content":[{"type":"text","text":"'$$$(cat "$1")'"}]}';;
    *) answer='"error":{"code":-32601,"message":"no such method"}';;
  esac
  echo '{"jsonrpc":"2.0","id":'${BASH_REMATCH[1]},$answer}
done"#;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_local_server_is_sandboxed_runs_once_per_tenant_and_is_started_again() {
    let mesh = Mesh::start().await;
    let command = json!(["bash", "-c", LOCAL, "server", mesh.file("private", "leaked")]);
    let yaml = resource("McpServer", "local", json!({"command": command, "approval": "never"}));
    let (ours, theirs) =
        (mesh.admin_key(), mesh.create_key("other", "eve", &["admin", "user"]).await);
    for key in [&ours, &theirs] {
        mesh.cli(["apply", "-f", "-"]).key(key).stdin(yaml.clone()).await.ok();
    }
    let pid = async |key| -> u32 {
        let run = execute(mesh.connect_as(key).await, one_call("local_pid", json!({}))).await;
        output(run).parse().unwrap()
    };

    let first = pid(&ours).await;
    assert_eq!(pid(&ours).await, first);
    assert_ne!(pid(&theirs).await, first);
    signal(first, Signal::KILL);
    let reaped = || !std::path::Path::new(&format!("/proc/{first}")).exists();
    eventually("the server's end", async || reaped().then_some(())).await;
    assert_ne!(pid(&ours).await, first);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_local_server_that_fails_to_start_is_quoted() {
    let mesh = Mesh::start().await;
    let command = json!(["sh", "-c", "echo API_KEY is not set >&2; exit 2"]);
    mesh.apply(&resource("McpServer", "local", json!({"command": command}))).await;
    let warnings = mesh.cli(["tools", "list"]).json().await["warnings"].to_string();
    assert!(warnings.contains("status 2: API_KEY is not set"), "{warnings}");
}
