//! `LongTermMemoryService`

use super::*;

pub const CHECKS: Group = Group::required(
    "memories",
    checks![
        a_write_is_found_at_once_in_english_and_chinese,
        the_same_fact_is_stored_once,
        a_correction_supersedes_and_the_history_is_kept,
        an_import_is_all_or_nothing_and_can_be_repeated,
        a_deleted_memory_is_gone,
        an_expired_memory_is_gone,
        no_other_user_or_tenant_can_read_or_delete_one,
        only_an_admin_shares_a_memory_and_only_with_the_tenant,
    ],
);

async fn a_write_is_found_at_once_in_english_and_chinese(cx: Session) -> Result<()> {
    for text in ["The printer is out of toner", FACT, "李四对花生过敏", "王五住在上海"]
    {
        create(&cx, text).await?;
    }
    search(&cx, QUESTION).await?.at("0").has(json!({"text": FACT}))?;
    search(&cx, "谁对花生过敏？").await?.at("0").has(json!({"text": "李四对花生过敏"})).map(drop)
}

async fn the_same_fact_is_stored_once(cx: Session) -> Result<()> {
    let id = create(&cx, FACT).await?;
    let again = cx.call("CreateMemory", json!({"memory": {"text": FACT}})).await?;
    again.has(json!({"merged": true, "memory": {"id": id}}))?;
    cx.call("ListMemories", json!({})).await?.has(json!({"memories": [{"id": id}]})).map(drop)
}

async fn a_correction_supersedes_and_the_history_is_kept(cx: Session) -> Result<()> {
    let old = create(&cx, FACT).await?;
    let request = json!({"memory": {"text": "Zhang San wants meetings at dawn"}, "replaces": old});
    let new = cx.call("CreateMemory", request).await?.text("memory.id")?;
    search(&cx, QUESTION).await?.has(json!([{"id": new}]))?;
    let history = json!({"history": [{"text": FACT, "superseded_by": new}]});
    cx.call("GetMemory", json!({"id": new})).await?.has(history).map(drop)
}

async fn an_import_is_all_or_nothing_and_can_be_repeated(cx: Session) -> Result<()> {
    let bad = json!({"memories": [{"text": "zero"}, {"text": ""}]});
    cx.refuses("ImportMemories", bad, Code::InvalidArgument).await?;
    let trial = json!({"memories": [{"text": "zero"}], "validate_only": true});
    cx.call("ImportMemories", trial).await?;

    let batch =
        json!({"memories": [{"text": "one"}, {"text": "two"}, {"id": "n", "text": "three"}]});
    cx.call("ImportMemories", batch.clone()).await?.has(json!({"created": 3}))?;
    cx.call("ImportMemories", batch).await?.has(json!({"created": 0, "unchanged": 3}))?;
    let fix = json!({"memories": [{"id": "n", "text": "four"}]});
    cx.call("ImportMemories", fix).await?.has(json!({"corrected": 1}))?;
    let listed = cx.list("ListMemories", json!({}), "memories").await?;
    listed.has(json!([{"id": "n", "text": "four"}, {"text": "two"}, {"text": "one"}])).map(drop)
}

async fn a_deleted_memory_is_gone(cx: Session) -> Result<()> {
    let named = json!({"id": create(&cx, FACT).await?});
    cx.call("DeleteMemory", named.clone()).await?;
    search(&cx, QUESTION).await?.has(json!([]))?;
    cx.refuses("GetMemory", named, Code::NotFound).await.map(drop)
}

async fn an_expired_memory_is_gone(cx: Session) -> Result<()> {
    cx.call("CreateMemory", json!({"memory": {"text": FACT, "expire_time": in_seconds(10)}}))
        .await?;
    cx.until("SearchMemories", json!({"query": QUESTION}), json!({"memories": []})).await.map(drop)
}

async fn no_other_user_or_tenant_can_read_or_delete_one(cx: Session) -> Result<()> {
    let named = json!({"id": create(&cx, FACT).await?});
    for (stranger, who) in cx.strangers() {
        search(&stranger, QUESTION).await?.has(json!([])).context(who)?;
        let listed = stranger.call("ListMemories", json!({})).await?;
        listed.has(json!({"memories": []})).context(who)?;
        for method in ["GetMemory", "DeleteMemory", "Forget"] {
            stranger.refuses(method, named.clone(), Code::NotFound).await.context(who)?;
        }
    }
    cx.call("GetMemory", named).await.map(drop)
}

async fn only_an_admin_shares_a_memory_and_only_with_the_tenant(cx: Session) -> Result<()> {
    let request = json!({"memory": {"text": FACT}, "shared": true});
    cx.refuses("CreateMemory", request.clone(), Code::PermissionDenied).await?;
    let admin = cx.as_user("root").with_role("admin");
    let id = admin.call("CreateMemory", request).await?.text("memory.id")?;
    search(&cx, QUESTION).await?.has(json!([{"id": id, "shared": true}]))?;
    search(&cx.elsewhere(), QUESTION).await?.has(json!([])).context("in another tenant")?;
    let named = json!({"id": id, "shared": true});
    cx.refuses("DeleteMemory", named, Code::PermissionDenied).await.map(drop)
}
