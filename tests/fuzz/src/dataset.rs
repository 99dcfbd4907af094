//! A file for `reins eval import`. The first byte of an input chooses its extension.

use reins::dataset::{self, case, parse};
use reins::document::Problem;
use reins::text_file::decode_unicode;
use reins_proto::v1::Case;

use crate::{Target, document};

pub const TARGET: Target = Target { name: "dataset", run, seeds, words };

const EXTENSIONS: [&str; 4] = ["jsonl", "yaml", "csv", "txt"];

fn run(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    if let Ok((text, _)) = dataset::decode("f", bytes, None) {
        let _ = check(&text, EXTENSIONS[usize::from(choice) % EXTENSIONS.len()]);
    }
}

/// What `export` prints of a dataset imports as the same cases, and each complaint has a place.
pub fn check(text: &str, extension: &str) -> Result<Vec<Case>, Vec<Problem>> {
    let outcome = read(text, extension);
    match &outcome {
        Ok(cases) => {
            let written: String = cases.iter().map(|it| case::write(it) + "\n").collect();
            let saved = decode_unicode("f", written.as_bytes()).expect("it is text");
            assert_eq!(read(&saved, "jsonl"), outcome, "{written} changed");
        }
        Err(problems) => {
            assert!(!problems.is_empty(), "it is refused without a cause");
            for problem in problems {
                document::check_place(&problem.at("f"), text);
            }
        }
    }
    outcome
}

fn read(text: &str, extension: &str) -> Result<Vec<Case>, Vec<Problem>> {
    let with_place = |(line, case)| {
        assert!((1..=text.lines().count()).contains(&line), "a case is on line {line}");
        case
    };
    Ok(parse(text, extension)?.cases.into_iter().map(with_place).collect())
}

fn seeds() -> Vec<Vec<u8>> {
    let files: [(u8, &str); 9] = [
        (0, r#"{"input": "订单", "expected_tool_calls": [["find", {"id": "1"}]], "id": "a"}"#),
        (0, "# a\n{\"input\": [\"a\", \"b\"]}\n{\"input\": \"c\", \"tags\": \"x，y\"}\n"),
        (0, r#"[{"input": "a", "time": "2030-01-31T09:00:00Z", "tool_results": {"f": [1]}}]"#),
        (1, "cases:\n- Input: a\n  expected_tool_calls: [{name: f, args: {n: 1}}]\n  note: b\n"),
        (1, "input: a\nscoring: {min_f1: 0}\nrecording: {user: b}\n"),
        (1, "- {input: a, answer_schema: {type: object}, tool_results: [{tool: f, result: b}]}"),
        (2, "input,expected_tool_calls,other\n\"a\nb\",\"[[\"\"f\"\", {}]]\",c\n"),
        (2, "title;\n\nInput;min f1;properties\r\na;0,5;no_writes, blocked\r\n"),
        (3, "id\tinput\ttags\n1\ta\t[b, c]\n"),
    ];
    let gbk = b"\x02input\n\xb6\xa9\xb5\xa5\n".to_vec();
    files.iter().map(|(choice, text)| [&[*choice], text.as_bytes()].concat()).chain([gbk]).collect()
}

fn words() -> Vec<String> {
    const WORDS: &str = "
        input¦id¦expected_tool_calls¦forbidden_actions¦expected_behavior¦reference_answer¦tags
        memories¦tool_results¦deny_approvals¦time¦time_zone¦recording¦scoring¦rubric¦properties
        tool_order¦any_order¦tool_arguments¦answer_match¦answer_schema¦min_f1¦min_judge_score
        tool¦name¦args¦arguments¦result¦output¦is_error¦cases¦note¦//¦```¦“¦；¦;¦|
        -000001¦9999-12-31¦0000-01-01¦.000000001¦+23:59¦:60
    ";
    [WORDS, document::WORDS].into_iter().flat_map(crate::words).collect()
}
