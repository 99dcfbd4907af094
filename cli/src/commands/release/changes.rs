//! Shows what differs between two sets of versions, key by key.

use anyhow::Result;
use reins_proto::v1::VersionChange;

use crate::client::Connection;
use crate::commands::get::get;
use crate::document::resource::to_yaml;
use crate::output::{self, Style};

/// Beyond this many changed resources, only their versions are shown.
const DETAILED: usize = 50;

pub async fn print(connection: Connection, changes: &[VersionChange]) -> Result<()> {
    for (index, change) in changes.iter().enumerate() {
        let (kind, name) = (change.kind(), &change.name);
        let versions = match (change.before, change.after) {
            (0, after) => format!("added, version {after}"),
            (before, 0) => format!("removed, was version {before}"),
            (before, after) => format!("version {before} -> {after}"),
        };
        output::print(Style::Strong, &format!("{kind} {name}: {versions}\n"));
        if change.before != 0 && change.after != 0 && index < DETAILED {
            let fetch = |version| get(connection.clone(), kind, name, version);
            let (before, after) = tokio::try_join!(fetch(change.before), fetch(change.after))?;
            print_difference(&to_yaml(&before), &to_yaml(&after));
        }
    }
    Ok(())
}

fn print_difference(before: &str, after: &str) {
    for (sign, line) in difference(before, after) {
        let style = match sign {
            '-' => Style::Bad,
            '+' => Style::Good,
            _ => Style::Faint,
        };
        output::print(style, &format!("  {sign} {line}\n"));
    }
}

/// The lines that were removed (`-`) and added (`+`), key by key. A long value, such as a list of
/// rules, is shown from its first changed item to its last, so a change of order shows too.
fn difference<'a>(before: &'a str, after: &'a str) -> Vec<(char, &'a str)> {
    let (mut after, mut lines) = (keys(after), Vec::new());
    for old in keys(before) {
        let name = old[0].split(':').next();
        let position = after.iter().position(|new| new[0].split(':').next() == name);
        let new = position.map(|at| after.remove(at)).unwrap_or_default();
        if old == new {
            continue;
        }
        let (mut removed, mut added) = (items(&old), items(&new));
        let same_start = removed.iter().zip(&added).take_while(|(a, b)| a == b).count();
        while removed.len().min(added.len()) > same_start && removed.last() == added.last() {
            removed.pop();
            added.pop();
        }
        if same_start > 0 {
            lines.push((' ', old[0]));
        }
        lines.extend(removed[same_start..].concat().into_iter().map(|line| ('-', line)));
        lines.extend(added[same_start..].concat().into_iter().map(|line| ('+', line)));
    }
    lines.extend(after.into_iter().flatten().map(|line| ('+', line)));
    lines
}

/// The lines of each top-level key of a YAML document.
fn keys(yaml: &str) -> Vec<Vec<&str>> {
    let lines = Vec::from_iter(yaml.lines());
    lines.chunk_by(|_, next| !next.starts_with(char::is_alphabetic)).map(<[_]>::to_vec).collect()
}

/// Splits a key's lines into its first line and the lines of each item below that.
fn items<'a>(lines: &[&'a str]) -> Vec<Vec<&'a str>> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let of_items = indent(lines.get(1).copied().unwrap_or_default());
    lines.chunk_by(|_, next| indent(next) > of_items).map(<[_]>::to_vec).collect()
}

#[test]
fn only_the_changed_items_of_a_list_are_shown() {
    let before = "---\nrules:\n  - when: a\n  - when: b\n    action: ask\n  - when: c\nold: 1\n";
    let after = "---\nrules:\n  - when: a\n  - when: b\n    action: deny\n  - when: c\nnew: 1\n";
    let expected = [
        (' ', "rules:"),
        ('-', "  - when: b"),
        ('-', "    action: ask"),
        ('+', "  - when: b"),
        ('+', "    action: deny"),
        ('-', "old: 1"),
        ('+', "new: 1"),
    ];
    assert_eq!(difference(before, after), expected);
}

#[test]
fn a_change_of_order_or_a_repeated_item_is_a_difference() {
    let before = "rules:\n  - a\n  - b\n";
    assert_eq!(difference(before, "rules:\n  - b\n  - a\n").len(), 5);
    let repeated = "rules:\n  - a\n  - b\n  - b\n";
    assert_eq!(difference(before, repeated), [(' ', "rules:"), ('+', "  - b")]);
}
