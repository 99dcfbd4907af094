use std::io::Write;

use flate2::write::GzEncoder;
use reins_mesh::error::reason;
use reqwest::Method;
use serde_json::json;

use super::*;

#[tokio::test]
async fn every_protocol_has_the_same_filters_limits_audit_entries_and_metrics() {
    let (mesh, fake) = (
        Mesh::builder().env("REINS_MAX_REQUEST_BYTES", "65536").start().await,
        Fake::start().await,
    );
    fake.script([Reply::text(&format!("The key is {LEAKED_KEY} 好"))]);
    mesh.apply(&fake.assistant(&[])).await;
    for wire in Wire::ALL {
        let client = Rpc::new(&mesh, wire, Some(&mesh.admin_key()));
        let spec = |input: String| json!({"spec": {"agent": "assistant", "input": input}});
        let stream = client.named("StreamRun", spec(format!("Use {LEAKED_KEY}"))).await.unwrap();
        let output =
            stream.as_array().unwrap().last().unwrap()["event"]["runEnded"]["output"].to_string();
        assert!(
            output.contains('好') && !stream.to_string().contains(LEAKED_KEY),
            "{wire:?}: {stream}"
        );
        for method in ["ExecuteRun", "StreamRun"] {
            let refusal = client.named(method, spec("x".repeat(66_000))).await.unwrap_err();
            assert_eq!(reason(&refusal).unwrap(), "REQUEST_TOO_LARGE", "{method} by {wire:?}");
        }
        let missing = client.named("WatchRun", json!({"run_id": "没有"})).await.unwrap_err();
        assert!(missing.message().contains("没有"), "{wire:?}: {missing}");
    }
    assert!(fake.model_requests().iter().all(|request| !request.body.contains(LEAKED_KEY)));
    audited(&mesh, "run.stream", "ok", Wire::ALL.len()).await;
    audited(&mesh, "run.watch", "not_found", Wire::ALL.len()).await;
    let metrics = mesh.scrape("gateway", "/metrics").await;
    for sample in [r#"StreamRun",code="OK"} 5"#, r#"WatchRun",code="NOT_FOUND"} 5"#] {
        assert!(metrics.contains(sample), "{sample}: {metrics}");
    }
}

#[tokio::test]
async fn all_protocols_draw_on_one_rate() {
    let mesh = Mesh::builder().env("REINS_TENANT_RATE", "1").start().await;
    let key = mesh.create_key("acme", "li", &["user"]).await;
    for wire in Wire::ALL {
        let client = Rpc::new(&mesh, wire, Some(&key));
        let mut refusals = Vec::new();
        for _ in 0..40 {
            refusals.extend(
                client.named("ListAgents", json!({})).await.err().as_ref().and_then(reason),
            );
        }
        assert_eq!(refusals.last().unwrap(), "RATE_LIMITED", "{wire:?}");
    }
    let models = || {
        http_client(&mesh).get(format!("{}/v1/models", mesh.http_url())).bearer_auth(&key).send()
    };
    let refusal = eventually("a refusal", async || {
        Some(models().await.unwrap()).filter(|it| it.status() == 429)
    })
    .await;
    assert!(refusal.headers().contains_key("retry-after"));
    assert_eq!(refusal.json::<Value>().await.unwrap()["error"]["code"], "rate_limited");
}

#[tokio::test]
async fn plain_json_needs_no_certificate_and_a_mistake_is_named() {
    let mesh = Mesh::start().await;
    let post = |method: &str, content_type: &str, body: &[u8]| {
        let request =
            http_client(&mesh).post(format!("{}/reins.v1.RunService/{method}", mesh.http_url()));
        request
            .bearer_auth(mesh.admin_key())
            .header("content-type", content_type)
            .body(body.to_vec())
    };
    let json = "application/json; charset=utf-8";
    let mut packed = GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(br#"{"page_size": 1}"#).unwrap();
    for fine in [
        post("ListRuns", json, b""),
        post("ListRuns", json, "\u{feff}{\"pageSize\": 1}\r\n".as_bytes()),
        post("ListRuns", json, &packed.finish().unwrap()).header("content-encoding", "gzip"),
    ] {
        assert_eq!(answer(fine).await, (200, json!({})));
    }
    let explicit = post("ListRuns", json, b"{}").header("reins-json", "explicit");
    assert_eq!(answer(explicit).await.1, json!({"runs": [], "nextPageToken": ""}));

    let many = format!(r#"{{"spec": {{"attachments": [{}{{}}]}}}}"#, "{},".repeat(200_000));
    for (request, status, words) in [
        (post("GetRun", json, br#"{"runID": "x"}"#), 400, "runID"),
        (post("GetRun", json, br#"{"runId": "x"} and more"#), 400, "trailing"),
        (post("GetRun", json, br#"{"runId": "x"}"#), 404, "no run"),
        (post("GetRun", json, b"{}").header("connect-timeout-ms", "soon"), 400, "milliseconds"),
        (post("GetRun", json, b"{}").header("content-encoding", "br"), 501, "gzip"),
        (post("GetRun", "application/x-www-form-urlencoded", b"{}"), 415, "application/json"),
        (post("WatchRun", json, b"{}"), 415, "application/connect+json"),
        (post("CreateRun", json, many.as_bytes()), 429, "fields"),
        (post("Invented", json, b"{}"), 501, "no such method"),
    ] {
        let (got, error) = answer(request).await;
        assert!(
            got == status && error["message"].as_str().unwrap().contains(words),
            "{words}: {got} {error}"
        );
    }
}

#[tokio::test]
async fn only_an_allowed_origin_may_call_from_a_page_and_never_the_console() {
    const APP: &str = "https://app.example.com";
    let may_call = async |mesh: &Mesh, origin: &str, path: &str| {
        let preflight =
            http_client(mesh).request(Method::OPTIONS, format!("{}{path}", mesh.http_url()));
        let preflight =
            preflight.header("origin", origin).header("access-control-request-method", "POST");
        let headers = preflight.send().await.unwrap().headers().clone();
        assert!(!headers.contains_key("access-control-allow-credentials"));
        headers.contains_key("access-control-allow-origin")
    };
    let mut mesh = Mesh::start().await;
    assert!(!may_call(&mesh, APP, "/reins.v1.RunService/GetRun").await);
    mesh.set_env("REINS_ALLOWED_ORIGINS", APP);
    mesh.restart().await;
    assert!(
        may_call(&mesh, APP, "/reins.v1.RunService/GetRun").await
            && may_call(&mesh, APP, "/v1/responses").await
    );
    assert!(!may_call(&mesh, "https://other.example.com", "/v1/responses").await);
    assert!(!may_call(&mesh, APP, "/console/session").await);
}
