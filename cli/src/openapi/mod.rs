//! Makes Tool resources of the operations of an OpenAPI 3.0 or 3.1 description.

mod arguments;
mod description;
mod names;
mod schema;
mod security;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use reins_proto::v1::resource::Spec;
use reins_proto::v1::{Effect, HttpResponse, HttpTool, Resource, Tool};
use serde_json::Value;
use url::Url;

use self::arguments::Arguments;
pub use self::description::{Description, Operation};
use self::names::Names;

/// Some model APIs refuse a longer description.
const MAX_DESCRIPTION_CHARS: usize = 1024;
const MAX_RESPONSE_HEADERS: usize = 8;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Where the API is, in place of the description's `servers`
    #[arg(long, value_name = "URL", value_parser = parse_base_url)]
    pub base_url: Option<Url>,
    /// Only the operation with this id or tool name. Repeat for more
    #[arg(long = "operation", value_name = "NAME", value_delimiter = ',')]
    pub operations: Vec<String>,
    /// Only the operations with this tag. Repeat for more
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// What each tool's name starts with, such as `shop_`
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    pub prefix: String,
    /// Send this secret as a bearer token, in place of the description's security schemes
    #[arg(long, value_name = "NAME")]
    pub secret: Option<String>,
}

#[derive(Default)]
pub struct Imported {
    pub tools: Vec<Resource>,
    /// Each operation that was left out, with the reason.
    pub skipped: Vec<String>,
    /// The secrets that the tools name, each with the hosts that it must be bound to.
    pub secrets: BTreeMap<String, BTreeSet<String>>,
}

fn parse_base_url(text: &str) -> Result<Url, String> {
    let is_base = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && url.query().is_none()
            && url.fragment().is_none()
    };
    Url::parse(text)
        .ok()
        .filter(is_base)
        .ok_or_else(|| "expected a URL such as https://api.example.com/v1".into())
}

/// The error names a choice that matches no operation.
pub fn import(description: &Description, options: &Options) -> Result<Imported, String> {
    let (operations, mut skipped) = description.operations();
    let mut names = Names::default();
    // An operation has the same name whichever others are chosen.
    let named = Vec::from_iter(
        operations.iter().map(|operation| (names.of_tool(&options.prefix, operation), operation)),
    );
    let has_name = |(name, operation): &(String, &Operation), wanted: &str| {
        name == wanted || operation.id() == Some(wanted)
    };
    let has_tag = |operation: &Operation, wanted: &str| {
        operation.tags().any(|tag| tag.to_lowercase() == wanted.to_lowercase())
    };
    if let Some(wanted) =
        options.operations.iter().find(|wanted| !named.iter().any(|it| has_name(it, wanted)))
    {
        return Err(crate::document::unknown(
            "operation",
            wanted,
            &Vec::from_iter(named.iter().map(|it| &it.0)),
        ));
    }
    if let Some(wanted) =
        options.tags.iter().find(|wanted| !operations.iter().any(|it| has_tag(it, wanted)))
    {
        let tags = BTreeSet::from_iter(operations.iter().flat_map(Operation::tags));
        return Err(crate::document::unknown("tag", wanted, &Vec::from_iter(tags)));
    }
    let wants_all = options.operations.is_empty() && options.tags.is_empty();
    skipped.retain(|_| wants_all);
    let mut imported = Imported { skipped, ..Imported::default() };
    for candidate @ (name, operation) in &named {
        let is_chosen = options.operations.iter().any(|it| has_name(candidate, it))
            || options.tags.iter().any(|it| has_tag(operation, it));
        if (wants_all || is_chosen)
            && let Err(reason) =
                tool(description, operation, options).and_then(|tool| imported.add(name, tool))
        {
            imported.skipped.push(format!("{operation}: {reason}"));
        }
    }
    Ok(imported)
}

impl Imported {
    /// Adds a tool, if the registry would take it.
    fn add(&mut self, name: &str, tool: Tool) -> Result<(), String> {
        let resource =
            Resource { name: name.into(), spec: Some(Spec::Tool(tool)), ..Resource::default() };
        let report = reins_tool_registry::check(&resource);
        if let Some(wrong) = report.refusals().next() {
            return Err(format!("{}: {}", wrong.field, wrong.message));
        }
        for (secret, host) in report.secrets() {
            self.secrets
                .entry(secret.into())
                .or_default()
                .insert(host.trim_start_matches("http://").into());
        }
        self.tools.push(resource);
        Ok(())
    }
}

