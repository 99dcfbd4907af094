//! Reads a note back from its text.

use reins_proto::v1::Memory;
use serde_json::Value;

use super::{Item, Note, Section};

impl Note {
    /// What cannot be read, such as the end of a result that was cut, is left out.
    pub fn parse(text: &str) -> Self {
        let (mut note, mut lines) = (Self::default(), text.split('\n'));
        let mut preamble = Vec::new();
        while let Some(line) = lines.next() {
            let tag =
                line.strip_prefix('<').and_then(|it| it.strip_suffix('>')).unwrap_or_default();
            let section = Section::ALL.into_iter().find(|section| section.tag() == tag);
            if section.is_none() && tag != "state" {
                preamble.push(line);
                continue;
            }
            let closing = format!("</{tag}>");
            // The first line is the heading.
            let mut body = lines.by_ref().skip(1).take_while(|line| *line != closing);
            match section {
                None => {
                    note.state = serde_json::from_str(&String::from_iter(body)).unwrap_or_default()
                }
                Some(Section::Memories) => note.items.extend(memories(body)),
                Some(Section::Episodes) => note.items.extend(body.filter_map(episode)),
                Some(Section::Documents) => {
                    while let Some(opening) = body.next() {
                        note.items.extend(passage(opening, &mut body));
                    }
                }
            }
        }
        Self { preamble: preamble.join("\n"), ..note }
    }
}

fn memories<'a>(lines: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Item> {
    let mut time = "";
    lines.filter_map(move |line| {
        let Some(text) = line.strip_prefix("- ") else {
            time = line;
            return memory_as_json(line);
        };
        let (id, text) = split_id(text).map_or((None, text), |(id, text)| (Some(id), text));
        Some(Item { section: Section::Memories, id, time: time.into(), text: text.into() })
    })
}

fn split_id(line: &str) -> Option<(String, &str)> {
    let rest = line.strip_prefix("(id ")?;
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<String>();
    let id = values.next()?.ok()?;
    Some((id, rest[values.byte_offset()..].strip_prefix(") ")?))
}

/// A memory in a conversation that Reins 0.1.0 stored.
fn memory_as_json(line: &str) -> Option<Item> {
    let fields: Value = serde_json::from_str(line).ok()?;
    let field = |name: &str| fields[name].as_str().unwrap_or_default().to_owned();
    let memory = Memory {
        id: field("id"),
        text: field("text"),
        speaker: field("speaker"),
        untrusted: fields["untrusted"] == true,
        ..Default::default()
    };
    Some(Item { time: field("date"), ..Item::memory(&memory, true) })
}

fn episode(line: &str) -> Option<Item> {
    let fields: Value = serde_json::from_str(line).ok()?;
    Some(Item::with_id(Section::Episodes, fields["id"].as_str()?, line.into()))
}

fn passage<'a>(opening: &'a str, lines: &mut impl Iterator<Item = &'a str>) -> Option<Item> {
    let (id, _) = opening.strip_prefix("<passage id=\"")?.split_once('"')?;
    let mut text = opening.to_owned();
    loop {
        let line = lines.next()?;
        text.extend(["\n", line]);
        if line == "</passage>" {
            return Some(Item::with_id(Section::Documents, id, text));
        }
    }
}
