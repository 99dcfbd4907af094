//! Turns the arguments of an HTTP tool's call into its request.

mod body;
mod style;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reins_proto::v1::execute_tool_request::Target;
use reins_proto::v1::{Attachment, BasicAuth, BodyFormat, HttpPlace, HttpRequest, HttpTool};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

pub use self::body::content;
use self::style::{Escape, Field, Members};
use crate::lookalike::fold;
use crate::template::{self, SecretNames, UrlTemplate, escape};

/// An HTTP tool in its checked form.
pub struct RequestTemplate {
    /// Its method is in capitals, and its headers are in lower case and have its bearer secret.
    pub spec: HttpTool,
    pub url: UrlTemplate,
    pub secrets: SecretNames,
    /// The arguments that its schema declares.
    pub declared: Vec<String>,
}

/// What one call fills a template with.
#[derive(Clone, Copy)]
pub struct Filling<'a> {
    /// A JSON object, with the arguments that Reins sets.
    pub arguments: &'a str,
    /// The run's values that the URL and the headers refer to.
    pub values: &'a Map<String, Value>,
    /// The attachments that the arguments name, each with its argument.
    pub files: &'a [(&'a str, &'a Attachment)],
}

/// A call's arguments by their places, less those that only the URL takes.
#[derive(Default)]
struct Placed<'a> {
    query: Vec<Field<'a>>,
    headers: Vec<Field<'a>>,
    cookies: Vec<Field<'a>>,
    body: Vec<Field<'a>>,
}

