//! Resource files, read and written.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{Agent, Effect, Tool};
use tonic_types::FieldViolation;

use super::*;

const FILE: &str = "\
kind: Model
name: main
api: openai-chat
model: 1.10
context_window: 128_000
---
kind: Tool
name: 查询
parameters: {type: object, properties: {z: {maximum: 1.50, enum: [007, yes, true, null]}, a: {}}}
effect: idempotent-write
timeout: 1m 30s
trusted_output: yes
http: {url: 'http://127.0.0.1:9000/{z}', headers: {X-Team: 7}}
---
kind: Agent
name: assistant
instructions: |
  Line one.
  Line two.
tools:
  - 查询
  - missing
limits: {max_turns: 0}
";

fn read(text: &str) -> Result<Files, String> {
    Files::parse([("f.yaml", text)]).map_err(|error| error.0)
}

fn tool(resource: &Resource) -> &Tool {
    let Some(Spec::Tool(tool)) = &resource.spec else { panic!("{resource:?}") };
    tool
}

#[test]
fn each_field_decides_what_its_value_means() {
    let resources = read(FILE).unwrap().resources;
    let Some(Spec::Model(model)) = &resources[0].spec else { panic!() };
    assert_eq!((model.model.as_str(), model.context_window), ("1.10", Some(128_000)));
    let tool = tool(&resources[1]);
    assert_eq!(tool.effect(), Effect::IdempotentWrite);
    assert_eq!(tool.timeout.unwrap().seconds, 90);
    assert!(tool.trusted_output);
    assert_eq!(tool.http.as_ref().unwrap().headers["X-Team"], "7");
    assert_eq!(
        tool.parameters,
        r#"{"type":"object","properties":{"z":{"maximum":1.50,"enum":["007","yes",true,null]},"a":{}}}"#
    );
    let Some(Spec::Agent(agent)) = &resources[2].spec else { panic!() };
    assert_eq!(agent.limits.unwrap().max_turns, Some(0));
}

#[test]
fn what_is_written_reads_back_the_same() {
    let resources = read(FILE).unwrap().resources;
    let written: String = resources.iter().map(to_yaml).collect();
    assert!(written.contains("effect: idempotent-write\n"), "{written}");
    assert_eq!(read(&written).unwrap().resources, resources);
}

#[test]
fn all_problems_come_together_with_their_lines_and_the_nearest_key() {
    let text = "kind: Agent\nname: a\ninstrutions: x\nlimits:\n  maxTurns: 3\n  timeout: 30\n\
                tools: a, b\n---\nkind: Tool\neffect: reed\n---\nkind: Agnet\n";
    assert_eq!(
        read(text).unwrap_err().lines().collect::<Vec<_>>(),
        [
            "nothing was applied",
            "f.yaml:3: unknown key `instrutions`; did you mean `instructions`?",
            "f.yaml:5: limits: unknown key `maxTurns`; did you mean `max_turns`?",
            "f.yaml:6: limits.timeout: expected a duration with its unit, such as 30s or 5m, found `30`",
            "f.yaml:7: tools: expected a list such as [a, b], found `a, b`",
            "f.yaml:9: this Tool needs a `name`",
            "f.yaml:10: effect: unknown value `reed`; did you mean `read`?",
            "f.yaml:12: unknown kind `Agnet`; did you mean `Agent`?",
        ]
    );
}

#[test]
fn a_forgotten_separator_is_named() {
    let error = read("kind: Agent\nname: a\nkind: Agent\nname: b\n").unwrap_err();
    assert!(
        error.contains("f.yaml:3: the key `kind` appears twice; is a `---` missing"),
        "{error}"
    );
}

#[test]
fn characters_that_only_look_like_syntax_are_named() {
    let commented = read("// exported\n[\n {\n  \"kind\": \"Agent\"\n }\n]\n");
    assert!(commented.unwrap_err().contains("line 1 has a `//` comment"));
    assert!(
        read("kind:\u{a0}Agent\nname: a\n").unwrap_err().contains("line 1 has a no-break space")
    );
    assert!(
        read("kind: Agent\nname：a\nmodel: m\n")
            .unwrap_err()
            .contains("line 2 has a full-width colon")
    );
}

