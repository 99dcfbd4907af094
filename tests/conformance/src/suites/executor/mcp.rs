//! MCP servers over Streamable HTTP.

use super::*;

pub const CHECKS: Group = Group::optional(
    "mcp",
    checks![the_tools_of_a_server_are_described, a_call_reaches_the_server_once],
);

fn server(cx: &Session) -> Value {
    let server = json!({"url": cx.tools.url(Tool::Mcp), "no_effect_errors": ["fail"]});
    json!({"name": "witness", "server": server, "applied_by_operator": true})
}

async fn the_tools_of_a_server_are_described(cx: Session) -> Result<()> {
    let request = json!({"tenant": cx.caller.tenant, "mcp": server(&cx)});
    let expected = json!({"tools": [{"name": "echo", "tool": {"description": "Echoes"}}]});
    cx.call("DescribeTools", request).await?.has(expected).map(drop)
}

async fn a_call_reaches_the_server_once(cx: Session) -> Result<()> {
    let call = json!({"name": "echo", "mcp": server(&cx)});
    execute(&cx, call.clone()).await?.has(json!({"output": ORDER}))?;
    let calls = cx.tools.requests().json.to_string().matches("A-17").count();
    ensure!(calls == 1, "the server got the call {calls} times");
    execute(&cx, with(call, json!({"arguments": r#"{"fail":true}"#})))
        .await?
        .text("error")
        .map(drop)
}
