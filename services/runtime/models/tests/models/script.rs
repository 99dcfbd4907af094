//! The scripted model.

use std::time::Duration;

use reins_proto::time::duration_field;
use reins_proto::v1::{ScriptCall, ScriptError, ScriptReply, ScriptRule};

use crate::support::*;

fn scripted(rules: impl Into<Vec<ScriptRule>>) -> v1::Model {
    v1::Model { api: Scripted.into(), script: rules.into(), ..Default::default() }
}

fn say(text: &str) -> ScriptReply {
    ScriptReply { text: text.into(), ..Default::default() }
}

fn call(arguments: &str, raw_arguments: &str) -> ScriptReply {
    let (name, arguments, raw_arguments) =
        ("weather".into(), arguments.into(), raw_arguments.into());
    ScriptReply { calls: vec![ScriptCall { name, arguments, raw_arguments }], ..Default::default() }
}

fn always(replies: impl Into<Vec<ScriptReply>>) -> ScriptRule {
    ScriptRule { replies: replies.into(), ..Default::default() }
}

async fn text(spec: &v1::Model, messages: &[Message]) -> String {
    ask(spec, messages).await.unwrap().message.text.clone()
}

#[tokio::test]
async fn replies_follow_the_steps_of_a_turn_and_the_last_one_repeats() {
    let spec = scripted([always([call("", ""), say("Step {{step}}")])]);
    let mut history = history();
    let first = ask(&spec, &history).await.unwrap();
    assert_eq!(calls(&first), [("weather", "{}")]);
    assert!(first.usage.input_tokens > 0 && first.usage.output_tokens > 0);

    history = after(&history, &first);
    assert_eq!(text(&spec, &history).await, "Step 2");
    assert_eq!(text(&spec, &after(&history, &first)).await, "Step 3");
}

#[tokio::test]
async fn the_first_rule_whose_patterns_all_match_replies() {
    let spec = scripted([
        ScriptRule { instructions: "verbose".into(), ..always([say("instructions")]) },
        ScriptRule { result: "denied|^$".into(), ..always([say("result")]) },
        ScriptRule { input: "有空".into(), note: "afternoons".into(), ..always([say("both")]) },
        ScriptRule { input: "(?i)FREE|有空".into(), ..always([say("input")]) },
        ScriptRule { history: "Rome".into(), ..always([say("history")]) },
        ScriptRule { instructions: "brief".into(), ..always([say("last")]) },
    ]);
    let noted = Message { note: "prefers afternoons".into(), ..user("张三有空吗") };
    let denied =
        vec![user("Free?"), assistant("", &[("c", "weather", "{}")]), result("c", "denied")];
    for (messages, rule) in [
        (vec![noted], "both"),
        (vec![user("张三有空吗")], "input"),
        (denied.clone(), "result"),
        ([denied, vec![user("Free now?")]].concat(), "input"),
        (vec![user("Rome"), assistant("Yes", &[]), user("Hi")], "history"),
        (vec![user("Rome")], "last"),
    ] {
        assert_eq!(text(&spec, &messages).await, rule);
    }
}

