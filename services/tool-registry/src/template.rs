//! The placeholders of a definition: `${secret:NAME}`, a run's values such as `{{vars.NAME}}` and, in a
//! URL, `{argument}`.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reins_catalog::references;
use serde_json::{Map, Value};
use url::Url;

use crate::lookalike::fold;

const SECRET: &str = "${secret:";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Escaped in a header's value, along with all that is not ASCII.
const NOT_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%');

/// The secrets that a definition names, and the one place that they go to.
#[derive(Default)]
pub struct SecretNames {
    pub host: String,
    pub names: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Part<T> {
    Text(T),
    Secret(T),
    Argument(T),
    /// One of the run's values, by its path.
    Value(T),
}

pub fn secret(name: &str) -> String {
    format!("{SECRET}{name}}}")
}

/// Splits a header or a variable into text and secrets.
fn split(mut text: &str) -> Vec<Part<&str>> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once(SECRET)
        && let Some((name, after)) = rest.split_once('}')
    {
        parts.extend([Part::Text(before), Part::Secret(name)]);
        text = after;
    }
    parts.push(Part::Text(text));
    parts
}

/// The names of the secrets in `text`.
pub fn secrets(text: &str) -> impl Iterator<Item = &str> {
    split(text).into_iter().filter_map(|part| match part {
        Part::Secret(name) => Some(name),
        _ => None,
    })
}

/// `text` with its secrets' values in place.
pub fn fill<'a>(text: &'a str, value: impl Fn(&str) -> &'a str) -> String {
    let piece = |part| match part {
        Part::Secret(name) => value(name),
        Part::Text(text) | Part::Argument(text) | Part::Value(text) => text,
    };
    split(text).into_iter().map(piece).collect()
}

/// As [`fill`], for a header, which takes the run's `values` too.
pub fn fill_header<'a>(
    text: &'a str,
    values: &Map<String, Value>,
    secret: impl Fn(&str) -> &'a str,
) -> String {
    let piece = |part| match part {
        Part::Secret(name) => Cow::from(secret(name)),
        Part::Value(path) => {
            let value = values.get(path).and_then(plain).unwrap_or_default();
            utf8_percent_encode(&value, NOT_IN_HEADERS).to_string().into()
        }
        Part::Text(text) | Part::Argument(text) => text.into(),
    };
    split_with_values(text).into_iter().map(piece).collect()
}

fn split_with_values(text: &str) -> Vec<Part<&str>> {
    let mut parts = Vec::new();
    for part in split(text) {
        let Part::Text(mut rest) = part else {
            parts.push(part);
            continue;
        };
        for (whole, path) in references(rest) {
            let (before, after) = rest.split_once(whole).unwrap_or((rest, ""));
            parts.extend([Part::Text(before), Part::Value(path)]);
            rest = after;
        }
        parts.push(Part::Text(rest));
    }
    parts
}

/// Text as one component of a URL.
pub fn escape(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

/// A URL whose scheme, host and port are fixed, whatever the arguments.
pub struct UrlTemplate {
    pub origin: Url,
    segments: Vec<Vec<Part<String>>>,
    pairs: Vec<Vec<Part<String>>>,
}

impl UrlTemplate {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = (text.split_once("://"))
            .filter(|(scheme, _)| ["http", "https"].contains(scheme))
            .ok_or("must start with http:// or https://")?;
        let rest = rest.split_once('#').map_or(rest, |(rest, _fragment)| rest);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if authority.contains(['{', '}', '\\']) {
            return Err("the host must be literal; only the path and the query take `{…}`".into());
        }
        if authority.contains('@') {
            return Err("must not hold a password; name a secret in `secret` or `headers`".into());
        }
        let origin = Url::parse(&format!("{scheme}://{authority}"));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        Ok(Self {
            origin: origin.map_err(|error| format!("is not a URL: {error}"))?,
            segments: path.split('/').map(parse_parts).collect::<Result<_, _>>()?,
            pairs: pairs.map(parse_parts).collect::<Result<_, _>>()?,
        })
    }

    /// The names of the arguments that it takes.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().chain(&self.pairs).flatten().filter_map(|part| match part {
            Part::Argument(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether `arguments` can fill the path.
    pub fn check(&self, arguments: &Value, values: &Map<String, Value>) -> Result<(), String> {
        for segment in &self.segments {
            let Some(Part::Argument(name) | Part::Value(name)) =
                segment.iter().find(|part| matches!(part, Part::Argument(_) | Part::Value(_)))
            else {
                continue;
            };
            // No escape keeps these from meaning another resource.
            if let "" | "." | ".." = render(segment, arguments, values, |_| "secret")?.as_str() {
                return Err(format!("`{name}` must not be empty, `.` or `..`"));
            }
        }
        Ok(())
    }

    /// The URL for arguments that passed [`Self::check`]. A pair whose argument is absent is left
    /// out. With `rest_as_query`, the arguments that have no placeholder are added.
    pub fn expand<'a>(
        &self,
        arguments: &Value,
        values: &Map<String, Value>,
        rest_as_query: bool,
        secret: impl Fn(&str) -> &'a str,
    ) -> String {
        let fill = |parts: &Vec<_>| render(parts, arguments, values, &secret).ok();
        let path: Vec<_> = self.segments.iter().filter_map(fill).collect();
        let mut pairs: Vec<_> = self.pairs.iter().filter_map(fill).collect();
        // An argument cannot override a parameter that the definition fixes.
        let query = pairs.join("&");
        let fixed: Vec<_> =
            url::form_urlencoded::parse(query.as_bytes()).map(|pair| fold(&pair.0)).collect();
        let rest = if rest_as_query { arguments.as_object() } else { None };
        for (name, value) in rest.into_iter().flatten() {
            if !fixed.contains(&fold(name)) && !self.arguments().any(|used| used == name) {
                let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let pair = |text: Cow<str>| format!("{}={}", escape(name), escape(&text));
                pairs.extend(values.iter().filter_map(plain).map(pair));
            }
        }
        let mark = if pairs.is_empty() { "" } else { "?" };
        format!("{}{}{mark}{}", self.origin, path.join("/"), pairs.join("&"))
    }
}

