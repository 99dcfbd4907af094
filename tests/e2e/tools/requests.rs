//! Where an HTTP tool's arguments go, and what the model is given of its response.

use serde_json::json;

use super::*;

async fn tool(mesh: &Mesh, names: &[&str], http: Value) {
    let property = |name: &&str| {
        (
            name.to_string(),
            if *name == "file" { json!({"format": "attachment"}) } else { json!({}) },
        )
    };
    let parameters = json!({"properties": serde_json::Map::from_iter(names.iter().map(property))});
    mesh.apply(&resource(
        "Tool",
        "it",
        json!({"parameters": parameters, "http": http, "approval": "never"}),
    ))
    .await;
}

#[tokio::test]
async fn each_argument_goes_to_its_place() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.on("/cards/7", |request| Reply::json(json!(request.header("authorization"))));
    mesh.cli(["secrets", "set", "password", "--host", "127.0.0.1"]).stdin("hunter2").await.ok();
    let (url, basic) =
        (fake.url("/cards/{card}"), json!({"username": "ada", "password": "${secret:password}"}));
    let places = json!({"tags": {"explode": false}, "etag": {"place": "header", "name": "If-Match"}, "lang": {"place": "cookie"}});
    let names = ["card", "title", "tags", "etag", "lang"];
    let arguments = json!({"card": 7, "title": "张 & co", "tags": ["a", "b"], "etag": "\"1\"", "lang": "zh; x=1"});
    for (body, expected) in [
        (
            json!({"body_arguments": ["title"]}),
            (r#"{"title":"张 & co"}"#, Some("application/json")),
        ),
        (json!({"body": "title"}), (r#""张 & co""#, Some("application/json"))),
        (
            json!({"body": "title", "body_format": "raw"}),
            ("张 & co", Some("text/plain; charset=utf-8")),
        ),
        (
            json!({"body_arguments": ["title"], "body_format": "form"}),
            ("title=%E5%BC%A0%20%26%20co", Some("application/x-www-form-urlencoded")),
        ),
        (json!({"body_arguments": []}), ("", None)),
    ] {
        let mut http = json!({"url": url, "basic": basic, "arguments": places});
        http.as_object_mut().unwrap().extend(body.as_object().cloned().unwrap());
        tool(&mesh, &names, http).await;
        assert_eq!(output(call(&mesh, "it", arguments.clone()).await), r#""Basic [secret:basic]""#);
        let sent = fake.requests("/cards/7").pop().unwrap();
        assert_eq!((&*sent.body, sent.header("content-type")), expected);
        assert_eq!(
            sent.query,
            if expected.1.is_some() { "tags=a,b" } else { "title=%E5%BC%A0%20%26%20co&tags=a,b" }
        );
        assert_eq!(
            ["if-match", "cookie", "authorization"].map(|name| sent.header(name).unwrap()),
            ["\"1\"", "lang=zh%3B%20x%3D1", "Basic YWRhOmh1bnRlcjI="]
        );
    }
    assert_fails(
        &call(&mesh, "it", json!({"card": 7, "admin": true})).await,
        CallStatus::Invalid,
        "`admin` is none of the parameters",
    );
}

#[tokio::test]
async fn an_attachment_is_a_file_of_a_multipart_body() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.on("/upload", |_| Reply::json(json!("Stored")));
    tool(
        &mesh,
        &["file", "title"],
        json!({"url": fake.url("/upload"), "body_format": "multipart"}),
    )
    .await;
    mesh.apply(&fake.assistant(&[])).await;
    fake.script([Reply::text("OK")]);
    let attach = format!("--attach={}", mesh.file("a\"b.txt", "Some notes"));
    let id =
        mesh.cli(["run", "assistant", "Keep this", &attach]).json().await["attachments"][0]["id"]
            .clone();
    output(call(&mesh, "it", json!({"file": id, "title": "--x\r\nName"})).await);
    let sent = fake.requests("/upload").remove(0);
    let boundary = sent
        .header("content-type")
        .unwrap()
        .strip_prefix("multipart/form-data; boundary=")
        .unwrap();
    assert_eq!(
        sent.body.replace(boundary, "B").replace("\r\n", "|"),
        "--B|Content-Disposition: form-data; name=\"title\"||--x|Name|\
         --B|Content-Disposition: form-data; name=\"file\"; filename=\"a%22b.txt\"|Content-Type: text/plain||Some notes|--B--|"
    );
}

#[tokio::test]
async fn a_paged_response_says_that_there_is_more_and_a_large_one_is_cut_down() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    let url = fake.url("/orders?customer=secret-7");
    tool(&mesh, &["page"], json!({"method": "GET", "url": url})).await;
    for (header, value, expected) in [
        (
            "link",
            "</orders?customer=secret-7&page=2>; rel=\"next\"",
            "\n[There are more pages. The next has page=2.]",
        ),
        ("x-total-count", "8", "\n[This page has 3 items. All pages have 8 items.]"),
        ("x-total-count", "3", ""),
        ("link", "</orders?page=1>; rel=\"prev\"", ""),
    ] {
        fake.on("/orders", move |_| Reply::json(json!([1, 2, 3])).header(header, value));
        assert_eq!(output(call(&mesh, "it", json!({})).await), format!("[1,2,3]{expected}"));
    }
    fake.on("/orders", |_| {
        Reply::json(json!({"log": "x".repeat(2 << 20), "orders": [{"id": 1, "card": "4111"}]}))
            .header("etag", "v1")
    });
    tool(&mesh, &[], json!({"method": "GET", "url": url, "response": {"keep": ["orders.id"], "headers": ["ETag"]}})).await;
    assert_eq!(output(call(&mesh, "it", json!({})).await), "{\"orders\":[{\"id\":1}]}\n[ETag: v1]");
}

#[tokio::test]
async fn an_imported_tool_applies_as_it_is_printed() {
    let (mesh, fake) = (Mesh::start().await, Fake::start().await);
    fake.on("/v1/orders/7", |request| Reply::json(json!(request.header("x-key"))));
    let description = "openapi: 3.1.0\ninfo: {title: Shop}\nsecurity: [{key: []}]\n\
        components: {securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}}\npaths:\n  /orders/{id}:\n    \
        get: {operationId: getOrder, summary: Reads one order, tags: [orders]}\n    delete: {tags: [admin]}\n";
    let import = |flag: &str| {
        mesh.cli(["tools", "import", "-", "--base-url", &fake.url("/v1"), flag]).stdin(description)
    };
    import("--tag=order").await.fails(2, "did you mean `orders`?");
    mesh.cli(["tools", "import", "-"]).stdin(description).await.fails(2, "give --base-url");
    let imported = import("--tag=orders").await;
    assert!(
        imported.stderr.contains(&format!("reins secrets set shop-key --host {}", fake.address)),
        "{imported}"
    );
    mesh.cli(["secrets", "set", "shop-key", "--host", "127.0.0.1"]).stdin("hunter2").await.ok();
    mesh.apply(&imported.stdout).await;
    assert_eq!(names(&mesh.cli(["tools", "list"]).json().await["tools"]), ["get_order"]);
    assert_eq!(
        output(call(&mesh, "get_order", json!({"id": "7"})).await),
        r#""[secret:shop-key]""#
    );
}
