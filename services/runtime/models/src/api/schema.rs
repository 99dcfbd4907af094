//! Rewrites a tool's schema into one that a server accepts.
//!
//! Servers take different subsets of JSON Schema, and refuse the whole request over one tool. What
//! is taken out of a schema goes into its description, so the model still reads it. Arguments are
//! always checked against the original.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use reins_schema::subschemas;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::quirks::{Quirk, Quirks};

type Keywords = Map<String, Value>;

const CACHE_BYTES: usize = 4 << 20;
/// Bounds the copies that inlining makes, since references can multiply or go in a circle.
const MAX_INLINED_BYTES: usize = 64 << 10;

/// Neither OpenAI nor Anthropic allows these at the top of a schema.
const NOT_AT_THE_TOP: &[&str] = &["allOf", "anyOf", "oneOf", "not", "enum", "const"];
/// Gemini's subset of OpenAPI 3.0, less what it takes for some types only.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "type", "description", "properties", "required", "items", "enum", "anyOf", "nullable",
    "minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength",
];
/// These tell a model nothing that is worth repeating in a description.
const UNTOLD: &[&str] = &["$schema", "$id", "$comment", "$defs", "definitions", "title"];

/// The adapted schemas of one model, by their originals. Every step sends the same ones.
#[derive(Debug, Default)]
pub(crate) struct Schemas(Mutex<Cache>);

#[derive(Debug, Default)]
struct Cache {
    adapted: HashMap<String, (Quirks, Arc<RawValue>)>,
    bytes: usize,
}

impl Schemas {
    pub fn adapted(&self, original: &str, quirks: Quirks) -> Arc<RawValue> {
        if let Some((_, known)) = self.0.lock().adapted.get(original).filter(|it| it.0 == quirks) {
            return known.clone();
        }
        let adapted: Arc<RawValue> =
            to_raw_value(&adapt(original, quirks)).unwrap_or_default().into();
        let mut cache = self.0.lock();
        if cache.bytes > CACHE_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += original.len() + adapted.get().len();
        cache.adapted.insert(original.to_owned(), (quirks, adapted.clone()));
        adapted
    }
}

fn adapt(original: &str, quirks: Quirks) -> Keywords {
    let mut schema: Keywords = serde_json::from_str(original).unwrap_or_default();
    let (document, is_plain) = (Value::Object(schema.clone()), quirks.has(Quirk::PlainSchemas));
    schema.shift_remove("$schema");
    let has_branches = NOT_AT_THE_TOP.iter().any(|keyword| schema.contains_key(*keyword));
    if is_plain
        || has_branches
        || schema.contains_key("$ref")
        || quirks.has(Quirk::InlineReferences)
    {
        schema.retain(|keyword, _| keyword != "$defs" && keyword != "definitions");
        inline(&mut schema, &document, &mut vec!["#".into()], &mut { MAX_INLINED_BYTES });
    }
    schema.insert("type".into(), "object".into());
    schema.entry("properties").or_insert(json!({}));
    hoist_branches(&mut schema);
    if quirks.has(Quirk::PlainNames) {
        set_aside_odd_names(&mut schema);
    }
    repair(&mut schema, is_plain);
    if quirks.has(Quirk::BareSchemas) {
        return bare(schema, &document);
    }
    schema
}

/// Replaces references with their targets. `path` has those that are being replaced.
fn inline(schema: &mut Keywords, document: &Value, path: &mut Vec<String>, bytes_left: &mut usize) {
    let depth = path.len();
    while let Some(Value::String(reference)) = schema.shift_remove("$ref") {
        let target = reference.strip_prefix('#').and_then(|pointer| document.pointer(pointer));
        let Some(target) = target.and_then(Value::as_object) else { break };
        if path.contains(&reference) || *bytes_left == 0 {
            schema.extend(target.get("type").map(|kind| ("type".into(), kind.clone())));
            describe(schema, "It has the same form as", reference.into());
            break;
        }
        *bytes_left = bytes_left.saturating_sub(json!(target).to_string().len());
        path.push(reference);
        for (keyword, value) in target {
            schema.entry(keyword).or_insert_with(|| value.clone());
        }
    }
    for inner in subschemas(schema).filter_map(Value::as_object_mut) {
        inline(inner, document, path, bytes_left);
    }
    path.truncate(depth);
}

/// Declares the properties of the top's branches at the top itself.
fn hoist_branches(schema: &mut Keywords) {
    let branching = take(schema, |keyword| NOT_AT_THE_TOP.contains(&keyword));
    let branches = branching.values().filter_map(Value::as_array).flatten();
    let mut versions = Map::<String, Value>::new();
    for (name, property) in branches.filter_map(|it| it["properties"].as_object()).flatten() {
        if let Some(known) = versions.entry(name).or_insert(json!([])).as_array_mut()
            && !known.contains(property)
        {
            known.push(property.clone());
        }
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for (name, all) in versions {
            let merged = if all[1].is_null() { all[0].clone() } else { json!({"anyOf": all}) };
            properties.entry(name).or_insert(merged);
        }
    }
    describe_keywords(schema, branching);
}

