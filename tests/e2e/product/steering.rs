//! Messages for a run that has not ended, and what a cancelled one leaves.

use super::*;

scenarios!(a_message_reaches_the_next_step, a_message_withdraws_an_approval_if_asked_to);

async fn a_message_reaches_the_next_step(shop: &mut Shop) {
    shop.mesh.apply(&shop.fake.assistant(&[("lookup", "read")])).await;
    let id = shop.start(shop.turn("Think slowly")).await;
    shop.gate.reached(1).await;
    for _ in 0..2 {
        shop.cli(&["runs", "send", &id, r#"do lookup {"size": "M"}"#, "--request-id=1"]).await.ok();
    }
    shop.mesh.cli(["runs", "send", &id, "Mine", "--user=bob"]).await.fails(2, "there is no run");
    shop.upset().await;
    shop.gate.open();
    assert_eq!(shop.output_of(&id).await, r#"{"echo":{"size":"M"}}"#);
    assert_eq!(shop.prompt().texts("user").len(), 2);
    shop.cli(&["runs", "send", &id, "Late"]).await.fails(1, "send it as a new turn");
}

async fn a_message_withdraws_an_approval_if_asked_to(shop: &mut Shop) {
    let helper = "---\nkind: Tool\nname: helper\ndescription: Passes a task on\nagent: assistant\n";
    let resources =
        shop.fake.assistant(&[("refund", "write")]).replace(r#"["refund"]"#, "[refund, helper]");
    shop.mesh.apply(&(resources + helper)).await;
    for input in ["do refund {}", r#"do helper {"task": "do refund {}"}"#] {
        let id = shop.start_to_wait(shop.turn(input)).await;
        shop.cli(&["runs", "send", &id, "Hurry"]).await.ok();
        shop.mesh.run_reaches(&id, RunState::Waiting).await;
        assert!(shop.transcript("Hurry").await.contains("is waiting"));
        shop.upset().await;
        shop.cli(&["runs", "send", &id, "Never mind", "--withdraw"]).await.ok();
        assert_eq!(shop.output_of(&id).await, "OK");
        assert!(shop.prompt().texts("tool").last().unwrap().contains("withdrawn and did not run"));
        assert!(shop.prompt().texts("user").ends_with(&["Hurry".into(), "Never mind".into()]));
        shop.cli(&["approve", &id]).await.fails(1, "which is final");
    }
    assert!(shop.fake.requests("/tools/refund").is_empty());
}

#[tokio::test]
async fn a_cancelled_request_is_marked_in_the_next_turn() {
    let shop = Shop::open().await;
    shop.mesh.apply(&shop.fake.assistant(&[])).await;
    let id = shop.start(shop.turn("Close my account slowly")).await;
    shop.gate.reached(1).await;
    shop.cli(&["runs", "cancel", &id]).await.ok();
    shop.turn("Only end the newsletter").await.ok();
    let cancelled =
        Vec::from_iter(shop.prompt().texts("user").iter().map(|it| it.contains("was cancelled")));
    assert_eq!(cancelled, [true, false]);
}
