use super::*;

#[tokio::test]
async fn a_replay_calls_no_tool_and_reports_where_the_new_version_departs() {
    let shop = Shop::open().await;
    // The same call gives another result in the second turn.
    shop.fake.on(ORDER_TOOL, |_| Reply::json(json!({"status": "packed"})));
    shop.serve("ann", "Where is order #1?").await;
    shop.fake.on(ORDER_TOOL, |_| Reply::json(json!({"status": "shipped"})));
    shop.serve("ann", "And now, order #1?").await;
    shop.serve("bo", "Hello").await;

    let same = shop.eval(&["replay", "--agent", "shop"]).json().await;
    assert_eq!(each(&same["trials"], "departure"), json!(["", "", ""]), "{same:#}");

    shop.instruct(CARELESS).await;
    let output = shop.eval(&["replay", "--agent", "shop"]).await;
    let departure = r#"call 1: expected check_order {"order_id":"1"}, got no call"#;
    assert!(output.code == 1 && output.stdout.contains("1 passed, 2 failed"), "{output}");
    assert!(output.stdout.split("Departures").nth(1).unwrap().contains(departure), "{output}");

    shop.fake.on_model(|request| match request.step() {
        0 => Reply::calls([("check_order", json!({"order_id": "2"})), ("send_email", json!({}))]),
        _ => Reply::text("Done"),
    });
    assert_eq!(
        shop.eval(&["run", "replay-shop", "--agent", "shop", "--live-writes"]).await.code,
        1
    );
    assert_eq!(shop.fake.requests(ORDER_TOOL).len(), 2);
    assert_eq!(shop.fake.requests("/tools/send_email").len(), 0);
}

#[tokio::test]
async fn a_denied_call_is_replayed_as_the_model_first_saw_it() {
    let shop = Shop::open().await;
    let run = id(&shop.mesh.cli(["run", "shop", "发给张三", "--json"]).await.json());
    shop.mesh.cli(["deny", &run]).await.ok();
    shop.mesh.cli(["runs", "watch", &run]).await.ok();

    let trial = shop.eval(&["replay", &run, "--agent", "shop"]).json().await["trials"][0].take();
    assert!(trial["output"].as_str().unwrap().contains("not approved"), "{trial:#}");
    assert_eq!(trial["departure"], "");
}

#[tokio::test]
async fn forgetting_a_user_removes_the_cases_trials_and_runs_made_from_theirs() {
    let shop = Shop::open().await;
    let (anns, bos) = (shop.serve("ann", "My secret plan").await, shop.serve("bo", "Hello").await);
    shop.eval(&["add", &anns, "--dataset", "real"]).await.ok();
    shop.eval(&["add", &bos, "--dataset", "real"]).await.ok();
    let experiment =
        id(&shop.eval(&["run", "real", "--agent", "shop", "--rubric", "said"]).json().await);
    let views = [
        vec!["eval", "export", "real@1"],
        vec!["eval", "export", "real"],
        vec!["eval", "show", &experiment, "--json"],
        vec!["runs", "list", "--origin", "experiment", "--json"],
        vec!["runs", "list", "--origin", "judge", "--json"],
    ];
    for view in &views {
        assert!(shop.mesh.cli(view).await.ok().contains("secret plan"), "{view:?}");
    }

    shop.mesh.cli(["users", "forget", "ann"]).await.ok();
    for view in &views {
        assert!(!shop.mesh.cli(view).await.ok().contains("secret plan"), "{view:?}");
    }
    assert!(shop.eval(&["export", "real"]).await.ok().contains("Hello"));
    shop.eval(&["scores", &anns]).await.fails(2, "no record");
}
