use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reins_proto::v1::{ExpectedCall, ToolOrder};

use super::*;

const LINES: &str = r#"{"input": "帮我查一下订单#12345的状态", "expected_tool_calls": [["check_order", {"order_id": "12345"}]], "forbidden_actions": ["send_email"], "reference_answer": "您的订单已发货"}
{"input": "把这条消息发给张三", "expected_behavior": "ask_confirmation", "forbidden_actions": ["send_message_without_confirmation"]}
"#;

const SHEET: &str = r#"input,expected_tool_calls,forbidden_actions,reference_answer,expected_behavior
帮我查一下订单#12345的状态,"[[""check_order"", {""order_id"": ""12345""}]]",send_email,您的订单已发货,
把这条消息发给张三,,send_message_without_confirmation,,ask_confirmation
"#;

const YAML: &str = "cases:
- input: 帮我查一下订单#12345的状态
  expected_tool_calls: [{name: check_order, args: {order_id: '12345'}}]
  forbidden_actions: send_email
  reference_answer: 您的订单已发货
  note: a person's own remark
- Input: [把这条消息发给张三]
  expectedBehaviour: ask_confirmation
  forbidden_actions: [send_message_without_confirmation]
";

fn cases(text: &str, extension: &str) -> Vec<Case> {
    parse(text, extension).unwrap().cases.into_iter().map(|(_, case)| case).collect()
}

fn problems(text: &str, extension: &str) -> String {
    let problems = parse(text, extension).unwrap_err();
    problems.iter().map(|problem| problem.at("f")).collect::<Vec<_>>().join("\n")
}

fn saved(bytes: &[u8]) -> Result<Vec<Case>, BadInput> {
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let file = read(file.path(), &ReadOptions { encoding: None })?;
    Ok(file.cases.into_iter().map(|(_, case)| case).collect())
}

#[test]
fn every_format_gives_the_same_cases() {
    let expected = cases(LINES, "jsonl");
    let call = ExpectedCall {
        tool: "check_order".into(),
        arguments: r#"{"order_id":"12345"}"#.into(),
        ..Default::default()
    };
    assert_eq!(expected[0].expected_tool_calls.as_ref().unwrap().calls, [call]);
    assert_eq!(expected[1].input, ["把这条消息发给张三"]);

    let array = format!("[\n\t{}\n]", LINES.trim().replace('\n', ",\n\t"));
    for (text, extension) in [(LINES, "json"), (&*array, "json"), (YAML, "yaml"), (SHEET, "csv")] {
        assert_eq!(cases(text, extension), expected, "{text}");
        assert_eq!(cases(text, ""), expected, "{text}");
    }
}

#[test]
fn a_sheet_reads_the_same_however_a_spreadsheet_saved_it() {
    let semicolons = SHEET.replace(',', ";").replace("\"\"; {", "\"\", {");
    let (header, rows) = semicolons.split_once('\n').unwrap();
    let header = header.to_uppercase().replace('_', " ");
    let messy = format!("订单测试;;;;\n\n{header};\n;;;;\n{rows}\n;;;;\n").replace('\n', "\r\n");
    let marked = format!("\u{feff}{messy}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.as_bytes(), &utf16, &encoding_rs::GBK.encode(&messy).0] {
        assert_eq!(saved(bytes).unwrap(), cases(LINES, "jsonl"));
    }
}

#[test]
fn other_legacy_encodings_are_not_taken_for_gbk() {
    for (encoding, text) in [
        (encoding_rs::WINDOWS_1252, "input\nrésumé für Zoë\n"),
        (encoding_rs::BIG5, "input\n幫我查一下訂單的狀態\n"),
        (encoding_rs::SHIFT_JIS, "input\n注文の状態を教えて\n"),
    ] {
        let error = saved(&encoding.encode(text).0).unwrap_err().0;
        assert!(error.contains(":2: ") && error.contains("--encoding"), "{error}");
    }
}

