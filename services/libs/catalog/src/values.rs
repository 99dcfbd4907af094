//! The placeholders that Reins fills in for a run: `{{vars.NAME}}`, `{{caller.user}}` and
//! `{{caller.tenant}}`. A text is read once, so a value that looks like a placeholder stays text.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use reins_proto::v1::Caller;
use serde_json::Value;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{\s*(vars\.[^{}\s]+|caller\.(?:user|tenant))\s*\}\}").expect("a valid pattern")
});

/// What the placeholders of one run stand for.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub caller: &'a Caller,
    pub variables: &'a Value,
}

/// Each placeholder in `text`, with its braces and as a path such as `vars.plan`.
pub fn references(text: &str) -> impl Iterator<Item = (&str, &str)> {
    REFERENCE.captures_iter(text).map(|found| {
        let (whole, [path]) = found.extract();
        (whole, path)
    })
}

/// The path of a text that is one placeholder and nothing else.
pub fn sole_reference(text: &str) -> Option<&str> {
    references(text).next().filter(|(whole, _)| *whole == text).map(|(_, path)| path)
}

impl Values<'_> {
    /// The value at a path. The error names the variable that has none.
    pub fn get(&self, path: &str) -> Result<Value, String> {
        let Some(name) = path.strip_prefix("vars.") else {
            let Caller { user, tenant, .. } = self.caller;
            return Ok(if path == "caller.user" { user } else { tenant }.as_str().into());
        };
        let value = name.split('.').try_fold(self.variables, |value, key| value.get(key));
        let value = value.filter(|value| !value.is_null());
        value.cloned().ok_or_else(|| format!("the variable `{name}` has no value"))
    }

    /// `text` with each placeholder replaced by its value, as `escape` writes that.
    pub fn expand(
        &self,
        text: &str,
        escape: impl Fn(&str) -> Cow<'_, str>,
    ) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        for (whole, path) in references(text) {
            let (before, after) = rest.split_once(whole).unwrap_or((rest, ""));
            expanded += before;
            match self.get(path)? {
                Value::String(value) => expanded += &escape(&value),
                other => expanded += &escape(&other.to_string()),
            }
            rest = after;
        }
        Ok(expanded + rest)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_never_read_as_a_placeholder() {
        let caller = &Caller { user: "张三".into(), ..Caller::default() };
        let variables = &json!({"a": "{{vars.b}}", "b": {"n": 2}, "none": null});
        let expand = |text| Values { caller, variables }.expand(text, |text| text.into());
        assert_eq!(
            expand("{{vars.a}} {{ vars.b.n }} {{caller.user}} {{other}} {{vars.a}}").unwrap(),
            "{{vars.b}} 2 张三 {{other}} {{vars.b}}"
        );
        assert_eq!(expand("{{vars.none}}").unwrap_err(), "the variable `none` has no value");
    }
}
