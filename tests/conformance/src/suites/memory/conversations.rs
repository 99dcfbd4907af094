//! `ConversationService`

use super::*;

pub const CHECKS: Group = Group::required(
    "conversations",
    checks![
        messages_are_listed_oldest_first_and_without_provider_data,
        conversations_are_listed_in_pages,
        the_state_is_merged_and_shown_to_the_model,
        a_deleted_conversation_begins_afresh,
        no_other_user_or_tenant_can_read_or_delete_one,
    ],
);

fn chat() -> Value {
    json!({"conversation_id": "chat"})
}

async fn messages_are_listed_oldest_first_and_without_provider_data(cx: Session) -> Result<()> {
    Run::new("first").complete(&cx, "one").await?;
    let mut run = Run::new("second");
    run.assemble(&cx).await?;
    let mut ending = run.ending("two");
    ending["messages"][1]["provider_data"] = json!({"source": "anthropic/m", "data": "{}"});
    cx.call("StoreTurn", ending).await?;

    cx.list("ListConversationMessages", chat(), "messages").await?.has(json!([
        {"message": {"text": "first"}},
        {"message": {"text": "one"}},
        {"message": {"text": "second"}, "run_id": run.turn["run_id"]},
        {"message": {"text": "two", "provider_data": null}},
    ]))?;
    let expected = json!({"conversation": {"id": "chat", "agent": "clerk", "turns": 2}});
    cx.call("GetConversation", chat()).await?.has(expected).map(drop)
}

async fn conversations_are_listed_in_pages(cx: Session) -> Result<()> {
    for id in ["a", "b", "c", "a"] {
        Run::new("hello").with(json!({"conversation_id": id})).complete(&cx, "hi").await?;
        // So that no two changes share a millisecond.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    let listed = cx.list("ListConversations", json!({}), "conversations").await?;
    listed.has(json!([{"id": "a"}, {"id": "c"}, {"id": "b"}])).context("the latest comes first")?;
    let forged = json!({"page_token": "?"});
    cx.refuses("ListConversations", forged, Code::InvalidArgument).await.map(drop)
}

async fn the_state_is_merged_and_shown_to_the_model(cx: Session) -> Result<()> {
    let first = json!({"values": {"plan": "platinum", "city": "Paris"}});
    cx.call("UpdateConversationState", with(chat(), first)).await?;
    let second = json!({"values": {"seat": "aisle"}, "remove_keys": ["city"]});
    let state = json!({"plan": "platinum", "seat": "aisle", "city": null});
    let updated = cx.call("UpdateConversationState", with(chat(), second)).await?;
    updated.has(json!({"conversation": {"state": state}}))?;
    Run::new("hello").assemble(&cx).await?.at("messages.0.note").mentions("platinum")
}

async fn a_deleted_conversation_begins_afresh(cx: Session) -> Result<()> {
    Run::new("first").complete(&cx, "one").await?;
    cx.call("DeleteConversation", chat()).await?;
    cx.refuses("GetConversation", chat(), Code::NotFound).await?;
    Run::new("second").assemble(&cx).await?.has(json!({"messages": [{"text": "second"}]})).map(drop)
}

async fn no_other_user_or_tenant_can_read_or_delete_one(cx: Session) -> Result<()> {
    Run::new("first").complete(&cx, "one").await?;
    for (stranger, who) in cx.strangers() {
        let listed = stranger.call("ListConversations", json!({})).await?;
        listed.has(json!({"conversations": []})).context(who)?;
        for method in ["GetConversation", "ListConversationMessages", "DeleteConversation"] {
            stranger.refuses(method, chat(), Code::NotFound).await.context(who)?;
        }
    }
    cx.call("GetConversation", chat()).await.map(drop)
}
