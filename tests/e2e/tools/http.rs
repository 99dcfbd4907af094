//! HTTP tools. Every request goes to a loopback server that the test started.

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket};

use super::*;

fn read(name: &str, http: Value) -> String {
    resource("Tool", name, json!({"effect": "read", "http": http}))
}

fn write(name: &str, url: String) -> String {
    resource("Tool", name, json!({"approval": "never", "timeout": "4s", "http": {"url": url}}))
}

#[tokio::test]
async fn arguments_are_escaped_into_the_url_and_the_caller_is_passed_on() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&read("order", json!({"method": "GET", "url": fake.url("/orders/{id}?shop=1")})))
        .await;
    let path = "/orders/..%2F%E5%BC%A0%3Fx%23";
    fake.on(path, |_| Reply::status(200, "shipped"));
    let key = mesh.create_key("default", "李四", &["user", "sales"]).await;
    let spec = one_call("order", json!({"id": "../张?x#", "shop": 2, "tag": ["a&b", "c"]}));

    assert_eq!(output(execute(mesh.connect_as(&key).await, spec).await), "shipped");
    let sent = &fake.requests(path)[0];
    assert_eq!((sent.method.as_str(), sent.query.as_str()), ("GET", "shop=1&tag=a%26b&tag=c"));
    assert_eq!(sent.header("x-reins-tenant"), Some("default"));
    assert_eq!(sent.header("x-reins-user"), Some("%E6%9D%8E%E5%9B%9B"));
    assert!(sent.header("x-reins-roles").unwrap().contains("sales"));
    assert_fails(&call(&mesh, "order", json!({"id": ".."})).await, CallStatus::Invalid, "`id`");
}

#[tokio::test]
async fn the_arguments_of_a_delete_join_the_query() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let http = json!({"method": "DELETE", "url": fake.url("/lists/{list}/notes")});
    mesh.apply(&resource("Tool", "prune", json!({"approval": "never", "http": http}))).await;
    fake.on("/lists/7/notes", |_| Reply::status(204, ""));

    output(call(&mesh, "prune", json!({"list": 7, "tag": "old"})).await);
    let sent = &fake.requests("/lists/7/notes")[0];
    assert_eq!((&*sent.query, &*sent.body), ("tag=old", ""));
}

#[tokio::test]
async fn a_secret_goes_only_to_its_host_and_an_echo_of_it_is_hidden() {
    let (fake, other, mesh) = (Fake::start().await, Fake::start().await, Mesh::start().await);
    let host = fake.address.to_string();
    mesh.cli(["secrets", "set", "crm", "--host", &host]).stdin("open/sesame").await.ok();
    let headers = json!({"X-Key": "v1 ${secret:crm}"});
    let url = fake.url("/echo?key=${secret:crm}");
    mesh.apply(&read("echo", json!({"url": url, "secret": "crm", "headers": headers}))).await;
    fake.on("/echo", |sent| Reply::json(json!([sent.header("authorization"), sent.query])));

    let echoed = output(call(&mesh, "echo", json!({})).await);
    assert!(!echoed.contains("sesame") && echoed.contains("crm"), "{echoed}");
    let sent = &fake.requests("/echo")[0];
    assert_eq!(sent.header("authorization"), Some("Bearer open/sesame"));
    assert_eq!((sent.header("x-key"), &*sent.query), (Some("v1 open/sesame"), "key=open%2Fsesame"));
    assert!(!mesh.logs().contains("sesame"));

    let leak = read("leak", json!({"url": other.url("/"), "secret": "crm"}));
    mesh.cli(["apply", "-f", "-"]).stdin(leak).await.fails(2, "crm");
}

#[tokio::test]
async fn an_echo_of_a_secret_stays_hidden_where_the_output_is_cut() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.cli(["secrets", "set", "crm", "--host", "127.0.0.1"]).stdin("open-sesame").await.ok();
    let http = json!({"url": fake.url("/echo"), "secret": "crm"});
    let keys = json!({"effect": "read", "http": http, "max_output_bytes": 17});
    mesh.apply(&resource("Tool", "echo", keys)).await;
    fake.on("/echo", |sent| Reply::status(200, sent.header("authorization").unwrap()));

    let echoed = output(call(&mesh, "echo", json!({})).await);
    assert!(echoed.starts_with("Bearer \n[The output was over"), "{echoed}");
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_the_tools_own_host() {
    let (fake, other, mesh) = (Fake::start().await, Fake::start().await, Mesh::start().await);
    let get =
        |name: &str| read(name, json!({"method": "GET", "url": fake.url(&format!("/{name}"))}));
    mesh.apply(&(get("near") + &get("far") + &write("again", fake.url("/again")))).await;
    let elsewhere = other.url("/target");
    fake.on("/near", |_| Reply::status(302, "").header("location", "/target"));
    fake.on("/far", move |_| Reply::status(302, "").header("location", &elsewhere));
    fake.on("/again", |_| Reply::status(307, "").header("location", "/target"));
    fake.on("/target", |_| Reply::status(200, "arrived"));

    assert_eq!(output(call(&mesh, "near", json!({})).await), "arrived");
    for tool in ["far", "again"] {
        assert_fails(&call(&mesh, tool, json!({})).await, CallStatus::Failed, "not followed");
    }
    assert_eq!((fake.requests("/target").len(), other.requests("/target").len()), (1, 0));
}

