//! One case as people write it, which is looser than its message, and back.

use reins_proto::v1::{Case, Scoring};

use super::foreign;
use crate::document::{self, Data, Entry, Node, Problem};

const CASE_KEYS: [&str; 22] = [
    "input",
    "user",
    "roles",
    "variables",
    "state",
    "history",
    "attachments",
    "expected_handover",
    "expected_sources",
    "id",
    "expected_tool_calls",
    "forbidden_actions",
    "expected_behavior",
    "reference_answer",
    "tags",
    "memories",
    "tool_results",
    "deny_approvals",
    "time",
    "time_zone",
    "recording",
    "scoring",
];
/// Keys of `scoring` that may stand beside the others.
const SCORING_KEYS: [&str; 10] = [
    "rubric",
    "scorers",
    "properties",
    "tool_order",
    "tool_arguments",
    "answer_match",
    "answer_schema",
    "min_f1",
    "judge_model",
    "min_judge_score",
];
/// What other tools call the reference answer, as [`fold`] writes it.
const ANSWER_KEYS: [&str; 8] = [
    "expectedoutput",
    "expectedanswer",
    "expectedresponse",
    "groundtruth",
    "ideal",
    "reference",
    "参考答案",
    "标准答案",
];
/// Keys under which people keep their own records of a case.
const NOTE_KEYS: &str = "note notes comment comments remarks description metadata name title author \
    owner reviewer priority category difficulty source ticket date 备注 说明 作者 负责人 优先级 分类 序号";
/// Keys whose list may be written as one text with separators.
const NAME_LISTS: [&str; 6] =
    ["expected_tool_calls", "forbidden_actions", "tags", "roles", "scorers", "expected_sources"];
/// Keys whose value may be a list or an object.
pub const STRUCTURED: [&str; 15] = [
    "roles",
    "scorers",
    "variables",
    "state",
    "history",
    "attachments",
    "expected_sources",
    "expected_tool_calls",
    "forbidden_actions",
    "tags",
    "tool_results",
    "recording",
    "scoring",
    "properties",
    "answer_schema",
];

