//! A description as a JSON tree: its operations, and what its references point to.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::document::{Node, Problem};

const METHODS: [&str; 8] = ["get", "head", "post", "put", "patch", "delete", "options", "trace"];
/// References that lead only to references are taken to go in a circle after this many.
const MAX_HOPS: usize = 32;
const MAX_YAML_BYTES: usize = 32 << 20;

pub struct Description(pub Value);

pub struct Operation<'a> {
    /// In lower case.
    pub method: &'static str,
    pub path: &'a str,
    /// What it shares with the other operations of its path.
    pub item: &'a Value,
    pub spec: &'a Value,
}

impl Description {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        // YAML includes JSON, but its parser is several times slower.
        let root: Value = match serde_json::from_str(text) {
            Ok(root) => root,
            Err(error) if text.len() > MAX_YAML_BYTES => {
                let problem = format!("a description of over 32 MiB must be valid JSON: {error}");
                return Err(Problem::new(error.line(), problem));
            }
            Err(_) => {
                let document = Node::parse(text)?
                    .into_iter()
                    .next()
                    .map_or("null".into(), |node| node.to_json());
                serde_json::from_str(&document)
                    .map_err(|error| Problem::new(1, error.to_string()))?
            }
        };
        let version =
            root["openapi"].as_str().map_or_else(|| root["openapi"].to_string(), String::from);
        let problem = match &root["paths"] {
            _ if root.get("swagger").is_some() => {
                "this is Swagger 2.0; convert it to OpenAPI 3 first"
            }
            _ if !version.starts_with("3.0") && !version.starts_with("3.1") => {
                "expected a description whose `openapi` is 3.0 or 3.1"
            }
            Value::Object(_) | Value::Null => return Ok(Self(root)),
            _ => "`paths` must be a mapping",
        };
        Err(Problem::new(1, problem))
    }

    /// The operations in their order, and what is wrong with each path that cannot be read.
    pub fn operations(&self) -> (Vec<Operation<'_>>, Vec<String>) {
        let (mut operations, mut problems) = (Vec::new(), Vec::new());
        for (path, item) in self.0["paths"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(path, _)| !path.starts_with("x-"))
        {
            match self.resolve(item) {
                Ok(item @ Value::Object(members)) if path.starts_with('/') => {
                    let method_of = |key: &String| METHODS.into_iter().find(|method| method == key);
                    operations.extend(members.iter().filter_map(|(key, spec)| {
                        Some(Operation { method: method_of(key)?, path, item, spec })
                    }));
                }
                Ok(_) => problems
                    .push(format!("{path:.200}: a path must start with `/`, and hold a mapping")),
                Err(problem) => problems.push(format!("{path:.200}: {problem}")),
            }
        }
        (operations, problems)
    }

    /// What a reference points to. Nothing outside the description is read.
    pub fn target(&self, reference: &str) -> Result<&Value, String> {
        let pointer = reference.strip_prefix('#').ok_or_else(|| {
            format!("the reference `{reference:.200}` leads to another document, which is not fetched; bundle the description first")
        })?;
        let found = self.0.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        found.ok_or_else(|| format!("the reference `{reference:.200}` points to nothing"))
    }

    /// The value itself or, if it is a reference, what that comes to.
    pub fn resolve<'a>(&'a self, start: &'a Value) -> Result<&'a Value, String> {
        let mut value = start;
        for _ in 0..MAX_HOPS {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            value = self.target(reference)?;
        }
        Err(format!("the reference {:.200} goes in a circle", start["$ref"].to_string()))
    }

    /// The first server that is given for an operation, with the defaults of its variables.
    pub fn server_of(&self, operation: &Operation) -> Result<Url, String> {
        let server = [operation.spec, operation.item, &self.0]
            .into_iter()
            .find_map(|it| it["servers"].get(0))
            .unwrap_or(&Value::Null);
        let mut url = server["url"].as_str().unwrap_or_default().to_owned();
        for (name, variable) in server["variables"].as_object().into_iter().flatten() {
            let default = variable["default"]
                .as_str()
                .map_or_else(|| variable["default"].to_string(), String::from);
            url = url.replace(&format!("{{{name}}}"), &default);
        }
        match super::parse_base_url(&url) {
            Ok(base) if !url.contains('{') => Ok(base),
            _ => Err("`servers` has no absolute URL for it; give --base-url".into()),
        }
    }
}

impl Operation<'_> {
    pub fn id(&self) -> Option<&str> {
        self.spec["operationId"].as_str()
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.spec["tags"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }
}

impl fmt::Display for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.200}", self.method.to_uppercase(), self.path)?;
        self.id().map_or(Ok(()), |id| write!(f, " ({id:.200})"))
    }
}