fn tool(
    description: &Description,
    operation: &Operation,
    options: &Options,
) -> Result<Tool, String> {
    if operation.method == "trace" {
        return Err("TRACE is not supported".into());
    }
    let base = options.base_url.clone().map_or_else(|| description.server_of(operation), Ok)?;
    let mut http = HttpTool { method: operation.method.to_uppercase(), ..HttpTool::default() };
    let query = match &options.secret {
        Some(secret) => {
            http.secret.clone_from(secret);
            Vec::new()
        }
        None => security::apply(description, operation, &base, &mut http)?,
    };
    let mut arguments = Arguments::new(description, http);
    arguments.add_body(operation)?;
    let path = arguments.add_parameters(operation, &query)?;
    let (parameters, mut http) = arguments.finish()?;
    let query = Vec::from_iter(query.iter().map(|(name, value)| {
        format!(
            "{}={value}",
            String::from_iter(url::form_urlencoded::byte_serialize(name.as_bytes()))
        )
    }));
    let mark = if query.is_empty() {
        ""
    } else if path.contains('?') {
        "&"
    } else {
        "?"
    };
    http.url = format!("{}{path}{mark}{}", base.as_str().trim_end_matches('/'), query.join("&"));
    read_responses(description, operation, &mut http);
    let effect =
        if ["get", "head"].contains(&operation.method) { Effect::Read } else { Effect::Write };
    Ok(Tool {
        description: describe(operation),
        parameters: parameters.to_string(),
        effect: effect.into(),
        http: Some(http),
        ..Tool::default()
    })
}

/// Asks for JSON where there is a choice, and passes on the headers that are part of the answer.
fn read_responses(description: &Description, operation: &Operation, http: &mut HttpTool) {
    let responses = operation.spec["responses"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(status, _)| status.starts_with('2'));
    let responses =
        Vec::from_iter(responses.filter_map(|(_, response)| description.resolve(response).ok()));
    let keys = |field| {
        BTreeSet::from_iter(
            responses.iter().filter_map(|it| it[field].as_object()).flat_map(|it| it.keys()),
        )
    };
    let types = keys("content");
    if types.len() > 1 && types.iter().any(|it| *it == "application/json") {
        http.headers.entry("Accept".into()).or_insert("application/json".into());
    }
    let is_useful = |name: &&String| {
        let name = name.to_ascii_lowercase();
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        is_plain
            && name != "link"
            && !["cookie", "token", "authorization", "content-", "limit"]
                .iter()
                .any(|word| name.contains(word))
    };
    let headers = Vec::from_iter(
        keys("headers").into_iter().filter(is_useful).take(MAX_RESPONSE_HEADERS).cloned(),
    );
    http.response = (!headers.is_empty()).then(|| HttpResponse { headers, keep: Vec::new() });
}

fn describe(operation: &Operation) -> String {
    let text = |key| {
        [operation.spec, operation.item]
            .into_iter()
            .find_map(|it: &Value| it[key].as_str())
            .unwrap_or_default()
            .trim()
    };
    let (summary, details) = (text("summary"), text("description"));
    let whole = match (summary, details) {
        ("", "") => format!("Calls {} {}", operation.method.to_uppercase(), operation.path),
        _ if details.starts_with(summary) => details.to_owned(),
        _ => format!("{summary}\n\n{details}"),
    };
    let warning = if operation.spec["deprecated"] == true { "Deprecated. " } else { "" };
    shorten(&format!("{warning}{whole}"), MAX_DESCRIPTION_CHARS)
}

/// Cuts a text at the end of a paragraph or a sentence, if one ends in the second half of what fits.
fn shorten(text: &str, chars: usize) -> String {
    let text = text.trim();
    let Some((end, _)) = text.char_indices().nth(chars) else { return text.to_owned() };
    let at = |mark: &str| Some(text[..end].rfind(mark)? + mark.len()).filter(|at| *at > end / 2);
    text[..["\n\n", ". ", "。", " "].into_iter().find_map(at).unwrap_or(end)].trim_end().to_owned()
}
