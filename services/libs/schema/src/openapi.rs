//! Schemas in the dialect of OpenAPI 3.0, which many MCP servers copy from the API that they wrap.

use serde_json::{Map, Value, json};

use crate::subschemas;

/// Rewrites what OpenAPI 3.0 and early drafts say otherwise than JSON Schema does today, and drops
/// the keywords that generators leave null. A schema that is valid keeps its meaning, except that
/// `nullable` takes effect.
pub fn from_openapi(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    keywords
        .retain(|keyword, value| !value.is_null() || keyword == "const" || keyword == "default");
    if keywords.get("$schema").and_then(Value::as_str).is_some_and(|draft| !is_kept(draft)) {
        keywords.shift_remove("$schema");
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = keywords.get(flag).and_then(Value::as_bool) {
            keywords.shift_remove(flag);
            let limit = is_exclusive.then(|| keywords.shift_remove(bound)).flatten();
            keywords.extend(limit.map(|limit| (flag.into(), limit)));
        }
    }
    gather_required(keywords);
    rename_types(keywords);
    subschemas(keywords).for_each(from_openapi);
    if keywords.shift_remove("nullable") == Some(true.into()) {
        allow_null(keywords);
    }
}

/// Whether the rewritten schema is still one of this draft.
fn is_kept(draft: &str) -> bool {
    ["draft-06", "draft-07", "2019-09", "2020-12"].iter().any(|name| draft.contains(name))
}

/// Moves each property's `required: true` into the list of its object.
fn gather_required(keywords: &mut Map<String, Value>) {
    let mut required =
        keywords.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let properties = keywords.get("properties").and_then(Value::as_object).into_iter().flatten();
    required
        .extend(properties.filter(|(_, it)| it["required"] == true).map(|(name, _)| json!(name)));
    let mut seen = std::collections::HashSet::new();
    required.retain(|name| seen.insert(name.to_string()));
    if required.is_empty() {
        keywords.shift_remove("required");
    } else {
        keywords.insert("required".into(), required.into());
    }
}

/// Gemini writes types in capitals, Swagger has `file`, and hand-written schemas have Python's names.
fn rename_types(keywords: &mut Map<String, Value>) {
    let Some(name) = keywords.get("type").and_then(Value::as_str).map(str::to_ascii_lowercase)
    else {
        return;
    };
    let name = match name.as_str() {
        "any" | "" => return drop(keywords.shift_remove("type")),
        "str" | "file" => "string",
        "int" | "long" => "integer",
        "float" | "double" => "number",
        "bool" => "boolean",
        "list" => "array",
        "dict" => "object",
        other => other,
    };
    keywords.insert("type".into(), name.into());
}

fn allow_null(keywords: &mut Map<String, Value>) {
    if ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|keyword| keywords.contains_key(*keyword)) {
        let inner = std::mem::take(keywords);
        keywords.insert("anyOf".into(), json!([inner, {"type": "null"}]));
        return;
    }
    if let Some(kind @ Value::String(_)) = keywords.get_mut("type").filter(|kind| *kind != "null") {
        *kind = json!([kind.take(), "null"]);
    }
    if let Some(Value::Array(choices)) = keywords.get_mut("enum")
        && !choices.contains(&Value::Null)
    {
        choices.push(Value::Null);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Schema;

    #[test]
    fn each_keyword_of_the_dialect_keeps_its_meaning() {
        for (property, good, bad) in [
            (json!({"minimum": 0, "exclusiveMinimum": true}), json!(1), json!(0)),
            (json!({"maximum": 5, "exclusiveMaximum": false}), json!(5), json!(6)),
            (json!({"type": "string", "enum": ["a"], "nullable": true}), json!(null), json!("b")),
            (json!({"allOf": [{"type": "integer"}], "nullable": true}), json!(null), json!("b")),
            (json!({"properties": {"a": {"required": true}}}), json!({"a": 1}), json!({})),
            (
                json!({"type": "STRING", "description": null, "required": false}),
                json!("a"),
                json!(1),
            ),
            (json!({"items": {"type": "int"}}), json!([1]), json!(["a"])),
            (
                json!({"properties": {"nullable": {"const": null}}}),
                json!({}),
                json!({"nullable": 1}),
            ),
        ] {
            let mut schema = json!({"properties": {"it": property}});
            from_openapi(&mut schema);
            let compiled = Schema::compile(&schema.to_string()).unwrap();
            assert_eq!(compiled.check(&json!({"it": good})), Ok(()), "{schema}");
            assert!(compiled.check(&json!({"it": bad})).is_err(), "{schema}");
        }
    }
}
