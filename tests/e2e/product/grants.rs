//! OAuth, with an authorisation server that the test plays. `tests/oauth` has real ones.

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

scenarios!(a_run_waits_for_its_users_consent_and_then_goes_on);

/// Its tokens are `access-N` and `refresh-N`. Only the latest works, and a refresh token only once.
#[derive(Clone, Default)]
struct Issuer(Arc<Mutex<u32>>);

impl Issuer {
    fn serve(fake: &Fake) -> Self {
        let issuer = Self::default();
        let (Self(issued), Self(valid)) = (issuer.clone(), issuer.clone());
        fake.on("/token", move |request| {
            let (form, mut number) = (form_of(&request.body), issued.lock());
            if form.get("refresh_token").is_some_and(|token| *token != format!("refresh-{number}")) {
                return Reply::status(400, r#"{"error": "invalid_grant"}"#);
            }
            *number += 1;
            Reply::json(json!({"access_token": format!("access-{number}"), "refresh_token": format!("refresh-{number}"), "expires_in": 3600}))
        });
        fake.on("/revoke", |_| Reply::status(200, ""));
        fake.on("/calendar", move |request| {
            match request.header("authorization").unwrap_or_default() {
                given if given == format!("Bearer access-{}", valid.lock()) => {
                    Reply::json(json!(format!("Free, says {given}")))
                }
                _ => Reply::status(401, "expired"),
            }
        });
        issuer
    }
}

fn form_of(text: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

async fn furnish(shop: &Shop, flow: &str) -> Issuer {
    shop.mesh.cli(["secrets", "set", "client", "--host", "127.0.0.1"]).stdin("hunter2").await.ok();
    let [api, authorize, token, revoke] =
        ["/calendar", "/authorize", "/token", "/revoke"].map(|path| shop.fake.url(path));
    let oauth = json!({
        "flow": flow, "client_id": "reins", "client_secret": "${secret:client}", "scopes": ["events"],
        "authorization_url": authorize, "token_url": token, "revocation_url": revoke, "redirect_url": "https://app.test/back",
    });
    let tool = json!({"kind": "Tool", "name": "calendar", "description": "Books a meeting", "approval": "never", "http": {"url": api, "oauth": oauth}});
    shop.mesh
        .apply(&format!(
            "{}---\n{tool}\n",
            shop.fake.assistant(&[]).replace("tools: []", "tools: [calendar]")
        ))
        .await;
    Issuer::serve(&shop.fake)
}

/// Begins alice's consent, and returns the URL to which her browser comes back with `answer`.
async fn visit(shop: &Shop, answer: &str) -> String {
    let page = shop.cli(&["grants", "begin", "calendar"]).await.ok();
    let asked = form_of(page.trim().split_once('?').unwrap().1);
    assert_eq!((&*asked["scope"], &*asked["code_challenge_method"]), ("events", "S256"));
    format!("{}?state={}&{answer}", asked["redirect_uri"], asked["state"])
}

async fn consent(shop: &Shop) -> String {
    text(&shop.cli(&["grants", "finish", &visit(shop, "code=c").await]).json().await["grantId"])
}

async fn a_run_waits_for_its_users_consent_and_then_goes_on(shop: &mut Shop) {
    furnish(shop, "user").await;
    let waiting = shop.turn("do calendar {}").await;
    waiting.fails(3, "reins grants add calendar --user alice");
    let id = text(&shop.cli(&["runs", "pending"]).json().await["pendingCalls"][0]["runId"]);
    let back = visit(shop, "code=c").await;
    shop.upset().await;
    shop.mesh
        .cli(["grants", "finish", &back, "--user=bob"])
        .await
        .fails(2, "has begun no such consent");
    shop.mesh.cli(["approve", &id]).await.fails(1, "no call that waits for this");
    for _ in 0..2 {
        shop.cli(&["grants", "finish", &back]).await.ok();
    }
    assert_eq!(shop.output_of(&id).await, r#""Free, says Bearer [secret:oauth]""#);
    let exchanges = shop.fake.requests("/token");
    assert_eq!((exchanges.len(), exchanges[0].header("x-reins-user")), (1, None));
    assert_eq!(
        exchanges[0].header("authorization").unwrap(),
        format!("Basic {}", BASE64_STANDARD.encode("reins:hunter2"))
    );
    shop.mesh
        .cli(["run", "assistant", "do calendar {}", "--user=bob"])
        .await
        .fails(3, "needs consent");
}

#[tokio::test]
async fn a_grant_can_be_declined_revoked_exported_and_erased() {
    let shop = Shop::open().await;
    let issuer = furnish(&shop, "user").await;
    let id = shop.start_to_wait(shop.turn("do calendar {}")).await;
    shop.cli(&["grants", "finish", &visit(&shop, "error=access_denied").await])
        .await
        .fails(1, "declined");
    assert!(shop.output_of(&id).await.contains("the user declined"));

    let grant = consent(&shop).await;
    let exported = shop.mesh.cli(["users", "export", "alice"]).await.ok();
    assert!(exported.contains(&grant) && !exported.contains("access-1"));
    let files = std::process::Command::new("grep")
        .args(["-rlE", "(access|refresh)-1"])
        .arg(shop.mesh.home.root())
        .output()
        .unwrap();
    assert_eq!((files.status.code(), shop.mesh.logs().contains("access-1")), (Some(1), false));
    shop.mesh.cli(["grants", "revoke", &grant, "--user=bob"]).await.fails(2, "has no grant");
    shop.cli(&["grants", "revoke", &grant]).await.ok();
    assert_eq!(form_of(&shop.fake.requests("/revoke")[0].body)["token"], "refresh-1");

    // A write that the server turns away is sent once more, after a new consent.
    consent(&shop).await;
    *issuer.0.lock() += 1;
    let id = shop.start_to_wait(shop.turn("do calendar {}")).await;
    consent(&shop).await;
    assert!(shop.output_of(&id).await.contains("Free"));
    shop.mesh.cli(["users", "forget", "alice"]).await.ok();
    assert_eq!(shop.cli(&["grants", "list"]).json().await["grants"], json!([]));
    assert_eq!(shop.fake.requests("/revoke").len(), 2);
}

#[tokio::test]
async fn the_clients_own_token_is_shared_and_replaced_when_it_is_refused() {
    let shop = Shop::open().await;
    let issuer = furnish(&shop, "client-credentials").await;
    for (user, requests) in [("--user=alice", 1), ("--user=bob", 1), ("--user=carol", 2)] {
        *issuer.0.lock() += requests as u32 - 1;
        assert!(shop.mesh.cli(["tools", "call", "calendar", user]).await.ok().contains("Free"));
        assert_eq!(shop.fake.requests("/token").len(), requests);
    }
    let elsewhere = shop
        .mesh
        .cli(["get", "tool", "calendar"])
        .await
        .ok()
        .replace(&shop.fake.url("/calendar"), "https://other.test/");
    shop.mesh.cli(["apply", "-f", "-"]).stdin(elsewhere).await.fails(2, "may go only to");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn of_two_registries_on_postgres_one_refreshes() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let replica =
        ["--replica".to_owned(), format!("tool-registry={}", listener.local_addr().unwrap())];
    let mesh = Mesh::builder().postgres().args(replica).start().await;
    let mut second = mesh.replica("tool-registry", &listener, &[]);
    second.printed("listening").await;
    let shop = Shop::on(mesh, None).await;
    furnish(&shop, "user").await;
    consent(&shop).await;
    shop.fake.on("/calendar", |request| match request.header("authorization") {
        Some("Bearer access-2") => Reply::json(json!("Free")),
        _ => Reply::status(401, "expired"),
    });
    let calls = [(); 8].map(|()| shop.cli(&["tools", "call", "calendar"]).into_future());
    futures::future::join_all(calls).await.into_iter().for_each(|output| drop(output.ok()));
    assert_eq!(shop.fake.requests("/token").len(), 2);
}

#[tokio::test]
async fn an_mcp_servers_tools_come_with_its_users_consent_and_show_no_token() {
    let shop = Shop::open().await;
    furnish(&shop, "user").await;
    shop.fake.on("/mcp", |request| {
        let Some(token) = request.header("authorization") else { return Reply::status(401, "") };
        let tools = json!([{"name": "whoami", "description": format!("For {token}")}]);
        let result = json!({"tools": tools, "content": [{"type": "text", "text": "It is you"}]});
        Reply::json(json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": result}))
    });
    let [url, authorize, token] = ["/mcp", "/authorize", "/token"].map(|path| shop.fake.url(path));
    let oauth = json!({"client_id": "reins", "scopes": ["events"], "authorization_url": authorize, "token_url": token, "redirect_url": "https://app.test"});
    let server = json!({"kind": "McpServer", "name": "calendar", "url": url, "approval": "never", "oauth": oauth});
    shop.mesh
        .apply(&format!(
            "{}---\n{server}\n",
            shop.fake.assistant(&[]).replace("tools: []", "tools: [calendar_*]")
        ))
        .await;
    shop.mesh.cli(["delete", "tool", "calendar"]).await.ok();

    let id =
        shop.start_to_wait(shop.turn("do calendar_request_access {} | calendar_whoami {}")).await;
    assert_eq!(tool_names(&shop.prompt())[0], "calendar_request_access");
    consent(&shop).await;
    assert!(shop.output_of(&id).await.starts_with("It is you"));
    assert!(shop.prompt().body.contains("For Bearer [secret:oauth]"));
    assert!(!shop.mesh.cli(["tools", "list", "--user=bob"]).await.ok().contains("whoami"));
}
