//! A tool's schema, and whether a model can make good use of it.

use reins_catalog::Report;
use reins_schema::Schema;
use serde_json::{Value, json};

use crate::tool::Tool;

/// Shorter descriptions seldom say more than the name. Counted in bytes, so that a few Chinese
/// characters weigh as much as a few English words.
const SHORT_DESCRIPTION: usize = 12;
/// Azure OpenAI refuses longer ones, and they cost tokens at every step.
const LONG_DESCRIPTION: usize = 1024;

/// The schema to offer and to validate with. Model APIs insist on `type: object`, and some on
/// `properties`.
pub fn normalise(text: &str, delegates: bool, report: &mut Report) -> String {
    let mut schema = match text {
        "" if delegates => {
            let task = json!({"type": "string", "description": "The task, with all it needs."});
            json!({"type": "object", "properties": {"task": task}, "required": ["task"]})
        }
        "" => json!({}),
        _ => {
            if let Err(problem) = Schema::compile(text) {
                report.invalid("parameters", problem);
                return String::new();
            }
            serde_json::from_str(text).unwrap_or_default()
        }
    };
    let Some(keys) =
        schema.as_object_mut().filter(|keys| keys.get("type").is_none_or(|kind| kind == "object"))
    else {
        report
            .invalid("parameters", "must describe an object, as in {type: object, properties: …}");
        return String::new();
    };
    keys.entry("type").or_insert("object".into());
    keys.entry("properties").or_insert(json!({}));
    schema.to_string()
}

/// Warns of what would make a model choose or call the tool badly.
pub fn advise(tool: &Tool, report: &mut Report) {
    match tool.offer.description.trim() {
        "" => report.warn("it has no description, so a model cannot tell when to use it"),
        text if text.len() < SHORT_DESCRIPTION || text == tool.name => {
            report.warn("its description says little; tell what the tool does and when to use it");
        }
        text if text.chars().count() > LONG_DESCRIPTION => report.warn(format!(
            "its description has over {LONG_DESCRIPTION} characters, which some model APIs refuse"
        )),
        _ => {}
    }

    let schema = tool.parameters();
    let Some(properties) = schema["properties"].as_object() else { return };
    let explained = |property: &Value| {
        ["description", "enum", "const", "$ref"].iter().any(|key| property.get(key).is_some())
    };
    let bare = properties.iter().filter(|(_, property)| !explained(property));
    warn_of(bare.map(|(name, _)| name.as_str()), "parameters without a description", report);

    let mut needed: Vec<_> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    needed.extend(tool.request().into_iter().flat_map(|request| request.url.arguments()));
    let undeclared = needed.into_iter().filter(|name| {
        !properties.contains_key(*name) && tool.binding.names().all(|it| it != *name)
    });
    warn_of(undeclared, "arguments that are needed and not among the `properties`", report);
}

fn warn_of<'a>(names: impl Iterator<Item = &'a str>, what: &str, report: &mut Report) {
    let names: Vec<_> = names.collect();
    if !names.is_empty() {
        report.warn(format!("{what}: {}", names.join(", ")));
    }
}
