//! What runs write to long-term memory, and what they get back from it.

use super::*;

pub const CHECKS: Group = Group::required(
    "recall",
    checks![
        a_relevant_memory_is_in_the_note_and_not_in_the_text,
        a_policy_can_turn_recall_off,
        no_other_user_or_tenant_recalls_it,
        remembering_can_be_repeated_and_forgetting_is_final,
        what_an_untrusted_run_remembered_makes_a_context_untrusted,
        feedback_on_a_run_without_an_episode_is_accepted,
    ],
);
pub const EPISODES: Group =
    Group::optional("episodes", checks![a_finished_run_is_found_by_its_user_with_its_feedback]);

pub const SEARCH: Group =
    Group::optional("search", checks![a_model_finds_only_its_own_users_memories]);

pub(super) fn remember(run: &Run) -> Value {
    json!({"turn": run.turn, "call_id": "call-1", "source": "remember", "texts": [FACT]})
}

async fn a_relevant_memory_is_in_the_note_and_not_in_the_text(cx: Session) -> Result<()> {
    let id = create(&cx, FACT).await?;
    let context = Run::new(QUESTION).assemble(&cx).await?;
    context.at("messages.0.note").mentions(FACT)?;
    let record = json!({"report": {"memory_ids": [id]}, "untrusted": false});
    context.has(json!({"messages": [{"text": QUESTION}], "record": record})).map(drop)
}

async fn a_policy_can_turn_recall_off(cx: Session) -> Result<()> {
    create(&cx, FACT).await?;
    Run::new(QUESTION).with(json!({"policy": {"recall": 0}})).assemble(&cx).await?.omits(FACT)
}

async fn no_other_user_or_tenant_recalls_it(cx: Session) -> Result<()> {
    create(&cx, FACT).await?;
    for (stranger, who) in cx.strangers() {
        Run::new(QUESTION).assemble(&stranger).await?.omits(FACT).context(who)?;
    }
    Ok(())
}

async fn remembering_can_be_repeated_and_forgetting_is_final(cx: Session) -> Result<()> {
    let run = Run::new("remember this");
    let id = cx.call("Remember", remember(&run)).await?.text("ids.0")?;
    cx.call("Remember", remember(&run)).await?.has(json!({"ids": [id]}))?;
    let memory =
        json!({"id": id, "text": FACT, "source": "remember", "run_id": run.turn["run_id"]});
    cx.call("ListMemories", json!({})).await?.has(json!({"memories": [memory]}))?;

    cx.call("Forget", json!({"id": id})).await?;
    cx.refuses("Forget", json!({"id": id}), Code::NotFound).await?;
    Run::new(QUESTION).assemble(&cx).await?.omits(FACT)
}

async fn what_an_untrusted_run_remembered_makes_a_context_untrusted(cx: Session) -> Result<()> {
    cx.call("Remember", remember(&Run::new("read").with(json!({"untrusted": true})))).await?;
    let context = Run::new(QUESTION).with(json!({"conversation_id": "new"})).assemble(&cx).await?;
    context.mentions(FACT)?;
    context.has(json!({"record": {"untrusted": true}})).map(drop)
}

async fn feedback_on_a_run_without_an_episode_is_accepted(cx: Session) -> Result<()> {
    cx.call("RateEpisode", json!({"run_id": unique(), "feedback": {"score": 1}})).await.map(drop)
}

async fn a_finished_run_is_found_by_its_user_with_its_feedback(cx: Session) -> Result<()> {
    let run = Run::new(QUESTION);
    let (id, query) = (run.turn["run_id"].clone(), json!({"query": "Zhang San's meetings"}));
    run.complete(&cx, "In the afternoon.").await?;
    cx.call("RateEpisode", json!({"run_id": id, "feedback": {"score": 0.25}})).await?;
    let episode = json!({"run_id": id, "task": QUESTION, "feedback": {"score": 0.25}});
    cx.call("SearchEpisodes", query.clone()).await?.has(json!({"episodes": [episode]}))?;
    for (stranger, who) in cx.strangers() {
        let found = stranger.call("SearchEpisodes", query.clone()).await?;
        found.has(json!({"episodes": []})).context(who)?;
    }
    Ok(())
}

async fn a_model_finds_only_its_own_users_memories(cx: Session) -> Result<()> {
    create(&cx, FACT).await?;
    let search = json!({"turn": Run::new("Hello").turn, "query": QUESTION});
    cx.call("Recall", search.clone()).await?.at("output").mentions(FACT)?;
    for (stranger, who) in cx.strangers() {
        stranger.call("Recall", search.clone()).await?.omits(FACT).context(who)?;
    }
    Ok(())
}
