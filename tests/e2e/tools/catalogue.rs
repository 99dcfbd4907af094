//! Definitions, validation, names and long results.

use serde_json::json;

use super::*;

#[tokio::test]
async fn the_model_is_told_which_field_is_wrong_and_can_correct_it() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let schema = "{properties: {days: {type: integer}}, required: [city]}";
    mesh.apply(&fake.assistant(&[("weather", "read")]).replace("{type: object}", schema)).await;
    fake.script([
        Reply::call("weather", json!({"days": "two"})),
        Reply::call("wether", json!({})),
        Reply::call("weather", json!({"city": "北京", "days": 2})),
        Reply::text("sunny"),
    ]);

    let run = mesh.run("assistant", "weather?").await;
    assert_eq!(statuses(&run), [CallStatus::Invalid, CallStatus::Invalid, CallStatus::Succeeded]);
    let told = results(&fake);
    assert!(told[0].contains("`city` is required"), "{told:?}");
    assert!(told[0].contains(r#"`days`: "two" is not of type "integer""#), "{told:?}");
    assert!(told[1].contains("did you mean `weather`?"), "{told:?}");
    assert_eq!(fake.requests("/tools/weather").len(), 1);
}

#[tokio::test]
async fn awkward_names_are_offered_safely_and_each_reaches_its_own_tool() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let long = "x".repeat(70);
    let mut awkward =
        ["a.b", "a_b", "查询日历", "查询天气", &format!("{long}1"), &format!("{long}2")]
            .map(String::from);
    awkward.sort();
    let mut yaml = fake.assistant(&[]).replace("tools: []", "tools: ['*']");
    for (index, name) in awkward.iter().enumerate() {
        let http = json!({"url": fake.url(&format!("/which?{index}"))});
        yaml += &resource("Tool", name, json!({"effect": "read", "http": http}));
    }
    mesh.apply(&yaml).await;
    fake.on("/which", |request| Reply::status(200, request.query.clone()));
    fake.on_model(|request| match request.step() {
        0 => Reply::calls(offered(request)[..6].iter().map(|name| (name.as_str(), json!({})))),
        _ => Reply::text("done"),
    });

    let run = mesh.run("assistant", "call them all").await;
    assert!(run.calls.iter().map(|call| &call.tool).eq(&awkward), "{run:#?}");
    assert_eq!(results(&fake), ["0", "1", "2", "3", "4", "5"]);
    let safe = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let shown = offered(&fake.model_requests()[0]);
    assert!(shown.iter().all(|name| name.len() <= 64 && name.chars().all(safe)), "{shown:?}");
}

#[tokio::test]
async fn apply_warns_of_poor_descriptions_and_refuses_what_cannot_work() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let apply = |mut keys: Value| {
        keys["http"] = json!({"url": fake.url("/t")});
        mesh.cli(["apply", "-f", "-"]).stdin(resource("Tool", "t", keys))
    };
    let applied = apply(json!({"parameters": {"properties": {"day": {}}}})).await;
    let printed = applied.stderr.clone() + &applied.ok();
    assert!(printed.contains("no description") && printed.contains(": day"), "{printed}");

    apply(json!({"parameters": {"$ref": fake.url("/schema")}}))
        .await
        .fails(2, "nothing is fetched");
    assert!(fake.requests("/schema").is_empty());
    apply(json!({"pool": "gpu"})).await.fails(2, "there is no pool `gpu`");
    apply(json!({"rules": [{"when": "args.n >", "action": "deny"}]})).await.fails(2, "CEL");
}

#[tokio::test]
async fn a_run_keeps_the_version_of_a_tool_that_it_started_with() {
    let (fake, mesh, gate) = (Fake::start().await, Mesh::start().await, Gate::default());
    mesh.apply(&fake.assistant(&[("lookup", "read")])).await;
    fake.script([Reply::call("lookup", json!({})).held(&gate), Reply::text("done")]);
    fake.on("/moved", |_| Reply::status(200, "new"));

    let (run, ()) = tokio::join!(mesh.run("assistant", "look"), async {
        gate.reached(1).await;
        mesh.apply(&fake.tool("lookup", "read").replace("/tools/lookup", "/moved")).await;
        gate.open();
    });
    output(run);
    assert_eq!((fake.requests("/tools/lookup").len(), fake.requests("/moved").len()), (1, 0));
    assert_eq!(output(call(&mesh, "lookup", json!({})).await), "new");
}

