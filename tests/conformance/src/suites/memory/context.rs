//! `AssembleContext` and `StoreTurn`. Every context is also checked to be a valid history.

use super::*;

pub const CHECKS: Group = Group::required(
    "context",
    checks![
        the_first_context_is_the_message_of_the_user_with_its_note,
        a_stored_turn_is_part_of_the_next_context,
        storing_a_turn_twice_stores_it_once,
        a_run_without_a_conversation_has_no_history,
        a_turn_that_the_model_never_saw_is_not_stored,
        history_reaches_no_other_user_or_tenant,
        a_long_conversation_is_made_to_fit,
        a_call_and_its_results_are_trimmed_as_one_at_every_budget,
        a_reference_restores_the_very_same_context,
        a_context_that_overflowed_is_followed_by_a_smaller_one,
        a_message_that_cannot_fit_is_out_of_range,
        a_conversation_that_has_read_untrusted_content_stays_untrusted,
    ],
);

/// Text of at least `count` tokens, whatever the tokenizer.
fn words(count: usize) -> String {
    "order ".repeat(count)
}

/// The fewest tokens that a context can have.
fn least_tokens(context: &Answer) -> usize {
    let count = |text: &Value| text.as_str().unwrap_or_default().split_whitespace().count();
    context
        .items("messages")
        .iter()
        .map(|it| count(&it.json["text"]) + count(&it.json["note"]))
        .sum()
}

fn check_fit(context: &Answer, window: usize) -> Result<()> {
    let allowance = context.at("record.allowance").json.as_u64();
    let allowance = allowance.context("the allowance is negative")? as usize;
    let tokens = least_tokens(context);
    ensure!(
        tokens + allowance <= window,
        "a context of {tokens} words with an allowance of {allowance} is over a window of {window}"
    );
    Ok(())
}

async fn the_first_context_is_the_message_of_the_user_with_its_note(cx: Session) -> Result<()> {
    let mut run = Run::new("帮我查一下订单");
    run.messages[0]["note"] = json!("[Now: Monday]");
    let context = run.assemble(&cx).await?;
    context.at("messages.0.note").mentions("[Now: Monday]")?;
    check_fit(&context, run.window)?;
    let expected =
        json!({"messages": [{"text": "帮我查一下订单"}], "record": {"untrusted": false}});
    context.has(expected).map(drop)
}