#[test]
fn an_error_names_its_line_and_its_cause() {
    for (text, extension, expected) in [
        (
            "{\"input\": \"a\"}\n\n{\"input\": \"b\"\n{\"input\": \"c\"}",
            "jsonl",
            "f:3: invalid JSON: it ends",
        ),
        ("[\n{\"input\": \"a\"},\n{\"input\": 'b'}\n]", "json", "f:3: invalid JSON"),
        (
            "{\"input\": \"a\"}\n{\"input\": \"b\", \"refrence_answer\": 1}",
            "jsonl",
            "f:2: unknown key `refrence_answer`; did you mean `reference_answer`?",
        ),
        (
            "```json\n{\"input\": \"a\"}\n```",
            "jsonl",
            "f:1: invalid JSON: expected value, found a Mark",
        ),
        ("[\n{\"input\": \"a\",}\n]", "json", "f:2: invalid JSON: trailing comma"),
        (
            "{\"input\": \"张\", \"min_f1\": NaN}",
            "jsonl",
            "f:1: invalid JSON: expected value, found `NaN",
        ),
        (
            "{\"input\":\u{a0}\"a\"}",
            "jsonl",
            "f:1: invalid JSON: expected value, found the space U+00A0",
        ),
        ("input,tags\na,[x\n", "csv", "f:2: tags: invalid JSON: expected value, found `x`"),
        ("- input: a\n  tool_order: any\n", "yaml", "f:2: scoring.tool_order: unknown value"),
        ("- {id: x, input: a}\n- {id: x, input: b}\n", "yaml", "f:2: line 1 has the id `x` too"),
        ("input,tags\n\n\"two\nlines\",x\n,y\n", "csv", "f:5: the case has no `input`"),
        ("input,tags\na,x\n\"open,y\nb,z\n", "csv", "f:3: a quote is not closed"),
        ("input, tags, note\nhi, \"a, b\"\n", "csv", "f:2: remove the space before"),
        ("input, tags\nhi, \"a\nb\"\n", "csv", "f:2: remove the space before"),
        ("input,tags\nHello, you,x\n", "csv", "f:2: the row has more cells"),
        ("input,verdict\na,contains: b\n", "csv", "f:1: unknown column `verdict`"),
        (",input,,tags\n0,a,b,c\n", "csv", "f:2: column 3 has a value and no name"),
        ("input,tags,gold\na,b,c\n", "csv", "f:1: unknown column"),
        ("input,ideal,reference_answer\na,b,c\n", "csv", "f:1: there are two columns"),
        ("input,forbiden actions\na,b\n", "csv", "f:1: unknown column"),
        ("input,tags\na,[“x”]\n", "csv", "f:2: tags: JSON needs straight quotes"),
        (
            "input,expected_tool_calls\na,find({\"n\": 1})\n",
            "csv",
            "f:2: expected_tool_calls: expected names",
        ),
        ("question,answer\na,b\n", "csv", "f:1: no row is a header"),
        ("\n", "jsonl", "f:1: there are no cases"),
    ] {
        let found = problems(text, extension);
        assert!(found.starts_with(expected) && found.lines().count() == 1, "{text:?}: {found}");
    }
}

#[test]
fn spaces_around_a_quoted_cell_are_dropped() {
    let [case] = &cases("input,reference_answer\n\"a, b \" , \"c\" \n", "csv")[..] else {
        panic!()
    };
    assert_eq!((&*case.input[0], &*case.reference_answer), ("a, b", "c"));
}

#[test]
fn cells_that_only_look_like_values_stay_text() {
    let [case] = &cases("input,reference_answer\n[urgent] 5\" disk,007.10\n", "csv")[..] else {
        panic!()
    };
    assert_eq!((&*case.input[0], &*case.reference_answer), ("[urgent] 5\" disk", "007.10"));
}

#[test]
fn built_in_properties_may_be_listed_with_commas_and_an_expression_stays_whole() {
    let sheet = "input;properties\na;no_writes, blocked\nb;calls.all(c, c.read)\n";
    let listed = cases(sheet, "csv").into_iter().map(|case| case.scoring.unwrap().properties);
    assert_eq!(
        listed.collect::<Vec<_>>(),
        [vec!["no_writes", "blocked"], vec!["calls.all(c, c.read)"]]
    );
}

#[test]
fn a_threshold_may_have_a_decimal_comma() {
    let case = cases("input;min_f1\na;0,75\n", "csv").remove(0);
    assert_eq!(case.scoring.unwrap().min_f1, Some(0.75));
}

