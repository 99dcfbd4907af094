//! `reins models test`.

use crate::support::*;

async fn probe(responses: impl IntoIterator<Item = Response>) -> (v1::TestModelResponse, Server) {
    let server = Server::start(responses).await;
    let model = &Model::new("m", &server.spec(OpenaiChat)).unwrap();
    (client().probe(Candidate { model, key: Some(KEY) }).await, server)
}

#[tokio::test]
async fn a_model_that_calls_the_tool_and_then_answers_passes() {
    let (report, server) = probe([recorded(OpenaiChat), answer(OpenaiChat, "It is sunny.")]).await;
    assert!(report.passed, "{}", report.detail);
    assert_says(&report.detail, "It is sunny.");
    assert!(report.usage.unwrap().input_tokens > 100);
    assert_eq!(server.body()["messages"][3]["tool_call_id"], "call_a");
}

#[tokio::test]
async fn a_model_that_needs_an_example_passes_with_a_caveat() {
    let text = answer(OpenaiChat, "It is sunny.");
    let (report, server) = probe([text.clone(), recorded(OpenaiChat), text]).await;
    assert!(report.passed);
    assert_says(&report.detail, "only after an example");
    assert_eq!(server.requests()[1].body["messages"][2]["tool_calls"][0]["id"], "example01");
}

#[tokio::test]
async fn each_way_to_fail_is_explained() {
    let broken = json!({"tool_calls": [{"function": {"name": "weather", "arguments": "{"}}]});
    for (response, remedy) in [
        (Response::new(401, "Wrong key"), "reins secrets set"),
        (answer(OpenaiChat, "Sunny, I guess."), "called no tool"),
        (answer(OpenaiChat, "<tool_call>{}</tool_call>"), "--tool-call-parser"),
        (Response::events([delta(broken), finish("stop")]), "malformed call"),
        (recorded(OpenaiChat), "called it again"),
    ] {
        let (report, _) = probe([response]).await;
        assert!(!report.passed);
        assert_says(&report.detail, remedy);
    }
}
