//! JSON Schema validation whose messages let a model, or a person, correct the value.

mod budget;
mod canonical;
mod openapi;
mod walk;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::paths::LocationSegment;
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::Value;

pub use self::canonical::canonical;
pub use self::openapi::from_openapi;
pub use self::walk::subschemas;

/// The longest schema that is accepted.
const MAX_SCHEMA_BYTES: usize = 256 * 1024;
/// More problems than this would crowd a model's context without helping it.
const MAX_PROBLEMS: usize = 8;
/// A longer value is not quoted in a message.
const MAX_QUOTED_BYTES: usize = 80;
/// How many levels of `anyOf` and `oneOf` a message explains.
const MAX_NESTING: usize = 3;
/// The [`budget`] for the reasons of a verdict, each of which takes memory.
const STEPS_TO_EXPLAIN: u32 = 20_000;

/// A compiled schema. It is draft 2020-12, unless `$schema` names another draft.
#[derive(Debug)]
pub struct Schema(Validator);

impl Schema {
    /// Compiles a schema from its JSON text. A `$ref` to another document is an error.
    pub fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(format!("the schema is longer than {} KiB", MAX_SCHEMA_BYTES / 1024));
        }
        let mut schema =
            serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?;
        budget::meter(&mut schema);
        let options = (jsonschema::options().offline())
            .with_keyword(budget::KEYWORD, |_, _, _| Ok(Box::new(budget::Step)));
        let built = options.build(&schema).or_else(|error| match schema.get("$schema") {
            Some(_) => Err(error),
            // Schemas in the style of draft 7 seldom say so.
            None => options.with_draft(Draft::Draft7).build(&schema).map_err(|_| error),
        });
        built.map(Self).map_err(|error| match error.kind() {
            Kind::Referencing(cause) => format!(
                "a reference does not resolve, and nothing is fetched, so put its target under \
                 `$defs`: {cause}"
            ),
            _ => format!("not a valid JSON Schema: {}", describe(&error, 0)),
        })
    }

    /// Checks a value. The error names each wrong field and says what is wrong with it.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        let vague = || "the value does not fit, and is too involved to say where".into();
        Err(budget::within(STEPS_TO_EXPLAIN, || self.problems(value)).unwrap_or_else(vague))
    }

    fn problems(&self, value: &Value) -> String {
        let mut errors = self.0.iter_errors(value);
        let mut problems: Vec<_> =
            errors.by_ref().take(MAX_PROBLEMS).map(|error| describe(&error, 0)).collect();
        if errors.next().is_some() {
            problems.push("and more".into());
        }
        problems.join("; ")
    }
}

/// A value as the type that `schema` declares, where text has to stand for any: `"5"` becomes 5 for
/// an integer, and 5 becomes `"5"` for a string. What cannot be converted is left to fail its check.
pub fn as_declared(value: Value, schema: &Value) -> Value {
    let declared = &schema["type"];
    let takes_text = declared == "string"
        || declared.as_array().is_some_and(|types| types.contains(&"string".into()));
    let lists = |value: &Value| schema["enum"].as_array().is_some_and(|all| all.contains(value));
    match value {
        Value::Number(number) if declared == "string" => number.to_string().into(),
        Value::String(text) if !takes_text => match serde_json::from_str(&text) {
            Ok(parsed) if !declared.is_null() || lists(&parsed) => parsed,
            _ => text.into(),
        },
        value => value,
    }
}

fn describe(error: &ValidationError, nesting: usize) -> String {
    let mut field = String::new();
    for segment in error.instance_path().segments() {
        match segment {
            LocationSegment::Index(index) => field += &format!("[{index}]"),
            LocationSegment::Property(name) => field = member(&field, &name),
        }
    }
    let problem = match error.kind() {
        Kind::Required { property: Value::String(name) } => {
            return format!("`{}` is required", member(&field, name));
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } if nesting < MAX_NESTING => {
            let reasons = context.iter().filter_map(|errors| errors.first()).take(MAX_PROBLEMS);
            let reasons: Vec<_> = reasons.map(|reason| describe(reason, nesting + 1)).collect();
            format!("fits none of the alternatives ({})", reasons.join(", or "))
        }
        // The library's own message lists only the first few.
        Kind::Enum { options } => format!("{} is not one of {options}", quote(error.instance())),
        _ => error.masked_with(quote(error.instance())).to_string(),
    };
    if field.is_empty() { problem } else { format!("`{field}`: {problem}") }
}

