//! Resource files: documents with a `kind`, a `name`, and the keys of that kind beside them.

use std::fs;
use std::path::{Path, PathBuf};

use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, Value};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::{BodyFormat, Resource, ResourceKind, SetSecretRequest, Tool};
use tonic::Status;
use tonic_types::StatusExt;

use super::decode::Decoder;
use super::{
    Data, Entry, Node, Problem, descriptor_of, encode, fold, mcp_servers, report, unknown,
};
use crate::error::BadInput;
use crate::text_file::read_text;

const MOST_MIB: u64 = 16;
const REFUSED: &str = "nothing was applied";

/// Resources, and where each was written.
#[derive(Debug, Default)]
pub struct Files {
    pub resources: Vec<Resource>,
    /// The keys that an `mcpServers` file held, which its resources now name.
    pub secrets: Vec<SetSecretRequest>,
    /// What became of such a file's other settings.
    pub notes: Vec<String>,
    sources: Vec<(String, Node)>,
}

impl Files {
    /// Reads files, the YAML and JSON files of folders, and standard input for `-`.
    pub fn read(paths: &[PathBuf]) -> Result<Self, BadInput> {
        let mut texts = Vec::new();
        for path in paths.iter().map(|path| expand(path)).collect::<Result<Vec<_>, _>>()?.concat() {
            let name = if path == Path::new("-") { Path::new("<stdin>") } else { &path };
            texts.push((name.display().to_string(), read_text(&path, MOST_MIB)?));
        }
        Self::parse(texts.iter().map(|(name, text)| (name.as_str(), text.as_str())))
    }

    /// Reads texts, each with its name.
    pub fn parse<'a>(
        texts: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, BadInput> {
        let (mut files, mut problems) = (Self::default(), Vec::new());
        for (name, text) in texts {
            let found = files.add(name, text);
            problems.extend(found.iter().map(|problem| problem.at(name)));
        }
        if !problems.is_empty() {
            return Err(report(REFUSED, &problems));
        }
        if files.resources.is_empty() {
            return Err(BadInput("found no resource; each needs a `kind` and a `name`".into()));
        }
        Ok(files)
    }

    fn add(&mut self, name: &str, text: &str) -> Vec<Problem> {
        let documents = match Node::parse(&mcp_servers::without_comments(text)) {
            Ok(documents) => documents,
            Err(problem) => return vec![problem],
        };
        let (mut nodes, mut problems) = (Vec::new(), Vec::new());
        for mut document in documents {
            if let Some(converted) = mcp_servers::convert(&mut document) {
                nodes.extend(converted.resources);
                problems.extend(converted.problems);
                self.secrets.extend(converted.secrets);
                self.notes.extend(converted.notes);
                continue;
            }
            match document.data {
                Data::Null => {}
                Data::List(items) => nodes.extend(items),
                _ => nodes.push(document),
            }
        }
        for node in nodes {
            match decode(&node) {
                Ok(resource) => {
                    self.resources.push(resource);
                    self.sources.push((name.to_owned(), node));
                }
                Err(found) => problems.extend(found),
            }
        }
        problems
    }

    /// The server's refusal of these resources, with each wrong field at its file and line.
    pub fn explain(&self, status: Status) -> anyhow::Error {
        let Some(bad) = status.get_details_bad_request() else { return status.into() };
        let locate = |field: &str, problem: &str| {
            let (index, path) = field.strip_prefix("resources[")?.split_once(']')?;
            let (index, path): (usize, _) = (index.parse().ok()?, path.trim_start_matches('.'));
            let ((file, node), resource) = (self.sources.get(index)?, &self.resources[index]);
            let subject = format!("{} {}", resource.kind(), resource.name);
            let parts: Vec<_> =
                [&subject, path, problem].into_iter().filter(|p| !p.is_empty()).collect();
            Some(Problem::new(node.line_of(path), parts.join(": ")).at(file))
        };
        let mut problems: Vec<_> = (bad.field_violations.iter())
            .map(|wrong| {
                locate(&wrong.field, &wrong.description)
                    .unwrap_or_else(|| format!("{}: {}", wrong.field, wrong.description))
            })
            .collect();
        // A status has room for only some of the violations, and its message counts the rest.
        let rest = status.message().rsplit("; ").next();
        problems
            .extend(rest.filter(|r| r.starts_with("and ") && r.ends_with(" more")).map(Into::into));
        report(REFUSED, &problems).into()
    }
}

