//! JSON and JSON Lines. Whatever the extension, a file may be either.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::parse_part;
use crate::document::{Node, Problem};
use crate::output;

/// A broken line may be followed to the end of the file, so their number bounds the time.
const MOST_PROBLEMS: usize = 40;

/// Each top-level value. They are checked as JSON first, so that errors speak of JSON.
pub fn parse(text: &str) -> Result<Vec<Node>, Vec<Problem>> {
    let (mut nodes, mut problems) = (Vec::new(), Vec::new());
    let (mut rest, mut line) = (text, 1);
    loop {
        let value = rest.trim_start();
        line += rest[..rest.len() - value.len()].matches('\n').count();
        let first_line = || value.lines().next().unwrap_or_default();
        let mut values = Deserializer::from_str(value).into_iter::<IgnoredAny>();
        let length = match values.next() {
            None => break,
            Some(_) if problems.len() == MOST_PROBLEMS => {
                problems.push(Problem::new(line, "the file is not checked from here on"));
                break;
            }
            Some(Ok(_)) => {
                let length = values.byte_offset();
                match parse_part(&value[..length], line) {
                    Ok(node) => nodes.push(node),
                    Err(problem) => problems.push(problem),
                }
                length
            }
            Some(Err(_)) if value.starts_with('#') || value.starts_with("//") => first_line().len(),
            // In JSON Lines the fault is on this line, wherever the parser came to notice it.
            Some(Err(_))
                if first_line().starts_with('{') && is_line_of_its_own(value, first_line()) =>
            {
                problems.push(invalid(first_line(), line));
                first_line().len()
            }
            Some(Err(_)) => {
                problems.push(invalid(value, line));
                break;
            }
        };
        line += value[..length].matches('\n').count();
        rest = &value[length..];
    }
    if problems.is_empty() { Ok(nodes) } else { Err(problems) }
}

fn is_line_of_its_own(value: &str, first_line: &str) -> bool {
    let next = value[first_line.len()..].trim_start_matches('\n');
    next.is_empty() || next.starts_with('{')
}

/// Where and why `text`, which starts on `line`, is not JSON.
pub fn invalid(text: &str, line: usize) -> Problem {
    // Building the value gives better causes than skipping it does, such as a trailing comma.
    let Err(error) = serde_json::from_str::<serde_json::Value>(text) else {
        return Problem::new(line, "invalid JSON");
    };
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let mut cause = cause.replace("EOF while parsing", "it ends in the middle of");
    let below = error.line().saturating_sub(1);
    let rest = text.lines().nth(below).and_then(|it| it.get(error.column().checked_sub(1)?..));
    if let Some(rest) = rest
        && (cause.starts_with("expected") || cause.starts_with("key"))
    {
        let found: String = match rest.chars().next() {
            Some('`') => ", found a Markdown fence; remove it".into(),
            Some('“' | '”' | '‘' | '’') => "; JSON needs straight quotes".into(),
            Some(space) if space.is_whitespace() => {
                format!(", found the space U+{:04X}; use a plain one", u32::from(space))
            }
            _ => format!(", found `{}`", output::line(rest, 20)),
        };
        cause += &found;
    }
    Problem::new(line + below, format!("invalid JSON: {cause}"))
}