#[tokio::test]
async fn placeholders_quote_the_prompt_and_count_days_from_the_users_date() {
    let messages = [
        user("Earlier"),
        assistant("Yes", &[]),
        Message {
            note: "At 09:30 on Sunday 2026-12-27 (Asia/Shanghai)".into(),
            ..user("Ask Li {{note}}")
        },
        assistant("", &[("a", "weather", "{}"), ("b", "weather", "{}")]),
        result("a", "first"),
        result("b", r#"{"events":[{"title":"评审","hours":2}]}"#),
    ];
    for (template, expected) in [
        ("{{input}}|{{ 1 }}", "Ask Li {{note}}|Li"),
        ("{{instructions}} {{tools}} {{history}}", "Be brief. weather Earlier\nYes"),
        ("{{result.events.0.title}} {{result.events.0.hours}} [{{result.none}}]", "评审 2 []"),
        ("{{results}}", "first\n{\"events\":[{\"title\":\"评审\",\"hours\":2}]}"),
        ("{{today}} {{today+5}} {{today-27}}", "2026-12-27 2027-01-01 2026-11-30"),
        ("{{monday}} {{monday+7}}", "2026-12-21 2026-12-28"),
        (r#"{"a":{"b":"{{step}}"}} {{ not one }} {{"#, r#"{"a":{"b":"2"}} {{ not one }} {{"#),
    ] {
        let spec = scripted([ScriptRule { input: r"Ask (\w+)".into(), ..always([say(template)]) }]);
        assert_eq!(text(&spec, &messages).await, expected);
    }
}

#[tokio::test]
async fn what_a_user_wrote_stays_one_string_in_the_arguments() {
    let input = "a\", \"admin\": \"\\\n";
    let spec = scripted([always([call(r#"{"city":"{{input}}"}"#, "")])]);
    let reply = ask(&spec, &[user(input)]).await.unwrap();
    assert_eq!(serde_json::from_str::<Value>(calls(&reply)[0].1).unwrap(), json!({"city": input}));

    let raw = greet(&scripted([always([call("", "{broken {{input}}")])])).await.unwrap();
    assert_eq!(calls(&raw), [("weather", "{broken Hi")]);
}

#[tokio::test]
async fn text_streams_word_by_word_after_the_delay() {
    let delay = Duration::from_millis(50);
    let spec = scripted([always([ScriptReply { delay: duration_field(delay), ..say("One two") }])]);
    let (reply, deltas) = complete(&[&spec], &prompt(&[user("Hi")])).await;
    assert_eq!(deltas, [(1, "One ".to_owned()), (1, "two".to_owned())]);
    assert!(reply.unwrap().first_token >= delay);

    let long = "word ".repeat(10_000);
    let (_, deltas) = complete(&[&scripted([always([say(&long)])])], &prompt(&[user("Hi")])).await;
    assert_eq!(deltas.into_iter().map(|(_, text)| text).collect::<String>(), long);
}

#[tokio::test]
async fn a_script_can_fail_in_each_way_that_a_model_can() {
    let failing = |error: ScriptError| {
        scripted([always([ScriptReply { error: error.into(), ..say("Why") }])])
    };
    let unmatched = scripted([ScriptRule { input: "never".into(), ..always([say("No")]) }]);
    let limited =
        v1::Model { max_output_tokens: Some(1), ..scripted([always([say("Many words")])]) };
    for (spec, kind, words) in [
        (failing(ScriptError::Failed), FailureKind::Failed, "Why"),
        (failing(ScriptError::Overflow), FailureKind::Overflow, "Why"),
        (failing(ScriptError::Refused), FailureKind::Refused, "Why"),
        (failing(ScriptError::OutputLimit), FailureKind::OutputLimit, "Why"),
        (limited, FailureKind::OutputLimit, "output limit"),
        (unmatched, FailureKind::Failed, "no rule"),
        (scripted([always([say("")])]), FailureKind::Failed, "empty"),
    ] {
        let failure = greet(&spec).await.unwrap_err();
        assert_eq!(failure.kind, kind);
        assert_says(&failure.message, words);
    }
    let specs = [&failing(ScriptError::Failed), &scripted([always([say("Hello")])])];
    assert_eq!(complete(&specs, &prompt(&[user("Hi")])).await.1, [(2, "Hello".to_owned())]);
}

#[test]
fn a_mistake_in_a_script_is_reported_with_its_place() {
    let spec = scripted([
        ScriptRule { input: "(".into(), ..always([]) },
        always([say("{{reslt}}"), say("{{1}}"), call("[]", ""), call("{}", "{")]),
    ]);
    let problems = Model::new("m", &spec).unwrap_err();
    let expected = [
        "script[0].input: is not a usable regular expression: unclosed group",
        "script[0].replies: needs a reply",
        "script[1].replies[0].text: has the unknown placeholder {{reslt}}; use input,",
        "script[1].replies[1].text: has the unknown placeholder {{1}}",
        "script[1].replies[2].calls[0].arguments: must be a mapping",
        "script[1].replies[3].calls[0].raw_arguments: replaces `arguments`",
    ];
    assert_eq!(problems.len(), expected.len());
    problems
        .iter()
        .zip(expected)
        .for_each(|(problem, start)| assert_says(&problem.to_string(), start));
    assert_eq!(Model::new("m", &scripted([])).unwrap_err()[0].field, "script");
}
