//! `KnowledgeService`, and documents in contexts.

use super::*;

pub const CHECKS: Group = Group::optional(
    "knowledge",
    checks![
        a_document_is_found_listed_and_deleted,
        a_passage_is_a_source_and_makes_a_context_untrusted,
        a_correction_replaces_the_text_in_earlier_turns,
        no_other_tenant_or_role_reads_a_collection,
    ],
);

const ASKED: &str = "How many days does a refund take?";

async fn put(cx: &Session, days: u32) -> Result<()> {
    let (admin, text) =
        (cx.with_role("admin"), format!("# Refunds\n\nA refund takes {days} days."));
    admin.call("SetCollection", json!({"name": "faq"})).await?;
    let documents = json!([{"name": "refunds.md", "text": text}]);
    admin.call("PutDocuments", json!({"collection": "faq", "documents": documents})).await.map(drop)
}

fn run(input: &str) -> Run {
    Run::new(input).with(json!({"knowledge": ["faq"]}))
}

async fn a_document_is_found_listed_and_deleted(cx: Session) -> Result<()> {
    put(&cx, 30).await?;
    let (admin, search) = (cx.with_role("admin"), json!({"collection": "faq", "query": ASKED}));
    let passage = json!({"document": "refunds.md", "headings": ["Refunds"]});
    cx.call("SearchKnowledge", search.clone()).await?.has(json!({"passages": [passage]}))?;
    cx.call("ListCollections", json!({})).await?.has(json!({"collections": [{"name": "faq"}]}))?;
    let listed = admin.call("ListDocuments", json!({"collection": "faq"})).await?;
    listed.has(json!({"documents": [{"name": "refunds.md"}]}))?;

    admin.call("DeleteDocuments", json!({"collection": "faq", "names": ["refunds.md"]})).await?;
    cx.call("SearchKnowledge", search).await?.has(json!({"passages": []}))?;
    admin.call("DeleteCollection", json!({"name": "faq"})).await?;
    admin.refuses("GetCollection", json!({"name": "faq"}), Code::NotFound).await.map(drop)
}

async fn a_passage_is_a_source_and_makes_a_context_untrusted(cx: Session) -> Result<()> {
    put(&cx, 30).await?;
    let context = run(ASKED).assemble(&cx).await?;
    context.at("messages.0.note").mentions("30 days")?;
    let report = json!({"sources": [{"collection": "faq", "document": "refunds.md"}]});
    context
        .has(json!({"record": {"report": report, "untrusted": true, "has_knowledge": true}}))
        .map(drop)
}

async fn a_correction_replaces_the_text_in_earlier_turns(cx: Session) -> Result<()> {
    put(&cx, 30).await?;
    run(ASKED).complete(&cx, "About a month.").await?;
    put(&cx, 14).await?;
    let messages = run(ASKED).assemble(&cx).await?.at("messages");
    messages.mentions("14 days")?;
    messages.omits("30 days")
}

async fn no_other_tenant_or_role_reads_a_collection(cx: Session) -> Result<()> {
    put(&cx, 30).await?;
    let limited = json!({"name": "faq", "readers": {"roles": ["hr"]}});
    cx.with_role("admin").call("SetCollection", limited).await?;
    run(ASKED).assemble(&cx.with_role("hr")).await?.at("messages").mentions("30 days")?;
    for outsider in [cx.clone(), cx.elsewhere().with_role("hr")] {
        let search = json!({"collection": "faq", "query": ASKED});
        outsider.refuses("SearchKnowledge", search, Code::NotFound).await?;
        run(ASKED).assemble(&outsider).await?.omits("30 days")?;
    }
    Ok(())
}