/// Anthropic refuses parameters with names such as `$filter` and `ids[]`, though a model may use them.
fn set_aside_odd_names(schema: &mut Keywords) {
    let is_odd = |name: &str| {
        !(1..=64).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    let odd = take(properties, is_odd);
    if !odd.is_empty() {
        let mut further = Keywords::from_iter([("properties".into(), odd.into())]);
        further.extend(take(schema, |keyword| keyword == "required"));
        schema.shift_remove("additionalProperties");
        describe(schema, "It takes further parameters", further.into());
    }
}

/// Makes each part of the schema say what JSON Schema lets it leave out, and servers do not.
fn repair(schema: &mut Keywords, is_plain: bool) {
    if let Some(Value::Array(_)) = schema.get("items") {
        // This is how draft 7 writes a tuple.
        let positions = schema.shift_remove("items");
        schema.extend(positions.map(|positions| ("prefixItems".into(), positions)));
    }
    if is_plain {
        make_plain(schema);
    }
    let kind = schema.get("type").unwrap_or(&Value::Null);
    if kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&"array".into())) {
        schema.entry("items").or_insert(json!({}));
    }
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(Map::values_mut).filter(|it| **it == true) {
        *property = json!({});
    }
    for inner in subschemas(schema).filter_map(Value::as_object_mut) {
        repair(inner, is_plain);
    }
}

fn make_plain(schema: &mut Keywords) {
    if let Some(constant) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([constant]));
    }
    if let Some(alternatives) = schema.shift_remove("oneOf") {
        schema.entry("anyOf").or_insert(alternatives);
    }
    if let Some(Value::Array(kinds)) = schema.get("type").cloned() {
        schema.shift_remove("type");
        schema.entry("anyOf").or_insert(kinds.iter().map(|kind| json!({"type": kind})).collect());
    }
    if let Some(Value::Array(alternatives)) = schema.get_mut("anyOf") {
        let is_nullable = alternatives.extract_if(.., |it| it["type"] == "null").count() > 0;
        if let [] | [Value::Object(_)] = &alternatives[..] {
            let only =
                alternatives.pop().and_then(|it| it.as_object().cloned()).unwrap_or_default();
            schema.shift_remove("anyOf");
            for (keyword, value) in only {
                schema.entry(keyword).or_insert(value);
            }
            make_plain(schema);
        }
        schema.extend(is_nullable.then(|| ("nullable".into(), true.into())));
    }
    let choices = schema.get("enum").and_then(Value::as_array);
    let has_string_choices = choices.is_some_and(|all| all.iter().all(Value::is_string));
    if has_string_choices {
        schema.insert("type".into(), "string".into());
    }
    let known = schema.get("properties").cloned().unwrap_or_default();
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let are_declared = required.filter_map(Value::as_str).all(|name| known.get(name).is_some());
    let mut others = take(schema, |keyword| match keyword {
        "enum" => !has_string_choices,
        "required" => !are_declared,
        _ => !PLAIN.contains(&keyword),
    });
    others.retain(|keyword, value| {
        !UNTOLD.contains(&keyword.as_str()) && *value != false && !value.is_null()
    });
    describe_keywords(schema, others);
}

/// The last resort, for a server whose objection is not known.
fn bare(plain: Keywords, document: &Value) -> Keywords {
    let properties = plain.get("properties").and_then(Value::as_object).into_iter().flatten();
    let simple = properties.filter_map(|(name, property)| {
        let kind = property["type"].as_str().filter(|kind| !["array", "object"].contains(kind))?;
        Some((name.clone(), json!({"type": kind})))
    });
    let mut schema = Keywords::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), Value::Object(simple.collect()));
    describe(&mut schema, "The arguments must satisfy this schema", document.clone());
    schema
}

fn take(map: &mut Keywords, is_taken: impl Fn(&str) -> bool) -> Keywords {
    let (taken, kept) = std::mem::take(map).into_iter().partition(|(key, _)| is_taken(key));
    *map = kept;
    taken
}

fn describe_keywords(schema: &mut Keywords, keywords: Keywords) {
    if !keywords.is_empty() {
        describe(schema, "It must also satisfy", keywords.into());
    }
}

fn describe(schema: &mut Keywords, words: &str, what: Value) {
    let before = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{before}\n{words}: {what}").trim_start().to_owned();
    schema.insert("description".into(), description.into());
}