#[test]
fn json_may_be_a_list_with_tabs_and_escaped_emoji() {
    let text = "[\n\t{\"kind\":\"Tool\",\n\t\"name\":\"t\",\"description\":\"\\ud83d\\ude00\\\\ud83d\\u5f20\\/\",\n\
                \"parameters\":\"{\\\"type\\\": \\\"object\\\"}\"}\n]";
    let resources = read(text).unwrap().resources;
    assert_eq!(tool(&resources[0]).description, "😀\\ud83d张/");
    assert_eq!(tool(&resources[0]).parameters, r#"{"type":"object"}"#);
}

#[test]
fn anchors_and_merges_share_settings() {
    let text = "- &base {kind: Tool, name: a, effect: read}\n- {<<: *base, name: b}\n";
    let resources = read(text).unwrap().resources;
    assert_eq!((resources[1].name.as_str(), tool(&resources[1]).effect()), ("b", Effect::Read));
}

#[test]
fn runaway_aliases_and_nesting_are_refused() {
    let level = |n| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    let bomb = format!("- &a0 x\n{}", (1..12).map(level).collect::<String>());
    assert!(read(&bomb).unwrap_err().contains("aliases expand"));
    assert!(read(&"- ".repeat(10_000)).unwrap_err().contains("levels deep"));
}

#[test]
fn the_servers_complaints_point_into_the_file() {
    let status = reins_mesh::error::invalid_fields(vec![
        FieldViolation::new("resources[2].tools[1]", "there is no such Tool"),
        FieldViolation::new("resources[0].base_url", "is required"),
    ]);
    assert_eq!(
        read(FILE).unwrap().explain(status).to_string(),
        "nothing was applied\nf.yaml:22: Agent assistant: tools[1]: there is no such Tool\n\
         f.yaml:1: Model main: base_url: is required"
    );
}

#[test]
fn a_duration_may_be_written_to_the_nanosecond() {
    let nodes = Node::parse("timeout: 300.000000001s").unwrap();
    let tool: Tool = crate::document::decode(&nodes[0]).unwrap();
    assert_eq!(tool.timeout.map(|it| (it.seconds, it.nanos)), Some((300, 1)));
}

#[test]
fn kinds_are_typed_in_any_case_and_number() {
    assert_eq!(parse_kind("mcp-servers"), Ok(ResourceKind::McpServer));
    assert_eq!(parse_kind("Policies"), Ok(ResourceKind::Policy));
    assert!(parse_kind("agnt").unwrap_err().contains("`Agent`"));
}

#[test]
fn the_schema_takes_a_good_file_and_refuses_a_wrong_key() {
    let schema = jsonschema::validator_for(&crate::document::schema::resources()).unwrap();
    let is_valid = |yaml| {
        let json = Node::parse(yaml).unwrap()[0].to_json();
        schema.is_valid(&serde_json::from_str(&json).unwrap())
    };
    assert!(is_valid("{kind: Tool, name: t, effect: read, timeout: 30s, parameters: {a: 1}}"));
    assert!(!is_valid("{kind: Tool, name: t, efect: read}"));
    assert!(!is_valid("{kind: Agent, name: t, limits: {timeout: 30}}"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn any_text_survives_get_and_apply(
        text in "([ \n\t\r:#'\"\\\\0-9.ex<-]|null|---|张|😀|\u{202e}|\u{85}|\u{1b}|\u{2028}|\u{e0041}){0,8}"
    ) {
        let output_schema = serde_json::json!({&text: [&text]}).to_string();
        let agent = Agent { instructions: text.clone(), tools: vec![text.clone()], output_schema, ..Default::default() };
        let resource = Resource { name: text, spec: Some(Spec::Agent(agent)), ..Default::default() };
        let written = to_yaml(&resource).repeat(2);
        prop_assert_eq!(crate::output::safe(&written), &*written);
        prop_assert_eq!(read(&written).map(|files| files.resources), Ok(vec![resource; 2]), "{}", written);
    }

    #[test]
    fn no_damage_to_a_file_causes_a_panic(at in 0..FILE.len(), cut in 0..20usize, junk in "[\\[\\]{}:&*!|>%\n -]{0,4}") {
        let mut bytes = FILE.as_bytes().to_vec();
        bytes.splice(at..FILE.len().min(at + cut), junk.bytes());
        if let Err(error) = read(&String::from_utf8_lossy(&bytes)) {
            prop_assert!(error.contains("f.yaml:"), "{}", error);
        }
    }
}
