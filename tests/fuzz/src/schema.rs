//! A tool's parameters, which may come from an MCP server. The first line of an input is the
//! call's arguments.

use reins_schema::{Schema, as_declared};
use serde_json::Value;

use crate::{Target, words};

pub const TARGET: Target = Target { name: "schema", run, seeds, words: || words(WORDS) };

fn run(input: &[u8]) {
    if let Some((arguments, schema)) = String::from_utf8_lossy(input).split_once('\n')
        && let Ok(arguments) = serde_json::from_str(arguments)
    {
        let _ = check(schema, &arguments);
    }
}

/// A schema that compiles gives a verdict on any value, and a refusal has a cause.
pub fn check(schema: &str, arguments: &Value) -> Result<(), String> {
    let verdict = Schema::compile(schema).and_then(|compiled| {
        let schema = serde_json::from_str(schema).expect("it has compiled");
        compiled.check(&as_declared(arguments.clone(), &schema))?;
        compiled.check(arguments)
    });
    assert_ne!(verdict, Err(String::new()), "it is refused without a cause");
    verdict
}

fn seeds() -> Vec<Vec<u8>> {
    let arguments = r#"{"n": 3, "s": "张 a", "l": [1, 2.0], "m": {"m": {}}}"#;
    let schemas = [
        r#"{"type": "object", "properties": {"n": {"type": "integer", "multipleOf": 0.5}}, "required": ["s"]}"#,
        r##"{"properties": {"m": {"$ref": "#"}, "s": {"pattern": "^\\w+$"}}, "additionalProperties": false}"##,
        r##"{"$defs": {"a": {"anyOf": [{"enum": [1]}, {"items": {"$ref": "#/$defs/a"}}]}}, "properties": {"l": {"$ref": "#/$defs/a"}}}"##,
    ];
    schemas.iter().map(|schema| format!("{arguments}\n{schema}").into_bytes()).collect()
}

const WORDS: &str = r##"
    "$ref": "#"¦"$ref": "#/$defs/a"¦"$id": ¦"$anchor": ¦"$dynamicRef": ¦"$defs": ¦"allOf": [¦"oneOf": [¦"not": ¦"if": ¦"then":
    "type": ¦"array"¦"number"¦"null"¦"items": ¦"prefixItems": ¦"contains": ¦"uniqueItems": ¦"const": ¦"format": ¦"maxLength":
    "patternProperties": ¦"propertyNames": ¦"unevaluatedProperties": ¦"dependentSchemas": ¦{}¦[]¦true¦false¦1e308¦-1¦,
"##;
