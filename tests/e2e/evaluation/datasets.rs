use super::*;

#[tokio::test]
async fn a_dataset_larger_than_a_message_is_stored_versioned_and_exported() {
    let shop = Shop::open().await;
    let line =
        |case| format!("{}\n", json!({"id": format!("c{case}"), "input": "长".repeat(20_000)}));
    let lines: String = (0..100).map(line).collect();
    let file = shop.mesh.file("订单.jsonl", &lines);
    assert!(shop.eval(&["import", &file]).await.ok().contains("created: version 1, 100 cases"));
    assert!(shop.eval(&["import", &file]).await.ok().contains("unchanged: version 1"));
    let more = shop.eval(&["import", "-", "--name", "订单", "--append"]).stdin("input\nHello\n");
    assert!(more.await.ok().contains("updated: version 2, 101 cases"));

    assert!(shop.eval(&["export", "订单@1"]).await.ok() == lines);
    assert_eq!(
        each(&shop.eval(&["datasets", "订单"]).json().await["datasets"], "cases"),
        json!([101, 100])
    );
    shop.eval(&["datasets", "订单", "--delete"]).await.ok();
    for command in ["export", "datasets"] {
        shop.eval(&[command, "订单"]).await.fails(2, "no dataset");
    }
}

#[tokio::test]
async fn another_tenant_sees_no_dataset_experiment_or_record() {
    let shop = Shop::open().await;
    let (_, report) = shop.report(&order_cases(1), &[]).await;
    let (experiment, run) = (id(&report), shop.serve("ann", "Hello").await);
    shop.eval(&["scores", &run, "--user", "ann"]).await.ok();
    shop.eval(&["scores", &run, "--user", "bo"]).await.fails(2, "no record");

    let stranger = shop.mesh.create_key("other", "eve", &["admin", "user"]).await;
    for args in [
        &["export", "cases"][..],
        &["show", &experiment],
        &["compare", &experiment, &experiment],
        &["pin", &experiment],
        &["delete", &experiment],
        &["add", &run, "--dataset", "taken"],
        &["scores", &run],
    ] {
        shop.eval(args).key(&stranger).await.fails(2, "no ");
    }
    assert_eq!(shop.eval(&["list"]).key(&stranger).json().await["experiments"], json!([]));
}