#[tokio::test]
async fn the_operators_rules_are_checked_on_the_resolved_address() {
    let fake = Fake::start().await;
    let rules = Mesh::builder().env("REINS_TOOL_DENIED_NETWORKS", "127.0.0.0/8,::1/128");
    let mesh = rules.env("REINS_TOOL_HOSTS", "localhost").start().await;
    let by_name = format!("http://localhost:{}/t", fake.address.port());
    mesh.apply(&(write("by_name", by_name) + &write("by_address", fake.url("/t")))).await;

    assert_fails(&call(&mesh, "by_name", json!({})).await, CallStatus::Failed, "denied-networks");
    assert_fails(&call(&mesh, "by_address", json!({})).await, CallStatus::Failed, "--tool-hosts");
    assert!(fake.requests("/t").is_empty());
}

#[tokio::test]
async fn a_response_past_the_size_limit_is_cut() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&(fake.tool("dump", "read") + "max_output_bytes: 100\n")).await;
    fake.on("/tools/dump", |_| Reply::status(200, "ab ".repeat(1 << 20)));
    let cut = output(call(&mesh, "dump", json!({})).await);
    assert!(cut.len() < 200 && cut.ends_with("the rest was dropped.]"), "{cut}");
}

#[tokio::test]
async fn a_failed_write_is_in_doubt_only_if_it_may_have_happened() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    fake.on("/refuses", |_| Reply::status(422, "no such customer"));
    fake.on("/hangs", |_| Reply::status(200, "late").held(&Gate::default()));
    let hangs_up = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let tools = [
        write("refuses", fake.url("/refuses")),
        write("hangs", fake.url("/hangs")),
        write("hangs_up", format!("http://{}", hangs_up.local_addr().unwrap())),
        write("closed", format!("http://{}", closed.local_addr().unwrap())),
    ];
    mesh.apply(&tools.concat()).await;
    tokio::spawn(async move { hangs_up.accept().await.unwrap().0.read_u8().await });

    let run = |tool| call(&mesh, tool, json!({}));
    let (refuses, closed, hangs, hangs_up) =
        tokio::join!(run("refuses"), run("closed"), run("hangs"), run("hangs_up"));
    assert_fails(&refuses, CallStatus::Failed, "no such customer");
    assert_fails(&closed, CallStatus::Failed, "cannot connect");
    assert_in_doubt(&hangs, "timed out");
    assert_in_doubt(&hangs_up, "broke after sending");
    assert_eq!((fake.requests("/refuses").len(), fake.requests("/hangs").len()), (1, 1));
}

#[tokio::test]
async fn a_server_that_asks_for_a_pause_gets_it_within_the_time_limit() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let first = std::sync::OnceLock::new();
    fake.on("/soon", move |_| {
        match first.get_or_init(std::time::Instant::now).elapsed().as_secs() {
            0 => Reply::status(503, "busy").header("retry-after", "1"),
            _ => Reply::status(200, "ok"),
        }
    });
    fake.on("/later", |_| Reply::status(503, "busy").header("retry-after", "3600"));
    for name in ["soon", "later"] {
        let http = json!({"url": fake.url(&format!("/{name}")), "idempotency_uuid": true});
        mesh.apply(&resource("Tool", name, json!({"effect": "read", "http": http}))).await;
    }
    assert_eq!(output(call(&mesh, "soon", json!({})).await), "ok");
    assert_fails(&call(&mesh, "later", json!({})).await, CallStatus::Failed, "pause of 3600 s");
    assert_eq!(fake.requests("/later").len(), 1);

    let keys = Vec::from_iter(
        fake.requests("/soon").iter().map(|it| it.header("idempotency-key").unwrap().to_owned()),
    );
    assert!(
        keys.len() == 2 && keys[0] == keys[1] && keys[0].len() == 36 && &keys[0][13..15] == "-4",
        "{keys:?}"
    );
}
