//! Reads YAML or JSON text as a tree, within limits on its depth and size.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Data, Entry, Node, Problem};

pub(super) const DEEPEST: usize = 64;
/// Bytes that anchors and aliases may add to a file, which keeps a few lines from filling memory.
const MOST_ALIASED: usize = 64 << 20;

impl Node {
    /// The documents of a YAML or JSON text, with aliases and `<<` merges resolved.
    pub fn parse(text: &str) -> Result<Vec<Self>, Problem> {
        let text = join_surrogates(text);
        let parser = Parser::new_from_str(&text);
        let mut builder =
            Builder { text: &text, parser, anchors: HashMap::new(), size: 0, aliased: 0 };
        let mut documents = Vec::new();
        loop {
            match builder.next()? {
                (Event::StreamEnd, _) => return Ok(documents),
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (event, line) => documents.push(builder.node(event, line, 0)?),
            }
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchored node, with its size.
    anchors: HashMap<usize, (Node, usize)>,
    /// Roughly the bytes of all nodes so far.
    size: usize,
    aliased: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Problem> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                let line = error.marker().line();
                let hint = pasting_hint(self.text, line).unwrap_or_default();
                Err(Problem::new(line, format!("invalid YAML: {}{hint}", error.info())))
            }
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, Problem> {
        let too_deep = || Problem::new(line, format!("nested more than {DEEPEST} levels deep"));
        let too_large = || Problem::new(line, "aliases expand to more than 64 MiB");
        if depth > DEEPEST {
            return Err(too_deep());
        }
        let before = self.size;
        self.size += size_of::<Entry>();
        let (data, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.size += text.len();
                let quoted = style != ScalarStyle::Plain;
                let data = match (tag, &*text) {
                    (Some(tag), _) if !tag.is_yaml_core_schema() => {
                        let message = "tags are not supported; quote a value that starts with `!`";
                        return Err(Problem::new(line, message));
                    }
                    (Some(tag), _) if tag.suffix == "str" => Data::Text(text.into()),
                    _ if quoted => Data::Text(text.into()),
                    (_, "" | "~" | "null" | "Null" | "NULL") => Data::Null,
                    _ => Data::Plain(text.into()),
                };
                (data, anchor)
            }
            Event::SequenceStart(anchor, _) => (Data::List(self.items(depth)?), anchor),
            Event::MappingStart(anchor, _) => (Data::Map(entries(self.items(depth)?)?), anchor),
            Event::Alias(anchor) => {
                let circular = || Problem::new(line, "an alias is inside its own anchor");
                let (node, size) = self.anchors.get(&anchor).ok_or_else(circular)?;
                self.size += size;
                self.aliased += size;
                if self.aliased > MOST_ALIASED {
                    return Err(too_large());
                }
                if depth + node.depth() > DEEPEST {
                    return Err(too_deep());
                }
                (node.data.clone(), 0)
            }
            _ => return Err(Problem::new(line, "invalid YAML: a value is missing")),
        };
        let node = Node { line, data };
        if anchor != 0 {
            // Nested anchors each keep a copy of what is innermost.
            self.aliased += self.size - before;
            if self.aliased > MOST_ALIASED {
                return Err(too_large());
            }
            self.anchors.insert(anchor, (node.clone(), self.size - before));
        }
        Ok(node)
    }

    /// The nodes up to the end of the open collection.
    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(items),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }
}

/// Names what a web page or an input method left at a syntax error, or just above it.
fn pasting_hint(text: &str, line: usize) -> Option<String> {
    const TRAPS: [(&str, &str); 4] = [
        ("```", "a Markdown fence; remove it"),
        ("\u{a0}", "a no-break space; use a plain one"),
        ("\u{3000}", "a full-width space; use a plain one"),
        ("：", "a full-width colon; after a key, use `: `"),
    ];
    // The parser takes this one for text, and stumbles only further on.
    if text.starts_with("//") {
        return Some(" (line 1 has a `//` comment; use `#`)".into());
    }
    (1..=line).zip(text.lines()).skip(line.saturating_sub(2)).find_map(|(number, text)| {
        let (_, trap) = TRAPS.iter().find(|(pattern, _)| text.contains(pattern))?;
        Some(format!(" (line {number} has {trap})"))
    })
}

/// The entries of a mapping, from its keys and values in turn.
fn entries(nodes: Vec<Node>) -> Result<Vec<Entry>, Problem> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut nodes = nodes.into_iter();
    while let Some((Node { line, data: key }, value)) = nodes.next().zip(nodes.next()) {
        match (key, value) {
            (Data::Plain(key), Node { data: Data::List(all), .. }) if key == "<<" => {
                merged.extend(all)
            }
            (Data::Plain(key), value) if key == "<<" => merged.push(value),
            (Data::Plain(key) | Data::Text(key), value) => {
                if !seen.insert(key.clone()) {
                    let hint = if key == "kind" { "; is a `---` missing above?" } else { "" };
                    let key = crate::output::line(&key, 60);
                    return Err(Problem::new(line, format!("the key `{key}` appears twice{hint}")));
                }
                entries.push(Entry { key, line, value });
            }
            _ => {
                let message = "a key must be text; quote a value that starts with `{` or `[`";
                return Err(Problem::new(line, message));
            }
        }
    }
    for source in merged {
        let Data::Map(defaults) = source.data else {
            return Err(Problem::new(source.line, "`<<` merges only mappings"));
        };
        entries.extend(defaults.into_iter().filter(|entry| seen.insert(entry.key.clone())));
    }
    Ok(entries)
}

/// JSON writers escape an emoji as two UTF-16 units, which is the one thing in JSON that the YAML
/// parser refuses.
fn join_surrogates(text: &str) -> String {
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return text.to_owned();
    }
    let (mut joined, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find('\\') {
        let pair = rest.get(at..at + 12).filter(|pair| pair.starts_with("\\u"));
        let character = pair.and_then(|pair| serde_json::from_str(&format!("\"{pair}\"")).ok());
        joined += &rest[..at];
        match character {
            Some(character) => joined.push(character),
            None => joined += &rest[at..at + 2],
        }
        rest = &rest[at + if character.is_some() { 12 } else { 2 }..];
    }
    joined + rest
}