fn member(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

fn quote(value: &Value) -> String {
    Some(value.to_string())
        .filter(|text| text.len() <= MAX_QUOTED_BYTES)
        .unwrap_or_else(|| "the value".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn problems(schema: Value, value: Value) -> String {
        Schema::compile(&schema.to_string()).unwrap().check(&value).unwrap_err()
    }

    #[test]
    fn each_wrong_field_is_named_with_its_reason() {
        let schema = json!({
            "required": ["城市"],
            "properties": {
                "unit": {"enum": ["c", "f", "k", "r", "n"]},
                "stops": {"items": {"properties": {"day": {"type": "integer"}}}},
            },
        });
        let message = problems(schema, json!({"unit": "x", "stops": [{}, {"day": "two"}]}));
        assert!(message.contains("`城市` is required"), "{message}");
        assert!(
            message.contains(r#"`unit`: "x" is not one of ["c","f","k","r","n"]"#),
            "{message}"
        );
        assert!(message.contains(r#"`stops[1].day`: "two" is not of type "integer""#), "{message}");
    }

    #[test]
    fn text_is_read_as_its_declared_type() {
        for (given, schema, expected) in [
            (json!("007"), json!({"type": "string"}), json!("007")),
            (json!("7"), json!({}), json!("7")),
            (json!("7"), json!({"type": ["integer", "null"]}), json!(7)),
            (json!("7"), json!({"enum": [7, 8]}), json!(7)),
            (json!("seven"), json!({"type": "integer"}), json!("seven")),
            (json!(7), json!({"type": "string"}), json!("7")),
        ] {
            assert_eq!(as_declared(given, &schema), expected);
        }
    }

    #[test]
    fn alternatives_say_why_each_one_failed() {
        let schema = json!({"anyOf": [{"type": "null"}, {"minimum": 5}]});
        let message = problems(schema, json!(3));
        assert!(message.contains("null") && message.contains("minimum of 5"), "{message}");
    }

    #[test]
    fn messages_stay_short_for_huge_values() {
        let message =
            problems(json!({"items": {"maxLength": 1}}), json!(vec!["x".repeat(999); 99]));
        assert!(message.len() < 600 && message.ends_with("and more"), "{message}");
    }

    #[test]
    fn both_drafts_of_tuples_are_understood() {
        let draft7 = "http://json-schema.org/draft-07/schema#";
        for schema in [
            json!({"prefixItems": [{"type": "string"}]}),
            json!({"items": [{"type": "string"}]}),
            json!({"$schema": draft7, "items": [{"type": "string"}]}),
        ] {
            assert!(problems(schema, json!([1])).starts_with("`[0]`"));
        }
    }

    #[test]
    fn a_remote_reference_is_refused_and_never_fetched() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let schema = json!({"$ref": format!("http://{}/s.json", listener.local_addr().unwrap())});
        let message = Schema::compile(&schema.to_string()).unwrap_err();
        assert!(message.contains("nothing is fetched"), "{message}");
        assert!(listener.accept().is_err());
    }

    #[test]
    fn a_schema_that_refers_only_to_itself_terminates() {
        if let Ok(schema) = Schema::compile(r##"{"allOf": [{"$ref": "#"}], "type": "object"}"##) {
            assert!(schema.check(&json!(1)).is_err());
        }
    }

    /// Each level refers twice to the one below, through `keyword`.
    fn doubling(keyword: &str, levels: usize) -> Value {
        let level = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
        let mut schema = level(levels);
        schema["$defs"]["0"] = json!({"required": ["a"]});
        for n in 1..=levels {
            schema["$defs"][n.to_string()] = json!({keyword: [level(n - 1), level(n - 1)]});
        }
        schema
    }

    #[test]
    fn references_that_multiply_the_work_are_cut_short() {
        assert!(problems(doubling("anyOf", 2), json!({})).contains("`a` is required"));
        assert!(problems(doubling("anyOf", 40), json!({})).contains("too involved"));
        let all = Schema::compile(&doubling("allOf", 40).to_string()).unwrap();
        assert!(all.check(&json!({"a": 1})).is_ok() && all.check(&json!({})).is_err());
    }

    #[test]
    fn counting_steps_changes_no_verdict() {
        let schema = json!({
            "properties": {"$ref": {"const": {"$ref": "#"}}, "next": {"$ref": "#"}},
            "unevaluatedProperties": false,
        });
        let schema = Schema::compile(&schema.to_string()).unwrap();
        assert_eq!(schema.check(&json!({"next": {"$ref": {"$ref": "#"}}})), Ok(()));
        assert!(schema.check(&json!({"next": {"other": 1}})).unwrap_err().contains("other"));
    }

    #[test]
    fn a_wrong_schema_names_its_keyword() {
        let message = Schema::compile(r#"{"properties": {"a": {"type": "str"}}}"#).unwrap_err();
        assert!(message.contains("properties.a.type"), "{message}");
    }
}
