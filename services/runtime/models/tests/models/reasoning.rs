//! Reasoning, which is streamed apart from the answer if the caller wants it.

use reins_models::TextKind;

use crate::support::*;

/// The reasoning and the answer that are streamed for a reply which begins with these events.
async fn streamed(api: ModelApi, thoughts: &[Value], streams_reasoning: bool) -> [String; 2] {
    let (text, ending) = text_events(api, "Yes");
    let server =
        Server::start([Response::events(thoughts.iter().cloned().chain(text).chain(ending))]).await;
    let model = &Model::new("m", &server.spec(api)).unwrap();
    let (prompt, mut texts) =
        (Prompt { streams_reasoning, ..prompt(&[user("Hi")]) }, <[String; 2]>::default());
    let on_text = &mut |_, kind: TextKind, text: &str| texts[kind as usize] += text;
    client()
        .complete(&[Candidate { model, key: None }], &prompt, &mut Usage::default(), on_text)
        .await
        .unwrap();
    texts
}

#[tokio::test]
async fn each_way_to_send_reasoning_gives_the_same_text() {
    let thinking =
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "thinking"}});
    let thought =
        json!({"type": "content_block_delta", "index": 1, "delta": {"thinking": "想一想"}});
    for (api, thoughts) in [
        (OpenaiChat, vec![delta(json!({"reasoning_content": "想一想", "reasoning": "想一想"}))]),
        (OpenaiChat, vec![delta(json!({"reasoning": "想一想"}))]),
        (
            OpenaiChat,
            ["<thi", "nk>想", "一想</th", "ink>"].map(|it| delta(json!({"content": it}))).into(),
        ),
        (
            OpenaiResponses,
            vec![json!({"type": "response.reasoning_summary_text.delta", "delta": "想一想"})],
        ),
        (Anthropic, vec![thinking, thought]),
    ] {
        assert_eq!(streamed(api, &thoughts, true).await, ["想一想", "Yes"], "{thoughts:?}");
        assert_eq!(streamed(api, &thoughts, false).await, ["", "Yes"]);
    }
}
