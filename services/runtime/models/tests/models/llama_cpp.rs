//! All three APIs against a real llama.cpp server, whose base URL is in `REINS_TEST_LLAMA_CPP`.
//! It needs `--jinja` and a context of at most 8,192 tokens.

use crate::support::*;

fn spec(api: ModelApi) -> v1::Model {
    v1::Model {
        api: api.into(),
        base_url: std::env::var("REINS_TEST_LLAMA_CPP").expect("REINS_TEST_LLAMA_CPP is not set"),
        model: "any".into(),
        max_output_tokens: Some(100),
        body: r#"{"temperature": 0}"#.into(),
        ..Default::default()
    }
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_real_model_calls_a_tool_and_answers_from_its_result_in_every_api() {
    let client = client();
    for api in APIS {
        let model = &Model::new("real", &v1::Model { max_retries: Some(0), ..spec(api) }).unwrap();
        let report = client.probe(Candidate { model, key: None }).await;
        assert!(report.passed, "{api:?}: {}", report.detail);
        assert_says(&report.detail, "21 degrees");
    }
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_real_server_takes_a_spoiled_history_and_names_its_limits_in_every_api() {
    for api in APIS {
        let mut history = spoiled_history();
        history.push(user("Tell me a long story about a dragon."));
        let capped = Prompt { output_cap: Some(16), tools: &[], ..prompt(&history) };
        let failure = complete(&[&spec(api)], &capped).await.0.unwrap_err();
        assert_eq!(
            (failure.kind, failure.usage.output_tokens),
            (FailureKind::OutputLimit, 16),
            "{failure}"
        );

        let failure = ask(&spec(api), &[user(&"word ".repeat(10_000))]).await.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Overflow, "{failure}");
    }
}
