//! `ErasureService`, as memory serves it.

use super::recall::remember;
use super::*;

pub const CHECKS: Group = Group::required(
    "erasure",
    checks![all_of_one_user_goes_and_nothing_else, a_run_from_before_brings_nothing_back],
);

async fn holds(cx: &Session, count: usize) -> Result<()> {
    let some = vec![json!({}); count];
    cx.call("ListMemories", json!({})).await?.has(json!({"memories": some}))?;
    cx.call("ListConversations", json!({})).await?.has(json!({"conversations": some})).map(drop)
}

async fn all_of_one_user_goes_and_nothing_else(cx: Session) -> Result<()> {
    let strangers = cx.strangers();
    for user in [&cx, &strangers[0].0, &strangers[1].0] {
        create(user, FACT).await?;
        Run::new("hello").complete(user, "hi").await?;
    }
    erase(&cx, &cx.caller.user).await?;
    holds(&cx, 0).await?;
    for (stranger, who) in strangers {
        holds(&stranger, 1).await.context(who)?;
    }
    Ok(())
}

async fn a_run_from_before_brings_nothing_back(cx: Session) -> Result<()> {
    // A minute either way, so that the clocks need not agree.
    let mut earlier = Run::new("hello").with(json!({"start_time": in_seconds(-60)}));
    earlier.assemble(&cx).await?;
    erase(&cx, &cx.caller.user).await?;
    cx.call("Remember", remember(&earlier)).await?;
    cx.call("StoreTurn", earlier.ending("hi")).await?;
    holds(&cx, 0).await?;

    let later = Run::new("hello").with(json!({"start_time": in_seconds(60)}));
    cx.call("Remember", remember(&later)).await?;
    later.complete(&cx, "hi").await?;
    holds(&cx, 1).await.context("after a run that began later")
}

pub const EXPORT: Group =
    Group::optional("export", checks![a_users_records_can_be_read_and_no_others]);

async fn a_users_records_can_be_read_and_no_others(cx: Session) -> Result<()> {
    Run::new("a private word").complete(&cx, "hi").await?;
    create(&cx, FACT).await?;
    let read = async |user: &str| {
        let (mut request, mut records) = (json!({"user": user}), String::new());
        loop {
            let page = cx.with_role("admin").call("ReadUser", request.clone()).await?;
            records += &page.json["records"].to_string();
            request["page_token"] = page.json["next_page_token"].clone();
            if request["page_token"] == "" {
                return anyhow::Ok(records);
            }
        }
    };
    let (own, others) = (read(&cx.caller.user).await?, read("somebody else").await?);
    for held in ["a private word", FACT] {
        ensure!(
            own.contains(held) && !others.contains(held),
            "{held:?} is not in just its own user's records"
        );
    }
    Ok(())
}
