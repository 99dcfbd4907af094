use super::*;

async fn a_worsened_agent_is_caught_and_rolled_back(shop: Shop) {
    let (cases, gate) = (order_cases(8), ["--fail-on", "regression"]);
    let (code, baseline) = shop.report(&cases, &[]).await;
    assert_eq!(code, 0, "{baseline:#}");
    shop.eval(&["pin", &id(&baseline)]).await.ok();

    shop.instruct(CARELESS).await;
    let (code, worse) = shop.report(&cases, &gate).await;
    let completion = &worse["comparison"]["differences"][0];
    assert_eq!((code, &completion["conclusion"]), (1, &json!("CONCLUSION_WORSE")));
    assert_eq!(each(&worse["changedCases"], "caseId"), each(&json!(cases), "id"));

    shop.mesh.cli(["rollback", "shop"]).await.ok();
    let (code, restored) = shop.report(&cases, &gate).await;
    assert_eq!((code, &restored["spec"]["agentVersion"]), (0, &json!("3")));
    let compared = shop.eval(&["compare", &id(&worse), &id(&restored)]).await.ok();
    assert!(
        compared.contains("0 broken and 8 fixed") && compared.contains("significantly better"),
        "{compared}"
    );
    let junit = shop.mesh.file("compared.xml", "");
    let compared = shop.eval(&["compare", &id(&baseline), &id(&worse), "--junit", &junit]).await;
    let junit = std::fs::read_to_string(junit).unwrap();
    assert_eq!(compared.code, 1);
    for suite in [r#"tests="8" failures="8""#, r#"gates" tests="1" failures="1""#] {
        assert!(junit.contains(suite), "{junit}");
    }

    shop.eval(&["delete", &id(&worse)]).await.ok();
    assert_eq!(
        each(&shop.eval(&["list"]).json().await["experiments"], "pinned"),
        json!([false, true])
    );
}

#[tokio::test]
async fn a_worsened_agent_is_caught_offline() {
    a_worsened_agent_is_caught_and_rolled_back(Shop::open().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_worsened_agent_is_caught_offline_on_postgres() {
    let mesh = Mesh::builder().postgres().start().await;
    a_worsened_agent_is_caught_and_rolled_back(Shop::on(mesh).await).await;
}

#[tokio::test]
async fn a_few_broken_cases_are_listed_and_said_to_be_too_few_to_tell() {
    let shop = Shop::open().await;
    let cases = order_cases(3);
    let baseline = id(&shop.report(&cases, &[]).await.1);
    shop.instruct(CARELESS).await;
    let against = |gate| shop.try_cases(&cases, &["--baseline", &baseline, "--fail-on", gate]);
    let report = against("regression").await.ok();
    assert!(report.contains("3 broken") && report.contains("too few cases to tell"), "{report}");
    assert_eq!(against("broken").await.code, 1);
    assert_eq!(shop.report(&cases, &["--agent-version", "1"]).await.0, 0);
}
