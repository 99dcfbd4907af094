//! Text that looks like a placeholder where Reins fills none in, and would be sent as written.

use std::sync::LazyLock;

use regex::Regex;

/// `${name}`, `{{name}}` and `{name}`. A brace that starts JSON is followed by a quote.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{[^{}]*\}?|\{\{[^{}]*\}\}|\{[A-Za-z_][A-Za-z0-9_.]*\}")
        .expect("a valid pattern")
});

/// The placeholders in `text`, each with its braces.
pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    PLACEHOLDER.find_iter(text).map(|found| found.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_style_is_found_and_json_is_not() {
        let text = r#"${caller.user} {{ vars.id }} {id} {"a": {"b": 1}} $5 {} ${open"#;
        let found: Vec<_> = placeholders(text).collect();
        assert_eq!(found, ["${caller.user}", "{{ vars.id }}", "{id}", "${open"]);
    }
}