impl RequestTemplate {
    /// The request. An error tells the model what to correct, whatever the secrets are.
    pub fn build<'a>(
        &'a self,
        call: Filling<'_>,
        secret: impl Fn(&str) -> &'a str + Copy,
    ) -> Result<Target, String> {
        let spec = &self.spec;
        let is_only_body =
            self.is_simple() && self.has_body() && self.url.arguments().next().is_none();
        let members: Members = match is_only_body {
            true => Members::new(),
            false => serde_json::from_str(call.arguments).map_err(|error| error.to_string())?,
        };
        let placed = self.place(&members)?;
        let in_url = |name: &str| {
            members.get(name).map_or(Ok(None), |value| self.field(name, value).text(escape))
        };
        let (mut url, mut query) = self.url.expand(in_url, call.values, secret)?;
        let fixed = Vec::from_iter(
            url::form_urlencoded::parse(query.join("&").as_bytes()).map(|pair| fold(&pair.0)),
        );
        // An argument cannot override a parameter that the definition fixes.
        let free = Vec::from_iter(
            placed.query.iter().copied().filter(|field| !fixed.contains(&fold(field.name))),
        );
        let known = [fixed, self.known_names()].concat();
        query.extend(encode_pairs(pairs_of(&free, &known, escape)?));
        if !query.is_empty() {
            url += &format!("?{}", query.join("&"));
        }
        let mut headers = self.headers(&placed, &known, call.values, secret)?;
        let (method, idempotency_uuid) = (spec.method.clone(), spec.idempotency_uuid);
        if self.is_simple() {
            // Executors of 0.1.0 do not know `HttpRequest`, so a simple request uses this form.
            return Ok(Target::Http(HttpTool {
                method,
                url,
                headers,
                idempotency_uuid,
                ..HttpTool::default()
            }));
        }
        let body =
            self.body(&members, &placed.body, &known, call.files)?.map(|(media_type, body)| {
                headers.entry("content-type".into()).or_insert(media_type);
                body
            });
        Ok(Target::Request(HttpRequest {
            method,
            url,
            headers,
            body,
            idempotency_uuid,
            response: spec.response.clone(),
        }))
    }

    /// Whether the body is all of the arguments as JSON, or else the method has none.
    fn is_simple(&self) -> bool {
        let spec = &self.spec;
        !self.chooses_body()
            && spec.arguments.is_empty()
            && spec.response.is_none()
            && !["HEAD", "OPTIONS"].contains(&&*spec.method)
    }

    fn chooses_body(&self) -> bool {
        let spec = &self.spec;
        !spec.body_arguments.is_empty()
            || !spec.body.is_empty()
            || spec.body_format() != BodyFormat::Unspecified
    }

    pub fn has_body(&self) -> bool {
        let is_usual = !["GET", "HEAD", "OPTIONS", "DELETE"].contains(&&*self.spec.method);
        self.spec.body_format() != BodyFormat::None && (is_usual || self.chooses_body())
    }

    /// Whether the body takes every argument that has no `place`.
    pub fn body_takes_all(&self) -> bool {
        self.has_body() && self.spec.body_arguments.is_empty() && self.spec.body.is_empty()
    }

    pub fn is_form(&self) -> bool {
        matches!(self.spec.body_format(), BodyFormat::Form | BodyFormat::Multipart)
    }

    /// The names of the arguments that the definition gives a place.
    pub fn named_arguments(&self) -> impl Iterator<Item = &str> {
        let spec = &self.spec;
        let named = spec.body_arguments.iter().chain([&spec.body]).filter(|name| !name.is_empty());
        self.url.arguments().chain(named.map(String::as_str))
    }

    /// Has `schema` refuse undeclared members of each object whose members become fields of a query or a
    /// form, unless it allows them or declares none.
    pub fn close_objects(&self, schema: &mut Value) {
        let spec = &self.spec;
        let spread = spec
            .arguments
            .iter()
            .filter(|(_, how)| style::spreads_objects(how))
            .map(|(name, _)| name);
        for name in spread.chain(self.is_form().then_some(&spec.body)) {
            if let Some(object @ Value::Object(_)) = schema["properties"].get_mut(name)
                && [r#""properties":"#, r#""$ref":"#]
                    .iter()
                    .any(|keyword| object.to_string().contains(keyword))
                && object.get("unevaluatedProperties").is_none()
            {
                object["unevaluatedProperties"] = false.into();
            }
        }
    }

    /// The folded names under which the server may be sent an argument.
    fn known_names(&self) -> Vec<String> {
        match self.spec.arguments.is_empty() {
            true => Vec::new(),
            false => self.declared.iter().map(|name| fold(self.server_name(name))).collect(),
        }
    }

    fn server_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.spec
            .arguments
            .get(name)
            .map(|how| how.name.as_str())
            .filter(|it| !it.is_empty())
            .unwrap_or(name)
    }

    fn field<'a>(&'a self, name: &'a str, value: &'a RawValue) -> Field<'a> {
        Field { name: self.server_name(name), how: self.spec.arguments.get(name), value }
    }

    fn place<'a>(&'a self, members: &'a Members<'a>) -> Result<Placed<'a>, String> {
        let (spec, mut placed) = (&self.spec, Placed::default());
        for (name, value) in members {
            let is_known = self.declared.contains(name)
                || self.named_arguments().any(|it| it == name)
                || spec.arguments.contains_key(name);
            // Where the definition places arguments, an undeclared one is refused. It could become
            // a field of a form, or pass for an argument that is renamed.
            let is_open = !self.chooses_body() && spec.arguments.is_empty();
            if !is_known && !is_open {
                return Err(format!("`{name:.80}` is none of the parameters"));
            }
            let field = self.field(name, value);
            match field.how.map(|how| how.place()).unwrap_or_default() {
                HttpPlace::Query => placed.query.push(field),
                HttpPlace::Header => placed.headers.push(field),
                HttpPlace::Cookie => placed.cookies.push(field),
                _ if self.body_takes_all() || spec.body_arguments.contains(name) => {
                    placed.body.push(field)
                }
                _ if self.named_arguments().any(|it| it == name) => {}
                _ => placed.query.push(field),
            }
        }
        Ok(placed)
    }

    fn headers<'a>(
        &'a self,
        placed: &Placed,
        known: &[String],
        values: &Map<String, Value>,
        secret: impl Fn(&str) -> &'a str + Copy,
    ) -> Result<HashMap<String, String>, String> {
        let fixed = self
            .spec
            .headers
            .iter()
            .map(|(name, text)| (name.clone(), template::fill_header(text, values, secret)));
        let mut headers = HashMap::from_iter(fixed);
        if let Some(basic) = &self.spec.basic {
            headers.insert(
                "authorization".into(),
                format!("Basic {}", basic_credentials(basic, secret)),
            );
        }
        for field in &placed.headers {
            let Some(text) = field.text(|text| Cow::Borrowed(text))? else { continue };
            if text.contains(char::is_control) {
                return Err(format!("`{}` goes into a header, so it must be one line", field.name));
            }
            headers.insert(field.name.to_ascii_lowercase(), text);
        }
        if !placed.cookies.is_empty() {
            let fixed = headers.remove("cookie");
            let fixed_names = fixed
                .iter()
                .flat_map(|it| it.split(';'))
                .filter_map(|it| Some(fold(it.split_once('=')?.0.trim())));
            let known = Vec::from_iter(fixed_names.chain(known.iter().cloned()));
            let cookies = Vec::from_iter(fixed.into_iter().chain(encode_pairs(pairs_of(
                &placed.cookies,
                &known,
                escape,
            )?)));
            headers.extend((!cookies.is_empty()).then(|| ("cookie".into(), cookies.join("; "))));
        }
        Ok(headers)
    }

    fn body(
        &self,
        members: &Members,
        fields: &[Field],
        known: &[String],
        files: &[(&str, &Attachment)],
    ) -> Result<Option<body::Body>, String> {
        let (spec, whole) = (&self.spec, members.get(&self.spec.body));
        if !self.has_body() || (!spec.body.is_empty() && whole.is_none()) {
            return Ok(None);
        }
        let inner: Members;
        let fields = match (whole, spec.body_format()) {
            (Some(whole), BodyFormat::Raw) => {
                return Ok(body::raw(
                    whole,
                    files.iter().find(|(name, _)| *name == spec.body).map(|(_, file)| *file),
                ));
            }
            (Some(whole), BodyFormat::Form | BodyFormat::Multipart) => {
                inner = serde_json::from_str(whole.get())
                    .map_err(|_| format!("`{}` must be an object", spec.body))?;
                let how = spec.arguments.get(&spec.body);
                &Vec::from_iter(inner.iter().map(|(name, value)| Field { name, how, value }))
            }
            (Some(whole), _) => return Ok(Some(body::json(whole.get().into()))),
            (None, _) => fields,
        };
        Ok(Some(match spec.body_format() {
            BodyFormat::Form => body::form(fields, known)?,
            BodyFormat::Multipart => {
                let files = files.iter().map(|(name, file)| (self.server_name(name), *file));
                let files = Vec::from_iter(
                    files.filter(|(name, _)| fields.iter().any(|field| field.name == *name)),
                );
                let texts = fields
                    .iter()
                    .copied()
                    .filter(|field| files.iter().all(|(name, _)| *name != field.name));
                body::multipart(&Vec::from_iter(texts), known, &files)?
            }
            _ => body::json_of(fields),
        }))
    }

    /// An empty list or a null leaves no trace in a query, so "delete these: none" would arrive as
    /// "delete". A null beside other arguments is only an option that the model has left out.
    pub fn check_filters_arrive(&self, arguments: &Value) -> Result<(), String> {
        let spec = &self.spec;
        if spec.method != "DELETE" {
            return Ok(());
        }
        let is_in_body = |name: &String| {
            self.has_body() && (spec.body_arguments.contains(name) || spec.body == *name)
        };
        let members = || arguments.as_object().into_iter().flatten();
        let only_nulls = members().all(|(_, value)| value.is_null());
        for (name, value) in members().filter(|(name, _)| !is_in_body(name)) {
            match value {
                Value::Array(items) if items.iter().all(Value::is_null) => {
                    return Err(format!("`{name:.80}` must not be an empty list"));
                }
                Value::Object(inner)
                    if spec.arguments.contains_key(name) && inner.values().all(Value::is_null) =>
                {
                    return Err(format!("`{name:.80}` must not be empty"));
                }
                Value::Null if only_nulls => return Err(format!("`{name:.80}` must not be null")),
                _ => {}
            }
        }
        Ok(())
    }
}

/// What follows `Basic` in the header.
pub fn basic_credentials<'a>(
    basic: &'a BasicAuth,
    secret: impl Fn(&str) -> &'a str + Copy,
) -> String {
    BASE64_STANDARD.encode(
        [&basic.username, &basic.password].map(|text| template::fill(text, secret)).join(":"),
    )
}

/// The pairs of some fields. The members of an exploded object cannot pass for anything `known`.
fn pairs_of(
    fields: &[Field],
    known: &[String],
    escape: Escape,
) -> Result<Vec<(String, String)>, String> {
    let mut all = Vec::new();
    for field in fields {
        let pairs = field.pairs(escape)?;
        let is_taken = |name: &String| {
            name.contains(['[', ']']) || (known.contains(&fold(name)) && name != field.name)
        };
        if let Some((name, _)) = pairs.iter().find(|(name, _)| field.spreads() && is_taken(name)) {
            return Err(format!("`{}` must not have the key `{name:.80}`", field.name));
        }
        all.extend(pairs);
    }
    Ok(all)
}

fn encode_pairs(pairs: Vec<(String, String)>) -> Vec<String> {
    pairs.into_iter().map(|(name, value)| format!("{}={value}", escape(&name))).collect()
}
