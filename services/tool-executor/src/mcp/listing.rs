//! A server's tools. Each is read by itself, so that a malformed one costs nothing else.

use std::collections::{HashMap, HashSet};

use reins_proto::v1::{self, Effect, ProvidedTool};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::message::{self, Failure};
use super::peer::{Params, Peer};

const MAX_PAGES: usize = 1000;
/// A list is taken to go in a circle after this many pages in a row without a new tool.
const MAX_BARREN_PAGES: usize = 8;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Listing {
    pub tools: Vec<ProvidedTool>,
    pub warnings: Vec<String>,
    /// For each tool, the headers in which the server wants arguments too, and those arguments' paths.
    headers: HashMap<String, Vec<(String, Vec<String>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    #[serde(borrow)]
    tools: Option<Vec<&'a RawValue>>,
    next_cursor: Option<Value>,
}

impl Listing {
    pub async fn fetch(peer: &Peer) -> Result<Self, Failure> {
        let (mut listing, mut cursors, mut cursor) = (Self::default(), HashSet::new(), None);
        let (mut barren, mut bytes) = (0, 0);
        loop {
            let result = match peer
                .request("tools/list", Params { cursor: cursor.clone(), ..Params::default() })
                .await
            {
                // An empty cursor is valid, but some servers mean the end by it.
                Err(Failure::Error(_)) if cursor.is_some_and(|it| it == "") => return Ok(listing),
                result => result?,
            };
            let page: Page = serde_json::from_str(result.get())
                .map_err(|_| Failure::unusable("no list of tools", result.get().as_bytes()))?;
            let known = listing.tools.len();
            page.tools.into_iter().flatten().for_each(|tool| listing.add(tool));
            barren = if listing.tools.len() > known { 0 } else { barren + 1 };
            bytes += result.get().len();

            let Some(next) = page.next_cursor else { return Ok(listing) };
            if !cursors.insert(next.to_string()) || barren > MAX_BARREN_PAGES {
                if next != "" {
                    listing
                        .warnings
                        .push("its list of tools goes in a circle, and may lack some".into());
                }
                return Ok(listing);
            }
            if cursors.len() >= MAX_PAGES || bytes > MAX_BYTES {
                listing.warnings.push("its list of tools was cut at 1,000 pages or 8 MiB".into());
                return Ok(listing);
            }
            cursor = Some(next);
        }
    }

    /// The effect is only what the server claims. The registry decides whether that counts.
    fn add(&mut self, raw: &RawValue) {
        let tool: Value = serde_json::from_str(raw.get()).unwrap_or_default();
        let Some(name) = tool["name"].as_str() else {
            let warning = format!(
                "a tool without a name is left out: {:.200}",
                message::quote(raw.get().as_bytes())
            );
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
            return;
        };
        if self.headers.contains_key(name) {
            return;
        }
        let effect = match &tool["annotations"] {
            hints if hints["readOnlyHint"] == true => Effect::Read,
            hints if hints["idempotentHint"] == true => Effect::IdempotentWrite,
            _ => Effect::Write,
        };
        let schema =
            Some(&tool["inputSchema"]).filter(|it| !it.is_null()).unwrap_or(&tool["input_schema"]);
        let definition = v1::Tool {
            description: tool["description"]
                .as_str()
                .or(tool["title"].as_str())
                .unwrap_or_default()
                .into(),
            parameters: match schema {
                Value::Null => String::new(),
                Value::String(encoded) => encoded.clone(),
                schema => schema.to_string(),
            },
            effect: effect.into(),
            ..Default::default()
        };
        self.headers.insert(name.into(), header_paths(schema));
        self.tools.push(ProvidedTool { name: name.into(), tool: Some(definition) });
    }

    /// The arguments of a call that its tool's schema marks with `x-mcp-header`, by header.
    pub fn mirrored(&self, tool: &str, arguments: &RawValue) -> Vec<(String, String)> {
        let member = |object: &RawValue, name: &String| {
            serde_json::from_str::<HashMap<String, Box<RawValue>>>(object.get()).ok()?.remove(name)
        };
        let value = |(header, path): &(String, Vec<String>)| {
            let found =
                path.iter().try_fold(arguments.to_owned(), |object, name| member(&object, name))?;
            let text = serde_json::from_str(found.get()).unwrap_or_else(|_| found.get().to_owned());
            (!found.get().starts_with(['{', '[', 'n'])).then(|| (header.clone(), text))
        };
        self.headers.get(tool).into_iter().flatten().filter_map(value).collect()
    }
}

fn header_paths(schema: &Value) -> Vec<(String, Vec<String>)> {
    let mut found = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let own = property["x-mcp-header"].as_str().map(|header| (header.to_owned(), Vec::new()));
        for (header, mut path) in own.into_iter().chain(header_paths(property)) {
            path.insert(0, name.clone());
            found.push((header, path));
        }
    }
    found
}
