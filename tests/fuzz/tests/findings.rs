//! The seeds of each target, and the inputs on which a parser once failed. Each `check` also
//! asserts all that its target does.

use reins_fuzz::{TARGETS, dataset, document, filter, openai, pdf, resource, stream};
use reins_proto::v1::ModelApi;

#[test]
fn every_target_holds_on_its_seeds() {
    for target in TARGETS {
        for seed in (target.seeds)() {
            (target.run)(&seed);
        }
    }
}

#[test]
fn a_space_before_the_first_event_is_ignored_in_any_chunks() {
    let body = br#" data:{"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}"#;
    assert_eq!(stream::check(ModelApi::OpenaiChat, 200, body).outcome.unwrap().text, "a");
}

#[test]
fn commentary_that_differs_from_its_deltas_is_streamed_again_whole() {
    let events = [
        r#"{"type":"response.output_text.delta","delta":"a"}"#,
        r#"{"type":"response.output_item.done","item":{"type":"message","phase":"commentary","content":[{"text":"b"}]}}"#,
        r#"{"type":"response.output_item.done","item":{"type":"function_call","call_id":"c","name":"f","arguments":"{}"}}"#,
        r#"{"type":"response.completed","response":{}}"#,
    ];
    let body = events.map(|event| format!("data: {event}\n\n")).concat();
    assert_eq!(
        stream::check(ModelApi::OpenaiResponses, 200, body.as_bytes()).outcome.unwrap().text,
        "b"
    );
}

#[test]
fn text_for_an_earlier_block_is_echoed_once() {
    let events = [
        r#"{"type":"content_block_start","index":0,"content_block":{"type":"text","text":"a"}}"#,
        r#"{"type":"content_block_start","index":1,"content_block":{"type":"thinking"}}"#,
        r#"{"type":"content_block_start","index":2,"content_block":{"type":"text","text":"b"}}"#,
        r#"{"type":"content_block_delta","index":0,"delta":{"text":"c"}}"#,
        r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#,
    ];
    let body = events.map(|data| format!("data:{data}\n\n")).concat();
    let reply = stream::check(ModelApi::Anthropic, 200, body.as_bytes()).outcome.unwrap();
    assert_eq!((&*reply.text, reply.provider_data.is_some()), ("abc", true));
}

#[test]
fn a_line_break_in_a_key_or_an_id_stays_out_of_its_complaint() {
    let twice = document::check(r#"{"a\nb": 1, "a\nb": 2}"#).unwrap_err();
    assert_eq!(twice.message, "the key `a b` appears twice");
    let header = resource::check(r#"{kind: Tool, name: t, http: {headers: {"a\nb": []}}}"#);
    assert!(header.unwrap_err().contains("http.headers.a b: expected text"));
    let id = dataset::check(r#"[{input: a, id: "a\nb"}, {input: a, id: "a\nb"}]"#, "yaml");
    assert_eq!(id.unwrap_err()[0].message, "line 1 has the id `a b` too");
}

#[test]
fn nested_anchors_count_towards_the_limit_on_aliases() {
    let anchors: String = (0..60).map(|level| format!("&b{level} [")).collect();
    let (text, aliases) = ("x".repeat(1 << 16), "*a,".repeat(100));
    let file = format!("- &a {text}\n- {anchors}{aliases}{}", "]".repeat(60));
    assert!(reins::document::Node::parse(&file).is_err_and(|it| it.message.contains("64 MiB")));
}

#[test]
fn a_key_too_long_for_a_block_is_written_so_that_it_reads_back() {
    let key = "k".repeat(1100);
    resource::check(&format!("{{kind: Tool, name: t, parameters: {{{key}: [1, a]}}}}")).unwrap();
}

#[test]
fn a_pasted_schema_as_deep_as_allowed_reads_back() {
    let schema = format!("{}1{}", r#"{"a":"#.repeat(64), "}".repeat(64));
    resource::check(&format!("{{kind: Tool, name: t, parameters: '{schema}'}}")).unwrap();
}

#[test]
fn a_duration_of_two_to_the_64_seconds_is_refused() {
    let file = "{kind: Tool, name: t, timeout: 18446744073709551615s 1000ms}";
    assert!(resource::check(file).unwrap_err().contains("timeout: expected a duration"));
}

#[test]
fn a_time_before_the_year_1_is_refused() {
    let problems = dataset::check("{input: a, time: -000001-01-01T00:00:00Z}", "yaml").unwrap_err();
    assert!(problems[0].message.starts_with("time: expected a time"), "{problems:?}");
}

#[test]
fn scoring_that_sets_nothing_is_no_scoring() {
    assert_eq!(dataset::check("{input: a, rubric: ''}", "yaml").unwrap()[0].scoring, None);
}

#[test]
fn lines_that_never_close_are_not_each_followed_to_the_end() {
    let problems = dataset::check(&"{\"input\":\n".repeat(1000), "jsonl").unwrap_err();
    assert_eq!(problems.last().unwrap().at("f"), "f:41: the file is not checked from here on");
}

/// Searching the whole row for each cell would take minutes.
#[test]
fn a_very_wide_row_is_refused() {
    let sheet = format!("input\n{}{}\n", "a\n".repeat(50), "b,".repeat(200_000));
    let problems = dataset::check(&sheet, "csv").unwrap_err();
    assert!(problems[0].at("f").starts_with("f:52: the row has more cells"), "{problems:?}");
}

#[test]
fn a_key_that_is_cut_inside_an_escape_is_not_settled() {
    let text = r"use sk-0123456789abcdefghi\u006a";
    assert_eq!(filter::check(&filter::REDACTING, text), "use [REDACTED:credentials]");
    assert_eq!(filter::REDACTING.safe_prefix_len(&text[..text.len() - 2]), "use ".len());
}

#[test]
fn a_renamed_call_takes_no_id_that_the_client_has_used() {
    let call =
        |id| format!(r#"{{"type":"function_call","call_id":"{id}","name":"f","arguments":""}}"#);
    for first in ["renamed_0", "renamed_1"] {
        let body = format!(r#"{{"model":"m","input":[{},{}]}}"#, call(first), call("f:0"));
        assert_eq!(openai::check(body.as_bytes(), false).unwrap()[0].tool_calls.len(), 2);
    }
}

#[test]
fn the_pdf_around_the_drawn_pages_can_be_read() {
    let text = pdf::check("BT /F 10 Tf 72 400 Td (Returns are free.) Tj ET").unwrap();
    assert_eq!(text.trim(), "Returns are free.");
}
