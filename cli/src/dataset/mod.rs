//! Reading cases from JSON Lines, JSON, YAML and CSV, as people save them.
//!
//! Each format gives a tree for each case, and [`case`] reads all trees the same way.

pub mod case;
mod foreign;
mod json;
mod sheet;
#[cfg(test)]
mod tests;

use std::path::Path;

use encoding_rs::Encoding;
use reins_proto::v1::{Attachment, Case};

use crate::document::{self, Data, Node, Problem};
use crate::error::BadInput;
use crate::output::{self, Style};
use crate::text_file;

const MOST_MIB: u64 = 128;
const EXTENSIONS: [&str; 8] = ["jsonl", "ndjson", "json", "yaml", "yml", "csv", "tsv", "txt"];

#[derive(clap::Args)]
pub struct ReadOptions {
    /// The file's encoding, such as big5 or windows-1252 [default: UTF-8, UTF-16 or GBK]
    #[arg(long, value_name = "NAME", value_parser = text_file::encoding_named)]
    encoding: Option<&'static Encoding>,
}

/// The cases of a file, each with the line on which it starts.
#[derive(Debug, Default)]
pub struct CaseFile {
    pub name: String,
    pub cases: Vec<(usize, Case)>,
}

/// Whether an argument is meant as a file, and not as the name of a stored dataset.
pub fn is_path(argument: &str) -> bool {
    let path = Path::new(argument);
    let exists = path.exists() && !path.is_dir();
    argument == "-" || exists || EXTENSIONS.contains(&&*extension(path))
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The text of the file `name`, and whether it was taken for GBK without being told.
pub fn decode(
    name: &str,
    bytes: &[u8],
    named: Option<&'static Encoding>,
) -> Result<(String, bool), BadInput> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(BadInput(format!("{name} is a workbook; save its sheet as CSV")));
    }
    match (text_file::decode(name, bytes, named.unwrap_or(encoding_rs::UTF_8)), named) {
        (Err(_), None) if text_file::is_gbk(bytes) => {
            Ok((text_file::decode(name, bytes, encoding_rs::GBK)?, true))
        }
        (Err(error), None) => Err(BadInput(format!("{error}, or name its --encoding"))),
        (text, _) => Ok((text?, false)),
    }
}

pub fn read(path: &Path, options: &ReadOptions) -> Result<CaseFile, BadInput> {
    let name = path.display().to_string();
    let (text, guessed) = decode(&name, &text_file::read_bytes(path, MOST_MIB)?, options.encoding)?;
    if guessed {
        output::note(Style::Faint, &format!("{name} is not UTF-8, so it is read as GBK"));
    }
    let file = parse(&text, &extension(path))
        .and_then(|file| attach(file, path))
        .map_err(|problems| document::report_in(&name, "the dataset cannot be read", &problems))?;
    Ok(CaseFile { name, ..file })
}

/// Reads the files that cases attach. Their paths are relative to the dataset's own.
fn attach(mut file: CaseFile, dataset: &Path) -> Result<CaseFile, Vec<Problem>> {
    let (folder, mut problems) = (dataset.parent().unwrap_or(dataset), Vec::new());
    for (line, case) in &mut file.cases {
        let is_path = |it: &&mut Attachment| it.id.len() + it.data.len() + it.text.len() == 0;
        for attachment in case.attachments.iter_mut().filter(is_path) {
            match crate::attachment::read(&folder.join(&attachment.name)) {
                Ok(read) => *attachment = read,
                Err(error) => problems.push(Problem::new(*line, format!("attachments: {error}"))),
            }
        }
    }
    if problems.is_empty() { Ok(file) } else { Err(problems) }
}

/// Reads text in the format that the extension names, or else in the one that it looks like.
pub fn parse(text: &str, extension: &str) -> Result<CaseFile, Vec<Problem>> {
    let mut file = CaseFile::default();
    let start = text.trim_start();
    let nodes = match extension {
        "yaml" | "yml" => Node::parse(text).map_err(|problem| vec![problem])?,
        "csv" | "tsv" => sheet::parse(text)?,
        _ if start.starts_with(['{', '[']) || extension.contains("json") => json::parse(text)?,
        _ if start.starts_with(['-', '#']) || start.starts_with("cases:") => {
            return parse(text, "yaml");
        }
        _ => sheet::parse(text)?,
    };
    let mut problems = Vec::new();
    for node in nodes.into_iter().flat_map(cases_of) {
        let line = node.line;
        match case::read(node) {
            Ok(case) => file.cases.push((line, case)),
            Err(found) => problems.extend(found),
        }
    }
    let mut lines = std::collections::HashMap::new();
    for (line, case) in file.cases.iter().filter(|(_, case)| !case.id.is_empty()) {
        if let Some(first) = lines.insert(&case.id, line) {
            let id = output::line(&case.id, 60);
            problems.push(Problem::new(*line, format!("line {first} has the id `{id}` too")));
        }
    }
    if file.cases.is_empty() && problems.is_empty() {
        problems.push(Problem::new(1, "there are no cases"));
    }
    if problems.is_empty() { Ok(file) } else { Err(problems) }
}

/// A document is one case, a list of them, or such a list under `cases`.
fn cases_of(document: Node) -> Vec<Node> {
    match document.data {
        Data::Null => Vec::new(),
        Data::List(items) => items,
        Data::Map(mut entries) if entries.len() == 1 && entries[0].key == "cases" => {
            cases_of(entries.remove(0).value)
        }
        _ => vec![document],
    }
}

/// Parses a part of a file that starts on `line`.
fn parse_part(text: &str, line: usize) -> Result<Node, Problem> {
    fn shift(node: &mut Node, by: usize) {
        node.line += by;
        match &mut node.data {
            Data::List(items) => items.iter_mut().for_each(|item| shift(item, by)),
            Data::Map(entries) => entries.iter_mut().for_each(|entry| {
                entry.line += by;
                shift(&mut entry.value, by);
            }),
            _ => {}
        }
    }
    let last = line + text.trim_end().matches('\n').count();
    let mut documents = Node::parse(text)
        .map_err(|problem| Problem::new(last.min(problem.line + line - 1), problem.message))?;
    let mut node = documents.pop().unwrap_or_else(|| Data::Null.into());
    shift(&mut node, line - 1);
    Ok(node)
}