fn parse_parts(text: &str) -> Result<Vec<Part<String>>, String> {
    let mut parts = Vec::new();
    for part in split_with_values(text) {
        match part {
            Part::Text(mut text) | Part::Argument(mut text) => {
                while let Some((before, rest)) = text.split_once('{') {
                    let (name, after) = (rest.split_once('}'))
                        .filter(|(name, _)| !name.is_empty() && !name.contains('{'))
                        .ok_or("has a stray `{`; write `{name}` for an argument")?;
                    parts.extend([Part::Text(before.into()), Part::Argument(name.into())]);
                    text = after;
                }
                parts.push(Part::Text(text.into()));
            }
            Part::Secret(name) => parts.push(Part::Secret(name.into())),
            Part::Value(path) => parts.push(Part::Value(path.into())),
        }
    }
    Ok(parts)
}

fn render<'a>(
    parts: &[Part<String>],
    arguments: &Value,
    values: &Map<String, Value>,
    secret: impl Fn(&str) -> &'a str,
) -> Result<String, String> {
    let mut rendered = String::new();
    for part in parts {
        match part {
            Part::Text(text) => rendered += text,
            Part::Secret(name) => rendered += &escape(secret(name)),
            Part::Value(path) => {
                rendered += &escape(&values.get(path).and_then(plain).unwrap_or_default())
            }
            Part::Argument(name) => {
                let value =
                    plain(&arguments[name]).ok_or_else(|| format!("`{name}` is required"))?;
                rendered += &escape(&value);
            }
        }
    }
    Ok(rendered)
}

/// A string without its quotes, nothing for null, and JSON for the rest.
fn plain(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.into()),
        other => Some(other.to_string().into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn expand(template: &str, arguments: Value) -> Result<String, String> {
        let template = UrlTemplate::parse(template)?;
        let values = Map::from_iter([("vars.id".to_owned(), json!("a/b?c"))]);
        template.check(&arguments, &values)?;
        Ok(template.expand(&arguments, &values, true, |_| "s/3"))
    }

    #[test]
    fn arguments_and_secrets_are_escaped_and_the_rest_join_the_query() {
        let arguments = json!({"id": "张/1", "tag": ["a b", 2], "none": null, "Team": "other"});
        assert_eq!(
            expand("http://h.test/o/{id}?team=a&q={q}&key=${secret:k}", arguments).unwrap(),
            "http://h.test/o/%E5%BC%A0%2F1?team=a&key=s%2F3&tag=a%20b&tag=2"
        );
    }

    #[test]
    fn an_argument_cannot_name_a_secret() {
        let url = expand("http://h.test/{id}", json!({"id": "${secret:k}"})).unwrap();
        assert_eq!(url, "http://h.test/%24%7Bsecret%3Ak%7D");
    }

    #[test]
    fn a_path_cannot_be_shortened_by_an_argument() {
        for id in [json!(".."), json!("."), json!(""), json!(null)] {
            assert!(
                expand("http://h.test/o/{id}", json!({"id": id})).unwrap_err().contains("`id`")
            );
        }
    }

    #[test]
    fn a_value_stays_text_in_a_url_and_in_a_header() {
        let url = expand("http://h.test/{{vars.id}}?c={{ vars.id }}", json!({"c": "other"}));
        assert_eq!(url.unwrap(), "http://h.test/a%2Fb%3Fc?c=a%2Fb%3Fc");
        let values = Map::from_iter([("vars.id".to_owned(), json!("张\r\nX: ${secret:k}"))]);
        let header = fill_header("${secret:k} {{vars.id}}", &values, |_| "{{vars.id}}");
        assert_eq!(header, "{{vars.id}} %E5%BC%A0%0D%0AX: ${secret:k}");
    }

    #[test]
    fn the_host_is_literal() {
        for url in ["http://{h}/", "http://h.test{p}", "http://u:p@h.test", "ftp://h", "http:///a"]
        {
            assert!(UrlTemplate::parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn headers_take_secrets_and_keep_other_braces() {
        assert_eq!(fill("{a} ${secret:k} ${HOME}", |_| "v"), "{a} v ${HOME}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn no_argument_changes_the_shape_of_the_url(text in r"[./\\@:?#&=%2eE{} \t查]{0,8}") {
            if let Ok(url) = expand("http://h.test/{a}/end?q={a}", json!({"a": text})) {
                let url = Url::parse(&url).unwrap();
                prop_assert_eq!(url.host_str(), Some("h.test"));
                prop_assert_eq!(url.path_segments().unwrap().count(), 2);
                prop_assert_eq!(Vec::from_iter(url.query_pairs()), [("q".into(), text.into())]);
            }
        }
    }
}
