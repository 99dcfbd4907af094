//! The parts of a call that Reins fills in: bound arguments, the placeholders of a URL or a header,
//! and the content of attachments.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use reins_catalog::{Report, Values, placeholders, references, sole_reference};
use reins_proto::v1::{self, Attachment};
use ring::digest::{SHA256, digest};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use crate::request::content;

#[derive(Default)]
pub struct Binding {
    /// Each bound argument's template, and the schema that was declared for it.
    arguments: BTreeMap<String, (String, Value)>,
    /// The paths that the URL and the headers refer to.
    paths: Vec<String>,
    /// The parameters that take attachments, and whether each wants bare base64.
    attachments: Vec<(String, bool)>,
}

/// The values that a [`Binding`] resolves to for one call.
#[derive(Default)]
pub struct Bound {
    pub arguments: Map<String, Value>,
    /// By path.
    pub values: Map<String, Value>,
}

impl Binding {
    /// Reads a definition, and makes its `parameters` those that the model is offered.
    pub fn new(spec: &v1::Tool, parameters: &mut String, report: &mut Report) -> Self {
        let texts = spec.http.iter().flat_map(|http| http.headers.values().chain([&http.url]));
        let paths = texts.flat_map(|text| references(text)).map(|(_, path)| path.to_owned());
        let mut binding = Self { paths: paths.collect(), ..Self::default() };
        if spec.bind.is_empty() && !parameters.contains(r#""attachment""#) {
            return binding;
        }
        let Ok(mut schema) = serde_json::from_str::<Value>(parameters) else { return binding };
        for (name, template) in &spec.bind {
            let is_unknown = |it: &&str| {
                (it.starts_with('$') || it.starts_with("{{")) && sole_reference(it).is_none()
            };
            if let Some(found) = placeholders(template).find(is_unknown) {
                let known = "`{{vars.NAME}}`, `{{caller.user}}` and `{{caller.tenant}}`";
                report.invalid(format!("bind.{name}"), format!("`{found:.80}` is none of {known}"));
            }
            let declared =
                schema["properties"].as_object_mut().and_then(|it| it.shift_remove(name));
            if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
                required.retain(|required| required != name);
            }
            binding
                .arguments
                .insert(name.clone(), (template.clone(), declared.unwrap_or_default()));
        }
        for (name, property) in schema["properties"].as_object_mut().into_iter().flatten() {
            let one = if property["type"] == "array" {
                property.get_mut("items")
            } else {
                Some(property)
            };
            let Some(one) = one.and_then(Value::as_object_mut) else { continue };
            if one.get("format").is_some_and(|format| format == "attachment") {
                let encoding = one.shift_remove("contentEncoding");
                binding.attachments.push((name.clone(), encoding.is_some_and(|it| it == "base64")));
                // Providers refuse a `format` that they do not know.
                one.shift_remove("format");
                let said = one.get("description").and_then(Value::as_str).unwrap_or_default();
                let description =
                    format!("{said} Give the id of an attachment, which begins with att_.");
                one.insert("description".into(), description.trim_start().into());
            }
        }
        *parameters = schema.to_string();
        binding
    }

    /// The names of the bound arguments.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.arguments.keys().map(String::as_str)
    }

    /// The error names a variable that the run lacks.
    pub fn resolve(&self, values: Values<'_>) -> Result<Bound, String> {
        let mut bound = Bound::default();
        for (name, (template, declared)) in &self.arguments {
            let value = match sole_reference(template) {
                Some(path) => values.get(path)?,
                None => values.expand(template, |text| text.into())?.into(),
            };
            bound.arguments.insert(name.clone(), reins_schema::as_declared(value, declared));
        }
        for path in &self.paths {
            bound.values.insert(path.clone(), values.get(path)?);
        }
        Ok(bound)
    }

    /// The attachments that the arguments name, each with its argument. The error tells the model
    /// which id it cannot use.
    pub fn files<'a>(
        &'a self,
        arguments: &Value,
        held: &'a [Attachment],
    ) -> Result<Vec<(&'a str, &'a Attachment)>, String> {
        let mut files = Vec::new();
        for (name, _) in &self.attachments {
            let ids = match &arguments[name] {
                Value::Null => continue,
                Value::Array(ids) if ids.len() > held.len() => {
                    return Err(format!("`{name}` must name each attachment once, by its id"));
                }
                Value::Array(ids) => ids.as_slice(),
                id => std::slice::from_ref(id),
            };
            for id in ids {
                let file = held.iter().find(|it| *id == *it.id);
                let file = file.ok_or_else(|| {
                    format!("`{name}`: {:.80} is the id of no attachment", id.to_string())
                })?;
                files.push((name.as_str(), file));
            }
        }
        Ok(files)
    }

    /// The arguments that name `files`, with the content of each in place of its id.
    pub fn attach(&self, arguments: &Value, files: &[(&str, &Attachment)]) -> Map<String, Value> {
        let mut attached = Map::new();
        for (name, is_bare) in &self.attachments {
            let mut contents =
                files.iter().filter(|(argument, _)| argument == name).map(|(_, file)| {
                    let encoded = BASE64_STANDARD.encode(content(file));
                    Value::from(if *is_bare {
                        encoded
                    } else {
                        format!("data:{};base64,{encoded}", file.media_type)
                    })
                });
            let value =
                if arguments[name].is_array() { Some(contents.collect()) } else { contents.next() };
            attached.extend(value.map(|value| (name.clone(), value)));
        }
        attached
    }
}

