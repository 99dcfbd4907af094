//! The console's sessions and its calls, as HTTP. Its pages are tested in `tests/console`.

use std::net::TcpListener;

use reins_proto::v1::ListAuditEntriesRequest;
use reins_proto::v1::audit_service_client::AuditServiceClient;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use crate::support::*;

const STATUS: &str = "../reins.v1.StatusService/GetStatus";
const ECHO: &str = r#"
{kind: Model, name: m, api: scripted, script: [{replies: [{text: "{{input}}"}]}]}
---
{kind: Agent, name: echo, model: m}"#;

/// Sends what a page would.
#[derive(Clone)]
struct Browser {
    client: Client,
    origin: String,
    cookie: String,
    csrf_token: String,
}

impl Browser {
    fn new(mesh: &Mesh, origin: impl Into<String>) -> Self {
        let client = http_client(mesh);
        Self { client, origin: origin.into(), cookie: String::new(), csrf_token: String::new() }
    }

    /// Follows a new link. Also returns the `Set-Cookie` line.
    async fn by_link(mesh: &Mesh) -> (Self, String) {
        let url = mesh.cli(["console"]).await.ok();
        let (origin, secret) = url.trim().split_once("/console/#/sign-in/").unwrap();
        let mut browser = Self::new(mesh, origin);
        let cookie = browser.sign_in(json!({"link": secret})).await;
        (browser, cookie)
    }

    async fn sign_in(&mut self, proof: Value) -> String {
        let response = self.post("session", &proof).send().await.unwrap();
        assert_eq!(response.status(), StatusCode::OK);
        let line = response.headers()["set-cookie"].to_str().unwrap().to_owned();
        self.cookie = line.split(';').next().unwrap().to_owned();
        let body: Value = response.json().await.unwrap();
        self.csrf_token = body["csrfToken"].as_str().unwrap().to_owned();
        line
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}/console/{path}", self.origin));
        request.header("cookie", &self.cookie).header("x-csrf-token", &self.csrf_token)
    }

    fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).json(body)
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        answer(self.post(path, &body)).await
    }

    async fn stream(&self, method: &str, body: Value) -> reqwest::Response {
        let request = self.request(Method::POST, &format!("../reins.v1.RunService/{method}"));
        let request = request.header("content-type", "application/connect+json");
        request.body(frame(body.to_string().as_bytes())).send().await.unwrap()
    }
}

/// The messages of a stream, and then its ending.
async fn frames(stream: reqwest::Response) -> Vec<Value> {
    let body = within("the stream's end", stream.bytes()).await.unwrap();
    unframe(&body).into_iter().map(|(_, json)| serde_json::from_slice(json).unwrap()).collect()
}