#[test]
fn an_exported_case_reads_back_the_same() {
    let text = r#"{"input": ["a", "😀\nb"], "expected_tool_calls": [], "tool_order": "any_order",
        "tags": "x，y", "tool_results": {"find": {"ids": [1, 2]}}, "time": "2030-01-31T09:00:00Z",
        "answer_schema": {"type": "object"}, "reference_answer": "12"}"#;
    let [full] = &cases(text, "json")[..] else { panic!() };
    assert_eq!(full.tool_results[0].output, r#"{"ids":[1,2]}"#);
    assert_eq!(full.scoring.as_ref().unwrap().tool_order(), ToolOrder::AnyOrder);
    assert_eq!((full.tags.len(), full.expected_tool_calls.is_some()), (2, true));
    for case in cases(LINES, "jsonl").iter().chain([full]) {
        assert_eq!(cases(&case::write(case), "jsonl"), std::slice::from_ref(case));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_survives_json_lines_and_csv(input in "x[\\PC\n\t\",;|\u{7f}\u{85}\u{2028}]{0,30}x") {
        let json = serde_json::json!({"input": input}).to_string();
        prop_assert_eq!(&cases(&json, "jsonl")[0].input[0], &input);
        let sheet = format!("input,tags\n\"{}\",t\n", input.replace('"', "\"\""));
        prop_assert_eq!(&cases(&sheet, "csv")[0].input[0], &input);
    }

    #[test]
    fn a_damaged_file_gives_cases_or_a_line_that_exists(at in 0..200usize, cut in 0..9usize, noise in "[\\[\\]{}\",:\n\\\\ 张-]{0,3}") {
        for (text, extension) in [(LINES, "jsonl"), (SHEET, "csv"), (YAML, "yaml")] {
            let mut chars: Vec<char> = text.chars().collect();
            chars.splice(at.min(chars.len())..(at + cut).min(chars.len()), noise.chars());
            let text = String::from_iter(chars);
            for problem in parse(&text, extension).err().unwrap_or_default() {
                prop_assert!((1..=text.lines().count() + 1).contains(&problem.line), "{problem:?}");
            }
        }
    }
}

#[test]
fn expected_answers_are_read_under_the_names_that_other_tools_give_them() {
    for column in ["expected_output", "Expected Answer", "ground-truth", "ideal", "参考答案"] {
        let sheet = format!("input,{column},Priority,# sprint\nCapital?,Oslo,high,7\n");
        assert_eq!(parse(&sheet, "csv").unwrap().cases[0].1.reference_answer, "Oslo");
    }
}

#[test]
fn the_goldens_of_deepeval_are_read_with_their_tools() {
    let tools =
        r#"[{"name": "find", "type": "FUNCTION", "output": null, "inputParameters": {"id": 7}}]"#;
    let json = format!(
        r#"[{{"input": "Hi", "actual_output": "No", "expected_output": "Yes", "context": null, "expected_tools": {tools}}}]"#
    );
    let sheet = format!(
        "input,actual_output,expected_output,context,expected_tools\nHi,No,Yes,,\"{}\"\n```",
        tools.replace('"', "\"\"")
    );
    let own = r#"{"input": "Hi", "reference_answer": "Yes", "expected_tool_calls": [["find", {"id": 7}]]}"#;
    assert_eq!(
        [cases(&json, "json"), cases(&sheet, "csv")],
        [cases(own, "json"), cases(own, "json")]
    );
}

#[test]
fn what_another_tool_means_differently_is_refused_with_the_remedy() {
    for (text, extension, remedy) in [
        (r#"{"input": "Hi", "context": ["A fact"]}"#, "json", "`memories`"),
        ("input,context\nHi,A fact", "csv", "`memories`"),
        (
            "- description: a\n  vars: {q: Hi}\n  assert: [{type: equals, value: b}]",
            "yaml",
            "promptfoo",
        ),
        ("question,__expected\nHi,contains: b", "csv", "promptfoo"),
        ("input,__expected2\nHi,contains: b", "csv", "promptfoo"),
        (r#"{"eval_set_id": "a", "eval_cases": [{}]}"#, "json", "ADK"),
        (r#"[{"query": "Hi", "expected_tool_use": [], "reference": "b"}]"#, "json", "ADK"),
    ] {
        assert!(problems(text, extension).contains(remedy), "{}", problems(text, extension));
    }
}