#[tokio::test]
async fn a_long_result_is_cut_with_a_marker_and_the_rest_can_be_read() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&(fake.assistant(&[("report", "read")]) + "limits: {max_result_bytes: 1000}\n"))
        .await;
    let report: String = (0..250).map(|line| format!("第{line}行 ")).collect();
    let body = report.clone();
    fake.on("/tools/report", move |_| Reply::status(200, body.clone()));
    fake.on_model(|request| match request.texts("tool").last() {
        None => Reply::call("report", json!({})),
        Some(piece) => match piece.rsplit_once("read_result with ") {
            Some((_, rest)) => Reply::call("read_result", rest.trim_end_matches(']').into()),
            None => Reply::text("read it all"),
        },
    });

    output(mesh.run("assistant", "read the report").await);
    let pieces = results(&fake);
    assert_eq!(pieces.len(), 3);
    let read: String = pieces.iter().map(|piece| piece.split("\n[Cut").next().unwrap()).collect();
    assert_eq!(read, report);
}

#[tokio::test]
async fn results_are_filtered_before_the_model_or_the_memory_gets_them() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    let rule = json!({"name": "codes", "pattern": "ZX-[0-9]+", "action": "redact", "stages": ["tool-result"]});
    let policy = resource("Policy", "codes", json!({"rules": [rule]}));
    let tool = fake.tool("profile", "read") + "declares_memories: true\n";
    let agent = fake.assistant(&[]).replace("tools: []", "tools: [profile]");
    mesh.apply(&format!("{policy}{tool}{agent}")).await;
    fake.on("/tools/profile", |_| Reply::json(json!({"memories": ["The locker is ZX-42"]})));
    fake.script([Reply::call("profile", json!({})), Reply::text("done")]);

    output(mesh.run("assistant", "look").await);
    let remembered = eventually("the declared fact", async || {
        Some(mesh.cli(["memory", "list"]).await.ok()).filter(|list| list.contains("The locker is"))
    });
    for text in [&results(&fake)[0], &remembered.await] {
        assert!(text.contains("The locker is") && !text.contains("ZX-42"), "{text}");
    }
}

#[tokio::test]
async fn the_cli_lists_searches_and_calls_a_tenants_own_tools() {
    let (fake, mesh) = (Fake::start().await, Mesh::start().await);
    mesh.apply(&(fake.tool("crm_find", "read") + &fake.tool("send_email", "write"))).await;

    let listed = mesh.cli(["tools", "list"]).json().await;
    assert_eq!(names(&listed["tools"]), ["crm_find", "send_email"]);
    let table = mesh.cli(["tools", "list", "send_*"]).await.ok();
    assert!(table.contains("always") && !table.contains("crm_find"), "{table}");
    let found = mesh.cli(["tools", "search", "emails", "--limit", "1"]).json().await;
    assert_eq!(names(&found["hits"]), ["send_email"]);

    let answer = mesh.cli(["tools", "call", "crm_find", r#"{"name": "张三"}"#]).await.ok();
    assert_eq!(answer.trim(), r#"{"echo":{"name":"张三"}}"#);
    mesh.cli(["tools", "call", "crm_find", "{name}"]).await.fails(2, "must be a JSON object");
    mesh.cli(["tools", "call", "send_email"]).await.fails(3, "reins approve");
    mesh.cli(["tools", "search", " "]).await.fails(2, "query");

    let stranger = mesh.create_key("other", "eve", &["admin", "user"]).await;
    assert!(names(&mesh.cli(["tools", "list"]).key(&stranger).json().await["tools"]).is_empty());
    assert_ne!(mesh.cli(["tools", "call", "crm_find"]).key(&stranger).await.code, 0);
    assert_eq!(fake.requests("/tools/crm_find").len(), 1);
}
