//! A file for `reins apply`.

use std::collections::BTreeSet;

use reins::document::resource::{Files, to_yaml};
use reins::document::schema;
use reins::text_file::decode_unicode;
use reins_proto::v1::Resource;
use serde_json::Value;

use crate::{Target, document};

pub const TARGET: Target = Target { name: "resource", run, seeds, words };

fn run(input: &[u8]) {
    if let Ok(text) = decode_unicode("f", input) {
        let _ = check(&text);
    }
}

/// What `get` prints of a resource applies as the same resource, and each complaint has a place.
pub fn check(text: &str) -> Result<Vec<Resource>, String> {
    let outcome = read(text);
    match &outcome {
        Ok(resources) => {
            let written: String = resources.iter().map(to_yaml).collect();
            let saved = decode_unicode("f", written.as_bytes()).expect("it is text");
            assert_eq!(read(&saved), outcome, "{written} changed");
        }
        Err(report) => {
            let is_count = |line: &str| line.starts_with("and ") && line.ends_with(" more");
            for complaint in report.lines().skip(1).filter(|line| !is_count(line)) {
                document::check_place(complaint, text);
            }
        }
    }
    outcome
}

fn read(text: &str) -> Result<Vec<Resource>, String> {
    Files::parse([("f", text)]).map(|files| files.resources).map_err(|error| error.0)
}

fn seeds() -> Vec<Vec<u8>> {
    let files = [
        include_str!("../../../examples/demo/scheduler.yaml"),
        include_str!("../../../examples/models/azure.yaml"),
        include_str!("../../../examples/models/scripted.yaml"),
        include_str!("../../../examples/plan.yaml"),
        "{kind: Policy, name: p, rules: [{detector: email, action: block, stages: [input]}]}",
        "{kind: Model, name: m, prices: {input: 2.5}, stall_timeout: 1m 5s, headers: {a: b}}",
        r#"[{"kind": "Tool", "name": "t", "parameters": "{\"a\": [1]}", "timeout": "1s"}]"#,
    ];
    files.iter().flat_map(|file| file.split("---\n")).map(Vec::from).collect()
}

/// Every kind, key and enum value, from the schema that editors get.
fn words() -> Vec<String> {
    fn collect(schema: &Value, words: &mut BTreeSet<String>) {
        let keys = schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
        words.extend(keys.map(|key| format!("{key}: ")));
        let values = schema["enum"].as_array().into_iter().flatten();
        words.extend(values.filter_map(Value::as_str).map(String::from));
        match schema {
            Value::Object(all) => all.values().for_each(|part| collect(part, words)),
            Value::Array(all) => all.iter().for_each(|part| collect(part, words)),
            _ => {}
        }
    }
    let mut words = BTreeSet::from_iter(crate::words(document::WORDS));
    words.extend(crate::words("ns¦ms¦days¦years¦0.5¦999999999¦9223372036854775807"));
    collect(&schema::resources(), &mut words);
    words.into_iter().collect()
}
