//! What a `Model` resource may say.

use reins_proto::time::duration_field;

use crate::support::*;

fn spec(api: ModelApi, base_url: &str) -> v1::Model {
    let (base_url, model, secret) = (base_url.into(), "m".into(), "key".into());
    v1::Model { api: api.into(), base_url, model, secret, ..Default::default() }
}

fn invalid_fields(spec: &v1::Model) -> Vec<String> {
    let mut fields: Vec<_> =
        Model::new("m", spec).unwrap_err().into_iter().map(|i| i.field).collect();
    fields.sort();
    fields
}

#[test]
fn the_base_url_may_be_written_in_each_usual_way() {
    for (api, base, path) in [
        (OpenaiChat, "/v1", "/v1/chat/completions"),
        (OpenaiChat, "/v1/ ", "/v1/chat/completions"),
        (OpenaiChat, "/v1/chat/completions", "/v1/chat/completions"),
        (OpenaiChat, "", "/chat/completions"),
        (OpenaiResponses, "/openai/v1?a=b#c", "/openai/v1/responses?a=b"),
        (Anthropic, "", "/v1/messages"),
        (Anthropic, "/v1", "/v1/messages"),
        (Anthropic, "/v1/messages", "/v1/messages"),
        (Anthropic, "/anthropic/", "/anthropic/v1/messages"),
    ] {
        let model = Model::new("m", &spec(api, &format!("https://example.com{base}"))).unwrap();
        let (secret, url) = model.secret().unwrap();
        assert_eq!((secret, url.as_str()), ("key", &*format!("https://example.com{path}")));
    }
}

#[test]
fn a_base_url_must_be_http_and_hold_no_credentials() {
    for url in
        ["", "example.com/v1", "localhost:8080", "ftp://example.com", "https://a:b@example.com"]
    {
        assert_eq!(invalid_fields(&spec(OpenaiChat, url)), ["base_url"], "{url}");
    }
}

#[test]
fn everything_that_is_wrong_is_reported_at_once() {
    let headers = [("Authorization", "Bearer k"), ("Host", "h"), ("a b", "c"), ("x", "a\nb")];
    let spec = v1::Model {
        model: " ".into(),
        context_window: Some(0),
        max_output_tokens: Some(10),
        prices: Some(v1::Prices { input: -1.0, output: f64::NAN, ..Default::default() }),
        headers: headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        body: "[]".into(),
        output_limit_field: "limit".into(),
        key_header: "host".into(),
        stall_timeout: duration_field(Default::default()),
        max_retries: Some(11),
        script: vec![Default::default()],
        ..spec(OpenaiChat, "https://example.com")
    };
    let expected = "body,context_window,headers.Authorization,headers.Host,headers.a b,headers.x,\
                    key_header,max_output_tokens,max_retries,model,output_limit_field,\
                    prices.input,prices.output,script,stall_timeout";
    assert_eq!(invalid_fields(&spec).join(","), expected);
    assert_eq!(invalid_fields(&v1::Model::default()), ["api"]);
}

#[test]
fn the_body_cannot_replace_the_prompt_or_escape_a_budget() {
    for body in [r#"{"messages": []}"#, r#"{"stream": false}"#, r#"{"max_tokens": 99999}"#] {
        let spec = v1::Model { body: body.into(), ..spec(OpenaiChat, "https://example.com") };
        assert_eq!(invalid_fields(&spec), ["body"]);
    }
}

#[test]
fn only_anthropic_has_an_output_limit_by_default_and_it_leaves_room_for_a_prompt() {
    let limit = |api, context_window| {
        let spec = v1::Model { context_window, ..spec(api, "https://example.com") };
        Model::new("m", &spec).unwrap().max_output_tokens()
    };
    assert_eq!(limit(OpenaiChat, None), None);
    assert_eq!(limit(Anthropic, None), Some(8192));
    assert_eq!(limit(Anthropic, Some(4096)), Some(1024));
}
