//! YAML or JSON as a tree that remembers lines, and how each scalar was written.

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub line: usize,
    pub data: Data,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Data {
    Null,
    /// Unquoted. The field decides what it is, so that `model: 1.10` keeps its zero.
    Plain(String),
    /// Certainly a string.
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Node,
}

impl From<Data> for Node {
    fn from(data: Data) -> Self {
        Self { line: 0, data }
    }
}

impl Entry {
    pub fn new(key: impl Into<String>, value: impl Into<Node>) -> Self {
        Self { key: key.into(), line: 0, value: value.into() }
    }
}

impl Node {
    pub fn as_str(&self) -> Option<&str> {
        match &self.data {
            Data::Plain(text) | Data::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Removes a key of a mapping, and returns its value.
    pub fn take(&mut self, key: &str) -> Option<Self> {
        let Data::Map(entries) = &mut self.data else { return None };
        Some(entries.remove(entries.iter().position(|entry| entry.key == key)?).value)
    }

    /// The line of a path such as `rules[2].when`, or of as much of it as exists.
    pub fn line_of(&self, path: &str) -> usize {
        let (mut node, mut line) = (self, self.line);
        for step in path.split(['.', '[', ']', '"']).filter(|step| !step.is_empty()) {
            let found = match &node.data {
                Data::Map(entries) => {
                    entries.iter().find(|e| e.key == step).map(|e| (&e.value, e.line))
                }
                Data::List(items) => {
                    step.parse().ok().and_then(|at: usize| items.get(at)).map(|n| (n, n.line))
                }
                _ => None,
            };
            let Some((inner, its_line)) = found else { break };
            node = inner;
            line = its_line;
        }
        line
    }

    /// What the node is, for a complaint.
    pub(super) fn describe(&self) -> String {
        match &self.data {
            Data::Null => "nothing".into(),
            Data::Plain(text) | Data::Text(text) => format!("`{}`", crate::output::line(text, 60)),
            Data::List(_) => "a list".into(),
            Data::Map(_) => "a mapping".into(),
        }
    }

    pub(super) fn depth(&self) -> usize {
        let deepest = match &self.data {
            Data::List(items) => items.iter().map(Self::depth).max(),
            Data::Map(entries) => entries.iter().map(|entry| entry.value.depth()).max(),
            _ => None,
        };
        deepest.map_or(0, |depth| depth + 1)
    }
}
