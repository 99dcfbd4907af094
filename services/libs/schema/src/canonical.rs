//! One spelling for equal JSON values.

use serde_json::Value;

/// A call's arguments in one spelling, so that the same call is known however a model wrote it.
pub fn canonical(arguments: &str) -> String {
    let written = if arguments.trim().is_empty() { "{}" } else { arguments };
    let Ok(mut value) = serde_json::from_str::<Value>(written) else { return written.to_owned() };
    let mut unvisited = vec![&mut value];
    while let Some(next) = unvisited.pop() {
        match next {
            Value::Object(members) => {
                members.sort_keys();
                unvisited.extend(members.values_mut());
            }
            Value::Array(items) => unvisited.extend(items),
            Value::Number(number) if number.is_f64() => match number.as_f64() {
                // Parsing has rounded a number that is this long, so only its digits tell.
                Some(float) if float.abs() >= 1e15 => return written.to_owned(),
                Some(float) if float.fract() == 0.0 => *number = (float as i64).into(),
                _ => {}
            },
            _ => {}
        }
    }
    value.to_string()
}

#[test]
fn the_same_arguments_have_one_spelling() {
    assert_eq!(canonical(r#"{ "b": [50.0], "a": "\u5f20" }"#), r#"{"a":"张","b":[50]}"#);
    assert_ne!(canonical("[12345678901234567890123]"), canonical("[12345678901234567890124]"));
}