pub enum Key {
    Known(&'static str),
    /// It is for people, and has no effect.
    Note,
    /// It is another tool's, and is refused with this remedy unless it is empty.
    Foreign(&'static str),
    Unknown,
}

impl Key {
    pub fn is_known(&self) -> bool {
        matches!(self, Self::Known(_))
    }
}

fn keys() -> impl Iterator<Item = &'static str> {
    CASE_KEYS.into_iter().chain(SCORING_KEYS)
}

fn fold(name: &str) -> String {
    let letters: String = name.chars().filter(|char| char.is_alphanumeric()).collect();
    letters.to_lowercase().replace("behaviour", "behavior")
}

/// What a key or a column means, whatever its letter case and separators.
pub fn key(name: &str) -> Key {
    if name.starts_with('#') {
        return Key::Note;
    }
    let folded = &*fold(name);
    match keys().find(|key| fold(key) == folded) {
        Some(key) => Key::Known(key),
        None if ANSWER_KEYS.contains(&folded) => Key::Known("reference_answer"),
        None if folded == "expectedtools" => Key::Known("expected_tool_calls"),
        None if NOTE_KEYS.split(' ').any(|key| key == folded)
            || foreign::RECORDS.contains(&folded) =>
        {
            Key::Note
        }
        None => foreign::remedy(name, folded).map_or(Key::Unknown, Key::Foreign),
    }
}

pub fn unknown(what: &str, name: &str) -> String {
    document::unknown(what, name, &keys().collect::<Vec<_>>())
}

pub fn read(node: Node) -> Result<Case, Vec<Problem>> {
    let line = node.line;
    let refuse = |line, message| Err(vec![Problem::new(line, message)]);
    let Data::Map(given) = node.data else {
        return refuse(line, "expected a case, such as {\"input\": \"Hello\"}".into());
    };
    let is_empty = |value: &Node| {
        value.data == Data::Null
            || value.data == Data::List(Vec::new())
            || value.as_str() == Some("")
    };
    // Another tool's key says more about the file than the unknown ones beside it.
    for Entry { key: name, line, value } in &given {
        if let Key::Foreign(remedy) = key(name)
            && !is_empty(value)
        {
            return refuse(*line, format!("`{name}` {remedy}"));
        }
    }
    let (mut entries, mut scoring) = (Vec::<Entry>::new(), Vec::<Entry>::new());
    for Entry { key: name, line, value } in given {
        let key = match key(&name) {
            Key::Known(_) if value.data == Data::Null => continue,
            Key::Known(key) => key,
            Key::Note | Key::Foreign(_) => continue,
            Key::Unknown => return refuse(line, unknown("key", &name)),
        };
        if entries.iter().chain(&scoring).any(|entry| entry.key == key) {
            return refuse(line, format!("the key `{key}` appears twice"));
        }
        // Splitting such a text at its commas would make names of the pieces.
        if NAME_LISTS.contains(&key)
            && value.as_str().is_some_and(|text| text.contains(['[', '{', '"']))
        {
            return refuse(
                line,
                format!("{key}: expected names with commas between, or a JSON list"),
            );
        }
        let value = match value.data {
            Data::List(calls) if fold(&name) == "expectedtools" => Node {
                line,
                data: Data::List(calls.into_iter().map(foreign::without_records).collect()),
            },
            _ => value,
        };
        match (key, value) {
            ("scoring", Node { data: Data::Map(nested), .. }) => scoring.extend(nested),
            (_, value) => {
                let value = Node { line: value.line, data: widen(key, value) };
                let target = if SCORING_KEYS.contains(&key) { &mut scoring } else { &mut entries };
                target.push(Entry { key: key.into(), line, value });
            }
        }
    }
    if !scoring.is_empty() {
        entries.push(entry("scoring", Node { line, data: Data::Map(scoring) }));
    }
    let mut case: Case = document::decode(&Node { line, data: Data::Map(entries) })?;
    case.scoring.take_if(|scoring| *scoring == Scoring::default());
    // A first message may consist of its attachments.
    if case.input.is_empty() && !case.attachments.is_empty() {
        case.input.push(String::new());
    }
    let mut needs_text = case
        .input
        .iter()
        .skip(usize::from(!case.attachments.is_empty() || case.recording.is_some()));
    if case.input.is_empty() || needs_text.any(|turn| turn.trim().is_empty()) {
        return refuse(line, "the case has no `input`".into());
    }
    Ok(case)
}

fn entry(key: &str, value: Node) -> Entry {
    Entry { key: key.into(), line: value.line, value }
}

/// Turns a shorthand into the message's own shape. What fits no shorthand is left as it is, for
/// the decoder to complain about.
fn widen(key: &str, node: Node) -> Data {
    let line = node.line;
    match key {
        "properties" if node.as_str().is_some_and(is_only_names) => Data::List(names(node)),
        "input" | "memories" | "properties" => Data::List(list(node)),
        "tags" | "forbidden_actions" | "roles" | "scorers" | "expected_sources" => {
            Data::List(names(node))
        }
        "history" => Data::List(list(node).into_iter().map(message).collect()),
        "attachments" => Data::List(list(node).into_iter().map(attachment).collect()),
        "expected_tool_calls" => {
            let calls = match names(node) {
                // One call, without the list around it.
                pair if is_pair(&pair) && !names_tool(&pair[1]) => {
                    vec![Node { line, data: Data::List(pair) }]
                }
                calls => calls,
            };
            let calls = Data::List(calls.into_iter().map(call).collect());
            Data::Map(vec![entry("calls", Node { line, data: calls })])
        }
        "tool_results" => Data::List(match node.data {
            Data::Map(by_tool) if !names_tool(&node) => {
                by_tool.into_iter().map(result_of).collect()
            }
            _ => list(node).into_iter().map(result).collect(),
        }),
        // These lie between 0 and 1, so a comma in one can only be a decimal mark.
        "min_f1" | "min_judge_score" => match node.as_str() {
            Some(number) => Data::Plain(number.replace(',', ".")),
            None => node.data,
        },
        _ => node.data,
    }
}

fn list(node: Node) -> Vec<Node> {
    match node.data {
        Data::List(items) => items,
        _ => vec![node],
    }
}

/// Whether a text could list built-in properties, and so is no expression.
fn is_only_names(text: &str) -> bool {
    text.chars().all(|char| char.is_alphabetic() || "_ ,;\n，；、".contains(char))
}

/// A list, or one text with separators.
fn names(node: Node) -> Vec<Node> {
    let Some(text) = node.as_str() else { return list(node) };
    let names = text.split([',', ';', '|', '\n', '，', '；', '、']).map(str::trim);
    let names = names.filter(|name| !name.is_empty());
    names.map(|name| Node { line: node.line, data: Data::Text(name.into()) }).collect()
}

fn is_pair(items: &[Node]) -> bool {
    matches!(items, [tool, Node { data: Data::Map(_), .. }] if tool.as_str().is_some())
}

/// Whether a mapping is a call or a result, and not the arguments of one.
fn names_tool(node: &Node) -> bool {
    let has = |key| matches!(&node.data, Data::Map(all) if all.iter().any(|it| it.key == key));
    has("tool") || (has("name") && (has("arguments") || has("args")))
}

/// `name`, `[name, arguments]`, or a mapping.
fn call(node: Node) -> Node {
    let line = node.line;
    let data = match node.data {
        Data::Plain(_) | Data::Text(_) => Data::Map(vec![entry("tool", node)]),
        Data::List(parts) if parts.len() <= 2 => Data::Map(
            ["tool", "arguments"].into_iter().zip(parts).map(|(k, v)| entry(k, v)).collect(),
        ),
        Data::Map(entries) => Data::Map(entries.into_iter().map(synonym).collect()),
        other => other,
    };
    Node { line, data }
}

/// `{user: TEXT}`, `{assistant: TEXT}`, or a mapping with a `role` and a `text` or a `content`.
fn message(node: Node) -> Node {
    let (line, Data::Map(entries)) = (node.line, &node.data) else { return node };
    let widened = entries.iter().cloned().flat_map(|given| match given.key.as_str() {
        "user" | "assistant" => {
            vec![
                entry("role", Node { line, data: Data::Text(given.key) }),
                entry("text", given.value),
            ]
        }
        "content" => vec![entry("text", given.value)],
        _ => vec![given],
    });
    Node { line, data: Data::Map(widened.collect()) }
}

/// A file's path stands as the name of an attachment with no content, until the file is read.
fn attachment(node: Node) -> Node {
    match node.as_str() {
        Some(_) => Node { line: node.line, data: Data::Map(vec![entry("name", node)]) },
        None => node,
    }
}

fn synonym(entry: Entry) -> Entry {
    let key = match entry.key.as_str() {
        "name" => "tool",
        "args" | "input_parameters" | "inputParameters" => "arguments",
        "result" => "output",
        _ => return entry,
    };
    Entry { key: key.into(), ..entry }
}

fn result_of(Entry { key, line, value }: Entry) -> Node {
    let tool = Node { line, data: Data::Text(key) };
    result(Node { line, data: Data::Map(vec![entry("tool", tool), entry("output", value)]) })
}

/// An output that is not text stands for its JSON.
fn result(node: Node) -> Node {
    let Data::Map(entries) = node.data else { return node };
    let entries = entries.into_iter().map(synonym).map(|mut entry| {
        if entry.key == "output" && entry.value.as_str().is_none() {
            entry.value.data = Data::Text(entry.value.to_json());
        }
        entry
    });
    Node { line: node.line, data: Data::Map(entries.collect()) }
}

/// The case as one line of JSON, in the shorthand that [`read`] takes.
pub fn write(case: &Case) -> String {
    let Data::Map(fields) = document::encode(case).data else { return String::new() };
    let mut entries = Vec::new();
    for mut field in fields {
        match (field.key.as_str(), &mut field.value.data) {
            ("scoring", Data::Map(nested)) => {
                entries.append(nested);
                continue;
            }
            ("input", Data::List(turns)) if turns.len() == 1 => field.value = turns.remove(0),
            ("expected_tool_calls", _) => {
                field.value = field.value.take("calls").unwrap_or(Data::List(Vec::new()).into());
            }
            _ => {}
        }
        entries.push(field);
    }
    Node::from(Data::Map(entries)).to_json()
}
