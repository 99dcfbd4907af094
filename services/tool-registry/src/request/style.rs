//! OpenAPI's ways of writing an argument. Values are read as the text that the model wrote, since a
//! long id that was rounded to a float would name another resource.

use std::borrow::Cow;

use indexmap::IndexMap;
use reins_proto::v1::{HttpArgument, HttpStyle};
use serde_json::value::RawValue;

pub type Members<'a> = IndexMap<String, &'a RawValue>;
/// Makes text safe for one place in a request.
pub type Escape = for<'a> fn(&'a str) -> Cow<'a, str>;

/// One argument, and how it is to be written.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// What the server calls it.
    pub name: &'a str,
    pub how: Option<&'a HttpArgument>,
    pub value: &'a RawValue,
}

enum Shape<'a> {
    Null,
    Scalar(String),
    List(Vec<&'a RawValue>),
    Object(Members<'a>),
}

fn shape(value: &RawValue) -> Shape<'_> {
    let text = value.get();
    match text.as_bytes()[0] {
        b'n' => Shape::Null,
        b'"' => Shape::Scalar(serde_json::from_str(text).unwrap_or_default()),
        b'[' => Shape::List(serde_json::from_str(text).unwrap_or_default()),
        b'{' => Shape::Object(serde_json::from_str(text).unwrap_or_default()),
        _ => Shape::Scalar(text.to_owned()),
    }
}

/// A string without its quotes, nothing for null, and JSON for the rest.
pub fn plain(value: &RawValue) -> Option<String> {
    match value.get() {
        "null" => None,
        text if text.starts_with('"') => serde_json::from_str(text).ok(),
        text => Some(text.to_owned()),
    }
}

/// Whether each member of an object is written under its own name.
pub fn spreads_objects(how: &HttpArgument) -> bool {
    !matches!(how.style(), HttpStyle::DeepObject | HttpStyle::Json)
        && how.explode.unwrap_or(how.style() == HttpStyle::Form)
}

impl Field<'_> {
    fn style(&self) -> HttpStyle {
        self.how.map(HttpArgument::style).unwrap_or_default()
    }

    fn explode(&self) -> Option<bool> {
        self.how.and_then(|how| how.explode)
    }

    pub fn is_styled(&self) -> bool {
        self.style() != HttpStyle::Unspecified || self.explode().is_some()
    }

    /// Whether its pairs have the names of an object's members, and not its own.
    pub fn spreads(&self) -> bool {
        self.how.is_some_and(spreads_objects) && self.value.get().starts_with('{')
    }

    fn is_exploded(&self) -> bool {
        self.explode().unwrap_or(matches!(self.style(), HttpStyle::Form | HttpStyle::Unspecified))
    }

    /// The field in a query, a form or a cookie: its names as they are, and its values escaped.
    pub fn pairs(&self, escape: Escape) -> Result<Vec<(String, String)>, String> {
        let pair = |name: &str, value: &RawValue| {
            Some((name.to_owned(), escape(&plain(value)?).into_owned()))
        };
        let delimiter = match self.style() {
            HttpStyle::SpaceDelimited => escape(" "),
            HttpStyle::PipeDelimited => escape("|"),
            _ => ",".into(),
        };
        Ok(match (self.style(), shape(self.value)) {
            (_, Shape::Null) => Vec::new(),
            (HttpStyle::Json, _) => vec![(self.name.into(), escape(self.value.get()).into())],
            (HttpStyle::DeepObject, _) => {
                let leaves = leaves(self.name.into(), self.value)?.into_iter();
                leaves.map(|(name, text)| (name, escape(&text).into_owned())).collect()
            }
            (_, Shape::List(items)) if self.is_exploded() => {
                items.iter().filter_map(|item| pair(self.name, item)).collect()
            }
            (_, Shape::Object(members)) if self.spreads() => {
                members.iter().filter_map(|(name, value)| pair(name, value)).collect()
            }
            (_, Shape::List(_) | Shape::Object(_)) if self.is_styled() => {
                let joined = self.join(&delimiter, &delimiter, escape)?;
                Vec::from_iter(joined.map(|joined| (self.name.to_owned(), joined)))
            }
            _ => Vec::from_iter(pair(self.name, self.value)),
        })
    }

    /// The field in a path or a header.
    pub fn text(&self, escape: Escape) -> Result<Option<String>, String> {
        let (name, is_exploded) = (escape(self.name), self.explode() == Some(true));
        let (prefix, between_items) = match (self.style(), is_exploded) {
            (HttpStyle::Label, true) => (".".to_owned(), ".".to_owned()),
            (HttpStyle::Label, false) => (".".into(), ",".into()),
            (HttpStyle::Matrix, true) if self.value.get().starts_with('{') => {
                (";".into(), ";".into())
            }
            (HttpStyle::Matrix, true) => (format!(";{name}="), format!(";{name}=")),
            (HttpStyle::Matrix, false) => (format!(";{name}="), ",".into()),
            _ => (String::new(), ",".into()),
        };
        let text = match (self.style(), shape(self.value)) {
            (_, Shape::Null) => None,
            (HttpStyle::Json, _) => Some(escape(self.value.get()).into()),
            (_, Shape::Scalar(text)) => Some(escape(&text).into()),
            _ if !self.is_styled() => Some(escape(self.value.get()).into()),
            _ => self.join(&between_items, if is_exploded { "=" } else { "," }, escape)?,
        };
        Ok(text.map(|text| prefix + &text))
    }

    /// The items of a list or the members of an object, unless it has none.
    fn join(
        &self,
        between_items: &str,
        after_key: &str,
        escape: Escape,
    ) -> Result<Option<String>, String> {
        let piece = |text: &str| match escape(text) {
            text if text.contains(between_items) => Err(format!(
                "an item of `{}` holds the character that separates its items",
                self.name
            )),
            text => Ok(text.into_owned()),
        };
        let pieces: Result<Vec<_>, String> = match shape(self.value) {
            Shape::List(items) => {
                items.into_iter().filter_map(plain).map(|item| piece(&item)).collect()
            }
            Shape::Object(members) => {
                (members.iter().filter_map(|(key, value)| Some((key, plain(value)?))))
                    .map(|(key, value)| Ok(piece(key)? + after_key + &piece(&value)?))
                    .collect()
            }
            Shape::Null | Shape::Scalar(_) => Ok(Vec::new()),
        };
        Ok(Some(pieces?).filter(|all| !all.is_empty()).map(|all| all.join(between_items)))
    }
}

/// The scalars within a value, each with a name such as `lines[0][sku]`.
fn leaves(name: String, value: &RawValue) -> Result<Vec<(String, String)>, String> {
    /// Each leaf repeats the keys above it.
    const MAX_NAME_BYTES: usize = 256;
    let inner: Members = match shape(value) {
        Shape::Null => return Ok(Vec::new()),
        Shape::Scalar(text) => return Ok(vec![(name, text)]),
        Shape::List(items) => {
            items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Shape::Object(members) => members,
    };
    let mut found = Vec::new();
    for (key, value) in inner {
        if key.is_empty() || key.contains(['[', ']']) || name.len() + key.len() > MAX_NAME_BYTES {
            return Err(format!(
                "the key `{key:.80}` in `{name}` is empty or too long, or holds a bracket"
            ));
        }
        found.extend(leaves(format!("{name}[{key}]"), value)?);
    }
    Ok(found)
}
