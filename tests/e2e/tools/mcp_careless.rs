//! MCP servers that bend the protocol, and the files in which desktop clients name servers.

use serde_json::json;

use super::*;

/// Serves `/mcp/`, to which `/mcp` redirects. `answer` gets the method and the parameters, and
/// returns what follows the id in the reply.
async fn serve(answer: impl Fn(&str, &Value) -> String + Send + Sync + 'static) -> (Fake, Mesh) {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on("/mcp", |_| Reply::status(307, "").header("location", "/mcp/"));
    fake.on("/mcp/", move |request| {
        let message = request.json();
        let rest = match message["method"].as_str() {
            _ if message["id"].is_null() => return Reply::status(202, ""),
            Some("initialize") => r#""result":{}"#.into(),
            method => answer(method.unwrap(), &message["params"]),
        };
        Reply::status(200, format!(r#"{{"jsonrpc":"2.0","id":"{}",{rest}}}"#, message["id"]))
    });
    let keys =
        json!({"url": fake.url("/mcp"), "approval": "never", "tools": {"get": {"effect": "read"}}});
    mesh.apply(&resource("McpServer", "s", keys)).await;
    (fake, mesh)
}

const TOOLS: &str = r#""result":{"tools":[{"name":"get"},{"name":"put"}]}"#;

#[tokio::test]
async fn a_list_ends_and_keeps_its_good_tools() {
    let nullable =
        json!({"properties": {"a": {"type": "string", "nullable": true, "required": true}}});
    let tools = json!([7, {"name": "bad", "inputSchema": []}, {"name": "get", "description": 1, "inputSchema": nullable}]);
    let (_fake, mesh) = serve(move |method, _| match method {
        "tools/list" => format!(r#""result":{}"#, json!({"tools": tools, "nextCursor": "again"})),
        _ => r#""result":{"content":"ok"}"#.into(),
    })
    .await;
    let listed = mesh.cli(["tools", "list"]).json().await;
    assert_eq!(names(&listed["tools"]), ["s_get"]);
    for warning in ["in a circle", "without a name", "bad"] {
        assert!(listed["warnings"].to_string().contains(warning), "{listed}");
    }
    assert_eq!(output(call(&mesh, "s_get", json!({"a": null})).await), "ok");
    assert_fails(&call(&mesh, "s_get", json!({})).await, CallStatus::Invalid, "`a` is required");
}

#[tokio::test]
async fn numbers_and_half_characters_survive_and_an_unusable_reply_is_quoted_at_once() {
    let (fake, mesh) = serve(|method, params| match (method, &params["arguments"]["n"]) {
        ("tools/list", _) => TOOLS.into(),
        (_, Value::Null) => r#""result":{"mean":NaN}"#.into(),
        _ => {
            r#""result":{"structuredContent":{"n":0.10000000000000000001,"cut":"a\udc00"}}"#.into()
        }
    })
    .await;
    let spec = RunSpec {
        input: "{\n\"n\": 99999999999999999999999}".into(),
        ..one_call("s_get", json!({}))
    };
    assert_eq!(
        output(execute(mesh.connect().await, spec).await),
        "{\"n\":0.10000000000000000001,\"cut\":\"a\u{fffd}\"}"
    );
    assert!(
        fake.requests("/mcp/")
            .iter()
            .any(|it| it.body.contains(r#"{"n":99999999999999999999999}"#))
    );

    assert_fails(&call(&mesh, "s_get", json!({})).await, CallStatus::Failed, "NaN");
    assert_in_doubt(&call(&mesh, "s_put", json!({})).await, "NaN");
    assert_eq!(
        fake.requests("/mcp/").iter().filter(|it| it.body.contains("tools/call")).count(),
        3
    );
}

#[tokio::test]
async fn a_server_gets_its_state_back_and_a_refusal_after_that_proves_nothing() {
    let (_fake, mesh) = serve(|method, params| match (method, params["requestState"].as_str()) {
        ("tools/list", _) => TOOLS.into(),
        (_, None) => r#""result":{"resultType":"input_required","requestState":"half"}"#.into(),
        _ if params["name"] == "put" => r#""error":{"code":-32602,"message":"stale state"}"#.into(),
        (_, Some(state)) => format!(r#""result":{{"content":"after {state}"}}"#),
    })
    .await;
    assert_eq!(output(call(&mesh, "s_get", json!({})).await), "after half");
    assert_in_doubt(&call(&mesh, "s_put", json!({})).await, "stale state");
}

#[tokio::test]
async fn a_session_keeps_its_cookie_and_an_untidy_stream_still_gives_its_reply() {
    let (fake, mesh) = serve(|_, _| TOOLS.into()).await;
    fake.on("/mcp/", |request| {
        let message = request.json();
        let rest = match message["method"].as_str() {
            Some("initialize") => r#""result":{}"#,
            _ if request.header("cookie") != Some("node=b") => {
                return Reply::status(404, "no session");
            }
            Some("tools/list") => TOOLS,
            _ => r#""result":{"content":"ok"}"#,
        };
        let events = format!(
            "data: ping\r\n\r\nnode: b\r\ndata: {{\"id\":{},\r\ndata: {rest}}}",
            message["id"]
        );
        Reply::status(200, events)
            .header("content-type", "text/event-stream")
            .header("set-cookie", "node=b; Path=/")
    });
    assert_eq!(output(call(&mesh, "s_get", json!({})).await), "ok");
}

/// A local server that prints logs among its messages, and runs `on_call` for a call.
#[cfg(target_os = "linux")]
fn local(on_call: &str, on_exit: &str) -> String {
    format!(
        r#"while read -r line; do
          [[ $line =~ \"id\":([0-9]+) ]] || continue
          id=${{BASH_REMATCH[1]}}; printf 'Ready {{"result": 1}}\n{{"error": "a log"}}\nworking... '
          case $line in
            *'"initialize"'*) result='{{"protocolVersion":"2024-11-05"}}';;
            *'"tools/list"'*) result='{{"tools":[{{"name":"get"}}]}}';;
            *'"tools/call"'*) {on_call};;
            *) exit 1;;
          esac
          echo '{{"jsonrpc":"2.0","id":'$id',"result":'"$result}}"
        done; {on_exit}"#
    )
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_local_server_may_log_and_is_given_time_to_end() {
    let mut mesh = Mesh::start().await;
    let folder = tempfile::tempdir().unwrap();
    let script = local(
        r#"result='{"content":["ok"]}'"#,
        r#"trap 'echo term >> $1/log; exit' TERM; echo eof >> $1/log; sleep 60"#,
    );
    let command = json!(["bash", "-c", script, "server", folder.path()]);
    let keys = json!({"command": command, "approval": "never", "shared": true, "sandbox": {"write": [folder.path()]}});
    mesh.apply(&resource("McpServer", "s", keys)).await;
    assert_eq!(output(call(&mesh, "s_get", json!({})).await), "ok");
    mesh.stop().await;
    assert_eq!(std::fs::read_to_string(folder.path().join("log")).unwrap(), "eof\nterm\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_local_server_at_work_is_not_replaced_for_missing_a_list() {
    let mesh = Mesh::start().await;
    let script = local(r#"[[ $line = *slow* ]] && sleep 25; result='{"content":["'$$'"]}'"#, "");
    let keys = json!({"command": ["bash", "-c", script], "approval": "never", "shared": true, "timeout": "2m"});
    mesh.apply(&resource("McpServer", "s", keys)).await;
    let pid = output(call(&mesh, "s_get", json!({})).await);
    let keep_listing = async {
        loop {
            mesh.cli(["tools", "list"]).await.ok();
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        slow = call(&mesh, "s_get", json!({"slow": true})) => assert_eq!(output(slow), pid),
        () = keep_listing => {}
    }
    assert_eq!(output(call(&mesh, "s_get", json!({})).await), pid);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_desktop_clients_file_is_applied_and_its_keys_become_secrets() {
    let (fake, mesh) = serve(|_, _| TOOLS.into()).await;
    let script = local(r#"result='{"content":["'${#API_TOKEN}' '${#2}' '$MODE'"]}'"#, "");
    let servers = json!({
        "My Notes": {
            "command": "bash",
            "args": ["-c", script, "notes", "--api-key", "sesame-in-args"],
            "env": {"API_TOKEN": "sesame-in-env", "MODE": "fast"},
            "autoApprove": ["get"],
        },
        "crm": {"type": "http", "url": fake.url("/mcp"), "headers": {"Authorization": "Bearer sesame-in-header"}},
        "old": {"command": "gone", "disabled": true},
    });
    let file =
        mesh.file("desktop.json", json!({"mcpServers": servers, "theme": "dark"}).to_string());
    mesh.cli(["apply", "--dry-run", "-f", &file]).await.ok();
    assert!(!mesh.cli(["secrets", "list"]).await.ok().contains("crm"));
    mesh.cli(["apply", "-f", &file]).await.ok();

    let stored = mesh.cli(["get", "mcpserver", "my-notes"]).await.ok()
        + &mesh.cli(["get", "mcpserver", "crm"]).await.ok();
    assert!(
        !stored.contains("sesame") && stored.contains("Bearer ${secret:crm-authorization}"),
        "{stored}"
    );
    assert_eq!(call(&mesh, "my-notes_get", json!({})).await.state(), RunState::Waiting);
    mesh.apply(&(mesh.cli(["get", "mcpserver", "my-notes"]).await.ok() + "approval: never\n"))
        .await;
    assert_eq!(output(call(&mesh, "my-notes_get", json!({})).await), "13 14 fast");
    mesh.cli(["tools", "list"]).await.ok();
    assert!(
        fake.requests("/mcp/")
            .iter()
            .any(|it| it.header("authorization") == Some("Bearer sesame-in-header"))
    );
}
