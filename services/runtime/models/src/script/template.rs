//! Text with `{{placeholders}}`. What a placeholder brings in is never read as a template again.

use std::borrow::Cow;

use jiff::ToSpan;
use regex::Captures;
use serde_json::Value;

use super::turn::Turn;
use crate::fault::Fault;

const MAX_BYTES: usize = 1 << 20;
const NAMES: &str = "input, note, instructions, history, tools, step, result, result.PATH, results, \
                     today, monday, a date with days such as today+3, or a group of `input` such as 1";

#[derive(Debug, Default)]
pub(super) struct Template {
    pieces: Vec<Piece>,
    /// Whether placeholders stand inside JSON strings, and so must be escaped.
    in_json: bool,
}

#[derive(Debug)]
enum Piece {
    Literal(String),
    Input,
    Note,
    Instructions,
    History,
    Tools,
    Step,
    Results,
    Result,
    /// The value at a JSON pointer into the last result.
    Field(String),
    Group(usize),
    Today(i16),
    Monday(i16),
}

impl Template {
    /// `groups` is the number of groups in the rule's `input`, the whole match included.
    pub fn text(text: &str, groups: usize) -> Result<Template, String> {
        let mut pieces = Vec::new();
        let mut parts = text.split("{{");
        pieces.extend(parts.next().map(|head| Piece::Literal(head.into())));
        for part in parts {
            match part.split_once("}}").filter(|(name, _)| is_name(name.trim())) {
                Some((name, rest)) => {
                    let piece = placeholder(name.trim(), groups).ok_or_else(|| {
                        format!("has the unknown placeholder {{{{{name}}}}}; use {NAMES}")
                    })?;
                    pieces.extend([piece, Piece::Literal(rest.into())]);
                }
                None => pieces.push(Piece::Literal(["{{", part].concat())),
            }
        }
        Ok(Template { pieces, in_json: false })
    }

    pub fn json(json: &str, groups: usize) -> Result<Template, String> {
        if !json.is_empty() && crate::json::object(json).is_none() {
            return Err("must be a mapping; use `raw_arguments` for anything else".into());
        }
        Ok(Template { in_json: true, ..Template::text(json, groups)? })
    }

    pub fn render(&self, turn: &Turn<'_>, groups: Option<&Captures<'_>>) -> Result<String, Fault> {
        let mut text = String::new();
        for piece in &self.pieces {
            let value = piece.value(turn, groups);
            if self.in_json && !matches!(piece, Piece::Literal(_)) {
                let quoted = serde_json::to_string(&value)?;
                text.push_str(&quoted[1..quoted.len() - 1]);
            } else {
                text.push_str(&value);
            }
            if text.len() > MAX_BYTES {
                return Err(Fault::oversized("1 MiB of text and arguments"));
            }
        }
        Ok(text)
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_.+-".contains(c))
}

fn placeholder(name: &str, groups: usize) -> Option<Piece> {
    let days = |text: &str| if text.is_empty() { Some(0) } else { text.parse().ok() };
    Some(match name {
        "input" => Piece::Input,
        "note" => Piece::Note,
        "instructions" => Piece::Instructions,
        "history" => Piece::History,
        "tools" => Piece::Tools,
        "step" => Piece::Step,
        "results" => Piece::Results,
        "result" => Piece::Result,
        _ if name.starts_with("result.") => Piece::Field(name["result".len()..].replace('.', "/")),
        _ if let Some(offset) = name.strip_prefix("today") => Piece::Today(days(offset)?),
        _ if let Some(offset) = name.strip_prefix("monday") => Piece::Monday(days(offset)?),
        _ => Piece::Group(name.parse().ok().filter(|group| *group < groups)?),
    })
}

impl Piece {
    fn value<'a>(&'a self, turn: &Turn<'a>, groups: Option<&Captures<'a>>) -> Cow<'a, str> {
        match self {
            Piece::Literal(text) => text.into(),
            Piece::Input => turn.input.into(),
            Piece::Note => turn.note.into(),
            Piece::Instructions => turn.prompt.instructions.into(),
            Piece::History => turn.history().into(),
            Piece::Tools => {
                let names: Vec<_> = turn.prompt.tools.iter().map(|tool| &*tool.name).collect();
                names.join(", ").into()
            }
            Piece::Step => (turn.step() + 1).to_string().into(),
            Piece::Results => turn.results().collect::<Vec<_>>().join("\n").into(),
            Piece::Result => turn.result().unwrap_or_default().into(),
            Piece::Field(pointer) => field(turn, pointer).unwrap_or_default().into(),
            Piece::Group(group) => {
                groups.and_then(|groups| groups.get(*group)).map_or("", |m| m.as_str()).into()
            }
            Piece::Today(days) => turn.today().saturating_add(days.days()).to_string().into(),
            Piece::Monday(days) => {
                let today = turn.today();
                let days = i32::from(*days) - i32::from(today.weekday().to_monday_zero_offset());
                today.saturating_add(days.days()).to_string().into()
            }
        }
    }
}

fn field(turn: &Turn<'_>, pointer: &str) -> Option<String> {
    let result: Value = serde_json::from_str(turn.result()?).ok()?;
    Some(match result.pointer(pointer)? {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    })
}
