//! Usage reports.

use serde_json::{Value, json};

use crate::support::*;

async fn reports_add_up(mesh: Mesh) {
    let fake = Fake::start().await;
    fake.on_model(|request| match request.texts("user").concat() {
        said if said.contains("Look") && request.step() == 0 => Reply::calls([
            ("find", json!({})),
            ("find", json!({"page": 2})),
            ("missing", json!({})),
        ]),
        said if said.contains("Fail") => Reply::status(400, "no"),
        _ => Reply::text("Done"),
    });
    let priced = fake
        .assistant(&[("find", "read")])
        .replace("model: fake\n", "model: fake\nprices: {input: 1, output: 2}\n");
    mesh.apply(&priced).await;
    let before = jiff::Timestamp::now().to_string();
    let mut runs = Vec::new();
    for (user, input, label) in [
        ("=cmd()", "Look", "team=销售"),
        ("=cmd()", "Fail", "team=销售"),
        ("li", "Hello", "other=x"),
    ] {
        runs.push(
            mesh.cli(["run", "assistant", input, "--user", user, "--label", label, "--json"])
                .await
                .json(),
        );
        mesh.apply(&priced.replace("You help.", "You assist.")).await;
    }
    let report =
        async |more: &[&str]| mesh.cli([&["usage", "--from", &before], more].concat()).await.ok();
    let rows = async |by| {
        let report: Value = serde_json::from_str(&report(&["--json", "--by", by]).await).unwrap();
        assert_eq!(report["total"]["endings"], json!({"answered": "2", "model_error": "1"}));
        report["rows"].as_array().unwrap().clone()
    };
    let counts = |rows: Vec<Value>| {
        json!(Vec::from_iter(rows.iter().map(|it| json!([
            it["keys"],
            it["runs"],
            it["calls"],
            it["failedCalls"]
        ]))))
    };

    assert_eq!(
        counts(rows("version").await),
        json!([[["assistant@1"], "1", "0", "0"], [["assistant@2"], "2", "0", "0"]])
    );
    assert_eq!(
        counts(rows("tool").await),
        json!([[[""], "2", "0", "0"], [["find"], "1", "2", "0"], [["missing"], "1", "1", "1"]])
    );
    let of_li = rows("user").await.remove(1);
    assert!(
        of_li["usage"] == runs[2]["usage"] && of_li["usage"]["cost"].as_f64() > Some(0.0),
        "{of_li}"
    );

    let csv = report(&["--csv", "--by", "user,label:team"]).await;
    assert!(
        csv.starts_with("\u{feff}\"user\",\"label:team\",\"runs\"")
            && csv.contains("\n\"'=cmd()\",\"销售\",2,"),
        "{csv}"
    );
    assert!(report(&[]).await.contains("2 answered, 1 model_error"));

    let earlier = mesh.cli(["usage", "--from", "2020-01-01", "--to", &before]).json().await;
    let other = mesh.create_key("acme", "pat", &["admin"]).await;
    assert_eq!(
        [&earlier["rows"], &mesh.cli(["usage"]).key(&other).json().await["rows"]],
        [&json!([]); 2]
    );
    mesh.cli(["usage", "--by", "team"]).await.fails(2, "label:KEY");
}

#[tokio::test]
async fn reports_add_up_on_sqlite() {
    reports_add_up(Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn reports_add_up_on_postgres() {
    reports_add_up(Mesh::builder().postgres().start().await).await;
}