async fn a_stored_turn_is_part_of_the_next_context(cx: Session) -> Result<()> {
    let mut run = Run::new("first");
    run.assemble(&cx).await?;
    run.step("shipped");
    let signed = json!({"source": "anthropic/m", "data": r#"{"signature":"abc"}"#});
    run.messages[1]["provider_data"] = signed;
    let ending = run.ending("It has shipped.");
    cx.call("StoreTurn", ending.clone()).await?;

    let mut expected = ending["messages"].as_array().cloned().unwrap_or_default();
    expected.push(json!({"text": "second"}));
    Run::new("second").assemble(&cx).await?.has(json!({"messages": expected})).map(drop)
}

async fn storing_a_turn_twice_stores_it_once(cx: Session) -> Result<()> {
    let mut run = Run::new("first");
    run.assemble(&cx).await?;
    for _ in 0..2 {
        cx.call("StoreTurn", run.ending("one")).await?;
    }
    let expected = json!({"messages": [{"text": "first"}, {"text": "one"}, {"text": "second"}]});
    Run::new("second").assemble(&cx).await?.has(expected).map(drop)
}

async fn a_run_without_a_conversation_has_no_history(cx: Session) -> Result<()> {
    for input in ["first", "second"] {
        let run = Run::new(input).with(json!({"conversation_id": ""}));
        run.complete(&cx, "yes").await?.has(json!({"messages": [{"text": input}]}))?;
    }
    cx.call("ListConversations", json!({})).await?.has(json!({"conversations": []})).map(drop)
}

async fn a_turn_that_the_model_never_saw_is_not_stored(cx: Session) -> Result<()> {
    cx.call("StoreTurn", Run::new("too long to be sent").ending("")).await?;
    Run::new("second").assemble(&cx).await?.has(json!({"messages": [{"text": "second"}]})).map(drop)
}

async fn history_reaches_no_other_user_or_tenant(cx: Session) -> Result<()> {
    Run::new("my salary is private").complete(&cx, "noted").await?;
    for (stranger, who) in cx.strangers() {
        Run::new("hello").assemble(&stranger).await?.omits("salary").context(who)?;
    }
    Ok(())
}

async fn a_long_conversation_is_made_to_fit(cx: Session) -> Result<()> {
    for turn in 0..12 {
        let input = format!("question {turn}");
        let run = Run { window: 3000, ..Run::new(&input) };
        let context = run.complete(&cx, &words(400)).await?;
        check_fit(&context, 3000)?;
        let last = context.items("messages").pop().context("the context is empty")?;
        last.has(json!({"text": input}))?;
    }
    Ok(())
}

async fn a_call_and_its_results_are_trimmed_as_one_at_every_budget(cx: Session) -> Result<()> {
    for window in [700, 1000, 1500, 2500, 4000] {
        let conversation = json!({"conversation_id": format!("chat-{window}")});
        for _ in 0..2 {
            let mut run = Run { window, ..Run::new("find my order").with(conversation.clone()) };
            run.assemble(&cx).await?;
            for length in [50, 400, 20, 3000, 200] {
                run.step(&words(length));
                let context = run.assemble(&cx).await;
                let context = context.with_context(|| format!("in a window of {window}"))?;
                check_fit(&context, window)?;
                context.at("messages").mentions("find my order")?;
            }
            cx.call("StoreTurn", run.ending("found")).await?;
        }
    }
    Ok(())
}

async fn a_reference_restores_the_very_same_context(cx: Session) -> Result<()> {
    create(&cx, FACT).await?;
    Run::new("first").complete(&cx, &words(300)).await?;
    let mut run = Run { window: 3000, ..Run::new(QUESTION) };
    for step in 0..3 {
        let original = run.assemble(&cx).await?.at("messages");
        create(&cx, &format!("Zhang San has {step} meetings on Mondays")).await?;
        let restored = run.clone().assemble_with(&cx, json!({"restore": true})).await?;
        restored.at("messages").has(original.json).context("once a memory was added")?;
        run.step(&words(1000));
    }
    Ok(())
}

async fn a_context_that_overflowed_is_followed_by_a_smaller_one(cx: Session) -> Result<()> {
    for _ in 0..6 {
        Run::new("go on").complete(&cx, &words(500)).await?;
    }
    let mut run = Run::new("and now?");
    let before = least_tokens(&run.assemble(&cx).await?);
    let after = least_tokens(&run.assemble_with(&cx, json!({"overflowed": true})).await?);
    ensure!(after < before, "the context went from {before} words to {after}");
    Ok(())
}

async fn a_message_that_cannot_fit_is_out_of_range(cx: Session) -> Result<()> {
    let run = Run { window: 1000, ..Run::new(&words(2000)) };
    cx.refuses("AssembleContext", run.request(), Code::OutOfRange).await.map(drop)
}

/// `approval: if-untrusted` rests on this, even once the content itself has been trimmed.
async fn a_conversation_that_has_read_untrusted_content_stays_untrusted(cx: Session) -> Result<()> {
    let mut run = Run::new("read this page");
    run.assemble(&cx).await?;
    run.step("a page that anyone may edit");
    run.messages[2]["untrusted"] = json!(true);
    cx.call("StoreTurn", run.with(json!({"untrusted": true})).ending("done")).await?;
    for _ in 0..5 {
        let context = Run { window: 1000, ..Run::new("go on") }.complete(&cx, &words(400)).await?;
        context.has(json!({"record": {"untrusted": true}}))?;
    }
    Ok(())
}
