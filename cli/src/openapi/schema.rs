//! Makes self-contained JSON Schemas of one operation's inputs.
//!
//! A reference is replaced with what it points to, which models read best. One that is recursive, or
//! whose target is large, points into `$defs` instead, so no description can multiply in size.

use std::collections::HashMap;

use reins_schema::{Schema, from_openapi, subschemas};
use serde_json::{Map, Value, json};

use super::names::Names;
use super::{Description, shorten};

const MAX_INLINED_BYTES: usize = 2048;
/// References that are this deep within others go to `$defs`, which bounds the use of the stack.
const MAX_INLINED_DEPTH: usize = 8;
/// How much of the description one operation may draw on.
const MAX_BYTES: usize = 4 << 20;
pub const MAX_DESCRIPTION_CHARS: usize = 600;
/// These say nothing that a model needs, or would change what references mean.
const DROPPED: [&str; 12] = [
    "$comment",
    "$defs",
    "$id",
    "$schema",
    "definitions",
    "deprecated",
    "discriminator",
    "example",
    "examples",
    "externalDocs",
    "writeOnly",
    "xml",
];

pub struct Schemas<'a> {
    description: &'a Description,
    /// What stands for each reference that has been met.
    replacements: HashMap<String, Value>,
    /// The references that are being replaced, the innermost last.
    open: Vec<String>,
    /// The references that `$defs` has or will have, each with its name there.
    defined: indexmap::IndexMap<String, String>,
    names: Names,
    bytes: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(description: &'a Description) -> Self {
        let (replacements, open, defined, names, bytes) = Default::default();
        Self { description, replacements, open, defined, names, bytes }
    }

    pub fn convert(&mut self, schema: &Value) -> Result<Value, String> {
        self.spend(schema)?;
        let mut schema = if schema.is_null() { json!({}) } else { schema.clone() };
        self.rewrite(&mut schema)?;
        from_openapi(&mut schema);
        Ok(schema)
    }

    /// The `$defs` that the converted schemas refer to.
    pub fn finish(mut self) -> Result<Map<String, Value>, String> {
        let mut definitions = Map::new();
        while let Some((reference, name)) =
            self.defined.get_index(definitions.len()).map(|(a, b)| (a.clone(), b.clone()))
        {
            definitions.insert(name, self.convert(self.description.target(&reference)?)?);
        }
        Ok(definitions)
    }

    fn spend(&mut self, schema: &Value) -> Result<usize, String> {
        let bytes = schema.to_string().len();
        self.bytes += bytes;
        if self.bytes > MAX_BYTES { Err("its schemas take over 4 MiB".into()) } else { Ok(bytes) }
    }

    fn rewrite(&mut self, schema: &mut Value) -> Result<(), String> {
        let Value::Object(keywords) = schema else { return Ok(()) };
        keywords.retain(|keyword, _| {
            !DROPPED.contains(&keyword.as_str()) && !keyword.starts_with("x-")
        });
        if let Some(Value::String(text)) = keywords.get_mut("description") {
            *text = shorten(text, MAX_DESCRIPTION_CHARS);
        }
        // Descriptions hold patterns in every dialect. The server still checks one that is dropped.
        if keywords
            .get("pattern")
            .is_some_and(|it| Schema::compile(&json!({"pattern": it}).to_string()).is_err())
        {
            keywords.shift_remove("pattern");
        }
        // YAML reads `enum: [1, 2]` as numbers, which no string would equal.
        if keywords.get("type").is_some_and(|it| it == "string")
            && let Some(Value::Array(choices)) = keywords.get_mut("enum")
        {
            choices
                .iter_mut()
                .filter(|it| it.is_number() || it.is_boolean())
                .for_each(|it| *it = it.to_string().into());
        }
        self.drop_read_only(keywords);
        subschemas(keywords).try_for_each(|inner| self.rewrite(inner))?;
        let Some(Value::String(reference)) = keywords.shift_remove("$ref") else { return Ok(()) };
        match self.replacement(&reference)? {
            Value::Object(target)
                if keywords.keys().all(|it| {
                    !target.contains_key(it) || ["description", "title", "default"].contains(&&**it)
                }) =>
            {
                *keywords = target.into_iter().chain(std::mem::take(keywords)).collect();
            }
            target => *schema = json!({"allOf": [target, schema.take()]}),
        }
        Ok(())
    }

    /// A server sets these, and a request must not.
    fn drop_read_only(&self, keywords: &mut Map<String, Value>) {
        let mut dropped = Vec::new();
        if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
            properties.retain(|name, property| {
                let is_read_only = property["readOnly"] == true
                    || self.description.resolve(property).is_ok_and(|it| it["readOnly"] == true);
                dropped.extend(is_read_only.then(|| name.clone()));
                !is_read_only
            });
        }
        if let Some(Value::Array(required)) = keywords.get_mut("required") {
            required.retain(|name| !dropped.iter().any(|it| name == it));
        }
    }

    fn replacement(&mut self, reference: &str) -> Result<Value, String> {
        let target = self.description.target(reference)?;
        self.description.resolve(target)?;
        if !self.replacements.contains_key(reference) {
            let mut inlined = None;
            if self.open.len() < MAX_INLINED_DEPTH
                && !self.open.iter().any(|open| open == reference)
            {
                self.open.push(reference.into());
                inlined = Some(self.convert(target)?)
                    .filter(|it| it.to_string().len() <= MAX_INLINED_BYTES);
                self.open.pop();
            }
            let replacement = match inlined {
                Some(inlined) if !self.defined.contains_key(reference) => inlined,
                _ => self.define(reference),
            };
            self.replacements.insert(reference.into(), replacement);
        }
        let replacement = self.replacements[reference].clone();
        self.spend(&replacement).map(|_| replacement)
    }

    fn define(&mut self, reference: &str) -> Value {
        let last = reference
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = self.defined.entry(reference.into()).or_insert_with(|| self.names.claim(&last));
        json!({"$ref": format!("#/$defs/{name}")})
    }
}
