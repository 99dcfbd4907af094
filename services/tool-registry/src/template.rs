//! The placeholders of a definition: `${secret:NAME}`, a run's values such as `{{vars.NAME}}` and, in a
//! URL, `{argument}`.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reins_catalog::references;
use serde_json::{Map, Value};
use url::Url;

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

/// Whether `text` is one secret and nothing else.
pub fn is_secret(text: &str) -> bool {
    secrets(text).next().is_some_and(|name| secret(name) == text)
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

    /// The URL up to its query, and the pairs of that. `argument` writes an argument as a part of a
    /// URL. A pair whose argument is absent is left out.
    pub fn expand<'a>(
        &self,
        argument: impl Fn(&str) -> Result<Option<String>, String>,
        values: &Map<String, Value>,
        secret: impl Fn(&str) -> &'a str,
    ) -> Result<(String, Vec<String>), String> {
        let render = |parts: &[Part<String>]| {
            let piece = |part: &Part<String>| match part {
                Part::Text(text) => Ok(Some(text.clone())),
                Part::Secret(name) => Ok(Some(escape(secret(name)).into())),
                Part::Value(path) => {
                    Ok(Some(escape(&values.get(path).and_then(plain).unwrap_or_default()).into()))
                }
                Part::Argument(name) => argument(name),
            };
            parts.iter().map(piece).collect::<Result<Option<String>, String>>()
        };
        let mut path = Vec::new();
        for segment in &self.segments {
            let filled = segment.iter().find_map(|part| match part {
                Part::Argument(name) | Part::Value(name) => Some(name),
                _ => None,
            });
            path.push(match (render(segment)?, filled) {
                (None, Some(name)) => return Err(format!("`{name}` is required")),
                // No escape keeps these from meaning another resource.
                (Some(text), Some(name)) if ["", ".", ".."].contains(&text.as_str()) => {
                    return Err(format!("`{name}` must not be empty, `.` or `..`"));
                }
                (text, _) => text.unwrap_or_default(),
            });
        }
        let pairs = self.pairs.iter().filter_map(|pair| render(pair).transpose());
        Ok((format!("{}{}", self.origin, path.join("/")), pairs.collect::<Result<_, _>>()?))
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
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_stays_text_in_a_header() {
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
}
