//! `reins users export`

use std::collections::BTreeMap;

use super::*;

scenarios!(an_export_has_all_that_is_then_forgotten);

async fn an_export_has_all_that_is_then_forgotten(shop: &mut Shop) {
    shop.mesh.apply(&with_eyes(shop.fake.assistant(&[]))).await;
    shop.mesh.cli(["run", "assistant", "Bob's own", "--user=bob"]).await.ok();
    shop.cli(&["memory", "add", "She likes 茶"]).await.ok();
    let attach =
        |seed| format!("--attach={}", shop.mesh.file(&format!("{seed}.png"), png(seed, 100)));
    let first = text(&shop.turn("Look").arg(attach(1)).arg(attach(2)).json().await["id"]);
    let turns = String::from_iter((0..69).map(|n| format!("Turn {n}\n")));
    shop.cli(&["chat", "assistant", "--session=other"]).stdin(turns).await.ok();
    shop.cli(&["runs", "fork", &first]).await.ok();
    shop.upset().await;

    let counts = |export: &str| {
        let mut counts = BTreeMap::new();
        for record in export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let kind =
                record.as_object().unwrap().iter().find(|(_, value)| value.is_object()).unwrap().0;
            *counts.entry(kind.clone()).or_insert(0) += 1;
        }
        json!(counts)
    };
    let expected = json!({
        "run": 71, "event": 71 * 5 + 1, "attachment": 2, "conversation": 2, "message": 142,
        "memory": 1, "episode": 71, "runRecord": 71,
    });
    let own = shop.key("alice", "user").await;
    let export = eventually("the evaluator's records", async || {
        let export = shop.mesh.cli(["users", "export", "alice"]).key(&own).await.ok();
        Some(export).filter(|it| counts(it)["runRecord"] == 71 && counts(it)["episode"] == 71)
    })
    .await;
    assert_eq!(counts(&export), expected);
    assert!(export.contains(&BASE64_STANDARD.encode(png(2, 100))) && !export.contains("Bob's own"));
    shop.mesh.cli(["users", "export", "bob"]).key(&own).await.fails(1, "only an admin");
    shop.mesh.cli(["users", "forget", "alice"]).await.ok();
    assert_eq!(shop.mesh.cli(["users", "export", "alice"]).await.ok(), "");
}