fn expand(path: &Path) -> Result<Vec<PathBuf>, BadInput> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let listing = fs::read_dir(path).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listing.map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))?;
    files.retain(|file| {
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        !hidden && ["yaml", "yml", "json"].iter().any(|known| extension == *known)
    });
    files.sort();
    Ok(files)
}

/// Each kind's field in `Resource`, and its message.
pub(super) fn kinds() -> Vec<(FieldDescriptor, MessageDescriptor)> {
    let resource = descriptor_of::<Resource>();
    let specs = resource.fields().filter(|field| field.containing_oneof().is_some());
    specs.filter_map(|field| Some((field.clone(), field.kind().as_message()?.clone()))).collect()
}

/// Every kind that this version knows.
pub fn all_kinds() -> impl Iterator<Item = ResourceKind> {
    (1..).map_while(|number| ResourceKind::try_from(number).ok())
}

/// A kind as it is typed on a command line: in any case, singular or plural.
pub fn parse_kind(text: &str) -> Result<ResourceKind, String> {
    let typed = fold(text);
    let singular = [&typed, typed.trim_end_matches('s'), &typed.replace("ies", "y")];
    all_kinds().find(|kind| singular.contains(&fold(&kind.to_string()).as_str())).ok_or_else(|| {
        unknown("kind", text, &all_kinds().map(|kind| kind.to_string()).collect::<Vec<_>>())
    })
}

fn decode(node: &Node) -> Result<Resource, Vec<Problem>> {
    let Data::Map(entries) = &node.data else {
        let message =
            format!("expected a mapping with `kind` and `name`, found {}", node.describe());
        return Err(vec![Problem::new(node.line, message)]);
    };
    let text = |key| entries.iter().find(|entry| entry.key == key)?.value.as_str();
    let kinds = kinds();
    let Some((field, spec)) =
        kinds.iter().find(|(_, spec)| text("kind").map(fold) == Some(fold(spec.name())))
    else {
        let names: Vec<_> = kinds.iter().map(|(_, spec)| spec.name()).collect();
        let message = match text("kind") {
            Some(kind) => unknown("kind", kind, &names),
            None => format!("`kind` is missing; expected one of: {}", names.join(", ")),
        };
        return Err(vec![Problem::new(node.line_of("kind"), message)]);
    };

    let mut decoder = Decoder::default();
    let mut resource = DynamicMessage::new(descriptor_of::<Resource>());
    resource.set_field(field, Value::Message(decoder.message(spec, node, "", &["kind", "name"])));
    match text("name") {
        Some(name) => resource.set_field_by_name("name", Value::String(name.into())),
        None => decoder.complain(
            node.line_of("name"),
            "",
            format!("this {} needs a `name`", spec.name()),
        ),
    }
    let mut resource: Resource = decoder.finish(&resource)?;
    // Protobuf cannot tell an empty list from none, which would put every argument into the body.
    let listed = node.clone().take("http").and_then(|mut http| http.take("body_arguments"));
    if let Some(Spec::Tool(Tool { http: Some(http), .. })) = &mut resource.spec
        && listed.is_some_and(|list| list.data == Data::List(Vec::new()))
        && http.body.is_empty()
    {
        http.set_body_format(BodyFormat::None);
    }
    Ok(resource)
}

/// A resource as a document that `apply` takes back.
pub fn to_yaml(resource: &Resource) -> String {
    let mut entries = vec![
        Entry::new("kind", Data::Text(resource.kind().to_string())),
        Entry::new("name", Data::Text(resource.name.clone())),
    ];
    let message = encode::reflect(resource);
    let spec = message.fields().find(|(field, _)| field.containing_oneof().is_some());
    entries
        .extend(spec.and_then(|(_, spec)| spec.as_message()).into_iter().flat_map(encode::entries));
    Node::from(Data::Map(entries)).to_yaml()
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
