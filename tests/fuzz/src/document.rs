//! YAML or JSON as a tree, which resources and datasets are both read from.

use reins::document::{Data, Node, Problem};
use reins::output::safe;
use reins::text_file::decode_unicode;
use serde_json::Value;

use crate::{Target, words};

pub const TARGET: Target = Target { name: "document", run, seeds, words: || words(WORDS) };

fn run(input: &[u8]) {
    if let Ok(text) = decode_unicode("f", input) {
        let _ = check(&text);
    }
}

/// JSON means what it does to a JSON parser, and a tree survives being written in either format.
pub fn check(text: &str) -> Result<Vec<Node>, Problem> {
    let parsed = Node::parse(text);
    if let Ok(expected) = serde_json::from_str::<Value>(text) {
        match &parsed {
            Ok(nodes) => assert_eq!(Vec::from_iter(nodes.iter().map(value)), [expected], "misread"),
            Err(Problem { message, .. }) => {
                let is_meant = message.contains("appears twice") || message.contains("levels deep");
                assert!(is_meant, "valid JSON is refused: {message}");
            }
        }
    }
    match &parsed {
        Ok(nodes) => nodes.iter().for_each(check_written),
        Err(problem) => check_place(&problem.at("f"), text),
    }
    parsed
}

fn check_written(node: &Node) {
    let json = node.to_json();
    let read = Node::parse(&json).unwrap_or_else(|problem| panic!("{json}: {problem:?}"));
    assert_eq!(Vec::from_iter(read.iter().map(value)), [value(node)], "{json} changed");

    // Only mappings are written as YAML, and only from messages, which hold values as JSON.
    let [node @ Node { data: Data::Map(_), .. }] = &read[..] else { return };
    let yaml = node.to_yaml();
    assert_eq!(safe(&yaml), yaml, "it is not safe to print");
    let saved = decode_unicode("f", yaml.as_bytes()).expect("it is text");
    let read = Node::parse(&saved).unwrap_or_else(|problem| panic!("{yaml}: {problem:?}"));
    assert_eq!(Vec::from_iter(read.iter().map(value)), [value(node)], "{yaml} changed");
}

fn value(node: &Node) -> Value {
    let json = node.to_json();
    serde_json::from_str(&json).unwrap_or_else(|error| panic!("{json} is not JSON: {error}"))
}

/// A complaint about the file `f` is one line, and starts with a line that `text` has.
#[track_caller]
pub(crate) fn check_place(complaint: &str, text: &str) {
    let line = complaint.strip_prefix("f:").and_then(|rest| rest.split_once(": ")?.0.parse().ok());
    let exists = line.is_some_and(|line: usize| (1..=text.lines().count() + 1).contains(&line));
    assert!(exists && !complaint.contains('\n'), "{complaint:?} names no place");
}

fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        r#"{"a": [1, -2.5e3, true, null], "b": {"c": "\ud83d\ude00\n\/张"}}"#,
        "[\n\t{\"a\":\"\"},\n\t[]\n]\n",
        "a: &x {b: 007, c: 'it''s'}\nd: {<<: *x, e: !!str 1}\n",
        "- |+\n  a\n\n- >-\n  b\n  c\n- ? d\n  : 0x1f # e\n...\n---\n~\n",
        "a: \" b\\n\\tc\\u202e\\n\"\n",
    ];
    let utf16 = "\u{feff}a: 张\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(Vec::from).chain([utf16]).collect()
}

pub(crate) const WORDS: &str = "
    ---⏎¦...⏎¦⏎  ¦- ¦: ¦? ¦, ¦ #¦&x ¦*x¦<<: ¦!!str ¦|⏎¦|+⏎¦>-⏎¦{}¦[]¦\"\"¦''¦\t¦%YAML 1.2⏎
    null¦true¦~¦.inf¦-0¦1e400¦0o7¦+1¦1_0¦18446744073709551616¦\"a\":¦\\n¦\\t¦\\\"¦\\\\
    \\u0000¦\\ud83d¦\\ude00¦\\u2028¦\\ufeff¦\\uffff¦\u{85}¦\u{a0}¦\u{2028}¦\u{feff}¦\u{202e}¦张¦😀
";