impl Bound {
    /// A digest of the arguments and of the values in the URL and headers. It is empty if Reins
    /// fills in nothing.
    pub fn call_digest(&self, written: &str) -> Vec<u8> {
        if self.arguments.is_empty() && self.values.is_empty() {
            return Vec::new();
        }
        let told = format!(
            "[{},{}]",
            with_members(written, &self.arguments),
            Value::from(self.values.clone())
        );
        digest(&SHA256, reins_schema::canonical(&told).as_bytes()).as_ref().to_vec()
    }
}

/// The JSON object `written`, with these members in place of any of its own. The rest keep their
/// spelling, so that numbers stay exact.
pub fn with_members(written: &str, members: &Map<String, Value>) -> String {
    if members.is_empty() {
        return written.to_owned();
    }
    let own: HashMap<String, Box<RawValue>> = serde_json::from_str(written).unwrap_or_default();
    let set =
        members.iter().filter_map(|(name, value)| Some((name.clone(), to_raw_value(value).ok()?)));
    serde_json::to_string(&BTreeMap::from_iter(own.into_iter().chain(set))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use reins_proto::v1::Caller;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bound_argument_leaves_the_schema_and_takes_its_declared_type() {
        let bind = [("id", "{{vars.customer}}"), ("who", "{{caller.tenant}}/{{caller.user}}")];
        let bind = bind.map(|(name, template)| (name.into(), template.into())).into();
        let properties = json!({"id": {"type": "integer"}, "page": {}});
        let mut parameters = json!({"properties": properties, "required": ["id"]}).to_string();
        let spec = v1::Tool { bind, ..Default::default() };
        let binding = Binding::new(&spec, &mut parameters, &mut Report::default());
        assert_eq!(parameters, r#"{"properties":{"page":{}},"required":[]}"#);

        let caller = &Caller { tenant: "shop".into(), user: "ada".into(), ..Caller::default() };
        let bound =
            binding.resolve(Values { caller, variables: &json!({"customer": "7"}) }).unwrap();
        assert_eq!(
            with_members(r#"{"page": 12345678901234567890123, "id": 8}"#, &bound.arguments),
            r#"{"id":7,"page":12345678901234567890123,"who":"shop/ada"}"#
        );
        assert!(binding.resolve(Values { caller, variables: &json!({}) }).is_err());
    }
}
