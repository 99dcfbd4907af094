//! Forks, handovers, and turns that no model takes part in.

use super::*;

pub const CHECKS: Group = Group::optional(
    "branches",
    checks![a_branch_shares_only_the_turns_before_its_fork, a_branch_keeps_its_own_agent],
);
pub const APPENDING: Group = Group::optional("appending", checks![an_appended_turn_is_stored_once]);

/// Stores the turns `one` and `two`, and begins the branch `b` in place of the second.
async fn fork(cx: &Session) -> Result<()> {
    Run::new("one").complete(cx, "first").await?;
    let mut two = Run::new("two");
    two.assemble(cx).await?;
    cx.call("StoreTurn", two.ending("second")).await?;
    let turn = with(two.turn, json!({"branch": "b"}));
    cx.call("CreateBranch", json!({"turn": turn, "reference": two.reference})).await.map(drop)
}

async fn a_branch_shares_only_the_turns_before_its_fork(cx: Session) -> Result<()> {
    fork(&cx).await?;
    let forked =
        Run::new("zwei").with(json!({"branch": "b"})).complete(&cx, "zweite").await?.at("messages");
    forked.mentions("first")?;
    forked.omits("second")?;
    Run::new("drei").assemble(&cx).await?.at("messages").mentions("zweite")?;
    let main =
        Run::new("three").with(json!({"branch": "main"})).assemble(&cx).await?.at("messages");
    main.mentions("second")?;
    main.omits("zweite")?;
    let listed = json!({"branch": "b", "branches": [{"id": "main"}, {"id": "b", "current": true}]});
    cx.call("GetConversation", json!({"conversation_id": "chat"}))
        .await?
        .has(json!({"conversation": listed}))
        .map(drop)
}

async fn a_branch_keeps_its_own_agent(cx: Session) -> Result<()> {
    fork(&cx).await?;
    let handed_over = json!({"agent": "billing", "addressed_agent": "clerk"});
    Run::new("zwei")
        .with(handed_over.clone())
        .with(json!({"branch": "b"}))
        .complete(&cx, "zweite")
        .await?;
    let get =
        |branch| cx.call("GetConversation", json!({"conversation_id": "chat", "branch": branch}));
    get("b").await?.has(json!({"conversation": handed_over}))?;
    get("main").await?.has(json!({"conversation": {"agent": "clerk"}})).map(drop)
}

async fn an_appended_turn_is_stored_once(cx: Session) -> Result<()> {
    Run::new("one").complete(&cx, "first").await?;
    let reply = json!({"role": "ROLE_ASSISTANT", "text": "by hand"});
    let turn = json!({"turn": Run::new("").turn, "messages": [{"role": "ROLE_USER", "note": "A person"}, reply]});
    for _ in 0..2 {
        cx.call("AppendTurn", turn.clone()).await?;
    }
    let context = Run::new("two").assemble(&cx).await?;
    context
        .has(json!({"messages": [{}, {}, {"note": "A person"}, reply, {"text": "two"}]}))
        .map(drop)
}