async fn answer(request: RequestBuilder) -> Value {
    within("an answer", request.send()).await.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn a_call_needs_the_cookie_the_token_and_the_consoles_own_origin() {
    let mesh = Mesh::start().await;
    let (browser, cookie) = Browser::by_link(&mesh).await;
    assert!(cookie.contains("; HttpOnly; SameSite=Strict"), "{cookie}");
    assert_eq!(browser.call(STATUS, json!({})).await["caller"]["user"], "admin");

    let (other, _) = Browser::by_link(&mesh).await;
    for partial in [
        Browser { cookie: String::new(), ..browser.clone() },
        Browser { csrf_token: String::new(), ..browser.clone() },
        Browser { csrf_token: other.csrf_token, ..browser.clone() },
    ] {
        assert_eq!(connect_reason(&partial.call(STATUS, json!({})).await), "NO_SESSION");
    }
    let key = json!({"key": mesh.admin_key()});
    for foreign in [
        browser.post(STATUS, &json!({})).header("sec-fetch-site", "same-site"),
        browser.post("session", &key).header("sec-fetch-site", "cross-site"),
        browser.request(Method::POST, "session").body(key.to_string()),
    ] {
        assert_eq!(connect_reason(&answer(foreign).await), "CROSS_SITE_REQUEST");
    }

    answer(browser.request(Method::DELETE, "session").json(&json!({}))).await;
    assert_eq!(connect_reason(&browser.call(STATUS, json!({})).await), "NO_SESSION");
}

#[tokio::test]
async fn the_plain_listener_serves_no_grpc_and_only_localhost() {
    let mesh = Mesh::start().await;
    let (browser, _) = Browser::by_link(&mesh).await;
    let page = browser.request(Method::GET, "").send().await.unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");

    let renamed = browser.request(Method::GET, "").header("host", "console.example");
    assert_eq!(renamed.send().await.unwrap().status(), StatusCode::MISDIRECTED_REQUEST);
    let grpc = browser.client.post(format!("{}/reins.v1.StatusService/GetStatus", browser.origin));
    let grpc = grpc.header("content-type", "application/grpc").bearer_auth(mesh.admin_key());
    assert_eq!(grpc.send().await.unwrap().status(), StatusCode::NOT_FOUND);

    let serve = ["serve", "gateway", "--tls-dir", ".", "--console-listen", "0.0.0.0:0"];
    mesh.cli(serve).await.fails(2, "loopback addresses only");
}

#[tokio::test]
async fn calls_are_authorised_filtered_and_audited_as_over_grpc() {
    let mesh = Mesh::start().await;
    mesh.apply(ECHO).await;
    let (admin, _) = Browser::by_link(&mesh).await;
    let mut user = admin.clone();
    user.sign_in(json!({"key": mesh.create_key("default", "张三", &["user"]).await})).await;

    let refusal = user.call("../reins.v1.RunService/SummarizeRuns", json!({})).await;
    assert_eq!(connect_reason(&refusal), "ROLE_REQUIRED");
    let leak = "sk-test-0123456789abcdefghijKLMN";
    let spec = json!({"spec": {"agent": "echo", "input": format!("你好 {leak}")}});
    let stream = frames(user.stream("StreamRun", spec).await).await;
    let output = stream[stream.len() - 2]["event"]["runEnded"]["output"].as_str().unwrap();
    assert!(output.starts_with("你好") && !format!("{stream:?}").contains(leak), "{stream:?}");

    let mut audit = AuditServiceClient::new(mesh.connect().await);
    let request = ListAuditEntriesRequest { actor: "张三".into(), ..Default::default() };
    eventually("the entries", async || {
        let entries = audit.list_audit_entries(request.clone()).await.unwrap().into_inner().entries;
        let has = |action: &&str| entries.iter().any(|entry| entry.action == *action);
        ["console.sign_in", "run.summarize", "run.stream"].iter().all(has).then_some(())
    })
    .await;

    for (path, body, expected) in [
        ("../reins.v1.KeyService/CreateKey", json!({}), "KEY_REQUIRED"),
        ("../reins.v1.RunService/GetRun", json!({"runID": "x"}), "MALFORMED_REQUEST"),
    ] {
        assert_eq!(connect_reason(&admin.call(path, body).await), expected);
    }
}

#[tokio::test]
async fn a_stream_whose_runtime_dies_ends_as_one_to_resume() {
    let mesh = Mesh::start().await;
    let (browser, _) = Browser::by_link(&mesh).await;
    let stream = browser.stream("WatchPendingCalls", json!({})).await;
    mesh.crash("runtime", Signal::KILL).await;
    let ending = frames(stream).await.remove(0);
    assert_eq!(ending["error"]["code"], "unavailable", "{ending}");
}

async fn a_session_spans_replicas_until_its_key_is_revoked(mesh: Mesh) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _replica = mesh.replica("gateway", &listener, &[]);
    let key = mesh.create_key("default", "li", &["user"]).await;
    let mut first = Browser::new(&mesh, format!("https://{}", mesh.service("gateway").address));
    let cookie = first.sign_in(json!({"key": key})).await;
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("; Secure"), "{cookie}");

    let origin = format!("https://{}", listener.local_addr().unwrap());
    let second = Browser { origin, ..first.clone() };
    let caller = second.call(STATUS, json!({})).await["caller"].take();
    assert_eq!(caller["user"], "li");
    let stream = second.stream("WatchPendingCalls", json!({})).await;
    let unused = mesh.cli(["console"]).key(&key).await.ok();

    mesh.cli(["keys", "revoke", caller["credential"].as_str().unwrap()]).await.ok();
    let ending = frames(stream).await.remove(0)["error"].take();
    let link = json!({"link": unused.trim().rsplit('/').next()});
    let later = [second.call(STATUS, json!({})).await, second.call("session", link).await];
    for refusal in [&ending, &later[0], &later[1]] {
        assert_eq!(connect_reason(refusal), "CREDENTIAL_REVOKED");
    }
}

#[tokio::test]
async fn a_session_spans_replicas_and_ends_with_its_key() {
    a_session_spans_replicas_until_its_key_is_revoked(Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_session_spans_replicas_and_ends_with_its_key_on_postgres() {
    let mesh = Mesh::builder().postgres().start().await;
    a_session_spans_replicas_until_its_key_is_revoked(mesh).await;
}
